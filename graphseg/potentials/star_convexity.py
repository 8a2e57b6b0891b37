"""A shape prior from scribbles: all of an object can be seen from its marks."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_count, check_number, check_shape
from ..core.errors import InputError
from ..core.image import Image
from ..imaging.color import color_planes
from ..imaging.distance import geodesic_distance
from ..network.costs import zero_outside
from ..network.grid import Grid
from ..network.star import StarTerm
from ..network.topology import Topology
from .base import BasePotential, Hints, needs_grid, needs_image
from .contrast_potts import mean_over_edges, squared_differences

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly between 0 and 1.


@dataclass
class StarConvexity(BasePotential):
    """If a pixel belongs to the object, so does its shortest path to the object's scribbles.

    That rules out holes and stray islands. With straight paths it is the star shape prior [1]_.
    Geodesic paths bend round the image's edges, and so allow shapes that are not stars [2]_: a step
    of length ``d`` across a colour difference ``Δ`` counts ``√(d² + contrast² · Δ² / mean Δ²)``.

    Parameters
    ----------
    label : int
        The object's label in the network, from 0: 1 is the class of the second lowest scribble.
    contrast : float
        How much a change of colour lengthens a path. At 0, paths are straight.
    marks : array_like of int, optional
        0 where there is no mark, and ``k + 1`` for label ``k``. A `Model` gives its scribbles.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[9, 0], [0, 1], [3, 0], [0, 5], [2, 0]], strength=0)
    >>> net = net.add("star", StarConvexity(contrast=0, marks=[2, 0, 0, 0, 0]))
    >>> gs.infer(net).labels.tolist()
    [1, 1, 1, 0, 0]

    References
    ----------
    .. [1] O. Veksler, "Star shape prior for graph-cut image segmentation", ECCV, 2008.
    .. [2] V. Gulshan, C. Rother, A. Criminisi, A. Blake and A. Zisserman, "Geodesic star convexity
       for interactive image segmentation", CVPR, 2010.
    """

    label: int = 1
    contrast: float = 3.0
    marks: ArrayLike | None = field(default=None, repr=False)

    scale_free = True

    def __post_init__(self) -> None:
        check_count(self.label, "label", least=0)
        check_number(self.contrast, "contrast", least=0)

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Take the marks that the model was given, if any."""
        return self if hints.scribbles is None else replace(self, marks=hints.scribbles + 1)

    def given_scribbles(self) -> ArrayLike | None:
        return self.marks

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> StarTerm:
        grid = needs_grid(self, graph)
        check_count(self.label, "The star's label", least=0, most=n_labels - 1)
        if self.marks is None:
            raise InputError(
                "StarConvexity needs scribbles: pass scribbles= to the model (--scribbles on the "
                "command line), or use P.StarConvexity(marks=marks)."
            )
        marks = as_integer_array(self.marks, "The scribbles")
        check_shape(marks, grid.shape, "The array of scribbles", "the graph")
        centres = zero_outside(marks, grid.mask) == self.label + 1
        if not centres.any():
            raise InputError(
                f"StarConvexity needs a mark of its object, label {self.label}, but no scribble "
                f"has the value {self.label + 1}. Mark the object, or set label=."
            )
        if self.contrast:
            parents = self._geodesic_parents(grid, centres, needs_image(self, image))
        else:
            parents = _straight_parents(centres, grid.spacing)
        parents[centres] = -1
        return StarTerm(parents, self.label)

    def _geodesic_parents(
        self, graph: Grid, centres: NDArray[np.bool_], image: Image
    ) -> NDArray[np.intp]:
        grid = Grid(graph.shape, 8 if graph.ndim == 2 else None, graph.spacing, graph.mask)
        squares = squared_differences(grid, color_planes(image))
        rate = self.contrast**2 / mean_over_edges(grid, squares)
        lengths = np.full((*grid.shape, len(squares)), np.inf, np.float32)
        for block, ((first, _), step) in enumerate(zip(grid.ends, grid.edge_lengths, strict=True)):
            exists, length = grid.edge_mask(block), np.sqrt(step**2 + rate * squares[block])
            lengths[..., block][first] = (
                length if exists is None else np.where(exists, length, np.inf)
            )
        distance = geodesic_distance(centres, lengths, grid.offsets)
        numbers = np.arange(centres.size).reshape(grid.shape)
        parents, shortest = np.full(grid.shape, -1), np.full(grid.shape, np.inf, np.float32)
        for block, (first, second) in enumerate(grid.ends):
            for here, there in (first, second), (second, first):
                through = distance[there] + lengths[..., block][first]
                better = (through < shortest[here]) & (distance[there] < distance[here])
                np.copyto(shortest[here], through, where=better)
                np.copyto(parents[here], numbers[there], where=better)
        return parents


def _straight_parents(centres: NDArray[np.bool_], spacing: tuple[float, ...]) -> NDArray[np.intp]:
    """Give each pixel's neighbour towards the nearest centre, on rays that stay nearly straight.

    A ray steps along each axis in proportion to what it has left to go there. All rays choose by
    the same low-discrepancy sequence, so two that meet go on together.
    """
    from scipy.ndimage import distance_transform_edt

    places = np.indices(centres.shape, np.int32)
    ahead = distance_transform_edt(~centres, spacing, False, return_indices=True) - places
    reach = np.abs(ahead).cumsum(axis=0)
    axes = (reach > reach[-1] * (reach[-1] * _GOLDEN % 1)).argmax(axis=0)
    for axis, place in enumerate(places):
        place += np.sign(ahead[axis]) * (axes == axis)
    return np.asarray(np.ravel_multi_index(tuple(places), centres.shape))
