"""Mosaics: images stitched from equal fields of view, whose shading comes back in every field.

The slope of the shading along an axis is a robust mean over many lines, to which the specimen's
edges add little. An axis is a mosaic's if that slope is correlated from one field to the next.
"""

import math
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import Box, box_of, corner, sides, whole_box
from ..core.cache import cached
from ..core.image import Image, bounding_box

# In pixels. What comes back sooner than this is a texture.
_SMALLEST_FIELD = 48
# Slopes are measured on this many lines, at this many places in each field.
_LINES, _PLACES = 128, 24
# They are clipped at this share of their mean size.
_CLIP = 0.3
# The correlation that two fields need. With more fields, less is as significant.
_LEAST_CORRELATION = 0.45


@dataclass(frozen=True)
class Mosaic:
    """The equal fields of view in an image. An ordinary image is one field.

    Attributes
    ----------
    box : tuple of slice
        What the fields fill.
    counts : tuple of int
        How many lie along each axis.

    Examples
    --------
    >>> light = np.tile(np.linspace(0.7, 1.3, 50), 3)
    >>> Mosaic.of(Image(light * np.random.default_rng(0).normal(100, 10, (80, 150)))).counts
    (1, 3)
    """

    box: Box
    counts: tuple[int, ...]

    @classmethod
    def of(cls, image: Image) -> Self:
        """Find an image's fields."""
        return cached(image, "mosaic", lambda: cls._found(image))

    def assume_for(self, image: Image) -> None:
        """Let these be the fields of another image in this run, such as one under another mask."""
        cached(image, "mosaic", lambda: self)

    @classmethod
    def _found(cls, image: Image) -> Self:
        whole = whole_box(image.shape)
        inside = whole if image.mask is None else bounding_box(image.mask)
        box, counts = list(whole), [1] * image.ndim
        for axis in np.flatnonzero(np.greater_equal(image.shape, 2 * _SMALLEST_FIELD)).tolist():
            lines = _lines(image, inside, axis)
            # A mask may leave out the rim of each field, or a frame around them all.
            correlation, counts[axis] = _count(lines)
            if (
                inside[axis] != whole[axis]
                and (framed := _count(lines[:, inside[axis]]))[0] > correlation
            ):
                box[axis], counts[axis] = inside[axis], framed[1]
        return cls(tuple(box), tuple(counts))

    @property
    def field_shape(self) -> tuple[int, ...]:
        """The shape of each field."""
        return tuple(np.floor_divide(sides(self.box), self.counts).tolist())

    @property
    def fields(self) -> list[Box]:
        """Each field's box."""
        places = np.indices(self.counts).reshape(len(self.counts), -1).T
        starts = corner(self.box) + places * self.field_shape
        return [box_of(start, start + self.field_shape) for start in starts]


def as_one_field(image: Image) -> Image:
    """Give an image that, for the rest of this run, is not taken for a mosaic."""
    if max(Mosaic.of(image).counts) == 1:
        return image
    twin = cached(image, "one field", lambda: copy(image))
    Mosaic(whole_box(image.shape), (1,) * image.ndim).assume_for(twin)
    return twin


def _lines(image: Image, box: Box, axis: int) -> NDArray[np.float64]:
    """Give the brightness on some lines along an axis, the same however the image is turned."""
    half = math.ceil(_LINES ** (1 / max(image.ndim - 1, 1)) / 2)
    places = []
    for side in box:
        steps = np.arange(half) * (side.stop - side.start) // (2 * half)
        places.append(np.union1d(side.start + steps, side.stop - 1 - steps))
    data, inside = image.data.reshape(*image.shape, -1), image.mask
    for other in set(range(image.ndim)) - {axis}:
        data = data.take(places[other], other)
        inside = None if inside is None else inside.take(places[other], other)
    data = data if inside is None else np.where(inside[..., None], data, np.nan)
    lines = np.einsum("...c->...", data / np.float64(image.white))
    return np.moveaxis(lines, axis, -1).reshape(-1, image.shape[axis])


def _count(lines: NDArray[np.float64]) -> tuple[float, int]:
    """Give the correlation and the number of the fields along ``(L, n)`` lines."""
    size = lines.shape[1]
    counts = [count for count in range(2, size // _SMALLEST_FIELD + 1) if size % count == 0]
    correlations = {count: _correlation(lines, count) for count in counts}
    counts = [n for n in counts if correlations[n] > _LEAST_CORRELATION / (n - 1) ** 0.25]
    if not counts:
        return 0.0, 1
    best = max(counts, key=correlations.__getitem__)
    # Each field may be a mosaic in its turn.
    return correlations[best], best * _count(lines.reshape(-1, size // best))[1]


def _correlation(lines: NDArray[np.float64], count: int) -> float:
    """Give the intraclass correlation of the shading's slope, between so many fields."""
    size = lines.shape[1] // count
    half = np.arange(_PLACES // 2) * size // _PLACES
    edges = np.concatenate([half, size - half[::-1]])
    levels = np.add.reduceat(lines.reshape(-1, size), edges[:-1], axis=1) / np.diff(edges)
    levels = levels.reshape(len(lines), -1)
    # The two ends meet as at a seam, so that one edge across the middle is none.
    before = np.roll(levels, 1, axis=1)
    slopes = (levels - before) / (abs(levels) + abs(before) + 1e-300)
    known = np.isfinite(slopes)
    slopes[~known] = 0
    reach = _CLIP * abs(slopes).sum() / max(known.sum(), 1)
    by_field = slopes.clip(-reach, reach).mean(axis=0).reshape(count, -1)
    by_field -= by_field.mean()
    shared = np.square(by_field.mean(axis=0)).mean() / (np.square(by_field).mean() + 1e-300)
    return float((count * shared - 1) / (count - 1))
