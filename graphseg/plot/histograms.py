"""The histogram of an image, parted into its classes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.display.axes import axes_or_new
from ..core.display.pictures import color_of
from ..model.segmentation import Segmentation
from ..potentials.adapter import as_potential
from ..potentials.base import Intensities

_BINS = 96
_MOST_PIXELS = 500_000


def histogram(segmentation: Segmentation, ax: Axes | None = None) -> Axes:
    """Draw the histogram of the brightness, and each class's part of it.

    If a potential models the brightness, as `Robust` does, the values are those that it saw, and
    each class that it fitted is drawn as a curve.
    """
    ax = axes_or_new(ax)
    image = segmentation.image
    models = (as_potential(p).intensities(image) for p in segmentation.potentials.values())
    seen = next(filter(None, models), None) or Intensities(image.values.mean(axis=-1) * image.white)
    every = slice(None, None, 1 + segmentation.network.graph.n_nodes // _MOST_PIXELS)
    labels = image.inside(segmentation.labelling.labels)[every]
    ax.set(title="histogram", xlabel=seen.name, ylabel="pixels", yticks=[])
    ax.locator_params(axis="x", nbins=5)
    if not labels.size:
        return ax
    values = image.inside(seen.values)[every].astype(float)
    edges = _edges(values, image.data.dtype.kind != "f" and seen.name == "intensity")
    whole = np.histogram(values, edges)[0]
    ax.stairs(whole, edges, color="0.3", linewidth=0.8)
    fine = np.linspace(edges[0], edges[-1], 4 * _BINS)
    for label in np.unique(labels):
        color = color_of(segmentation.classes[label])
        part = np.histogram(values[labels == label], edges)[0]
        ax.stairs(part, edges, color=color, fill=True, alpha=0.4)
        if label < len(seen.densities) and (density := seen.densities[label]):
            pixels = part.sum() * (edges[1] - edges[0])
            ax.plot(fine, pixels * density(fine), color=color)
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
