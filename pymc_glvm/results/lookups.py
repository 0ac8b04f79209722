"""Passes over respondents for functions of their answers that are looked up at the nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.estimation.rules import significant
from pymc_glvm.kernels.lanes import LANES, aligned_zeros
from pymc_glvm.kernels.lookups import (
    Listed,
    Lookup,
    Run,
    add_counts,
    add_pair_sums,
    products_with,
    sums_over_items,
)
from pymc_glvm.parallel import Parts, split_rows
from pymc_glvm.results.posteriors import AllNodes
from pymc_glvm.spec.cells import Cells

_LEAST_WEIGHT = 1e-6
"""The nodes below it move a mean by less than ten million respondents could show."""
_LEAST_ROWS = 1000

type Runs = Parts[Callable[[], Iterable[Run]]]
"""Each part makes its own when it is called, so that only a few are held at a time."""


def grid_runs(grid: Grid, values: Floats) -> Runs:
    def runs(part: GridPart) -> Iterator[Run]:
        for span, _, posterior in part.posteriors(part.given(values)):
            rows, points, weights = significant(posterior, _LEAST_WEIGHT)
            counts = np.ascontiguousarray(part.data.weights[span.start : span.stop], float)
            bounds = rows.searchsorted(np.arange(len(span) + 1))
            yield Run(part.data.y.flat, span.start, counts, bounds, points, weights)

    return Parts(partial(runs, part) for part in grid.parts.items)


class Held(NamedTuple):
    """A function of some items' answers, at nodes that are held in memory."""

    lookup: Lookup
    cells: Cells
    nodes: AllNodes
    points: Ints

    def runs(self, counts: Floats) -> Runs:
        """From the first row that counts to the last."""

        def runs(rows: slice) -> Iterator[Run]:
            bounds, weights = self.nodes.bounds[rows.start : rows.stop + 1], self.nodes.weights
            yield Run(self.cells.flat, rows.start, counts[rows], bounds, self.points, weights)

        first, last = np.flatnonzero(counts)[[0, -1]].tolist()
        spans = split_rows(last + 1 - first, _LEAST_ROWS, len(counts))
        return Parts(partial(runs, slice(first + s.start, first + s.stop)) for s in spans)

    def answered(self, k: int) -> tuple[Ints, Ints]:
        """The rows with an answer to the `k`th item, and where their values begin."""
        lookup, i = self.lookup, int(np.argmax(self.lookup.columns == k))
        rows, cells = self.cells.of_item(i)
        starts = lookup.starts[i] + lookup.stride * cells.astype(np.int64)
        return np.arange(len(cells)) if isinstance(rows, slice) else rows, starts

    def products(self, k: int, others: Ints) -> tuple[Ints, Any]:
        """The rows with an answer to the `k`th item, and those by some other items: the posterior
        mean of the product, or zero without an answer."""
        (rows, starts), nodes = self.answered(k), self.nodes
        slots = np.full(len(self.lookup.columns) + 1, -1)
        slots[others] = np.arange(len(others))
        run = Run(self.cells.flat, 0, np.empty(0), nodes.bounds, self.points, nodes.weights)
        out, listed = (
            np.zeros((len(rows), len(others) + 1), np.float32),
            Listed.of_width(len(others) + 3),
        )
        products_with(self.lookup, run, rows, starts, slots[self.lookup.columns], listed, out)
        return rows, out[:, :-1]


class GridNodes(AllNodes):
    """Here `z` has each of a grid's points once, and `points` says which one a node lies on."""

    def __init__(self, grid: Grid, values: Floats) -> None:
        parts = grid_runs(grid, values).map(lambda runs: list(runs()))
        runs = [run for part in parts for run in part]
        self.z = grid.parts.items[0].full_nodes
        self.points = np.concatenate([run.points for run in runs])
        self.weights = np.concatenate([run.weights for run in runs])
        self.bounds = np.append(0, np.concatenate([np.diff(run.bounds) for run in runs]).cumsum())


def lookup_of(tables: Mapping[int, Floats], n_items: int, stride: int) -> Lookup:
    """From the values of some items, which are given in rising order. Single precision is ample
    for residuals, and halves what may be a value for every cell and node."""
    starts, columns = np.full((2, n_items), -1)
    sizes = np.array([table.size for table in tables.values()])
    starts[list(tables)], columns[list(tables)] = sizes.cumsum() - sizes, np.arange(len(tables))
    values: Any = np.concatenate(list(tables.values()), axis=None, dtype=np.float32)
    return Lookup(values, starts, stride, columns)


def row_sums(lookup: Lookup, parts: Runs) -> Floats:
    """By respondent: the posterior mean of the sum over the items."""

    def of_run(run: Run) -> Floats:
        out = np.empty(len(run.counts))
        sums_over_items(lookup, run, Listed.of_width(len(lookup.columns)), out)
        return out

    return np.concatenate(parts.map(lambda runs: np.concatenate([*map(of_run, runs())])))


def expected_counts(like: Lookup, parts: Runs) -> Floats:
    """How many respondents each of `like.values` is expected to apply to."""

    def of_part(runs: Callable[[], Iterable[Run]]) -> Floats:
        counts = like._replace(values=np.zeros(len(like.values)))
        for run in runs():
            add_counts(counts, run, Listed.of_width(len(like.columns)))
        return counts.values

    return parts.total(of_part)


class PairSums(NamedTuple):
    """Items by items, over those who answered both."""

    powers: Floats
    """On a first axis: the posterior mean of the product, its square and its cube."""
    n: Floats
    squares: Floats
    """The posterior mean square of the row's item."""

    @classmethod
    def of(cls, lookup: Lookup, parts: Runs) -> Self:
        n_items = int(lookup.columns.max()) + 1
        width = n_items + -n_items % LANES

        def of_part(runs: Callable[[], Iterable[Run]]) -> tuple[Floats, Floats]:
            sums, whole = aligned_zeros(5 * width * width), np.zeros(2 * n_items)
            for run in runs():
                work = aligned_zeros(width * (width + 1 + int(np.diff(run.bounds).max())))
                add_pair_sums(lookup, run, Listed.of_width(width), sums, whole, work)
            return sums, whole

        sums, whole = parts.total(of_part)
        sums = sums.reshape(5, width, width)[:, :n_items, :n_items]
        lower, (n, squares) = np.tril(sums[:3], -1), sums[3:] + whole.reshape(2, 1, n_items)
        # What was taken back leaves rounding where nobody answered both.
        return cls(lower + lower.swapaxes(1, 2), n, squares.T * (n > 0))
