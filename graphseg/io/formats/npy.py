"""NumPy's ``.npy``, which holds an array and says nothing about its axes."""

from pathlib import Path

import numpy as np

from ...core.image import Image
from ..stored import Series, Stored


def describe(path: Path, series: Series) -> Stored:
    """Describe the array. Mapping the file reads no data, and never unpickles."""
    array = np.load(path, mmap_mode="r")
    return Stored(
        array.shape,
        array.dtype,
        bare_axes(array.shape),
        lambda key: np.array(np.load(path, mmap_mode="r")[key]),
        seekable=True,
    )


def write(path: Path, image: Image) -> None:
    """Write the bare array."""
    with path.open("wb") as file:
        np.save(file, image.data)


def bare_axes(shape: tuple[int, ...]) -> str:
    """Take every axis as spatial, unless the last could as well be channels."""
    if len(shape) > 3 or (len(shape) == 3 and shape[-1] in (2, 3, 4)):
        return "Q" * len(shape)
    return "ZYX"[3 - len(shape) :]
