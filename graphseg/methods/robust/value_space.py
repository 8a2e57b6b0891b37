"""The units in which an image's classes are compared."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import extremes
from .patches import Floats, Patches

# As shares of a picture's range, above its darkest value: most of a lit picture lies beyond _LIT,
# and its optical density is infinite _STRAY_LIGHT below.
_LIT, _STRAY_LIGHT = 0.15, 0.15
_HAZE = 10


@dataclass(frozen=True, eq=False)
class ValueSpace:
    """How `Image.values` become the values that classes are fitted to. More is brighter in both.

    Attributes
    ----------
    black, gains : (C,) ndarray
        Each channel is taken from its own black, which is 0 unless the data go below it, since
        light multiplies what lies above. Its gain lets a faint channel count as a bright one does.
    density : bool
        Whether the logarithm is taken, which is minus the optical density.
    origin, floor : float
        That is ``log(max(x − origin, floor))``. Both go by the picture's own range, so that a
        camera's offset does not bend it.
    """

    black: NDArray[np.float32]
    gains: NDArray[np.float32]
    density: bool
    origin: float = -0.04
    floor: float = 0.04

    @classmethod
    def of(cls, patches: Patches, rgb: bool) -> Self:
        """Choose the space for the image that the patches come from."""
        black = np.minimum(extremes(patches.levels, 0.001)[0], 0)
        gains = np.ones_like(black)
        if not rgb and len(gains) > 1:
            low, high = extremes(patches.despeckled, 0.002)
            spans = np.where(high > low, high - low, patches.span)
            gains = (spans.max() / spans).astype(np.float32)
        if not rgb:
            return cls(black, gains, False)
        levels = patches.levels - black[:, None]
        low, middle, high = np.quantile(levels, [0.001, 0.5, 0.999]).tolist()
        # In a picture that is nearly blank, so near an origin would bend the noise.
        noise = float(np.median(patches.variance)) ** 0.5
        stray = _STRAY_LIGHT * max(high - low, patches.span, 40 * noise)
        return cls(black, gains, middle - low > _LIT * (high - low), low - stray, stray / 3)

    def with_haze(self, span: float) -> Self:
        """Give a space whose black lies so far below the values that a bias field adds to them."""
        return replace(self, black=self.black - _HAZE * span / self.gains)

    def linear(self, values: Floats) -> Floats:
        """Give ``(C, ...)`` values in the form that light multiplies."""
        by_channel = (-1,) + (1,) * (values.ndim - 1)
        linear = np.subtract(values, self.black.reshape(by_channel), order="C")
        linear *= self.gains.reshape(by_channel)
        return linear

    def compared(self, linear: Floats, bias: Floats) -> Floats:
        """Divide the bias field out of `linear` values, and give those of the classes."""
        return self.logs(linear / bias) if self.density else linear / bias

    def logs(self, linear: Floats) -> Floats:
        """Give minus the optical density."""
        above = linear - self.origin
        return np.log(np.maximum(above, self.floor, out=above), out=above)

    def uncompared(self, compared: NDArray[Any]) -> NDArray[Any]:
        """Undo `compared`, where the bias field is 1."""
        return np.exp(compared) + self.origin if self.density else compared

    def linear_scatters(self, centres: NDArray[Any], scatters: NDArray[Any]) -> NDArray[Any]:
        """Give in linear units the ``(K, C, C)`` scatters of classes with these centres."""
        slopes = np.exp(centres) if self.density else np.ones_like(centres)
        return scatters * slopes[:, :, None] * slopes[:, None]

    def linear_patches(self, patches: Patches) -> Patches:
        """Do as `linear`, for patches."""
        return patches.mapped(self.linear, self.gains[:, None])

    def compared_patches(self, linear: Patches, bias: Floats) -> Patches:
        """Do as `compared`, for patches and the bias at each."""
        run = bias * np.exp(self.compared(linear.levels, bias)) if self.density else bias
        return linear.mapped(partial(self.compared, bias=bias), np.reciprocal(run))

    def brightness(self, compared: NDArray[Any]) -> NDArray[Any]:
        """Give a measure that orders ``(..., C)`` points as the mean of their channels does."""
        return (self.uncompared(compared) / self.gains).mean(axis=-1)
