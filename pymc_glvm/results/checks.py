"""Tests of the items, of pairs of items and of the respondents."""

from functools import partial
from itertools import batched, chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri_exp

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.results.answers import find_items
from pymc_glvm.results.item_nodes import tabulate
from pymc_glvm.results.lookups import row_sums
from pymc_glvm.results.multiplicity import adjusted
from pymc_glvm.results.pairs import pair_moments
from pymc_glvm.results.posteriors import respondents
from pymc_glvm.results.predictions import item_index
from pymc_glvm.results.projection import Block, Joint, Projection
from pymc_glvm.results.reference import Reference, ScoreTest, check_generator, representatives
from pymc_glvm.results.residuals import Position, legendre
from pymc_glvm.spec.predictors import item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

DEPARTURES = {
    "location": (1, 0),
    "slope": (1, 1),
    "curvature": (1, 2),
    "asymptotes": (1, 3),
    "spread": (2, 0),
    "spread trend": (2, 1),
    "skewness": (3, 0),
    "skewness trend": (3, 1),
    "tails": (4, 0),
}
"""The degrees of a polynomial in the residual and one in the item's location."""
MOST_PAIRED_ITEMS = 300
_LEAST_UNCOMMON = 10
"""With fewer answers outside an item's most common one, its pairs are far from any normal law."""
_BATCH_CELLS = 2**19
_LEAST_VARIANCE = 1e-4
"""A quantity starts with a variance near 1. With less than this left, the fit has absorbed it."""


def item_fit(fit: "Fit", items: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """For each item, a test that its distribution given the factors is the one stated.

    The columns are `n`, a chi-square `statistic` with its `df` and `pvalue`, `pvalue_holm`
    (adjusted for the number of items), and `departure`, the kind of misfit with most evidence.
    An item that the model fits exactly, whatever the data, has NaN.
    """
    structure = fit.structure
    chosen = find_items(structure, items)
    with serial_blas(), progress("Item fit", delay=2) as report:
        test = ScoreTest(fit, "test item fit", random_seed, report)
        # One pass over the gradients serves a whole batch.
        per_item = test.data.y.counts.sum() / len(structure.items)
        size = min(int(np.clip(_BATCH_CELLS / per_item, 4, 32)), -(-len(chosen) // 2))
        everyone = test.expected_counts(chosen) if test.is_sample else {}
        run = partial(_test_items, test, test.projection, everyone)
        rows = list(chain(*test.map("items", run, list(batched(chosen, size)))))
    columns = ["n", "statistic", "df", "pvalue", "departure"]
    table = pd.DataFrame(rows, item_index(structure, chosen), columns)
    table.insert(4, "pvalue_holm", adjusted(table["pvalue"].to_numpy(), "holm"))
    return table


def _test_items(
    test: ScoreTest, projection: Projection, everyone: dict[int, Floats], batch: tuple[int, ...]
) -> list[tuple[Any, ...]]:
    found = [_departures(test, i, everyone.get(i)) for i in batch]
    joints = projection.together([own.block for own in found])
    return list(map(partial(_test_item, test), found, joints, strict=True))


class _Departures(NamedTuple):
    names: list[str]
    block: Block
    """Each one's posterior mean in each pooled row that has an answer."""
    sums: Floats
    """Over the observed respondents."""
    n: float


def _departures(test: ScoreTest, i: int, everyone: Floats | None) -> _Departures:
    """`everyone` has the item's expected counts, if the pooled rows are only a sample."""
    item = test.structure.items[i]
    # A binary answer has nothing but its mean.
    degree = 1 if len(item.categories or ()) == 2 else 4
    names = [name for name, (own, _) in DEPARTURES.items() if own <= degree]
    own, trend = np.array([DEPARTURES[name] for name in names]).T
    location = item_inputs(test.structure, test.values, i, test.z, test.x)[0]
    nodes, along, population = test.nodes(i), None, location
    if np.ptp(location) == 0:
        population, along = (z[:, list(item.factors) or [0]].sum(axis=1) for z in (test.z, nodes.z))
    centre, spread = population.mean(), population.std()

    def products(position: Position) -> Floats:
        ranks = 2 * ndtr((position.place - centre) / spread) - 1
        trends = np.vstack([np.ones(len(ranks)), legendre(ranks, 3)])
        return position.polynomials(degree)[own - 1] * trends[trend]

    if everyone is None:
        means, counts = nodes.means(products, along), test.counts[nodes.rows]
        return _Departures(names, (nodes.rows, means), means @ counts, counts.sum())
    table = tabulate(item, nodes.inputs, products, along)
    block = nodes.rows, nodes.looked_up(table)
    return _Departures(names, block, np.tensordot(table, everyone), everyone.sum())


def _test_item(
    test: ScoreTest, departures: _Departures, joint: Joint
) -> tuple[int, float, float, float, str | None]:
    (names, (rows, quantities), sums, n), (shifts, covariance, parts, shares) = departures, joint
    totals = sums / np.sqrt(test.n) - shifts
    sizes, axes = np.linalg.eigh(covariance)
    # What estimation has nearly absorbed would add degrees of freedom and no power.
    least = max(0.05 * sizes[-1], _LEAST_VARIANCE * n / test.n)
    if not (df := int((sizes > least).sum())):
        return round(n), np.nan, 0.0, np.nan, None
    whiten = (axes[:, -df:] / np.sqrt(sizes[-df:])).T
    # Heavy-tailed contributions widen the statistic, so match its variance as well as its mean.
    kurtosis = shares @ ((whiten @ parts) ** 2).sum(axis=0) ** 2 - df * (df + 2)
    scale = 1 + max(float(kurtosis), 0) / (2 * df * test.n)
    statistic = ((whiten @ totals) ** 2).sum() / scale
    # What is left of a quantity that a parameter absorbs no longer means what its name says.
    variances = np.maximum(np.diag(covariance), 1e-12)
    left = variances / np.maximum(quantities**2 @ test.shares[rows], least)
    worst = names[np.argmax(totals**2 / variances * (left >= 0.5 * left.max()))]
    return round(n), statistic, df / scale, chdtrc(df / scale, statistic), worst


def residual_dependence(fit: "Fit", items: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """For each pair of items, a test that they are independent given the factors.

    The columns are `n` (who answered both), the residuals' `correlation`, a standard normal `z`
    with its two-sided `pvalue`, and `pvalue_holm` (adjusted for the number of pairs). A pair whose
    dependence the model fits exactly, or that nobody answered, has NaN. So have those of an item
    with fewer than 10 answers outside its most common one.
    """
    structure = fit.structure
    chosen = find_items(structure, items)
    if not 2 <= len(chosen) <= MOST_PAIRED_ITEMS:
        raise ModelError(
            f"residual_dependence takes from 2 to {MOST_PAIRED_ITEMS} items at a time, not "
            f"{len(chosen)}. Choose them with items=."
        )

    with serial_blas(), progress("Residual dependence", delay=2) as report:
        test = ScoreTest(fit, "test residual dependence", random_seed, report)
        observed, totals, variance, skewness = pair_moments(test, sorted(chosen))
    first, second = np.triu_indices(len(chosen), 1)
    place = np.argsort(np.argsort(chosen))
    at = tuple(np.sort([place[first], place[second]], axis=0))
    n = observed.n[at]
    with np.errstate(all="ignore"):
        correlation = (observed.powers[0] / np.sqrt(observed.squares * observed.squares.T))[at]
        z = _standard_normal((totals / np.sqrt(variance))[at], skewness[at] / np.sqrt(test.n))
    is_known = (variance[at] > _LEAST_VARIANCE * n / test.n) & (n > 0)
    uncommon = np.array([test.margins[i].uncommon for i in chosen])
    is_known &= np.minimum(uncommon[first], uncommon[second]) >= _LEAST_UNCOMMON
    z = np.where(is_known, z, np.nan)
    names = item_index(structure, chosen)
    pvalue = 2 * ndtr(-np.abs(z))
    return pd.DataFrame(
        {
            "n": n.round().astype(int),
            "correlation": correlation,
            "z": z,
            "pvalue": pvalue,
            "pvalue_holm": adjusted(pvalue, "holm"),
        },
        pd.MultiIndex.from_arrays([names[first], names[second]], names=["item", "other"]),
    )


def _standard_normal(z: Floats, skewness: Floats) -> Floats:
    """Rare answers make a total skewed; Wilson and Hilferty's cube root undoes that. Its short tail
    is no less likely than a zero from the Poisson distribution of that skewness."""
    root = np.cbrt(np.maximum(1 + skewness * z / 2, 0.1))
    z = 3 * z / (root * root + root + 1) + skewness / 6
    most = np.maximum(-ndtri_exp(-1 / skewness**2), 0)
    return np.where(z * skewness < 0, z.clip(-most, most), z)


def person_fit(fit: "Fit", data: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """For each respondent, a test that the answers are no more erratic than the model allows.

    The columns are `n` (the number of answers), `mean_square` (of the quantile residuals; 1 is
    typical), and `pvalue`: the share of simulated respondents, with about as many answers, who fit
    worse. It is never below about 1 in 5,000.
    """
    everyone, rng = respondents(fit, data, "test person fit"), check_generator(fit, random_seed)
    n = everyone.y.counts
    mean_square, pvalue = np.full((2, len(n)), np.nan)

    if (answered := np.flatnonzero(n)).size:
        rows, k = everyone if n.all() else everyone.take(answered), n[answered]
        weights = np.maximum(rows.weights, 1)
        bands = np.floor(1.5 * np.log2(k.max() / k))
        members = [np.flatnonzero(bands == band) for band in np.unique(bands)]
        sizes = [max(1000, round(5000 * weights[m].sum() / weights.sum())) for m in members]
        twins = [
            m[representatives(weights[m], s, rng)] for m, s in zip(members, sizes, strict=True)
        ]
        with serial_blas(), progress("Person fit", delay=2) as report:
            reference = Reference(fit, rows.unweighted(), np.concatenate(twins), rng, report)
            observed, simulated = _sums_of_squares(reference)
        counts = reference.data.y.counts[reference.simulated]
        # The margin keeps rounding from breaking the ties between equal answers.
        excess = (observed - k) / np.sqrt(k) - 1e-9
        by_band = np.split((simulated - counts) / np.sqrt(counts), np.cumsum(sizes)[:-1])
        for own, others in zip(members, by_band, strict=True):
            better = np.searchsorted(np.sort(others), excess[own])
            pvalue[answered[own]] = 1 - better / (len(others) + 1)
        mean_square[answered] = observed / k
    return pd.DataFrame({"n": n, "mean_square": mean_square, "pvalue": pvalue}, everyone.index)


def _sums_of_squares(reference: Reference) -> tuple[Floats, Floats]:
    """For the observed and the simulated: the posterior mean of the summed squared residuals."""

    def square(position: Position) -> Floats:
        return position.mean_square()[None]

    def of_item(i: int) -> tuple[Ints, Floats]:
        nodes = reference.nodes(i)
        return nodes.rows, nodes.means(square)[0]

    items, totals = list(range(len(reference.data.y))), np.zeros(len(reference.data))
    if reference.is_tabulated:
        held = reference.held(items, square)
        totals = row_sums(held.lookup, held.runs(reference.shares))
        if reference.is_sample:
            observed = row_sums(held.lookup, reference.everyone_runs())
            return observed[reference.places], totals[reference.simulated]
    else:
        for rows, squares in reference.map("residuals", of_item, items):
            totals[rows] += squares
    return totals[reference.observed[reference.places]], totals[reference.simulated]
