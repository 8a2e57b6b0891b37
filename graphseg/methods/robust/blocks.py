"""The whole image in small blocks, for what a sample cannot tell: that nothing else is there."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import Box, corner, sides
from ...core.image import Image
from ...core.parallel import chunks
from ...imaging.orientation import Orientation
from ...imaging.resample import reduce_blocks
from ...imaging.statistics import subsample
from .bias_field import BiasField
from .patches import Floats

# By the number of axes, for about nine pixels a block.
_SIDE = {1: 9, 2: 3, 3: 2}
# Shading is a polynomial of this degree, to within this share of its range.
_DEGREE, _TOLERANCE = 8, 0.01
_FITTED_BLOCKS = {1: 2048, 2: 2048, 3: 8192}
# A flat ground lies within this share of the range from either end.
_GROUND = 0.2


@dataclass(frozen=True, eq=False)
class Blocks:
    """The ``n`` blocks of about nine pixels that lie inside the mask, in one field of an image.

    Attributes
    ----------
    means : (C, n) ndarray
    ranges : (n,) ndarray
        The greatest difference within each.
    flat : (n,) ndarray
        Where a corner of each lies in the flattened field.
    box : tuple of slice
        The field, cropped to the mask.
    lags : (ndim,) ndarray
        How far apart in the order of the blocks the neighbours along each axis mostly are.
    """

    means: Floats
    ranges: Floats
    flat: NDArray[np.intp]
    box: Box
    lags: NDArray[np.intp]

    @classmethod
    def of(cls, image: Image, turned: Orientation) -> Self:
        """Measure the blocks of one field."""
        block = np.minimum(turned.shape, _SIDE[image.ndim])
        counts = np.floor_divide(turned.shape, block).tolist()
        box = tuple(map(slice, np.multiply(counts, block)))
        values = np.ascontiguousarray(turned.view(image.values)[box])
        total, low, high = (
            reduce_blocks(values, counts, f) for f in (np.add, np.minimum, np.maximum)
        )
        inside = np.ones(total.shape[:-1], bool)
        if image.mask is not None:
            inside = reduce_blocks(turned.view(image.mask)[box], counts, np.logical_and)
        corners = turned.stored(np.array(np.nonzero(inside)) * block[:, None])
        return cls(
            np.array([plane[inside] for plane in np.moveaxis(total, -1, 0)]) / int(block.prod()),
            np.max([plane[inside] for plane in np.moveaxis(high - low, -1, 0)], axis=0),
            np.ravel_multi_index(tuple((corners.T - corner(turned.box)).T), sides(turned.box)),
            turned.box,
            np.cumprod([1, *counts[:0:-1]]),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The field's shape."""
        return sides(self.box)

    def show_flat_ground(self) -> bool:
        """Say whether most blocks lie at one end of the range, which no lens's shading does."""
        if not self.flat.size:
            return False
        low, middle, high = np.quantile(subsample(self.means.mean(axis=0)), [0.02, 0.5, 0.98])
        return bool(min(middle - low, high - middle) < _GROUND * (high - low))

    def show_only_shading(self, resolution: float) -> bool:
        """Say whether the image is a smooth surface and noise, with no edge anywhere.

        A vignette has gray levels that are more common than others, and yet no classes.
        """
        some = subsample(np.arange(len(self.flat)), _FITTED_BLOCKS[len(self.shape)])
        if len(some) < 4 * _DEGREE ** min(len(self.shape), 2):
            return False
        surface = BiasField.even(self._places(some), _DEGREE)
        basis = surface.basis(self._places(some)).astype(float)
        weights = np.linalg.lstsq(basis @ basis.T, basis @ self.means[:, some].T)[0].T
        # Nine normal values span three deviations, and their mean has a third of one.
        noise, extent = np.median(self.ranges[some]) / 9, np.ptp(weights @ basis, axis=1).max()
        error = noise + _TOLERANCE * extent + resolution / 2

        def residuals(part: NDArray[np.intp] | slice) -> NDArray[np.float64]:
            return self.means[:, part] - weights @ surface.basis(self._places(part))

        if extent < 9 * noise or np.std(own := residuals(some)) > 1.2 * error:
            return False
        # Neighbouring blocks share little noise, but they share what a faint edge leaves.
        beside = (residuals((some - lag) % len(self.flat)) for lag in self.lags)
        if max(np.mean(own * other) for other in beside) > (error - 0.5 * noise) ** 2:
            return False
        # The brightest part may be several times as noisy as the median.
        return all(abs(residuals(part)).max() < 7 * error for part in chunks(len(self.flat), 2**14))

    def _places(self, chosen: NDArray[np.intp] | slice) -> NDArray[np.float64]:
        return np.transpose(np.unravel_index(self.flat[chosen], self.shape)) / self.shape
