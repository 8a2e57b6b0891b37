"""Keep the objects that the user marked, and not others that look like them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..network.topology import Topology
from .labelling import Labelling
from .step import BaseStep


@dataclass
class KeepMarked(BaseStep):
    """Give each connected component that holds no scribble the label around it.

    The background, which is the class with most of the image's border, keeps all of its
    components: it may show through a gap in an object.
    """

    local = False

    def apply(self, labelling: Labelling) -> Labelling:
        if labelling.scribbles is None:
            return labelling
        labels = labelling.labels.copy()
        n_labels = len(labelling.classes)
        components = _unmarked_components(
            labels, labelling.scribbles, _background(labels, n_labels)
        )
        while _absorb(labels, components, labelling.network.graph, n_labels):
            pass
        return replace(labelling, labels=labels)


def _background(labels: NDArray[np.int32], n_labels: int) -> int:
    long_axes = [axis for axis, size in enumerate(labels.shape) if size > 1] or [0]
    border = np.concatenate([labels.take([0, -1], axis).ravel() for axis in long_axes])
    votes = border if (border >= 0).any() else labels.ravel()
    return int(np.bincount(votes + 1, minlength=n_labels + 1)[1:].argmax())


def _unmarked_components(
    labels: NDArray[np.int32], marks: NDArray[np.int32], background: int
) -> NDArray[np.int32]:
    """Number from 1 the connected components without a mark, those of the background excepted."""
    from skimage.measure import label

    components = label(np.where(labels == background, -1, labels), background=-1)
    unmarked = np.arange(components.max() + 1, dtype=np.int32)
    unmarked[components[marks >= 0]] = 0
    return unmarked[components]


def _absorb(
    labels: NDArray[np.int32], components: NDArray[np.int32], graph: Topology, n_labels: int
) -> bool:
    """Give components the commonest label of the kept pixels beside them. Tell if any had one."""
    loose = components > 0
    kept = ~loose & (labels >= 0)
    votes = np.zeros((components.max() + 1, n_labels), np.int64)
    for ends in graph.ends:
        for inner, outer in (ends, ends[::-1]):
            touching = loose[inner] & kept[outer]
            np.add.at(votes, (components[inner][touching], labels[outer][touching]), 1)
    if not votes.any():
        return False
    absorbed = np.any(votes, axis=1)[components]
    labels[absorbed] = votes.argmax(axis=1)[components[absorbed]]
    components[absorbed] = 0
    return True
