"""The distinct columns of a table of numbers, and how often each occurs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints

MOST_COLUMNS = 5000


def distinct_columns(rows: Iterable[np.ndarray]) -> tuple[Ints, Ints]:
    """The first position of each distinct column, and each column's rank among those.

    Ranks follow sorted order, so they do not depend on the order of the respondents.
    """
    coded = map(_order_codes, rows)
    key, size = next(coded)
    key = key.astype(np.int64)
    for codes, n_codes in coded:
        if size * n_codes >= 2**62:
            key, size = _order_codes(key)
            if size > len(key):  # They all differ already.
                break
        key *= n_codes
        key += codes
        size *= n_codes
    if size > 4 * len(key):
        return np.unique(key, return_index=True, return_inverse=True)[1:]
    first = np.full(size, len(key))
    np.minimum.at(first, key, np.arange(len(key)))
    is_seen = first < len(key)
    return first[is_seen], (np.cumsum(is_seen) - 1)[key]


def _order_codes(row: np.ndarray) -> tuple[np.ndarray, int]:
    """Small integers that sort as the values do, NaN first, and a bound on them."""
    if (codes := _category_codes(row)) is not None:
        return codes, int(codes.max()) + 1
    codes, distinct = pd.factorize(row, sort=True)
    return codes + 1, len(distinct) + 1


def _category_codes(row: np.ndarray) -> np.ndarray | None:
    """For small whole numbers, which need no hashing: each plus one, and 0 for NaN."""
    if row.dtype == float and len(row) and 0 <= np.fmin.reduce(row) <= np.fmax.reduce(row) < 128:
        floored = np.fmax(row, -1)
        if ((codes := floored.astype(np.int16)) == floored).all():
            return codes + 1
    return None


class Frequencies(NamedTuple):
    """A frequency table of bounded length. In one that would be longer, neighbouring columns
    lend their weight to one of them, and the two ends are kept."""

    keys: Floats
    """Variables by distinct columns, in sorted order."""
    weights: Floats

    @classmethod
    def of(cls, rows: Sequence[Floats], weights: Floats) -> Self:
        if len(rows) == 1 and (codes := _category_codes(rows[0])) is not None:
            totals = np.bincount(codes, weights)
            keys = np.arange(-1.0, len(totals) - 1)[None]
        else:
            first, place = distinct_columns(rows)
            keys, totals = np.array([row[first] for row in rows]), np.bincount(place, weights)
        keys, totals = keys[:, totals > 0], totals[totals > 0].astype(float)
        if len(totals) > MOST_COLUMNS:
            reached = np.cumsum(totals)
            marks = np.searchsorted(reached, np.arange(MOST_COLUMNS) * reached[-1] / MOST_COLUMNS)
            starts = np.union1d(marks, [1, len(totals) - 1])
            keys, totals = keys[:, starts], np.add.reduceat(totals, starts)
        return cls(keys, totals)

    @classmethod
    def merged(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        keys, weights = zip(*tables, strict=True)
        return cls.of(list(np.hstack(keys)), np.concatenate(weights))

    @property
    def values(self) -> Floats:
        """Those of the first variable."""
        return self.keys[0]

    def repeated(self) -> Floats:
        """Variables by cases: each column about as often as it occurs, within a bounded total."""
        share = min(1.0, MOST_COLUMNS / max(self.weights.sum(), 1.0))
        return self.keys.repeat(np.ceil(self.weights * share - 1e-9).clip(1).astype(int), axis=1)
