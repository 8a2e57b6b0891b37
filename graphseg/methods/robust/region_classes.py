"""Describe classes that are evident in an image: each by the pixels well inside it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import MAD_TO_DEVIATION, extremes
from .patches import Floats, Patches
from .student_mixture import TClasses, shade, squared_distances

_PATCHES_A_CLASS = 500
# With no noise at all: how far spreads are drawn together, and how much a class's share counts.
_SHARED, _RARITY = 0.2, 0.35
# A class drifts with the light only if that varies across it, and explains some of its variance.
_LITTLE_SHADE, _LEAST_EXPLAINED = 0.05, 0.03


def fit_regions(
    patches: Patches,
    light: Floats,
    labels: NDArray[np.integer],
    centres: NDArray[np.float64],
    whiteness: float,
) -> TClasses:
    """Fit classes to the patches' ``(P, n)`` labels. One without any pixels keeps its centre."""
    own = labels[patches.sites.middle]
    # Under noise, only whole patches can be trusted. Without it, so can a stroke of ink.
    trust = (
        patches.purity**whiteness * patches.sites.agreement(labels) ** (8 * whiteness**2) + 1e-12
    )
    floor = np.eye(centres.shape[1]) * (patches.span / 500) ** 2
    centres, scatters = centres.copy(), np.array([floor] * len(centres))
    drifts, shades = np.zeros_like(centres), shade(light)
    counts, noise = np.bincount(own, minlength=len(centres)), patches.typical(patches.noise)
    for label in np.flatnonzero(counts):
        rows = np.flatnonzero(own == label)
        # A zero background or a saturated spot that has joined a class says nothing of it.
        apart = (
            abs(patches.levels.take(rows, axis=1) - centres[label, :, None]).max(axis=0)
            > patches.span / 20
        )
        joined = patches.clipped[rows] & apart
        rows = rows if joined.all() else rows[~joined]
        rows = rows[:: 1 + len(rows) // _PATCHES_A_CLASS]
        weights = (trust[rows] * (labels.take(rows, axis=1) == label)).ravel()
        drift = _drift(patches.despeckled[:, rows], shades[rows], trust[rows])
        steady = patches.pixels.take(rows, axis=2) - drift[:, None, None] * shades[rows]
        drifts[label], points = drift, steady.reshape(-1, len(weights))
        centres[label], scatters[label] = _locate(points, weights, floor)
        # Clipping hides the noise of a class, but not that of the pixels along its edge.
        hidden = np.average(patches.clipped[rows], weights=trust[rows])
        scatters[label] += hidden * noise / 2 * np.eye(len(floor))
    # A spread that is not noise is in part shading and blur, which any class may have.
    scatters += _SHARED * (1 - whiteness) * (scatters.mean(axis=0) - scatters)
    # Without its rarity counted against it, a small class creeps into the shading of a large one.
    shares = (1 + counts) / len(own)
    priors = -_RARITY * (1 - whiteness) * np.log(shares)
    return TClasses.seen_in(patches, centres, scatters, priors, drifts, whiteness)


def _drift(points: Floats, shades: Floats, weights: NDArray[Any]) -> Floats:
    """Give the slope of ``(C, n)`` points against their shades, if it is large enough to matter."""
    weights = weights / weights.sum()
    shades = shades - shades @ weights
    away = points - (points @ weights)[:, None]
    slope = away @ (weights * shades) / (np.square(shades) @ weights + _LITTLE_SHADE**2)
    explained = np.square(slope).sum() * np.square(shades) @ weights
    return slope * (explained > _LEAST_EXPLAINED * np.square(away).sum(axis=0) @ weights)


def _locate(
    points: NDArray[np.float32], weights: NDArray[Any], floor: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the centre and scatter of ``(C, n)`` points, leaving out the outliers."""
    trusted = points.compress(weights >= weights.mean() / 2, axis=1)
    centre = extremes(trusted, 0.5)[0]
    spread = MAD_TO_DEVIATION * extremes(abs(trusted - centre[:, None]), 0.5)[0]
    scatter = floor + np.diag(spread**2)
    for _ in range(2):
        distances = squared_distances(points, centre, scatter)
        limit = max((len(points) ** 0.5 + 2.25) ** 2, distances[weights > 0].min())
        kept = weights * (distances <= limit)
        kept /= kept.sum()
        centre = centre + (points - centre[:, None]) @ kept
        away = points - centre[:, None]
        scatter = floor + (away * kept) @ away.T
    return centre, scatter
