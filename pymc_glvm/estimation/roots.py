"""The posterior covariance of the scores on a shared grid, from a thin root for each respondent.

Where a posterior has its weight, all scores are nearly polynomials of low degree in a few factors.
Their covariance is then nearly of low rank, and a pivoted Cholesky factor needs a handful of rows
where the pass over points has hundreds of nodes. What it leaves out is positive semidefinite with
a known diagonal, and that bounds the error in every direction.
"""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.score_tables import ScoreTables
from pymc_glvm.kernels.roots import Focus, score_roots
from pymc_glvm.parallel import added, map_parts

_TOLERANCE = 1e-5
"""The most that is left out along any direction, as a share of the diagonal of the complete-data
information."""
_NONE, _NO_ROWS = np.empty(0), np.empty((0, 0))
_CELLS = 250_000


def squaring_costs(rank: float, n_scores: float, n_free: int) -> tuple[float, float]:
    """Rough nanoseconds for one root: by BLAS on all parameters, and on the respondent's own."""
    return rank * n_free * (1 + 0.018 * n_free), n_scores**2 * (1.5 + 0.2 * rank)


def score_covariance(tables: ScoreTables, units: Floats) -> Floats:
    """The weighted sum over the part's respondents. `units` are those of an `Expansion`."""
    (pointers, used), (ends, entries), places, _ = tables.scores
    weights = np.bincount(used, tables.part.data.weights.repeat(np.diff(pointers)))
    uses = np.bincount(places[entries], weights.repeat(np.diff(ends)), len(units))
    return _sum_of_squares(tables, units**2 * uses / _TOLERANCE, 4 * len(tables.part.full_nodes))


def squared_means(tables: ScoreTables) -> Floats:
    """The weighted sum over the part's respondents of each one's gradient times itself."""
    return _sum_of_squares(tables, _NONE, 1)


def score_means(tables: ScoreTables) -> Iterator[tuple[slice, Floats]]:
    """Blocks of respondents and their gradients."""
    finder = _Finder(tables, _NONE, _most_entries(tables))
    for span, _, posterior in tables.part.posteriors(tables.conditional, finder.block):
        rows = np.zeros((len(span), tables.part.problem.table.n_free))
        finder.find(span.start, posterior, np.ones(len(span)), rows, _NO_ROWS)
        yield slice(span.start, span.stop), rows


def _most_entries(tables: ScoreTables) -> int:
    (pointers, used), (ends, _), *_ = tables.scores
    return max(1, int(np.add.reduceat(np.diff(ends)[used], pointers[:-1]).max()))


def _sum_of_squares(tables: ScoreTables, scales: Floats, usual_rank: int) -> Floats:
    part, most = tables.part, _most_entries(tables)
    dense, own = squaring_costs(usual_rank, most, part.problem.table.n_free)
    # A wide model often has few rows, all in one part, so two threads share it.
    squares = [_Squares(tables, scales, most, dense < own) for _ in range(2)]
    block = -(-len(part.data) // (2 * -(-len(part.data) // (2 * squares[0].block))))
    for blocks in batched(part.posteriors(tables.conditional, block), 2):
        map_parts(lambda task: task[0].add(*task[1]), zip(squares, blocks, strict=False))
    half = added(map_parts(_Squares.finished, squares))
    return half + half.T


class _Finder:
    """The kernel with its scratch memory, for one thread."""

    def __init__(self, tables: ScoreTables, scales: Floats, most_entries: int) -> None:
        self._tables, self._scales = tables, scales
        self._focus, n_free = (
            Focus.on(tables.pieces, most_entries),
            tables.part.problem.table.n_free,
        )
        self.most_rank = min(most_entries, tables.part.n_nodes) if len(scales) else 1
        self._root = np.zeros((self.most_rank + 3, most_entries))
        self.block = max(_CELLS // n_free, n_free)
        """With fewer rows at a time, adding their square to the sum takes as long as finding it."""

    def find(
        self, first: int, posterior: Floats, weights: Floats, rows: Floats, half: Floats
    ) -> tuple[int, int]:
        tables, scratch = self._tables, (self._focus, self._root, rows, half)
        return score_roots(
            tables.scores, tables.pieces, first, posterior, weights, self._scales, *scratch
        )


class _Squares(_Finder):
    """Half the sum of the roots' squares."""

    def __init__(
        self, tables: ScoreTables, scales: Floats, most_entries: int, is_dense: bool
    ) -> None:
        super().__init__(tables, scales, most_entries)
        n_free = tables.part.problem.table.n_free
        self._rows = np.zeros((is_dense * (self.block + self.most_rank), n_free))
        self._half, self._n_rows = np.zeros((n_free, n_free)), 0

    def add(self, span: range, _: Floats, posterior: Floats) -> None:
        weights, first = self._tables.part.data.weights, span.start
        while first < span.stop:
            rest, room = posterior[first - span.start :], self._rows[self._n_rows :]
            done, n_rows = self.find(first, rest, weights[first:], room, self._half)
            first, self._n_rows = first + done, self._n_rows + n_rows
            if self._n_rows >= self.block:
                self._square()

    def _square(self) -> None:
        if self._n_rows:
            rows, self._n_rows = self._rows[: self._n_rows], 0
            square = rows.T @ rows
            square *= 0.5
            self._half += square
            rows.fill(0.0)

    def finished(self) -> Floats:
        self._square()
        return self._half
