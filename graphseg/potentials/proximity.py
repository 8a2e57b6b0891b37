"""Node costs that keep an object near its scribbles, where its looks cannot."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_number
from ..core.image import Image
from ..core.state import learned, with_state
from ..imaging.filters import filled_values, gaussian
from ..imaging.resample import repeat_blocks
from ..network.grid import Grid
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints
from .color_gmm import ColorGMM
from .scribbles import MarkDistances, needs_scribbles


@dataclass
class Proximity(BasePotential):
    """An object's label costs more beyond the halfway line to another class's scribbles.

    With ``d`` the Euclidean distance to a class's marks, the object ``k`` costs::

        min(confusion_k / confusion, 1)² · min((d_k − min_j d_j) / gap_k, 1) · max(d_k / gap_k, 1)

    ``gap_k`` is the median distance from its marks to the others'. ``confusion_k`` is how often
    colour mixtures, fitted to the marks, take the one for the others: from 0 if its looks set it
    apart, to ½ if they say nothing. So an organ cannot leak into a neighbour of the same density,
    and an object with colours of its own is left free. The background, whose marks lie furthest
    out towards the image's border, costs nothing.

    Parameters
    ----------
    confusion : float
        The confusion at which the cost is full.
    blur : float
        Colours are compared under a Gaussian blur of this share of the least gap, so that noise
        does not count as confusion.

    Examples
    --------
    >>> marks = np.array([0, -1, -1, -1, 1, -1, -1, -1, 0])
    >>> flat = Image(np.ones(9))
    >>> term = Proximity().prepare(flat, Hints(2, marks)).term(Grid((9,)), flat, 2)
    >>> term.costs[:5, 1].astype(float).round(3).tolist()
    [1.0, 0.5, 0.0, 0.0, 0.0]
    """

    confusion: float = 0.1
    blur: float = 0.125
    costs_: NDArray[np.float32] | None = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.confusion, "confusion", 1e-6, 1)
        check_number(self.blur, "blur", 0, 1)

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Measure the distances to the scribbles, and how well their colours tell them apart."""
        if (marks := hints.scribbles) is None or hints.n_labels is None:
            return self
        costs = np.zeros((*image.shape, hints.n_labels), np.float32)
        if len(np.unique(marks[marks >= 0])) > 1:
            distances, gaps, background = MarkDistances.of(image, marks)
            nearest = np.min(list(distances.values()), axis=0)
            confusions = _confusions(image, marks, hints, self.blur * min(gaps.values()))
            for label in distances.keys() - {background}:
                distance, gap = distances[label], gaps[label]
                share = np.minimum((distance - nearest) / gap, 1) * np.maximum(distance / gap, 1)
                costs[..., label] = min(confusions[label] / self.confusion, 1) ** 2 * share
        return with_state(self, costs_=costs)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        # The costs of a sketch serve the whole image as they are.
        return NodeTerm(repeat_blocks(needs_scribbles(self, self.costs_), graph.shape))


def _confusions(
    image: Image, marks: NDArray[np.int32], hints: Hints, sigma: float
) -> NDArray[np.float64]:
    """Give for each class the mean of its two error rates, on the marked pixels."""
    planes, marked = np.moveaxis(filled_values(image), -1, 0), marks >= 0
    colors = [gaussian(plane, sigma, image.steps)[marked] for plane in planes]
    points, truth = (
        Image(np.array(colors), channel_axis=0, rgb=image.rgb, full_scale=1.0),
        marks[marked],
    )
    mixtures = ColorGMM().prepare(points, replace(hints, scribbles=truth))
    odds = np.exp(-mixtures.term(Grid(points.shape), points, hints.n_labels or 2).costs)
    posteriors = odds / odds.sum(axis=1, keepdims=True)
    confusions = np.zeros(posteriors.shape[1])
    for label in np.unique(truth):
        own, chances = truth == label, posteriors[:, label]
        confusions[label] = (1 - chances[own].mean() + chances[~own].mean()) / 2
    return confusions
