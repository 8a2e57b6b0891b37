"""The everyday features: a pixel's values, its place, and its surroundings at several scales."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.checks import as_real_array, check_number
from ..core.errors import InputError
from ..core.image import Image
from ..core.limits import check_memory
from ..imaging.filters import TRUNCATE, gaussian
from ..imaging.hessian import gradient_and_hessian
from ..imaging.resample import coverage, planes_of
from ..imaging.resample import smooth as smooth_planes


@dataclass(frozen=True)
class Intensity:
    """Each channel's own value.

    Parameters
    ----------
    sigma : float
        The smoothing beforehand, in pixels of the finest axis.

    Examples
    --------
    >>> Intensity()(Image([1, 4])).tolist()
    [[0.25], [1.0]]
    """

    sigma: float = 0.0

    def __post_init__(self) -> None:
        check_number(self.sigma, "sigma", 0, 1000)

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return TRUNCATE * self.sigma + 1 if self.sigma else 0.0

    def __call__(self, image: Image) -> NDArray[np.float32]:
        if not self.sigma:
            return image.values
        planes = smooth_planes(planes_of(image), self.sigma, image.steps)
        if image.mask is not None:
            planes = _per_share(planes, smooth_planes(coverage(image), self.sigma, image.steps))
        return np.moveaxis(planes, 0, -1)


@dataclass(frozen=True)
class Coordinates:
    """A pixel's place along each axis, from 0 to 1 across the image.

    Examples
    --------
    >>> Coordinates()(Image([5, 7])).tolist()
    [[0.25], [0.75]]
    """

    def __call__(self, image: Image) -> NDArray[np.float32]:
        places = [(np.arange(size, dtype=np.float32) + 0.5) / size for size in image.shape]
        return np.stack(np.meshgrid(*places, indexing="ij", copy=False), axis=-1)


@dataclass(frozen=True)
class Multiscale:
    """Rotation-invariant Gaussian scale-space features: intensity, detail, gradient, Hessian.

    For each channel and each sigma, in that order, there are ``3 + ndim`` features: the smoothed
    value, the mean absolute detail lost since the scale before, the gradient magnitude, and
    the Hessian's eigenvalues.

    Parameters
    ----------
    sigmas : sequence of float
        The scales in rising order, in pixels of the finest axis.

    Examples
    --------
    >>> Multiscale((1, 2))(Image(np.eye(8))).shape
    (8, 8, 10)

    References
    ----------
    .. [1] T. Lindeberg, "Feature detection with automatic scale selection", 1998.
    """

    sigmas: Sequence[float] = (0.7, 1.6, 3.5, 8.0)

    def __post_init__(self) -> None:
        sigmas = as_real_array(self.sigmas, "The sigmas").astype(float).ravel().tolist()
        for sigma in sigmas:
            check_number(sigma, "Each sigma", 0.1, 1000)
        if not sigmas or sigmas != sorted(set(sigmas)):
            raise InputError(f"Give one or more sigmas in rising order, not {self.sigmas}.")
        object.__setattr__(self, "sigmas", tuple(sigmas))

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return TRUNCATE * math.hypot(*self.sigmas[-2:]) + 2

    def __call__(self, image: Image) -> NDArray[np.float32]:
        return self.within(image, tuple(slice(0, size) for size in image.shape))

    def within(self, image: Image, box: tuple[slice, ...]) -> NDArray[np.float32]:
        """Give the features of one box of an image, and spend no memory on the rest."""
        # Differences need one more pixel on each side.
        grown = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        sizes = image.values[grown].shape[:-1]
        shape = (image.n_channels, len(self.sigmas), 3 + image.ndim, *sizes)
        check_memory(8 * math.prod(shape), f"The features of {image!r}")
        planes = np.empty(shape, np.float32)
        for channel, by_scale in enumerate(planes):
            scales = self._scale_space(image.values[..., channel], image)
            for sigma, (smooth, detail), out in zip(self.sigmas, scales, by_scale, strict=True):
                out[0], out[1] = smooth[grown], detail[grown]
                gradient_and_hessian(out[0], [step / sigma for step in image.steps], out[2:])
        pairs = zip(box, grown, strict=True)
        inner = tuple(slice(own.start - wide.start, own.stop - wide.start) for own, wide in pairs)
        return np.moveaxis(planes.reshape(-1, *sizes), 0, -1)[inner]

    def _scale_space(
        self, values: NDArray[np.float32], image: Image
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Smooth each scale from the one before, averaging only over the pixels in the mask."""
        finer, total, before = values, values, 0.0
        share = None if image.mask is None else image.mask.astype(np.float32)
        for sigma in self.sigmas:
            more = math.sqrt(sigma**2 - before**2)
            smooth = total = gaussian(total, more, image.steps)
            if share is None:
                detail = gaussian(np.abs(finer - smooth), sigma, image.steps)
            else:
                share = gaussian(share, more, image.steps)
                smooth = _per_share(total, share)
                lost = np.abs(finer - smooth) * image.mask
                detail = _per_share(gaussian(lost, sigma, image.steps), share)
            yield smooth, detail
            finer, before = smooth, sigma


@dataclass(frozen=True)
class BandPass(Multiscale):
    """`Multiscale`, with a difference of Gaussians for each smoothed value but the coarsest.

    So only one feature in a channel changes with the level of the light.

    Parameters
    ----------
    sigmas : sequence of float
        The scales in rising order, in pixels of the finest axis.

    Examples
    --------
    >>> BandPass((1, 2))(Image(np.ones((8, 8))))[4, 4, ::5].round(3).tolist() == [0, 1]
    True
    """

    sigmas: Sequence[float] = (0.7, 1.2, 2.0, 3.5, 6.0, 10.0, 16.0)

    def within(self, image: Image, box: tuple[slice, ...]) -> NDArray[np.float32]:
        values = super().within(image, box)
        smoothed = np.moveaxis(values, -1, 0)[:: 3 + image.ndim]
        for index in range(len(smoothed)):
            if (index + 1) % len(self.sigmas):
                smoothed[index] -= smoothed[index + 1]
        return values


def _per_share(sums: NDArray[np.float32], share: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.divide(sums, np.maximum(share, 1e-6), dtype=np.float32)
