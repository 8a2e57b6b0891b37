"""Classes as Student's t-distributions, and what a value costs in each."""

from dataclasses import dataclass
from math import exp, gamma
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .class_search import first_smallest, nearest
from .patches import Patches

_FREEDOM = 8
_FEWEST_STRAYS = 1e-4
# Blur alone spreads a class by about this share of the way to the next.
_BLUR = 1 / 16


@dataclass(frozen=True, eq=False)
class TClasses:
    """``K`` heavy-tailed classes in ``C`` channels.

    Attributes
    ----------
    centres : (K, C) ndarray
    scatters : (K, C, C) ndarray
    priors : (K,) ndarray
        Each class's cost before a pixel is seen.
    drifts : (K, C) ndarray
        How far each centre moves with the `shade`. It is 0 where the light multiplies the class as
        it does the others, and not where it is haze, or falls on the ground alone.
    strays : float
        The share of pixels whose value says nothing of their class. It bounds every cost.
    """

    centres: NDArray[np.float64]
    scatters: NDArray[np.float64]
    priors: NDArray[np.float64]
    drifts: NDArray[np.float64]
    strays: float

    @classmethod
    def seen_in(
        cls,
        patches: Patches,
        centres: NDArray[np.float64],
        scatters: NDArray[np.float64],
        priors: NDArray[np.float64],
        drifts: NDArray[np.float64],
        whiteness: float,
    ) -> Self:
        """Give fitted classes with room for the blur and the outliers in the patches."""
        gaps = np.square(centres[:, None] - centres).sum(axis=2)
        gap = min(gaps[np.triu_indices(len(centres), 1)], default=0)
        scatters = scatters + (1 - whiteness) * _BLUR**2 * gap * np.eye(centres.shape[1])
        variances = np.trace(scatters, axis1=1, axis2=2)[nearest(patches.levels, centres)]
        jumps = np.square(patches.pixels[:, patches.sites.middle] - patches.despeckled).sum(axis=0)
        # As many outliers again fall too near their neighbours to be seen.
        strays = np.clip(2 * np.mean(jumps > 9 * variances), _FEWEST_STRAYS, 0.5)
        return cls(centres, scatters, priors, drifts, float(strays))

    @property
    def deviations(self) -> NDArray[np.float64]:
        """The ``(K, C)`` scale of each class in each channel."""
        return np.sqrt(np.diagonal(self.scatters, axis1=1, axis2=2))

    def ordered(self, keys: NDArray[Any]) -> Self:
        """Give the same classes in the order of their keys."""
        order = np.argsort(keys, kind="stable")
        parts = self.centres[order], self.scatters[order], self.priors[order], self.drifts[order]
        return type(self)(*parts, self.strays)

    def distances(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give the ``(..., K)`` distances of ``(..., C)`` values, in deviations a channel."""
        points = values.reshape(-1, values.shape[-1]).T
        parts = zip(self.centres, self.scatters, strict=True)
        squares = np.stack([squared_distances(points, *part) for part in parts], axis=-1)
        return np.sqrt(squares / len(points)).reshape(*values.shape[:-1], -1)

    def brightness_density(self, label: int, values: NDArray[Any]) -> NDArray[np.float64]:
        """Give the density of one class's mean over the channels."""
        variance = _FREEDOM * self.scatters[label].mean()
        height = gamma((_FREEDOM + 1) / 2) / gamma(_FREEDOM / 2) / (np.pi * variance) ** 0.5
        squares = np.square(values - self.centres[label].mean())
        return height * (1 + squares / variance) ** (-(_FREEDOM + 1) / 2)

    def costs(self, points: NDArray[np.float32], light: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give ``−log P(class | value)`` for ``(C, n)`` points in this light, as ``(K, n)``."""
        tails = self._tails(points, light)
        shares = relative_density(tails, _FREEDOM + len(points))
        shares *= (1 - self.strays) / shares.sum(axis=0)
        shares += self.strays / len(shares)
        return np.negative(np.log(shares, out=shares), out=shares)

    def likeliest(
        self, points: NDArray[np.float32], light: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """Give the cheapest class of each of ``(C, ..., n)`` points, in ``(n,)`` light."""
        light = np.broadcast_to(light, points.shape[1:])
        tails = self._tails(points.reshape(len(points), -1), light.ravel())
        return first_smallest(tails).reshape(light.shape)

    def _tails(
        self, points: NDArray[np.float32], light: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Give ``(K, n)`` numbers of which each class's share times its density is a power."""
        n_classes, n_channels = self.centres.shape
        # Far beyond the outermost class, a wider class's tail would win over it.
        reach = 2 * self.deviations + abs(self.drifts) / 2
        points = np.maximum(points, (self.centres - reach).min(axis=0)[:, None].astype(np.float32))
        np.minimum(
            points, (self.centres + reach).max(axis=0)[:, None].astype(np.float32), out=points
        )
        tails = np.empty((n_classes, points.shape[1]), np.float32)
        hazy = self.drifts.any()
        shades, drifts = shade(light) if hazy else 0, self.drifts.astype(np.float32)[..., None]
        for row, centre, scatter, drift in zip(
            tails, self.centres, self.scatters, drifts, strict=True
        ):
            steady = points - drift * shades if drift.any() else points
            row[:] = squared_distances(steady, centre, scatter)
        if hazy:  # Haze adds no noise, so dividing it out has narrowed the classes.
            tails *= np.square(light)
        tails += _FREEDOM
        heights = self.priors + np.linalg.slogdet(self.scatters)[1] / 2
        tails *= np.exp((heights - heights.min()) * 2 / (_FREEDOM + n_channels), dtype=np.float32)[
            :, None
        ]
        return tails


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


def shade(light: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give what becomes of a constant when the light is divided out, less that constant."""
    return np.reciprocal(light) - 1


def squared_distances(
    points: NDArray[np.float32], centre: NDArray[Any], scatter: NDArray[Any]
) -> NDArray[np.float32]:
    """Give the squared Mahalanobis distances of ``(C, n)`` points from a centre."""
    away = points - centre.astype(np.float32)[:, None]
    whiten = whitening(scatter).astype(np.float32)
    if len(away) == 1:  # A matrix product is slow at this.
        return np.square(away[0] * whiten[0])
    away = whiten @ away
    return np.einsum("cn,cn->n", away, away)


def whitening(scatter: NDArray[Any]) -> NDArray[np.float64]:
    """Give the matrix that turns this scatter into the identity."""
    return np.linalg.inv(np.linalg.cholesky(scatter))
