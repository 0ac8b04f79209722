"""The answers of some respondents to all items, stored in full or as the present cells alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.tallies import add_pairs

type Rows = Ints | slice
type Column = tuple[Rows, Floats]
"""The respondents who answered an item, in rising order, and their answers."""

SPARSE_SHARE = 0.3
"""With fewer of the cells present, listing them takes less time and memory than a full table."""


class Flat(NamedTuple):
    """Either kind of cells, as the kernels take them."""

    values: Floats
    stride: int
    """From one item to the next in a full table."""
    pointers: Ints = np.empty(0, np.int64)
    items: NDArray[np.int32] = np.empty(0, np.int32)


class Cells:
    """Items by respondents, as the families encode them. A slice of them shares their memory."""

    shape: tuple[int, int]
    counts: Ints
    """How many items each respondent answered."""
    flat: Flat
    nbytes: int

    def of_item(self, i: int) -> Column:
        raise NotImplementedError

    def take(self, rows: Rows) -> Self:
        raise NotImplementedError

    def matrix(self, numbers: Iterable[Any]) -> Any:
        """For products: each item's `numbers` in place of its answers, and zeros elsewhere."""
        raise NotImplementedError

    def gram(self, weights: Floats, numbers: Iterable[Any] | None = None) -> Floats:
        """Items by items: the weighted sums of products of a `matrix`, by default of `present`."""
        raise NotImplementedError

    def keys(self) -> list[np.ndarray]:
        """Arrays that are all equal just where two respondents' answers are."""
        raise NotImplementedError

    def is_valid(self) -> bool:
        """Whether the kernels can index the arrays, which they do without checking."""
        return True

    def dense(self) -> Floats:
        """The full table, with NaN for missing. Never write to it."""
        return np.array(list(self)).reshape(self.shape)

    @property
    def present(self) -> Any:
        """For products: 1 in the present cells."""
        raise NotImplementedError

    def columns(self) -> Iterator[Column]:
        return map(self.of_item, range(len(self)))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, i: int) -> Floats:
        """Everyone's answer to one item, with NaN for missing."""
        (rows, values), full = self.of_item(i), np.full(self.shape[1], np.nan)
        full[rows] = values
        return full

    def __iter__(self) -> Iterator[Floats]:
        return map(self.__getitem__, range(len(self)))


def gathered(columns: Iterable[Column], shape: tuple[int, int], n_cells: int) -> Cells:
    """Cells of the kind that suits how many are present."""
    if n_cells >= SPARSE_SHARE * shape[0] * shape[1]:
        table = np.empty(shape)
        for full, (rows, values) in zip(table, columns, strict=True):
            if len(values) < len(full):
                full[:] = np.nan
            full[rows] = values
        return DenseCells(table)
    who, answers = zip(*starmap(_present, columns), strict=True)
    pointers = np.cumsum([0, *map(len, who)])
    by_item = sparse.csr_array((np.concatenate(answers), np.concatenate(who), pointers), shape)
    return SparseCells.from_matrix(by_item.tocsc())


def _present(rows: Rows, values: Floats) -> tuple[Ints, Floats]:
    at = np.flatnonzero(values == values)
    return at + (rows.start or 0) if isinstance(rows, slice) else rows[at], values[at]


@dataclass(frozen=True, eq=False)
class DenseCells(Cells):
    table: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (np.ascontiguousarray(self.table),)

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.table.shape

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.table.nbytes

    @cached_property
    def is_complete(self) -> list[bool]:
        return (~np.isnan(self.table.sum(axis=1))).tolist()

    @cached_property
    def counts(self) -> Ints:  # type: ignore[override]
        counts = np.full(self.shape[1], len(self))
        for y, is_complete in zip(self.table, self.is_complete, strict=True):
            if not is_complete:
                counts -= np.isnan(y)
        return counts

    @cached_property
    def flat(self) -> Flat:  # type: ignore[override]
        table, (n_items, n_rows) = self.table, self.shape
        if table.strides[1] != table.itemsize or not table.size:
            table = table.copy()
        stride = table.strides[0] // table.itemsize
        length = (n_items - 1) * stride + n_rows if table.size else 0
        return Flat(as_strided(table, (length,), (table.itemsize,)), stride)

    def of_item(self, i: int) -> Column:
        if self.is_complete[i]:
            return slice(None), self.table[i]
        rows = np.flatnonzero(self.table[i] == self.table[i])
        return rows, self.table[i, rows]

    def take(self, rows: Rows) -> Self:
        table = self.table
        return type(self)(table[:, rows] if isinstance(rows, slice) else table.take(rows, axis=1))

    def matrix(self, numbers: Iterable[Any]) -> Floats:
        table = np.zeros(self.shape)
        for full, (rows, _), own in zip(table, self.columns(), numbers, strict=True):
            full[rows] = own
        return table

    @property
    def present(self) -> Floats:
        return 1.0 * (self.table == self.table)

    def gram(self, weights: Floats, numbers: Iterable[Any] | None = None) -> Floats:
        if numbers is None and all(self.is_complete):
            return np.full((len(self), len(self)), weights.sum())
        table = self.present if numbers is None else self.matrix(numbers)
        table *= np.sqrt(weights)
        return table @ table.T

    def keys(self) -> list[np.ndarray]:
        return list(self.table)

    def dense(self) -> Floats:
        return self.table

    def __getitem__(self, i: int) -> Floats:
        return self.table[i]


@dataclass(frozen=True, eq=False)
class SparseCells(Cells):
    """By respondent and then by item, as in a compressed sparse column matrix."""

    values: Floats
    items: NDArray[np.int32]
    pointers: Ints
    n_items: int

    @classmethod
    def from_matrix(cls, matrix: sparse.csc_array) -> Self:
        items, pointers = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
        return cls(matrix.data, items, pointers, matrix.shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.items, self.pointers, self.n_items)

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.n_items, len(self.pointers) - 1

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.values.nbytes + self.items.nbytes + self.pointers.nbytes

    @cached_property
    def counts(self) -> Ints:  # type: ignore[override]
        return np.diff(self.pointers)

    @property
    def flat(self) -> Flat:  # type: ignore[override]
        return Flat(self.values, 0, self.pointers, self.items)

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return sparse.csc_array((self.values, self.items, self.pointers), self.shape).tocsr()

    def is_valid(self) -> bool:
        return bool(
            self.pointers[0] == 0
            and self.pointers[-1] == len(self.items) == len(self.values)
            and ((self.counts >= 0) & (self.counts <= self.n_items)).all()
            and ((self.items >= 0) & (self.items < self.n_items)).all()
        )

    def of_item(self, i: int) -> Column:
        by_item = self._by_item
        at = slice(*by_item.indptr[i : i + 2])
        return by_item.indices[at].astype(np.int64, copy=False), by_item.data[at]

    def take(self, rows: Rows) -> Self:
        counts = self.counts[rows]
        pointers = np.append(0, counts.cumsum())
        firsts = self.pointers[:-1][rows]
        at: Rows
        if isinstance(rows, slice) and len(firsts):
            at = slice(firsts[0], firsts[0] + pointers[-1])
        else:
            at = np.repeat(firsts - pointers[:-1], counts) + np.arange(pointers[-1])
        return type(self)(self.values[at], self.items[at], pointers, self.n_items)

    def matrix(self, numbers: Iterable[Any]) -> sparse.csr_array:
        by_item = self._by_item
        entries = np.empty(len(self.values))
        for (start, stop), own in zip(pairwise(by_item.indptr.tolist()), numbers, strict=True):
            entries[start:stop] = own
        return sparse.csr_array((entries, by_item.indices, by_item.indptr), self.shape)

    @property
    def present(self) -> sparse.csc_array:
        return sparse.csc_array((np.ones(len(self.values)), self.items, self.pointers), self.shape)

    def gram(self, weights: Floats, numbers: Iterable[Any] | None = None) -> Floats:
        matrix = self.present if numbers is None else self.matrix(numbers).tocsc()
        return gram_of_columns(matrix, weights)

    def keys(self) -> list[np.ndarray]:
        # Two sums of 64-bit hashes: a false match is far less likely than a fault of the machine.
        hashes = pd.util.hash_array(self.values + 0.0) + (1 + self.items).astype(np.uint64)
        keys = []
        for _ in range(2):
            hashes = pd.util.hash_array(hashes)
            keys.append(np.diff(np.append(np.uint64(0), hashes.cumsum())[self.pointers]))
        return keys


def gram_of_columns(matrix: sparse.csc_array, weights: Floats) -> Floats:
    """The weighted sum of each column times itself."""
    if matrix.nnz > 0.15 * matrix.shape[0] * matrix.shape[1]:  # Then BLAS is faster.
        scaled = matrix.toarray() * np.sqrt(weights)
        return scaled @ scaled.T
    half = np.zeros((matrix.shape[0],) * 2)
    add_pairs(
        matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64), weights, half
    )
    return half + half.T


def as_array(matrix: Any) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
