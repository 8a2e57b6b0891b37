"""Turn strokes painted in an image editor into numbered marks."""

from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from .colors import decode, encode, is_colored
from .paper import (
    TOLERANCE,
    changes_to,
    cores,
    find_paper,
    has_many_shades,
    is_on_white_paper,
    paint_over_picture,
    shows_picture,
    unreadable,
)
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
