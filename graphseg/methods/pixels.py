"""Pixel classification from a few strokes, with edges that keep thin structures.

Smoothing charges a line for its two long sides, and so erases it. `LearnedPotts` gives way along
those sides, and `RidgeRewards` carries the line on through places where it is faint.
"""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..classifiers.committee import Committee
from ..classifiers.forest import Forest
from ..core.blocks import box_of, corner
from ..core.cache import cached
from ..core.checks import check_count, check_number
from ..core.errors import InputError
from ..core.image import Image, ImageLike
from ..core.labels import count_labels
from ..core.parallel import each
from ..core.state import learned, with_state
from ..features.bank import Feature, FeatureChoice, as_features, feature_blocks, reach_of
from ..features.multiscale import BandPass, Intensity
from ..imaging.filters import TRUNCATE
from ..imaging.normalisation import IntensityScale
from ..imaging.statistics import stratified_sample
from ..network.edge_costs import LabelRewards
from ..network.grid import Grid
from ..network.terms import Term
from ..network.topology import EdgeArrays, Topology
from ..potentials.base import BasePotential, Hints, Report, needs_grid, needs_image, training_pairs
from ..potentials.classifier import Classifier
from ..potentials.contrast_potts import ContrastPotts, mean_over_edges, squared_differences
from ..potentials.trained import check_enough_labels, needs_fit

# The classes' shares, and how thin they are, are judged on no more training images than this.
_ENOUGH_IMAGES = 3
# Scales are chosen by cross-validation on so many pixels, held out in squares of this side.
_VALIDATION_PIXELS, _SQUARE, _FOLDS = 3000, 16, 3
# An error that no coarser scale is worth, and the factor by which one error is clearly the less.
_NEGLIGIBLE, _CLEARLY = 0.03, 0.75
_FINE_SCALES = 4
_FINE_FEATURES = BandPass((0.7, 1.2, 2.0, 3.5, 6.0))
# Ridges this faint, in nats, are noise; and the share of a thin class's reward that others earn.
_LEAST_EVIDENCE, _BESIDE = 0.25, 0.7
# A compact class has up to this thinness, from marks that run along its border.
_COMPACT = 0.2
# A class earns its whole reward if the classifier misses this share of its marks.
_FAINT = 0.04


@dataclass
class PixelClassifier(BasePotential):
    """A `Classifier` for strokes, which show neither a class's border nor how common it is.

    A label costs ``−log(p + 0.01)``, with ``p ∝ share · likelihood``. A class's share is that of
    the training image's pixels which it takes when all classes count alike. Coarse features blur
    borders, so it takes the smoothed intensity or a few fine scales if these already tell held-out
    marks apart. Untrained, it learns from the scribbles of the image that it is given.

    Parameters
    ----------
    classifier : str or classifier
        As for `Classifier`.
    sigmas : sequence of float
        The scales of `graphseg.features.BandPass` that it may use, in pixels of the finest axis.
    max_prior : float
        The most that a class pays for being rare, in nats.
    seed : int
        Picks the training pixels, and seeds the classifier.

    Examples
    --------
    >>> image, marks = np.tile(np.repeat([10, 90], 8), (16, 1)), np.full((16, 16), -1)
    >>> marks[:, 2], marks[:, 13] = 0, 1
    >>> PixelClassifier().fit([image], [marks]).report(Image(image)).notes
    ['The classes are told apart by Intensity(sigma=0.0).']

    References
    ----------
    .. [1] C. Sommer, C. Straehle, U. Köthe and F. Hamprecht, "ilastik: interactive learning and
       segmentation toolkit", 2011.
    """

    classifier: Any = "committee"
    sigmas: Sequence[float] = BandPass.sigmas
    max_prior: float = 1.5
    seed: int = 0
    classifier_: Classifier | None = learned()

    def __post_init__(self) -> None:
        Classifier(self.classifier, BandPass(self.sigmas), seed=self.seed)
        check_number(self.max_prior, "max_prior", 0, 20)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return self.classifier_.n_labels if self.classifier_ else None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Train on marks ``0..K−1``; −1 is unmarked."""
        checked, known, n_labels = training_pairs(images, labels)
        features = self._simplest_features(checked, known)
        fitted = Classifier(self.classifier, features, balanced=True, seed=self.seed)
        fitted.fit(checked, known)
        guessed = []
        for image, marks in list(zip(checked, known, strict=True))[:_ENOUGH_IMAGES]:
            guess = fitted.probabilities(image).argmax(axis=-1).astype(np.int32)
            guessed.append(image.inside(np.where(marks < 0, guess, marks)))
        counts = count_labels(guessed, n_labels).sum(axis=0)
        shares = np.maximum(counts / counts.max(), np.exp(-self.max_prior)).astype(np.float32)
        self.classifier_ = with_state(fitted, priors_=needs_fit(self, fitted.priors_) * shares)
        return self

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Unless it was trained, give a copy that has learned from the scribbles."""
        if self.classifier_ or hints.scribbles is None:
            return self
        return copy(self).fit([image], [hints.scribbles])

    def reach(self, image: Image) -> float:
        return needs_fit(self, self.classifier_).reach(image)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        return needs_fit(self, self.classifier_).term(graph, needs_image(self, image), n_labels)

    def report(self, image: Image) -> Report:
        """Say which features it chose."""
        return Report(
            [f"The classes are told apart by {needs_fit(self, self.classifier_).features}."]
        )

    def _simplest_features(self, images: list[Image], labels: list[NDArray[np.int32]]) -> Feature:
        """Give the finest features that tell held-out marks apart, or do so better than all do."""
        candidates: list[Feature] = [Intensity()]
        for count, sigma in enumerate(self.sigmas[:_FINE_SCALES], 1):
            candidates += [Intensity(sigma), BandPass(self.sigmas[:count])]
        candidates.append(BandPass(self.sigmas))
        picked = stratified_sample(labels, _VALIDATION_PIXELS, np.random.default_rng(self.seed))
        chosen = [
            np.isin(np.arange(a.size), at).reshape(a.shape)
            for a, at in zip(labels, picked, strict=True)
        ]
        images = list(map(IntensityScale.of(images).match, images))
        errors = [_held_out_error(features, images, labels, chosen) for features in candidates]
        target = max(_NEGLIGIBLE, min(_CLEARLY * errors[-1], min(errors) / _CLEARLY))
        return next(
            (c for c, error in zip(candidates, errors, strict=True) if error <= target),
            candidates[-1],
        )


def _held_out_error(
    features: Feature, images: list[Image], labels: list[Any], chosen: list[NDArray[np.bool_]]
) -> float:
    """Cross-validate a small forest on the chosen pixels. Give its mean error over the classes."""
    parts = []
    for index, (image, marks, wanted) in enumerate(zip(images, labels, chosen, strict=True)):
        for box, values in feature_blocks(features, image, wanted, keep=True):
            squares = (np.argwhere(wanted[box]) + corner(box)) // _SQUARE
            keys = np.column_stack([marks[box][wanted[box]], np.full(len(squares), index), squares])
            parts.append((values[wanted[box]], keys))
    rows, keys = map(np.concatenate, zip(*parts, strict=True))
    classes, folds = keys[:, 0], np.unique(keys, axis=0, return_inverse=True)[1].ravel() % _FOLDS
    errors = np.zeros(len(rows))
    for unseen in (folds == fold for fold in np.unique(folds)):
        seen = ~unseen
        # A class whose marks all lie in one square can only be tried on those same marks.
        seen |= ~np.isin(classes, classes[seen])
        forest = Forest(n_trees=8).fit(rows[seen], classes[seen])
        own = classes[unseen, None] == forest.classes_
        errors[unseen] = 1 - (forest.predict_proba(rows[unseen]) * own).sum(axis=1)
    return float(np.average(errors, weights=1 / np.bincount(classes)[classes]))


@dataclass
class _LearnedEdges(BasePotential):
    """Edge costs from each class's log odds under a linear classifier."""

    features: FeatureChoice = field(default=_FINE_FEATURES, kw_only=True)
    classifier_: Classifier | None = learned()

    @abstractmethod
    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        """Learn the rest from a few of the training images, once the classifier is fitted."""

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return self.classifier_.n_labels if self.classifier_ else None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn from marks ``0..K−1``; −1 is unmarked."""
        checked, known, n_labels = training_pairs(images, labels)
        linear = Classifier(Committee(n_trees=0), self.features, balanced=True)
        self.classifier_ = linear.fit(checked, known)
        self._learn(checked[:_ENOUGH_IMAGES], known[:_ENOUGH_IMAGES], n_labels)
        return self

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Unless it was trained, give a copy that has learned from the scribbles."""
        if self.classifier_ or hints.scribbles is None:
            return self
        return copy(self).fit([image], [hints.scribbles])

    @property
    def local(self) -> bool:
        return reach_of(self.features) < np.inf

    def _log_odds(self, image: Image) -> NDArray[np.float32]:
        """Give each class's against all others, as ``(K, *shape)``; 0 outside the mask."""
        fitted = needs_fit(self, self.classifier_)

        def compute() -> NDArray[np.float32]:
            shares = np.moveaxis(fitted.probabilities(image), -1, 0)
            odds = np.log((shares + 1e-3) / (1.001 - shares))
            return np.ascontiguousarray(odds if image.mask is None else odds * image.mask)

        # The edge terms of one model learn the same classifier, and so share the answer.
        learnt = [member.weights_[0].tobytes() for member in fitted.classifier_.members_ or ()]
        return cached(image, ("log odds", repr(self.features), *learnt), compute)


@dataclass
class LearnedPotts(_LearnedEdges):
    """Neighbours with different labels cost ``floor + (1 − floor) · exp(−‖Δs‖² / 2σ²)``.

    This is `ContrastPotts` under a metric learned from strokes. ``s`` holds each class's log
    odds under a linear classifier, and ``σ²`` is ``scale²`` times the mean of ``‖Δs‖²`` in the
    training images. So smoothing gives way where the class changes, also along a faint vessel, and
    not at noise or at an edge within a class.

    Parameters
    ----------
    scale, floor : float
        As for `ContrastPotts`.
    features : str, callable, or a sequence of them
        The classifier's, as for `Classifier`.

    Examples
    --------
    >>> image, marks = np.tile(np.repeat([10, 90], 8), (16, 1)), np.full((16, 16), -1)
    >>> marks[:, 2], marks[:, 13] = 0, 1
    >>> potts = LearnedPotts(features="intensity").fit([image], [marks])
    >>> potts.term(Grid((16, 16)), Image(image), 2).strength[1][0, 6:9].round(1)
    array([1. , 0.1, 1. ], dtype=float32)

    References
    ----------
    .. [1] Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region
       segmentation of objects in N-D images", 2001.
    """

    scale: float = 1.2
    floor: float = 0.06
    mean_square_: float = learned(1.0)

    def __post_init__(self) -> None:
        ContrastPotts(self.scale, self.floor)  # It checks both.
        as_features(self.features)

    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        grids = [Grid(image.shape, mask=image.mask) for image in images]
        squares = map(squared_differences, grids, map(self._log_odds, images))
        self.mean_square_ = float(np.mean(list(map(mean_over_edges, grids, squares))))

    def reach(self, image: Image) -> float:
        return reach_of(self.features)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        squares = squared_differences(graph, self._log_odds(needs_image(self, image)))
        potts = ContrastPotts(self.scale, self.floor)
        return potts.of_squares(graph, squares, self.mean_square_)


@dataclass
class RidgeRewards(_LearnedEdges):
    """Neighbours that take the same class earn a reward, if their edge runs along its ridge.

    A linear classifier gives each class's log odds ``s``. The evidence for a ridge in an edge's
    direction is a line operator [1]_: the mean of ``s`` on a line through the pixel, less its mean
    around there. Only the best direction counts, and an edge earns the lesser evidence of its two
    ends. The term is associative [2]_, and one cut solves two labels.

    Each class's weight is learned from its marks, as the product of two shares. Its thinness is the
    evidence that they have beyond the other marks, over the log odds that they have beyond them.
    Its faintness is the share of them that the classifier misses, over 4%. So a compact class
    earns nothing, and neither does one that is plain to see, which would only grow thicker.

    Parameters
    ----------
    length : int
        How many pixels a line runs each way.
    surround : float, optional
        The deviation of the Gaussian that gives the mean around a pixel. All classes then earn
        rewards, those beside a thin class so that it does not grow too thick. Without one, a line
        is compared with the greater of two parallel lines, ``length`` away on either side, as it
        always is for the thinness, and only thin classes earn.
    features : str, callable, or a sequence of them
        The classifier's, as for `Classifier`.

    Attributes
    ----------
    thinness_, faintness_ : (K,) ndarray
        From 0 to 1.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(100, 5, (40, 40))
    >>> marks = np.full((40, 40), -1)
    >>> image[20] += 50
    >>> marks[5], marks[20, 10:30] = 0, 1
    >>> (RidgeRewards().fit([image], [marks]).thinness_ > 0.3).tolist()
    [False, True]

    References
    ----------
    .. [1] E. Ricci and R. Perfetti, "Retinal blood vessel segmentation using line operators and
       support vector classification", 2007.
    .. [2] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks", 2004.
    """

    length: int = 4
    features: FeatureChoice = _FINE_FEATURES
    surround: float | None = field(default=None, kw_only=True)
    thinness_: NDArray[np.float32] = learned()
    faintness_: NDArray[np.float32] | float = learned(1.0)

    def __post_init__(self) -> None:
        check_count(self.length, "length", most=64)
        if self.surround is not None:
            check_number(self.surround, "surround", 0.5, 64)
        as_features(self.features)

    def _learn(self, images: list[Image], labels: list[NDArray[np.int32]], n_labels: int) -> None:
        values, marks = [], []
        for image, array in zip(images, labels, strict=True):
            grid, odds = Grid(image.shape, {1: 2, 2: 8, 3: 18}[image.ndim]), self._log_odds(image)
            evidence = np.array([self._over_flanks(plane, grid).max(axis=0) for plane in odds])
            values.append([evidence[:, array >= 0], odds[:, array >= 0]])
            marks.append(array[array >= 0])
        own = np.concatenate(marks) == np.arange(n_labels)[:, None]
        signs: Any = sum(
            s * w / np.maximum(w.sum(1, keepdims=True), 1) for s, w in [(1, own), (-1, ~own)]
        )
        at_marks = np.concatenate(values, axis=-1)
        ridge, contrast = (at_marks * signs).sum(axis=-1)
        missed = signs.clip(min=0) @ (at_marks[1].argmax(axis=0) != np.concatenate(marks))
        self.faintness_ = np.minimum(missed / _FAINT, 1).astype(np.float32)
        thinness = (ridge / np.maximum(contrast, 1e-6)).clip(0, 1).astype(np.float32)
        self.thinness_ = thinness * (thinness > _COMPACT)

    def reach(self, image: Image) -> float:
        line = (self.length + 1) * max(image.steps)
        return reach_of(self.features) + max(line, TRUNCATE * (self.surround or 0) + line / 2)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        grid, log_odds = needs_grid(self, graph), self._log_odds(image := needs_image(self, image))
        check_enough_labels(self, len(log_odds), n_labels)
        rewards = tuple(np.zeros((*shape, n_labels), np.float32) for shape in grid.block_shapes)
        scales = self.thinness_ * self.faintness_
        if self.surround:
            scales = np.maximum(scales, _BESIDE * scales.max())

        def fill(label: int) -> None:
            if self.surround:
                evidence = self._over_surround(log_odds[label], grid, image, self.surround)
            else:
                evidence = self._over_flanks(log_odds[label], grid)
            evidence *= scales[label] * (evidence == evidence.max(axis=0))
            for block, along, (a, b) in zip(rewards, evidence, grid.ends, strict=False):
                np.minimum(along[a], along[b], out=block[..., label])

        each(fill, np.flatnonzero(scales).tolist())
        return _RewardTerm(rewards)

    def check_fitted_state(self) -> None:
        """Refuse learned values that contradict one another, as a damaged file's may."""
        shapes = {np.shape(self.thinness_), np.shape(self.faintness_) or (self.n_labels,)}
        if self.classifier_ and shapes != {(self.n_labels,)}:
            raise InputError("The classes of its RidgeRewards contradict one another.")

    def _over_surround(
        self, log_odds: NDArray[np.float32], grid: Grid, image: Image, sigma: float
    ) -> NDArray[np.float32]:
        """Give how far each direction's line stands above the mean around, as ``(D, *shape)``."""
        planes = Image(log_odds, spacing=image.spacing, mask=image.mask, full_scale=1.0)
        around = Intensity(sigma)(planes)[..., 0]
        filled = log_odds if image.mask is None else np.where(image.mask, log_odds, around)
        padded = np.pad(filled, self.length, "edge")
        evidence = np.array([self._line_means(padded, along) for along in np.sign(grid.offsets)])
        evidence -= around + np.float32(_LEAST_EVIDENCE)
        return np.maximum(evidence, 0, out=evidence)

    def _over_flanks(self, log_odds: NDArray[np.float32], grid: Grid) -> NDArray[np.float32]:
        """Give how far each direction's line stands above both its flanks, as ``(D, *shape)``."""
        directions, padded = np.sign(grid.offsets), np.pad(log_odds, 2 * self.length, "edge")
        evidence = np.zeros((len(directions), *grid.shape), np.float32)
        for found, along in zip(evidence, directions, strict=True):
            lines = self._line_means(padded, along)
            for across in self.length * directions[directions @ along == 0]:
                flanks = np.maximum(self._shifted(lines, across), self._shifted(lines, -across))
                np.maximum(found, self._shifted(lines, 0 * along) - flanks, out=found)
        return evidence

    def _line_means(self, padded: NDArray[np.float32], along: NDArray[Any]) -> NDArray[np.float32]:
        total = self._shifted(padded, 0 * along).copy()
        for step in range(1, self.length + 1):
            total += self._shifted(padded, step * along) + self._shifted(padded, -step * along)
        return total / np.float32(2 * self.length + 1)

    def _shifted(self, padded: NDArray[np.float32], by: NDArray[Any]) -> NDArray[np.float32]:
        """Move an array, and take a margin of ``length`` off it."""
        return padded[box_of(self.length + by, np.subtract(padded.shape, self.length) + by)]


class _RewardTerm(Term):
    """An edge with label ``k`` at both ends costs ``−rewards[edge, k]``."""

    nonnegative = True

    def __init__(self, rewards: EdgeArrays) -> None:
        self.rewards = rewards

    def check(self, n_labels: int) -> None:
        """The rewards were made for this graph."""

    def weighted(self, weights: NDArray[np.float64]) -> LabelRewards:
        return LabelRewards(self.graph, tuple(np.float32(weights[0]) * r for r in self.rewards))

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return np.array([LabelRewards(self.graph, self.rewards).tally(labels).finite]), True

    def relabelled(self, source: NDArray[np.intp]) -> Self:
        return self.replaced(rewards=tuple(block[..., source] for block in self.rewards))
