"""Nodes for a posterior that has been standardised. Each kind gives, for some respondents, the
nodes (respondents by factors by nodes) and their log weights for du."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.importance import MOST_SKEW, SOBOL_BITS, importance_nodes
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.posterior.conditional import Conditional

MAX_NODES = 150_000
BLOCK = 16_384
"""The points that are taken at a time."""
_WIDE = np.array([0.0, 1.02, 0.0, 0.012])
"""The shape for a posterior of which only the frame is known."""
_PROBE = 2.0
_MOST_SHEAR = 0.1


class Hermite(NamedTuple):
    order: int

    def size(self, n_factors: int) -> int:
        return len(_hermite(self.order, n_factors)[1])

    def __call__(self, n_factors: int, rows: range) -> tuple[Floats, Floats]:
        return _hermite(self.order, n_factors)

    def for_rivals(self) -> Hermite:
        return self


@cache
def _hermite(order: int, n_factors: int) -> tuple[Floats, Floats]:
    """A product rule, less the corners whose weights are negligible."""
    points, weights = hermegauss(order)
    logs = np.log(weights / weights.sum())
    u, log_weights = np.zeros((0, 1)), np.zeros(1)
    for _ in range(n_factors):
        u = np.vstack([u.repeat(order, axis=1), np.tile(points, u.shape[1])])
        log_weights = (log_weights[:, None] + logs).ravel()
        keep = log_weights > min(logs.min(), -12.0) - 4.0
        u, log_weights = u[:, keep], log_weights[keep]
    log_weights -= np.logaddexp.reduce(log_weights)  # Keeps a normal posterior's integral exact.
    return u, log_weights + 0.5 * (u**2 + math.log(2 * math.pi)).sum(axis=0)


def hermite_size(order: int, n_factors: int) -> float:
    return Hermite(order).size(n_factors) if order**n_factors < 20 * MAX_NODES else math.inf


@cache
def sobol_points(n_factors: int, n_points: int) -> Ints:
    from scipy.stats import qmc

    points = qmc.Sobol(n_factors, bits=SOBOL_BITS, rng=0).random(n_points)
    return np.ascontiguousarray((points.T * 2**SOBOL_BITS).astype(np.int64))


class Sobol(NamedTuple):
    n_nodes: int
    """A power of two, unless `points` are given."""
    key: int
    is_wide: bool = False
    """Whether to visit the tails more often than they occur, as variances of the score need."""
    shapes: Floats | None = None
    """As `importance_nodes` takes them, for all respondents of a part."""
    points: Ints | None = None
    """Factors by pairs of nodes, in place of Sobol's."""

    def size(self, n_factors: int) -> int:
        return self.n_nodes

    def __call__(self, n_factors: int, rows: range) -> tuple[Floats, Floats]:
        if self.shapes is None:
            shapes = np.tile(_WIDE, (len(rows), n_factors, 1))
        else:
            shapes = self.shapes[rows.start : rows.stop]
            shapes = shapes * [1, 1.1, 1, 1] + [0, 0, 0, 0.008] if self.is_wide else shapes
        half = self.n_nodes // 2
        found = np.empty((len(rows), n_factors, self.n_nodes)), np.empty((len(rows), self.n_nodes))
        points = sobol_points(n_factors, half) if self.points is None else self.points
        importance_nodes(points, self.key, rows.start, shapes, *found, np.empty((2, half)))
        return found

    def for_rivals(self) -> Sobol:
        """Independent nodes, for second modes."""
        return Sobol(self.n_nodes, abs(self.key) ^ 1, points=self.points)


def least_to_shape(n_factors: int) -> int:
    """Fitting shapes costs about as much as three nodes for each factor."""
    return 1 << (6 * n_factors).bit_length()


def fitted_shapes(
    conditional: Conditional, centres: Floats, scales: Floats, n_nodes: int
) -> tuple[Floats, Floats]:
    """Each posterior's mean, and its skew and width along each axis of its frame, from the
    gradients on either side of the mode. With them a tenth of the nodes will often do.

    Returns the frames' new scales, and the shapes along their axes.
    """
    n, q = centres.shape
    shapes, size = np.empty((n, q, 4)), max(1, BLOCK // (2 * q))
    sheared = np.empty_like(scales)
    for first in range(0, n, size):
        at = slice(first, first + size)
        # With the fewest nodes, turning the axes costs more than it saves.
        axes = _symmetric(scales[at]) if n_nodes > least_to_shape(q) else scales[at]
        points = centres[at, :, None] + _PROBE * np.concatenate([axes, -axes], axis=2)
        z = np.ascontiguousarray(points.swapaxes(0, 1)).reshape(q, -1)
        rows = np.arange(first, first + len(axes)).repeat(2 * q)
        slope = -conditional.deviations(z, rows)[1]
        conditional.add_items(z, rows, Outputs(slope=slope))
        up, down = np.split(axes.mT @ slope.reshape(q, -1, 2 * q).swapaxes(0, 1), 2, axis=2)
        second, third = (down - up) / (2 * _PROBE), (up + down) / _PROBE**2
        centre = np.clip(third.sum(axis=2) / 2, -0.6, 0.6)
        skew = np.clip(np.einsum("nkk->nk", third) / 6, -MOST_SKEW, MOST_SKEW)
        # It never narrows, since one node that is far too heavy costs more than many light ones.
        width = np.clip(np.einsum("nkk->nk", second), 0.4, 1.0) ** -0.5
        # The skew that lies across the axes calls for heavier tails.
        rest = np.minimum(np.linalg.norm(centre - 3 * skew, axis=1, keepdims=True), 0.6)
        own = np.stack(
            [centre, width * (1.01 + 0.2 * rest), skew, width * (0.001 + 0.01 * rest)], 2
        )
        # Away from the mode the axes are no longer uncorrelated.
        shear = 0.4 * (second + second.mT) * (1 - np.eye(q))
        shear /= np.maximum(np.linalg.norm(shear, axis=(1, 2), keepdims=True) / _MOST_SHEAR, 1)
        is_usable = np.isfinite(own).all(axis=(1, 2), keepdims=True)
        shapes[at] = np.where(is_usable, own, _WIDE)
        sheared[at] = np.where(is_usable, axes - axes @ shear, scales[at])
    return sheared, shapes


def _symmetric(scales: Floats) -> Floats:
    """The same normal, on the axes that lie closest to the factors. Items bend a posterior along
    their own factors, and what lies along an axis is cheap to correct."""
    variances, axes = np.linalg.eigh(scales @ scales.mT)
    return (axes * np.sqrt(variances)[:, None]) @ axes.mT


type Standard = Hermite | Sobol
