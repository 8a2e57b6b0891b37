"""A grid's network, cut down to the box that holds its mask."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .flat import FlatNetwork
from .grid import Grid


class Crop(NamedTuple):
    """The same energy on the ``box`` of a network of this ``shape``."""

    flat: FlatNetwork
    box: tuple[slice, ...]
    shape: tuple[int, ...]

    def uncropped(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """Give labels of the box in the whole shape, with −1 around them."""
        if labels.shape == self.shape:
            return labels
        whole = np.full(self.shape, -1, np.int32)
        whole[self.box] = labels
        return whole


def crop_to_mask(flat: FlatNetwork) -> Crop:
    """Crop a network if that drops most of it, and so is worth a copy of the costs."""
    grid, whole = flat.graph, Crop(flat, (), flat.graph.shape)
    if not isinstance(grid, Grid) or grid.mask is None or not grid.mask.any():
        return whole
    axes = range(grid.ndim)
    used = (np.flatnonzero(grid.mask.any(tuple(set(axes) - {axis}))) for axis in axes)
    box = tuple(slice(int(places[0]), int(places[-1]) + 1) for places in used)
    mask = grid.mask[box]
    if 2 * mask.size > grid.mask.size:
        return whole
    inner = Grid(mask.shape, grid.connectivity, grid.spacing, mask)
    pairs, others = flat.pairs.cropped(inner, box), (g.cropped(inner, box) for g in flat.others)
    cropped = FlatNetwork(inner, flat.costs[box].copy(), pairs, flat.offset, tuple(others))
    return Crop(cropped, box, grid.shape)
