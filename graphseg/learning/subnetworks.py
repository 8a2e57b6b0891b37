"""Cut networks down to the nodes and the terms that a learner needs."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.topology import Topology


def subnetwork(network: MarkovNetwork, keep: NDArray[np.bool_]) -> tuple[MarkovNetwork, Any]:
    """Give the network of some nodes and the edges among them, and the index that picks them.

    A network that is not pairwise stays whole.
    """
    graph = network.graph
    if np.count_nonzero(keep) == math.prod(graph.shape) or not is_pairwise(network):
        return network, ...
    smaller, nodes, edges = graph.restricted(keep)
    return _rebuilt(network, smaller, _pick, nodes, edges), nodes


def in_a_row(network: MarkovNetwork, keep: NDArray[np.bool_]) -> MarkovNetwork:
    """Put some nodes of a network of unary terms side by side."""
    return _rebuilt(network, Grid(int(np.count_nonzero(keep))), _pick, keep, ())


def unary_part(network: MarkovNetwork) -> MarkovNetwork:
    """Leave out the terms that tie nodes together."""
    bare = MarkovNetwork(network.graph, network.n_labels)
    for name, weight in network.term_weights.items():
        if network.terms[name].is_unary:
            bare.add(name, network.terms[name], weight=weight)
    return bare


def is_pairwise(network: MarkovNetwork) -> bool:
    """Tell whether all costs lie on nodes and edges, so that the network can be cut and joined."""
    return all(term.is_pairwise for term in network.terms.values())


def interaction_weights(network: MarkovNetwork) -> NDArray[np.bool_]:
    """Mark the weights of the terms that tie nodes together."""
    terms = network.terms.values()
    return np.repeat([not t.is_unary for t in terms], [t.n_weights for t in terms]).astype(bool)


def weight_slices(network: MarkovNetwork) -> list[slice]:
    """Give each term's place in the vector of weights."""
    ends = [0, *accumulate(term.n_weights for term in network.terms.values())]
    return [slice(*span) for span in pairwise(ends)]


def with_sample_weights(network: MarkovNetwork, factors: NDArray[np.float64]) -> MarkovNetwork:
    """Multiply each node's costs by a positive factor, and each edge's by the mean at its ends.

    Terms over more nodes stay as they are.
    """
    on_edges = [(first + second) / 2 for first, second in network.graph.pairs(factors)]
    return _rebuilt(network, network.graph, _multiply, factors, on_edges)


def _rebuilt(
    network: MarkovNetwork, graph: Topology, change: Any, for_nodes: Any, for_edges: Sequence[Any]
) -> MarkovNetwork:
    on_nodes, on_edges = partial(change, for_nodes), [partial(change, own) for own in for_edges]
    rebuilt = MarkovNetwork(graph, network.n_labels)
    for name, weight in network.term_weights.items():
        term = network.terms[name]
        rebuilt.add(
            name, term.mapped(on_nodes, on_edges) if term.is_pairwise else term, weight=weight
        )
    return rebuilt


def _pick(index: Any, values: NDArray[Any]) -> NDArray[Any]:
    return values[index] if values.ndim else values


def _multiply(factors: NDArray[np.float64], values: NDArray[Any]) -> NDArray[Any]:
    return factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim)) * values


def boundary_of(graph: Topology, keep: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Give the kept nodes that have a neighbour which is not kept."""
    lost = ~keep if graph.mask is None else ~keep & graph.mask
    touched, numbers = np.zeros(graph.shape, bool), np.arange(graph.size).reshape(graph.shape)
    for first, second in graph.ends:
        for own, other in (first, second), (second, first):
            touched.flat[numbers[own][lost[other]]] = True
    return touched & keep
