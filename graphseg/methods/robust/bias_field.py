"""Uneven light, or an MRI's bias field: a smooth factor on every value of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

_DEGREE = 4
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
    """

    coefficients: NDArray[np.float64]
    box: NDArray[np.float64]

    @classmethod
    def even(cls, places: NDArray[np.float64]) -> Self:
        """Give the field that is 1 everywhere, ready to be fitted at ``(n, ndim)`` places."""
        box = np.array([places.min(axis=0) - 1e-6, places.max(axis=0) + 1e-6])
        return cls(np.zeros((_DEGREE + 1,) * places.shape[1]), box)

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
        return replace(self, box=(self.box * shape - start) / (stop - start))

    @property
    def powers(self) -> NDArray[np.intp]:
        """The ``(terms, ndim)`` degree of each term along each axis. The constant comes first."""
        every = product(range(_DEGREE + 1), repeat=self.coefficients.ndim)
        return np.array([powers for powers in every if sum(powers) <= _DEGREE])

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
        inside = np.interp(fractions, self.box[:, axis], [-1, 1])
        return legvander(inside, _DEGREE).T.astype(np.float32)


def as_factors(logs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn the polynomial's values into the field's, in place."""
    return np.exp(logs.clip(-_LARGEST_LOG, _LARGEST_LOG, out=logs), out=logs)
