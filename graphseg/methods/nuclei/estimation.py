"""Survey an image: find its artefacts, then its nuclei's stain and size, then their levels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.filters import gaussian
from ...imaging.statistics import mean_square, noise_level, subsample, without_outliers
from ...imaging.watershed import typical_radius
from .artefacts import find_artefacts
from .blobs import find_blobs, is_stack
from .levels import steepness, with_levels
from .parameters import Contrast, Survey
from .stain import choose_stain, stained

# Objects of a smaller radius, in pixels, cannot be told from stray photons.
_SPECK = 2.2


def survey_nuclei(
    image: Image,
    stain: tuple[float, ...] | None = None,
    channel: int | None = None,
    sign: int = 0,
    radius: float | None = None,
) -> Survey:
    """Find the nuclei's stain and radius, where not given, and then their brightness.

    ``channel`` and ``sign``, 1 for bright and −1 for dark, narrow the search for the stain.
    ``radius`` is in pixels of the finest axis.
    """
    (values, mask), margin, hot, bar = find_artefacts(image)
    if stain is None:
        stain, blobs = choose_stain(values, image, channel, sign)
    else:
        blobs = find_blobs(stained(values, stain), image.steps, sign=1)
    signal = stained(values, stain)
    plain = without_outliers(signal)
    radii = _radii(plain, radius or blobs.radius, image.steps)
    medians = [float(np.median(subsample(values[..., c]))) for c in range(image.n_channels)]
    survey = Survey(stain, tuple(medians), radii, margin=margin, hot=hot, bar=bar)
    if not blobs.clarity and radius is None:
        return survey
    noise = noise_level(plain)
    survey, contrast = with_levels(survey, signal, noise, mask)
    if radius is None and survey.brightness:
        # Clusters and halos mislead the scale space, and a first outline is a second opinion.
        factor = math.sqrt(_outlined_radius(contrast, survey, mask))
        survey = replace(survey, radii=tuple(factor * length for length in radii))
        if max(survey.radii) < _SPECK:
            return replace(survey, brightness=0.0)
        survey, contrast = with_levels(survey, signal, noise, mask)
        if _is_one_glow(survey, contrast):
            return replace(survey, brightness=0.0)
    return survey


def _is_one_glow(survey: Survey, contrast: Contrast) -> bool:
    """Tell uneven light from nuclei: it is soft, and a few of its radii span half of the image."""
    small = (np.multiply(contrast.height.shape, survey.steps)[-2:] < 12).all()
    return bool(small and survey.covered > 0.45 and steepness(contrast, survey.steps) < 1.1)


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


def _outlined_radius(contrast: Contrast, survey: Survey, mask: NDArray[np.bool_] | None) -> float:
    """Give the typical radius of what lies inside the outlines, in the survey's radii."""
    inside = contrast.height > np.maximum(survey.threshold(contrast.peak), 0.6 * survey.outline)
    if mask is not None:
        inside &= mask
    return float(np.clip(typical_radius(inside, survey.steps, most=3.0) or 1.0, 0.4, 2.5))
