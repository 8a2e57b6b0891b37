"""Distance transforms: Euclidean inside objects, and geodesic from seeds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.jit import kernel, lean_kernel
from ..core.parallel import each, spans
from .statistics import subsample

# Each pair of scans lets paths turn back once more. Later ones shorten few paths, and by little.
_SCANS = 3


def distance_transform(
    objects: NDArray[np.integer] | NDArray[np.bool_], steps: Sequence[float], most: float
) -> NDArray[np.float32]:
    """Give each pixel's Euclidean distance to the nearest one outside its object, up to ``most``.

    The background, 0, gets 0. The image's border is no boundary: objects go on beyond it.

    Examples
    --------
    >>> distance_transform(np.array([0, 1, 1, 1, 2, 2]), steps=(1.0,), most=9.0)
    array([0., 1., 2., 1., 1., 2.], dtype=float32)
    """
    owners = np.ascontiguousarray(objects, np.int32)
    squares = (owners != 0) * np.float32(most**2)
    for axis, step in enumerate(steps):
        squares = _transform_axis(axis, float(step), owners, squares)
    return np.sqrt(squares, out=squares)


def _transform_axis(
    axis: int, step: float, owners: NDArray[np.int32], squares: NDArray[np.float32]
) -> NDArray[np.float32]:
    lines = (-1, owners.shape[axis], math.prod(owners.shape[axis + 1 :]))
    nearer = np.zeros_like(squares)
    arrays = owners.reshape(lines), squares.reshape(lines), nearer.reshape(lines)
    each(
        lambda span: _transform_lines(*arrays, step, span.start, span.stop),
        spans(owners.shape[axis], least=16),
    )
    return nearer


@lean_kernel
def _transform_lines(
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


def gaps_between(marks: NDArray[np.integer], steps: Sequence[float]) -> dict[int, float]:
    """Give for each marked label the median distance from its marks to the nearest of another's.

    Unmarked pixels are −1. With a single label, the distance is infinite.

    Examples
    --------
    >>> gaps_between(np.array([0, 0, 0, -1, -1, 1]), steps=(1.0,))
    {0: 4.0, 1: 3.0}
    """
    from scipy.spatial import KDTree

    marked = subsample(np.flatnonzero(marks >= 0), 20_000)
    places, labels = np.transpose(np.unravel_index(marked, marks.shape)) * steps, marks.flat[marked]
    return {
        int(label): float(
            np.median(KDTree(places[labels != label]).query(places[labels == label])[0])
        )
        for label in np.unique(labels)
    }


def geodesic_distance(
    seeds: NDArray[np.bool_], lengths: NDArray[np.float32], offsets: Sequence[Sequence[int]]
) -> NDArray[np.float32]:
    """Give each pixel's distance from the nearest seed; infinite if no path leads there.

    The paths are found by raster scans (Toivanen 1996).
    ``lengths[*p, d]`` is the length of the edge from ``p`` to ``p + offsets[d]``, and infinite
    where there is none, as at the image's border.
    """
    strides = np.cumprod([1, *seeds.shape[:0:-1]])[::-1]
    jumps = np.maximum(np.array(offsets) @ strides, 0)
    distance = np.full(seeds.size + jumps.max(), np.inf, np.float32)
    distance[np.flatnonzero(seeds)] = 0
    scans, reached = 0, 0
    while scans < _SCANS or reached < (reached := int(np.count_nonzero(distance < np.inf))):
        _scan_both_ways(distance, lengths.reshape(seeds.size, -1), jumps.astype(np.uint64))
        scans += 1
    return distance[: seeds.size].reshape(seeds.shape)


@kernel
def _scan_both_ways(
    distance: NDArray[np.float32], lengths: NDArray[np.float32], jumps: NDArray[np.uint64]
) -> None:
    for pixel in range(len(lengths)):
        here = distance[pixel]
        for edge in range(len(jumps)):
            ahead = np.uint64(pixel) + jumps[edge]
            distance[ahead] = min(distance[ahead], here + lengths[pixel, edge])
    for pixel in range(len(lengths) - 1, -1, -1):
        here = distance[pixel]
        for edge in range(len(jumps)):
            here = min(here, distance[np.uint64(pixel) + jumps[edge]] + lengths[pixel, edge])
        distance[pixel] = here
