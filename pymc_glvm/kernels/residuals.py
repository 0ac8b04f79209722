"""Quantile residuals of categories and of Poisson counts, without the log scale.

Two kernels turn each `share` of `Position.normal_score` into a tail: the probability below the
point, or minus that above it. The smaller of the two keeps its precision however small it is.
Each stage is a loop of its own, so that the processor overlaps cells.
"""

import math

import numpy as np
from scipy.special import erfinv

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.jit import kernel, scalar
from pymc_glvm.kernels.special import (
    erfcx_of_abs,
    exp,
    gammaln,
    interpolant,
    log,
    lower_quantile,
    select,
)

_ROOT_HALF = math.sqrt(0.5)
_LEAST_TAIL = 1e-250
_CENTRAL = 6.0
"""Up to this value of -log(4 p (1 - p)), which p = 0.0006 has, one polynomial gives quantiles."""
_LARGEST_COUNT = 500.0
"""Beyond it the series is long, and the mass loses digits."""
_SIDE_BY_SIDE = 64
"""So many cells' series run until the last has converged."""

_central_ratio = interpolant(
    lambda w: erfinv(u := np.sqrt(-np.expm1(-w))) / (u * _ROOT_HALF), 0, _CENTRAL, 21
)


@scalar
def _logistic_tail(x: float) -> float:
    small = exp(-abs(x))
    return small / (1.0 + small)


@scalar
def _normal_tail(x: float) -> float:
    return 0.5 * erfcx_of_abs(x * _ROOT_HALF) * exp(-0.5 * x * x)


@scalar
def _far_quantile(p: float) -> float:
    """A Newton step takes the approximation to full precision."""
    x = lower_quantile(log(p))
    ratio = 0.5 * erfcx_of_abs(x * _ROOT_HALF) - p * exp(0.5 * x * x)
    return x - math.sqrt(2 * math.pi) * ratio


@kernel
def interval_tails(
    y: Floats,
    mu: Floats,
    log_sigma: Floats,
    edges: Floats,
    is_normal: bool,
    share: Floats,
    work: Floats,
) -> None:
    """`edges` are the cuts between infinite ends. The noise is normal or logistic, and an empty
    `log_sigma` stands for zeros. `work` has four rows of scratch memory."""
    low, high, low_tail, high_tail = work[0], work[1], work[2], work[3]
    is_binary = len(edges) == 3
    for first in range(0, len(y), len(low)):
        size = min(len(low), len(y) - first)
        codes, centre, scale, own = y[first:], mu[first:], log_sigma[first:], share[first:]
        for j in range(size):
            code = min(np.uint64(np.int64(codes[j])), np.uint64(len(edges) - 2))
            low[j], high[j] = edges[code] - centre[j], edges[code + np.uint64(1)] - centre[j]
        for j in range(size if len(log_sigma) else 0):
            precision = exp(-scale[j])
            low[j], high[j] = low[j] * precision, high[j] * precision
        if is_binary:  # One end is infinite, so the other's tail is all that is needed.
            for j in range(size):
                high_tail[j] = select(codes[j] > 0, low[j], high[j])
        for row in range(1 if is_binary else 2):
            cut, tail = high_tail if is_binary else work[row], work[2 + row]
            if is_normal:
                for j in range(size):
                    tail[j] = select(abs(cut[j]) == math.inf, 0.0, _normal_tail(cut[j]))
            else:
                for j in range(size):
                    tail[j] = _logistic_tail(cut[j])
        for j in range(size if is_binary else 0):
            both = low_tail[j]
            low_tail[j], high_tail[j] = codes[j] * both, (1 - codes[j]) * both
        for j in range(size):
            # Both are sums of positive terms.
            a, b, s = low_tail[j], high_tail[j], own[j]
            below = s * select(low[j] < 0, a, 1 - a) + (1 - s) * select(high[j] < 0, b, 1 - b)
            above = s * select(low[j] < 0, 1 - a, a) + (1 - s) * select(high[j] < 0, 1 - b, b)
            own[j] = select(below < above, below, -above)


@kernel
def poisson_tails(y: Floats, mu: Floats, share: Floats, work: Floats) -> None:
    """Sums the masses from `y` away from the mean. `work` has four rows of scratch memory."""
    rates, signs, terms, totals = work[0], work[1], work[2], work[3]
    for first in range(0, len(y), _SIDE_BY_SIDE):
        size = min(_SIDE_BY_SIDE, len(y) - first)
        counts, logs, own = y[first:], mu[first:], share[first:]
        for j in range(size):
            rates[j] = exp(logs[j])
            is_below = (counts[j] + 1 <= rates[j]) | ((counts[j] == 0) & (own[j] > 0.5))
            signs[j], totals[j] = select(is_below, 1.0, -1.0), select(is_below, 1 - own[j], own[j])
            terms[j] = select(counts[j] < _LARGEST_COUNT, 1.0, math.nan)
        step, is_short = 0.0, True
        while is_short:
            is_short = False
            for j in range(size):
                top = select(signs[j] > 0, counts[j] - step, rates[j])
                terms[j] *= top / select(signs[j] > 0, rates[j], counts[j] + step + 1)
                totals[j] += terms[j]
                is_short |= terms[j] > 1e-17 * totals[j]
            step += 1
        for j in range(size):
            mass = exp(counts[j] * logs[j] - rates[j] - gammaln(counts[j] + 1))
            own[j] = signs[j] * mass * totals[j]


@kernel
def scores_of_tails(tails: Floats, scores: Floats, work: Floats) -> None:
    """NaN marks a tail that only the log scale can hold. `work` is a row of scratch memory."""
    for first in range(0, len(tails), len(work)):
        size, own, out = min(len(work), len(tails) - first), tails[first:], scores[first:]
        for j in range(size):
            work[j] = -log(4 * abs(own[j]) * (1 - abs(own[j])))
        for j in range(size):
            out[j] = (2 * own[j] - select(own[j] > 0, 1.0, -1.0)) * _central_ratio(work[j])
        for j in range(size):
            if not work[j] < _CENTRAL:
                x = _far_quantile(abs(own[j])) if abs(own[j]) > _LEAST_TAIL else math.nan
                out[j] = x if own[j] > 0 else -x
