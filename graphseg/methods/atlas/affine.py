"""Lay one image on another by an affine map, and compare the two whatever their brightness."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...imaging.resample import Floats, coverage, pixel_places, planes_of, sample, shrink

_THUMBNAIL_PIXELS = {1: 64, 2: 40**2, 3: 20**3}
_AFFINE_STEPS = 10
_MATCHING_ROUNDS = 3
# A real difference, in units of the image's deviation.
_OUTLIER = 0.1
# The mismatch of a pixel that has no partner.
_UNMATCHED = 0.3
# Frames count as aligned already, unless a map leaves less than this share of their mismatch,
# and moves the specimen by more of the frame than a warp can.
_CLEARLY_BETTER, _WARP_REACH = 0.4, 0.04


class Placement(NamedTuple):
    """An ``(ndim, ndim + 1)`` affine map from the fixed image's places to the moving one's.

    ``mismatch`` is 0 if the images then agree, and about 1 if they are unrelated.
    """

    affine: NDArray[np.float64]
    mismatch: float


class Comparison(NamedTuple):
    """The ``(C, *shape)`` planes of two images in one frame, and how far each pixel is in both.

    Each image has mean 0 and deviation 1, over those of the pixels where the two roughly agree.
    """

    warped: Floats
    target: Floats
    overlap: Floats


def place(moving: Image, fixed: Image) -> Placement:
    """Find the affine map that lays ``moving`` best on ``fixed``, from several first guesses."""
    if (moving.ndim, moving.n_channels) != (fixed.ndim, fixed.n_channels):
        raise InputError(
            f"{moving!r} cannot be registered to {fixed!r}: they must have the same number of "
            "axes and of channels."
        )
    source, target = (shrink(image, _THUMBNAIL_PIXELS[fixed.ndim]) for image in (moving, fixed))
    physical = moving.spacing and fixed.spacing
    extents = [np.multiply(i.shape, (physical and i.spacing) or i.steps) for i in (moving, fixed)]
    # The frames may show the same field of view, or have pixels of the same size.
    scales = np.unique([np.ones(fixed.ndim), extents[1] / extents[0]], axis=0)
    centres = [_mean_over_detail(i, pixel_places(i.shape)) for i in (source, target)]
    in_frame, fitted = [], []
    for scale in scales:
        for shift in (np.zeros(fixed.ndim), centres[0] - scale * centres[1]):
            path = _descend(source, target, np.column_stack([np.diag(scale), shift]))
            fitted.extend(path)
            if not shift.any():
                in_frame.append(path[0])
    plain, best = (min(some, key=lambda one: one.mismatch) for some in (in_frame, fitted))
    moves = moved(best.affine - plain.affine, pixel_places(target.shape))
    is_far = np.sqrt(_mean_over_detail(target, np.square(moves)).sum()) > _WARP_REACH
    return best if is_far and best.mismatch < _CLEARLY_BETTER * plain.mismatch else plain


def compare(moving: Image, fixed: Image, places: Floats) -> Comparison:
    """Read ``moving`` at ``places``, and put it on one scale with ``fixed``."""
    inside = sample(coverage(moving), places)
    warped = sample(planes_of(moving), places)
    warped /= np.maximum(inside, 1e-6)
    overlap = inside * coverage(fixed)
    target, weights = planes_of(fixed), overlap
    for _ in range(_MATCHING_ROUNDS):
        warped, target = _standardised(warped, weights), _standardised(target, weights)
        weights = overlap / (1 + np.square(warped - target).mean(axis=0) / _OUTLIER**2)
    return Comparison(warped, target, overlap)


def _standardised(planes: Floats, weights: Floats) -> Floats:
    shares = (weights / max(weights.sum(), 1e-6)).ravel()
    rows = planes.reshape(len(planes), -1)
    centred = rows - (rows * shares).sum(axis=1, keepdims=True)
    deviation = np.sqrt((centred**2 * shares).sum() / len(planes))
    return (centred / max(deviation, np.float32(1e-5))).reshape(planes.shape)


def moved(affine: NDArray[np.float64], places: Floats) -> Floats:
    """Apply an affine map to ``(ndim, ...)`` places."""
    matrix = affine.astype(np.float32)
    return np.einsum("ij,j...->i...", matrix[:, :-1], places) + by_axis(matrix[:, -1])


def by_axis(numbers: Any) -> Floats:
    """Shape one number for each axis so that it broadcasts over ``(ndim, *shape)``."""
    return np.array(numbers, np.float32).reshape(-1, *[1] * len(numbers))


def slopes_of(planes: Floats, inside: Floats) -> Floats:
    """Give ``(C, ndim, *shape)`` central differences, which are 0 where they leave the mask."""
    slopes = np.zeros((len(planes), planes.ndim - 1, *planes.shape[1:]), np.float32)
    for axis, (before, middle, after) in enumerate(_neighbours(planes.ndim - 1)):
        slopes[:, axis][middle] = planes[after] - planes[before]
    return slopes * slope_weights(inside)


def slope_weights(inside: Floats) -> Floats:
    """Give for each axis what turns the difference of a pixel's two neighbours into its slope."""
    weights = np.zeros((inside.ndim - 1, *inside.shape[1:]), np.float32)
    for axis, (before, middle, after) in enumerate(_neighbours(inside.ndim - 1)):
        weights[axis][middle] = 0.5 * inside[0][before] * inside[0][after]
    return weights


def _neighbours(ndim: int) -> list[list[tuple[Any, ...]]]:
    """Index, along each axis, the pixels before, at and after those that have both neighbours."""
    parts = slice(-2), slice(1, -1), slice(2, None)
    return [[(..., part, *[slice(None)] * later) for part in parts] for later in range(ndim)[::-1]]


def _mean_over_detail(image: Image, planes: Floats) -> NDArray[np.float64]:
    """Average planes over where an image has edges, which is where its specimen is."""
    detail = np.abs(slopes_of(planes_of(image), coverage(image))).sum(axis=(0, 1)).ravel() + 1e-12
    return np.average(planes.reshape(len(planes), -1), axis=1, weights=detail)


def _descend(moving: Image, fixed: Image, guess: NDArray[np.float64]) -> list[Placement]:
    """Improve an affine map by Gauss-Newton steps, and give every map on the way."""
    own = pixel_places(fixed.shape)
    basis = np.concatenate([own, np.ones_like(own[:1])])
    area = max(float(coverage(fixed).sum()), 1.0)
    affine, seen = guess, []
    for _ in range(_AFFINE_STEPS):
        warped, target, overlap = compare(moving, fixed, moved(affine, own))
        residual = overlap * (target - warped)
        lost = _UNMATCHED * (area - overlap.sum())
        seen.append(Placement(affine, float(np.square(residual).mean(0).sum() / 2 + lost) / area))
        slopes = slopes_of((warped + target) / 2, overlap) * by_axis(fixed.shape)
        jacobian = np.einsum("ca...,b...->abc...", slopes, basis).reshape(affine.size, -1)
        normal = (jacobian @ jacobian.T).astype(np.float64)
        normal += (1e-3 * np.trace(normal) / len(normal) + 1e-6) * np.eye(len(normal))
        step = np.linalg.solve(normal, jacobian @ residual.ravel()).reshape(affine.shape)
        affine = affine + affine[:, :-1] @ step
    return seen
