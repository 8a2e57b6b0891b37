"""Binary images: those that users give, and those that a threshold makes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image, ImageLike, as_image
from .filters import filled_values, gaussian
from .statistics import smoothed_noise


def as_foreground(
    binary: ImageLike, spacing: Sequence[float] | None
) -> tuple[NDArray[np.bool_], tuple[float, ...]]:
    """Give where a binary image is not zero, and its `Image.steps`."""
    image = as_image(binary if isinstance(binary, Image) else Image(binary), spacing=spacing)  # type: ignore[arg-type]
    if image.ndim < 2 or image.n_channels > 1:
        raise InputError(f"A binary image has 2 or 3 axes and no channels, unlike {image!r}.")
    return image.values[..., 0] != 0, image.steps


def denoised(inside: NDArray[np.bool_], steps: Sequence[float]) -> NDArray[np.bool_]:
    """Take a majority vote around each pixel, no wider than salt-and-pepper noise demands."""
    changes = np.diff(inside)
    # A flipped pixel differs from both its neighbours, which a clean outline's hardly ever does.
    variance = float(np.mean(changes[..., 1:] & changes[..., :-1])) if inside.shape[-1] > 2 else 0.0
    if variance < 0.005:
        return inside
    for sigma in np.geomspace(0.7, max(inside.shape) / 12 + 0.7, 16):
        votes = gaussian(inside, sigma, steps) - 0.5
        if np.median(np.abs(votes)) > 5 * smoothed_noise(variance**0.5, sigma, steps):
            break
    return votes > 0


def outline_faces(inside: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Give the flat indices of the pixels inside and outside each face of the outline."""
    pairs = []
    for axis in range(inside.ndim):
        first = np.ravel_multi_index(np.nonzero(np.diff(inside, axis=axis)), inside.shape)
        second = first + math.prod(inside.shape[axis + 1 :])
        pairs.append(np.where(inside.flat[first], [first, second], [second, first]))
    inner, outer = np.concatenate(pairs, axis=1)
    return inner, outer


def otsu_foreground(image: Image) -> NDArray[np.bool_]:
    """Part the smoothed mean of the channels by Otsu's threshold. The rim is mostly background."""
    from skimage.filters import threshold_otsu

    smooth = gaussian(filled_values(image).mean(axis=-1), 1.0, image.steps)
    counted = image.inside(smooth)
    everything = np.ones(image.shape, bool) if image.mask is None else image.mask
    if not counted.size or np.ptp(counted) < 1e-5:
        return everything
    bright = smooth > threshold_otsu(counted)
    rim = np.concatenate([bright.take([0, -1], axis).ravel() for axis in range(image.ndim)])
    return everything & (bright if rim.mean() < 0.5 else ~bright)
