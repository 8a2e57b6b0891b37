"""Where a sample of patches lies: evenly over the mask, whatever the image's size."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image

# About 25 pixels a patch, by the number of axes that are long enough to hold one.
_RADIUS = {0: 0, 1: 7, 2: 2, 3: 1}
# How many patches an image gets, by its pixels. A large one can afford to look for rare classes.
_PIXELS, _PATCHES = (2**13, 2**15, 2**18, 2**19), (1024, 4096, 4096, 8192)


@dataclass(frozen=True, eq=False)
class PatchSites:
    """The places of ``n`` patches of ``P`` pixels.

    Attributes
    ----------
    flat : (P, n) ndarray
        Where each pixel lies in the flattened image.
    places : (n, ndim) ndarray
        Each patch's centre, as a fraction of the image's extent.
    offsets : (P, ndim) ndarray
        Each pixel's step from the centre, in strides.
    independent : float
        The share of the patches that would be left if none overlapped.
    """

    flat: NDArray[np.intp]
    places: NDArray[np.float64]
    offsets: NDArray[np.intp]
    independent: float

    @classmethod
    def around(cls, image: Image, centres: NDArray[np.intp], area: float, stride: int) -> Self:
        """Lay patches round flat ``centres``, each of which stands for ``area`` pixels.

        A patch's pixels lie ``stride`` apart.
        """
        offsets = _offsets(image.shape)
        middles = np.array(np.unravel_index(centres, image.shape))
        jumps = stride * offsets @ np.cumprod([1, *image.shape[:0:-1]])[::-1]
        flat, inside = centres + jumps[:, None], np.ones((len(offsets), len(centres)), bool)
        for middle, steps, size in zip(middles, stride * offsets.T, image.shape, strict=True):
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
        return cls(flat.compress(kept, axis=1), places, offsets, independent)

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
    """Give evenly spread flat sites inside the mask, and how many pixels each stands for."""
    rng, values = np.random.default_rng(seed), image.values.reshape(-1, image.n_channels)
    inside = None if image.mask is None else np.flatnonzero(image.mask)
    total = len(values) if inside is None else len(inside)
    wanted = int(np.interp(len(values), _PIXELS, _PATCHES)) // min(1 + image.n_channels // 8, 16)
    sites = _spread(total, 16 * wanted, rng)
    sites = sites if inside is None else inside[sites]
    # A blank background gets half of the sample at most, however small the specimen on it.
    brightness = sum(values.take(sites, axis=0).T)
    is_blank = brightness == np.min(brightness)
    blank, rest = sites[is_blank], sites[~is_blank]
    blank = blank[_spread(len(blank), max(len(rest), _PATCHES[1] // 2), rng)]
    pool = np.sort(np.concatenate([blank, rest]), kind="stable")
    chosen = pool[_spread(len(pool), wanted, rng)]
    return chosen, total / len(sites) * len(pool) / len(chosen)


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
