"""Cut networks down to the nodes and the terms that a learner needs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..network.feature_terms import EdgeFeatureTerm
from ..network.graph import Graph
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import EdgeTerm, Term
from ..network.topology import Topology
from .labelled import Labelled


def part_of(network: MarkovNetwork, keep: NDArray[np.bool_]) -> tuple[MarkovNetwork, Any]:
    """Give the network of some nodes and the edges among them, and the index that picks them."""
    graph = network.graph
    if np.count_nonzero(keep) == math.prod(graph.shape):
        return network, ...
    cut = _crop_grid if isinstance(graph, Grid) else _subgraph
    smaller, nodes, edges = cut(graph, keep)
    return _rebuilt(network, smaller, _pick, nodes, edges), nodes


def marks_alone(item: Labelled) -> Labelled:
    """Put just the labelled nodes of a network with no edge terms in a row."""
    marked = item.labels >= 0
    row = Grid(int(np.count_nonzero(marked)))
    return Labelled(_rebuilt(item.network, row, _pick, marked, ()), item.labels[marked])


def without_edges(network: MarkovNetwork) -> MarkovNetwork:
    """Leave out the edge terms."""
    bare = MarkovNetwork(network.graph, network.n_labels)
    for name, weight in network.term_weights.items():
        if not is_on_edges(network.terms[name]):
            bare.add(name, network.terms[name], weight=weight)
    return bare


def edge_weights(network: MarkovNetwork) -> NDArray[np.bool_]:
    """Mark the weights that edge terms own."""
    terms = network.terms.values()
    return np.array([is_on_edges(term) for term in terms for _ in range(term.n_weights)], bool)


def is_on_edges(term: Term) -> bool:
    """Tell an edge term from a node term."""
    return isinstance(term, EdgeTerm | EdgeFeatureTerm)


def emphasised(network: MarkovNetwork, factors: NDArray[np.float64]) -> MarkovNetwork:
    """Multiply each node's costs by a positive factor, and each edge's by the mean at its ends."""
    on_edges = [(first + second) / 2 for first, second in network.graph.pairs(factors)]
    return _rebuilt(network, network.graph, _multiply, factors, on_edges)


def _rebuilt(
    network: MarkovNetwork, graph: Topology, change: Any, for_nodes: Any, for_edges: Sequence[Any]
) -> MarkovNetwork:
    on_nodes, on_edges = partial(change, for_nodes), [partial(change, own) for own in for_edges]
    rebuilt = MarkovNetwork(graph, network.n_labels)
    for name, weight in network.term_weights.items():
        rebuilt.add(name, network.terms[name].mapped(on_nodes, on_edges), weight=weight)
    return rebuilt


def _pick(index: Any, values: NDArray[Any]) -> NDArray[Any]:
    return values[index] if values.ndim else values


def _multiply(factors: NDArray[np.float64], values: NDArray[Any]) -> NDArray[Any]:
    return factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim)) * values


def _crop_grid(grid: Any, keep: NDArray[np.bool_]) -> tuple[Topology, Any, tuple[Any, ...]]:
    box = tuple(slice(int(places.min()), int(places.max()) + 1) for places in np.nonzero(keep))
    inside = keep[box]
    edges = tuple(
        tuple(slice(s.start, s.stop - abs(step)) for s, step in zip(box, offset, strict=True))
        for offset in grid.offsets
    )
    mask = None if inside.all() else inside
    return Grid(inside.shape, grid.connectivity, grid.spacing, mask), box, edges


def _subgraph(graph: Any, keep: NDArray[np.bool_]) -> tuple[Topology, Any, tuple[Any, ...]]:
    kept = keep[graph.edges].all(axis=1)
    renumbered = (np.cumsum(keep) - 1)[graph.edges[kept]]
    return Graph(int(np.count_nonzero(keep)), renumbered), keep, (kept,)


def rim_of(graph: Topology, keep: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Give the kept nodes that have a neighbour which is not kept."""
    lost = ~keep if graph.mask is None else ~keep & graph.mask
    touched = np.zeros(graph.shape, bool)
    for first, second in graph.ends:
        for own, other in (first, second), (second, first):
            if isinstance(graph, Grid):
                touched[own] |= lost[other]
            else:
                touched[own[lost[other]]] = True
    return touched & keep
