"""What the U-Net sees and predicts, on a working grid where all objects have about one size.

It sees three normalisations of one signal. It predicts the foreground, the normalised distance
transform, and affinities: whether two pixels, near or further apart, are in the same object.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...imaging.distance import distance_transform
from ...imaging.filters import gaussian
from ...objects.measuring import ball_volume
from .convolution import Floats

# Affinities are learned this many pixels beyond the objects, where the foreground may err.
_MARGIN = 3
# Of a typical object's size: smaller ones gain no further weight.
_LEAST_SHARE = 1 / 9

# The radius of a typical object on the working grid, along each axis.
RADII = {
    "nuclei2d": (7.0, 7.0),
    "nuclei3d": (4.0, 5.0, 5.0),
    "cells2d": (10.0, 10.0),
    "cells3d": (6.0, 7.0, 7.0),
}
# The pairs of pixels that have an affinity. The first of them are neighbours.
OFFSETS: dict[int, tuple[tuple[int, ...], ...]] = {
    2: ((1, 0), (0, 1), (2, 2), (2, -2), (5, 0), (0, 5)),
    3: ((1, 0, 0), (0, 1, 0), (0, 0, 1), (3, 0, 0), (0, 3, 0), (0, 0, 3)),
}
# The outputs. SUITED is the probability of an object of the right polarity and size, and
# LOG_SIZES the logarithm of the typical radius over that of RADII, along each axis.
FOREGROUND, DISTANCE, AFFINITIES, SUITED, LOG_SIZES = 0, 1, slice(2, 8), 8, slice(9, 12)
# The sigma of the local contrast normalisation, in pixels of the working grid.
WINDOW = {2: 12.0, 3: 7.0}


def intensity_range(signal: NDArray[Any]) -> tuple[float, float]:
    """Give a signal's floor, and a spread above it that a few bright objects do not sway."""
    low, high, top = np.percentile(signal, [1, 90, 99.9]).tolist()
    return low, max(high - low, 0.003 * (top - low)) or 0.003 * float(np.ptp(signal)) or 1.0


def input_planes(signal: Floats, low: float, spread: float) -> Floats:
    """Give ``(*shape, 3)``: the signal compressed, and its local contrast before and after."""
    plain = (signal - np.float32(low)) / np.float32(spread)
    compressed = np.arcsinh(2 * plain)
    return np.stack([compressed / 2 - 0.5, *map(_local_contrast, (plain, compressed))], axis=-1)


def _local_contrast(values: Floats) -> Floats:
    detail = values - gaussian(values, WINDOW[values.ndim])
    return detail / np.sqrt(gaussian(detail**2, WINDOW[values.ndim]) + np.float32(0.02**2))


def pairs_at(offset: Sequence[int]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Give the slices of the pixels that have a partner at this offset, and of those partners."""
    return (
        tuple(slice(max(-step, 0), -step if step > 0 else None) for step in offset),
        tuple(slice(max(step, 0), step if step < 0 else None) for step in offset),
    )


def training_targets(objects: NDArray[np.int32], name: str) -> tuple[Floats, Floats]:
    """Give what to predict for objects ``1..N``, and the weights; −1 is unknown and has none.

    Both are ``(*shape, 8)``: the outputs up to the affinities. An affinity counts only between two
    pixels in or beside objects, and more where it parts two objects, since that is rare. Pixels in
    and beside small objects count more too, since an object counts the same at any size.
    """
    from scipy.ndimage import maximum_filter
    from skimage.segmentation import expand_labels

    inside, owners = objects > 0, np.maximum(objects, 0)
    targets, weights = np.zeros((2, AFFINITIES.stop, *objects.shape), np.float32)
    distance = distance_transform(objects * (objects != 0), (1.0,) * objects.ndim, 16.0) - 0.5
    peaks = np.full(owners.max() + 1, 0.5, np.float32)
    np.maximum.at(peaks, owners[inside], distance[inside])
    targets[FOREGROUND], targets[DISTANCE] = inside, inside * distance / peaks[owners]
    weights[[FOREGROUND, DISTANCE]] = objects >= 0
    weights[DISTANCE] *= 2
    grown = expand_labels(objects, _MARGIN)
    for channel, offset in enumerate(OFFSETS[objects.ndim], AFFINITIES.start):
        here, there = pairs_at(offset)
        same = grown[here] == grown[there]
        targets[channel][here] = same
        counts = np.minimum(grown[here], grown[there]) > 0
        weights[channel][here] = counts * np.where(same, 0.5, 1.5)
    shares = np.bincount(owners.ravel()) / (ball_volume(objects.ndim) * math.prod(RADII[name]))
    weights *= maximum_filter(np.where(inside, shares.clip(_LEAST_SHARE, 1)[owners] ** -0.5, 1), 3)
    return np.moveaxis(targets, 0, -1), np.moveaxis(weights, 0, -1)


def typical_radii(objects: NDArray[np.int32]) -> tuple[float, ...]:
    """Give the radius of the median object along each axis, in pixels; equal along y and x."""
    places = np.nonzero(objects > 0)
    owners = np.unique(objects[places], return_inverse=True)[1]
    sizes = np.bincount(owners)
    if objects.ndim == 2:
        return (math.sqrt(np.median(sizes) / math.pi),) * 2
    z, y, x = (
        np.bincount(owners, at**2.0) / sizes - (np.bincount(owners, at) / sizes) ** 2 + 1 / 12
        for at in places
    )
    aspect = float(np.median(np.sqrt(z / np.sqrt(y * x))))
    radius = float(np.median(sizes) / (4 / 3 * math.pi * aspect)) ** (1 / 3)
    return aspect * radius, radius, radius


@dataclass(frozen=True)
class WorkingGrid:
    """A zoomed grid over an array: its pixel ``j`` lies at ``start + j / zoom`` along each axis.

    Attributes
    ----------
    source, shape : tuple of int
        The shape of the array, and of the grid.
    """

    source: tuple[int, ...]
    shape: tuple[int, ...]
    starts: tuple[float, ...]
    zooms: tuple[float, ...]

    @classmethod
    def covering(
        cls, source: Sequence[int], frame: Sequence[slice], zooms: Sequence[float], stride: int
    ) -> Self:
        """Centre a grid of whole strides on a frame, and keep the part of it over the array.

        The frame of a tile is the whole image, so all tiles lie on one grid.
        """
        shape, starts = [], []
        for length, side, zoom in zip(source, frame, zooms, strict=True):
            cell = stride / zoom
            count = max(math.ceil((side.stop - side.start) / cell - 1e-6), 2)
            edge = (side.start + side.stop - count * cell) / 2
            last = min(max(math.ceil((length - edge) / cell), 2), count)
            first = min(max(math.floor(-edge / cell), 0), last - 2)
            shape.append((last - first) * stride)
            starts.append(edge + first * cell + 0.5 / zoom - 0.5)
        return cls(tuple(source), tuple(shape), tuple(starts), tuple(zooms))

    def flipped(self, axes: Sequence[int]) -> Self:
        """Give the same pixels in reverse order along some axes, whose zooms are then negative."""
        starts, zooms = list(self.starts), list(self.zooms)
        for axis in axes:
            starts[axis] += (self.shape[axis] - 1) / zooms[axis]
            zooms[axis] *= -1
        return replace(self, starts=tuple(starts), zooms=tuple(zooms))

    def over(self, frame: Sequence[slice]) -> tuple[slice, ...]:
        """Give the box of the pixels that overhang neither a frame nor the array; never none."""
        box = []
        for places, side, length in zip(self.places(), frame, self.source, strict=True):
            outside = np.maximum(max(side.start, 0) - places, places + 1 - min(side.stop, length))
            within = np.flatnonzero(outside < max(0.499, outside.min() + 1e-3))
            box.append(slice(int(within[0]), int(within[-1]) + 1))
        return tuple(box)

    def cropped(self, box: Sequence[slice]) -> Self:
        """Give the grid of the pixels in a box."""
        starts = (float(at[side.start]) for at, side in zip(self.places(), box, strict=True))
        return replace(self, shape=tuple(s.stop - s.start for s in box), starts=tuple(starts))

    def places(self) -> list[NDArray[np.float64]]:
        """Give, for each axis, where the grid's pixels lie in the array."""
        axes = zip(self.starts, self.shape, self.zooms, strict=True)
        return [start + np.arange(length) / zoom for start, length, zoom in axes]

    def source_places(self) -> list[NDArray[np.float64]]:
        """Give, for each axis, where the array's pixels lie in the grid."""
        axes = zip(self.starts, self.source, self.zooms, strict=True)
        return [(np.arange(length) - start) * zoom for start, length, zoom in axes]

    def sample(self, values: NDArray[Any]) -> Floats:
        """Bring an array to the grid, without aliasing."""
        places, widths = self.places(), np.maximum(1 / np.abs(self.zooms), 1)
        box = [
            slice(min(max(int(at.min() - width), 0), length - 1), max(int(at.max() + width) + 2, 1))
            for at, width, length in zip(places, widths, self.source, strict=True)
        ]
        values = values[*box]
        for axis, side in enumerate(box):
            values = _interpolate(values, axis, places[axis] - side.start, widths[axis])
        return values

    def nearest(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Bring labels to the grid."""
        axes = zip(self.places(), self.source, strict=True)
        return labels[np.ix_(*((at + 0.5).clip(0, n - 1).astype(np.intp) for at, n in axes))]

    def restore(self, values: Floats) -> Floats:
        """Bring values from the grid back to the array's pixels."""
        for axis, places in reversed(list(enumerate(self.source_places()))):
            values = _interpolate(values, axis, places, 1.0)
        return values


def _interpolate(
    values: NDArray[Any], axis: int, places: NDArray[np.float64], width: float
) -> Floats:
    """Read an axis at some places, through a triangle of this half-width. The ends repeat."""
    taps = (
        np.floor(places - width).astype(np.intp) + np.arange(1, math.ceil(2 * width) + 1)[:, None]
    )
    weights = np.maximum(1 - np.abs(taps - places) / width, 0).astype(np.float32)
    weights = (weights / weights.sum(axis=0)).reshape(*taps.shape, *[1] * (values.ndim - axis - 1))
    total = values.take(taps[0], axis, mode="clip") * weights[0]
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        total += values.take(tap, axis, mode="clip") * weight
    return total.astype(np.float32, copy=False)
