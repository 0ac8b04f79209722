"""The distinct columns of a table of numbers, and how often each occurs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.tallies import MOST_VALUES, recode, tally

MOST_COLUMNS = 5000
_RANKS = np.arange(1.0, MOST_VALUES + 1)


def distinct_columns(rows: Iterable[np.ndarray]) -> tuple[Ints, Ints]:
    """The first position of each distinct column, and each column's rank among those.

    Ranks follow sorted order, so they do not depend on the order of the respondents.
    """
    coded = map(_order_codes, rows)
    key, size = next(coded)
    for codes, n_codes in coded:
        if size * n_codes >= 2**53:  # Floats would no longer count exactly.
            first, ranks = _ranked(key, size)
            if len(first) == len(key):
                return first, ranks
            key, size = ranks.astype(float), len(first)
        key *= n_codes
        key += codes
        size *= n_codes
    return _ranked(key, size)


def _ranked(key: Floats, size: int) -> tuple[Ints, Ints]:
    """`distinct_columns` of one row of whole numbers below `size`."""
    codes = key.astype(np.int64)
    if size > 4 * len(key):
        order = codes.argsort()
        rising = codes[order]
        codes[order[:1]], codes[order[1:]] = 0, (rising[1:] != rising[:-1]).cumsum()
        size = len(key)
    first = np.full(size, len(key))
    np.minimum.at(first, codes, np.arange(len(key)))
    is_seen = first < len(key)
    return first[is_seen], (is_seen.cumsum() - 1)[codes]


def _order_codes(row: np.ndarray) -> tuple[Floats, int]:
    """Small whole numbers that sort as the values do, NaN first, and a bound on them."""
    if row.dtype == float and (found := tally(row)):
        codes = recode(row, found[0], _RANKS, 0.0)
        assert codes is not None
        return codes, len(found[0]) + 1
    places, distinct = pd.factorize(row, sort=True)
    return places + 1.0, len(distinct) + 1


class Frequencies(NamedTuple):
    """A frequency table of bounded length. In one that would be longer, neighbouring columns
    lend their weight to one of them, and the two ends are kept."""

    keys: Floats
    """Variables by distinct columns, in sorted order."""
    weights: Floats

    @classmethod
    def of(cls, rows: Sequence[Floats], weights: Floats) -> Self:
        if len(rows) == 1 and (found := tally(rows[0], weights)):
            keys, totals = found[0][None], found[1]
        else:
            first, place = distinct_columns(rows)
            keys, totals = np.array([row[first] for row in rows]), np.bincount(place, weights)
        if np.count_nonzero(totals) < len(totals):
            keys, totals = keys[:, totals > 0], totals[totals > 0]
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

    @property
    def uncommon(self) -> float:
        """The weight of all columns but the most common one."""
        return float(self.weights.sum() - self.weights.max(initial=0))

    def repeated(self) -> Floats:
        """Variables by cases: each column about as often as it occurs, within a bounded total."""
        share = min(1.0, MOST_COLUMNS / max(self.weights.sum(), 1.0))
        return self.keys.repeat(np.ceil(self.weights * share * (1 - 1e-12)).astype(int), axis=1)
