"""Classes from the modes of the histogram and their neighbours (Martínez Pérez 1996).

The method is stated for 256 gray levels. Here those span the range of the data, whatever its type.
The search for modes often lands on the shoulders of a wide class. So there is one step beyond the
paper: a class's neighbours are read again at its new location, which leads a shoulder back to it.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, as_mask, check_count
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...imaging.statistics import (
    Estimate,
    kolmogorov_smirnov,
    least_median_of_squares,
    shortest_run,
)

LEVELS = 256
_SHARES = np.arange(50, 10, -5) / 100
# Two classes are one if both their locations, in levels, and their distributions are this close.
_SAME_LOCATION = 5
_SAME_DISTRIBUTION = 0.1
# The search for modes ends with this share of the pixels left.
_REST = 0.05
_READINGS = 5


class GrayLevels(NamedTuple):
    """An image as ``levels`` from 0 to 255, which stand for ``lowest + step · level``."""

    levels: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    lowest: float
    step: float

    @classmethod
    def of(cls, image: ImageLike, mask: ArrayLike | None = None) -> "GrayLevels":
        """Spread the levels over the values inside the mask. Channels are averaged."""
        checked = as_image(image, mask=mask)
        gray = _gray(checked)
        inside = np.ones(checked.shape, bool) if checked.mask is None else checked.mask
        lowest, highest = _range(checked.inside(gray))
        step = (highest - lowest) / (LEVELS - 1) or 1.0
        # The offset keeps a value that lies halfway between levels from hanging on its rounding.
        levels = np.floor((gray - lowest) / step + 0.501).clip(0, LEVELS - 1).astype(np.uint8)
        return cls(levels, inside, lowest * checked.white, step * checked.white)


def find_modes(image: ImageLike, *, mask: ArrayLike | None = None) -> NDArray[np.float64]:
    """Find the histogram's modes, as the centres of its densest intervals.

    The narrowest interval that holds 50%, 45% … 15% of the pixels is found, until two in a row
    have the same centre. That is a mode; its pixels are set aside, and the search starts again.

    Returns
    -------
    modes : ndarray
        In the image's units, in the order found.
    """
    gray = GrayLevels.of(image, mask)
    return gray.lowest + gray.step * np.array(_modes(gray), float)


def cooccurrence(levels: ArrayLike, *, mask: ArrayLike | None = None) -> NDArray[np.int64]:
    """Count how often each pair of gray levels are neighbours: 8 in an image, 26 in a volume.

    Parameters
    ----------
    levels : array_like of int
        From 0 to at most 4095. `GrayLevels.of` makes them from any image.
    mask : array_like of bool, optional
        Only pairs with both pixels inside it count.

    Examples
    --------
    >>> cooccurrence([[0, 0], [0, 1]])
    array([[6, 3],
           [3, 0]])
    """
    array = Image(as_integer_array(levels, "The gray levels")).data.astype(np.int64)
    inside = as_mask(mask, array.shape, "the image")
    counted = array if inside is None else array[inside]
    size = int(counted.max(initial=0)) + 1
    if counted.min(initial=0) < 0 or size > 4096:
        raise InputError("Gray levels run from 0 to 4095. Make them with GrayLevels.of(image).")
    # One more level stands for everything outside.
    array = array if inside is None else np.where(inside, array, size)
    rows, counts = array * (size + 1), np.zeros((size + 1) ** 2, np.int64)
    for neighbour in neighbours(array, size)[: 3**array.ndim // 2]:
        counts += np.bincount((rows + neighbour).ravel(), minlength=len(counts))
    forward = counts.reshape(size + 1, -1)[:size, :size]
    return forward + forward.T


def estimate_classes(
    image: ImageLike, n_classes: int | None = None, *, mask: ArrayLike | None = None
) -> list[Estimate]:
    """Estimate each class's location and scale from the neighbours of the pixels at its mode.

    Modes whose neighbours are distributed alike, by the Kolmogorov-Smirnov distance, are merged.
    With ``n_classes``, no more than that many are kept, in the order found.

    Returns
    -------
    classes : list of Estimate
        In the image's units, from dark to bright.
    """
    if n_classes is not None:
        check_count(n_classes, "The number of classes")
    gray = GrayLevels.of(image, mask)
    matrix = cooccurrence(gray.levels, mask=gray.mask)
    classes: list[_Class] = []
    for mode in _modes(gray):
        new = _class_of(matrix, mode)
        if not any(_are_alike(kept, new) for kept in classes):
            classes.append(new)
    found = sorted(kept.estimate for kept in classes[:n_classes])
    # No class is narrower than the rounding to levels.
    return [Estimate(gray.lowest + gray.step * at, gray.step * max(s, 0.5)) for at, s in found]


def neighbours(array: NDArray[Any], outside: int) -> list[NDArray[Any]]:
    """Give the array as seen from each pixel's neighbours, diagonal ones too."""
    padded = np.pad(array, 1, constant_values=outside)
    return [
        padded[tuple(slice(at, at + size) for at, size in zip(start, array.shape, strict=True))]
        for start in product(range(3), repeat=array.ndim)
        if set(start) != {1}
    ]


def _gray(image: Image) -> NDArray[np.float64]:
    return image.values.mean(axis=-1, dtype=float)


def _range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Give the least and greatest value, but for a few that lie far out, such as hot pixels."""
    if not values.size:
        return 0.0, 0.0
    low, high = np.quantile(values, [0.001, 0.999])
    near = values[abs(values - (low + high) / 2) <= 1.5 * (high - low)] if high > low else values
    return float(near.min()), float(near.max())


def _modes(gray: GrayLevels) -> list[int]:
    histogram = np.bincount(gray.levels[gray.mask], minlength=LEVELS)
    modes: list[int] = []
    rest = _REST * histogram.sum()
    while histogram.sum() > rest:
        first, last = _densest_interval(histogram)
        used = np.flatnonzero(histogram)
        modes.append(int(used[np.argmin(abs(used - (first + last) / 2))]))
        histogram[first : last + 1] = 0
    return modes


def _densest_interval(histogram: NDArray[np.int64]) -> tuple[int, int]:
    centre = None
    for share in _SHARES:
        first, last = shortest_run(np.arange(LEVELS), histogram, share * histogram.sum())
        if (first + last) // 2 == centre:
            break
        centre = (first + last) // 2
    return first, last


class _Class(NamedTuple):
    """The histogram of the neighbours of a class's pixels, and its location and scale."""

    row: NDArray[np.int64]
    estimate: Estimate


def _class_of(matrix: NDArray[np.int64], mode: int) -> _Class:
    """Give the class that a mode belongs to."""
    levels = np.arange(len(matrix))
    found = _Class((levels == mode).astype(np.int64), Estimate(mode, 0.0))
    for _ in range(_READINGS):
        location, scale = found.estimate
        row = matrix[abs(levels - location) <= max(2, scale / 4)].sum(axis=0)
        if not row.any() or np.array_equal(row, found.row):
            break
        found = _Class(row, least_median_of_squares(levels, row))
    return found


def _are_alike(first: _Class, second: _Class) -> bool:
    near = abs(first.estimate.location - second.estimate.location) < _SAME_LOCATION
    return near and kolmogorov_smirnov(first.row, second.row) < _SAME_DISTRIBUTION
