"""One chunk of respondents on a shared grid: its tables, and the passes over them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import Distinct, factor_sets
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Sums
from pymc_glvm.estimation.rules import (
    Nodes,
    Part,
    significant,
)
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.grid import Lines, grid_posterior, over_bundles
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Bench, Outputs
from pymc_glvm.kernels.tables import NEGLIGIBLE, Tables, over_tables
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

_BATCH_CELLS = 1024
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

    def _log_table(self, conditional: Conditional, table: Floats = _NONE) -> tuple[Floats, Floats]:
        """All the tables, in `table` if that is given, and the prior's."""
        table = table if len(table) else aligned_empty(self._n_cells)
        prior = self.log_prior(conditional)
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
        # In one piece, or the allocator hands the memory back to the system after every pass.
        table, counts = aligned_empty(2 * self._n_cells).reshape(2, -1)
        prior, out = self._log_table(conditional, table)[1], self.problem.empty_outputs(order)
        counts.fill(0.0)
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
