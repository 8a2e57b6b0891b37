"""Move arrays between a grid and a coarser one, whose pixels are blocks of it.

Every pixel lies in exactly one block, so marks and labels carry over exactly. For scales that are
no whole numbers, `resample` interpolates.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image


def coarse_shape(shape: Sequence[int], factors: Sequence[int]) -> tuple[int, ...]:
    """Give the shape that blocks of about these sides leave."""
    return tuple(_parts(size, factor) for size, factor in zip(shape, factors, strict=True))


def reduce_blocks(values: NDArray[Any], shape: Sequence[int], combine: np.ufunc) -> NDArray[Any]:
    """Shrink the first axes to ``shape``, combining each block with a ufunc such as ``np.add``."""
    for axis, size in enumerate(shape):
        rows = np.moveaxis(values, axis, 0)
        side = _parts(len(rows), size)
        combined = rows[::side].copy(order="K")
        for start in range(1, side):
            more = rows[start::side]
            combine(combined[: len(more)], more, out=combined[: len(more)])
        values = np.moveaxis(combined, 0, axis)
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
            values = values.take(np.arange(size) // _parts(size, values.shape[axis]), axis)
    return values


def _parts(size: int, part: int) -> int:
    return -(-size // part)
