"""Node costs from an epitome of the training images and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import check_count, check_number
from ...core.image import Image, ImageLike
from ...imaging.normalisation import IntensityScale
from ...network.terms import NodeTerm
from ...network.topology import Topology
from ...potentials.base import needs_image, training_pairs
from ...potentials.trained import needs_fit, with_absent_labels
from .epitome import ImageEpitome
from .epitome_em import check_options, learn_epitome


@dataclass
class Epitome:
    """A label costs ``−log`` of its probability where the pixel's patches fit the epitome.

    At first patches are placed by their values alone. In each later round of a model's refinement
    they are placed by the current labels too. The costs sum to Jensen's bound on the texture cost,
    constant included, so the energy never rises from one round to the next.

    Parameters
    ----------
    size, patch, rounds, n_patches, variance_floor, alpha, seed
        As for `graphseg.features.learn_epitome`.
    temperature : float
        Above 1, each patch of a new image is spread over more places.
    stride : int
        The step between the patches of a new image.

    Attributes
    ----------
    epitome_ : ImageEpitome
        What `fit` learned.
    """

    size: int | None = None
    patch: int | None = None
    rounds: int = 6
    n_patches: int = 20_000
    variance_floor: float = 0.05
    alpha: float = 1.1
    temperature: float = 2.0
    stride: int = 2
    seed: int = 0
    epitome_: ImageEpitome | None = field(default=None, repr=False)
    exposure_: IntensityScale | None = field(default=None, repr=False)
    labels_: NDArray[np.int32] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_options(**self._options())
        check_number(self.temperature, "temperature", 0.01, 1e4)
        check_count(self.stride, "stride")

    def _options(self) -> dict[str, Any]:
        names = "size", "patch", "rounds", "n_patches", "variance_floor", "alpha", "seed"
        return {name: getattr(self, name) for name in names}

    @property
    def n_labels(self) -> int | None:
        """The number of classes, once it is fitted."""
        return self.epitome_.n_labels if self.epitome_ else None

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Self:
        """Learn the epitome from labels ``0..K−1``; −1 is unknown."""
        checked, known, _ = training_pairs(images, labels)
        exposure = IntensityScale.of(checked)
        matched = [exposure.match(image) for image in checked]
        self.epitome_ = learn_epitome(matched, known, **self._options())
        self.exposure_, self.labels_ = exposure, None
        return self

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy that places patches by these labels as well as by their values."""
        learned = labels < needs_fit(self, self.epitome_).n_labels
        return replace(self, labels_=np.where(learned, labels, -1))

    def reach(self, image: Image) -> int:
        """Say how far a pixel's cost looks."""
        return max(needs_fit(self, self.epitome_).patch)

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy for one tile, where the labels of another image mean nothing."""
        return replace(self, labels_=None)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        matched = needs_fit(self, self.exposure_).match(needs_image(self, image))
        costs, constant = needs_fit(self, self.epitome_).label_costs(
            matched, self.labels_, temperature=self.temperature, stride=self.stride
        )
        costs += np.float32(constant / max(graph.n_nodes, 1))
        return NodeTerm(with_absent_labels(self, costs, n_labels))
