"""The reference for model checks: the respondents, pooled with others drawn from the fit."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.parallel import map_parts, split_rows
from pymc_glvm.progress import Report
from pymc_glvm.results.item_nodes import ItemNodes
from pymc_glvm.results.posteriors import AllNodes, Thinned, generator
from pymc_glvm.results.projection import Projection, SparseProjection
from pymc_glvm.spec import simulation
from pymc_glvm.spec.cells import SparseCells, gathered
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_CELLS = 2e6
"""How many CDFs a check evaluates, unless that leaves a respondent too few nodes."""
_JOBS_AT_ONCE = 16
_CELLS_AT_ONCE = 2**16


def check_generator(fit: "Fit", random_seed: Seed) -> np.random.Generator:
    """By default a fit's checks repeat exactly."""
    default = np.random.default_rng([fit.record.random_seed, 4])
    return default if random_seed is None else generator(random_seed)


def representatives(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """`n` rows in proportion to their weights, with as little chance in the counts as can be."""
    order = rng.permutation(len(weights))
    reached = np.cumsum(weights[order])
    return order[np.searchsorted(reached, (np.arange(n) + rng.random()) / n * reached[-1])]


class Reference:
    """Distinct rows of answers, observed or simulated, with nodes for their posteriors.

    Each simulated respondent has the covariates and missing cells of one of the rows `like`.
    """

    def __init__(
        self, fit: "Fit", data: Data, like: Ints, rng: np.random.Generator, report: Report
    ) -> None:
        # Checks do not depend on rotation, and only the unrotated values have free parameters.
        self.structure, self.values = structure, values = fit.structure, fit.unrotated.values
        self.report, twins = report, data.take(like)
        self.z, self.x = simulation.draw_factors(structure, values, twins, rng), twins.x
        """The simulated respondents' factors and covariates."""
        columns, everyone = [], np.arange(max(len(data), len(twins)))
        for i, (item, (rows, y)) in enumerate(zip(structure.items, data.y.columns(), strict=True)):
            own = everyone[: len(twins)][twins.y.of_item(i)[0]]
            drawn = item.family.draw(
                rng, *item_inputs(structure, values, i, self.z[own], self.x[:, own])
            )
            columns.append(
                (np.append(everyone[: len(data)][rows], len(data) + own), np.append(y, drawn))
            )
        shape = len(structure.items), len(data) + len(twins)
        patterns, place = Data(
            gathered(columns, shape, data.totals.cells + twins.totals.cells),
            np.hstack([data.x, twins.x]),
            np.append(data.group, twins.group),
            np.append(data.weights, np.ones(len(like))),
            pd.RangeIndex(len(data) + len(like)),
        ).patterns()
        costs = np.array([item.family.tail_cost for item in structure.items])
        n_draws = int(np.clip(_CELLS / (costs @ patterns.y.present).sum(), 8, 256))
        self.rule = Thinned(Problem(structure), patterns, values, n_draws, rng, report)
        self.observed, self.simulated = np.split(np.argsort(self.rule.order)[place], [len(data)])
        """Each respondent's place among the distinct rows."""
        self.counts = np.bincount(self.observed, data.weights, len(patterns))
        """How many observed respondents each distinct row has."""
        self.all_nodes = AllNodes(self.rule, values)

    def nodes(self, i: int) -> ItemNodes:
        """Those of the rows that have an answer to an item."""
        data, nodes, item = self.rule.data, self.all_nodes, self.structure.items[i]
        rows, y = data.y.of_item(i)
        at: Ints | slice
        if isinstance(rows, slice):
            at, bounds, rows = rows, nodes.bounds, np.arange(len(data))
        else:
            at, bounds = nodes.places(rows)
        z, weights = nodes.z[:, at].T, nodes.weights[at]
        # Covariates can be many, so they are never held for all the nodes at once.
        who, most = nodes.rows[at], max(_CELLS_AT_ONCE // max(len(data.x), 1), 1024)
        blocks = [
            item_inputs(self.structure, self.values, i, z[span], data.x.take(who[span], axis=1))
            for span in split_rows(len(who), most, most) or [slice(None)]
        ]
        varying = map(
            np.concatenate, zip(*(b[: len(b) - item.family.has_cuts] for b in blocks), strict=True)
        )
        inputs = [*varying, blocks[0][-1]] if item.family.has_cuts else list(varying)
        return ItemNodes(item, rows, y, bounds, at, weights, z, inputs)

    def map[T, R](self, status: str, function: Callable[[T], R], jobs: Sequence[T]) -> Iterator[R]:
        """`function` of each job, on the threads. Few results are held at a time."""
        for done, batch in enumerate(batched(jobs, _JOBS_AT_ONCE)):
            self.report(status, done * _JOBS_AT_ONCE / len(jobs))
            yield from map_parts(function, batch)


class ScoreTest(Reference):
    """Tests whether quantities with mean zero under the model sum to zero over the respondents.

    Estimation has already pushed some of each sum to zero. So a quantity first loses its
    regression on the respondents' gradients of the log-likelihood, as in Neyman's C(alpha) test.

    Moments come from the pooled rows. The observed ones alone would give a rare event that did not
    happen no variance, and the simulated ones alone might miss one that did.
    """

    def __init__(self, fit: "Fit", action: str, random_seed: Seed, report: Report) -> None:
        data, rng = fit.require_data(action), check_generator(fit, random_seed)
        if fit.structure.weighting.is_survey:
            raise ModelError(
                f"Cannot {action} under sampling weights or clusters: the reference assumes "
                "independent, equally weighted respondents. Look at residuals() instead."
            )
        data = data.take(np.flatnonzero(data.answered))
        like = representatives(data.weights, self.n_simulated(fit), rng)
        super().__init__(fit, data, like, rng, report)
        self.n = data.n_obs
        self.is_sparse = isinstance(self.rule.data.y, SparseCells)
        kind = SparseProjection if self.is_sparse else Projection
        self.projection = kind(self.rule, self.values, self.rule.data.weights, self.counts)

    @staticmethod
    def n_simulated(fit: "Fit") -> int:
        return max(4000, 4 * fit.structure.table.n_free)
