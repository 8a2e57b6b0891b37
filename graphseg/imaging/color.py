"""Colour spaces: CIELAB for RGB, in which distance means a visible difference."""

import numpy as np
from numpy.typing import NDArray

from ..core.cache import cached
from ..core.image import Image
from ..core.parallel import chunks, each

# Linear sRGB to XYZ, each row divided by the D65 white; then cube roots of XYZ to L, a and b.
_TO_XYZ = np.array(
    [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]], np.float32
)
_TO_LAB = np.array([[0, 1.16, 0], [5, -5, 0], [0, 2, -2]], np.float32)
_CHUNK = 16_384


def color_planes(image: Image) -> NDArray[np.float32]:
    """Give ``(C, *shape)`` planes: CIELAB over 100 for RGB, and else the image's own values."""
    return cached(image, color_planes, lambda: _planes(image))


def _planes(image: Image) -> NDArray[np.float32]:
    planes = np.ascontiguousarray(image.values.reshape(-1, image.n_channels).T)
    if image.rgb:
        planes = np.hstack(each(_lab, [planes[:, at] for at in chunks(planes.shape[1], _CHUNK)]))
    planes.flags.writeable = False
    return planes.reshape(-1, *image.shape)


def brightness(colors: NDArray[np.floating], rgb: bool) -> NDArray[np.floating]:
    """Give the brightness of ``(..., C)`` points in the space of `color_planes`."""
    return colors[..., 0] if rgb else colors.mean(axis=-1)


def _lab(rgb: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert as ``skimage.color.rgb2lab`` does, in float32 pieces that stay in the cache."""
    linear = np.where(rgb > 0.04045, _power((rgb + 0.055) / 1.055, 2.4), rgb / 12.92)
    xyz = _TO_XYZ @ linear
    lab = _TO_LAB @ np.where(xyz > 0.008856, _power(xyz, 1 / 3), 7.787 * xyz + 16 / 116)
    lab[0] -= 0.16
    return lab


def _power(base: NDArray[np.float32], exponent: float) -> NDArray[np.float32]:
    # NumPy vectorises exp and log on every processor, but power and cbrt on few.
    return np.exp(exponent * np.log(np.maximum(base, 1e-6)))
