"""Loops over the first `size` numbers of some rows."""

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import inner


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
