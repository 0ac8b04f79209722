"""Quantile residuals of answers that cut a latent response into categories."""

import math

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.jit import kernel, scalar
from pymc_glvm.kernels.special import erfcx_of_abs, exp, log, lower_quantile, select

_ROOT_HALF = math.sqrt(0.5)
_LEAST_TAIL = 1e-250


@scalar
def _logistic_tail(x: float) -> float:
    small = exp(-abs(x))
    return small / (1.0 + small)


@scalar
def _normal_tail(x: float) -> float:
    return 0.5 * erfcx_of_abs(x * _ROOT_HALF) * exp(-0.5 * x * x)


@scalar
def _polished(x: float, p: float) -> float:
    """A Newton step takes the quantile `x` of `p` to full precision."""
    ratio = 0.5 * erfcx_of_abs(x * _ROOT_HALF) - p * exp(0.5 * x * x)
    return -abs(x) - math.sqrt(2 * math.pi) * ratio


@kernel
def interval_scores(
    y: Floats,
    mu: Floats,
    log_sigma: Floats,
    edges: Floats,
    is_normal: bool,
    share: Floats,
    scores: Floats,
    work: Floats,
) -> None:
    """Write `Position.normal_score`, or NaN where only the log scale can give it.

    `edges` are the cuts between infinite ends. The noise is normal or logistic. `work` has four
    rows of scratch memory. Each stage is a loop of its own, so that the processor overlaps cells.
    """
    low, high, low_tail, high_tail = work[0], work[1], work[2], work[3]
    for first in range(0, len(y), len(low)):
        size = min(len(low), len(y) - first)
        codes, centre, scale = y[first:], mu[first:], log_sigma[first:]
        own, out = share[first:], scores[first:]
        for j in range(size):
            code = min(np.uint64(np.int64(codes[j])), np.uint64(len(edges) - 2))
            low[j], high[j] = edges[code], edges[code + np.uint64(1)]
        for j in range(size):
            precision = exp(-scale[j])
            low[j], high[j] = (low[j] - centre[j]) * precision, (high[j] - centre[j]) * precision
        for row in range(2):
            cut, tail = work[row], work[2 + row]
            if is_normal:
                for j in range(size):
                    tail[j] = select(abs(cut[j]) == math.inf, 0.0, _normal_tail(cut[j]))
            else:
                for j in range(size):
                    tail[j] = _logistic_tail(cut[j])
        for j in range(size):
            # Both are sums of positive terms, and so keep their precision however small.
            a, b, s = low_tail[j], high_tail[j], own[j]
            below = s * select(low[j] < 0, a, 1 - a) + (1 - s) * select(high[j] < 0, b, 1 - b)
            above = s * select(low[j] < 0, 1 - a, a) + (1 - s) * select(high[j] < 0, 1 - b, b)
            p = select(below < above, below, above)
            low[j], high[j] = p, select(p > _LEAST_TAIL, select(below < above, 1.0, -1.0), math.nan)
        for j in range(size):
            low_tail[j] = log(low[j])
        for j in range(size):
            high_tail[j] = lower_quantile(low_tail[j])
        for j in range(size):
            out[j] = high[j] * _polished(high_tail[j], low[j])
