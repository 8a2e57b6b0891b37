"""Intensity normalisation: the scale of training images, carried over to a new image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image

# Histograms run over powers of two of white, with a bin more for all that lies beyond either end.
_EDGES = np.linspace(-12, 1, 13 * 8 + 1)
_PEAK_PERCENTILE = 99.5
# Another scale is taken only if it leaves under this share of the mismatch, and removes this much.
_MUCH_LESS, _CLEARLY_LESS = 0.5, 0.2
# An image with this share of its pixels where training had none is not on the training scale.
_FOREIGN = 0.3


@dataclass(frozen=True, eq=False)
class IntensityScale:
    """The scale on which a potential was trained.

    Scaling each image by its own brightest pixel would turn a crop of gray matter white, and let
    one hot pixel darken all the rest. So a new image keeps the training scale, converted between
    bit depths, unless its histogram plainly fits the training images' at another.

    Attributes
    ----------
    white, peak : float
        The brightest value in the training images, and one that few exceed.
    dtype : str
        How they were stored.
    n_channels : int
        How many channels they had.
    histogram : ndarray
        The shares of their values that are not zero, by their logarithm.
    """

    white: float
    peak: float
    dtype: str
    n_channels: int
    histogram: NDArray[np.float64]

    @classmethod
    def of(cls, images: Sequence[Image]) -> Self:
        """Find the scale of some training images, which need not share a dtype."""
        first = cls._of_levels(_magnitudes(images[0].typical_values), images[0].white, images[0])
        gains = [first.white / first._white_of(image) for image in images]
        pairs = list(zip(images, gains, strict=True))
        levels = np.concatenate([_magnitudes(image.typical_values) * gain for image, gain in pairs])
        return cls._of_levels(levels, max(image.white * gain for image, gain in pairs), images[0])

    @classmethod
    def _of_levels(cls, levels: NDArray[np.float64], white: float, like: Image) -> Self:
        dtype = like.typical_values.dtype.name
        return cls(
            white, _peak(levels) or white, dtype, like.n_channels, _histogram(levels / white)
        )

    def check_fitted_state(self) -> None:
        """Refuse what is no scale, as a damaged file's may be."""
        known = self.dtype in np.sctypeDict and self.histogram.shape == (len(_EDGES) + 1,)
        if not (known and 0 < self.white < np.inf and 0 < self.peak < np.inf):
            raise InputError("Its record of the training images' brightness is damaged.")

    def match(self, image: Image) -> Image:
        """Give the image with its `Image.values` on the training scale."""
        white = self._white_of(image)
        return image if white == image.white else replace(image, full_scale=white)

    def _white_of(self, image: Image) -> float:
        if image.n_channels != self.n_channels:
            raise InputError(
                f"The model was trained on images with {self.n_channels} channels, but this one "
                f"has {image.n_channels}. Convert it, or train on images like it."
            )
        levels, dtype = _magnitudes(image.typical_values), image.typical_values.dtype
        if not levels.size:
            return self.white
        peak = _peak(levels)
        old, new = _depth(self.peak, np.dtype(self.dtype)), _depth(peak, dtype)
        converted = self.white * new / old
        best = self.white if dtype.name == self.dtype else converted
        histogram = cache(lambda white: _histogram(levels / white))
        for other in (self.white, converted, self.white * peak / self.peak):
            if other != best and self._fits_better(histogram(other), histogram(best)):
                best = other
        return best

    def _fits_better(self, other: NDArray[np.float64], usual: NDArray[np.float64]) -> bool:
        left, before = (1 - np.minimum(h, self.histogram).sum() for h in (other, usual))
        foreign = usual[self.histogram == 0].sum() > _FOREIGN
        return bool(before - left > _CLEARLY_LESS and (foreign or left < _MUCH_LESS * before))


def _magnitudes(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.abs(values[values != 0], dtype=np.float64)


def _peak(levels: NDArray[np.float64]) -> float:
    return float(np.percentile(levels, _PEAK_PERCENTILE, method="lower")) if levels.size else 0.0


def _depth(peak: float, dtype: np.dtype[Any]) -> float:
    """Give the top of the usual range that holds values of this size."""
    if dtype.kind in "fb" and peak <= 1:
        return 1.0
    tops = (4095, 65535) if dtype.name == "uint16" else (255, 4095, 65535)
    return float(next((top for top in tops if peak <= top), tops[-1]))


def _histogram(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    counts = np.bincount(np.searchsorted(_EDGES, np.log2(levels)), minlength=len(_EDGES) + 1)
    return np.convolve(counts, [0.25, 0.5, 0.25], "same") / max(len(levels), 1)
