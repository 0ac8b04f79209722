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
_LEAST_SINGLE = 100
"""With fewer parameters, squaring takes too little of the time for its precision to matter."""


def squaring_costs(rank: float, n_scores: float, n_free: int) -> tuple[float, float]:
    """Rough nanoseconds for one root: by BLAS on all parameters, and on the respondent's own."""
    return rank * n_free * (1 + 0.011 * n_free), n_scores**2 * (1.5 + 0.2 * rank)


def score_covariance(tables: ScoreTables, units: Floats) -> Floats:
    """The weighted sum over the part's respondents. `units` are those of an `Expansion`."""
    (pointers, used), (ends, entries), places, _ = tables.scores
    weights = tables.part.data.weights
    of_units = np.bincount(used, weights.repeat(np.diff(pointers)))
    uses = np.bincount(places[entries], of_units.repeat(np.diff(ends)), len(units))
    # Single precision rounds far below the tolerance, but covariates can be so nearly collinear
    # that it would show. What a root leaves out is just as collinear, and does not.
    is_double = len(units) < _LEAST_SINGLE or tables.part.problem.structure.covariates
    single = _NONE if is_double else units
    return _sum_of_squares(tables, weights, units**2 * uses / _TOLERANCE, single)


def squared_means(tables: ScoreTables, weights: Floats) -> Floats:
    """The weighted sum over the part's respondents of each one's gradient times itself."""
    return _sum_of_squares(tables, weights, _NONE, _NONE)


def score_means(tables: ScoreTables) -> Iterator[tuple[slice, Floats]]:
    """Blocks of respondents and their gradients."""
    finder, n_free = _Finder(tables, _NONE), tables.part.problem.table.n_free
    for span, _, posterior in tables.part.posteriors(tables.conditional, finder.block):
        rows = np.zeros((len(span), n_free))
        finder.find(span.start, posterior, np.ones(len(span)), rows, _NO_ROWS)
        yield slice(span.start, span.stop), rows


def _sum_of_squares(tables: ScoreTables, weights: Floats, scales: Floats, single: Floats) -> Floats:
    # A wide model often has few rows, all in one part, so two threads share it evenly.
    squares = [_Squares(tables, weights, scales, single) for _ in range(2)]
    n_blocks = 2 * -(-len(weights) // (2 * squares[0].block))
    blocks = tables.part.posteriors(tables.conditional, -(-len(weights) // n_blocks))
    for both in batched(blocks, 2):
        map_parts(lambda task: task[0].add(*task[1]), zip(squares, both, strict=False))
    total = added(map_parts(_Squares.finished, squares))
    return (total + total.T) / 2


class _Finder:
    """The kernel with its scratch memory, for one thread."""

    def __init__(self, tables: ScoreTables, scales: Floats) -> None:
        self._tables, self._scales, most = tables, scales, tables.most_entries
        self.most_rank = min(most, tables.part.n_nodes) if len(scales) else 1
        self._scratch = Focus.on(tables.pieces, most), np.zeros((self.most_rank + 3, most))
        n_free = tables.part.problem.table.n_free
        self.block = max(_CELLS // n_free, n_free)
        """With fewer rows at a time, adding their square to the sum takes as long as finding it."""

    def find(
        self, first: int, posterior: Floats, weights: Floats, rows: Floats, squares: Floats
    ) -> tuple[int, int]:
        tables, rest = self._tables, (self._scales, *self._scratch, rows, squares)
        return score_roots(tables.scores, tables.pieces, first, posterior, weights, *rest)


class _Squares(_Finder):
    """The sum of the roots' squares, as the symmetric part of a matrix. Given `single`, BLAS works
    in single precision, on rows that it scales into range."""

    def __init__(
        self, tables: ScoreTables, weights: Floats, scales: Floats, single: Floats
    ) -> None:
        super().__init__(tables, scales)
        self._weights, self._single, n_free = weights, single, tables.part.problem.table.n_free
        usual_rank = 4 * len(tables.part.full_nodes) if len(scales) else 1
        dense, own = squaring_costs(usual_rank, tables.most_entries, n_free)
        self._rows = np.zeros((self.block + self.most_rank if dense < own else 0, n_free))
        self._total, self._n_rows = np.zeros((n_free, n_free)), 0

    def add(self, span: range, _: Floats, posterior: Floats) -> None:
        first = span.start
        while first < span.stop:
            rest, room = posterior[first - span.start :], self._rows[self._n_rows :]
            done, n_rows = self.find(first, rest, self._weights[first:], room, self._total)
            first, self._n_rows = first + done, self._n_rows + n_rows
            if self._n_rows >= self.block:
                self._square()

    def finished(self) -> Floats:
        if self._n_rows:
            self._square()
        if len(self._single) and len(self._rows):
            self._total /= np.outer(self._single, self._single)
        return self._total

    def _square(self) -> None:
        own = rows = self._rows[: self._n_rows]
        if len(self._single):
            own = np.multiply(rows, self._single, out=np.empty(rows.shape, np.float32))
        self._total += own.T @ own
        rows.fill(0.0)
        self._n_rows = 0
