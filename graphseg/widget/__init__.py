"""Paint marks in a notebook, and watch the labels follow."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from ..core.errors import require
from ..core.image import ImageLike, as_image
from ..model.loading import load_model
from ..model.model import Model
from .painting import Painting

if TYPE_CHECKING:
    from .painter import Painter


def paint(
    image: ImageLike,
    model: Model | str | PathLike[str] = "lookalikes",
    *,
    names: Mapping[int, str] | None = None,
    scribbles: ImageLike | None = None,
    **options: Any,
) -> "Painter":
    """Make a notebook widget in which to paint marks on an image, or on a volume's slices.

    Parameters
    ----------
    image : Image or array_like
        What to segment.
    model : Model, name or path, optional
        A copy of it is trained on the marks after each stroke. A model that is trained already
        stays as it is, and the marks correct its labels.
    names : mapping of int to str, optional
        The value and name of each class to paint; by default 1 and 2. The widget can add more.
    scribbles : array_like of int, optional
        Marks to start from; 0 is unmarked.
    **options
        ``mask``, ``spacing`` and ``channel_axis``, as for `Model.run`.
    """
    require("anywidget", "widget", "Painting in a notebook")
    from .painter import Painter

    model = model if isinstance(model, Model) else load_model(model)
    return Painter(Painting(as_image(image, **options), model, names, scribbles))
