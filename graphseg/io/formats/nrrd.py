"""NRRD, with its header attached or detached, through pynrrd."""

from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ..geometry import FLIP_LPS, affine_of, unit_name, with_slice_axis
from ..stored import Series, Stored, companion

_SPATIAL_KINDS = ("domain", "space", "none", "???")
_LETTERS = {"time": "T", "rgb-color": "S", "rgba-color": "S"}


def describe(path: Path, series: Series) -> Stored:
    """Describe the array. The header lists its axes fastest first."""
    header = nrrd.read_header(str(path))
    detached = header.get("data file") or header.get("datafile")
    axes = _axes(header)
    spatial = [i for i, axis in enumerate(axes) if axis in "XYZ"]
    lengths, metadata = header.get("spacings", np.full(len(axes), np.nan)), {}
    if "space directions" in header:
        lengths = np.linalg.norm(header["space directions"], axis=1)
        metadata["affine"] = _affine(header, np.asarray(header["space directions"])[spatial])
    units = header.get("space units") or [u for u in header.get("units", ()) if u] or [None]
    pixels = cache(lambda: nrrd.read(str(path), index_order="C")[0])
    return Stored(
        tuple(int(n) for n in header["sizes"][::-1]),
        _dtype(header),
        axes[::-1],
        lambda key: pixels()[key],
        spacing={axes[i]: abs(lengths[i]) for i in spatial},
        unit=unit_name(units[0]),
        alpha="RGBA-color" in header.get("kinds", ()),
        companions=[companion(path, detached)] if detached else [],
        metadata=metadata,
    )


def write(path: Path, image: Image) -> None:
    """Write a compressed NRRD in left-posterior-superior space, as ITK and Slicer do."""
    data, affine = with_slice_axis(image), FLIP_LPS @ affine_of(image)
    header: dict[str, Any] = {"kinds": ["domain"] * data.ndim}
    if image.spacing:
        header |= {"space": "left-posterior-superior"} if data.ndim == 3 else {}
        header |= {"space dimension": data.ndim} if data.ndim < 3 else {}
        header["space directions"] = affine[: data.ndim, : data.ndim].T
        header["space origin"] = affine[: data.ndim, 3]
        header |= {"space units": [image.unit] * data.ndim} if image.unit else {}
    nrrd.write(str(path), data, header, index_order="C", compression_level=1)


def _dtype(header: Any) -> np.dtype[Any]:
    """Have pynrrd read no values of the header's type, of which it knows the many names."""
    empty = {"dimension": 1, "sizes": np.array([0]), "encoding": "raw", "endian": "little"}
    return nrrd.read_data({**empty, "type": header["type"]}, BytesIO()).dtype


def _axes(header: Any) -> str:
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * header["dimension"])]
    for i, direction in enumerate(header.get("space directions", ())):
        if np.isnan(direction).all() and kinds[i] in _SPATIAL_KINDS:
            kinds[i] = "list"
    if sum(kind in _SPATIAL_KINDS for kind in kinds) > 3:
        return "Q" * len(kinds)
    spatial = iter("XYZ")
    return "".join(next(spatial) if k in _SPATIAL_KINDS else _LETTERS.get(k, "C") for k in kinds)


def _affine(header: Any, directions: NDArray[np.float64]) -> NDArray[np.float64]:
    n_axes, n_world = len(directions), min(directions.shape[1], 3)
    affine = np.eye(4)
    affine[:n_world, :n_axes] = directions[:, :n_world].T
    affine[:n_world, 3] = np.nan_to_num(header.get("space origin", np.zeros(3)))[:n_world]
    space = header.get("space", "").upper()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    return (
        np.diag({"RAS": [1, 1, 1, 1], "LAS": [-1, 1, 1, 1]}.get(initials[:3], [-1, -1, 1, 1]))
        @ affine
    )
