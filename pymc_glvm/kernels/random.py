"""Random numbers that vectorise: each is a hash of a key and a counter (SplitMix64).

Keys come from a NumPy generator. A draw depends only on its key and its place, so results do not
depend on how work is shared among threads.
"""

import math

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.jit import inner, scalar
from pymc_glvm.kernels.special import erfcx_of_abs, exp, log, lower_quantile, select

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_ROOT_HALF = math.sqrt(0.5)


def new_key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


@scalar
def random_bits(key: int, counter: int) -> int:
    """52 random bits."""
    x = np.uint64(key) + np.uint64(counter) * _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * _FIRST
    x = (x ^ (x >> np.uint64(27))) * _SECOND
    return np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(12))  # type: ignore[return-value]


@scalar
def uniform(key: int, counter: int) -> float:
    """Strictly between 0 and 1."""
    return (random_bits(key, counter) + 0.5) * 2.0**-52


@scalar
def normal_quantile(p: float) -> float:
    x = lower_quantile(log(select(p > 0.5, 1.0 - p, p)))
    return select(p > 0.5, -x, x)


@inner
def fill_normal(target: Floats, key: int, counter: int, size: int) -> None:
    for j in range(size):
        target[j] = normal_quantile(uniform(key, counter + j))


@scalar
def _scaled_cdf(x: float, log_scale: float) -> float:
    """The normal CDF over exp(log_scale)."""
    tail = 0.5 * erfcx_of_abs(x * _ROOT_HALF) * exp(-0.5 * x * x - log_scale)
    return select(x < 0.0, tail, 1.0 - tail)


@scalar
def _invert(scaled_p: float, log_scale: float) -> float:
    high = (log_scale == 0.0) & (scaled_p > 0.5)
    x = lower_quantile(log_scale + log(select(high, max(1.0 - scaled_p, 1e-17), scaled_p)))
    return select(high, -x, x)


@scalar
def normal_below(high: float, u: float) -> float:
    """The `u` quantile of a standard normal truncated from above. Rescaling the CDF keeps it
    exact far in the tail, and inversion, unlike rejection, has no branches."""
    log_scale = select(high < 0.0, -0.5 * high * high, 0.0)
    return _invert(u * _scaled_cdf(high, log_scale), log_scale)


@scalar
def normal_between(low: float, high: float, u: float) -> float:
    """A standard normal truncated to an interval, by inversion at `u`."""
    mirror = low + high > 0.0
    a, b = select(mirror, -high, low), select(mirror, -low, high)
    log_scale = select(b < 0.0, -0.5 * b * b, 0.0)
    below = _scaled_cdf(a, log_scale)
    x = _invert(below + u * (_scaled_cdf(b, log_scale) - below), log_scale)
    return select(mirror, -x, x)
