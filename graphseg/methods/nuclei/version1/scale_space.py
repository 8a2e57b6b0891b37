"""Scale-space blob detection: which channels hold round objects, their polarity and radius."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.image import Image
from ....imaging.filters import gaussian
from ....imaging.hessian import sampled_hessian
from ....imaging.statistics import (
    mean_square,
    noise_level,
    smoothed_noise,
    subsample,
    without_outliers,
)

# The sigma at which the score of a disc peaks, as a share of its radius.
_SIGMA_PER_RADIUS = 0.65
_LEAST_SIGMA, _SIGMA_RATIO = 1.0, math.sqrt(2)
_DIP = 2.0


class Blobs(NamedTuple):
    """An image's most prominent blobs.

    Attributes
    ----------
    sign : int
        1 if they are bright, −1 if dark.
    radius : float
        In the units of the steps.
    clarity : float
        How much of the image's variance they account for; 0 if there are none.
    """

    sign: int = 1
    radius: float = 5.0
    clarity: float = 0.0


def find_blobs(plane: NDArray[np.float32], steps: Sequence[float], sign: int = 0) -> Blobs:
    """Search the scale space for the size at which blobs of one sign most outweigh the other.

    A point is in a bright blob as far as the image bends down there in every direction. Noise and
    texture make as many dark blobs as bright ones, and so cancel. ``sign`` is 0 to try both.

    Examples
    --------
    >>> y, x = np.ogrid[-40:40, -40:40]
    >>> blobs = find_blobs(np.float32(np.hypot(y, x) > 10), steps=(1, 1))
    >>> blobs.sign, 8 < blobs.radius < 12
    (-1, True)
    """
    if plane.ndim == 3 and not is_stack(plane):
        return find_blobs(plane.mean(axis=0), steps[1:], sign)
    plane = without_outliers(plane)
    sigmas, bright, dark = _scores(plane, steps)
    if not sign:
        sign = _polarity(plane, sigmas, bright, dark)
    scores = bright - dark / 2 if sign > 0 else dark - bright / 2
    score, place = _peak(scores)
    if not sign or score <= 0:
        return Blobs()
    sigma = float(sigmas[0] * _SIGMA_RATIO**place)
    return Blobs(sign, sigma / _SIGMA_PER_RADIUS, score * sigma / float(plane.var()))


def is_stack(plane: NDArray[np.float32]) -> bool:
    """Tell whether there are enough slices to see the objects' shape along z."""
    return plane.ndim == 3 and min(plane.shape) >= 8


def _scores(plane: NDArray[np.float32], steps: Sequence[float]) -> NDArray[np.float64]:
    """Give the sigmas, and how strong the bright and the dark blobs are at each, beyond chance."""
    noise = noise_level(plane)
    rows = []
    for sigma, smooth, coarse_steps in _scale_space(plane, steps):
        bending = sampled_hessian(smooth, tuple(coarse_steps / sigma))
        chance = smoothed_noise(noise, sigma, steps)
        sides = [np.maximum(side - 2 * chance, 0) for side in (-bending[0], bending[-1])]
        rows.append([sigma, *(mean_square(s) / sigma * (s.max() > 3 * chance) for s in sides)])
    return np.reshape(rows, (-1, 3)).T


def _polarity(
    plane: NDArray[np.float32],
    sigmas: NDArray[np.float64],
    bright: NDArray[np.float64],
    dark: NDArray[np.float64],
) -> int:
    """Tell whether the objects are bright or dark; 0 if neither, as in noise."""
    score, place = _peak(np.maximum(bright, dark))
    if not score:
        return 0
    lead = (bright - dark)[round(place)] / (bright + dark)[round(place)]
    if abs(lead) < 0.5 and plane.ndim > 1 and min(plane.shape[-2:]) > 2:
        # In a crowd the gaps are blobs too, but it is the objects whose outlines are convex.
        lead += 2 * _convex_share(plane)
    luck = 0.15 + 8 * math.sqrt(sigmas[round(place)] ** plane.ndim / plane.size)
    return int(np.sign(lead)) if abs(lead) > min(luck, 0.5) else 0


def _convex_share(plane: NDArray[np.float32]) -> float:
    """Give the share of edges that curve round their bright side, less that of the others."""
    slices = plane.reshape(-1, *plane.shape[-2:])
    smooth = gaussian(slices[:: 1 + len(slices) // 8], 1.4, (np.inf, 1, 1))
    y, x = np.gradient(smooth, axis=(1, 2))
    (yy, yx), xx = np.gradient(y, axis=(1, 2)), np.gradient(x, axis=2)
    bend = np.sign(2 * x * y * yx - x * x * yy - y * y * xx)
    return float(np.sum(bend * (x * x + y * y)) / (np.sum(x * x + y * y) + 1e-30))


def _peak(scores: NDArray[np.float64]) -> tuple[float, float]:
    """Give the highest local maximum, and its place between the samples; zeros if there is none.

    The ends do not count: a score that rises to them is that of specks, or of uneven light.
    """
    peaks = [(0.0, 0.0)]
    for place in range(1, len(scores) - 1):
        before, here, after = scores[place - 1 : place + 2].tolist()
        # Single photons outscore any nucleus, but then a deep dip parts their scale from its.
        apart = place > 2 and here > _DIP * np.abs(scores[1:place]).min()
        if before <= here > after and (apart or here > scores[0] * (1.5 if place == 1 else 0.25)):
            peaks.append((here, place + 0.5 * (before - after) / (before - 2 * here + after)))
    return max(peaks)


def _scale_space(
    plane: NDArray[np.float32], steps: Sequence[float]
) -> Iterator[tuple[float, NDArray[np.float32], NDArray[np.float64]]]:
    """Smooth further and further, dropping every second pixel whenever that loses nothing."""
    largest = sorted(np.multiply(plane.shape, steps))[-2:][0] / 2.5
    lengths, before, sigma = np.array(steps, float), 0.0, _LEAST_SIGMA
    while sigma <= largest:
        plane = gaussian(plane, math.sqrt(sigma**2 - before**2), tuple(lengths))
        strides = 1 + ((sigma >= 1.9 * lengths) & (np.array(plane.shape) > 8))
        plane, lengths = every(plane, strides), lengths * strides
        yield sigma, plane, lengths
        before, sigma = sigma, sigma * _SIGMA_RATIO


def every(array: NDArray[Any], strides: Iterable[int]) -> NDArray[Any]:
    """Take every n-th pixel, with an n for each axis."""
    return array[tuple(slice(None, None, stride) for stride in strides)]


def stained(values: NDArray[np.float32], stain: Sequence[float]) -> NDArray[np.float32]:
    """Sum the channels, each times its weight."""
    return np.einsum("...c,c->...", values, np.array(stain, np.float32))


def choose_stain(
    values: NDArray[np.float32], image: Image, channel: int | None, sign: int
) -> tuple[tuple[float, ...], Blobs]:
    """Take the channel with the clearest blobs, and add any that show blobs like them."""
    channels = range(image.n_channels) if channel is None else [channel]
    planes = {c: np.ascontiguousarray(values[..., c]) for c in channels}
    found = {c: find_blobs(plane, image.steps, sign) for c, plane in planes.items()}
    # Where channels disagree, dark blobs are most likely the insides of stained membranes.
    best = max(found, key=lambda c: found[c].clarity * (3 if found[c].sign > 0 else 1))
    if (
        image.rgb
        and channel is None
        and found[best].sign < 0
        and found[0].clarity * found[0].sign < 0
    ):
        return _haematoxylin(planes[0], planes[1]), found[0]
    stain = np.zeros(image.n_channels)
    for c, blobs in found.items():
        clear = blobs.sign == found[best].sign and blobs.clarity >= 0.4 * found[best].clarity
        if clear and 1 / 1.5 < blobs.radius / found[best].radius < 1.5:
            low, high = np.percentile(subsample(planes[c]), [0.1, 99.9])
            stain[c] = found[c].sign / (high - low or 1.0)
    return tuple((stain / np.abs(stain).sum()).tolist()), found[best]


def _haematoxylin(red: NDArray[np.float32], green: NDArray[np.float32]) -> tuple[float, ...]:
    """It absorbs red and green light. Green helps only where no eosin, which absorbs it, shows."""
    covariance = np.cov(subsample(red), subsample(green))
    one_stain = covariance[0, 1] > 0.9 * math.sqrt(covariance[0, 0] * covariance[1, 1])
    return (-2 / 3, -1 / 3, 0.0) if one_stain else (-1.0, 0.0, 0.0)
