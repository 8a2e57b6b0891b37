"""From a file's samples to the colours that a person sees, and colours as single numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stored import Stored


def visible_colors(
    samples: NDArray[Any], stored: Stored, is_photograph: bool
) -> tuple[NDArray[Any], NDArray[np.bool_] | None, bool]:
    """Give the channels to segment, the pixels that are not transparent, and whether it is RGB."""
    rgb, alpha = stored.color == "rgb" or ("S" in stored.axes and not stored.color), stored.alpha
    if stored.palette is not None and is_photograph:
        samples, rgb, alpha = stored.palette[samples[..., 0]], True, True
    opaque = None
    if alpha:
        samples, opaque = samples[..., :-1], samples[..., -1] > 0
        opaque = None if opaque.all() else opaque
    if stored.color == "cmyk":
        return _cmyk_to_rgb(samples), opaque, True
    return samples, opaque, rgb


def encode(colors: NDArray[Any]) -> NDArray[np.int32]:
    """Turn 8-bit red, green and blue, on the last axis, into numbers ``0xRRGGBB``."""
    red, green, blue = (plane.astype(np.int32) for plane in np.moveaxis(colors, -1, 0))
    return red << 16 | green << 8 | blue


def decode(codes: NDArray[Any]) -> NDArray[np.float64]:
    """Turn numbers ``0xRRGGBB`` into rows of red, green and blue."""
    return (codes[:, None] >> np.array([16, 8, 0]) & 255).astype(float)


def is_colored(colors: NDArray[Any]) -> bool:
    """Tell whether the channels, on the last axis, differ anywhere."""
    first, *others = np.moveaxis(colors, -1, 0)
    return any((plane != first).any() for plane in others)


def looks_like_photograph(indices: NDArray[Any]) -> bool:
    """Tell a picture saved with a palette from a label map, whose regions are flat."""
    changes = np.count_nonzero(indices[..., 1:] != indices[..., :-1])
    return bool(changes > 0.3 * indices.size and len(np.unique(indices)) >= 16)


def _cmyk_to_rgb(inks: NDArray[Any]) -> NDArray[Any]:
    full = np.iinfo(inks.dtype).max
    light = 1 - inks.astype(np.float32) / full
    return np.round(full * light[..., :3] * light[..., 3:4]).astype(inks.dtype)
