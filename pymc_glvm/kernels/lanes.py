"""Eight numbers at a time, for short loops in which the compiler's own checks would cost more
than the work. LLVM splits them to suit the processor."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from pymc_glvm.arrays import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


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


@intrinsic
def plus(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, _, pair: builder.fadd(*pair)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *pair), *pair)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def is_zero(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        others = builder.fcmp_unordered("!=", arguments[0], _VECTOR([0.0] * LANES))
        return builder.icmp_unsigned(
            "==", builder.bitcast(others, bits := ir.IntType(LANES)), bits(0)
        )

    return types.boolean(_lanes), generate


def aligned_empty(size: int) -> Floats:
    """Starting on a cache line, so that no lanes straddle two."""
    spare = np.empty(size + LANES)
    return spare[-spare.__array_interface__["data"][0] // 8 % LANES :][:size]
