"""Find an image's classes from a sample of its patches: how many there are, and about where."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...imaging.mixture import fit_mixture
from ...imaging.statistics import MAD_TO_DEVIATION, weighted_median
from .patches import CRISP, Patches
from .valleys import part_at_valleys

# Where regions shade into each other, small valleys abound and mean little: the caution
# with which they are judged, against the whiteness.
_CAUTION = (0.3, 0.6, CRISP), (2.5, 1.3, 1.0)
_AMONG_MARKS = 0.3
_LEAST_PURITY = 0.4


@dataclass(frozen=True, eq=False)
class Found:
    """What the search for classes saw.

    Attributes
    ----------
    centres : (K, C) ndarray
    whiteness : float
        The image's, about those centres.
    evident : bool
        Whether the classes stand apart, and do not merely divide a range of shades.
    n_seen : int
        How many classes showed themselves, whatever number was asked for.
    """

    centres: NDArray[np.float64]
    whiteness: float
    evident: bool
    n_seen: int


def find_classes(patches: Patches, n_classes: int | None) -> Found:
    """Find the classes: ``n_classes`` of them if that is given, and if there are so many values."""
    if patches.clipped.all() and len(values := np.unique(patches.despeckled.T, axis=0)) == 2:
        return Found(_merged(values.astype(float), np.ones(2), n_classes or 2), 1.0, True, 2)
    groups = part_at_valleys(patches)
    whiteness = patches.whiteness(_centres(patches, groups)[groups])
    if whiteness < CRISP:
        groups = part_at_valleys(patches, float(np.interp(whiteness, *_CAUTION)))
    centres = _centres(patches, groups)
    if whiteness >= CRISP and (regions := _have_insides(patches, groups)).sum() == 1:
        centres = centres[regions]  # The rest are marks on this ground.
    has_room = len(centres) == 1 or (whiteness < CRISP and len(centres) <= centres.shape[1])
    if has_room and n_classes != len(centres) and (marks := _marks(patches, centres)):
        centres = np.vstack([centres, *marks])
        # However noisy the ground, a patch's level does not show a thin mark.
        whiteness = min(whiteness, _AMONG_MARKS) if n_classes in (None, 2) else whiteness
    if len(centres) == 1 and whiteness < CRISP and n_classes in (None, 2):
        centres = _threads(patches, centres)
        whiteness = whiteness if len(centres) == 1 else min(whiteness, _AMONG_MARKS)
    n_seen = len(centres)
    if n_classes is None or n_classes == len(centres) <= 2:
        return Found(centres, whiteness, True, n_seen)
    if whiteness >= CRISP and n_classes < len(centres):
        # Clipped regions beside noisy ones keep a class only if there is one to spare.
        trust = patches.purity * np.where(patches.clipped, 1e-6, 1)
        sizes = np.bincount(nearest(patches.levels, centres), trust, len(centres)) + 1e-12
        return Found(_merged(centres, sizes, n_classes), whiteness, True, n_seen)
    if whiteness >= CRISP:
        return Found(_extended(patches, centres, n_classes), whiteness, True, n_seen)
    centres = _clustered(patches, n_classes)
    whiteness = patches.whiteness(centres[nearest(patches.levels, centres)])
    return Found(centres, whiteness, False, n_seen)


def has_background_class(patches: Patches, n_classes: int) -> bool:
    """Say whether a clipped background gets one of the classes that are asked of a shaded image.

    Up to three are taken to be meant for the specimen, and the background joins the nearest.
    """
    return n_classes > 3 and patches.background is not None


def nearest(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.uint8]:
    """Give the number of the ``(K, C)`` centre that is nearest to each of ``(C, ...)`` points."""
    origin = centres.mean(axis=0).astype(np.float32)
    around = (centres - origin).astype(np.float32)
    farness = np.einsum("kc,cn->kn", around, origin[:, None] - points.reshape(len(points), -1))
    farness += np.square(around).sum(axis=1, keepdims=True) / 2
    return first_smallest(farness).reshape(points.shape[1:])


def first_smallest(costs: NDArray[Any]) -> NDArray[np.uint8]:
    """Do as ``costs.argmin(axis=0)``, which is slow for a few long rows."""
    least, found = costs[0].copy(), np.zeros(costs.shape[1], np.uint8)
    for number, row in enumerate(costs[1:], 1):
        np.maximum(found, (row < least) * np.uint8(number), out=found)
        np.minimum(least, row, out=least)
    return found


def _centres(patches: Patches, groups: NDArray[np.intp]) -> NDArray[np.float64]:
    members = (groups == np.arange(groups.max() + 1)[:, None]) * patches.purity.astype(float)
    return members @ patches.levels.T / members.sum(axis=1, keepdims=True)


def _have_insides(patches: Patches, groups: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Tell the groups that are regions from those of patches that a thin line crosses alike."""
    purities = np.bincount(groups, patches.purity**2) / np.bincount(groups, patches.purity)
    return purities >= _LEAST_PURITY * purities.max()


def _marks(patches: Patches, centres: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Give the centre of marks on an even ground, such as ink, if there are any.

    They may be too thin or too varied to have a level of their own. What tells them from noise is
    that they lie far from the ground, and next to each other.
    """
    unexplained = np.linalg.svd(centres - centres[0])[2][len(centres) - 1 :]
    pixels, middle = patches.pixels.reshape(len(patches.pixels), -1), patches.sites.middle
    away = unexplained.astype(np.float32) @ (pixels - centres[0, :, None].astype(np.float32))
    along = (np.linalg.eigh(away @ away.T)[1][:, -1] @ away).reshape(patches.pixels.shape[1:])
    along -= weighted_median(along[middle], patches.purity)
    spread = MAD_TO_DEVIATION * weighted_median(abs(along[middle]), patches.purity)
    spread = max(spread, patches.span / 100)
    touching = patches.sites.touching.astype(np.float32)
    for side in sorted((along, -along), key=lambda side: -np.sum(side.clip(0) ** 2)):
        far = side > 3.5 * spread
        chance, counts = far.mean(), far.astype(np.float32)
        n_pairs = touching.sum(axis=0) @ counts.sum(axis=1)
        excess = np.vdot(counts, touching @ counts) - chance * n_pairs
        if (
            excess > 0.15 * (1 - chance) * n_pairs + 10 / patches.sites.independent
            and chance > 1e-3
        ):
            return [pixels.compress(far.ravel(), axis=1).mean(axis=1, dtype=float)]
    return []


def _threads(patches: Patches, centres: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give two centres for one if single pixels fall into two groups, as in a fine weave."""
    pixels = replace(patches, levels=patches.despeckled, reliefs=np.zeros_like(patches.reliefs))
    groups = part_at_valleys(pixels)
    return _centres(pixels, groups) if groups.max() == 1 else centres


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
        strays = patches.levels.T[rows]
        gains = (misfit[rows] - np.square(strays[:, None] - strays).mean(axis=2)).clip(0)
        centres = np.vstack([centres, strays[np.argmax(gains @ patches.purity[rows])]])
    return centres


def _clustered(patches: Patches, n_classes: int) -> NDArray[np.float64]:
    """Cluster the levels, where the valleys do not give the classes that are wanted."""
    background = [patches.background] if has_background_class(patches, n_classes) else []
    weights = np.sqrt(patches.purity, dtype=float) * patches.specimen
    drawn = np.random.default_rng(0).choice(len(weights), 4000, p=weights / weights.sum())
    count, floor = n_classes - len(background), (patches.span / 50) ** 2
    mixture = fit_mixture(patches.levels[:, drawn], count, floor=floor, starts=5)
    return np.array([*background, *mixture.means])
