"""The multicut problem as its kernels read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import kernel
from ...core.limits import check_memory
from ...network.flat import FlatNetwork
from ..adjacency import sort_arcs
from ..union_find import find_root

Labels = NDArray[np.int32]


class Arcs(NamedTuple):
    """Node ``i`` has the arcs ``starts[i]:starts[i + 1]``, each with its head and its edge."""

    starts: NDArray[np.int64]
    heads: NDArray[np.int32]
    edges: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Multicut:
    """Minimise ``constant + Σ costs[e]`` over the edges whose ends have different labels.

    An edge of positive cost is attractive, and one of negative cost is repulsive.
    """

    n_nodes: int
    edges: NDArray[np.int32]
    costs: NDArray[np.float64]
    constant: float = 0.0

    @classmethod
    def of(cls, flat: FlatNetwork) -> Self:
        """List a partition network's edges. An infinite cost becomes one that is never paid."""
        graph, rewards = flat.graph, flat.pairs.agreement_rewards()
        assert rewards is not None
        if max(graph.n_nodes, 2 * graph.n_edges) >= 2**31:
            raise TooLargeError(
                "A partition may have 2³⁰ edges at most. Merge nodes, or use tiles."
            )
        check_memory(100 * graph.n_edges, f"A partition with {graph.n_edges:,} edges")
        costs = graph.pack_edges([block[..., 0] for block in rewards]).astype(np.float64)
        if costs.max(initial=0) == np.inf:
            costs[costs == np.inf] = 2 * np.abs(costs[costs < np.inf]).sum() or 1
        return cls(graph.n_nodes, graph.edges.astype(np.int32), costs, flat.offset)

    @cached_property
    def arcs(self) -> Arcs:
        """Both directions of every edge, by the node that they leave."""
        starts, heads, arcs = sort_arcs(self.edges.ravel().astype(np.intp), self.n_nodes)
        return Arcs(starts, heads.astype(np.int32), arcs >> 1)

    def cut(self, labels: Labels) -> NDArray[np.bool_]:
        """Mark the edges whose ends differ."""
        return _cut(self.edges, labels)

    def energy(self, labels: Labels) -> float:
        """Give the constant, plus the costs of the cut edges."""
        return self.constant + float(np.einsum("e,e", self.costs, self.cut(labels)))

    def components(self, joined: NDArray[np.bool_]) -> Labels:
        """Number the connected components of the marked edges, in the order of their nodes."""
        return _components(self.edges, joined, self.n_nodes)

    def contracted(self, labels: Labels) -> Self:
        """Give the problem on the segments ``0..N−1``. It keeps parallel edges."""
        cut, n_segments = self.cut(labels), int(labels.max(initial=-1)) + 1
        return type(self)(
            n_segments,
            labels.take(self.edges.compress(cut, axis=0)),
            self.costs[cut],
            self.constant,
        )


@kernel
def _cut(edges: NDArray[np.int32], labels: Labels) -> NDArray[np.bool_]:
    cut = np.empty(len(edges), np.bool_)
    for edge in range(len(edges)):
        cut[edge] = labels[edges[edge, 0]] != labels[edges[edge, 1]]
    return cut


@kernel
def _components(edges: NDArray[np.int32], joined: NDArray[np.bool_], n_nodes: int) -> Labels:
    parents = np.empty(n_nodes, np.int32)
    for node in range(n_nodes):
        parents[node] = node
    for edge in range(len(edges)):
        if joined[edge]:
            a, b = find_root(parents, edges[edge, 0]), find_root(parents, edges[edge, 1])
            parents[max(a, b)] = min(a, b)
    count = 0
    for node in range(n_nodes):  # Parents come first, and so hold their numbers already.
        is_root = parents[node] == node
        parents[node] = count if is_root else parents[parents[node]]
        count += is_root
    return parents
