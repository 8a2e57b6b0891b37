"""Smoothing that gives way at the image's own edges (Boykov and Jolly 2001)."""

from dataclasses import dataclass
from operator import getitem
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_number, check_positive
from ..core.image import Image
from ..core.parallel import each
from ..core.state import learned, with_state
from ..imaging.color import color_planes
from ..imaging.distance import gaps_between
from ..imaging.filters import TRUNCATE, gaussian
from ..imaging.seams import panels
from ..network.grid import Grid
from ..network.terms import EdgeTerm
from ..network.topology import EdgeArrays, Topology
from .base import BasePotential, Hints, needs_image

# However even a class, or close the marks: the least shares of the mean square and of the strength.
_SMOOTHEST, _WEAKEST = 0.01, 0.1
# The deviation of the window in which contrast adapts, in pixels.
_NEARBY = 2.5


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
    gap : float, optional
        Lets scribbles set the contrast and the strength. The mean of ``d²`` is then drawn halfway,
        geometrically, to that along the marks of the smoothest class, so that air and bone do not
        hide an organ's edge. And where a class's marks lie a median of under ``gap`` pixels from
        the others', or twice that in a volume, the cost falls in proportion, so that a small
        object is not smoothed away.
    adapt : float
        The share, from 0 to 1, of the mean of ``d²`` that is taken within a few pixels of the edge,
        and not over the image. A boundary then gains less from running through coarse texture.
    seams : bool
        Do not smooth across the seams of a montage: straight discontinuities right across the
        image. An image that is too large to be its own sample for tiles is not searched for them.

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
    gap: float | None = None
    adapt: float = 0.0
    seams: bool = False
    panels_: tuple[NDArray[np.intp], ...] | None = learned()
    contrast_: float = learned(1.0)
    strength_: float = learned(1.0)
    mean_square_: float | None = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_positive(self.scale, "scale")
        check_number(self.floor, "floor", 0, 1)
        check_number(self.adapt, "adapt", 0, 1)
        if self.gap is not None:
            check_positive(self.gap, "gap")

    def prepare(self, image: Image, hints: Hints) -> Self:
        """With a ``gap``, give a copy that has taken its contrast and strength from the marks."""
        if self.gap is None or (marks := hints.scribbles) is None or marks.max() < 0:
            return self
        grid = Grid(image.shape, mask=image.mask)
        squares = squared_differences(grid, color_planes(image))
        smoothest = _means_along(marks, grid, squares).min(initial=np.inf)
        share = np.clip(smoothest / mean_over_edges(grid, squares), _SMOOTHEST, 1)
        # A ball's surface is curved in one direction more than a disc's outline.
        enough = self.gap * max(sum(size > 1 for size in image.shape) - 1, 1)
        strength = np.clip(min(gaps_between(marks, image.steps).values()) / enough, _WEAKEST, 1)
        return with_state(self, contrast_=float(share**0.5), strength_=float(strength))

    def frozen(self, graph: Topology, image: Image) -> Self:
        """Give a copy that keeps this image's contrast, so that all tiles of a volume agree."""
        squares = squared_differences(graph, color_planes(image))
        found = panels(image) if self.seams else None
        return with_state(self, mean_square_=mean_over_edges(graph, squares), panels_=found)

    stationary = True

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        """Give a copy with one tile's part of the seams, if they were found in the whole image."""
        if self.panels_ is None:
            return self
        if tuple(map(len, self.panels_)) != shape:
            return with_state(self, seams=False)
        return with_state(self, panels_=tuple(map(getitem, self.panels_, region)))

    def shared(self) -> Self:
        return with_state(self, panels_=None)

    def reach(self, image: Image) -> float:
        return TRUNCATE * _NEARBY + 2 * max(image.steps) if self.adapt else 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        squares = squared_differences(graph, color_planes(image := needs_image(self, image)))
        mean_square = self.contrast_ * (self.mean_square_ or mean_over_edges(graph, squares))
        term = self.of_squares(graph, squares, mean_square)
        if self.seams:
            for numbers in np.ix_(*(self.panels_ or panels(image))):
                spread = np.broadcast_to(numbers, image.shape)
                for strength, (a, b) in zip(term.strength, graph.ends, strict=True):
                    strength *= spread[a] == spread[b] if numbers.any() else 1
        return term

    def of_squares(self, graph: Topology, squares: EdgeArrays, mean_square: float) -> EdgeTerm:
        """Make the term from each edge's ``d²``, and the mean that they are measured against."""

        def strength(block: int) -> NDArray[np.floating]:
            usual = mean_square
            if self.adapt:
                nearby = _local_mean(squares[block], graph.edge_mask(block))
                usual = max(1 - self.adapt, 1e-3) * mean_square + self.adapt * nearby
            rate = -0.5 / self.scale**2 / usual
            likeness = np.exp(np.maximum(squares[block] * rate, -30))
            geometry = (self.strength_ * graph.boundary_weights[block]).astype(np.float32)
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


def _local_mean(values: NDArray[np.float32], inside: NDArray[np.bool_] | None) -> Any:
    if inside is None:
        return gaussian(values, _NEARBY)
    return gaussian(values * inside, _NEARBY) / np.maximum(gaussian(inside, _NEARBY), 1e-6)


def _means_along(marks: NDArray[np.int32], grid: Grid, values: EdgeArrays) -> NDArray[np.float64]:
    """Give for each marked label the mean of the values on the edges that touch its marks."""
    sums, counts = np.zeros((2, marks.max() + 1))
    for block, ends in enumerate(grid.ends):
        inside = grid.edge_mask(block)
        for labels in (marks[end] for end in ends):
            touching = labels >= 0 if inside is None else (labels >= 0) & inside
            sums += np.bincount(labels[touching], values[block][touching], len(sums))
            counts += np.bincount(labels[touching], minlength=len(sums))
    return sums[counts > 0] / counts[counts > 0]


def mean_over_edges(graph: Topology, values: EdgeArrays) -> float:
    """Give the mean of values on the edges inside the mask; 1 if that would be zero."""
    total = 0.0
    for block, array in enumerate(values):
        inside = graph.edge_mask(block)
        total += float((array if inside is None else array[inside]).sum())
    return total / graph.n_edges if total > 1e-30 else 1.0
