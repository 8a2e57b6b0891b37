"""Measure each class of a segmentation, or each of its connected regions."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array
from ..core.image import Image, ImageLike, as_image
from ..core.labels import ranks
from ..core.parallel import chunks, each
from ..imaging.normalisation import winsorised
from ..imaging.statistics import MAD_TO_DEVIATION
from .measuring import channel_suffixes, histogram, measure_objects, order_statistics

if TYPE_CHECKING:
    import pandas as pd

_STAINS = ("_hematoxylin", "_eosin", "_dab")
# Black would have an infinite density.
_LEAST_LIGHT = 1e-3
_CHUNK_PIXELS = 2**14


def class_table(
    labels: ArrayLike,
    image: ImageLike,
    *,
    classes: Iterable[int] | None = None,
    regions: bool = False,
) -> "pd.DataFrame":
    """Give a table with a row for each class, or for each connected region.

    Parameters
    ----------
    labels : array_like of int
        Each pixel's class.
    image : Image or array_like
        Gives the intensities, in its own units; and the spacing and mask, if it has them.
    classes : iterable of int, optional
        The classes to measure; by default all in ``labels`` but 0. One without pixels has a row
        too, with a size of 0 and its other cells empty.
    regions : bool, optional
        Whether each set of pixels of one class that share sides has a row of its own.

    Returns
    -------
    table : pandas.DataFrame
        ``class``; ``pixels`` and their ``share``; ``volume`` (``area`` in 2D) and ``centroid_z``,
        ``_y`` and ``_x`` in the unit of the spacing; the mean ``intensity`` and ``intensity_std``;
        their robust forms ``intensity_median`` and ``intensity_mad`` (scaled to a deviation); and
        the mean ``optical_density``, ``−log10`` of a value over white, which is the image's
        ``full_scale`` or else its brightest value that is no outlier. With several
        channels, each has these columns, ending in its name or number. An RGB image has
        ``optical_density_hematoxylin``, ``_eosin`` and ``_dab`` too. Regions have a ``region``
        number, and the other columns of `measure`.

    Examples
    --------
    >>> table = class_table([[1, 1, 2]], [[10, 10, 100]])
    >>> table[["class", "area", "intensity", "optical_density"]]
       class  area  intensity  optical_density
    0      1   2.0       10.0              1.0
    1      2   1.0      100.0              0.0
    """
    array = as_integer_array(labels, "The labels")
    checked = as_image(image, shape=array.shape)
    present = ranks(checked.inside(array))[0]
    wanted = present[present != 0] if classes is None else np.array([*classes])
    counted = as_image(
        checked, mask=None if np.isin(present, wanted).all() else np.isin(array, wanted)
    )
    rows = _regions(array, counted) if regions else array
    table = measure_objects(rows, counted, array if regions else None, None, None, in_full=regions)
    table.insert(2 + regions, "share", table["pixels"] / max(1, table["pixels"].sum()))
    white = checked.full_scale or winsorised(checked).white
    for name, column in _robust_columns(ranks(counted.inside(rows))[1], counted, white):
        table[name] = column
    if regions:
        return table.rename(columns={"label": "region"})
    outline = ["perimeter", "surface", "sphericity", "touches_border"]
    table = table.drop(columns=outline, errors="ignore").set_index("label").reindex(wanted)
    sizes = table.columns[:3]
    table[sizes] = table[sizes].fillna(0)
    return table.astype({"pixels": np.int64}).rename_axis("class").reset_index()


def _regions(labels: NDArray[np.integer], counted: Image) -> NDArray[np.integer]:
    from skimage.measure import label

    above_zero = labels.astype(np.int64) - int(labels.min()) + 1
    return label(above_zero * (True if counted.mask is None else counted.mask), connectivity=1)


def _robust_columns(
    rows: NDArray[np.integer], image: Image, white: float
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Give the medians and densities of pixels whose rows are numbered from 0."""
    values, pixels = image.inside(image.data.reshape(*image.shape, -1)), np.bincount(rows)
    densities = {}
    for suffix, channel in zip(channel_suffixes(image), values.T, strict=True):
        row, value, count = histogram(rows, channel)
        median = order_statistics(row, value, count, pixels)[2]
        yield f"intensity_median{suffix}", median
        deviation = order_statistics(row, abs(value - median[row]), count, pixels)[2]
        yield f"intensity_mad{suffix}", MAD_TO_DEVIATION * deviation
        densities[suffix] = np.bincount(row, count * np.log10(1 / _light(value, white)))
    if image.rgb:
        stains = (np.bincount(rows, stain) for stain in _stains(values, white))
        densities |= dict(zip(_STAINS, stains, strict=True))
    for suffix, total in densities.items():
        yield f"optical_density{suffix}", total / pixels


def _light(values: NDArray[Any], white: float) -> NDArray[Any]:
    return np.maximum(values / np.float64(white), _LEAST_LIGHT)


def _stains(colors: NDArray[Any], white: float) -> NDArray[np.float32]:
    """Give the ``(3, n)`` density of each stain."""
    from skimage.color import rgb2hed

    stains = np.empty((3, len(colors)), np.float32)

    def fill(at: slice) -> None:
        # scikit-image gives densities as shares of 6, that of a millionth of the light.
        stains[:, at] = 6 * rgb2hed(_light(colors[at], white).astype(np.float32)).T

    each(fill, chunks(len(colors), _CHUNK_PIXELS))
    return stains
