"""Intensity normalisation: an image's range without its outliers, and a training set's scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .statistics import extremes, subsample

# The bulk of the values is all but this share at either end. An image's range is that of the
# bulk, and of anything else that fills _SUPPORT squares of 2×2 pixels.
_TAIL, _SUPPORT = 0.02, 40
# An outlier lies this many ranges beyond the range.
_FENCE = 2.0
# It is clipped no nearer to the median than this many deviations of the noise, so it stays visible.
_VISIBLE = 10.0

# Histograms run over powers of two of white, with a bin more for all that lies beyond either end.
_EDGES = np.linspace(-12, 1, 13 * 8 + 1)
_PEAK_PERCENTILE = 99.5
# Another scale is taken only if it leaves under this share of the mismatch, and removes this much.
_MUCH_LESS, _CLEARLY_LESS = 0.5, 0.2
# An image with this share of its pixels where training had none is not on the training scale.
_FOREIGN = 0.3


@dataclass(frozen=True, eq=False)
class ValueRange:
    """The range of an image's values without outliers, such as hot pixels or a saturated speck.

    An outlier is both extreme and too small or thin to be an object. Winsorising moves it to the
    end of the range, so it is still labelled, but sways no scale, contrast or class.

    Attributes
    ----------
    low, high : (C,) ndarray
        Where each channel is clipped, in the image's own units; infinite if it has no outliers.
    white : float
        The image's ``full_scale``, or else the largest magnitude that is no outlier.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    white: float

    @classmethod
    def of(cls, image: Image, known: float = 0.0) -> Self | None:
        """Find the range inside an image's mask; None if there are no outliers.

        Magnitudes up to ``known`` are never clipped, as those that a model saw in training.
        """
        _ = image.white  # It refuses NaN.
        if image.mask is not None and not image.mask.any():
            return None
        planes = np.moveaxis(image.data.reshape(*image.shape, -1), -1, 0)
        low, high, white = np.transpose([_limits(plane, image.mask) for plane in planes])
        if not np.isfinite([low, high]).any():
            return None
        if known:
            low, high = np.minimum(low, -known), np.maximum(high, known)
        return cls(low, high, image.full_scale or float(white.max()) or 1.0)

    def winsorised(self, part: Image) -> Image:
        """Give the image, or any part of it, with the outliers clipped and `white` as its scale."""
        data = part.data.reshape(*part.shape, -1).copy()
        for plane, low, high in zip(np.moveaxis(data, -1, 0), self.low, self.high, strict=True):
            for beyond, limit in [(plane < low, low), (plane > high, high)]:
                if beyond.any():
                    plane[beyond] = limit
        return replace(part, data=data.reshape(part.data.shape), full_scale=self.white)


def winsorised(image: Image, known: float = 0.0) -> Image:
    """Give an image clipped to its `ValueRange`; the same image if it has no outliers.

    Examples
    --------
    >>> ramp = np.arange(400).reshape(20, 20)
    >>> ramp[5, 5] = 65535
    >>> Image(ramp).white, winsorised(Image(ramp)).white
    (65535.0, 399.0)
    """
    found = ValueRange.of(image, known)
    return found.winsorised(image) if found else image


def _limits(plane: NDArray[Any], mask: NDArray[np.bool_] | None) -> tuple[float, float, float]:
    """Give the levels at which one channel is clipped, and the largest magnitude of its inliers."""
    values = plane.ravel() if mask is None else plane[mask]
    least, most = float(values.min()), float(values.max())
    low, high = map(float, extremes(subsample(values), _TAIL))
    reach = _FENCE * (high - low)
    if least < low - reach:
        low = -_supported_top(np.negative(plane, dtype=np.float64), mask, -low)
    if most > high + reach:
        high = _supported_top(plane, mask, high)
    reach = _FENCE * (high - low)
    if not reach or low - reach <= least <= most <= high + reach:
        return -np.inf, np.inf, max(-least, most)
    inliers = values[(values >= np.float64(low - reach)) & (values <= np.float64(high + reach))]
    first, last = float(inliers.min()), float(inliers.max())
    middle, visible = float(np.median(subsample(inliers))), _VISIBLE * _noise(inliers)
    return (
        min(first, middle - visible) if least < first else -np.inf,
        max(last, middle + visible) if most > last else np.inf,
        max(-first, last),
    )


def _noise(values: NDArray[Any]) -> float:
    """Estimate the noise's deviation as the median difference of values that follow each other."""
    first, second = (subsample(part).astype(np.float64) for part in (values[1:], values[:-1]))
    return float(np.median(abs(first - second))) if first.size else 0.0


def _supported_top(plane: NDArray[Any], mask: NDArray[np.bool_] | None, least: float) -> float:
    """Give the highest level that enough squares of 2×2 pixels reach, or else ``least``."""
    plane = np.squeeze(plane if mask is None else np.where(mask, plane, plane[mask].min()))
    for axes in combinations(range(plane.ndim), min(plane.ndim, 2)):
        eroded = plane
        for axis in axes:
            rows = np.moveaxis(eroded, axis, 0)
            eroded = np.moveaxis(np.minimum(rows[1:], rows[:-1]), 0, axis)
        if len(above := eroded[eroded > np.float64(least)]) >= _SUPPORT:
            least = float(np.partition(above, -_SUPPORT)[-_SUPPORT])
    return least


@dataclass(frozen=True, eq=False)
class IntensityScale:
    """The scale on which a potential was trained.

    Scaling each image by its own brightest pixel would turn a crop of gray matter white, and let
    one hot pixel darken all the rest. So a new image keeps the training scale, converted between
    bit depths, unless its whole histogram is shifted from theirs, as by another exposure.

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
