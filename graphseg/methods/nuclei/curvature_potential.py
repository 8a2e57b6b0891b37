"""Smoothing that gives way at the necks between touching objects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...core.checks import as_mask, check_number
from ...core.image import Image
from ...imaging.binary import otsu_foreground
from ...imaging.filters import gaussian
from ...network.terms import EdgeTerm
from ...network.topology import Topology
from ...potentials.base import BasePotential, needs_grid, needs_image
from .necks import neck_cuts


@dataclass
class Curvature(BasePotential):
    """`Potts`, but cheap to cut across a concave neck.

    Parameters
    ----------
    radius : float, optional
        The scale at which necks are found, as for `concave_points`.
    floor : float
        The share of the cost that a neck keeps, from 0 to 1.
    foreground : array_like of bool, optional
        The objects whose necks count. By default Otsu's threshold finds them in the image; without
        an image, they are the grid's mask.
    """

    radius: float | None = None
    floor: float = 0.05
    foreground: ArrayLike | None = None

    scale_free = True

    def __post_init__(self) -> None:
        check_number(self.floor, "floor", 0, 1)
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 500)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        grid = needs_grid(self, graph)
        inside = as_mask(self.foreground, grid.shape, "the grid")
        if inside is None and image is None:
            inside = grid.mask
        if inside is None:
            inside = otsu_foreground(needs_image(self, image))
        objects = Image(inside, spacing=grid.spacing, mask=grid.mask)
        neck = np.minimum(1.5 * gaussian(neck_cuts(objects, self.radius), 0.7, objects.steps), 1)
        kept = 1 - np.float32(1 - self.floor) * neck
        ends = zip(grid.boundary_weights, grid.ends, strict=True)
        return EdgeTerm(strength=tuple(w * np.maximum(kept[a], kept[b]) for w, (a, b) in ends))
