"""Vector operations for the numba kernels. LLVM lowers them to whatever the CPU has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SCAN_WIDTH = 64
LANES = 64


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [start])


def _load(builder: Any, address: Any, width: int) -> tuple[Any, Any]:
    pointer = builder.bitcast(address, ir.VectorType(ir.FloatType(), width).as_pointer())
    return pointer, builder.load(pointer, align=4)


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(ir.FloatType(), width), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.Constant(ir.IntType(32), 0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    )


@intrinsic
def passing_bits(
    _: Any, inputs: Any, at: Any, weights: Any, weight_at: Any, scale: Any, threshold: Any
) -> Any:
    """Bit j tells whether inputs[at + j] · weights[weight_at + j] · scale > threshold."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (
            _load(
                builder, _address(context, builder, signature.args[i], *args[i : i + 2]), SCAN_WIDTH
            )[1]
            for i in (0, 2)
        )
        values = builder.fmul(builder.fmul(first, second), _splat(builder, args[4], SCAN_WIDTH))
        passing = builder.fcmp_ordered(">", values, _splat(builder, args[5], SCAN_WIDTH))
        return builder.bitcast(passing, ir.IntType(SCAN_WIDTH))

    index, number = types.int64, types.float32
    return types.uint64(inputs, index, weights, index, number, number), generate


@intrinsic
def raise_lanes(_: Any, state: Any, to: Any, source: Any, factor: Any) -> Any:
    """state[to + j] = max(state[to + j], factor · state[source + j]) for each of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (pointer, old), (_, offered) = (
            _load(builder, _address(context, builder, signature.args[0], args[0], args[i]), LANES)
            for i in (1, 2)
        )
        new = builder.fmul(offered, _splat(builder, args[3], LANES))
        builder.store(
            builder.select(builder.fcmp_ordered(">", new, old), new, old), pointer, align=4
        )
        return context.get_dummy_value()

    return types.void(state, types.int64, types.int64, types.float32), generate


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(
        args[0]
    )
