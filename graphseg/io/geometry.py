"""Where an image lies in space: units, affines, and whether two files share a grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .registry import METAIMAGE, NIFTI, NRRD, Format

METRES = {"angstrom": 1e-10, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
LONG_UNITS = {
    "angstrom": "angstrom",
    "nm": "nanometer",
    "um": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
}
_SPELLINGS = {long: short for short, long in LONG_UNITS.items()} | {
    "µm": "um",
    "μm": "um",
    "\\u00b5m": "um",
    "micron": "um",
    "å": "angstrom",
    "degrees_north": "degree",
    "degrees_east": "degree",
}

# Affines here are NIfTI's, in right-anterior-superior space. ITK's space is left-posterior.
FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def unit_name(spelling: object) -> str | None:
    """Give the one short name of a unit that files spell in many ways.

    Examples
    --------
    >>> unit_name("Microns"), unit_name("millimetre"), unit_name("pixel")
    ('um', 'mm', None)
    """
    name = str(spelling or "").strip().lower().replace("metre", "meter")
    if name in ("", "1", "pixel", "pixels", "unknown"):
        return None
    return _SPELLINGS.get(name) or _SPELLINGS.get(name.removesuffix("s"), name)


def in_one_unit(lengths: dict[str, tuple[float, Any]]) -> tuple[dict[str, float], str | None]:
    """Convert each axis's length, given with its own unit, to the unit of the x axis."""
    unit = unit_name(lengths["X"][1]) if "X" in lengths else None
    metres = METRES.get(unit or "", 1.0)
    return {
        axis: length * (METRES.get(unit_name(own) or "", metres) / metres)
        for axis, (length, own) in lengths.items()
    }, unit


def affine_of(image: Image) -> NDArray[np.float64]:
    """Give the matrix from a voxel's (x, y, z) to its place in the world.

    An image with no orientation of its own is placed as ITK-SNAP places it.
    """
    if "affine" in image.metadata:
        return np.array(image.metadata["affine"], dtype=float)
    affine, axes = np.eye(4), np.arange(image.ndim)[::-1]
    affine[axes, axes] = image.spacing or 1.0
    affine[axes, 3] = image.metadata.get("origin", 0.0)
    return FLIP_LPS @ affine


def with_slice_axis(image: Image) -> NDArray[np.generic]:
    """Give the data, with the z axis of length 1 that its source file had, if it had one."""
    return image.data[None] if image.metadata.get("single_slice") else image.data


def loses_position(image: Image, kind: Format) -> bool:
    """Tell whether a format would drop an orientation that the image has."""
    return "affine" in image.metadata and kind not in (NIFTI, NRRD, METAIMAGE)


def check_same_grid(other: Image, image: Image) -> None:
    """Refuse a mask or label file that does not lie over ``image``, as far as both files say."""
    scale = 1.0
    if other.unit in METRES and image.unit in METRES:
        scale = METRES[other.unit] / METRES[image.unit]
    if other.shape != image.shape or not _same_place(other, image, scale):
        raise InputError(
            f"{other.name} ({_grid_text(other)}) is on another grid than "
            f"{image.name or 'the image'} ({_grid_text(image)}). {_remedy(other, image)}"
        )


def _remedy(other: Image, image: Image) -> str:
    if other.ndim != image.ndim:
        return (
            "If an axis of the image holds channels, name it with --axes (axes= in Python); if "
            "one of this file does, save it with a single channel."
        )
    if other.shape != image.shape and sorted(other.shape) == sorted(image.shape):
        return "Save it with its axes in the image's order."
    return "Resample it onto the image's."


def _same_place(other: Image, image: Image, scale: float) -> bool:
    if "affine" in other.metadata and "affine" in image.metadata:
        ours, theirs = affine_of(image)[:3], scale * affine_of(other)[:3]
        corners = np.indices((2,) * image.ndim).reshape(image.ndim, -1).T * image.shape[::-1]
        drift = corners @ (ours - theirs)[:, : image.ndim].T + (ours - theirs)[:, 3]
        voxel = np.linalg.norm(ours[:, : image.ndim], axis=0).min()
        return bool(np.abs(drift).max() <= 0.1 * voxel)
    # Many programs write a spacing of 1 to mean none.
    if any(not i.spacing or (set(i.spacing) == {1.0} and not i.unit) for i in (other, image)):
        return True
    spacing = np.array(image.spacing)
    if "origin" in other.metadata and "origin" in image.metadata:
        shift = scale * np.array(other.metadata["origin"]) - image.metadata["origin"]
        if (np.abs(shift) > 0.1 * spacing).any():
            return False
    return np.allclose(scale * np.array(other.spacing), spacing, rtol=1e-3, atol=0)


def _grid_text(image: Image) -> str:
    parts = [f"shape {image.shape}"]
    if image.spacing:
        lengths = ", ".join(f"{length:g}" for length in image.spacing)
        parts.append(f"spacing {lengths} {image.unit or ''}".strip())
    if "affine" in image.metadata:
        parts.append(f"affine {(affine_of(image)[:3].round(4) + 0.0).tolist()}")
    elif "origin" in image.metadata:
        parts.append(f"origin {image.metadata['origin']}")
    return ", ".join(parts)
