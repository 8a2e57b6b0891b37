"""Set bright objects of a known size against their own background and their own peak."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...imaging.filters import gaussian, separable_filter
from .blobs import every, is_stack

# All lengths are in radii of the objects.
PEAK_SIGMA = 0.3
# In a stack the windows can be narrower, which also removes the haze between crowded nuclei.
_WINDOWS, _WINDOWS_IN_A_STACK = (2.2, 4.0), (1.3, 2.2)
_PEAK_REACH = 1.4


class Surroundings:
    """The background and the nearby peak at each pixel. Both are smooth, so a coarse grid will do.

    Parameters
    ----------
    signal : ndarray of float32
        An image in which the objects are bright.
    steps : sequence of float
        The length of a pixel along each axis, in radii of the objects.

    Attributes
    ----------
    background, height, peak : ndarray
        On the coarse grid: the background; the smoothed signal's height above it; and the greatest
        height nearby, which fades with distance, so that a dim object has a peak of its own.
    """

    def __init__(self, signal: NDArray[np.float32], steps: Sequence[float]) -> None:
        self.shape = signal.shape
        self.strides = coarse_strides(steps)
        cells = tuple(np.multiply(self.strides, steps))
        smooth = every(gaussian(signal, 0.2, steps), self.strides)
        windows = _WINDOWS_IN_A_STACK if is_stack(signal) else _WINDOWS
        narrow, wide = (_floor(smooth, window, cells) for window in windows)
        self.background = (narrow + wide) / 2
        self.height = gaussian(smooth, (PEAK_SIGMA**2 - 0.2**2) ** 0.5, cells) - self.background
        self.peak = _fading_maximum(self.height, cells)

    def enlarged(self, coarse: NDArray[np.float32]) -> NDArray[np.float32]:
        """Interpolate an array of the coarse grid at every pixel."""
        for axis in reversed(range(coarse.ndim)):
            if self.strides[axis] > 1:
                coarse = _stretched(coarse, axis, self.strides[axis], self.shape[axis])
        return coarse


def coarse_strides(steps: Sequence[float]) -> list[int]:
    """Give the coarse grid's cell, in pixels along each axis."""
    return [max(1, int(0.4 / step)) for step in steps]


def _stretched(
    coarse: NDArray[np.float32], axis: int, stride: int, length: int
) -> NDArray[np.float32]:
    fine = np.empty((*coarse.shape[:axis], length, *coarse.shape[axis + 1 :]), np.float32)
    known, lines = np.moveaxis(coarse, axis, 0), np.moveaxis(fine, axis, 0)
    rises = np.zeros_like(known)
    np.subtract(known[1:], known[:-1], out=rises[:-1])
    lines[::stride] = known
    for phase in range(1, stride):
        out = lines[phase::stride]
        np.add(known[: len(out)], rises[: len(out)] * (phase / stride), out=out)
    return fine


def _floor(
    smooth: NDArray[np.float32], window: float, cells: Sequence[float]
) -> NDArray[np.float32]:
    """Remove all that is bright and narrower than twice ``window``."""
    box = [np.ones(round(window / cell) + 1, np.float32) for cell in cells]
    lowest = -separable_filter(-smooth, box, maximum=True)
    return gaussian(separable_filter(lowest, box, maximum=True), window / 2, cells)


def _fading_maximum(height: NDArray[np.float32], cells: Sequence[float]) -> NDArray[np.float32]:
    """Give the greatest of the heights around each pixel, each times a Gaussian of its distance."""
    reaches = [np.arange(0, 2.5, cell / _PEAK_REACH, dtype=np.float32) for cell in cells]
    return separable_filter(
        np.maximum(height, 0), [np.exp(-0.5 * r**2) for r in reaches], maximum=True
    )
