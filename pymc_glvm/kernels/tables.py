"""The fast path for a shared grid: each density is evaluated once per distinct answer and node.

An item's table has a row for each distinct answer and a column for each node of the sub-grid of
the factors that it uses.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import OUTPUT, TILE
from pymc_glvm.kernels.jit import kernel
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
    """A block stacks the tables on one sub-grid. For each: its first cell, how many nodes it
    has, and the first of those."""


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
