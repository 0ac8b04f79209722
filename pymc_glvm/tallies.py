"""Counting and recoding a column with few distinct numbers, such as a categorical item.

A vectorised pass for each value beats sorting or hashing, and a compiled one spares short columns
NumPy's overhead.
"""

from typing import Any

import numba
import numpy as np

from pymc_glvm.arrays import Floats, Ints

MOST_VALUES = 32

_compiled = numba.njit(
    cache=True, nogil=True, fastmath={"reassoc"}, no_cfunc_wrapper=True, _nrt=False
)
_EQUAL = np.empty(0)


@_compiled
def _tally(values: Floats, weights: Floats, found: Floats) -> int:
    left, n_found = 0, 0
    for j in range(len(values)):
        left += values[j] == values[j]
    for at in range(len(values)):
        if not left:
            break
        value, place = values[at] + 0.0, 0
        while place < n_found and found[0, place] < value:
            place += 1
        if value != value or (place < n_found and found[0, place] == value):
            continue
        if n_found == MOST_VALUES:
            return -1
        count, total = 0, 0.0
        for j in range(len(values)):
            count += values[j] == value
        for j in range(len(weights)):
            total += weights[j] * (values[j] == value)
        for k in range(n_found, place, -1):
            found[0, k], found[1, k] = found[0, k - 1], found[1, k - 1]
        found[0, place], found[1, place] = value, total if len(weights) else count
        left, n_found = left - count, n_found + 1
    return n_found


def tally(values: Floats, weights: Floats = _EQUAL) -> tuple[Floats, Floats] | None:
    """The distinct values but NaN, in rising order, and the weight of each. None if they are more
    than `MOST_VALUES`."""
    found = np.empty((2, MOST_VALUES))
    count = _tally(_usual(values), _usual(weights), found)
    return None if count < 0 else (found[0, :count], found[1, :count])


@_compiled
def _recode(values: Floats, keys: Floats, numbers: Floats, missing: float, out: Floats) -> int:
    left = 0
    for j in range(len(values)):
        is_present = values[j] == values[j]
        out[j] = 0.0 if is_present else missing
        left += is_present
    for k in range(len(keys)):
        key, number = keys[k], numbers[k]
        for j in range(len(values)):
            is_key = values[j] == key
            out[j] = number if is_key else out[j]
            left -= is_key
    return left


def recode(values: Floats, keys: Floats, numbers: Floats, missing: float = np.nan) -> Floats | None:
    """With each of the distinct `keys` replaced by its number, and NaN by `missing`. None if a
    value is not among the keys, or they are more than `MOST_VALUES`."""
    if len(keys) > MOST_VALUES:
        return None
    out = np.empty(len(values))
    return None if _recode(_usual(values), _usual(keys), numbers, missing, out) else out


@_compiled
def add_pairs(values: Floats, rows: Any, pointers: Ints, weights: Floats, half: Floats) -> None:
    """Add each column of a compressed sparse matrix, times itself and its weight, to a matrix
    that is then added to its transpose. SciPy's product takes several times as long."""
    for n in range(len(weights)):
        own, places = values[pointers[n] : pointers[n + 1]], rows[pointers[n] :]
        for a in range(len(own)):
            target, weighted = half[places[a]], weights[n] * own[a]
            target[places[a]] += 0.5 * weighted * own[a]
            for b in range(a):
                target[np.uint64(places[b])] += weighted * own[b]


def _usual(array: np.ndarray) -> Floats:
    """Any other kind of array would be compiled for anew."""
    return array if array.flags.carray and array.dtype == float else array.astype(float)
