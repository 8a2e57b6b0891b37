"""The whole image in small blocks, for what a sample cannot tell: that nothing else is there."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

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
_FITTED_BLOCKS = 2048


@dataclass(frozen=True, eq=False)
class Blocks:
    """The ``n`` blocks of about nine pixels that lie inside an image's mask.

    Attributes
    ----------
    means : (C, n) ndarray
    ranges : (n,) ndarray
        The greatest difference within each.
    flat : (n,) ndarray
        Where a corner of each lies in the flattened image.
    shape : tuple of int
        The image's.
    """

    means: Floats
    ranges: Floats
    flat: NDArray[np.intp]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, image: Image) -> Self:
        """Measure an image's blocks."""
        turned = Orientation.of(image)
        sides = np.minimum(turned.shape, _SIDE[image.ndim])
        counts = np.floor_divide(turned.shape, sides).tolist()
        box = tuple(map(slice, np.multiply(counts, sides)))
        values = np.ascontiguousarray(turned.view(image.values)[box])
        total, low, high = (
            reduce_blocks(values, counts, f) for f in (np.add, np.minimum, np.maximum)
        )
        inside = np.ones(total.shape[:-1], bool)
        if image.mask is not None:
            inside = reduce_blocks(turned.view(image.mask)[box], counts, np.logical_and)
        corners = turned.stored(np.array(np.nonzero(inside)) * sides[:, None])
        return cls(
            np.array([plane[inside] for plane in np.moveaxis(total, -1, 0)]) / int(sides.prod()),
            np.max([plane[inside] for plane in np.moveaxis(high - low, -1, 0)], axis=0),
            np.ravel_multi_index(tuple(corners), image.shape),
            image.shape,
        )

    def show_only_shading(self, resolution: float) -> bool:
        """Say whether the image is a smooth surface and noise, with no edge anywhere.

        A vignette has gray levels that are more common than others, and yet no classes.
        """
        some = subsample(np.arange(len(self.flat)), _FITTED_BLOCKS)
        if len(some) < 4 * _DEGREE ** min(len(self.shape), 2):
            return False
        surface = BiasField.even(self._places(some), _DEGREE)
        basis = surface.basis(self._places(some)).astype(float)
        weights = np.linalg.lstsq(basis @ basis.T, basis @ self.means[:, some].T)[0].T
        # Nine normal values span three deviations, and their mean has a third of one.
        noise, extent = np.median(self.ranges[some]) / 9, np.ptp(weights @ basis, axis=1).max()
        error = noise + _TOLERANCE * extent + resolution / 2
        if extent < 9 * noise or np.std(self.means[:, some] - weights @ basis) > 1.2 * error:
            return False
        residuals = (
            self.means[:, part] - weights @ surface.basis(self._places(part))
            for part in chunks(len(self.flat), 2**14)
        )
        # The brightest part may be several times as noisy as the median.
        return all(abs(part).max() < 7 * error for part in residuals)

    def _places(self, chosen: NDArray[np.intp] | slice) -> NDArray[np.float64]:
        return np.transpose(np.unravel_index(self.flat[chosen], self.shape)) / self.shape
