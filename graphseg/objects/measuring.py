"""Measure the objects of a label image, and filter them by what is measured."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_shape
from ..core.image import Image, ImageLike, as_image
from ..core.jit import lean_inline, lean_kernel
from ..core.labels import overlaps, ranks
from ..imaging.watershed import neighbour_offsets
from ..io.geometry import world_coordinates
from .shapes import shape_columns

if TYPE_CHECKING:
    import pandas as pd

SIZE_NAMES = ("length", "area", "volume")


def ball_volume(ndim: int) -> float:
    """Give the length, area or volume inside radius 1."""
    return (2.0, np.pi, 4 * np.pi / 3)[ndim - 1]


_BACKGROUND, _OUTSIDE = -1, -2


def measure(
    objects: ImageLike,
    image: ImageLike | None = None,
    *,
    classes: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    background: int | None = 0,
    world: bool = False,
) -> "pd.DataFrame":
    """Give a table with a row for each object.

    A size is the number of pixels times a pixel's area or volume. The perimeter or surface is
    estimated by the Cauchy-Crofton formula, from how often lines in several directions cross the
    boundary [1]_. The axes are those of the ellipse or ellipsoid with the same second moments.

    Parameters
    ----------
    objects : array_like of int
        Each value is one object, whether or not it is connected.
    image : Image or array_like, optional
        Gives the intensities, in its own units; and the spacing and mask, if it has them. NaN
        pixels count towards an object's size and shape, but not its intensities.
    classes : array_like of int, optional
        Each pixel's class. An object takes the one that most of its pixels have.
    spacing : sequence of float, optional
        The distance between pixels along each axis, in place of the image's.
    background : int or None, optional
        The value that is no object.
    world : bool, optional
        Whether to add ``world_x``, ``_y`` and ``_z``: the centroid in the world coordinates of
        the image's file, as ITK has them.

    Returns
    -------
    table : pandas.DataFrame
        The columns are ``label``; ``class``; ``pixels``; ``volume`` (``area`` in 2D);
        ``centroid_z``, ``_y`` and ``_x``; ``surface`` (``perimeter`` in 2D); ``sphericity``, which
        is 1 for a ball or disc; ``axis_major_length``, ``axis_minor_length``, ``eccentricity``
        (in 2D) and ``solidity``, as scikit-image's ``regionprops`` has them; the mean
        ``intensity``, and ``intensity_std``, ``_sum``, ``_min``, ``_max`` and ``_median``; and
        ``touches_border``, of the image or its mask. With several channels, each has these
        intensities, ending in its name or else its number. Lengths are in the unit of the spacing.

    See Also
    --------
    filter_objects : Remove objects by size, or for touching the border.
    class_table : Measure classes, or their connected regions.

    References
    ----------
    .. [1] G. Lehmann and D. Legland, "Efficient N-dimensional surface estimation using Crofton
       formula and run-length encoding", The Insight Journal, 2012.

    Examples
    --------
    >>> table = measure([[0, 0, 0], [0, 7, 7], [0, 0, 0]], spacing=(2.0, 0.5))
    >>> table[["label", "area", "centroid_x", "touches_border"]]
       label  area  centroid_x  touches_border
    0      7   2.0        0.75            True
    """
    table = measure_objects(objects, image, classes, spacing, background, in_full=True)
    if world:
        placed = next((i for i in (image, objects) if isinstance(i, Image)), objects)
        table = with_world_centroids(
            table, as_image(placed, spacing=spacing, shape=np.shape(objects))
        )
    return table


def filter_objects(
    objects: ArrayLike,
    image: Image | None = None,
    *,
    min_size: float = 0,
    max_size: float = np.inf,
    drop_border: bool = False,
) -> NDArray[np.integer]:
    """Remove objects by their size, or for touching the border. The others keep their values.

    An object is kept if ``min_size ≤ size ≤ max_size``, where the size is the ``area`` or
    ``volume`` that `measure` gives.

    Parameters
    ----------
    objects : array_like of int
        0 is the background, and each other value one object.
    image : Image, optional
        Gives the spacing and the mask, whose edge is a border too.
    min_size, max_size : float, optional
        The least and the greatest area or volume that is kept, in the unit of the spacing.
    drop_border : bool, optional
        Whether to remove the objects that the border cuts off.

    Returns
    -------
    objects : ndarray of int
        A new array of the same shape, with 0 for the removed objects and outside the mask.

    See Also
    --------
    measure : Give each object's size, and whether it touches the border.

    Examples
    --------
    >>> filter_objects([3, 3, 0, 5, 0, 7, 7, 0], min_size=2, drop_border=True).tolist()
    [0, 0, 0, 0, 0, 7, 7, 0]
    """
    labels = as_integer_array(objects, "The objects")
    scene = as_image(labels if image is None else image, shape=labels.shape)
    values, rows = _rows(labels, 0, scene.mask)
    geometry, touches = _geometry(rows, len(values), scene.spacing)
    kept = is_kept(geometry | {"touches_border": touches}, min_size, max_size, drop_border)
    return labels * np.append(kept, [False, False])[rows]


def is_kept(
    columns: Any, min_size: float = 0, max_size: float = np.inf, drop_border: bool = False
) -> NDArray[np.bool_]:
    """Tell which rows of a table `filter_objects` would keep."""
    sizes = next(columns[name] for name in SIZE_NAMES if name in columns)
    return (min_size <= sizes) & (sizes <= max_size) & ~(columns["touches_border"] & drop_border)


def with_gaps_as_nan(image: Image, objects: NDArray[np.integer]) -> Image:
    """Unmask a file's missing pixels inside objects, as NaN, so that each object stays whole."""
    if image.mask is None or image.mask[objects != 0].all():
        return image
    data = image.data.astype(np.result_type(image.data, np.float32))
    data[~image.mask] = np.nan
    return replace(image, data=data, mask=image.mask | (objects != 0))


def with_world_centroids(table: "pd.DataFrame", image: Image) -> "pd.DataFrame":
    """Add, after a table's centroids, their places in the world of the image's file."""
    names = [f"centroid_{axis}" for axis in "zyx"[-image.ndim :]]
    points = world_coordinates(table[names].to_numpy(float) / (image.spacing or 1.0), image)
    table, after = table.copy(), list(table.columns).index("centroid_x") + 1
    for i, axis in enumerate("xyz" if "affine" in image.metadata else "xyz"[: image.ndim]):
        table.insert(after + i, f"world_{axis}", points[:, i])
    return table


def measure_objects(
    objects: ImageLike,
    image: ImageLike | None,
    classes: ArrayLike | None,
    spacing: Sequence[float] | None,
    background: int | None,
    in_full: bool,
) -> "pd.DataFrame":
    """Do as `measure` does. Unless ``in_full``, leave out what is slow: shapes and ranks."""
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
    if in_full and labels.ndim > 1:
        lengths = np.array(scene.spacing or carrier.spacing or (1.0,) * labels.ndim)
        columns |= shape_columns(rows, geometry["pixels"], lengths)
    if image is not None:
        columns |= _intensities(rows, len(values), scene, in_full)
    return pd.DataFrame(columns | {"touches_border": touches})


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
    if mask is not None:
        rows[_holes(rows, mask)] = _BACKGROUND
    return values, rows


def _holes(rows: NDArray[np.int32], mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find the masked regions that one object encloses, such as a dead pixel. They cut none off."""
    from scipy import ndimage

    regions, count = ndimage.label(np.pad(~mask, 1, constant_values=True))
    padded = np.pad(rows, 1, constant_values=_OUTSIDE)
    least, most = np.full(count + 1, np.iinfo(np.int32).max), np.full(count + 1, _OUTSIDE)
    for axis in range(rows.ndim):
        for step in (-1, 1):
            beside = np.roll(padded, step, axis)
            rim = (padded == _OUTSIDE) & (beside != _OUTSIDE)
            np.minimum.at(least, regions[rim], beside[rim])
            np.maximum.at(most, regions[rim], beside[rim])
    is_hole = (least == most) & (least >= 0)
    is_hole[regions.flat[[0, -1]]] = False  # These lie around the image.
    return is_hole[regions[(slice(1, -1),) * rows.ndim]]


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
        SIZE_NAMES[ndim - 1]: volume,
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
    rows: NDArray[np.int32], n_objects: int, image: Image, in_full: bool
) -> dict[str, NDArray[Any]]:
    counted = np.flatnonzero(rows >= 0)
    all_rows = rows.ravel()[counted].astype(np.intp)
    channels, columns = image.data.reshape(rows.size, -1).take(counted, axis=0).T, {}
    for suffix, values in zip(channel_suffixes(image), channels, strict=True):
        row, known = all_rows, np.isfinite(values)
        if not known.all():
            row, values = row[known], values[known]
        counts = np.bincount(row, minlength=n_objects)
        divisor = np.where(counts, counts, np.nan)
        total: Any = np.bincount(row, values, n_objects)
        columns[f"intensity{suffix}"] = mean = total / divisor
        squares = np.bincount(row, (values - mean[row]) ** 2, n_objects)
        columns[f"intensity_std{suffix}"] = np.sqrt(squares / divisor)
        if in_full:
            columns[f"intensity_sum{suffix}"] = np.where(counts, total, np.nan)
            ranked = np.full((3, n_objects), np.nan)
            ranked[:, counts > 0] = order_statistics(*histogram(row, values), counts[counts > 0])
            for name, column in zip(("min", "max", "median"), ranked, strict=True):
                columns[f"intensity_{name}{suffix}"] = column
    return columns


def channel_suffixes(image: Image) -> list[str]:
    """Give the ending of each channel's columns: its name or its number, if there are several."""
    names = image.metadata.get("channel_names", ())
    names = names if len(names) == image.n_channels else range(image.n_channels)
    return [f"_{name}" for name in names] if image.n_channels > 1 else [""]


def histogram(
    rows: NDArray[np.integer], values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Give rows, values and how often each pair occurs. Whole numbers leave few pairs to sort."""
    counts = np.ones(len(rows), np.int64)
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        rows, values, counts = overlaps(rows, values)
    return rows, values.astype(float), counts


def order_statistics(
    rows: NDArray[np.integer], values: NDArray[Any], counts: NDArray[Any], totals: NDArray[Any]
) -> tuple[NDArray[np.float64], ...]:
    """Give each row's minimum, maximum and median, from a histogram with ``totals`` in each row."""
    order = np.argsort(values)
    # Numbers of one or two bytes get a radix sort.
    order = order[
        np.argsort(rows.astype(np.min_scalar_type(rows.max(initial=0)))[order], kind="stable")
    ]
    wanted = np.cumsum(totals) - totals + [0 * totals, totals - 1, (totals - 1) // 2, totals // 2]
    low, high, *middle = values[order[np.searchsorted(np.cumsum(counts[order]), wanted, "right")]]
    return low, high, np.mean(middle, axis=0)
