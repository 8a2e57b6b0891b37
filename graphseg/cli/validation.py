"""The held-out score that ``graphseg train`` prints, beside that of the model before training."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import checkerboard
from ..core.errors import InputError
from ..core.image import Image
from ..metrics import class_scores, instance_scores
from ..model.model import Model
from ..model.segmentation import Segmentation

# One image in so many is held out; of a lone image, one block in so many.
_EVERY = 4


def held_out_scores(
    untrained: Model, trained: Model, images: Sequence[Image], labels: Sequence[NDArray[Any]]
) -> dict[str, Any] | None:
    """Train again without some labels, and score on those. Give ``None`` if too few are left."""
    assert trained.fitted_
    ignore, kind = trained.fitted_.ignore, trained.fitted_.label_kind
    if len(images) > 1:
        held: list[Any] = [np.bool_(i % _EVERY == 1) for i in range(len(images))]
        where = f"{sum(held)} of the {len(images)} images"
    else:
        folds = checkerboard(images[0].shape, [n / _EVERY for n in images[0].shape], _EVERY)
        held, where = [folds == 1], "a quarter of the image"
    shown = [i for i, part in enumerate(held) if not part.all()]
    hidden = [
        np.ma.masked_array(labels[i], np.broadcast_to(held[i], labels[i].shape)) for i in shown
    ]
    tests = []
    for image, values, part in zip(images, labels, held, strict=True):
        counted = part & ~np.isin(values, ignore) & (True if image.mask is None else image.mask)
        if counted.any():
            tests.append((image, _objects(values) if kind == "instances" else values, counted))
    # Any model is right about a single class.
    if len({value for _, truth, at in tests for value in np.unique(truth[at])}) < 2:
        return None
    try:
        model = copy(untrained).fit(
            [images[i] for i in shown], hidden, ignore=ignore, label_kind=kind
        )
    except InputError:
        return None
    after = [model.run(image) for image, *_ in tests]
    as_objects = kind == "instances" and after[0].instances is not None
    baseline, before = _run_untrained(untrained, trained, [image for image, *_ in tests])
    labelled = [[f.prediction if as_objects else f.labels for f in run] for run in (after, before)]
    return {
        "measure": "F1" if as_objects else "mean IoU",
        "on": where,
        "trained": _score(labelled[0], tests, kind, as_objects, match=False),
        "untrained": _score(
            labelled[1] or [0 * a for a in labelled[0]],
            tests,
            kind,
            as_objects,
            match=untrained.fitted_ is None,
        ),
        "baseline": baseline,
    }


def _objects(labels: NDArray[Any]) -> NDArray[Any]:
    from scipy.ndimage import label

    return label(labels)[0] if len(np.unique(labels)) == 2 else labels


def _run_untrained(
    untrained: Model, trained: Model, images: list[Image]
) -> tuple[str, list[Segmentation]]:
    """Run the model as it was, and name it. For one that cannot run so, one class stands in."""
    model = copy(untrained)
    if model.fitted_ is None and not model.objects and model.learner is None:
        model.set_params(n_classes=len(trained.classes_))
    try:
        return "untrained", [model.run(image) for image in images]
    except InputError:
        return "for one class everywhere", []


def _score(
    predictions: list[NDArray[Any]], tests: list[Any], kind: str, as_objects: bool, match: bool
) -> float:
    pairs = [
        (found[at], truth[at]) for found, (_, truth, at) in zip(predictions, tests, strict=True)
    ]
    if as_objects:
        return float(np.mean([instance_scores(*pair).f1 for pair in pairs]))
    if kind == "instances":
        pairs = [(found, truth > 0) for found, truth in pairs]
    found, truth = map(np.concatenate, zip(*pairs, strict=True))
    scores = class_scores(found, truth, match=match or not np.isin(found, truth).any())
    return float(np.mean([scores.iou[value] for value in np.unique(truth).astype(int).tolist()]))
