"""HDF5, with ilastik's axis tags and Fiji's voxel size, through h5py."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from ...core.errors import InputError
from ..geometry import in_one_unit
from ..stored import Key, Series, Stored, bare_axes, declared_no_data, letters, series_index


def describe(path: Path, series: Series) -> Stored:
    """Describe one dataset of two or more dimensions."""
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        # Labels come after their images, so that the first series is one to segment.
        names = sorted(
            filter(lambda n: _is_image(file[n]), names), key=lambda n: "label" in n.lower()
        )
        if not names:
            raise InputError(f"{path} has no dataset with two or more dimensions.")
        name = names[series_index(names, series.lstrip("/") if isinstance(series, str) else series)]
        dataset = file[name]
        if dataset.external or dataset.is_virtual:
            raise InputError(f"{path} keeps {name} in other files. Join them, as h5repack does.")
        axes, spacing, unit = _grid(dataset)
        return Stored(
            dataset.shape,
            dataset.dtype,
            axes,
            partial(_fetch, path, name),
            spacing=spacing,
            unit=unit,
            no_data=declared_no_data(dataset.attrs),
            seekable=True,
            chunks=dataset.chunks,
            series=names,
        )


def _is_image(entry: Any) -> bool:
    return isinstance(entry, h5py.Dataset) and entry.ndim >= 2 and entry.dtype.kind in "biuf"


def _grid(dataset: Any) -> tuple[str, dict[str, float], str | None]:
    """Give the axes, the spacing and its unit."""
    tags = json.loads(dataset.attrs.get("axistags", "{}")).get("axes", [])
    names = [tag["key"] for tag in tags] or [dimension.label for dimension in dataset.dims]
    is_named = all(names) and len(names) == dataset.ndim
    axes = letters(map(str.upper, names)) if is_named else bare_axes(dataset.shape)
    if "element_size_um" in dataset.attrs:
        sizes = (float(str(size)) for size in dataset.attrs["element_size_um"][::-1])
        return axes, dict(zip("XYZ", sizes, strict=False)), "um"
    units = json.loads(dataset.attrs.get("axis_units", "{}"))
    lengths = {
        tag["key"].upper(): (tag["resolution"], units.get(tag["key"]))
        for tag in tags
        if tag["key"] in "zyx" and tag.get("resolution")
    }
    return axes, *in_one_unit(lengths)


def _fetch(path: Path, name: str, key: Key) -> NDArray[Any]:
    with h5py.File(path, "r") as file:
        return file[name][key]
