"""What a model reads its columns from: a table with a row for each respondent, or each answer."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Ints
from pymc_glvm.errors import DataError, suggest
from pymc_glvm.families.coding import plain, row_name
from pymc_glvm.parallel import Parts
from pymc_glvm.spec import frames
from pymc_glvm.spec.cells import Rows


@dataclass(frozen=True, eq=False, repr=False)
class Long:
    """Data with a row for each answer. Pass it wherever a frame of answers is taken.

    Parameters
    ----------
    data
        A pandas, polars or Dask frame. Its other columns describe the respondents, and those that
        a model names must not vary within one.
    respondent, item, answer
        The columns that say who answered, which item, and how. The first two may be index levels.
    """

    data: Any
    respondent: Hashable = "respondent"
    item: Hashable = "item"
    answer: Hashable = "answer"

    def __repr__(self) -> str:
        return f"Long(respondent={self.respondent!r}, item={self.item!r}, answer={self.answer!r})"


class Table:
    """A frame with a row for each respondent. Never write to what it returns."""

    divisions: tuple[Any, ...] | None = None
    """The bounds of the partitions' indexes, in a Dask frame that knows them."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.index = frame, frame.index
        self.columns: pd.Index = frame.columns
        self.item_columns: pd.Index = frame.columns
        """Those that a family takes when it names none."""
        self._read: dict[Hashable, pd.Series] = {}

    @property
    def partitions(self) -> Parts[Table]:
        return Parts([self])

    def column(self, name: Hashable) -> pd.Series:
        """A value for each respondent."""
        if name not in self._read:
            self._read[name] = self._by_respondent(name)
        return self._read[name]

    def _by_respondent(self, name: Hashable) -> pd.Series:
        return frames.column(self.frame, name)

    def answers(self, name: Hashable) -> tuple[Rows, pd.Series]:
        """Some respondents, among them all who answered an item, and their values."""
        return slice(None), self.column(name)

    def item_values(self, names: Iterable[Hashable]) -> Iterator[pd.Series]:
        """For each item, enough of its answers to tell which values occur."""
        return (self.answers(name)[1] for name in names)

    def subset(self, is_wanted: Callable[[Hashable], bool]) -> pd.DataFrame | None:
        """A copy of some columns, or None if they must stay where they are."""
        wanted = [is_wanted(name) for name in self.columns.tolist()]
        return self.frame.loc[:, wanted].copy() if any(wanted) else pd.DataFrame(index=self.index)

    def require_item(self, name: Hashable) -> None:
        if name not in self.item_columns:
            kind = "column" if self.item_columns.equals(self.columns) else "item"
            raise DataError(f"The data have no {kind} {name!r}.{suggest(name, self.item_columns)}")

    def among(self, items: pd.Index) -> Self:
        """As one of several partitions, which have these items between them."""
        return self


class LongTable(Table):
    """Reads as the pivot of a long frame would, without making it."""

    def __init__(self, long: Long) -> None:
        self.long, self.frame = long, with_keys_as_columns(frames.as_frame(long.data), long)
        self._read = {}
        self._who, self.index = self._key(long.respondent)
        what, self.item_columns = self._key(long.item)
        self._values = frames.column(self.frame, long.answer)
        self._others = self.frame.columns.drop([long.item, long.answer])

        given = np.flatnonzero(self._values.notna())
        cells = given[np.argsort(what[given] * len(self.index) + self._who[given])]
        ends = np.bincount(what[given], minlength=len(self.item_columns)).cumsum()
        self._cells = dict(zip(self.item_columns, np.split(cells, ends[:-1]), strict=False))
        self.columns = self.item_columns.append(self._others).unique()

    def among(self, items: pd.Index) -> Self:
        other = copy.copy(self)
        other.item_columns, other.columns = items, items.append(self._others).unique()
        return other

    def _key(self, name: Hashable) -> tuple[Ints, pd.Index]:
        column = frames.column(self.frame, name)
        codes, labels = pd.factorize(column, sort=True)
        if (codes < 0).any():
            raise DataError(
                f"Column {name!r} is missing in row {row_name(column, codes < 0)}, but every "
                "answer needs a respondent and an item. Drop such rows, or fill them in."
            )
        if isinstance(labels, pd.CategoricalIndex):
            labels = labels.categories[labels.codes]
        return codes.astype(np.int64), labels.rename(name)

    def answers(self, name: Hashable) -> tuple[Rows, pd.Series]:
        self.require_item(name)
        cells = self._cells.get(name, np.empty(0, dtype=int))
        rows, values = self._who[cells], self._values.array.take(cells)
        if (twice := rows[1:][rows[1:] == rows[:-1]]).size:
            raise DataError(
                f"Respondent {plain(self.index[twice[0]])!r} answered item {name!r} more than "
                "once. Keep one answer, or give each occasion an item name of its own."
            )
        return rows, pd.Series(values, self.index[rows], name=name).infer_objects()

    def _by_respondent(self, name: Hashable) -> pd.Series:
        if name in self.item_columns:
            if name in self._others:
                raise DataError(f"{name!r} is both an item and a column. Rename one of them.")
            return self.answers(name)[1].reindex(self.index)
        if name in (self.long.item, self.long.answer):
            raise DataError(
                f"Column {name!r} of long data varies within a respondent, so a model cannot name "
                f"it. Name the items that {self.long.item!r} lists."
            )
        column = frames.column(self.frame, name)
        codes = pd.factorize(column)[0]
        # A spreadsheet may state a respondent's value in one of their rows only.
        stated, example = np.flatnonzero(codes >= 0), np.full(len(self.index), -1)
        example[self._who[stated]] = stated
        if (odd := stated[codes[stated] != codes[example[self._who[stated]]]]).size:
            who = self._who[odd[0]]
            raise DataError(
                f"Column {name!r} is both {plain(column.iloc[odd[0]])!r} and "
                f"{plain(column.iloc[example[who]])!r} for respondent {plain(self.index[who])!r}. "
                "A model can only name columns that have one value for each respondent."
            )
        return pd.Series(column.array.take(example, allow_fill=True), self.index, name=name)

    def subset(self, is_wanted: Callable[[Hashable], bool]) -> pd.DataFrame:
        wanted = {name: self.column(name) for name in self.columns if is_wanted(name)}
        return pd.DataFrame(wanted, self.index)


def with_keys_as_columns(frame: Any, long: Long) -> Any:
    """A pandas or Dask frame, with the respondent and item out of its index."""
    roles = [long.respondent, long.item, long.answer]
    if not all(isinstance(name, Hashable) for name in roles) or len(set(roles)) < 3:
        raise DataError(f"respondent, item and answer must name three columns, not {roles}.")
    levels = getattr(frame.index, "names", None) or [frame.index.name]
    hidden = [name for name in roles if name in levels and name not in frame.columns]
    if hidden:
        frame = frame.reset_index(hidden) if len(levels) > 1 else frame.reset_index()
    for role, name in zip(("respondent", "item", "answer"), roles, strict=True):
        if name not in frame.columns:
            raise DataError(
                f"The long data have no column {name!r}. Say which it is with {role}=."
                + suggest(name, frame.columns)
            )
    return frame


def as_table(data: Any) -> Table:
    frame = data.data if isinstance(data, Long) else data
    if type(frame).__module__.startswith("dask.dataframe") and frame.ndim == 2:
        from pymc_glvm.spec.dask_table import DaskTable

        return DaskTable(data)
    return LongTable(data) if isinstance(data, Long) else Table(frames.as_frame(data))
