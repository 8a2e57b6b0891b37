"""Resampling: by linear interpolation at any scale, or exactly between pixels and blocks.

Coordinates are normalised: they run from −½ at one border of the image to ½ at the other, and so
mean the same at any resolution. Between a grid and its blocks, marks and labels carry over exactly,
since every pixel lies in one block.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..core.jit import float_kernel, inline
from ..core.parallel import chunks, each
from .filters import gaussian

Floats = NDArray[np.float32]

_SLAB_VALUES = 2**18


def pixel_places(shape: Sequence[int]) -> Floats:
    """Give the ``(ndim, *shape)`` coordinates of an image's own pixels.

    Examples
    --------
    >>> pixel_places((4,)).tolist()
    [[-0.375, -0.125, 0.125, 0.375]]
    """
    axes = [(np.arange(size, dtype=np.float32) + 0.5) / size - 0.5 for size in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False))


def sample(planes: NDArray[Any], coordinates: Floats) -> Floats:
    """Interpolate ``(F, *shape)`` planes at ``(ndim, ...)`` coordinates, repeating borders."""
    lifted = (len(planes), *(1,) * (4 - planes.ndim), *planes.shape[1:])
    out = np.empty((len(planes), coordinates[0].size), np.float32)
    _sample(
        np.require(planes, np.float32, ["C", "W"]).reshape(lifted),
        np.require(coordinates, np.float32, ["C", "W"]).reshape(len(coordinates), -1),
        out,
    )
    return out.reshape(len(planes), *coordinates.shape[1:])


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
    out, coordinates = np.empty((*shape, len(planes)), np.float32), pixel_places(shape)
    rows = max(1, _SLAB_VALUES // out[0].size)

    def fill(slab: slice) -> None:
        out[slab] = np.moveaxis(sample(planes, coordinates[:, slab]), 0, -1)

    each(fill, chunks(len(out), rows))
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
def _sample(planes: Floats, coordinates: Floats, out: Floats) -> None:
    n_planes, depth, height, width = planes.shape
    ndim = len(coordinates)
    for i in range(coordinates.shape[1]):
        z0, z1, dz = _between(coordinates[max(ndim - 3, 0), i], depth)
        y0, y1, dy = _between(coordinates[max(ndim - 2, 0), i], height)
        x0, x1, dx = _between(coordinates[ndim - 1, i], width)
        for f in range(n_planes):
            top = _mix(planes[f, z0, y0, x0], planes[f, z0, y0, x1], dx)
            value = _mix(top, _mix(planes[f, z0, y1, x0], planes[f, z0, y1, x1], dx), dy)
            if depth > 1:
                top = _mix(planes[f, z1, y0, x0], planes[f, z1, y0, x1], dx)
                below = _mix(top, _mix(planes[f, z1, y1, x0], planes[f, z1, y1, x1], dx), dy)
                value = _mix(value, below, dz)
            out[f, i] = value


@inline
def _between(coordinate: float, size: int) -> tuple[np.uintp, np.uintp, np.float32]:
    """Give the pixels on either side of a coordinate, and how far it lies towards the second."""
    at = (coordinate + 0.5) * size - 0.5
    at = min(at, size - 1.0) if at > 0 else 0.0  # NaN too becomes 0, and so stays in bounds.
    low = int(at)
    return np.uintp(low), np.uintp(min(low + 1, size - 1)), np.float32(at - low)


@inline
def _mix(first: Any, second: Any, share: Any) -> Any:
    return first + share * (second - first)


def coarse_shape(shape: Sequence[int], factors: Sequence[int]) -> tuple[int, ...]:
    """Give the shape that blocks of about these sides leave, laid out alike from either end."""
    counts = (-(-size // factor) for size, factor in zip(shape, factors, strict=True))
    # With more factors of two than the size has, a border between blocks would halve a pixel.
    return tuple(n + (n & -n > size & -size) for n, size in zip(counts, shape, strict=True))


def reduce_blocks(values: NDArray[Any], shape: Sequence[int], combine: np.ufunc) -> NDArray[Any]:
    """Shrink the first axes to ``shape``, combining each block with a ufunc such as ``np.add``."""
    for axis, count in enumerate(shape):
        sides = np.bincount(_block_numbers(values.shape[axis], count))
        starts = np.cumsum(sides) - sides
        combined = values.take(starts, axis)
        for step in range(1, sides.max()):
            has_more = (sides > step).reshape(-1, *(1,) * (values.ndim - axis - 1))
            more = values.take(starts + step, axis, mode="clip")
            combine(combined, more, out=combined, where=has_more.all() or has_more)
        values = combined
    return values


def average_blocks(image: Image, shape: tuple[int, ...]) -> Image:
    """Shrink an image to ``shape``, averaging each block's pixels inside the mask."""
    inside = np.ones(image.shape, np.float32) if image.mask is None else np.float32(image.mask)
    counts = reduce_blocks(np.asarray(inside), shape, np.add)
    means = reduce_blocks(image.values, shape, np.add) / np.maximum(counts, 1)[..., None]
    return replace(
        image,
        data=means * np.float64(image.white),
        channel_axis=-1,
        spacing=tuple(np.multiply(image.steps, image.shape) / shape),
        mask=None if image.mask is None else counts > 0,
        full_scale=image.white,
        whole=image.typical_values,
    )


def repeat_blocks(values: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    """Enlarge the first axes to ``shape``, so that each pixel fills its block."""
    for axis, size in reversed(list(enumerate(shape))):
        if size != values.shape[axis]:
            values = values.take(_block_numbers(size, values.shape[axis]), axis)
    return values


def _block_numbers(size: int, count: int) -> NDArray[np.intp]:
    """Give the block that holds each pixel's centre."""
    return (2 * np.arange(size) + 1) * count // (2 * size)
