"""The gradient magnitude and the eigenvalues of the Hessian, which no rotation changes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel
from ..core.parallel import each, spans

_TINY = np.float32(1e-36)
# A polynomial's coefficients, from the highest power down.
_THIRD_ANGLE = np.array(
    [0.001156252, -0.006201991, 0.01622286, -0.03037316, 0.05289847, -0.1110504, 0.577348, 0.5],
    np.float32,
)


def gradient_and_hessian(
    smooth: NDArray[np.float32], steps: Sequence[float], out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Give the gradient's length, and then the Hessian's eigenvalues from the largest down.

    Parameters
    ----------
    smooth : ndarray
        An image of 1 to 3 axes, already smoothed.
    steps : sequence of float
        The length of a pixel along each axis. Give it in units of the smoothing's sigma, and
        the answers at different scales are of one size.
    out : (1 + ndim, *shape) ndarray of float32, optional
        Where to put the answer.

    Examples
    --------
    >>> y, x = np.indices((5, 5), np.float32)
    >>> gradient_and_hessian(x**2 - 3 * y, (1, 1))[:, 2, 2]
    array([5., 2., 0.], dtype=float32)
    """
    if out is None:
        out = np.empty((1 + smooth.ndim, *smooth.shape), np.float32)
    _describe(smooth, steps, 1, out.reshape(len(out), -1, smooth.shape[-1]))
    return out


def sampled_hessian(smooth: NDArray[np.float32], steps: Sequence[float]) -> NDArray[np.float32]:
    """Give those eigenvalues on enough rows for a statistic, as ``(ndim, rows, width)``."""
    *others, width = smooth.shape
    skip = min(smooth.size // 2**20, 6) | 1
    out = np.empty((1 + smooth.ndim, math.ceil(math.prod(others) / skip), width), np.float32)
    _describe(smooth, steps, skip, out)
    return out[1:]


def _describe(
    smooth: NDArray[np.float32], steps: Sequence[float], skip: int, out: NDArray[np.float32]
) -> None:
    missing, width = 3 - smooth.ndim, smooth.shape[-1]
    volume = np.ascontiguousarray(smooth, np.float32).reshape((1,) * missing + smooth.shape)
    per_length = np.reciprocal(np.array([1] * missing + list(steps), np.float32))

    def describe_span(span: slice) -> None:
        around, hessian = (np.empty((*rows, width + 2), np.float32) for rows in [(3, 3), (6,)])
        _describe_rows(volume, per_length, skip, around, hessian, out, span.start, span.stop)

    each(describe_span, spans(out.shape[1], 20_000 // width))


@lean_kernel
def _describe_rows(
    volume: NDArray[np.float32],
    per_length: NDArray[np.float32],
    skip: int,
    around: NDArray[np.float32],
    hessian: NDArray[np.float32],
    out: NDArray[np.float32],
    first: int,
    last: int,
) -> None:
    """``around`` is a buffer for a row and its eight neighbours, and ``hessian`` for six rows."""
    depth, height, width = volume.shape
    for row in range(first, last):
        for dz in range(3):
            for dy in range(3):
                z = min(max(row * skip // height + dz - 1, 0), depth - 1)
                y = min(max(row * skip % height + dy - 1, 0), height - 1)
                _copy_padded(volume[z, y], around[dz, dy])
        _gradient_length(around, per_length, out[0, row])
        _second_differences(around, per_length, hessian)
        if len(out) == 4:
            _eigenvalues_3d(hessian, out[1, row], out[2, row], out[3, row])
        elif len(out) == 3:
            _eigenvalues_2d(hessian, out[1, row], out[2, row])
        else:
            for x in range(width):
                out[1, row, x] = hessian[2, x]


@lean_inline
def _copy_padded(row: NDArray[np.float32], padded: NDArray[np.float32]) -> None:
    for x in range(len(row)):
        padded[x + 1] = row[x]
    padded[0], padded[-1] = row[0], row[-1]


@lean_inline
def _gradient_length(
    f: NDArray[np.float32], per_length: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    for x in range(len(out)):
        dz = (f[2, 1, x + 1] - f[0, 1, x + 1]) * per_length[0]
        dy = (f[1, 2, x + 1] - f[1, 0, x + 1]) * per_length[1]
        dx = (f[1, 1, x + 2] - f[1, 1, x]) * per_length[2]
        out[x] = np.float32(0.5) * math.sqrt(dz * dz + dy * dy + dx * dx)


@lean_inline
def _second_differences(
    f: NDArray[np.float32], per_length: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    """Fill ``out`` with the rows zz, yy, xx, zy, zx and yx."""
    pz, py, px, quarter = per_length[0], per_length[1], per_length[2], np.float32(0.25)
    for x in range(out.shape[1] - 2):
        twice = f[1, 1, x + 1] + f[1, 1, x + 1]
        out[0, x] = (f[2, 1, x + 1] + f[0, 1, x + 1] - twice) * pz * pz
        out[1, x] = (f[1, 2, x + 1] + f[1, 0, x + 1] - twice) * py * py
        out[2, x] = (f[1, 1, x + 2] + f[1, 1, x] - twice) * px * px
    for x in range(out.shape[1] - 2):
        zy = f[2, 2, x + 1] - f[2, 0, x + 1] - f[0, 2, x + 1] + f[0, 0, x + 1]
        out[3, x] = quarter * pz * py * zy
    for x in range(out.shape[1] - 2):
        out[4, x] = quarter * pz * px * (f[2, 1, x + 2] - f[2, 1, x] - f[0, 1, x + 2] + f[0, 1, x])
        out[5, x] = quarter * py * px * (f[1, 2, x + 2] - f[1, 2, x] - f[1, 0, x + 2] + f[1, 0, x])


@lean_inline
def _eigenvalues_2d(
    hessian: NDArray[np.float32], high: NDArray[np.float32], low: NDArray[np.float32]
) -> None:
    for x in range(len(high)):
        mean = np.float32(0.5) * (hessian[1, x] + hessian[2, x])
        yy, yx = hessian[1, x] - mean, hessian[5, x]
        radius = math.sqrt(yy * yy + yx * yx)
        high[x], low[x] = mean + radius, mean - radius


@lean_inline
def _eigenvalues_3d(
    hessian: NDArray[np.float32],
    high: NDArray[np.float32],
    middle: NDArray[np.float32],
    low: NDArray[np.float32],
) -> None:
    """Solve the characteristic cubic by its trigonometric form (Smith 1961)."""
    third, half = np.float32(1 / 3), np.float32(0.5)
    for x in range(len(high)):
        mean = (hessian[0, x] + hessian[1, x] + hessian[2, x]) * third
        zz, yy, xx = hessian[0, x] - mean, hessian[1, x] - mean, hessian[2, x] - mean
        zy, zx, yx = hessian[3, x], hessian[4, x], hessian[5, x]
        squares = half * (zz * zz + yy * yy + xx * xx) + zy * zy + zx * zx + yx * yx
        spread = math.sqrt(third * squares + _TINY)
        # The cube of a small spread would vanish in float32, so it is divided out first.
        per = np.float32(1) / spread
        zz, yy, xx, zy, zx, yx = zz * per, yy * per, xx * per, zy * per, zx * per, yx * per
        determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
        cosine = _cosine_of_third(half * determinant)
        sine = math.sqrt(abs(np.float32(3) - np.float32(3) * cosine * cosine))
        high[x] = mean + spread * (cosine + cosine)
        middle[x] = mean + spread * (sine - cosine)
        low[x] = mean - spread * (sine + cosine)


@lean_inline
def _cosine_of_third(cosine: Any) -> Any:
    """Give ``cos(arccos(c) / 3)`` to 1e-6, by a polynomial in the half angle, which vectorises."""
    h, total = math.sqrt(np.float32(0.5) * abs(np.float32(1) + cosine)), np.float32(0)
    for coefficient in _THIRD_ANGLE:
        total = total * h + coefficient
    return total
