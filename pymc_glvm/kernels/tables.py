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
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.lanes import LANES, is_zero, larger, load, plus, store
from pymc_glvm.kernels.layout import Bench, Layout
from pymc_glvm.kernels.points import add_sums, evaluate, load_basis
from pymc_glvm.kernels.special import exp, select
from pymc_glvm.kernels.vectors import add_scaled, copy, fill, gather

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


@inner
def _sum_rows(total: Floats, block: Floats, rows: Ints, size: int) -> None:
    if not len(rows):
        fill(total, 0.0, size)
        return
    first, wide = rows[0] * size, size - size % (4 * LANES)
    for j in range(0, wide, 4 * LANES):
        a, b = load(block, first + j), load(block, first + j + LANES)
        c, d = load(block, first + j + 2 * LANES), load(block, first + j + 3 * LANES)
        for row in rows[1:]:
            at = row * size + j
            a, b = plus(a, load(block, at)), plus(b, load(block, at + LANES))
            c, d = plus(c, load(block, at + 2 * LANES)), plus(d, load(block, at + 3 * LANES))
        store(total, j, a)
        store(total, j + LANES, b)
        store(total, j + 2 * LANES, c)
        store(total, j + 3 * LANES, d)
    for j in range(wide, size, LANES):
        a = load(block, first + j)
        for row in rows[1:]:
            a = plus(a, load(block, row * size + j))
        store(total, j, a)


@inner
def _add_to_rows(block: Floats, weights: Floats, rows: Ints, size: int) -> None:
    for j in range(0, size, LANES):
        own = load(weights, j)
        if not is_zero(own):
            for row in rows:
                at = row * size + j
                store(block, at, plus(own, load(block, at)))


@inner
def _largest(values: Floats, spare: Floats) -> float:
    best = load(values, 0)
    for j in range(LANES, len(values), LANES):
        best = larger(best, load(values, j))
    store(spare, 0, best)
    peak = spare[0]
    for j in range(1, LANES):
        peak = select(spare[j] > peak, spare[j], peak)
    return peak


@kernel
def over_bundles(tables: Tables, table: Floats, are_counts: bool) -> None:
    """Write the bundles' log-densities, or pass their counts on to their items."""
    for b in range(len(tables.bundles)):
        bundle = tables.bundles[b]
        start, size = tables.blocks[bundle[0]]
        block, members = table[start:], bundle[3 : 3 + bundle[2]]
        if are_counts:
            _add_to_rows(block, block[bundle[1] * size :], members, size)
        else:
            _sum_rows(block[bundle[1] * size :], block, members, size)


@kernel
def grid_posterior(
    tables: Tables,
    table: Floats,
    first_row: int,
    row_weights: Floats,
    loglik: Floats,
    counts: Floats,
    posterior: Floats,
    scratch: Floats,
) -> None:
    """Write the log-likelihood of the respondents from `first_row` on.

    Unless they are empty, `counts` gains each table cell's expected weight and `posterior`
    (respondents by nodes) gets the posterior weights. `scratch` is two rows of nodes.
    """
    joint, part, rows, blocks = scratch[0], scratch[1], tables.rows, tables.blocks
    n_nodes, full = len(joint), len(blocks) - 1
    for n in range(len(loglik)):
        ends = tables.pointers[(first_row + n) * (full + 1) :]
        on_full, full_start = rows[ends[full] : ends[full + 1]], blocks[full, 0]
        _sum_rows(joint, table[full_start:], on_full, n_nodes)
        for block in range(full):
            start, size = blocks[block, 0], blocks[block, 1]
            _sum_rows(part, table[start:], rows[ends[block] : ends[block + 1]], size)
            projection = tables.projections[block]
            for j in range(n_nodes):
                joint[j] += part[np.uint64(projection[j])]

        peak, total = _largest(joint, part), 0.0
        for j in range(n_nodes):
            joint[j] = exp(joint[j] - peak)
            total += joint[j]
        loglik[n] = peak + math.log(total)
        if posterior.size:
            add_scaled(posterior[n], 1.0 / total, joint, n_nodes)
        if not counts.size:
            continue

        scale, least = row_weights[first_row + n] / total, NEGLIGIBLE * total
        for j in range(n_nodes):
            joint[j] = select(joint[j] > least, joint[j] * scale, 0.0)
        _add_to_rows(counts[full_start:], joint, on_full, n_nodes)
        for block in range(full):
            start, size = blocks[block, 0], blocks[block, 1]
            fill(part, 0.0, size)
            projection = tables.projections[block]
            for j in range(n_nodes):
                if joint[j] != 0.0:
                    part[np.uint64(projection[j])] += joint[j]
            _add_to_rows(counts[start:], part, rows[ends[block] : ends[block + 1]], size)
