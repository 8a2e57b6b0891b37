"""OME-Zarr 0.4 and 0.5, and bare Zarr arrays, through zarr."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ..geometry import LONG_UNITS, frame_interval, in_one_unit
from ..registry import is_zarr
from ..stored import (
    Series,
    Stored,
    bare_axes,
    declared_no_data,
    frames_first,
    letters,
    series_index,
)

_CHUNK_SIDES = {1: 2**20, 2: 1024, 3: 128}
# Looking whether a chunk is all 0 takes longer than packing and writing it.
WRITING: Any = {"write_empty_chunks": True}
_LETTERS = {"time": "T", "channel": "C"}


def describe(path: Path, series: Series) -> Stored:
    """Describe the full resolution of one image, or the level of a pyramid that the path names."""
    root = open_store(path)
    if isinstance(root, zarr.Array):
        return _describe_array(root, path)
    groups = dict(_images(root))
    if not groups:
        raise InputError(
            f"{path} holds no finished OME-Zarr image. Name the group or array inside it that "
            "holds one; or, if a tiled run was writing it, run that again."
        )
    names = sorted(groups, key=lambda name: (len(name), name))
    group = groups[names[series_index(names, series)]]
    scales = _scales(group)[0]
    return replace(_describe_level(group, scales, scales["datasets"][0]), series=names)


def _images(group: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Find the images: bioformats2raw has a group for each, and a plate rows, wells and fields."""
    if _scales(group):
        yield group.path, group
    elif depth:
        for _, child in group.groups():
            yield from _images(child, depth - 1)


def _describe_array(array: Any, path: Path) -> Stored:
    for parent in takewhile(is_zarr, path.parents):
        group = open_store(parent)
        for scales in _scales(group) or ():
            for level in scales["datasets"]:
                if parent / level["path"] == path:
                    return _describe_level(group, scales, level)
    names = array.metadata.to_dict().get("dimension_names") or array.attrs.get("_ARRAY_DIMENSIONS")
    axes = letters(_letter({"name": name or ""}) for name in names or "?")
    return _stored(array, bare_axes(array.shape) if "Q" in axes else axes)


def _describe_level(group: Any, scales: Any, level: Any) -> Stored:
    array = group[level["path"]]
    described = [a if isinstance(a, dict) else {"name": a} for a in scales.get("axes", "tczyx")]
    axes = "".join(_letter(axis) for axis in described)
    steps = level.get("coordinateTransformations", []) + scales.get("coordinateTransformations", [])
    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for step in steps:
        factor = np.array(step.get("scale", 1.0))
        scale, shift = scale * factor, shift * factor + step.get("translation", 0.0)
    spatial = [(i, axis, described[i].get("unit")) for i, axis in enumerate(axes) if axis in "ZYX"]
    spacing, unit = in_one_unit({axis: (scale[i], own) for i, axis, own in spatial})
    ours = dict(group.attrs.get("graphseg", {}))
    metadata: dict[str, Any] = {"affine": np.array(ours["affine"])} if "affine" in ours else {}
    if "T" in axes:
        metadata |= frame_interval(scale[axes.index("T")], described[axes.index("T")].get("unit"))
    return _stored(
        array,
        axes,
        spacing=spacing if steps and ours.get("calibrated", True) else {},
        origin=in_one_unit({axis: (shift[i], own) for i, axis, own in spatial})[0],
        unit=unit,
        channel_names=[
            c.get("label", "") for c in _ome(group).get("omero", {}).get("channels", ())
        ],
        metadata=metadata,
    )


def write(path: Path, image: Image) -> None:
    """Write a chunked label image."""
    data = frames_first(image)
    chunks = (1,) * (data.ndim - image.ndim) + (_CHUNK_SIDES[image.ndim],) * image.ndim
    create(path, data, data.dtype, chunks)[:] = data
    finish(path, image, is_labels=data.dtype.kind != "f", frames=data.ndim > image.ndim)


def create(path: Path, like: Image | NDArray[Any], dtype: Any, chunks: tuple[int, ...]) -> Any:
    """Give the empty array of a new store. No reader takes it for an image before `finish`."""
    # Version 0.4, on Zarr 2, is the newest that Fiji, napari and QuPath all open.
    group = zarr.open_group(path, mode="w-", zarr_format=2)
    return group.create_array(
        "0",
        shape=like.shape,
        dtype=dtype,
        chunks=tuple(map(min, chunks, like.shape)),
        fill_value=0,
        config=WRITING,
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )


def finish(path: Path, like: Image, is_labels: bool = True, frames: bool = False) -> None:
    """Write the metadata that lays the store's array over ``like``."""
    unit = {"unit": LONG_UNITS.get(like.unit, like.unit)} if like.unit else {}
    interval = like.metadata.get("frame_interval")
    time = {"name": "t", "type": "time"} | ({"unit": "second"} if interval else {})
    scale = [interval or 1.0] * frames + list(like.spacing or (1.0,) * like.ndim)
    steps = [{"type": "scale", "scale": scale}]
    if "origin" in like.metadata:
        steps.append(
            {"type": "translation", "translation": [0.0] * frames + list(like.metadata["origin"])}
        )
    scales = {
        "version": "0.4",
        "axes": [time] * frames
        + [{"name": name, "type": "space", **unit} for name in "zyx"[-like.ndim :]],
        "datasets": [{"path": "0", "coordinateTransformations": steps}],
    }
    # OME-Zarr 0.4 has no place for an orientation, and no way to say that a scale is unknown.
    ours: dict[str, Any] = {"calibrated": like.spacing is not None}
    if "affine" in like.metadata:
        ours["affine"] = np.asarray(like.metadata["affine"]).tolist()
    kind = {"image-label": {"version": "0.4"}} if is_labels else {}
    open_store(path, "r+").attrs.update({"multiscales": [scales], "graphseg": ours, **kind})


def open_store(path: Path, mode: Any = "r") -> Any:
    """Open an existing local group or array."""
    return zarr.open(zarr.storage.LocalStore(path, read_only=mode == "r"), mode=mode)


def checked(array: Any) -> Any:
    """Refuse an array whose chunks are pickles, since decoding those would run their code."""
    notes = array.metadata.to_dict()
    if "pickle" in str([notes.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise InputError(f"{array.store_path} is encoded with pickle, which graphseg never loads.")
    return array


def _stored(array: Any, axes: str, **facts: Any) -> Stored:
    facts |= {"seekable": True, "chunks": array.chunks, "no_data": declared_no_data(array.attrs)}
    return Stored(array.shape, array.dtype, axes, checked(array).__getitem__, **facts)


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _scales(group: Any) -> Any:
    return _ome(group).get("multiscales")


def _letter(axis: dict[str, Any]) -> str:
    name = axis["name"]
    own = name.upper() if name.upper() in tuple("TCZYX") else _LETTERS.get(name, "Q")
    return _LETTERS.get(axis.get("type", ""), own)
