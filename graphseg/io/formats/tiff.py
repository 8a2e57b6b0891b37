"""TIFF in its dialects (ImageJ, OME, Micro-Manager, Zeiss LSM, Aperio SVS), through tifffile."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from ...core.errors import InputError, require
from ...core.image import Image
from ..geometry import (
    METRES,
    convert,
    frame_interval,
    geometry_notes,
    in_one_unit,
    unit_name,
    with_notes,
)
from ..stored import (
    MIRRORED,
    TRANSPOSED,
    Key,
    Series,
    Stored,
    captured_log,
    frames_first,
    is_whole,
    letters,
    pick_position,
    seconds_a_frame,
)
from .picture import label_palette

_SCREEN_AND_PRINT_DPI = (72, 96, 100, 150, 200, 300, 600, 1200)
_SIGNS_OF_DAMAGE = ("corrupt", "missing", "invalid page", "invalid offset", "failed to read")
_LARGEST_CLASSIC = 2**31
_OME_UNITS = {"um": "µm", "angstrom": "Å"}
_RESOLUTION_UNITS = {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_ORIENTATION, _COLOR_MAP, _NO_DATA = 274, 320, 42113
# These say where the image lies, and are copied to its labels: the orientation, and GeoTIFF's.
_PLACING_TAGS = (_ORIENTATION, 33550, 33922, 34264, 34735, 34736, 34737)


def describe(path: Path, series: Series) -> Stored:
    """Describe one series or stage position, by the axes that the file gives."""
    with _open(path) as file:
        if series is not None or not _holds_appended_planes(file):
            return _describe(file, path, series, {})
    with _open(path, is_shaped=False) as file:
        return _describe(file, path, series, {"is_shaped": False})


def describe_ndtiff(path: Path, series: Series) -> Stored:
    """Describe a folder of Micro-Manager's NDTiff, whose index tifffile finds from any TIFF."""
    return describe(min(path.glob("*NDTiffStack.tif")), series)


def _describe(file: Any, path: Path, series: Series, options: dict[str, Any]) -> Stored:
    images = [i for i, s in enumerate(file.series) if i == 0 or not _is_preview(file, s.keyframe)]
    positions = [
        (s.name, math.prod(n for axis, n in zip(s.axes, s.shape, strict=True) if axis in "RM"))
        for s in (file.series[i] for i in images)
    ]
    which, position, names = pick_position(positions, series)
    index = images[which]
    chosen = file.series[index]
    page, axes = chosen.keyframe, _axes(chosen.axes, chosen.shape)
    _check_complete(file, chosen)
    # Programs write their display colours as a palette; only a plain TIFF's are its content.
    indexed = page.photometric == PHOTOMETRIC.PALETTE and not (
        file.is_lsm or file.is_imagej or file.is_ome
    )
    tags = [page.tags[code] for code in _PLACING_TAGS if code in page.tags]
    stored = Stored(
        tuple(chosen.shape),
        np.dtype(chosen.dtype),
        axes,
        _fetcher(path, options, index, chosen),
        color=_color(page, path, "S" in axes),
        alpha="S" in axes and tuple(page.extrasamples[-1:]) in ((1,), (2,)),
        palette=_palette(page.colormap) if indexed else None,
        no_data=float(str(page.tags.valueof(_NO_DATA, "")).replace(",", ".").strip() or "nan")
        if _NO_DATA in page.tags
        else None,
        lossy=page.compression in _JPEG,
        seekable=True,
        chunks=_chunks(chosen),
        series=names,
        companions=sorted({Path(p.parent.filehandle.path) for p in chosen})
        if chosen.is_multifile
        else (),
        metadata={"tiff_tags": {tag.code: (int(tag.dtype), tag.count, tag.value) for tag in tags}},
    )
    if indexed and any(not np.array_equal(p.aspage().colormap, page.colormap) for p in chosen):
        raise InputError(f"The pages of {path} have different palettes. Save it as gray or RGB.")
    stored = _with_mask_page(stored, file, path)
    if stored.alpha and _is_fourth_channel(page):
        ambiguity = (
            f"The last of the four planes of {path} is marked as alpha, as tifffile marks any. "
            "Name the axes with --axes (axes= in Python): CYX, ZYX, or SYX for RGBA."
        )
        is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
        changes: Any = (
            {"ambiguity": ambiguity} if is_planar else {"alpha": False, "color": "channels"}
        )
        stored = replace(stored, **changes)
    stored = _calibrated(stored, file, index, position).at_position(position)
    return stored.upright(page.tags.valueof(_ORIENTATION, 1))


def write(path: Path, image: Image) -> None:
    """Write an ImageJ TIFF; or OME-TIFF, where the name, the type or the size calls for it."""
    data, axes = frames_first(image), "ZYX" if image.ndim == 3 else "YX"
    data = data[..., None, :] if image.ndim == 1 else data
    axes = axes if image.channel_axis is None else "T" + axes
    spacing, origin = (
        dict(zip("XYZ", (lengths or ())[::-1], strict=False))
        for lengths in (image.spacing, image.metadata.get("origin"))
    )
    tags = image.metadata.get("tiff_tags", {})
    # Labels are stored as their image is, since some programs obey the orientation and some do not.
    orientation = tags[_ORIENTATION][2] if _ORIENTATION in tags else 1
    if orientation in TRANSPOSED:
        data = data.swapaxes(-1, -2)
        spacing = {axis.translate(str.maketrans("XY", "YX")): n for axis, n in spacing.items()}
    data = np.flip(data, tuple(map(axes.index, MIRRORED.get(orientation, ""))))
    suits_imagej = data.dtype.char in "BHhf" and data.nbytes <= _LARGEST_CLASSIC
    if ".ome." in path.name.lower() or not suits_imagej:
        options = _ome_options(data, image, spacing, origin)
    else:
        options = _imagej_options(data, image, spacing, origin)
    options["metadata"]["axes"] = axes
    options = image.metadata.get("tiff_resolution", {}) | options
    extratags: Any = [(code, *tag, False) for code, tag in tags.items()]
    if "LUTs" in options["metadata"]:
        # Fiji takes a lone channel's colours from this tag. The file stays gray, so that other
        # programs still read the labels and not their colours.
        table = 257 * options["metadata"]["LUTs"][0].astype(np.uint16)
        extratags.append((_COLOR_MAP, "H", table.size, table.ravel().tolist(), True))
    tifffile.imwrite(path, data, photometric="minisblack", extratags=extratags, **options)


def _resolution(spacing: dict[str, float]) -> tuple[float, float]:
    return 1 / spacing["X"], 1 / spacing.get("Y", spacing["X"])


def _ome_options(
    data: NDArray[Any], image: Image, spacing: dict[str, float], origin: dict[str, float]
) -> dict[str, Any]:
    if data.itemsize == 8:
        raise InputError("A TIFF holds labels of up to 32 bits. Use .nii.gz or .ome.zarr.")
    unit = _OME_UNITS.get(image.unit or "", image.unit if image.unit in METRES else "pixel")
    metadata: dict[str, Any] = {"Description": json.dumps(geometry_notes(image))}
    if interval := seconds_a_frame(image):
        metadata["TimeIncrement"] = interval
    for axis, length in spacing.items():
        metadata |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": unit}
    depths = np.resize(
        np.arange(image.shape[0] if image.ndim == 3 else 1), math.prod(data.shape[:-2])
    )
    for axis, place in origin.items():
        places = place + depths * (spacing.get("Z", 1.0) if axis == "Z" else 0.0)
        planes = metadata.setdefault("Plane", {})
        planes |= {f"Position{axis}": places.tolist(), f"Position{axis}Unit": [unit] * len(depths)}
    options = {"ome": True, "metadata": metadata, "bigtiff": data.nbytes > _LARGEST_CLASSIC}
    if (
        spacing
        and image.unit in METRES
        and _fits_rational(per_cm := _in_unit(spacing, image, "cm"))
    ):
        options |= {"resolution": _resolution(per_cm), "resolutionunit": RESUNIT.CENTIMETER}
    return options | {"compression": "zlib", "compressionargs": {"level": 1}}


def _imagej_options(
    data: NDArray[Any], image: Image, spacing: dict[str, float], origin: dict[str, float]
) -> dict[str, Any]:
    # Without a display range and a colour table, Fiji shows a few labels as black.
    metadata: dict[str, Any] = {"min": 0, "max": max(1.0, float(data.max()))}
    if data.dtype.kind == "u":
        metadata |= {"max": max(255.0, metadata["max"]), "LUTs": [label_palette(image).T.copy()]}
    if interval := seconds_a_frame(image):
        metadata["finterval"] = interval
    options: dict[str, Any] = {"imagej": True, "metadata": metadata}
    if not spacing:
        return options
    unit = image.unit
    metadata |= geometry_notes(image)
    metadata |= {f"{a.lower()}origin": -place / spacing[a] for a, place in origin.items()}
    # ITK takes a pixel size only from tags in centimetres, and ImageJ only in the unit beside them.
    shown_by_itk = "affine" in image.metadata or image.metadata.get("itk_reads_spacing")
    if unit in METRES and shown_by_itk and _fits_rational(per_cm := _in_unit(spacing, image, "cm")):
        spacing, unit, options["resolutionunit"] = per_cm, "cm", RESUNIT.CENTIMETER
    metadata["unit"] = (unit or "pixel").encode("unicode_escape").decode()
    metadata |= {"spacing": spacing["Z"]} if "Z" in spacing else {}
    return {"resolutionunit": RESUNIT.NONE, **options, "resolution": _resolution(spacing)}


def _in_unit(spacing: dict[str, float], image: Image, unit: str) -> dict[str, float]:
    return {axis: float(convert(length, image.unit, unit)) for axis, length in spacing.items()}


def _fits_rational(spacing: dict[str, float]) -> bool:
    return all(1e-6 < n < 2**32 for n in _resolution(spacing))


@contextmanager
def _open(path: Path, **options: Any) -> Iterator[tifffile.TiffFile]:
    """Open a file, and raise on the damage that tifffile only logs while it reads what is left."""
    with captured_log("tifffile") as complaints, tifffile.TiffFile(path, **options) as file:
        yield file
    for complaint in complaints:
        if any(sign in complaint for sign in _SIGNS_OF_DAMAGE):
            raise ValueError(complaint)


def _check_complete(file: Any, series: Any) -> None:
    """Find what is missing from the file's own structure, since logging may be switched off."""
    if series.kind in ("generic", "uniform") and (file.is_imagej or file.is_shaped):
        raise ValueError("it does not hold the planes that its description lists")
    if series.dataoffset is not None:
        end, size = series.dataoffset + series.nbytes, series.keyframe.parent.filehandle.size
    elif all(page is not None for page in series):
        last = series[len(series) - 1]
        end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=False)))
        size = last.parent.filehandle.size
    else:
        raise ValueError("some of its planes are missing")
    if end > size:
        raise ValueError(f"it has {size:,} of {end:,} bytes")
    if series.dataoffset is None or series.kind in ("generic", "uniform"):
        file.filehandle.seek(file.pages.next_page_offset)
        link = file.filehandle.read(file.tiff.offsetsize)
        if struct.unpack(file.tiff.offsetformat, link)[0] >= file.filehandle.size:
            raise ValueError("its last pages are missing")


def _with_mask_page(stored: Stored, file: Any, path: Path) -> Stored:
    """Apply the transparency mask that GDAL keeps in a page of its own."""
    plane = (stored.length("Y"), stored.length("X"))
    masks = [i for i, s in enumerate(file.series) if i and s.keyframe.is_mask and s.shape == plane]
    if not masks or stored.length("ZTCQP") > 1:
        return stored

    def fetch(key: Key) -> NDArray[Any]:
        picks = dict(zip(stored.axes, key, strict=True))
        part, hidden = stored.fetch(key), _fetch(path, {}, masks[0], (picks["Y"], picks["X"])) == 0
        kept = [axis for axis, pick in picks.items() if isinstance(pick, slice)]
        hidden = np.expand_dims(hidden, [i for i, axis in enumerate(kept) if axis not in "YX"])
        return np.ma.masked_array(part, np.broadcast_to(hidden, part.shape))

    return replace(stored, fetch=fetch)


def _holds_appended_planes(file: Any) -> bool:
    """tifffile makes a series of each plane that is written with ``append=True``."""
    if not file.is_shaped or len(file.series) < 2:
        return False
    first = file.series[0]
    return all(
        len(s) == 1 and not s.name and (s.shape, s.dtype) == (first.keyframe.shape, first.dtype)
        for s in file.series
    )


def _is_fourth_channel(page: Any) -> bool:
    """Tell data that tifffile marked as alpha from opacity, which is mostly full or 0."""
    if page.software != "tifffile.py" or page.samplesperpixel != 4:
        return False
    if page.nbytes > 2**28:
        return page.dtype != np.uint8
    last = page.asarray().take(-1, page.axes.index("S"))
    full = np.iinfo(page.dtype).max if page.dtype.kind in "iu" else 1
    return bool(np.count_nonzero(last == full) <= np.count_nonzero(last) / 2)


def _is_preview(file: tifffile.TiffFile, page: Any) -> bool:
    return file.is_lsm or file.is_svs or page.is_reduced or page.is_mask


def _axes(given: str, shape: tuple[int, ...]) -> str:
    """Give our letters. A pile of pages with no further description is a stack of slices."""
    axes = list(letters(given, positions="RM"))
    unnamed = [i for i, letter in enumerate(given) if letter in "IQ" and shape[i] > 1]
    # An array of (y, x, 2) that is saved as it is becomes y pages, each two pixels wide.
    if len(unnamed) == 1 and "Z" not in axes and not _may_be_channels(given, shape):
        axes[unnamed[0]] = "Z"
    return "".join(axes)


def _may_be_channels(given: str, shape: tuple[int, ...]) -> bool:
    return given[1:] == "YX" and shape[-1] <= 4 < min(shape[:-1])


def _color(page: Any, path: Path, has_samples: bool) -> str:
    """Say what the samples are, as `Stored.color` has it."""
    kind = page.photometric
    if kind in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB, PHOTOMETRIC.CFA):
        raise InputError(
            f"{path} holds {kind.name} colours, which graphseg does not read. Save it as RGB."
        )
    if not has_samples:
        # ImageJ marks a mere display setting so, and tifffile every array of booleans.
        is_habit = page.is_imagej or (page.software == "tifffile.py" and page.dtype == bool)
        return (
            "inverted"
            if kind == PHOTOMETRIC.MINISWHITE and page.dtype.kind in "bu" and not is_habit
            else ""
        )
    if kind == PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4:
        return "cmyk"
    if kind == PHOTOMETRIC.YCBCR:  # The JPEG decoders convert it themselves.
        is_plain = page.compression not in (
            *_JPEG,
            COMPRESSION.APERIO_JP2000_YCBC,
            COMPRESSION.JPEG2000,
        )
        return "ycbcr" if is_plain else ""
    return "" if kind == PHOTOMETRIC.RGB else "channels"


def _palette(colormap: Any) -> NDArray[np.uint8]:
    colors = colormap.T >> (8 if colormap.max() > 255 else 0)
    return np.column_stack([colors, np.full(len(colors), 255)]).astype(np.uint8)


def _calibrated(stored: Stored, file: Any, index: int, position: int) -> Stored:
    """Add the spacing, unit, origin and channel names, from whichever dialect the file speaks."""
    page, kind = file.series[index].keyframe, file.series[index].kind
    if file.is_lsm:
        spacing = {axis: 1e6 * file.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"}
        names = file.lsm_metadata.get("ChannelColors", {}).get("ColorNames", ())
        stored = _timed(stored, file.lsm_metadata.get("TimeIntervall"), "s")
        return replace(stored, spacing=spacing, unit="um", channel_names=names)
    if file.is_svs and (size := re.search(r"MPP = ([\d.]+)", page.description)):
        return replace(stored, spacing=dict.fromkeys("YX", float(size[1])), unit="um")
    stored = _calibrated_by_tags(stored, page)
    if file.is_ome and kind in ("ome", "mmstack"):
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
        if images:  # Micro-Manager may keep them in another file of the set.
            return _calibrated_by_ome(
                stored, images[min(index if kind == "ome" else position, len(images) - 1)]
            )
    if file.is_imagej:
        stored = _calibrated_by_imagej(stored, file.imagej_metadata, page)
    if file.is_micromanager:
        summary = file.micromanager_metadata.get("Summary", {})
        step = {"Z": abs(summary["z-step_um"])} if summary.get("z-step_um") else {}
        return replace(
            stored, spacing={**stored.spacing, **step}, channel_names=summary.get("ChNames", ())
        )
    return stored


def _timed(stored: Stored, interval: Any, unit: str) -> Stored:
    return replace(stored, metadata={**stored.metadata, **frame_interval(interval, unit)})


def _pixel_size(page: Any) -> dict[str, float]:
    """Give the inverse of the resolution tags, in whatever unit they have."""
    # In eight digits, since the tags are fractions.
    return {a: float(f"{1 / n:.8g}") for a, n in zip("XY", page.resolution, strict=True) if n > 0}


def _calibrated_by_tags(stored: Stored, page: Any) -> Stored:
    """Take the resolution as a pixel size, unless it is one of a screen or a printer."""
    sizes, own, unit = _pixel_size(page), _RESOLUTION_UNITS.get(page.resolutionunit), "um"
    if page.software == "InsightToolkit" and page.resolutionunit == RESUNIT.INCH:
        own, unit = "in", "mm"
    dpi = convert(1.0, "in", own) / sizes.get("X", 1.0)
    printed = any(math.isclose(dpi, n, rel_tol=2e-3) for n in _SCREEN_AND_PRINT_DPI)
    spacing = {axis: float(f"{convert(n, own, unit):.7g}") for axis, n in sizes.items()}
    unset = set((spacing if own == "in" else sizes).values()) <= {1.0} and own in ("in", "cm")
    if own and not unset and (own == "in" or not printed):
        return replace(
            stored,
            spacing=spacing,
            unit=unit,
            metadata={**stored.metadata, "itk_reads_spacing": True},
        )
    if len(sizes) < 2 or "XResolution" not in page.tags:
        return stored
    tags = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    return replace(stored, metadata={**stored.metadata, "tiff_resolution": tags})


def _calibrated_by_ome(stored: Stored, image: Any) -> Stored:
    def lengths(element: Any, field: str, default: str) -> dict[str, tuple[float, str]]:
        given = {} if element is None else element.attrib
        return {
            a: (float(given[field + a]), given.get(f"{field}{a}Unit", default))
            for a in "ZYX"
            if field + a in given
        }

    names = [channel.get("Name", "") for channel in image.iterfind("{*}Pixels/{*}Channel")]
    pixels = image.find("{*}Pixels")
    if pixels is not None:
        stored = _timed(stored, pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    spacing, unit = in_one_unit(lengths(pixels, "PhysicalSize", "um"))
    if not spacing:
        return replace(stored, channel_names=names)
    places = lengths(image.find("{*}Pixels/{*}Plane"), "Position", "reference frame")
    origin = {
        axis: float(convert(place, unit_name(own), unit))
        for axis, (place, own) in places.items()
        if unit_name(own) in METRES or (own == "pixel" and unit is None)
    }
    text = image.findtext("{*}Description") or ""
    stored = replace(stored, spacing=spacing, unit=unit, origin=origin, channel_names=names)
    return with_notes(stored, json.loads(text) if text.startswith('{"graphseg') else {})


def _calibrated_by_imagej(stored: Stored, notes: dict[str, Any], page: Any) -> Stored:
    # Each plane has a label; those of the channels repeat.
    labels = (
        notes.get("Labels", [])[: stored.length("C")]
        if isinstance(notes.get("Labels"), list)
        else []
    )
    stored = replace(stored, channel_names=[n for n in labels if not re.search(r"[czt]:\d+/\d", n)])
    stored = _timed(stored, notes.get("finterval"), notes.get("tunit", "s"))
    unit, plane = unit_name(notes.get("unit")), _pixel_size(page)
    if unit is None and stored.unit:  # Bio-Formats leaves the unit to the tags.
        step = {"Z": abs(float(notes["spacing"]))} if "spacing" in notes else {}
        return replace(stored, spacing={**stored.spacing, **step})
    if page.resolutionunit == RESUNIT.CENTIMETER and unit in METRES and stored.unit:
        plane = {axis: float(convert(size, "cm", unit)) for axis, size in plane.items()}
    elif page.resolutionunit == RESUNIT.INCH and unit == "um" and page.resolution[0] > 2000:
        # A writer's default is inches too, but no image has 2,000 pixels in a micrometre.
        plane = {axis: float(convert(size, "in", unit)) for axis, size in plane.items()}
    # ImageJ leaves out a slice spacing of 1.
    lengths = {"Z": abs(float(notes.get("spacing", 1.0))), **plane}
    is_print = (unit == "in" and "graphseg_unit" not in notes) or (
        unit is None and page.resolutionunit != RESUNIT.NONE
    )
    if is_print or (
        unit is None and set(lengths.values()) == {1.0} and "graphseg_affine" not in notes
    ):
        return stored
    sizes = {axis: (n, notes.get(f"{axis.lower()}unit", unit)) for axis, n in lengths.items()}
    spacing, unit = in_one_unit(sizes)
    origin = {a: -n * float(notes.get(f"{a.lower()}origin", 0)) for a, n in spacing.items()}
    metadata = {k: v for k, v in stored.metadata.items() if k != "tiff_resolution"}
    metadata["itk_reads_spacing"] = page.resolutionunit == RESUNIT.CENTIMETER
    return with_notes(
        replace(stored, spacing=spacing, unit=unit, origin=origin, metadata=metadata), notes
    )


def _chunks(series: Any) -> tuple[int, ...] | None:
    """A stack of pages in compressed strips is decoded a page at a time."""
    page = series.keyframe
    n_outer = len(series.shape) - len(page.shape)
    in_strips = series.dataoffset is None and not page.is_tiled
    stacked = n_outer > 0 and series.shape[n_outer:] == page.shape
    return (1,) * n_outer + page.shape if in_strips and stacked else None


def _fetcher(
    path: Path, options: dict[str, Any], index: int, series: Any
) -> Callable[[Key], NDArray[Any]]:
    """Values that lie in one piece are read straight from there, without parsing the file again."""
    if series.dataoffset is None or series.transform:
        return partial(_fetch, path, options, index)
    file = series.keyframe.parent
    layout = file.filehandle.path, series.dtype.newbyteorder(file.byteorder)
    return partial(_fetch_raw, *layout, series.dataoffset, series.shape)


def _fetch_raw(path: str, dtype: Any, offset: int, shape: tuple[int, ...], key: Key) -> Any:
    if is_whole(key):
        return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)
    return np.array(np.memmap(path, dtype, "r", offset, shape)[key])


def _fetch(path: Path, options: dict[str, Any], index: int, key: Key) -> NDArray[Any]:
    with _open(path, **options) as file:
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

    class WholeChunks(zarr.storage.WrapperStore):  # type: ignore[name-defined]
        """Serve the ranges of bytes that Zarr asks for: tifffile decodes only whole chunks."""

        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            chunk = await super().get(key, prototype)
            if chunk is None or byte_range is None:
                return chunk
            return prototype.buffer.from_bytes(chunk.to_bytes()[byte_range.start : byte_range.end])

    with series.aszarr(level=0) as store:
        return zarr.open_array(WholeChunks(store), mode="r")[key]
