"""How images and labels become pictures: arrays of RGB from 0 to 1. Matplotlib is not needed."""

import io
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .planes import Plane

# The first seven are Okabe and Ito's, and the rest Paul Tol's: both made for colour-blind readers.
_COLORS = "0072B2 E69F00 009E73 CC79A7 F0E442 56B4E9 D55E00 332288 DDDDDD 882255 999933 44AA99"
_FIRST = np.frombuffer(bytes.fromhex(f"000000 {_COLORS}"), np.uint8).reshape(-1, 3)

_OUTSIDE = 0.6
_PIXELS_TO_STRETCH_BY = 250_000
_DOTS_A_LINE = 340

# How strongly the colour of a class tints the image under it.
TINT = 0.4


def label_colors(labels: ArrayLike) -> NDArray[np.uint8]:
    """Give the ``(..., 3)`` RGB colour of each label. Zero is black.

    Examples
    --------
    >>> label_colors([0, 1]).tolist()
    [[0, 0, 0], [0, 114, 178]]
    """
    values = np.asarray(labels).astype(np.int64)
    # Irrational steps spread any number of further labels evenly over the brighter colours.
    scattered = (64 + 192 * (values[..., None] * np.array([0.8192, 0.6711, 0.5497]) % 1)).astype(
        np.uint8
    )
    listed = (values >= 0) & (values < len(_FIRST))
    return np.where(listed[..., None], _FIRST[np.where(listed, values, 0)], scattered)


def color_of(label: int) -> tuple[float, float, float]:
    """Give a label's colour for matplotlib. It is the same in every plot; 0 is white."""
    red, green, blue = label_picture(np.array([label]))[0].tolist()
    return red, green, blue


def label_picture(labels: ArrayLike) -> NDArray[np.float32]:
    """Give each label's colour. Like bare paper, 0 is white; −1, outside a mask, is gray."""
    values = np.unique(labels)
    colors = (label_colors(values) / 255).astype(np.float32)
    colors[values == 0], colors[values == -1] = 1, _OUTSIDE
    return colors.take(np.searchsorted(values, labels), axis=0)


def mixed_picture(shares: NDArray[Any], values: ArrayLike) -> NDArray[Any]:
    """Mix the colours of the labels ``values`` by ``(..., K)`` shares. Where all are 0 is gray."""
    mixed = (shares @ label_picture(values)).clip(0, 1)
    return np.where(shares.any(axis=-1, keepdims=True), mixed, _OUTSIDE)


def image_picture(
    data: NDArray[Any], mask: NDArray[np.bool_] | None, white: float | None, plane: Plane | None
) -> NDArray[Any]:
    """Give ``(*shape, C)`` data, or a plane of it: RGB up to ``white``, or else stretched."""
    low, high = _limits(data, mask) if white is None else (0, white)
    shown = (plane.cut(data) if plane else data).astype(np.float64)
    picture = ((shown - low) / np.where(high > low, high - low, 1)).clip(0, 1).astype(np.float32)
    picture[np.isnan(picture)] = 0
    if mask is not None:
        picture *= (plane.cut(mask) if plane else mask)[..., None]
    if data.shape[-1] == 1:
        return picture.repeat(3, axis=-1)
    if white is not None:
        return picture
    return (picture @ _channel_colors(data.shape[-1]).astype(np.float32)).clip(0, 1)


def with_labels(picture: NDArray[Any], labels: NDArray[Any], alpha: float) -> NDArray[Any]:
    """Tint a 2D picture with its labels' colours, and outline them. 0 and −1 leave it bare."""
    colors, rim, painted = label_picture(labels), _rim(labels), picture.copy()
    if alpha:
        # The tint lies on gray, or a label's colour would depend on the colour under it.
        np.multiply(colors, alpha, out=painted)
        painted += (1 - alpha) * brightness(picture)[..., None]
    else:
        # An outline alone must outlast a figure's shrinking, and a pale one needs a dark lining.
        for _ in range(max(labels.shape) // _DOTS_A_LINE):
            rim |= _rim(rim)
        painted[_rim(rim)] /= 2
    painted[rim] = colors[rim]
    np.copyto(painted, picture, where=((labels == 0) | (labels == -1))[..., None])
    return painted.clip(0, 1, out=painted)


def with_marks(picture: NDArray[Any], marks: NDArray[Any]) -> NDArray[Any]:
    """Paint scribbles on a 2D picture, with white rims that set them off from their own labels."""
    marked = marks != 0
    painted = picture.copy()
    painted[_rim(marked)] = 1
    painted[marked] = label_picture(marks[marked])
    return painted


def brightness(picture: NDArray[Any]) -> NDArray[Any]:
    """Give how light each colour looks, from 0 to 1."""
    return picture @ np.array([0.3, 0.59, 0.11], np.float32)


def encoded(picture: NDArray[Any], kind: str, **options: Any) -> bytes:
    """Give a picture as the bytes of a ``"png"`` or ``"jpeg"`` file."""
    import PIL.Image

    file = io.BytesIO()
    PIL.Image.fromarray((255 * picture + 0.5).astype(np.uint8)).save(file, kind, **options)
    return file.getvalue()


def _rim(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the pixels that have a neighbour with another label."""
    around = np.pad(labels, 1, mode="edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    return np.any([labels != neighbour for neighbour in neighbours], axis=0)


def _limits(data: NDArray[Any], mask: NDArray[np.bool_] | None) -> tuple[Any, Any]:
    """Give each channel's black and white, from the whole image, so that its slices agree."""
    shape = data.shape[:-1]
    stride = int((np.prod(shape) / _PIXELS_TO_STRETCH_BY) ** (1 / len(shape))) + 1
    some = (slice(None, None, stride),) * len(shape)
    counts = np.isfinite(data[some]).all(axis=-1) & (True if mask is None else mask[some])
    if not counts.any():
        return 0, 1
    sample = data[some][counts].astype(np.float64)
    low, high, highest = np.percentile(sample, [0.1, 99.9, 100], axis=0)
    return low, np.where(high > low, high, highest)


def _channel_colors(n_channels: int) -> NDArray[Any]:
    if n_channels == 2:
        return np.array([[0, 1, 0], [1, 0, 1]])
    return label_colors(np.arange(1, n_channels + 1)) / 255 * min(1, 3 / n_channels)
