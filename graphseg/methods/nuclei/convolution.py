"""The convolution layer of a U-Net and its gradients, on one register-blocked matrix product.

Arrays are ``(*shape, channels)`` float32 with a border of zeros one pixel wide. Flattened, the
pixels under one row of a kernel then lie side by side, so nothing is copied.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.parallel import each, spans

Floats = NDArray[np.float32]

# A block of the product. Its sums fill twelve of the sixteen registers that AVX2 has.
ROWS, LANES = 6, 16


def convolve(source: Floats, kernel: Floats, bias: Floats, floor: float = -np.inf) -> Floats:
    """Give ``max(kernel ⋆ source + bias, floor)``, with a border of zeros like the source's.

    ``kernel`` is ``(*sides, inputs, outputs)``. Its sides are 1 or 3, and its outputs are a
    multiple of `LANES`. A floor of 0 is the ReLU.
    """
    out = np.empty((*source.shape[:-1], kernel.shape[-1]), np.float32)
    first, last, jumps = _layout(source, kernel)
    arrays = source.ravel(), source.shape[-1], jumps, kernel.ravel(), bias, out.ravel()
    each(
        lambda span: _convolve(*arrays, floor, first + span.start, first + span.stop),
        spans(last - first, least=4096),
    )
    for axis in range(out.ndim - 1):
        np.moveaxis(out, axis, 0)[[0, -1]] = 0
    return out


def source_gradient(gradient: Floats, kernel: Floats) -> Floats:
    """Carry a loss's gradient back from the output of `convolve` to its source."""
    mirrored = np.flip(kernel, tuple(range(kernel.ndim - 2))).swapaxes(-1, -2)
    return convolve(gradient, mirrored, np.zeros(kernel.shape[-2], np.float32))


def kernel_gradient(gradient: Floats, kernel: Floats, source: Floats) -> Floats:
    """Carry a loss's gradient back from the output of `convolve` to its kernel."""
    first, last, jumps = _layout(source, kernel)
    out = np.empty(kernel.shape, np.float32)
    sides = source.ravel(), source.shape[-1], jumps, gradient.ravel(), kernel.shape[-1]
    _correlate(*sides, out.ravel(), first, last)
    return out


def _layout(source: Floats, kernel: Floats) -> tuple[int, int, NDArray[np.int64]]:
    """Give the range of the flat pixels inside the border, and the jump to each kernel row."""
    shape, half = source.shape[:-1], kernel.shape[0] // 2
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    rows = product(range(-half, half + 1), repeat=len(shape) - 1)
    first = int(strides.sum())
    return first, math.prod(shape) - first, np.array([(*row, -half) for row in rows]) @ strides


_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("ConvolutionVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_VECTOR_TYPE = _VectorType()
_instruction: Any = intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_instruction
def _load(_: Any, array: Any, index: Any) -> Any:
    """Give ``array[index : index + LANES]``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _VECTOR_TYPE(array, types.intp), emit


@_instruction
def _store(_: Any, array: Any, index: Any, vector: Any, floor: Any) -> Any:
    """Write ``maximum(vector, floor)`` to where `_load` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, least = _address(context, builder, array, *values[:2]), _splat(builder, values[3])
        raised = builder.select(builder.fcmp_ordered(">", values[2], least), values[2], least)
        builder.store(raised, builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.none(array, types.intp, _VECTOR_TYPE, types.float32), emit


@_instruction
def _multiply_add(_: Any, array: Any, index: Any, vector: Any, total: Any) -> Any:
    """Give ``array[index] * vector + total``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = _splat(builder, builder.load(_address(context, builder, array, *values[:2])))
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(fused, [factor, *values[2:]])

    return _VECTOR_TYPE(array, types.intp, _VECTOR_TYPE, _VECTOR_TYPE), emit


@lean_inline
def _add_product(sums: Any, left: Any, right: Any, length: int) -> Any:
    """Add the product of a ``(ROWS, length)`` and a ``(length, LANES)`` matrix to the sums.

    ``left`` is (values, start, row stride, column stride), and ``right`` (values, start, stride).
    """
    (values, at, row, step), (vectors, place, stride) = left, right
    a, b, c, d, e, f = sums
    for _ in range(length):
        vector = _load(vectors, place)
        a = _multiply_add(values, at, vector, a)
        b = _multiply_add(values, at + row, vector, b)
        c = _multiply_add(values, at + 2 * row, vector, c)
        d = _multiply_add(values, at + 3 * row, vector, d)
        e = _multiply_add(values, at + 4 * row, vector, e)
        f = _multiply_add(values, at + 5 * row, vector, f)
        at, place = at + step, place + stride
    return a, b, c, d, e, f


@lean_kernel
def _convolve(
    source: Floats,
    n_in: int,
    jumps: NDArray[np.int64],
    kernel: Floats,
    bias: Floats,
    out: Floats,
    floor: float,
    first: int,
    last: int,
) -> None:
    n_out = len(bias)
    run = len(kernel) // (len(jumps) * n_out)
    for start in range(first, last, ROWS):
        pixel = min(start, last - ROWS)
        for lane in range(0, n_out, LANES):
            s = _load(bias, lane)
            sums = s, s, s, s, s, s
            for row in range(len(jumps)):
                left = source, (pixel + jumps[row]) * n_in, n_in, 1
                sums = _add_product(sums, left, (kernel, row * run * n_out + lane, n_out), run)
            for i in range(ROWS):
                _store(out, (pixel + i) * n_out + lane, sums[i], floor)


@lean_kernel
def _correlate(
    source: Floats,
    n_in: int,
    jumps: NDArray[np.int64],
    gradient: Floats,
    n_out: int,
    out: Floats,
    first: int,
    last: int,
) -> None:
    run = len(out) // (len(jumps) * n_out)
    s = _load(gradient, 0)  # The border, and so zeros.
    for row in range(len(jumps)):
        for start in range(0, run, ROWS):
            tap = min(start, run - ROWS)
            for lane in range(0, n_out, LANES):
                left = source, (first + jumps[row]) * n_in + tap, 1, n_in
                right = gradient, first * n_out + lane, n_out
                sums = _add_product((s, s, s, s, s, s), left, right, last - first)
                for i in range(ROWS):
                    _store(out, (row * run + tap + i) * n_out + lane, sums[i], -np.inf)
