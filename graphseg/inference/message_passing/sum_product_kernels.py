"""Sum-product sweeps on probabilities, which need no exponential or logarithm for a message.

Each message is scaled to a maximum of 1. `State.costs` holds each node's ``exp(−cost)``.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ..adjacency import Adjacency, arcs_of
from ..rows import Index, Row, greater, lesser
from .sweeps import BACKWARD, FORWARD, State


class Weights(NamedTuple):
    """Each edge's ``exp(−cost)``, in one of two ways. The other array is empty.

    Attributes
    ----------
    bonus : (n_edges, 1 or K) ndarray
        Unequal labels weigh 1, and equal ones this much more.
    tables : (n_tables, K, K) ndarray
        Edge ``e`` has ``tables[table_of[e]]``.
    """

    bonus: NDArray[np.float64]
    tables: NDArray[np.float64]
    table_of: NDArray[np.intp]


@lean_kernel
def sweep(
    adjacency: Adjacency,
    weights: Weights,
    state: State,
    direction: int,
    first: int,
    last: int,
    threshold: float,
    scratch: NDArray[np.float64],
    labels: NDArray[np.int32],
) -> None:
    """Do as `passing.sweep` does, and give each node that it visits its likeliest label."""
    belief, own, out, backward = scratch[0], scratch[1], scratch[2], direction == BACKWARD
    for step in range(first, last):
        place = len(labels) - 1 - step if backward else step
        node = Index(state.order[Index(place)])
        if state.pending[node, direction] <= threshold:
            continue
        scale, held = _gather(adjacency, state, node, belief, labels), 0.0
        for arc in arcs_of(adjacency, node):
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            if (state.rank[neighbour] < place) != backward:
                continue
            largest = _send(weights, slot, belief, state.messages, own, out)
            change = _deliver(state, slot ^ Index(1), out, 1 / largest)
            state.pending[neighbour, FORWARD] += change
            state.pending[neighbour, BACKWARD] += change
            scale, held = scale * largest, held + change
        state.pending[node, direction] = state.damping * held
        if backward:
            state.settled[node] = -math.log(scale)


@lean_inline
def _gather(
    adjacency: Adjacency, state: State, node: Any, belief: Row, labels: NDArray[np.int32]
) -> float:
    """Multiply a node's weights by its messages, scale them to a sum of 1, and give that sum."""
    total = largest = 0.0
    likeliest = 0
    for label in range(len(belief)):
        weight = state.costs[node, label]
        for arc in arcs_of(adjacency, node):
            weight *= state.messages[Index(adjacency.arcs[arc]), label]
        likeliest, largest = label if weight > largest else likeliest, greater(weight, largest)
        belief[label], total = weight, total + weight
    labels[node], share = likeliest, 1 / total
    for label in range(len(belief)):
        belief[label] *= share
    return total


@lean_inline
def _send(weights: Weights, slot: Any, belief: Row, messages: Row, own: Row, out: Row) -> float:
    """Sum over the near end's labels, less what the far end said. Give the largest sum."""
    edge, total, largest = slot >> Index(1), 0.0, 0.0
    for a in range(len(own)):
        own[a] = weight = belief[a] / messages[slot, a]
        total += weight
    for b in range(len(out)):
        if len(weights.bonus):
            weight = total + own[b] * weights.bonus[edge, b if weights.bonus.shape[1] > 1 else 0]
        else:
            table, weight = Index(weights.table_of[edge]), 0.0
            for a in range(len(own)):
                row, column = (b, a) if slot & Index(1) else (a, b)
                weight += own[a] * weights.tables[table, Index(row), Index(column)]
        out[b], largest = weight, greater(weight, largest)
    return largest


@lean_inline
def _deliver(state: State, slot: Any, out: Row, scale: float) -> float:
    """Store a message. Give how far it moved: in nats, if that is little, and else more."""
    change = 0.0
    for label in range(len(out)):
        new, old = out[label] * scale, state.messages[slot, label]
        state.messages[slot, label] = new + state.damping * (old - new)
        change = greater(abs(old - new) / lesser(old, new), change)
    return change


@lean_kernel
def multiply_messages(adjacency: Adjacency, messages: Row, products: Row) -> None:
    """Multiply each node's row by the messages that it receives."""
    for node in range(Index(len(products))):
        for arc in arcs_of(adjacency, node):
            for label in range(products.shape[1]):
                products[node, label] *= messages[Index(adjacency.arcs[arc]), label]
