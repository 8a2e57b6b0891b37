"""Node costs for nuclei against their background: the potential, its classifier and features."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...classifiers.base import ArrayClassifier
from ...classifiers.choice import new_classifier, probabilities_of
from ...classifiers.perceptron import NeuralNetwork
from ...core.cache import cached
from ...core.checks import check_choice, check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.progress import track
from ...core.state import learned
from ...features.bank import Feature, FeatureChoice, as_features, feature_blocks
from ...imaging.distance import distance_transform
from ...imaging.filters import TRUNCATE, gaussian
from ...imaging.hessian import gradient_and_hessian
from ...imaging.statistics import stratified_sample
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image, training_pairs
from .estimation import NucleusParameters, coarse_strides, estimate_parameters
from .scale_space import stain_of_labels
from .splitting import Cues

_SIGNS = {"auto": 0, "bright": 1, "dark": -1}


@dataclass
class Nuclei(BasePotential):
    """Label 0 is the background, and the labels from 1 are types of nuclei.

    Untrained, it finds the nuclei's channel, polarity and size, and outlines each at a share of
    its own brightness. `fit_instances` and `fit` train a classifier on top of that.

    Parameters
    ----------
    radius : float, optional
        A typical nucleus's radius, in pixels of the finest axis.
    polarity : {"auto", "bright", "dark"}
        How the nuclei stand against the background.
    channel : int, optional
        The channel that stains the nuclei, from 0.
    classifier : str or classifier
        As for `Classifier`. ``"auto"`` is a small neural network for 5,000 labelled pixels or
        more, and logistic regression for fewer.
    features : str, callable, or a sequence of them
        Features to add to its own, such as ``"invariants"``.
    seed : int
        Picks the training pixels, and seeds the classifier.
    """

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
        self._unfitted()

    @property
    def n_labels(self) -> int:
        """The background, and each type of nucleus."""
        return self.trained_.n_labels if self.trained_ else 2

    def check_classes(self, classes: NDArray[Any]) -> None:
        if len(classes) > 2 and 0 in classes:
            raise InputError(
                "In marks of nuclei, 1 is the background and 2 upward are types, but these "
                "hold 0 too. If 0 is unmarked, pass --ignore 0 (ignore=0 in Python); if it is "
                "the background, add 1 to every label."
            )

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn from marks: 0 is the background, ``1..K−1`` are types, and −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        estimates = self._estimate_all(checked, known)
        self.trained_ = self._unfitted().fit_marks(checked, estimates, known, n_labels)
        return self

    def fit_instances(self, images: Sequence[ImageLike], instances: Sequence[ArrayLike]) -> Self:
        """Learn from outlined nuclei: 0 is the background, ``1..N`` are nuclei, −1 is unknown."""
        checked, known, _ = training_pairs(images, [np.minimum(array, 1) for array in instances])
        numbers = [np.where(k > 0, array, k) for k, array in zip(known, instances, strict=True)]
        estimates = self._estimate_all(checked, known)
        self.trained_ = self._unfitted().fit_instances(checked, estimates, numbers)
        return self

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Estimate the parameters. Untrained, learn from scribbles that mark several types."""
        ready = copy(self)
        if not self.trained_ and hints.scribbles is not None and (hints.n_labels or 0) > 2:
            ready.fit([image], [hints.scribbles])
        ready.parameters_ = ready.estimate(image)
        return ready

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

    def _unfitted(self) -> NucleusClassifier:
        return NucleusClassifier(self.classifier, self.features, self.seed)

    def _estimate_all(
        self, images: list[Image], labels: list[NDArray[np.int32]]
    ) -> list[NucleusParameters]:
        """Estimate for each image; again with another stain, if the labels show a better."""
        self.stain_ = self.trained_ = self.parameters_ = None
        if len({(image.ndim, image.n_channels) for image in images}) > 1:
            raise InputError("The training images must all have the same axes and channels.")
        estimates = [self.estimate(image) for image in images]
        if self.channel is None and self.polarity == "auto":
            self.stain_ = stain_of_labels(
                images, [parameters.stain for parameters in estimates], labels
            )
        return [self.estimate(image) for image in images] if self.stain_ else estimates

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


# Outlined nuclei are peeled into layers at these shares of their own depth.
_LAYERS = (0.25, 0.55)
_LAYER_DEPTHS = np.array([0.0, 0.35, 0.8, 1.2], np.float32)
_ENOUGH_FOR_A_NETWORK = 5000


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
        self._new(n_samples=0)
        self._features(1.0)

    @property
    def n_labels(self) -> int:
        """The background, and each type of nucleus."""
        return 2 if self.knows_depth_ else len(self.priors_)

    def fit_instances(
        self,
        images: list[Image],
        estimates: list[NucleusParameters],
        instances: list[NDArray[np.int32]],
    ) -> Self:
        """Learn how deep in a nucleus each pixel lies, which also tells where two of them meet."""
        rng = np.random.default_rng(self.seed)
        quota = 2 * self._enough_samples() // len(images)
        layers = []
        for image, parameters, numbers in zip(images, estimates, instances, strict=True):
            height, peak = parameters.contrast(image)
            _refuse_marks(numbers, parameters, image)
            # Plain background teaches little. Choosing by looks, not by label, biases nothing.
            interest = np.where(gaussian(height, 0.4, parameters.steps) > 0.06 * peak, 1, 0.04)
            interest *= numbers >= 0
            picked = rng.random(numbers.shape) * interest.sum() < quota * interest
            layers.append(np.where(picked, _layers(numbers, parameters.steps), -1))
        # In bright field, hue varies more from slide to slide than from nucleus to background.
        self.colors_ = images[0].n_channels > 1 and max(estimates[0].stain) > 0
        self.profile_ = images[0].ndim == 3
        self._train(images, estimates, layers)
        self.knows_depth_, self.priors_ = True, np.ones(len(_LAYER_DEPTHS), np.float32)
        return self

    def fit_marks(
        self,
        images: list[Image],
        estimates: list[NucleusParameters],
        labels: list[NDArray[np.int32]],
        n_labels: int,
    ) -> Self:
        """Learn the classes of marked pixels."""
        picked = stratified_sample(labels, self._enough_samples(), np.random.default_rng(self.seed))
        marks = [np.full(array.shape, -1, np.int32) for array in labels]
        for mark, array, places in zip(marks, labels, picked, strict=True):
            mark.flat[places] = array.flat[places]
        self.colors_ = images[0].n_channels > 1
        counts = np.bincount(self._train(images, estimates, marks), minlength=n_labels)
        # How much was marked of a class says nothing of how common it is; the estimates do.
        covered = np.clip(np.mean([parameters.covered for parameters in estimates]), 0.01, 0.5)
        shares = np.append(1 - covered, np.full(n_labels - 1, covered))
        self.knows_depth_ = False
        self.priors_ = (shares / np.maximum(counts, 1)).astype(np.float32)
        return self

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

    def _new(self, n_samples: int) -> Any:
        if not (isinstance(self.classifier, str) and self.classifier == "auto"):
            return new_classifier(self.classifier, self.seed)
        if n_samples < _ENOUGH_FOR_A_NETWORK:
            return new_classifier("logistic", self.seed)
        return NeuralNetwork(decay=0.3, seed=self.seed)

    def _enough_samples(self) -> int:
        return getattr(self._new(_ENOUGH_FOR_A_NETWORK), "enough_samples", 10_000)

    def _features(self, radius: float) -> list[Feature]:
        own = NucleusFeatures(radius, bool(self.profile_))
        return [own, *(as_features(self.features) if self.features else [])]

    def _train(
        self,
        images: list[Image],
        estimates: list[NucleusParameters],
        labels: list[NDArray[np.int32]],
    ) -> NDArray[np.int32]:
        """Fit the classifier to all pixels whose label is not −1, and give those labels."""
        samples, classes = [], []
        for image, parameters, array in track(
            zip(images, estimates, labels, strict=True), "Features", len(images)
        ):
            chosen, known = self._features(max(parameters.radii)), array >= 0
            for box, values in feature_blocks(
                chosen, standardized(image, parameters, self.colors_), known, keep=True
            ):
                samples.append(values[known[box]])
                classes.append(array[box][known[box]])
        taken = np.concatenate(classes)
        self.classifier_ = self._new(len(taken)).fit(np.concatenate(samples), taken)
        self.ndim_, self.n_channels_ = images[0].ndim, images[0].n_channels
        return taken


def expected_depth(layers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn the probabilities of the layers into a depth, which is over 0.5 inside the rim."""
    return np.einsum("...k,k->...", layers, _LAYER_DEPTHS)


def _layers(numbers: NDArray[np.int32], steps: Sequence[float]) -> NDArray[np.int32]:
    """Give 0 on the background, and 1, 2 and 3 from the rim of each nucleus to its core."""
    inside = numbers > 0
    depth, deepest = _depths(numbers, steps)
    layers = np.zeros(numbers.shape, np.int32)
    layers[inside] = 1 + np.digitize(depth / deepest[numbers[inside]], _LAYERS)
    return layers


def _depths(
    numbers: NDArray[np.int32], steps: Sequence[float]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Give the depth of each pixel that is in an object, and the greatest in each object."""
    inside = numbers > 0
    depth = distance_transform(numbers * inside, steps, most=5.0)[inside] - min(steps) / 2
    deepest = np.zeros(max(numbers.max(), 0) + 1, np.float32)
    np.maximum.at(deepest, numbers[inside], depth)
    return depth, deepest


def _refuse_marks(numbers: NDArray[np.int32], parameters: NucleusParameters, image: Image) -> None:
    """Refuse strokes or dots, which would teach that all unmarked nuclei are background."""
    owners = numbers[numbers > 0]
    if not 0 < len(owners) < 0.6 * parameters.covered * np.count_nonzero(numbers >= 0):
        return
    radii, sizes = _depths(numbers, parameters.steps)[1], np.bincount(owners)
    thin = (radii < 0.4) | (sizes * math.prod(parameters.steps) > 3 * (2 * radii) ** numbers.ndim)
    if sizes[thin].sum() > len(owners) / 2:
        raise InputError(
            f"The labels of {image.name or 'an image'} are much thinner than its nuclei and leave "
            "most of them out, so they seem to be marks and not outlines. For marks, pass "
            "--label-kind classes --ignore 0 (label_kind='classes', ignore=0 in Python)."
        )


# In radii of a typical nucleus.
_SIGMAS = (0.06, 0.14, 0.3, 0.6)
_COLOR_SIGMAS = (0.1, 0.35)
_LEAST_SIGMA_IN_PIXELS = 0.6
# Which of the sigmas is read how far above and below a voxel.
_PROFILE = ((1, 0.3), (2, 0.6), (2, 1.1))


def standardized(image: Image, parameters: NucleusParameters, colors: bool) -> Image:
    """Give an image on which all nuclei look alike, for `NucleusFeatures` and any other feature.

    Its channels are the height and the peak of `Contrast`; and then, with ``colors``, the
    image's own, less their medians.
    """
    return cached(
        image, (repr(parameters), colors), lambda: _standardized(image, parameters, colors)
    )


def _standardized(image: Image, parameters: NucleusParameters, colors: bool) -> Image:
    planes = list(replace(parameters, smoothing=0.0).contrast(image))
    if colors:
        planes += list(parameters.colors(image))
    return Image(
        np.stack(planes), channel_axis=0, spacing=parameters.steps, rgb=False, full_scale=1.0
    )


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
