"""Fit the uneven light on an image to a sample of its patches.

Two patches of one class should have the same level wherever they lie. The field is the one that
makes most pairs agree, and pairs that still differ by far more than the noise count for nothing.
Near patches mostly share a class, so the fit starts from those and needs no labels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import weighted_median
from .bias_field import BiasField, as_factors
from .patches import CRISP, Floats, Patches

# How far a pair may disagree and still count, in median squared differences.
_FIRST_TOLERANCE, _LAST_TOLERANCE, _LABELLED_TOLERANCE = 8.0, 2.0, 30.0
_LEVELLING_STEPS, _FOLLOWING_STEPS = 3, 2


class LightFit:
    """A field, as ``(2, m)`` pairs of patches improve it. Their values are linear in the light."""

    def __init__(self, start: BiasField, patches: Patches) -> None:
        self._start, self.patches = start, patches
        basis, degrees = start.basis(patches.sites.places)[1:], start.powers[1:].sum(axis=1)
        self._middle = basis.mean(axis=1)
        self._basis = (basis - self._middle[:, None]).astype(np.float32)
        self._weights = start.weights[1:]
        # Where regions have shading of their own, a supple field would soak up anatomy, and a
        # strict comparison would reject pairs of one class.
        crisp = patches.whiteness() >= CRISP
        self._stiffness = np.diag(100.0 * degrees**4 if crisp else 300.0 * degrees**6)
        self._slack = 0.0 if crisp else patches.span / 33

    @property
    def field(self) -> BiasField:
        """The field so far, whose geometric mean over the patches is 1."""
        return self._start.with_weights(np.append(-self._middle @ self._weights, self._weights))

    @property
    def factors(self) -> Floats:
        """The field at each patch."""
        return as_factors(self._weights.astype(np.float32) @ self._basis)

    def level(self) -> None:
        """Make pure patches agree: near ones first, then ever farther."""
        rng, places = np.random.default_rng(0), self.patches.sites.places
        inside = ((places - self._start.box[0]) / np.diff(self._start.box, axis=0)).T
        sizes = 2.0 ** np.arange(-round(8 / len(inside)), 1)
        tolerances = np.geomspace(_FIRST_TOLERANCE, _LAST_TOLERANCE, len(sizes))
        stages = [_pairs(_cells(inside, size, rng), rng) for size in sizes]
        for pairs, tolerance in zip(stages, tolerances, strict=True):
            self._agree(
                pairs, self.patches.purity, self._noise(stages[0]), tolerance, _LEVELLING_STEPS
            )

    def follow(self, labels: NDArray[np.integer]) -> None:
        """Make patches agree with those whose ``(P, n)`` labels are the same."""
        sites = self.patches.sites
        pairs = _pairs(np.array([labels[sites.middle]] * 2), np.random.default_rng(0))
        trust = sites.agreement(labels) ** 4
        self._agree(pairs, trust, self._noise(pairs), _LABELLED_TOLERANCE, _FOLLOWING_STEPS)

    def _noise(self, pairs: NDArray[np.intp]) -> float:
        """Give the median squared difference of the pure pairs."""
        pairs, patches = pairs[:, :: 1 + pairs.shape[1] // 4096], self.patches
        squares = np.square(self._compare(pairs)[0]).mean(axis=0)
        trust = (patches.purity * ~patches.clipped)[pairs].prod(axis=0)
        return max(weighted_median(squares, trust), (patches.span / 500) ** 2)

    def _agree(
        self, pairs: NDArray[np.intp], trust: Floats, noise: float, tolerance: float, n_steps: int
    ) -> None:
        """Take some steps of reweighted least squares."""
        changes = self._basis.take(pairs[0], axis=1) - self._basis.take(pairs[1], axis=1)
        trust = trust.take(pairs).prod(axis=0)
        precision = self.patches.sites.independent**0.5 / (2 * noise)
        width = max(tolerance * noise, self._slack**2)
        for _ in range(n_steps):
            difference, level = self._compare(pairs)
            misfit = np.square(difference).mean(axis=0) / (2 * width)
            # A tiny vote is none, because denormal numbers are slow.
            votes = trust * np.exp(-np.minimum(misfit, 20))
            votes *= votes > 1e-8
            curvature = (changes * (votes * np.square(level).mean(axis=0))) @ changes.T
            slope = changes @ (votes * (level * difference).mean(axis=0))
            prior = self._stiffness / precision
            self._weights += np.linalg.solve(curvature + prior, slope - prior @ self._weights)

    def _compare(self, pairs: NDArray[np.intp]) -> tuple[Floats, Floats]:
        levels = self.patches.levels / self.factors
        first, second = levels.take(pairs[0], axis=1), levels.take(pairs[1], axis=1)
        return first - second, (first + second) / 2


def _cells(places: NDArray[Any], size: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Number the cell that holds each of ``(ndim, n)`` places, in two grids of this cell size."""
    shifts = rng.random((2, len(places), 1)) * (size < 1)
    return 1024.0 ** np.arange(len(places)) @ np.floor(places / size + shifts)


def _pairs(groupings: NDArray[Any], rng: np.random.Generator) -> NDArray[np.intp]:
    """Chain the patches of each group in a random order, in each of several groupings."""
    chains = np.argsort(groupings + rng.random(groupings.shape) / 2, axis=1)
    linked = np.diff(np.take_along_axis(groupings, chains, axis=1), axis=1) == 0
    return np.array([chains[:, 1:][linked], chains[:, :-1][linked]])
