"""The convolution layer of a U-Net and its gradients, on one register-blocked matrix product.

Arrays are ``(*shape, channels)`` float32 with a border of zeros one pixel wide. Flattened, the
pixels under one row of a kernel then lie side by side, so nothing is copied.
"""

import math
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.parallel import each, spans
from ...core.simd import WIDTH, Vectors, as_vectors, maximum

Floats = NDArray[np.float32]

# A block of the product. Its sums fill twelve of the sixteen registers that AVX2 has.
ROWS, LANES = 6, WIDTH


def convolve(source: Floats, kernel: Floats, bias: Floats, floor: float = -np.inf) -> Floats:
    """Give ``max(kernel ⋆ source + bias, floor)``, with a border of zeros like the source's.

    ``kernel`` is ``(*sides, inputs, outputs)``. Its sides are 1 or 3, and its outputs are a
    multiple of `LANES`. A floor of 0 is the ReLU.
    """
    out = np.empty((*source.shape[:-1], kernel.shape[-1]), np.float32)
    first, last, jumps = _layout(source.shape[:-1], len(kernel))
    arrays = source.ravel(), source.shape[-1], jumps, kernel.ravel(), bias, out.ravel()
    each(
        lambda span: _convolve(*arrays, floor, first + span.start, first + span.stop),
        spans(last - first, least=4096),
    )
    for axis in range(out.ndim - 1):
        out.swapaxes(0, axis)[:: out.shape[axis] - 1] = 0
    return out


def source_gradient(gradient: Floats, kernel: Floats) -> Floats:
    """Carry a loss's gradient back from the output of `convolve` to its source."""
    mirrored = np.flip(kernel, tuple(range(kernel.ndim - 2))).swapaxes(-1, -2)
    return convolve(gradient, mirrored, np.zeros(kernel.shape[-2], np.float32))


def kernel_gradient(gradient: Floats, kernel: Floats, source: Floats) -> Floats:
    """Carry a loss's gradient back from the output of `convolve` to its kernel."""
    first, last, jumps = _layout(source.shape[:-1], len(kernel))
    out = np.empty(kernel.shape, np.float32)
    sides = source.ravel(), source.shape[-1], jumps, gradient.ravel(), kernel.shape[-1]
    _correlate(*sides, out.ravel(), first, last)
    return out


@lru_cache(256)
def _layout(shape: tuple[int, ...], side: int) -> tuple[int, int, NDArray[np.int64]]:
    """Give the range of the flat pixels inside the border, and the jump to each kernel row."""
    half = side // 2
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    rows = product(range(-half, half + 1), repeat=len(shape) - 1)
    first = int(strides.sum())
    return first, math.prod(shape) - first, np.array([(*row, -half) for row in rows]) @ strides


@lean_inline
def _add_product(sums: Any, left: Any, right: Any, length: int) -> Any:
    """Add the product of a ``(ROWS, length)`` and a ``(length, LANES)`` matrix to the sums.

    ``left`` is (values, start, row stride, column stride), and ``right`` (values, start, stride).
    """
    (values, at, row, step), (vectors, place, stride) = left, right
    a, b, c, d, e, f = sums
    for _ in range(length):
        vector = vectors[uintp(place)]
        a += values[uintp(at)] * vector
        b += values[uintp(at + row)] * vector
        c += values[uintp(at + 2 * row)] * vector
        d += values[uintp(at + 3 * row)] * vector
        e += values[uintp(at + 4 * row)] * vector
        f += values[uintp(at + 5 * row)] * vector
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
    weights, biases = as_vectors(Vectors(kernel)), as_vectors(Vectors(bias))
    outs = as_vectors(Vectors(out))
    for start in range(first, last, ROWS):
        pixel = min(start, last - ROWS)
        for lane in range(0, n_out, LANES):
            s = biases[lane]
            sums = s, s, s, s, s, s
            for row in range(len(jumps)):
                left = source, (pixel + jumps[row]) * n_in, n_in, 1
                sums = _add_product(sums, left, (weights, row * run * n_out + lane, n_out), run)
            for i in range(ROWS):
                outs[uintp((pixel + i) * n_out + lane)] = maximum(sums[i], floor)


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
    gradients, outs = as_vectors(Vectors(gradient)), as_vectors(Vectors(out))
    s = gradients[0]  # The border, and so zeros.
    for row in range(len(jumps)):
        for start in range(0, run, ROWS):
            tap = min(start, run - ROWS)
            for lane in range(0, n_out, LANES):
                left = source, (first + jumps[row]) * n_in + tap, 1, n_in
                right = gradients, first * n_out + lane, n_out
                sums = _add_product((s, s, s, s, s, s), left, right, last - first)
                for i in range(ROWS):
                    outs[uintp((row * run + tap + i) * n_out + lane)] = sums[i]
