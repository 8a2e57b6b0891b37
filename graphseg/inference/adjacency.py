"""Each node's neighbours and edge costs in a few flat arrays, for kernels on any network."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import inline, kernel, lean_inline
from ..network.edge_costs import SharedTable
from ..network.flat import FlatNetwork
from .rows import Index


class Adjacency(NamedTuple):
    """Node ``i`` has the arcs ``starts[i]:starts[i + 1]``, two of which make up each edge.

    Arc ``a`` leads to ``neighbours[a]`` along edge ``arcs[a] // 2``, and ``arcs[a] % 2`` says
    which of the edge's ends it leaves from. ``tables`` holds one table, or one for each edge.
    """

    starts: NDArray[np.int64]
    neighbours: NDArray[np.int64]
    arcs: NDArray[np.int64]
    strength: NDArray[np.float64]
    tables: NDArray[np.float64]


def adjacency_of(packed: FlatNetwork) -> Adjacency:
    """List the arcs of a network that `FlatNetwork.packed` made."""
    graph = packed.graph
    return Adjacency(*sort_arcs(graph.edges.ravel(), graph.n_nodes), *strength_and_tables(packed))


def strength_and_tables(packed: FlatNetwork) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give each edge's strength, and one table or one for each edge."""
    if isinstance(packed.pairs, SharedTable):
        return packed.pairs.strength[0], packed.pairs.table[None].copy()
    return np.ones(packed.graph.n_edges), packed.pairs.as_tables().tables[0]


@kernel
def sort_arcs(
    ends: NDArray[np.intp], n_nodes: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Give the first three arrays of `Adjacency`, from the ends of each edge in turn."""
    starts = np.zeros(n_nodes + 2, np.int64)
    for node in ends:
        starts[node + 2] += 1
    for node in range(n_nodes):
        starts[node + 2] += starts[node + 1]
    neighbours, arcs = np.empty(ends.size, np.int64), np.empty(ends.size, np.int64)
    for arc in range(ends.size):
        slot = starts[ends[arc] + 1]
        neighbours[slot], arcs[slot] = ends[arc ^ 1], arc
        starts[ends[arc] + 1] += 1
    return starts[:-1], neighbours, arcs


@inline
def arcs_of(adjacency: Adjacency, node: Any) -> range:
    """Give the arcs that leave a node."""
    return range(Index(adjacency.starts[node]), Index(adjacency.starts[node + Index(1)]))


@lean_inline
def arc_cost(adjacency: Adjacency, arc: Any, own: Any, other: Any) -> float:
    """Give an arc's cost, with label ``own`` where it leaves and ``other`` where it arrives."""
    edge, from_second = adjacency.arcs[arc] >> 1, adjacency.arcs[arc] & 1
    table = edge if len(adjacency.tables) > 1 else 0
    row, column = (other, own) if from_second else (own, other)
    cost, strength = adjacency.tables[table, row, column], adjacency.strength[edge]
    return 0.0 if cost == 0 or strength == 0 else cost * strength
