"""Dask and Zarr arrays in `Model.predict`."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_shape
from ...core.errors import InputError
from ...core.extras import require
from ...core.image import Image, as_image
from .layout import Box

if TYPE_CHECKING:
    from ..model import Model


def is_chunked(array: object) -> bool:
    """Tell a Dask or Zarr array, without importing either library."""
    return type(array).__module__.partition(".")[0] in ("dask", "zarr")


def predict_in_tiles(
    model: "Model",
    image: Any,
    *,
    tile: int | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    mask: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    scribbles: Any = None,
) -> Any:
    """Segment an array tile by tile, and give the labels as a Dask array.

    They lie in ``output``, an OME-Zarr store; or else in a temporary one, which is deleted with
    the array.
    """
    dask_array = require("dask.array", "large", "Segmenting in tiles")
    from ...io.formats.omezarr import open_store
    from ...io.registry import ZARR, named_format
    from ...io.writing import check_outputs
    from .run import segment_in_tiles
    from .source import Source

    if output is not None and named_format(output) is not ZARR:
        raise InputError(f"The output must end in .ome.zarr, and {output} does not.")
    ZARR.check_installed()
    array, grid = _array_and_grid(image, channel_axis, spacing)
    stores = [path for given in (array, mask, scribbles) for path in _stores(given)]
    check_outputs([output], [grid.metadata.get("path"), *stores], overwrite)
    axis = channel_axis if is_chunked(array) else grid.channel_axis
    small = replace(grid, data=grid.data[(slice(1),) * grid.ndim].copy(), mask=None)
    pixels = partial(_read_image, _reader(array), grid.mask, small, axis)
    source = Source(
        pixels, _boxes(mask, grid, "The mask"), _boxes(scribbles, grid, "The scribbles")
    )
    outline = replace(grid, data=np.broadcast_to(np.uint8(0), grid.shape), channel_axis=None)
    path = Path(output or Path(tempfile.mkdtemp(prefix="graphseg-"), "labels.ome.zarr"))
    try:
        segment_in_tiles(model, source, outline, path, tile=tile, scheduler=scheduler)
    except BaseException:
        if output is None:
            shutil.rmtree(path.parent, ignore_errors=True)
        raise
    labels = open_store(path.absolute())["0"]
    if output is None:
        weakref.finalize(labels, shutil.rmtree, path.parent, ignore_errors=True)
    return dask_array.from_array(labels, chunks=labels.chunks, name=False)


def _array_and_grid(
    image: Any, channel_axis: int | None, spacing: Sequence[float] | None
) -> tuple[Any, Image]:
    """Give the array to read from, and an image like it, checked as any other image would be."""
    if not is_chunked(image):
        checked = as_image(image, channel_axis=channel_axis, spacing=spacing)
        return checked.data, checked
    if not np.isfinite(image.shape).all():
        raise InputError("The Dask array's shape is unknown. Call compute_chunk_sizes() on it.")
    blank = np.broadcast_to(np.zeros((), image.dtype), image.shape)
    return image, as_image(blank, channel_axis=channel_axis, spacing=spacing)


def _boxes(array: Any, grid: Image, what: str) -> Callable[[Box], NDArray[Any]] | None:
    if array is None:
        return None
    array = array if is_chunked(array) else np.asarray(array)
    check_shape(array, grid.shape, what, "the image")
    return _reader(array)


def _reader(array: Any) -> Callable[[Any], NDArray[Any]]:
    if not is_chunked(array):
        return partial(_read, array)
    from ...io.chunks import ChunkCache

    chunks = getattr(array, "chunksize", array.chunks)
    return ChunkCache(partial(_read, array), array.shape, chunks, array.dtype.itemsize)


def _read(array: Any, box: Box) -> NDArray[Any]:
    part = array[box]
    return part.compute(scheduler="synchronous") if hasattr(part, "compute") else part


def _read_image(read: Any, mask: Any, like: Image, axis: int | None, box: Box) -> Image:
    key = list(box)
    if axis is not None:
        key.insert(axis % (len(box) + 1), slice(None))
    part = read(tuple(key))
    inside = None if mask is None else mask[box]
    if np.ma.is_masked(part):
        hidden = np.ma.getmaskarray(part)
        inside = ~(hidden if axis is None else hidden.any(axis=axis))
    return replace(like, data=part, channel_axis=axis, mask=inside)


def _stores(array: Any) -> list[Path]:
    """Find the Zarr stores on disk that an array reads from, so that none is written over."""
    if hasattr(array, "dask"):
        held = (
            v
            for layer in array.dask.layers.values()
            if layer.is_materialized()
            for v in layer.values()
        )
        return [path for value in held for path in _stores(getattr(value, "value", value))]
    root = getattr(getattr(array, "store", None), "root", None)
    return [Path(root, array.path)] if root else []
