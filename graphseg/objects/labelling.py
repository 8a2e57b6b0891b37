"""What passes from inference through a model's object steps."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from ..core.labels import overlaps
from ..network.network import MarkovNetwork


@dataclass(frozen=True, eq=False)
class Labelling:
    """An image with its labels so far. A step gives back a copy, by `dataclasses.replace`.

    Attributes
    ----------
    labels : ndarray of int32
        The network's labels, ``0..K−1``, and −1 outside the mask.
    classes : ndarray
        The value that the user sees for each of the K labels.
    network : MarkovNetwork
        The network that was solved last.
    potentials : mapping
        The potentials by name, as they were prepared and refined for this image.
    scribbles : ndarray of int32, or None
        The marked label at each pixel, −1 where there is none.
    instances : ndarray of int32, or None
        Objects numbered from 1, and 0 for the background, once a step has found them.
    notes : tuple of str
        Lines for the summary.
    """

    image: Image
    labels: NDArray[np.int32]
    _: KW_ONLY
    classes: NDArray[Any]
    network: MarkovNetwork
    potentials: Mapping[str, Any] = field(default_factory=dict)
    scribbles: NDArray[np.int32] | None = None
    instances: NDArray[np.int32] | None = None
    notes: tuple[str, ...] = ()


@runtime_checkable
class ObjectStep(Protocol):
    """A step that a model takes after inference."""

    def apply(self, labelling: Labelling) -> Labelling:
        """Give the labelling with other labels, or with instances."""
        ...


def with_instances(labelling: Labelling, instances: NDArray[np.int32] | None) -> Labelling:
    """Record objects, if there are any. Each takes its commonest label, and the rest the first.

    Scribbles keep their own labels.
    """
    labels = np.minimum(labelling.labels, 0)
    if instances is None:
        return replace(labelling, labels=labels, instances=np.zeros(labels.shape, np.int32))
    if labelling.scribbles is not None:
        instances = instances * (labelling.scribbles != 0)
    voters = (instances > 0) & (labelling.labels > 0)
    votes = overlaps(instances[voters], labelling.labels[voters]).largest()
    kinds = np.ones(instances.max() + 1, np.int32)
    kinds[0], kinds[votes.first] = 0, votes.second
    labels += kinds[instances]
    if labelling.scribbles is not None:
        labels = np.where(labelling.scribbles > 0, labelling.scribbles, labels)
    return replace(labelling, labels=labels, instances=instances)
