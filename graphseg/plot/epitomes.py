"""Pictures of an epitome: its mean, its variance and its classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from ..core.display.axes import show_plane
from ..core.display.pictures import label_colors
from ..core.errors import InputError
from ..core.image import Image
from ..methods.texture.epitome import ImageEpitome


def epitome(
    learned: ImageEpitome, axes: Sequence[Axes] | None = None, *, classes: ArrayLike | None = None
) -> list[Axes]:
    """Draw an epitome's mean, variance and classes, if it has any. A volume shows all its slices.

    Parameters
    ----------
    learned : ImageEpitome
        From `graphseg.features.learn_epitome`, or a fitted `Epitome` potential's ``epitome_``.
    axes : sequence of Axes, optional
        One for each picture.
    classes : array_like of int, optional
        The value of each label, so that it has the colour that it has in other plots; by default
        ``1..K``. Colours are mixed by the classes' probabilities.
    """
    if not isinstance(learned, ImageEpitome):
        raise InputError(f"Give an epitome, such as a fitted potential's epitome_, not {learned}.")
    pictures = {
        "mean": Image(learned.mean, channel_axis=-1, full_scale=1.0).to_rgb(),
        "variance": learned.variance.mean(axis=-1, keepdims=True),
    }
    if learned.n_labels:
        values = np.arange(1, learned.n_labels + 1) if classes is None else classes
        pictures["classes"] = (learned.classes @ (label_colors(values) / 255)).clip(0, 1)
    if axes is None:
        from matplotlib import pyplot

        size = (3.4 * len(pictures), 3.4)
        axes = pyplot.subplots(1, len(pictures), figsize=size, layout="constrained")[1]
    if len(axes) != len(pictures):
        raise InputError(f"This epitome needs {len(pictures)} axes, for: {', '.join(pictures)}.")
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        drawn = show_plane(ax, _flat(picture), cmap="magma")
        ax.set_title(title)
        if title == "variance":
            ax.figure.colorbar(drawn, ax=ax, shrink=0.8)
    return list(axes)


def _flat(picture: NDArray[Any]) -> NDArray[Any]:
    """Lay a signal out as a strip, and a volume's slices in rows."""
    if picture.ndim == 2:
        return np.repeat(picture[None], max(1, len(picture) // 8), axis=0)
    if picture.ndim == 3:
        return picture
    columns = max(n for n in range(1, int(len(picture) ** 0.5) + 1) if len(picture) % n == 0)
    return np.vstack([np.hstack(row) for row in picture.reshape(columns, -1, *picture.shape[1:])])
