"""NIfTI-1 and NIfTI-2, through nibabel."""

import logging
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from ...core.image import Image
from ..geometry import METRES, affine_of, unit_name, with_slice_axis
from ..stored import Key, Series, Stored

_UNITS = {"m": "meter", "mm": "mm", "um": "micron"}
_SLICES_A_READ = 32
_LONGEST_NIFTI1_AXIS = 2**15 - 1


def describe(path: Path, series: Series) -> Stored:
    """Describe the volume with its scale factors applied."""
    logger = logging.getLogger("nibabel.global")
    disabled, logger.disabled = logger.disabled, True  # It prints what it then raises, or mends.
    try:
        file: Any = nibabel.load(path, mmap=False)
    finally:
        logger.disabled = disabled
    header, voxels = file.header, file.dataobj
    axes, samples = "XYZTCQQ"[: len(file.shape)], voxels.dtype.names or ()

    def fetch(key: Key) -> NDArray[Any]:
        part = voxels[key[: len(axes)]]
        return structured_to_unstructured(part)[..., key[-1]] if samples else part

    packed = path.suffix.lower() == ".gz"
    scaled = (voxels.slope, voxels.inter) != (1, 0)
    return Stored(
        (*map(int, file.shape), len(samples)) if samples else tuple(map(int, file.shape)),
        np.dtype(np.uint8 if samples else np.float64 if scaled else voxels.dtype),
        axes + "S" * bool(samples),
        fetch,
        # Through text, so that the float32 nearest to 0.1 is read as 0.1.
        spacing={a: float(str(n)) for a, n in zip("XYZ", header.get_zooms(), strict=False)},
        unit=unit_name(header.get_xyzt_units()[0]),
        alpha=len(samples) == 4,
        seekable=True,
        chunks=_slab(file.shape) + (len(samples),) * bool(samples) if packed else None,
        metadata={"affine": file.affine, "nifti_header": header},
    )


def _slab(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Gzip is unpacked from its start for every read, so many whole slices are read at once."""
    return tuple(map(min, shape, (*shape[:2], _SLICES_A_READ, 1, 1, 1, 1)))


def write(path: Path, image: Image) -> None:
    """Write the volume under its source's own qform and sform, or else under one affine."""
    data, affine, unit = with_slice_axis(image).T, affine_of(image), image.unit
    kind = nibabel.Nifti1Image if max(data.shape) <= _LONGEST_NIFTI1_AXIS else nibabel.Nifti2Image
    source = image.metadata.get("nifti_header")
    if source is not None:
        file: Any = kind(data, None, dtype=data.dtype)
        file.header["pixdim"][:4] = source["pixdim"][:4]
        for name in source:
            if name.startswith(("qform", "sform", "quatern", "qoffset", "srow", "xyzt")):
                file.header[name] = source[name]
    else:
        if unit in METRES and unit not in _UNITS:
            affine[:3] *= METRES[unit] / METRES["um"]
            unit = "um"
        file = kind(data, affine, dtype=data.dtype)
        file.set_qform(affine, "scanner")
        file.set_sform(affine, "scanner")
        file.header.set_xyzt_units(_UNITS.get(unit or "", "unknown"))
    if data.dtype.kind != "f":
        file.header.set_intent("label")
    file.to_filename(path)
