"""Carry the labels of training images over to a new image, by blending signed distances."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...core.parallel import each
from ...imaging.resample import Floats, pixel_places, resize, sample, shrink, smooth
from .affine import compare, place
from .label_fusion import local_votes
from .registration import CAUTIOUS, Pair, mismatch, register_together

# Labels are carried at this resolution at most, and interpolated beyond it.
MOST_PIXELS = {1: 4096, 2: 512**2, 3: 96**3}

# Lengths are in pixels, or in this share of the image's side if that is more.
_UNIT = 1 / 200
# Distances are linear up to about _NEAR, and stop growing at _FAR.
_NEAR, _FAR = 3.0, 20.0
_MATCH_BLUR = 5.0
# Keeps a class possible that no neighbour votes for.
_LEAST_VOTE = 0.01
# The Dice overlap from which two regions count as one specimen's.
_SAME_OUTLINE = 0.7


@dataclass(frozen=True, eq=False)
class Atlas:
    """A training image, with how far each of its pixels lies outside each class.

    Attributes
    ----------
    values, mask, spacing
        The image, shrunk if it was large.
    distances : (K, *shape) ndarray
        Signed distances, negative inside the class. They grow as a logarithm far from its border.
    trust : ndarray
        1 at labelled pixels, and less the further a pixel is from one.
    """

    values: NDArray[np.float32]
    mask: NDArray[np.bool_] | None
    spacing: tuple[float, ...] | None
    distances: NDArray[np.float16]
    trust: NDArray[np.float16]

    def __post_init__(self) -> None:
        shape = self.values.shape[:-1]
        if not (self.distances.size and self.distances.shape[1:] == self.trust.shape == shape):
            raise InputError("An atlas needs its values, distances and trust at the same pixels.")

    @classmethod
    def of(cls, image: Image, labels: NDArray[np.integer], n_labels: int) -> Self:
        """Make one from labels ``0..K−1``. A pixel with −1 takes the nearest label."""
        small = shrink(image, MOST_PIXELS[image.ndim])
        steps = np.divide(small.steps, _unit(small))
        filled, gap = nearest_labels(_shrink_labels(labels, small.shape), steps)
        distances = np.empty((n_labels, *small.shape), np.float16)
        for label, plane in enumerate(distances):
            signed = signed_distance(filled == label, steps).clip(-_FAR, _FAR)
            plane[...] = np.sign(signed) * _NEAR * np.log1p(np.abs(signed) / _NEAR)
        trust = np.maximum(1 / (1 + np.square(gap / _NEAR)), 1e-3).astype(np.float16)
        return cls(small.values, small.mask, small.spacing, distances, trust)

    @property
    def classes(self) -> NDArray[np.bool_]:
        """Which of the classes it shows."""
        return np.array([plane.min() < 0 for plane in self.distances])

    def regions(self, classes: NDArray[np.bool_]) -> Floats:
        """Give some of the classes as a `Pair` takes them. Pixels of any other are not trusted."""
        sides = np.tanh(self.distances[classes], dtype=np.float32)
        return np.concatenate([sides, self.trust * (sides < 0).any(axis=0, keepdims=True)])

    def beside(self, image: Image) -> tuple[Image, Image]:
        """Give the training image and a new one, ready to be registered.

        A mask much like the labelled region is taken for the specimen's outline. Both images are
        then black outside theirs, so that the outlines are matched too.
        """
        own = Image(self.values, channel_axis=-1, spacing=self.spacing, mask=self.mask)
        labelled = self.trust == 1
        if image.mask is None or image.ndim != own.ndim:
            return own, image
        outline = resize(labelled[None], image.shape)[0]
        if 2 * outline[image.mask].sum() < _SAME_OUTLINE * (outline.sum() + image.mask.sum()):
            return own, image
        return (
            replace(own, data=self.values * labelled[..., None], mask=None),
            Image(image.values, channel_axis=-1, spacing=image.spacing),
        )


def atlas_costs(atlases: Sequence[Atlas], image: Image, nearest: int, fuse: bool) -> Floats:
    """Register the ``nearest`` atlases to an image, and average their ``(K, ...)`` distances.

    At each pixel an atlas counts by how well it then matches the image around there. To ``fuse``
    them, their labels are registered to one another too, and vote by their looks. The answer
    covers the image's frame, in fewer pixels if the image is large.
    """
    small = shrink(image, MOST_PIXELS[image.ndim])
    placed = each(lambda atlas: (atlas, place(*atlas.beside(small))), atlases)
    placed = sorted(placed, key=lambda one: one[1].mismatch)[:nearest]
    chosen = [atlas for atlas, _ in placed]
    pairs = [Pair(*atlas.beside(small), placement.affine) for atlas, placement in placed]
    warps = register_together(_with_regions(pairs, chosen) if fuse else pairs, CAUTIOUS)
    total = np.zeros((1, *small.shape), np.float32)
    distances, votes = np.zeros((2, len(chosen[0].distances), *small.shape), np.float32)
    for atlas, (source, target, *_), places in zip(chosen, pairs, warps, strict=True):
        compared = compare(source, target, places)
        trust, own = sample(atlas.trust[None], places), sample(atlas.distances, places)
        weight = trust / np.sqrt(mismatch(compared, _MATCH_BLUR * _unit(small), small.steps))
        total += weight
        distances += weight * own
        if fuse:
            votes += weight * local_votes(compared, own.argmin(0), trust, len(own), small.steps)
    return distances / total - (np.log(votes / total + _LEAST_VOTE) if fuse else 0)


def _with_regions(pairs: list[Pair], atlases: Sequence[Atlas]) -> list[Pair]:
    """Add the classes that all the atlases show, if there are such."""
    shared = np.all([atlas.classes for atlas in atlases], axis=0)
    if len(atlases) == 1 or not shared.any():
        return pairs
    return [p._replace(regions=a.regions(shared)) for a, p in zip(atlases, pairs, strict=True)]


def class_shares(
    labels: Sequence[NDArray[np.integer]], n_labels: int, frame: Image, radius: float
) -> Floats:
    """Give each class's ``(K, ...)`` share of the labels near each place of a frame.

    ``radius`` is the deviation of the neighbourhood, as a share of the frame's side.
    """
    small = shrink(frame, MOST_PIXELS[frame.ndim])
    counts = np.zeros((n_labels, *small.shape), np.float32)
    for array in labels:
        for label in np.unique(array[array >= 0]):
            counts[label] += resize((array == label)[None], small.shape)[0]
    # A little of the overall shares stands in where nothing nearby is labelled.
    overall = counts.mean(axis=tuple(range(1, counts.ndim)), keepdims=True)
    near = smooth(counts, radius * _side(small), small.steps) + 1e-3 * overall
    return near / near.sum(axis=0)


def signed_distance(inside: NDArray[np.bool_], steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the distance to a region's border, negative inside it, and infinite if it has none.

    Examples
    --------
    >>> signed_distance(np.array([True, True, False, False, False]), np.ones(1)).tolist()
    [-1.5, -0.5, 0.5, 1.5, 2.5]
    """
    from scipy.ndimage import distance_transform_edt

    if inside.all() or not inside.any():
        return np.where(inside, -np.inf, np.inf)
    half = steps.min() / 2
    within, without = (distance_transform_edt(side, steps) - half for side in (inside, ~inside))
    return np.where(inside, -within, without)


def nearest_labels(
    labels: NDArray[np.integer], steps: NDArray[np.float64]
) -> tuple[NDArray[np.integer], NDArray[np.float64]]:
    """Give each pixel the nearest label that is not −1, and its distance from there."""
    from scipy.ndimage import distance_transform_edt

    gap, nearest = distance_transform_edt(labels < 0, steps, return_indices=True)
    return labels[tuple(nearest)], gap


def _shrink_labels(labels: NDArray[np.integer], shape: tuple[int, ...]) -> NDArray[np.integer]:
    """Take the label at each new pixel's centre, or any under it, so that thin marks survive."""
    if labels.shape == shape:
        return labels
    marked = labels
    for axis, size in enumerate(shape):
        starts = np.arange(size) * labels.shape[axis] // size
        marked = np.maximum.reduceat(marked, starts, axis)
    centres = (np.moveaxis(pixel_places(shape), 0, -1) + 0.5) * labels.shape
    central = labels[tuple(np.moveaxis(centres, -1, 0).astype(int))]
    return np.where(central >= 0, central, marked)


def _side(image: Image) -> float:
    """Give the side of a square or cube of the image's size, in its finest pixels."""
    return (math.prod(image.shape) * math.prod(image.steps)) ** (1 / image.ndim)


def _unit(image: Image) -> float:
    return max(1.0, _UNIT * _side(image))
