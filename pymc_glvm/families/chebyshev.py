"""A smooth and costly function at many points, from its values at a few."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.polynomial.chebyshev import chebvander

from pymc_glvm.arrays import Floats

LEAST_POINTS = 1000
"""Fewer are not worth an attempt."""
_TOLERANCE = 1e-7
_MOST_KNOTS = 257
_BLOCK = 4096


def interpolated(function: Callable[..., Floats], inputs: Sequence[Floats]) -> Floats | None:
    """`function` takes flat inputs, and gives results of order one on its first axis.

    Returns None unless a Chebyshev series reaches the tolerance for a fraction of the direct cost.
    """
    if len(inputs[0]) < LEAST_POINTS or not all(np.isfinite(a).all() for a in inputs):
        return None
    axes, affine = _coordinates(inputs)
    sizes = np.full(len(axes), 9)
    while sizes.prod() <= len(inputs[0]) / 8 and (sizes <= _MOST_KNOTS).all():
        knots = np.meshgrid(*(np.cos(np.linspace(0, np.pi, n)) for n in sizes), indexing="ij")
        design = np.array([np.ones(sizes.prod()), *(own.ravel() for own in knots)])
        series = np.reshape(function(*affine @ design), (-1, *sizes))
        if not np.isfinite(series).all():
            return None
        for axis, n in enumerate(sizes, start=1):
            series = scipy.fft.dct(series, 1, axis=axis) / (n - 1)
            series.swapaxes(0, axis)[[0, -1]] /= 2
        tails = [np.abs(series.swapaxes(0, k + 1)[-2:]).max() for k in range(len(axes))]
        if not (is_coarse := np.array(tails) > _TOLERANCE).any():
            return _evaluated(series, axes, len(inputs[0]))
        sizes[is_coarse] = 2 * sizes[is_coarse] - 1
    return None


def _coordinates(inputs: Sequence[Floats]) -> tuple[list[Floats], Floats]:
    """Some inputs, scaled to [-1, 1], and the map from a one and those to all inputs. Predictors
    that follow the same factor need only one axis."""
    n = len(inputs[0])
    rows, affine = [np.ones(n)], np.zeros((len(inputs), 1 + len(inputs)))
    for values, own in zip(inputs, affine, strict=True):
        half = np.ptp(values) / 2
        own[0] = middle = values.min() + half
        if not half:
            continue
        scaled = (values - middle) / half
        if len(rows) > 1:
            design, some = np.array(rows), slice(None, None, 1 + n // LEAST_POINTS)
            slopes = np.linalg.lstsq(design[:, some].T, scaled[some])[0]
            if np.abs(scaled - slopes @ design).max() < 1e-11:
                own[: len(rows)] += half * slopes
                continue
        own[len(rows)] = half
        rows.append(scaled)
    return rows[1:], affine[:, : len(rows)]


def _evaluated(series: Floats, axes: list[Floats], n: int) -> Floats:
    found = np.empty((len(series), n))
    for start in range(0, n, _BLOCK):
        at, partial = slice(start, start + _BLOCK), series[..., None]
        for k in reversed(range(len(axes))):
            basis = chebvander(axes[k][at], series.shape[k + 1] - 1).T
            is_first = k == len(axes) - 1
            partial = series @ basis if is_first else np.einsum("...jp,jp->...p", partial, basis)
        found[:, at] = partial
    return found
