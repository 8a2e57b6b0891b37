"""Turn strokes painted in an image editor into numbered marks."""

from functools import reduce
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .colors import decode, encode, is_colored
from .stored import Stored

MAX_BRUSHES = 64


def is_painted(samples: NDArray[Any], stored: Stored, name: str) -> bool:
    """Tell marks that are told apart by colour from marks whose values are the user's labels."""
    if stored.palette is not None:
        return _is_painted_with_palette(samples[..., 0], stored.palette, name)
    colors = samples[..., :-1] if stored.alpha else samples
    gray = colors[..., 0]
    if "S" in stored.axes and is_colored(colors):
        return True
    if shows_picture(gray) or (gray.dtype == np.uint8 and _has_soft_edges(gray)):
        return True
    # Grays are labels, unless black is one of the paints or white is the paper.
    if stored.alpha and (samples[..., -1] == 0).any():
        return bool(((gray == 0) & (samples[..., -1] > 0)).any())
    if gray.dtype not in (np.uint8, np.uint16):
        return False
    return is_on_white_paper(gray, np.iinfo(gray.dtype).max, name)


def _is_painted_with_palette(indices: NDArray[Any], palette: NDArray[np.uint8], name: str) -> bool:
    # An editor orders a palette as it likes, so index 0 need not be the unmarked one.
    counts = np.bincount(indices.ravel(), minlength=len(palette))
    commonest = int(counts.argmax())
    *color, opacity = palette[commonest]
    blank = opacity == 0 or (counts[0] > 0 and set(color) in ({0}, {255}))
    soft = np.isin(palette[counts > 0, 3], (0, 255), invert=True).any()
    if soft or (commonest != 0 and blank) or _has_soft_edges(indices) or shows_picture(indices):
        return True
    return commonest != 0 and set(color) == {255} and is_on_white_paper(indices, commonest, name)


def _has_soft_edges(indices: NDArray[Any]) -> bool:
    """Tell whether, on mostly bare paper, many values lie side by side within the strokes."""
    if not has_many_shades(indices):
        return False
    counts = np.bincount(indices.ravel())
    left, right = indices[..., 1:], indices[..., :-1]
    inked = (left != counts.argmax()) & (right != counts.argmax())
    mixed = np.count_nonzero(inked & (left != right)) > 0.1 * np.count_nonzero(inked)
    return bool(mixed and counts.max() > indices.size / 2)


def brush_strokes(
    samples: NDArray[Any], stored: Stored, under: Image | None, name: str
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Give marks from 1, and the colour of each value from 0. Soft edges stay unmarked."""
    colors, opacity = _color_and_opacity(samples, stored)
    codes, paper = encode(colors), None
    if np.min(opacity) < np.max(opacity) / 2:
        painted = opacity >= np.max(opacity) / 2
    elif shows_picture(codes) or changes_to(under, colors) is not None:
        painted = paint_over_picture(colors, under, name)
    else:
        painted, paper = find_paper(codes)
    used, which, counts = np.unique(codes[painted], return_inverse=True, return_counts=True)
    shades, middles = decode(used), cores(codes)
    if paper is not None:
        middles |= _crests(colors, painted, paper)
    brushes = _find_brushes(shades, counts, np.isin(used, codes[middles & painted]), paper)
    if not 0 < len(brushes) <= MAX_BRUSHES or shows_picture(codes, painted):
        raise unreadable(name, "holds no strokes in a few plain colours")
    distances = np.stack([np.linalg.norm(shades - brush, axis=1) for brush in brushes], axis=1)
    marks = np.zeros(codes.shape, np.uint8)
    marks[painted] = ((1 + distances.argmin(axis=1)) * (distances.min(axis=1) < TOLERANCE))[which]
    if paper is not None:
        _unmark_fringes(marks, np.array(brushes), paper, middles)
    return marks, np.array([(0, 0, 0), *brushes], np.uint8)


def _color_and_opacity(samples: NDArray[Any], stored: Stored) -> tuple[NDArray[Any], Any]:
    if stored.palette is not None:
        return stored.palette[samples[..., 0], :3], stored.palette[samples[..., 0], 3]
    if samples.dtype != np.uint8:
        samples = np.round(samples * (255 / (samples.max() or 1))).astype(np.uint8)
    colors, opacity = (samples[..., :-1], samples[..., -1]) if stored.alpha else (samples, 255)
    return np.broadcast_to(colors[..., :3], (*samples.shape[:-1], 3)), opacity


def _crests(colors: NDArray[Any], painted: NDArray[np.bool_], paper: Any) -> NDArray[np.bool_]:
    """Find squares of 2×2 pixels in their stroke's strongest colour, for strokes with no core."""
    from scipy.ndimage import label

    strokes, count = label(painted, np.ones((3,) * painted.ndim))
    strokes, strength = strokes[painted], np.linalg.norm(colors[painted] - paper, axis=-1)
    strongest, crest = np.zeros(count + 1), painted.copy()
    np.maximum.at(strongest, strokes, strength)
    crest[painted] = strength == strongest[strokes]
    for axis in (-2, -1):
        crest &= np.roll(crest, 1, axis)
    return crest


def _unmark_fringes(
    marks: NDArray[np.uint8], brushes: NDArray[Any], paper: Any, middles: NDArray[np.bool_]
) -> None:
    """A strong stroke fades to the paper through the colour of a weaker brush of its hue."""
    from scipy.ndimage import maximum_filter

    for weak, strong in permutations(range(len(brushes)), 2):
        if _distance_to_blends(brushes[[weak]], brushes[strong], paper)[0] < TOLERANCE:
            beside = maximum_filter(marks == strong + 1, 3, axes=(-2, -1))
            own = maximum_filter(middles & (marks == weak + 1), 3, axes=(-2, -1))
            marks[beside & ~own & (marks == weak + 1)] = 0


def _find_brushes(
    shades: NDArray[Any], counts: NDArray[Any], solid: NDArray[np.bool_], paper: Any
) -> list[tuple[float, ...]]:
    """Pick the colours that were chosen, from among the blends at the strokes' edges."""
    # Where a stroke is too thin to have a core, its own colour is the farthest from the paper.
    strength = counts if paper is None else np.linalg.norm(shades - paper, axis=1)
    order = np.lexsort((-np.where(solid, counts, strength), ~solid))
    shades, counts, solid = shades[order], counts[order], solid[order]
    unexplained = np.ones(len(shades), bool)
    brushes: list[NDArray[Any]] = []
    while unexplained.any() and len(brushes) <= MAX_BRUSHES:
        first = unexplained.argmax()
        brush = shades[first]
        near = unexplained & (np.linalg.norm(shades - brush, axis=1) < TOLERANCE)
        unexplained &= ~near
        # Without plain paper, a soft edge may be of any colour, but there is little of each.
        least = 0.05 if paper is None and solid.any() else 0.002
        if not solid[first] and counts[near].sum() < least * counts.sum():
            continue
        for other in brushes if paper is None else [paper, *brushes]:
            unexplained &= solid | (_distance_to_blends(shades, brush, other) > TOLERANCE)
        brushes.append(brush)
    return sorted(tuple(brush) for brush in brushes)


def _distance_to_blends(shades: NDArray[Any], one: Any, other: Any) -> NDArray[np.float64]:
    step = other - one
    share = np.clip((shades - one) @ step / (step @ step), 0, 1)
    return np.linalg.norm(shades - one - share[:, None] * step, axis=1)


# Colours nearer than this, in 8-bit RGB, are one brush.
TOLERANCE = 48.0

# Editors decode and round a picture a little differently.
_ROUNDING = 8
# Wider than the soft edges of a stroke.
_BLOCK = 8
_MANY_SHADES = 12
# How editors turn red, green and blue into gray.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The fewest pixels that count as a stroke.
_LEAST_STROKE = 8


def unreadable(name: str, cause: str) -> InputError:
    """Give the error for scribbles that cannot be read with certainty."""
    return InputError(
        f"{name} {cause}. Paint the strokes on a transparent layer of their own, and save that "
        "layer as a PNG."
    )


def has_many_shades(codes: NDArray[Any]) -> bool:
    """Tell whether there are as many values as a picture or soft edges have."""
    flat = codes.ravel()
    starts = flat[np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    return any(len(np.union1d(some, flat[:1])) >= _MANY_SHADES for some in (starts[:999], starts))


def cores(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the pixels whose neighbours in the plane all have their colour."""
    same = np.ones(codes.shape, bool)
    for axis in range(max(codes.ndim - 2, 0), codes.ndim):
        same &= (codes == np.roll(codes, 1, axis)) & (codes == np.roll(codes, -1, axis))
    return same


def shows_picture(codes: NDArray[Any], within: Any = True) -> bool:
    """Tell whether there are whole blocks of many shades, which neither strokes nor labels fill."""
    if codes.ndim < 2 or not has_many_shades(codes):
        return False
    *planes, height, width = codes.shape
    rows, columns = height // _BLOCK, width // _BLOCK
    shape = (*planes, rows, _BLOCK, columns, _BLOCK)
    crop = np.s_[..., : rows * _BLOCK, : columns * _BLOCK]
    restless = (~cores(codes) & within)[crop].reshape(shape)
    busy = restless.sum(axis=-3, dtype=np.uint8).sum(axis=-1) > 0.9 * _BLOCK**2
    blocks = np.sort(codes[crop].reshape(shape).swapaxes(-3, -2)[busy].reshape(-1, _BLOCK**2))
    shaded = np.count_nonzero(np.count_nonzero(np.diff(blocks), axis=1) >= 4)
    return bool(shaded > max(2, 0.005 * busy.size) and has_many_shades(blocks))


def find_paper(codes: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[Any] | None]:
    """Give the pixels that hold paint, and the colour of the paper if it is black or white."""
    used, counts = np.unique(codes, return_counts=True)
    paper = decode(used)[counts.argmax()]
    if min(np.linalg.norm(paper), np.linalg.norm(paper - 255)) > TOLERANCE:
        return np.ones(codes.shape, bool), None
    return np.isin(codes, used[np.linalg.norm(decode(used) - paper, axis=1) > TOLERANCE]), paper


def is_on_white_paper(gray: NDArray[Any], white: int, name: str) -> bool:
    """Tell strokes on white from marks on 0 of which one class is white.

    The paper is what lies between the strokes, so that nearly every boundary is one of its own.
    """
    ink = gray != white
    inked = np.count_nonzero(ink) / ink.size
    if inked > 0.75:
        return False
    if inked == 0 or (inked < 0.25 and cores(gray)[ink].mean() < 0.75):
        return True
    values, counts = np.unique(gray, return_counts=True)
    commonest = values[counts.argmax()] == white
    if len(values) > 2 and _share_of_boundaries(gray, 0) > 0.9:
        return False
    parts_the_others = len(values) > 2 and _share_of_boundaries(gray, white) > 0.9
    if commonest != parts_the_others:
        raise unreadable(name, f"is largely white, which may be the paper or the class {white}")
    return bool(commonest)


def _share_of_boundaries(gray: NDArray[Any], value: int) -> float:
    own = gray == value
    changes = [
        sum(np.count_nonzero(np.diff(array, axis=axis)) for axis in range(gray.ndim))
        for array in (own, gray)
    ]
    return changes[0] / changes[1]


def changes_to(under: Image | None, colors: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Give the pixels that were changed, if this is a copy of the image and not plain paper."""
    if under is None or under.data.dtype != np.uint8 or under.n_channels not in (1, 3):
        return None
    change = _largest_difference(colors, under.data.reshape(*under.shape, -1))
    paper = np.array([np.median(colors)], np.uint8)
    blank = float(np.mean(_largest_difference(colors, paper) <= _ROUNDING))
    return change > TOLERANCE / 2 if np.mean(change <= _ROUNDING) > max(0.5, blank) else None


def _largest_difference(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return reduce(np.maximum, np.moveaxis(np.maximum(one, other) - np.minimum(one, other), -1, 0))


def paint_over_picture(colors: NDArray[Any], under: Image | None, name: str) -> NDArray[np.bool_]:
    """Find what differs from the image's own values, or else what is coloured over gray."""
    codes, planes = encode(colors), np.moveaxis(colors, -1, 0)
    chroma = reduce(np.maximum, planes) - reduce(np.minimum, planes)
    if not (chroma > TOLERANCE).any() and (under is None or under.n_channels == 1):
        raise unreadable(name, "shows a gray picture, from which gray strokes cannot be told")
    changed = changes_to(under, colors)
    if changed is not None and _is_plain(codes, changed):
        return changed
    colored, gray = chroma > TOLERANCE, chroma <= _ROUNDING
    if not (shows_picture(codes, gray) and _is_plain(codes, colored)):
        raise unreadable(name, "shows a picture whose colours cannot be told from strokes")
    if _has_gray_paint(colors[..., 0], gray, under):
        raise unreadable(name, "has black, white or gray strokes, which may be part of its picture")
    return colored


def _is_plain(codes: NDArray[Any], paint: NDArray[np.bool_]) -> bool:
    """Tell whether this is opaque paint: a few exact colours, and their soft edges."""
    counts = np.unique(codes[paint], return_counts=True)[1]
    exact = counts[counts > 0.06 * counts.sum()].sum()
    return bool(exact > 0.25 * counts.sum()) and not shows_picture(codes, paint)


def _has_gray_paint(levels: NDArray[Any], gray: NDArray[np.bool_], under: Image | None) -> bool:
    """An export's gray follows the image's brightness, or one channel. Paint does neither."""
    if under is None:  # Then any flat patch may be paint, unless it is what an export clips.
        flat = np.bincount(levels[gray & cores(levels)], minlength=256)
        mostly = flat > np.bincount(levels[gray], minlength=256) / 4
        return bool((mostly & (flat >= _LEAST_STROKE))[1:-1].any())
    places = np.flatnonzero(gray if under.mask is None else gray & under.mask)
    places = np.random.default_rng(0).choice(places, min(len(places), 2**18), replace=False)
    values = under.values.reshape(-1, under.n_channels)[places]
    guides = [values.mean(axis=1), *(values.T if under.n_channels > 1 else ())]
    guides += [values @ _LUMA] if under.rgb else []
    strays = min((_strays(levels.flat[places], guide) for guide in guides), key=len)
    return bool(np.bincount(strays, minlength=1).max() >= max(_LEAST_STROKE, 0.1 * len(strays)))


def _strays(levels: NDArray[Any], guide: NDArray[Any]) -> NDArray[Any]:
    """Give the levels that are unlike those of other pixels with about the same guide."""
    from scipy.ndimage import median_filter

    # A running median leaves whatever only rises, or only falls, as it is.
    ordered = levels[np.argsort(guide, kind="stable")].astype(np.int64)
    return ordered[np.abs(ordered - median_filter(ordered, 63, mode="nearest")) > 2 * _ROUNDING]
