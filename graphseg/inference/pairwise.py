"""A pairwise network made ready for message passing and linear programs."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..core.limits import check_memory
from ..network.costs import finite_part
from ..network.edge_costs import EdgeCosts
from ..network.flat import FlatNetwork
from ..network.grid import Grid
from .adjacency import GENERAL, Adjacency, adjacency_of, breadth_first
from .factor_graph import FactorGraph
from .prepared import SAMPLE_SIZE, CostScale, PreparedNetwork


class PairwiseNetwork(PreparedNetwork):
    """A network with costs on nodes and edges alone, and no edge listed twice."""

    def __init__(self, source: FlatNetwork) -> None:
        graph = source.graph
        check_memory(16 * graph.n_nodes * source.n_labels + 96 * graph.n_edges, "The edge list")
        super().__init__(source)
        self._merged: NDArray[np.intp] | None = None
        if not (isinstance(graph, Grid) and graph.extra_edges is None):
            pairs = self._merge_repeats(self.flat.pairs)
            self.flat = FlatNetwork(pairs.graph, self.flat.costs, pairs)
        self.n_edges = self.n_factors = self.flat.graph.n_edges

    @cached_property
    def adjacency(self) -> Adjacency:
        """The edges, as kernels read them."""
        return adjacency_of(self.flat)

    @cached_property
    def tree_order(self) -> NDArray[np.int64] | None:
        if self.n_edges >= max(self.n_nodes, 1):
            return None
        adjacency = self.adjacency
        order, components = breadth_first(adjacency.starts, adjacency.neighbours)
        return order if self.n_edges + components == self.n_nodes else None

    @cached_property
    def scale(self) -> CostScale:
        strength, tables = finite_part(self.adjacency.strength), finite_part(self.adjacency.tables)
        rewards, step = self.adjacency.rewards, 1 + self.n_edges * self.n_labels**2 // SAMPLE_SIZE
        low, high = tables.min(axis=(1, 2)), tables.max(axis=(1, 2))
        return CostScale(
            np.abs(strength) * np.maximum(-low, high) + np.abs(rewards).max(axis=1),
            np.minimum(strength * low, strength * high) - rewards.max(axis=1).clip(min=0),
            lambda: np.append(strength[::step, None, None] * tables[::step], rewards[::step]),
        )

    @property
    def has_hard_constraints(self) -> bool:
        return self.adjacency.forbids_pairs

    @cached_property
    def most_incident_cost(self) -> float:
        """A limit on `incident_costs`."""
        if isinstance(grid := self.source.graph, Grid) and grid.extra_edges is None:
            return grid.connectivity * float(self.scale.largest.max(initial=0))
        return float(self.incident_costs().max(initial=0))

    def incident_costs(self) -> NDArray[np.float64]:
        """Give, for each node, the sum of its edges' largest costs."""
        ends = self.flat.graph.edges.ravel()
        return np.asarray(np.bincount(ends, self.scale.largest.repeat(2), self.n_nodes), float)

    @cached_property
    def has_integer_costs(self) -> bool:
        adjacency = self.adjacency
        parts = adjacency.tables, adjacency.strength, adjacency.rewards, self.flat.costs
        return all((part == np.floor(part)).all() for part in parts)

    @property
    def sweep_steps(self) -> int:
        return self.n_labels * (self.n_nodes + 2 * self.n_edges) + 1

    @property
    def message_steps(self) -> float:
        return self.sweep_steps * (self.n_labels / 4 if self.adjacency.form == GENERAL else 1)

    def as_pairwise(self) -> "PairwiseNetwork":
        return self

    def as_factor_graph(self) -> FactorGraph:
        return FactorGraph(self.flat)

    def steps(self, every_pair: bool) -> int:
        """Give the steps of a sweep in which each arc visits all labels, or all pairs of them."""
        return self.sweep_steps * (self.n_labels if every_pair else 1)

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
        self._merged, pairs = merged, pairs if pairs.is_symmetric else pairs.as_tables()
        return pairs.merged(pairs.graph.edges, pairs.blocks[0], pairs.graph.n_nodes)


def _turned(tables: NDArray[np.float64], pairs: EdgeCosts) -> NDArray[np.float64]:
    """Transpose the tables of edges that lead from a higher node to a lower one."""
    first, second = pairs.graph.edges.T
    return np.where((first > second)[:, None, None], tables.transpose(0, 2, 1), tables)
