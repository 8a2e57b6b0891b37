"""The watershed transform by steepest ascent: each pixel belongs to the maximum above it."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel
from ..core.parallel import each, spans
from .distance import distance_transform
from .filters import gaussian


def watershed(
    heights: NDArray[np.floating], inside: NDArray[np.bool_], steps: Sequence[float]
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Partition the pixels ``inside`` by the local maximum that steepest ascent leads them to.

    Give the basins, numbered from 1 with 0 outside, and the maximum of each; entry 0 is 0.
    Unlike scikit-image's, it takes no markers, floods nothing, and finds the basins of maxima.

    References
    ----------
    .. [1] J. B. T. M. Roerdink and A. Meijster, "The watershed transform: definitions, algorithms
       and parallelization strategies", 2000.

    Examples
    --------
    >>> heights = np.array([1.0, 3.0, 1.0, 2.0, 5.0, 4.0])
    >>> watershed(heights, heights > 0, steps=(1.0,))
    (array([1, 1, 1, 2, 2, 2], dtype=int32), array([0., 3., 5.], dtype=float32))
    """
    padded = np.full(np.add(heights.shape, 2), -np.inf, np.float32)
    inner = (slice(1, -1),) * heights.ndim
    np.copyto(padded[inner], heights, where=inside)
    offsets, jumps = neighbour_offsets(padded)
    inverse_lengths = (1 / np.linalg.norm(offsets * steps, axis=1)).astype(np.float32)
    uphill = np.zeros(padded.size, np.int32)
    each(
        lambda span: _point_uphill(
            padded.ravel(), jumps, inverse_lengths, uphill, span.start, span.stop
        ),
        spans(padded.size, least=50_000),
    )
    peaks = np.flatnonzero((uphill == 0) & (padded.ravel() > -np.inf))
    numbers = np.zeros(padded.size, np.int32)
    numbers[peaks] = np.arange(1, len(peaks) + 1)
    _climb(uphill, numbers)
    return numbers.reshape(padded.shape)[inner].copy(), np.pad(padded.ravel()[peaks], (1, 0))


def typical_radius(inside: NDArray[np.bool_], steps: Sequence[float], most: float) -> float:
    """Give the radius of the largest ball in a typical object, touching or not; 0 without any."""
    distance = gaussian(distance_transform(inside, steps, most), min(steps), steps)
    numbers, peaks = watershed(distance, inside, steps)
    sizes = np.bincount(numbers[inside], minlength=len(peaks))
    if not sizes.any():
        return 0.0
    return float(np.quantile(peaks, 0.5, weights=sizes, method="inverted_cdf"))


def neighbour_offsets(array: NDArray[np.generic]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give the offsets to all pixels around one, and the same as jumps in the flattened array."""
    offsets = np.array([step for step in product((-1, 0, 1), repeat=array.ndim) if any(step)])
    return offsets, offsets @ [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]


@lean_kernel
def _point_uphill(
    padded: NDArray[np.float32],
    jumps: NDArray[np.int64],
    inverse_lengths: NDArray[np.float32],
    uphill: NDArray[np.int32],
    first: int,
    last: int,
) -> None:
    """Note each pixel's jump to its steepest neighbour. On level ground, forwards counts as up."""
    for pixel in range(first, last):
        if padded[pixel] == -np.inf:
            continue
        here, steepest, way = padded[pixel], np.float32(0), 0
        for direction in range(len(jumps)):
            jump = jumps[direction]
            slope = (padded[np.uintp(pixel + jump)] - here) * inverse_lengths[direction]
            better = (slope > steepest) | ((slope == steepest) & (jump > 0))
            steepest, way = slope if better else steepest, jump if better else way
        uphill[pixel] = way


@lean_kernel
def _climb(uphill: NDArray[np.int32], numbers: NDArray[np.int32]) -> None:
    """Give each pixel the number of the maximum above it, compressing the path on the way."""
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
