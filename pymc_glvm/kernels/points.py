"""The one pass over items at given points, where a point is a respondent with factor values.

Points are taken a tile at a time, so that everything stays in the first-level cache. An item's
inputs are sums over its slots: a slot is a coefficient times one row of the tile's basis. The
basis holds ones, the factors, any other terms, and indicators of the current item's categories.
With sparse cells an item gets only the points that have an answer to it, packed together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import OUTPUT, ROWS, STRIDE, TILE
from pymc_glvm.kernels.jit import inlined, inner, kernel
from pymc_glvm.kernels.lanes import LANES
from pymc_glvm.kernels.special import select
from pymc_glvm.spec.cells import Flat

ITEM = np.dtype(
    [
        ("density", np.int64, 3),  # compiled loops, by order of derivative
        ("slots", np.int64, 2),  # this and the next are half-open ranges
        ("partials", np.int64, 2),
        ("n_inputs", np.int64),
        ("n_active", np.int64),
        ("n_categories", np.int64),
        ("thresholded", np.int64),
        ("mu", np.int64),  # the places of these among the inputs, or -1
        ("sigma", np.int64),
        ("lower", np.int64),
    ]
)
SLOT = np.dtype([("input", np.int64), ("row", np.int64), ("free", np.int64)])
PARTIAL = np.dtype([("slot", np.int64), ("factor", np.int64), ("row", np.int64)])


class Layout(NamedTuple):
    """A model's items, as arrays."""

    items: Any
    slots: Any
    partials: Any
    """For each slot and factor in it, the basis row with the term's derivative."""
    terms: Ints
    """For each further basis row: its row of covariates, then its curves, with -1 for none."""
    curve_factors: Ints
    origins: Floats
    """Curves by pieces, padded with infinity."""
    pieces: Floats


class Outputs(NamedTuple):
    """What a pass adds to. It skips those that are empty."""

    logp: Floats = np.empty(0)
    """By point."""
    slope: Floats = np.empty((0, 0))
    """Factors by points: the gradient of `logp`."""
    curvature: Floats = np.empty((0, 0, 0))
    """Factors by factors by points: minus the Hessian of `logp`, in the lower triangle. It leaves
    out the second derivatives of curved terms."""
    gradient: Floats = np.empty(0)
    """By slot, summed over the points with their weights."""
    hessian: Floats = np.empty((0, 0))
    """Each slot with the slots of its item up to itself, summed likewise."""
    scores: Floats = np.empty((0, 0))
    """Free parameters by points."""
    totals: Floats = np.empty(0)
    """By item: the weighted sum of its log-densities."""


class Listing(NamedTuple):
    """A tile's sparse cells, sorted by item."""

    items: Ints
    """Those that some point has an answer to."""
    n_items: Ints
    """How many they are."""
    bounds: Ints
    """Where the cells of each of those begin."""
    places: Ints
    """Each cell's point within the tile."""
    answers: Floats
    cursors: Ints
    """By item, and zero between tiles."""


class Space(NamedTuple):
    """Scratch memory for one thread."""

    work: Floats
    basis: Floats
    """At the current item's points."""
    tile_basis: Floats
    """At all points of the tile. With a full table of cells it is the same array."""
    spare: Floats
    listing: Listing

    @classmethod
    def for_layout(cls, layout: Layout, n_factors: int, y: Flat) -> "Space":
        rows = 1 + n_factors + len(layout.terms) + layout.items["n_categories"].max()
        basis, n_items = np.ones((rows, STRIDE)), len(layout.items)
        most = TILE * int(np.diff(y.pointers).max(initial=0))
        items, bounds = np.arange(n_items + 1), np.zeros(n_items + 1, np.int64)
        cells = np.empty(most, np.int64), np.empty(most)
        listing = Listing(items, np.array([n_items]), bounds, *cells, bounds.copy())
        tile_basis = basis.copy() if y.pointers.size else basis
        return cls(np.zeros((ROWS, STRIDE)), basis, tile_basis, np.zeros((2, STRIDE)), listing)


@intrinsic
def _call(typing: Any, address: Any, size: Any, work: Any) -> Any:
    """Call a compiled density. Going through its address keeps this file's cache model-free."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        function = ir.FunctionType(ir.VoidType(), [arguments[1].type, pointer.type])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), [arguments[1], pointer])

    return types.void(types.int64, types.int64, work), generate


@inner
def fill(target: Floats, value: float, size: int) -> None:
    for j in range(size):
        target[j] = value


@inner
def copy(target: Floats, source: Floats, size: int) -> None:
    for j in range(size):
        target[j] = source[j]


@inner
def add_scaled(target: Floats, scale: float, source: Floats, size: int) -> None:
    for j in range(size):
        target[j] += scale * source[j]


@inner
def add_product(target: Floats, scale: float, a: Floats, b: Floats, size: int) -> None:
    for j in range(size):
        target[j] += scale * a[j] * b[j]


@inner
def add_at(target: Floats, places: Ints, scale: float, a: Floats, b: Floats, size: int) -> None:
    """`add_product` from an item's points to the tile's. Without `places` they are the same."""
    if places.size:
        for j in range(size):
            target[np.uint64(places[j])] += scale * a[j] * b[j]
    else:
        add_product(target, scale, a, b, size)


@inner
def gather(target: Floats, source: Floats, places: Ints) -> None:
    for j in range(len(places)):
        target[j] = source[np.uint64(places[j])]


@inner
def multiply(target: Floats, a: Floats, b: Floats, size: int) -> None:
    for j in range(size):
        target[j] = a[j] * b[j]


@inner
def dot(a: Floats, b: Floats, c: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j] * c[j]
    return total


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


@inner
def list_items(y: Flat, rows: Ints, listing: Listing) -> None:
    """Prepare a tile for `load_answers`."""
    if not y.pointers.size:
        return
    cursors, count = listing.cursors, 0
    for row in rows:
        for cell in range(y.pointers[row], y.pointers[row + 1]):
            i = np.uint64(y.items[np.uint64(cell)])
            listing.items[np.uint64(count)] = i
            count += cursors[i] == 0
            cursors[i] += 1
    for k in range(count):
        i = listing.items[k]
        listing.bounds[k + 1], cursors[i] = listing.bounds[k] + cursors[i], listing.bounds[k]
    for j in range(len(rows)):
        for cell in range(y.pointers[rows[j]], y.pointers[rows[j] + 1]):
            i = np.uint64(y.items[np.uint64(cell)])
            at = np.uint64(cursors[i])
            listing.places[at], listing.answers[at] = j, y.values[np.uint64(cell)]
            cursors[i] += 1
    for k in range(count):
        cursors[listing.items[k]] = 0
    listing.n_items[0] = count


@inlined
def load_answers(
    layout: Layout, y: Flat, k: int, rows: Ints, space: Space
) -> tuple[int, int, Ints]:
    """Load the tile's `k`th item. Returns its number, how many points it gets, and their places."""
    listing = space.listing
    if not y.pointers.size:
        gather(space.work[0], y.values[k * y.stride :], rows)
        return k, len(rows), listing.places[:0]
    i, first, last = listing.items[k], listing.bounds[k], listing.bounds[k + 1]
    item, places = layout.items[i], listing.places[first:last]
    copy(space.work[0], listing.answers[first:], len(places))
    n_slots = item.slots[1] - item.slots[0]
    for at in range(n_slots + item.partials[1] - item.partials[0]):
        if at < n_slots:
            row = layout.slots[item.slots[0] + at].row
        else:
            row = layout.partials[item.partials[0] + at - n_slots].row
        if row > 0:
            gather(space.basis[row], space.tile_basis[row], places)
    return i, len(places), places


@inlined
def load_inputs(layout: Layout, coef: Floats, i: int, size: int, space: Space) -> int:
    """Put an item's inputs beside its answers. Returns how many of those are present."""
    item, work, basis = layout.items[i], space.work, space.basis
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
        slot = layout.slots[s]
        add_scaled(work[1 + slot.input], coef[s], basis[slot.row], size)
    return present


@inner
def _second(n_active: int, a: int, b: int) -> int:
    """The row of the work array with the second derivative in inputs a and b."""
    high, low = max(a, b), min(a, b)
    return OUTPUT + 1 + n_active + high * (high + 1) // 2 + low


@inlined
def _add_factor_derivatives(
    layout: Layout,
    coef: Floats,
    i: int,
    start: int,
    size: int,
    places: Ints,
    out: Outputs,
    space: Space,
) -> None:
    item, work, basis, spare = layout.items[i], space.work, space.basis, space.spare[0]
    for a in range(item.partials[0], item.partials[1]):
        one = layout.partials[a]
        source = layout.slots[one.slot].input
        target = out.slope[one.factor, start:]
        add_at(target, places, coef[one.slot], work[OUTPUT + 1 + source], basis[one.row], size)
        if out.curvature.size:
            for b in range(item.partials[0], item.partials[1]):
                other = layout.partials[b]
                if other.factor <= one.factor:
                    second = work[_second(item.n_active, source, layout.slots[other.slot].input)]
                    multiply(spare, second, basis[one.row], size)
                    target = out.curvature[one.factor, other.factor, start:]
                    scale = -coef[one.slot] * coef[other.slot]
                    add_at(target, places, scale, spare, basis[other.row], size)


@inlined
def add_sums(
    layout: Layout, i: int, weights: Floats, size: int, out: Outputs, space: Space
) -> None:
    item, work, basis = layout.items[i], space.work, space.basis
    weighted, first = space.spare[0], item.slots[0]
    if out.totals.size:
        out.totals[i] += dot(weights, basis[0], work[OUTPUT], size)
    for s in range(first, item.slots[1]):
        one = layout.slots[s]
        if one.input >= item.n_active:
            break
        out.gradient[s] += dot(weights, basis[one.row], work[OUTPUT + 1 + one.input], size)
        if out.hessian.size:
            multiply(weighted, weights, basis[one.row], size)
            for t in range(first, s + 1):
                other = layout.slots[t]
                if one.row == other.row or max(one.row, other.row) >= 0:  # No answer has two.
                    second = work[_second(item.n_active, one.input, other.input)]
                    out.hessian[s, t - first] += dot(weighted, second, basis[other.row], size)


@inlined
def evaluate(layout: Layout, coef: Floats, i: int, size: int, order: int, space: Space) -> bool:
    """Write the log-density of the loaded answers, and its derivatives, unless all are missing."""
    present = load_inputs(layout, coef, i, size, space)
    if present == 0:
        return False
    item, work = layout.items[i], space.work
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
    is_listed: bool,
    out: Outputs,
    space: Space,
) -> None:
    """Add the items' log-densities, and whatever else `out` asks for, at the points (rows, z).

    `z` is factors by points. `weights` is only read for sums, and points must have a finite
    density for those. A caller with one tile may have listed its items already.
    """
    order = 1 if out.slope.size or out.gradient.size or out.scores.size else 0
    order = 2 if out.curvature.size or out.hessian.size else order
    work, basis = space.work, space.basis
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        if not is_listed:
            list_items(y, tile, space.listing)
        load_basis(layout, x, z, tile, start, space.tile_basis)
        for k in range(space.listing.n_items[0]):
            i, size, places = load_answers(layout, y, k, tile, space)
            if not evaluate(layout, coef, i, size, order, space):
                continue
            if out.logp.size:
                add_at(out.logp[start:], places, 1.0, work[OUTPUT], basis[0], size)
            if out.slope.size:
                _add_factor_derivatives(layout, coef, i, start, size, places, out, space)
            if out.gradient.size:
                gather(space.spare[1], weights[start:], places)
                own = space.spare[1] if places.size else weights[start:]
                add_sums(layout, i, own, size, out, space)
            if out.scores.size:
                for s in range(layout.items[i].slots[0], layout.items[i].slots[1]):
                    slot = layout.slots[s]
                    if slot.free >= 0:
                        target, first = out.scores[slot.free, start:], work[OUTPUT + 1 + slot.input]
                        add_at(target, places, 1.0, first, basis[slot.row], size)
