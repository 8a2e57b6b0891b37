"""Node costs from a classifier of each pixel's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..classifiers.base import ArrayClassifier
from ..classifiers.choice import enough_samples, new_classifier, probabilities_of
from ..core.checks import check_count, check_positive
from ..core.errors import InputError
from ..core.image import Image, ImageLike, as_image
from ..core.labels import count_labels
from ..core.state import learned
from ..features.bank import FeatureChoice, as_features, feature_blocks, feature_rows, reach_of
from ..imaging.normalisation import IntensityScale
from ..imaging.statistics import stratified_sample
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, needs_image, training_pairs
from .trained import needs_fit


@dataclass
class Classifier(BasePotential):
    """A label costs ``−log(p + floor)``, where a classifier gives ``p`` from the pixel's features.

    Parameters
    ----------
    classifier : str, dict or classifier
        ``"forest"``, ``"network"``, ``"logistic"``, ``"svm"`` or ``"committee"``; one of
        `graphseg.classifiers` with your own settings, which a recipe writes as
        ``{ type = "forest", n_trees = 20 }``; or any of scikit-learn's, which cannot be saved.
    features : str, callable, or a sequence of them
        Names from `graphseg.features`, feature objects, or functions of an `Image` that give
        ``(*shape, F)`` numbers.
    max_samples : int, optional
        The most pixels to train on; by default as many as suit the classifier. Each class gets
        an equal share of them.
    balanced : bool
        Treat all classes as equally common, and not as common as in the training labels.
    floor : float
        Keeps one overconfident pixel from outvoting every other term.
    seed : int
        Picks the training pixels, and seeds a classifier that has no seed of its own.

    Examples
    --------
    >>> fitted = Classifier("logistic", "intensity").fit([[[1, 2, 8, 9]]], [[[0, 0, 1, 1]]])
    >>> fitted.probabilities([[2, 9]]).argmax(axis=-1).tolist()
    [[0, 1]]
    """

    classifier: Any = "forest"
    features: FeatureChoice = ("intensity", "multiscale")
    max_samples: int | None = None
    balanced: bool = False
    floor: float = 0.01
    seed: int = 0
    classifier_: Any = learned()
    priors_: NDArray[np.float32] | None = learned()
    intensity_scale_: IntensityScale | None = learned()
    ndim_: int = learned()

    def __post_init__(self) -> None:
        new_classifier(self.classifier, self.seed)
        as_features(self.features)
        check_positive(self.floor, "floor")
        if self.max_samples is not None:
            check_count(self.max_samples, "max_samples")

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return None if self.priors_ is None else len(self.priors_)

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Train a copy of the classifier on labels ``0..K−1``; −1 is unknown."""
        checked, known, n_labels = training_pairs(images, labels)
        classifier = new_classifier(self.classifier, self.seed)
        self.intensity_scale_, self.ndim_ = IntensityScale.of(checked), checked[0].ndim
        most = self.max_samples or enough_samples(classifier)
        picked = stratified_sample(known, most, np.random.default_rng(self.seed))
        samples, classes = [], []
        for image, array, places in zip(checked, known, picked, strict=True):
            chosen = np.zeros(array.shape, bool)
            chosen.flat[places] = True
            for box, values in feature_blocks(self.features, self._like(image), chosen, keep=True):
                samples.append(values[chosen[box]])
                classes.append(array[box][chosen[box]])
        taken = np.concatenate(classes)
        classifier.fit(np.concatenate(samples), taken)
        # The classifier believes the shares of its samples, which are not those of the labels.
        wanted = np.ones(n_labels) if self.balanced else count_labels(known, n_labels).sum(axis=0)
        priors = wanted / np.maximum(np.bincount(taken, minlength=n_labels), 1)
        self.classifier_, self.priors_ = classifier, (priors / priors.max()).astype(np.float32)
        return self

    def probabilities(self, image: ImageLike) -> NDArray[np.float32]:
        """Give each pixel's ``(*shape, K)`` class probabilities; 0 outside the mask."""
        priors = needs_fit(self, self.priors_)
        checked, seen = self._like(as_image(image)), self.classifier_.classes_
        answer = np.zeros((*checked.shape, len(priors)), np.float32)
        # One product reweighs the classes, and moves each to its own column.
        reweigh = np.diag(priors)[seen]
        for places, rows in feature_rows(self.features, checked):
            odds = probabilities_of(self.classifier_, rows).astype(np.float32, copy=False) @ reweigh
            odds /= (odds @ np.ones(odds.shape[1], np.float32))[:, None]
            answer.reshape(-1, len(priors))[places] = odds
        return answer

    @property
    def geometry_free(self) -> bool:
        return reach_of(self.features) == 0

    @property
    def local(self) -> bool:
        return reach_of(self.features) < np.inf

    def reach(self, image: Image) -> float:
        return reach_of(self.features)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        costs = self.probabilities(needs_image(self, image))
        if costs.shape[-1] < n_labels:
            costs = np.pad(costs, [(0, 0)] * (costs.ndim - 1) + [(0, n_labels - costs.shape[-1])])
        costs += np.float32(self.floor)
        return NodeTerm(np.negative(np.log(costs, out=costs), out=costs))

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if self.priors_ is not None and not (
            isinstance(self.classifier_, ArrayClassifier)
            and self.priors_.ndim == 1
            and np.isin(self.classifier_.classes_, range(len(self.priors_))).all()
        ):
            raise InputError("The classes of its Classifier contradict one another.")

    def _like(self, image: Image) -> Image:
        return like_training(image, self.intensity_scale_, self.ndim_)


def like_training(image: Image, scale: IntensityScale | None, ndim: int) -> Image:
    """Put an image on the training images' scale, if its features can be compared with theirs."""
    if scale is None:
        return image
    if image.ndim != ndim:
        raise InputError(
            f"The features were learned from {ndim}D images, but {image!r} is {image.ndim}D. "
            "Train on images with as many axes, or name a channel axis with channel_axis."
        )
    return scale.match(image)
