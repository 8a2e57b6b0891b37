"""Estimates of location and scale that outliers do not move."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_shape
from ..core.errors import InputError

MAD_TO_DEVIATION = 1.4826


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


def kolmogorov_smirnov(first: ArrayLike, second: ArrayLike) -> float:
    """Give the largest gap between the cumulative shares of two histograms on the same levels.

    Examples
    --------
    >>> kolmogorov_smirnov([3, 1, 0], [0, 2, 2])
    0.75
    """
    one, other = np.cumsum(first), np.cumsum(second)
    check_shape(one, other.shape, "The first histogram", "the second")
    return float(np.abs(one / one[-1] - other / other[-1]).max())
