"""The answers at a tile's points, item by item, from either kind of cells."""

import numpy as np

from pymc_glvm.arrays import Ints
from pymc_glvm.kernels.jit import inlined, inner
from pymc_glvm.kernels.layout import Layout, Listing, Space
from pymc_glvm.kernels.vectors import copy, gather
from pymc_glvm.spec.cells import Flat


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
        gather(space.bench.work[0], y.values[k * y.stride :], rows)
        return k, len(rows), listing.places[:0]
    i, first, last = listing.items[k], listing.bounds[k], listing.bounds[k + 1]
    item, places = layout.items[i], listing.places[first:last]
    copy(space.bench.work[0], listing.answers[first:], len(places))
    n_slots = item.slots[1] - item.slots[0]
    for at in range(n_slots + item.partials[1] - item.partials[0]):
        if at < n_slots:
            row = layout.slots[item.slots[0] + at].row
        else:
            row = layout.partials[item.partials[0] + at - n_slots].row
        if row > 0:
            gather(space.bench.basis[row], space.tile_basis[row], places)
    return i, len(places), places
