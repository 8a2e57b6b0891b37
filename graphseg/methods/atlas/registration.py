"""Register images to another: an affine placement, then a smooth warp by demons (Thirion 1998).

Both steps work on small copies, so their time does not grow with the images, and both compare
brightness only after matching its mean and spread.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image, ImageLike, as_image
from ...core.jit import float_kernel
from ...core.parallel import each
from ...imaging.resample import Floats, pixel_places, resize, sample, shrink, smooth
from .affine import Comparison, by_axis, compare, moved, place, slope_weights

_WARP_PIXELS = {1: 256, 2: 200**2, 3: 56**3}
# Lengths, in pixels of the level at hand.
_SURROUNDINGS, _MATCH_BLUR = 3.0, 5.0
# Contrast that is mere noise, in units of the image's deviation.
_FAINT = 0.1
_BRIGHTNESS_WEIGHT, _REGION_WEIGHT = 3.0, 3.0
_DAMPING = 0.01
# A squared difference this small, of images with a variance of 1, is as good as none.
_SAME = 5e-3


class Pace(NamedTuple):
    """How far a warp goes.

    Attributes
    ----------
    steps : tuple of int
        The steps at each level, from coarse to fine.
    blur, stiffness : float
        Over how many pixels each step is smoothed, and the whole warp after each step.
    momentum : float
        The share of each step that is taken again. It carries the warp along stripes and
        outlines, where the images pull only weakly.
    """

    steps: tuple[int, ...]
    blur: float
    stiffness: float
    momentum: float


# For two images of one specimen; and for neighbours, where more would bend what only looks alike.
THOROUGH = Pace((10, 20, 10), blur=2.0, stiffness=1.0, momentum=0.8)
CAUTIOUS = Pace((2, 6, 8), blur=0.7, stiffness=1.7, momentum=0.0)


class Pair(NamedTuple):
    """Two images to register, and the affine map to start from.

    ``regions`` are planes over the moving image that go from −1 to 1 across the borders of its
    classes, and a last one that says how well those are known.
    """

    moving: Image
    fixed: Image
    affine: NDArray[np.float64]
    regions: Floats | None = None


def register(moving: ImageLike, fixed: ImageLike) -> Floats:
    """Find where each pixel of ``fixed`` lies in ``moving``.

    The images may differ in size, brightness and contrast. Pixels outside a mask are not compared.

    Returns
    -------
    places : (ndim, *fixed.shape) ndarray
        From −½ to ½ across ``moving``. `resample.sample` reads any planes of that frame there.
    """
    moving, fixed = as_image(moving), as_image(fixed)
    return register_together([Pair(moving, fixed, place(moving, fixed).affine)], THOROUGH)[0]


def register_together(pairs: Sequence[Pair], pace: Pace) -> list[Floats]:
    """Do as `register` for pairs whose fixed images share a frame.

    Their regions, if they have any, are drawn towards one another too. So a border that the images
    do not show settles between the places where they each have it.
    """
    shape = pairs[0].fixed.shape
    pyramids = each(lambda pair: _pyramid(pair, len(pace.steps)), pairs)
    shifts = [np.zeros((len(shape), *pyramids[0][0].fixed.shape), np.float32)] * len(pairs)
    for level, count in zip(zip(*pyramids, strict=True), pace.steps, strict=True):
        warps = each(lambda start: _Warp(*start, pace), zip(level, shifts, strict=True))
        for _ in range(count):
            agreed = None if pairs[0].regions is None else _agreed_regions(warps)
            each(partial(_Warp.step, agreed=agreed), warps)
        shifts = [warp.shift for warp in warps]
    own = pixel_places(shape)
    return [moved(p.affine, own + resize(s, shape)) for p, s in zip(pairs, shifts, strict=True)]


def mismatch(compared: Comparison, blur: float, steps: Sequence[float]) -> Floats:
    """Give the mean squared difference around each pixel, and a little more, so it is never 0."""
    warped, target, overlap = compared
    squares = overlap * np.square(warped - target).mean(axis=0)
    error, share = smooth(np.concatenate([squares, overlap]), blur, steps)
    return (error + 1e-4) / (share + 1e-4) + _SAME


def _pyramid(pair: Pair, n_levels: int) -> list[Pair]:
    """Give copies of a pair from coarse to fine, each with twice the resolution of the last."""
    levels, ndim = [], pair.fixed.ndim
    pixels: float = _WARP_PIXELS[ndim]
    for _ in range(n_levels):
        moving, fixed = shrink(pair.moving, pixels), shrink(pair.fixed, pixels)
        regions = None if pair.regions is None else resize(pair.regions, moving.shape)
        levels.append(pair := Pair(moving, fixed, pair.affine, regions))
        pixels = max(math.prod(fixed.shape) / 2**ndim, 8**ndim)
    return levels[::-1]


class _Warp:
    """The ``shift`` of each fixed pixel, which comes before the affine map, at one level.

    The moving planes are carried through the level's first shift once. The steps then move the
    places at which those copies are read.
    """

    def __init__(self, pair: Pair, shift: Floats, pace: Pace) -> None:
        self._pace, self._steps = pace, pair.fixed.steps
        self._own = self._places = self._last_places = pixel_places(pair.fixed.shape)
        self._first_shift = self.shift = resize(shift, pair.fixed.shape)
        start = moved(pair.affine, self._own + self.shift)
        warped, target, self._inside = compared = compare(pair.moving, pair.fixed, start)
        self._source = np.concatenate([_describe(warped, self._inside, self._steps), self._inside])
        self._target = _describe(target, self._inside, self._steps)
        if pair.regions is not None:
            planes = sample(pair.regions, start)
            self._first_regions = self.regions = _REGION_WEIGHT * planes[:-1]
            self._trust = self._inside * planes[-1]
            # The better an image matches, the more the others come to it.
            self.say = self._trust / mismatch(compared, _MATCH_BLUR, self._steps) + np.float32(1e-9)

    def step(self, agreed: Floats | None) -> None:
        """Move towards the fixed image, and towards any regions that the group has agreed on."""
        pace, steps = self._pace, self._steps
        places = self._places + pace.momentum * (self._places - self._last_places)
        now = sample(self._source, places)
        forces = _forces(now[:-1], self._target, now[-1:] * self._inside, steps, unlike=1.0)
        if agreed is not None:
            forces += _forces(self.regions, agreed, self._trust, steps, _REGION_WEIGHT)
        forces = smooth(forces, pace.blur, steps)
        pixel = by_axis(1 / np.multiply(places.shape[1:], steps))
        places += np.clip(forces[:-1] / (forces[-1] + _DAMPING), -1, 1) * pixel
        # It is the whole shift that must stay smooth, not only this level's part of it.
        unshifted = self._own - sample(self._first_shift, places)
        self.shift = smooth(places - unshifted, pace.stiffness, steps)
        self._last_places, self._places = self._places, unshifted + self.shift
        if agreed is not None:
            self.regions = sample(self._first_regions, self._places)


def _agreed_regions(warps: Sequence[_Warp]) -> Any:
    total = sum(warp.say for warp in warps)
    return sum(warp.say / total * warp.regions for warp in warps)


def _describe(planes: Floats, inside: Floats, steps: tuple[float, ...]) -> Floats:
    """Give brightness, and beside it local contrast, in which faint borders count as well."""
    share = smooth(inside, _SURROUNDINGS, steps) + 1e-6
    detail = inside * (planes - smooth(inside * planes, _SURROUNDINGS, steps) / share)
    power = smooth(np.square(detail), _SURROUNDINGS, steps) / share
    described = np.concatenate([detail / np.sqrt(power + _FAINT**2), _BRIGHTNESS_WEIGHT * planes])
    return described / np.float32(math.sqrt(len(planes)))


def _forces(
    warped: Floats, target: Floats, inside: Floats, steps: tuple[float, ...], unlike: float
) -> Floats:
    """Give the pull along each axis, and then the grip: their ratio is the step that would match.

    Where the planes differ by more than ``unlike`` they show different things, and neither pulls.
    """
    weights = slope_weights(inside) / by_axis(steps)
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
