"""What a learner is given: networks with their true labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.counts import count_labels
from ..core.errors import InputError
from ..network.evidence import as_labels
from ..network.network import MarkovNetwork


class Labelled(NamedTuple):
    """A network with its labels: −1 where they are unknown, and outside its mask."""

    network: MarkovNetwork
    labels: NDArray[np.int32]


def checked_data(networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]) -> list[Labelled]:
    """Check what a learner's ``fit`` was given."""
    if isinstance(networks, MarkovNetwork):
        networks, labels = [networks], [labels]  # type: ignore[list-item]
    networks, labels = list(networks), list(labels)
    if len(networks) != len(labels) or not networks:
        raise InputError(
            f"A learner takes one or more networks and the labels of each, but was given "
            f"{len(networks)} networks and {len(labels)} arrays of labels."
        )
    data = []
    for network, array in zip(networks, labels, strict=True):
        if not isinstance(network, MarkovNetwork):
            raise InputError(
                f"A learner takes networks, not {type(network).__name__}. To learn from images, "
                "use gs.Model(..., learner=...).fit(images, labels)."
            )
        if _layout(network) != _layout(networks[0]):
            raise InputError(
                f"All networks must have the same labels and weights, but one has "
                f"{_layout(networks[0])} and another has {_layout(network)}."
            )
        known = as_labels(array, network.graph, network.n_labels, "true labels", partial=True)
        data.append(Labelled(network, known))
    if not any((item.labels >= 0).any() for item in data):
        raise InputError("Every label is -1, which means unlabelled. Label at least one node.")
    return data


def _layout(network: MarkovNetwork) -> str:
    terms = (f"{name!r} ({t.n_weights})" for name, t in network.terms.items() if t.n_weights)
    return f"{network.n_labels} labels and the terms {', '.join(terms)}"


def class_weights(
    truths: Sequence[NDArray[np.int32]], n_labels: int, balanced: bool
) -> NDArray[Any]:
    """Give what a node of each class counts: 1, or if ``balanced`` less in a larger class."""
    if not balanced:
        return np.ones(n_labels)
    counts = count_labels(truths, n_labels).sum(axis=0)
    return np.sum(counts) / np.count_nonzero(counts) / np.maximum(counts, 1)
