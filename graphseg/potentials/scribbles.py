"""A user's marks, as hard constraints."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.checks import as_integer_array, check_shape, first_place
from ..core.errors import InputError
from ..core.image import Image
from ..network.costs import zero_outside
from ..network.terms import Constraint
from ..network.topology import Topology
from .base import BasePotential, Hints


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
