"""Nodes that forbidden pairs tie to one label. A sampler must move them together, or not at all."""

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...network.costs import has_infinity
from ...network.edge_costs import EdgeTables, SharedTable
from ...network.flat import FlatNetwork
from ...network.merging import merge_nodes


def off_diagonal(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the costs of unequal labels in ``(..., K, K)`` tables, along one last axis."""
    return tables[..., ~np.eye(tables.shape[-1], dtype=bool)]


def merge_ties(packed: FlatNetwork) -> tuple[FlatNetwork, NDArray[np.intp]]:
    """Give a network with one node for each group of tied nodes, and each node's group."""
    n_nodes, ties = packed.graph.n_nodes, packed.graph.edges[_ties(packed)]
    if not len(ties):
        return packed, np.arange(n_nodes)
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(ties), bool), tuple(ties.T)), shape=(n_nodes, n_nodes))
    groups = csgraph.connected_components(links, directed=False)[1].astype(np.intp)
    merged = merge_nodes(packed, groups)
    if (merged.costs == np.inf).all(axis=1).any():
        raise InputError(
            "Every labelling of this network is forbidden: infinite edge costs tie together nodes "
            "that have no label in common. Make some of them finite."
        )
    return merged, groups


def _ties(packed: FlatNetwork) -> NDArray[np.bool_]:
    """Tell which edges forbid every pair of unequal labels."""
    pairs = packed.pairs
    if isinstance(pairs, SharedTable) and packed.n_labels > 1:
        least = off_diagonal(pairs.table).min()
        return (
            pairs.strength[0] > 0 if least == np.inf else np.isinf(pairs.strength[0]) & (least > 0)
        )
    if isinstance(pairs, EdgeTables) and has_infinity(pairs.tables[0]):
        return off_diagonal(pairs.tables[0]).min(axis=-1, initial=np.inf) == np.inf
    return np.zeros(packed.graph.n_edges, bool)
