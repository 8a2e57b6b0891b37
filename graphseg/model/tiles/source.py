"""What is being segmented: files, or Dask, Zarr and NumPy arrays, read a box at a time."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import Box, array_library, corner, is_chunked
from ...core.checks import check_shape
from ...core.errors import InputError
from ...core.image import Image, as_image
from ...imaging.padding import Padding
from ...io.chunks import ChunkCache
from ...io.imagefile import ImageFile
from ...io.reading import as_inside, as_labels, open_over, read_mask, read_scribbles
from ...io.registry import PathLike, holds_outlines
from ...io.scribbles import is_painted


@dataclass(frozen=True)
class Source:
    """How to read a box of an image, of its mask and of its scribbles. Every worker is sent it.

    ``paths`` are the files and stores that it reads, and ``padding`` is masked as it is read.
    ``all_channels`` is what objects are measured in, where only one channel is segmented.
    """

    pixels: Callable[[Box], Image]
    inside: Callable[[Box], NDArray[Any]] | None = None
    marks: Callable[[Box], NDArray[Any]] | None = None
    paths: tuple[Path, ...] = ()
    padding: Padding | None = None
    all_channels: Callable[[Box], Image] | None = None

    @classmethod
    def of_files(
        cls, image: ImageFile, mask: PathLike | None = None, scribbles: PathLike | None = None
    ) -> Self:
        """Read from an image file, and from files on its grid."""
        paths = (*image.paths, *(Path(path).absolute() for path in (mask, scribbles) if path))
        inside: Callable[[Box], NDArray[Any]] | None = None
        if mask and holds_outlines(mask):
            inside = read_mask(mask, image.outline).__getitem__
        elif mask:
            inside = _boxes_of(open_over(mask, image.outline), as_inside)
        if not scribbles:
            return cls(image.read, inside, paths=paths)
        if holds_outlines(scribbles):
            return cls(
                image.read, inside, read_scribbles(scribbles, image.outline).__getitem__, paths
            )
        marks = open_over(scribbles, image.outline)
        stored = marks.stored
        plain = stored.length("CS") == 1 and stored.palette is None and not stored.lossy
        if plain and stored.seekable and _holds_values(marks):
            return cls(image.read, inside, _boxes_of(marks, as_labels), paths)
        # Strokes are told apart by the colours of the whole file, and of the image under it.
        return cls(image.read, inside, read_scribbles(scribbles, image.read()).__getitem__, paths)

    @classmethod
    def of_arrays(cls, image: Any, mask: Any, scribbles: Any, **options: Any) -> tuple[Self, Image]:
        """Read from arrays. Also give an image on their grid, checked as any other would be."""
        if is_chunked(image):
            if not np.isfinite(image.shape).all():
                raise InputError("The Dask array's shape is unknown. Call compute_chunk_sizes().")
            blank = np.broadcast_to(np.zeros((), image.dtype), image.shape)
            array, grid, axis = image, as_image(blank, **options), options["channel_axis"]
        else:
            grid = as_image(image, **options)
            array, axis = grid.data, grid.channel_axis
        small = replace(grid, data=grid.data[(slice(1),) * grid.ndim].copy(), mask=None)
        pixels = partial(_read_image, _reader(array), grid.mask, small, axis)
        others = _boxes(mask, grid, "The mask"), _boxes(scribbles, grid, "The scribbles")
        stores = (path for given in (array, mask, scribbles) for path in _stores(given))
        return cls(pixels, *others, tuple(stores)), grid

    def read(self, box: Box) -> Image:
        """Read a box, with its mask."""
        image = as_image(self.pixels(box), mask=self.inside(box) if self.inside else None)
        return self.padding.masked(image, corner(box)) if self.padding else image


def _holds_values(marks: ImageFile) -> bool:
    """Tell whether the middle of a gray file leaves no doubt that it is not painted."""
    try:
        return not is_painted(marks.middle(), marks.stored, marks.name)
    except InputError:
        return False


def _boxes_of(file: ImageFile, convert: Callable[..., Any]) -> Callable[[Box], NDArray[Any]]:
    return lambda box: convert(file, file.samples(box))


def _boxes(array: Any, grid: Image, what: str) -> Callable[[Box], NDArray[Any]] | None:
    if array is None:
        return None
    array = array if is_chunked(array) else np.asarray(array)
    check_shape(array, grid.shape, what, "the image")
    return _reader(array)


def _reader(array: Any) -> Callable[[Any], NDArray[Any]]:
    if not is_chunked(array):
        return partial(_read, array)
    is_dask = array_library(array) == "dask"
    array, chunks = (_without_futures(array), array.chunksize) if is_dask else (array, array.chunks)
    return ChunkCache(partial(_read, array), array.shape, chunks, array.dtype.itemsize)


def _read(array: Any, box: Box) -> NDArray[Any]:
    part = array[box]
    return part.compute(scheduler="synchronous") if array_library(part) == "dask" else part


def _without_futures(array: Any) -> Any:
    """Let an array that was persisted on a cluster fetch its chunks, wherever it is read."""
    if "distributed" not in sys.modules:
        return array
    from dask.array import Array
    from distributed import Future, futures_of, wait

    if not (futures := futures_of(array)):
        return array
    wait(futures)
    graph = {
        key: (partial(_fetch, task.client.scheduler.address, task.key),)
        if isinstance(task, Future)
        else task
        for key, task in array.dask.items()
    }
    return Array(graph, array.name, array.chunks, meta=array._meta)


def _fetch(address: str, key: Any) -> Any:
    from distributed import Future, get_client

    return Future(key, get_client(address)).result()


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
