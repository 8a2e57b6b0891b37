"""PNG and JPEG, through Pillow."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags, ImageMode, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ...core.display.pictures import label_colors
from ...core.errors import InputError
from ...core.image import Image
from ..stored import Series, Stored

_SIDEWAYS = (5, 6, 7, 8)
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def describe(path: Path, series: Series) -> Stored:
    """Describe the picture as it is shown: turned as its EXIF orientation says."""
    with _open(path) as picture:
        mode, shape = ImageMode.getmode(picture.mode), picture.size[::-1]
        dtype, n_samples, deep = np.dtype(mode.typestr), len(mode.bands), False
        if picture.format == "PNG":
            depth, color_type = _png_layout(path)
            n_samples = _PNG_SAMPLES[color_type]
            deep = depth == 16 and n_samples > 1
        # A PNG's own getexif decodes every pixel, in case the tag stands after them.
        turned = PIL.Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1) != 1
        if turned and not deep and picture.getexif()[ExifTags.Base.Orientation] in _SIDEWAYS:
            shape = shape[::-1]
        palette = _palette(picture) if picture.mode == "P" else None
    pixels = cache(lambda: _decode_deep(path) if deep else _decode(path, turned))
    return Stored(
        (*shape, n_samples) if n_samples > 1 else shape,
        np.dtype(np.uint16) if deep else dtype,
        "YXS" if n_samples > 1 else "YX",
        lambda key: pixels()[key],
        color="cmyk" if mode.mode == "CMYK" else "",
        alpha="A" in mode.bands,
        palette=palette,
    )


def write(path: Path, image: Image) -> None:
    """Write a PNG whose values are the labels: with a palette up to 255, and in 16 bits above."""
    if image.data.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"A PNG holds labels from 0 to 65,535, and these run from {image.data.min():,} to "
            f"{image.data.max():,}. Use .tif."
        )
    picture = PIL.Image.fromarray(np.ascontiguousarray(image.data))
    if image.data.dtype == np.uint8:
        palette = np.array(label_colors(np.arange(256)), np.uint8)
        if image.metadata.get("colors") is not None:
            given = np.asarray(image.metadata["colors"])[:256]
            palette[: len(given)] = given
        picture.putpalette(palette.tobytes())
    picture.save(path, "PNG")


def _open(path: Path) -> PIL.Image.Image:
    # Pillow's general opener refuses stitched scans for their size; our own limits stand instead.
    return PngImageFile(path) if path.suffix.lower() == ".png" else JpegImageFile(path)


def _png_layout(path: Path) -> tuple[int, int]:
    """Give the bit depth and the colour type, which Pillow does not tell."""
    with path.open("rb") as file:
        header = file.read(26)
    return header[24], header[25]


def _palette(picture: PIL.Image.Image) -> NDArray[np.uint8]:
    palette = np.zeros((256, 4), np.uint8)
    colors = np.frombuffer(bytes(picture.palette.palette if picture.palette else b""), np.uint8)
    palette[: len(colors) // 3, :3], palette[:, 3] = colors.reshape(-1, 3), 255
    transparency = picture.info.get("transparency", b"")
    if isinstance(transparency, int):
        palette[transparency, 3] = 0
    else:
        palette[: len(transparency), 3] = list(transparency)
    return palette


def _decode(path: Path, turned: bool) -> NDArray[Any]:
    with _open(path) as picture:
        pixels = np.array(ImageOps.exif_transpose(picture) if turned else picture)
    # Pillow's true is the byte 255, which compiled code does not take for a boolean.
    return pixels.view(np.uint8) > 0 if pixels.dtype == bool else pixels


def _decode_deep(path: Path) -> NDArray[Any]:
    """Decode 16-bit colour, which Pillow would cut to 8 bits."""
    from imagecodecs import png_decode

    return png_decode(path.read_bytes())
