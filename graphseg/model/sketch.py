"""Refine on a shrunken image, then redraw only the boundaries at full size.

This is the banded cut of Lombaert et al. (2005). It is many times faster, and it makes smoothing
mean the same on a thumbnail and on a large photograph.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..imaging.distance import gaps_between
from ..imaging.resample import coarse_shape, reduce_blocks, repeat_blocks
from ..network.grid import Grid
from ..potentials.base import Hints
from .scene import Scene

# How far, in the sketch's pixels, a boundary may move when it is redrawn.
_BAND = 4
# Every class's marks still reach across this many of the sketch's pixels.
_SHORTEST_MARK = 8
# It is up to twice as fine where that leaves this many pixels between the classes' marks.
_NARROWEST_GAP = 8


def sketch_shape(image: Image, marks: NDArray[np.int32] | None, pixels: int) -> tuple[int, ...]:
    """Give a shape with about this many pixels, as near to square as the spacing allows."""
    long_axes = [step for step, size in zip(image.steps, image.shape, strict=True) if size > 1]
    side = (math.prod(image.shape) * math.prod(long_axes) / pixels) ** (1 / max(len(long_axes), 1))
    if marks is not None and side > 1:
        gap = min(gaps_between(marks, image.steps).values(), default=math.inf)
        side = min(side, max(gap / _NARROWEST_GAP, side / 2))
        side = min(side, _shortest_reach(marks, image.steps) / _SHORTEST_MARK)
    return coarse_shape(image.shape, [max(1, round(side / step)) for step in image.steps])


def _shortest_reach(marks: NDArray[np.int32], steps: tuple[float, ...]) -> float:
    marked = np.flatnonzero(marks >= 0)
    places, labels = np.transpose(np.unravel_index(marked, marks.shape)), marks.flat[marked]
    boxes = (np.ptp(places[labels == label], axis=0) * steps for label in np.unique(labels))
    return min((float(np.linalg.norm(box)) for box in boxes), default=math.inf)


def shrink_marks(marks: NDArray[np.int32], shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Mark the blocks that hold marks of one class only."""
    highest = reduce_blocks(marks, shape, np.maximum)
    lowest = reduce_blocks(marks.view(np.uint32), shape, np.minimum)  # Unsigned, −1 is the largest.
    return np.where(highest == lowest, highest, -1).astype(np.int32)


def full_size(
    sketched: Scene,
    labels: NDArray[np.int32],
    image: Image,
    grid: Grid,
    marks: NDArray[np.int32] | None,
) -> Scene:
    """Carry a refined scene over to the whole image, holding all but its boundaries."""
    enlarged = repeat_blocks(labels, image.shape).copy()
    unsure = _boundaries(labels, sketched.grid)
    if marks is not None:
        missed = (marks >= 0) & (marks != enlarged)
        unsure |= reduce_blocks(missed, labels.shape, np.logical_or)
        enlarged[missed] = marks[missed]
    if image.mask is not None:
        enlarged[~image.mask] = -1
    free = repeat_blocks(_widened(unsure, _BAND - 1), image.shape)
    hints = Hints(len(sketched.classes), marks)
    potentials = {
        name: p.prepare(image, hints) if p.holds_scribbles or p.given_scribbles() is not None else p
        for name, p in sketched.potentials.items()
    }
    scene = Scene(image, grid, potentials, sketched.weights, sketched.classes, marks)
    return replace(scene.updated(enlarged), held=np.where(free, -1, enlarged))


def _boundaries(labels: NDArray[np.int32], grid: Grid) -> NDArray[np.bool_]:
    found = np.zeros(labels.shape, bool)
    for first, second in grid.ends:
        differ = (labels[first] != labels[second]) & (labels[first] >= 0) & (labels[second] >= 0)
        found[first] |= differ
        found[second] |= differ
    return found


def _widened(region: NDArray[np.bool_], by: int) -> NDArray[np.bool_]:
    for first, second in Grid(region.shape).ends * by:
        either = region[first] | region[second]
        region[first] = either
        region[second] |= either
    return region
