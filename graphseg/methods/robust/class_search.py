"""Find how many classes an image has, and about where, from a sample of its patches.

The levels of the homogeneous patches are split, again and again, at the most significant valley of
their kernel density estimate. Structures too thin to fill a patch are then looked for apart.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...imaging.mixture import fit_mixture
from ...imaging.statistics import MAD_TO_DEVIATION, extremes, first_smallest, weighted_median
from .patches import PIECEWISE_CONSTANT, Floats, Patches

# Where regions shade into each other, small valleys abound and mean little: the strictness
# with which they are judged, against the noise share.
_STRICTNESS = (0.3, 0.6, PIECEWISE_CONSTANT), (2.5, 1.3, 1.0)
_THIN_NOISE_SHARE = 0.3
_LEAST_HOMOGENEITY = 0.4
# Classes are apart if they do not meet within this many deviations.
_APART = 3.0
# In a drawing, this share of the patches have one value nearly throughout; it has few values.
_DRAWN, _MOST_DRAWN = 0.85, 64


class Valleys(NamedTuple):
    """Which valleys of the density part two classes, and how many classes they may make.

    A valley is at most ``depth`` times as high as its lower peak, and ``significance`` standard
    errors below it.
    """

    depth: float
    significance: float
    max_classes: int


@dataclass(frozen=True, eq=False)
class ClassEstimate:
    """What the search for classes saw.

    Attributes
    ----------
    centres : (K, C) ndarray
    noise_share : float
        The image's, about those centres.
    separated : bool
        Whether the classes stand apart, and do not merely divide a range of shades.
    n_modes : int
        How many classes showed themselves, whatever number was asked for.
    """

    centres: NDArray[np.float64]
    noise_share: float
    separated: bool
    n_modes: int


def find_classes(
    patches: Patches, linear: Patches, n_classes: int | None, valleys: Valleys
) -> ClassEstimate:
    """Find the classes: ``n_classes`` of them if that is given, and if there are so many values.

    ``linear`` are the same patches before any logarithm was taken.
    """
    if (drawn := drawn_values(patches)) and (n_classes or len(drawn[0]) <= valleys.max_classes):
        return ClassEstimate(_merged(*drawn, n_classes or len(drawn[0])), 1.0, True, len(drawn[0]))
    groups = split_at_valleys(patches, valleys)
    noise_share = patches.noise_share(_centres(patches, groups)[groups])
    if noise_share < PIECEWISE_CONSTANT:
        groups = split_at_valleys(patches, valleys, float(np.interp(noise_share, *_STRICTNESS)))
    centres = _centres(patches, groups)
    if noise_share >= PIECEWISE_CONSTANT and (regions := _have_insides(patches, groups)).sum() == 1:
        centres = centres[regions]  # The rest are thin structures on this ground.
    n_regions, is_shaded = len(centres), noise_share < PIECEWISE_CONSTANT
    has_room = n_regions == 1 or (is_shaded and n_regions <= centres.shape[1])
    if has_room and n_classes != n_regions:
        centres = np.vstack([centres, *_thin_structures(patches, linear, centres)])
    if len(centres) == 1 and n_classes in (None, 2):
        centres = _fine_texture(patches, centres, valleys)
    if len(centres) > n_regions and n_classes in (None, 2):
        # However noisy the ground, a patch's level does not show a thin structure.
        noise_share = min(noise_share, _THIN_NOISE_SHARE)
    n_modes = len(centres)
    if n_classes is None or (
        n_classes == n_modes and (n_modes <= 2 or _are_apart(patches, centres))
    ):
        return ClassEstimate(centres, noise_share, True, n_modes)
    if noise_share >= PIECEWISE_CONSTANT and n_classes < len(centres):
        # Clipped regions beside noisy ones keep a class only if there is one to spare.
        weight = patches.homogeneity * np.where(patches.clipped, 1e-6, 1)
        sizes = np.bincount(nearest(patches.levels, centres), weight, len(centres)) + 1e-12
        return ClassEstimate(_merged(centres, sizes, n_classes), noise_share, True, n_modes)
    if noise_share >= PIECEWISE_CONSTANT:
        return ClassEstimate(_extended(patches, centres, n_classes), noise_share, True, n_modes)
    centres = _clustered(patches, n_classes)
    noise_share = patches.noise_share(centres[nearest(patches.levels, centres)])
    return ClassEstimate(centres, noise_share, False, n_modes)


def drawn_values(patches: Patches) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Give the few ``(K, C)`` values of a drawing, which has no noise, and their counts."""
    if patches.clipped.mean() < _DRAWN or patches.resolution:
        return None
    values, counts = np.unique(patches.despeckled.T, axis=0, return_counts=True)
    return (values.astype(float), counts) if 1 < len(values) <= _MOST_DRAWN else None


def has_background_class(patches: Patches, n_classes: int) -> bool:
    """Say whether a clipped background gets one of the classes that are asked of a shaded image.

    Up to three are taken to be meant for the specimen, and the background joins the nearest.
    """
    return n_classes > 3 and patches.background is not None


def nearest(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.uint8]:
    """Give the number of the ``(K, C)`` centre that is nearest to each of ``(C, ...)`` points."""
    origin = centres.mean(axis=0).astype(np.float32)
    around = (centres - origin).astype(np.float32)
    distances = np.einsum("kc,cn->kn", around, origin[:, None] - points.reshape(len(points), -1))
    distances += np.square(around).sum(axis=1, keepdims=True) / 2
    return first_smallest(distances).reshape(points.shape[1:])


def _centres(patches: Patches, groups: NDArray[np.integer]) -> NDArray[np.float64]:
    members = (groups == np.arange(groups.max() + 1)[:, None]) * patches.homogeneity.astype(float)
    return members @ patches.levels.T / (members.sum(axis=1, keepdims=True) + 1e-300)


def _are_apart(patches: Patches, centres: NDArray[np.float64]) -> bool:
    """Tell whether no two classes shade into each other, however much each is shaded."""
    labels = nearest(patches.levels, centres)
    squares = np.square(patches.levels - centres[labels].T).sum(axis=0)
    weights = patches.homogeneity * (labels == np.arange(len(centres))[:, None])
    reaches = _APART * np.sqrt(weights @ squares / (weights.sum(axis=1) + 1e-30))
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
    return bool(np.all((gaps > reaches[:, None] + reaches) | np.eye(len(centres), dtype=bool)))


def _have_insides(patches: Patches, groups: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Tell the groups that are regions from those of patches that a thin line crosses alike."""
    homogeneities = np.bincount(groups, patches.homogeneity**2) / np.bincount(
        groups, patches.homogeneity
    )
    return homogeneities >= _LEAST_HOMOGENEITY * homogeneities.max()


def _thin_structures(
    patches: Patches, linear: Patches, centres: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """Give the centre of thin structures on an even ground, such as ink, if there are any.

    They may be too thin or too varied to have a level of their own. What tells them from noise is
    that they lie far from the ground, and next to each other.
    """
    away, middle = _unexplained(patches, centres), patches.sites.middle
    labels = nearest(patches.levels, centres)
    along = (np.linalg.eigh(away @ away.T)[1][:, -1] @ away).reshape(patches.pixels.shape[1:])
    along -= weighted_median(along[middle], patches.homogeneity)
    # The texture of a wide class is no structure, however narrow the others are.
    weights = patches.homogeneity * (labels == np.arange(len(centres))[:, None])
    spreads = MAD_TO_DEVIATION * np.array([weighted_median(abs(along[middle]), w) for w in weights])
    spread = np.maximum(spreads, patches.span / 100, dtype=np.float32)[labels]
    if len(centres) > 1:  # Nor are blurred edges, which the logarithm bends away from the classes.
        beside = np.linalg.norm(_unexplained(linear, _centres(linear, labels)), axis=0)
        beside = beside.reshape(along.shape)
        along *= beside > 3 * weighted_median(beside[middle], patches.homogeneity)
    touching = patches.sites.touching.astype(np.float32)
    # A few extreme pixels do not choose the side: they are found later, as a rare class.
    for side in sorted((along, -along), key=lambda side: -np.sum(side.clip(0, 6 * spread) ** 2)):
        far = side > 3.5 * spread
        chance, counts = far.mean(), far.astype(np.float32)
        n_pairs = touching.sum(axis=0) @ counts.sum(axis=1)
        excess = np.vdot(counts, touching @ counts) - chance * n_pairs
        if (
            excess > 0.15 * (1 - chance) * n_pairs + 10 / patches.sites.independent
            and chance > _LEAST_SHARE
        ):
            return [patches.pixels[:, far].mean(axis=1, dtype=float)]
    return []


def _unexplained(patches: Patches, centres: NDArray[np.float64]) -> Floats:
    """Give the ``(C − K + 1, P·n)`` parts of the pixels that no blend of the centres explains."""
    axes = np.linalg.svd(centres - centres[0])[2][len(centres) - 1 :].astype(np.float32)
    pixels = patches.pixels.reshape(len(patches.pixels), -1)
    return axes @ (pixels - centres[0, :, None].astype(np.float32))


def _fine_texture(
    patches: Patches, centres: NDArray[np.float64], valleys: Valleys
) -> NDArray[np.float64]:
    """Give two centres for one if single pixels fall into two groups, as in a fine weave."""
    pixels = replace(patches, levels=patches.despeckled, trends=np.zeros_like(patches.trends))
    groups = split_at_valleys(pixels, valleys)
    found = _centres(pixels, groups)
    # Rounding parts single pixels into groups too, a gray level or two apart.
    is_weave = len(found) == 2 and np.ptp(found, axis=0).max() > 8 * patches.resolution
    return found if is_weave else centres


def _merged(centres: NDArray[Any], sizes: NDArray[Any], n_classes: int) -> NDArray[np.float64]:
    """Join the pair that adds least to the sum of squares, until ``n_classes`` are left."""
    while len(centres) > n_classes:
        gaps = np.square(centres[:, None] - centres).sum(axis=2)
        losses = gaps / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(losses, np.inf)
        pair = list(np.unravel_index(losses.argmin(), losses.shape))
        joined = np.average(centres[pair], axis=0, weights=sizes[pair])
        centres = np.vstack([np.delete(centres, pair, axis=0), joined])
        sizes = np.append(np.delete(sizes, pair), sizes[pair].sum())
    return centres


def _extended(
    patches: Patches, centres: NDArray[np.float64], n_classes: int
) -> NDArray[np.float64]:
    """Add classes for the levels that are worst explained, but never split mere noise."""
    noise = 25 * patches.noise / len(patches.sites.offsets) + (patches.span / 500) ** 2
    while len(centres) < n_classes:
        misfit = np.square(patches.levels - centres[nearest(patches.levels, centres)].T).mean(
            axis=0
        )
        rows = np.flatnonzero(misfit > noise)
        rows = rows[:: 1 + len(rows) // 300]
        if not rows.size:
            break
        outliers = patches.levels.T[rows]
        gains = (misfit[rows] - np.square(outliers[:, None] - outliers).mean(axis=2)).clip(0)
        centres = np.vstack([centres, outliers[np.argmax(gains @ patches.homogeneity[rows])]])
    return centres


def _clustered(patches: Patches, n_classes: int) -> NDArray[np.float64]:
    """Cluster the levels, where the valleys do not give the classes that are wanted."""
    background = [patches.background] if has_background_class(patches, n_classes) else []
    weights = np.sqrt(patches.homogeneity, dtype=float) * patches.specimen
    drawn = np.random.default_rng(0).choice(len(weights), 4000, p=weights / weights.sum())
    count, floor = n_classes - len(background), (patches.span / 50) ** 2
    mixture = fit_mixture(patches.levels[:, drawn], count, floor=floor, starts=5)
    return np.array([*background, *mixture.means])


# The wider windows of a strict search fill valleys, so those may be this much shallower.
_FILLING = 0.35
_LEAST_SHARE = 0.003
# A few far values must not make the histogram huge.
_FARTHEST_BIN = 2048
_WINDOW = np.exp(-np.square(np.arange(-12, 13) / 4) / 2)


class _Valley(NamedTuple):
    significance: float
    beyond: NDArray[np.bool_]


def split_at_valleys(
    patches: Patches, wanted: Valleys, strictness: float = 1.0
) -> NDArray[np.intp]:
    """Give each patch the number of its group: cut at the clearest valley while there is one.

    ``strictness`` raises the significance and width that a valley needs, and a class's share.
    """
    groups = np.zeros(len(patches.homogeneity), np.intp)
    valleys = {0: _clearest_valley(patches, groups == 0, wanted.depth, strictness)}
    while len(valleys) < wanted.max_classes:
        old, new = max(valleys, key=lambda group: valleys[group].significance), len(valleys)
        if valleys[old].significance < strictness**1.3 * wanted.significance:
            break
        groups[np.flatnonzero(groups == old)[valleys[old].beyond]] = new
        valleys |= {
            part: _clearest_valley(patches, groups == part, wanted.depth, strictness)
            for part in (old, new)
        }
    return groups


def _clearest_valley(
    patches: Patches, members: NDArray[np.bool_], depth: float, strictness: float
) -> _Valley:
    """Look along the group's principal axes, through windows of three widths."""
    weights = patches.homogeneity[members].astype(np.float64)
    points = patches.levels.compress(members, axis=1)
    points = points - (points @ weights / weights.sum())[:, None]
    axes = np.linalg.eigh((points * weights) @ points.T)[1].T[::-1][:3]
    points -= extremes(points, 0.5)[0][:, None]
    noise = weighted_median(patches.noise[members], weights * ~patches.clipped[members]) ** 0.5
    width = max(1.25 * noise / len(patches.sites.offsets) ** 0.5, strictness * patches.span / 200)
    least = _LEAST_SHARE * patches.homogeneity[~patches.clipped].sum()
    least = max(least, 1e-3 * patches.homogeneity.sum())
    valleys = (
        _deepest(
            axis @ points,
            weights,
            strictness * wider * width,
            strictness * least,
            strictness**_FILLING * depth,
            min(1, patches.sites.independent * wider**2),
        )
        for axis in axes
        for wider in (1, 2, 4)
    )
    return max(valleys, key=lambda valley: valley.significance)


def _deepest(
    values: NDArray[Any],
    weights: NDArray[Any],
    width: float,
    least: float,
    depth: float,
    independent: float,
) -> _Valley:
    """Find the most significant valley that leaves a weight of ``least`` on both sides."""
    bins = np.rint(values * 4 / width).clip(-_FARTHEST_BIN, _FARTHEST_BIN).astype(np.intp)
    bins -= bins.min()
    mass = np.bincount(bins, weights)
    density = np.convolve(mass, _WINDOW)[12:-12]
    variance = np.convolve(np.bincount(bins, weights**2), _WINDOW**2)[12:-12] / independent
    before, after = _highest_so_far(density), len(mass) - 1 - _highest_so_far(density[::-1])[::-1]
    peak = np.where(density[before] < density[after], before, after)
    significance = (density[peak] - density) / np.sqrt(variance[peak] + variance + 1e-30)
    below = np.cumsum(mass)
    allowed = (density < depth * density[peak]) & (np.minimum(below, below[-1] - below) >= least)
    significance = np.where(allowed, significance, 0)
    best = significance.argmax()
    return _Valley(significance[best], bins > best)


def _highest_so_far(density: NDArray[Any]) -> NDArray[np.intp]:
    """Give for each bin the place of the highest bin up to it."""
    is_record = density == np.maximum.accumulate(density)
    return np.maximum.accumulate(np.where(is_record, np.arange(len(density)), 0))
