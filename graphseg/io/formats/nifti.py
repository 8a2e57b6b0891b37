"""NIfTI, Analyze and FreeSurfer's MGH, through nibabel."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from ...core.image import Image
from ..geometry import METRES, affine_of, convert, frame_interval, unit_name, with_slice_axis
from ..stored import Key, Series, Stored, captured_log, seconds_a_frame

_UNITS = {"m": "meter", "mm": "mm", "um": "micron"}
_SLICES_A_READ = 32
_LONGEST_NIFTI1_AXIS = 2**15 - 1
_SCANNER = 1


def describe(path: Path, series: Series) -> Stored:
    """Describe the volume with its scale factors applied."""
    with captured_log("nibabel.global"):  # It prints what it then raises, or mends.
        file: Any = nibabel.load(path, mmap=False)
    header, voxels = file.header, file.dataobj
    axes, samples = "XYZTCQQ"[: len(file.shape)], voxels.dtype.names or ()
    paths = [Path(holder.filename) for holder in file.file_map.values()]
    data_path = Path(file.file_map["image"].filename)
    packed = data_path.suffix.lower() in (".gz", ".mgz")
    layout = voxels.shape, voxels.dtype, voxels.offset, voxels.slope, voxels.inter
    unchecked = packed

    def fetch(key: Key) -> NDArray[Any]:
        nonlocal unchecked
        with ImageOpener(str(data_path)) as stream:
            part = ArrayProxy(stream.fobj, layout, mmap=False)[key[: len(axes)]]
            while unchecked:  # Gzip tests its checksum only at the very end.
                unchecked = bool(stream.read(2**24))
        return structured_to_unstructured(part)[..., key[-1]] if samples else part

    scaled = (voxels.slope, voxels.inter) != (1, 0)
    shape = tuple(map(int, file.shape))
    return Stored(
        (*shape, len(samples)) if samples else shape,
        np.dtype(np.uint8 if samples else np.float64 if scaled else voxels.dtype),
        axes + "S" * bool(samples),
        fetch,
        # Through text, so that the float32 nearest to 0.1 is read as 0.1.
        spacing={a: float(str(n)) for a, n in zip("XYZ", header.get_zooms(), strict=False)},
        alpha=len(samples) == 4,
        seekable=True,
        chunks=_slab(shape) + (len(samples),) * bool(samples) if packed else None,
        companions=[path for path in paths if path.exists()],
        **_position(file),
    )


def _position(file: Any) -> dict[str, Any]:
    """Give the unit, and the affine if the file states one: nibabel makes one up otherwise."""
    header = file.header
    if isinstance(file, nibabel.MGHImage):
        return {"unit": "mm", "metadata": {"affine": file.affine}}
    if not isinstance(header, nibabel.Nifti1Header):  # Analyze says nothing reliable of either.
        return {}
    metadata: dict[str, Any] = {"nifti_header": header}
    if len(file.shape) > 3:
        metadata |= frame_interval(header["pixdim"][4], header.get_xyzt_units()[1])
    if header["qform_code"] or header["sform_code"]:
        metadata["affine"] = file.affine
    if header["qform_code"] and header["sform_code"] != _SCANNER:
        with suppress(ValueError):
            metadata["qform"] = header.get_qform()  # What ITK goes by.
    return {"unit": unit_name(header.get_xyzt_units()[0]), "metadata": metadata}


def _slab(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Gzip is unpacked from its start for every read, so many whole slices are read at once."""
    return tuple(map(min, shape, (*shape[:2], _SLICES_A_READ, 1, 1, 1, 1)))


def write(path: Path, image: Image) -> None:
    """Write the volume under its source's own qform and sform, or else under one affine."""
    data, affine, unit = with_slice_axis(image).T, affine_of(image), image.unit
    if image.channel_axis is not None:  # Time is the fourth axis, even of a 2D image.
        data = np.moveaxis(data if data.ndim == 4 else data[..., None], 0, -1)
    kind = nibabel.Nifti1Image if max(data.shape) <= _LONGEST_NIFTI1_AXIS else nibabel.Nifti2Image
    source = image.metadata.get("nifti_header")
    if source is not None:
        file: Any = kind(data, None, dtype=data.dtype)
        file.header["pixdim"][:5] = source["pixdim"][:5]
        for name in source:
            if name.startswith(("qform", "sform", "quatern", "qoffset", "srow", "xyzt")):
                file.header[name] = source[name]
    else:
        if unit in METRES and unit not in _UNITS:
            unit = "um" if METRES[unit] < METRES["um"] else "mm"
            affine[:3] = convert(affine[:3], image.unit, unit)
        file = kind(data, affine, dtype=data.dtype)
        file.set_qform(affine, "scanner")
        file.set_sform(affine, "scanner")
        interval = seconds_a_frame(image)
        file.header.set_xyzt_units(_UNITS.get(unit or "", "unknown"), "sec" if interval else None)
        file.header["pixdim"][4] = interval or 1.0
    if data.dtype.kind != "f":
        file.header.set_intent("label")
    file.to_filename(path)
