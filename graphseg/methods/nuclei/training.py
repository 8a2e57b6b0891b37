"""What `Nuclei` learns from outlined nuclei or from marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...classifiers.base import ArrayClassifier
from ...classifiers.choice import new_classifier, probabilities_of
from ...classifiers.perceptron import NeuralNetwork
from ...core.errors import InputError
from ...core.image import Image
from ...core.progress import track
from ...core.state import learned
from ...features.bank import Feature, FeatureChoice, as_features, feature_blocks
from ...imaging.distance import distance_transform
from ...imaging.filters import gaussian
from ...imaging.statistics import stratified_sample
from .features import NucleusFeatures, standardized
from .parameters import Survey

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
        self, images: list[Image], surveys: list[Survey], instances: list[NDArray[np.int32]]
    ) -> Self:
        """Learn how deep in a nucleus each pixel lies, which also tells where two of them meet."""
        rng = np.random.default_rng(self.seed)
        quota = 2 * self._enough_samples() // len(images)
        layers = []
        for image, survey, numbers in zip(images, surveys, instances, strict=True):
            height, peak = survey.contrast(image)
            _refuse_marks(numbers, survey, image)
            # Plain background teaches little. Choosing by looks, not by label, biases nothing.
            interest = np.where(gaussian(height, 0.4, survey.steps) > 0.06 * peak, 1, 0.04)
            interest *= numbers >= 0
            picked = rng.random(numbers.shape) * interest.sum() < quota * interest
            layers.append(np.where(picked, _layers(numbers, survey.steps), -1))
        # In bright field, hue varies more from slide to slide than from nucleus to background.
        self.colors_ = images[0].n_channels > 1 and max(surveys[0].stain) > 0
        self.profile_ = images[0].ndim == 3
        self._train(images, surveys, layers)
        self.knows_depth_, self.priors_ = True, np.ones(len(_LAYER_DEPTHS), np.float32)
        return self

    def fit_marks(
        self,
        images: list[Image],
        surveys: list[Survey],
        labels: list[NDArray[np.int32]],
        n_labels: int,
    ) -> Self:
        """Learn the classes of marked pixels."""
        picked = stratified_sample(labels, self._enough_samples(), np.random.default_rng(self.seed))
        marks = [np.full(array.shape, -1, np.int32) for array in labels]
        for mark, array, places in zip(marks, labels, picked, strict=True):
            mark.flat[places] = array.flat[places]
        self.colors_ = images[0].n_channels > 1
        counts = np.bincount(self._train(images, surveys, marks), minlength=n_labels)
        # How much was marked of a class says nothing of how common it is; the survey does.
        covered = np.clip(np.mean([survey.covered for survey in surveys]), 0.01, 0.5)
        shares = np.append(1 - covered, np.full(n_labels - 1, covered))
        self.knows_depth_ = False
        self.priors_ = (shares / np.maximum(counts, 1)).astype(np.float32)
        return self

    def probabilities(self, image: Image, survey: Survey) -> NDArray[np.float32]:
        """Give each pixel's probability of the background, and of each type or layer."""
        answer = np.zeros((len(self.priors_), *image.shape), np.float32)
        seen = self.classifier_.classes_
        chosen = self._features(max(survey.radii))
        for box, values in feature_blocks(chosen, standardized(image, survey, self.colors_)):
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
        self, images: list[Image], surveys: list[Survey], labels: list[NDArray[np.int32]]
    ) -> NDArray[np.int32]:
        """Fit the classifier to all pixels whose label is not −1, and give those labels."""
        samples, classes = [], []
        for image, survey, array in track(
            zip(images, surveys, labels, strict=True), "Features", len(images)
        ):
            chosen, known = self._features(max(survey.radii)), array >= 0
            for box, values in feature_blocks(
                chosen, standardized(image, survey, self.colors_), known, keep=True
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


def _refuse_marks(numbers: NDArray[np.int32], survey: Survey, image: Image) -> None:
    """Refuse strokes or dots, which would teach that all unmarked nuclei are background."""
    owners = numbers[numbers > 0]
    if not 0 < len(owners) < 0.6 * survey.covered * np.count_nonzero(numbers >= 0):
        return
    radii, sizes = _depths(numbers, survey.steps)[1], np.bincount(owners)
    thin = (radii < 0.4) | (sizes * math.prod(survey.steps) > 3 * (2 * radii) ** numbers.ndim)
    if sizes[thin].sum() > len(owners) / 2:
        raise InputError(
            f"The labels of {image.name or 'an image'} are much thinner than its nuclei and leave "
            "most of them out, so they seem to be marks and not outlines. For marks, pass "
            "--label-kind classes --ignore 0 (label_kind='classes', ignore=0 in Python)."
        )
