"""Shortest paths over an image's grid, by raster scans (Toivanen 1996)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.jit import kernel

# Each pair of scans lets paths turn back once more. Later ones shorten few paths, and by little.
_SCANS = 3


def geodesic_distance(
    seeds: NDArray[np.bool_], lengths: NDArray[np.float32], offsets: Sequence[Sequence[int]]
) -> NDArray[np.float32]:
    """Give each pixel's distance from the nearest seed; infinite if no path leads there.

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
