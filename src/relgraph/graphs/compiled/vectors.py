"""A vector of floats that numba kernels hold in registers, with arithmetic on all its lanes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

# The features that numba compiles for, and keys its cache on.
WIDTH = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 32
"""Four of the CPU's registers, so that a few vectors fit in them all."""
_CACHE_LINE = 64
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_ZEROS, _NO_BITS = ir.Constant(_FLOATS, None), ir.Constant(_INTEGERS, None)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"vector{WIDTH}")


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


VECTOR = _Vector()


@register_jitable
def aligned_floats(count: int) -> np.ndarray:
    """Room that starts on a cache line, so that no register's load crosses one."""
    room = np.empty(count + _CACHE_LINE, np.float32)
    return room[-np.int64(room.ctypes.data) % _CACHE_LINE // room.itemsize :][:count]


def _pointer(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """From a contiguous array, at an index into its flat form."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args[0], *args), align=4)

    return VECTOR(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature.args[0], *args[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.int64, VECTOR), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_ZEROS, args[0], ir.Constant(ir.IntType(32), 0))
        return builder.shuffle_vector(first, _ZEROS, _NO_BITS)

    return VECTOR(types.float32), generate


@intrinsic
def if_negative(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """By the sign bit, which saves a comparison."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_negative = builder.icmp_signed("<", builder.bitcast(args[0], _INTEGERS), _NO_BITS)
        return builder.select(is_negative, *args[1:])

    return VECTOR(VECTOR, VECTOR, VECTOR), generate


@intrinsic
def split_by_sign(_: Any, values: Any) -> Any:
    """The positive and the negative part. As integers, they leave the multipliers free."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTEGERS)
        parts = (
            builder.select(builder.icmp_signed(op, bits, _NO_BITS), bits, _NO_BITS) for op in "><"
        )
        floats = [builder.bitcast(part, _FLOATS) for part in parts]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(VECTOR, 2)(VECTOR), generate


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    return VECTOR(VECTOR, VECTOR), lambda context, builder, signature, args: builder.select(
        builder.fcmp_ordered(">", *args), *args
    )


@intrinsic
def total(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.Constant(ir.FloatType(), 0), *args], fastmath=["reassoc"])

    return types.float32(VECTOR), generate


@intrinsic
def bits_above(_: Any, values: Any, bounds: Any) -> Any:
    """Bit j tells whether lane j is above its bound."""
    return types.uint64(VECTOR, VECTOR), lambda context, builder, signature, args: _as_bits(
        builder, builder.fcmp_ordered(">", *args)
    )


@intrinsic
def nonzero_bits(_: Any, values: Any) -> Any:
    """NaN counts, so that it is passed on."""
    return types.uint64(VECTOR), lambda context, builder, signature, args: _as_bits(
        builder, builder.fcmp_unordered("!=", args[0], _ZEROS)
    )


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(*args)


def _as_bits(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(lanes, ir.IntType(WIDTH)), ir.IntType(64))


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def lanewise(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # A product and a sum may be fused.
        return getattr(builder, instruction)(*args, flags=["contract"])

    type_callable(operation)(lambda _: lambda a, b: VECTOR if a == b == VECTOR else None)
    lower_builtin(operation, VECTOR, VECTOR)(lanewise)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
