"""The scores of a part on a shared grid, once for each distinct answer and node of its sub-grid."""

import copy
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.estimation.distinct import Distinct, factor_sets
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.roots import Lists, Pieces, Scores, Table
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.distinct import distinct_columns

_CHUNK = 16_384
"""Points at a time, so that their scores stay in the cache."""


class ScoreTables:
    """`distinct` is the part's own, or the same with other bundles."""

    def __init__(self, part: GridPart, conditional: Conditional, distinct: Distinct) -> None:
        self.part, self.conditional, everywhere = part, conditional, np.arange(part.n_nodes)
        sets, block = factor_sets(part.problem.structure)
        keys = ([np.zeros(part.n_nodes), *part.full_nodes[list(own)]] for own in sets[:-1])
        firsts, places = zip(*map(distinct_columns, keys), (everywhere, everywhere), strict=True)
        self._subsets = [f.take(np.arange(len(f) + -len(f) % LANES), mode="clip") for f in firsts]
        self._bounds = np.cumsum([LANES, *map(len, self._subsets)])
        self._nodes = np.array(places) + self._bounds[:-1, None]
        self._grids = block.repeat(part.distinct.lengths)
        """By row, for the rows of the items' tables and then of the prior's."""
        self.pieces = self._pieces(np.array([len(part.full_nodes) - 1 in own for own in sets]))

        rows, free, table = self._tabulated()
        pointers, used, self._members = distinct.units()
        entries = self._members @ sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(self._grids), len(rows))
        )
        by_unit = Lists(entries.indptr.astype(np.int64), entries.indices.astype(np.int32))
        self.scores = Scores(Lists(pointers, used), by_unit, free, table)
        counts = np.add.reduceat(np.diff(by_unit.pointers)[used], pointers[:-1])
        self.most_entries = max(1, int(counts.max()))
        """Of one respondent."""

    def on_full_grid(self) -> tuple[Floats, Floats]:
        """Entries by nodes, and the units' log-densities by nodes."""
        grids, starts, values = self.scores.table
        scores = _aligned(values[starts[:, None] + self._nodes[grids]])
        logs = np.empty((len(self._grids), self.part.n_nodes))
        for rows, grid, out in self._item_outputs(order=0):
            logs[rows] = out[0].take(self._nodes[grid] - self._bounds[grid], axis=1)
        prior = self.part.log_prior(self.conditional)
        logs[-len(prior) :] = prior
        # An overflow far out on the grid gives NaN where the density is zero.
        return scores, _aligned(self._members @ np.where(logs < np.inf, logs, -np.inf))

    def _pieces(self, is_run: Bools) -> Pieces:
        in_lane = np.arange(self.part.n_nodes) % LANES
        is_first = in_lane == 0
        is_first[1:] |= (np.diff(self._nodes) != is_run[:, None]).any(axis=0)
        masks = aligned_zeros(LANES * is_first.sum())
        masks[LANES * (is_first.cumsum() - 1) + in_lane] = 1.0
        firsts = self._nodes.T[is_first] - np.outer(in_lane[is_first], is_run)
        follows = np.append(False, (np.diff(firsts, axis=0) == LANES * is_run).all(axis=1))
        return Pieces(np.ascontiguousarray(firsts), masks, follows, is_run, self._bounds)

    def _tabulated(self) -> tuple[Ints, Ints, Table]:
        """Every score that is not zero throughout, after the row and free parameter of each."""
        problem, sizes = self.part.problem, np.diff(self._bounds)
        n_priors = len(self.part.distinct.prior_examples)
        most = problem.most_slots * sizes[self._grids[:-n_priors]].sum()
        most += len(problem.prior.free) * n_priors * sizes[-1]
        values, end, found = aligned_empty(most + 2 * LANES), LANES, []
        for rows, free, scores in self._scores():
            row, slot = np.nonzero(scores.any(axis=2).T)
            found.append((rows[row], free[row, slot]))
            kept = scores[slot, row].ravel()
            kept[~np.isfinite(kept)] = 0.0  # From an overflow, where the density is zero.
            values[end : end + len(kept)] = kept
            end += len(kept)
        values[:LANES] = values[end : end + LANES] = 0.0
        rows, free = map(np.concatenate, zip(*found, strict=True))
        grids = self._grids[rows]
        starts = LANES + sizes[grids].cumsum() - sizes[grids] - self._bounds[grids]
        return rows, free, Table(grids, starts, values[: end + LANES])

    def _scores(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Some rows, the free parameters of their slots, and slots by rows by nodes."""
        part, problem = self.part, self.part.problem
        firsts = problem.layout.items["slots"][:, 0].repeat(part.distinct.lengths[:-1])
        for rows, _, scores in self._item_outputs(order=1):
            slots = firsts[rows, None] + np.arange(len(scores))
            yield rows, problem.layout.slots["free"].take(slots, mode="clip"), scores
        prior, examples = problem.prior, part.distinct.prior_examples
        along = prior.directions(self.conditional.values)
        for own in _chunks(np.arange(len(examples)), part.n_nodes):
            points = np.tile(part.full_nodes, len(own)), examples[own].repeat(part.n_nodes)
            scores = prior.scores(self.conditional, *points, along)
            free = np.tile(prior.free, (len(own), 1))
            yield len(firsts) + own, free, scores.reshape(len(prior.free), len(own), part.n_nodes)

    def _item_outputs(self, order: int) -> Iterator[tuple[Ints, int, Floats]]:
        """Some rows, their sub-grid, and slots by rows by nodes of their scores. At order 0 one
        slot has their log-densities."""
        part, alone = self.part, self._alone()
        width = part.problem.most_slots if order else 1
        for grid, subset in enumerate(self._subsets):
            nodes = part.full_nodes[:, subset]
            for rows in _chunks(
                np.flatnonzero(self._grids[: len(alone.data)] == grid), len(subset)
            ):
                found = np.zeros((width, len(rows) * len(subset)))
                out = Outputs(scores=found) if order else Outputs(found[0])
                alone.add_items(np.tile(nodes, len(rows)), rows.repeat(len(subset)), out)
                yield rows, grid, found.reshape(width, len(rows), -1)

    def _alone(self) -> Conditional:
        """Each row as a respondent with that one answer, whose scores go by the item's slots."""
        problem, distinct, data = self.part.problem, self.part.distinct, self.part.data
        (first, last), free = problem.layout.items["slots"].T, problem.layout.slots["free"]
        items = np.arange(len(first), dtype=np.int32).repeat(distinct.lengths[:-1])
        count, examples = len(items), distinct.examples[: len(items)]
        cells = SparseCells(distinct.answers[:count], items, np.arange(count + 1), len(first))
        x, group = np.ascontiguousarray(data.x[:, examples]), data.group[examples]
        by_slot, slots = copy.copy(problem), problem.layout.slots.copy()
        slots["free"] = np.where(free < 0, -1, np.arange(len(free)) - first.repeat(last - first))
        by_slot.layout = problem.layout._replace(slots=slots)
        rows = Data(cells, x, group, np.ones(count), pd.RangeIndex(count))
        return Conditional(by_slot, self.conditional.values, rows)


def _chunks(rows: Ints, n_nodes: int) -> Iterator[Ints]:
    size = max(1, _CHUNK // n_nodes)
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _aligned(table: Floats) -> Floats:
    aligned = aligned_empty(table.size).reshape(table.shape)
    aligned[:] = table
    return aligned
