"""NRRD, with its header attached or detached, through pynrrd."""

from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ..geometry import convert, for_itk, in_one_unit, unit_name, with_notes
from ..stored import Series, Stored, companion

_SPATIAL_KINDS = ("domain", "space", "none", "???")
_LETTERS = {"time": "T", "rgb-color": "S", "rgba-color": "S"}


def describe(path: Path, series: Series) -> Stored:
    """Describe the array. The header lists its axes fastest first."""
    header = nrrd.read_header(str(path))
    detached = header.get("data file") or header.get("datafile")
    if detached and (detached.split()[0] == "LIST" or "%" in detached):
        raise InputError(f"{path} has a file for each slice. Save it as one .nrrd, as Slicer does.")
    axes = _axes(header)
    spatial = [i for i, axis in enumerate(axes) if axis in "XYZ"]
    lengths, origin = _regular_grid(header)
    units, affine = header.get("units") or [""] * len(axes), None
    if "space directions" in header:
        world = [unit_name(unit) for unit in header.get("space units", ())] or [None]
        factors = [convert(1.0, unit, world[0]) for unit in world]
        directions = np.asarray(header["space directions"]) * factors
        header["space origin"] = header.get("space origin", np.zeros(directions.shape[1])) * factors
        lengths, affine = np.linalg.norm(directions, axis=1), _affine(header, directions[spatial])
        units = world[:1] * len(axes)
    elif spatial and (lengths[spatial] < 0).any():
        space = {"space origin": np.resize(np.r_[origin[spatial], 0, 0], 3)}
        affine = _affine(space, np.diag(lengths[spatial]))
    keys = [len(axes) - 1 - i if axis == "Q" else axis for i, axis in enumerate(axes)]
    spacing, unit = in_one_unit(
        {k: (abs(n), u) for k, n, u in zip(keys, lengths, units, strict=True)}
    )
    pixels = cache(lambda: nrrd.read(str(path), index_order="C")[0])
    metadata = {"itk_ignores_unit": unit != "mm"} | ({} if affine is None else {"affine": affine})
    stored = Stored(
        tuple(int(n) for n in header["sizes"][::-1]),
        _dtype(header),
        axes[::-1],
        lambda key: pixels()[key],
        spacing=spacing,
        origin=dict(zip(keys, origin, strict=True)),
        unit=unit,
        alpha="RGBA-color" in header.get("kinds", ()),
        companions=[companion(path, detached)] if detached else [],
        metadata=metadata,
    )
    return with_notes(stored, header)


def write(path: Path, image: Image) -> None:
    """Write a compressed NRRD in left-posterior-superior space, as ITK and Slicer do."""
    data, affine, unit = for_itk(image)
    header: dict[str, Any] = {"kinds": ["domain"] * data.ndim}
    if image.spacing or "origin" in image.metadata:
        header |= {"space": "left-posterior-superior"} if data.ndim == 3 else {}
        header |= {"space dimension": data.ndim} if data.ndim < 3 else {}
        header["space directions"] = affine[: data.ndim, : data.ndim].T
        header["space origin"] = affine[: data.ndim, 3]
        header |= {"space units": [unit] * data.ndim} if unit else {}
        header |= {"graphseg_unit": image.unit} if unit != image.unit else {}
    nrrd.write(str(path), data, header, index_order="C", compression_level=1)


def _regular_grid(header: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the older fields' spacing, and the centre of the first sample, along each axis."""
    unknown = np.full(header["dimension"], np.nan)
    lengths = np.asarray(header.get("spacings", unknown))
    centers = header.get("centerings") or header.get("centers") or ["cell"] * len(unknown)
    inset = (np.array(centers) != "node") * np.nan_to_num(lengths, nan=1.0) / 2
    return lengths, np.nan_to_num(header.get("axis mins", header.get("axismins", unknown)) + inset)


def _dtype(header: Any) -> np.dtype[Any]:
    """Have pynrrd read one value of the header's type, of which it knows the many names."""
    single = {"dimension": 1, "sizes": np.array([1]), "encoding": "ascii", "type": header["type"]}
    return nrrd.read_data(single, BytesIO(b"0")).dtype


def _axes(header: Any) -> str:
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * header["dimension"])]
    for i, direction in enumerate(header.get("space directions", ())):
        if np.isnan(direction).all() and kinds[i] in _SPATIAL_KINDS:
            kinds[i] = "list"
    if sum(kind in _SPATIAL_KINDS for kind in kinds) > 3:
        # ITK joins the volumes of a time series along a fourth direction.
        is_series = len(kinds) == 4 and "space directions" in header
        return "XYZT" if is_series else "Q" * len(kinds)
    spatial = iter("XYZ")
    return "".join(next(spatial) if k in _SPATIAL_KINDS else _LETTERS.get(k, "C") for k in kinds)


def _affine(header: Any, directions: NDArray[np.float64]) -> NDArray[np.float64]:
    n_axes, n_world = len(directions), min(directions.shape[1], 3)
    affine = np.eye(4)
    affine[:n_world, :n_axes] = directions[:, :n_world].T
    affine[:n_world, 3] = np.nan_to_num(header.get("space origin", np.zeros(3)))[:n_world]
    if n_axes == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal) if n_world == 3 else (0, 0, 1)
    space = header.get("space", "").upper()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    return (
        np.diag({"RAS": [1, 1, 1, 1], "LAS": [-1, 1, 1, 1]}.get(initials[:3], [-1, -1, 1, 1]))
        @ affine
    )
