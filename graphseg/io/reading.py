"""Read images, and the label, mask and scribble files that go with them."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import as_integer_array
from ..core.errors import InputError
from ..core.image import Image
from .colors import encode, is_colored
from .geometry import check_same_grid
from .imagefile import ImageFile, Selection
from .registry import JPEG, PathLike
from .scribbles import brush_strokes, is_painted, unreadable


def read_image(
    path: PathLike,
    *,
    time: int | None = None,
    series: int | str | None = None,
    channel: int | None = None,
    axes: str | None = None,
) -> Image:
    """Read an image or volume, with the axes, spacing and unit that its file gives.

    Parameters
    ----------
    path : str or path
        A TIFF, LSM, PNG, JPEG, NIfTI, NRRD, MetaImage, NetCDF, OME-Zarr or ``.npy`` file, or a
        folder of slices.
    time : int, optional
        The time point, from 0. Needed where the file has several.
    series : int or str, optional
        The series or NetCDF variable, by number or name. Needed where the file has several.
    channel : int, optional
        The one channel to keep, from 0. By default all are kept.
    axes : str, optional
        What the stored axes are, where the file is silent or wrong: a letter for each, from
        T, Z, Y, X, C (channels) and S (RGB).

    Returns
    -------
    image : Image
        Upright, in the order ``(z, y, x)``, with channels last. Fill values, NaN and fully
        transparent pixels are outside its mask.
    """
    return ImageFile(path, Selection(time, series, channel, axes)).read()


def read_labels(path: PathLike, like: Image | None = None) -> NDArray[np.integer]:
    """Read a file of labels as integers.

    A palette's indices are its labels. An RGB colour becomes the number ``0xRRGGBB``, so that
    it means the same in every file. Transparent pixels and fill values are 0.

    Parameters
    ----------
    path : str or path
    like : Image, optional
        The image that the labels belong to. A file on another grid is then an error.
    """
    file = open_over(path, like)
    if file.format is JPEG:
        raise InputError(f"{path} is a JPEG, which changes label values. Save it as PNG or TIFF.")
    return as_labels(file, file.samples())


def read_mask(path: PathLike, like: Image | None = None) -> NDArray[np.bool_]:
    """Read a mask, which is true where the file is not 0. The arguments are `read_labels`'s."""
    file = open_over(path, like)
    return as_inside(file, file.samples())


def read_scribbles(path: PathLike, like: Image | None = None) -> NDArray[np.integer]:
    """Read a user's marks, with 0 where there is none. The arguments are `read_labels`'s.

    Gray values and palette indices are kept. Strokes painted in colours, on a transparent,
    black or white layer, on a gray picture or on a copy of ``like``, are numbered from 1 in the
    order of their (red, green, blue) values.
    """
    return read_marks(path, like)[0]


def read_marks(
    path: PathLike, like: Image | None
) -> tuple[NDArray[np.integer], NDArray[np.uint8] | None]:
    """Give the scribbles, and the RGB colour of each value from 0 if the file has colours."""
    file = open_over(path, like)
    if file.format is JPEG:
        raise unreadable(file.name, "is a JPEG, which smears the colours of strokes")
    samples, stored = file.samples(), file.stored
    if is_painted(samples.data, stored, file.name):
        return brush_strokes(samples.data, stored, like, file.name)
    return as_labels(file, samples), None if stored.palette is None else stored.palette[:, :3]


def open_over(path: PathLike, like: Image | None) -> ImageFile:
    """Open a file that must lie on the grid of ``like``, at its time point if it has several."""
    picked = like.metadata.get("selection", Selection()) if like else Selection()
    file = ImageFile(path, Selection(spacing=picked.spacing))
    if file.stored.length("T") > 1:
        file = ImageFile(path, Selection(picked.time, spacing=picked.spacing))
    if like is not None:
        check_same_grid(file.outline, like)
    return file


def as_labels(file: ImageFile, samples: np.ma.MaskedArray[Any, Any]) -> NDArray[np.integer]:
    """Turn samples read from a label file into one integer for each pixel."""
    values = as_integer_array(_shown(file, samples), f"The labels in {file.name}")
    if not is_colored(values):
        return np.ascontiguousarray(values[..., 0])
    if values.shape[-1] != 3 or values.dtype != np.uint8 or "S" not in file.stored.axes:
        raise InputError(f"{file.name} has {values.shape[-1]} channels, and labels have one.")
    return encode(values)


def as_inside(file: ImageFile, samples: np.ma.MaskedArray[Any, Any]) -> NDArray[np.bool_]:
    """Turn samples read from a mask file into one boolean for each pixel."""
    shown = _shown(file, samples)
    if file.stored.alpha and not shown.any():  # Black paint on a transparent layer.
        opaque = samples.data[..., -1] > 0
        return opaque & ~opaque.all()
    inside = shown > 127 if file.format is JPEG else shown != 0
    return reduce(np.logical_or, np.moveaxis(inside, -1, 0))


def _shown(file: ImageFile, samples: np.ma.MaskedArray[Any, Any]) -> NDArray[Any]:
    """Give the samples without alpha, and with 0 where they are transparent or missing."""
    values = samples.filled(0)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    return values[..., :-1] * (values[..., -1:] > 0) if file.stored.alpha else values
