"""Heavy-tailed node costs for classes that are found in the image itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_count
from ...core.errors import InputError
from ...core.image import Image, ImageLike, as_image
from ...core.parallel import one_blas_thread
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, Hints, Report, needs_image
from ...potentials.trained import check_enough_labels
from .appearance import Appearance
from .region_growing import grow
from .sample import Sample

_MOST_CLASSES = 256


@dataclass
class Robust(BasePotential):
    """A label costs ``−log`` of its probability among Student's t-distributions.

    The classes come from the image, with no labels: their number too, unless the model or the
    network sets it. They are ordered from dark to bright, and follow the labels in refinement. RGB
    images without much black in them, such as stained sections, are modelled in optical density.

    Parameters
    ----------
    bias : bool
        Whether to estimate uneven light, or an MRI's bias field, and divide it out.
    grow : bool
        Whether a `Model` starts its engine from `regions`. Local engines such as ICM gain by it.
    """

    bias: bool = True
    grow: bool = False
    appearance_: Appearance | None = field(default=None, repr=False)
    n_labels_: int | None = field(default=None, repr=False)
    seed_: int = field(default=0, repr=False)

    finds_n_labels = True
    array_names = ("bias",)

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is prepared for an image."""
        return self.n_labels_

    def fit(self, images: object, labels: object) -> Self:
        """Refuse, since the classes that it finds would not be those of the labels."""
        raise InputError(
            "Robust finds its classes in each image, and learns nothing from labels. Segment with "
            "it as it is, or train 'mixture' or 'texture'."
        )

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Give a copy that has found this image's classes and light."""
        if hints.n_labels is not None:
            check_count(hints.n_labels, "The number of classes of Robust", most=_MOST_CLASSES)
        if image.mask is not None and not image.mask.any():
            return replace(self, appearance_=None, n_labels_=hints.n_labels or 1)
        with one_blas_thread():
            sample = Sample.of(image, hints.seed)
            found = Appearance.of(sample, hints.n_labels, rgb=image.rgb, bias=self.bias)
        n_labels = hints.n_labels or len(found.classes.centres)
        return replace(self, appearance_=found, n_labels_=n_labels, seed_=hints.seed)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy whose classes and light are refitted to the current labels."""
        if self.n_labels_ is None:
            return self.prepare(image, Hints(int(labels.max(initial=0)) + 1)).update(image, labels)
        if self.appearance_ is None:
            return self
        with one_blas_thread():
            refitted = self.appearance_.following(Sample.of(image, self.seed_), labels)
        return replace(self, appearance_=refitted)

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        image = needs_image(self, image)
        if self.n_labels_ is None:
            return self.prepare(image, Hints(n_labels)).term(graph, image, n_labels)
        check_enough_labels(self, self.n_labels_, n_labels)
        if self.appearance_ is None:
            return NodeTerm(np.zeros((*image.shape, n_labels), np.float32))
        with one_blas_thread():
            return NodeTerm(self.appearance_.costs(image, n_labels))

    def regions(self, image: ImageLike) -> NDArray[np.int32]:
        """Label an image by region growing from the classes: an ``init`` for any engine."""
        image = as_image(image)
        found = self.appearance_ or self.prepare(image, Hints()).appearance_
        if found is None:
            return np.full(image.shape, -1, np.int32)
        return grow(found.classes.distances(found.corrected(image)), image.mask)

    def start(self, image: Image) -> NDArray[np.int32] | None:
        """Give `regions` if ``grow`` is set."""
        return self.regions(image) if self.grow else None

    def within(self, region: Sequence[slice], shape: Sequence[int]) -> Self:
        """Give a copy for one tile of the image that it was prepared for."""
        found = self.appearance_
        if found is None:
            return self
        return replace(self, appearance_=replace(found, light=found.light.within(region, shape)))

    def report(self, image: Image) -> Report:
        """Say what was found, and give the light as the array ``"bias"``."""
        found = self.appearance_
        if found is None:
            return Report(arrays={"bias": np.ones(image.shape, np.float32)})
        light = found.light.on_grid(image.shape)
        notes = ["Colours are compared in optical density."] if found.space.density else []
        least, most = image.inside(light).min(initial=1), image.inside(light).max(initial=1)
        if most - least > 0.1:
            notes.append(f"Uneven light, from {least:.2f} to {most:.2f}, was divided out.")
        return Report(notes, {"bias": light})
