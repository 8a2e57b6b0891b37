"""NetCDF 3 and 4, by the CF conventions, through netCDF4."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ..geometry import FLIP_LPS, geometry_notes, in_one_unit, with_notes
from ..stored import Key, Series, Stored, series_index

_AXIS_NAMES = {
    "T": ("t", "time"),
    "C": ("c", "channel", "channels", "band", "bands"),
    "Z": ("z", "depth", "level", "lev", "height"),
    "Y": ("y", "lat", "latitude"),
    "X": ("x", "lon", "longitude"),
}
_KEPT_ATTRIBUTES = ("units", "axis", "standard_name", "long_name", "positive")
_ONE_AT_A_TIME = threading.Lock()  # The C library is not safe for threads.


def describe(path: Path, series: Series) -> Stored:
    """Describe one gridded variable, with its scale factor applied."""
    with _open(path) as file:
        _check_complete(file, path)
        names = _image_variables(file)
        if not names:
            raise InputError(f"{path} has no variable with two or more dimensions.")
        name = names[series_index(names, series)]
        variable = file[name]
        coordinates = [d.group().variables.get(d.name) for d in variable.get_dims()]
        axes = _axes(variable.dimensions, coordinates)
        grid = {
            axis: (dimension, *_coordinate(coordinate))
            for axis, dimension, coordinate in zip(
                axes, variable.dimensions, coordinates, strict=True
            )
            if axis in "ZYX"
        }
        even: dict[str, Any] = {
            a: (at, notes.get("units")) for a, (_, at, notes) in grid.items() if _is_even(at)
        }
        # Spacings in unlike units, such as metres of depth and degrees, make no one spacing.
        steps, unit = in_one_unit({axis: (_step(at), own) for axis, (at, own) in even.items()})
        origin = in_one_unit({axis: (float(at[0]), own) for axis, (at, own) in even.items()})[0]
        metadata: dict[str, Any] = {"coordinates": grid}
        if min(steps.values(), default=0) < 0:
            affine = np.diag([*(steps.get(axis, 1.0) for axis in "XYZ"), 1.0])
            affine[:3, 3] = [origin.get(axis, 0.0) for axis in "XYZ"]
            metadata["affine"] = FLIP_LPS @ affine
        stored = Stored(
            variable.shape,
            np.asarray(variable[(slice(0),) * variable.ndim]).dtype,
            axes,
            partial(_fetch, path, name),
            spacing={axis: abs(step) for axis, step in steps.items()},
            origin=origin,
            unit=unit,
            seekable=True,
            chunks=tuple(chunks) if isinstance(chunks := variable.chunking(), list) else None,
            series=names,
            metadata=metadata,
        )
        return with_notes(stored, variable.__dict__)


def write(path: Path, image: Image) -> None:
    """Write the variable ``labels`` (or ``map``), on its source's coordinates if it had any."""
    with _open(path, "w") as file:
        for i, (axis, length) in enumerate(zip("ZYX"[-image.ndim :], image.shape, strict=True)):
            name, values, notes = image.metadata.get("coordinates", {}).get(axis, (axis, None, {}))
            if values is None and image.spacing:
                start = image.metadata.get("origin", (0,) * 3)[i]
                name, values = axis.lower(), start + image.spacing[i] * np.arange(length)
                notes = {"units": image.unit or "1", "axis": axis}
            file.createDimension(name, length)
            if values is not None:
                file.createVariable(name, values.dtype, name).setncatts(notes)
                file[name][:] = values
        # Readers take 255 in a byte, and 65,535 in a short, for a fill value.
        name, dtype = "map", image.data.dtype
        if dtype.kind != "f":
            name, dtype = (
                "labels",
                np.promote_types(dtype, np.int16 if dtype == np.uint8 else np.int32),
            )
        variable = file.createVariable(name, dtype, tuple(file.dimensions), zlib=True, complevel=1)
        variable.setncatts(geometry_notes(image))
        variable[:] = image.data


@contextmanager
def _open(path: Path, mode: Any = "r") -> Iterator[Any]:
    with _ONE_AT_A_TIME, netCDF4.Dataset(path, mode) as file:
        yield file


def _check_complete(file: Any, path: Path) -> None:
    """Refuse a short NetCDF 3 file, whose missing end the library would read as zeros."""
    if file.data_model.startswith("NETCDF3"):
        needed = sum(v.size * v.dtype.itemsize for v in file.variables.values())
        if path.stat().st_size < needed:
            raise ValueError(f"it has {path.stat().st_size:,} of over {needed:,} bytes")


def _image_variables(file: Any) -> list[str]:
    helpers = {
        name
        for variable in file.variables.values()
        for role in ("bounds", "coordinates")
        for name in str(getattr(variable, role, "")).split()
    }
    own = [
        name
        for name, variable in file.variables.items()
        if variable.ndim >= 2 and name not in helpers and np.dtype(variable.dtype).kind in "iuf"
    ]
    return own + [
        f"{g}/{name}" for g, group in file.groups.items() for name in _image_variables(group)
    ]


def _axes(dimensions: tuple[str, ...], coordinates: list[Any]) -> str:
    """Go by each dimension's attributes or name. The rest are x, y and z from the last."""
    letters = []
    for name, coordinate in zip(dimensions, coordinates, strict=True):
        known = [axis for axis, names in _AXIS_NAMES.items() if name.lower() in names]
        known += ["T"] * (" since " in str(getattr(coordinate, "units", "")))
        stated = str(getattr(coordinate, "axis", "")).upper()
        letters.append(stated if stated in _AXIS_NAMES else known[0] if known else "")
    unused = (axis for axis in "XYZ" if axis not in letters)
    return "".join([letter or next(unused, "Q") for letter in letters[::-1]][::-1])


def _coordinate(variable: Any) -> tuple[NDArray[Any] | None, dict[str, Any]]:
    if variable is None or variable.ndim != 1 or np.dtype(variable.dtype).kind not in "iuf":
        return None, {}
    notes = {key: variable.getncattr(key) for key in _KEPT_ATTRIBUTES if key in variable.ncattrs()}
    return np.asarray(variable[:]), notes


def _is_even(values: Any) -> bool:
    if values is None or len(values) < 2:
        return False
    return np.allclose(np.diff(values.astype(float)), _step(values), rtol=1e-2, atol=0)


def _step(values: Any) -> float:
    # Six digits, since coordinates are mostly float32.
    return float(f"{(float(values[-1]) - float(values[0])) / (len(values) - 1):.6g}")


def _fetch(path: Path, name: str, key: Key) -> NDArray[Any]:
    with _open(path) as file:
        variable = file[name]
        # Without a stated fill value, the library masks 255 in bytes and 65,535 in shorts.
        stated = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
        variable.set_auto_mask(variable.dtype.kind != "u" or bool(stated & {*variable.ncattrs()}))
        return variable[key]
