"""Separable filters in float32, for any spacing: Gaussian smoothing and grey dilation."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.image import Image
from ..core.jit import lean_inline, lean_kernel
from ..core.parallel import each, spans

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
    return separable_filter(
        array, [_half_kernel(sigma / step) for step in lengths] if sigma > 0 else []
    )


@lru_cache(256)
def _half_kernel(sigma: float) -> NDArray[np.float32]:
    """Give the taps from the centre outwards, from the kernel's Fourier transform."""
    if not sigma:
        return np.ones(1, np.float32)
    radius = math.ceil(TRUNCATE * sigma) + 1
    frequencies = np.linspace(0, np.pi, 2 * radius + 1)
    taps = np.fft.irfft(np.exp(sigma**2 * (np.cos(frequencies) - 1)))[: radius + 1]
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)


def filled_values(image: Image) -> NDArray[np.float32]:
    """Give an image's values, continued past the edge of its mask by the nearest pixel inside."""
    if image.mask is None or image.mask.all() or not image.mask.any():
        return image.values
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(~image.mask, image.steps, False, return_indices=True)
    return image.values[tuple(nearest)]


_LEAST_PIXELS = 50_000
# Lines that lie side by side are filtered together, as many as stay in the processor's cache.
_BAND = 256


def separable_filter(
    array: ArrayLike, taps: Sequence[NDArray[np.float32]], *, maximum: bool = False
) -> NDArray[np.float32]:
    """Give the sum, or the maximum, of the values around each pixel, each times its tap.

    ``taps`` has a symmetric kernel for each axis, from its centre outwards. The array is mirrored
    at its borders.

    Examples
    --------
    >>> separable_filter([0, 0, 4, 2, 0], [np.float32([1, 0.25])], maximum=True)
    array([0. , 1. , 4. , 2. , 0.5], dtype=float32)
    """
    values = np.array(array, np.float32, order="C")
    for axis, along in enumerate(taps):
        if values.shape[axis] > 1 and len(along) > 1:
            _filter_axis(values, axis, along, maximum)
    return values


def _filter_axis(
    values: NDArray[np.float32], axis: int, taps: NDArray[np.float32], maximum: bool
) -> None:
    length, width = values.shape[axis], math.prod(values.shape[axis + 1 :])
    lines, band = values.reshape(-1, length * width), min(width, _BAND)

    def filter_span(span: slice) -> None:
        copy = np.empty((length + 2 * len(taps)) * band, np.float32)
        _filter_bands(lines, width, taps, maximum, copy, span.start, span.stop)

    each(filter_span, spans(len(lines) * math.ceil(width / band), _LEAST_PIXELS // (length * band)))


@lean_kernel
def _filter_bands(
    lines: NDArray[np.float32],
    width: int,
    taps: NDArray[np.float32],
    maximum: bool,
    copy: NDArray[np.float32],
    first: int,
    last: int,
) -> None:
    """Filter in place. A row of ``lines`` holds ``width`` interleaved lines, in bands."""
    length, radius, n_bands = lines.shape[1] // width, len(taps) - 1, (width - 1) // _BAND + 1
    for number in range(first, last):
        start = number % n_bands * _BAND
        line, band = lines[number // n_bands][start:], min(width - start, _BAND)
        # Narrow bands lie in one piece of memory, and so are one long run.
        runs, run = (1, length * band) if n_bands == 1 else (length, band)
        for i in range(runs):
            _copy(line[i * width :], copy[(radius + i) * band :], run)
        for i in range(radius):
            _copy(copy[(radius + i) * band :], copy[(radius - 1 - i) * band :], band)
            end = radius + length
            _copy(copy[(end - 1 - i) * band :], copy[(end + i) * band :], band)
        for i in range(runs):
            for at in range(0, run, 4 * _BAND):
                out = line[i * width + at : i * width + min(at + 4 * _BAND, run)]
                _combine(copy, (radius + i) * band + at, band, taps, maximum, out)


@lean_inline
def _copy(source: NDArray[np.float32], out: NDArray[np.float32], count: int) -> None:
    for i in range(count):
        out[i] = source[i]


@lean_inline
def _combine(
    values: NDArray[np.float32],
    centre: int,
    jump: int,
    taps: NDArray[np.float32],
    maximum: bool,
    out: NDArray[np.float32],
) -> None:
    """Fill ``out`` from the values that begin at ``centre``, whose neighbours are a jump away."""
    own, tap = values[centre:], taps[0]
    for i in range(len(out)):
        out[i] = tap * own[i]
    for gap in range(1, len(taps)):
        before, after, tap = values[centre - gap * jump :], values[centre + gap * jump :], taps[gap]
        if maximum:
            for i in range(len(out)):
                out[i] = _greater(out[i], tap * _greater(before[i], after[i]))
        else:
            for i in range(len(out)):
                out[i] += tap * (before[i] + after[i])


@lean_inline
def _greater(one: float, other: float) -> float:
    """Do as ``max``, in a form that the compiler turns into vector instructions."""
    return one if one > other else other
