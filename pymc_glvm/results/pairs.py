"""For pairs of items: the total of the product of their residuals' ranks, and its moments."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.results.lookups import Held, PairSums
from pymc_glvm.results.reference import ScoreTest
from pymc_glvm.results.residuals import Position
from pymc_glvm.spec.predictors import item_inputs

_ABSORBED = 0.01
"""Ignoring that the fit absorbs this share of a variance turns a size of 5% into 4.9%."""
_PROBED_ROWS = 1000
_FEW_ROWS = 100
_ATOMS = 3
"""Where one answer is most of an item's, all but so many pass as continuous."""


class PairMoments(NamedTuple):
    """Items by items, above the diagonal. The scale is that of `projection.py`."""

    observed: PairSums
    totals: Floats
    variance: Floats
    skewness: Floats


@np.errstate(all="ignore")
def pair_moments(test: ScoreTest, chosen: list[int]) -> PairMoments:
    """`chosen` must rise."""
    ranks = test.held(chosen, lambda position: position.polynomials(1))
    lookup, runs = ranks.lookup, ranks.runs
    observed = PairSums.of(lookup, test.everyone_runs() if test.is_sample else runs(test.counts))
    simulated = PairSums.of(lookup, runs(test.simulated_counts))
    totals, size = observed.powers[0] / np.sqrt(test.n), test.n + len(test.simulated)
    variance, skewness = _moments(powers := (observed.powers + simulated.powers) / size)
    # Where rare answers met less often than the model expects, the pool's moments are short too.
    # The model's mean is zero, so meetings are added until the pool's is. A pool that holds none
    # cannot show their size.
    seen, expected = skewness * np.sqrt(variance), _meeting_sizes(test, chosen)
    meeting = np.where(powers[0] * (expected - seen) < 0, expected, seen)
    added = np.fmax(-powers[0] * meeting, 0)
    full = variance + added
    skewed = (variance * seen + added * meeting) / full**1.5
    if (is_absorbed := _is_absorbed(test, chosen, ranks, observed)).any():
        shift, left, third = _regressed(test, ranks, is_absorbed)
        # A sample shows what the regression changes, though not how often rare answers meet.
        own = variance, skewness
        if test.is_sample:
            own = _moments(PairSums.of(lookup, runs(test.shares)).powers)
            # A parameter that rests on a few linking respondents can fit their sample exactly.
            errors = PairSums.of(lookup, runs(test.sampling_variances)).n
            is_absorbed &= (observed.n**2 > _FEW_ROWS * errors) | (left > 0.9 * own[0])
        is_known = is_absorbed & (own[0] > 0)
        totals = totals - np.where(is_known, shift, 0)
        # Without its meetings a product is almost a gradient, an error of second order in them.
        trust = 1 - (added / full) ** 2
        change = (third / left**1.5 - own[1]) * np.sqrt(variance / full)
        skewed = skewed + np.where(is_known, trust * change, 0)
        full = full * np.where(is_known, 1 - trust * (1 - left / own[0]), 1)
    return PairMoments(observed, totals, full, skewed)


def _meeting_sizes(test: ScoreTest, chosen: list[int]) -> Floats:
    """A product's third moment over its second, from those of the two items given the factors."""

    def moments(i: int) -> Floats:
        found, margin = np.outer([1.0, 0.0], np.ones(len(test.z))), test.margins[i]
        if 2 * margin.uncommon < margin.weights.sum():
            family = test.structure.items[i].family
            inputs = item_inputs(test.structure, test.values, i, test.z, test.x)
            for y in margin.values[margin.weights.argsort()[-_ATOMS:]]:
                found -= Position(family, np.full(len(test.z), y), inputs).flattened()
        return found

    squares, cubes = np.stack(list(test.map("residuals", moments, chosen)), axis=1)
    return cubes @ cubes.T / (squares @ squares.T)


def _moments(powers: Floats) -> tuple[Floats, Floats]:
    mean, square, cube = powers
    variance = square - mean * mean
    return variance, (cube - 3 * mean * variance - mean * mean * mean) / variance**1.5


def _is_absorbed(test: ScoreTest, chosen: list[int], ranks: Held, observed: PairSums) -> Bools:
    """The pairs for which the regression on the gradients can matter.

    Given the factors, a product has no covariance with any gradient. Only the posteriors' spread
    gives it one, so the share that it loses is about its own share of variance within posteriors,
    times the odds of the factors'. However well those are known, residuals that help to place them
    are correlated, and the items' scales take four times the square of that. In a long test all
    of these are small.
    """
    both, others = observed.n, ~np.eye(len(observed.n), dtype=bool)
    overall, by_row = test.missing_shares()
    found = test.map("residuals", partial(_within, test, ranks, by_row), range(len(both)))
    within, missing, n = np.array(list(found)).T
    # Rare answers make up most of a mean square, so a probe would not do for that.
    within *= both.sum(axis=1, where=others) / observed.squares.sum(axis=1, where=others)
    # Those who take a short form are less well measured than the rest.
    odds = _odds(np.maximum(missing, overall))
    overlap = np.nan_to_num(both / np.minimum.outer(n, n)).clip(max=1)
    share = np.add.outer(within, within) * np.sqrt(overlap) * np.maximum.outer(odds, odds)
    factors = [set(test.structure.items[i].factors) for i in chosen]
    is_related = np.array([[not a.isdisjoint(b) for b in factors] for a in factors])
    leverage = _leverage(np.nan_to_num(within), np.where(others, is_related * both / n[:, None], 1))
    share += 4 * overlap * np.outer(leverage, leverage)
    return np.triu(~(share <= _ABSORBED) & (both > 0), 1)


def _odds(share: Floats) -> Floats:
    return share / np.maximum(1 - share, 1e-6)


def _leverage(within: Floats, beside: Floats) -> Floats:
    """Each item's part in placing its factors. `beside` is how often the column's item helps.

    The scale of a far more precise item is known only through the rest, however small their parts.
    So a part counts as no less than the typical one, and those of one factor as adding up to 1.
    """
    total = beside @ within
    return np.maximum(_odds(within), beside @ within**2 / (total * np.minimum(total, 1)))


def _within(test: ScoreTest, ranks: Held, missing: Floats, k: int) -> tuple[float, float, float]:
    """Among those who answered an item: the mean posterior variance of its ranks, the largest mean
    of `missing`, which is factors by rows, and their number."""
    rows, starts = ranks.answered(k)
    n, some = test.counts[rows].sum(), slice(None, None, len(rows) // _PROBED_ROWS + 1)
    at, bounds = ranks.nodes.places(rows[some])
    values = ranks.lookup.values[starts[some].repeat(np.diff(bounds)) + ranks.points[at]]
    shares, weighted = test.shares[rows[some]], values * ranks.nodes.weights[at]
    mean, square = (np.add.reduceat(own, bounds[:-1]) for own in (weighted, weighted * values))
    left = np.average(missing[:, rows], axis=1, weights=test.shares[rows]).max()
    return (square - mean**2) @ shares / shares.sum(), left, n


def _regressed(test: ScoreTest, ranks: Held, is_wanted: Bools) -> Floats:
    """What `Projection.apart` gives for the wanted pairs, and NaN for the others."""
    projection, found = test.projection, np.full((3, *is_wanted.shape), np.nan)

    def with_others(k: int) -> None:
        others = np.flatnonzero(is_wanted[k])
        found[:, k, others] = projection.apart(*ranks.products(k, others))

    list(test.map("pairs", with_others, np.flatnonzero(is_wanted.any(axis=1)).tolist()))
    return found
