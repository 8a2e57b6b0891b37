"""Read images, and the label, mask and scribble files that go with them."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ..core.checks import as_integer_array, first_place
from ..core.errors import InputError
from ..core.image import Image
from .colors import as_indices, as_rgb, encode, is_colored, shows_nothing
from .geometry import check_same_grid
from .imagefile import AmbiguousAxesError, ImageFile, Selection
from .registry import OUTLINES, PathLike, format_to_read, holds_outlines
from .scribbles import brush_strokes, has_soft_edges, is_painted, unreadable

_NEAREST = "Resample labels by nearest neighbour, and paint them without antialiasing."


def read_image(
    path: PathLike | Sequence[PathLike],
    *,
    time: int | None = None,
    series: int | str | None = None,
    channel: int | str | None = None,
    axes: str | None = None,
) -> Image:
    """Read an image or volume, with the axes, spacing and unit that its file gives.

    Parameters
    ----------
    path : str or path, or a list of them
        A file in any of the manual's formats, a folder of slices, or a file for each channel.
    time : int, optional
        The time point, from 0. Needed where the file has several.
    series : int or str, optional
        The series, position or variable, by number or name. Needed where the file has several.
    channel : int or str, optional
        The one channel to keep, by its number from 0 or its name. By default all are kept.
    axes : str, optional
        The stored axes, if the file does not name them or names them wrongly: a letter for each,
        from T, Z, Y, X, C (channels) and S (RGB).

    Returns
    -------
    image : Image
        Upright, in the order ``(z, y, x)``, with channels last. No-data values, NaN and fully
        transparent pixels are outside its mask.

    Examples
    --------
    >>> from graphseg.samples import sample_path
    >>> read_image(sample_path("ihc"), channel=2)
    <Image 512×512, uint8>
    """
    return ImageFile(path, Selection(time, series, channel, axes)).read()


def read_labels(path: PathLike, like: Image | None = None) -> NDArray[np.integer]:
    """Read a file of labels as integers.

    A palette's indices are its labels. An RGB colour becomes the number ``0xRRGGBB``, so that
    it means the same in every file. Values that are nearly whole are rounded, and labels that
    were interpolated are refused.

    Parameters
    ----------
    path : str or path
        An image file; or outlines, as QuPath's GeoJSON or ImageJ's RoiSet, each one an object.
    like : Image, optional
        The image that the labels belong to. A file on another grid is then an error.

    Returns
    -------
    labels : ndarray of int
        With 0 for transparent pixels and no-data values.
    """
    if holds_outlines(path):
        return read_outlines(path, like, by_class=False)[0]
    file = open_over(path, like)
    if file.stored.lossy:
        raise InputError(
            f"{path} has JPEG's lossy compression, which changes label values. Save the labels "
            "as PNG, or as a TIFF without it."
        )
    labels = as_labels(file, file.samples())
    if has_soft_edges(labels):
        raise InputError(
            f"The labels in {path} were interpolated: their edges pass through values in between. "
            f"{_NEAREST}"
        )
    return labels


def read_mask(path: PathLike, like: Image | None = None) -> NDArray[np.bool_]:
    """Read a mask.

    Parameters
    ----------
    path, like
        As for `read_labels`.

    Returns
    -------
    mask : ndarray of bool
        True where the file is neither 0, black nor transparent.
    """
    if holds_outlines(path):
        return read_labels(path, like) != 0
    file = open_over(path, like)
    return as_inside(file, file.samples())


def read_scribbles(path: PathLike, like: Image | None = None) -> NDArray[np.integer]:
    """Read a user's marks.

    Gray values and palette indices on a background of 0 are kept. In any other file, each flat
    colour is a class, and the background may be transparent, a copy of ``like``, a blank page or a
    gray picture. Outlines count from 1, in the order of their classes' names.

    Parameters
    ----------
    path, like
        As for `read_labels`.

    Returns
    -------
    scribbles : ndarray of int
        0 is unmarked. Colours count from 1, in the order of their (red, green, blue) values.
    """
    return read_marks(path, like)[0]


def read_marks(
    path: PathLike, like: Image | None
) -> tuple[NDArray[np.integer], NDArray[np.uint8] | None]:
    """Give the scribbles, and the RGB colour of each value from 0 if the file has colours."""
    if holds_outlines(path):
        return read_outlines(path, like, by_class=True)[0], None
    file = open_over(path, like)
    if file.stored.lossy:
        raise unreadable(file.name, "has JPEG's lossy compression, which smears strokes")
    samples, stored = file.samples(), file.stored
    if is_painted(samples.filled(0), stored, file.name):
        return brush_strokes(samples.data, stored, like, file.name)
    return as_labels(file, samples), None if stored.palette is None else stored.palette[:, :3]


def read_scores(path: PathLike, like: Image) -> NDArray[Any]:
    """Read a classifier's output for an image, perhaps coarser than it, with the classes last."""
    if Path(path).suffix.lower() in (".npy", ".npz"):
        return _only_array(path)
    try:
        file = ImageFile(path)
        stored = file.stored
    except AmbiguousAxesError:  # Which axis holds the classes is settled below.
        file, stored = None, format_to_read(Path(path)).describe(Path(path), None)
    if file is not None and file.shape == like.shape and "affine" in stored.metadata:
        check_same_grid(file.outline, like)
    if file is not None and set(stored.axes) & set("CS") and len(file.shape) == like.ndim:
        time = like.metadata.get("selection", Selection()).time if stored.length("T") > 1 else None
        return file.with_selection(time=time).samples().filled(0)
    scores = np.ma.filled(stored.fetch((slice(None),) * len(stored.shape)), 0)
    scores = np.squeeze(scores.T if stored.axes.startswith("XY") else scores)
    if scores.ndim != like.ndim + 1:
        return scores
    # The classes lie on the end that leaves the image's proportions.
    last, first = (
        np.ptp(np.log(np.divide(s, like.shape))) for s in (scores.shape[:-1], scores.shape[1:])
    )
    return scores if last < first else np.moveaxis(scores, 0, -1)


def _only_array(path: PathLike) -> NDArray[Any]:
    try:
        loaded = np.load(path)
        arrays = [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"Cannot read an array of numbers from {path}: {error}") from error
    if len(arrays) != 1:
        raise InputError(f"{path} holds {len(arrays)} arrays. Save the probabilities alone.")
    return arrays[0]


def read_outlines(
    path: PathLike, like: Image | None, by_class: bool
) -> tuple[NDArray[np.int32], dict[int, str]]:
    """Fill in a file's outlines, as objects or as classes. Give the classes' names too."""
    return OUTLINES.module.read_outlines(Path(path), like, by_class)


def open_over(path: PathLike, like: Image | None) -> ImageFile:
    """Open a file that must lie on the grid of ``like``, at its time point if it has several."""
    picked = like.metadata.get("selection", Selection()) if like else Selection()
    try:
        file = ImageFile(path, Selection(spacing=picked.spacing))
    except AmbiguousAxesError:
        if like is None or not Path(path).is_dir() or (like.ndim == 2 and picked.time is None):
            raise
        axes = "ZYX" if like.ndim == 3 else "TYX"  # The image says what the stack runs along.
        file = ImageFile(path, Selection(axes=axes, spacing=picked.spacing))
    if file.stored.length("T") > 1:
        file = file.with_selection(time=picked.time)
    if like is not None:
        check_same_grid(file.outline, like)
    return file


def as_labels(file: ImageFile, samples: np.ma.MaskedArray[Any, Any]) -> NDArray[np.integer]:
    """Turn samples read from a label file into one integer for each pixel."""
    values = _shown(file, samples, _is_reordered(file, is_mask=False))
    if not _is_nearly_whole(values):
        place = first_place(np.abs(values - np.round(values)) > 0)
        raise InputError(
            f"The labels in {file.name} must be whole numbers, but {values[place]:g} stands at "
            f"{place[:-1]}: they were interpolated, or are probabilities. {_NEAREST}"
        )
    rounded = np.round(values) if values.dtype.kind == "f" else values
    values = as_integer_array(rounded, f"The labels in {file.name}")
    if not is_colored(values):
        return np.ascontiguousarray(values[..., 0])
    is_picture = "S" in file.stored.axes or file.stored.palette is not None
    if values.shape[-1] != 3 or values.dtype != np.uint8 or not is_picture:
        raise InputError(f"{file.name} has {values.shape[-1]} channels, and labels have one.")
    return encode(values)


def as_inside(file: ImageFile, samples: np.ma.MaskedArray[Any, Any]) -> NDArray[np.bool_]:
    """Turn samples read from a mask file into one boolean for each pixel."""
    stored, by_color = file.stored, _is_reordered(file, is_mask=True)
    shown = _shown(file, samples, by_color)
    if (stored.alpha or by_color) and not shown.any():  # Black paint on a transparent layer.
        opaque = _samples_or_colors(file, samples, by_color)[..., -1] > 0
        return opaque & ~opaque.all()
    if shown.dtype.kind == "f" and np.abs(shown).max() > 0.5 and _is_nearly_whole(shown):
        shown = np.round(shown)
    inside = shown > 127 if stored.lossy else shown != 0
    return reduce(np.logical_or, np.moveaxis(inside, -1, 0))


def _is_nearly_whole(values: NDArray[Any]) -> bool:
    """Tell whole numbers that were stored with a scale factor from those that were blended."""
    if values.dtype.kind != "f" or np.abs(values - np.round(values)).max() < 1e-3:
        return True
    distinct = np.unique(values)
    whole = np.round(distinct)
    return bool(np.abs(distinct - whole).max() < 0.25 and np.diff(whole).all())


def _is_reordered(file: ImageFile, is_mask: bool) -> bool:
    """Tell whether an editor has ordered the palette, so that the background is not index 0."""
    palette = file.stored.palette
    if palette is None or palette[0, 3] == 0:
        return False
    counts = file.index_counts
    blank = shows_nothing(palette) & (counts > 0)
    if shows_nothing(palette)[0]:
        return bool(palette[counts.argmax(), 3] == 0)
    # Among classes in colours, a little black is one more class, such as "void".
    plainly = is_mask or blank[counts.argmax()] or not is_colored(palette[counts > 0, :3])
    return bool(blank.any() and (plainly or not palette[blank, 3].all()))


def _samples_or_colors(
    file: ImageFile, samples: np.ma.MaskedArray[Any, Any], by_color: bool
) -> NDArray[Any]:
    values, palette = samples.filled(0), file.stored.palette
    return palette[as_indices(values)] if by_color and palette is not None else values


def _shown(file: ImageFile, samples: np.ma.MaskedArray[Any, Any], by_color: bool) -> NDArray[Any]:
    """Give the samples without alpha, and with 0 where they are transparent or missing."""
    values, stored = _samples_or_colors(file, samples, by_color), file.stored
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    if stored.alpha or by_color:
        return as_rgb(values[..., :-1], stored) * (values[..., -1:] > 0)
    return (
        ~values if stored.color == "inverted" and values.dtype == bool else as_rgb(values, stored)
    )
