"""A user's marks: as hard constraints, and what the potentials that read them share."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import cached
from ..core.checks import as_integer_array, check_shape, first_place
from ..core.errors import InputError
from ..core.image import Image, bounding_box
from ..core.parallel import each
from ..imaging.distance import gaps_between
from ..network.costs import zero_outside
from ..network.terms import Constraint
from ..network.topology import Topology
from .base import BasePotential, Hints

State = TypeVar("State")


@dataclass
class Scribbles(BasePotential):
    """Hold each marked pixel at its label. A `Model` adds this whenever it is given scribbles.

    Parameters
    ----------
    marks : array_like of int
        0 where there is no mark, and ``k + 1`` for the network's label ``k``.

    References
    ----------
    .. [1] Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region
       segmentation of objects in N-D images", 2001.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork, infer
    >>> infer(MarkovNetwork(Grid((2,)), 2).add("marks", Scribbles([2, 1]))).labels.tolist()
    [1, 0]
    """

    marks: ArrayLike | None = field(default=None, repr=False)

    scale_free = True
    holds_scribbles = True

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Take the marks that the model was given, if any."""
        marks = np.zeros(image.shape, np.uint8) if hints.scribbles is None else hints.scribbles + 1
        return replace(self, marks=marks)

    def given_scribbles(self) -> ArrayLike | None:
        return self.marks

    @property
    def local(self) -> bool:
        return self.marks is None

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Constraint:
        if self.marks is None:
            raise InputError("Scribbles needs its marks: use P.Scribbles(marks).")
        marks = as_integer_array(self.marks, "The scribbles")
        check_shape(marks, graph.shape, "The array of scribbles", "the graph")
        marks = zero_outside(marks, graph.mask)
        stray = (marks < 0) | (marks > n_labels)
        if stray.any():
            place = first_place(stray)
            raise InputError(
                f"With {n_labels} labels, scribbles run from 1 to {n_labels} and 0 is unmarked, "
                f"but {marks[place]} stands at {place}. gs.Model takes scribbles of any value."
            )
        return Constraint.fixing(marks.astype(np.int32) - 1, n_labels)


class MarkDistances(NamedTuple):
    """How far each pixel lies from each class's marks.

    Attributes
    ----------
    distances : dict of int to ndarray
        For each marked label, the Euclidean distance to its nearest mark.
    gaps : dict of int to float
        For each, the median distance from its marks to the others'.
    background : int
        The label with the greatest product of two things: the share of the image's border that is
        nearest to its marks, and their mean distance from the image's middle.
    """

    distances: dict[int, NDArray[np.float64]]
    gaps: dict[int, float]
    background: int

    @classmethod
    def of(cls, image: Image, marks: NDArray[np.int32]) -> Self:
        """Measure them once in a run. Unmarked pixels are −1, and some pixel must be marked."""
        return cached(image, ("marks", marks.tobytes()), partial(cls._measured, image, marks))

    @classmethod
    def _measured(cls, image: Image, marks: NDArray[np.int32]) -> Self:
        from scipy.ndimage import distance_transform_edt

        gaps = gaps_between(marks, image.steps)
        distances = each(lambda k: distance_transform_edt(marks != k, image.steps), list(gaps))
        border = _border(image)
        nearest = np.argmin([distance[border] for distance in distances], axis=0)
        places = np.argwhere(border)
        middle, sides = places.mean(axis=0), np.ptp(places, axis=0) + 1
        # One stroke in the middle is nearer to most of the border than one along a side is.
        outward = [
            1e-3 + np.linalg.norm((np.argwhere(marks == k) - middle) / sides, axis=1).mean()
            for k in gaps
        ]
        background = list(gaps)[np.argmax(np.bincount(nearest, minlength=len(gaps)) * outward)]
        return cls(dict(zip(gaps, distances, strict=True)), gaps, background)

    def likely_background(self, image: Image, far: float) -> list[NDArray[np.bool_]]:
        """Mark two sets of pixels: those far from all objects' marks, and those on the border.

        The first lie ``far`` gaps away, and nearer to the background's; the second, half as far.
        """
        own, gap = self.distances[self.background], self.gaps[self.background]
        others = [d for label, d in self.distances.items() if label != self.background]
        nearest = np.min(others, axis=0) if others else np.zeros(image.shape)
        inside = True if image.mask is None else image.mask
        remote = inside & (nearest > np.maximum(own, far * gap))
        return [remote, inside & _border(image) & (nearest > far * gap / 2)]


def _border(image: Image) -> NDArray[np.bool_]:
    """Mark the faces of the box around the image's mask."""
    border = np.zeros(image.shape, bool)
    box = border if image.mask is None else border[bounding_box(image.mask)]
    box[...] = True
    if box.size > 1:
        box[tuple(slice(1, -1) if size > 1 else slice(None) for size in box.shape)] = False
    return border


def needs_scribbles(potential: object, state: State | None) -> State:
    """Give what a potential took from the scribbles, or say that it was given none."""
    if state is None:
        raise InputError(
            f"{type(potential).__name__} needs scribbles: pass scribbles= (--scribbles on the "
            "command line), with marks of at least two classes."
        )
    return state
