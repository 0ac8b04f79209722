"""The one pass over items at given points, where a point is a respondent with factor values.

Points are taken a tile at a time, so that everything stays in the first-level cache. An item's
inputs are sums over its slots: a slot is a coefficient times one row of the tile's basis. The
basis holds ones, the factors, any other terms, and indicators of the current item's categories.
With sparse cells an item gets only the points that have an answer to it, packed together.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.answers import list_items, load_answers
from pymc_glvm.kernels.densities import OUTPUT, TILE
from pymc_glvm.kernels.jit import inlined, inner, kernel, shared
from pymc_glvm.kernels.lanes import LANES
from pymc_glvm.kernels.layout import Bench, Layout, Listing, Outputs, Space
from pymc_glvm.kernels.special import select
from pymc_glvm.kernels.vectors import (
    add_at,
    add_scaled,
    copy,
    dot,
    fill,
    gather,
    multiply,
)
from pymc_glvm.spec.cells import Flat


@intrinsic
def _call(typing: Any, address: Any, size: Any, work: Any) -> Any:
    """Call a compiled density. Going through its address keeps this file's cache model-free."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        function = ir.FunctionType(ir.VoidType(), [arguments[1].type, pointer.type])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), [arguments[1], pointer])

    return types.void(types.int64, types.int64, work), generate


@inner
def load_basis(layout: Layout, x: Floats, z: Floats, rows: Ints, start: int, basis: Floats) -> None:
    """Fill the basis for the points from `start` on, whose respondents are `rows`."""
    size, n_factors = len(rows), len(z)
    for k in range(n_factors):
        copy(basis[1 + k], z[k, start:], size)
    for t in range(len(layout.terms)):
        row, covariate = basis[1 + n_factors + t], layout.terms[t, 0]
        for j in range(size):
            row[j] = x[covariate, rows[j]] if covariate >= 0 else 1.0
        for curve in layout.terms[t, 1:]:
            if curve < 0:
                break
            factor, origins = basis[1 + layout.curve_factors[curve]], layout.origins[curve]
            for j in range(size):
                piece = 0
                for origin in origins[1:]:
                    piece += factor[j] >= origin
                value, distance = 0.0, factor[j] - origins[piece]
                for power in range(layout.pieces.shape[2] - 1, -1, -1):
                    value = value * distance + layout.pieces[curve, piece, power]
                row[j] *= value


@inlined
def load_inputs(item: Any, slots: Any, coef: Floats, size: int, bench: Bench) -> int:
    """Put an item's inputs beside its answers. Returns how many of those are present."""
    work, basis = bench.work, bench.basis
    answers, present = work[0], 0
    for j in range(size):
        present += answers[j] == answers[j]
    if present == 0:
        return 0
    for category in range(item.n_categories):
        indicator = basis[len(basis) - 1 - category]
        for j in range(size):
            indicator[j] = select(answers[j] == category, 1.0, 0.0)
    for k in range(item.n_inputs):
        fill(work[1 + k], 0.0, size)
    for s in range(item.slots[0], item.slots[1]):
        slot = slots[s]
        add_scaled(work[1 + slot.input], coef[s], basis[slot.row], size)
    return present


@inlined
def _second(n_active: int, a: int, b: int) -> int:
    """The row of the work array with the second derivative in inputs a and b."""
    high, low = (a, b) if a > b else (b, a)
    return OUTPUT + 1 + n_active + high * (high + 1) // 2 + low


@inlined
def _add_factor_derivatives(
    item: Any,
    slots: Any,
    partials: Any,
    coef: Floats,
    start: int,
    size: int,
    places: Ints,
    slope: Floats,
    curvature: Floats,
    bench: Bench,
) -> None:
    work, basis, spare = bench.work, bench.basis, bench.spare[0]
    for a in range(item.partials[0], item.partials[1]):
        one = partials[a]
        source = slots[one.slot].input
        target = slope[one.factor, start:]
        add_at(target, places, coef[one.slot], work[OUTPUT + 1 + source], basis[one.row], size)
        if curvature.size:
            for b in range(item.partials[0], item.partials[1]):
                other = partials[b]
                if other.factor <= one.factor:
                    second = work[_second(item.n_active, source, slots[other.slot].input)]
                    multiply(spare, second, basis[one.row], size)
                    target = curvature[one.factor, other.factor, start:]
                    scale = -coef[one.slot] * coef[other.slot]
                    add_at(target, places, scale, spare, basis[other.row], size)


@shared
def add_sums(
    item: Any,
    slots: Any,
    weights: Floats,
    size: int,
    gradient: Floats,
    hessian: Floats,
    bench: Bench,
) -> None:
    work, basis, weighted, first = bench.work, bench.basis, bench.spare[0], item.slots[0]
    for s in range(first, item.slots[1]):
        one = slots[s]
        if one.input >= item.n_active:
            break
        gradient[s] += dot(weights, basis[one.row], work[OUTPUT + 1 + one.input], size)
        if hessian.size:
            multiply(weighted, weights, basis[one.row], size)
            for t in range(first, s + 1):
                other = slots[t]
                if one.row == other.row or one.row >= 0 or other.row >= 0:  # No answer has two.
                    second = work[_second(item.n_active, one.input, other.input)]
                    hessian[s, t - first] += dot(weighted, second, basis[other.row], size)


@shared
def evaluate(item: Any, slots: Any, coef: Floats, size: int, order: int, bench: Bench) -> bool:
    """Write the log-density of the loaded answers, and its derivatives, unless all are missing."""
    present = load_inputs(item, slots, coef, size, bench)
    if present == 0:
        return False
    work = bench.work
    _call(item.density[order], size + -size % LANES, work)  # A remainder would not vectorise.
    if present < size:
        n = item.n_active
        n_outputs = 1 + (n if order else 0) + (n * (n + 1) // 2 if order == 2 else 0)
        for r in range(OUTPUT, OUTPUT + n_outputs):
            answers, output = work[0], work[r]
            for j in range(size):
                output[j] = select(math.isnan(answers[j]), 0.0, output[j])
    return True


@kernel
def over_points(
    layout: Layout,
    coef: Floats,
    y: Flat,
    x: Floats,
    z: Floats,
    rows: Ints,
    weights: Floats,
    to_list: Listing | None,
    out: Outputs,
    space: Space,
) -> None:
    """Add the items' log-densities, and whatever else `out` asks for, at the points (rows, z).

    `z` is factors by points. `weights` is only read for sums, and points must have a finite
    density for those. `to_list` is the space's listing, or None if the cells are dense or a
    caller's one tile is listed already. The code for listing is then not compiled.
    """
    logp, slope, curvature, gradient, hessian, scores, totals = out
    order = (
        2
        if curvature.size or hessian.size
        else 1
        if slope.size + gradient.size + scores.size
        else 0
    )
    (bench, tile_basis, listing), items, slots, partials = (
        space,
        layout.items,
        layout.slots,
        layout.partials,
    )
    work, basis, spare = bench
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        if to_list is not None:
            list_items(y, tile, to_list)
        load_basis(layout, x, z, tile, start, tile_basis)
        for k in range(listing.n_items[0]):
            i, size, places = load_answers(layout, y, k, tile, space)
            item = items[i]
            if not evaluate(item, slots, coef, size, order, bench):
                continue
            if logp.size:
                add_at(logp[start:], places, 1.0, work[OUTPUT], basis[0], size)
            if slope.size:
                _add_factor_derivatives(
                    item, slots, partials, coef, start, size, places, slope, curvature, bench
                )
            if gradient.size:
                gather(spare[1], weights[start:], places)
                own = spare[1] if places.size else weights[start:]
                add_sums(item, slots, own, size, gradient, hessian, bench)
                if totals.size:
                    totals[i] += dot(own, basis[0], work[OUTPUT], size)
            if scores.size:
                for s in range(item.slots[0], item.slots[1]):
                    slot = slots[s]
                    if slot.free >= 0:
                        target, first = scores[slot.free, start:], work[OUTPUT + 1 + slot.input]
                        add_at(target, places, 1.0, first, basis[slot.row], size)
