"""Posteriors on a shared grid that are one shared table times a factor for each axis.

A node then costs a few products and no exponential. The lanes are eight respondents here, so
arrays by node hold a lane for each node.
"""

from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.grid import Axes, add_to_rows, sum_rows
from pymc_glvm.kernels.jit import inlined, kernel
from pymc_glvm.kernels.lanes import (
    LANES,
    above,
    copies,
    is_zero,
    larger,
    load,
    over,
    plus,
    relative_exp,
    store,
    times,
)
from pymc_glvm.kernels.tables import NEGLIGIBLE, Tables


class Product(NamedTuple):
    """One pass. What goes by respondent is padded to whole lanes."""

    axes: Axes
    shared: Floats
    """By node of the grid, and at most 1."""
    weights: Floats
    """By respondent, or empty to ask for the likelihoods alone."""
    peaks: Floats
    totals: Floats
    """A likelihood is exp(peak) times total."""
    moments: Floats
    """The weighted posterior means on each axis and then their squares', by respondent."""
    counts: Floats
    """By node of the grid: it gains the weighted posteriors."""
    factors: Floats
    """By node of an axis: at first the logs of the respondents' own factors. Then by line: their
    product over the axes across it."""
    margins: Floats
    """Likewise: the weighted marginal posteriors, and then each line's share of the total."""


@inlined
def _integrate(work: Product, first: int) -> None:
    """For the lane of respondents from `first` on."""
    (bounds, points, runs), starts, z = work.axes
    factors, margins, shared, size = work.factors, work.margins, work.shared, len(z)
    peaks = mass = copies(0.0)
    for k in range(len(starts) - 1):
        start, end = starts[k] * LANES, starts[k + 1] * LANES
        peak = load(factors, start)
        for j in range(start, end, LANES):
            peak = larger(peak, load(factors, j))
        for j in range(start, end, LANES):
            store(factors, j, relative_exp(load(factors, j), peak))
            store(margins, j, copies(0.0))
        peaks = plus(peaks, peak)
    for line in range(len(points)):
        level, along, at = copies(1.0), copies(0.0), runs[line, 0] * LANES
        for k in range(points.shape[1]):
            level = times(level, load(factors, points[line, k] * LANES))
        for node in range(bounds[line], bounds[line + 1]):
            along = plus(along, times(copies(shared[np.uint64(node)]), load(factors, at)))
            at += LANES
        along = times(along, level)
        store(factors, (size + line) * LANES, level)
        store(margins, (size + line) * LANES, along)
        mass = plus(mass, along)
    store(work.peaks, first, peaks)
    store(work.totals, first, mass)

    for line in range(len(points) if len(work.weights) else 0):
        along = above(load(margins, (size + line) * LANES), times(mass, copies(NEGLIGIBLE)))
        if is_zero(along):
            continue
        scale, at = over(load(work.weights, first), mass), runs[line, 0] * LANES
        along, level = times(along, scale), times(load(factors, (size + line) * LANES), scale)
        for k in range(points.shape[1]):
            place = points[line, k] * LANES
            store(margins, place, plus(along, load(margins, place)))
        for node in range(bounds[line], bounds[line + 1]):
            own = times(times(copies(shared[np.uint64(node)]), level), load(factors, at))
            store(margins, at, plus(own, load(margins, at)))
            store(work.counts, node * LANES, plus(own, load(work.counts, node * LANES)))
            at += LANES

    for k in range(len(starts) - 1 if len(work.weights) else 0):
        mean = square = copies(0.0)
        for j in range(starts[k], starts[k + 1]):
            node = copies(z[np.uint64(j)])
            own = times(load(margins, j * LANES), node)
            mean, square = plus(mean, own), plus(square, times(own, node))
        store(work.moments[k], first, mean)
        store(work.moments[len(starts) - 1 + k], first, square)


@kernel
def tilted_posterior(work: Product, slopes: Floats) -> None:
    """For factors whose logs are the axes' nodes times `slopes` (axes by respondents)."""
    _, starts, z = work.axes
    for first in range(0, len(work.peaks), LANES):
        for k in range(len(slopes)):
            slope = load(slopes[k], first)
            for j in range(starts[k], starts[k + 1]):
                store(work.factors, j * LANES, times(slope, copies(z[np.uint64(j)])))
        _integrate(work, first)


@kernel
def axes_posterior(
    work: Product, who: Ints, tables: Tables, table: Floats, counts: Floats, parts: Floats
) -> None:
    """For the respondents `who`, whose factors' logs are sums of rows of `table`. Unless it is
    empty, `counts` gains each cell's expected weight. `parts` is scratch like `work.factors`."""
    rows, blocks, pointers, size = tables.rows, tables.blocks, tables.pointers, len(work.axes.z)
    for first in range(0, len(work.peaks), LANES):
        for n in range(LANES):
            ends = pointers[who[min(first + n, len(who) - 1)] * len(blocks) :]
            for b in range(len(blocks) - 1):
                own = rows[ends[b] : ends[b + 1]]
                sum_rows(parts, n * size + blocks[b, 2], table, own, blocks[b])
        for j in range(size):
            for n in range(LANES):
                work.factors[np.uint64(j * LANES + n)] = parts[np.uint64(n * size + j)]
        _integrate(work, first)
        if not len(counts):
            continue
        least = times(load(work.weights, first), copies(NEGLIGIBLE))
        for j in range(size):
            store(work.margins, j * LANES, above(load(work.margins, j * LANES), least))
            for n in range(LANES):
                parts[np.uint64(n * size + j)] = work.margins[np.uint64(j * LANES + n)]
        for n in range(min(LANES, len(who) - first)):
            ends = pointers[who[first + n] * len(blocks) :]
            for b in range(len(blocks) - 1):
                own = rows[ends[b] : ends[b + 1]]
                add_to_rows(parts, n * size + blocks[b, 2], counts, own, blocks[b])
