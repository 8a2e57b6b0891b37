"""Where an image lies in space: units, affines, and whether two files share a grid."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .registry import METAIMAGE, NIFTI, NRRD, Format
from .stored import Stored

# Each unit's long name, as OME-Zarr has it, and its length.
_UNITS = {
    "fm": ("femtometer", 1e-15),
    "pm": ("picometer", 1e-12),
    "angstrom": ("angstrom", 1e-10),
    "nm": ("nanometer", 1e-9),
    "um": ("micrometer", 1e-6),
    "mm": ("millimeter", 1e-3),
    "cm": ("centimeter", 1e-2),
    "in": ("inch", 0.0254),
    "dm": ("decimeter", 0.1),
    "ft": ("foot", 0.3048),
    "m": ("meter", 1.0),
    "km": ("kilometer", 1e3),
}
METRES = {short: length for short, (_, length) in _UNITS.items()}
LONG_UNITS = {short: long for short, (long, _) in _UNITS.items()}
_SPELLINGS = {long: short for short, long in LONG_UNITS.items()} | {
    "µm": "um",
    "μm": "um",
    "\\u00b5m": "um",
    "\\u03bcm": "um",
    "\\xb5m": "um",
    "micron": "um",
    "å": "angstrom",
    "\\u00c5": "angstrom",
    "inches": "in",
    "degrees_north": "degree",
    "degrees_east": "degree",
}

_SECONDS = {"us": 1e-6, "µs": 1e-6, "usec": 1e-6, "microsecond": 1e-6}
_SECONDS |= dict.fromkeys(("ms", "msec", "millisecond"), 1e-3)
_SECONDS |= dict.fromkeys(("s", "sec", "second"), 1.0)
_SECONDS |= dict.fromkeys(("min", "minute"), 60.0) | dict.fromkeys(("h", "hr", "hour"), 3600.0)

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
    if name in ("", "1", "px", "pixel", "pixels", "unknown", "reference frame"):
        return None
    return _SPELLINGS.get(name) or _SPELLINGS.get(name.removesuffix("s"), name)


def convert(length: Any, unit: str | None, to: str | None) -> Any:
    """Convert a length or an array of them; or leave it as it is, if either unit is not known."""
    if unit == to or unit not in METRES or to not in METRES:
        return length
    scaled = np.multiply(length, METRES[unit] / METRES[to])
    # Through text, so that 0.65 um is 0.65 um again after a visit to millimetres.
    return np.char.mod("%.14g", scaled).astype(float)[()]


def frame_interval(length: Any, unit: object) -> dict[str, float]:
    """Give the metadata for the time between frames, in seconds; none if it is not known.

    Examples
    --------
    >>> frame_interval(250, "ms"), frame_interval(0, "s"), frame_interval(1, None)
    ({'frame_interval': 0.25}, {}, {})
    """
    name = str(unit).lower()
    seconds = float(length or 0) * _SECONDS.get(name, _SECONDS.get(name.removesuffix("s"), 0))
    return {"frame_interval": seconds} if 0 < seconds < np.inf else {}


def in_one_unit(lengths: Mapping[Any, tuple[float, Any]]) -> tuple[dict[Any, float], str | None]:
    """Convert each axis's length to the unit of the x axis, and drop those that cannot be."""
    own_units = [own for _, own in lengths.values() if own]
    unit = unit_name(lengths["X"][1] if "X" in lengths else own_units[0] if own_units else None)
    named = {axis: (n, unit_name(own) if own else unit) for axis, (n, own) in lengths.items()}
    return {
        axis: float(convert(length, own, unit))
        for axis, (length, own) in named.items()
        if own == unit or (own in METRES and unit in METRES)
    }, unit


def affine_of(image: Image) -> NDArray[np.float64]:
    """Give the matrix from a voxel's (x, y, z) to its place in the world.

    An image with no orientation of its own is placed as ITK-SNAP places it.
    """
    if "affine" in image.metadata:
        return np.array(image.metadata["affine"], dtype=float)
    affine, axes = np.eye(4), np.arange(image.ndim)[::-1]
    affine[2, 2] = image.metadata.get("slice_thickness", 1.0)
    affine[axes, axes] = image.spacing or 1.0
    affine[axes, 3] = image.metadata.get("origin", 0.0)
    return FLIP_LPS @ affine


def world_coordinates(places: NDArray[Any], image: Image) -> NDArray[np.float64]:
    """Turn ``(n, ndim)`` pixel indices into ``(n, 3)`` points (x, y, z) in the file's world.

    That is ITK's left-posterior-superior space for a file with an orientation; for any other, the
    image's own axes from its origin.
    """
    affine = FLIP_LPS @ image.metadata.get("qform", affine_of(image))
    return places[:, ::-1] @ affine[:3, : image.ndim].T + affine[:3, 3]


def with_slice_axis(image: Image) -> NDArray[np.generic]:
    """Give the data, with the z axis of length 1 that its source file had, if it had one."""
    return image.data[None] if "slice_thickness" in image.metadata else image.data


def for_itk(image: Image) -> tuple[NDArray[Any], NDArray[np.float64], str | None]:
    """Give the data, the LPS affine and its unit under which ITK lays a file over the image's.

    ITK takes the lengths in NRRD and MetaImage files as millimetres, whatever their unit.
    """
    as_given = image.unit not in METRES or image.metadata.get("itk_ignores_unit")
    unit = image.unit if as_given else "mm"
    affine = FLIP_LPS @ image.metadata.get("qform", affine_of(image))
    affine[:3] = convert(affine[:3], image.unit, unit)
    data = with_slice_axis(image)
    if data.ndim == 2 and not np.allclose(affine[2, :2] / np.abs(affine[:3, :2]).max(), 0):
        data = data[None]  # Only a volume can stand at an angle to the xy plane.
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal) * (np.linalg.norm(affine[:3, 2]) or 1)
    return data, affine, unit


def geometry_notes(image: Image) -> dict[str, str]:
    """Give, as text, what some formats have no field for. `with_notes` reads it."""
    notes = {"graphseg_unit": image.unit} if image.unit in METRES else {}
    if "affine" in image.metadata:
        notes["graphseg_affine"] = " ".join(map(str, affine_of(image)[:3].ravel().tolist()))
    return notes


def with_notes(stored: Stored, notes: Mapping[str, Any]) -> Stored:
    """Restore the unit and the affine of a file that graphseg wrote, unless it was recalibrated."""
    unit, metadata = notes.get("graphseg_unit"), dict(stored.metadata)
    if unit in METRES and stored.unit in METRES:
        if "affine" in metadata:
            rows = convert(metadata["affine"][:3], stored.unit, unit)
            metadata["affine"] = np.vstack([rows, [0, 0, 0, 1]])
        spacing, origin = (
            {axis: float(convert(n, stored.unit, unit)) for axis, n in lengths.items()}
            for lengths in (stored.spacing, stored.origin)
        )
        stored = replace(stored, spacing=spacing, origin=origin, unit=unit)
    if "graphseg_affine" in notes and "affine" not in metadata:
        affine = np.array([*notes["graphseg_affine"].split(), 0, 0, 0, 1], float).reshape(4, 4)
        lengths = dict(zip("XYZ", np.linalg.norm(affine[:3, :3], axis=0), strict=True))
        shared = set(lengths) & set(stored.spacing) & set(stored.axes)
        if all(np.isclose(stored.spacing[axis], lengths[axis], 1e-3, 0) for axis in shared):
            metadata["affine"] = affine
    return replace(stored, metadata=metadata)


def hides_direction(image: Image, kind: Format) -> bool:
    """Tell whether viewers would not find, in this format, a direction that the image has."""
    direction = (FLIP_LPS @ affine_of(image))[:3, :3]
    is_plain = np.allclose(direction / np.linalg.norm(direction, axis=0), np.eye(3))
    shown = kind in (NIFTI, NRRD, METAIMAGE) or "coordinates" in image.metadata
    return not (is_plain or shown)


def check_same_grid(other: Image, image: Image) -> None:
    """Refuse a mask or label file that does not lie over ``image``, as far as both files say."""
    # A file with an orientation and no unit may be in millimetres, or in the other's unit.
    units = (i.unit or ("mm" if "affine" in i.metadata else None) for i in (other, image))
    scale, unscaled = float(convert(1.0, *units)), float(convert(1.0, other.unit, image.unit))
    fits = other.shape == image.shape and any(
        _same_place(other, image, s) for s in {scale, unscaled}
    )
    if not fits:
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
        return any(
            _same_affine(ours[:3], scale * theirs[:3], image.shape)
            for ours in _affines(image)
            for theirs in _affines(other)
        )
    # Many programs write a spacing of 1 to mean none.
    if any(not i.spacing or (set(i.spacing) == {1.0} and not i.unit) for i in (other, image)):
        return True
    spacing = np.array(image.spacing)
    if "origin" in other.metadata and "origin" in image.metadata:
        shift = scale * np.array(other.metadata["origin"]) - image.metadata["origin"]
        if (np.abs(shift) > 0.1 * spacing).any():
            return False
    return np.allclose(scale * np.array(other.spacing), spacing, rtol=1e-3, atol=0)


def _affines(image: Image) -> list[NDArray[np.float64]]:
    """Where a NIfTI file's two forms differ, nibabel goes by the sform and ITK by the qform."""
    return [np.array(image.metadata[key]) for key in ("affine", "qform") if key in image.metadata]


def _same_affine(ours: NDArray[Any], theirs: NDArray[Any], shape: tuple[int, ...]) -> bool:
    ndim = len(shape)
    corners = np.indices((2,) * ndim).reshape(ndim, -1).T * shape[::-1]
    drift = corners @ (ours - theirs)[:, :ndim].T + (ours - theirs)[:, 3]
    voxel = np.linalg.norm(ours[:, :ndim], axis=0).min()
    return bool(np.abs(drift[:, : max(ndim, 2 + ours[2, :2].any())]).max() <= 0.1 * voxel)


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
