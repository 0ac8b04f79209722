"""Tests of the items, of pairs of items and of the respondents."""

from functools import partial
from itertools import batched, chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.results.answers import find_items
from pymc_glvm.results.multiplicity import adjusted
from pymc_glvm.results.posteriors import respondents
from pymc_glvm.results.predictions import item_index
from pymc_glvm.results.projection import Block, Joint
from pymc_glvm.results.ranks import Ranks
from pymc_glvm.results.reference import Reference, ScoreTest, check_generator, representatives
from pymc_glvm.results.residuals import Position, legendre
from pymc_glvm.spec.cells import as_array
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
        per_item = test.rule.data.y.counts.sum() / len(structure.items)
        batches = list(batched(chosen, int(np.clip(_BATCH_CELLS / per_item, 4, 32))))
        rows = list(chain(*test.map("items", partial(_test_items, test), batches)))
    columns = ["n", "statistic", "df", "pvalue", "departure"]
    table = pd.DataFrame(rows, item_index(structure, chosen), columns)
    table.insert(4, "pvalue_holm", adjusted(table["pvalue"].to_numpy(), "holm"))
    return table


def _test_items(test: ScoreTest, batch: tuple[int, ...]) -> list[tuple[Any, ...]]:
    names, blocks = zip(*(_departures(test, i) for i in batch), strict=True)
    joints = test.projection.together(list(blocks))
    return list(map(partial(_test_item, test), names, blocks, joints))


def _departures(test: ScoreTest, i: int) -> tuple[list[str], Block]:
    """Their names, and each one's posterior mean in each row that has an answer."""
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

    return names, (nodes.rows, nodes.means(products, along))


def _test_item(
    test: ScoreTest, names: list[str], block: Block, joint: Joint
) -> tuple[int, float, float, float, str | None]:
    (rows, quantities), (totals, covariance, parts, shares) = block, joint
    n = float(test.counts[rows].sum())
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
    left = variances / np.maximum(quantities**2 @ test.projection.shares[rows], least)
    worst = names[np.argmax(totals**2 / variances * (left >= 0.5 * left.max()))]
    return round(n), statistic, df / scale, chdtrc(df / scale, statistic), worst


def residual_dependence(fit: "Fit", items: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """For each pair of items, a test that they are independent given the factors.

    The columns are `n` (who answered both), the residuals' `correlation`, a standard normal `z`
    with its two-sided `pvalue`, and `pvalue_holm` (adjusted for the number of pairs). A pair whose
    dependence the model fits exactly, or that nobody answered, has NaN.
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
        ranks, present = Ranks(test, chosen), test.rule.data.y.present[chosen]
        counted = (present * test.counts).T
        both, spreads = as_array(present @ counted), as_array(ranks.squares.T @ counted)
        crossed, z = np.zeros((2, *both.shape))

        def with_later(i: int) -> None:
            products, later = ranks.with_later(i), slice(i + 1, None)
            crossed[i, later] = test.counts @ products
            z[i, later] = _standard_normal(test, products, both[i, later])

        list(test.map("pairs", with_later, range(len(chosen) - 1)))
    first, second = np.triu_indices(len(chosen), 1)
    with np.errstate(invalid="ignore"):
        correlation = crossed / np.sqrt(spreads * spreads.T)
    names = item_index(structure, chosen)
    pvalue = 2 * ndtr(-np.abs(z[first, second]))
    return pd.DataFrame(
        {
            "n": both[first, second].round().astype(int),
            "correlation": correlation[first, second],
            "z": z[first, second],
            "pvalue": pvalue,
            "pvalue_holm": adjusted(pvalue, "holm"),
        },
        pd.MultiIndex.from_arrays([names[first], names[second]], names=["item", "other"]),
    )


@np.errstate(all="ignore")
def _standard_normal(test: ScoreTest, products: Any, n: Floats) -> Floats:
    totals, variance, third = test.projection.apart(products)
    z = totals / np.sqrt(variance)
    # Rare answers make the total skewed; Wilson and Hilferty's cube root undoes that.
    skewness = third / variance**1.5 / np.sqrt(test.n)
    root = np.cbrt(np.maximum(1 + skewness * z / 2, 0.1))
    z = 3 * z / (root * root + root + 1) + skewness / 6
    return np.where((n > 0) & (variance > _LEAST_VARIANCE * n / test.n), z, np.nan)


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
        rows, k = everyone.take(answered), n[answered]
        weights = np.maximum(rows.weights, 1)
        bands = np.floor(1.5 * np.log2(k.max() / k))
        members = [np.flatnonzero(bands == band) for band in np.unique(bands)]
        sizes = [max(1000, round(5000 * weights[m].sum() / weights.sum())) for m in members]
        twins = [
            m[representatives(weights[m], s, rng)] for m, s in zip(members, sizes, strict=True)
        ]
        with serial_blas(), progress("Person fit", delay=2) as report:
            reference = Reference(fit, rows.unweighted(), np.concatenate(twins), rng, report)
            totals = _sums_of_squares(reference)
        counts = reference.rule.data.y.counts
        excess = (totals - counts) / np.sqrt(counts)
        simulated = np.split(excess[reference.simulated], np.cumsum(sizes)[:-1])
        for own, others in zip(members, simulated, strict=True):
            better = np.searchsorted(np.sort(others), excess[reference.observed[own]])
            pvalue[answered[own]] = 1 - better / (len(others) + 1)
        mean_square[answered] = totals[reference.observed] / k
    return pd.DataFrame({"n": n, "mean_square": mean_square, "pvalue": pvalue}, everyone.index)


def _sums_of_squares(reference: Reference) -> Floats:
    """By distinct row: the posterior mean of the sum of the squared residuals."""

    def of_item(i: int) -> tuple[Ints, Floats]:
        nodes = reference.nodes(i)
        return nodes.rows, nodes.means(lambda position: position.mean_square()[None])[0]

    totals = np.zeros(len(reference.counts))
    for rows, squares in reference.map("residuals", of_item, range(len(reference.rule.data.y))):
        totals[rows] += squares
    return totals
