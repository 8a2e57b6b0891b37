"""Boxes, and how a volume is parted into tiles."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...io.stored import Box


def sides(box: Box) -> tuple[int, ...]:
    """Give a box's shape."""
    return tuple(span.stop - span.start for span in box)


def size(box: Box) -> int:
    """Count a box's voxels."""
    return math.prod(sides(box))


def relative(box: Box, outer: Box) -> Box:
    """Give the slices that pick ``box`` from an array that covers ``outer``."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def box_of(starts: Iterable[int], stops: Iterable[int]) -> Box:
    """Make a box from its first corner and the corner just past its last."""
    return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))


def corner(box: Box) -> tuple[int, ...]:
    """Give a box's first voxel."""
    return tuple(span.start for span in box)


@dataclass(frozen=True)
class Layout:
    """Tiles of one side over a volume, numbered in C order. ``steps`` are `Image.steps`."""

    shape: tuple[int, ...]
    side: int
    steps: tuple[float, ...]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each axis."""
        return tuple(-(-length // self.side) for length in self.shape)

    @property
    def tiles(self) -> range:
        """The tiles' numbers."""
        return range(math.prod(self.counts))

    def box(self, tile: int) -> Box:
        """Give the voxels of a tile."""
        starts = self.side * np.array(np.unravel_index(tile, self.counts))
        return box_of(starts, np.minimum(starts + self.side, self.shape))

    def neighbour(self, tile: int, axis: int, step: int = 1) -> int | None:
        """Give the next tile along an axis, or with a step of −1 the one before."""
        place = np.unravel_index(tile, self.counts)[axis] + step
        stride = math.prod(self.counts[axis + 1 :])
        return tile + step * stride if 0 <= place < self.counts[axis] else None

    def grow(self, box: Box, margin: float) -> Box:
        """Widen a box, within the volume, by a margin given in voxels of the finest axis."""
        widths = (math.ceil(margin / step) for step in self.steps)
        return tuple(
            slice(max(span.start - width, 0), min(span.stop + width, length))
            for span, width, length in zip(box, widths, self.shape, strict=True)
        )

    def seam(self, tile: int, axis: int, width: int) -> Box:
        """Give the voxels within ``width`` of the face between a tile and the next."""
        box = self.box(tile)
        face = box[axis].stop
        across = slice(face - width, min(face + width, self.shape[axis]))
        return (*box[:axis], across, *box[axis + 1 :])
