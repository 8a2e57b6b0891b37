"""A sample of small patches: the spatial evidence in an image, at a fixed cost.

A patch's mean is five times less noisy than a pixel, and its homogeneity says whether it lies
inside one region. So classes that overlap in the histogram stand well apart among homogeneous
patches. Channels come first and patches last, so that NumPy's inner loops are long.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import corner
from ...core.cache import cached
from ...core.image import Image
from ...imaging.mosaic import Mosaic
from ...imaging.orientation import Orientation
from ...imaging.statistics import MAD_TO_DEVIATION, extremes, weighted_median
from .quantisation import resolution_of

# About 25 pixels a patch, by the number of axes that are long enough to hold one.
_RADIUS = {0: 0, 1: 7, 2: 2, 3: 1}
# How many patches an image gets, by its pixels. A large one can afford to look for rare classes.
_PIXELS, _PATCHES = (2**13, 2**15, 2**18, 2**19), (1024, 4096, 4096, 8192)
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class PatchSites:
    """The places of ``n`` patches of ``P`` pixels.

    Attributes
    ----------
    flat : (P, n) ndarray
        Where each pixel lies in the flattened image.
    places : (n, ndim) ndarray
        Each patch's centre, as a fraction of the image's extent.
    canonical : (ndim, n) ndarray
        The same as indices in the `Orientation` of its field.
    unfolded : (ndim, n) ndarray
        The same, counted from the first field. It differs only in a mosaic.
    turns : (n,) ndarray
        From 0 to 1, at random. In a mosaic, patches whose turns are close lie in the same field.
    field : (2, ndim) ndarray or None
        In a mosaic, the corners of one field, as fractions of the extent.
    offsets : (P, ndim) ndarray
        Each pixel's step from the centre, in strides.
    independent : float
        The share of the patches that would be left if none overlapped.
    """

    flat: NDArray[np.intp]
    places: NDArray[np.float64]
    canonical: NDArray[np.intp]
    unfolded: NDArray[np.intp]
    turns: NDArray[np.float64]
    field: NDArray[np.float64] | None
    offsets: NDArray[np.intp]
    independent: float

    @classmethod
    def around(cls, image: Image, centres: NDArray[np.intp], area: float, stride: int) -> Self:
        """Lay patches round canonical ``(ndim, n)`` centres, each standing for ``area`` pixels.

        A patch's pixels lie ``stride`` apart.
        """
        turned, mosaic = Orientation.of_fields(image)[0], Mosaic.of(image)
        offsets, middles = _offsets(turned.shape), _in_turn(image, centres)
        moves = turned.stored(stride * offsets.T) - turned.stored(0 * offsets.T)
        strides = np.cumprod([1, *image.shape[:0:-1]])[::-1]
        flat = strides @ middles + (strides @ moves)[:, None]
        inside = np.ones(flat.shape, bool)
        in_field = (middles.T - corner(mosaic.box)) % mosaic.field_shape
        for middle, steps, size in zip(in_field.T, moves, mosaic.field_shape, strict=True):
            inside &= (middle >= -steps[:, None]) & (middle < size - steps[:, None])
        if image.mask is not None:
            inside &= image.mask.take(flat, mode="clip")
        # Whole patches are best, but a thin mask has none: there the other pixels fill the gaps.
        counts = inside.sum(axis=0)
        kept = counts >= min(np.median(counts), 0.8 * len(offsets))
        torn = kept & (counts < len(offsets))
        flat[:, torn] = _filled(flat[:, torn], inside[:, torn])
        places = (middles.T[kept] + 0.5) / image.shape
        independent = min(1.0, area / (len(offsets) * stride**2))
        field = np.array([corner(mosaic.box), np.add(corner(mosaic.box), mosaic.field_shape)])
        return cls(
            flat.compress(kept, axis=1),
            places,
            centres[:, kept],
            (centres + abs(middles - turned.stored(centres))[list(turned.order)])[:, kept],
            _turns(np.ravel_multi_index(tuple(centres[:, kept]), turned.shape)),
            field / image.shape if max(mosaic.counts) > 1 else None,
            offsets,
            independent,
        )

    @property
    def middle(self) -> int:
        """Which of a patch's pixels is its centre."""
        return len(self.offsets) // 2

    @property
    def touching(self) -> NDArray[np.bool_]:
        """Which ``(P, P)`` pairs of a patch's pixels are neighbours, diagonal ones too."""
        return abs(self.offsets[:, None] - self.offsets).max(axis=2) == 1

    def agreement(self, labels: NDArray[np.integer]) -> NDArray[np.float32]:
        """Give the share of each patch's ``(P, n)`` labels that are the same as its centre's."""
        return (labels == labels[self.middle]).sum(axis=0, dtype=np.uint8) / np.float32(len(labels))


def draw_centres(image: Image, seed: int) -> tuple[NDArray[np.intp], float]:
    """Give ``(ndim, n)`` canonical sites all over the mask, and the pixels that each stands for.

    In a mosaic they cover one field's area, as its shading needs, and the fields take turns.
    """
    rng, fields = np.random.default_rng(seed), Orientation.of_fields(image)
    turned, size = fields[0], math.prod(fields[0].shape)
    inside = None if image.mask is None else np.flatnonzero(_interleaved(fields, image.mask))
    total = size if inside is None else len(inside)
    wanted = int(np.interp(size, _PIXELS, _PATCHES)) // min(1 + image.n_channels // 8, 16)
    sites = _spread(total, 16 * wanted, rng)
    sites = sites if inside is None else inside[sites]
    # A blank background gets half of the sample at most, however small the specimen on it.
    places = _in_turn(image, np.array(np.unravel_index(sites, turned.shape)))
    flat = np.ravel_multi_index(tuple(places), image.shape)
    brightness = sum(image.values.reshape(-1, image.n_channels).take(flat, axis=0).T)
    is_blank = brightness == np.min(brightness)
    blank, rest = sites[is_blank], sites[~is_blank]
    blank = blank[_spread(len(blank), max(len(rest), _PATCHES[1] // 2), rng)]
    pool = np.sort(np.concatenate([blank, rest]), kind="stable")
    chosen = pool[_spread(len(pool), wanted, rng)]
    area = total / len(sites) * len(pool) / len(chosen)
    return np.array(np.unravel_index(chosen, turned.shape)), area


def _turns(sites: NDArray[np.intp]) -> NDArray[np.float64]:
    """Give each flat site of a field a number from 0 to 1, evenly and in no regular pattern."""
    return sites.astype(np.float64) * _GOLDEN_RATIO % 1


def _in_turn(image: Image, centres: NDArray[np.intp]) -> NDArray[np.intp]:
    """Give the image's own indices of canonical ``(ndim, n)`` sites, each in its turn's field."""
    fields = Orientation.of_fields(image)
    if len(fields) == 1:
        return fields[0].stored(centres)
    corners = np.array([corner(field.box) for field in fields])
    turns = _turns(np.ravel_multi_index(tuple(centres), fields[0].shape))
    return fields[0].stored(centres) + (corners - corners[0])[(turns * len(fields)).astype(int)].T


def _interleaved(fields: list[Orientation], mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Say of each site of a field whether it is inside the mask of the field whose turn it is."""
    masks = np.array([field.view(mask) for field in fields]).reshape(len(fields), -1)
    if len(fields) == 1:
        return masks[0]
    sites = np.arange(masks.shape[1])
    return masks[(_turns(sites) * len(fields)).astype(int), sites]


def _offsets(shape: tuple[int, ...]) -> NDArray[np.intp]:
    radius = _RADIUS[sum(size >= 5 for size in shape)]
    reaches = (min(radius, size // 5) for size in shape)
    return np.array(list(product(*(range(-reach, reach + 1) for reach in reaches))))


def _filled(flat: NDArray[np.intp], inside: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Replace the sites that are outside by those of the same patch that are inside, in turn."""
    turns = np.cumsum(~inside, axis=0) % inside.sum(axis=0)
    spare = np.take_along_axis(np.argsort(~inside, axis=0, kind="stable"), turns, axis=0)
    return np.where(inside, flat, np.take_along_axis(flat, spare, axis=0))


def _spread(total: int, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Draw one number below ``total`` from each of ``count`` equal parts; or all, if fewer."""
    if total <= count:
        return np.arange(total)
    return ((np.arange(count) + rng.random(count)) * (total / count)).astype(np.intp)


Floats: TypeAlias = NDArray[np.float32]

_BACKGROUND = 0.1
# Photon counts that are sparse stay under this.
_FEW_COUNTS = 16
# The span is at most _WIDEST_SPAN times the range of the bulk of the values, unless that leaves
# under _LEVELS deviations of the noise. A speck lies _SPECK times that range beyond it.
_WIDEST_SPAN, _LEVELS, _SPECK = 3, 200, 10
# Above this noise share, an image is made of even regions with sharp edges.
PIECEWISE_CONSTANT = 0.85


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
    trends : (C, n) ndarray
        The mean square of its slopes and curvatures: for pure noise, its variance.
    resolution : float
        The least difference of levels that rounding or compression cannot have made.
    """

    sites: PatchSites
    pixels: Floats
    despeckled: Floats
    levels: Floats
    variances: Floats
    trends: Floats
    resolution: float = 0.0

    @classmethod
    def of(cls, image: Image, sites: PatchSites, resolution: float = 0.0) -> Self:
        """Read and measure the patches at some sites."""
        values = image.values.reshape(-1, image.n_channels).take(sites.flat, axis=0)
        pixels = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        centre = pixels[:, sites.middle]
        around = np.sort(pixels[:, sites.touching[sites.middle]], axis=1)
        despeckled = centre.clip(around[:, 1], around[:, -2]) if around.shape[1] > 2 else centre
        median = np.sort(pixels, axis=1)[:, [sites.middle]]
        away = pixels - median
        reach = 2.5 * MAD_TO_DEVIATION * np.sort(abs(away), axis=1)[:, [sites.middle]]
        if (step := 3 * resolution) * _FEW_COUNTS > pixels.max():
            reach = np.maximum(reach, step)  # Counts that are mostly 0 have no median deviation.
        away = np.minimum(np.maximum(away, -reach), reach)
        shift = away.mean(axis=1, keepdims=True)
        away -= shift
        parts = _shapes(sites.offsets) @ away
        trends = np.square(parts).sum(axis=1) / max(1, parts.shape[1])
        variances = np.square(away).mean(axis=1)
        return cls(sites, pixels, despeckled, (median + shift)[:, 0], variances, trends, resolution)

    def mapped(self, curve: Callable[[Floats], Floats], slopes: Floats) -> Self:
        """Give the patches in other units, without measuring them again.

        ``curve`` rises, and takes ``(C, ..., n)`` values. ``slopes`` are its own at the levels.
        """
        pixels, despeckled, levels = (
            curve(part) for part in (self.pixels, self.despeckled, self.levels)
        )
        variances, trends = slopes**2 * np.array([self.variances, self.trends])
        resolution = self.resolution * float(np.median(slopes)) if self.resolution else 0.0
        return type(self)(self.sites, pixels, despeckled, levels, variances, trends, resolution)

    @cached_property
    def span(self) -> float:
        """The scale of the values, of which every least width and spread is a share.

        It is their range but for the few most extreme, and is never 0.
        """
        some = self.pixels[..., :: 1 + self.levels.shape[1] // 512].reshape(len(self.pixels), -1)
        low, high = extremes(some, 0.002)
        bulk, noise = np.ptp(extremes(some, 0.02), axis=0).max(), np.median(self.noise) ** 0.5
        most = max(_WIDEST_SPAN * bulk, _LEVELS * noise) if noise else np.inf
        span = min((high - low).max(), most) or np.ptp(self.pixels) or 1
        return float(max(span, _LEVELS * self.resolution))

    @cached_property
    def variance(self) -> Floats:
        """Each patch's variance about its level, averaged over the channels."""
        return self.variances.mean(axis=0)

    @cached_property
    def trend(self) -> Floats:
        """Each patch's trend, averaged over the channels."""
        return self.trends.mean(axis=0)

    @cached_property
    def noise(self) -> Floats:
        """Each patch's variance about its own slope and curvature."""
        size, axes = len(self.sites.offsets), int(self.sites.offsets.any(axis=0).sum())
        terms = axes * (axes + 3) // 2
        return np.maximum(size * self.variance - terms * self.trend, 0) / max(1, size - terms - 1)

    @cached_property
    def clipped(self) -> NDArray[np.bool_]:
        """Whether a patch has no noise, as in a zero background or a saturated spot."""
        return self.variance <= (1e-4 * self.span) ** 2

    @cached_property
    def homogeneity(self) -> Floats:
        """From 1 for a patch with no more trend than its noise explains, to 0 across an edge."""
        # Where there is little noise, the image's usual trend is the measure.
        usual = min(self.typical(self.trend) / 2, 0.02 * self.span**2)
        ratio = self.trend / np.maximum(self.noise, max(usual, (1e-3 * self.span) ** 2))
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

    def denoised(self, noise_share: float) -> Floats:
        """Give the pixels, drawn toward their patch's level as far as their spread is noise."""
        share = np.float32(noise_share)
        return (1 - share) * self.pixels + share * self.levels[:, None]

    def typical(self, values: NDArray[Any], weights: NDArray[Any] | None = None) -> float:
        """Give the median of one value a patch, over the patches that are not clipped."""
        return weighted_median(values, ~self.clipped * (1.0 if weights is None else weights))

    def noise_share(self, centres: NDArray[Any] | None = None) -> float:
        """Give the share of the spread that is noise: in patches, or about ``(n, C)`` centres.

        It is near 1 where regions are even and crisp, and low where they shade into each other.
        """
        if self._noiseless:
            return 1.0
        if centres is None:
            return min(1.0, self.typical(self.noise / (self.variance + 1e-30)))
        spread = self.variance + np.square(self.levels - centres.T).mean(axis=0)
        return min(1.0, self.typical(self.noise / (spread + 1e-30), self.homogeneity))

    def boundary(self, labels: NDArray[np.integer] | None = None) -> float:
        """Give the share of the specimen's neighbours that lie in different regions.

        Without the patches' ``(P, n)`` labels, it is judged from how many an edge runs through.
        """
        offsets = self.sites.offsets
        beside = abs(offsets).sum(axis=1) == 1
        if labels is None or not beside.any():
            crossed = np.mean(self.homogeneity[self.specimen] < 0.2)
            return float(crossed / (1 + 2 * offsets.max()))
        return float(np.mean((labels[beside] != labels[self.sites.middle])[:, self.specimen]))

    @property
    def _noiseless(self) -> bool:
        return bool(self.homogeneity[~self.clipped].sum() < 0.01 * self.homogeneity.sum())


def _shapes(offsets: NDArray[np.intp]) -> Floats:
    """Give orthonormal ``(terms, P)`` slopes and curvatures."""
    steps = offsets[:, offsets.any(axis=0)]
    first, second = np.triu_indices(steps.shape[1])
    shapes = np.hstack([steps, steps[:, first] * steps[:, second]])
    shapes = shapes - shapes.mean(axis=0)
    return (shapes / np.linalg.norm(shapes, axis=0)).T.astype(np.float32)


_STRIDES = 2, 3
# A stride is worth a look if a few of its patches are this white, and whiter by _GAIN than before.
_PROBES, _LEAST_NOISE_SHARE, _GAIN = 512, 0.68, 0.05
_WHITE = 0.95


@dataclass(frozen=True, eq=False)
class Sample:
    """Patches from all over the mask.

    Where neighbours share their noise, as after a blur or an enlargement, it looks like shading in
    a patch of adjacent pixels. Then there are wider patches too, whose pixels lie a stride apart.
    """

    by_stride: dict[int, Patches]

    @classmethod
    def of(cls, image: Image, seed: int) -> "Sample":
        """Draw the sample, or recall it. The mask must not be empty."""
        return cached(image, ("patches", seed), lambda: cls(_drawn(image, seed)))

    @property
    def fine(self) -> Patches:
        """The patches of adjacent pixels."""
        return self.by_stride[1]

    @property
    def noise(self) -> float:
        """The share of a patch's variance that is noise, times how far neighbours share it."""
        for stride, patches in self.by_stride.items():
            # About their own levels, the homogeneous patches alone count.
            if stride > 1 and patches.noise_share(patches.levels.T) >= _WHITE:
                return float(stride)
        return self.fine.noise_share()


def _drawn(image: Image, seed: int) -> dict[int, Patches]:
    (centres, area), resolution = draw_centres(image, seed), resolution_of(image)

    def patches(stride: int, every: int = 1) -> Patches:
        return Patches.of(
            image, PatchSites.around(image, centres[:, ::every], area, stride), resolution
        )

    drawn = {1: patches(1)}
    if (specks := _specks(drawn[1])).any():
        # They would draw every mean to themselves. They are found later, as a rare class.
        centres = drawn[1].sites.canonical[:, ~specks]
        drawn = {1: patches(1)}
    noise_share = drawn[1].noise_share()
    for stride in _STRIDES if noise_share < PIECEWISE_CONSTANT else ():
        wider = patches(stride, 1 + centres.shape[1] // _PROBES).noise_share()
        if wider >= max(_LEAST_NOISE_SHARE, noise_share + _GAIN):
            drawn[stride], noise_share = patches(stride), wider
    return drawn


def _specks(patches: Patches) -> NDArray[np.bool_]:
    """Mark the patches that hold a value far beyond a bulk that is more than noise."""
    low, high = extremes(patches.despeckled, 0.02)
    bulk = (high - low).max()
    if bulk <= _SPECK * np.median(patches.noise) ** 0.5:
        return np.zeros(len(patches.noise), bool)
    beyond = abs(patches.pixels - (low + high)[:, None, None] / 2) > _SPECK * bulk
    specks = beyond.any(axis=(0, 1))
    return specks & (specks.mean() < 0.1)
