"""TIFF in its dialects (ImageJ, OME, BigTIFF, Zeiss LSM), through tifffile."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, RESUNIT

from ...core.errors import InputError
from ...core.extras import require
from ...core.image import Image
from ..geometry import METRES, in_one_unit, unit_name
from ..stored import Key, Series, Stored, is_whole, series_index

_SCREEN_AND_PRINT_DPI = (72, 96, 100, 150, 200, 300, 600)
_SIGNS_OF_DAMAGE = ("corrupt", "missing", "invalid page", "invalid offset", "failed to read")
_LARGEST_CLASSIC = 2**31
_OME_UNITS = {"um": "µm", "angstrom": "Å"}


def describe(path: Path, series: Series) -> Stored:
    """Describe one series, by the axes that the file gives."""
    with _open(path) as file:
        # An LSM file's second series is its thumbnails.
        images = [
            i for i, s in enumerate(file.series) if i == 0 or not _is_preview(file, s.keyframe)
        ]
        names = [file.series[i].name for i in images]
        index = images[series_index(names, series)]
        chosen = file.series[index]
        page, axes = chosen.keyframe, _axes(chosen.axes, chosen.shape)
        _check_complete(chosen)
        # Programs write their display colours as a palette; only a plain TIFF's are its content.
        indexed = page.photometric == PHOTOMETRIC.PALETTE and not (file.is_lsm or file.is_imagej)
        return Stored(
            tuple(chosen.shape),
            np.dtype(chosen.dtype),
            axes,
            _fetcher(path, index, chosen),
            color=_color(page) if "S" in axes else "",
            alpha="S" in axes and tuple(page.extrasamples[-1:]) in ((1,), (2,)),
            palette=_palette(page.colormap) if indexed else None,
            seekable=True,
            chunks=_chunks(chosen),
            series=names,
            **_calibration(file, index),
        )


def write(path: Path, image: Image) -> None:
    """Write an ImageJ TIFF; or OME-TIFF, where the name, the type or the size calls for it."""
    data, axes = np.atleast_2d(image.data), "ZYX" if image.ndim == 3 else "YX"
    spacing = dict(zip(axes[::-1], (image.spacing or ())[::-1], strict=False))
    suits_imagej = data.dtype.char in "BHhf" and data.nbytes <= _LARGEST_CLASSIC
    ome = ".ome." in path.name.lower() or not suits_imagej
    options = _ome_options(image, spacing) if ome else _imagej_options(image, spacing)
    options["metadata"]["axes"] = axes
    tifffile.imwrite(path, data, photometric="minisblack", **options)


def _ome_options(image: Image, spacing: dict[str, float]) -> dict[str, Any]:
    if image.data.itemsize == 8:
        raise InputError("A TIFF holds labels of up to 32 bits. Use .nii.gz or .ome.zarr.")
    unit = _OME_UNITS.get(image.unit or "", image.unit if image.unit in METRES else "pixel")
    metadata: dict[str, Any] = {}
    for axis, length in spacing.items():
        metadata |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": unit}
    big = image.data.nbytes > _LARGEST_CLASSIC
    packing = {"compression": "zlib", "compressionargs": {"level": 1}}
    return {"ome": True, "metadata": metadata, "bigtiff": big, **packing}


def _imagej_options(image: Image, spacing: dict[str, float]) -> dict[str, Any]:
    # Without a display range, Fiji shows a few labels as black.
    metadata: dict[str, Any] = {"min": 0, "max": max(1.0, float(image.data.max()))}
    if not spacing:
        return {"imagej": True, "metadata": metadata}
    metadata["unit"] = (image.unit or "pixel").encode("unicode_escape").decode()
    metadata |= {"spacing": spacing["Z"]} if "Z" in spacing else {}
    for axis, place in zip(spacing, image.metadata.get("origin", ())[::-1], strict=False):
        metadata[f"{axis.lower()}origin"] = -place / spacing[axis]
    resolution = 1 / spacing["X"], 1 / spacing.get("Y", spacing["X"])
    return {"imagej": True, "metadata": metadata, "resolution": resolution}


@contextmanager
def _open(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a file, and raise on the damage that tifffile only logs while it reads what is left."""
    complaints, thread = [], threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            complaints.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(keep)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        logger.removeFilter(keep)
    for complaint in complaints:
        if any(sign in complaint for sign in _SIGNS_OF_DAMAGE):
            raise ValueError(complaint)


def _check_complete(series: Any) -> None:
    if series.dataoffset is not None:
        end, size = series.dataoffset + series.nbytes, series.keyframe.parent.filehandle.size
    elif (last := series[len(series) - 1]) is not None:
        end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=False)))
        size = last.parent.filehandle.size
    else:
        raise ValueError("its last plane is missing")
    if end > size:
        raise ValueError(f"it has {size:,} of {end:,} bytes")


def _is_preview(file: tifffile.TiffFile, page: Any) -> bool:
    return file.is_lsm or page.is_reduced


def _axes(letters: str, shape: tuple[int, ...]) -> str:
    """Give our letters. A pile of pages with no further description is a stack of slices."""
    axes = [letter if letter in "TCSZYX" else "Q" for letter in letters]
    unnamed = [i for i, letter in enumerate(letters) if letter in "IQ" and shape[i] > 1]
    # An array of (y, x, 2) that is saved as it is becomes y pages, each two pixels wide.
    if len(unnamed) == 1 and "Z" not in axes and not _may_be_channels(letters, shape):
        axes[unnamed[0]] = "Z"
    return "".join(axes)


def _may_be_channels(letters: str, shape: tuple[int, ...]) -> bool:
    return letters[1:] == "YX" and shape[-1] <= 4 < min(shape[:-1])


def _color(page: Any) -> str:
    if page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4:
        return "cmyk"
    return "" if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) else "channels"


def _palette(colormap: Any) -> NDArray[np.uint8]:
    colors = colormap.T >> (8 if colormap.max() > 255 else 0)
    return np.column_stack([colors, np.full(len(colors), 255)]).astype(np.uint8)


def _calibration(file: Any, index: int) -> dict[str, Any]:
    """Give the spacing, the unit and the origin, from whichever dialect the file speaks."""
    page = file.series[index].keyframe
    if file.is_lsm:
        spacing = {axis: 1e6 * file.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"}
        return {"spacing": spacing, "unit": "um"}
    if file.series[index].kind == "ome":
        pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")[index]
        sizes = {
            axis: (float(size), pixels.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "ZYX"
            if (size := pixels.get(f"PhysicalSize{axis}"))
        }
        spacing, unit = in_one_unit(sizes)
        return {"spacing": spacing, "unit": unit}
    plane = {a: 1 / n for a, n in zip("XY", page.resolution, strict=True) if n > 0}
    if file.is_imagej:
        return _imagej_calibration(file.imagej_metadata, plane)
    per_inch = 2.54 * page.resolution[0]
    printed = any(math.isclose(per_inch, dpi, rel_tol=2e-3) for dpi in _SCREEN_AND_PRINT_DPI)
    if page.resolutionunit == RESUNIT.CENTIMETER and page.resolution[0] > 1 and not printed:
        return {"spacing": {axis: 1e4 * size for axis, size in plane.items()}, "unit": "um"}
    return {}


def _imagej_calibration(notes: dict[str, Any], plane: dict[str, float]) -> dict[str, Any]:
    # ImageJ leaves out a slice spacing of 1.
    lengths = {"Z": abs(float(notes.get("spacing", 1.0))), **plane}
    unit = unit_name(notes.get("unit"))
    if unit == "inch" or (unit is None and set(lengths.values()) == {1.0}):
        return {}
    sizes = {axis: (n, notes.get(f"{axis.lower()}unit", unit)) for axis, n in lengths.items()}
    spacing, unit = in_one_unit(sizes)
    origin = {a: -n * float(notes.get(f"{a.lower()}origin", 0)) for a, n in spacing.items()}
    return {"spacing": spacing, "unit": unit, "origin": origin}


def _chunks(series: Any) -> tuple[int, ...] | None:
    """A stack of pages in compressed strips is decoded a page at a time."""
    page = series.keyframe
    n_outer = len(series.shape) - len(page.shape)
    in_strips = series.dataoffset is None and not page.is_tiled
    stacked = n_outer > 0 and series.shape[n_outer:] == page.shape
    return (1,) * n_outer + page.shape if in_strips and stacked else None


def _fetcher(path: Path, index: int, series: Any) -> Callable[[Key], NDArray[Any]]:
    """Values that lie in one piece are read straight from there, without parsing the file again."""
    if series.dataoffset is None or series.transform:
        return partial(_fetch, path, index)
    file = series.keyframe.parent
    layout = file.filehandle.path, series.dtype.newbyteorder(file.byteorder)
    return partial(_fetch_raw, *layout, series.dataoffset, series.shape)


def _fetch_raw(path: str, dtype: Any, offset: int, shape: tuple[int, ...], key: Key) -> Any:
    if is_whole(key):
        return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)
    return np.array(np.memmap(path, dtype, "r", offset, shape)[key])


def _fetch(path: Path, index: int, key: Key) -> NDArray[Any]:
    with _open(path) as file:
        return _read_part(file, file.series[index], key)


def _read_part(file: tifffile.TiffFile, series: Any, key: Key) -> NDArray[Any]:
    page = series.keyframe
    if is_whole(key):
        return series.asarray()
    n_outer = len(key) - len(page.shape)
    if series.shape[n_outer:] == page.shape and is_whole(key[n_outer:]):
        pages = np.arange(len(series)).reshape(series.shape[:n_outer])[key[:n_outer]]
        data = file.asarray(key=pages.ravel().tolist(), series=series)
        return data.reshape(*pages.shape, *page.shape)
    zarr = require("zarr", "large", "Reading part of a compressed TIFF")
    from .whole_chunks import WholeChunks

    with series.aszarr(level=0) as store:
        return zarr.open_array(WholeChunks(store), mode="r")[key]
