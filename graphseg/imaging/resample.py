"""Read images between their pixels.

A *place* is a position across an image's frame, from −½ at one border to ½ at the other, so it
means the same at any resolution.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..core.jit import float_kernel, inline
from ..core.parallel import each
from .gaussian import gaussian

Floats = NDArray[np.float32]

_SLAB_VALUES = 2**18


def pixel_places(shape: Sequence[int]) -> Floats:
    """Give the ``(ndim, *shape)`` places of an image's own pixels.

    Examples
    --------
    >>> pixel_places((4,)).tolist()
    [[-0.375, -0.125, 0.125, 0.375]]
    """
    axes = [(np.arange(size, dtype=np.float32) + 0.5) / size - 0.5 for size in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False))


def sample(planes: NDArray[Any], places: Floats) -> Floats:
    """Interpolate ``(F, *shape)`` planes linearly at ``(ndim, ...)`` places, repeating borders."""
    lifted = (len(planes), *(1,) * (4 - planes.ndim), *planes.shape[1:])
    out = np.empty((len(planes), places[0].size), np.float32)
    _sample(
        np.require(planes, np.float32, ["C", "W"]).reshape(lifted),
        np.require(places, np.float32, ["C", "W"]).reshape(len(places), -1),
        out,
    )
    return out.reshape(len(planes), *places.shape[1:])


def resize(planes: NDArray[Any], shape: Sequence[int]) -> Floats:
    """Bring ``(F, ...)`` planes to another spatial shape, first blurring what would alias."""
    if planes.shape[1:] == tuple(shape):
        return planes.astype(np.float32, copy=False)
    blur = np.sqrt(np.maximum(np.divide(planes.shape[1:], shape) ** 2 - 1, 0)) / 2.5
    if blur.any():
        planes = smooth(planes, 1.0, (1 / np.maximum(blur, 1e-3)).tolist())
    return sample(planes, pixel_places(shape))


def enlarge(planes: NDArray[Any], shape: Sequence[int]) -> Floats:
    """Spread ``(F, ...)`` planes over ``(*shape, F)``, holding only a slab besides the answer."""
    out, places = np.empty((*shape, len(planes)), np.float32), pixel_places(shape)
    rows = max(1, _SLAB_VALUES // out[0].size)

    def fill(start: int) -> None:
        slab = slice(start, start + rows)
        out[slab] = np.moveaxis(sample(planes, places[:, slab]), 0, -1)

    each(fill, range(0, len(out), rows))
    return out


def smooth(planes: NDArray[Any], sigma: float, steps: Sequence[float]) -> Floats:
    """Smooth each of ``(F, *shape)`` planes with a Gaussian."""
    return np.stack([gaussian(plane, sigma, steps) for plane in planes])


def planes_of(image: Image) -> Floats:
    """Give an image's values as ``(C, *shape)``."""
    return np.moveaxis(image.values, -1, 0)


def coverage(image: Image) -> Floats:
    """Give an image's mask as one plane of zeros and ones."""
    inside = np.ones(image.shape, bool) if image.mask is None else image.mask
    return inside[None].astype(np.float32)


def shrink(image: Image, n_pixels: float) -> Image:
    """Give an image with about ``n_pixels`` at most, taking them from its finest axes first."""
    extent = np.multiply(image.shape, image.steps)
    pixel, shape = 1.0, image.shape
    while math.prod(shape) > max(n_pixels, 1):
        pixel *= 1.02
        shape = tuple(np.minimum(np.ceil(extent / pixel), image.shape).astype(int).tolist())
    if shape == image.shape:
        return image
    share = resize(coverage(image), shape)
    values = resize(planes_of(image), shape) / np.maximum(share, 1e-6)
    return Image(
        values,
        channel_axis=0,
        spacing=tuple(np.multiply(image.shape, image.spacing or 1.0) / shape),
        mask=None if image.mask is None else share[0] > 0.5,
        full_scale=1.0,
    )


@float_kernel
def _sample(planes: Floats, places: Floats, out: Floats) -> None:
    n_planes, depth, height, width = planes.shape
    ndim = len(places)
    for i in range(places.shape[1]):
        z0, z1, dz = _between(places[max(ndim - 3, 0), i], depth)
        y0, y1, dy = _between(places[max(ndim - 2, 0), i], height)
        x0, x1, dx = _between(places[ndim - 1, i], width)
        for f in range(n_planes):
            top = _mix(planes[f, z0, y0, x0], planes[f, z0, y0, x1], dx)
            value = _mix(top, _mix(planes[f, z0, y1, x0], planes[f, z0, y1, x1], dx), dy)
            if depth > 1:
                top = _mix(planes[f, z1, y0, x0], planes[f, z1, y0, x1], dx)
                below = _mix(top, _mix(planes[f, z1, y1, x0], planes[f, z1, y1, x1], dx), dy)
                value = _mix(value, below, dz)
            out[f, i] = value


@inline
def _between(place: float, size: int) -> tuple[np.uintp, np.uintp, np.float32]:
    """Give the pixels on either side of a place, and how far it lies towards the second."""
    at = (place + 0.5) * size - 0.5
    at = min(at, size - 1.0) if at > 0 else 0.0  # NaN too becomes 0, and so stays in bounds.
    low = int(at)
    return np.uintp(low), np.uintp(min(low + 1, size - 1)), np.float32(at - low)


@inline
def _mix(first: Any, second: Any, share: Any) -> Any:
    return first + share * (second - first)
