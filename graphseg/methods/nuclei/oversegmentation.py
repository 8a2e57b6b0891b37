"""Cut a foreground into more pieces than it has objects: at every neck, and in every valley."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...imaging.distance import distance_transform
from ...imaging.filters import gaussian
from ...imaging.watershed import typical_radius, watershed
from ...objects.fragments import Fragments, ball_volume
from .blobs import is_stack

# In radii.
_DEEPEST = 4.0


class Pieces(NamedTuple):
    """The pieces as an image, numbered from 1 with −1 outside the mask, and as a graph."""

    numbers: NDArray[np.int32]
    fragments: Fragments


def shape_cues(
    inside: NDArray[np.bool_], steps: Sequence[float], radius: float | None
) -> tuple[Sequence[float], NDArray[np.float32], NDArray[np.float32]]:
    """Give the cues of objects that are evenly bright."""
    radius = radius or max(typical_radius(inside, steps, most=200.0), 1.0)
    in_radii = tuple(step / radius for step in steps)
    return in_radii, gaussian(inside, 0.25, in_radii), inside.astype(np.float32)


def cut_into_pieces(
    inside: NDArray[np.bool_],
    mask: NDArray[np.bool_] | None,
    steps: Sequence[float],
    body: NDArray[np.float32],
    height: NDArray[np.float32],
) -> Pieces | None:
    """Cut the foreground into the hills of its depth and its body; ``None`` if it is empty."""
    if not inside.any():
        return None
    if inside.ndim == 3 and not is_stack(body) and len(inside) * steps[0] < 2:
        return _cut_from_above(inside, mask, steps, body, height)
    inside = _without_holes(inside, mask, steps)
    cores = _without_holes(inside & (body > 0.5), mask, steps)
    # Necks show best between the cores, and the rest needs some depth to be led to one of them.
    depth = 0.3 * distance_transform(inside, steps, _DEEPEST)
    depth += 0.7 * distance_transform(cores, steps, _DEEPEST)
    depth = gaussian(depth, 0.1, steps)
    numbers, _ = watershed(depth + body, inside, steps)
    if mask is not None:
        numbers[~mask] = -1
    return Pieces(numbers, Fragments.of(numbers, depth, {"body": body, "height": height}, steps))


def _cut_from_above(
    inside: NDArray[np.bool_],
    mask: NDArray[np.bool_] | None,
    steps: Sequence[float],
    body: NDArray[np.float32],
    height: NDArray[np.float32],
) -> Pieces | None:
    """Cut a stack that is thinner than its objects, and so has shapes only within its slices."""
    shadow = np.any(inside, axis=0)
    flat = cut_into_pieces(shadow, None, steps[1:], body.max(axis=0), height.max(axis=0))
    if flat is None:
        return None
    numbers = flat.numbers * (inside | ~shadow)
    return flat._replace(numbers=numbers if mask is None else np.where(mask, numbers, -1))


def _without_holes(
    inside: NDArray[np.bool_], mask: NDArray[np.bool_] | None, steps: Sequence[float]
) -> NDArray[np.bool_]:
    """Fill holes of up to a quarter of an object, such as nucleoli leave."""
    from scipy.ndimage import label

    gaps = label(~inside)[0]
    small = np.bincount(gaps.ravel()) * math.prod(steps) < ball_volume(inside.ndim) / 4
    for axis in np.flatnonzero(np.array(inside.shape) > 1):
        small[gaps.take([0, -1], axis)] = False
    filled = inside | small[gaps]
    return filled if mask is None else filled & mask
