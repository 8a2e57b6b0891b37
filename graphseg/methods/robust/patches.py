"""A sample of small patches: the spatial evidence in an image, at a fixed cost.

A patch's level is five times less noisy than a pixel, and its purity says whether it lies inside
one region. So classes that overlap in the histogram stand well apart among the pure patches.
Channels come first and patches last, so that NumPy's inner loops are long.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.statistics import MAD_TO_DEVIATION, extremes, weighted_median
from .patch_sites import PatchSites

Floats: TypeAlias = NDArray[np.float32]

_BACKGROUND = 0.1
# Above this whiteness, an image is made of even regions with sharp edges.
CRISP = 0.85


@dataclass(frozen=True, eq=False)
class Patches:
    """``n`` patches of ``P`` pixels in ``C`` channels.

    Attributes
    ----------
    pixels : (C, P, n) ndarray
    despeckled : (C, n) ndarray
        Each centre pixel, held to what two neighbours reach. Thin lines survive.
    levels, variances : (C, n) ndarray
        Each patch's mean and variance, with outliers held back.
    reliefs : (C, n) ndarray
        The mean square of its slopes and curvatures: for pure noise, its variance.
    """

    sites: PatchSites
    pixels: Floats
    despeckled: Floats
    levels: Floats
    variances: Floats
    reliefs: Floats

    @classmethod
    def of(cls, image: Image, sites: PatchSites) -> Self:
        """Read and measure the patches at some sites."""
        values = image.values.reshape(-1, image.n_channels).take(sites.flat, axis=0)
        pixels = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        centre = pixels[:, sites.middle]
        around = np.sort(pixels[:, sites.touching[sites.middle]], axis=1)
        despeckled = centre.clip(around[:, 1], around[:, -2]) if around.shape[1] > 2 else centre
        median = np.sort(pixels, axis=1)[:, [sites.middle]]
        away = pixels - median
        reach = 2.5 * MAD_TO_DEVIATION * np.sort(abs(away), axis=1)[:, [sites.middle]]
        away = np.minimum(np.maximum(away, -reach), reach)
        shift = away.mean(axis=1, keepdims=True)
        away -= shift
        parts = _shapes(sites.offsets) @ away
        reliefs = np.square(parts).sum(axis=1) / max(1, parts.shape[1])
        variances = np.square(away).mean(axis=1)
        return cls(sites, pixels, despeckled, (median + shift)[:, 0], variances, reliefs)

    def mapped(self, curve: Callable[[Floats], Floats], slopes: Floats) -> Self:
        """Give the patches in other units, without measuring them again.

        ``curve`` rises, and takes ``(C, ..., n)`` values. ``slopes`` are its own at the levels.
        """
        values = (curve(part) for part in (self.pixels, self.despeckled, self.levels))
        return type(self)(
            self.sites, *values, *(slopes**2 * np.array([self.variances, self.reliefs]))
        )

    @cached_property
    def span(self) -> float:
        """The range of the values, but for the few most extreme. It is never 0."""
        some = self.pixels[..., :: 1 + self.levels.shape[1] // 512].reshape(len(self.pixels), -1)
        low, high = extremes(some, 0.002)
        return float((high - low).max() or np.ptp(self.pixels) or 1)

    @cached_property
    def variance(self) -> Floats:
        """Each patch's variance about its level, averaged over the channels."""
        return self.variances.mean(axis=0)

    @cached_property
    def relief(self) -> Floats:
        """Each patch's relief, averaged over the channels."""
        return self.reliefs.mean(axis=0)

    @cached_property
    def noise(self) -> Floats:
        """Each patch's variance about its own slope and curvature."""
        size, axes = len(self.sites.offsets), int(self.sites.offsets.any(axis=0).sum())
        terms = axes * (axes + 3) // 2
        return np.maximum(size * self.variance - terms * self.relief, 0) / max(1, size - terms - 1)

    @cached_property
    def clipped(self) -> NDArray[np.bool_]:
        """Whether a patch has no noise, as in a zero background or a saturated spot."""
        return self.variance <= (1e-4 * self.span) ** 2

    @cached_property
    def purity(self) -> Floats:
        """From 1 for a patch with no more relief than its noise explains, to 0 across an edge."""
        # Where there is little noise, the image's usual relief is the measure.
        usual = min(self.typical(self.relief) / 2, 0.02 * self.span**2)
        ratio = self.relief / np.maximum(self.noise, max(usual, (1e-3 * self.span) ** 2))
        return 1 / (1 + np.square(ratio / 1.5))

    @cached_property
    def background(self) -> Floats | None:
        """The value of a large clipped region, such as the zeros around a brain, if any."""
        if self.clipped.mean() < _BACKGROUND:
            return None
        return np.quantile(self.levels[:, self.clipped], 0.5, axis=1, method="lower")

    @cached_property
    def specimen(self) -> NDArray[np.bool_]:
        """Whether a patch is clear of clipping and of the background, in a noisy image."""
        clear = ~self.clipped
        if self.background is not None:
            clear &= (self.pixels == self.background[:, None, None]).all(axis=0).mean(axis=0) < 0.2
        return clear | (self._noiseless or not clear.any())

    def denoised(self, whiteness: float) -> Floats:
        """Give the pixels, drawn toward their patch's level as far as their spread is noise."""
        share = np.float32(whiteness)
        return (1 - share) * self.pixels + share * self.levels[:, None]

    def typical(self, values: NDArray[Any], weights: NDArray[Any] | None = None) -> float:
        """Give the median of one value a patch, over the patches that are not clipped."""
        return weighted_median(values, ~self.clipped * (1.0 if weights is None else weights))

    def whiteness(self, centres: NDArray[Any] | None = None) -> float:
        """Give the share of the spread that is noise: in patches, or about ``(n, C)`` centres.

        It is near 1 where regions are even and crisp, and low where they shade into each other.
        """
        if self._noiseless:
            return 1.0
        if centres is None:
            return min(1.0, self.typical(self.noise / (self.variance + 1e-30)))
        spread = self.variance + np.square(self.levels - centres.T).mean(axis=0)
        return min(1.0, self.typical(self.noise / (spread + 1e-30), self.purity))

    def boundary(self, labels: NDArray[np.integer] | None = None) -> float:
        """Give the share of the specimen's neighbours that lie in different regions.

        Without the patches' ``(P, n)`` labels, it is judged from how many an edge runs through.
        """
        offsets = self.sites.offsets
        beside = abs(offsets).sum(axis=1) == 1
        if labels is None or not beside.any():
            crossed = np.mean(self.purity[self.specimen] < 0.2)
            return float(crossed / (1 + 2 * offsets.max()))
        return float(np.mean((labels[beside] != labels[self.sites.middle])[:, self.specimen]))

    @property
    def _noiseless(self) -> bool:
        return bool(self.purity[~self.clipped].sum() < 0.01 * self.purity.sum())


def _shapes(offsets: NDArray[np.intp]) -> Floats:
    """Give orthonormal ``(terms, P)`` slopes and curvatures."""
    steps = offsets[:, offsets.any(axis=0)]
    first, second = np.triu_indices(steps.shape[1])
    shapes = np.hstack([steps, steps[:, first] * steps[:, second]])
    shapes = shapes - shapes.mean(axis=0)
    return (shapes / np.linalg.norm(shapes, axis=0)).T.astype(np.float32)
