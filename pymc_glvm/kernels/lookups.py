"""Posterior means of functions of the answers, whose values at the nodes are looked up."""

import math
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.lanes import LANES, copies, load, plus, store, times
from pymc_glvm.spec.cells import Flat

TILE = 32
"""Respondents whose cells are listed at a time, so that a full table is read along its rows."""


class Lookup(NamedTuple):
    """A function of item `i`'s answer at a point is `values[starts[i] + cell * stride + point]`."""

    values: Floats
    starts: Ints
    stride: int
    columns: Ints
    """Each item's number among those that are used, rising, or -1."""


class Run(NamedTuple):
    """Neighbouring respondents and their nodes."""

    cells: Flat
    first: int
    """The first one's place in `cells`."""
    counts: Floats
    """How often each one counts."""
    bounds: Ints
    points: Ints
    weights: Floats


class Listed(NamedTuple):
    """A tile's respondents by their cells that are present and used."""

    sizes: Ints
    columns: Ints
    places: Ints
    """In `Lookup.values`, at point 0."""

    @classmethod
    def of_width(cls, width: int) -> Listed:
        return cls(np.empty(TILE, np.int64), *np.empty((2, TILE, width), np.int64))


@inner
def _list(lookup: Lookup, run: Run, start: int, listed: Listed) -> None:
    cells, (sizes, columns, places) = run.cells, listed
    first, size = run.first + start, min(TILE, len(run.counts) - start)
    for t in range(TILE):
        sizes[t] = 0
    for i in range(0 if cells.pointers.size else len(lookup.columns)):
        answers = cells.values[i * cells.stride + first :]
        for t in range(size if lookup.columns[i] >= 0 else 0):
            if answers[t] == answers[t]:
                at = np.uint64(sizes[t])
                places[t, at] = lookup.starts[i] + np.int64(answers[t]) * lookup.stride
                columns[t, at] = lookup.columns[i]
                sizes[t] += 1
    for t in range(size if cells.pointers.size else 0):
        for cell in range(cells.pointers[first + t], cells.pointers[first + t + 1]):
            i, at = cells.items[cell], np.uint64(sizes[t])
            if lookup.columns[i] >= 0:
                places[t, at] = lookup.starts[i] + np.int64(cells.values[cell]) * lookup.stride
                columns[t, at] = lookup.columns[i]
                sizes[t] += 1


@kernel
def sums_over_items(lookup: Lookup, run: Run, listed: Listed, out: Floats) -> None:
    """Write each respondent's posterior mean of the sum of the functions."""
    for n in range(len(run.counts)):
        if n % TILE == 0:
            _list(lookup, run, n, listed)
        places, mean = listed.places[n % TILE, : listed.sizes[n % TILE]], 0.0
        for node in range(run.bounds[n], run.bounds[n + 1]):
            values, total = lookup.values[run.points[node] :], 0.0
            for a in range(len(places)):
                total += values[np.uint64(places[a])]
            mean += run.weights[node] * total
        out[n] = mean


@kernel
def add_counts(lookup: Lookup, run: Run, listed: Listed) -> None:
    """Add to `lookup.values` the expected number of respondents with each answer at each point."""
    for n in range(len(run.counts)):
        if n % TILE == 0:
            _list(lookup, run, n, listed)
        places = listed.places[n % TILE, : listed.sizes[n % TILE]]
        for node in range(run.bounds[n], run.bounds[n + 1]):
            values, count = lookup.values[run.points[node] :], run.counts[n] * run.weights[node]
            for a in range(len(places)):
                values[np.uint64(places[a])] += count


@kernel
def item_means(
    table: Floats, codes: Ints, bounds: Ints, points: Ints, weights: Floats, out: Floats
) -> None:
    """Write functions by respondents. `table` is functions by one item's codes by points."""
    for n in range(len(codes)):
        for k in range(len(table)):
            values, mean = table[k, np.uint64(codes[n])], 0.0
            for node in range(np.uint64(bounds[n]), np.uint64(bounds[n + 1])):
                mean += weights[node] * values[np.uint64(points[node])]
            out[k, n] = mean


@kernel
def products_with(
    lookup: Lookup, run: Run, rows: Ints, own: Ints, slots: Ints, listed: Listed, out: Floats
) -> None:
    """For some rows of a run of all: write the posterior mean of one item's function, which begins
    at `own`, times that of each item with a slot among the columns of `out`. The last of those is
    scratch, and `listed` has three places to spare."""
    cells, places, columns, values = run.cells, listed.places[0], listed.columns[0], lookup.values
    is_listed = cells.pointers.size > 0
    for n in range(len(rows)):
        row, size = rows[n], 0
        first, last = (
            (cells.pointers[row], cells.pointers[row + 1]) if is_listed else (0, len(slots))
        )
        for at in range(first, last):
            i = np.int64(cells.items[at]) if is_listed else at
            if slots[i] >= 0:
                cell = cells.values[at if is_listed else i * cells.stride + row]
                if cell == cell:
                    places[size] = lookup.starts[i] + np.int64(cell) * lookup.stride
                    columns[size] = slots[i]
                    size += 1
        for a in range(size, size + 3):
            places[a], columns[a] = own[n], out.shape[1] - 1
        # Four items at a time share the work of a node.
        for a in range(0, size, 4):
            p = q = r = s = 0.0
            for node in range(np.uint64(run.bounds[row]), np.uint64(run.bounds[row + 1])):
                point = run.points[node]
                weight = run.weights[node] * values[np.uint64(own[n] + point)]
                p += weight * values[np.uint64(places[a] + point)]
                q += weight * values[np.uint64(places[a + 1] + point)]
                r += weight * values[np.uint64(places[a + 2] + point)]
                s += weight * values[np.uint64(places[a + 3] + point)]
            out[n, columns[a]], out[n, columns[a + 1]] = p, q
            out[n, columns[a + 2]], out[n, columns[a + 3]] = r, s


@inner
def _add_powers(sums: Floats, at: int, plane: int, products: Floats, count: float) -> None:
    """Of a lane of `products`."""
    power = times(products, copies(count))
    for k in range(3):
        store(sums, at + k * plane, plus(power, load(sums, at + k * plane)))
        power = times(power, products)


@inner
def _add_answered(sums: Floats, plane: int, columns: Ints, squares: Floats, count: float) -> None:
    """At each answered item: add the respondent, and a plane further on the mean square."""
    for a in range(len(columns)):
        sums[np.uint64(columns[a])] += count
        sums[np.uint64(plane + columns[a])] += count * squares[a]


@kernel
def add_pair_sums(
    lookup: Lookup, run: Run, listed: Listed, sums: Floats, whole: Floats, work: Floats
) -> None:
    """Add up, for each two items, the posterior mean of the product of their functions.

    `sums` is five squares, as wide as `listed`, in whole lanes. Below their diagonals the first
    three gain the powers of that mean. The fourth gains those who answered both, and the last their
    mean square of the column's item; the two halves of `whole` are to be added to every row of
    these. `work` starts at zero, with a row for each item, one more, and one for each node.
    """
    width, n_items = listed.places.shape[1], len(whole) // 2
    plane = width * width
    squares, roots = work[plane:], work[plane + width :]
    for n in range(len(run.counts)):
        if n % TILE == 0:
            _list(lookup, run, n, listed)
        size, count = listed.sizes[n % TILE], run.counts[n]
        if size < 2 or count == 0:
            continue
        places, columns = listed.places[n % TILE], listed.columns[n % TILE, :size]
        # With most items answered, zeros for the rest let whole lanes go straight to the sums.
        is_spread = 2 * size > n_items
        span = n_items if is_spread else size
        first, end = run.bounds[n], (run.bounds[n + 1] - run.bounds[n]) * width
        for k in range(run.bounds[n + 1] - first):
            values, own = lookup.values[run.points[first + k] :], roots[k * width :]
            root = math.sqrt(run.weights[first + k])
            for a in range(span if size < span else 0):
                own[a] = 0.0
            for a in range(size):
                at = np.uint64(columns[a] if size < span else a)
                own[at] = root * values[np.uint64(places[a])]

        # Four rows of a lane stay in registers while the nodes pass.
        for a in range(0, span, 4):
            for b in range(0, a + 1, LANES):
                p = q = r = s = copies(0.0)
                for k in range(0, end, width):
                    others, at = load(roots, k + b), np.uint64(k + a)
                    p = plus(p, times(others, copies(roots[at])))
                    q = plus(q, times(others, copies(roots[at + np.uint64(1)])))
                    r = plus(r, times(others, copies(roots[at + np.uint64(2)])))
                    s = plus(s, times(others, copies(roots[at + np.uint64(3)])))
                corner = a * width + b
                if is_spread:
                    _add_powers(sums, corner, plane, p, count)
                    _add_powers(sums, corner + width, plane, q, count)
                    _add_powers(sums, corner + 2 * width, plane, r, count)
                    _add_powers(sums, corner + 3 * width, plane, s, count)
                if not is_spread or a - b < LANES:
                    store(work, corner, p)
                    store(work, corner + width, q)
                    store(work, corner + 2 * width, r)
                    store(work, corner + 3 * width, s)

        for a in range(size):
            squares[a] = work[np.uint64((columns[a] if is_spread else a) * (width + 1))]
        if is_spread:
            # Count the respondent with every item, and take back the few without an answer.
            _add_answered(whole, n_items, columns, squares, count)
            for a in range(size + 1 if size < span else 0):
                for i in range(columns[a - 1] + 1 if a else 0, columns[a] if a < size else span):
                    _add_answered(sums[3 * plane + i * width :], plane, columns, squares, -count)
            continue
        for a in range(size):
            products, row = work[a * width :], sums[columns[a] * width :]
            for b in range(a):
                power = count
                for k in range(3):
                    power *= products[b]
                    row[np.uint64(k * plane + columns[b])] += power
            _add_answered(row[3 * plane :], plane, columns, squares, count)
