"""Convolve with large round kernels by FFT."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_number
from ..core.errors import InputError
from ..core.limits import check_memory
from ..core.parallel import available


class Spectrum:
    """An array's Fourier transform, kept for summing many kernels over it.

    The array is mirrored at its borders, as far as a kernel's ``reach`` in the units of ``steps``.
    """

    def __init__(self, array: NDArray[np.generic], reach: float, steps: Sequence[float]) -> None:
        from scipy import fft

        margins = half_widths(reach, steps)
        padded = [size + 2 * margin for size, margin in zip(array.shape, margins, strict=True)]
        check_memory(24 * math.prod(padded), f"A kernel of radius {reach:g}", "Use a smaller one.")
        self._inner = tuple(slice(m, m + n) for m, n in zip(margins, array.shape, strict=True))
        self._shape = [fft.next_fast_len(size, real=True) for size in padded]
        mirrored = np.pad(array.astype(np.float32), [(m, m) for m in margins], "symmetric")
        self._values = fft.rfftn(mirrored, self._shape, workers=available())

    def summed(self, kernel: NDArray[np.floating]) -> NDArray[np.float32]:
        """Give ``Σ kernel(u) · array(x + u)`` at each ``x``, where ``u`` is 0 in its middle."""
        from scipy import fft

        # Axis by axis, so that the zeros around the small kernel are never transformed.
        response = fft.rfft(np.flip(kernel).astype(np.float32), self._shape[-1])
        for axis in reversed(range(kernel.ndim - 1)):
            response = fft.fft(response, self._shape[axis], axis, workers=available())
        response *= self._values
        whole = fft.irfftn(response, self._shape, workers=available(), overwrite_x=True)
        shifts = [size // 2 for size in kernel.shape]
        pairs = zip(self._inner, shifts, strict=True)
        return whole[tuple(slice(side.start + by, side.stop + by) for side, by in pairs)]


def as_radii(radii: ArrayLike) -> tuple[float, ...]:
    """Give one or more radii of kernels."""
    lengths = tuple(as_real_array(radii, "The radii").astype(float).ravel().tolist())
    if not lengths:
        raise InputError("Give at least one radius.")
    for length in lengths:
        check_number(length, "Each radius, in pixels,", 0.5, 500)
    return lengths


def half_widths(radius: float, steps: Sequence[float]) -> list[int]:
    """Give how many pixels a round kernel reaches along each axis."""
    return [math.ceil(radius / step) + 1 for step in steps]


def offsets_within(radius: float, steps: Sequence[float]) -> NDArray[np.float64]:
    """Give the ``(ndim, *shape)`` offsets of a round kernel's pixels from its middle."""
    widths = zip(half_widths(radius, steps), steps, strict=True)
    return np.array(np.meshgrid(*(np.arange(-n, n + 1) * s for n, s in widths), indexing="ij"))


def directions(ndim: int, radius: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give unit vectors, several to a pixel at this radius, and weights that average over them."""
    quarter = math.ceil(3 * radius) + 4
    turns = (np.arange(4 * quarter) + 0.5) * np.pi / (2 * quarter)
    if ndim == 2:
        return np.array([np.sin(turns), np.cos(turns)]), np.full(len(turns), 1 / len(turns))
    heights, weights = np.polynomial.legendre.leggauss(2 * quarter)
    z, turn = (grid.ravel() for grid in np.meshgrid(heights, turns, indexing="ij"))
    across = np.sqrt(1 - z**2)
    vectors = np.array([z, across * np.sin(turn), across * np.cos(turn)])
    return vectors, weights.repeat(len(turns)) / (2 * len(turns))


def shell(
    radius: float, steps: Sequence[float], factors: NDArray[np.float64] | float = 1.0
) -> NDArray[np.float64]:
    """Give the kernel that averages over a circle or sphere, interpolating between pixels.

    ``factors`` has a number for each of `directions`, by which the value there is multiplied.
    """
    pixels, shares = _shell_pixels(radius, tuple(steps))
    shape = 2 * np.array(half_widths(radius, steps)) + 1
    kernel = np.bincount(pixels.ravel(), (shares * factors).ravel(), shape.prod())
    return np.asarray(kernel, float).reshape(shape)


@lru_cache(2)
def _shell_pixels(
    radius: float, steps: tuple[float, ...]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Give the kernel's pixels around each of `directions`, and their shares of the average."""
    vectors, weights = directions(len(steps), radius / min(steps))
    half = np.array(half_widths(radius, steps))
    below, rest = np.divmod(radius * vectors.T / steps + half, 1)
    corners = np.array(list(np.ndindex((2,) * len(steps))))[:, None]
    places = np.moveaxis(below.astype(int) + corners, -1, 0)
    shares = np.where(corners, rest, 1 - rest).prod(axis=-1) * weights
    return np.ravel_multi_index(tuple(places), 2 * half + 1), shares
