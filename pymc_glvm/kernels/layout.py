"""The arrays that kernels take: a model, what to compute of it, and scratch memory."""

from typing import Any, NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import ROWS, STRIDE, TILE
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


class Bench(NamedTuple):
    """Scratch memory for one item. Helpers take no more, since each array that a call passes adds
    to the time to compile it."""

    work: Floats
    basis: Floats
    """At the item's points."""
    spare: Floats

    @classmethod
    def for_layout(cls, layout: Layout, n_factors: int) -> Bench:
        rows = 1 + n_factors + len(layout.terms) + layout.items["n_categories"].max()
        return cls(np.zeros((ROWS, STRIDE)), np.ones((rows, STRIDE)), np.zeros((2, STRIDE)))


class Space(NamedTuple):
    """Scratch memory for one thread."""

    bench: Bench
    tile_basis: Floats
    """At all points of the tile. With a full table of cells it is the bench's own."""
    listing: Listing

    @classmethod
    def for_layout(cls, layout: Layout, n_factors: int, y: Flat) -> Space:
        bench, n_items = Bench.for_layout(layout, n_factors), len(layout.items)
        most = TILE * int(np.diff(y.pointers).max(initial=0)) if y.pointers.size else 0
        items, bounds = np.arange(n_items + 1), np.zeros(n_items + 1, np.int64)
        cells = np.empty(most, np.int64), np.empty(most)
        listing = Listing(items, np.array([n_items]), bounds, *cells, bounds.copy())
        return cls(bench, bench.basis.copy() if y.pointers.size else bench.basis, listing)
