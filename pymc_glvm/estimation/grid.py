"""An equally spaced grid that all respondents share.

For smooth integrands the trapezoid rule converges exponentially in the spacing, and it copes with
skewed or bimodal posteriors that defeat a fixed Gauss-Hermite rule.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import Distinct, factor_sets
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.estimation.rules import (
    LOGLIK_TOLERANCE,
    Nodes,
    Part,
    Quadrature,
    discrepancy,
    significant,
)
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.grid import Lines, grid_posterior, over_bundles
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Bench, Outputs
from pymc_glvm.kernels.tables import NEGLIGIBLE, Tables, over_tables
from pymc_glvm.parallel import Parts, map_parts
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

MAX_NODES = 400_000
_TABLE_CELLS = 8_000_000
_LEAST_PAIRS = 500_000
"""Of a respondent and a node, in a part."""
_BATCH_CELLS = 1024
_FINEST = 30
_MOST_SHARPENED = 20_000
_NONE = np.empty(0)


def _padded(nodes: Any) -> Any:
    """To whole lanes, with copies of the last."""
    n = nodes.shape[-1]
    return nodes.take(np.arange(n + -n % LANES), axis=-1, mode="clip")


class Subgrids:
    """A lattice's projection on each set of factors that some item uses, and last itself."""

    def __init__(self, structure: Structure, lattice: Lattice) -> None:
        sets, self.block = factor_sets(structure)
        steps, nodes, weights = lattice.points
        self.full = _padded(nodes)
        self.log_weights = np.full(n := self.full.shape[1], -np.inf)
        self.log_weights[: len(weights)] = np.log(weights)
        keys = ([np.zeros(n), *_padded(steps[list(own)])] for own in sets[:-1])
        found = list(map(distinct_columns, keys))
        subsets = [*(_padded(first) for first, _ in found), np.arange(n)]
        self.nodes = np.ascontiguousarray(self.full[:, np.concatenate(subsets)])
        self.sizes = np.array([len(subset) for subset in subsets])
        self.starts, self.lines = self.sizes.cumsum() - self.sizes, None
        if found:
            firsts = np.append(0, 1 + np.flatnonzero(np.diff(steps[:-1]).any(axis=0)))
            places = np.array([place[firsts] for _, place in found]).T + self.starts[:-1]
            is_along = np.array([len(steps) - 1 in own for own in sets[:-1]])
            points, runs = (places.compress(chosen, axis=1) for chosen in (~is_along, is_along))
            self.lines = Lines(np.append(firsts, len(weights)), points, runs)

    def cells(self, distinct: Distinct) -> int:
        return int(self.sizes @ distinct.block_lengths)


class GridPart(Part):
    def __init__(self, subgrids: Subgrids, distinct: Distinct) -> None:
        self.problem, self.data, self.distinct = distinct.problem, distinct.data, distinct
        self.full_nodes, self._log_weights = subgrids.full, subgrids.log_weights
        self.n_nodes = len(self._log_weights)
        """With the padding."""
        self._n_cells, self._last = subgrids.cells(distinct), (_NONE, _NONE)
        self._lines = subgrids.lines
        self._kept_prior: tuple[bytes | None, Floats] = None, _NONE
        block, cells = subgrids.block, distinct.block_lengths * subgrids.sizes
        starts, sizes = np.cumsum(cells) - cells, subgrids.sizes[block]
        rows, nodes = np.cumsum(distinct.lengths), subgrids.starts[block]
        ranges = rows - distinct.lengths, rows, nodes, nodes + sizes
        self._tables = Tables(
            np.array([*ranges, starts[block] + distinct.offsets * sizes]).T.copy(),
            distinct.examples,
            distinct.answers,
            subgrids.nodes,
            distinct.rows,
            distinct.pointers,
            distinct.bundles,
            np.array([starts, subgrids.sizes, subgrids.starts]).T.copy(),
        )

    def _over_tables(self, conditional: Conditional, table: Floats, out: Outputs) -> None:
        over_tables(
            self.problem.layout,
            conditional.coef,
            self.data.x,
            self._tables,
            table,
            np.empty((len(self.full_nodes), TILE)),
            *np.empty((2, TILE), dtype=np.int64),
            np.empty(TILE),
            out.gradient,
            out.hessian,
            Bench.for_layout(self.problem.layout, len(self.full_nodes)),
        )

    def _over_bundles(self, table: Floats, are_counts: bool) -> None:
        if len(self._tables.bundles):  # A small model has none, and need not compile this.
            over_bundles(self._tables, table, are_counts)

    def prior_points(self) -> tuple[Floats, Ints]:
        examples = self.distinct.prior_examples
        return np.concatenate([self.full_nodes] * len(examples), axis=1), examples.repeat(
            self.n_nodes
        )

    def log_prior(self, conditional: Conditional) -> Floats:
        """The prior's table. It is kept if it has no free parameters, as in most models."""
        key = conditional.values[self.problem.structure.n_item_entries :].tobytes()
        if (kept := self._kept_prior)[0] == key:
            return kept[1]
        prior = conditional.log_prior(*self.prior_points()).reshape(-1, self.n_nodes)
        prior += self._log_weights
        # Normalised weights keep an optimiser from gaining by squeezing the prior onto nodes.
        prior -= prior.max(axis=1, keepdims=True)
        prior -= np.log(np.exp(prior).sum(axis=1, keepdims=True))
        if not len(self.problem.prior.free):
            self._kept_prior = key, prior
        return prior

    def _log_table(self, conditional: Conditional) -> tuple[Floats, Floats]:
        """All the tables, and the prior's."""
        table, prior = aligned_empty(self._n_cells), self.log_prior(conditional)
        self._over_tables(conditional, table, Outputs())
        self._over_bundles(table, False)
        table[-prior.size :] = prior.ravel()
        return table, prior

    def _posterior(
        self, table: Floats, rows: range, weights: Floats = _NONE, counts: Floats = _NONE
    ) -> tuple[Floats, Floats]:
        """Some rows' log-likelihoods. Given `weights` and no `counts` to add them to, also the
        weighted posteriors, as rows by nodes."""
        n_nodes, (peaks, totals) = self.n_nodes, np.empty((2, len(rows)))
        batch = len(rows) if len(weights) and not len(counts) else -(-_BATCH_CELLS // n_nodes)
        joint = aligned_empty((batch + 1) * n_nodes)
        parts = aligned_zeros(self._tables.nodes.shape[1] + LANES)
        scratch = peaks, totals, counts, joint, parts
        grid_posterior(self._tables, self._lines, table, rows.start, weights, *scratch)
        return peaks + np.log(totals), joint.reshape(-1, n_nodes)[:-1]

    def row_loglik(self, values: Floats) -> Floats:
        if np.array_equal(values, (last := self._last)[0]):  # A check follows a step.
            return last[1]
        table, _ = self._log_table(self.given(values))
        return self._posterior(table, range(len(self.data)))[0]

    def sums(self, values: Floats, order: int) -> Sums:
        conditional = self.given(values)
        table, prior = self._log_table(conditional)
        counts, out = aligned_zeros(len(table)), self.problem.empty_outputs(order)
        loglik = self._posterior(table, range(len(self.data)), self.data.weights, counts)[0]
        self._last = values.copy(), loglik
        self._over_bundles(counts, True)
        self._over_tables(conditional, counts, out)
        is_needed = order == 2 or len(self.problem.prior.free)
        moments = self._moments(conditional, counts[-prior.size :], prior) if is_needed else _NONE
        return Sums(float(loglik @ self.data.weights), out.gradient, out.hessian, moments)

    def _moments(self, conditional: Conditional, counts: Floats, prior: Floats) -> Floats:
        """The posterior's moments, less the grid's error in the prior's. That is what the
        derivative of the normalised weights comes to."""
        examples = self.distinct.prior_examples
        totals = counts.reshape(prior.shape).sum(axis=1)
        excess = counts - (totals[:, None] * np.exp(prior)).ravel()
        moments = self.problem.prior.moments(conditional, *self.prior_points(), excess)
        moments += self.problem.prior.moments(
            conditional, conditional.means[:, examples], examples, totals
        )
        q, covariances = len(self.full_nodes), conditional.covariances
        sizes = np.bincount(conditional.data.group[examples], totals, len(covariances))
        moments[:, -q:, -q:] += sizes[:, None, None] * covariances
        return moments

    def posteriors(
        self, conditional: Conditional, most_rows: int = 10**9
    ) -> Iterator[tuple[range, Floats, Floats]]:
        """Blocks of rows, with their log-likelihoods and their weights on the nodes."""
        table, n = self._log_table(conditional)[0], len(self.data)
        block = max(1, min(200_000 // self.n_nodes, most_rows))
        for first in range(0, n, block):
            span = range(first, min(first + block, n))
            yield span, *self._posterior(table, span, np.ones(len(span)))

    def nodes(self, conditional: Conditional) -> Iterator[Nodes]:
        for span, loglik, posterior in self.posteriors(conditional):
            rows, columns, weights = significant(posterior, NEGLIGIBLE)
            yield Nodes(span.start + rows, self.full_nodes.take(columns, axis=1), weights, loglik)


def _split(problem: Problem, subgrids: Subgrids, data: Data) -> list[Distinct]:
    # Each part evaluates its own tables, so parts are as large as threads and memory allow.
    # Below some size, a second thread costs more than it saves.
    has_small_tables = problem.structure.is_categorical and not problem.structure.covariates
    worthwhile = _LEAST_PAIRS // subgrids.sizes[-1] // (1 if has_small_tables else 5)
    least, most = max(min(len(data) // 2, 4000), worthwhile), 100_000
    while True:
        parts = map_parts(partial(Distinct, problem), data.chunks(least, most))
        excess = max(map(subgrids.cells, parts)) / _TABLE_CELLS
        if excess <= 1 or (longest := max(len(part.data) for part in parts)) == 1:
            return parts
        most = int(longest / (1.5 * excess))


def _gaps(values: Floats, probes: list[Subgrids], part: GridPart) -> Floats:
    return part.gaps(values, (GridPart(probe, part.distinct) for probe in probes))


class Grid(Quadrature):
    def __init__(
        self, problem: Problem, data: Respondents, lattice: Lattice, like: "Grid | None" = None
    ) -> None:
        """`like` is a grid for the same data, whose distinct rows may serve again."""
        self.problem, self.data, self.lattice = problem, data, lattice
        self.n_nodes = len(lattice.points.weights)
        self.description = f"a grid of {self.n_nodes} nodes"
        subgrids = Subgrids(problem.structure, lattice)
        if like is not None and (like._lengths @ subgrids.sizes).max() <= _TABLE_CELLS:
            self._distinct: Parts[Distinct] = like._distinct
            self._lengths: Ints = like._lengths
        else:
            self._distinct = data.partitions.expand(partial(_split, problem, subgrids))
            self._lengths = np.array(self._distinct.map(attrgetter("block_lengths")))
        self.parts = self._distinct.derive(partial(GridPart, subgrids))

    def on(self, data: Respondents, values: Floats) -> "Grid":
        return Grid(self.problem, data, self.lattice)

    def sharpened(self) -> "Grid":
        """The error ripples with the period of the spacing, so differentiating magnifies it. Among
        many rows it averages out, and categorical items have little of it: there a finer grid would
        change the standard errors by some 0.01%."""
        n_rows, is_tame = len(self.data), self.lattice.is_stretched
        if n_rows > _MOST_SHARPENED or (is_tame and n_rows * self.n_nodes > 2 * _LEAST_PAIRS):
            return self
        finer = self.lattice.improved(1.2, 1.0)
        return Grid(self.problem, self.data, finer, self) if finer.size() < MAX_NODES else self

    def _errors(self, values: Floats, others: list[Lattice]) -> Floats:
        probes = [Subgrids(self.problem.structure, other) for other in others]
        return discrepancy(self.parts.total(partial(_gaps, values, probes)))

    def check(self, values: Floats) -> "tuple[float, Grid | None]":
        """Compare with a finer and wider grid. If that differs, refine each axis and widen the
        ellipsoid one at a time, to see which of them matter."""
        lattice, q = self.lattice, len(self.lattice.spacing)
        errors = self._errors(values, [lattice.improved(1.3, 1.0)])
        if errors[0] > LOGLIK_TOLERANCE:
            errors = self._errors(values, lattice.probes())
        if errors.sum() <= LOGLIK_TOLERANCE:
            return float(errors.sum()), None
        # The error falls at least exponentially in the number of nodes along an axis.
        excess = np.log10(np.clip(errors * (q + 1) / LOGLIK_TOLERANCE, 1e-9, 1e4))
        growth = np.where(excess > 0, 1.25 + 0.2 * excess, 1.0)
        finer = lattice.improved(growth[:-1], 3 * (growth[-1] - 1))
        # Far below the posteriors' own width, what is left is an edge in a density, which no
        # spacing cures.
        natural = Lattice.for_posteriors(self.problem, self.data, values).spacing
        if finer.size() > MAX_NODES or (finer.spacing <= natural / _FINEST).any():
            return float(errors.sum()), None
        return float(errors.sum()), Grid(self.problem, self.data, finer, self)
