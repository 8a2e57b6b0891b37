"""NumPy's ``.npy``, which holds an array and says nothing about its axes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ..stored import Key, Series, Stored, is_whole


def describe(path: Path, series: Series) -> Stored:
    """Describe the array. Mapping the file reads no data, and never unpickles."""
    array = np.load(path, mmap_mode="r")
    return Stored(
        array.shape,
        array.dtype,
        bare_axes(array.shape),
        partial(_fetch, path),
        seekable=True,
    )


def _fetch(path: Path, key: Key) -> NDArray[Any]:
    return np.load(path) if is_whole(key) else np.array(np.load(path, mmap_mode="r")[key])


def write(path: Path, image: Image) -> None:
    """Write the bare array."""
    with path.open("wb") as file:
        np.save(file, image.data)


def bare_axes(shape: tuple[int, ...]) -> str:
    """Take every axis as spatial, unless the last could as well be channels."""
    if len(shape) > 3 or (len(shape) == 3 and shape[-1] in (2, 3, 4)):
        return "Q" * len(shape)
    return "ZYX"[3 - len(shape) :]
