"""The distinct answers in a part of the data, which are the rows of the grid's tables."""

import math
from functools import cache, lru_cache
from itertools import accumulate, product

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.tables import list_rows
from pymc_glvm.spec.cells import DenseCells
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

MOST_BUNDLED, _USES_OF_A_ROW = 36, 24
_WIDTH = MOST_BUNDLED.bit_length() - 1


def factor_sets(structure: Structure) -> tuple[list[tuple[int, ...]], Ints]:
    """The sets of factors that items use, with the set of all last, and the place among them of
    each item's set and then of the prior's."""
    everything, forms = tuple(range(structure.n_factors)), structure.forms
    used = [item.factors for item in forms.examples]
    sets = [*(s for s in dict.fromkeys(used) if s != everything), everything]
    return sets, np.append(forms.spread([*map(sets.index, used)]), len(sets) - 1)


class Distinct:
    """There is a table for each item and a last one for the prior. Those on one set of factors
    are stacked into a block. None of this depends on the grid, so refining reuses it.

    A few categorical items at a time are bundled: the block gets a further row for each way to
    answer them all, and a respondent then needs one row in place of several.
    """

    def __init__(self, problem: Problem, data: Data, most_bundled: int = MOST_BUNDLED) -> None:
        """A bundle gets at most `most_bundled` rows."""
        self._most = min(most_bundled, len(data) // _USES_OF_A_ROW)
        self.problem, self.data, block = problem, data, factor_sets(problem.structure)[1]
        self._offsets, self._lengths = [0] * len(block), [0] * (block[-1] + 1)
        self._radices = [*map(self._radix, range(len(block)))]
        self._everyone = np.arange(len(data))
        self._tables: dict[int, tuple[Ints, Floats]] = {}
        self._bundles: list[np.ndarray] = []
        lists = [self._lists(b, np.flatnonzero(block == b)) for b in range(block[-1] + 1)]
        self.offsets, self.block_lengths = np.array(self._offsets), np.array(self._lengths)
        """By table, its first row within its block; and by block, its rows."""

        lengths = np.zeros(len(data), np.int64)
        for who, _, _ in (one for own in lists for one in own):
            lengths[slice(None) if who is self._everyone else who] += 1
        cursors, pointers = lengths.cumsum() - lengths, np.empty((len(data), len(lists)), np.int64)
        self.rows = np.empty(lengths.sum(), np.int32)
        """The rows that each respondent needs, by respondent and then by block."""
        for own, ends in zip(lists, pointers.T, strict=True):
            for one in own:
                list_rows(*one, cursors, self.rows)
            ends[:] = cursors
        self.pointers = np.append(0, pointers)

        examples, answers = zip(*(self._tables[i] for i in range(len(block))), strict=True)
        self.examples, self.answers = np.concatenate(examples), np.concatenate(answers)
        """For each row of each table, one respondent who has its covariates, and its answer."""
        self.prior_examples, self.lengths = examples[-1], np.array([*map(len, examples)])
        self.bundles = np.concatenate([np.empty((0, 3 + _WIDTH), np.int32), *self._bundles])

    def _through_blocks(self) -> tuple[Ints, Ints]:
        """Where each block starts, and `rows`, when rows are numbered through all blocks."""
        starts = self.block_lengths.cumsum() - self.block_lengths
        return starts, self.rows + np.tile(starts, len(self.data)).repeat(np.diff(self.pointers))

    def uses(self) -> Ints:
        """Of each row of each block."""
        return np.bincount(self._through_blocks()[1], minlength=self.block_lengths.sum())

    def units(self) -> tuple[Ints, np.ndarray, sparse.csr_array]:
        """The rows in use, numbered through all blocks: where each respondent's list begins, the
        lists, and a matrix that adds each such row up from the rows of `examples`."""
        n_blocks, n_plain = len(self.block_lengths), len(self.examples)
        starts, rows = self._through_blocks()
        firsts = starts[factor_sets(self.problem.structure)[1]] + self.offsets
        plain = np.arange(n_plain) + (firsts - self.lengths.cumsum() + self.lengths).repeat(
            self.lengths
        )
        own, sizes = starts[self.bundles[:, 0], None] + self.bundles, self.bundles[:, 2]
        sums = np.concatenate([plain, own[:, 1].repeat(sizes)])
        parts = np.concatenate([plain, own[:, 3:][np.arange(_WIDTH) < sizes[:, None]]])
        total = int(self.block_lengths.sum())
        members = sparse.csr_array((np.ones(len(sums)), (sums, parts)), (total, total))
        is_used = self.uses() > 0
        lists = (is_used.cumsum() - 1).astype(np.int32)[rows]
        return self.pointers[::n_blocks].copy(), lists, members[is_used][:, plain]

    def _lists(self, b: int, tables: Ints) -> list[tuple[Ints, Floats, int]]:
        """Lay out a block. Returns respondents, their rows, and where those count from."""
        waiting: list[int] = []
        found, size, items = [], 1, self.problem.structure.items
        for i in tables.tolist():
            radix = self._radices[i]
            if waiting and not 0 < size * radix <= self._most:
                found.append(self._bundle(b, waiting))
                waiting, size = [], 1
            if radix:
                self._add_table(b, i, *_categories(len(items[i].categories or ())))
                waiting, size = [*waiting, i], size * radix
            else:
                who, places, examples, answers = self._distinct(i)
                found.append((who, places, self._add_table(b, i, examples, answers)))
        return found + ([self._bundle(b, waiting)] if waiting else [])

    def _add_rows(self, b: int, count: int) -> int:
        self._lengths[b] += count
        return self._lengths[b] - count

    def _add_table(self, b: int, i: int, examples: Ints, answers: Floats) -> int:
        self._tables[i], self._offsets[i] = (examples, answers), self._add_rows(b, len(examples))
        return self._offsets[i]

    def _covariates(self, i: int) -> list[int]:
        structure = self.problem.structure
        if i == len(structure.items):
            return list(self.problem.factors.x_rows)
        terms = structure.items[i].terms if structure.covariates else ()
        return sorted({structure.covariates[t.covariates] for t in terms if t.covariates})

    def _radix(self, i: int) -> int:
        """The ways to answer a categorical item or leave it out, or 0 for any other table."""
        items, y = self.problem.structure.items, self.data.y
        if i == len(items) or not (categories := items[i].categories) or self._covariates(i):
            return 0
        if not isinstance(y, DenseCells):
            return MOST_BUNDLED + 1  # Hardly anyone would have answered two of a bundle.
        return len(categories) + (not y.is_complete[i])

    def _answers(self, i: int) -> tuple[Ints, Floats]:
        if i == len(self.data.y):
            return self._everyone, np.zeros(len(self.data))
        present, y = self.data.y.of_item(i)
        return self._everyone if isinstance(present, slice) else present, np.ascontiguousarray(y)

    def _distinct(self, i: int) -> tuple[Ints, Floats, Ints, Floats]:
        """Those in a table and their rows in it; then each row's example and answer."""
        who, y = self._answers(i)
        if i == len(self.data.y) and not self._covariates(i):
            return who, y, *_categories(1)
        first, places = distinct_columns([y, *(self.data.x[k, who] for k in self._covariates(i))])
        return who, places.astype(float), who[first], y[first]

    def _bundle(self, b: int, items: list[int]) -> tuple[Ints, Floats, int]:
        if len(items) == 1:
            return *self._answers(items[0]), self._offsets[items[0]]
        sizes = tuple(len(self._tables[i][0]) for i in items)
        radices, y = tuple(self._radices[i] for i in items), self.data.y
        places = np.zeros(len(self.data))
        for i, size, radix in zip(items, sizes, radices, strict=True):
            places *= radix
            places += y[i] if size == radix else np.fmin(y[i], size)
        # The items' tables are the last ones added, one after another.
        first, members = self._add_rows(b, math.prod(radices)), _members(sizes, radices)
        bundle = members + np.array([b, first, 0, *[self._offsets[items[0]]] * _WIDTH], np.int32)
        self._bundles.append(bundle)
        return self._everyone, places, first


@lru_cache(maxsize=256)
def _members(sizes: tuple[int, ...], radices: tuple[int, ...]) -> np.ndarray:
    """A bundle's rows of `Tables.bundles`, were it and its tables to start at row 0 of block 0."""
    firsts, found = [0, *accumulate(sizes)], []
    for row, codes in enumerate(product(*map(range, radices))):
        given = [
            first + code
            for first, code, size in zip(firsts, codes, sizes, strict=False)
            if code < size
        ]
        found.append([0, row, len(given), *given, *[0] * (_WIDTH - len(given))])
    return np.array(found, np.int32)


@cache
def _categories(count: int) -> tuple[Ints, Floats]:
    """The examples and answers of a categorical item's table."""
    return np.zeros(count, np.int64), np.arange(float(count))
