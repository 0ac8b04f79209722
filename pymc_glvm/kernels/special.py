"""Elementary and special functions that LLVM can vectorise.

Calls to the C library keep a loop scalar. These versions use only arithmetic and selects, so a
density's loop runs several cells at once. Their polynomials are interpolated from SciPy.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from pymc_glvm.kernels.jit import scalar


def _primitive(signature: Any, emit: Callable[..., Any]) -> Any:
    """A Numba function made of the LLVM instructions that `emit(builder, *arguments)` builds."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, context.get_value_type(signature.return_type), *arguments)

    if len(signature.args) == 1:
        return intrinsic(lambda typing, x: (signature, generate))
    return intrinsic(lambda typing, x, y, z: (signature, generate))


_F, _I = types.float64, types.int64
select = _primitive(_F(types.boolean, _F, _F), lambda b, _, *arguments: b.select(*arguments))
_bits = _primitive(_I(_F), lambda b, result, x: b.bitcast(x, result))
_from_bits = _primitive(_F(_I), lambda b, result, x: b.bitcast(x, result))


def interpolant(function: Callable[..., Any], low: float, high: float, degree: int) -> Any:
    """A Numba function for the Chebyshev interpolant of `function` on [low, high]."""
    series = Chebyshev.interpolate(function, degree, (low, high))
    offset, slope = series.mapparms()
    coefficients = Chebyshev(series.coef).convert(kind=Polynomial).coef

    def emit(builder: Any, real: Any, x: Any) -> Any:
        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        # Estrin's scheme: a tree has a far shorter dependency chain than Horner's rule.
        power = multiply_add(x, real(slope), real(offset))
        level = [real(c) for c in coefficients]
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            level = [multiply_add(b, power, a) for a, b in pairs] + level[len(level) & ~1 :]
            power = builder.fmul(power, power)
        return level[0]

    return _primitive(_F(_F), emit)


def scipy_capsule(name: str, arity: int) -> str | None:
    """What SciPy calls the C version of a special function that takes and gives doubles."""
    from scipy.special import cython_special

    wanted = f'"double ({"double, " * arity}int __pyx_skip_dispatch)"'
    for key, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", key) and wanted in repr(capsule):
            return str(key)
    return None


def from_scipy(name: str, arity: int) -> Any:
    """That function for Numba, with a trailing 0 as Cython wants. Linking by name and not by
    address lets the caller be cached on disk."""
    key = scipy_capsule(name, arity)
    address = get_cython_function_address("scipy.special.cython_special", key)
    binding.add_symbol(f"glvm_scipy_{name}", address)
    return types.ExternalFunction(f"glvm_scipy_{name}", _F(*[_F] * arity, types.intc))


def _erfcx_on_unit_interval(t: Any) -> Any:
    x = 4 / t - 4
    return (1 + 2 * x) * special.erfcx(x)


_exprel = interpolant(special.exprel, -0.35, 0.35, 11)
_atanh_ratio = interpolant(lambda s: np.arctanh(np.sqrt(s)) / np.sqrt(s), 0, 1 / 9, 9)
_erfcx_scaled = interpolant(_erfcx_on_unit_interval, 0, 1, 21)
_quantile_ratio = interpolant(lambda v: special.ndtri_exp(-0.5 * v**-4) * v * v, 0.03, 0.93, 23)

ROUNDER = 1.5 * 2.0**52  # Adding it leaves a number's nearest integer in the low bits.
_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # Few bits, so that its multiples are exact.
_LN2_LOW = -2.121944400546905827679e-4
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SHIFT = 8  # The asymptotic series below reach full precision from about here.


@scalar
def _exp_parts(x: float) -> tuple[float, float]:
    """A power of two s, and p such that exp(x) = s (1 + p)."""
    shifted = x * (1 / _LN2) + ROUNDER
    k = shifted - ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return _from_bits((_bits(shifted) + 1023) << 52), r * _exprel(r)


@scalar
def exp(x: float) -> float:
    s, p = _exp_parts(x)
    return select(x < -700.0, 0.0, select(x > 709.0, math.inf, s + s * p))


@scalar
def expm1(x: float) -> float:
    s, p = _exp_parts(x)
    return select(x < -700.0, -1.0, select(x > 709.0, math.inf, (s - 1.0) + s * p))


@scalar
def _log1p_near_zero(x: float) -> float:
    """log(1 + x) for x from -1/2 to 1."""
    s = x / (2.0 + x)
    return 2.0 * s * _atanh_ratio(s * s)


@scalar
def log(x: float) -> float:
    denormal = x < 1e-300
    bits = _bits(select(denormal, x * 2.0**100, x))
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = _from_bits(bits - (power << 52))
    value = (power - select(denormal, 100.0, 0.0)) * _LN2 + _log1p_near_zero(mantissa - 1.0)
    edge = select(x == 0.0, -math.inf, select(x > 0.0, math.inf, math.nan))
    return select((x > 0.0) & (x < math.inf), value, edge)


@scalar
def log1p(x: float) -> float:
    u = 1.0 + x
    return log(u) + select((u > 0.0) & (u < 2.0), (x - (u - 1.0)) / u, 0.0)


@scalar
def softplus(x: float) -> float:
    return select(x > 0.0, x, 0.0) + _log1p_near_zero(exp(-abs(x)))


@scalar
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return select(x > 0.0, 1.0, small) / (1.0 + small)


@scalar
def power(x: float, p: float) -> float:
    size = select(p == 0.0, 1.0, exp(p * log(abs(x))))
    parity = p - 2.0 * np.floor(0.5 * p)
    signed = select(parity == 0.0, size, select(parity == 1.0, -size, math.nan))
    return select(x < 0.0, signed, size)


@scalar
def sinh(x: float) -> float:
    t = expm1(abs(x))
    return math.copysign(0.5 * t * (1.0 + 1.0 / (t + 1.0)), x)


@scalar
def cosh(x: float) -> float:
    t = expm1(abs(x))
    return 0.5 * (t + 1.0 + 1.0 / (t + 1.0))


@scalar
def tanh(x: float) -> float:
    t = expm1(-2.0 * abs(x))
    return math.copysign(t / (t + 2.0), x)


@scalar
def arcsinh(x: float) -> float:
    a = abs(x)
    return math.copysign(log1p(a + select(a > 1e100, a, a * a / (1.0 + math.sqrt(1.0 + a * a)))), x)


@scalar
def erfcx_of_abs(x: float) -> float:
    return _erfcx_scaled(4.0 / (4.0 + abs(x))) / (1.0 + 2.0 * abs(x))


@scalar
def erfcx(x: float) -> float:
    return select(x < 0.0, 2.0 * exp(x * x) - erfcx_of_abs(x), erfcx_of_abs(x))


@scalar
def erfc(x: float) -> float:
    tail = erfcx_of_abs(x) * exp(-x * x)
    return select(x < 0.0, 2.0 - tail, tail)


@scalar
def lower_quantile(log_p: float) -> float:
    """The standard normal quantile of p <= 1/2, given log p, to about 1e-9."""
    t = math.sqrt(-2.0 * log_p)
    return t * _quantile_ratio(1.0 / math.sqrt(t))


@scalar
def gammaln(x: float) -> float:
    """For positive x, like the next two: Stirling's series after a step up by recurrence."""
    small = x < _SHIFT
    rising = x
    for k in range(1, _SHIFT):
        rising *= x + k
    w = select(small, x + _SHIFT, x)
    r = 1.0 / w
    s = r * r
    tail = 1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360 - s / 156)))
    series = 0.5 * math.log(2 * math.pi) + r * (1 / 12 - s * (1 / 360 - s * tail))
    return (w - 0.5) * log(w) - w + series - log(select(small, rising, 1.0))


@scalar
def digamma(x: float) -> float:
    steps = 0.0
    for k in range(_SHIFT):
        steps += 1.0 / (x + k)
    r = 1.0 / (x + _SHIFT)
    s = r * r
    tail = 1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760 - s / 12)))
    return log(x + _SHIFT) - 0.5 * r - s * (1 / 12 - s * (1 / 120 - s * tail)) - steps


@scalar
def trigamma(x: float) -> float:
    steps = 0.0
    for k in range(_SHIFT):
        step = 1.0 / (x + k)
        steps += step * step
    r = 1.0 / (x + _SHIFT)
    s = r * r
    tail = 1 / 42 - s * (1 / 30 - s * (5 / 66 - s * (691 / 2730 - s * (7 / 6))))
    return steps + r + 0.5 * s + r * s * (1 / 6 - s * (1 / 30 - s * tail))
