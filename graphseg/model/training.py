"""Fit a model's potentials and weights to labelled images."""

import logging
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import caching
from ..core.errors import InputError
from ..core.limits import MAX_LABELS
from ..core.progress import track
from ..imaging.normalisation import IntensityScale
from ..learning.base import Learner
from ..learning.objective import LearningCurve
from ..learning.safeguard import learn_weights
from ..network.feature_terms import EdgeFeatureTerm
from ..objects.step import as_step
from ..potentials.adapter import as_potential
from .held_out import held_out_networks
from .training_set import TrainingSet, ignored_values, labelled_images

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True, eq=False)
class Fitted:
    """What `Model.fit` learned: the sorted class values, and fitted copies of the model's parts."""

    classes: NDArray[Any]
    potentials: dict[str, Any]
    weights: dict[str, Any]
    objects: list[Any]
    label_kind: str = "classes"
    ignore: tuple[int, ...] = ()
    curve: LearningCurve | None = None
    scale: IntensityScale | None = None

    def model_like(self, model: "Model") -> "Model":
        """Give a copy of a model that answers with these parts."""
        twin = copy(model)
        twin.fitted_ = self
        return twin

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
            and self.weights.keys() <= self.potentials.keys()
        ):
            raise InputError("Its classes, potentials and weights contradict one another.")


@caching()
def fit(
    model: "Model",
    images: Any,
    labels: Any,
    *,
    label_kind: str = "classes",
    ignore: ArrayLike | None = None,
    **options: Any,
) -> Fitted:
    """Fit copies of the model's parts, and learn its weights. The options are `Model.fit`'s."""
    _check_learner(model)
    ignored = ignored_values(ignore)
    data = TrainingSet.of(labelled_images(images, labels, ignored, **options), label_kind)
    potentials, steps = deepcopy(({**model.nodes, **model.edges}, list(model.objects)))
    parts, scale = list(map(as_potential, potentials.values())), None
    if not all(part.scale_free for part in parts):
        scale = IntensityScale.of(data.images)
        data = replace(data, images=[scale.match(image) for image in data.images])
    for part in track(parts, "Fitting"):
        data.teach(part)
    fitted = Fitted(data.classes, potentials, dict(model.weights), steps, label_kind, ignored)
    fitted = replace(fitted, scale=scale)
    if model.learner is not None:
        fitted = _learn_weights(model, fitted, data)
    for index, step in enumerate(steps):
        if data.instances:
            so_far = replace(fitted, objects=steps[:index]).model_like(model)
            labellings = (so_far.run(image).labelling for image in track(data.images, "Objects"))
            as_step(step).fit_objects(labellings, data.instances)
    return fitted


def _check_learner(model: "Model") -> None:
    if model.learner is None:
        for name, potential in model.nodes.items():
            if as_potential(potential).needs_weights and name not in model.weights:
                raise InputError(
                    f"The term {name!r} tells labels apart by its weights alone. Give the model "
                    "a learner, such as learner=gs.MaxMargin(), or give it those weights."
                )
    elif isinstance(model.learner, type) or not isinstance(model.learner, Learner):
        raise InputError(
            f"A learner is an object with fit(networks, labels), such as gs.MaxMargin(); not "
            f"{model.learner!r}."
        )


def _learn_weights(model: "Model", fitted: Fitted, data: TrainingSet) -> Fitted:
    examples = list(held_out_networks(model, fitted, data))
    if not examples:
        logging.getLogger("graphseg").warning(
            "Too few pixels are labelled to hold any out, so the weights stay as they were."
        )
        return fitted
    networks, labels = map(list, zip(*examples, strict=True))
    found, curve = learn_weights(cast(Learner, model.learner), networks, labels)
    learned = networks[0].with_weights(found)
    shown = np.isin(range(len(data.classes)), np.concatenate([np.unique(a) for a in labels]))
    weights = {}
    for name, values in learned.term_weights.items():
        if isinstance(learned.terms[name], EdgeFeatureTerm):
            # A class that could not be held out smooths as the others do, and is not left bare.
            by_label = values.reshape(len(shown), -1)
            by_label[~shown] = by_label[shown].mean(axis=0)
        if values.size and name in fitted.potentials:
            weights[name] = values if values.size > 1 else float(values[0])
    return replace(fitted, weights=weights, curve=curve)


def score(
    model: "Model", images: Any, labels: Any, *, ignore: ArrayLike | None = None, **options: Any
) -> float:
    """Give the share of labelled pixels that a model gets right. See `Model.score`."""
    fitted = model.fitted_
    ignored = fitted.ignore if ignore is None and fitted else ignored_values(ignore)
    kind = fitted.label_kind if fitted else model.label_kind
    right = total = 0
    for pair in track(labelled_images(images, labels, ignored, **options), "Scoring"):
        found = model.run(pair.image)
        if kind == "instances":
            agree = (found.labels > found.classes[0]) == (pair.values > 0)
        else:
            agree = found.labels == pair.values
        right += int(np.count_nonzero(agree & pair.known))
        total += int(np.count_nonzero(pair.known))
    return right / total
