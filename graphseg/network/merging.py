"""Merge groups of nodes that are to take one label, and keep the energy of every such labelling."""

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UnsupportedNetworkError
from .bins import sum_by_bin
from .flat import FlatNetwork


def merge_nodes(flat: FlatNetwork, groups: NDArray[np.integer]) -> FlatNetwork:
    """Give a network on a `Graph` with a node for each group.

    ``groups`` numbers each node's group from 0, and is −1 outside the mask. A group's costs are
    the sum of its nodes' and of the edges within it, so it may be left with no allowed label.
    """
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
