"""Martínez Pérez's (1996) method: histogram modes, the co-occurrence matrix, region growing.

The method is stated for 256 gray levels. Here those span the range of the data, whatever its type.
The thesis takes the first three modes, but the search often lands on the shoulders of a wide class.
So there are three steps beyond it. The search goes on until the histogram is nearly used up. A
class's neighbours are read again at its new location until that repeats, as in mean shift, which
leads a shoulder back to its class. And a small class on such a shoulder is found from the
neighbours that chance does not explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, as_mask, as_real_array, check_count
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image, bounding_box
from ...core.jit import inline, kernel
from ...core.state import learned, with_state
from ...imaging.normalisation import winsorised
from ...imaging.statistics import (
    Estimate,
    kolmogorov_smirnov,
    least_median_of_squares,
    shortest_run,
)
from ...imaging.watershed import neighbour_offsets
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image
from ...potentials.trained import check_enough_labels

LEVELS = 256
_SHARES = np.arange(50, 10, -5) / 100
# Two classes are one if both their locations, in levels, and their distributions are this close.
_SAME_LOCATION = 5
_SAME_DISTRIBUTION = 0.1
# The search for modes ends with this share of the pixels left.
_REST = 0.05
# A small class shows as this share of a mode's neighbours, beyond chance and sampling error.
_LEAST_EXCESS, _ENOUGH_PAIRS = 0.05, 8 * 256**2
_FAR_WIDER = 2.0


class GrayLevels(NamedTuple):
    """An image as ``levels`` from 0 to 255, which stand for ``lowest + step · level``."""

    levels: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    lowest: float
    step: float

    @classmethod
    def of(cls, image: ImageLike, mask: ArrayLike | None = None) -> "GrayLevels":
        """Spread the levels over the values in the mask, less outliers. Channels are averaged."""
        checked = winsorised(as_image(image, mask=mask))
        gray = checked.values.mean(axis=-1, dtype=float)
        inside = np.ones(checked.shape, bool) if checked.mask is None else checked.mask
        counted = checked.inside(gray) if inside.any() else np.zeros(1)
        lowest, highest = float(counted.min()), float(counted.max())
        step = (highest - lowest) / (LEVELS - 1) or 1.0
        # The offset keeps a value that lies halfway between levels from hanging on its rounding.
        levels = np.floor((gray - lowest) / step + 0.501).clip(0, LEVELS - 1).astype(np.uint8)
        return cls(levels, inside, lowest * checked.white, step * checked.white)


def find_modes(image: ImageLike, *, mask: ArrayLike | None = None) -> NDArray[np.float64]:
    """Find the histogram's modes, as the centres of its densest intervals.

    The narrowest interval that holds 50%, 45% … 15% of the pixels is found, until two in a row
    have the same centre. That is a mode; its pixels are set aside, and the search starts again.

    Parameters
    ----------
    image : Image or array_like
        Channels are averaged.
    mask : array_like of bool, optional
        The pixels that count.

    Returns
    -------
    modes : ndarray
        In the image's units, in the order found.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> find_modes([10] * 6 + [30] * 4).round().tolist()
    [10.0, 30.0]
    """
    gray = GrayLevels.of(image, mask)
    return gray.lowest + gray.step * np.array(_modes(gray), float)


def cooccurrence(
    levels: ArrayLike, *, mask: ArrayLike | None = None, periodic: bool = False
) -> NDArray[np.int64]:
    """Count how often each pair of gray levels are neighbours: 8 in an image, 26 in a volume.

    Parameters
    ----------
    levels : array_like of int
        From 0 to at most 4095. `GrayLevels.of` makes them from any image.
    mask : array_like of bool, optional
        Only pairs with both pixels inside it count.
    periodic : bool
        Whether opposite borders are neighbours, so that every pixel has as many.

    Returns
    -------
    counts : (L, L) ndarray of int64
        Symmetric: each pair is counted in both orders.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> cooccurrence([[0, 0], [0, 1]])
    array([[6, 3],
           [3, 0]])
    """
    array = as_image(Image(as_integer_array(levels, "The gray levels"))).data.astype(np.int64)
    inside = as_mask(mask, array.shape, "the image")
    counted = array if inside is None else array[inside]
    size = int(counted.max(initial=0)) + 1
    if counted.min(initial=0) < 0 or size > 4096:
        raise InputError("Gray levels run from 0 to 4095. Make them with GrayLevels.of(image).")
    # One more level stands for everything outside.
    array = array if inside is None else np.where(inside, array, size)
    rows, counts = array * (size + 1), np.zeros((size + 1) ** 2, np.int64)
    for neighbour in neighbours(array, None if periodic else size)[: 3**array.ndim // 2]:
        counts += np.bincount((rows + neighbour).ravel(), minlength=len(counts))
    forward = counts.reshape(size + 1, -1)[:size, :size]
    return forward + forward.T


def estimate_classes(
    image: ImageLike, n_classes: int | None = None, *, mask: ArrayLike | None = None
) -> list[Estimate]:
    """Estimate each class's location and scale from the neighbours of the pixels at its mode.

    Modes whose neighbours are distributed alike, by the Kolmogorov-Smirnov distance, are merged.
    With ``n_classes``, no more than that many are kept, in the order found.

    Parameters
    ----------
    image : Image or array_like
        Channels are averaged.
    n_classes : int, optional
        The most classes to keep.
    mask : array_like of bool, optional
        The pixels that count.

    Returns
    -------
    classes : list of Estimate
        In the image's units, from dark to bright.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> [round(found.location) for found in estimate_classes([10] * 6 + [30] * 4)]
    [10, 30]
    """
    if n_classes is not None:
        check_count(n_classes, "The number of classes")
    gray = GrayLevels.of(image, mask)
    box = bounding_box(gray.mask)
    matrix = cooccurrence(gray.levels[box], mask=gray.mask[box], periodic=True)
    classes: list[_Class] = []
    for new in (_class_of(matrix, mode) for mode in _modes(gray)):
        if not any(_are_alike(kept, new) for kept in classes):
            classes.append(new)
    found = sorted(_with_small_classes([kept.estimate for kept in classes], matrix)[:n_classes])
    # No class is narrower than the rounding to levels.
    return [Estimate(gray.lowest + gray.step * at, gray.step * max(s, 0.5)) for at, s in found]


def neighbours(array: NDArray[Any], outside: int | None) -> list[NDArray[Any]]:
    """Give the array as seen from each pixel's neighbours, diagonal ones too.

    Beyond the border lies the value ``outside``, or if that is None the opposite border.
    """
    padded = (
        np.pad(array, 1, "wrap") if outside is None else np.pad(array, 1, constant_values=outside)
    )
    return [
        padded[tuple(slice(at, at + size) for at, size in zip(start, array.shape, strict=True))]
        for start in product(range(3), repeat=array.ndim)
        if set(start) != {1}
    ]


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


def _class_of(matrix: NDArray[np.int64], mode: int, beyond_chance: bool = False) -> _Class:
    """Give the class that a mode belongs to, from all its neighbours or the unexpected."""
    levels, chance = np.arange(len(matrix)), matrix.sum(axis=0) / max(matrix.sum(), 1)
    found = _Class((levels == mode).astype(np.int64), Estimate(mode, 0.0))
    visited = set()
    # Stopped early, an estimate on its way from one class to another would count as a third.
    while found.estimate not in visited:
        visited.add(found.estimate)
        location, scale = found.estimate
        row = matrix[abs(levels - location) <= max(2, scale / 4)].sum(axis=0)
        if beyond_chance:
            # Counts are scaled to one size of image, so that more of the same finds no more.
            row = np.rint(row * (_ENOUGH_PAIRS / max(matrix.sum(), 1)))
            excess = (row - row.sum() * chance).clip(0).astype(np.int64)
            error = 0.7 * np.sqrt(row).sum()
            row = excess * (excess.sum() > _LEAST_EXCESS * row.sum() + error)
        if not row.any():
            break
        found = _Class(row, least_median_of_squares(levels, row))
    return found


def _with_small_classes(found: list[Estimate], matrix: NDArray[np.int64]) -> list[Estimate]:
    """Add the classes that are outnumbered at their own mode, and correct those nearly so."""
    for level in range(0, LEVELS, _SAME_LOCATION * 2):
        row, new = _class_of(matrix, level, beyond_chance=True)
        if row.sum() <= 1:
            continue
        # An estimate that is far wider, off centre and yet covers this one, is of two classes.
        found = [
            old
            for old in found
            if not (
                old.scale > _FAR_WIDER * new.scale
                and new.scale / 2 < abs(new.location - old.location) <= old.scale
            )
        ]
        reach = max(new.scale, _SAME_LOCATION)
        if all(abs(new.location - old.location) > max(old.scale, reach) for old in found):
            found.append(new)
    return found


def _are_alike(first: _Class, second: _Class) -> bool:
    gap = abs(first.estimate.location - second.estimate.location)
    is_shoulder = gap < min(first.estimate.scale, second.estimate.scale) / 2
    is_alike = kolmogorov_smirnov(first.row, second.row) < _SAME_DISTRIBUTION
    return is_shoulder or (gap < _SAME_LOCATION and is_alike)


_OUTSIDE, _OPEN, _QUEUED = -1, -2, -3
# By this many deviations, what is left is walled in by the mask or by outliers.
_WIDEST = 12


def segment_by_modes(
    image: ImageLike, n_classes: int | None = None, *, mask: ArrayLike | None = None
) -> NDArray[np.int32]:
    """Run the whole published method: modes, their neighbours' statistics, and region growing.

    Parameters
    ----------
    image : Image or array_like
        Channels are averaged.
    n_classes : int, optional
        The most classes to keep.
    mask : array_like of bool, optional
        The pixels that count.

    Returns
    -------
    labels : ndarray of int32
        ``0..K−1`` from dark to bright, and −1 outside the mask.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> segment_by_modes([10] * 4 + [30] * 4).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    return grow_regions(image, estimate_classes(image, n_classes, mask=mask), mask=mask)


def segment_class_again(
    image: ImageLike, labels: ArrayLike, label: int, n_classes: int | None = None
) -> NDArray[np.int32]:
    """Segment one class inside its own mask. Its parts take its place; later classes move up.

    Parameters
    ----------
    image : Image or array_like
        Channels are averaged.
    labels : array_like of int
        The segmentation so far.
    label : int
        The class to segment.
    n_classes : int, optional
        The most classes to keep.

    Returns
    -------
    labels : ndarray of int32

    References
    ----------
    .. [1] M. E. Martínez Pérez, master's thesis, UNAM, 1996; see `segment_by_modes`.

    Examples
    --------
    >>> segment_class_again([1] * 4 + [5] * 4 + [9], [0] * 8 + [1], 0).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1, 2]
    """
    before = as_integer_array(labels, "The labels").astype(np.int32)
    if not (before == label).any():
        raise InputError(f"No pixel has the label {label}. Choose one that the labels hold.")
    parts = segment_by_modes(as_image(image, shape=before.shape), n_classes, mask=before == label)
    return np.where(parts >= 0, label + parts, before + max(parts.max(), 0) * (before > label))


def grow_regions(
    image: ImageLike, classes: Sequence[tuple[float, float]], *, mask: ArrayLike | None = None
) -> NDArray[np.int32]:
    """Label an image by growing each class from its seeds.

    A seed lies within one scale of its class's location, as do half of its neighbours. A pixel
    joins a class that it touches once it lies within ``a`` scales, for ``a`` = 1, 1.5, 2 … If
    several would have it, most neighbours win, and then the nearest class.

    Parameters
    ----------
    image : Image or array_like
        Channels are averaged.
    classes : sequence of (location, scale)
        In the image's units, as `estimate_classes` gives them.
    mask : array_like of bool, optional
        The pixels to label. The others get −1.

    Returns
    -------
    labels : ndarray of int32
        The number of each pixel's class.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> grow_regions([10, 10, 10, 14, 20, 20, 20], [(10, 3), (20, 3)]).tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """
    checked = as_image(image, mask=mask)
    if checked.mask is not None and not checked.mask.any():
        return np.full(checked.shape, _OUTSIDE, np.int32)
    table = as_real_array(classes, "The classes") / checked.white
    if table.shape[1:] != (2,) or not (np.isfinite(table).all() and (table[:, 1] > 0).all()):
        raise InputError("Give each class as a finite location and a scale above 0.")
    locations, scales = table.T.astype(np.float32)
    gray = checked.values.mean(axis=-1, keepdims=True)
    return grow(abs(gray - locations) / scales, checked.mask)


def grow(distances: NDArray[np.float32], mask: NDArray[np.bool_] | None) -> NDArray[np.int32]:
    """Grow regions, given each pixel's ``(*shape, K)`` distance from each class in scales."""
    inside = np.ones(distances.shape[:-1], bool) if mask is None else mask
    # Whole levels often lie exactly on a limit, and must not fall either way by rounding.
    distances = distances - np.float32(1e-4)
    labels = np.pad(_seeds(distances, inside), 1, constant_values=_OUTSIDE)
    rows = np.pad(distances, [(1, 1)] * inside.ndim + [(0, 0)]).reshape(labels.size, -1)
    flat, jumps = labels.reshape(-1), neighbour_offsets(labels)[1]
    left = np.flatnonzero(flat == _OPEN)
    for limit in np.arange(1, _WIDEST, 0.5):
        _spread(flat, rows, jumps, limit, left.copy())
        left = left[flat[left] == _OPEN]
    flat[left] = rows[left].argmin(axis=1)
    return labels[(slice(1, -1),) * inside.ndim].copy()


def _seeds(distances: NDArray[np.float32], inside: NDArray[np.bool_]) -> NDArray[np.int32]:
    seeds = np.full(inside.shape, _OUTSIDE, np.int32)
    seeds[inside] = _OPEN
    claims = np.zeros(inside.shape, np.int32)
    n_neighbours = sum(neighbours(inside.view(np.uint8), 0))
    for label in range(distances.shape[-1]):
        near = inside & (distances[..., label] <= 1)
        seeded = near & (2 * sum(neighbours(near.view(np.uint8), 0)) >= n_neighbours)
        seeds[seeded] = label
        claims += seeded
    # Where the intervals overlap, a pixel may qualify twice. Growing settles it.
    seeds[claims > 1] = _OPEN
    return seeds


@kernel
def _spread(
    labels: NDArray[np.int32],
    distances: NDArray[np.float32],
    jumps: NDArray[np.int64],
    limit: float,
    front: NDArray[np.int64],
) -> None:
    """Let open pixels join, a layer at a time, so that no direction is favoured."""
    size, votes = front.size, np.zeros(distances.shape[1], np.int32)
    chosen, coming = np.empty(size, np.int32), np.empty(size, np.int64)
    while size:
        for at in range(size):
            chosen[at] = _choice(labels, distances, jumps, limit, front[at], votes)
        for at in range(size):
            labels[front[at]] = chosen[at]
        n_coming = 0
        for at in range(size):
            for jump in jumps:
                if chosen[at] >= 0 and labels[front[at] + jump] == _OPEN:
                    labels[front[at] + jump] = _QUEUED
                    coming[n_coming] = front[at] + jump
                    n_coming += 1
        front, coming, size = coming, front, n_coming


@inline
def _choice(
    labels: NDArray[np.int32],
    distances: NDArray[np.float32],
    jumps: NDArray[np.int64],
    limit: float,
    pixel: int,
    votes: NDArray[np.int32],
) -> int:
    """Give the class that a pixel joins, or `_OPEN`."""
    for jump in jumps:
        if labels[pixel + jump] >= 0:
            votes[labels[pixel + jump]] += 1
    best, most, least = _OPEN, 0, 0.0
    for label in range(votes.size):
        count, distance = votes[label], distances[pixel, label]
        if distance <= limit and (count > most or (count == most and distance < least)):
            best, most, least = label, count, max(distance, 0.0)
        votes[label] = 0
    return best


@dataclass
class GrownRegions(BasePotential):
    """A label costs 0 where region growing from the histogram's modes gives it, and 1 elsewhere.

    Alone in a model, it is the method of Martínez Pérez (1996). `Robust` is the better choice for
    real work. It has no parameters: a model's number of classes is the most that it keeps.

    References
    ----------
    .. [1] M. E. Martínez Pérez, "Algoritmo de segmentación basado en estadística robusta y matriz
       de coocurrencia", master's thesis, UNAM, 1996.

    Examples
    --------
    >>> GrownRegions().prepare(Image([10] * 6 + [30] * 4), Hints()).n_labels
    2
    """

    classes_: Sequence[Estimate] = learned(())

    finds_n_labels = True
    learns = False

    @property
    def n_labels(self) -> int:
        """The number of classes that were found."""
        return max(1, len(self.classes_))

    def fit(self, images: object, labels: object) -> Self:
        """Refuse, since the classes that it finds would not be those of the labels."""
        raise InputError(
            "GrownRegions finds its classes in each image, and learns nothing from labels. "
            "Segment with it as it is, or train 'mixture' or 'texture'."
        )

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has found this image's classes."""
        return with_state(self, classes_=estimate_classes(image, hints.n_labels))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        image = needs_image(self, image)
        classes = self.classes_ or estimate_classes(image, n_labels)
        check_enough_labels(self, len(classes), n_labels)
        labels = grow_regions(image, classes)
        return NodeTerm((labels[..., None] != np.arange(n_labels)).astype(np.float32))

    def report(self, image: Image) -> Report:
        """Give each class's location and scale."""
        lines = (f"{location:.4g} ± {scale:.3g}" for location, scale in self.classes_)
        return Report([f"Class {n} was grown from {line}." for n, line in enumerate(lines, 1)])
