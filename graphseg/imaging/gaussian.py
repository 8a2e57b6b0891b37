"""Gaussian smoothing in float32, for any spacing."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .separable import filtered

TRUNCATE = 3.5


def gaussian(
    array: ArrayLike, sigma: float, steps: Sequence[float] | None = None
) -> NDArray[np.float32]:
    """Smooth an array along all of its axes, mirroring it at its borders.

    The kernel is the discrete Gaussian (Lindeberg 1990). Its variance is right even where
    ``sigma`` is under one pixel, as it often is along a coarse axis.

    Parameters
    ----------
    array : array_like
        The values, with no channel axis.
    sigma : float
        The standard deviation, in the units of ``steps``.
    steps : sequence of float, optional
        The length of a pixel along each axis; 1 by default.

    Examples
    --------
    >>> (100 * gaussian([0, 0, 0, 1, 0, 0, 0], 0.5)).round()
    array([ 0.,  1., 10., 79., 10.,  1.,  0.], dtype=float32)
    """
    lengths = steps or (1.0,) * np.ndim(array)
    return filtered(array, [_half_kernel(sigma / step) for step in lengths] if sigma > 0 else [])


@lru_cache(256)
def _half_kernel(sigma: float) -> NDArray[np.float32]:
    """Give the taps from the centre outwards, from the kernel's Fourier transform."""
    if not sigma:
        return np.ones(1, np.float32)
    radius = math.ceil(TRUNCATE * sigma) + 1
    frequencies = np.linspace(0, np.pi, 2 * radius + 1)
    taps = np.fft.irfft(np.exp(sigma**2 * (np.cos(frequencies) - 1)))[: radius + 1]
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)
