"""PNG, JPEG and BMP, through Pillow and libpng."""

import re
import struct
import zlib
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags, ImageMode
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ...core.display.pictures import label_colors
from ...core.errors import InputError
from ...core.image import Image
from ..geometry import convert
from ..stored import Series, Stored, captured_log

_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PNG_HEADER_BYTES = 33
# libjpeg's warnings that mean lost pixels. It also warns of harmless things, such as padding.
_JPEG_DAMAGE = re.compile(r"premature end of data|bad \w+ code|instead of RST")


def describe(path: Path, series: Series) -> Stored:
    """Describe a JPEG or BMP as it is shown: turned as its EXIF orientation says."""
    # Pillow's general opener refuses stitched scans for their size; our own limits stand instead.
    kind = BmpImageFile if path.suffix.lower() == ".bmp" else JpegImageFile
    with kind(path) as picture:
        stored = replace(_through_pillow(picture, path), lossy=kind is JpegImageFile)
        return stored.upright(picture.getexif().get(ExifTags.Base.Orientation, 1))


def describe_png(path: Path, series: Series) -> Stored:
    """Describe a PNG. libpng decodes it, since Pillow skips checksums and cuts colour to 8 bits."""
    chunks = _small_chunks(path)
    with PngImageFile(path) as picture:
        if picture.n_frames > 1:
            raise InputError(
                f"{path} is an animation of {picture.n_frames} frames. Save them as a TIFF stack."
            )
        stored = _through_pillow(picture, path)
    depth, color_type = chunks[b"IHDR"][8:10]
    has_key = b"tRNS" in chunks and color_type in (0, 2)
    n_samples = _PNG_SAMPLES[color_type] + has_key
    # libpng would turn indices into colours, and bits into bytes.
    by_pillow = depth < 8 and (color_type == 3 or (depth == 1 and not has_key))

    @cache
    def pixels() -> NDArray[Any]:
        png = path.read_bytes()
        if color_type == 3 and depth == 8:  # Read as gray, its values are the indices.
            header = chunks[b"IHDR"][:9] + b"\0" + chunks[b"IHDR"][10:]
            indices = _decode_png(png[:8] + _chunk(b"IHDR", header) + png[_PNG_HEADER_BYTES:])
            return np.atleast_3d(indices)[..., 0]
        checked = _decode_png(png)
        return _decode(PngImageFile, path) if by_pillow else checked

    sizes = [float(text) for text in chunks.get(b"sCAL", b" 1\0001")[1:].split(b"\0")]
    exif = PIL.Image.Exif()
    exif.load(chunks.get(b"eXIf", b""))
    return Stored(
        stored.shape[:2] + (n_samples,) * (n_samples > 1),
        stored.dtype if by_pillow else np.dtype(np.uint16 if depth == 16 else np.uint8),
        "YXS" if n_samples > 1 else "YX",
        lambda key: pixels()[key],
        # ITK, which is what writes and reads this chunk, has it in millimetres.
        spacing=dict(zip("XY", sizes, strict=True)) if sizes != [1, 1] else {},
        unit=None if chunks.get(b"tEXt") == b"graphseg_unit\0" else "mm",
        alpha=n_samples in (2, 4),
        palette=stored.palette,
        metadata={"itk_reads_spacing": True},
    ).upright(exif.get(ExifTags.Base.Orientation, 1))


def write(path: Path, image: Image) -> None:
    """Write a PNG whose values are the labels: with a palette up to 255, and in 16 bits above."""
    if image.data.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"A PNG holds labels from 0 to 65,535, and these run from {image.data.min():,} to "
            f"{image.data.max():,}. Use .tif."
        )
    picture, encoded = PIL.Image.fromarray(np.ascontiguousarray(image.data)), BytesIO()
    if image.data.dtype == np.uint8:
        picture.putpalette(label_palette(image).tobytes())
    picture.save(encoded, "PNG")
    scale = b""
    if image.spacing:
        height, width = (convert(length, image.unit, "mm") for length in image.spacing)
        scale = _chunk(b"sCAL", f"\1{width}\0{height}".encode())
        scale += b"" if image.unit else _chunk(b"tEXt", b"graphseg_unit\0")
    png = encoded.getvalue()
    path.write_bytes(png[:_PNG_HEADER_BYTES] + scale + png[_PNG_HEADER_BYTES:])


def label_palette(image: Image) -> NDArray[np.uint8]:
    """Give 256 colours for labels: those of the user's strokes, and then the usual ones."""
    palette = np.array(label_colors(np.arange(256)), np.uint8)
    if image.metadata.get("colors") is not None:
        given = np.asarray(image.metadata["colors"])[:248]
        palette[: len(given)] = given
    return palette


def _through_pillow(picture: PIL.Image.Image, path: Path) -> Stored:
    mode, kind = ImageMode.getmode(picture.mode), type(picture)
    n_samples, pixels = len(mode.bands), cache(lambda: _decode(kind, path))
    return Stored(
        picture.size[::-1] + (n_samples,) * (n_samples > 1),
        np.dtype(mode.typestr),
        "YXS" if n_samples > 1 else "YX",
        lambda key: pixels()[key],
        color="cmyk" if mode.mode == "CMYK" else "",
        alpha="A" in mode.bands,
        palette=_palette(picture) if picture.mode == "P" else None,
    )


def _palette(picture: PIL.Image.Image) -> NDArray[np.uint8]:
    """Have Pillow convert one pixel of each index."""
    assert picture.palette
    swatch = PIL.Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(picture.palette.palette, picture.palette.rawmode or picture.palette.mode)
    swatch.info = picture.info
    return np.array(swatch.convert("RGBA"))[0]


def _small_chunks(path: Path) -> dict[bytes, bytes]:
    """Read the chunks that Pillow does not tell, or finds only by decoding every pixel."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        file.seek(8)
        while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
            length, kind = struct.unpack(">I4s", head)
            end = file.tell() + length + 4
            if kind in (b"IHDR", b"tRNS", b"sCAL", b"eXIf", b"tEXt"):
                chunks.setdefault(kind, file.read(min(length, 2**20)))
            file.seek(end)
    return chunks


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _decode(kind: Any, path: Path) -> NDArray[Any]:
    with kind(path) as picture:
        pixels = np.array(picture)
        if kind is JpegImageFile:
            _check_jpeg(path, picture.mode)
    # Pillow's true is the byte 255, which compiled code does not take for a boolean.
    return pixels.view(np.uint8) > 0 if pixels.dtype == bool else pixels


def _check_jpeg(path: Path, mode: str) -> None:
    """Decode a thumbnail strictly, since Pillow silently paints what is missing gray."""
    from simplejpeg import decode_jpeg

    try:
        decode_jpeg(
            path.read_bytes(), "CMYK" if mode == "CMYK" else "GRAY", min_height=1, min_width=1
        )
    except ValueError as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise


def _decode_png(png: bytes) -> NDArray[Any]:
    from imagecodecs import png_decode

    with captured_log("imagecodecs"):
        return png_decode(png)
