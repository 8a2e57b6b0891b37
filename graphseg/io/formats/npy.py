"""NumPy's ``.npy``, which holds an array and says nothing about its axes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ..stored import Key, Series, Stored, bare_axes, frames_first, is_whole


def describe(path: Path, series: Series) -> Stored:
    """Describe the array. Mapping the file reads no data, and never unpickles."""
    try:
        array = np.load(path, mmap_mode="r")
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise InputError(
            f"{path} holds Python objects, and unpickling them could run code. Save the array "
            "alone; from Cellpose, save the masks as PNG or TIFF."
        ) from error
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
        np.save(file, frames_first(image))
