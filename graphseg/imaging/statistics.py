"""Robust statistics of an image: location, scale, noise level, and samples of its pixels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_shape
from ..core.errors import InputError
from ..core.labels import count_labels

MAD_TO_DEVIATION = 1.4826
_MOST_SORTED, _STRATA = 2**20, 24


class Estimate(NamedTuple):
    """A robust counterpart of a mean and a standard deviation."""

    location: float
    scale: float


def least_median_of_squares(values: ArrayLike, counts: ArrayLike | None = None) -> Estimate:
    """Estimate location and scale from the densest half of the values (Rousseeuw 1984).

    Parameters
    ----------
    values : array_like
        The sample, or a histogram's levels.
    counts : array_like of int, optional
        How often each value occurs.

    Returns
    -------
    Estimate
        The midpoint of the shortest run of ``⌊n/2⌋ + 1`` sorted values, and
        ``1.4826 · sqrt(median r²)`` of the residuals from it.

    References
    ----------
    .. [1] P. J. Rousseeuw, "Least median of squares regression", 1984.

    Examples
    --------
    >>> least_median_of_squares([90, 93, 86, 92, 95, 83, 75, 40, 88, 80]).location
    90.5
    """
    sample = as_real_array(values, "The values").astype(float)
    if counts is None:
        sample, counts = np.unique(sample, return_counts=True)
    often = as_real_array(counts, "The counts")
    check_shape(often, sample.shape, "The array of counts", "that of values")
    if not (np.isfinite(sample).all() and (often >= 0).all() and often.sum() > 0):
        raise InputError("Give at least one value, all of them finite, and no negative counts.")
    order = np.argsort(sample, axis=None)
    sample, often = sample.ravel()[order], often.ravel()[order]
    first, last = shortest_run(sample, often, often.sum() // 2 + 1)
    location = float(sample[first] + sample[last]) / 2
    median = weighted_median(np.square(sample - location), often)
    return Estimate(location, MAD_TO_DEVIATION * median**0.5)


def shortest_run(values: NDArray[Any], counts: NDArray[Any], least: float) -> tuple[int, int]:
    """Give the first and last index of the narrowest run of sorted values that holds ``least``.

    Of equally narrow runs, it is the fullest.
    """
    below = np.concatenate([[0], np.cumsum(counts)])
    ends = np.searchsorted(below, below[:-1] + min(least, below[-1]))
    starts = np.flatnonzero(ends < len(below))
    ends = ends[starts]
    best = np.lexsort((below[starts] - below[ends], values[ends - 1] - values[starts]))[0]
    return int(starts[best]), int(ends[best] - 1)


def weighted_median(values: NDArray[Any], weights: NDArray[Any]) -> float:
    """Give the value with half of the weight on either side; 0 if there is no weight."""
    order = np.argsort(values)
    below = np.cumsum(weights[order], dtype=float)
    if not below.any():
        return 0.0
    middle = [np.searchsorted(below, below[-1] / 2, side) for side in ("left", "right")]
    return float(values[order[middle]].mean())


def extremes(values: NDArray[Any], share: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the least and the greatest along the last axis, but for this share at either end.

    NumPy sorts some thousands of numbers several times sooner than it finds their quantiles.
    """
    ordered, left_out = np.sort(values), round(share * (values.shape[-1] - 1))
    return ordered[..., left_out], ordered[..., -1 - left_out]


def first_smallest(costs: NDArray[Any]) -> NDArray[Any]:
    """Do as ``costs.argmin(axis=0)``, which is slow for a few long rows."""
    least, found = costs[0].copy(), np.zeros(costs.shape[1], np.min_scalar_type(len(costs) - 1))
    for number, row in enumerate(costs[1:], 1):
        np.maximum(found, (row < least) * found.dtype.type(number), out=found)
        np.minimum(least, row, out=least)
    return found


def kolmogorov_smirnov(first: ArrayLike, second: ArrayLike) -> float:
    """Give the largest gap between the cumulative shares of two histograms on the same levels.

    Parameters
    ----------
    first, second : array_like
        The counts at each level.

    Returns
    -------
    distance : float
        ``max |F₁ − F₂|``, from 0 to 1.

    References
    ----------
    .. [1] F. J. Massey, "The Kolmogorov-Smirnov test for goodness of fit", 1951.

    Examples
    --------
    >>> kolmogorov_smirnov([3, 1, 0], [0, 2, 2])
    0.75
    """
    one, other = np.cumsum(first), np.cumsum(second)
    check_shape(one, other.shape, "The first histogram", "the second")
    return float(np.abs(one / one[-1] - other / other[-1]).max())


def subsample(array: NDArray[Any], most: int = 100_000) -> NDArray[Any]:
    """Give a flat sample that is enough for a statistic, the same for all arrays of a size."""
    if array.size <= most:
        return array.ravel()
    return array.reshape(-1)[_random_places(array.size, most)]


def quantile_sample(points: NDArray[Any], chosen: NDArray[np.intp], most: int) -> NDArray[Any]:
    """Give at most so many of some chosen ``(C, n)`` points, stratified by their values.

    They are evenly spaced in the order of the first channel's stratum, then the second's, and then
    their brightness. So the sample is the same in whatever order the points come, and however often
    each is repeated.

    Examples
    --------
    >>> quantile_sample(np.array([[5, 1, 6, 3, 2, 4]]), np.arange(6), 2).tolist()
    [[2, 5]]
    """
    chosen = subsample(chosen, _MOST_SORTED)
    rows = points.take(chosen, axis=1).astype(np.float32, copy=False)
    # Unequal weights keep different colours from tying.
    keys = _unit_range(sum(row * (1 + 0.1 * math.sin(at)) for at, row in enumerate(rows)))
    for power, row in enumerate(rows[:-1][:2][::-1]):
        keys += np.floor(_STRATA * _unit_range(row)) * (_STRATA + 1) ** power
    count = min(most, len(chosen))
    ranks = (2 * np.arange(count) + 1) * len(chosen) // (2 * count or 1)
    return points.take(chosen[_fast_argsort(keys)[ranks]], axis=1)


def _unit_range(values: Any) -> NDArray[np.float32]:
    return (values - values.min()) / (np.ptp(values) or 1) if values.size else values


def _fast_argsort(keys: NDArray[np.float32]) -> NDArray[np.int64]:
    """Order keys from 0 up by their bits and index: NumPy sorts far sooner than it argsorts."""
    packed = keys.view(np.int32).astype(np.int64) << 32
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF


@lru_cache(4)
def _random_places(size: int, count: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).integers(size, size=count))


def mean_square(array: NDArray[np.float32]) -> float:
    """Give the mean of the squares, without making an array of them."""
    return float(np.einsum("...i,...i->...", array, array).sum(dtype=float) / max(array.size, 1))


def without_outliers(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    """Clip the extremes, so that a hot pixel or one glaring object does not speak for the image."""
    low, middle, high = np.percentile(subsample(plane), [0.5, 50, 99.5])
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


def stratified_sample(
    labels: Sequence[NDArray[np.integer]], most: int, rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    """Give flat indices into each array of labels, about ``most`` in all, and none of a −1.

    Each class gets an equal share, and one with too few pixels leaves the rest to the others.

    Examples
    --------
    >>> labels = np.array([0] * 50 + [1] * 2 + [-1] * 9)
    >>> np.bincount(labels[stratified_sample([labels], 10, np.random.default_rng(0))[0]])
    array([8, 2])
    """
    counts = count_labels(labels, 1 + max(int(array.max()) for array in labels))
    totals = counts.sum(axis=0)
    rising = np.sort(totals)
    left_over = most - (np.cumsum(rising) - rising)
    share = (left_over / np.arange(len(rising), 0, -1)).max(initial=1)
    quotas = np.ceil(counts * np.minimum(share, totals) / np.maximum(totals, 1)).astype(np.intp)
    return [_pick(array, quota, rng) for array, quota in zip(labels, quotas, strict=True)]


def _pick(
    labels: NDArray[np.integer], quotas: NDArray[np.intp], rng: np.random.Generator
) -> NDArray[np.intp]:
    picked = [
        rng.choice(np.flatnonzero(labels == label), quotas[label], replace=False)
        for label in np.flatnonzero(quotas)
    ]
    return np.concatenate([np.empty(0, np.intp), *picked])
