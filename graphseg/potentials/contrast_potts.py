"""Smoothing that gives way at the image's own edges (Boykov and Jolly 2001)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_number, check_positive
from ..core.image import Image
from ..core.parallel import each
from ..core.state import learned, with_state
from ..imaging.color import color_planes
from ..network.terms import EdgeTerm
from ..network.topology import EdgeArrays, Topology
from .base import BasePotential, needs_image


@dataclass
class ContrastPotts(BasePotential):
    """Neighbours with different labels cost ``floor + (1 − floor) · exp(−d² / 2σ²)``.

    ``d`` is the difference of their colours, and ``σ²`` is ``scale²`` times the mean of ``d²``
    over the image, so the cost does not depend on the image's contrast.

    Parameters
    ----------
    scale : float
        Lower values let fainter edges attract the boundary.
    floor : float
        The share of the cost that even the sharpest edge keeps, from 0 to 1.

    References
    ----------
    .. [1] Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region
       segmentation of objects in N-D images", 2001.

    Examples
    --------
    >>> from graphseg import Grid
    >>> term = ContrastPotts(scale=0.3, floor=0.25).term(Grid((4,)), Image([1, 1, 9, 9]), 2)
    >>> [round(float(strength), 2) for strength in term.strength[0]]
    [1.0, 0.25, 1.0]
    """

    scale: float = 1.0
    floor: float = 0.05
    mean_square_: float | None = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_positive(self.scale, "scale")
        check_number(self.floor, "floor", 0, 1)

    def frozen(self, graph: Topology, image: Image) -> Self:
        """Give a copy that keeps this image's contrast, so that all tiles of a volume agree."""
        squares = squared_differences(graph, color_planes(image))
        return with_state(self, mean_square_=mean_over_edges(graph, squares))

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        squares = squared_differences(graph, color_planes(needs_image(self, image)))
        rate = -0.5 / (self.scale**2 * (self.mean_square_ or mean_over_edges(graph, squares)))

        def strength(block: int) -> NDArray[np.floating]:
            likeness = np.exp(np.maximum(squares[block] * rate, -30))
            geometry = graph.boundary_weights[block].astype(np.float32)
            return geometry * (self.floor + (1 - self.floor) * likeness)

        return EdgeTerm(strength=tuple(each(strength, range(len(squares)))))


def squared_differences(graph: Topology, planes: NDArray[np.float32]) -> EdgeArrays:
    """Give the squared distance between the ``(C, *shape)`` values at the ends of each edge."""

    def of_block(block: int) -> NDArray[np.float32]:
        first, second = graph.ends[block]
        total = np.zeros(graph.block_shapes[block], np.float32)
        for plane in planes:
            step = plane[first] - plane[second]
            total += np.square(step, out=step)
        return total

    return tuple(each(of_block, range(len(graph.ends))))


def mean_over_edges(graph: Topology, values: EdgeArrays) -> float:
    """Give the mean of values on the edges inside the mask; 1 if that would be zero."""
    total = 0.0
    for block, array in enumerate(values):
        inside = graph.edge_mask(block)
        total += float((array if inside is None else array[inside]).sum())
    return total / graph.n_edges if total > 1e-30 else 1.0
