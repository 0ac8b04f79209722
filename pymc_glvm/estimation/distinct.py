"""The distinct answers in a part of the data, which are the rows of the grid's tables."""

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.tables import list_rows
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure


def factor_sets(structure: Structure) -> tuple[list[tuple[int, ...]], Ints]:
    """The sets of factors that items use, with the set of all last, and the place among them of
    each item's set and then of the prior's."""
    everything = tuple(range(structure.n_factors))
    used = [*(item.factors for item in structure.items), everything]
    sets = [*(s for s in dict.fromkeys(used) if s != everything), everything]
    return sets, np.array([sets.index(factors) for factors in used])


class Distinct:
    """There is a table for each item and a last one for the prior. Those on one set of factors
    are stacked into a block. None of this depends on the grid, so refining reuses it."""

    def __init__(self, problem: Problem, data: Data) -> None:
        self.problem, self.data, block = problem, data, factor_sets(problem.structure)[1]
        lengths = data.y.counts + 1
        cursors, everyone = lengths.cumsum() - lengths, np.arange(len(data))
        self.rows = np.empty(lengths.sum(), np.int32)
        """The row of each present answer, by respondent and then by block."""
        self.offsets = np.empty_like(block)
        """By table: its first row within its block."""
        self.block_lengths = np.zeros(block[-1] + 1, np.int64)
        pointers, tables = np.empty((len(data), block[-1] + 1), np.int64), {}
        for b in range(len(self.block_lengths)):
            for i in np.flatnonzero(block == b).tolist():
                rows, places, *tables[i] = _table(problem, data, i, everyone)
                self.offsets[i] = self.block_lengths[b]
                list_rows(rows, places, self.offsets[i], cursors, self.rows)
                self.block_lengths[b] += len(tables[i][0])
            pointers[:, b] = cursors
        self.pointers = np.append(0, pointers)

        examples, answers = zip(*(tables[i] for i in range(len(block))), strict=True)
        self.examples, self.answers = np.concatenate(examples), np.concatenate(answers)
        """For each row of each table, one respondent who has its covariates, and its answer."""
        self.prior_examples = examples[-1]
        self.lengths = np.array([*map(len, examples)])
        """By table."""


def _table(
    problem: Problem, data: Data, i: int, everyone: Ints
) -> tuple[Ints, Floats, Ints, Floats]:
    """Those in a table and their rows in it; then each row's example and answer."""
    structure = problem.structure
    if i == len(structure.items):
        rows, y, covariates = everyone, np.zeros(len(data)), list(problem.factors.x_rows)
    else:
        item, (present, y) = structure.items[i], data.y.of_item(i)
        rows = everyone[present]
        covariates = sorted(
            {structure.covariates[t.covariates] for t in item.terms if t.covariates}
        )
        if item.categories and not covariates:
            codes = np.arange(len(item.categories))
            return rows, y, np.zeros_like(codes), codes.astype(float)
    first, places = distinct_columns([y, *(data.x[row, rows] for row in covariates)])
    return rows, places.astype(float), rows[first], y[first]
