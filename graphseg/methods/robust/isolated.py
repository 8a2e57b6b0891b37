"""Classes that lie far from all the others: the surround of a specimen, and rare classes.

A surround would set the scale on which the specimen's classes are judged, and a rare class would
be missing from any sample. So both are found in the whole image, and kept out of the mixture. They
lie so far off that the nearest centre decides.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.cache import cached
from ...core.image import Image
from ...imaging.mosaic import Mosaic
from ...imaging.orientation import Orientation
from ...imaging.statistics import subsample
from .patches import Floats

# A surround takes up this share of the image's rim. The specimen differs from it by this many
# times its spread, and by this share of the usual difference.
_RIM, _SPREADS, _CONTRAST = 0.7, 5.0, 0.1
# Or else it takes up this share, and under this share of the specimen lies near it in value.
_PART_OF_RIM, _VALLEY = 0.25, 0.06
# A specimen is one piece of this share of the image, or of this many pixels in a plane. Smaller
# pieces are objects, whose background is a class like any other.
_LEAST_SHARE, _LEAST_AREA = 0.08, 128**2
_WIDEST_EDGE = 12
# It is looked for among so many pixels of each field of view, in a plane and in a volume, and in
# no more than would fill a few fields.
_PIXELS_A_FIELD, _FEW_FIELDS = (256**2, 64**3), 9
# A rare class has this many blocks well out from all others, which are this share of its own.
_FEWEST_BLOCKS, _WELL_OUT = 5, 0.1
# Between two other classes, it has this share of its blocks within one deviation.
_PEAKED = 0.6
# In nats: what the wrong one of two classes costs at the other's centre.
_CERTAIN = 9.0


class Specimen(NamedTuple):
    """An image whose mask leaves out the surround, and the ``(C,)`` value of that surround."""

    image: Image
    surround: Floats


def find_specimen(image: Image) -> Specimen | None:
    """Find a large specimen on an even surround, as a body in air or a section on glass."""
    return cached(image, "specimen", lambda: _specimen(image) if image.ndim > 1 else None)


def _specimen(image: Image) -> Specimen | None:
    mosaic, fields = Mosaic.of(image), Orientation.of_fields(image)
    counts = [mosaic.counts[axis] for axis in fields[0].order]
    pixels = math.prod(fields[0].shape) * max(1, len(fields) / _FEW_FIELDS)
    step = math.ceil((pixels / _PIXELS_A_FIELD[image.ndim > 2]) ** (1 / image.ndim))
    inside = np.ones(image.shape, bool) if image.mask is None else image.mask
    values, counted = (_thinned(array, fields, counts, step) for array in (image.values, inside))
    total = int(counted.sum())
    least = min(_LEAST_SHARE * total / len(fields), (_LEAST_AREA / step**2) ** (image.ndim / 2))
    # The two ends of each axis weigh as much as in a single field.
    ends = [
        values[counted & ~_eroded(counted, [axis], edge=False)].repeat(count, axis=0)
        for axis, count in enumerate(counts)
    ]
    rims = list(map(np.vstack, combinations(ends, 2)))
    rim = min(rims, key=lambda rim: _spread_and_level(rim)[0])
    # In a cropped field, the surround may be only the darkest or the brightest part of the rim.
    ordered, part = rim[np.argsort(rim.sum(axis=1))], math.ceil(_PART_OF_RIM * len(rim))
    gray_level = np.diff(np.unique(subsample(values[..., 0], 4096))).min(initial=1)
    for candidate in rim, ordered[:part], ordered[-part:]:
        spread, level = _spread_and_level(candidate)
        # Where rounding hides the noise, the next few gray levels are still the surround's.
        spread = max(spread, float(gray_level))
        distances = _distances(values, level) * counted
        limit = _limit(distances, spread, total, is_whole_rim=candidate is rim)
        if limit and _is_mostly_large(_eroded(distances > limit), total, least):
            distances = _distances(image.values, level)
            core = _without_edge(inside & (distances > limit), distances, fields)
            masked = replace(image, mask=core, full_scale=image.white)
            mosaic.assume_for(masked)  # The surround may be what showed the fields.
            return Specimen(masked, level) if core.any() else None
    return None


def _thinned(
    array: NDArray[Any], fields: list[Orientation], counts: list[int], step: int
) -> NDArray[Any]:
    """Give every ``step``-th pixel of each field, in canonical form, with the fields joined."""
    parts = [field.view(array)[(slice(None, None, step),) * len(field.box)] for field in fields]
    for axis, count in reversed(list(enumerate(counts))):
        parts = [np.concatenate(parts[at : at + count], axis) for at in range(0, len(parts), count)]
    return parts[0]


def _limit(distances: Floats, spread: float, total: int, is_whole_rim: bool) -> float | None:
    """Give the distance from a surround's value at which a specimen begins, if there may be one."""
    far = distances[distances > _SPREADS * spread]
    if len(far) < (_LEAST_SHARE if is_whole_rim else 0.5) * total:
        return None
    usual = float(np.median(far))
    limit = max(_SPREADS * spread, _CONTRAST * usual)
    # A part of the rim is a surround only if a wide, empty valley sets it apart.
    is_apart = (
        usual > max(3 * limit, _CONTRAST * far.max())
        and np.mean((far > limit) & (far < 2 * usual / 3)) < _VALLEY
    )
    return limit if is_whole_rim or is_apart else None


def _spread_and_level(rim: Floats) -> tuple[float, Floats]:
    level = np.median(rim, axis=0)
    return float(np.quantile(_distances(rim, level), _RIM, method="inverted_cdf")), level


def _distances(values: Floats, level: Floats) -> Floats:
    away = values - level
    return np.sqrt(np.einsum("...c,...c->...", away, away))


def _is_mostly_large(region: NDArray[np.bool_], total: int, least: float) -> bool:
    """Say whether most of a region lies in pieces of ``least`` pixels, and enough of the total."""
    from scipy.ndimage import label

    sizes = np.bincount(label(region)[0].ravel())[1:]
    return bool(sizes[sizes >= least].sum() > max(sizes.sum() / 2, _LEAST_SHARE * total))


def _without_edge(
    region: NDArray[np.bool_], distances: Floats, fields: list[Orientation]
) -> NDArray[np.bool_]:
    """Peel off the layers that are blurred with the surround, in which the distance still rises."""
    last = 0.0
    for _ in range(_WIDEST_EDGE):
        inner = region.copy()
        for field in fields:
            inner[field.box] = _eroded(region[field.box])
        layer = distances[region & ~inner]
        if not layer.size or (level := float(np.median(layer))) < 1.05 * last:
            break
        region, last = inner, level
    return region


def _eroded(
    region: NDArray[np.bool_], axes: Sequence[int] | None = None, edge: bool = True
) -> NDArray[np.bool_]:
    """Erode by one pixel along some axes. ``edge`` is what lies beyond the array."""
    eroded = region.copy()
    for axis in range(region.ndim) if axes is None else axes:
        old, new = np.moveaxis(region, axis, 0), np.moveaxis(eroded, axis, 0)
        new[1:] &= old[:-1]
        new[:-1] &= old[1:]
        new[[0, -1]] &= edge
    return eroded


def rare_centres(
    points: Floats, deviations: Floats, is_flat: NDArray[np.bool_], known: Floats, least: float
) -> list[Floats]:
    """Give the centres of groups of blocks that no class or partial volume explains.

    Parameters
    ----------
    points : (n, C) ndarray
        The means of the blocks that lie far from every class of the mixture.
    deviations : (n,) ndarray
        The deviation of the nearest class, in the direction of each.
    is_flat : (n,) ndarray of bool
        Whether a block has no edge in it. If so it is no partial volume, whatever its mean.
    known : (K, C) ndarray
        The centres of all the classes so far.
    least : float
        How many deviations from them is well out. Half as many is unexplained.
    """
    found: list[Floats] = []
    untried = np.ones(len(points), bool)
    while True:
        centres = np.vstack([known, *found])
        # Partial volumes lie on the segments between centres.
        from_segments = _nearest_segment(points, centres)
        misfit = np.where(is_flat, _nearest(points, centres), from_segments)
        untried &= misfit > least / 2 * deviations
        if untried.sum() < _FEWEST_BLOCKS:
            return found
        # A group is all that lies in the direction of one block that is well out.
        seed = np.flatnonzero(untried)[np.argsort(misfit[untried])[3 * untried.sum() // 4]]
        origin = centres[_distances(centres, points[seed]).argmin()]
        ray = np.array([origin, origin + 4 * (points[seed] - origin)])
        members = untried & (_nearest_segment(points, ray) < misfit / 2)
        members[seed] = True
        untried &= ~members
        centre = np.median(points[members], axis=0)
        # A mere tail of a known class thins out fast, and a blurred edge has every level alike.
        well_out = members & (misfit > least * deviations)
        is_mode = np.mean((_distances(points, centre) < deviations)[members]) > _PEAKED
        if not is_mode:
            well_out &= from_segments > least * deviations
        if well_out.sum() >= max(_FEWEST_BLOCKS, _WELL_OUT * members.sum()):
            found.append(centre)


def distinct(centres: list[Floats], known: Floats) -> list[Floats]:
    """Leave out each centre that only finds an earlier one again, as seen from the known ones."""
    kept: list[Floats] = []
    for centre in centres:
        reach = _distances(known, centre).min() / 4
        if all(np.linalg.norm(centre - other) > reach for other in kept):
            kept.append(centre)
    return kept


def _nearest(points: Floats, centres: Floats) -> Floats:
    return np.min([_distances(points, centre) for centre in centres], axis=0)


def _nearest_segment(points: Floats, centres: Floats) -> Floats:
    """Give the distance of ``(n, C)`` points from the nearest segment between two centres."""
    least = _nearest(points, centres)
    for first, second in combinations(centres, 2):
        line = second - first
        along = ((points - first) @ line / (line @ line + 1e-30)).clip(0, 1)
        least = np.minimum(least, _distances(points - along[:, None] * line, first))
    return least


def with_isolated(
    costs: Floats, points: Floats, bias: Floats, centres: Floats, isolated: Floats
) -> Floats:
    """Extend a mixture's ``(K, n)`` costs of ``(C, n)`` points to ``(K + J, n)``.

    The ``(K, C)`` centres of the mixture follow the bias field, and the ``(J, C)`` others do not.
    """
    usual = np.min([_distances(points.T, bias[:, None] * centre) for centre in centres], axis=0)
    distances = np.array([usual, *(_distances(points.T, centre) for centre in isolated)])
    everything = np.vstack([centres, isolated])
    gaps = np.array([np.sort(_distances(everything, centre))[1] for centre in isolated])
    beyond = distances - distances.min(axis=0)
    # Two classes are compared on the scale of the gap between them.
    gaps = np.append(0, gaps).astype(np.float32) + np.float32(1e-30)
    beyond /= np.maximum(gaps[:, None], gaps[distances.argmin(axis=0)])
    groups = _CERTAIN * np.minimum(beyond, 1)
    return np.vstack([costs + groups[0], groups[1:]])
