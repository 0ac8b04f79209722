"""Derivatives of the factors' log-density in its parameters: correlations, slopes and sds.

They depend on the points only through `moments`: for each group, the weighted sum of v vᵀ, where
v stacks a one, the mean's covariates and the factors.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.posterior.compiled import CompiledModel
from pymc_glvm.posterior.conditional import Conditional

_NO_MOVES = np.empty((0, 2), dtype=int)


class Directions(NamedTuple):
    """How the factors' distribution changes with each of some parameters."""

    slopes: Floats
    """Parameters by factors by (one and the covariates)."""
    covariances: Floats
    """Parameters by groups by factors by factors."""


def _rows(array: Floats) -> Floats:
    return array.reshape(len(array), math.prod(array.shape[1:]))


class Prior:
    def __init__(self, model: CompiledModel) -> None:
        self.factors = model.factors
        table = model.table
        own = range(model.structure.n_item_entries, len(table))
        self._entries = [(at, table.entries[at]) for at in own if table.free[at] >= 0]
        self.free = table.free[[at for at, _ in self._entries]]
        """The place in `theta` of each of these parameters."""
        self._width = 1 + len(self.factors.x_rows)

    def design(self, conditional: Conditional, rows: Ints) -> Floats:
        """The first part of v, for some respondents."""
        x = conditional.data.x[self.factors.x_rows[:, None], rows]
        return np.concatenate([np.ones((1, len(rows))), x])

    def moments(self, conditional: Conditional, z: Floats, rows: Ints, weights: Floats) -> Floats:
        v = np.concatenate([self.design(conditional, rows), z])
        if len(conditional.covariances) == 1:
            return ((v * weights) @ v.T)[None]
        group = conditional.data.group[rows]
        members = (group == g for g in range(len(conditional.precisions)))
        return np.array([(v[:, m] * weights[m]) @ v[:, m].T for m in members])

    def directions(self, values: Floats, moves: Ints = _NO_MOVES) -> Directions:
        """For these parameters, and then for moves of the factors. Move (k, j) adds to factor k a
        multiple of one (j = 0) or of factor j - 1: the opposite change in the distribution."""
        slopes, sds = self.factors.slopes(values), self.factors.sds(values)
        covariances, count = self.factors.covariances(values), len(self.free) + len(moves)
        in_slopes = np.zeros((count, len(slopes), self._width), values.dtype)
        half = np.zeros((count, *covariances.shape), values.dtype)
        for e, (at, entry) in enumerate(self._entries):
            j, k = entry.owner, entry.position
            if entry.kind == "corr":
                half[e, :, j, k] = sds[:, j] * sds[:, k]
            elif entry.kind == "sd":
                half[e, k, j] = covariances[k, j] / sds[k, j]
            else:
                in_slopes[e, :, 1:] = self.factors.slope_positions == at
        for e, (k, j) in enumerate(moves.tolist(), start=len(self.free)):
            if j == 0:
                in_slopes[e, k, 0] = -1
            else:
                in_slopes[e, k, 1:] = -slopes[j - 1]
                half[e, :, k] = -covariances[:, j - 1]
        return Directions(in_slopes, half + half.swapaxes(-1, -2))

    def gradient(self, values: Floats, moments: Floats, along: Directions) -> Floats:
        precisions = np.linalg.inv(self.factors.covariances(values))
        q = precisions.shape[-1]
        pull = precisions @ np.concatenate(
            [np.zeros((q, 1)), -self.factors.slopes(values), np.eye(q)], axis=1
        )
        cross = pull @ moments
        spread = cross @ pull.transpose(0, 2, 1) - moments[:, :1, :1] * precisions
        in_slopes = _rows(along.slopes) @ cross[:, :, : self._width].sum(axis=0).ravel()
        return in_slopes + 0.5 * _rows(along.covariances) @ spread.ravel()

    def expected_information(self, values: Floats, moments: Floats, along: Directions) -> Floats:
        """Fisher's information, which unlike the Hessian is never indefinite."""
        precisions = np.linalg.inv(self.factors.covariances(values))
        design = moments[:, : self._width, : self._width]
        weighted = (precisions @ along.slopes[:, None] @ design).sum(axis=1)
        whitened = 0.5 * moments[:, :1, :1] * (precisions @ along.covariances @ precisions)
        in_slopes = _rows(along.slopes) @ _rows(weighted).T
        return in_slopes + _rows(along.covariances) @ _rows(whitened).T

    def hessian(self, values: Floats, moments: Floats, moves: Ints) -> Floats:
        """In these parameters and the moves. The complex step is exact to rounding."""
        n = len(self.free)
        hessian = np.empty((n + len(moves),) * 2)
        for e, (at, _) in enumerate(self._entries):
            nudged: Floats = values.astype(complex)
            nudged[at] += 1e-30j
            gradient = self.gradient(nudged, moments, self.directions(nudged, moves))
            hessian[e] = hessian[:, e] = gradient.imag * 1e30
        k, j = moves.T
        source = np.where(j == 0, 0, self._width + j - 1)
        precisions = np.linalg.inv(self.factors.covariances(values))[:, k[:, None], k]
        # The second term is from the Jacobian of the map.
        swaps = (j[:, None] == k + 1) & (k[:, None] + 1 == j)
        squares = (precisions * moments[:, source[:, None], source]).sum(axis=0)
        hessian[n:, n:] = -squares - moments[:, 0, 0].sum() * swaps
        return hessian

    def scores(self, conditional: Conditional, z: Floats, rows: Ints, along: Directions) -> Floats:
        """Parameters by points: the gradient at each point."""
        pull = conditional.deviations(z, rows)[1]
        outer = (pull[:, None] * self.design(conditional, rows)).reshape(-1, len(rows))
        scores = _rows(along.slopes) @ outer
        for g, precision in enumerate(conditional.precisions):
            members = conditional.data.group[rows] == g
            if members.any():
                spread = (pull[:, None] * pull - precision[:, :, None]).reshape(-1, len(rows))
                scores += 0.5 * (_rows(along.covariances[:, g]) @ spread) * members
        return scores
