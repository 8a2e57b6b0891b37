"""What a camera or a program adds, and would outshine the nuclei: margins, hot pixels, scale bars.

Each is found once, as a value, by which any part of the image can then be cleaned on its own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.filters import filled_values, separable_filter
from ...imaging.statistics import subsample

# A margin's value is rare inside it. A common one is a background that was clipped.
_RARE = 0.02
# In pixels. Anything smaller inside a ragged margin may be one nucleus that was cut out.
_SMALLEST_FIELD, _SHORTEST_BAR, _CAPTION = 96**2, 12, 40


class Cleaned(NamedTuple):
    """An image's values with its artefacts filled in, and its mask less any margin."""

    values: NDArray[np.float32]
    mask: NDArray[np.bool_] | None


def find_artefacts(image: Image) -> tuple[Cleaned, float | None, float, float | None]:
    """Clean a whole image, and give the values that `without_artefacts` needs to do the same."""
    margin = margin_value(image)
    inner = _without_margin(image, margin)
    values = filled_values(inner)
    hot = _hot_level(values)
    values = _without_hot_pixels(values, hot)
    bar = _bar_value(values)
    return Cleaned(_without_bars(values, bar), inner.mask), margin, hot, bar


def without_artefacts(image: Image, margin: float | None, hot: float, bar: float | None) -> Cleaned:
    """Clean an image, or any part of one."""
    inner = _without_margin(image, margin)
    return Cleaned(_without_bars(_without_hot_pixels(filled_values(inner), hot), bar), inner.mask)


def margin_value(image: Image) -> float | None:
    """Give the one value with which a field of view was padded, if it was."""
    if image.mask is not None or image.ndim < 2:
        return None
    values = image.values
    sides = [np.moveaxis(values, axis, -2)[..., end, :] for axis in (-3, -2) for end in (0, -1)]
    lines = [side.reshape(-1, *side.shape[-2:])[end] for side in sides for end in (0, -1)]
    corners = [corner for line in lines for corner in (line[:8], line[-8:])]
    for value in sorted({float(corner[0, 0]) for corner in corners if not np.ptp(corner)}):
        field = ~_padding(values, value)
        if field.any() and _is_a_field(image, field, value):
            return value
    return None


def _padding(values: NDArray[np.float32], value: float) -> NDArray[np.bool_]:
    """Mark the pixels from which nothing but ``value`` leads straight out of the image."""
    plain = np.all(values == value, axis=-1)
    padding = np.zeros_like(plain)
    for axis in (-2, -1):
        for turn in (slice(None), slice(None, None, -1)):
            lines, marks = (np.moveaxis(array, axis, 0)[turn] for array in (plain, padding))
            marks |= np.logical_and.accumulate(lines)
    return padding


def _is_a_field(image: Image, field: NDArray[np.bool_], margin: float) -> bool:
    """Tell a field of view from nuclei whose background was clipped or cleared."""
    from scipy.ndimage import find_objects, label

    sample = subsample(image.values[field])
    if np.mean(sample == margin) >= _RARE or not np.ptp(sample):
        return False
    if field[find_objects(field.view(np.uint8))[0]].mean() > 1 - _RARE:
        return True
    areas = np.bincount(label(field.reshape(-1, *field.shape[-2:]).any(axis=0))[0].ravel())[1:]
    low, middle, high = np.percentile(sample, [2, 50, 98])
    mostly_background = image.rgb or high - middle > 1.5 * (middle - low)
    whole = areas.max() > max(_SMALLEST_FIELD, 0.95 * areas.sum())
    return bool(whole and (mostly_background or field.mean() > 0.6))


def _without_margin(image: Image, value: float | None) -> Image:
    if value is None:
        return image
    inside = ~_padding(image.values, value)
    mask = inside if image.mask is None else inside & image.mask
    return replace(image, mask=mask, full_scale=image.white)


def _hot_level(values: NDArray[np.float32]) -> float:
    """Give a value well above nearly all others."""
    middle, high = np.percentile(subsample(values), [50, 99.8])
    return float(high + 2 * (high - middle)) if high > middle else np.inf


def _without_hot_pixels(values: NDArray[np.float32], level: float) -> NDArray[np.float32]:
    """Lower each lone value above ``level`` to its brightest neighbour in the same plane."""
    if not values.max() > level:
        return values
    places = np.argwhere(values > level)
    around = np.full(len(places), -np.inf, np.float32)
    for axis in range(values.ndim - 1)[-2:]:
        for step in (-1, 1):
            near = places + step * (np.arange(values.ndim) == axis)
            exists = (near[:, axis] >= 0) & (near[:, axis] < values.shape[axis])
            around[exists] = np.maximum(around[exists], values[*near[exists].T])
    lone = np.isfinite(around) & (around < level) & (values[*places.T] > 2 * around)
    cooled = values.copy()
    cooled[*places[lone].T] = around[lone]
    return cooled


def _bar_value(values: NDArray[np.float32]) -> float | None:
    """Give the image's highest or lowest value, if a scale bar is drawn in it."""
    extremes = (float(values.max()), float(values.min())) if values.ndim > 2 else ()
    return next((value for value in extremes if _bars(values, value)), None)


def _bars(values: NDArray[np.float32], ink: float) -> list[tuple[slice, slice]]:
    """Give the box of each long, solid, level rectangle of this value, as seen from above."""
    inked = (values == ink).reshape(-1, *values.shape[-3:]).any(axis=0)
    if np.count_nonzero(inked) < 2 * _SHORTEST_BAR:
        return []
    from scipy.ndimage import find_objects, label

    in_one_channel = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    parts = label(np.moveaxis(inked, -1, 0), in_one_channel)[0]
    boxes, areas = find_objects(parts), np.bincount(parts.ravel())[1:]
    bars = []
    for number in np.flatnonzero(areas >= 2 * _SHORTEST_BAR):
        short, long = sorted(parts[boxes[number]].shape[1:])
        if long >= max(3 * short, _SHORTEST_BAR) and short > 1 and areas[number] == short * long:
            bars.append(boxes[number][1:])
    return bars


def _without_bars(values: NDArray[np.float32], ink: float | None) -> NDArray[np.float32]:
    """Paint over each bar, and its caption in the same ink, with the median around it."""
    bars = [] if ink is None else _bars(values, ink)
    if not bars:
        return values
    inked = np.any(values == ink, axis=-1)
    on_bars, near = np.zeros((2, *inked.shape[-2:]), bool)
    for box in bars:
        reach = max(side.stop - side.start for side in box) // 2 + _CAPTION
        on_bars[box] = True
        near[*(slice(max(side.start - reach, 0), side.stop + reach) for side in box)] = True
    # Where nuclei are saturated too, they cannot be told from letters.
    drawn = inked & on_bars if (inked & ~near).any() else inked
    # Two more pixels take in soft edges.
    rims = [np.ones(size, np.float32) for size in (1, 3, 3)[-inked.ndim :]]
    drawn = separable_filter(drawn, rims, maximum=True) > 0
    clean = values.copy()
    if (around := values[near & ~drawn]).size:
        clean[drawn] = np.median(around, axis=0)
    return clean
