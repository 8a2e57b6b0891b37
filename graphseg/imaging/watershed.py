"""Read an array as a landscape: how deep each pixel lies in its object, and which peak it is on."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel
from ..core.parallel import each, spans
from .gaussian import gaussian


def depth_inside(
    objects: NDArray[np.integer] | NDArray[np.bool_], steps: Sequence[float], most: float
) -> NDArray[np.float32]:
    """Give each pixel's distance to the nearest one outside its own object, up to ``most``.

    The background, 0, has depth 0. The image's border is no boundary: objects go on beyond it.

    Examples
    --------
    >>> depth_inside(np.array([0, 1, 1, 1, 2, 2]), steps=(1.0,), most=9.0)
    array([0., 1., 2., 1., 1., 2.], dtype=float32)
    """
    owners = np.ascontiguousarray(objects, np.int32)
    squares = (owners != 0) * np.float32(most**2)
    for axis, step in enumerate(steps):
        squares = _nearer_along(axis, float(step), owners, squares)
    return np.sqrt(squares, out=squares)


def _nearer_along(
    axis: int, step: float, owners: NDArray[np.int32], squares: NDArray[np.float32]
) -> NDArray[np.float32]:
    lines = (-1, owners.shape[axis], math.prod(owners.shape[axis + 1 :]))
    nearer = np.zeros_like(squares)
    arrays = owners.reshape(lines), squares.reshape(lines), nearer.reshape(lines)
    each(
        lambda span: _look_both_ways(*arrays, step, span.start, span.stop),
        spans(owners.shape[axis], least=16),
    )
    return nearer


@lean_kernel
def _look_both_ways(
    owners: NDArray[np.int32],
    squares: NDArray[np.float32],
    nearer: NDArray[np.float32],
    step: float,
    first: int,
    last: int,
) -> None:
    """Lower each squared distance by way of the other pixels on its line, the middle axis."""
    for i in range(owners.shape[0]):
        for j in range(first, last):
            for k in range(owners.shape[2]):
                best, gap = np.float64(squares[i, j, k]), 1
                while (gap * step) ** 2 < best:
                    for other in (j - gap, j + gap):
                        if 0 <= other < owners.shape[1]:
                            same = owners[i, other, k] == owners[i, j, k]
                            best = min(best, (gap * step) ** 2 + same * squares[i, other, k])
                    gap += 1
                nearer[i, j, k] = best


def typical_depth(inside: NDArray[np.bool_], steps: Sequence[float], most: float) -> float:
    """Give the radius of the largest ball in a typical object, touching or not; 0 without any."""
    depth = gaussian(depth_inside(inside, steps, most), min(steps), steps)
    numbers, peaks = hills(depth, inside, steps)
    sizes = np.bincount(numbers[inside], minlength=len(peaks))
    if not sizes.any():
        return 0.0
    return float(np.quantile(peaks, 0.5, weights=sizes, method="inverted_cdf"))


def hills(
    heights: NDArray[np.floating], inside: NDArray[np.bool_], steps: Sequence[float]
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Part the pixels ``inside`` by the peak that the steepest way up leads them to.

    Give the hills, numbered from 1 with 0 outside, and the height of each one's peak; entry 0 is 0.

    Examples
    --------
    >>> heights = np.array([1.0, 3.0, 1.0, 2.0, 5.0, 4.0])
    >>> hills(heights, heights > 0, steps=(1.0,))
    (array([1, 1, 1, 2, 2, 2], dtype=int32), array([0., 3., 5.], dtype=float32))
    """
    land = np.full(np.add(heights.shape, 2), -np.inf, np.float32)
    inner = (slice(1, -1),) * heights.ndim
    np.copyto(land[inner], heights, where=inside)
    offsets, jumps = neighbours_in(land)
    nearness = (1 / np.linalg.norm(offsets * steps, axis=1)).astype(np.float32)
    uphill = np.zeros(land.size, np.int32)
    each(
        lambda span: _point_uphill(land.ravel(), jumps, nearness, uphill, span.start, span.stop),
        spans(land.size, least=50_000),
    )
    peaks = np.flatnonzero((uphill == 0) & (land.ravel() > -np.inf))
    numbers = np.zeros(land.size, np.int32)
    numbers[peaks] = np.arange(1, len(peaks) + 1)
    _climb(uphill, numbers)
    return numbers.reshape(land.shape)[inner].copy(), np.pad(land.ravel()[peaks], (1, 0))


def neighbours_in(array: NDArray[np.generic]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give the offsets to all pixels around one, and the same as jumps in the flattened array."""
    offsets = np.array([step for step in product((-1, 0, 1), repeat=array.ndim) if any(step)])
    return offsets, offsets @ [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]


@lean_kernel
def _point_uphill(
    land: NDArray[np.float32],
    jumps: NDArray[np.int64],
    nearness: NDArray[np.float32],
    uphill: NDArray[np.int32],
    first: int,
    last: int,
) -> None:
    """Note each pixel's jump to its steepest neighbour. On level ground, forwards counts as up."""
    for pixel in range(first, last):
        if land[pixel] == -np.inf:
            continue
        here, steepest, way = land[pixel], np.float32(0), 0
        for direction in range(len(jumps)):
            jump = jumps[direction]
            slope = (land[np.uintp(pixel + jump)] - here) * nearness[direction]
            better = (slope > steepest) | ((slope == steepest) & (jump > 0))
            steepest, way = slope if better else steepest, jump if better else way
        uphill[pixel] = way


@lean_kernel
def _climb(uphill: NDArray[np.int32], numbers: NDArray[np.int32]) -> None:
    for start in range(uphill.size):
        if uphill[start] != 0:
            number, pixel = _first_number_above(start, uphill, numbers), start
            while numbers[pixel] == 0:
                numbers[pixel] = number
                pixel += uphill[pixel]


@lean_inline
def _first_number_above(pixel: int, uphill: NDArray[np.int32], numbers: NDArray[np.int32]) -> int:
    while numbers[pixel] == 0:
        pixel += uphill[pixel]
    return numbers[pixel]
