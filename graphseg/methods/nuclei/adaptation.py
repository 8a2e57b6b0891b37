"""What training adds to the shipped U-Net: fine-tuning on outlines, and a classifier of marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...classifiers.base import ArrayClassifier
from ...classifiers.choice import new_classifier, probabilities_of
from ...core.errors import InputError
from ...core.image import Image
from ...core.state import learned
from ...features.bank import Feature, FeatureChoice, as_features, feature_blocks
from ...imaging.distance import distance_transform
from ...imaging.filters import filled_values
from ...imaging.statistics import stratified_sample, subsample
from .affinities import AFFINITIES, WorkingGrid, input_planes, intensity_range, training_targets
from .convolution import Floats
from .estimation import Stain, zooms_for
from .fine_tuning import fine_tuned
from .unet import Example, UNet, shipped

# By the number of axes: the patches of one step of fine-tuning, on the working grid.
_PATCHES = {2: (4, (72, 72)), 3: (2, (20, 32, 32))}
_ENOUGH_MARKS = 10_000
# Labels are strokes if they cover under this share of the objects that the U-Net sees, and most
# are thin: of a half-width under this many radii, or this many times as long as they are wide.
_STROKE_COVER, _STROKE_DEPTH, _STROKE_LENGTH = 0.6, 0.4, 3


class Outlined(NamedTuple):
    """A training image: its signal, its objects, some of their pixels, and their typical radii."""

    signal: Floats
    low: float
    spread: float
    objects: NDArray[np.int32]
    centres: NDArray[np.intp]
    radii: Sequence[float]

    @classmethod
    def of(
        cls, image: Image, objects: NDArray[np.int32], stain: Stain, radii: Sequence[float]
    ) -> Self:
        signal = stain.signal(filled_values(image))
        levels = intensity_range(subsample(image.inside(signal)))
        inside, known = (subsample(np.flatnonzero(a), 3000) for a in (objects > 0, objects >= 0))
        # Most patches hold an object, and the rest lie anywhere.
        centres = np.concatenate([np.resize(inside, 3 * len(known) * bool(len(inside))), known])
        return cls(signal, *levels, objects, centres, radii)

    def patch(self, name: str, rng: np.random.Generator, most: Sequence[int] = ()) -> Example:
        """Cut a patch at random, mirror and zoom it, and change its contrast and noise."""
        shape, stride = np.array(self.objects.shape), shipped(name).stride
        zooms = zooms_for(name, self.radii) * np.exp(
            rng.normal(0, 0.1) + rng.normal(0, 0.05, len(shape))
        )
        most = most or _PATCHES[len(shape)][1]
        sides = np.clip(shape * zooms // stride * stride, 2 * stride, most)
        centre = np.unravel_index(rng.choice(self.centres), shape)
        starts = np.minimum(
            centre - rng.uniform(0.2, 0.8, len(shape)) * sides / zooms, shape - sides / zooms
        )
        grid = WorkingGrid(
            *(tuple(a.tolist()) for a in (shape, sides.astype(int), starts.clip(0), zooms))
        )
        grid = grid.flipped(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist())
        signal, objects = grid.sample(self.signal), grid.nearest(self.objects)
        if rng.random() < 0.5:
            signal, objects = signal.swapaxes(-1, -2), objects.swapaxes(-1, -2)
        noise = rng.uniform(0, 0.1) * signal.std() * rng.standard_normal(signal.shape, np.float32)
        inputs = input_planes(signal + noise, self.low, self.spread * math.exp(rng.normal(0, 0.3)))
        return Example(inputs, *training_targets(objects, name))


def fine_tune(name: str, images: Sequence[Outlined], steps: int, seed: int) -> UNet:
    """Train a copy of a shipped network on patches of the images."""
    rng, count = np.random.default_rng(seed), _PATCHES[images[0].objects.ndim][0]

    def batch() -> list[Example]:
        return [images[i].patch(name, rng) for i in rng.integers(len(images), size=count)]

    return fine_tuned(shipped(name), batch, steps)


def shipped_loss(name: str, images: Sequence[Outlined]) -> float:
    """Give a shipped network's cross-entropy on a few patches, the same for every stain."""
    rng, total = np.random.default_rng(0), 0.0
    for i in range(6):
        inputs, targets, weights = images[i * len(images) // 6].patch(name, rng)
        logits = np.moveaxis(shipped(name).predict(inputs, slice(AFFINITIES.stop)), 0, -1)
        total += float(np.mean(weights * (np.logaddexp(0, logits) - targets * logits)))
    return total


def marked_contrast(stain: Stain, images: list[Image], labels: list[NDArray[np.int32]]) -> float:
    """Give how far the faintest type stands above the background, in the signal's deviations."""
    scores, kinds = [], []
    for image, array in zip(images, labels, strict=True):
        signal = stain.signal(image.values)
        sample = subsample(image.inside(signal))
        scores.append((signal[array >= 0] - np.median(sample)) / (sample.std() + 1e-9))
        kinds.append(array[array >= 0])
    counts = np.bincount(np.concatenate(kinds))
    means = (
        np.bincount(np.concatenate(kinds), np.concatenate(scores))[counts > 0] / counts[counts > 0]
    )
    return float((means[1:] - means[0]).min(initial=np.inf))


def refuse_strokes(
    objects: NDArray[np.int32], radii: Sequence[float], covered: float, name: str
) -> None:
    """Refuse strokes or dots, which would teach that all unmarked objects are background."""
    inside, steps = objects > 0, tuple(1 / radius for radius in radii)
    if not 0 < np.count_nonzero(inside) < _STROKE_COVER * covered * np.count_nonzero(objects >= 0):
        return
    sizes = np.bincount(objects[inside])
    depths = np.zeros(len(sizes), np.float32)
    distance = distance_transform(objects * inside, steps, 5.0)[inside] - min(steps) / 2
    np.maximum.at(depths, objects[inside], distance)
    is_long = sizes * math.prod(steps) > _STROKE_LENGTH * (2 * depths) ** objects.ndim
    thin = (depths < _STROKE_DEPTH) | is_long
    if sizes[thin].sum() > sizes.sum() / 2:
        raise InputError(
            f"The labels of {name} are much thinner than its objects and leave most of them out, "
            "so they seem to be marks and not outlines. For marks, pass --label-kind classes "
            "--ignore 0 (label_kind='classes', ignore=0 in Python)."
        )


@dataclass
class TypeClassifier:
    """A classifier of pixels into the background and types of object, with equal priors."""

    classifier: Any = "auto"
    features: FeatureChoice = ()
    seed: int = 0
    classifier_: Any = learned()
    counts_: NDArray[np.int64] = learned()

    def __post_init__(self) -> None:
        self._new()
        self._features()

    def fit(self, images: Sequence[Image], labels: list[NDArray[np.int32]], n_labels: int) -> Self:
        """Learn from images whose channels are features already, and labels with −1 unknown."""
        picked = stratified_sample(labels, _ENOUGH_MARKS, np.random.default_rng(self.seed))
        samples, classes = [], []
        for image, array, places in zip(images, labels, picked, strict=True):
            known = np.zeros(array.shape, bool)
            known.flat[places] = True
            for box, values in feature_blocks(self._features(), image, known):
                samples.append(values[known[box]])
                classes.append(array[box][known[box]])
        self.counts_ = np.bincount(np.concatenate(classes), minlength=n_labels)
        self.classifier_ = self._new().fit(np.concatenate(samples), np.concatenate(classes))
        return self

    def log_odds(self, image: Image) -> Floats:
        """Give each type's ``(*shape, K − 1)`` log odds against the background."""
        logs = np.zeros((*image.shape, len(self.counts_)), np.float32)
        seen = self.classifier_.classes_
        for box, values in feature_blocks(self._features(), image):
            odds = probabilities_of(self.classifier_, values.reshape(-1, values.shape[-1]))
            odds = odds / np.maximum(self.counts_[seen], 1)
            logs[box][..., seen] = (odds / odds.sum(axis=1)[:, None]).reshape(
                *values.shape[:-1], -1
            )
        logs = np.log(logs + np.float32(1e-4))
        return logs[..., 1:] - logs[..., :1]

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        if not (
            isinstance(self.classifier_, ArrayClassifier)
            and self.counts_.ndim == 1
            and np.isin(self.classifier_.classes_, range(len(self.counts_))).all()
        ):
            raise InputError("The classes of its classifier of types contradict one another.")

    def _new(self) -> Any:
        is_auto = isinstance(self.classifier, str) and self.classifier == "auto"
        return new_classifier("logistic" if is_auto else self.classifier, self.seed)

    def _features(self) -> list[Feature]:
        return [*as_features("intensity"), *(as_features(self.features) if self.features else [])]
