"""Boxes, and the one way in which an image is parted into tiles."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[slice, ...]


def box_of(starts: Iterable[int], stops: Iterable[int]) -> Box:
    """Make a box from its first corner and the corner just past its last."""
    return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))


def whole_box(shape: Sequence[int]) -> Box:
    """Give the box that covers an array."""
    return box_of([0] * len(shape), shape)


def corner(box: Box) -> tuple[int, ...]:
    """Give a box's first pixel."""
    return tuple(span.start for span in box)


def sides(box: Box) -> tuple[int, ...]:
    """Give a box's shape."""
    return tuple(span.stop - span.start for span in box)


def size(box: Box) -> int:
    """Count a box's pixels."""
    return math.prod(sides(box))


def relative(box: Box, outer: Box) -> Box:
    """Give the slices that pick ``box`` from an array that covers ``outer``."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def checkerboard(shape: Sequence[int], block: Sequence[float], n_folds: int) -> NDArray[np.uint8]:
    """Give each pixel a fold for cross-validation, so that like folds lie on diagonals of blocks.

    Examples
    --------
    >>> checkerboard((2, 6), (1, 2), 3).tolist()
    [[0, 0, 1, 1, 2, 2], [1, 1, 2, 2, 0, 0]]
    """
    folds = np.zeros(shape, np.uint8)
    for places, side in zip(np.indices(shape, sparse=True), block, strict=True):
        folds += (places // side % n_folds).astype(np.uint8)
    return folds % np.uint8(n_folds)


def is_chunked(array: object) -> bool:
    """Tell a Dask or Zarr array, without importing either library."""
    return array_library(array) in ("dask", "zarr")


def array_library(array: object) -> str:
    """Name the package that an array's class comes from."""
    return type(array).__module__.partition(".")[0]


@dataclass(frozen=True)
class Tiling:
    """Tiles of one shape over an image, numbered in C order. ``steps`` are `Image.steps`.

    Examples
    --------
    >>> tiling = Tiling((5, 8), (5, 5), (1.0, 1.0))
    >>> [sides(box) for box in tiling], sides(tiling.grow(tiling.box(1), 2))
    ([(5, 5), (5, 3)], (5, 5))
    """

    shape: tuple[int, ...]
    sides: tuple[int, ...]
    steps: tuple[float, ...]

    @classmethod
    def with_at_most(cls, pixels: int, shape: tuple[int, ...], steps: tuple[float, ...]) -> Self:
        """Halve the longest side until a tile has no more than so many pixels."""
        tile = list(shape)
        while math.prod(tile) > max(pixels, 1):
            axis = int(np.argmax(np.subtract(tile, 1) * steps))
            tile[axis] = -(-tile[axis] // 2)
        return cls(shape, tuple(tile), steps)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.shape, self.sides, strict=True))

    @property
    def tiles(self) -> range:
        """The tiles' numbers."""
        return range(math.prod(self.counts))

    def __iter__(self) -> Iterator[Box]:
        return map(self.box, self.tiles)

    def box(self, tile: int) -> Box:
        """Give the pixels of a tile."""
        starts = np.multiply(self.sides, np.unravel_index(tile, self.counts))
        return box_of(starts, np.minimum(starts + self.sides, self.shape))

    def neighbour(self, tile: int, axis: int, step: int = 1) -> int | None:
        """Give the next tile along an axis, or with a step of −1 the one before."""
        place = np.unravel_index(tile, self.counts)[axis] + step
        stride = math.prod(self.counts[axis + 1 :])
        return tile + step * stride if 0 <= place < self.counts[axis] else None

    def grow(self, box: Box, margin: float) -> Box:
        """Widen a box, within the image, by a margin given in pixels of the finest axis."""
        widths = (math.ceil(margin / step) for step in self.steps)
        return tuple(
            slice(max(span.start - width, 0), min(span.stop + width, length))
            for span, width, length in zip(box, widths, self.shape, strict=True)
        )

    def window(self, box: Box, reach: float, strides: Sequence[int] | None = None) -> Box:
        """Give all that a box and its neighbours depend on, beginning on a grid of ``strides``."""
        wide = self.grow(self.grow(box, reach), 1)
        starts = np.subtract(corner(wide), np.mod(corner(wide), strides or 1))
        return box_of(starts, (span.stop for span in wide))

    def seam(self, tile: int, axis: int, width: int) -> Box:
        """Give the pixels within ``width`` of the face between a tile and the next."""
        box = self.box(tile)
        face = box[axis].stop
        across = slice(face - width, min(face + width, self.shape[axis]))
        return (*box[:axis], across, *box[axis + 1 :])
