"""The curvature of an outline, from integrals around it and not from derivatives along it.

Curvature is positive where the object is convex, and its unit is one over a pixel of the finest
axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.progress import track
from ...imaging.binary import as_foreground, denoised, outline_faces
from ...imaging.convolution import Spectrum, as_radii, offsets_within, shell
from ...imaging.filters import filled_values

_CIRCLE_RADII = tuple(np.geomspace(3, 48, 41).tolist())


class Curvatures(NamedTuple):
    """Curvatures on an object's outermost pixels, and 0 elsewhere.

    Attributes
    ----------
    contour : ndarray of bool
        Those pixels.
    principal : (*shape, ndim − 1) ndarray
        The principal curvatures in rising order. In 2D there is one.
    """

    contour: NDArray[np.bool_]
    principal: NDArray[np.float32]

    @property
    def mean(self) -> NDArray[np.float32]:
        """The mean curvature; in 2D, the curvature."""
        return self.principal.mean(axis=-1)

    @property
    def gaussian(self) -> NDArray[np.float32]:
        """The product of the principal curvatures, which is negative on a saddle."""
        return self.principal.prod(axis=-1)


def integral_curvature(
    binary: ImageLike,
    radii: Sequence[float] | float = (5, 10, 20),
    *,
    spacing: Sequence[float] | None = None,
) -> Curvatures:
    """Measure curvature by the moments of the object inside balls (integral invariants).

    The first and second moments, under a smooth window, are the gradient g and the Hessian H of the
    smoothed object. The principal curvatures are the eigenvalues, within the tangent plane, of::

        −(I − n nᵀ) H (I − n nᵀ) / |g|,    n = g / |g|

    Parameters
    ----------
    binary : Image or array_like
        A 2D or 3D image whose object is not zero. It may be noisy.
    radii : float or sequence of float, optional
        The balls' radii, in pixels of the finest axis. Each point takes the largest that is not
        much larger than the bend there. Larger ones stand more noise.
    spacing : sequence of float, optional
        As for `Image`.

    Returns
    -------
    curvatures : Curvatures
        The ``contour``, and on it the ``principal``, ``mean`` and ``gaussian`` curvature.

    References
    ----------
    .. [1] H. Pottmann, J. Wallner, Y.-L. Yang, Y.-K. Lai and S.-M. Hu, "Principal curvatures from
       the integral invariant viewpoint", Computer Aided Geometric Design 24, 2007.

    Examples
    --------
    >>> y, x = np.ogrid[-30:31, -30:31]
    >>> found = integral_curvature(np.hypot(y, x) < 20)
    >>> round(1 / float(found.mean[found.contour].mean()))
    20
    """
    noisy, steps = as_foreground(binary, spacing)
    lengths = sorted(as_radii(radii))
    inner, outer = outline_faces(denoised(noisy, steps))
    pixels, faces, counts = np.unique(inner, return_inverse=True, return_counts=True)
    spectrum = Spectrum(noisy, lengths[-1], steps)

    def on_outline(moment: NDArray[np.float32]) -> NDArray[np.floating]:
        """The outline runs between pixels, so read it halfway to each neighbour outside."""
        return np.bincount(faces, moment.flat[inner] + moment.flat[outer]) / counts

    best = np.zeros((len(pixels), noisy.ndim - 1), np.float32)
    for radius in track(lengths, "Curvature"):
        moments = [on_outline(spectrum.summed(kernel)) for kernel in _moment_kernels(radius, steps)]
        gentle = np.abs(best).max(axis=1) * radius < 2
        best[gentle] = _principal(np.array(moments)[:, gentle], noisy.ndim, 0.0)
    found = Curvatures(np.zeros_like(noisy), np.zeros((*noisy.shape, noisy.ndim - 1), np.float32))
    where = np.unravel_index(pixels, noisy.shape)
    found.contour[where], found.principal[where] = True, best
    return found


def circle_curvature(
    binary: ImageLike,
    radii: Sequence[float] = _CIRCLE_RADII,
    *,
    threshold: float = 0.3,
    spacing: Sequence[float] | None = None,
) -> NDArray[np.float32]:
    """Give ±1 over the radius of the circle or sphere that best fits the outline (Wicklein 2006).

    It is a Hough transform with back-projection. Circles that run along the outline for over
    ``threshold`` of their length vote for the pixels that they pass: as convex if their centre is
    in the object, and as concave if not. Each pixel of the outline takes the radius whose votes are
    best on average.

    It is slower than `integral_curvature`, and spheres cannot tell a saddle from a plane.

    Parameters
    ----------
    binary, spacing
        As for `integral_curvature`.
    radii : sequence of float, optional
        The radii to try, in pixels of the finest axis.
    threshold : float, optional
        The share of a circle that must follow the outline.

    Returns
    -------
    curvature : ndarray of float32
        0 off the outline, and where no circle voted.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> y, x = np.ogrid[-20:21, -20:21]
    >>> curvature = circle_curvature(np.hypot(y, x) < 10, radii=(5, 10, 20))
    >>> round(float(curvature[20, 11]), 2)
    0.1
    """
    noisy, steps = as_foreground(binary, spacing)
    lengths = as_radii(radii)
    check_number(threshold, "The threshold", 0, 1)
    inside = denoised(noisy, steps)
    contour = np.zeros_like(inside)
    contour.flat[outline_faces(inside)[0]] = True
    spectrum = Spectrum(inside, 1.1 * max(lengths) + 1, steps)
    curvature, best = np.zeros((2, *inside.shape), np.float32)
    for radius in track(lengths, "Circles"):
        gap = min(max(1.0, 0.07 * radius), radius)
        along = np.subtract(*(spectrum.summed(shell(radius + by, steps)) for by in (-gap, gap)))
        for sign, centres in ((1, inside), (-1, ~inside)):
            votes = np.where(centres & (sign * along > threshold), sign * along, 0)
            support = _back_projected(votes, radius - sign / 2, steps)
            better = contour & (support > best)
            best[better], curvature[better] = support[better], sign / radius
    return curvature


@dataclass(frozen=True)
class CurvatureFeatures:
    """`integral_curvature` of the outline through every pixel, for `Classifier` and `AMN`.

    A gray image has an outline at each level of brightness. For each channel and radius, the
    features are that outline's principal curvatures and, in 3D, their mean and their product. They
    are in radii, and squeezed into −1..1.

    Parameters
    ----------
    radii : sequence of float
        In pixels of the finest axis.

    Examples
    --------
    >>> CurvatureFeatures(radii=(3, 5))(Image(np.eye(12))).shape
    (12, 12, 2)
    """

    radii: Sequence[float] = (4.0, 8.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "radii", as_radii(self.radii))

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return max(self.radii) + 2

    def __call__(self, image: Image) -> NDArray[np.float32]:
        if image.ndim < 2:
            raise InputError(f"Curvature needs an image or a volume, not {image!r}.")
        columns = []
        for channel in np.moveaxis(filled_values(image), -1, 0):
            spectrum = Spectrum(channel, max(self.radii), image.steps)
            for radius in self.radii:
                moments = [spectrum.summed(k).ravel() for k in _moment_kernels(radius, image.steps)]
                # Where the image is flat, it has no outlines to bend.
                bends = _principal(np.array(moments), image.ndim, 1e-4) * radius
                columns += [*bends.T, *([bends.mean(1), bends.prod(1)] if image.ndim == 3 else [])]
        return np.tanh(np.transpose(columns) / 2).reshape(*image.shape, -1)


def _moment_kernels(radius: float, steps: Sequence[float]) -> list[NDArray[np.float64]]:
    """Give kernels for the first moments inside a ball, and then for the second.

    They are the derivatives of one window, ``(1 − u² / radius²)³``. So an outline that misses the
    ball's centre, or has less contrast because of noise, bends no differently.
    """
    u = offsets_within(radius, steps)
    taper = np.maximum(1 - np.square(u).sum(axis=0) / radius**2, 0)
    kernels = [taper**2 * along for along in u]
    for a, b in combinations_with_replacement(range(len(u)), 2):
        second = 4 * taper * u[a] * u[b] / radius**2 - (a == b) * taper**2
        kernels.append(second - taper**2 * second.sum() / np.sum(taper**2))
    # Each is scaled to answer its own monomial rightly, which a coarse grid would otherwise spoil.
    pairs = combinations_with_replacement(range(len(u)), 2)
    monomials = [*u, *(u[a] * u[b] / (1 + (a == b)) for a, b in pairs)]
    return [k / (np.sum(k * m) or 1) for k, m in zip(kernels, monomials, strict=True)]


def _principal(moments: NDArray[np.floating], ndim: int, flat: float) -> NDArray[np.float32]:
    """Turn rows of moments into ``(n, ndim − 1)`` curvatures. Slopes under ``flat`` are damped."""
    first, second = moments[:ndim], np.empty((ndim, ndim, moments.shape[1]), moments.dtype)
    upper = np.triu_indices(ndim)
    second[upper] = second[upper[::-1]] = moments[ndim:]
    slope = np.sqrt(np.square(first).sum(axis=0) + flat**2 + 1e-12)
    normal, bending = first / slope, -second / slope
    # The trace and the norm of the bending within the tangent plane give its eigenvalues.
    turned = np.einsum("abn,bn->an", bending, normal)
    across = np.einsum("an,an->n", turned, normal)
    mean = (np.einsum("aan->n", bending) - across) / (ndim - 1)
    if ndim == 2:
        return mean[:, None].astype(np.float32)
    norm = np.square(bending).sum(axis=(0, 1)) - 2 * np.square(turned).sum(axis=0) + across**2
    spread = np.sqrt(np.maximum(norm / 2 - mean**2, 0))
    return np.column_stack([mean - spread, mean + spread]).astype(np.float32)


def _back_projected(
    votes: NDArray[np.float32], radius: float, steps: Sequence[float]
) -> NDArray[np.float32]:
    """Give at each pixel the mean vote of the circles that pass through it."""
    if not votes.any():
        return votes
    circle = shell(radius, steps)
    total, count = (Spectrum(a, radius, steps).summed(circle) for a in (votes, votes > 0))
    return np.divide(total, count, out=np.zeros_like(total), where=count > circle.max() / 2)
