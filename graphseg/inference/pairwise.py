"""A pairwise network made ready for message passing and linear programs."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..core.limits import check_memory
from ..network.costs import finite_part
from ..network.edge_costs import EdgeCosts
from ..network.flat import FlatNetwork
from ..network.graph import Graph
from .adjacency import Adjacency, adjacency_of, breadth_first
from .rows import row_minima

# Python runs between batches of this much work, and so can notice Ctrl-C and the time limit.
_BATCH = 4_000_000


class CostScale:
    """How large the finite edge costs are, which sets tolerances, temperatures and safe margins.

    Attributes
    ----------
    largest : (n_edges,) ndarray
        No finite cost of this edge is further from 0.
    total : float
        The sum of those.
    """

    def __init__(self, adjacency: Adjacency) -> None:
        self._strength = strength = finite_part(adjacency.strength)
        self._tables = tables = finite_part(adjacency.tables)
        self._rewards = rewards = adjacency.rewards
        low, high = tables.min(axis=(1, 2)), tables.max(axis=(1, 2))
        self.largest = np.abs(strength) * np.maximum(-low, high) + np.abs(rewards).max(axis=1)
        self.total = float(self.largest.sum())
        floors = np.minimum(strength * low, strength * high) - rewards.max(axis=1).clip(min=0)
        self._depth = -float(floors.clip(max=0).sum())

    @property
    def trivial_bound(self) -> float:
        """A lower bound on the edges' costs that takes no work."""
        return -self._depth - self.rounding(0)

    def rounding(self, size: float) -> float:
        """Give the most that rounding adds to a least cost, made of terms of this total size."""
        return 2.0**-48 * (size + self._depth)

    @cached_property
    def small(self) -> float:
        """A cost that is small, though not 0, even if most are huge to forbid their pairs."""
        return self._quantile(0.05)

    @cached_property
    def typical(self) -> float:
        """About the median cost other than 0; 0 if there is none."""
        return self._quantile(0.5)

    def _quantile(self, share: float) -> float:
        return float(self._sample[int(share * len(self._sample))]) if self._sample.size else 0.0

    @cached_property
    def _sample(self) -> NDArray[np.float64]:
        """The costs other than 0, on evenly spaced edges, in order."""
        step = 1 + len(self._strength) * self._rewards.shape[1] ** 2 // 20_000
        costs = self._strength[::step, None, None] * self._tables[::step]
        sizes = np.abs(np.append(costs, self._rewards[::step]))
        return np.sort(sizes[sizes > 0])


class PairwiseNetwork:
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
        floor = row_minima(packed.costs)
        self.source = source
        self.constant = packed.offset + float(floor.sum())
        self._merged: NDArray[np.intp] | None = None
        pairs = self._merge_repeats(packed.pairs) if isinstance(graph, Graph) else packed.pairs
        self.flat = FlatNetwork(pairs.graph, packed.costs - floor, pairs)
        self.n_nodes, self.n_labels = packed.costs.shape
        self.n_edges = pairs.graph.n_edges

    @cached_property
    def adjacency(self) -> Adjacency:
        """The edges, as kernels read them."""
        return adjacency_of(self.flat)

    @cached_property
    def tree_order(self) -> NDArray[np.int64] | None:
        """The nodes, each after its parent; ``None`` if the graph has a cycle."""
        if self.n_edges >= max(self.n_nodes, 1):
            return None
        adjacency = self.adjacency
        order, components = breadth_first(adjacency.starts, adjacency.neighbours)
        return order if self.n_edges + components == self.n_nodes else None

    @cached_property
    def scale(self) -> CostScale:
        """How large the edges' costs are."""
        return CostScale(self.adjacency)

    @property
    def forbids_pairs(self) -> bool:
        """Whether any edge cost may be infinite."""
        return self.adjacency.forbids_pairs

    def incident_costs(self) -> NDArray[np.float64]:
        """Give, for each node, the sum of its edges' largest costs."""
        ends = self.flat.graph.edges.ravel()
        return np.asarray(np.bincount(ends, self.scale.largest.repeat(2), self.n_nodes), float)

    @cached_property
    def has_integer_costs(self) -> bool:
        """Whether every finite cost is a whole number, and so every energy."""
        adjacency = self.adjacency
        parts = adjacency.tables, adjacency.strength, adjacency.rewards, self.flat.costs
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
        self._merged, pairs = merged, pairs if pairs.is_symmetric else pairs.as_tables()
        return pairs.merged(pairs.graph.edges, pairs.blocks[0], pairs.graph.n_nodes)


def _turned(tables: NDArray[np.float64], pairs: EdgeCosts) -> NDArray[np.float64]:
    """Transpose the tables of edges that lead from a higher node to a lower one."""
    first, second = pairs.graph.edges.T
    return np.where((first > second)[:, None, None], tables.transpose(0, 2, 1), tables)
