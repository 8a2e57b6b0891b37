"""Node costs for nuclei against their background: the potential, its classifier and features."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....classifiers.base import ArrayClassifier
from ....classifiers.choice import probabilities_of
from ....core.cache import cached
from ....core.checks import check_choice, check_count, check_number
from ....core.errors import InputError
from ....core.image import Image, ImageLike, as_image
from ....core.state import learned, with_state
from ....features.bank import Feature, FeatureChoice, as_features, feature_blocks
from ....imaging.distance import distance_transform
from ....imaging.filters import TRUNCATE, gaussian
from ....imaging.hessian import gradient_and_hessian
from ....network.terms import NodeTerm
from ....network.topology import Topology
from ....potentials.base import BasePotential, Hints, Report, needs_image
from .estimation import NucleusParameters, coarse_strides, estimate_parameters
from .splitting import Cues

_SIGNS = {"auto": 0, "bright": 1, "dark": -1}


@dataclass
class Nuclei(BasePotential):
    """A top-hat outline of each nucleus, and a classifier on it. See `gs.potentials.Nuclei`."""

    radius: float | None = None
    polarity: str = "auto"
    channel: int | None = None
    classifier: Any = "auto"
    features: FeatureChoice = ()
    seed: int = 0
    stain_: tuple[float, ...] | None = learned()
    trained_: NucleusClassifier | None = learned()
    parameters_: NucleusParameters | None = learned()

    scale_free = True
    geometry_free = True
    background_first = True

    def __post_init__(self) -> None:
        check_choice(self.polarity, "polarity", _SIGNS)
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        if self.channel is not None:
            check_count(self.channel, "The channel", least=0)

    @property
    def n_labels(self) -> int:
        """The background, and each type of nucleus."""
        return self.trained_.n_labels if self.trained_ else 2

    def prepare(self, image: Image, hints: Hints) -> Self:
        return with_state(self, parameters_=self.estimate(image))

    def estimate(self, image: ImageLike) -> NucleusParameters:
        """Find the nuclei's stain, size and brightness."""
        checked = as_image(image)
        if self.trained_:
            self.trained_.check_like_training(checked)
        if self.channel is not None:
            check_count(self.channel, f"The channel of {checked!r}", 0, checked.n_channels - 1)
        sign = _SIGNS[self.polarity]
        return estimate_parameters(checked, self.stain_, self.channel, sign, self.radius)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        if n_labels != self.n_labels:
            raise InputError(
                f"Nuclei gives {self.n_labels} classes, the background among them, not {n_labels}. "
                "For types of nuclei, train it on marks of each type."
            )
        return NodeTerm(self.cues(needs_image(self, image)).costs)

    def cues(self, image: Image) -> Cues:
        """Give the costs, and what `Split` parts nuclei by."""
        parameters = self.parameters_ or self.estimate(image)
        return cached(image, (parameters, id(self.trained_)), lambda: self._read(image, parameters))

    def reach(self, image: Image) -> int:
        """Give the distance, in pixels, over which the background shapes a pixel's cost."""
        return math.ceil(10 * max((self.parameters_ or self.estimate(image)).radii))

    def strides(self, image: Image) -> list[int]:
        """Give the cell of the coarse grid, on which every tile must start."""
        return coarse_strides((self.parameters_ or self.estimate(image)).steps)

    def report(self, image: Image) -> Report:
        """Say what was estimated."""
        parameters = self.parameters_ or self.estimate(image)
        if not parameters.brightness:
            return Report(["No nuclei stand out. If there are some, set nuclei.radius."])
        channels = np.flatnonzero(parameters.stain)
        where = f" in channel {' and '.join(map(str, channels))}" * (image.n_channels > 1)
        polarity = "bright" if max(parameters.stain) > 0 else "dark"
        size = "×".join(f"{radius:.1f}" for radius in parameters.radii)
        return Report([f"The nuclei are {polarity}{where}, with a radius of about {size} pixels."])

    def _read(self, image: Image, parameters: NucleusParameters) -> Cues:
        odds, body, height = _untrained(image, parameters)
        by_type = odds[..., None]
        # The untrained odds keep a say: much against a few marks, which show little of outlines,
        # and some against outlined nuclei, for images unlike those.
        if self.trained_ and self.trained_.knows_depth_:
            layers = self.trained_.probabilities(image, parameters)
            # Without a profile, the learned depth breaks up nuclei in haze or grain that is new.
            trust = 0.7 if self.trained_.profile_ else 0.3
            body = (1 - trust) * body + trust * gaussian(
                expected_depth(layers), 0.1, parameters.steps
            )
            taught = np.log((1.001 - layers[..., 0]) / (0.001 + layers[..., 0]))
            by_type = by_type + gaussian(taught, 0.1, parameters.steps)[..., None]
        elif self.trained_:
            logs = np.log(self.trained_.probabilities(image, parameters) + 1e-4)
            by_type = 1.5 * by_type + logs[..., 1:] - logs[..., :1]
        costs = np.zeros((*image.shape, self.n_labels), np.float32)
        np.negative(by_type, out=costs[..., 1:])
        return Cues(parameters.steps, costs, body, height)


def _untrained(image: Image, parameters: NucleusParameters) -> tuple[NDArray[np.float32], ...]:
    """Give the log odds of a nucleus, and the body and the height of `Cues`."""
    height, peak = parameters.contrast(image)
    steps = parameters.steps
    bending = gradient_and_hessian(gaussian(height, 0.15, steps), [s / 0.2 for s in steps])[1:]
    body = (gaussian(height, 0.25, steps) - 0.4 * bending[0]) / peak
    # Sharpening opens the valleys between nuclei. In a stack it would open them to noise.
    margin = height - 0.5 * bending.sum(axis=0) if image.ndim < 3 else height.copy()
    del bending
    margin -= parameters.threshold(peak)
    margin /= 0.15 * peak
    return 3 * gaussian(margin.clip(-1, 1, out=margin), 0.13, steps), body, height


# The distance transform that each class stands for, from the background to the core.
_LAYER_DEPTHS = np.array([0.0, 0.35, 0.8, 1.2], np.float32)


@dataclass
class NucleusClassifier:
    """A classifier of pixels, into types of nuclei or into layers from their rim to their core.

    The parameters are those of `Nuclei`.
    """

    classifier: Any = "auto"
    features: FeatureChoice = ()
    seed: int = 0
    classifier_: Any = learned()
    priors_: NDArray[np.float32] = learned()
    knows_depth_: bool = learned()
    colors_: bool = learned()
    profile_: bool = learned()
    ndim_: int = learned()
    n_channels_: int = learned()

    def __post_init__(self) -> None:
        self._features(1.0)

    @property
    def n_labels(self) -> int:
        """The background, and each type of nucleus."""
        return 2 if self.knows_depth_ else len(self.priors_)

    def probabilities(self, image: Image, parameters: NucleusParameters) -> NDArray[np.float32]:
        """Give each pixel's probability of the background, and of each type or layer."""
        answer = np.zeros((len(self.priors_), *image.shape), np.float32)
        seen = self.classifier_.classes_
        chosen = self._features(max(parameters.radii))
        for box, values in feature_blocks(chosen, standardized(image, parameters, self.colors_)):
            rows = values.reshape(-1, values.shape[-1])
            odds = probabilities_of(self.classifier_, rows).T * self.priors_[seen, None]
            answer[seen, *box] = (odds / odds.sum(axis=0)).reshape(-1, *values.shape[:-1])
        return np.moveaxis(answer, 0, -1)

    def check_like_training(self, image: Image) -> None:
        """Refuse an image whose features cannot be compared with the training images'."""
        if (image.ndim, image.n_channels) != (self.ndim_, self.n_channels_):
            raise InputError(
                f"The model was trained on {self.ndim_}D images with {self.n_channels_} "
                f"channel(s), which {image!r} is not. Train it on images like this one."
            )

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if not (
            isinstance(self.classifier_, ArrayClassifier)
            and self.priors_.ndim == 1
            and (not self.knows_depth_ or len(self.priors_) == len(_LAYER_DEPTHS))
            and np.isin(self.classifier_.classes_, range(len(self.priors_))).all()
        ):
            raise InputError("The classes of its classifier of nuclei contradict one another.")

    def _features(self, radius: float) -> list[Feature]:
        own = NucleusFeatures(radius, bool(self.profile_))
        return [own, *(as_features(self.features) if self.features else [])]


def expected_depth(layers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn the probabilities of the layers into a depth, which is over 0.5 inside the rim."""
    return np.einsum("...k,k->...", layers, _LAYER_DEPTHS)


# In radii of a typical nucleus.
_SIGMAS = (0.06, 0.14, 0.3, 0.6)
_COLOR_SIGMAS = (0.1, 0.35)
_LEAST_SIGMA_IN_PIXELS = 0.6
# Which of the sigmas is read how far above and below a voxel.
_PROFILE = ((1, 0.3), (2, 0.6), (2, 1.1))


def standardized(image: Image, parameters: NucleusParameters, colors: bool) -> Image:
    """Give an image of the height and the peak of `Contrast`, and with ``colors`` its own too."""
    planes = list(replace(parameters, smoothing=0.0).contrast(image))
    if colors:
        planes += list(parameters.colors(image))
    options: Any = {"spacing": parameters.steps, "rgb": False, "full_scale": 1.0}
    return Image(np.stack(planes), channel_axis=0, **options)


@dataclass(frozen=True)
class NucleusFeatures:
    """Brightness, slope and bending as shares of the nearby peak, at scales that follow the radius.

    ``radius`` is in pixels of the finest axis, and the image comes from `standardized`. With
    ``profile``, a stack's brightness above and below each voxel is added. It tells the gap between
    two nuclei, one on the other, from the blur that a microscope draws out along z.
    """

    radius: float
    profile: bool = False

    @property
    def reach(self) -> float:
        """How far a pixel's features look."""
        return TRUNCATE * _SIGMAS[-1] * self.radius + 2

    def __call__(self, image: Image) -> NDArray[np.float32]:
        height, peak, *colors = np.moveaxis(image.values, -1, 0)
        steps = tuple(step / self.radius for step in image.steps)
        n_shares = len(_SIGMAS) * (2 + image.ndim) + 1
        n_shares += 2 * (image.ndim == 3) + 2 * len(_PROFILE) * self.profile
        planes = np.empty((n_shares + 4 + len(colors) * len(_COLOR_SIGMAS), *image.shape), "f4")
        least = _LEAST_SIGMA_IN_PIXELS / self.radius
        scales = [gaussian(height, max(sigma, least), steps) for sigma in _SIGMAS]
        per_peak = 1 / peak
        for out, plane in zip(planes[:n_shares], self._shapes(scales, steps), strict=True):
            np.multiply(plane, per_peak, out=out)
        shares = scales[1] * per_peak
        rest = [np.log(peak), np.arcsinh(4 * scales[1])]
        rest += [distance_transform(shares > share, steps, 1.5) for share in (0.3, 0.6)]
        rest += [gaussian(color, sigma, steps) for color in colors for sigma in _COLOR_SIGMAS]
        np.stack(rest, out=planes[n_shares:])
        return np.moveaxis(planes, 0, -1)

    def _shapes(
        self, scales: list[NDArray[np.float32]], steps: tuple[float, ...]
    ) -> Iterator[NDArray[np.float32]]:
        """Give the features that grow with the nucleus's brightness."""
        for sigma, smooth in zip(_SIGMAS, scales, strict=True):
            yield smooth
            yield from gradient_and_hessian(smooth, [step / sigma for step in steps])
        yield gaussian(np.abs(scales[0] - scales[1]), _SIGMAS[2], steps)
        # A microscope's axis is like no other, so the classifier may tell it apart.
        for smooth in scales[1:3] if len(steps) == 3 else ():
            yield np.abs(_shifted(smooth, 1) - _shifted(smooth, -1)) * np.float32(0.2 / steps[0])
        for scale, distance in _PROFILE if self.profile else ():
            yield from (_shifted(scales[scale], way * distance / steps[0]) for way in (-1, 1))


def _shifted(stack: NDArray[np.float32], slices: float) -> NDArray[np.float32]:
    """Read a stack so many slices further on, between slices if need be."""
    whole, share = divmod(slices, 1)
    nearer = stack.take(np.arange(len(stack)) + int(whole), axis=0, mode="clip")
    return nearer + np.float32(share) * (_shifted(stack, whole + 1) - nearer) if share else nearer
