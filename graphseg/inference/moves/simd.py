"""A SIMD vector of 64 int16 lanes as a Numba type, and the arithmetic on it.

Numba vectorises one plain loop at a time. With this type a whole step stays in vector registers.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ...core.jit import Int

WIDTH = 64
LARGEST = 2**15 - 1
ONE = 2**16  # The fraction that `scaled` would take for the whole.

Vector: TypeAlias = Int

_VECTOR, _WIDE = (ir.VectorType(ir.IntType(bits), WIDTH) for bits in (16, 32))


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_VECTOR_TYPE = _VectorType()


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for kernels from one that gives its signature and emits its code."""
    return intrinsic(define)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@_instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """Read from an offset in the memory of a C-ordered int16 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=2)

    return _VECTOR_TYPE(array, types.intp), emit


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write to where `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=2)

    return types.none(array, types.intp, _VECTOR_TYPE), emit


@_instruction
def splat(_: Any, number: Any) -> Any:
    """Put the lowest 16 bits of a number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _WIDE(None))

    return _VECTOR_TYPE(types.int16), emit


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Begin to fetch an element of any C-ordered array into the cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, flag = _address(context, builder, array, *values), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # To read; keep it near; data.

    return types.none(array, types.intp), emit


def _selection(relation: str) -> Any:
    """Make a function that does as ``np.where(relation(a, b), then, otherwise)``."""

    @_instruction
    def where(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.select(builder.icmp_signed(relation, *values[:2]), *values[2:])

        return _VECTOR_TYPE(*[_VECTOR_TYPE] * 4), emit

    return where


where_less, where_equal = _selection("<"), _selection("==")


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @_instruction
    def operation(_: Any, a: Any, b: Any) -> Any:
        return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE), lambda _, builder, __, values: emit(
            builder, *values
        )

    return operation


@_binary
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Give the minimum in each lane."""
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@_binary
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Give the maximum in each lane."""
    return builder.select(builder.icmp_signed(">", a, b), a, b)


@_binary
def scaled(builder: Any, a: Any, fraction: Any) -> Any:
    """Give ``a * fraction // ONE``, with both read as unsigned."""
    product = builder.mul(builder.zext(a, _WIDE), builder.zext(fraction, _WIDE))
    return builder.trunc(builder.lshr(product, _WIDE([16] * WIDTH)), _VECTOR)


def _define(symbol: Any, instruction: str) -> None:
    """Let an operator emit its instruction in place, which compiles sooner than an overload."""

    @type_callable(symbol)
    def typer(_: Any) -> Any:
        return lambda a, b: _VECTOR_TYPE if a == b == _VECTOR_TYPE else None

    lower_builtin(symbol, _VECTOR_TYPE, _VECTOR_TYPE)(
        lambda _, builder, __, values: getattr(builder, instruction)(*values)
    )


_define(operator.add, "add")
_define(operator.sub, "sub")
