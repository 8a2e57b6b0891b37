"""Sweeps of sequential message passing, for TRW-S and for both kinds of belief propagation.

Messages are costs, and always finite: a label that one rules out is forbidden at its node.
A sweep visits only the nodes that have news, which on an image are soon few.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import inline, lean_kernel
from .links import POTTS, Links, link_cost
from .messages import min_message, soften
from .rows import Index, Row, least, lesser, soft_least

_FEW_LABELS = 8

# What a node may have left to do: the columns of `State.pending`.
FORWARD, BACKWARD, DECODE = range(3)


class State(NamedTuple):
    """All that passing reads and changes.

    Attributes
    ----------
    messages : (2 * n_edges, K)
        Row ``adjacency.arcs[arc]`` is what the arc's own node receives along it.
    order, rank : (n_nodes,)
        The nodes in the order of a forward sweep, and each node's place in that order.
    share : (n_nodes,)
        How much of its belief a node sends along each edge: 1 in belief propagation.
    pending : (n_nodes, 3)
        How far a node's messages have moved since it last did each of its duties.
    settled : (n_nodes,)
        The cost that each node took out of the network in the last backward sweep.
    soft : bool
        Whether to sum over labels, rather than take the best.
    ceiling : float
        The largest message. Hard constraints in a loop would raise them without end.
    """

    costs: NDArray[np.float64]
    messages: NDArray[np.float64]
    order: NDArray[np.int64]
    rank: NDArray[np.int64]
    share: NDArray[np.float64]
    pending: NDArray[np.float64]
    settled: NDArray[np.float64]
    soft: bool
    damping: float
    ceiling: float


@lean_kernel
def sweep(
    links: Links,
    state: State,
    direction: int,
    first: int,
    last: int,
    threshold: float,
    scratch: NDArray[np.float64],
    spare: NDArray[np.float64] | None,
) -> bool:
    """Do steps ``first:last`` of a sweep, for the nodes whose news exceeds ``threshold``.

    ``scratch`` and ``spare`` are three and two free rows. A ``spare`` of ``None`` picks a leaner
    compiled form, for the best labels under Potts. The answer is false if a node has no label left.
    """
    adjacency, n_nodes = links.adjacency, len(state.order)
    belief, own, out = scratch[0], scratch[1], scratch[2]
    backward = direction == BACKWARD
    for step in range(first, last):
        place = n_nodes - 1 - step if backward else step
        node = Index(state.order[Index(place)])
        if state.pending[node, direction] <= threshold:
            continue
        arcs = range(Index(adjacency.starts[node]), Index(adjacency.starts[node + Index(1)]))
        floor = _gather(links, state, node, arcs, belief)
        if floor == np.inf:
            return False
        share, unsent, settled, held = state.share[node], 1.0, 0.0, 0.0
        for arc in arcs:
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            if (state.rank[neighbour] < place) != backward:
                continue
            lowest = np.inf
            for label in range(len(own)):
                own[label] = cost = share * belief[label] - state.messages[slot, label]
                lowest = lesser(cost, lowest)
            if spare is None:  # All that a Potts edge does to its near end's costs is to cap them.
                cap = adjacency.strength[slot >> Index(1)] * adjacency.tables[0, 0, 1]
                change = _deliver(state, neighbour, slot ^ Index(1), own, lowest, cap)
            else:
                rise = _message(links, state, np.int64(arc), own, lowest, out, spare)
                if rise == np.inf:
                    return False
                change = _deliver(state, neighbour, slot ^ Index(1), out, rise, state.ceiling)
                lowest += rise
            settled, unsent, held = settled + lowest, unsent - share, held + change
        state.pending[node, direction] = state.damping * held
        if backward:
            if spare is not None and state.soft:
                floor = soft_least(belief)
            state.settled[node] = settled + unsent * floor
    return True


@inline
def _gather(links: Links, state: State, node: np.uint64, arcs: range, belief: Row) -> float:
    """Add a node's messages to its costs, and give the least sum."""
    if len(belief) > _FEW_LABELS:  # Long rows are added a vector at a time.
        for label in range(len(belief)):
            belief[label] = state.costs[node, label]
        for arc in arcs:
            slot = Index(links.adjacency.arcs[arc])
            for label in range(len(belief)):
                belief[label] += state.messages[slot, label]
        return least(belief)
    lowest = np.inf
    for label in range(len(belief)):
        total = state.costs[node, label]
        for arc in arcs:
            total += state.messages[Index(links.adjacency.arcs[arc]), label]
        belief[label], lowest = total, lesser(total, lowest)
    return lowest


@inline
def _message(
    links: Links, state: State, arc: Any, own: Row, lowest: float, out: Row, spare: Row
) -> float:
    """Send ``own − lowest`` into ``out``, forbid the labels that it rules out, give its least."""
    for label in range(len(own)):
        own[label] -= lowest
    min_message(links, arc, own, out, spare)
    if state.soft:
        soften(links, arc, own, out, spare)
    rise = least(out)
    if state.ceiling < np.inf:
        node = links.adjacency.neighbours[arc]
        for label in range(len(out)):
            if out[label] == np.inf:
                if state.costs[node, label] < np.inf:
                    state.costs[node, label] = np.inf
                    _tell(state, Index(node), np.inf)
                out[label] = rise
    return rise


@inline
def _deliver(
    state: State, node: np.uint64, slot: np.uint64, out: Row, lowest: float, cap: float
) -> float:
    """Store ``out − lowest``, up to a cap, as the message in ``slot``. Give how far it moved."""
    change = 0.0
    for label in range(len(out)):
        new = lesser(out[label] - lowest, cap)
        step = state.messages[slot, label] - new
        state.messages[slot, label] = new + state.damping * step
        change = abs(step) if abs(step) > change else change
    _tell(state, node, change)
    return change


@inline
def _tell(state: State, node: np.uint64, change: float) -> None:
    for duty in range(3):
        state.pending[node, duty] += change


@lean_kernel
def decode(
    links: Links, state: State, labels: NDArray[np.int32], first: int, last: int, scores: Row
) -> None:
    """Label nodes in order, each by the labels before it and the messages from those after."""
    adjacency = links.adjacency
    for place in range(first, last):
        node = state.order[place]
        if state.pending[node, DECODE] == 0:
            continue
        state.pending[node, DECODE] = 0.0
        best = _best_label(links, state, labels, node, scores)
        if best != labels[node]:
            labels[node] = best
            for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
                state.pending[adjacency.neighbours[arc], DECODE] = np.inf


@inline
def _best_label(
    links: Links, state: State, labels: NDArray[np.int32], node: int, scores: Row
) -> int:
    adjacency, forbidden = links.adjacency, state.ceiling * len(labels)
    for label in range(len(scores)):
        scores[label] = state.costs[node, label]
    for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
        neighbour, slot = adjacency.neighbours[arc], adjacency.arcs[arc]
        if state.rank[neighbour] > state.rank[node]:
            for label in range(len(scores)):
                scores[label] += state.messages[slot, label]
        elif links.form == POTTS:
            scores[labels[neighbour]] -= adjacency.strength[slot >> 1] * adjacency.tables[0, 0, 1]
        else:
            for label in range(len(scores)):
                scores[label] += lesser(link_cost(links, arc, label, labels[neighbour]), forbidden)
    best, lowest = 0, np.inf
    for label in range(len(scores)):
        best, lowest = label if scores[label] < lowest else best, lesser(scores[label], lowest)
    return best
