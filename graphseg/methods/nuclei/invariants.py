"""Gray-scale invariants: products of values at two or three points, averaged over all rotations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.progress import track
from ...imaging.convolution import Spectrum, as_radii, directions, shell
from ...imaging.filters import filled_values

GrayFunction: TypeAlias = Callable[[NDArray[np.float32]], ArrayLike] | None


def two_point_invariant(
    image: ImageLike,
    radius: float,
    *,
    channels: Sequence[int] = (0, 0),
    functions: Sequence[GrayFunction] = (None, None),
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> NDArray[np.float32]:
    """Give ``f_a(X)`` times the mean of ``f_b(X)`` on a circle or sphere around each pixel.

    This is the Haar integral over all rotations R of a product at two points::

        T(p) = f_a(X(p)) · mean_R f_b(X(p + R q)),    |q| = radius

    It is one convolution with a spherical shell, by FFT.

    Parameters
    ----------
    image : Image or array_like
        ``X``, in 2D or 3D. It is scaled so that white is 1, and mirrored at its borders.
    radius : float
        In pixels of the finest axis.
    channels : sequence of int, optional
        The channel of each point, the centre's first.
    functions : sequence of callable, optional
        ``f`` for each point, such as ``np.sqrt``; ``None`` leaves the values as they are.
    spacing, channel_axis : optional
        As for `Image`.

    Returns
    -------
    invariant : ndarray of float32
        One value for each pixel.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> float(two_point_invariant(np.ones((9, 9)), radius=3)[4, 4].round(4))
    1.0
    """
    checked = as_image(image, spacing=spacing, channel_axis=channel_axis)
    (radius,) = as_radii([radius])
    centre, other = _points(checked, 2, channels, functions)
    return centre * Spectrum(other, radius, checked.steps).summed(shell(radius, checked.steps))


def three_point_invariant(
    image: ImageLike,
    radii: Sequence[float],
    angle: float,
    *,
    degree: int = 8,
    channels: Sequence[int] = (0, 0, 0),
    functions: Sequence[GrayFunction] = (None, None, None),
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> NDArray[np.float32]:
    """Give ``f_a(X)`` times the mean of ``f_b(X) · f_c(X)`` at two points that turn together.

    Unlike the two-point kind, it notices how the values on a sphere are arranged. In 2D it averages
    over mirror images too, as turning over does in 3D::

        T(p) = f_a(X(p)) · mean_R f_b(X(p + R q₁)) · f_c(X(p + R q₂))
             ≈ f_a(X(p)) · Σ_l P_l(cos angle) Σ_m b_lm(p) · c_lm(p)

    Here b and c are the spherical harmonic coefficients of the two shells, and P_l is Legendre's
    polynomial; in 2D it is ``cos(l · angle)``.

    Parameters
    ----------
    radii : (float, float)
        The two points' distances from the centre, in pixels of the finest axis.
    angle : float
        The angle between them at the centre, in radians.
    degree : int, optional
        The highest spherical or circular harmonic. Any gives an invariant; more give finer detail.
    image, channels, functions, spacing, channel_axis
        As for `two_point_invariant`.

    Returns
    -------
    invariant : ndarray of float32
        One value for each pixel.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> round(float(three_point_invariant(np.ones((15, 15)), (3, 4), 1.0, degree=1)[7, 7]), 2)
    1.0
    """
    checked = as_image(image, spacing=spacing, channel_axis=channel_axis)
    lengths = as_radii(radii)
    if len(lengths) != 2:
        raise InputError(f"Give two radii, one for each outer point, not {radii}.")
    check_number(angle, "The angle")
    check_count(degree, "The degree", 0, 64)
    centre, *outer = _points(checked, 3, channels, functions)
    spectra = [Spectrum(a, r, checked.steps) for a, r in zip(outer, lengths, strict=True)]
    total = np.zeros(checked.shape, np.float32)
    for order in track(range(degree + 1), "Harmonics"):
        legendre = np.polynomial.Legendre.basis(order)(math.cos(angle))
        factor = float(legendre) if checked.ndim == 3 else math.cos(order * angle)
        sides = [
            _harmonics(spectrum, radius, order, checked.steps)
            for spectrum, radius in zip(spectra, lengths, strict=True)
        ]
        for first, second in zip(*sides, strict=True):
            total += factor * first * second
    return centre * total


@dataclass(frozen=True)
class Invariants:
    """A bank of invariants, for `Classifier` and `AMN`.

    It has the two-point kind for each pair of channels and each radius. The three-point kind at any
    angle is a weighted sum of one term for each degree, so it has those terms: for each pair of
    channels at one radius, and for each channel at neighbouring radii. Their square roots are
    taken, to keep them of one size, and the centre's own value is a feature apart.

    Parameters
    ----------
    radii : sequence of float
        In pixels of the finest axis.
    degree : int
        The highest harmonic; 0 leaves the three-point kind out.

    References
    ----------
    .. [1] J. Wicklein, "Segmentation of Biological Structures in 3D Volumetric Data using
       associative Markov Networks", diploma thesis, University of Freiburg, 2006.

    Examples
    --------
    >>> Invariants(radii=(2, 4), degree=1)(Image(np.eye(12))).shape
    (12, 12, 8)
    """

    radii: Sequence[float] = (2.0, 4.0, 8.0)
    degree: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "radii", as_radii(self.radii))
        check_count(self.degree, "The degree", 0, 16)

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return max(self.radii) + 2

    def __call__(self, image: Image) -> NDArray[np.float32]:
        channels = range(image.n_channels)
        values = _points(image, len(channels), channels, [None] * len(channels))
        spectra = [Spectrum(plane, max(self.radii), image.steps) for plane in values]
        shells = list(product(channels, range(len(self.radii))))
        planes = []
        for order in range(self.degree + 1):
            on = {
                (c, r): list(_harmonics(spectra[c], self.radii[r], order, image.steps))
                for c, r in shells
            }
            if order == 0:
                planes += [_root(centre * on[s][0]) for centre in values for s in shells]
                planes += [*values, *(on[s][0] for s in shells)]
                continue
            for one, other in combinations_with_replacement(shells, 2):
                if one[1] == other[1] or other == (one[0], one[1] + 1):
                    planes.append(_root(sum(map(np.multiply, on[one], on[other]))))
        return np.moveaxis(np.stack(planes), 0, -1)


def _root(values: ArrayLike) -> NDArray[np.float32]:
    return np.sign(values) * np.sqrt(np.abs(values))


def _points(
    image: Image, count: int, channels: Sequence[int], functions: Sequence[GrayFunction]
) -> list[NDArray[np.float32]]:
    """Give the gray values that each point of a kernel reads."""
    if image.ndim < 2:
        raise InputError(f"Invariants need an image or a volume, not {image!r}.")
    if len(channels) != count or len(functions) != count:
        raise InputError(f"Give {count} channels and {count} functions, one for each point.")
    values, planes = filled_values(image), []
    for channel, function in zip(channels, functions, strict=True):
        check_count(channel, f"Each channel of {image!r}", 0, image.n_channels - 1)
        plane = values[..., channel]
        planes.append(np.asarray(function(plane) if function else plane, np.float32))
        if not np.isfinite(planes[-1]).all():
            raise InputError(f"The function {function} is NaN or infinite on channel {channel}.")
    return planes


def _harmonics(
    spectrum: Spectrum, radius: float, order: int, steps: Sequence[float]
) -> Iterator[NDArray[np.float32]]:
    """Give, at each pixel, the means of its shell's values times each real harmonic of one degree.

    The harmonics have a mean square of 1, which takes in the formula's factor of ``1 / 4π``.
    """
    from scipy.special import lpmv

    vectors, _ = directions(len(steps), radius / min(steps))
    turn = np.arctan2(vectors[-2], vectors[-1])
    for m in range(order + 1) if len(steps) == 3 else [order]:
        wave = np.exp(1j * m * turn)
        if len(steps) == 3:
            scale = (2 * order + 1) / math.perm(order + m, 2 * m)
            wave *= math.sqrt(scale) * lpmv(m, order, vectors[0])
        for part in [wave.real] if m == 0 else math.sqrt(2) * np.array([wave.real, wave.imag]):
            yield spectrum.summed(shell(radius, steps, part))
