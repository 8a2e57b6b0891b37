"""An image with the labels and scribbles that lie on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.checks import as_integer_array, check_number, check_shape
from ..core.display.pictures import TINT, with_labels, with_marks
from ..core.display.planes import Plane
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..inference.result import Result
from ..model.segmentation import Segmentation


@dataclass(frozen=True, eq=False)
class Layers:
    """What an overlay is made of. ``alpha`` is how strongly the labels tint the image."""

    image: Image
    labels: NDArray[Any] | None = None
    scribbles: NDArray[Any] | None = None
    alpha: float = TINT

    @classmethod
    def of(
        cls,
        image: Any,
        labels: Any = None,
        scribbles: Any = None,
        alpha: float | None = None,
        spacing: Sequence[float] | None = None,
        channel_axis: int | None = None,
    ) -> Self:
        """Check what a user gave. A `Segmentation` may stand for the labels, or for both."""
        if isinstance(image, Segmentation):
            image, labels = image.image, image if labels is None else labels
        if alpha is None:
            objects = isinstance(labels, Segmentation) and labels.instances is not None
            alpha = 0.0 if objects else TINT
        check_number(alpha, "alpha", 0, 1)
        labels = None if labels is None else labels_in(labels)
        shape = None if labels is None else labels.shape
        image = as_image(image, channel_axis=channel_axis, spacing=spacing, shape=shape)
        if scribbles is not None:
            scribbles = as_integer_array(scribbles, "The scribbles")
            check_shape(scribbles, image.shape, "The array of scribbles", "the image")
        return cls(image, labels, scribbles, alpha)

    def plane(self, at: int | None = None, axis: int = 0, dots: int | None = None) -> Plane:
        """Give a plane through the image; the arguments are those of `Plane.through`."""
        return Plane.through(self.image.shape, self.image.spacing, at, axis, dots)

    def picture(self, plane: Plane) -> NDArray[Any]:
        """Lay the labels and then the scribbles over the image."""
        picture = self.image.to_rgb(plane)
        if self.labels is not None:
            picture = with_labels(picture, plane.cut(self.labels), self.alpha)
        return picture if self.scribbles is None else with_marks(picture, plane.cut(self.scribbles))


def labels_in(source: Any) -> NDArray[Any]:
    """Give a `Segmentation`'s prediction, a `Result`'s labels, or an array of labels itself."""
    if isinstance(source, Axes):
        raise InputError("The labels go before the axes. Without labels, name the axes: ax=ax.")
    if isinstance(source, Segmentation):
        return source.prediction
    return as_integer_array(source.labels if isinstance(source, Result) else source, "The labels")


def spacing_in(source: Any, spacing: Sequence[float] | None) -> Sequence[float] | None:
    """Give the spacing that was asked for, or that of a `Segmentation`, `Result` or `Image`."""
    owner = source.image if isinstance(source, Segmentation) else source
    return owner.spacing if spacing is None and isinstance(owner, Image | Result) else spacing
