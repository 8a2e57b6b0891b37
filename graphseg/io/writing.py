"""Write labels and maps so that they lie over their image."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.atomic import atomic_path
from ..core.checks import as_integer_array, as_real_array, check_shape
from ..core.errors import InputError
from ..core.image import Image
from .outputs import check_outputs, set_aside
from .registry import FORMATS, JPEG, PNG, SLICES, Format, PathLike, named_format, split_name

_READ_ONLY_SUFFIXES = {".lsm": ".tif", ".nhdr": ".nrrd", ".mhd": ".mha"}


def write_labels(
    path: PathLike,
    labels: ArrayLike,
    like: Image | None = None,
    *,
    colors: ArrayLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write labels, whole or not at all, in the smallest integer type that holds them.

    Parameters
    ----------
    path : str or path
        Its suffix gives the format: ``.tif``, ``.ome.tif``, ``.png``, ``.nii``, ``.nii.gz``,
        ``.nrrd``, ``.mha``, ``.nc``, ``.ome.zarr`` or ``.npy``. A path that ends in a slash
        becomes a folder of slices.
    labels : array_like of int
    like : Image, optional
        The image that was segmented. The labels take its spacing, unit and position.
    colors : (n, 3) array_like of uint8, optional
        The colour of each value from 0, for a PNG's palette.
    overwrite : bool, optional
        Whether an existing file may be replaced. The file of ``like`` never is.
    """
    values = as_integer_array(labels, "The labels")
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    _write(path, values.astype(label_dtype(low, high), copy=False), like, overwrite, colors)


def write_map(
    path: PathLike, values: ArrayLike, like: Image | None = None, *, overwrite: bool = False
) -> None:
    """Write one real number for each pixel, as float32. The arguments are `write_labels`'s."""
    _write(path, as_real_array(values, "The map").astype(np.float32), like, overwrite, None)


def label_dtype(low: int, high: int) -> np.dtype[Any]:
    """Give the smallest type, of those that viewers open, that holds ``low`` to ``high``."""
    kinds = ("u1", "u2", "u4", "u8") if low >= 0 else ("i2", "i4", "i8")
    return next(np.dtype(k) for k in kinds if np.iinfo(k).min <= low and high <= np.iinfo(k).max)


def format_to_write(path: PathLike, ndim: int = 2, real: bool = False) -> Format:
    """Give the format of an output, or say why it cannot hold labels (or ``real`` numbers)."""
    kind, suffix = named_format(path), split_name(path)[1]
    if kind is None and os.fspath(path).endswith(("/", os.sep)):
        return SLICES
    if kind is JPEG:
        raise InputError(
            f"Cannot write {path}: JPEG is lossy and changes values. Use .png or .tif."
        )
    if kind is None:
        known = ", ".join(f.suffixes[0] for f in FORMATS if f is not JPEG)
        raise InputError(f"Cannot write {path}: its suffix must be one of {known}.")
    if suffix in _READ_ONLY_SUFFIXES:
        raise InputError(f"Cannot write {suffix} files. Use {_READ_ONLY_SUFFIXES[suffix]}.")
    if kind is PNG and (ndim != 2 or real):
        held = "real numbers" if real else f"{ndim}D labels"
        raise InputError(f"Cannot write {path}: a PNG cannot hold {held}. Use .tif or .nii.gz.")
    return kind


def _write(
    path: PathLike, values: NDArray[Any], like: Image | None, overwrite: bool, colors: Any
) -> None:
    if like is not None and not isinstance(like, Image):
        raise InputError("like must be an Image, from read_image or gs.Image(array, spacing=...).")
    like = Image(values) if like is None else like
    check_shape(values, like.shape, "The array to write", "its image")
    kind = format_to_write(path, values.ndim, real=values.dtype.kind == "f")
    check_outputs([path], [like.metadata.get("path")], overwrite)
    metadata = {**like.metadata, "colors": colors}
    image = replace(like, data=values, channel_axis=None, mask=None, metadata=metadata)
    with atomic_path(path) as scratch:
        try:
            kind.module.write(scratch, image)
        except (OSError, RuntimeError) as error:
            # Not every library passes the system's reason on.
            reason = getattr(error, "strerror", None) or "it came out short; the disk may be full"
            raise OSError(reason) from error
        set_aside(Path(path), scratch.with_name(f"{scratch.name}.old"))
