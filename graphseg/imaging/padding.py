"""Pixels that are not data: frames, the padding around a field of view, and no-data values.

What a file declares to be no data is in the image's mask already. This finds what it does not
declare. A background that was clipped or cleared around objects is data, and stays.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image, bounding_box
from .mosaic import Mosaic
from .statistics import subsample

Mask: TypeAlias = NDArray[np.bool_]
# The least and the greatest value in each channel, as (2, C).
Band: TypeAlias = NDArray[np.float64]

_MOST_LAYERS = 4
# Marks only graze the padding if no more than this share of either lies in the other.
_GRAZING = 0.01
# Noisy padding lies within this many deviations of its mean.
_BAND_DEVIATIONS = 6
# In pixels: the run at a corner that shows the padding's value, the least width of a framed
# picture, and that of a round field of view, below which it may be one object that was cut out.
_RUN, _NARROWEST_PICTURE, _NARROWEST_FIELD = 8, 16, 64
# No measurement is this large. The largest float32 and NetCDF's fill value are.
_HUGE = 1e30


@dataclass(frozen=True, eq=False)
class Padding:
    """Where an image is padded, in a form that can be applied to any part of it.

    A pixel is padding if it is ``outside`` and its value lies in one of the ``bands``.

    Attributes
    ----------
    bands : (L, 2, C) ndarray
        The least and the greatest value of each layer of padding.
    outside : ndarray of bool
        Where padding may be, at every ``step``-th pixel along each axis.
    step : tuple of int
    """

    bands: NDArray[np.float64]
    outside: Mask
    step: tuple[int, ...]

    @classmethod
    def of(
        cls, image: Image, keep: Mask | None = None, step: Sequence[int] | None = None
    ) -> Self | None:
        """Find an image's padding, if it has any.

        Parameters
        ----------
        image : Image
        keep : ndarray of bool, optional
            Pixels that the user has marked or labelled. They are data, and so is all of the
            padding unless they only graze it.
        step : sequence of int, optional
            Says that ``image`` holds only every so many pixels of a larger one.
        """
        _ = image.white  # It refuses NaN.
        data = image.data.reshape(*image.shape, -1)
        inside = np.ones(image.shape, bool) if image.mask is None else image.mask
        if not inside.any():
            return None
        bands, field = _montage(data, inside, Mosaic.of(image)) or _field_of_view(data, inside)
        if gutters := _gutters(data, field):
            bands, field = [*bands, gutters[0]], gutters[1]
        for band in _no_data_values(data, field):
            bands, field = [*bands, band], field & ~_within(data, band)
        outside = inside & ~field
        if not bands or (keep is not None and _is_marked(outside, keep)):
            return None
        strides = tuple(step or (1,) * image.ndim)
        if max(strides) > 1:
            from scipy.ndimage import maximum_filter

            outside = maximum_filter(outside, [3 if stride > 1 else 1 for stride in strides])
        return cls(np.array(bands), outside if keep is None else outside & ~keep, strides)

    def masked(self, part: Image, origin: Sequence[int] | None = None) -> Image:
        """Give the image, or its part that begins at ``origin``, with the padding masked out."""
        axes = zip(origin or (0,) * part.ndim, part.shape, self.step, strict=True)
        outside = self.outside
        for axis, (start, size, step) in enumerate(axes):
            outside = outside.take(np.arange(start, start + size) // step, axis, mode="clip")
        data = part.data.reshape(*part.shape, -1)
        inside = ~(outside & np.any([_within(data, band) for band in self.bands], axis=0))
        return replace(part, mask=inside if part.mask is None else inside & part.mask)


def without_padding(image: Image, keep: Mask | None = None) -> Image:
    """Give an image whose mask leaves out its `Padding`; the same image if it has none.

    Examples
    --------
    >>> picture = np.random.default_rng(0).integers(1, 255, (20, 30))
    >>> int(without_padding(Image(np.pad(picture, 5))).mask.sum())
    600
    """
    padding = Padding.of(image, keep)
    return padding.masked(image) if padding else image


def _is_marked(outside: Mask, keep: Mask) -> bool:
    both = np.count_nonzero(outside & keep)
    return bool(both > _GRAZING * min(np.count_nonzero(outside), np.count_nonzero(keep)))


def _montage(data: NDArray[Any], inside: Mask, mosaic: Mosaic) -> tuple[list[Band], Mask] | None:
    """Do as `_field_of_view` in each field of a mosaic, if all are padded, and mostly picture."""
    if max(mosaic.counts) == 1:
        return None
    bands: list[Band] = []
    pictures = inside.copy()
    for box in mosaic.fields:
        own, picture = _field_of_view(data[box], inside[box]) if inside[box].any() else ([], inside)
        if not own or picture.mean() < 0.5:
            return None
        bands, pictures[box] = bands + own, picture
    return list(np.unique(bands, axis=0)), pictures


def _gutters(data: NDArray[Any], inside: Mask) -> tuple[Band, Mask] | None:
    """Give the value of the gutters between equal pictures in a grid, and those pictures."""
    if inside.ndim != 2 or min(inside.shape) < _NARROWEST_PICTURE:
        return None
    box = bounding_box(inside)
    pixels, lines = data[box], []
    for plane in pixels, pixels.swapaxes(0, 1):
        # Few lines of a picture pass the first test, which is quick.
        even = plane[(plane[:, :: 1 + plane.shape[1] // 8] == plane[:, :1]).all(axis=(1, 2))]
        lines += list(even[(even == even[:, :1]).all(axis=(1, 2)), 0])
    if len(np.unique(lines, axis=0)) != 1:
        return None
    band = np.array(lines[:1] * 2, float)
    content = inside[box] & ~_within(pixels, band)
    rows, columns = (_runs(np.asarray(content.any(axis=axis))) for axis in (1, 0))
    pictures = [cell for cell in product(rows, columns) if content[cell].any()]
    shapes = np.array([content[cell].shape for cell in pictures])
    is_grid = len(pictures) > 1 and np.ptp(shapes, axis=0).max() <= 1 and content.mean() > 0.5
    if not is_grid or shapes.min() < _NARROWEST_PICTURE:
        return None
    field = np.zeros_like(inside)
    for cell in pictures:
        # Objects on a cleared background do not fill a rectangle out to its corners.
        if min(content[cell].take([0, -1], axis).mean() for axis in (0, 1)) < 0.9:
            return None
        field[box][cell] = inside[box][cell]
    spread, noise = _spread_and_noise(data, field)
    return (band, field) if _is_measured(data, field) and spread > 2**0.5 * noise else None


def _runs(line: Mask) -> list[slice]:
    ends = np.flatnonzero(np.diff(line, prepend=False, append=False))
    return list(map(slice, ends[::2], ends[1::2]))


def _field_of_view(data: NDArray[Any], inside: Mask) -> tuple[list[Band], Mask]:
    """Give the values of the padding around a picture, and that picture."""
    bands, field = _layers(data, inside) if inside.ndim > 1 else ([], inside)
    if inside.ndim == 2 and (disc := _field_stop(data, field)) is not None:
        return [np.outer([-np.inf, np.inf], np.ones(data.shape[-1]))], field & disc
    return bands, field


def _layers(data: NDArray[Any], inside: Mask) -> tuple[list[Band], Mask]:
    """Peel layers of padding, and keep those down to the last that has a measurement within."""
    bands: list[Band] = []
    found, field = (bands, inside), inside
    while len(bands) < _MOST_LAYERS:
        box = bounding_box(field)
        layer = next(_outer_layers(data[box], field[box]), None)
        if layer is None:
            break
        bands, field = [*bands, layer[0]], field.copy()
        field[box] &= layer[1]
        if _is_measured(data[box], field[box]):
            found = bands, field
    return found


def _outer_layers(data: NDArray[Any], inside: Mask) -> Iterator[tuple[Band, Mask]]:
    """Give each band of values that surrounds a field, and that field."""
    for band in _corner_bands(data, inside):
        content = inside & ~_within(data, band)
        if not content.any():
            continue
        # Shape alone does not tell a disc or a noisy border from an object on its background:
        # a field of view also shows something, and has far more noise than its padding.
        spread, noise = _spread_and_noise(data, content)
        own_noise = np.max(band[1] - band[0]) / (2 * _BAND_DEVIATIONS)
        is_view = spread > 2**0.5 * noise and noise >= 4 * own_noise
        field = _convex_field(content) if is_view else None
        if field is None and (is_view or not own_noise):
            field = _framed_field(content)
        if field is not None:
            yield band, field


def _corner_bands(data: NDArray[Any], inside: Mask) -> Iterator[Band]:
    """Give the values at the corners that are constant, or far from most of the image's."""
    seen, noisy = set(), []
    for corner, axis in product(product((0, -1), repeat=inside.ndim), range(inside.ndim)):
        along = slice(None, _RUN) if corner[axis] == 0 else slice(-_RUN, None)
        at = (*corner[:axis], along, *corner[axis + 1 :])
        run = data[at].astype(np.float64)
        if len(run) < _RUN or not inside[at].all():
            continue
        if np.ptp(run, axis=0).any():
            noisy.append(run)
        elif (value := run[0].tobytes()) not in seen:
            seen.add(value)
            yield run[:2]
    if noisy and not seen:
        values = np.concatenate(noisy)
        band = values.mean(axis=0) + _BAND_DEVIATIONS * np.outer([-1, 1], _deviation(values))
        some = data[np.unravel_index(subsample(np.flatnonzero(inside), 4096), inside.shape)]
        rest = some[~_within(some, band)].mean(axis=1, dtype=float)
        if len(rest) > len(some) / 4:
            low, high = np.percentile(rest, [5, 95])
            if max(low - band[1].mean(), band[0].mean() - high) > 2 * (high - low):
                yield band


def _framed_field(content: Mask) -> Mask | None:
    """Give the box around the content, if that mostly fills each side where a frame meets it."""
    box = bounding_box(content)
    picture, sides = content[box], []
    for axis, (side, size) in enumerate(zip(box, content.shape, strict=True)):
        sides += [picture.take(0, axis)] if side.start > 0 else []
        sides += [picture.take(-1, axis)] if side.stop < size else []
    wide = sorted(picture.shape)[-2] >= _NARROWEST_PICTURE
    if not (sides and wide and min(side.mean() for side in sides) > 0.5):
        return None
    field = np.zeros_like(content)
    field[box] = True
    return field


def _convex_field(content: Mask) -> Mask | None:
    """Give a large disc or turned rectangle that the content fills; in a volume, a cylinder."""
    box = bounding_box(content)
    for plane in combinations(range(content.ndim), 2):
        others = tuple(axis for axis in range(content.ndim) if axis not in plane)
        outline = _orthogonal_hull(np.asarray(content[box].any(axis=others)))
        least = max(_NARROWEST_FIELD, min(content.shape[axis] for axis in plane) * 0.75)
        if min(outline.shape) < least or outline.mean() > 0.98 or not _is_convex(outline):
            continue
        field = np.zeros_like(content)
        field[box] = np.expand_dims(outline, others)
        if np.count_nonzero(content) > 0.8 * np.count_nonzero(field):
            return field
    return None


def _field_stop(data: NDArray[Any], inside: Mask) -> Mask | None:
    """Give the disc of a camera's field stop, whose surround is dark but of no one value.

    It is a circle to within a percent, spans most of the image, and shows something.
    """
    box = bounding_box(inside)
    pixels, within = data[box], inside[box]
    if (side := min(within.shape)) < _NARROWEST_FIELD or not within.all():
        return None
    ends = np.r_[: side // 16, -(side // 16) : 0]
    dark = np.percentile(pixels[np.ix_(ends, ends)].max(axis=-1), 90, method="lower")
    some = pixels[:: side // 32, :: side // 32].max(axis=-1).astype(float)
    if not 0 <= dark < (level := np.median(some) / 4):
        return None
    content = np.any([plane > level for plane in np.moveaxis(pixels, -1, 0)], axis=0)
    y, x = np.hstack([_row_ends(content), _row_ends(content.T)[::-1]])
    near = np.ones(len(x), bool)
    for tolerance in 0.1, 0.03, 0.01, 0.01:  # Kåsa's circle fit, without a notch or any lettering.
        terms = np.column_stack([2 * y, 2 * x, np.ones(len(x))])
        row, column, rest = np.linalg.lstsq(terms[near], (y**2 + x**2)[near], rcond=None)[0]
        radius = np.sqrt(max(rest + row**2 + column**2, 0))
        near = abs(np.hypot(y - row, x - column) - radius) < max(tolerance * radius, 1)
    if radius < 0.42 * side or near.sum() < max(0.85 * len(near), side):
        return None
    # Rounded, so that a stray pixel leaves the mask just as it is.
    row, column, radius = np.round(2 * np.array([row, column, radius])) / 2
    y, x = np.indices(content.shape, sparse=True)
    # The rim is blurred, and goes too.
    disc = np.hypot(y - row, x - column) < 0.99 * radius
    spread, noise = _spread_and_noise(pixels, disc)
    if content[disc].mean() < 0.9 or spread < 2**0.5 * noise:
        return None
    field = np.zeros_like(inside)
    field[box] = disc
    return field


def _row_ends(region: Mask) -> NDArray[np.intp]:
    """Give the ``(2, n)`` places at which the region begins or ends in a row, off the border."""
    rows, last = np.flatnonzero(region.any(axis=1)), region.shape[1] - 1
    ends = np.concatenate([region[rows].argmax(axis=1), last - region[rows, ::-1].argmax(axis=1)])
    return np.array([np.tile(rows, 2), ends])[:, (ends > 0) & (ends < last)]


def _orthogonal_hull(region: Mask) -> Mask:
    """Give the pixels that have some of the region on both sides, along both axes."""
    hull = np.ones_like(region)
    for axis in range(2):
        hull &= np.logical_or.accumulate(region, axis)
        hull &= np.flip(np.logical_or.accumulate(np.flip(region, axis), axis), axis)
    return hull


def _is_convex(region: Mask) -> bool:
    """Say whether a region leaves all four corners free, and is convex to within a pixel."""
    from scipy.spatial import ConvexHull

    rows = np.flatnonzero(region.any(axis=1))
    if len(rows) < len(region) or region[[0, 0, -1, -1], [0, -1, 0, -1]].any():
        return False
    ends = [region.argmax(axis=1), region.shape[1] - 1 - region[:, ::-1].argmax(axis=1)]
    points = np.column_stack([np.tile(rows, 2), np.concatenate(ends)])
    return bool(np.count_nonzero(region) >= ConvexHull(points, qhull_options="QJ").volume)


def _no_data_values(data: NDArray[Any], field: Mask) -> Iterator[Band]:
    """Give a value such as −9999 or 1e36 that fills some pixels, far beyond all the others."""
    if data.dtype.kind in "bu":
        return
    values = data[field]
    for value in (float(values.min()), float(values.max())):
        is_it = (values == value).all(axis=1) if value < 0 or value > _HUGE else np.False_
        if not is_it.any() or is_it.all():
            continue
        rest = values[~is_it]
        low, high = float(rest.min()), float(np.percentile(subsample(rest), 99))
        band = np.full((2, data.shape[-1]), value)
        far = abs(value) > max(_HUGE, 1000 * abs(high)) or low - value > 2 * (high - low)
        if far and _is_measured(data, field & ~_within(data, band)):
            yield band


def _within(data: NDArray[Any], band: Band) -> Mask:
    """Mark the ``(..., C)`` values that lie in a band."""
    found = np.ones(data.shape[:-1], bool)
    for plane, low, high in zip(np.moveaxis(data, -1, 0), *band, strict=True):
        found &= plane == plane.dtype.type(low) if low == high else (plane >= low) & (plane <= high)
    return found


def _neighbours(data: NDArray[Any], field: Mask) -> Iterator[NDArray[np.float64]]:
    """Give for each axis some ``(2, n)`` pairs of neighbouring values in the field."""
    first = np.array(np.unravel_index(subsample(np.flatnonzero(field), 4096), field.shape))
    for axis, size in enumerate(field.shape):
        second = first.copy()
        second[axis] = np.minimum(second[axis] + 1, size - 1)
        both = field[*second] & (second[axis] > first[axis])
        if both.any():
            yield np.array([data[*at[:, both]].mean(axis=1, dtype=float) for at in (first, second)])


def _is_measured(data: NDArray[Any], field: Mask) -> bool:
    """Tell a measurement from a drawing or a label image, whose flat areas are all data."""
    pairs = _neighbours(data, field)
    varied = [np.mean(pair[0] != pair[1]) > 0.2 and len(np.unique(pair)) > 4 for pair in pairs]
    return sum(varied) >= min(field.ndim, 2)


def _spread_and_noise(data: NDArray[Any], field: Mask) -> tuple[float, float]:
    """Give the deviation of the field's values, and that of their noise."""
    pairs = np.hstack([np.zeros((2, 0)), *_neighbours(data, field)])
    if not pairs.size:
        return 0.0, 0.0
    # For Gaussian noise, the median difference of two values is about its deviation.
    return _deviation(pairs.ravel()).item(), float(np.median(abs(pairs[0] - pairs[1])))


def _deviation(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the standard deviation along the first axis, of values whose squares may overflow."""
    unit = abs(values).max() or 1.0
    return unit * np.std(values / unit, axis=0)
