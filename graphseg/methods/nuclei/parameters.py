"""What an image says of its nuclei as a whole: their stain, size, shape and brightness."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.filters import filled_values, gaussian
from .artefacts import without_artefacts
from .contrast import Surroundings
from .stain import stained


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
class Survey:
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
    margin, hot, bar : float
        The value of any padding; that above which a lone pixel is the camera's fault; and that of
        any scale bar.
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
    margin: float | None = None
    hot: float = math.inf
    bar: float | None = None

    @property
    def steps(self) -> tuple[float, ...]:
        """The length of a pixel along each axis, in radii."""
        return tuple(1 / radius for radius in self.radii)

    def contrast(self, image: Image) -> Contrast:
        """Measure each pixel against the background and the nuclei near it."""
        values, inside = without_artefacts(image, self.margin, self.hot, self.bar)
        signal = stained(values, self.stain)
        contrast = self.contrast_of(signal, Surroundings(signal, self.steps))
        if self.margin is not None and inside is not None:
            np.multiply(contrast.height, inside, out=contrast.height)
        return contrast

    def contrast_of(self, signal: NDArray[np.float32], around: Surroundings) -> Contrast:
        """Do the same for the sum of the stained channels, whose surroundings are known."""
        gain = 1 / self.brightness if self.brightness else 0.0
        height = gaussian(signal, self.smoothing, self.steps)
        height -= around.enlarged(around.background + np.float32(self.offset))
        height *= gain
        peak = np.maximum((around.peak - self.offset) * gain, self.faintest)
        return Contrast(height, around.enlarged(peak))

    def colors(self, image: Image) -> NDArray[np.float32]:
        """Give the ``(C, *shape)`` channels less their medians, on the scale of `Contrast`."""
        centred = filled_values(image) - np.array(self.medians, np.float32)
        return np.moveaxis(np.arcsinh(centred / (self.brightness or 1.0)), -1, 0)

    def threshold(self, peak: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give the height above which a pixel belongs to a nucleus."""
        return np.maximum(self.outline * peak, self.faintest)
