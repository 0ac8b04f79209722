"""Each respondent's posterior moments of tabulated scores. See `estimation/roots.py`.

A score is tabulated on the sub-grid of its item's factors. Its posterior mean product with any
function is a short sum, once that function times the posterior is added up onto each sub-grid.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.kernels.jit import inlined, inner, kernel
from pymc_glvm.kernels.lanes import (
    LANES,
    aligned_zeros,
    copies,
    is_zero,
    larger,
    largest,
    load,
    plus,
    store,
    times,
    total,
)

_MOST_EARLY = 10
_EXHAUSTED = 1e-6
"""Of the tolerance. Leaving a variance out drops covariances as large as its square root."""


class Lists(NamedTuple):
    """Lists of numbers, end to end."""

    pointers: Ints
    members: NDArray[np.int32]


class Pieces(NamedTuple):
    """The full grid, cut so that each piece lies within one lane, and on each sub-grid is a run of
    nodes or a single node. Nodes are numbered through all sub-grids, with the full grid last."""

    firsts: Ints
    """Pieces by sub-grids: the single node, or where the run would begin if it filled its lane."""
    masks: Floats
    """A lane for each piece, with ones at its own nodes."""
    follows: Bools
    """Whether a piece goes on where the one before it ends, on every sub-grid."""
    is_run: Bools
    """By sub-grid."""
    bounds: Ints
    """Where each sub-grid begins, and the last ends. A spare lane comes before the first."""


class Table(NamedTuple):
    """Functions of the factors, each on one sub-grid."""

    grids: Ints
    starts: Ints
    """Add a node's number to get its place in `values`."""
    values: Floats
    """With a spare lane at each end."""


class Scores(NamedTuple):
    """A unit is a row of the grid's tables, and an entry its score in one free parameter."""

    units: Lists
    """By respondent, in rising order, and so by sub-grid."""
    entries: Lists
    """By unit."""
    places: Ints
    """By entry: the free parameter."""
    table: Table
    """By entry."""


class Focus(NamedTuple):
    """Scratch memory for what one respondent touches."""

    stretches: Ints
    """Pieces with any weight that follow each other: the first, and where their weights end."""
    weights: Floats
    """A lane for each of those pieces."""
    products: Floats
    """For one stretch."""
    lanes: Ints
    """The first node of each lane with any weight, on each sub-grid in turn."""
    ends: Ints
    """Where each sub-grid's `lanes` begin, and the last one's end."""
    margins: Floats
    """By node."""
    entries: Ints
    """The start, the sub-grid and the free parameter of each, as three rows."""

    @classmethod
    def on(cls, pieces: Pieces, most_entries: int) -> Focus:
        count, n_nodes = len(pieces.firsts), int(pieces.bounds[-1])
        return cls(
            np.zeros((count, 2), np.int64),
            aligned_zeros(count * LANES),
            aligned_zeros(count * LANES),
            np.zeros(n_nodes // LANES, np.int64),
            np.zeros(len(pieces.bounds), np.int64),
            aligned_zeros(n_nodes + LANES),
            np.zeros((3, most_entries), np.int64),
        )


@inner
def _add_up(
    pieces: Pieces, focus: Focus, count: int, n_grids: int, values: Floats, entry: int, shift: float
) -> None:
    """Write the posterior times a shifted score, or for entry -1 the shift alone, to the margins
    on the first `n_grids`. There are `count` stretches."""
    margins, weights, products, is_run = focus.margins, focus.weights, focus.products, pieces.is_run
    start, grid, end = focus.entries[0, entry], np.uint64(focus.entries[1, entry]), 0
    for j in focus.lanes[: focus.ends[n_grids]]:
        store(margins, j, copies(0.0))
    is_along = entry >= 0 and is_run[grid]
    for k in range(count):
        firsts, begin = pieces.firsts[np.uint64(focus.stretches[k, 0])], end
        end, at, mass = focus.stretches[k, 1], start + firsts[grid], copies(0.0)
        level = copies(shift if is_along or entry < 0 else shift + values[np.uint64(at)])
        for j in range(0, end - begin, LANES):
            factor = plus(level, load(values, at + j)) if is_along else level
            own = times(factor, load(weights, begin + j))
            store(products, j, own)
            mass = plus(mass, own)
        summed = total(mass)
        for b in range(n_grids):
            at = firsts[b]
            if is_run[b]:
                for j in range(0, end - begin, LANES):
                    store(margins, at + j, plus(load(products, j), load(margins, at + j)))
            else:
                margins[np.uint64(at)] += summed


@inlined
def _focus_on_nodes(pieces: Pieces, posterior: Floats, focus: Focus) -> Any:
    """Leave the posterior in the margins. Returns the number of its stretches."""
    count = end = n_lanes = np.int64(0)
    last, n_grids = -1, len(pieces.is_run)
    for piece in range(len(pieces.firsts)):
        weights = load(posterior, pieces.firsts[piece, n_grids - 1] - pieces.bounds[n_grids - 1])
        weights = times(weights, load(pieces.masks, piece * LANES))
        if not is_zero(weights):
            store(focus.weights, end, weights)
            if not (pieces.follows[piece] and last == piece - 1):
                focus.stretches[np.uint64(count), 0] = piece
                count += 1
            last, end = piece, end + LANES
            focus.stretches[np.uint64(count - 1), 1] = end
    _add_up(pieces, focus, count, n_grids, posterior, np.int64(-1), 1.0)
    for b in range(n_grids):
        for j in range(pieces.bounds[b], pieces.bounds[b + 1], LANES):
            focus.lanes[np.uint64(n_lanes)] = j
            n_lanes += not is_zero(load(focus.margins, j))
        focus.ends[b + 1] = n_lanes
    return count


@inlined
def _focus_on_entries(scores: Scores, row: int, focus: Focus) -> int:
    """Returns their number."""
    (row_ends, used), (ends, entries), size = scores.units, scores.entries, 0
    for g in used[row_ends[row] : row_ends[row + 1]]:
        for entry in entries[ends[np.uint64(g)] : ends[np.uint64(g + 1)]]:
            e, i = np.uint64(entry), np.uint64(size)
            focus.entries[0, i], focus.entries[1, i] = scores.table.starts[e], scores.table.grids[e]
            focus.entries[2, i] = scores.places[e]
            size += 1
    return size


@inner
def _products(values: Floats, focus: Focus, target: Floats) -> None:
    """Write each entry's sum of products with the margins. Four at a time share their loads."""
    starts, grids, margins, first = focus.entries[0], focus.entries[1], focus.margins, 0
    while first < len(target):
        i, grid = np.uint64(first), grids[first]
        lanes = focus.lanes[focus.ends[grid] : focus.ends[grid + 1]]
        a = b = c = d = copies(0.0)
        if first + 3 < len(target) and grids[first + 3] == grid:
            at, to = starts[first:], target[first:]
            for j in lanes:
                own = load(margins, j)
                a = plus(a, times(own, load(values, at[0] + j)))
                b = plus(b, times(own, load(values, at[1] + j)))
                c = plus(c, times(own, load(values, at[2] + j)))
                d = plus(d, times(own, load(values, at[3] + j)))
            to[0], to[1], to[2], to[3] = total(a), total(b), total(c), total(d)
            first += 4
        else:
            for j in lanes:
                a = plus(a, times(load(margins, j), load(values, starts[i] + j)))
            target[i] = total(a)
            first += 1


@inlined
def _place_of_largest(values: Floats, size: int) -> int:
    """Scalar comparisons would wait for each other."""
    most, whole = copies(0.0), size - size % LANES
    for i in range(0, whole, LANES):
        most = larger(most, load(values, i))
    peak, place = largest(most), 0
    for i in range(whole, size):
        peak = values[i] if values[i] > peak else peak
    while place < size - 1 and values[np.uint64(place)] != peak:
        place += 1
    return place


@inlined
def _pivoted_root(
    pieces: Pieces,
    focus: Focus,
    count: int,
    values: Floats,
    size: int,
    scales: Floats,
    root: Floats,
) -> int:
    """Write rows of a Cholesky factor of the covariance, each for the score with the most variance
    left, until what is left, times `scales`, adds up to less than one. Returns their number."""
    means, left, own_scales = root[-1], root[-2], root[-3]
    starts, grids, places = focus.entries[0], focus.entries[1], focus.entries[2]
    for i in range(size):
        mean = square = copies(0.0)
        grid = np.uint64(grids[i])
        for j in focus.lanes[focus.ends[grid] : focus.ends[1:][grid]]:
            score = load(values, starts[i] + j)
            weighted = times(load(focus.margins, j), score)
            mean, square = plus(mean, weighted), plus(square, times(weighted, score))
        means[i], own_scales[i] = total(mean), scales[np.uint64(places[i])]
        left[i] = (total(square) - means[i] ** 2) * own_scales[i]
    # A few entries on the full grid, such as the prior's, are pivots first. Later rows are then
    # zero there, and need only the sub-grids.
    n_grids, live, early = len(pieces.is_run), size, size
    while early > max(size - _MOST_EARLY - 1, 0) and grids[early - 1] == n_grids - 1:
        early -= 1
    is_early = 0 < early < size <= early + _MOST_EARLY
    for rank in range(len(root) - 3):
        rest, row = 0.0, root[rank, :size]
        for i in range(size):
            rest += left[i]
        if not rest > 1:
            return rank
        pivot = early + _place_of_largest(left[early:], size - early) if is_early else 0
        if is_early and left[pivot] < _EXHAUSTED:
            is_early, live, n_grids = False, early, n_grids - 1
        if not is_early:
            pivot = _place_of_largest(left, live)
        _add_up(pieces, focus, count, n_grids, values, pivot, -means[pivot])
        _products(values, focus, row[:live])
        for k in range(rank):
            earlier, factor = root[k], root[k, pivot]
            for i in range(live):
                row[i] -= factor * earlier[i]
        for i in range(live, size):
            row[i] = 0.0
        factor = math.sqrt(own_scales[pivot] / left[pivot])
        for i in range(size):
            row[i] *= factor
            left[i] -= row[i] ** 2 * own_scales[i]
    return len(root) - 3


@inlined
def _add_square(root: Floats, rank: int, weight: float, places: Ints, squares: Floats) -> None:
    sums = root[-1]
    for a in range(len(places)):
        for b in range(a + 1):
            sums[b] = 0.0
        for k in range(rank):
            row, factor = root[k], 2 * weight * root[k, a]
            for b in range(a + 1):
                sums[b] += factor * row[b]
        sums[a] *= 0.5
        target = squares[places[a]]
        for b in range(a + 1):
            target[np.uint64(places[b])] += sums[b]


@kernel
def score_roots(
    scores: Scores,
    pieces: Pieces,
    first_row: int,
    posterior: Floats,
    weights: Floats,
    scales: Floats,
    focus: Focus,
    root: Floats,
    rows: Floats,
    squares: Floats,
) -> tuple[int, int]:
    """For the respondents from `first_row` on, find roots of the weighted covariance of their
    scores or, without `scales`, of the weighted square of their mean.

    These go to `rows`, which start at zero, until that is full. If it is empty, their squares are
    added to the symmetric part of `squares`. `root` is scratch, with three rows more than a root
    can have. Returns how many respondents are done, and how many of `rows` they filled.
    """
    values, n_rows = scores.table.values, 0
    for n in range(len(posterior)):
        if rows.size and n_rows + len(root) - 3 > len(rows):
            return n, n_rows
        count = _focus_on_nodes(pieces, posterior[n], focus)
        size = _focus_on_entries(scores, first_row + n, focus)
        places, rank = focus.entries[2, :size], 1
        if len(scales):
            rank = _pivoted_root(pieces, focus, count, values, size, scales, root)
        else:
            _products(values, focus, root[0, :size])
        if not rows.size:
            _add_square(root, rank, weights[n], places, squares)
            continue
        factor = math.sqrt(weights[n])
        for k in range(rank):
            target, row = rows[n_rows + k], root[k]
            for i in range(size):
                target[np.uint64(places[i])] += factor * row[i]
        n_rows += rank
    return len(posterior), n_rows
