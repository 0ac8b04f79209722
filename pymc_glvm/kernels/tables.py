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
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.points import Layout, Outputs, Space, add_item, add_scaled, fill, load_basis
from pymc_glvm.kernels.special import exp, select

NEGLIGIBLE = 1e-14
"""Posterior weights below this share of a respondent's largest are left out of the counts."""


class Tables(NamedTuple):
    """Where each table lies in one flat array. The last table is the prior's."""

    bounds: Ints
    """By table: the range of `examples`, the range of `nodes`, and where its cells start."""
    examples: Ints
    """For each row of each table, one respondent who has its covariates."""
    answers: Floats
    """For each row of each table."""
    nodes: Floats
    """Factors by nodes: the sub-grids, end to end, with the full grid last."""
    rows: NDArray[np.int32]
    """For each present answer, by respondent and then by block, its row within the block."""
    pointers: Ints
    """Where each respondent's `rows` in each block begin."""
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
    out: Outputs,
    space: Space,
) -> None:
    """Write log-densities to `table` or, if `out` asks for sums, read their weights from it.

    `z`, `rows`, `places`, `weights` and `out.logp` are scratch memory for a tile.
    """
    summing, answers, start = out.gradient.size > 0, space.work[0], np.int64(0)
    for i in range(len(layout.items)):
        first_example, last_example, first_node, last_node, cell = tables.bounds[i]
        end = cell + (last_example - first_example) * (last_node - first_node)
        example, node = first_example, first_node
        while cell < end:
            size = 0
            while size < TILE and cell < end:
                if not summing or table[cell] != 0.0:
                    rows[size], places[size] = tables.examples[example], node
                    weights[size], answers[size] = table[cell], tables.answers[example]
                    size += 1
                cell, node = cell + 1, node + 1
                if node == last_node:
                    example, node = example + 1, first_node
            for k in range(len(z)):
                target, source = z[k], tables.nodes[k]
                for j in range(size):
                    target[j] = source[np.uint64(places[j])]
            fill(out.logp, 0.0, len(out.logp))
            load_basis(layout, x, z, rows[:size], start, space.basis)
            add_item(layout, coef, i, start, size, places[:0], weights, out, space)
            if not summing:
                # An overflow far out on the grid gives NaN where the density is zero.
                target = table[cell - size :]
                for j in range(size):
                    target[j] = select(out.logp[j] < math.inf, out.logp[j], -math.inf)


@inner
def _sum_rows(total: Floats, block: Floats, rows: Ints, size: int) -> None:
    fill(total, 0.0, size)
    whole = len(rows) - len(rows) % 4
    for at in range(0, whole, 4):
        a, b = block[rows[at] * size :], block[rows[at + 1] * size :]
        c, d = block[rows[at + 2] * size :], block[rows[at + 3] * size :]
        for j in range(size):
            total[j] += (a[j] + b[j]) + (c[j] + d[j])
    for row in rows[whole:]:
        add_scaled(total, 1.0, block[row * size :], size)


@inner
def _add_to_rows(block: Floats, weights: Floats, rows: Ints, size: int) -> None:
    low, high = 0, size
    while low < high and weights[low] == 0.0:
        low += 1
    while low < high and weights[high - 1] == 0.0:
        high -= 1
    # Whole vectors cost less than the scalar loop over a remainder.
    length = min((high - low + 7) // 8 * 8, size)
    low = min(low, size - length)
    for row in rows:
        add_scaled(block[row * size + low :], 1.0, weights[low:], length)


@inner
def _largest(values: Floats, spare: Floats) -> float:
    """The maximum, by folding in halves, since LLVM does not vectorise a running maximum."""
    size, source = len(values), values
    while size > 1:
        half = (size + 1) // 2
        upper = source[size - half :]
        for j in range(half):
            spare[j] = select(upper[j] > source[j], upper[j], source[j])
        size, source = half, spare
    return source[0]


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
    joint, part = scratch[0], scratch[1]
    n_nodes, full = len(joint), len(tables.blocks) - 1
    for n in range(len(loglik)):
        ends = tables.pointers[(first_row + n) * (full + 1) :]
        on_full, full_start = tables.rows[ends[full] : ends[full + 1]], tables.blocks[full, 0]
        _sum_rows(joint, table[full_start:], on_full, n_nodes)
        for block in range(full):
            start, size = tables.blocks[block]
            _sum_rows(part, table[start:], tables.rows[ends[block] : ends[block + 1]], size)
            projection = tables.projections[block]
            for j in range(n_nodes):
                joint[j] += part[np.uint64(projection[j])]

        peak, total = _largest(joint, part), 0.0
        for j in range(n_nodes):
            weight = exp(joint[j] - peak)
            joint[j] = select(weight > NEGLIGIBLE, weight, 0.0)
            total += joint[j]
        loglik[n] = peak + math.log(total)
        if posterior.size:
            add_scaled(posterior[n], 1.0 / total, joint, n_nodes)
        if not counts.size:
            continue

        scale = row_weights[first_row + n] / total
        for j in range(n_nodes):
            joint[j] *= scale
        _add_to_rows(counts[full_start:], joint, on_full, n_nodes)
        for block in range(full):
            start, size = tables.blocks[block]
            fill(part, 0.0, size)
            projection = tables.projections[block]
            for j in range(n_nodes):
                if joint[j] != 0.0:
                    part[np.uint64(projection[j])] += joint[j]
            _add_to_rows(counts[start:], part, tables.rows[ends[block] : ends[block + 1]], size)
