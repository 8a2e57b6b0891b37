"""Image registration: an affine map by Gauss-Newton, then a smooth warp by demons (Thirion 1998).

Both steps work on small copies, so their time does not grow with the images, and both compare
intensities only after matching their mean and variance.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.jit import float_kernel
from ...imaging.resample import (
    Floats,
    coverage,
    pixel_places,
    planes_of,
    resize,
    sample,
    shrink,
    smooth,
)

_WARP_PIXELS = {1: 256, 2: 200**2, 3: 56**3}
# In pixels of the level at hand.
_CONTRAST_RADIUS = 3.0
# Contrast that is mere noise, in units of the image's deviation.
_NOISE = 0.1
_BRIGHTNESS_WEIGHT = 3.0
_DAMPING = 0.01
# A squared difference this small, of images with a variance of 1, is as good as none.
_SAME = 5e-3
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


class Schedule(NamedTuple):
    """The multi-resolution schedule of the demons.

    Attributes
    ----------
    steps : tuple of int
        The steps at each level, from coarse to fine.
    blur, stiffness : float
        The deviations of the Gaussians that smooth each update (fluid regularisation) and the
        whole displacement field (diffusion regularisation), in pixels.
    momentum : float
        The share of each step that is taken again. It carries the warp along stripes and
        outlines, where the images pull only weakly.
    """

    steps: tuple[int, ...]
    blur: float
    stiffness: float
    momentum: float


# For two images of one specimen; and for neighbours, where more would bend what only looks alike.
SAME_SPECIMEN = Schedule((10, 20, 10), blur=2.0, stiffness=1.0, momentum=0.8)
NEIGHBOURS = Schedule((2, 6, 8), blur=0.7, stiffness=1.7, momentum=0.0)


class Pair(NamedTuple):
    """Two images to register, and the affine map to start from."""

    moving: Image
    fixed: Image
    affine: NDArray[np.float64]

    def places(self, shift: Floats) -> Floats:
        """Give where each fixed pixel lies in the moving image, after a shift and then the map."""
        shape = self.fixed.shape
        return _transformed(self.affine, pixel_places(shape) + resize(shift, shape))


class AffineFit(NamedTuple):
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


def register(moving: ImageLike, fixed: ImageLike) -> Floats:
    """Find where each pixel of ``fixed`` lies in ``moving``.

    An affine map comes first. Symmetric demons then refine it from coarse to fine: with ``g`` the
    mean gradient of the two images, each step adds ``(fixed − moving) · g / |g|²`` to the
    displacement field, and smooths it.

    Parameters
    ----------
    moving, fixed : Image or array_like
        They may differ in size, brightness and contrast. Pixels outside a mask are not compared.

    Returns
    -------
    places : (ndim, *fixed.shape) ndarray
        From −½ to ½ across ``moving``. Along an axis of ``n`` pixels, the index is
        ``(place + ½) · n − ½``.

    References
    ----------
    .. [1] J.-P. Thirion, "Image matching as a diffusion process: an analogy with Maxwell's
           demons", Medical Image Analysis 2(3), 1998.

    Examples
    --------
    >>> x = np.arange(64)
    >>> places = register(np.exp(-((x - 36) / 6) ** 2), np.exp(-((x - 30) / 6) ** 2))
    >>> round(float(places[0, 30] + 0.5) * 64 - 0.5)
    36
    """
    moving, fixed = as_image(moving), as_image(fixed)
    return demons(Pair(moving, fixed, register_affine(moving, fixed).affine), SAME_SPECIMEN)


def check_comparable(moving: Image, fixed: Image) -> None:
    """Refuse two images that cannot be registered."""
    if (moving.ndim, moving.n_channels) != (fixed.ndim, fixed.n_channels):
        raise InputError(
            f"{moving!r} cannot be registered to {fixed!r}: they must have the same number of "
            "axes and of channels."
        )


def register_affine(moving: Image, fixed: Image, may_be_aligned: bool = True) -> AffineFit:
    """Find the affine map that lays ``moving`` best on ``fixed``, from several starts.

    If the frames ``may_be_aligned`` already, they are left so unless a map is clearly better.
    """
    check_comparable(moving, fixed)
    source, target = (shrink(image, _THUMBNAIL_PIXELS[fixed.ndim]) for image in (moving, fixed))
    physical = moving.spacing and fixed.spacing
    extents = [np.multiply(i.shape, (physical and i.spacing) or i.steps) for i in (moving, fixed)]
    # The frames may show the same field of view, or have pixels of the same size.
    scales = np.unique([np.ones(fixed.ndim), extents[1] / extents[0]], axis=0)
    centres = [_gradient_weighted_mean(i, pixel_places(i.shape)) for i in (source, target)]
    in_frame, fitted = [], []
    for scale in scales:
        for shift in (np.zeros(fixed.ndim), centres[0] - scale * centres[1]):
            path = _gauss_newton(source, target, np.column_stack([np.diag(scale), shift]))
            fitted.extend(path)
            if not shift.any():
                in_frame.append(path[0])
    plain, best = (min(some, key=lambda one: one.mismatch) for some in (in_frame, fitted))
    if not may_be_aligned:
        return best
    moves = _transformed(best.affine - plain.affine, pixel_places(target.shape))
    is_far = np.sqrt(_gradient_weighted_mean(target, np.square(moves)).sum()) > _WARP_REACH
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


def _transformed(affine: NDArray[np.float64], places: Floats) -> Floats:
    """Apply an affine map to ``(ndim, ...)`` places."""
    matrix = affine.astype(np.float32)
    return np.einsum("ij,j...->i...", matrix[:, :-1], places) + by_axis(matrix[:, -1])


def by_axis(numbers: Any) -> Floats:
    """Shape one number for each axis so that it broadcasts over ``(ndim, *shape)``."""
    return np.array(numbers, np.float32).reshape(-1, *[1] * len(numbers))


def gradient_of(planes: Floats, inside: Floats) -> Floats:
    """Give ``(C, ndim, *shape)`` central differences, which are 0 where they leave the mask."""
    gradient = np.zeros((len(planes), planes.ndim - 1, *planes.shape[1:]), np.float32)
    for axis, (before, middle, after) in enumerate(_neighbours(planes.ndim - 1)):
        gradient[:, axis][middle] = planes[after] - planes[before]
    return gradient * _difference_weights(inside)


def _difference_weights(inside: Floats) -> Floats:
    """Give for each axis what turns the difference of a pixel's two neighbours into its slope."""
    weights = np.zeros((inside.ndim - 1, *inside.shape[1:]), np.float32)
    for axis, (before, middle, after) in enumerate(_neighbours(inside.ndim - 1)):
        weights[axis][middle] = 0.5 * inside[0][before] * inside[0][after]
    return weights


def _neighbours(ndim: int) -> list[list[tuple[Any, ...]]]:
    """Index, along each axis, the pixels before, at and after those that have both neighbours."""
    parts = slice(-2), slice(1, -1), slice(2, None)
    return [[(..., part, *[slice(None)] * later) for part in parts] for later in range(ndim)[::-1]]


def _gradient_weighted_mean(image: Image, planes: Floats) -> NDArray[np.float64]:
    """Average planes over where an image has edges, which is where its specimen is."""
    detail = np.abs(gradient_of(planes_of(image), coverage(image))).sum(axis=(0, 1)).ravel() + 1e-12
    return np.average(planes.reshape(len(planes), -1), axis=1, weights=detail)


def _gauss_newton(moving: Image, fixed: Image, guess: NDArray[np.float64]) -> list[AffineFit]:
    """Improve an affine map by Gauss-Newton steps, and give every map on the way."""
    own = pixel_places(fixed.shape)
    basis = np.concatenate([own, np.ones_like(own[:1])])
    area = max(float(coverage(fixed).sum()), 1.0)
    affine, seen = guess, []
    for _ in range(_AFFINE_STEPS):
        warped, target, overlap = compare(moving, fixed, _transformed(affine, own))
        residual = overlap * (target - warped)
        lost = _UNMATCHED * (area - overlap.sum())
        seen.append(AffineFit(affine, float(np.square(residual).mean(0).sum() / 2 + lost) / area))
        gradient = gradient_of((warped + target) / 2, overlap) * by_axis(fixed.shape)
        jacobian = np.einsum("ca...,b...->abc...", gradient, basis).reshape(affine.size, -1)
        normal = (jacobian @ jacobian.T).astype(np.float64)
        normal += (1e-3 * np.trace(normal) / len(normal) + 1e-6) * np.eye(len(normal))
        step = np.linalg.solve(normal, jacobian @ residual.ravel()).reshape(affine.shape)
        affine = affine + affine[:, :-1] @ step
    return seen


def demons(pair: Pair, schedule: Schedule) -> Floats:
    """Refine a pair's affine map by a smooth warp, and give the places as `register` does."""
    shift = np.zeros((pair.fixed.ndim, *[1] * pair.fixed.ndim), np.float32)
    for level, count in zip(pyramid(pair, len(schedule.steps)), schedule.steps, strict=True):
        shift = _demons_at_level(level, resize(shift, level.fixed.shape), count, schedule)
    return pair.places(shift)


def mismatch(compared: Comparison, blur: float, steps: Sequence[float]) -> Floats:
    """Give the mean squared difference around each pixel, and a little more, so it is never 0."""
    warped, target, overlap = compared
    squares = overlap * np.square(warped - target).mean(axis=0)
    error, share = smooth(np.concatenate([squares, overlap]), blur, steps)
    return (error + 1e-4) / (share + 1e-4) + _SAME


def pyramid(pair: Pair, n_levels: int, least_side: int = 8) -> list[Pair]:
    """Give copies of a pair from coarse to fine, each with twice the resolution of the last."""
    levels, ndim = [], pair.fixed.ndim
    pixels: float = _WARP_PIXELS[ndim]
    for _ in range(n_levels):
        moving, fixed = shrink(pair.moving, pixels), shrink(pair.fixed, pixels)
        levels.append(pair := Pair(moving, fixed, pair.affine))
        pixels = max(math.prod(fixed.shape) / 2**ndim, least_side**ndim)
    return levels[::-1]


def _demons_at_level(pair: Pair, first_shift: Floats, count: int, schedule: Schedule) -> Floats:
    """Improve the shift of each fixed pixel by so many steps.

    The moving planes are carried through the first shift once. The steps then move the places at
    which those copies are read.
    """
    steps, shift = pair.fixed.steps, first_shift
    own = places = last_places = pixel_places(pair.fixed.shape)
    warped, target, inside = compare(pair.moving, pair.fixed, pair.places(shift))
    source = np.concatenate([descriptors(warped, inside, steps), inside])
    target = descriptors(target, inside, steps)
    pixel = by_axis(1 / np.multiply(pair.fixed.shape, steps))
    for _ in range(count):
        ahead = places + schedule.momentum * (places - last_places)
        now = sample(source, ahead)
        forces = _forces(now[:-1], target, now[-1:] * inside, steps, unlike=1.0)
        forces = smooth(forces, schedule.blur, steps)
        ahead += np.clip(forces[:-1] / (forces[-1] + _DAMPING), -1, 1) * pixel
        # It is the whole shift that must stay smooth, not only this level's part of it.
        unshifted = own - sample(first_shift, ahead)
        shift = smooth(ahead - unshifted, schedule.stiffness, steps)
        last_places, places = places, unshifted + shift
    return shift


def descriptors(planes: Floats, inside: Floats, steps: tuple[float, ...]) -> Floats:
    """Give brightness, and beside it local contrast, in which faint borders count as well."""
    share = smooth(inside, _CONTRAST_RADIUS, steps) + 1e-6
    detail = inside * (planes - smooth(inside * planes, _CONTRAST_RADIUS, steps) / share)
    power = smooth(np.square(detail), _CONTRAST_RADIUS, steps) / share
    described = np.concatenate([detail / np.sqrt(power + _NOISE**2), _BRIGHTNESS_WEIGHT * planes])
    return described / np.float32(math.sqrt(len(planes)))


def _forces(
    warped: Floats, target: Floats, inside: Floats, steps: tuple[float, ...], unlike: float
) -> Floats:
    """Give the demons' force along each axis, and then ``|gradient|²``, which divides it.

    Where the planes differ by more than ``unlike`` they show different things, and neither pulls.
    """
    weights = _difference_weights(inside) / by_axis(steps)
    sums = np.zeros((len(steps) + 2, *inside.shape[1:]), np.float32)
    strides = (np.array(sums.strides[1:]) // sums.itemsize).astype(np.uintp)
    flat = [planes.reshape(len(planes), -1) for planes in (warped, target, weights, sums)]
    _add_forces(flat[0], flat[1], flat[2], strides, flat[3])
    return sums[:-1] * (inside / (1 + sums[-1] / unlike**2))


@float_kernel
def _add_forces(
    warped: Floats, target: Floats, weights: Floats, strides: NDArray[np.uintp], sums: Floats
) -> None:
    """Sum over the planes: slope times difference for each axis, slope², and difference²."""
    ndim, size = len(strides), np.uintp(warped.shape[1])
    for plane in range(len(warped)):
        now, goal = warped[plane], target[plane]
        for axis in range(ndim):
            stride = strides[axis]
            for i in range(stride, size - stride):
                rise = now[i + stride] + goal[i + stride] - now[i - stride] - goal[i - stride]
                slope = np.float32(0.5) * rise * weights[axis, i]
                sums[axis, i] += slope * (goal[i] - now[i])
                sums[ndim, i] += slope * slope
        for i in range(size):
            sums[ndim + 1, i] += (goal[i] - now[i]) * (goal[i] - now[i])
