"""A Dask frame as a table. Its rows stay on the workers, which report what values occur."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe import from_delayed
from dask.dataframe.dispatch import concat
from distributed import default_client

from pymc_glvm.cluster import RemoteParts
from pymc_glvm.errors import DataError
from pymc_glvm.families import coding
from pymc_glvm.parallel import Parts
from pymc_glvm.spec.formulas import MAX_LEVELS
from pymc_glvm.spec.tables import Long, LongTable, Table, with_keys_as_columns

_REPEATS = 1000


class DaskTable(Table):
    def __init__(self, data: Any) -> None:
        try:
            client = default_client()
        except ValueError:
            raise DataError(
                "A Dask frame needs a cluster. Start one with dask.distributed.Client(), or pass "
                "frame.compute() to fit in this process."
            ) from None
        long = data if isinstance(data, Long) else None
        frame = data
        if long is not None:  # Each respondent's answers must meet in one partition.
            frame = with_keys_as_columns(long.data, long).shuffle(long.respondent)
        self.divisions = frame.divisions if long is None and frame.known_divisions else None
        futures = client.compute(frame.to_delayed())
        read = partial(_read, long and replace(long, data=None))
        self._tables: Parts[Table] = RemoteParts.holding(futures).derive(read)
        names = zip(*self._tables.map(attrgetter("columns", "item_columns")), strict=True)
        self.columns, self.item_columns = (own[0].append(list(own[1:])).unique() for own in names)
        if long is not None:
            order, listed = self.item_columns, frame[long.item]
            if isinstance(listed.dtype, pd.CategoricalDtype) and listed.cat.known:
                order = order.astype(listed.dtype)
            self.item_columns = self.item_columns[np.argsort(pd.factorize(order, sort=True)[0])]
            self._tables = self._tables.derive(methodcaller("among", self.item_columns))
        self._read = {}

    @property
    def partitions(self) -> Parts[Table]:
        return self._tables

    def _by_respondent(self, name: Hashable) -> pd.Series:
        """Not a value for each respondent, but enough of them to tell which occur."""
        return _joined(self._tables.map(lambda table: _tally(table.column(name))))

    def item_values(self, names: Iterable[Hashable]) -> Iterator[pd.Series]:
        names = list(names)
        found = self._tables.map(lambda table: [*map(_tally, table.item_values(names))])
        return map(_joined, zip(*found, strict=True))

    def subset(self, is_wanted: Callable[[Hashable], bool]) -> None:
        return None


def as_dask_frame(frames: Any, divisions: tuple[Any, ...] | None) -> Any:
    """From a pandas frame for each partition."""
    empty = frames.map(lambda frame: frame.iloc[:0])
    return from_delayed(frames.futures(), empty[0], divisions, verify_meta=False)


def _read(long: Long | None, frame: pd.DataFrame) -> Table:
    return Table(frame) if long is None else LongTable(replace(long, data=frame))


def _joined(tallies: Iterable[tuple[pd.Series, np.ndarray]]) -> pd.Series:
    """The values that occur, each about as often as it does within a bounded total."""
    examples, counts = zip(*tallies, strict=True)
    examples = tuple(own for own in examples if len(own)) or examples
    column, shares = concat(list(examples)), np.concatenate(counts)
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        # Files that were read apart list their own categories, and pandas would sort them all.
        is_agreed = all(own.cat.categories.equals(column.cat.categories) for own in examples)
        column = column if is_agreed else column.astype(object).astype("category")
    return column.repeat(np.ceil(shares * min(1, _REPEATS / max(shares.sum(), 1))).astype(int))


def _tally(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """One row with each distinct value, and its count. Of more values than any item or grouping
    may have, the lowest and highest do."""
    codes = pd.factorize(column, sort=coding.is_numeric(column))[0]
    stated = np.flatnonzero(codes >= 0)
    counts = np.bincount(codes[stated])
    examples = np.zeros(len(counts), dtype=int)
    examples[codes[stated][::-1]] = stated[::-1]
    ranks = np.arange(len(counts))
    kept = np.minimum(ranks, ranks[::-1]) <= MAX_LEVELS // 2
    return column.iloc[examples[kept]], counts[kept]
