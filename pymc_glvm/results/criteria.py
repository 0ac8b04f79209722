"""Rotation criteria and their minima, on arrays.

A rotation is a matrix M that takes uncorrelated factors z to M z. Loadings A then become A M⁻¹ and
the factors' correlations M Mᵀ. Leading axes count separate problems, and everything but the search
is analytic, so it can be differentiated by the complex step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats

GEOMIN_DELTA = 0.01
PROMAX_POWER = 4
N_STARTS = 50
_MOST_STEPS = 5000
_STEP = 1e-30


def _total(x: Floats) -> Floats:
    return x.sum(axis=(-2, -1))


def _quartimax(loadings: Floats) -> tuple[Floats, Floats]:
    cubes = loadings**2 * loadings
    return -_total(cubes * loadings) / 4, -cubes


def _varimax(loadings: Floats) -> tuple[Floats, Floats]:
    centred = (squares := loadings**2) - squares.mean(axis=-2, keepdims=True)
    return -_total(centred**2) / 4, -loadings * centred


def _quartimin(loadings: Floats) -> tuple[Floats, Floats]:
    others = (squares := loadings**2).sum(axis=-1, keepdims=True) - squares
    return _total(squares * others) / 4, loadings * others


def _geomin(loadings: Floats) -> tuple[Floats, Floats]:
    squares, q = loadings**2 + GEOMIN_DELTA, loadings.shape[-1]
    means = squares.prod(axis=-1, keepdims=True) ** (1 / q)
    return _total(means), 2 / q * means * loadings / squares


def _distance(target: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    gaps = np.where(np.isnan(target), 0, loadings - target)
    return _total(gaps**2), 2 * gaps


def _promax(loadings: Floats) -> Floats:
    """The further rotation that brings varimax loadings nearest to their own signed powers."""
    powers = loadings**PROMAX_POWER * np.sign(loadings.real)
    matrix = np.linalg.solve(loadings.mT @ powers, loadings.mT @ loadings)
    return matrix / np.sqrt((matrix**2).sum(axis=-1, keepdims=True))


class Criterion(NamedTuple):
    loss: Callable[[Floats], tuple[Floats, Floats]]
    """Its value at rotated loadings, and its gradient in them."""
    oblique: bool
    then: Callable[[Floats], Floats] | None = None
    """A second rotation, which follows in closed form from the loadings at the minimum."""

    @classmethod
    def to_target(cls, target: Floats, oblique: bool) -> Criterion:
        """Least squares on the cells of `target` that are not NaN."""
        return cls(partial(_distance, target), oblique)

    @property
    def correlates(self) -> bool:
        return self.oblique or self.then is not None

    def finish(self, loadings: Floats, matrix: Floats) -> Floats:
        """The whole rotation, given the one at the minimum."""
        if self.then is None:
            return matrix
        return self.then(loadings @ np.linalg.inv(matrix)) @ matrix


CRITERIA = {
    "varimax": Criterion(_varimax, oblique=False),
    "quartimax": Criterion(_quartimax, oblique=False),
    "oblimin": Criterion(_quartimin, oblique=True),
    "promax": Criterion(_varimax, oblique=False, then=_promax),
    "geomin": Criterion(_geomin, oblique=True),
}


class Minimum(NamedTuple):
    matrix: Floats
    loss: Floats
    converged: Any


def best_minimum(criterion: Criterion, loadings: Floats) -> Minimum:
    """The lowest minimum from several starts."""
    q = loadings.shape[-1]
    # Starts relative to the principal axes do not depend on the anchors or the order of the items.
    axes = np.linalg.eigh(loadings.T @ loadings)[1]
    axes *= np.where(((loadings @ axes) ** 3).sum(axis=0) < 0, -1, 1)
    turns = nearest_orthogonal(np.random.default_rng(0).standard_normal((N_STARTS, q, q)))
    repeated = np.broadcast_to(loadings, (N_STARTS, *loadings.shape))
    found = descend(criterion, repeated, turns @ axes.T)
    best = np.argmin(found.loss)
    return Minimum(*(part[best] for part in found))


def nearest_orthogonal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def descend(criterion: Criterion, loadings: Floats, starts: Floats) -> Minimum:
    """The minimum below each start, by gradient projection with Barzilai–Borwein step lengths."""
    matrix = starts.copy()
    loss, slope = _projected(criterion, loadings, matrix)
    ceiling, length = loss.copy(), np.full(len(matrix), np.inf)
    tolerance = 1e-10 * _total(loadings**2)
    for _ in range(_MOST_STEPS):
        norm = np.sqrt(_total(slope**2))
        if not (at := np.flatnonzero(norm > tolerance)).size:
            break
        step = np.minimum(length[at], 0.3 / norm[at])
        trial = matrix[at] - step[:, None, None] * slope[at]
        if criterion.oblique:
            trial /= np.linalg.norm(trial, axis=-1, keepdims=True)
        else:
            trial = nearest_orthogonal(trial)
        new_loss, new_slope = _projected(criterion, loadings[at], trial)
        # These lengths only pay if the loss may rise at times, so a running mean is the bar.
        bar = ceiling[at] - 1e-4 * step * norm[at] ** 2 + 1e-13 * abs(ceiling[at])
        good = new_loss <= bar
        moved, bent = trial - matrix[at], new_slope - slope[at]
        secant = _total(moved**2) / np.maximum(abs(_total(moved * bent)), 1e-300)
        length[at] = np.where(good, secant, step / 4)
        at = at[good]
        matrix[at], loss[at], slope[at] = trial[good], new_loss[good], new_slope[good]
        ceiling[at] += 0.2 * (loss[at] - ceiling[at])
    return Minimum(matrix, loss, norm <= 1e4 * tolerance)


def _projected(criterion: Criterion, loadings: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """The loss, and its gradient in M along the rotations that the criterion allows."""
    inverse = np.linalg.inv(matrix)
    rotated = loadings @ inverse
    loss, by_loading = criterion.loss(rotated)
    slope = -rotated.mT @ by_loading @ inverse.mT
    if criterion.oblique:
        return loss, slope - matrix * (slope * matrix).sum(axis=-1, keepdims=True)
    return loss, (slope - matrix @ slope.mT @ matrix) / 2


def _conditions(criterion: Criterion, loadings: Floats, matrix: Floats) -> Floats:
    """q² numbers that are zero at a minimum: M's own constraints, and no slope within them."""
    identity, corr = np.eye(matrix.shape[-1]), matrix @ matrix.mT
    rotated = loadings @ np.linalg.inv(matrix)
    pull = rotated.mT @ criterion.loss(rotated)[1] / _total(loadings.real**2)[..., None, None]
    if criterion.oblique:
        found = np.where(identity, corr - 1, pull @ np.linalg.inv(corr))
    else:
        found = np.where(np.tri(len(identity)), corr - identity, pull - pull.mT)
    return found.reshape(*found.shape[:-2], -1)


def nudges(point: Floats, which: Any = slice(None)) -> Floats:
    """Copies of `point`, each with a tiny imaginary part in one cell. See `rate`."""
    cells = np.arange(point.size)[which]
    copies = np.tile(point.ravel().astype(complex), (len(cells), 1))
    copies[np.arange(len(cells)), cells] += 1j * _STEP
    return copies.reshape(-1, *point.shape)


def rate(result: Floats) -> Floats:
    """The derivative of an analytic function, exact to rounding, from its result at `nudges`."""
    return result.imag / _STEP


def stiffness(criterion: Criterion, loadings: Floats, matrix: Floats) -> Floats:
    """The derivatives of the conditions (columns) in M (rows): singular if the minimum is flat."""
    return rate(_conditions(criterion, loadings, nudges(matrix)))


def sensitivity(criterion: Criterion, loadings: Floats, matrix: Floats) -> Floats:
    """Items by factors by cells of M: how the whole rotation moves with each loading.

    `matrix` is at the minimum, and by the implicit function theorem it moves so as to stay there.
    """
    give = np.linalg.inv(stiffness(criterion, loadings, matrix))
    parts, size = [], max(2**18 // loadings.size, 1)
    for first in range(0, loadings.size, size):
        nudged = nudges(loadings, slice(first, first + size))
        shift = -_conditions(criterion, nudged, matrix).imag @ give
        parts.append(rate(criterion.finish(nudged, matrix + 1j * shift.reshape(-1, *matrix.shape))))
    return np.concatenate(parts).reshape(*loadings.shape, -1)
