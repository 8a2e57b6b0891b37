"""Node costs from a Gaussian mixture of each class's colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import cached
from ..core.checks import check_count, check_number, check_positive
from ..core.errors import InputError
from ..core.image import Image, ImageLike
from ..core.state import learned, with_state
from ..imaging.color import brightness, color_planes
from ..imaging.mixture import Mixture, fit_gaussians, fit_mixture, improve_mixture, mixture_costs
from ..imaging.normalisation import IntensityScale
from ..imaging.statistics import quantile_sample
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints, needs_image, training_pairs
from .trained import check_enough_labels

_PIXELS_A_CLASS, _COLORS_CLUSTERED = 2000, 16_000
_PIXELS_A_COMPONENT = 20
# In units of the colours' whole variance. It keeps a flat or saturated patch from being a spike.
_VARIANCE_FLOOR = 3e-4
# What a class without a single example costs, beyond the best class.
_ABSENT = 30.0
# Clusters have settled once none diverges by more than a shift of a tenth of a deviation does.
_SETTLED = 0.005


@dataclass
class ColorGMM(BasePotential):
    """A label costs ``−log`` of the pixel's density under that class's colour mixture.

    That is ``−log Σ_m π_km · N(x; μ_km, Σ_km)``, less its least value over the classes ``k``.

    The mixtures come from training labels if `fit` was called, else from the image's scribbles,
    and else from clustering the image into one Gaussian a class, ordered from dark to bright. In
    the last two cases they then follow the labels, as in GrabCut. RGB is modelled in CIELAB.

    Parameters
    ----------
    components : int
        The most Gaussians in a class that is learned from labels or scribbles.
    clip : float, optional
        The most that a label can cost beyond the best one, so that a colour which the examples
        happened to miss cannot overrule every other term.
    doubt : float
        The outlier probability, from 0 to 1: that a pixel has a colour which its class's examples
        lack. Colours far from every class then cost the same under all, and are left to the
        other terms.

    References
    ----------
    .. [1] C. Rother, V. Kolmogorov and A. Blake, "GrabCut: interactive foreground extraction using
       iterated graph cuts", 2004.

    Examples
    --------
    >>> from graphseg import Grid
    >>> image = Image([10, 12, 11, 90, 92, 91])
    >>> colors = ColorGMM(clip=6).fit([image], [[0, 0, -1, -1, 1, 1]])
    >>> colors.term(Grid(image.shape), image, 2).costs[2:4].tolist()
    [[0.0, 6.0], [6.0, 0.0]]
    """

    components: int = 5
    clip: float | None = None
    doubt: float = 0.0
    mixtures_: Sequence[Mixture | None] = learned(())
    centre_: NDArray[np.float32] | None = learned()
    spread_: float = learned(1.0)
    intensity_scale_: IntensityScale | None = learned()
    clustered_: bool = learned(False)
    refitted_: bool = learned(False)
    seed_: int = learned(0)

    def __post_init__(self) -> None:
        check_count(self.components, "components", most=256)
        check_number(self.doubt, "doubt", 0, 1)
        if self.clip is not None:
            check_positive(self.clip, "clip")

    geometry_free = True

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once there are mixtures."""
        return len(self.mixtures_) or None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn each class's colours from labels ``0..K−1``; −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        self.intensity_scale_ = IntensityScale.of(checked)
        planes = [color_planes(self.intensity_scale_.match(image)) for image in checked]
        by_class = [
            np.hstack([_sample(p, a == label) for p, a in zip(planes, known, strict=True)])
            for label in range(n_labels)
        ]
        self._set_units(np.hstack(by_class))
        self.mixtures_ = [self._fit_class(colors, self.components) for colors in by_class]
        return self

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Unless it was trained, give a copy that has learned from this image."""
        if self.intensity_scale_ is not None:
            return self
        if hints.n_labels is None:
            raise InputError(
                "ColorGMM needs to know the classes: fit the model, give it scribbles, or set "
                "n_classes (--classes on the command line)."
            )
        blank: list[Mixture | None] = [None] * hints.n_labels
        own = with_state(
            self, mixtures_=blank, clustered_=hints.scribbles is None, seed_=hints.seed
        )
        inside = np.ones(image.shape, bool) if image.mask is None else image.mask
        most = _COLORS_CLUSTERED if own.clustered_ and image.n_channels > 1 else 3 * _PIXELS_A_CLASS
        colors = _sample(color_planes(image), inside, most)
        own._set_units(colors)
        if hints.scribbles is not None:
            return own.update(image, hints.scribbles)
        if colors.size:
            found = own._cluster(colors, hints.n_labels, image.rgb)
            blank[: len(found)] = found
        return own

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy refitted to the current labels. Trained mixtures stay as they are."""
        if self.intensity_scale_ is not None:
            return self
        if self.clustered_:
            return self._reclustered(image, labels)
        planes, components = color_planes(image), self.components
        samples = [_sample(planes, labels == label) for label in range(len(self.mixtures_))]
        # `Geodesic` has a `ColorGMM` of its own, which asks for the same refit.
        asked = (
            components,
            self.seed_,
            self.spread_,
            *self.mixtures_,
            *(sample.tobytes() for sample in samples),
        )
        refits = map(self._fit_class, samples, repeat(components), self.mixtures_)
        mixtures = cached(image, asked, lambda: list(refits))
        return with_state(self, mixtures_=mixtures.copy())

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        image = needs_image(self, image)
        if not self.mixtures_:
            return self.prepare(image, Hints(n_labels)).term(graph, image, n_labels)
        check_enough_labels(self, len(self.mixtures_), n_labels)
        planes = color_planes(
            self.intensity_scale_.match(image) if self.intensity_scale_ else image
        )
        costs = np.full((*image.shape, n_labels), self.clip or _ABSENT, np.float32)
        present = {label: mixture for label, mixture in enumerate(self.mixtures_) if mixture}
        if present:
            points = self._standardised(planes.reshape(len(planes), -1))
            rows = mixture_costs(list(present.values()), points)
            if self.doubt:
                outlier = len(planes) / 2 * np.log(2 * np.pi) - np.log(self.doubt)
                np.minimum(rows, float(outlier), out=rows)
            rows -= rows.min(axis=0)
            for label, row in zip(present, rows, strict=True):
                np.minimum(row.reshape(image.shape), self.clip or np.inf, out=costs[..., label])
        return NodeTerm(costs)

    def _reclustered(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Refit each cluster to all its pixels. One that has lost them keeps its place."""
        points = self._standardised(color_planes(image).reshape(image.n_channels, -1))
        known = (labels if image.mask is None else np.where(image.mask, labels, -1)).ravel()
        refits = fit_gaussians(points, known, len(self.mixtures_), _VARIANCE_FLOOR)
        pairs = list(zip(refits, self.mixtures_, strict=True))
        # Only clusters that stand apart pass at once. Others creep on by steps that are as small.
        is_settled = all(old and new.divergence(old) < _SETTLED for new, old in pairs if new)
        if is_settled and not self.refitted_:
            return self
        mixtures = _dark_to_bright([new or old for new, old in pairs], image.rgb)
        return with_state(self, mixtures_=mixtures, refitted_=True)

    def _set_units(self, colors: NDArray[np.float32]) -> None:
        """Centre and scale the colours, so that float32 holds their squares' differences."""
        points = colors.astype(np.float64) if colors.size else np.zeros((len(colors), 1))
        self.centre_ = points.mean(axis=1, keepdims=True).astype(np.float32)
        self.spread_ = max(float(np.sqrt(points.var(axis=1).sum())), 1e-5)

    def _standardised(self, colors: NDArray[np.float32]) -> NDArray[Any]:
        return np.subtract(colors, np.asarray(self.centre_)) / np.float32(self.spread_)

    def _fit_class(
        self, colors: NDArray[np.float32], components: int, last: Mixture | None = None
    ) -> Mixture | None:
        if colors.size == 0:
            return None
        count = min(components, 1 + colors.shape[1] // _PIXELS_A_COMPONENT)
        points = self._standardised(colors)
        if last and len(last.shares) == count:
            return improve_mixture(last, points, floor=_VARIANCE_FLOOR, iterations=4)
        return fit_mixture(points, count, floor=_VARIANCE_FLOOR, seed=self.seed_)

    def _cluster(self, colors: NDArray[np.float32], count: int, rgb: bool) -> list[Mixture | None]:
        points = self._standardised(colors)
        whole = fit_mixture(points, count, floor=_VARIANCE_FLOOR, seed=self.seed_, starts=5)
        return _dark_to_bright(whole.split(), rgb)


def _sample(
    planes: NDArray[np.float32], chosen: NDArray[np.bool_], most: int = _PIXELS_A_CLASS
) -> NDArray[np.float32]:
    return quantile_sample(planes.reshape(len(planes), -1), np.flatnonzero(chosen), most)


def _dark_to_bright(mixtures: Sequence[Mixture | None], rgb: bool) -> list[Mixture | None]:
    return sorted(mixtures, key=lambda one: float(brightness(one.means[0], rgb)) if one else np.inf)
