"""From a file's samples to the colours that a person sees, and colours as single numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.display.pictures import label_colors
from .stored import Stored

# The ninth colour of PASCAL VOC's label palette tells it from the 16 colours of Windows.
_VOC_COLORS = [[128, 0, 0], [0, 128, 0], [64, 0, 0]]
# From Y, Cb - 128 and Cr - 128 to red, green and blue, by ITU-R BT.601.
_FROM_YCBCR = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)


def visible_colors(
    samples: NDArray[Any], stored: Stored
) -> tuple[NDArray[Any], NDArray[np.bool_] | None, bool]:
    """Give the channels to segment, the pixels that are not transparent, and whether it is RGB."""
    rgb, alpha = "S" in stored.axes and not stored.color, stored.alpha
    if stored.palette is not None and not is_label_palette(stored.palette):
        rgb, alpha = is_colored(stored.palette[:, :3]), True
        shown = stored.palette[:, [0, 1, 2, 3] if rgb else [0, 3]][as_indices(samples)]
        samples = shown * (samples[..., -1:] > 0) if stored.alpha else shown
    opaque = None
    if alpha:
        samples, opaque = samples[..., :-1], samples[..., -1] > 0
        opaque = None if opaque.all() else opaque
    if stored.color == "inverted":
        return ~samples, opaque, False
    return as_rgb(samples, stored), opaque, rgb or stored.color in ("cmyk", "ycbcr")


def as_rgb(samples: NDArray[Any], stored: Stored) -> NDArray[Any]:
    """Convert CMYK and YCbCr samples to RGB, and leave all others as they are."""
    if stored.color == "ycbcr":
        rgb = (samples - np.array([0, 128, 128], np.float32)) @ _FROM_YCBCR.T
        return rgb.round().clip(0, 255).astype(np.uint8)
    if stored.color == "cmyk":
        full = np.iinfo(samples.dtype).max
        light = 1 - samples.astype(np.float32) / full
        return np.round(full * light[..., :3] * light[..., 3:4]).astype(samples.dtype)
    return samples


def as_indices(samples: NDArray[Any]) -> NDArray[np.integer]:
    """Give a paletted picture's one sample for each pixel, fit to index with."""
    return samples[..., 0].astype(np.uint8) if samples.dtype == bool else samples[..., 0]


def is_label_palette(palette: NDArray[np.uint8]) -> bool:
    """Recognise graphseg's palette and PASCAL VOC's, whose colours only stand for numbers."""
    if len(palette) != 256:
        return False
    ours = np.array_equal(palette[-8:, :3], label_colors(np.arange(248, 256)))
    return ours or palette[[1, 2, 8], :3].tolist() == _VOC_COLORS


def shows_nothing(palette: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Find a palette's entries that are transparent or black."""
    return (palette[:, 3] == 0) | ~palette[:, :3].any(axis=1)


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
