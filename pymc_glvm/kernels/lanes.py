"""Eight numbers at a time, for short loops in which the compiler's own checks would cost more
than the work. LLVM splits them to suit the processor."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.polynomial import Chebyshev, Polynomial

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.special import ROUNDER

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_EXP2 = Chebyshev.interpolate(np.exp2, 9, (-0.5, 0.5)).convert(kind=Polynomial).coef


class _Lanes(types.Type):
    pass


_lanes = _Lanes("pymc_glvm.lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_pointer(context, builder, *call), align=8, typ=_VECTOR)

    return _lanes(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.int64, _lanes), generate


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a Numba function of one that emits LLVM instructions."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *values)

        typed = result(*arguments), generate
        return intrinsic((lambda _, a: typed) if len(arguments) == 1 else lambda _, a, b: typed)

    return decorate


def _shuffled(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), LANES)(order))


def _copies(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * LANES)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduced(combine: Callable[..., Any], builder: Any, value: Any) -> Any:
    for half in 4, 2, 1:
        value = combine(builder, value, _shuffled(builder, value, [k ^ half for k in range(LANES)]))
    return builder.extract_element(value, ir.IntType(32)(0))


_binary = _operation(_lanes, _lanes, _lanes)
plus, times, over = map(_binary, (ir.IRBuilder.fadd, ir.IRBuilder.fmul, ir.IRBuilder.fdiv))
larger = _binary(_larger)
copies = _operation(_lanes, types.float64)(_copies)
total = _operation(types.float64, _lanes)(partial(_reduced, ir.IRBuilder.fadd))
largest = _operation(types.float64, _lanes)(partial(_reduced, _larger))


@_binary
def above(builder: Any, value: Any, least: Any) -> Any:
    """With zeros where it is not above."""
    return builder.select(builder.fcmp_ordered(">", value, least), value, _VECTOR(0.0))


@_operation(_lanes, _lanes, types.int64)
def leading(builder: Any, value: Any, count: Any) -> Any:
    """With zeros after the first `count`."""
    limit = _copies(builder, builder.sitofp(count, ir.DoubleType()))
    is_kept = builder.fcmp_ordered("<", _VECTOR([float(k) for k in range(LANES)]), limit)
    return builder.select(is_kept, value, _VECTOR(0.0))


@_operation(types.boolean, _lanes)
def is_zero(builder: Any, value: Any) -> Any:
    others, bits = builder.fcmp_unordered("!=", value, _VECTOR(0.0)), ir.IntType(LANES)
    return builder.icmp_unsigned("==", builder.bitcast(others, bits), bits(0))


@_binary
def relative_exp(builder: Any, value: Any, peak: Any) -> Any:
    """exp(value - peak) for values up to the peak, to 13 digits, and about 1e-300 where that is
    smaller. Knowing so much, it takes under half the time of `special.exp`."""

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    x, integers = builder.fsub(value, peak), ir.VectorType(ir.IntType(64), LANES)
    x, scale = _larger(builder, x, _VECTOR(-690.0)), _VECTOR(1 / math.log(2))
    rounded = multiply_add(x, scale, _VECTOR(ROUNDER))
    # Numba lets an instruction without flags be reordered, which would undo the rounding.
    rest = multiply_add(x, scale, builder.fsub(_VECTOR(ROUNDER), rounded, flags=["contract"]))
    power = reduce(lambda a, c: multiply_add(a, rest, c), map(_VECTOR, _EXP2[::-1].tolist()))
    exponent = builder.shl(builder.bitcast(rounded, integers), integers(52))
    return builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), _VECTOR)


def aligned_empty(size: int) -> Floats:
    """Starting on a cache line, so that no lanes straddle two."""
    spare = np.empty(size + LANES)
    return spare[-spare.__array_interface__["data"][0] // 8 % LANES :][:size]


def aligned_zeros(size: int) -> Floats:
    zeros = aligned_empty(size)
    zeros.fill(0.0)
    return zeros
