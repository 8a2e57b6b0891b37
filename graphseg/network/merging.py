"""Merge groups of nodes that are to take one label, and keep the energy of every such labelling."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bins import sum_by_bin
from .costs import times
from .edge_costs import EdgeCosts, EdgeTables, LabelRewards, SharedTable
from .flat import FlatNetwork
from .graph import Graph


def merge_nodes(flat: FlatNetwork, groups: NDArray[np.integer]) -> FlatNetwork:
    """Give a network on a `Graph` with a node for each group.

    ``groups`` numbers each node's group from 0, and is −1 outside the mask. A group's costs are
    the sum of its nodes' and of the edges within it, so it may be left with no allowed label.
    """
    graph, pairs = flat.graph, flat.pairs
    n_groups = int(groups.max(initial=-1)) + 1
    costs = _sum_by(graph.pack(flat.costs), graph.pack(groups), n_groups)
    crossing, values = [], []
    for (a, b), block in zip(graph.pairs(groups), _blocks(pairs), strict=True):
        block = np.broadcast_to(block, a.shape) if block.ndim == 0 else block
        border = (a != b) & (a >= 0) & (b >= 0)
        crossing.append(np.column_stack([a[border], b[border]]))
        values.append(block[border])
        if not isinstance(pairs, SharedTable) or pairs.table.diagonal().any():
            within = (a == b) & (a >= 0)
            costs += _sum_by(_agreeing(pairs, block[within]), a[within], n_groups)
    merged = _merge_edges(pairs, np.concatenate(crossing), np.concatenate(values), n_groups)
    return FlatNetwork(merged.graph, costs, merged, flat.offset)


def _blocks(pairs: EdgeCosts) -> tuple[NDArray[Any], ...]:
    """Give whatever differs from edge to edge."""
    if isinstance(pairs, SharedTable):
        return pairs.strength
    return pairs.rewards if isinstance(pairs, LabelRewards) else pairs.tables


def _agreeing(pairs: EdgeCosts, values: NDArray[Any]) -> NDArray[Any]:
    """Give the ``(n, K)`` costs of some edges when both ends take each label."""
    if isinstance(pairs, SharedTable):
        return times(values[:, None], pairs.table.diagonal())
    return -values if isinstance(pairs, LabelRewards) else values.diagonal(axis1=1, axis2=2)


def _merge_edges(
    pairs: EdgeCosts, ends: NDArray[np.integer], values: NDArray[Any], n_nodes: int
) -> EdgeCosts:
    """Add up the edges between each two groups. One lopsided table keeps an edge each way."""
    if isinstance(pairs, EdgeTables):
        values = np.where((ends[:, 0] > ends[:, 1])[:, None, None], values.swapaxes(1, 2), values)
    if not isinstance(pairs, SharedTable) or (pairs.table == pairs.table.T).all():
        ends = np.sort(ends, axis=1)
    keys, edge_of = np.unique(ends @ np.array([n_nodes, 1], np.int64), return_inverse=True)
    graph = Graph(n_nodes, np.column_stack(np.divmod(keys, max(n_nodes, 1))))
    sums = (_sum_by(values, edge_of, len(keys)),)
    if isinstance(pairs, SharedTable):
        return SharedTable(graph, pairs.table, sums)
    return type(pairs)(graph, sums)


def _sum_by(values: NDArray[Any], bins: NDArray[np.integer], n_bins: int) -> NDArray[np.float64]:
    tail = values.shape[1:]
    sums = sum_by_bin(values.reshape(len(values), math.prod(tail)), bins, n_bins)
    return np.ascontiguousarray(sums).reshape(n_bins, *tail)
