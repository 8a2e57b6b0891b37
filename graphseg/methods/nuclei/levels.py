"""Find how bright nuclei of a known size are, and at what height their outlines run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import smoothed_noise, subsample
from .blobs import every, is_stack
from .contrast import PEAK_SIGMA, Surroundings
from .parameters import Contrast, Survey

# An outline runs at about half of a nucleus's peak. In a blurred stack, light from above and below
# piles up in the middle, and leaves the true edge further down the flank.
_SHARP_OUTLINE, _BLURRED_OUTLINE = 0.47, 0.2
_BLURRED_AND_SHARP_SLOPES = (1.4, 1.9)
# Shares of a typical nucleus's brightness: where the background ends, and the noise left over.
_BACKGROUND, _QUIET = 0.35, 0.04


def with_levels(
    survey: Survey, signal: NDArray[np.float32], noise: float, mask: NDArray[np.bool_] | None
) -> tuple[Survey, Contrast]:
    """Find how bright the nuclei are, how noisy the rest is, and so where outlines run."""
    around = Surroundings(signal, survey.steps)
    chance = smoothed_noise(noise, PEAK_SIGMA, survey.steps)
    tops = (around.height > 0.8 * around.peak) & (around.height > 7 * chance)
    peaks = around.peak[tops if mask is None else tops & every(mask, around.strides)]
    if not peaks.size:
        return replace(survey, brightness=0.0), Contrast(signal, signal)
    brightness = float(np.quantile(peaks, 0.5, weights=peaks**1.5, method="inverted_cdf"))
    sigmas = np.linspace(max(0.1, 0.7 * min(survey.steps)), PEAK_SIGMA).tolist()
    quiet = (s for s in sigmas if smoothed_noise(noise, s, survey.steps) < _QUIET * brightness)
    survey = replace(survey, brightness=brightness, smoothing=next(quiet, PEAK_SIGMA), offset=0.0)
    survey = _with_background(survey, _sample(survey.contrast_of(signal, around).height, mask))
    contrast = survey.contrast_of(signal, around)
    slope = steepness(contrast, survey.steps)
    in_stack = np.interp(slope, _BLURRED_AND_SHARP_SLOPES, (_BLURRED_OUTLINE, _SHARP_OUTLINE))
    survey = replace(survey, outline=float(in_stack) if is_stack(signal) else _SHARP_OUTLINE)
    height, peak = (_sample(plane, mask) for plane in contrast)
    return replace(survey, covered=float(np.mean(height > survey.threshold(peak)))), contrast


def _with_background(survey: Survey, heights: NDArray[np.float32]) -> Survey:
    """Move 0 from the background's floor to its middle, and keep nuclei above its clutter."""
    rest = heights[heights <= max(_BACKGROUND, heights.min())]
    offset = min(float(np.median(rest)), _BACKGROUND)
    clutter = 1.48 * float(np.median(np.abs(rest - offset))) / (1 - offset)
    return replace(
        survey,
        brightness=survey.brightness * (1 - offset),
        offset=survey.brightness * offset,
        faintest=max(0.15 if len(survey.radii) == 3 else 0.2, 2 * clutter),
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
