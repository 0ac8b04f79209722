"""The fast path for a shared grid: each density is evaluated once per distinct answer and node.

An item's table has a row for each distinct answer and a column for each node of the sub-grid of
the factors that it uses. Summing a respondent's rows is a product with a sparse one-hot matrix,
and so is adding the posterior back into a table of expected counts.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import OUTPUT, TILE
from pymc_glvm.kernels.jit import inlined, kernel
from pymc_glvm.kernels.lanes import (
    LANES,
    above,
    copies,
    is_zero,
    larger,
    largest,
    load,
    plus,
    relative_exp,
    store,
    times,
    total,
)
from pymc_glvm.kernels.layout import Bench, Layout
from pymc_glvm.kernels.points import add_sums, evaluate, load_basis
from pymc_glvm.kernels.special import select
from pymc_glvm.kernels.vectors import copy, fill, gather

NEGLIGIBLE = 1e-10
"""Posterior weights below this are left out of all sums but the likelihood."""


class Tables(NamedTuple):
    """Where each table lies in one flat array. The last table is the prior's."""

    bounds: Ints
    """By table: the range of `examples`, the range of `nodes`, and where its cells start."""
    examples: Ints
    """For each row of each table, one respondent who has its covariates."""
    answers: Floats
    """For each row of each table."""
    nodes: Floats
    """Factors by nodes: the sub-grids, end to end, with the full grid last. Each is padded to
    whole lanes."""
    rows: NDArray[np.int32]
    """The rows that each respondent needs, by respondent and then by block."""
    pointers: Ints
    """Where each respondent's `rows` in each block begin."""
    bundles: NDArray[np.int32]
    """For each row that is a sum of others: its block, itself, how many they are, and they."""
    blocks: Ints
    """A block stacks the tables on one sub-grid. For each: its first cell, and its nodes."""
    projections: Ints
    """Sub-grids by the full grid's nodes: where each node falls on the sub-grid."""


@kernel
def list_rows(
    respondents: Ints, places: Floats, offset: int, cursors: Ints, rows: NDArray[np.int32]
) -> None:
    """Append one table's rows to the lists of its respondents."""
    for j in range(len(respondents)):
        n = np.uint64(respondents[j])
        rows[np.uint64(cursors[n])] = offset + np.int64(places[j])
        cursors[n] += 1


@kernel
def over_tables(
    layout: Layout,
    coef: Floats,
    x: Floats,
    tables: Tables,
    table: Floats,
    z: Floats,
    rows: Ints,
    places: Ints,
    weights: Floats,
    gradient: Floats,
    hessian: Floats,
    bench: Bench,
) -> None:
    """Write log-densities to `table` or, unless `gradient` is empty, read weights for sums from it.

    `z`, `rows`, `places` and `weights` are scratch memory for a tile.
    """
    order = 2 if hessian.size else 1 if gradient.size else 0
    answers, start, slots, nodes = bench.work[0], np.int64(0), layout.slots, tables.nodes
    for i in range(len(layout.items)):
        first_example, last_example, first_node, last_node, cell = tables.bounds[i]
        end = cell + (last_example - first_example) * (last_node - first_node)
        example, node = first_example, first_node
        while cell < end:
            size, first_cell = start, cell
            while size < TILE and cell < end:
                before, length = size, min(last_node - node, TILE - size)
                run, n_zeros = table[cell : cell + length], 0
                for j in range(length if order else 0):
                    n_zeros += run[j] == 0.0
                if n_zeros:
                    for j in range(length):  # Without a branch, as zeros come at no fixed places.
                        places[np.uint64(size)], weights[np.uint64(size)] = node + j, run[j]
                        size += run[j] != 0.0
                    for k in range(len(z)):
                        gather(z[k, before:], nodes[k], places[before:size])
                else:
                    copy(weights[before:], run, length)
                    for k in range(len(z)):
                        copy(z[k, before:], nodes[k, node:], length)
                    size += length
                fill(answers[before:], tables.answers[example], size - before)
                own, respondent = rows[before:size], tables.examples[example]
                for j in range(len(own)):
                    own[j] = respondent
                cell, node = cell + length, node + length
                if node == last_node:
                    example, node = example + 1, first_node
            load_basis(layout, x, z, rows[:size], start, bench.basis)
            if not evaluate(layout.items[i], slots, coef, size, order, bench):
                continue
            if order:
                add_sums(layout.items[i], slots, weights, size, gradient, hessian, bench)
                continue
            # An overflow far out on the grid gives NaN where the density is zero.
            target, logp = table[first_cell:], bench.work[OUTPUT]
            for j in range(size):
                target[j] = select(logp[j] < math.inf, logp[j], -math.inf)


@inlined
def _sum_rows(target: Floats, start: int, table: Floats, rows: Ints, block: Ints) -> None:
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
def _add_to_rows(source: Floats, start: int, table: Floats, rows: Ints, block: Ints) -> None:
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
            _add_to_rows(table, block[0] + bundle[1] * block[1], table, members, block)
        else:
            _sum_rows(table, block[0] + bundle[1] * block[1], table, members, block)


@kernel
def grid_posterior(
    tables: Tables,
    table: Floats,
    first_row: int,
    row_weights: Floats,
    peaks: Floats,
    totals: Floats,
    counts: Floats,
    joint: Floats,
) -> None:
    """Write the likelihoods, as exp(peak) times total, of the respondents from `first_row` on.

    `joint` holds the nodes of a batch of respondents, and a spare row. Each stage runs over a whole
    batch, so that the processor can overlap them. Unless they are empty, `row_weights` times the
    posterior is left in `joint`, and `counts` gains each table cell's expected weight.
    """
    rows, blocks, n_nodes = tables.rows, tables.blocks, tables.blocks[-1, 1]
    full, batch, spare = len(blocks) - 1, len(joint) // n_nodes - 1, len(joint) - n_nodes
    pointers = tables.pointers[first_row * (full + 1) :]
    for first in range(0, len(peaks), batch):
        last = min(first + batch, len(peaks))
        for n in range(first, last):
            ends, start = pointers[n * (full + 1) :], (n - first) * n_nodes
            for b in range(full, -1, -1):
                at = start if b == full else spare
                _sum_rows(joint, at, table, rows[ends[b] : ends[b + 1]], blocks[b])
                if b < full:
                    projection = tables.projections[b]
                    for j in range(n_nodes):
                        joint[np.uint64(start + j)] += joint[np.uint64(spare + projection[j])]
            peak = load(joint, start)
            for j in range(start + LANES, start + n_nodes, LANES):
                peak = larger(peak, load(joint, j))
            peaks[n] = largest(peak)

        for n in range(first, last):
            start, peak, mass = (n - first) * n_nodes, copies(peaks[n]), copies(0.0)
            for j in range(start, start + n_nodes, LANES):
                weights = relative_exp(load(joint, j), peak)
                store(joint, j, weights)
                mass = plus(mass, weights)
            totals[n] = total(mass)

        for n in range(first, last if len(row_weights) else first):
            start, least = (n - first) * n_nodes, copies(NEGLIGIBLE * totals[n])
            scale = copies(row_weights[n] / totals[n])
            for j in range(start, start + n_nodes, LANES):
                store(joint, j, times(above(load(joint, j), least), scale))

        for n in range(first, last if len(counts) else first):
            ends, start = pointers[n * (full + 1) :], (n - first) * n_nodes
            for b in range(full + 1):
                if b < full:
                    fill(joint[spare:], 0.0, blocks[b, 1])
                    projection = tables.projections[b]
                    for j in range(n_nodes):
                        weight = joint[np.uint64(start + j)]
                        if weight != 0.0:
                            joint[np.uint64(spare + projection[j])] += weight
                at = start if b == full else spare
                _add_to_rows(joint, at, counts, rows[ends[b] : ends[b + 1]], blocks[b])
