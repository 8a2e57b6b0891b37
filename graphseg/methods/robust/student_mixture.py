"""Classes as Student's t-distributions with a share of outliers: their costs, and their fit."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, gamma
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import MAD_TO_DEVIATION, extremes, first_smallest
from .class_search import nearest
from .patches import Floats, Patches

_FEWEST_OUTLIERS = 1e-4
# Blur alone spreads a class by about this share of the way to the next.
_BLUR = 1 / 16


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """``K`` heavy-tailed classes in ``C`` channels.

    Attributes
    ----------
    centres : (K, C) ndarray
    scatters : (K, C, C) ndarray
    priors : (K,) ndarray
        Each class's cost before a pixel is seen.
    drifts : (K, C) ndarray
        How far each centre moves with the `haze`. It is 0 where the bias multiplies the class as
        it does the others, and not where it is haze, or falls on the ground alone.
    outlier_share : float
        The share of pixels whose value says nothing of their class. It bounds every cost.
    degrees_of_freedom : int
    """

    centres: NDArray[np.float64]
    scatters: NDArray[np.float64]
    priors: NDArray[np.float64]
    drifts: NDArray[np.float64]
    outlier_share: float
    degrees_of_freedom: int = 8

    @classmethod
    def seen_in(
        cls,
        patches: Patches,
        centres: NDArray[np.float64],
        scatters: NDArray[np.float64],
        priors: NDArray[np.float64],
        drifts: NDArray[np.float64],
        noise_share: float,
    ) -> Self:
        """Give fitted classes with room for the blur and the outliers in the patches."""
        gaps = np.square(centres[:, None] - centres).sum(axis=2)
        gap = min(gaps[np.triu_indices(len(centres), 1)], default=0)
        scatters = scatters + (1 - noise_share) * _BLUR**2 * gap * np.eye(centres.shape[1])
        variances = np.trace(scatters, axis1=1, axis2=2)[nearest(patches.levels, centres)]
        jumps = np.square(patches.pixels[:, patches.sites.middle] - patches.despeckled).sum(axis=0)
        # As many outliers again fall too near their neighbours to be seen.
        outlier_share = np.clip(2 * np.mean(jumps > 9 * variances), _FEWEST_OUTLIERS, 0.5)
        return cls(centres, scatters, priors, drifts, float(outlier_share))

    @property
    def deviations(self) -> NDArray[np.float64]:
        """The ``(K, C)`` scale of each class in each channel."""
        return np.sqrt(np.diagonal(self.scatters, axis1=1, axis2=2))

    def ordered(self, keys: NDArray[Any]) -> Self:
        """Give the same classes in the order of their keys."""
        order = np.argsort(keys, kind="stable")
        parts = self.centres[order], self.scatters[order], self.priors[order], self.drifts[order]
        return type(self)(*parts, self.outlier_share, self.degrees_of_freedom)

    def standardised(self, points: Floats, bias: Floats) -> Floats:
        """Give the ``(K, n)`` distances of ``(C, n)`` points, in deviations a channel."""
        return np.sqrt(self._squares(points, bias) / len(points))

    def brightness_density(self, label: int, values: NDArray[Any]) -> NDArray[np.float64]:
        """Give the density of one class's mean over the channels."""
        variance = self.degrees_of_freedom * self.scatters[label].mean()
        height = (
            gamma((self.degrees_of_freedom + 1) / 2)
            / gamma(self.degrees_of_freedom / 2)
            / (np.pi * variance) ** 0.5
        )
        squares = np.square(values - self.centres[label].mean())
        return height * (1 + squares / variance) ** (-(self.degrees_of_freedom + 1) / 2)

    def costs(self, points: NDArray[np.float32], bias: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give ``−log P(class | value)`` for ``(C, n)`` points under this bias, as ``(K, n)``."""
        tails = self._tails(points, bias)
        shares = relative_density(tails, self.degrees_of_freedom + len(points))
        shares *= (1 - self.outlier_share) / shares.sum(axis=0)
        shares += self.outlier_share / len(shares)
        return np.negative(np.log(shares, out=shares), out=shares)

    def likeliest(
        self, points: NDArray[np.float32], bias: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """Give the cheapest class of each of ``(C, ..., n)`` points, under ``(n,)`` bias."""
        bias = np.broadcast_to(bias, points.shape[1:])
        tails = self._tails(points.reshape(len(points), -1), bias.ravel())
        return first_smallest(tails).reshape(bias.shape)

    def _tails(self, points: NDArray[np.float32], bias: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give ``(K, n)`` numbers of which each class's share times its density is a power."""
        points = np.maximum(points, self._limits[0])
        tails = self._squares(np.minimum(points, self._limits[1], out=points), bias)
        tails += self.degrees_of_freedom
        tails *= self._scales
        return tails

    @cached_property
    def _limits(self) -> Floats:
        """The ``(2, C, 1)`` range of values, beyond which a wider class's tail would win."""
        reach = 2 * self.deviations + abs(self.drifts) / 2
        limits = (self.centres - reach).min(axis=0), (self.centres + reach).max(axis=0)
        return np.array(limits, np.float32)[..., None]

    @cached_property
    def _scales(self) -> Floats:
        heights = self.priors + np.linalg.slogdet(self.scatters)[1] / 2
        power = self.degrees_of_freedom + self.centres.shape[1]
        return np.exp((heights - heights.min()) * 2 / power, dtype=np.float32)[:, None]

    @cached_property
    def _whitenings(self) -> NDArray[np.float64]:
        return whitening(self.scatters)

    def _squares(self, points: Floats, bias: Floats) -> Floats:
        """Give the ``(K, n)`` squared Mahalanobis distances of ``(C, n)`` points."""
        squares = np.empty((len(self.centres), points.shape[1]), np.float32)
        hazy = self.drifts.any()
        hazes, drifts = haze(bias) if hazy else 0, self.drifts.astype(np.float32)[..., None]
        for row, centre, whiten, drift in zip(
            squares, self.centres, self._whitenings, drifts, strict=True
        ):
            steady = points - drift * hazes if drift.any() else points
            row[:] = squared_distances(steady, centre, whiten)
        if hazy:  # Haze adds no noise, so dividing it out has narrowed the classes.
            squares *= np.square(bias)
        return squares


def relative_density(tails: NDArray[np.float32], power: int) -> NDArray[np.float32]:
    """Give ``(K, n)`` values to the power ``−power / 2``, over the largest of each column.

    A root and a few squarings take a fraction of the time of a logarithm and an exponential.
    """
    base = np.sqrt(tails.min(axis=0) / tails)
    np.maximum(base, exp(-30 / power), out=base)  # Denormal numbers are slow.
    raised = base.copy()
    for bit in f"{power:b}"[1:]:
        raised *= raised
        if bit == "1":
            raised *= base
    return raised


def haze(bias: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give what becomes of a constant when the bias is divided out, less that constant."""
    return np.reciprocal(bias) - 1


def squared_distances(
    points: NDArray[np.float32], centre: NDArray[Any], whiten: NDArray[Any]
) -> NDArray[np.float32]:
    """Give the squared distances of ``(C, n)`` points from a centre, under a `whitening`."""
    away = points - centre.astype(np.float32)[:, None]
    whiten = whiten.astype(np.float32)
    if len(away) == 1:  # A matrix product is slow at this.
        return np.square(away[0] * whiten[0])
    away = whiten @ away
    return np.einsum("cn,cn->n", away, away)


def whitening(scatter: NDArray[Any]) -> NDArray[np.float64]:
    """Give the matrix that turns this scatter into the identity."""
    return np.linalg.inv(np.linalg.cholesky(scatter))


_PATCHES_A_CLASS = 1200
# With no noise at all: how far spreads are drawn together, and how much a class's share counts.
_SHARED, _RARITY = 0.2, 0.35
# A class drifts with the bias only if that varies across it, and explains some of its variance.
_LITTLE_HAZE, _LEAST_EXPLAINED = 0.05, 0.03


def exact_classes(patches: Patches, values: NDArray[np.float64]) -> StudentMixture:
    """Give a narrow class for each of a drawing's ``(K, C)`` values."""
    scatters = np.array([np.eye(values.shape[1]) * (patches.span / 500) ** 2] * len(values))
    return StudentMixture.seen_in(patches, values, scatters, np.zeros(len(values)), 0 * values, 1)


def fit_regions(
    patches: Patches,
    bias: Floats,
    labels: NDArray[np.integer],
    centres: NDArray[np.float64],
    noise_share: float,
) -> StudentMixture:
    """Fit classes to the patches' ``(P, n)`` labels. One without any pixels keeps its centre."""
    own = labels[patches.sites.middle]
    # Under noise, only whole patches can be trusted. Without it, so can a stroke of ink.
    confidence = (
        patches.homogeneity**noise_share * patches.sites.agreement(labels) ** (8 * noise_share**2)
        + 1e-12
    )
    # Rounding may hide a class's noise.
    floor = np.eye(centres.shape[1]) * max(patches.span / 500, 1.5 * patches.resolution) ** 2
    centres, scatters = centres.copy(), np.array([floor] * len(centres))
    drifts, hazes = np.zeros_like(centres), haze(bias)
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
        # Unlike a stride, this keeps the same patches when a few change their class.
        rows = rows[patches.sites.turns[rows] < _PATCHES_A_CLASS / len(rows)]
        weights = confidence[rows] * (labels.take(rows, axis=1) == label)
        drift = _drift(patches.despeckled[:, rows], hazes[rows], confidence[rows])
        steady = patches.pixels.take(rows, axis=2) - drift[:, None, None] * hazes[rows]
        drifts[label] = drift
        centres[label], scatters[label] = _locate(steady, weights, floor)
        # Clipping hides the noise of a class, but not that of the pixels along its edge.
        hidden = np.average(patches.clipped[rows], weights=confidence[rows])
        scatters[label] += hidden * noise / 2 * np.eye(len(floor))
    # A spread that is not noise is in part shading and blur, which any class may have.
    scatters += _SHARED * (1 - noise_share) * (scatters.mean(axis=0) - scatters)
    # Without its rarity counted against it, a small class creeps into the shading of a large one.
    shares = (1 + counts) / len(own)
    priors = -_RARITY * (1 - noise_share) * np.log(shares)
    return StudentMixture.seen_in(patches, centres, scatters, priors, drifts, noise_share)


def _drift(points: Floats, hazes: Floats, weights: NDArray[Any]) -> Floats:
    """Give the slope of ``(C, n)`` points against their shades, if it is large enough to matter."""
    weights = weights / weights.sum()
    hazes = hazes - hazes @ weights
    away = points - (points @ weights)[:, None]
    slope = away @ (weights * hazes) / (np.square(hazes) @ weights + _LITTLE_HAZE**2)
    explained = np.square(slope).sum() * np.square(hazes) @ weights
    return slope * (explained > _LEAST_EXPLAINED * np.square(away).sum(axis=0) @ weights)


def _locate(
    points: NDArray[np.float32], weights: NDArray[Any], floor: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the centre and scatter of ``(C, P, n)`` pixels, leaving out the outliers."""
    middle = len(weights) // 2
    trusted = points[:, middle].compress(weights[middle] >= weights.mean() / 2, axis=1)
    points, weights = points.reshape(len(points), -1), weights.ravel()
    centre = extremes(trusted, 0.5)[0]
    spread = MAD_TO_DEVIATION * extremes(abs(trusted - centre[:, None]), 0.5)[0]
    scatter = floor + np.diag(spread**2)
    for _ in range(2):
        distances = squared_distances(points, centre, whitening(scatter))
        limit = max((len(points) ** 0.5 + 2.25) ** 2, distances[weights > 0].min())
        kept = weights * (distances <= limit)
        kept /= kept.sum()
        centre = centre + (points - centre[:, None]) @ kept
        away = points - centre[:, None]
        scatter = floor + (away * kept) @ away.T
    return centre, scatter
