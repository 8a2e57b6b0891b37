"""Seams: straight discontinuities right across an image, where unrelated pictures were joined."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image, bounding_box
from .color import color_planes

# In pixels. Lines that recur sooner than this are a texture, or the blocks of a JPEG.
_NARROWEST = 16
# By how much the mean log of a seam's squared steps must stand out: in all, and times √length.
_LEAST_LEAD, _SIGNIFICANT = 0.45, 4.0
# Squared steps under this share of their mean count as none.
_FLAT = 0.1
# Equal panels leave few places to try, so a smaller lead is as significant.
_SMALLEST_PANEL, _LINES_BESIDE, _LEAST_LEAD_IF_EQUAL = 32, 8, 0.2
# Noise hides fine detail. Detail of this width runs on if it keeps this share of its correlation.
_COARSE, _RUNS_ON = 4, 0.6


def panels(image: Image) -> tuple[NDArray[np.intp], ...]:
    """Number the panels of a montage along each axis. An ordinary image is all panel 0.

    Neighbours across a seam differ more than those in the line on either side, all along it. That
    excess must be clearly the greatest among the lines nearby.

    Examples
    --------
    >>> ramp = np.tile(np.arange(20), (8, 3))
    >>> [numbers[::10].tolist() for numbers in panels(Image(ramp))]
    [[0], [0, 0, 1, 1, 2, 2]]
    """
    return tuple(np.cumsum([0, *_seams(image, axis)]) for axis in range(image.ndim))


def equal_panels(image: Image, axis: int) -> list[list[slice]]:
    """Give each way to cut an axis into equal panels at seams alone, the first being no cut.

    The panels fill the image, or else the box around its mask.

    Examples
    --------
    >>> from skimage.data import coins
    >>> montage = Image(np.tile(coins()[:, 40:80], (1, 4)))
    >>> [[panel.stop for panel in panels] for panels in equal_panels(montage, 1)]
    [[160], [80, 160], [40, 80, 120, 160]]
    """
    size = image.shape[axis]
    if image.ndim < 2:
        return [[slice(0, size)]]
    spans = [slice(0, size), *([] if image.mask is None else [bounding_box(image.mask)[axis]])]
    tried = {
        range(span.start + side, span.stop, side)
        for span in spans
        for side in range(_SMALLEST_PANEL, (span.stop - span.start) // 2 + 1)
        if (span.stop - span.start) % side == 0
    }
    found = [cuts for cuts in tried if all(_is_seam(image, axis, at) for at in cuts)]
    ways = [(), *sorted(map(tuple, found), key=lambda cuts: (len(cuts), cuts))]
    return [[slice(*ends) for ends in pairwise([0, *cuts, size])] for cuts in ways]


def _is_seam(image: Image, axis: int, at: int) -> bool:
    """Tell whether the steps peak or the detail breaks off. It runs on between stitched fields."""
    near = (slice(None),) * axis + (slice(at - _LINES_BESIDE - 2, at + _LINES_BESIDE + 2),)
    inside = None if image.mask is None else image.mask[near]
    lines = np.moveaxis(image.values[near].sum(axis=-1), axis, 0)
    if inside is not None:
        inside = np.moveaxis(inside, axis, 0)
    # One level on either side is a camera's quadrant, or another exposure.
    levels = np.median(lines.reshape(len(lines), -1), axis=1)
    excess, counts = _excess((lines.T - levels).T[None], inside, 0)
    middle = len(excess) // 2
    chance = _SIGNIFICANT / np.sqrt(max(counts[middle], 1))
    alike, coarse = (_correlations(lines, inside, width) for width in (1, _COARSE))
    beside = np.delete(alike, middle).min()
    if alike[middle] > max(chance, beside / 2) or coarse[middle] > _RUNS_ON * coarse.max():
        return False
    others = np.delete(excess, middle).max()
    has_peak = excess[middle] - others > max(_LEAST_LEAD_IF_EQUAL, chance / 2, others / 2)
    return bool(has_peak or beside - alike[middle] > max(_LEAST_LEAD_IF_EQUAL, chance))


def _correlations(
    lines: NDArray[np.float32], mask: NDArray[np.bool_] | None, width: int
) -> NDArray[np.float64]:
    """Give the correlation of each line's detail, of about this width, with that of the next."""
    known = lines.astype(float) if mask is None else np.where(mask, lines, np.nan)
    count = lines.shape[-1] // width
    means = known[..., : count * width].reshape(*lines.shape[:-1], count, width).mean(axis=-1)
    detail = np.nan_to_num(means[..., 2:] - means[..., :-2]).reshape(len(lines), -1)
    detail /= np.linalg.norm(detail, axis=1, keepdims=True) + 1e-30
    return np.sum(detail[1:] * detail[:-1], axis=1)


def _seams(image: Image, axis: int) -> NDArray[np.bool_]:
    from scipy.ndimage import maximum_filter, minimum_filter

    if image.shape[axis] < 2 * _NARROWEST:
        return np.zeros(image.shape[axis] - 1, bool)
    excess, counts = _excess(color_planes(image), image.mask, axis)
    others = maximum_filter(excess, footprint=np.arange(-_NARROWEST, _NARROWEST + 1) != 0)
    lead = np.maximum(_LEAST_LEAD, np.maximum(_SIGNIFICANT / np.sqrt(counts.clip(1)), others / 2))
    far_inside = minimum_filter(counts > 0, 2 * _NARROWEST - 1, mode="constant")
    return (excess > others + lead) & far_inside


def _excess(
    planes: NDArray[np.float32], mask: NDArray[np.bool_] | None, axis: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Give how far each line's steps exceed those beside it, and how many steps it has."""
    inside = np.broadcast_to(True if mask is None else mask, planes.shape[1:])
    inside = np.moveaxis(inside, axis, 0).reshape(inside.shape[axis], -1)
    inside = inside[1:] & inside[:-1]
    squares = np.zeros(inside.shape, np.float32)
    for plane in planes:
        squares += np.square(np.diff(np.moveaxis(plane, axis, 0), axis=0)).reshape(inside.shape)
    squares *= inside
    counts = inside.sum(axis=1)
    flat = max(_FLAT * squares.sum(dtype=np.float64) / counts.clip(1).sum(), 1e-20)
    means = np.log1p(squares / np.float32(flat)).sum(axis=1) / counts.clip(1)
    # A line beside the border, or beside one that is masked throughout, cannot be compared.
    filled = np.convolve(np.pad(counts > 0, 1), np.ones(3), "valid") == 3
    return -np.diff(np.pad(means, 1), 2) / 2 * filled, counts
