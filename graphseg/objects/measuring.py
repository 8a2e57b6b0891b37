"""Measure every object of a label image, in one pass over it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_shape
from ..core.image import Image, ImageLike, as_image
from ..core.jit import lean_inline, lean_kernel
from ..core.overlap import overlaps, ranks
from ..imaging.watershed import neighbour_offsets
from .region_graph import ball_volume

if TYPE_CHECKING:
    import pandas as pd


def measure(
    objects: ImageLike,
    image: ImageLike | None = None,
    *,
    classes: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    background: int | None = 0,
) -> "pd.DataFrame":
    """Give a table with a row for each object.

    Parameters
    ----------
    objects : array_like of int
        Each value is one object, whether or not it is connected.
    image : Image or array_like, optional
        Gives the intensities, in its own units; and the spacing and mask, if it has them.
    classes : array_like of int, optional
        Each pixel's class. An object takes the one that most of its pixels have.
    spacing : sequence of float, optional
        The distance between pixels along each axis, in place of the image's.
    background : int or None, optional
        The value that is no object.

    Returns
    -------
    table : pandas.DataFrame
        The columns are ``label``; ``class``; ``pixels``; ``volume`` (``area`` in 2D);
        ``centroid_z``, ``_y`` and ``_x``; ``surface`` (``perimeter`` in 2D); ``sphericity``, which
        is 1 for a ball or disc; ``intensity`` and ``intensity_std``, with ``_0``, ``_1``… for
        several channels; and ``touches_border``, of the image or its mask. Lengths are in the
        unit of the spacing.

    Examples
    --------
    >>> table = measure([[0, 0, 0], [0, 7, 7], [0, 0, 0]], spacing=(2.0, 0.5))
    >>> table[["label", "area", "centroid_x", "touches_border"]]
       label  area  centroid_x  touches_border
    0      7   2.0        0.75            True
    """
    import pandas as pd

    labels = as_integer_array(objects, "The objects")
    carrier = objects if isinstance(objects, Image) else Image(labels)
    scene = as_image(carrier if image is None else image, shape=labels.shape, spacing=spacing)
    values, rows = _rows(labels, background, scene.mask)
    columns: dict[str, Any] = {"label": values}
    if classes is not None:
        kinds = as_integer_array(classes, "The classes")
        check_shape(kinds, labels.shape, "The class image", "the object image")
        columns["class"] = overlaps(rows[rows >= 0], kinds[rows >= 0]).largest().second
    geometry, touches = _geometry(rows, len(values), scene.spacing or carrier.spacing)
    columns |= geometry
    if image is not None:
        columns |= _intensities(rows, geometry["pixels"], scene)
    return pd.DataFrame(columns | {"touches_border": touches})


_BACKGROUND, _OUTSIDE = -1, -2


def _rows(
    labels: NDArray[np.integer], background: int | None, mask: NDArray[np.bool_] | None
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Give the objects' values, and for each pixel its row of the table."""
    counted = np.ones(labels.shape, bool) if background is None else labels != background
    rows = np.full(labels.shape, _BACKGROUND, np.int32)
    if mask is not None:
        counted &= mask
        rows[~mask] = _OUTSIDE
    values, rows[counted] = ranks(labels[counted])
    return values, rows


def _geometry(
    rows: NDArray[np.int32], n_objects: int, spacing: Sequence[float] | None
) -> tuple[dict[str, NDArray[Any]], NDArray[np.bool_]]:
    ndim = rows.ndim
    lengths = np.array(spacing or (1.0,) * ndim)
    padded = np.pad(rows, 1, constant_values=_OUTSIDE)
    jumps = neighbour_offsets(padded)[1]
    strides = np.array(padded.strides) // padded.itemsize
    sums, touches = np.zeros((n_objects, 2 + ndim)), np.zeros(n_objects, bool)
    areas = _crossing_areas(tuple(lengths)) * lengths.prod()
    _accumulate(padded.ravel(), strides, jumps, areas, sums, touches)
    pixels, surface = sums[:, 0], sums[:, 1]
    volume = pixels * lengths.prod()
    centroids = (sums[:, 2:] / pixels[:, None] - 1) * lengths
    ball = ball_volume(ndim)
    round_surface = ndim * ball * (volume / ball) ** (1 - 1 / ndim)
    return {
        "pixels": pixels.astype(np.int64),
        ("length", "area", "volume")[ndim - 1]: volume,
        **{f"centroid_{axis}": at for axis, at in zip("zyx"[-ndim:], centroids.T, strict=True)},
        "perimeter" if ndim == 2 else "surface": surface,
        "sphericity": np.minimum(round_surface / surface, 1.0),
    }, touches


@lru_cache(16)
def _crossing_areas(spacing: tuple[float, ...]) -> NDArray[np.float64]:
    """Give the surface, per unit of pixel volume, that a step out of an object stands for.

    By the Cauchy-Crofton formula, a surface is measured by how often lines cross it. Each
    direction speaks for those that lie nearer to it than to any other. Counting pixel faces
    instead would make a ball's surface half as large again as it is.
    """
    ndim = len(spacing)
    vectors = neighbour_offsets(np.empty((3,) * ndim))[0] * spacing
    lengths = np.linalg.norm(vectors, axis=1)
    lattice = np.indices((24,) * ndim).reshape(ndim, -1).T - 11.5
    nearness = lattice[np.linalg.norm(lattice, axis=1) <= 12] @ (vectors.T / lengths)
    nearest = np.isclose(nearness, nearness.max(axis=1, keepdims=True))
    shares = (nearest / nearest.sum(axis=1, keepdims=True)).mean(axis=0)
    mean_cosine = (1.0, 2 / np.pi, 0.5)[ndim - 1]
    return 2 * shares / (mean_cosine * lengths)


@lean_kernel
def _accumulate(
    rows: NDArray[np.int32],
    strides: NDArray[np.int64],
    jumps: NDArray[np.int64],
    areas: NDArray[np.float64],
    sums: NDArray[np.float64],
    touches: NDArray[np.bool_],
) -> None:
    """Add up each object's pixels, surface and coordinates, on a padded and flattened image."""
    for pixel in range(rows.size):
        row = rows[pixel]
        if row < 0:
            continue
        sums[row, 0] += 1
        sums[row, 1] += _exposed_area(rows, pixel, jumps, areas)
        rest = np.uintp(pixel)
        for axis in range(len(strides)):
            stride = strides[axis]
            place = rest // np.uintp(stride)
            sums[row, 2 + axis] += place
            rest -= place * np.uintp(stride)
            touches[row] |= min(rows[pixel - stride], rows[pixel + stride]) == _OUTSIDE


@lean_inline
def _exposed_area(
    rows: NDArray[np.int32], pixel: int, jumps: NDArray[np.int64], areas: NDArray[np.float64]
) -> float:
    area = 0.0
    for direction in range(jumps.size):
        if rows[np.uintp(pixel + jumps[direction])] != rows[pixel]:
            area += areas[direction]
    return area


def _intensities(
    rows: NDArray[np.int32], pixels: NDArray[np.int64], image: Image
) -> dict[str, NDArray[Any]]:
    counted = np.flatnonzero(rows >= 0)
    row = rows.ravel()[counted].astype(np.intp)
    columns = {}
    for channel, values in enumerate(image.data.reshape(rows.size, -1).take(counted, axis=0).T):
        suffix = f"_{channel}" if image.n_channels > 1 else ""
        mean = np.bincount(row, values) / pixels
        columns[f"intensity{suffix}"] = mean
        squares = np.bincount(row, (values - mean[row]) ** 2)
        columns[f"intensity_std{suffix}"] = np.sqrt(squares / pixels)
    return columns
