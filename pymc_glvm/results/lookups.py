"""Passes over respondents for functions of their answers that are looked up at the nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, Self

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


def held_runs(cells: Cells, counts: Floats, nodes: AllNodes, points: Ints) -> Runs:
    def runs(rows: slice) -> Iterator[Run]:
        bounds = nodes.bounds[rows.start : rows.stop + 1]
        yield Run(cells.flat, rows.start, counts[rows], bounds, points, nodes.weights)

    used = np.flatnonzero(counts).tolist()
    spans = split_rows(used[-1] + 1 - used[0], _LEAST_ROWS, len(counts))
    return Parts(partial(runs, slice(used[0] + s.start, used[0] + s.stop)) for s in spans)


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
    """From the values of some items, which are given in rising order."""
    starts, columns = np.full((2, n_items), -1)
    sizes = np.array([table.size for table in tables.values()])
    starts[list(tables)], columns[list(tables)] = sizes.cumsum() - sizes, np.arange(len(tables))
    return Lookup(np.concatenate(list(tables.values()), axis=None), starts, stride, columns)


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
            sums, whole = aligned_zeros(5 * width * width), np.zeros(n_items + 1)
            for run in runs():
                work = aligned_zeros(width * (width + int(np.diff(run.bounds).max())))
                add_pair_sums(lookup, run, Listed.of_width(width), sums, whole, work)
            return sums, whole

        sums, whole = parts.total(of_part)
        sums = sums.reshape(5, width, width)[:, :n_items, :n_items]
        lower = np.tril(sums[:4], -1)
        full = lower + lower.swapaxes(1, 2)
        return cls(full[:3], full[3] + whole[-1], sums[4] + whole[:-1, None])
