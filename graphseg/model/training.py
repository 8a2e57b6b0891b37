"""Fit a model's potentials to labelled images, and learn its weights on held-out pixels."""

import logging
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ..core.cache import caching
from ..core.errors import InputError
from ..core.image import Image
from ..core.limits import MAX_LABELS
from ..core.progress import track
from ..imaging.normalisation import IntensityScale, winsorised
from ..learning.base import Learner
from ..learning.examples import Labelled
from ..learning.objective import LearningCurve
from ..learning.safeguard import learn_weights
from ..network.terms import Constraint, Term
from ..network.topology import Topology
from ..objects.step import as_step
from ..potentials.adapter import Wrapper, as_potential
from ..potentials.base import Hints
from .geometry import Geometry
from .running import Pipeline
from .training_set import Fold, LabelledImage, TrainingSet, make_folds

# Further images are left out of the learning of weights once this many pixels are in it.
_ENOUGH_PIXELS = 2**21


@dataclass(frozen=True, eq=False)
class Fitted:
    """What `Model.fit` learned.

    Attributes
    ----------
    classes : ndarray
        The sorted class values.
    potentials, objects
        Fitted copies of the model's parts.
    scale, geometry
        Those of the training images. There is no scale if no potential depends on one.
    masks_padding : bool
        False if padding was labelled in training, and so belongs to a class.
    """

    classes: NDArray[Any]
    potentials: dict[str, Any]
    weights: dict[str, Any]
    objects: list[Any]
    label_kind: str = "classes"
    ignore: tuple[int, ...] = ()
    curve: LearningCurve | None = None
    scale: IntensityScale | None = None
    geometry: Geometry | None = None
    masks_padding: bool = False

    def into(self, pipeline: Pipeline) -> Pipeline:
        """Give a pipeline that answers with these parts."""
        return replace(
            pipeline,
            potentials={name: as_potential(part) for name, part in self.potentials.items()},
            weights=self.weights,
            steps=list(map(as_step, self.objects)),
            classes=self.classes,
            scale=self.scale,
            geometry=self.geometry,
            find_padding=pipeline.find_padding and self.masks_padding,
        )

    def check_fitted_state(self) -> None:
        """Refuse parts of the wrong kind, as a damaged file's may be."""
        for potential in self.potentials.values():
            as_potential(potential, "Each of its potentials")
        for step in self.objects:
            as_step(step)
        if not (
            self.classes.ndim == 1
            and 0 < len(self.classes) <= MAX_LABELS
            and (self.classes[1:] > self.classes[:-1]).all()
            and isinstance(self.scale, IntensityScale | None)
            and isinstance(self.geometry, Geometry | None)
            and self.weights.keys() <= self.potentials.keys()
        ):
            raise InputError("Its classes, potentials and weights contradict one another.")


@caching()
def fit(given: Pipeline, fitted: Fitted, learner: Any, data: TrainingSet) -> Fitted:
    """Train in place the copies of a pipeline's parts that ``fitted`` holds. Learn the weights."""
    _check_learner(given, learner)
    unpadded = data.without_padding() if given.find_padding and given.cleans else None
    data = unpadded or data
    if given.cleans:
        data = replace(data, images=list(map(winsorised, data.images)))
    if not all(potential.scale_free for potential in given.potentials.values()):
        scale = IntensityScale.of(data.images)
        data = replace(data, images=list(map(scale.match, data.images)))
        fitted = replace(fitted, scale=scale)
    _teach(fitted.into(given), list(given.potentials), data, "Fitting")
    if learner is not None:
        fitted = _learn_weights(given, fitted, learner, data)
    trained = fitted.into(given)
    for index, step in enumerate(trained.steps if data.instances else ()):
        so_far = replace(trained, steps=trained.steps[:index])
        labellings = (so_far.run(image).labelling for image in track(data.images, "Objects"))
        step.fit_objects(labellings, data.instances or [])
    return replace(fitted, masks_padding=unpadded is not None)


def _teach(pipeline: Pipeline, names: list[str], data: TrainingSet, description: str) -> None:
    for name in track(names, description):
        spatial = pipeline.depends_on_geometry(name)
        data.in_geometry(pipeline.geometry if spatial else None).teach(pipeline.potentials[name])


def _check_learner(given: Pipeline, learner: Any) -> None:
    if learner is None:
        for name, potential in given.potentials.items():
            if potential.needs_weights and name not in given.weights:
                raise InputError(
                    f"The term {name!r} tells labels apart by its weights alone. Give the model "
                    "a learner, such as learner=gs.MaxMargin(), or give it those weights."
                )
    elif isinstance(learner, type) or not isinstance(learner, Learner):
        raise InputError(
            f"A learner is an object with fit(networks, labels), such as gs.MaxMargin(); not "
            f"{learner!r}."
        )


def _learn_weights(given: Pipeline, fitted: Fitted, learner: Any, data: TrainingSet) -> Fitted:
    examples = list(_held_out_networks(given, fitted.into(given), data))
    if not examples:
        logging.getLogger("graphseg").warning(
            "Too few pixels are labelled to hold any out, so the weights stay as they were."
        )
        return fitted
    networks, labels = map(list, zip(*examples, strict=True))
    found, curve = learn_weights(cast(Learner, learner), networks, labels)
    learned = networks[0].with_weights(found)
    shown = np.isin(range(len(data.classes)), np.concatenate([np.unique(a) for a in labels]))
    weights = {}
    for name, values in learned.term_weights.items():
        if learned.terms[name].nonnegative and learned.terms[name].label_weights is not None:
            # A class that could not be held out smooths as the others do, and is not left bare.
            by_label = values.reshape(len(shown), -1)
            by_label[~shown] = by_label[shown].mean(axis=0)
        if values.size and name in fitted.potentials:
            weights[name] = values if values.size > 1 else float(values[0])
    return replace(fitted, weights=weights, curve=curve)


def score(pipeline: Pipeline, pairs: list[LabelledImage], kind: str) -> float:
    """Give the share of labelled pixels that a pipeline gets right. See `Model.score`."""
    right = total = 0
    for pair in track(pairs, "Scoring"):
        found = pipeline.run(pair.image)
        if kind == "instances":
            agree = (found.labels > found.classes[0]) == (pair.values > 0)
        else:
            agree = found.labels == pair.values
        right += int(np.count_nonzero(agree & pair.known))
        total += int(np.count_nonzero(pair.known))
    return right / total


def _held_out_networks(given: Pipeline, trained: Pipeline, data: TrainingSet) -> Iterator[Labelled]:
    """Give training networks, each made by potentials that were fitted without its labels."""
    refitted = {name: p for name, p in given.potentials.items() if p.learns and p.overfits}
    everything = Fold(data, data, np.ones(len(data.classes), bool))
    folds = make_folds(data) if refitted else [everything]
    for fold in track(folds, "Holding out"):
        stand_in = replace(trained, potentials={**trained.potentials, **deepcopy(refitted)})
        _teach(stand_in, list(refitted), fold.seen, "Refitting")
        narrow = () if fold.present.all() else refitted
        for index in _enough_images(fold.held_out, _ENOUGH_PIXELS // len(folds), given.seed):
            own, image, marks = stand_in.for_image(fold.held_out.images[index], None)
            widened = {name: _Widened(own.potentials[name], fold.present) for name in narrow}
            own = replace(own, potentials={**own.potentials, **widened})
            network = own.prepared(own.normalised(image)[0], marks).network()
            for name, potential in given.potentials.items():
                term = network.terms[name]
                term.nonnegative |= potential.nonnegative and term.is_unary and term.n_weights == 1
            if not fold.present.all():
                allowed = np.broadcast_to(fold.present, (*image.shape, len(fold.present)))
                network = network.with_term("classes seen", Constraint(allowed))
            yield Labelled(network, fold.held_out.labels[index])


def _enough_images(data: TrainingSet, pixels: int, seed: int) -> list[int]:
    """Choose images at random until they have this many pixels, and every class."""
    present = data.counts > 0
    chosen: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(present)).tolist():
        if pixels > 0 or (present[index] & ~present[chosen].any(axis=0)).any():
            chosen.append(index)
            pixels -= data.labels[index].size
    return sorted(chosen)


@dataclass(eq=False)
class _Widened(Wrapper):
    """A potential that knows only the ``present`` classes, in a network that has them all."""

    present: NDArray[np.bool_]

    def prepare(self, image: Image, hints: Hints) -> Self:
        narrow = replace(hints, n_labels=int(self.present.sum()), scribbles=None)
        return self._around(self.inner.prepare(image, narrow))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        known = int(self.present.sum())
        term = self.inner.term(graph, image, known)
        # An absent class borrows another's costs, which do not matter: the fold forbids it.
        source = np.maximum(np.cumsum(self.present) - 1, 0)
        return term.bind(graph, known).relabelled(source)
