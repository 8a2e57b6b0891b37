"""Node costs for nuclei against their background, with or without training."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_choice, check_count, check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.state import learned
from ...features.bank import FeatureChoice
from ...imaging.filters import gaussian
from ...imaging.hessian import gradient_and_hessian
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image, training_pairs
from .contrast import coarse_strides
from .estimation import survey_nuclei
from .parameters import Survey
from .stain import stain_of_labels
from .training import NucleusClassifier, expected_depth

_SIGNS = {"auto": 0, "bright": 1, "dark": -1}


class Cues(NamedTuple):
    """What is known of each pixel, for the costs and for splitting.

    Attributes
    ----------
    steps : tuple of float
        The length of a pixel along each axis, in radii of a typical nucleus.
    costs : (*shape, K) ndarray
        The cost of the background, and of each type of nucleus.
    body : ndarray
        About 1 well inside a nucleus, and under 0.5 at its edge and between two of them.
    height : ndarray
        The brightness, from 0 on the background to 1 in a typical nucleus.
    """

    steps: tuple[float, ...]
    costs: NDArray[np.float32]
    body: NDArray[np.float32]
    height: NDArray[np.float32]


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
    survey_: Survey | None = learned()

    scale_free = True
    background_first = True

    def __post_init__(self) -> None:
        check_choice(self.polarity, "polarity", _SIGNS)
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        if self.channel is not None:
            check_count(self.channel, "The channel", least=0)
        self._untaught()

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
        surveys = self._surveys(checked, known)
        self.trained_ = self._untaught().fit_marks(checked, surveys, known, n_labels)
        return self

    def fit_instances(self, images: Sequence[ImageLike], instances: Sequence[ArrayLike]) -> Self:
        """Learn from outlined nuclei: 0 is the background, ``1..N`` are nuclei, −1 is unknown."""
        checked, known, _ = training_pairs(images, [np.minimum(array, 1) for array in instances])
        numbers = [np.where(k > 0, array, k) for k, array in zip(known, instances, strict=True)]
        surveys = self._surveys(checked, known)
        self.trained_ = self._untaught().fit_instances(checked, surveys, numbers)
        return self

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Survey the image. Untrained, learn from its scribbles if they mark several types."""
        ready = copy(self)
        vars(ready).pop("_last", None)
        if not self.trained_ and hints.scribbles is not None and (hints.n_labels or 0) > 2:
            ready.fit([image], [hints.scribbles])
        ready.survey_ = ready.survey(image)
        return ready

    def survey(self, image: ImageLike) -> Survey:
        """Find the nuclei's stain, size and brightness."""
        checked = as_image(image)
        if self.trained_:
            self.trained_.check_like_training(checked)
        if self.channel is not None:
            check_count(self.channel, f"The channel of {checked!r}", 0, checked.n_channels - 1)
        sign = _SIGNS[self.polarity]
        return survey_nuclei(checked, self.stain_, self.channel, sign, self.radius)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        if n_labels != self.n_labels:
            raise InputError(
                f"Nuclei gives {self.n_labels} classes, the background among them, not {n_labels}. "
                "For types of nuclei, train it on marks of each type."
            )
        return NodeTerm(self.cues(needs_image(self, image)).costs)

    def cues(self, image: Image) -> Cues:
        """Give the costs, and what `Split` parts nuclei by.

        A prepared copy remembers its last image, since the term and the split both ask.
        """
        last = vars(self).get("_last")
        if last and _same(last[0], image):
            return last[1]
        survey = self.survey_ or self.survey(image)
        cues = self._read(image, survey)
        if self.survey_:
            vars(self)["_last"] = image, cues
        return cues

    def reach(self, image: Image) -> int:
        """Give the distance, in pixels, over which the background shapes a pixel's cost."""
        return math.ceil(10 * max((self.survey_ or self.survey(image)).radii))

    def strides(self, image: Image) -> list[int]:
        """Give the cell of the coarse grid, on which every tile must start."""
        return coarse_strides((self.survey_ or self.survey(image)).steps)

    def report(self, image: Image) -> Report:
        """Say what the survey found."""
        survey = self.survey_ or self.survey(image)
        if not survey.brightness:
            return Report(["No nuclei stand out. If there are some, set nuclei.radius."])
        channels = np.flatnonzero(survey.stain)
        where = f" in channel {' and '.join(map(str, channels))}" * (image.n_channels > 1)
        return Report(
            [
                f"The nuclei are {'bright' if max(survey.stain) > 0 else 'dark'}{where}, with a "
                f"radius of about {'×'.join(f'{radius:.1f}' for radius in survey.radii)} pixels."
            ]
        )

    def _untaught(self) -> NucleusClassifier:
        return NucleusClassifier(self.classifier, self.features, self.seed)

    def _surveys(self, images: list[Image], labels: list[NDArray[np.int32]]) -> list[Survey]:
        """Survey the training images; again with another stain, if the labels show a better."""
        self.stain_ = self.trained_ = self.survey_ = None
        if len({(image.ndim, image.n_channels) for image in images}) > 1:
            raise InputError("The training images must all have the same axes and channels.")
        surveys = [self.survey(image) for image in images]
        if self.channel is None and self.polarity == "auto":
            self.stain_ = stain_of_labels(images, [survey.stain for survey in surveys], labels)
        return [self.survey(image) for image in images] if self.stain_ else surveys

    def _read(self, image: Image, survey: Survey) -> Cues:
        odds, body, height = _untrained(image, survey)
        by_type = odds[..., None]
        # The untrained odds keep a say: much against a few marks, which show little of outlines,
        # and some against outlined nuclei, for images unlike those.
        if self.trained_ and self.trained_.knows_depth_:
            layers = self.trained_.probabilities(image, survey)
            # Without a profile, the learned depth breaks up nuclei in haze or grain that is new.
            trust = 0.7 if self.trained_.profile_ else 0.3
            body = (1 - trust) * body + trust * gaussian(expected_depth(layers), 0.1, survey.steps)
            taught = np.log((1.001 - layers[..., 0]) / (0.001 + layers[..., 0]))
            by_type = by_type + gaussian(taught, 0.1, survey.steps)[..., None]
        elif self.trained_:
            logs = np.log(self.trained_.probabilities(image, survey) + 1e-4)
            by_type = 1.5 * by_type + logs[..., 1:] - logs[..., :1]
        costs = np.zeros((*image.shape, self.n_labels), np.float32)
        np.negative(by_type, out=costs[..., 1:])
        return Cues(survey.steps, costs, body, height)


def _untrained(image: Image, survey: Survey) -> tuple[NDArray[np.float32], ...]:
    """Give the log odds of a nucleus, and the body and the height of `Cues`."""
    height, peak = survey.contrast(image)
    steps = survey.steps
    bending = gradient_and_hessian(gaussian(height, 0.15, steps), [s / 0.2 for s in steps])[1:]
    body = (gaussian(height, 0.25, steps) - 0.4 * bending[0]) / peak
    # Sharpening opens the valleys between nuclei. In a stack it would open them to noise.
    margin = height - 0.5 * bending.sum(axis=0) if image.ndim < 3 else height.copy()
    del bending
    margin -= survey.threshold(peak)
    margin /= 0.15 * peak
    return 3 * gaussian(margin.clip(-1, 1, out=margin), 0.13, steps), body, height


def _same(one: Image, other: Image) -> bool:
    return one is other or (
        np.array_equal(one.values, other.values) and np.array_equal(one.mask, other.mask)  # type: ignore[arg-type]
    )
