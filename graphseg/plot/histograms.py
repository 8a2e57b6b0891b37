"""The histogram of an image, parted into its classes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.display.axes import axes_or_new
from ..core.display.pictures import color_of
from ..methods.robust.potential import Robust

if TYPE_CHECKING:
    from ..model.segmentation import Segmentation

_BINS = 96
_MOST_PIXELS = 500_000


def histogram(segmentation: "Segmentation", ax: Axes | None = None) -> Axes:
    """Draw the histogram of the brightness, and each class's part of it.

    If the model has a `Robust` potential, the values are those that it saw, under even light, and
    each class that it fitted is drawn as a curve.
    """
    ax = axes_or_new(ax)
    image = segmentation.image
    fitted = (p.appearance_ for p in segmentation.potentials.values() if isinstance(p, Robust))
    robust = next(fitted, None)
    every = slice(None, None, 1 + segmentation.network.graph.n_nodes // _MOST_PIXELS)
    seen = image.inside(robust.corrected(image) if robust else image.values)[every]
    labels = image.inside(segmentation.labelling.labels)[every]
    name, factor, origin = "intensity", image.white, robust.space.black.mean() if robust else 0.0
    if robust and robust.space.density:
        name, factor, origin = "optical density", -1 / np.log(10), 0.0
    ax.set(title="histogram", xlabel=name, ylabel="pixels", yticks=[])
    ax.locator_params(axis="x", nbins=5)
    if not labels.size:
        return ax
    values = (seen.mean(axis=1, dtype=float) + origin) * factor
    edges = _edges(values, image.data.dtype.kind != "f" and name == "intensity")
    whole = np.histogram(values, edges)[0]
    ax.stairs(whole, edges, color="0.3", linewidth=0.8)
    fine = np.linspace(edges[0], edges[-1], 4 * _BINS)
    for label in np.unique(labels):
        color = color_of(segmentation.classes[label])
        part = np.histogram(values[labels == label], edges)[0]
        ax.stairs(part, edges, color=color, fill=True, alpha=0.4)
        if robust and label < len(robust.classes.centres):
            density = robust.classes.brightness_density(label, fine / factor - origin)
            ax.plot(fine, density * part.sum() * abs((edges[1] - edges[0]) / factor), color=color)
    # One spike, such as a zero background, would flatten all the rest.
    second, first = np.sort(np.append(whole, 0))[-2:]
    ax.set_ylim(0, 1.15 * (first if second < first / 1000 else min(first, 2 * second)))
    return ax


def _edges(values: NDArray[np.float64], whole_numbers: bool) -> NDArray[Any]:
    """Give bins that leave out the far outliers, and hold equally many whole numbers."""
    low, high = np.quantile(values, [0.0005, 0.9995])
    width = (high - low) / _BINS or 1.0
    if whole_numbers:
        low, width = np.floor(low), np.ceil(width)
    first = low - (0.5 if whole_numbers else width / 2)
    return first + width * np.arange((high - first) // width + 2)
