"""Parameter estimation for nuclei, and the top-hat transform that normalises their contrast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.image import Image
from ....imaging.filters import filled_values, gaussian, separable_filter
from ....imaging.statistics import (
    mean_square,
    noise_level,
    smoothed_noise,
    subsample,
    without_outliers,
)
from ....imaging.watershed import typical_radius
from .scale_space import choose_stain, every, find_blobs, is_stack, stained

# All lengths are in radii of the objects.
PEAK_SIGMA = 0.3
# In a stack the windows can be narrower, which also removes the haze between crowded nuclei.
_WINDOWS, _WINDOWS_IN_A_STACK = (2.2, 4.0), (1.3, 2.2)
_PEAK_REACH = 1.4


class TopHat:
    """A white top-hat transform, and the nearby peak. Both are computed on a coarse grid.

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
        narrow, wide = (_opening(smooth, window, cells) for window in windows)
        self.background = (narrow + wide) / 2
        self.height = gaussian(smooth, (PEAK_SIGMA**2 - 0.2**2) ** 0.5, cells) - self.background
        self.peak = _gaussian_dilation(self.height, cells)

    def upsampled(self, coarse: NDArray[np.float32]) -> NDArray[np.float32]:
        """Interpolate an array of the coarse grid at every pixel."""
        for axis in reversed(range(coarse.ndim)):
            if self.strides[axis] > 1:
                coarse = _interpolated(coarse, axis, self.strides[axis], self.shape[axis])
        return coarse


def coarse_strides(steps: Sequence[float]) -> list[int]:
    """Give the coarse grid's cell, in pixels along each axis."""
    return [max(1, int(0.4 / step)) for step in steps]


def _interpolated(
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


def _opening(
    smooth: NDArray[np.float32], window: float, cells: Sequence[float]
) -> NDArray[np.float32]:
    """Remove, by a smoothed gray opening, all that is narrower than twice ``window``."""
    box = [np.ones(round(window / cell) + 1, np.float32) for cell in cells]
    lowest = -separable_filter(-smooth, box, maximum=True)
    return gaussian(separable_filter(lowest, box, maximum=True), window / 2, cells)


def _gaussian_dilation(height: NDArray[np.float32], cells: Sequence[float]) -> NDArray[np.float32]:
    """Give the greatest of the heights around each pixel, each times a Gaussian of its distance."""
    reaches = [np.arange(0, 2.5, cell / _PEAK_REACH, dtype=np.float32) for cell in cells]
    return separable_filter(
        np.maximum(height, 0), [np.exp(-0.5 * r**2) for r in reaches], maximum=True
    )


class Contrast(NamedTuple):
    """Maps in which the background is 0 and a typical nucleus is 1.

    Attributes
    ----------
    height : ndarray
        Each pixel's own brightness, with its noise smoothed away.
    peak : ndarray
        The brightness of the nuclei around it.
    """

    height: NDArray[np.float32]
    peak: NDArray[np.float32]


@dataclass(frozen=True)
class NucleusParameters:
    """The few numbers by which any part of an image can then be read on its own.

    Attributes
    ----------
    stain : tuple of float
        A weight for each channel. In their sum, the nuclei are bright.
    medians : tuple of float
        Each channel's median.
    radii : tuple of float
        A typical nucleus's radius along each axis, in pixels.
    brightness : float
        Its height above the background; 0 if the image holds no nuclei.
    smoothing : float
        The sigma that tames the noise, in radii.
    offset : float
        How far the background's middle lies above its floor.
    faintest : float
        The least height of a nucleus's pixel, as a share of ``brightness``.
    outline : float
        The share of a nucleus's peak at which its outline runs.
    covered : float
        The share of the image that is nuclei.
    """

    stain: tuple[float, ...]
    medians: tuple[float, ...]
    radii: tuple[float, ...]
    brightness: float = 0.0
    smoothing: float = 0.0
    offset: float = 0.0
    faintest: float = 0.2
    outline: float = 0.5
    covered: float = 0.0

    @property
    def steps(self) -> tuple[float, ...]:
        """The length of a pixel along each axis, in radii."""
        return tuple(1 / radius for radius in self.radii)

    def contrast(self, image: Image) -> Contrast:
        """Measure each pixel against the background and the nuclei near it."""
        signal = stained(filled_values(image), self.stain)
        return self.contrast_of(signal, TopHat(signal, self.steps))

    def contrast_of(self, signal: NDArray[np.float32], top_hat: TopHat) -> Contrast:
        """Do the same for the sum of the stained channels, whose surroundings are known."""
        gain = 1 / self.brightness if self.brightness else 0.0
        height = gaussian(signal, self.smoothing, self.steps)
        height -= top_hat.upsampled(top_hat.background + np.float32(self.offset))
        height *= gain
        peak = np.maximum((top_hat.peak - self.offset) * gain, self.faintest)
        return Contrast(height, top_hat.upsampled(peak))

    def colors(self, image: Image) -> NDArray[np.float32]:
        """Give the ``(C, *shape)`` channels less their medians, on the scale of `Contrast`."""
        centred = filled_values(image) - np.array(self.medians, np.float32)
        return np.moveaxis(np.arcsinh(centred / (self.brightness or 1.0)), -1, 0)

    def threshold(self, peak: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give the height above which a pixel belongs to a nucleus."""
        return np.maximum(self.outline * peak, self.faintest)


# Objects of a smaller radius, in pixels, cannot be told from stray photons.
_SPECK = 2.2


def estimate_parameters(
    image: Image,
    stain: tuple[float, ...] | None = None,
    channel: int | None = None,
    sign: int = 0,
    radius: float | None = None,
) -> NucleusParameters:
    """Find the nuclei's stain and radius, where not given, and then their brightness.

    ``channel`` and ``sign``, 1 for bright and −1 for dark, narrow the search for the stain.
    ``radius`` is in pixels of the finest axis.
    """
    values, mask = filled_values(image), image.mask
    if stain is None:
        stain, blobs = choose_stain(values, image, channel, sign)
    else:
        blobs = find_blobs(stained(values, stain), image.steps, sign=1)
    signal = stained(values, stain)
    plain = without_outliers(signal)
    radii = _radii(plain, radius or blobs.radius, image.steps)
    medians = [float(np.median(subsample(values[..., c]))) for c in range(image.n_channels)]
    parameters = NucleusParameters(stain, tuple(medians), radii)
    if not blobs.clarity and radius is None:
        return parameters
    noise = noise_level(plain)
    parameters, contrast = with_levels(parameters, signal, noise, mask)
    if radius is None and parameters.brightness:
        # Clusters and halos mislead the scale space, and a first outline is a second opinion.
        factor = math.sqrt(_outlined_radius(contrast, parameters, mask))
        parameters = replace(parameters, radii=tuple(factor * length for length in radii))
        if max(parameters.radii) < _SPECK:
            return replace(parameters, brightness=0.0)
        parameters, contrast = with_levels(parameters, signal, noise, mask)
        if _is_one_glow(parameters, contrast):
            return replace(parameters, brightness=0.0)
    return parameters


def _is_one_glow(parameters: NucleusParameters, contrast: Contrast) -> bool:
    """Tell uneven light from nuclei: it is soft, and a few of its radii span half of the image."""
    small = (np.multiply(contrast.height.shape, parameters.steps)[-2:] < 12).all()
    return bool(small and parameters.covered > 0.45 and steepness(contrast, parameters.steps) < 1.1)


def _radii(signal: NDArray[np.float32], radius: float, steps: Sequence[float]) -> tuple[float, ...]:
    """Give the radius along each axis, in pixels.

    A microscope draws nuclei out along z, whatever the spacing says. So in a stack, the radius
    along z is the one at which their flanks are as steep as they are within the slices.
    """
    lengths = np.array(steps)
    for _ in range(2 * is_stack(signal)):
        smooth = gaussian(signal, 0.3 * radius, tuple(lengths))
        slopes = [mean_square(np.diff(smooth, axis=a) ** 2) ** 0.25 for a in range(3)]
        across = np.mean(slopes[1:] / lengths[1:])
        if across > 0:
            lengths[0] = np.clip(slopes[0] / across, steps[0] / 3, steps[0] * 6)
    return tuple((radius / lengths).tolist())


def _outlined_radius(
    contrast: Contrast, parameters: NucleusParameters, mask: NDArray[np.bool_] | None
) -> float:
    """Give the typical radius of what lies inside the outlines, in the estimated radii."""
    inside = contrast.height > np.maximum(
        parameters.threshold(contrast.peak), 0.6 * parameters.outline
    )
    if mask is not None:
        inside &= mask
    return float(np.clip(typical_radius(inside, parameters.steps, most=3.0) or 1.0, 0.4, 2.5))


# An outline runs at about half of a nucleus's peak. In a blurred stack, light from above and below
# piles up in the middle, and leaves the true edge further down the flank.
_SHARP_OUTLINE, _BLURRED_OUTLINE = 0.47, 0.2
_BLURRED_AND_SHARP_SLOPES = (1.4, 1.9)
# Shares of a typical nucleus's brightness: where the background ends, and the noise left over.
_BACKGROUND, _QUIET = 0.35, 0.04


def with_levels(
    parameters: NucleusParameters,
    signal: NDArray[np.float32],
    noise: float,
    mask: NDArray[np.bool_] | None,
) -> tuple[NucleusParameters, Contrast]:
    """Find how bright the nuclei are, how noisy the rest is, and so where outlines run."""
    top_hat = TopHat(signal, parameters.steps)
    chance = smoothed_noise(noise, PEAK_SIGMA, parameters.steps)
    tops = (top_hat.height > 0.8 * top_hat.peak) & (top_hat.height > 7 * chance)
    peaks = top_hat.peak[tops if mask is None else tops & every(mask, top_hat.strides)]
    if not peaks.size:
        return replace(parameters, brightness=0.0), Contrast(signal, signal)
    brightness = float(np.quantile(peaks, 0.5, weights=peaks**1.5, method="inverted_cdf"))
    sigmas = np.linspace(max(0.1, 0.7 * min(parameters.steps)), PEAK_SIGMA).tolist()
    quiet = (s for s in sigmas if smoothed_noise(noise, s, parameters.steps) < _QUIET * brightness)
    parameters = replace(
        parameters, brightness=brightness, smoothing=next(quiet, PEAK_SIGMA), offset=0.0
    )
    parameters = _with_background(
        parameters, _sample(parameters.contrast_of(signal, top_hat).height, mask)
    )
    contrast = parameters.contrast_of(signal, top_hat)
    slope = steepness(contrast, parameters.steps)
    in_stack = np.interp(slope, _BLURRED_AND_SHARP_SLOPES, (_BLURRED_OUTLINE, _SHARP_OUTLINE))
    parameters = replace(
        parameters, outline=float(in_stack) if is_stack(signal) else _SHARP_OUTLINE
    )
    height, peak = (_sample(plane, mask) for plane in contrast)
    return replace(
        parameters, covered=float(np.mean(height > parameters.threshold(peak)))
    ), contrast


def _with_background(
    parameters: NucleusParameters, heights: NDArray[np.float32]
) -> NucleusParameters:
    """Move 0 from the background's floor to its middle, and keep nuclei above its clutter."""
    rest = heights[heights <= max(_BACKGROUND, heights.min())]
    offset = min(float(np.median(rest)), _BACKGROUND)
    clutter = 1.48 * float(np.median(np.abs(rest - offset))) / (1 - offset)
    return replace(
        parameters,
        brightness=parameters.brightness * (1 - offset),
        offset=parameters.brightness * offset,
        faintest=max(0.15 if len(parameters.radii) == 3 else 0.2, 2 * clutter),
    )


def _sample(plane: NDArray[np.float32], mask: NDArray[np.bool_] | None) -> NDArray[np.float32]:
    return subsample(plane if mask is None else plane[mask])


def steepness(contrast: Contrast, steps: Sequence[float]) -> float:
    """Give the slope on the nuclei's lower flanks, in peaks a radius."""
    height, peak = contrast
    flank = np.flatnonzero((peak > 0.5) & (height > 0.2 * peak) & (height < 0.4 * peak))
    if not flank.size:
        return np.inf
    at = np.array(np.unravel_index(subsample(flank, 10_000), height.shape))
    last = np.subtract(height.shape, 1)[:, None]
    slopes = [
        (height[*np.minimum(at + shift, last)] - height[*np.maximum(at - shift, 0)]) / (2 * step)
        for shift, step in zip(np.eye(height.ndim, dtype=int)[..., None], steps, strict=True)
    ]
    return float(np.median(np.linalg.norm(slopes, axis=0) / peak[*at]))
