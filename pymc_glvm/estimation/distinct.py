"""The distinct answers in a part of the data, which are the rows of the grid's tables."""

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.tables import list_rows
from pymc_glvm.spec.cells import DenseCells
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

_MOST_BUNDLED, _USES_OF_A_ROW = 36, 24
_WIDTH = _MOST_BUNDLED.bit_length() - 1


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

    def __init__(self, problem: Problem, data: Data) -> None:
        self.problem, self.data, block = problem, data, factor_sets(problem.structure)[1]
        self.offsets = np.empty_like(block)
        """By table: its first row within its block."""
        self.block_lengths = np.zeros(block[-1] + 1, np.int64)
        self._everyone = np.arange(len(data))
        self._tables: dict[int, tuple[Ints, Floats]] = {}
        self._bundles: list[np.ndarray] = []
        lists = [self._lists(b, np.flatnonzero(block == b)) for b in range(block[-1] + 1)]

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
        self.bundles = np.vstack([np.empty((0, 3 + _WIDTH), np.int32), *self._bundles])

    def _lists(self, b: int, tables: Ints) -> list[tuple[Ints, Floats, int]]:
        """Lay out a block. Returns respondents, their rows, and where those count from."""
        waiting: list[int] = []
        found, size = [], 1
        most = min(_MOST_BUNDLED, len(self.data) // _USES_OF_A_ROW)
        for i in tables.tolist():
            radix = self._radix(i)
            if waiting and not 0 < size * radix <= most:
                found.append(self._bundle(b, waiting))
                waiting, size = [], 1
            if radix:
                codes = np.arange(len(self.problem.structure.items[i].categories or ()))
                self._add_table(b, i, np.zeros_like(codes), codes.astype(float))
                waiting, size = [*waiting, i], size * radix
            else:
                who, places, examples, answers = self._distinct(i)
                found.append((who, places, self._add_table(b, i, examples, answers)))
        return found + ([self._bundle(b, waiting)] if waiting else [])

    def _add_table(self, b: int, i: int, examples: Ints, answers: Floats) -> int:
        self._tables[i], self.offsets[i] = (examples, answers), self.block_lengths[b]
        self.block_lengths[b] += len(examples)
        return int(self.offsets[i])

    def _covariates(self, i: int) -> list[int]:
        structure = self.problem.structure
        if i == len(structure.items):
            return list(self.problem.factors.x_rows)
        terms = structure.items[i].terms
        return sorted({structure.covariates[t.covariates] for t in terms if t.covariates})

    def _radix(self, i: int) -> int:
        """The ways to answer a categorical item or leave it out, or 0 for any other table."""
        items, y = self.problem.structure.items, self.data.y
        if i == len(items) or not (categories := items[i].categories) or self._covariates(i):
            return 0
        if not isinstance(y, DenseCells):
            return _MOST_BUNDLED + 1  # Hardly anyone would have answered two of a bundle.
        return len(categories) + (not y.is_complete[i])

    def _answers(self, i: int) -> tuple[Ints, Floats]:
        if i == len(self.data.y):
            return self._everyone, np.zeros(len(self.data))
        present, y = self.data.y.of_item(i)
        return self._everyone if isinstance(present, slice) else present, np.ascontiguousarray(y)

    def _distinct(self, i: int) -> tuple[Ints, Floats, Ints, Floats]:
        """Those in a table and their rows in it; then each row's example and answer."""
        who, y = self._answers(i)
        first, places = distinct_columns([y, *(self.data.x[k, who] for k in self._covariates(i))])
        return who, places.astype(float), who[first], y[first]

    def _bundle(self, b: int, items: list[int]) -> tuple[Ints, Floats, int]:
        if len(items) == 1:
            return *self._answers(items[0]), int(self.offsets[items[0]])
        sizes, radices = [len(self._tables[i][0]) for i in items], [*map(self._radix, items)]
        places = np.zeros(len(self.data))
        for i, size, radix in zip(items, sizes, radices, strict=True):
            places *= radix
            places += self.data.y[i] if size == radix else np.fmin(self.data.y[i], size)
        codes = np.indices(radices).reshape(len(items), -1).T
        is_given, first = codes < sizes, int(self.block_lengths[b])
        bundle = np.zeros((len(codes), 3 + _WIDTH), np.int32)
        bundle[:, 0], bundle[:, 1], bundle[:, 2] = b, first + np.arange(len(codes)), is_given.sum(1)
        bundle[:, 3 : 3 + len(items)] = -np.sort(
            np.where(is_given, -codes - self.offsets[items], 1)
        )
        self._bundles.append(bundle)
        self.block_lengths[b] += len(codes)
        return self._everyone, places, first
