"""Node costs that keep an object near its scribbles, where its looks cannot."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_number
from ..core.errors import InputError
from ..core.image import Image
from ..core.parallel import each
from ..core.state import learned, with_state
from ..imaging.distance import gaps_between
from ..imaging.filters import filled_values, gaussian
from ..imaging.resample import repeat_blocks
from ..network.grid import Grid
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints
from .color_gmm import ColorGMM


@dataclass
class Proximity(BasePotential):
    """An object's label costs more beyond the halfway line to another class's scribbles.

    With ``d`` the Euclidean distance to a class's marks, the object ``k`` costs::

        min(confusion_k / confusion, 1)² · min((d_k − min_j d_j) / gap_k, 1) · max(d_k / gap_k, 1)

    ``gap_k`` is the median distance from its marks to the others'. ``confusion_k`` is how often
    colour mixtures, fitted to the marks, take the one for the others: from 0 if its looks set it
    apart, to ½ if they say nothing. So an organ cannot leak into a neighbour of the same density,
    and an object with colours of its own is left free. The background, whose marks are nearest to
    most of the image's border, costs nothing.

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
        from scipy.ndimage import distance_transform_edt

        if (marks := hints.scribbles) is None or hints.n_labels is None:
            return self
        costs = np.zeros((*image.shape, hints.n_labels), np.float32)
        labels = np.unique(marks[marks >= 0])
        if len(labels) > 1:
            distances = np.array(
                each(lambda k: distance_transform_edt(marks != k, image.steps), labels)
            )
            beyond, gaps = distances - distances.min(axis=0), gaps_between(marks, image.steps)
            confusions = _confusions(image, marks, hints, self.blur * min(gaps.values()))
            confusions[labels[_nearest_to_border(distances)]] = 0
            for label, excess, distance in zip(labels, beyond, distances, strict=True):
                share = np.minimum(excess / gaps[label], 1) * np.maximum(distance / gaps[label], 1)
                costs[..., label] = min(confusions[label] / self.confusion, 1) ** 2 * share
        return with_state(self, costs_=costs)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        if self.costs_ is None:
            raise InputError(
                "Proximity needs scribbles: pass scribbles= (--scribbles on the command line), "
                "with marks of at least two classes."
            )
        # The costs of a sketch serve the whole image as they are.
        return NodeTerm(repeat_blocks(self.costs_, graph.shape))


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


def _nearest_to_border(distances: NDArray[np.float64]) -> int:
    """Give the number of the ``(K, *shape)`` distance that is least on most of the border."""
    axes = [axis for axis in range(1, distances.ndim) if distances.shape[axis] > 1]
    faces = (distances.take([0, -1], axis).argmin(axis=0).ravel() for axis in axes)
    return int(np.bincount(np.concatenate(list(faces))).argmax())
