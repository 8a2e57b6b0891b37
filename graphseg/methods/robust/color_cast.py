"""A colour cast that varies across a picture, as across a fundus: a bias field for each channel.

So free a field could absorb whole regions. It is only for a picture that is one ground, with small
or thin structures on it, and is fitted to that ground by robust regression (Geman-McClure).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.cache import cached
from ...core.image import Image
from ...imaging.mosaic import Mosaic
from ...imaging.statistics import weighted_median
from .bias_field import BiasField
from .patches import Floats, Patches
from .value_space import ValueSpace

_STEPS, _RIDGE, _MOST_PATCHES = 5, 1e-3, 1500


@dataclass(frozen=True, eq=False)
class ColorCast:
    """The factor on each channel, with a geometric mean of 1 over the ground.

    It multiplies what lies above ``origin``.
    """

    fields: tuple[BiasField, ...]
    origin: float = ValueSpace.origin

    @classmethod
    def fitted(cls, patches: Patches, space: ValueSpace, degree: int) -> tuple[Self, float]:
        """Fit it to the ground. Also give the `color_variance` that it leaves."""
        some = slice(None, None, 1 + len(patches.homogeneity) // _MOST_PATCHES)
        flat = BiasField.even(patches.sites.places, degree, patches.sites.field)
        basis = flat.basis(patches.sites.places[some]).astype(np.float64)
        logs, homogeneity = space.logs(patches.levels[:, some]), patches.homogeneity[some]
        ridge = np.diag(_RIDGE * flat.powers.sum(axis=1) ** 2)
        squares = _squares_from_median(logs, homogeneity)
        for _ in range(_STEPS):
            width = 2 * weighted_median(squares, homogeneity) + 1e-9
            weighted = basis * (homogeneity / np.square(1 + squares / width))
            weights = np.linalg.solve(weighted @ basis.T + ridge, weighted @ logs.T).T
            squares = np.square(logs - weights @ basis).mean(axis=0)
        weights[:, 0] -= (weights @ basis).mean(axis=1)
        cast = cls(tuple(map(flat.with_weights, weights)), space.origin)
        return cast, weighted_median(squares, homogeneity)

    def on_grid(self, shape: tuple[int, ...]) -> Floats:
        """Give the ``(*shape, C)`` factors."""
        return np.stack([field.on_grid(shape) for field in self.fields], axis=-1)

    def removed(self, image: Image) -> Image:
        """Give the image without this cast, on the scale of its `Image.values`."""

        def divided() -> Image:
            values = (image.values - self.origin) / self.on_grid(image.shape) + self.origin
            even = replace(image, data=values, full_scale=1.0, whole=None)
            Mosaic.of(image).assume_for(even)
            return even

        return cached(image, self, divided)

    def within(self, region: Sequence[slice], shape: Sequence[int]) -> Self:
        """Give this cast for a part of a grid."""
        return replace(self, fields=tuple(field.within(region, shape) for field in self.fields))


def color_variance(logs: Floats, weights: Floats, labels: NDArray[np.integer]) -> float:
    """Give the median square by which the ``(C, n)`` logs of levels differ from their label's."""
    squares = np.zeros(len(weights))
    for own in labels == np.unique(labels)[:, None]:
        squares[own] = _squares_from_median(logs[:, own], weights[own])
    return weighted_median(squares, weights)


def _squares_from_median(logs: Floats, weights: Floats) -> NDArray[np.floating]:
    return np.mean([np.square(row - weighted_median(row, weights)) for row in logs], axis=0)
