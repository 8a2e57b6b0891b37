"""The bias field of an MRI, or uneven light: a smooth factor on every value of an image.

Two patches of one class should have the same level wherever they lie. The field is the one that
makes most pairs agree, by a redescending M-estimator (Welsch's), so that pairs of different classes
count for nothing. Near patches mostly share a class, so the fit starts from those, with no labels.
The fields of a mosaic share one bias field.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from ...imaging.statistics import weighted_median
from .patches import PIECEWISE_CONSTANT, Floats, Patches

Pairs: TypeAlias = NDArray[np.intp]

_LARGEST_LOG = 1.5


@dataclass(frozen=True, eq=False)
class BiasField:
    """The exponential of a polynomial. It knows no grid: places are fractions of the extent.

    Attributes
    ----------
    coefficients : ndarray
        Of products of Legendre polynomials, with one axis for each of the image's.
    box : (2, ndim) ndarray
        The corners between which it was fitted. Beyond them it stays as it is at their edge.
    field : (2, ndim) ndarray or None
        In a mosaic, the corners of the field that holds ``box``. Every other field is lit like it.
    """

    coefficients: NDArray[np.float64]
    box: NDArray[np.float64]
    field: NDArray[np.float64] | None = None

    @classmethod
    def even(
        cls, places: NDArray[np.float64], degree: int, field: NDArray[np.float64] | None = None
    ) -> Self:
        """Give the field that is 1 everywhere, ready to be fitted at ``(n, ndim)`` places."""
        places = places if field is None else _wrapped(places, *field)
        box = np.array([places.min(axis=0) - 1e-6, places.max(axis=0) + 1e-6])
        return cls(np.zeros((degree + 1,) * places.shape[1]), box, field)

    def on_grid(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Give the factor at every pixel of a grid that covers the whole extent."""
        logs = self.coefficients.astype(np.float32)
        for axis, size in enumerate(shape):
            polynomials = self._polynomials(axis, (np.arange(size) + 0.5) / size)
            logs = np.tensordot(logs, polynomials, axes=(0, 0))
        return as_factors(logs)

    def within(self, region: Sequence[slice], shape: Sequence[int]) -> Self:
        """Give this field for a part of a grid, with that part as the whole extent."""
        ends = [part.indices(size)[:2] for part, size in zip(region, shape, strict=True)]
        start, stop = np.transpose(ends)
        field = None if self.field is None else (self.field * shape - start) / (stop - start)
        return replace(self, box=(self.box * shape - start) / (stop - start), field=field)

    @property
    def degree(self) -> int:
        """The polynomial's degree."""
        return len(self.coefficients) - 1

    @property
    def powers(self) -> NDArray[np.intp]:
        """The ``(terms, ndim)`` degree of each term along each axis. The constant comes first."""
        every = product(range(self.degree + 1), repeat=self.coefficients.ndim)
        return np.array([powers for powers in every if sum(powers) <= self.degree])

    @property
    def weights(self) -> NDArray[np.float64]:
        """The coefficient of each term."""
        return self.coefficients[*self.powers.T]

    def with_weights(self, weights: NDArray[np.float64]) -> Self:
        """Give the field that has these `weights`."""
        coefficients = np.zeros_like(self.coefficients)
        coefficients[*self.powers.T] = weights
        return replace(self, coefficients=coefficients)

    def basis(self, places: NDArray[np.float64]) -> NDArray[np.float32]:
        """Give the ``(terms, n)`` value of each term at ``(n, ndim)`` places."""
        axes = enumerate(zip(places.T, self.powers.T, strict=True))
        return reduce(np.multiply, (self._polynomials(a, at)[powers] for a, (at, powers) in axes))

    def _polynomials(self, axis: int, fractions: NDArray[Any]) -> NDArray[np.float32]:
        if self.field is not None:
            fractions = _wrapped(fractions, *self.field[:, axis])
        inside = np.interp(fractions, self.box[:, axis], [-1, 1])
        return legvander(inside, self.degree).T.astype(np.float32)


def _wrapped(places: NDArray[Any], start: Any, stop: Any) -> NDArray[np.float64]:
    return start + (places - start) % (stop - start)


def as_factors(logs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn the polynomial's values into the field's, in place."""
    return np.exp(logs.clip(-_LARGEST_LOG, _LARGEST_LOG, out=logs), out=logs)


# How far a pair may disagree and still count, in median squared differences.
_FIRST_TOLERANCE, _LAST_TOLERANCE, _LABELLED_TOLERANCE = 8.0, 2.0, 30.0
# A field is kept if it makes this many times as many pairs agree, and one more.
_LEAST_GAIN = 1.025
_LEVELLING_STEPS, _FOLLOWING_STEPS = 3, 2


class BiasFit:
    """A field, as ``(2, m)`` pairs of patches improve it. Their values are linear in the light."""

    def __init__(self, start: BiasField, patches: Patches) -> None:
        self._start, self.patches = start, patches
        basis, degrees = start.basis(patches.sites.places)[1:], start.powers[1:].sum(axis=1)
        self._middle = basis.mean(axis=1)
        self._basis = (basis - self._middle[:, None]).astype(np.float32)
        self._weights = start.weights[1:]
        # Where regions have shading of their own, a flexible field would absorb anatomy, and a
        # strict comparison would reject pairs of one class.
        piecewise_constant = patches.noise_share() >= PIECEWISE_CONSTANT
        self._penalty = np.diag((100.0 if piecewise_constant else 1000.0) * degrees**4)
        self._least_tolerance = 0.0 if piecewise_constant else patches.span / 33

    @property
    def field(self) -> BiasField:
        """The field so far, whose geometric mean over the patches is 1."""
        return self._start.with_weights(np.append(-self._middle @ self._weights, self._weights))

    @property
    def factors(self) -> Floats:
        """The field at each patch."""
        return as_factors(self._weights.astype(np.float32) @ self._basis)

    @classmethod
    def levelled(cls, patches: Patches, degree: int) -> Self:
        """Fit a field without labels. It stays 1 unless it makes clearly more pairs agree."""
        sites = patches.sites
        flat = cls(BiasField.even(sites.places, degree or 1, sites.field), patches)
        return flat._improved(_stages(sites.canonical, sites.turns)) if degree else flat

    @classmethod
    def spans_the_fields(cls, patches: Patches, degree: int) -> bool:
        """Say whether one field over all of a mosaic makes like places in its fields agree.

        If so, what recurs is not the light but the specimen, as on a plate of wells.
        """
        sites = patches.sites
        across = _stages(sites.canonical, np.random.default_rng(1).random(len(sites.turns)))[1]
        flat = cls(BiasField.even(sites.places, degree), patches)
        return flat._improved(_stages(sites.unfolded, sites.turns), across).is_uneven

    def _improved(self, stages: list[Pairs], judged: Pairs | None = None) -> Self:
        """Make homogeneous patches agree: near ones first, then ever farther."""
        # Clipping hides the light.
        fit, weight = copy(self), self.patches.homogeneity * self.patches.specimen
        # The pairs whose turns are closest lie in one field, even if there are many.
        gaps = abs(np.subtract(*self.patches.sites.turns[stages[0]]))
        nearest = stages[0][:, np.argsort(gaps)[: 1 + len(gaps) // 4]]
        tolerances = np.geomspace(_FIRST_TOLERANCE, _LAST_TOLERANCE, len(stages))
        for pairs, tolerance in zip(stages, tolerances, strict=True):
            fit._agree(pairs, weight, fit._noise(nearest), tolerance, _LEVELLING_STEPS)
        # A field that brings hardly any more pairs together has only fitted the image's content.
        noise, judged = fit._noise(nearest), stages[-1] if judged is None else judged
        after, before = (own._agreement(judged, weight, noise) for own in (fit, self))
        return fit if after > _LEAST_GAIN * before + 1 else self

    @property
    def is_uneven(self) -> bool:
        """Whether the field is other than 1."""
        return bool(self._weights.any())

    def _agreement(self, pairs: Pairs, weight: Floats, noise: float) -> float:
        width = max(_LAST_TOLERANCE * noise, self._least_tolerance**2)
        return float(weight[pairs].prod(axis=0) @ _welsch(self._compare(pairs)[0], width))

    def follow(self, labels: NDArray[np.integer]) -> None:
        """Make patches agree with those whose ``(P, n)`` labels are the same."""
        sites = self.patches.sites
        order = np.random.default_rng(0).random((2, labels.shape[1]))
        pairs = _pairs(np.array([labels[sites.middle]] * 2), order)
        weight = sites.agreement(labels) ** 4
        self._agree(pairs, weight, self._noise(pairs), _LABELLED_TOLERANCE, _FOLLOWING_STEPS)

    def _noise(self, pairs: Pairs) -> float:
        """Give the median squared difference of the homogeneous pairs."""
        pairs, patches = pairs[:, :: 1 + pairs.shape[1] // 4096], self.patches
        squares = np.square(self._compare(pairs)[0]).mean(axis=0)
        weight = (patches.homogeneity * ~patches.clipped)[pairs].prod(axis=0)
        return max(weighted_median(squares, weight), (patches.span / 500) ** 2)

    def _agree(
        self, pairs: Pairs, weight: Floats, noise: float, tolerance: float, n_steps: int
    ) -> None:
        """Take some steps of reweighted least squares."""
        changes = self._basis.take(pairs[0], axis=1) - self._basis.take(pairs[1], axis=1)
        weight = weight.take(pairs).prod(axis=0)
        precision = self.patches.sites.independent**0.5 / (2 * noise)
        width = max(tolerance * noise, self._least_tolerance**2)
        for _ in range(n_steps):
            difference, level = self._compare(pairs)
            # A tiny weight is none, because denormal numbers are slow.
            robust_weights = weight * _welsch(difference, width)
            robust_weights *= robust_weights > 1e-8
            curvature = (changes * (robust_weights * np.square(level).mean(axis=0))) @ changes.T
            slope = changes @ (robust_weights * (level * difference).mean(axis=0))
            prior = self._penalty / precision
            step = np.linalg.solve(curvature + prior, slope - prior @ self._weights)
            self._weights = self._weights + step

    def _compare(self, pairs: Pairs) -> tuple[Floats, Floats]:
        levels = self.patches.levels / self.factors
        first, second = levels.take(pairs[0], axis=1), levels.take(pairs[1], axis=1)
        return first - second, (first + second) / 2


def _welsch(differences: Floats, width: float) -> Floats:
    """Give Welsch's weight of ``(C, m)`` differences, for a squared ``width``."""
    return np.exp(-np.minimum(np.square(differences).mean(axis=0) / (2 * width), 20))


def _stages(sites: NDArray[np.intp], turns: NDArray[np.float64]) -> list[Pairs]:
    """Pair up ``(ndim, n)`` sites within cells that double in size, until one holds them all."""
    rng = np.random.default_rng(0)
    inside = (sites - sites.min(axis=1, keepdims=True)) / (1 + np.ptp(sites, axis=1)[:, None])
    sizes = 2.0 ** np.arange(-round(8 / len(inside)), 1)
    # Partners mostly lie in one field of a mosaic, and so see the same part of the specimen.
    return [
        _pairs(_cells(inside, size, rng), 0.98 * turns + 0.02 * rng.random((2, len(turns))))
        for size in sizes
    ]


def _cells(places: NDArray[Any], size: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Number the cell that holds each of ``(ndim, n)`` places, in two grids of this cell size."""
    shifts = rng.random((2, len(places), 1)) * (size < 1)
    return 1024.0 ** np.arange(len(places)) @ np.floor(places / size + shifts)


def _pairs(groupings: NDArray[Any], order: NDArray[np.float64]) -> Pairs:
    """Chain the patches of each group by keys from 0 to 1, in each of several groupings."""
    chains = np.argsort(groupings + order / 2, axis=1)
    linked = np.diff(np.take_along_axis(groupings, chains, axis=1), axis=1) == 0
    return np.array([chains[:, 1:][linked], chains[:, :-1][linked]])
