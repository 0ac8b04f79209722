"""Posteriors on a shared grid, from the tables of `tables.py`.

Summing a respondent's rows is a product with a sparse one-hot matrix, and so is adding the
posterior back into a table of expected counts.
"""

from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import inlined, inner, kernel
from pymc_glvm.kernels.lanes import (
    LANES,
    above,
    copies,
    is_zero,
    larger,
    largest,
    leading,
    load,
    plus,
    relative_exp,
    store,
    times,
    total,
)
from pymc_glvm.kernels.tables import NEGLIGIBLE, Tables


class Lines(NamedTuple):
    """The full grid, as runs of nodes along the last factor. On a sub-grid with that factor a line
    is a run too, and on any other it is one node."""

    bounds: Ints
    """Where each begins, and the last ends."""
    points: Ints
    """Lines by sub-grids without that factor: the node, among all the sub-grids' end to end."""
    runs: Ints
    """Lines by the other sub-grids: the first node, likewise."""


class Axes(NamedTuple):
    """The full grid, with a sub-grid for each single factor."""

    lines: Lines
    starts: Ints
    """Where each begins among the nodes of all, and the last ends."""
    z: Floats
    """Those nodes."""


@inlined
def sum_rows(target: Floats, start: int, table: Floats, rows: Ints, block: Ints) -> None:
    """Write the sum of some of a block's rows to `target`, from `start` on."""
    first, size = block[0], block[1]
    wide = size - size % (4 * LANES)
    for j in range(0, wide, 4 * LANES):
        a = b = c = d = copies(0.0)
        for row in rows:
            at = first + row * size + j
            a, b = plus(a, load(table, at)), plus(b, load(table, at + LANES))
            c, d = plus(c, load(table, at + 2 * LANES)), plus(d, load(table, at + 3 * LANES))
        store(target, start + j, a)
        store(target, start + j + LANES, b)
        store(target, start + j + 2 * LANES, c)
        store(target, start + j + 3 * LANES, d)
    for j in range(wide, size, LANES):
        a = copies(0.0)
        for row in rows:
            a = plus(a, load(table, first + row * size + j))
        store(target, start + j, a)


@inlined
def add_to_rows(source: Floats, start: int, table: Floats, rows: Ints, block: Ints) -> None:
    """Add `source`, from `start` on, to some of a block's rows."""
    first, size = block[0], block[1]
    for j in range(0, size, LANES):
        own = load(source, start + j)
        if not is_zero(own):
            for row in rows:
                at = first + row * size + j
                store(table, at, plus(own, load(table, at)))


@kernel
def over_bundles(tables: Tables, table: Floats, are_counts: bool) -> None:
    """Write the bundles' log-densities, or pass their counts on to their items."""
    for b in range(len(tables.bundles)):
        bundle = tables.bundles[b]
        block, members = tables.blocks[bundle[0]], bundle[3 : 3 + bundle[2]]
        if are_counts:
            add_to_rows(table, block[0] + bundle[1] * block[1], table, members, block)
        else:
            sum_rows(table, block[0] + bundle[1] * block[1], table, members, block)


@inner
def _spread(lines: Lines, parts: Floats, joint: Floats) -> None:
    """Write the sum of the sub-grids' `parts` at each node. A line overruns into the next."""
    for line in range(len(lines.points)):
        first, level = lines.bounds[line], 0.0
        for k in range(lines.points.shape[1]):
            level += parts[np.uint64(lines.points[line, k])]
        for j in range(0, lines.bounds[line + 1] - first, LANES):
            own = copies(level)
            for k in range(lines.runs.shape[1]):
                own = plus(own, load(parts, lines.runs[line, k] + j))
            store(joint, first + j, own)


@inner
def _gather(lines: Lines, joint: Floats, parts: Floats) -> None:
    """Add each node's weight to where it falls on each sub-grid."""
    for line in range(len(lines.points)):
        first, mass = lines.bounds[line], copies(0.0)
        length = lines.bounds[line + 1] - first
        for j in range(0, length, LANES):
            own = leading(load(joint, first + j), length - j)
            if not is_zero(own):
                mass = plus(mass, own)
                for k in range(lines.runs.shape[1]):
                    at = lines.runs[line, k] + j
                    store(parts, at, plus(own, load(parts, at)))
        for k in range(lines.points.shape[1]):
            parts[np.uint64(lines.points[line, k])] += total(mass)


@inlined
def _peak(joint: Floats, start: int, n_nodes: int) -> float:
    peak = load(joint, start)
    for j in range(start + LANES, start + n_nodes, LANES):
        peak = larger(peak, load(joint, j))
    return largest(peak)


@inlined
def _exponentiate(joint: Floats, start: int, n_nodes: int, peak: float) -> float:
    """Turn one respondent's logs into weights relative to the peak, and add those up."""
    mass = copies(0.0)
    for j in range(start, start + n_nodes, LANES):
        weights = relative_exp(load(joint, j), copies(peak))
        store(joint, j, weights)
        mass = plus(mass, weights)
    return total(mass)


@inlined
def _rescale(joint: Floats, start: int, n_nodes: int, mass: float, weight: float) -> None:
    least, scale = copies(NEGLIGIBLE * mass), copies(weight / mass)
    for j in range(start, start + n_nodes, LANES):
        store(joint, j, times(above(load(joint, j), least), scale))


@kernel
def normalise(joint: Floats, n_nodes: int, loglik: Floats) -> None:
    """Turn each respondent's log joint densities into the posterior. `loglik` gains their total."""
    for n in range(len(loglik)):
        peak = _peak(joint, n * n_nodes, n_nodes)
        mass = _exponentiate(joint, n * n_nodes, n_nodes, peak)
        _rescale(joint, n * n_nodes, n_nodes, mass, 1.0)
        loglik[n] += peak + np.log(mass)


@kernel
def grid_posterior(
    tables: Tables,
    lines: Lines | None,
    table: Floats,
    first_row: int,
    row_weights: Floats,
    peaks: Floats,
    totals: Floats,
    counts: Floats,
    joint: Floats,
    parts: Floats,
) -> None:
    """Write the likelihoods, as exp(peak) times total, of the respondents from `first_row` on.

    `joint` holds the nodes of a batch of respondents, and a spare row. Each stage runs over a whole
    batch, so that the processor can overlap them. Unless they are empty, `row_weights` times the
    posterior is left in `joint`, and `counts` gains each table cell's expected weight. `parts` is
    scratch, at first zero, for all of `tables.nodes` and a lane more. Without sub-grids `lines` is
    None, and their code is not compiled.
    """
    rows, blocks, n_nodes = tables.rows, tables.blocks, tables.blocks[-1, 1]
    full, batch = len(blocks) - 1, len(joint) // n_nodes - 1
    pointers = tables.pointers[first_row * (full + 1) :]
    for first in range(0, len(peaks), batch):
        last = min(first + batch, len(peaks))
        for n in range(first, last):
            ends, start = pointers[n * (full + 1) :], (n - first) * n_nodes
            sum_rows(joint, start, table, rows[ends[full] : ends[full + 1]], blocks[full])
            if lines is not None:
                for b in range(full):
                    sum_rows(parts, blocks[b, 2], table, rows[ends[b] : ends[b + 1]], blocks[b])
                _spread(lines, parts, parts[blocks[full, 2] :])
                for j in range(0, n_nodes, LANES):
                    store(
                        joint,
                        start + j,
                        plus(load(joint, start + j), load(parts, blocks[full, 2] + j)),
                    )
            peaks[n] = _peak(joint, start, n_nodes)

        for n in range(first, last):
            totals[n] = _exponentiate(joint, (n - first) * n_nodes, n_nodes, peaks[n])

        for n in range(first, last if len(row_weights) else first):
            _rescale(joint, (n - first) * n_nodes, n_nodes, totals[n], row_weights[n])

        for n in range(first, last if len(counts) else first):
            ends, start = pointers[n * (full + 1) :], (n - first) * n_nodes
            add_to_rows(joint, start, counts, rows[ends[full] : ends[full + 1]], blocks[full])
            if lines is not None:
                for j in range(0, blocks[full, 2], LANES):
                    store(parts, j, copies(0.0))
                _gather(lines, joint[start:], parts)
                for b in range(full):
                    add_to_rows(parts, blocks[b, 2], counts, rows[ends[b] : ends[b + 1]], blocks[b])
