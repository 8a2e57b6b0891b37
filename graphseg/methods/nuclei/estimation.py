"""Parameter estimation: the stain, polarity and size at which the U-Net sees objects best.

The network itself says where it sees objects of the right polarity and size, and how far off the
size is. So each stain is tried on a few patches at each octave, and the best trials are refined.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...core.parallel import each
from ...imaging.filters import filled_values
from ...imaging.orientation import Orientation
from ...imaging.statistics import subsample
from ...objects.measuring import ball_volume
from .affinities import (
    DISTANCE,
    LOG_SIZES,
    RADII,
    SUITED,
    WorkingGrid,
    input_planes,
    intensity_range,
)
from .convolution import Floats
from .unet import shipped, sigmoid

# By the number of axes: the patches, on the working grid.
PATCHES = {2: (80, 80), 3: (24, 36, 36)}
# How many patches every trial gets, and how many the best few get.
_FIRST_PATCHES, _FINAL_PATCHES, _FINALISTS = 2, 4, 3
# Objects of a smaller radius, in pixels, cannot be told from stray photons.
_LEAST_RADIUS = 2.0
# The most that fields of mere noise reach: as a score, and as the probability of any one pixel.
_NOISE_SCORE, _NOISE_PEAK = 0.4, 0.9
# A trial with this share of the best score is still a rival.
_RIVAL = 0.6
# Another channel's objects are the cells around the nuclei if the ratio of the radii is in this
# range, and they cover this share of the nuclei.
_NUCLEUS_TO_CELL, _COVERED = (1 / 3, 0.8), 0.9
# Few nuclei in transmitted light have a greater radius, in pixels. Many cells and glands do.
_USUAL_DARK_RADIUS = 20.0
# An image is mere shading if a quartic explains this share of its variance. From afar that looks
# like one large object, so objects in it must have a radius under this share of its side.
_SHADING, _LARGEST_IN_SHADING = 0.99, 1 / 12
# The slices of a stack are this many times as far apart as their pixels, or more.
_COARSER = 1.1
# Black has this share of the light, and so a finite optical density.
_DARK_LEVEL = 0.02
# Haematoxylin's row in the pseudo-inverse of its and DAB's densities (Ruifrok and Johnston 2001).
_BESIDE_DAB = (1.2, 0.68, -0.91)


@dataclass(frozen=True)
class Stain:
    """A weighted sum of the channels, or of their optical densities, that makes objects bright."""

    weights: tuple[float, ...]
    density: bool = False

    def signal(self, values: Floats) -> Floats:
        """Give the sum, for ``(..., C)`` values."""
        if self.density:
            values = -np.log(np.maximum(values, 0) + np.float32(_DARK_LEVEL))
        return np.einsum("...c,c->...", values, np.array(self.weights, np.float32))

    @property
    def polarity(self) -> str:
        """How the objects stand against their background."""
        return "dark" if self.density or max(self.weights) <= 0 else "bright"


@dataclass(frozen=True)
class Parameters:
    """The few numbers by which any part of an image can be read on its own.

    Attributes
    ----------
    radii : tuple of float
        A typical object's radius along each axis, in pixels.
    low, spread : float
        The `intensity_range` of the stain's signal.
    flipped, transposed : tuple of int, bool
        The axes to reverse, and whether to swap y and x, for the canonical orientation.
    medians, brightness : tuple of float, float
        Each channel's median, and the height of the signal's brightest part.
    found : bool
        Whether any object was seen.
    z_axis : int
        The axis along which a stack's slices lie.
    """

    stain: Stain
    radii: tuple[float, ...]
    low: float
    spread: float
    flipped: tuple[int, ...]
    transposed: bool
    medians: tuple[float, ...]
    brightness: float
    found: bool = True
    z_axis: int = 0

    @property
    def order(self) -> list[int]:
        """The image's axis for each of the U-Net's: z, y and x."""
        return z_first(len(self.radii), self.z_axis, self.transposed)

    def zooms(self, name: str) -> list[float]:
        """Give the working grid's zoom along each of the image's axes."""
        zooms = zooms_for(name, [self.radii[axis] for axis in self.order])
        return zooms[np.argsort(self.order)].tolist()


def z_axis_of(image: Image) -> int:
    """Give a stack's coarsest axis; failing that, the one across a slab; failing that, the first.

    A microscope blurs along z, and the U-Net has learned that. Arrays also come as XYZ.
    """
    if image.ndim != 3:
        return 0
    if max(image.steps) > _COARSER * np.median(image.steps):
        return int(np.argmax(image.steps))
    depth, height, width = sorted(image.shape)
    return image.shape.index(depth) if 2 * depth <= height and width <= 2 * height else 0


def z_first(ndim: int, z_axis: int, transposed: bool = False) -> list[int]:
    """List the axes with z moved to the front, and y and x swapped if ``transposed``."""
    order = [z_axis, *(axis for axis in range(ndim) if axis != z_axis)]
    return [*order[:-2], order[-1], order[-2]] if transposed else order


def stains_of(image: Image, channel: int | None, polarity: str) -> list[Stain]:
    """List the stains to try.

    In a colour picture, dark objects are haematoxylin's. Eosin hardly absorbs red light, so that
    density separates the two; where there is one stain, the mean density has less noise; and
    beside the brown of DAB, colour deconvolution separates them.
    """
    count, by_density = image.n_channels, image.rgb and channel is None
    rows = np.eye(count)[slice(None) if channel is None else [channel]]
    bright = [Stain(tuple(row.tolist())) for row in rows]
    dark = [Stain(tuple((0 - row).tolist())) for row in rows]
    if by_density:
        dark = [Stain((1.0, 0.0, 0.0), True), Stain((1 / 3,) * 3, True), Stain(_BESIDE_DAB, True)]
    return {"bright": bright, "dark": dark, "auto": bright + dark}[polarity]


def estimate_parameters(
    image: Image, name: str, stains: Sequence[Stain], radii: Sequence[float | None]
) -> Parameters:
    """Choose a stain, and find the ``radii`` that are ``None``, for the network ``name``."""
    # A network is only nearly equivariant. In this orientation, every mirror image is the same.
    turn, z_axis = Orientation.of(image), z_axis_of(image)
    y, x = z_first(image.ndim, z_axis)[-2:]
    transposed = turn.order.index(x) < turn.order.index(y)
    order = z_first(image.ndim, z_axis, transposed)
    turn = replace(turn, order=tuple(order))
    values = turn.view(filled_values(image))
    mask = None if image.mask is None else turn.view(image.mask)
    places = subsample(np.arange(values[..., 0].size) if mask is None else np.flatnonzero(mask))
    sample = values[np.unravel_index(places if places.size else [0], values.shape[:-1])]
    search = _Search(name, values, np.take(image.steps, order), np.array(radii, float)[order])
    best = search.best([search.view(stain, sample) for stain in stains], image.spacing is None)
    view = best.view
    return Parameters(
        view.stain,
        tuple(best.radii[np.argsort(order)].tolist()),
        view.low,
        view.spread,
        turn.flipped,
        transposed,
        tuple(np.median(sample, axis=0).tolist()),
        float(np.percentile(view.stain.signal(sample), 99.5)) - view.low or view.spread,
        best.score > _NOISE_SCORE or best.peak > _NOISE_PEAK or radii[x] is not None,
        z_axis,
    )


def zooms_for(name: str, radii: Sequence[float]) -> NDArray[np.float64]:
    """Give the working grid's zooms. Enlarging adds no detail, so it stops a little short."""
    zooms = np.divide(RADII[name], radii)
    return np.minimum(zooms, np.maximum(0.8 * zooms, 1))


def _variations(values: Floats) -> list[float]:
    """Give the total variation along each axis, as if the array had no ends."""
    steps = (np.abs(np.diff(values, axis=axis)) for axis in range(values.ndim))
    return [float(step.sum()) * values.size / max(step.size, 1) for step in steps]


def _is_shading(values: Floats) -> bool:
    """Tell whether a quartic along y and x explains nearly all of the 16×16 block means."""
    means, bases = values.reshape(-1, *values.shape[-2:]).mean(axis=0), []
    for length in means.shape:
        starts = np.unique(np.arange(16) * length // 16)
        sizes = np.diff(starts, append=length)
        means = np.add.reduceat(means, starts).T / sizes
        bases.append(np.linalg.qr(np.vander((starts + sizes / 2) / length, 5))[0])
    y, x = bases
    return bool(np.var(means - y @ y.T @ means @ x @ x.T) < (1 - _SHADING) * means.var())


class _View(NamedTuple):
    """A stain, its intensity range, a thumbnail of its signal, and the largest radius."""

    stain: Stain
    low: float
    spread: float
    thumbnail: Floats
    largest: float


@dataclass(frozen=True)
class _Trial:
    """A stain at some radii: how sure the network is, overall and at most, and its correction."""

    view: _View
    radii: NDArray[np.float64]
    score: float = 0.0
    peak: float = 0.0
    factors: Any = 1.0

    @property
    def posterior(self) -> float:
        """The score as dark nuclei. Dyes that absorb light also show cells and glands."""
        prior = min(math.sqrt(_USUAL_DARK_RADIUS / self.radii[-1]), 1)
        return self.score * prior * (self.view.stain.polarity == "dark")

    def lies_inside(self, other: "_Trial") -> bool:
        """Tell whether these are nuclei, and the other's objects the cells around them."""
        ours, theirs = (
            t.view.thumbnail > np.percentile(t.view.thumbnail, [1, 99]).mean()
            for t in (self, other)
        )
        return bool(
            self.score >= _RIVAL * other.score
            and self.view.stain.polarity == other.view.stain.polarity == "bright"
            and _NUCLEUS_TO_CELL[0] < self.radii[-1] / other.radii[-1] < _NUCLEUS_TO_CELL[1]
            and np.count_nonzero(ours & theirs) > _COVERED * np.count_nonzero(ours)
        )


@dataclass(frozen=True)
class _Search:
    """An image in its canonical orientation. ``given`` are the radii, or NaN where unknown."""

    name: str
    values: Floats
    steps: NDArray[np.float64]
    given: NDArray[np.float64]

    def view(self, stain: Stain, sample: Floats) -> _View:
        low, spread = intensity_range(stain.signal(sample))
        side = 256 if len(self.steps) == 2 else 48
        few = self.values[*(slice(None, None, 1 + n // side) for n in self.values.shape[:-1])]
        few = (stain.signal(few) - low) / spread
        largest = min(self.values.shape[-3:-1]) * (_LARGEST_IN_SHADING if _is_shading(few) else 0.5)
        return _View(stain, low, spread, np.arcsinh(2 * few), largest)

    def best(self, views: list[_View], unknown_spacing: bool) -> _Trial:
        trials = [_Trial(v, radii) for v in views for radii in self._octaves(v, unknown_spacing)]
        if len(trials) == 1 and not np.isnan(self.given).any():
            return trials[0]
        trials = each(lambda trial: self._scored(trial, _FIRST_PATCHES), trials)
        trials.sort(key=lambda trial: -trial.score)
        leaders = {trial.view.stain: place for place, trial in reversed(list(enumerate(trials)))}
        places = {*range(min(_FINALISTS, len(trials))), *leaders.values()}
        places = {at for at in places if trials[at].score >= _RIVAL * trials[0].score}
        of_nuclei = self.name.startswith("nuclei")
        if of_nuclei and trials[0].posterior:
            places.add(int(np.argmax([trial.posterior for trial in trials])))
        hopeful = [trials[at] for at in sorted(places)]
        finalists = each(
            lambda t: self._corrected(self._scored(self._corrected(t), _FINAL_PATCHES)), hopeful
        )
        best = max(finalists, key=lambda trial: trial.score)
        if not of_nuclei:
            return best
        if best.posterior:
            return max(finalists, key=lambda trial: trial.posterior)
        inner = (trial for trial in finalists if trial.lies_inside(best))
        return max(inner, key=lambda trial: trial.score, default=best)

    def _octaves(self, view: _View, unknown_spacing: bool) -> list[NDArray[np.float64]]:
        """Give radii to start from. A stack that states no spacing may have thick slices."""
        first = 0.6 * RADII[self.name][-1]
        count = min(max(math.floor(math.log2(view.largest / first)), 0) + 1, 6)
        starts = [first * 2**octave * self.steps[-2:].min() / self.steps for octave in range(count)]
        if not np.isnan(self.given[-1]):
            starts = [self.given[-1] * self.steps[-1] / self.steps]
        if len(self.steps) == 3 and unknown_spacing:
            starts += [radii * (1 / 3, 1, 1) for radii in starts if radii[0] > 6]
        return list(map(self._allowed, starts))

    def _corrected(self, trial: _Trial) -> _Trial:
        return replace(trial, radii=self._allowed(trial.radii * trial.factors), factors=1.0)

    def _allowed(self, radii: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.isnan(self.given), np.maximum(radii, 1), self.given)

    def _scored(self, trial: _Trial, n_patches: int) -> _Trial:
        """Score by the mean probability of what is seen, as if one more object had been missed."""
        network, view, ndim = shipped(self.name), trial.view, len(trial.radii)
        outputs, variations = [], np.full(ndim, 1e-6)
        for box in self._patches(trial, n_patches):
            signal = view.stain.signal(self.values[box])
            frame = [slice(0, side) for side in signal.shape]
            zooms = np.divide(RADII[self.name], trial.radii)
            grid = WorkingGrid.covering(signal.shape, frame, zooms.tolist(), network.stride)
            inputs = input_planes(grid.sample(signal), view.low, view.spread)
            logits = network.predict(inputs, slice(LOG_SIZES.start + ndim))[:, *grid.over(frame)]
            outputs.append(logits[SUITED:].reshape(1 + ndim, -1))
            variations += _variations(sigmoid(logits[DISTANCE]))
        suited, *log_sizes = np.hstack(outputs)
        suited = sigmoid(suited)
        weights = suited**2 + 1e-12
        one_object = ball_volume(ndim) * math.prod(RADII[self.name])
        logs = np.average(log_sizes, axis=1, weights=weights)
        logs[-2:] = logs[-2:].mean()
        if ndim == 3:
            # An ellipsoid's variation along an axis is inversely as its radius along that axis.
            flanks = variations * RADII[self.name]
            logs[0] = logs[-1] + np.log((flanks[1:].mean() / flanks[0]).clip(1 / 2, 2))
        score = float(weights.sum() / (suited.sum() + one_object))
        # What is seen counts for nothing if it is as small as a photon, or larger than it may be.
        radius = (trial.radii * np.exp(logs))[-2:].max()
        if np.isnan(self.given[-1]) and not _LEAST_RADIUS <= radius <= 1.5 * view.largest:
            return replace(trial, score=0.0, peak=0.0)
        return replace(trial, score=score, peak=float(suited.max()), factors=np.exp(logs))

    def _patches(self, trial: _Trial, count: int) -> list[tuple[slice, ...]]:
        """Give the boxes in which the signal varies most."""
        shape, thumbnail = self.values.shape[:-1], trial.view.thumbnail
        wanted = np.multiply(PATCHES[len(shape)], trial.radii) / RADII[self.name]
        sides = np.minimum(wanted.astype(int), shape)
        counts = np.minimum(np.round(shape / sides + 0.3).astype(int), thumbnail.shape)
        moments = np.stack([np.ones_like(thumbnail), thumbnail, thumbnail**2], axis=-1)
        for axis, (blocks, length) in enumerate(zip(counts, thumbnail.shape, strict=True)):
            moments = np.add.reduceat(moments, np.arange(blocks) * length // blocks, axis, float)
        pixels, sums, squares = moments.reshape(-1, 3).T
        chosen = np.argsort((sums / pixels) ** 2 - squares / pixels, kind="stable")[:count]
        shares = np.transpose(np.unravel_index(chosen, counts)) / np.maximum(counts - 1, 1)
        starts = (shares * (shape - sides)).astype(int)
        return [tuple(map(slice, start, start + sides)) for start in starts]
