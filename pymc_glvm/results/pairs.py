"""For pairs of items: the total of the product of their residuals' ranks, and its moments."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.results.lookups import PairSums
from pymc_glvm.results.ranks import Ranks, rank
from pymc_glvm.results.reference import ScoreTest

_ABSORBED = 0.01
"""Ignoring that the fit absorbs this share of a variance turns a size of 5% into 4.9%."""


class PairMoments(NamedTuple):
    """Items by items, above the diagonal. The scale is that of `projection.py`."""

    observed: PairSums
    totals: Floats
    variance: Floats
    skewness: Floats


@np.errstate(all="ignore")
def pair_moments(test: ScoreTest, chosen: list[int]) -> PairMoments:
    """`chosen` must rise."""
    lookup, runs = test.lookup(chosen, rank)
    observed = PairSums.of(lookup, test.everyone_runs() if test.is_sample else runs(test.counts))
    simulated = PairSums.of(lookup, runs(test.simulated_counts))
    totals, size = observed.powers[0] / np.sqrt(test.n), test.n + len(test.simulated)
    variance, skewness = _moments((observed.powers + simulated.powers) / size)
    is_absorbed = _is_absorbed(test, chosen, observed.n)
    if len(used := np.flatnonzero(is_absorbed.any(axis=0))):
        at = np.ix_(used, used)
        shift, left, third = _regressed(test, [chosen[k] for k in used], is_absorbed[at])
        # A sample shows what the regression changes, though not how often rare answers meet.
        own = variance, skewness
        if test.is_sample:
            own = _moments(PairSums.of(lookup, runs(test.shares)).powers)
        is_known = np.isfinite(left) & (own[0][at] > 0)
        totals[at] -= np.where(is_known, shift, 0)
        skewness[at] += np.where(is_known, third / left**1.5 - own[1][at], 0)
        variance[at] *= np.where(is_known, left / own[0][at], 1)
    return PairMoments(observed, totals, variance, skewness)


def _moments(powers: Floats) -> tuple[Floats, Floats]:
    mean, square, cube = powers
    variance = square - mean * mean
    return variance, (cube - 3 * mean * variance - mean * mean * mean) / variance**1.5


def _is_absorbed(test: ScoreTest, chosen: list[int], both: Floats) -> Bools:
    """The pairs for which the regression on the gradients can matter.

    Given the factors, a product has no covariance with any gradient. Only the posteriors' spread
    gives it one, so the share that it loses is about its own share of variance within posteriors,
    times the odds of the factors'. In a long test both are small.
    """
    within, n = np.array(list(test.map("residuals", partial(_within, test), chosen))).T
    missing = test.missing_share()
    overlap = np.nan_to_num(both / np.minimum.outer(n, n)).clip(max=1)
    share = np.add.outer(within, within) * np.sqrt(overlap) * missing / max(1 - missing, 1e-6)
    return ~(share <= _ABSORBED) & (both > 0) & ~np.eye(len(chosen), dtype=bool)


def _within(test: ScoreTest, i: int) -> tuple[float, float]:
    """The share of an item's ranks' variance that lies within posteriors, and its answers."""
    nodes = test.nodes(i)
    mean, square = nodes.means(lambda position: np.vstack([own := rank(position), own * own]))
    shares = test.shares[nodes.rows]
    return 1 - mean**2 @ shares / (square @ shares), test.counts[nodes.rows].sum()


def _regressed(test: ScoreTest, chosen: list[int], is_wanted: Bools) -> Floats:
    """What `Projection.apart` gives for the wanted pairs, and NaN for the others."""
    ranks, projection = Ranks(test, chosen), test.projection
    found = np.full((3, *is_wanted.shape), np.nan)

    def with_later(k: int) -> None:
        if len(later := np.flatnonzero(is_wanted[k, k + 1 :])):
            products = ranks.with_later(k)
            own = products if len(later) == products.shape[1] else products[:, later]
            found[:, k, k + 1 + later] = projection.apart(own)

    list(test.map("pairs", with_later, range(len(chosen) - 1)))
    return found
