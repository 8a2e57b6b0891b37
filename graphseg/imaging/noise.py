"""How noisy an image is, and statistics that a few wild pixels do not sway."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


def thinned(array: NDArray[Any], most: int = 100_000) -> NDArray[Any]:
    """Give a flat sample that is enough for a statistic, the same for all arrays of a size."""
    if array.size <= most:
        return array.ravel()
    return array.reshape(-1)[_random_places(array.size, most)]


@lru_cache(4)
def _random_places(size: int, count: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).integers(size, size=count))


def mean_square(array: NDArray[np.float32]) -> float:
    """Give the mean of the squares, without making an array of them."""
    return float(np.einsum("...i,...i->...", array, array).sum(dtype=float) / max(array.size, 1))


def without_outliers(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    """Clip the extremes, so that a hot pixel or one glaring object does not speak for the image."""
    low, middle, high = np.percentile(thinned(plane), [0.5, 50, 99.5])
    if low == high:
        return plane
    least = 10 * float(np.abs(np.diff(_some_rows(plane))).mean())
    return plane.clip(float(min(low, middle - least)), float(max(high, middle + least)))


def noise_level(plane: NDArray[np.float32]) -> float:
    """Estimate the deviation of white noise, from second differences along the last axis."""
    # Rounding to float32 is noise too, in an image that has no other.
    return max(math.sqrt(mean_square(np.diff(_some_rows(plane), 2)) / 6), 1e-5)


def smoothed_noise(noise: float, sigma: float, steps: Sequence[float]) -> float:
    """Give what is left of white noise's deviation after Gaussian smoothing."""
    return noise / math.sqrt(math.prod(max(1, 2 * math.sqrt(math.pi) * sigma / s) for s in steps))


def _some_rows(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    return plane.reshape(-1, plane.shape[-1])[:: 1 + plane.size // 2**20]
