"""One chunk of respondents on a shared grid: its tables, and the passes over them."""

from collections.abc import Callable, Iterator
from functools import cached_property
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
from pymc_glvm.kernels.grid import Axes, Lines, grid_posterior, over_bundles
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Bench, Outputs
from pymc_glvm.kernels.tables import NEGLIGIBLE, Tables, over_tables
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

type Weigher = Callable[[range], tuple[Floats, Floats]]
"""Takes some rows to their log-likelihoods and their weights on the nodes."""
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
        self._lattice, self.full = lattice, _padded(nodes)
        self.log_weights = np.full(n := self.full.shape[1], -np.inf)
        self.log_weights[: len(weights)] = np.log(weights)
        keys = ([np.zeros(n), *_padded(steps[list(own)])] for own in sets[:-1])
        found = list(map(distinct_columns, keys))
        subsets = [*(_padded(first) for first, _ in found), np.arange(n)]
        self.nodes = np.ascontiguousarray(self.full[:, np.concatenate(subsets)])
        self.sizes = np.array([len(subset) for subset in subsets])
        self.starts, self.lines = self.sizes.cumsum() - self.sizes, None
        if found:
            firsts = lattice.line_bounds[:-1]
            places = np.array([place[firsts] for _, place in found]).T + self.starts[:-1]
            is_along = np.array([len(steps) - 1 in own for own in sets[:-1]])
            points, runs = (places.compress(chosen, axis=1) for chosen in (~is_along, is_along))
            self.lines = Lines(lattice.line_bounds, points, runs)

    @cached_property
    def axes(self) -> Axes:
        """In the order of the factors, whatever the items use."""
        (steps, nodes, _), bounds = self._lattice.points, self._lattice.line_bounds
        places = (steps - steps.min(axis=1, keepdims=True)).astype(np.int64)
        starts = np.append(0, (places.max(axis=1) + 1).cumsum())
        places += starts[:-1, None]
        z = np.zeros(starts[-1])
        z[places] = nodes
        firsts = places.T[bounds[:-1]]
        return Axes(Lines(bounds, firsts[:, :-1].copy(), firsts[:, -1:].copy()), starts, z)

    def cells(self, distinct: Distinct) -> int:
        return int(self.sizes @ distinct.block_lengths)


class GridPart(Part):
    def __init__(self, subgrids: Subgrids, distinct: Distinct) -> None:
        self.problem, self.data, self.distinct = distinct.problem, distinct.data, distinct
        self.subgrids, self.full_nodes = subgrids, subgrids.full
        self.n_nodes = len(subgrids.log_weights)
        """With the padding."""
        self._n_cells, self._last = subgrids.cells(distinct), (_NONE, _NONE)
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

    def _over_tables(
        self, conditional: Conditional, tables: Tables, table: Floats, out: Outputs
    ) -> None:
        over_tables(
            self.problem.layout,
            conditional.coef,
            self.data.x,
            tables,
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
        """The prior's table. It is kept until its parameters change, if it has any."""
        key = conditional.values[self.problem.structure.n_item_entries :].tobytes()
        if (kept := self._kept_prior)[0] == key:
            return kept[1]
        prior = conditional.log_prior(*self.prior_points()).reshape(-1, self.n_nodes)
        prior += self.subgrids.log_weights
        # Normalised weights keep an optimiser from gaining by squeezing the prior onto nodes.
        prior -= prior.max(axis=1, keepdims=True)
        prior -= np.log(np.exp(prior).sum(axis=1, keepdims=True))
        self._kept_prior = key, prior
        return prior

    def _log_table_and_counts(
        self, conditional: Conditional, out: Outputs
    ) -> tuple[Floats, Floats]:
        """All the tables and, if `out` asks for sums, zeros like them."""
        # In one piece, or the allocator hands the memory back to the system after every pass.
        both = aligned_empty((2 if out.gradient.size else 1) * self._n_cells)
        table, counts = both[: self._n_cells], both[self._n_cells :]
        counts.fill(0.0)
        prior = self.log_prior(conditional)
        self._over_tables(conditional, self._tables, table, Outputs())
        self._over_bundles(table, False)
        table[-prior.size :] = prior.ravel()
        return table, counts

    def _add_counts(self, conditional: Conditional, counts: Floats, out: Outputs) -> None:
        if len(counts):
            self._over_bundles(counts, True)
            self._over_tables(conditional, self._tables, counts, out)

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
        grid_posterior(self._tables, self.subgrids.lines, table, rows.start, weights, *scratch)
        return peaks + np.log(totals), joint.reshape(-1, n_nodes)[:-1]

    def _integrals(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        """The rows' log-likelihoods. If `out` asks for sums it gains the items', and the weights of
        the prior's table come back too."""
        table, counts = self._log_table_and_counts(conditional, out)
        weights = self.data.weights if len(counts) else _NONE
        loglik = self._posterior(table, range(len(self.data)), weights, counts)[0]
        self._add_counts(conditional, counts, out)
        return loglik, counts[-len(self.distinct.prior_examples) * self.n_nodes :]

    def row_loglik(self, values: Floats) -> Floats:
        if np.array_equal(values, (last := self._last)[0]):  # A check follows a step.
            return last[1]
        return self._integrals(self.given(values), Outputs())[0]

    def sums(self, values: Floats, order: int) -> Sums:
        conditional, out = self.given(values), self.problem.empty_outputs(order)
        loglik, counts = self._integrals(conditional, out)
        self._last = values.copy(), loglik
        is_needed = order == 2 or len(self.problem.prior.free)
        moments = self._moments(conditional, counts) if is_needed else _NONE
        return Sums(float(loglik @ self.data.weights), out.gradient, out.hessian, moments)

    def _moments(self, conditional: Conditional, counts: Floats) -> Floats:
        """The posterior's moments, less the grid's error in the prior's. That is what the
        derivative of the normalised weights comes to."""
        examples, prior = self.distinct.prior_examples, self.log_prior(conditional)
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
        weigh, n = self._weigher(conditional), len(self.data)
        block = max(1, min(200_000 // self.n_nodes, most_rows))
        for first in range(0, n, block):
            span = range(first, min(first + block, n))
            yield span, *weigh(span)

    def _weigher(self, conditional: Conditional) -> Weigher:
        table = self._log_table_and_counts(conditional, Outputs())[0]
        return lambda span: self._posterior(table, span, np.ones(len(span)))

    def means_and_sds(self, values: Floats) -> Floats:
        # Shared nodes make the sums one product. About their centre, the squares lose few digits.
        z, q = self.full_nodes.T, len(self.full_nodes)
        centre = z.mean(axis=0)
        powers = np.hstack([np.ones((len(z), 1)), z - centre, (z - centre) ** 2])
        sums = np.vstack([own @ powers for _, _, own in self.posteriors(self.given(values))])
        means, squares = sums[:, 1 : 1 + q] / sums[:, :1], sums[:, 1 + q :] / sums[:, :1]
        return np.hstack([centre + means, np.sqrt(np.maximum(squares - means**2, 0))])

    def nodes(self, conditional: Conditional) -> Iterator[Nodes]:
        for span, loglik, posterior in self.posteriors(conditional):
            rows, columns, weights = significant(posterior, NEGLIGIBLE)
            yield Nodes(span.start + rows, self.full_nodes.take(columns, axis=1), weights, loglik)
