"""A network made ready for the engines that work edge by edge: messages and linear programs."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..core.limits import check_memory
from ..network.edge_costs import EdgeCosts, EdgeTables, LabelRewards, SharedTable
from ..network.flat import FlatNetwork
from ..network.graph import Graph
from .edge_sizes import EdgeSizes
from .links import Links, breadth_first, links_of
from .row_reductions import least_of_rows

# Python runs between batches of this much work, and so can notice Ctrl-C and the time limit.
_BATCH = 4_000_000


class LinkedNetwork:
    """The same energy on a `Graph` with no edge listed twice, where each node's least cost is 0.

    Attributes
    ----------
    source : FlatNetwork
        The network as it was given. ``source.graph.unpack`` carries answers back to it.
    flat : FlatNetwork
        The new form. Its energies are those of ``source``, less ``constant``.
    """

    def __init__(self, source: FlatNetwork) -> None:
        graph = source.graph
        check_memory(16 * graph.n_nodes * source.n_labels + 96 * graph.n_edges, "The edge list")
        packed = source.packed()
        floor = least_of_rows(packed.costs)
        self.source = source
        self.constant = packed.offset + float(floor.sum())
        self._merged: NDArray[np.intp] | None = None
        pairs = self._merge_repeats(packed.pairs) if isinstance(graph, Graph) else packed.pairs
        self.flat = FlatNetwork(pairs.graph, packed.costs - floor, pairs)
        self.n_nodes, self.n_labels = packed.costs.shape
        self.n_edges = pairs.graph.n_edges

    @cached_property
    def links(self) -> Links:
        """The edges, as kernels read them."""
        return links_of(self.flat)

    @cached_property
    def tree_order(self) -> NDArray[np.int64] | None:
        """The nodes, each after its parent; ``None`` if the graph has a cycle."""
        if self.n_edges >= max(self.n_nodes, 1):
            return None
        adjacency = self.links.adjacency
        order, components = breadth_first(adjacency.starts, adjacency.neighbours)
        return order if self.n_edges + components == self.n_nodes else None

    @cached_property
    def sizes(self) -> EdgeSizes:
        """How large the edges' costs are."""
        return EdgeSizes(self.links)

    @property
    def forbids_pairs(self) -> bool:
        """Whether any edge cost may be infinite."""
        return self.links.forbids_pairs

    def at_stake(self) -> NDArray[np.float64]:
        """Give, for each node, the sum of its edges' largest costs."""
        ends = self.flat.graph.edges.ravel()
        return np.asarray(np.bincount(ends, self.sizes.largest.repeat(2), self.n_nodes), float)

    @cached_property
    def has_whole_costs(self) -> bool:
        """Whether every finite cost is a whole number, and so every energy."""
        adjacency, rewards, *_ = self.links
        parts = adjacency.tables, adjacency.strength, rewards, self.flat.costs
        return all((part == np.floor(part)).all() for part in parts)

    def batches(self, every_pair: bool) -> list[tuple[int, int]]:
        """Part the nodes into runs that take a moment, if each arc visits all labels or pairs."""
        work = self.n_labels ** (1 + every_pair) * (self.n_nodes + 2 * self.n_edges)
        size = max(1, math.ceil(_BATCH * self.n_nodes / max(work, 1)))
        return [(first, min(first + size, self.n_nodes)) for first in range(0, self.n_nodes, size)]

    def unpack_edges(self, tables: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give each edge of ``source`` its table, from ``(n_edges, K, K)`` for those here."""
        return tables if self._merged is None else _turned(tables[self._merged], self.source.pairs)

    def _merge_repeats(self, pairs: EdgeCosts) -> EdgeCosts:
        """Add up edges between the same nodes: left apart, they would count as a cycle."""
        ends = np.sort(pairs.graph.edges, axis=1)
        keys = ends[:, 0] * pairs.graph.n_nodes + ends[:, 1]
        _, kept, merged = np.unique(keys, return_index=True, return_inverse=True)
        if len(kept) == len(ends):
            return pairs
        self._merged, graph = merged, Graph(pairs.graph.n_nodes, ends[kept])

        def summed(values: NDArray[np.float64]) -> tuple[NDArray[np.float64]]:
            totals = np.zeros((len(kept), *values.shape[1:]))
            np.add.at(totals, merged, values)
            return (totals,)

        if isinstance(pairs, LabelRewards):
            return LabelRewards(graph, summed(pairs.rewards[0]))
        if isinstance(pairs, SharedTable) and (pairs.table == pairs.table.T).all():
            return SharedTable(graph, pairs.table, summed(pairs.strength[0]))
        return EdgeTables(graph, summed(_turned(pairs.as_tables().tables[0], pairs)))


def _turned(tables: NDArray[np.float64], pairs: EdgeCosts) -> NDArray[np.float64]:
    """Transpose the tables of edges that lead from a higher node to a lower one."""
    first, second = pairs.graph.edges.T
    return np.where((first > second)[:, None, None], tables.transpose(0, 2, 1), tables)
