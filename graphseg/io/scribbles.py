"""Turn strokes painted in an image editor into numbered marks.

The rule: the background is the first of these whose removal leaves only plain colours: the
transparent pixels, the image's own pixels, the commonest colour, the gray pixels. Each plain colour
that is left is a class, and the blends at the edges of strokes stay unmarked.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .colors import as_indices, as_rgb, decode, encode, is_colored, shows_nothing
from .stored import Stored

MAX_BRUSHES = 64

# Colours nearer than this, in 8-bit RGB, are one brush.
_TOLERANCE = 48.0
# Editors decode and round a picture a little differently.
_ROUNDING = 8
_LEAST_STROKE = 8
_ENOUGH_PIXELS = 2**18
# A picture has more shades than this, side by side, in blocks wider than a stroke's soft edge.
_MANY_SHADES, _BLOCK = 12, 8
# How editors turn red, green and blue into gray.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def unreadable(name: str, cause: str) -> InputError:
    """Give the error for scribbles that cannot be read with certainty."""
    return InputError(
        f"{name} {cause}. Paint the strokes on a transparent layer of their own, and save that "
        "layer as a PNG."
    )


def has_soft_edges(values: NDArray[Any]) -> bool:
    """Tell whether flat regions are joined by ramps, as after interpolation or antialiasing."""
    step = 1 + values.size // _ENOUGH_PIXELS
    for lines in (values, values.swapaxes(-1, -2)) if values.ndim > 1 else ():
        rows = np.ascontiguousarray(lines[..., ::step, :])
        changes = rows[..., 1:] != rows[..., :-1]
        thin = np.flatnonzero(changes[..., 1:] & changes[..., :-1])
        count = np.count_nonzero(changes)
        if len(thin) <= 0.2 * count or count > changes.size / 2:
            continue
        places = np.unravel_index(thin, changes[..., 1:].shape)
        left, own, right = rows[..., :-2][places], rows[..., 1:-1][places], rows[..., 2:][places]
        on_ramp = (left < own) == (own < right)  # By chance, a third of thin regions are.
        # Weighted by height, so that the faint ringing of a cubic filter counts for little.
        heights = np.abs(own - left.astype(float)) + np.abs(own - right.astype(float))
        are_ramps = len(thin) > 30 and np.average(on_ramp, weights=heights) > 0.65
        if are_ramps and len(np.unique(own[on_ramp])) > 2:
            return True
    return False


def is_painted(samples: NDArray[Any], stored: Stored, name: str) -> bool:
    """Tell a painting from a file whose values are the marks, on a background of 0."""
    values, palette = as_indices(samples), stored.palette
    if "S" in stored.axes and is_colored(samples[..., : samples.shape[-1] - stored.alpha]):
        return True
    if values.dtype not in (np.uint8, np.uint16):
        return False
    shades = (
        values
        if palette is None
        else (palette[:, :3] @ _LUMA * palette[:, 3]).astype(np.uint16)[values]
    )
    if _shows_picture(values) or has_soft_edges(shades):
        return True
    if stored.alpha and (samples[..., -1] == 0).any():
        return bool(((values == 0) & (samples[..., -1] > 0)).any())  # Black paint is not 0.
    counts = np.bincount(values.ravel())
    paper = int(counts.argmax())
    if palette is not None and paper and counts[0] and shows_nothing(palette)[paper]:
        return True
    light = (
        palette[paper, :3].mean() / 255
        if palette is not None
        else paper / np.iinfo(values.dtype).max
    )
    return paper != 0 and light > 0.75 and _is_paper(values, paper, name)


def _is_paper(values: NDArray[Any], light: int, name: str) -> bool:
    """Paper is what lies between the strokes, so that nearly every boundary is one of its own."""
    boundaries, of_zero, of_light = (
        sum(np.count_nonzero(np.diff(array, axis=axis)) for axis in range(values.ndim))
        for array in (values, values == 0, values == light)
    )
    ink = values != light
    if not ink.any() or _cores(values)[ink].mean() < 0.75:  # Thin lines are strokes.
        return True
    between = [count > 0.9 * boundaries for count in (of_zero, of_light)]
    if sum(between) != 1 or np.ptp(values[ink]) == 0:
        raise unreadable(name, f"is largely white, which may be the paper or the class {light}")
    return bool(between[1])


def brush_strokes(
    samples: NDArray[Any], stored: Stored, under: Image | None, name: str
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Give marks from 1, and the colour of each value from 0."""
    colors, opacity = _color_and_opacity(samples, stored)
    codes = encode(colors)
    for painted, paper in _possible_paint(colors, codes, opacity, under, name):
        if painted.any() and not _shows_picture(codes, painted):
            marks, brushes = _number_colors(codes, painted, paper)
            if 0 < len(brushes) <= MAX_BRUSHES:
                return marks, np.array([(0, 0, 0), *brushes], np.uint8)
    if not _shows_picture(codes):
        raise unreadable(name, "holds no strokes in a few plain colours")
    if is_colored(colors):
        raise unreadable(name, "shows a picture whose colours cannot be told from strokes")
    raise unreadable(name, "shows a gray picture, from which gray strokes cannot be told")


def _color_and_opacity(samples: NDArray[Any], stored: Stored) -> tuple[NDArray[Any], Any]:
    if stored.palette is not None:
        return stored.palette[as_indices(samples), :3], stored.palette[as_indices(samples), 3]
    if samples.dtype != np.uint8:
        samples = np.round(samples * (255 / (samples.max() or 1))).astype(np.uint8)
    colors, opacity = (samples[..., :-1], samples[..., -1]) if stored.alpha else (samples, 255)
    return np.broadcast_to(as_rgb(colors, stored)[..., :3], (*samples.shape[:-1], 3)), opacity


def _possible_paint(
    colors: NDArray[Any], codes: NDArray[Any], opacity: Any, under: Image | None, name: str
) -> Iterator[tuple[NDArray[np.bool_], NDArray[Any] | None]]:
    """Give what each background in turn would leave, and its colour if it is plain paper."""
    if np.min(opacity) < np.max(opacity) / 2:
        yield opacity >= np.max(opacity) / 2, None
    used, counts = np.unique(codes, return_counts=True)
    paper = decode(used)[counts.argmax()]
    distances = np.linalg.norm(decode(used) - paper, axis=1)
    if under is not None and under.data.dtype == np.uint8 and under.n_channels in (1, 3):
        change = np.abs(colors.astype(np.int16) - under.data.reshape(*under.shape, -1)).max(axis=-1)
        blank = counts[distances <= 2 * _ROUNDING].sum()
        if np.count_nonzero(change <= _ROUNDING) > max(codes.size / 2, blank):
            yield change > _TOLERANCE / 2, None
    chroma = reduce(np.maximum, colors.T).T - reduce(np.minimum, colors.T).T
    gray = chroma <= _ROUNDING
    if not _shows_picture(codes, gray):
        yield np.isin(codes, used[distances > _TOLERANCE]), paper
    elif (chroma > _TOLERANCE).any():
        if _has_gray_paint(colors[..., 0], gray, under):
            raise unreadable(name, "has black, white or gray strokes, which may be its picture's")
        yield chroma > _TOLERANCE, None


def _number_colors(
    codes: NDArray[Any], painted: NDArray[np.bool_], paper: NDArray[Any] | None
) -> tuple[NDArray[np.uint8], list[tuple[float, ...]]]:
    """Number the colours that were chosen, and leave out the blends at the strokes' edges."""
    from scipy.ndimage import maximum_filter

    used, which, counts = np.unique(codes[painted], return_inverse=True, return_counts=True)
    shades, solid, marks = decode(used), _in_flat_square(codes), np.zeros(codes.shape, np.uint8)
    # Where a stroke is too thin to be solid, its own colour is the farthest from the paper.
    strength = counts if paper is None else np.linalg.norm(shades - paper, axis=1)
    if paper is not None:
        level = np.zeros(codes.shape, np.float32)
        level[painted] = strength[which]
        rise = maximum_filter(level, 3, axes=(-2, -1)) - level
        # A pencil line is solid too, since it has nothing but paper beside it; a slope never is.
        high, low = (np.where(codes == encode(paper), 0, 2**24 + sign * codes) for sign in (1, -1))
        is_pencil = maximum_filter(high, 3) + maximum_filter(low, 3) == 2**25
        on_edge, solid = ~solid & (rise > _TOLERANCE), (solid & (rise == 0)) | is_pencil
    is_solid = np.bincount(which, solid[painted]) >= np.minimum(counts, _LEAST_STROKE).clip(4)
    order = np.lexsort((-np.where(is_solid, counts, strength), ~is_solid))
    brushes = _find_brushes(shades[order], counts[order], is_solid[order], paper)
    if 0 < len(brushes) <= MAX_BRUSHES:
        distances = np.stack([np.linalg.norm(shades - brush, axis=1) for brush in brushes], axis=1)
        nearest = (1 + distances.argmin(axis=1)) * (distances.min(axis=1) < _TOLERANCE)
        marks[painted] = nearest[which]
    if paper is not None:  # A strong stroke fades through the colour of a weaker brush of its hue.
        marks[on_edge] = 0
    return marks, brushes


def _find_brushes(
    shades: NDArray[Any], counts: NDArray[Any], solid: NDArray[np.bool_], paper: Any
) -> list[tuple[float, ...]]:
    """Take each colour in turn as a brush, unless earlier ones and the paper explain it."""
    unexplained = np.ones(len(shades), bool)
    brushes: list[NDArray[Any]] = []
    # Without plain paper, a soft edge may be of any colour, but there is little of each.
    least = counts.sum() * (0.05 if paper is None and solid.any() else 0.002)
    while unexplained.any() and len(brushes) <= MAX_BRUSHES:
        first = unexplained.argmax()
        brush = shades[first]
        near = unexplained & (np.linalg.norm(shades - brush, axis=1) < _TOLERANCE)
        unexplained &= ~near
        if solid[first] or counts[near].sum() >= least:
            for other in brushes if paper is None else [paper, *brushes]:
                step = other - brush
                share = np.clip((shades - brush) @ step / (step @ step), 0, 1)
                to_blend = np.linalg.norm(shades - brush - share[:, None] * step, axis=1)
                unexplained &= solid | (to_blend > _TOLERANCE)
            brushes.append(brush)
    return sorted(tuple(brush) for brush in brushes)


def _in_flat_square(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the pixels that belong to a square of 2×2 in one colour."""
    beside = codes == np.roll(codes, 1, -1)
    square = beside & np.roll(beside, 1, -2) & (codes == np.roll(codes, 1, -2))
    square |= np.roll(square, -1, -1)
    return square | np.roll(square, -1, -2)


def _cores(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the pixels whose neighbours in the plane all have their colour."""
    same = np.ones(codes.shape, bool)
    for axis in range(max(codes.ndim - 2, 0), codes.ndim):
        same &= (codes == np.roll(codes, 1, axis)) & (codes == np.roll(codes, -1, axis))
    return same


def _shows_picture(codes: NDArray[Any], within: Any = True) -> bool:
    """Tell whether there are whole blocks of many shades, which neither strokes nor labels fill."""
    if codes.ndim < 2:
        return False
    *planes, height, width = codes.shape
    rows, columns = height // _BLOCK, width // _BLOCK
    shape = (*planes, rows, _BLOCK, columns, _BLOCK)
    crop = np.s_[..., : rows * _BLOCK, : columns * _BLOCK]
    varying = (~_cores(codes) & within)[crop].reshape(shape)
    busy = varying.sum(axis=-3, dtype=np.uint8).sum(axis=-1) > 0.9 * _BLOCK**2
    blocks = np.sort(codes[crop].reshape(shape).swapaxes(-3, -2)[busy].reshape(-1, _BLOCK**2))
    shaded = np.count_nonzero(np.count_nonzero(np.diff(blocks), axis=1) >= 4)
    return bool(shaded > max(2, 0.005 * busy.size) and len(np.unique(blocks)) >= _MANY_SHADES)


def _has_gray_paint(levels: NDArray[Any], gray: NDArray[np.bool_], under: Image | None) -> bool:
    """An export's gray is a monotone function of the image's brightness, or of one channel."""
    if under is None:  # Then any flat patch may be paint, unless it is what an export clips.
        flat = np.bincount(levels[gray & _cores(levels)], minlength=256)
        mostly = flat > np.bincount(levels[gray], minlength=256) / 4
        return bool((mostly & (flat >= _LEAST_STROKE))[1:-1].any())
    places = np.flatnonzero(gray if under.mask is None else gray & under.mask)
    places = np.random.default_rng(0).choice(places, min(len(places), 2**18), replace=False)
    values = under.data.reshape(-1, under.n_channels)[places].astype(np.float32)
    outliers = []
    for guide in [values.mean(axis=1), *values.T, *([values @ _LUMA] if under.rgb else [])]:
        outliers.append(_off_monotone(levels.flat[places].astype(np.int64), guide))
    fewest = min(outliers, key=len)
    return bool(np.bincount(fewest, minlength=1).max() >= max(_LEAST_STROKE, 0.1 * len(fewest)))


def _off_monotone(levels: NDArray[np.int64], guide: NDArray[Any]) -> NDArray[np.int64]:
    """Give the levels that no monotone function of the guide explains."""
    from scipy.ndimage import median_filter

    order = np.argsort(guide, kind="stable")
    levels, guide = levels[order], guide[order]
    # A running median leaves whatever only rises, or only falls, as it is.
    curve = median_filter(levels, 63, mode="nearest")
    # One value of the guide may straddle a step of a coarse palette.
    before = curve.take(guide.searchsorted(guide, "left") - 1, mode="clip")
    after = curve.take(guide.searchsorted(guide, "right"), mode="clip")
    low, _, high = np.sort([before, curve, after], axis=0)
    return levels[np.abs(levels - levels.clip(low, high)) > 2 * _ROUNDING]
