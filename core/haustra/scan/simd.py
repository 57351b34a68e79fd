"""Vector instructions for Numba kernels, written as portable LLVM IR.

Numba widens bytes to 64 bits and cannot know the length of a row, so plain loops over short rows
stay scalar. A vector of fixed width becomes `vpsadbw` or `vpmaddwd` on x86. Nothing here checks
bounds: callers do.

Numba's cache does not notice edits to this file. Delete this package's `__pycache__` after one.
"""

from math import comb
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _is_bytes(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.uint8 and array.layout == "C"


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), arguments)


def _finite_difference(builder: Any, values: Any, order: int) -> Any:
    """Lanes past the last difference all read lane 0, and so cancel to zero."""
    width = values.type.count
    total = ir.Constant(values.type, None)
    for shift in range(order + 1):
        lanes = [*range(shift, width - order + shift), *[0] * order]
        shifted = builder.shuffle_vector(values, values, ir.VectorType(_INT, width)(lanes))
        weight = values.type([(-1) ** shift * comb(order, shift)] * width)
        total = builder.add(total, builder.mul(shifted, weight))
    return total


def _gap(
    typing_context: Any, a: Any, i: Any, b: Any, j: Any, width: Any, power: Any, order: Any
) -> Any:
    """gap(a, i, b, j, width, power, order): how far apart two runs of `width` bytes are.

    The runs start at flat offsets i and j of C-contiguous uint8 arrays. The result sums the
    absolute (power 1) or squared (power 2) finite differences of the given order of a − b.
    The last three arguments are compile-time constants.
    """
    constants = width, power, order
    if not all(isinstance(constant, types.IntegerLiteral) for constant in constants):
        return None
    if not (_is_bytes(a) and _is_bytes(b)):
        return None
    lanes, exponent, derivative = (constant.literal_value for constant in constants)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ints = ir.VectorType(_INT, lanes)
        # 16 bits halve the work, but x86 spots a plain sum of absolute differences only in 32.
        wide = ints if (exponent, derivative) == (1, 0) else ir.VectorType(_SHORT, lanes)

        def load(position: int) -> Any:
            array, offset = arguments[position : position + 2]
            address = _address(context, builder, signature.args[position], array, offset)
            pointer = builder.bitcast(address, ir.VectorType(_BYTE, lanes).as_pointer())
            return builder.zext(builder.load(pointer, align=1), wide)

        terms = _finite_difference(builder, builder.sub(load(0), load(2)), derivative)
        if exponent == 1:
            name = f"llvm.abs.v{lanes}{wide.element}"
            terms = _call(builder, name, wide, terms, cgutils.false_bit)
        terms = builder.sext(terms, ints)
        if exponent == 2:
            terms = builder.mul(terms, terms)
        return _call(builder, f"llvm.vector.reduce.add.v{lanes}i32", _INT, terms)

    return types.int32(a, types.intp, b, types.intp, *constants), generate


def _prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """prefetch(array, offset): start loading the cache line at a flat offset. It cannot fault."""
    if not _is_bytes(array):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args[0], *arguments)
        read, all_levels, data = _INT(0), _INT(3), _INT(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, all_levels, data)
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


gap: Any = intrinsic(prefer_literal=True)(_gap)
prefetch: Any = intrinsic(_prefetch)
