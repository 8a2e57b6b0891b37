"""Settings that are estimated once for a batch, so that its images can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ..core.image import Image
from ..network.terms import Term
from ..network.topology import Topology
from ..potentials.adapter import Wrapper
from ..potentials.base import Report


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `Model.calibrated` fixed.

    Attributes
    ----------
    classes : ndarray
    potentials : dict
        Those that are shared, by name. The others are prepared for each image.
    objects : list
        The object steps, with their sizes fixed.
    like : Image
        One pixel, with the sample's kind of data, spacing and scale.
    """

    classes: NDArray[Any]
    potentials: dict[str, Any]
    objects: list[Any]
    like: Image

    def holds_for(self, image: Image) -> bool:
        """Tell whether an image is of the sample's kind."""
        return kind_of(image) == kind_of(self.like)

    def scaled(self, image: Image) -> Image:
        """Give an image on the sample's scale."""
        return replace(image, full_scale=self.like.white, whole=self.like.typical_values)


def kind_of(image: Image) -> tuple[Any, ...]:
    """Give what images must have in common for one calibration to hold for them."""
    spacing = tuple(f"{step:.3g}" for step in image.spacing or ())
    return image.ndim, image.n_channels, image.rgb, image.data.dtype.name, spacing


@dataclass(eq=False)
class Fixed(Wrapper):
    """A potential that is neither prepared nor updated again."""

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        return self.inner.term(graph, image, n_labels)

    def report(self, image: Image) -> Report:
        return self.inner.report(image)

    def reach(self, image: Image) -> float:
        return self.inner.reach(image)

    def strides(self, image: Image) -> Sequence[int]:
        return self.inner.strides(image)
