"""Multi-atlas segmentation: register labelled images to a new one, and fuse their labels.

Two rules of label fusion are summed: shape-based averaging of signed distances, and non-local
weighted voting.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image, bounding_box
from ...core.jit import float_kernel
from ...core.parallel import each
from ...imaging.resample import Floats, coverage, pixel_places, resize, sample, shrink, smooth
from .mrf_registration import register_group
from .registration import (
    NEIGHBOURS,
    Comparison,
    Pair,
    by_axis,
    check_comparable,
    compare,
    demons,
    gradient_of,
    mismatch,
    register_affine,
)

# Labels are carried at this resolution at most, and interpolated beyond it.
MOST_PIXELS = {1: 4096, 2: 512**2, 3: 96**3}

# Lengths are in pixels, or in this share of the image's side if that is more.
_UNIT = 1 / 200
# Distances are linear up to about _NEAR, and stop growing at _FAR.
_NEAR, _FAR = 3.0, 20.0
_MATCH_BLUR = 5.0
# How far a class's border draws that of another atlas.
_BORDER = 2.0
# Keeps a class possible that no neighbour votes for.
_LEAST_VOTE = 0.01
# The Dice overlap from which two regions count as one specimen's.
_SAME_OUTLINE = 0.7
# Voters lie on a lattice of this step, within this radius, and count a quarter at this distance.
_STEP, _RADIUS, _FALLOFF = 2.0, 4.5, 4.0
# A squared difference this small, of images with a variance of 1, is as good as none.
_ALIKE = 0.01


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
        """Give some of the classes for `register_group`. Pixels of any other are not trusted."""
        sides = np.tanh(self.distances[classes] / _BORDER, dtype=np.float32)
        return np.concatenate([sides, self.trust * (sides < 0).any(axis=0, keepdims=True)])

    def aligned(self, image: Image, contrast: float) -> tuple[Pair, float]:
        """Align the training image to a new one by an affine map, and give their mismatch too.

        A mask much like the labelled region is taken for the specimen's outline. The map then fits
        the outlines alone, and the pair shows them, filled with each image at this ``contrast``.
        """
        own = Image(self.values, channel_axis=-1, spacing=self.spacing, mask=self.mask)
        labelled = self.trust == 1
        if image.mask is None or not _is_outline(image.mask, labelled, self.mask):
            fit = register_affine(own, image)
            return Pair(own, image, fit.affine), fit.mismatch
        check_comparable(own, image)
        own = replace(own, mask=labelled)
        fit = register_affine(_silhouette(own, 0), _silhouette(image, 0), may_be_aligned=False)
        pair = Pair(_silhouette(own, contrast), _silhouette(image, contrast), fit.affine)
        return pair, fit.mismatch


def _is_outline(
    mask: NDArray[np.bool_], labelled: NDArray[np.bool_], field: NDArray[np.bool_] | None
) -> bool:
    """Tell whether a mask is like the labelled region, and not a frame or the field of view."""
    if labelled.ndim != mask.ndim or not (mask.any() and labelled.any()):
        return False

    def dice(region: NDArray[np.bool_]) -> float:
        resized = resize(region[None], mask.shape)[0]
        return float(2 * resized[mask].sum() / (resized.sum() + mask.sum()))

    fill, labelled_fill = (region[bounding_box(region)].mean() for region in (mask, labelled))
    least = max(_SAME_OUTLINE, 0 if field is None else dice(field) - 0.02)
    return bool(fill < (1 + labelled_fill) / 2 and dice(labelled) >= least)


def _silhouette(image: Image, contrast: float) -> Image:
    """Give 0 outside the mask, and inside it 1 plus the standardised image times ``contrast``."""
    values = image.values if contrast else image.values[..., :1]
    inside = image.inside(values)
    scores = (values - np.median(inside, axis=0)) / np.maximum(inside.std(axis=0), 1e-6)
    filled = (1 + contrast * scores.clip(-3, 3)) * coverage(image)[0, ..., None]
    return Image(filled, channel_axis=-1, spacing=image.spacing)


def fuse_labels(
    atlases: Sequence[Atlas],
    image: Image,
    *,
    nearest: int,
    fuse: bool,
    contrast: float,
    stiffness: float,
    engine: str,
) -> Floats:
    """Register the ``nearest`` atlases to an image, and average their ``(K, ...)`` distances.

    At each pixel an atlas counts by how well it then matches the image around there. To ``fuse``
    them, Markov networks register them to one another too, and their labels add a weighted vote.
    The answer covers the image's frame, in fewer pixels if the image is large.
    """
    small = shrink(image, MOST_PIXELS[image.ndim])
    aligned = each(lambda atlas: (atlas, *atlas.aligned(small, contrast)), atlases)
    aligned = sorted(aligned, key=lambda one: one[2])[:nearest]
    chosen, pairs = [one[0] for one in aligned], [one[1] for one in aligned]
    if fuse:
        warps = register_group(pairs, _shared_regions(chosen), stiffness, engine)
    else:
        warps = each(lambda pair: demons(pair, NEIGHBOURS), pairs)
    total = np.zeros((1, *small.shape), np.float32)
    distances, votes = np.zeros((2, len(chosen[0].distances), *small.shape), np.float32)
    for atlas, (source, target, _), places in zip(chosen, pairs, warps, strict=True):
        compared = compare(source, target, places)
        trust, own = sample(atlas.trust[None], places), sample(atlas.distances, places)
        weight = trust / np.sqrt(mismatch(compared, _MATCH_BLUR * _unit(small), small.steps))
        total += weight
        distances += weight * own
        if fuse:
            votes += weight * weighted_votes(compared, own.argmin(0), trust, len(own), small.steps)
    return distances / total - (np.log(votes / total + _LEAST_VOTE) if fuse else 0)


def _shared_regions(atlases: Sequence[Atlas]) -> list[Floats] | None:
    """Give the classes that all the atlases show, if there are such."""
    shared = np.all([atlas.classes for atlas in atlases], axis=0)
    return [a.regions(shared) for a in atlases] if len(atlases) > 1 and shared.any() else None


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


def weighted_votes(
    compared: Comparison,
    labels: NDArray[np.integer],
    trust: Floats,
    n_labels: int,
    steps: tuple[float, ...],
) -> Floats:
    """Fuse labels by non-local weighted voting: give each class's ``(K, *shape)`` share.

    The atlas's pixels near a pixel of the target vote, each by how alike their descriptors are.

    Parameters
    ----------
    compared : Comparison
        The two images, once they have been registered.
    labels, trust : ndarray
        The label of each pixel of the warped image, and one plane of how much its vote counts.
    n_labels : int
        The number of classes.
    steps : tuple of float
        The length of a pixel along each axis.
    """
    warped, target, inside = compared
    offsets, nearness = _voters(steps)
    reach = np.abs(offsets).max(axis=1)
    planes = _descriptors(warped, inside, steps), trust * inside, labels[None]
    voters = np.pad(
        np.concatenate(planes, dtype=np.float32), [(0, 0), *zip(reach, reach, strict=True)]
    )
    # For the first pixel of each row, the flat place of each of its voters.
    firsts = np.indices((*labels.shape[:-1], 1)).reshape(labels.ndim, -1, 1)
    starts = np.ravel_multi_index(
        tuple(firsts + (offsets + reach[:, None])[:, None]), voters.shape[1:]
    )
    rows = -1, len(starts), labels.shape[-1]
    descriptors = np.ascontiguousarray(_descriptors(target, inside, steps)).reshape(rows)
    votes = np.zeros((n_labels, *descriptors.shape[1:]), np.float32)
    _add_votes(descriptors, voters.reshape(len(voters), -1), starts, nearness, votes)
    votes /= np.maximum(votes.sum(axis=0), 1e-30)
    return votes.reshape(n_labels, *labels.shape)


def _voters(steps: tuple[float, ...]) -> tuple[NDArray[np.intp], Floats]:
    """Give the ``(ndim, n)`` offsets of a pixel's voters, and how much each counts."""
    lattice = np.arange(-(_RADIUS // _STEP), _RADIUS // _STEP + 1) * _STEP
    along = [np.unique(np.rint(lattice / step)).astype(np.intp) for step in steps]
    offsets = np.reshape(np.meshgrid(*along, indexing="ij"), (len(steps), -1))
    distances = np.linalg.norm(offsets.T * steps, axis=1)
    near = distances <= _RADIUS
    return offsets[:, near], ((1 + (distances[near] / _FALLOFF) ** 2) ** -2).astype(np.float32)


def _descriptors(planes: Floats, inside: Floats, steps: tuple[float, ...]) -> Floats:
    """Describe each pixel by its brightness and its gradient, which tell a border's sides apart."""
    blurred = smooth(inside * planes, 1.0, steps) / (smooth(inside, 1.0, steps) + 1e-6)
    gradient = gradient_of(blurred, inside) / by_axis(steps)
    return np.concatenate([planes, *gradient]) / np.float32(np.sqrt(len(planes)))


@float_kernel
def _add_votes(
    descriptors: Floats, voters: Floats, starts: NDArray[np.intp], nearness: Floats, votes: Floats
) -> None:
    """Add up the votes, row by row. ``voters`` holds descriptors, then trust and label."""
    n_planes, n_rows, width = descriptors.shape
    distance = np.empty(width, np.float32)
    for row in range(n_rows):
        for voter in range(len(nearness)):
            start = np.uintp(starts[row, voter])
            for x in range(width):
                distance[x] = _ALIKE
            for plane in range(n_planes):
                for x in range(width):
                    difference = descriptors[plane, row, x] - voters[plane, start + np.uintp(x)]
                    distance[x] += difference * difference
            for x in range(width):
                at, cube = start + np.uintp(x), distance[x] * distance[x] * distance[x]
                label = np.uintp(voters[n_planes + 1, at])
                votes[label, row, x] += nearness[voter] * voters[n_planes, at] / cube
