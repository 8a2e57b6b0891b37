"""The published robust segmentation, as node costs."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ...imaging.statistics import Estimate
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image
from ...potentials.trained import check_enough_labels
from .modes import estimate_classes
from .region_growing import grow_regions


@dataclass
class GrownRegions(BasePotential):
    """A label costs 0 where region growing from the histogram's modes gives it, and 1 elsewhere.

    Alone in a model, it is the method of Martínez Pérez (1996). `Robust` is the better choice for
    real work.
    """

    classes_: list[Estimate] = field(default_factory=list, repr=False)

    finds_n_labels = True

    @property
    def n_labels(self) -> int:
        """The number of classes that were found."""
        return max(1, len(self.classes_))

    def fit(self, images: object, labels: object) -> Self:
        """Refuse, since the classes that it finds would not be those of the labels."""
        raise InputError(
            "GrownRegions finds its classes in each image, and learns nothing from labels. "
            "Segment with it as it is, or train 'mixture' or 'texture'."
        )

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has found this image's classes."""
        return replace(self, classes_=estimate_classes(image, hints.n_labels))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        image = needs_image(self, image)
        classes = self.classes_ or estimate_classes(image, n_labels)
        check_enough_labels(self, len(classes), n_labels)
        labels = grow_regions(image, classes)
        return NodeTerm((labels[..., None] != np.arange(n_labels)).astype(np.float32))

    def report(self, image: Image) -> Report:
        """Give each class's location and scale."""
        lines = (f"{location:.4g} ± {scale:.3g}" for location, scale in self.classes_)
        return Report([f"Class {n} was grown from {line}." for n, line in enumerate(lines, 1)])
