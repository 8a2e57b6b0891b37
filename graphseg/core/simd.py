"""SIMD vectors of floats, so that a kernel written for one number also works on sixteen at once.

Wrap an array in `Vectors`, and call `as_vectors` on it in a kernel. Each entry that is read or
written there is then a vector: that entry and the next fifteen in memory. `packed` does the same
for rows that are cut into vectors of any width. Arithmetic, ``abs`` and the functions here take
vectors and plain floats alike. Numba's own vectoriser sees one loop at a time, and gains nothing on
loops as short as a row of labels.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

from .jit import Int

WIDTH = 16

# In a kernel: a float, or a vector of them.
Lanes: TypeAlias = Any

_CACHE_LINE = 64
# By the bits of a float: those of its fraction, the degree of exp's series, and its least argument.
_EXP = {32: (23, 5, -50.0), 64: (52, 12, -600.0)}


class Vectors(NamedTuple):
    """An array whose entries are the first lanes of vectors. Memory must hold the other lanes."""

    array: NDArray[Any]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Give zeros that begin at the start of a cache line, where vectors are read soonest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def packed(rows: NDArray[Any], width: int) -> NDArray[Any]:
    """View C-ordered rows as rows of vectors. A kernel is compiled anew for each ``width``."""
    return np.ndarray((len(rows), rows.shape[1] // width), _record(rows.dtype, width), rows)


@cache
def _record(lane: np.dtype[Any], width: int) -> np.dtype[Any]:
    return np.dtype([("lanes", lane, (width,))])


class _Vector(types.Type):
    def __init__(self, lane: Any, width: int) -> None:
        self.lane, self.width = lane, width
        super().__init__(f"Vector({lane}, {width})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Number) else None


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.lane).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.width))


@lower_cast(types.Number, _Vector)
def _broadcast(context: Any, builder: Any, number: Any, vector: _Vector, value: Any) -> Any:
    lane, blank = context.cast(builder, value, number, vector.lane), context.get_value_type(vector)
    first = builder.insert_element(blank(None), lane, _index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.width)(None))


def _index(lane: int) -> Any:
    return ir.IntType(32)(lane)


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for kernels from one that gives its signature and emits its code."""
    return intrinsic(define)


def _array_of(vector: Any, ndim: int) -> Any:
    # Entries are found by their strides, since they may overlap, or LLVM may pad them.
    return types.Array(vector, ndim, "A", aligned=False)


@_instruction
def as_vectors(_: Any, value: Any) -> Any:
    """Give `Vectors` or `packed` rows as an array of vectors, inside named tuples too.

    All else stays as it is.
    """

    def retyped(old: Any) -> Any:
        if isinstance(old, types.Array) and isinstance(old.dtype, types.Record):
            lanes: Any = old.dtype.typeof("lanes")
            return _array_of(_Vector(lanes.dtype, lanes.nitems), old.ndim)
        if not issubclass(type(old), types.BaseNamedTuple):
            return old
        if old.instance_class is Vectors:
            return _array_of(_Vector(old[0].dtype, WIDTH), old[0].ndim)
        return types.BaseTuple.from_types(list(map(retyped, old)), old.instance_class)

    def converted(context: Any, builder: Any, old: Any, held: Any) -> Any:
        if (new := retyped(old)) == old:
            return held
        if not isinstance(new, types.Array):
            fields = zip(old, cgutils.unpack_tuple(builder, held), strict=True)
            return context.make_tuple(
                builder, new, [converted(context, builder, *f) for f in fields]
            )
        if not isinstance(old, types.Array):
            old, held = old[0], builder.extract_value(held, 0)
        source = context.make_array(old)(context, builder, held)
        array = context.make_array(new)(context, builder)
        array.data = builder.bitcast(source.data, array.data.type)
        array.nitems, array.shape, array.strides = source.nitems, source.shape, source.strides
        return array._getvalue()

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        answer = converted(context, builder, value, values[0])
        return imputils.impl_ret_borrowed(context, builder, signature.return_type, answer)

    return retyped(value)(value), emit


@_instruction
def lane_count(_: Any, array: Any) -> Any:
    """Give the number of lanes in an array's entries: 1 if they are plain."""
    count = array.dtype.width if isinstance(array.dtype, _Vector) else 1
    return types.uint64(array), lambda context, *_: context.get_constant(types.uint64, count)


@_instruction
def take(_: Any, row: Any, at: Any) -> Any:
    """Give ``row[int(at)]`` in each lane, from a plain array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(row)(context, builder, values[0])

        lane_type = at.lane if isinstance(at, _Vector) else at

        def entry(place: Any) -> Any:
            index = context.cast(builder, place, lane_type, types.intp)
            found = builder.load(cgutils.get_item_pointer(context, builder, row, array, [index]))
            return context.cast(builder, found, row.dtype, lane_type)

        if not isinstance(at, _Vector):
            return entry(values[1])
        taken = values[1]
        for lane in map(_index, range(at.width)):
            found = entry(builder.extract_element(values[1], lane))
            taken = builder.insert_element(taken, found, lane)
        return taken

    return at(row, at), emit


@_instruction
def streamed(_: Any, row: Any, index: Any, ahead: Any) -> Any:
    """Give ``row[index]``. If it is a vector, also prefetch the one ``ahead`` lanes further on.

    A row of vectors lies on more pages than the processor follows by itself.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(row)(context, builder, values[0])
        entry = cgutils.get_item_pointer(context, builder, row, array, [values[1]])
        size = row.dtype.lane.bitwidth // 8 if isinstance(row.dtype, _Vector) else 0
        for line in range(0, size * WIDTH, _CACHE_LINE):
            offset = builder.add(builder.mul(values[2], values[2].type(size)), values[2].type(line))
            address = builder.gep(builder.bitcast(entry, cgutils.voidptr_t), [offset])
            arguments = [address, *map(_index, (0, 2, 1))]  # To read, into the second cache.
            kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
            prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(prefetch, arguments)
        return builder.load(entry, align=1)

    return row.dtype(row, types.intp, types.intp), emit


def _define(function: Any, emit: Callable[..., Any], for_floats: bool = False) -> None:
    """Let kernels call a function on vectors. Plain numbers among its arguments fill all lanes."""

    @wraps(function)
    def typer(*arguments: Any) -> Any:
        vectors = [each for each in arguments if isinstance(each, _Vector)]
        common = vectors[0] if vectors else types.float64
        return common(*[common] * len(arguments)) if vectors or for_floats else None

    type_callable(function)(lambda _: typer)
    for common in (_Vector, types.float64)[: 1 + for_floats]:
        lower = lower_builtin(function, common, types.VarArg(common))
        lower(lambda _, builder, __, values: emit(builder, *values))


def _lanewise(emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """Compile a function by ``emit``. Its body says what that does in each lane."""

    def decorate(function: Any) -> Any:
        _define(function, emit, for_floats=True)
        return function

    return decorate


def _lane_of(value: Any) -> Any:
    return value.type.element if isinstance(value.type, ir.VectorType) else value.type


def _constant(like: Any, number: float) -> Any:
    return like(number if not isinstance(like, ir.VectorType) else [number] * like.count)


def _declared(builder: Any, name: str, like: Any, answer: Any, values: Any) -> Any:
    """Give one of LLVM's own functions, for arguments of the same type as ``like``."""
    lane = _lane_of(like)
    suffix = (
        lane.intrinsic_name if like.type == lane else f"v{like.type.count}{lane.intrinsic_name}"
    )
    signature = ir.FunctionType(answer, [value.type for value in values])
    return cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")


def _call(name: str) -> Callable[..., Any]:
    return lambda builder, *values: builder.call(
        _declared(builder, name, values[0], values[0].type, values), values
    )


def _select(comparison: str) -> Callable[..., Any]:
    """Give the emitter that compares two values, and picks one of two more; or else of those."""

    def emit(builder: Any, a: Any, b: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), *(choices or (a, b)))

    return emit


def _emit_exp(builder: Any, x: Any) -> Any:
    """Take out a whole power of two, which is added to the exponent of the rest's Taylor series."""
    bits = 32 if _lane_of(x) == ir.FloatType() else 64
    (fraction, degree, least), fused, real = _EXP[bits], _call("fmuladd"), x.type
    whole = ir.IntType(bits) if real == _lane_of(x) else ir.VectorType(ir.IntType(bits), real.count)
    power = _call("rint")(builder, builder.fmul(x, _constant(real, 1 / math.log(2))))
    rest, series = fused(builder, power, _constant(real, -math.log(2)), x), None
    for order in range(degree, -1, -1):
        term = _constant(real, 1 / math.factorial(order))
        series = term if series is None else fused(builder, series, rest, term)
    low_bits = builder.bitcast(builder.fadd(power, _constant(real, 1.5 * 2**fraction)), whole)
    exponent = builder.shl(low_bits, _constant(whole, fraction))
    scaled = builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), real)
    return _select(">")(builder, x, _constant(real, least), scaled, _constant(real, 0))


@_lanewise(_select("<"))
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Give the smaller number."""
    return a if a < b else b


@_lanewise(_select(">"))
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Give the larger number."""
    return a if a > b else b


@_lanewise(_select("<"))
def where_less(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Choose without a branch."""
    return then if a < b else otherwise


@_lanewise(_select("=="))
def where_equal(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Choose without a branch."""
    return then if a == b else otherwise


@_lanewise(_emit_exp)
def exp(x: Lanes) -> Lanes:
    """Give ``e**x`` for ``x ≤ 0``. Powers whose products could be subnormal, and slow, are 0."""
    return math.exp(x)


@_lanewise(_call("log"))
def log(x: Lanes) -> Lanes:
    """Give the natural logarithm."""
    return math.log(x)


def _across_lanes(name: str, *start: float) -> Callable[[Lanes], Int]:
    @_instruction
    def reduction(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if not isinstance(lanes, _Vector):
                return values[0]
            lane = _lane_of(values[0])
            arguments = [*map(lane, start), *values]
            reduce = _declared(builder, f"vector.reduce.{name}", values[0], lane, arguments)
            return builder.call(reduce, arguments, fastmath=["reassoc", "nnan", "nsz"])

        return (lanes.lane if isinstance(lanes, _Vector) else lanes)(lanes), emit

    return reduction


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, flags=["contract"])


lane_sum, lane_max = _across_lanes("fadd", -0.0), _across_lanes("fmax")

for _symbol, _name in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define(getattr(operator, _symbol), _arithmetic(_name))
    _define(getattr(operator, f"i{_symbol}"), _arithmetic(_name))
_define(operator.neg, _arithmetic("fneg"))
_define(abs, _call("fabs"))
