"""Smaller networks with the same energies: cropped to the mask, or with nodes merged."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UnsupportedNetworkError
from .flat import FlatNetwork
from .grid import Grid
from .tally import sum_by_bin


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
    if 2 * mask.size > grid.mask.size or grid.extra_edges is not None:
        return whole
    inner = Grid(mask.shape, None, grid.spacing, mask, offsets=grid.offsets)
    pairs, others = flat.pairs.cropped(inner, box), (g.cropped(inner, box) for g in flat.others)
    cropped = FlatNetwork(inner, flat.costs[box].copy(), pairs, flat.offset, tuple(others))
    return Crop(cropped, box, grid.shape)


def merge_nodes(flat: FlatNetwork, groups: NDArray[np.integer]) -> FlatNetwork:
    """Give a network on a `Graph` with a node for each group.

    ``groups`` numbers each node's group from 0, and is −1 outside the mask. A group's costs are
    the sum of its nodes' and of the edges within it, so it may be left with no allowed label.
    """
    if not flat.n_labels:
        raise UnsupportedNetworkError("The nodes of a partition cannot be merged.")
    if flat.others:
        raise UnsupportedNetworkError(f"Nodes cannot be merged under {flat.others[0].description}.")
    graph, pairs = flat.graph, flat.pairs
    n_groups = int(groups.max(initial=-1)) + 1
    costs = sum_by_bin(graph.pack(flat.costs), graph.pack(groups), n_groups)
    shared, labels = pairs.as_shared(), np.arange(flat.n_labels)[None]
    crossing, values = [], []
    for (a, b), block in zip(graph.pairs(groups), pairs.blocks, strict=True):
        block = np.broadcast_to(block, a.shape) if block.ndim == 0 else block
        border = (a != b) & (a >= 0) & (b >= 0)
        crossing.append(np.column_stack([a[border], b[border]]))
        values.append(block[border])
        if shared is None or shared.table.diagonal().any():
            within = (a == b) & (a >= 0)
            costs += sum_by_bin(pairs.lookup(block[within], labels, labels), a[within], n_groups)
    merged = pairs.merged(np.concatenate(crossing), np.concatenate(values), n_groups)
    return FlatNetwork(merged.graph, costs, merged, flat.offset)
