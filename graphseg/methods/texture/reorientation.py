"""Find which way round an image lies, among the flips and transpositions of its axes.

Texture is learned at the training images' orientation, which is much of what tells fabrics and
fibres apart. A new image's orientation is therefore a hidden variable of the whole image, and is
set by maximum likelihood. Its labels then do not depend on the way in which it was stored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...imaging.mixture import Mixture, fit_mixture, log_sum_exp, mixture_costs
from .patches import FIRST_LABEL, MISSING, draw_patches

_SIDE, _COMPONENTS = 3, 4
_PATCHES_A_CLASS = 4000
# A Gaussian gets at least this many patches for each of its dimensions.
_PATCHES_A_DIMENSION = 20
# In units of the pixels' variance.
_VARIANCE_FLOOR = 2e-3
# How many of a new image's patches are scored, over all symmetries.
_SCORES = 2**17
# No patch counts for more nats than this, so that seams and specks cannot decide.
_CLIP = 4.0
# A symmetry is not tried if it leaves a class less than this share of its lead over the others.
_LEAST_LEAD = 1 / 3


class Symmetry(NamedTuple):
    """A new order of the spatial axes, and then the axes to reverse."""

    order: tuple[int, ...]
    flips: tuple[int, ...]

    def apply(self, array: NDArray[Any]) -> NDArray[Any]:
        """Turn an array whose first axes are spatial."""
        return np.flip(np.moveaxis(array, self.order, range(len(self.order))), self.flips)

    def undo(self, array: NDArray[Any]) -> NDArray[Any]:
        """Turn an array back."""
        return np.moveaxis(np.flip(array, self.flips), range(len(self.order)), self.order)

    def turned(self, image: Image) -> Image:
        """Turn an image, with its mask and spacing."""
        if self == symmetries(image.ndim)[0]:
            return image
        return replace(
            image,
            data=self.apply(image.data),
            mask=None if image.mask is None else self.apply(image.mask),
            spacing=image.spacing and tuple(image.spacing[axis] for axis in self.order),
        )


def symmetries(ndim: int) -> list[Symmetry]:
    """List the 2, 8 or 48 symmetries of a line, square or cube, the identity first."""
    flips = [tuple(np.flatnonzero(bits).tolist()) for bits in product((0, 1), repeat=ndim)]
    return [Symmetry(*both) for both in product(permutations(range(ndim)), flips)]


@dataclass(frozen=True, eq=False)
class TrainingOrientation:
    """The training images' orientation, as a Gaussian mixture of each class's smallest patches.

    Attributes
    ----------
    mixtures : list of Mixture
        Of gray patches, less ``mean`` and divided by ``deviation``.
    steps : tuple of float
        The training images' `Image.steps`.
    allowed : ndarray of bool
        For each of the `symmetries`, whether it is tried. One that would make a class look like
        another is not: there, direction is what the labels mean.
    """

    mixtures: list[Mixture]
    mean: float
    deviation: float
    steps: tuple[float, ...]
    allowed: NDArray[np.bool_]

    def __post_init__(self) -> None:
        ndim = len(self.steps)
        if not (
            1 <= ndim <= 3
            and self.allowed.shape == (len(symmetries(ndim)),)
            and {mixture.means.shape[-1] for mixture in self.mixtures} == {_SIDE**ndim}
        ):
            raise InputError("Its record of the training images' orientation is damaged.")

    @classmethod
    def of(cls, images: Sequence[Image], labels: Sequence[NDArray[np.int32]]) -> Self | None:
        """Learn it from labelled images; ``None`` if they are too small to hold a patch."""
        ndim, rng = images[0].ndim, np.random.default_rng(0)
        most = _PATCHES_A_CLASS * (1 + max(int(array.max()) for array in labels))
        patches = draw_patches(images, labels, (_SIDE,) * ndim, most, rng)
        patches = patches[rng.permutation(np.flatnonzero((patches.symbols != MISSING).all(axis=1)))]
        classes = patches.symbols[:, _SIDE**ndim // 2] - FIRST_LABEL
        gray = patches.values.mean(axis=-1).T
        by_class = [gray[:, classes == k] for k in np.flatnonzero(np.bincount(classes) > 1)]
        if not by_class:
            return None
        mean, deviation = float(gray.mean()), max(float(gray.std()), 1e-5)
        by_class = [(points - mean) / np.float32(deviation) for points in by_class]
        mixtures = [_fit(points[:, ::2]) for points in by_class]
        allowed = _keeps_classes_apart(mixtures, [points[:, 1::2] for points in by_class], ndim)
        return cls(mixtures, mean, deviation, images[0].steps, allowed)

    def find(self, image: Image) -> Symmetry:
        """Give the symmetry under which an image is likeliest."""
        tried = [s for s, ok in zip(symmetries(image.ndim), self.allowed, strict=True) if ok]
        # A coarse axis goes where the training images had theirs.
        misfits = [np.abs(np.log(np.take(image.steps, s.order) / self.steps)).sum() for s in tried]
        tried = [s for s, misfit in zip(tried, misfits, strict=True) if misfit < min(misfits) + 0.2]
        points = _symmetric_sample(image, _SCORES // len(symmetries(image.ndim)))
        if not points.size:
            return tried[0]
        points = (points - self.mean) / np.float32(self.deviation)
        logs = np.array(
            [log_sum_exp(-mixture_costs(self.mixtures, _turned(points, s))) for s in tried]
        )
        totals = np.maximum(logs - logs.max(axis=0), -_CLIP).mean(axis=1, dtype=np.float64)
        return tried[int(np.argmax(totals.round(6)))]


def _fit(points: NDArray[np.float32]) -> Mixture:
    count = min(_COMPONENTS, 1 + points.shape[1] // (_PATCHES_A_DIMENSION * len(points)))
    return fit_mixture(points, count, floor=_VARIANCE_FLOOR)


def _turned(points: NDArray[np.float32], symmetry: Symmetry) -> NDArray[np.float32]:
    """Turn each of ``(P, n)`` patches."""
    shaped = points.reshape(*[_SIDE] * len(symmetry.order), -1)
    return symmetry.apply(shaped).reshape(points.shape)


def _keeps_classes_apart(
    mixtures: list[Mixture], held_out: list[NDArray[np.float32]], ndim: int
) -> NDArray[np.bool_]:
    """Mark the symmetries under which no class fits another's mixture nearly as well as its own."""
    allowed = np.ones(len(symmetries(ndim)), bool)
    for label, points in enumerate(held_out if len(held_out) > 1 else []):
        some = points[:, : _SCORES // (len(allowed) * len(held_out))]
        costs = np.array([mixture_costs(mixtures, _turned(some, s)) for s in symmetries(ndim)])
        costs = costs.mean(axis=-1)
        leads = np.delete(costs, label, axis=1).min(axis=1) - costs[0, label]
        allowed &= leads >= _LEAST_LEAD * leads[0] if leads[0] > 0 else True
    return allowed


def _symmetric_sample(image: Image, count: int) -> NDArray[np.float32]:
    """Give about ``count`` gray ``(P, n)`` patches, from places that every symmetry keeps."""
    inside = image.shape if image.mask is None else [np.count_nonzero(image.mask)]
    step = max(1.0, (math.prod(inside) / count) ** (1 / image.ndim))
    starts = []
    for size in image.shape:
        half = np.arange(0, (size - _SIDE + 1) / 2, step).astype(np.intp)
        starts.append(np.union1d(half, size - _SIDE - half))
    offsets = product(range(_SIDE), repeat=image.ndim)
    places = [np.ix_(*(at + by for at, by in zip(starts, o, strict=True))) for o in offsets]
    points = np.array([image.values[at].mean(axis=-1).ravel() for at in places])
    if image.mask is None:
        return points
    return points[:, np.all([image.mask[at].ravel() for at in places], axis=0)]
