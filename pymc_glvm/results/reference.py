"""The reference for model checks: the respondents, pooled with others drawn from the fit."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.parallel import map_parts, split_rows
from pymc_glvm.progress import Report
from pymc_glvm.results.item_nodes import ItemNodes, Quantities, tabulate
from pymc_glvm.results.lookups import (
    GridNodes,
    Held,
    Runs,
    expected_counts,
    grid_runs,
    lookup_of,
)
from pymc_glvm.results.posteriors import ROWS_IN_TOTAL, AllNodes, Thinned, generator, grid_within
from pymc_glvm.results.projection import Projection, SparseProjection
from pymc_glvm.results.subsample import subsample
from pymc_glvm.spec import simulation
from pymc_glvm.spec.cells import Column, Rows, SparseCells, gathered
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import FactorDistribution, item_inputs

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

    Categorical items on a shared grid have few enough residuals to tabulate. Sums over the observed
    respondents then take one quick pass, and only a sample of them needs to be pooled.
    """

    rule: Grid | Thinned
    all_nodes: AllNodes

    def __init__(
        self, fit: "Fit", data: Data, like: Ints, rng: np.random.Generator, report: Report
    ) -> None:
        # Checks do not depend on rotation, and only the unrotated values have free parameters.
        self.structure, self.values = structure, values = fit.structure, fit.unrotated.values
        self.report, twins, problem = report, data.take(like), Problem(structure)
        self.z, self.x = simulation.draw_factors(structure, values, twins, rng), twins.x
        """The simulated respondents' factors and covariates."""
        drawn = [self._draw(twins, i, rng) for i in range(len(structure.items))]
        grid, terms = None, (term for item in structure.forms.examples for term in item.terms)
        self.places: Rows = slice(None)
        """Each observed respondent's place in `everyone_runs` or, without a sample, `observed`."""
        if structure.is_categorical and not any(term.covariates for term in terms):
            kept, chances = subsample(data, rng)
            # The sample shows whether a search for equal rows will pay. Few may then be left.
            if kept is not data and len(kept.patterns()[0]) < 0.9 * len(kept):
                data, self.places = data.patterns()
                kept, chances = subsample(data, rng)
            self.data, place = _pooled(kept, twins, drawn)
            # A sample could miss a covariate that puts someone beyond the grid's rim.
            probe = data if structure.covariates and kept is not data else self.data
            share = min(1, ROWS_IN_TOTAL / probe.totals.weight)
            grid = grid_within(problem, probe.scaled(share), values)
        if grid is not None:
            self.rule = grid.on(self.data, values)
            self.all_nodes = GridNodes(self.rule, values)
        else:
            kept, chances = data, np.ones(len(data))
            patterns, place = _pooled(data, twins, drawn)
            costs = np.array([item.family.tail_cost for item in structure.items])
            n_draws = int(np.clip(_CELLS / (costs @ patterns.y.present).sum(), 8, 256))
            self.rule = Thinned(problem, patterns, values, n_draws, rng, report)
            self.data, place = self.rule.data, np.argsort(self.rule.order)[place]
            self.all_nodes = AllNodes(self.rule, values)
        self.is_sample = kept is not data
        self.observed, self.simulated = np.split(place, [len(kept)])
        """Each pooled respondent's place among the distinct rows."""
        self._answers = data
        self.counts: Any = np.bincount(self.observed, kept.weights, len(self.data))
        """How many observed respondents each distinct row stands for."""
        self.simulated_counts: Any = np.bincount(
            self.simulated, np.ones(len(twins)), len(self.data)
        )
        errors = kept.weights**2 * (1 - chances)
        self.sampling_variances: Any = np.bincount(self.observed, errors, len(self.data))
        """Those of `counts`."""
        total = self.data.weights.sum()
        self.shares = self.data.weights / total
        self.effective_size = float(total**2 / (total + errors.sum()))
        """The equally weighted respondents who would give moments as precisely."""

    def _draw(self, twins: Data, i: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        own = np.arange(len(twins))[twins.y.of_item(i)[0]]
        inputs = item_inputs(self.structure, self.values, i, self.z[own], self.x[:, own])
        return own, self.structure.items[i].family.draw(rng, *inputs)

    @property
    def is_tabulated(self) -> bool:
        return isinstance(self.all_nodes, GridNodes)

    @cached_property
    def _everyone(self) -> Grid:
        assert isinstance(self.rule, Grid)
        return self.rule.on(self._answers, self.values)

    def everyone_runs(self) -> Runs:
        """All the observed respondents, if only a sample of them is pooled."""
        return grid_runs(self._everyone, self.values)

    def held(self, chosen: list[int], function: Quantities) -> Held:
        """One function of some items' answers in the pooled rows. `chosen` must rise."""
        data, nodes = self.data, self.all_nodes
        if isinstance(nodes, GridNodes):
            found = self.map("residuals", lambda i: self._table(i, function), chosen)
            tables = dict(zip(chosen, found, strict=True))
            cells, points, stride = data.y, nodes.points, nodes.z.shape[1]
        else:
            # Every node has a value of its own, and a cell says where those of its row begin.
            def of_item(i: int) -> tuple[Any, Column]:
                own = self.nodes(i)
                values = own.singly(np.ones(len(own.weights))).means(function).astype(np.float32)
                return values, (own.rows, own.bounds[:-1].astype(float))

            values, columns = zip(*self.map("residuals", of_item, chosen), strict=True)
            tables, size = dict(enumerate(values)), sum(len(rows) for rows, _ in columns)
            cells = gathered(columns, (len(chosen), len(data)), size)
            points, stride = np.arange(len(nodes.rows)) - nodes.bounds[nodes.rows], 1
        return Held(lookup_of(tables, len(cells), stride), cells, nodes, points)

    def _grid_inputs(self, i: int) -> list[Floats]:
        return item_inputs(self.structure, self.values, i, self.all_nodes.z.T, self.x[:, :0])

    def _table(self, i: int, function: Quantities) -> Floats:
        return tabulate(self.structure.items[i], self._grid_inputs(i), function)

    def nodes(self, i: int) -> ItemNodes:
        """Those of the rows that have an answer to an item."""
        data, nodes, item = self.data, self.all_nodes, self.structure.items[i]
        rows, y = data.y.of_item(i)
        at, bounds = nodes.places(rows)
        rows = np.arange(len(data)) if isinstance(rows, slice) else rows
        weights = nodes.weights[at]
        if isinstance(nodes, GridNodes):
            on_grid = nodes.z.T, self._grid_inputs(i), nodes.points[at]
            return ItemNodes(item, rows, y, bounds, at, weights, *on_grid)
        z = nodes.z[:, at].T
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


def _pooled(data: Data, twins: Data, drawn: list[tuple[Ints, Floats]]) -> tuple[Data, Ints]:
    """The distinct rows of `data` and of `twins` with the answers `drawn`, and each one's place."""
    everyone, size = np.arange(len(data)), len(data) + len(twins)
    columns = (
        (np.append(everyone[rows], len(data) + own), np.append(y, new))
        for (rows, y), (own, new) in zip(data.y.columns(), drawn, strict=True)
    )
    return Data(
        gathered(columns, (len(drawn), size), data.totals.cells + twins.totals.cells),
        np.hstack([data.x, twins.x]),
        np.append(data.group, twins.group),
        np.append(data.weights, np.ones(len(twins))),
        pd.RangeIndex(size),
    ).patterns()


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
        data = data.counted()
        like = representatives(data.weights, self.n_simulated(fit), rng)
        super().__init__(fit, data, like, rng, report)
        self.n = data.n_obs
        self.margins = data.margins
        self.is_sparse = isinstance(self.data.y, SparseCells)

    @cached_property
    def projection(self) -> Projection:
        gradient, problem = None, self.rule.problem
        # Each row's gradient has the grid's error in the prior's moments, which would add up.
        if self.is_sample or (self.is_tabulated and len(problem.prior.free)):
            sums = self._everyone.sums(self.values)
            gradient = problem.gradient(self.values, sums) / np.sqrt(self.n)
        kind = SparseProjection if self.is_sparse else Projection
        counts = self.counts / np.sqrt(self.n)
        return kind(self.rule, self.values, self.shares, self.effective_size, counts, gradient)

    def expected_counts(self, chosen: list[int]) -> dict[int, Floats]:
        """If a sample is pooled: all observed respondents, by each item's codes and by points."""
        items, n_points = self.structure.items, self.all_nodes.z.shape[1]
        tables = {i: np.zeros((len(items[i].categories or ()), n_points)) for i in sorted(chosen)}
        like = lookup_of(tables, len(items), n_points)
        found = expected_counts(like, self.everyone_runs())
        return {i: found[like.starts[i] :][: t.size].reshape(t.shape) for i, t in tables.items()}

    def missing_shares(self) -> tuple[float, Floats]:
        """The share of the factors' variance that answers leave: the largest in any direction, and
        that of each factor in each row."""
        nodes = self.all_nodes
        z = nodes.z.take(nodes.points, axis=1) if isinstance(nodes, GridNodes) else nodes.z
        means = np.add.reduceat(weighted := z * nodes.weights, nodes.bounds[:-1], axis=1)
        variances = np.add.reduceat(weighted * z, nodes.bounds[:-1], axis=1) - means**2
        weighted *= self.shares.repeat(np.diff(nodes.bounds))
        within = weighted @ z.T - (means * self.shares) @ means.T
        covariances = FactorDistribution(self.structure).covariances(self.values)
        groups = np.bincount(self.data.group, self.shares, len(covariances))
        prior = np.tensordot(groups, covariances, 1)
        largest = float(np.linalg.eigvals(np.linalg.solve(prior, within)).real.max())
        return largest, variances / covariances.diagonal(axis1=1, axis2=2)[self.data.group].T

    @staticmethod
    def n_simulated(fit: "Fit") -> int:
        return max(4000, 4 * fit.structure.table.n_free)
