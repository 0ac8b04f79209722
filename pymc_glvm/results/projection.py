"""What is left of quantities after their regression on the respondents' gradients.

A quantity's total is over the observed respondents and divided by root n. The regression takes a
`shift` off it. The rows' contributions to what is left, `parts`, have moments under `shares` that
give its distribution.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.information import row_scores
from pymc_glvm.estimation.rules import Nodes, Rule
from pymc_glvm.estimation.scores import Scorer
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.scores import Moments
from pymc_glvm.parallel import Parts, map_parts, split_rows
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import gram_of_columns

type Block = tuple[Ints, Floats]
"""Some rows, and quantities by those rows. All other rows have zeros."""
_BUFFER_CELLS = 2**19
_LEAST_ROWS = 4000


class Joint(NamedTuple):
    shifts: Floats
    covariance: Floats
    parts: Floats
    shares: Floats
    """Of the rows in `parts`."""


class Projection:
    """For a full table of cells."""

    def __init__(
        self,
        rule: Rule,
        values: Floats,
        shares: Floats,
        size: float,
        counts: Floats,
        gradient: Floats | None = None,
    ) -> None:
        """`shares` are those of the rows among `size` pooled respondents. The total gradient is by
        default that of the rows, each times its `counts`."""
        self.shares = shares
        scores = self._scores(rule, values)
        whiten = _whitener(scores, shares)
        self._inflation = np.sqrt(size / (size - whiten.shape[1]))
        self._prepare(scores, whiten, counts @ scores if gradient is None else gradient)

    def _scores(self, rule: Rule, values: Floats) -> Any:
        return row_scores(rule, values)

    def _prepare(self, scores: Any, whiten: Floats, gradient: Floats) -> None:
        # An orthonormal basis loses nothing that matters in single precision, and is twice as fast.
        self._basis: Any = np.empty((len(scores), whiten.shape[1]), np.float32)

        def fill(rows: slice) -> None:
            self._basis[rows] = scores[rows] @ whiten

        map_parts(fill, split_rows(len(scores), _LEAST_ROWS, len(scores)))
        self._totals = gradient @ whiten

    def together(self, blocks: list[Block]) -> Iterator[Joint]:
        """The joint distribution within each block."""
        ends = np.cumsum([len(quantities) for _, quantities in blocks])
        table = np.zeros((ends[-1], len(self.shares)))
        views = np.split(table, ends[:-1])
        for view, (rows, quantities) in zip(views, blocks, strict=True):
            view[:, rows if len(rows) < len(self.shares) else slice(None)] = quantities
        slopes = np.multiply(table, self.shares, dtype=np.float32) @ self._basis
        table -= slopes @ self._basis.T
        for parts, shifts in zip(views, np.split(slopes @ self._totals, ends[:-1]), strict=True):
            parts -= (parts @ self.shares)[:, None]
            parts *= self._inflation
            yield Joint(shifts, (parts * self.shares) @ parts.T, parts, self.shares)

    def apart(self, rows: Ints, own: Any) -> tuple[Floats, Floats, Floats]:
        """From some rows by quantities: each one's shift, variance and third moment."""
        basis, shares, quantities = self._basis, self.shares.astype(np.float32), own
        if len(rows) < len(shares):
            quantities = np.zeros((len(shares), own.shape[1]), own.dtype)
            quantities[rows] = own
        slopes = basis.T @ (quantities * shares[:, None])
        rest = basis @ slopes
        np.subtract(quantities, rest, out=rest)
        rest -= shares @ rest
        powers = rest * rest
        variance = shares @ powers
        powers *= rest
        third = shares @ powers
        return self._totals @ slopes, variance * self._inflation**2, third * self._inflation**3


class SparseProjection(Projection):
    """Visits only the rows in which a quantity is not zero.

    Totals and covariances are exact. Higher moments leave out the other rows, whose small and many
    contributions are as good as normal.
    """

    def _scores(self, rule: Rule, values: Floats) -> Any:
        return sparse.vstack(rule.map(values, _sparse_scores), "csr")

    def _prepare(self, scores: Any, whiten: Floats, gradient: Floats) -> None:
        self._basis, self._inverse = scores, whiten @ whiten.T
        self._totals, self._means = gradient, self.shares @ scores

    def together(self, blocks: list[Block]) -> Iterator[Joint]:
        scores = [self._basis[rows] for rows, _ in blocks]
        crosses = [
            (own * self.shares[rows]) @ s for (rows, own), s in zip(blocks, scores, strict=True)
        ]
        ends = np.cumsum([len(cross) for cross in crosses])[:-1]
        every_slope = np.split(np.vstack(crosses) @ self._inverse, ends)
        for (rows, own), s, cross, slopes in zip(blocks, scores, crosses, every_slope, strict=True):
            shares = self.shares[rows]
            mean = own @ shares - slopes @ self._means
            covariance = (own * shares) @ own.T - cross @ slopes.T - np.outer(mean, mean)
            parts = own - (s @ slopes.T + mean).T
            shifts = slopes @ self._totals
            yield Joint(shifts, covariance * self._inflation**2, parts * self._inflation, shares)

    def apart(self, rows: Ints, own: Any) -> tuple[Floats, Floats, Floats]:
        column, row = np.nonzero(own.T)
        shape = own.shape[1], len(self.shares)
        listed = sparse.csr_array((own[row, column], (column, rows[row])), shape, dtype=float)
        found, used = np.zeros((3, listed.shape[0])), np.flatnonzero(np.diff(listed.indptr))
        listed = listed[used]
        rows, which = listed.indices, np.arange(len(used)).repeat(np.diff(listed.indptr))
        shares, scores = self.shares[rows], self._basis[rows]
        # Each entry of `scores` belongs to one cell of a table of quantities by parameters.
        width, sizes = len(self._inverse), np.diff(scores.indptr)
        cells = (which * width).repeat(sizes) + scores.indices
        weighted = (listed.data * shares).repeat(sizes) * scores.data
        cross = np.bincount(cells, weighted, len(used) * width).reshape(len(used), width)
        slopes = cross @ self._inverse
        mean = listed @ self.shares - slopes @ self._means
        scores.data *= slopes.take(cells)
        rest = listed.data - scores.sum(axis=1) - mean[which]
        variance = listed**2 @ self.shares - np.einsum("kp,kp->k", cross, slopes) - mean**2
        found[:, used] = (
            slopes @ self._totals,
            variance * self._inflation**2,
            np.bincount(which, shares * rest * rest * rest, len(used)) * self._inflation**3,
        )
        return found[0], found[1], found[2]


def _whitener(scores: Any, shares: Floats) -> Floats:
    """Parameters by combinations of their gradients that are orthonormal under `shares`."""
    if not (size := scores.shape[1]):
        return np.empty((0, 0))
    if sparse.issparse(scores):
        gram = gram_of_columns(scores.T, shares)
    else:

        def square(rows: slice) -> Floats:
            weighted = scores[rows] * np.sqrt(shares[rows, None])
            return weighted.T @ weighted

        gram = Parts(split_rows(len(scores), _LEAST_ROWS, len(scores))).total(square)
    sds = np.maximum(np.sqrt(gram.diagonal()), 1e-150)
    # An exploratory model's rotations leave some combinations with nothing but rounding.
    root, order, rank, _ = lapack.dpstrf(gram / sds / sds[:, None], tol=1e-9)
    whiten, kept = np.zeros((size, rank)), order[:rank] - 1
    if rank:
        whiten[kept] = np.triu(lapack.dtrtri(root[:rank, :rank])[0]) / sds[kept, None]
    return whiten


def _sparse_scores(conditional: Conditional, blocks: Iterator[Nodes]) -> sparse.csr_array:
    """Respondents by free parameters: the gradients in those that their answers involve."""
    problem: Any = conditional.model
    table, y = problem.table, conditional.data.y
    entries = [at for at, entry in enumerate(table.entries) if entry.of_item]
    owners, free = np.array([table.entries[at].owner for at in entries]), table.free[entries]
    uses = sparse.csr_array(
        (np.ones((free >= 0).sum()), (owners[free >= 0], free[free >= 0])), (len(y), table.n_free)
    )
    shared = sparse.csr_array([np.isin(np.arange(table.n_free), problem.prior.free)])
    scores = (y.present.T @ uses).tocsr() + shared[np.zeros(y.shape[1], int)]
    scorer = Scorer(conditional, problem.moves[:0], Outputs())
    buffer = np.zeros((_BUFFER_CELLS // max(table.n_free, 1), table.n_free))
    for nodes in (own for block in blocks for own in block.split(len(buffer))):
        scorer.add(nodes, Moments(means=buffer))
        bounds = scores.indptr[nodes.rows[0] : nodes.rows[-1] + 2]
        at = slice(bounds[0], bounds[-1])
        cells = np.arange(len(nodes.loglik)).repeat(np.diff(bounds)), scores.indices[at]
        scores.data[at], buffer[cells] = buffer[cells], 0.0
    return scores
