"""Grow regions from the surest pixels outward (Martínez Pérez 1996)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, as_real_array
from ...core.errors import InputError
from ...core.image import ImageLike, as_image
from ...core.jit import inline, kernel
from ...imaging.watershed import neighbour_offsets
from .modes import estimate_classes, neighbours

_OUTSIDE, _OPEN, _QUEUED = -1, -2, -3
# By this many deviations, what is left is walled in by the mask or by outliers.
_WIDEST = 12


def segment_by_modes(
    image: ImageLike, n_classes: int | None = None, *, mask: ArrayLike | None = None
) -> NDArray[np.int32]:
    """Run the whole published method: modes, their neighbours' statistics, and region growing.

    Returns
    -------
    labels : ndarray of int32
        ``0..K−1`` from dark to bright, and −1 outside the mask.
    """
    return grow_regions(image, estimate_classes(image, n_classes, mask=mask), mask=mask)


def segment_class_again(
    image: ImageLike, labels: ArrayLike, label: int, n_classes: int | None = None
) -> NDArray[np.int32]:
    """Segment one class inside its own mask. Its parts take its place; later classes move up."""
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
        planted = near & (2 * sum(neighbours(near.view(np.uint8), 0)) >= n_neighbours)
        seeds[planted] = label
        claims += planted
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
