"""Count classes by the valleys in the density of the pure patches' levels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import weighted_median
from .patches import Patches

MOST_CLASSES = 12
# A valley is at most this high beside its lower peak, and this many standard errors below it.
_DEPTH = 0.5
_SIGNIFICANCE = 1.5
# The wider windows of a cautious search fill valleys, so those may be this much shallower.
_FILLING = 0.35
_LEAST_SHARE = 0.003
# A few far values must not make the histogram huge.
_FARTHEST_BIN = 2048
_WINDOW = np.exp(-np.square(np.arange(-12, 13) / 4) / 2)


class _Valley(NamedTuple):
    significance: float
    beyond: NDArray[np.bool_]


def part_at_valleys(patches: Patches, caution: float = 1.0) -> NDArray[np.intp]:
    """Give each patch the number of its group: cut at the clearest valley while there is one.

    ``caution`` raises the significance and width that a valley needs, and a class's share.
    """
    groups = np.zeros(len(patches.purity), np.intp)
    valleys = {0: _clearest_valley(patches, groups == 0, caution)}
    while len(valleys) < MOST_CLASSES:
        old, new = max(valleys, key=lambda group: valleys[group].significance), len(valleys)
        if valleys[old].significance < caution**1.3 * _SIGNIFICANCE:
            break
        groups[np.flatnonzero(groups == old)[valleys[old].beyond]] = new
        valleys |= {part: _clearest_valley(patches, groups == part, caution) for part in (old, new)}
    return groups


def _clearest_valley(patches: Patches, members: NDArray[np.bool_], caution: float) -> _Valley:
    """Look along the group's principal axes, through windows of three widths."""
    weights = patches.purity[members].astype(np.float64)
    points = patches.levels.compress(members, axis=1)
    points = points - (points @ weights / weights.sum())[:, None]
    axes = np.linalg.eigh((points * weights) @ points.T)[1].T[::-1][:3]
    noise = weighted_median(patches.noise[members], weights * ~patches.clipped[members]) ** 0.5
    width = max(1.25 * noise / len(patches.sites.offsets) ** 0.5, caution * patches.span / 200)
    least = _LEAST_SHARE * patches.purity[~patches.clipped].sum()
    least = max(least, 1e-3 * patches.purity.sum())
    valleys = (
        _deepest(
            axis @ points,
            weights,
            caution * wider * width,
            caution * least,
            caution**_FILLING * _DEPTH,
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
