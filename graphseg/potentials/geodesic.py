"""Node costs from the distance to each class's scribbles (Bai and Sapiro 2007)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_choice, check_number
from ..core.image import Image
from ..core.parallel import each
from ..core.state import learned, with_state
from ..imaging.color import color_planes
from ..imaging.distance import geodesic_distance
from ..imaging.resample import repeat_blocks
from ..network.grid import Grid
from ..network.terms import NodeTerm
from ..network.topology import Topology
from .base import BasePotential, Hints
from .color_gmm import ColorGMM
from .color_histogram import ColorHistogram
from .contrast_potts import mean_over_edges, squared_differences
from .scribbles import needs_scribbles


class _Metric(NamedTuple):
    """What stays the same from round to round: edge lengths are laid out ``(*shape, offsets)``."""

    image: Image
    grid: Grid
    marks: NDArray[np.int32]
    lengths: NDArray[np.float32]


@dataclass
class Geodesic(BasePotential):
    """A label costs its share, from 0 to 1, of a pixel's distances to all classes' scribbles.

    With ``D`` the geodesic distances, class ``k`` costs ``1 − (1 / D_k) / Σ_j (1 / D_j)``.

    A path is long where it crosses a change in the classes' colour probabilities, or in the colour
    itself. So a scribble claims its own object, and not another that only looks the same. The
    colour probabilities follow the labels.

    Parameters
    ----------
    contrast : float
        How much a change of colour counts, beside a change of class probability.
    flat : float
        How much a step counts where nothing changes, beside the mean step.
    components, doubt
        Those of the `ColorGMM` that gives the probabilities.
    colors : {"mixture", "histogram"}
        Whether that gives them, or the quicker `ColorHistogram` with its defaults.

    References
    ----------
    .. [1] X. Bai and G. Sapiro, "A geodesic framework for fast interactive image and video
       segmentation and matting", 2007.

    Examples
    --------
    >>> image, marks = Image([1, 1, 1, 1, 1, 9, 9]), np.array([0, -1, -1, -1, -1, -1, 1])
    >>> term = Geodesic().prepare(image, Hints(2, marks)).term(Grid((7,)), image, 2)
    >>> term.costs.argmin(axis=1).tolist()
    [0, 0, 0, 0, 0, 1, 1]
    """

    contrast: float = 2.0
    flat: float = 0.03
    components: int = 5
    doubt: float = 0.04
    colors: str = "mixture"
    metric_: _Metric | None = learned()
    colors_: ColorGMM | ColorHistogram | None = learned()

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.contrast, "contrast", least=0)
        check_number(self.flat, "flat", least=0)
        ColorGMM(self.components, doubt=self.doubt)  # It checks both.
        check_choice(self.colors, "colors", ("mixture", "histogram"))

    def prepare(self, image: Image, hints: Hints) -> Self:
        """Take the scribbles, and learn their colours."""
        if hints.scribbles is None:
            return self
        grid = Grid(image.shape, 8 if image.ndim == 2 else None, image.spacing, image.mask)
        lengths = self.contrast * _changes(grid, color_planes(image))
        for block, ((first, _), length) in enumerate(
            zip(grid.ends, grid.edge_lengths, strict=True)
        ):
            exists = grid.edge_mask(block)
            steps = np.full(grid.shape, np.inf, np.float32)
            steps[first] = np.where(True if exists is None else exists, self.flat * length, np.inf)
            lengths[..., block] += steps
        metric = _Metric(image, grid, hints.scribbles, lengths)
        mixtures = ColorGMM(self.components, doubt=self.doubt)
        colors = mixtures if self.colors == "mixture" else ColorHistogram()
        return with_state(self, metric_=metric, colors_=colors.prepare(image, hints))

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        """Give a copy whose colour probabilities fit the labels."""
        metric, colors = self._prepared()
        if image is not metric.image:
            return self  # The distances of a sketch serve the whole image as they are.
        return with_state(self, colors_=colors.update(metric.image, labels))

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> NodeTerm:
        (own_image, grid, marks, lengths), colors = self._prepared()
        costs = np.moveaxis(colors.term(grid, own_image, n_labels).costs, -1, 0)
        odds = np.exp(-np.minimum(costs, 30), order="C")
        lengths = lengths + _changes(grid, odds / odds.sum(axis=0))
        distances = each(
            lambda label: geodesic_distance(marks == label, lengths, grid.offsets), range(n_labels)
        )
        # A class that no path reaches, across a gap in the mask, is simply very far.
        far = np.clip(distances, 1e-9, 1e12)
        return NodeTerm(repeat_blocks(np.moveaxis(_shares(far), 0, -1), graph.shape))

    def _prepared(self) -> tuple[_Metric, ColorGMM | ColorHistogram]:
        return needs_scribbles(self, self.metric_), needs_scribbles(self, self.colors_)


def _shares(distances: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give one less each class's share of nearness: for two classes, its share of the distance."""
    nearness = 1 / distances
    return 1 - nearness / nearness.sum(axis=0)


def _changes(grid: Grid, planes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give the squared change of ``(C, *shape)`` planes along each edge, over its mean."""
    squares = squared_differences(grid, _smoothed(planes))
    scale = 1 / mean_over_edges(grid, squares)
    changes = np.zeros((*grid.shape, len(squares)), np.float32)
    for block, (first, _) in enumerate(grid.ends):
        changes[..., block][first] = squares[block] * scale
    return changes


def _smoothed(planes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Blur by about a pixel, so that grain does not add up along a path."""
    planes = planes.copy()
    for axis in range(1, planes.ndim):
        rows = np.moveaxis(planes, axis, 0)
        rows[1:-1] = 0.25 * (rows[:-2] + rows[2:]) + 0.5 * rows[1:-1]
    return planes
