"""MetaImage and DICOM, through SimpleITK."""

import os
import re
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ..geometry import FLIP_LPS, for_itk, with_notes
from ..stored import Key, Series, Stored, companion, series_index

_LONGEST_HEADER = 2**20
_ONE_AT_A_TIME = threading.Lock()
# DICOM's tags, as ITK names them.
_POSITION, _DESCRIPTION, _PHOTOMETRIC = "0020|0032", "0008|103e", "0028|0004"
_PADDING, _INTERCEPT, _SLOPE = "0028|0120", "0028|1052", "0028|1053"
_SPACINGS, _FRAME_TIME = ("0028|0030", "0018|1164", "0018|2010"), "0018|1063"


def describe(path: Path, series: Series) -> Stored:
    """Describe a MetaImage. The format has no field for a unit, so graphseg adds its own."""
    with path.open("rb") as file:
        parts = re.split(
            rb"(?m)^ElementDataFile\s*=(.*)\n?", file.read(_LONGEST_HEADER), maxsplit=1
        )
    if len(parts) < 3:
        raise ValueError("its header has no ElementDataFile")
    header, name, rest = parts
    companions = _data_files(path, os.fsdecode(name.strip()), rest)
    stored, notes = _describe_file(path, "MetaImageIO")
    if re.search(rb"(?i)CompressedData\s*=\s*T", header) and len(companions) < 2:
        start = 0 if companions else min(path.stat().st_size, _LONGEST_HEADER) - len(rest)
        order = ">" if re.search(rb"(?i)ByteOrderMSB\s*=\s*T", header) else "<"
        pixels = cache(partial(_inflate, [*companions, path][0], start, stored, order))
        stored = replace(stored, fetch=lambda key: pixels()[key])
    unit = notes.get("graphseg_stored_unit")
    metadata = {**stored.metadata, "itk_ignores_unit": unit not in (None, "mm")}
    return with_notes(replace(stored, unit=unit, companions=companions, metadata=metadata), notes)


def write(path: Path, image: Image) -> None:
    """Write one compressed ``.mha`` file."""
    data, affine, unit = for_itk(image)
    n = max(data.ndim, 2)
    spacing = np.linalg.norm(affine[:n, :n], axis=0)
    with _simple_itk() as itk:
        volume = itk.GetImageFromArray(np.atleast_2d(data), isVector=False)
        volume.SetSpacing(spacing.tolist())
        volume.SetOrigin(affine[:n, 3].tolist())
        volume.SetDirection((affine[:n, :n] / spacing).ravel().tolist())
        if unit and image.unit:
            volume.SetMetaData("graphseg_stored_unit", unit)
            volume.SetMetaData("graphseg_unit", image.unit)
        # ITK goes by a lower-case suffix, and notices a short write only on reading it.
        written = path.with_suffix(".mha")
        itk.WriteImage(volume, str(written), useCompression=True)
        itk.ReadImage(str(written))
    written.replace(path)


def describe_dicom(path: Path, series: Series) -> Stored:
    """Describe a DICOM file, or one series in a folder, with its rescaling applied."""
    if path.is_file():
        return _describe_dicom_file(path)[0]
    with _simple_itk() as itk:
        reader = itk.ImageSeriesReader
        found = [
            reader.GetGDCMSeriesFileNames(str(path), uid)
            for uid in reader.GetGDCMSeriesIDs(str(path))
        ]
    if not found:
        raise ValueError("none of its DICOM files holds an image")
    names = [
        _describe_dicom_file(Path(files[0]))[1].get(_DESCRIPTION, "").strip() for files in found
    ]
    paths = [Path(name) for name in found[series_index(names, series)]]
    slices = [_describe_dicom_file(path)[0] for path in paths]
    first = slices[0]
    if len(slices) == 1:
        return replace(first, series=names, companions=paths)
    if first.length("ZT") > 1 or any(other.shape != first.shape for other in slices):
        raise InputError(f"The DICOM files in {path} are not slices of one size. Name one of them.")
    affine = np.array(first.metadata.get("affine", FLIP_LPS))
    affine[:3, 2] = _slice_step(slices, paths)
    dtype = np.result_type(*(other.dtype for other in slices))

    def fetch(key: Key) -> NDArray[Any]:
        # Each slice is opened anew, so that none keeps its pixels, and has its own rescaling.
        picked = paths[key[0]] if isinstance(key[0], slice) else [paths[key[0]]]
        planes = [_describe_dicom_file(path)[0].fetch((0, *key[1:])) for path in picked]
        return np.array(planes if isinstance(key[0], slice) else planes[0], dtype)

    return replace(
        first,
        shape=(len(paths), *first.shape[1:]),
        dtype=dtype,
        fetch=fetch,
        spacing={**first.spacing, "Z": float(np.linalg.norm(affine[:3, 2]))},
        seekable=True,
        chunks=(1, *first.shape[1:]),
        series=names,
        companions=paths,
        metadata={"affine": affine},
    )


def _slice_step(slices: list[Stored], paths: list[Path]) -> NDArray[np.float64]:
    """Give the vector from each slice to the next, which must be the same throughout."""
    places = np.array([other.metadata.get("affine", FLIP_LPS)[:3, 3] for other in slices])
    steps, step = np.diff(places, axis=0), (places[-1] - places[0]) / (len(places) - 1)
    lengths = np.linalg.norm(steps, axis=1)
    if not lengths.any():  # No file gives a position.
        return np.array([0.0, 0.0, slices[0].spacing.get("Z", 1.0)])
    if np.linalg.norm(steps - step, axis=1).max() > 0.1 * np.linalg.norm(step):
        raise InputError(
            f"The DICOM slices in {paths[0].parent} lie from {lengths.min():g} to "
            f"{lengths.max():g} mm apart: some are missing, or belong to another echo or time. "
            "Add them, or convert the series to NIfTI with dcm2niix."
        )
    return step


def _describe_dicom_file(path: Path) -> tuple[Stored, dict[str, str]]:
    stored, tags = _describe_file(path, "GDCMImageIO")
    stored = replace(stored, unit="mm", axes=stored.axes.replace("C", "S"))
    if _FRAME_TIME in tags:
        stored = replace(stored, axes=stored.axes.replace("Z", "T"))
    if set(stored.spacing.values()) == {1.0} and not set(_SPACINGS) & set(tags):
        stored = replace(stored, spacing={}, metadata=stored.metadata if _POSITION in tags else {})
    if tags.get(_PADDING, "").strip() and "MONOCHROME2" in tags.get(_PHOTOMETRIC, ""):
        slope, intercept = (
            float(tags.get(tag, "").strip() or n) for tag, n in ((_SLOPE, 1), (_INTERCEPT, 0))
        )
        stored = replace(stored, no_data=float(tags[_PADDING]) * slope + intercept)
    return stored, tags


def _describe_file(path: Path, image_io: str) -> tuple[Stored, dict[str, str]]:
    """Give the file's description, and the entries of its header."""
    with _simple_itk() as itk:
        reader = itk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        dtype = itk.GetArrayFromImage(itk.Image([1, 1], reader.GetPixelID())).dtype
    n_axes, n_channels = reader.GetDimension(), reader.GetNumberOfComponents()
    n = min(n_axes, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (n_axes, -1)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]

    @cache
    def pixels() -> NDArray[Any]:
        with _simple_itk() as itk:
            return itk.GetArrayFromImage(reader.Execute())

    stored = Stored(
        reader.GetSize()[::-1] + (n_channels,) * (n_channels > 1),
        dtype,
        "XYZTQ"[:n_axes][::-1] + "C" * (n_channels > 1),
        lambda key: pixels()[key],
        spacing=dict(zip("XYZ", reader.GetSpacing(), strict=False)),
        metadata={"affine": FLIP_LPS @ affine},
    )
    return stored, {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def _inflate(path: Path, start: int, stored: Stored, order: Any) -> NDArray[Any]:
    """Unpack a MetaImage's pixels with zlib, since ITK overlooks a wrong checksum."""
    pixels = np.empty(stored.shape, stored.dtype.newbyteorder(order))
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
    data = unpacker.decompress(memoryview(path.read_bytes())[start:], pixels.nbytes + 1)
    if not unpacker.eof:
        raise ValueError("its compressed pixels do not end where they should")
    pixels[...] = np.frombuffer(data, pixels.dtype).reshape(stored.shape)
    return pixels


def _data_files(path: Path, name: str, rest: bytes) -> list[Path]:
    """Find the files that hold a MetaImage's pixels: one, a list, or a numbered run."""
    if name.upper() == "LOCAL":
        return []
    if name.split()[0] == "LIST":
        return [
            companion(path, os.fsdecode(row.strip())) for row in rest.splitlines() if row.strip()
        ]
    if run := re.fullmatch(r"(.*%\d{0,2}d.*?)\s+(\d+)\s+(\d+)\s+(\d+)", name):
        first, last, step = map(int, run.groups()[1:])
        return [companion(path, run[1] % number) for number in range(first, last + 1, step)]
    return [companion(path, name)]


@contextmanager
def _simple_itk() -> Iterator[Any]:
    """Give the library, and drop the lines that its C++ prints beside each error it raises."""
    with _ONE_AT_A_TIME, Path(os.devnull).open("wb") as nowhere:
        sys.stderr.flush()
        kept = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield SimpleITK
        finally:
            os.dup2(kept, 2)
            os.close(kept)
