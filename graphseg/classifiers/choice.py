"""Choose a classifier by name or object, and read probabilities from any kind."""

from copy import deepcopy
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_choice
from ..core.errors import InputError
from .base import ArrayClassifier
from .committee import Committee
from .forest import Forest
from .perceptron import Logistic, NeuralNetwork
from .svm import SVM

NAMES: dict[str, type[ArrayClassifier]] = {
    "forest": Forest,
    "network": NeuralNetwork,
    "logistic": Logistic,
    "svm": SVM,
    "committee": Committee,
}


def new_classifier(choice: Any, seed: int = 0) -> Any:
    """Give the classifier of a name or a table, or a copy of one of ours or of scikit-learn's."""
    if isinstance(choice, str):
        choice = {"type": choice}
    if isinstance(choice, dict):
        options = {"seed": seed, **choice}
        check_choice(name := options.pop("type", ""), "classifier", NAMES)
        for option in options:
            check_choice(option, "setting", [f.name for f in fields(NAMES[name]) if f.init])
        return NAMES[name](**options)
    predicts = hasattr(choice, "predict_proba") or hasattr(choice, "predict")
    if isinstance(choice, type) or not (hasattr(choice, "fit") and predicts):
        raise InputError(
            f"A classifier is one of {', '.join(NAMES)}, or an object with fit and predict, such "
            f"as one of scikit-learn's; not {choice!r}."
        )
    if not hasattr(choice, "get_params"):
        return deepcopy(choice)
    from sklearn.base import clone

    unseeded = [
        name
        for name, value in choice.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(choice).set_params(**dict.fromkeys(unseeded, seed))


def enough_samples(classifier: Any) -> int:
    """Give the number of samples beyond which a classifier gains little."""
    return classifier.enough_samples if isinstance(classifier, ArrayClassifier) else 10_000


def probabilities_of(classifier: Any, samples: NDArray[np.float32]) -> NDArray[np.floating]:
    """Give a column for each of ``classes_``: probabilities, a softmax of scores, or a vote."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(samples)
    pairwise = getattr(classifier, "decision_function_shape", None) == "ovo"
    if pairwise or not hasattr(classifier, "decision_function"):
        return (classifier.predict(samples)[:, None] == classifier.classes_).astype(np.float32)
    scores = classifier.decision_function(samples)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
