"""The posterior moments of respondents' scores, where each has few of the model's items.

Louis's formula needs every pair of parameters at every node. With sparse cells nearly all those
products are zero, so this takes one respondent at a time, and only the parameters that they touch.
"""

from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.layout import Layout, Outputs, Space
from pymc_glvm.kernels.points import over_points
from pymc_glvm.kernels.vectors import add_scaled, copy, dot, fill
from pymc_glvm.spec.cells import Flat


class Moments(NamedTuple):
    """What a pass adds to. It skips one that is empty."""

    means: Floats = np.empty((0, 0))
    """A block's respondents by scores."""
    covariance: Floats = np.empty((0, 0))
    """The weighted sum over respondents. Only its sum with its transpose means anything."""


class Scratch(NamedTuple):
    """Everything in it is zero between respondents."""

    out: Outputs
    z: Floats
    touched: Ints
    is_touched: Ints
    means: Floats

    @classmethod
    def for_scores(cls, count: int, n_factors: int) -> Scratch:
        out, z = Outputs(scores=np.zeros((count, TILE))), np.zeros((n_factors, TILE))
        return cls(out, z, np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count))


@inner
def _touch(score: int, count: int, scratch: Scratch) -> int:
    if score < 0 or scratch.is_touched[score]:
        return count
    scratch.touched[count], scratch.is_touched[score] = score, 1
    return count + 1


@kernel
def sparse_moments(
    layout: Layout,
    coef: Floats,
    y: Flat,
    x: Floats,
    z: Floats,
    rows: Ints,
    weights: Floats,
    row_weights: Floats,
    places: Ints,
    others: Floats,
    moments: Moments,
    space: Space,
    scratch: Scratch,
) -> None:
    """At nodes in rising order of `rows`. `others` are further scores by node, for `places`."""
    scores, means, ones = scratch.out.scores, scratch.means, space.bench.basis[0]
    start, count = 0, 0
    while start < len(rows):
        row, stop = rows[start], start + 1
        while stop < min(len(rows), start + TILE) and rows[stop] == row:
            stop += 1
        tile, own, size = rows[start:stop], weights[start:stop], stop - start
        for k in range(len(z)):
            copy(scratch.z[k], z[k, start:], size)
        over_points(layout, coef, y, x, scratch.z, tile, own, space.listing, scratch.out, space)
        for i in space.listing.items[: space.listing.n_items[0]]:
            for slot in layout.slots[layout.items[i].slots[0] : layout.items[i].slots[1]]:
                count = _touch(slot.free, count, scratch)
        for k in range(len(places)):
            add_scaled(scores[places[k]], 1.0, others[k, start:], size)
            count = _touch(places[k], count, scratch)

        is_last = stop == len(rows) or rows[stop] != row
        for at in range(count):
            a = scratch.touched[at]
            means[a] += dot(own, ones, scores[a], size)
            if moments.covariance.size:
                for b in scratch.touched[: at + 1]:
                    product = dot(own, scores[a], scores[b], size) - is_last * means[a] * means[b]
                    moments.covariance[a, b] += (1 + (a != b)) * row_weights[row] * product
        for a in scratch.touched[:count]:
            fill(scores[a], 0.0, size)
            if is_last:
                if moments.means.size:
                    moments.means[row - rows[0], a] = means[a]
                means[a], scratch.is_touched[a] = 0.0, 0
        start, count = stop, 0 if is_last else count
