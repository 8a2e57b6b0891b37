"""What a classifier is shown of nuclei: features free of their size and their brightness."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.distance import distance_transform
from ...imaging.filters import TRUNCATE, gaussian
from ...imaging.hessian import gradient_and_hessian
from .parameters import Survey

# In radii of a typical nucleus.
_SIGMAS = (0.06, 0.14, 0.3, 0.6)
_COLOR_SIGMAS = (0.1, 0.35)
_LEAST_SIGMA_IN_PIXELS = 0.6
# Which of the sigmas is read how far above and below a voxel.
_PROFILE = ((1, 0.3), (2, 0.6), (2, 1.1))


def standardized(image: Image, survey: Survey, colors: bool) -> Image:
    """Give an image on which all nuclei look alike, for `NucleusFeatures` and any other feature.

    Its channels are the height and the peak of `Contrast`; and then, with ``colors``, the
    image's own, less their medians.
    """
    planes = list(replace(survey, smoothing=0.0).contrast(image))
    if colors:
        planes += list(survey.colors(image))
    return Image(np.stack(planes), channel_axis=0, spacing=survey.steps, rgb=False, full_scale=1.0)


@dataclass(frozen=True)
class NucleusFeatures:
    """Brightness, slope and bending as shares of the nearby peak, at scales that follow the radius.

    ``radius`` is in pixels of the finest axis, and the image comes from `standardized`. With
    ``profile``, a stack's brightness above and below each voxel is added. It tells the gap between
    two nuclei, one on the other, from the blur that a microscope draws out along z.
    """

    radius: float
    profile: bool = False

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return TRUNCATE * _SIGMAS[-1] * self.radius + 2

    def __call__(self, image: Image) -> NDArray[np.float32]:
        height, peak, *colors = np.moveaxis(image.values, -1, 0)
        steps = tuple(step / self.radius for step in image.steps)
        n_shares = len(_SIGMAS) * (2 + image.ndim) + 1
        n_shares += 2 * (image.ndim == 3) + 2 * len(_PROFILE) * self.profile
        planes = np.empty((n_shares + 4 + len(colors) * len(_COLOR_SIGMAS), *image.shape), "f4")
        least = _LEAST_SIGMA_IN_PIXELS / self.radius
        scales = [gaussian(height, max(sigma, least), steps) for sigma in _SIGMAS]
        per_peak = 1 / peak
        for out, plane in zip(planes[:n_shares], self._shapes(scales, steps), strict=True):
            np.multiply(plane, per_peak, out=out)
        shares = scales[1] * per_peak
        rest = [np.log(peak), np.arcsinh(4 * scales[1])]
        rest += [distance_transform(shares > share, steps, 1.5) for share in (0.3, 0.6)]
        rest += [gaussian(color, sigma, steps) for color in colors for sigma in _COLOR_SIGMAS]
        np.stack(rest, out=planes[n_shares:])
        return np.moveaxis(planes, 0, -1)

    def _shapes(
        self, scales: list[NDArray[np.float32]], steps: tuple[float, ...]
    ) -> Iterator[NDArray[np.float32]]:
        """Give the features that grow with the nucleus's brightness."""
        for sigma, smooth in zip(_SIGMAS, scales, strict=True):
            yield smooth
            yield from gradient_and_hessian(smooth, [step / sigma for step in steps])
        yield gaussian(np.abs(scales[0] - scales[1]), _SIGMAS[2], steps)
        # A microscope's axis is like no other, so the classifier may tell it apart.
        for smooth in scales[1:3] if len(steps) == 3 else ():
            yield np.abs(_shifted(smooth, 1) - _shifted(smooth, -1)) * np.float32(0.2 / steps[0])
        for scale, distance in _PROFILE if self.profile else ():
            yield from (_shifted(scales[scale], way * distance / steps[0]) for way in (-1, 1))


def _shifted(stack: NDArray[np.float32], slices: float) -> NDArray[np.float32]:
    """Read a stack so many slices further on, between slices if need be."""
    whole, share = divmod(slices, 1)
    nearer = stack.take(np.arange(len(stack)) + int(whole), axis=0, mode="clip")
    return nearer + np.float32(share) * (_shifted(stack, whole + 1) - nearer) if share else nearer
