"""The errors of rounding and of JPEG's blocks.

Where noise is too weak to dither them, each gray level would be a mode, and so a class, of its own.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.orientation import Orientation
from ...imaging.statistics import subsample

_JPEG_BLOCK = 8
# In gray levels of 255. The step is that of the chroma, at a quality of about 20.
_LITTLE_CONTRAST, _LARGEST_STEP = 32, 10
# The quantisation step of the luma, at a quality of about 20; and that luma.
_LARGEST_QUANTUM, _LUMA = 30, (0.299, 0.587, 0.114)


def resolution_of(image: Image) -> float:
    """Give the width of those errors, in `Image.values`; 0 for a drawing."""
    field = Orientation.of_fields(image)[0]
    if image.ndim < 2 or min(field.shape[-2:]) < 2 * _JPEG_BLOCK:
        return 0.0
    middle = tuple(size // 2 for size in field.shape[:-2])
    pixels = field.view(image.data.reshape(*image.shape, -1))[middle]
    blocks = (
        _block_step(pixels) / image.white
        if image.mask is None or field.view(image.mask).all()
        else 0.0
    )
    largest = _LARGEST_STEP / image.white if image.data.dtype.kind in "iu" else np.inf
    return max(blocks, _rounding_step(field.view(image.values)[middle][:256, :256, 0], largest))


def quantum_of(image: Image) -> float:
    """Give JPEG's quantisation step of the luma, in `Image.values`; else 0."""
    if image.ndim != 2 or image.data.dtype != np.uint8:
        return 0.0
    pixels = Orientation.of_fields(image)[0].view(np.atleast_3d(image.data))[:256, :256]
    return _quantum(pixels @ _LUMA if image.rgb else pixels[..., 0].astype(float)) / image.white


def _quantum(luma: NDArray[np.float64]) -> int:
    """Give JPEG's quantisation step at the lowest frequencies, or 0 (Fan and de Queiroz 2003).

    It is the largest number of which the blocks' cosine coefficients are nearly all multiples.
    """
    side, steps, found = _JPEG_BLOCK, np.arange(3, _LARGEST_QUANTUM)[:, None], []
    if min(luma.shape) < 3 * side:
        return 0
    for _ in range(2):
        changes = abs(np.diff(luma, axis=0, prepend=luma[:1])).mean(axis=1)
        first = int(np.argmax([changes[at::side].mean() for at in range(side)]))
        luma = luma[first : first + (len(luma) - first) // side * side].T
    blocks = luma.reshape(len(luma) // side, side, -1, side)
    cosine = np.cos(np.pi * (np.arange(side) + 0.5) / side) * 2**0.5 / side
    for axis in "yx":
        sizes = abs(np.einsum(f"aybx,{axis}->ab", blocks, cosine))
        ratios = sizes[sizes > 2] / steps
        fits = np.sum(np.cos(2 * np.pi * ratios) * (ratios > 0.5), axis=1)
        found.append(steps[fits > 0.7 * ratios.shape[1] + 1].max(initial=0))
    return int(min(found))


def _block_step(pixels: NDArray[Any]) -> float:
    """Give the errors of JPEG's blocks, in a ``(y, x, C)`` picture that shows little else.

    Strong compression leaves only each block's mean, rounded to a few gray levels.
    """
    if pixels.dtype != np.uint8 or np.ptp(pixels[::4, ::4, 0]) > _LITTLE_CONTRAST:
        return 0.0
    jumps = []
    for plane in pixels.astype(np.int16), pixels.astype(np.int16).swapaxes(0, 1):
        changes = abs(np.diff(plane, axis=0)).max(axis=-1)
        phases = np.array([changes[at::_JPEG_BLOCK].mean() for at in range(_JPEG_BLOCK)])
        if phases.max() < 1.5 * np.median(phases):
            return 0.0
        jumps.append(changes[phases.argmax() :: _JPEG_BLOCK].ravel())
    across = np.concatenate(jumps)
    # The larger jumps may be an object's, and the smallest are parts of a blurred step in chroma.
    share = 0.2 if pixels.shape[-1] == 1 else 0.5
    if not across.any() or (step := float(np.quantile(across[across > 0], share))) > _LARGEST_STEP:
        return 0.0
    # A label image may be blocky too, but it counts from 0 or 1, or has regions of many blocks.
    by_chance = 1 - np.square(np.bincount(pixels[..., 0].ravel()) / pixels[..., 0].size).sum()
    is_labels = pixels.min() <= 1 and (1 in across or np.mean(across > 0) < 0.75 * by_chance)
    return 0.0 if is_labels else 0.7 * step


def _rounding_step(window: NDArray[np.float32], largest: float) -> float:
    """Give the width of the errors in a plane whose noise is about as weak as one gray level."""
    levels, counts = np.unique(subsample(window, 16_384), return_counts=True)
    if len(levels) < 2:
        return 0.0
    step = float(np.diff(levels).min())
    changes = [np.diff(window, axis=axis) != 0 for axis in (0, 1)]
    # Unlike a mosaic's, the levels of noise are close together, or thin out in a tail.
    is_noise = min(step, counts[0] / counts.sum(), counts[-1] / counts.sum()) < 0.02
    is_noise &= step <= largest
    if is_noise and all(_is_blocky(lines.mean(axis=1 - a)) for a, lines in enumerate(changes)):
        return step
    lone = (
        changes[0][1:, 1:-1] & changes[0][:-1, 1:-1] & changes[1][1:-1, 1:] & changes[1][1:-1, :-1]
    )
    if len(levels) < 3 or lone.mean() < 0.005:
        return 0.0
    # Noise too weak to change most pixels moves them by one level. Specks on a drawing jump more.
    jumps = abs(np.diff(window, axis=0))[1:, 1:-1][lone]
    are_far = jumps > max(1.5 * step, np.ptp(levels) / 5)
    return 0.0 if changes[0].mean() < 0.25 < are_far.mean() else step / 3


def _is_blocky(changes: NDArray[np.float64]) -> bool:
    """Say whether the share of changes between two lines peaks at JPEG's borders, past chance."""
    peaks = -np.diff(changes, 2)
    phases = (peaks[at::_JPEG_BLOCK] for at in range(_JPEG_BLOCK))
    return any(own.mean() * len(own) ** 0.5 > 4 * own.std() for own in phases)
