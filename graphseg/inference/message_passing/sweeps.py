"""Sweeps of sequential message passing, for TRW-S and for both kinds of belief propagation.

Messages are costs, and always finite: a label that one rules out is forbidden at its node.
A sweep visits only the nodes that have news, which on an image are soon few.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ..adjacency import Adjacency, arcs_of
from ..links import POTTS, Links, link_cost, pull
from ..rows import Index, Row, greater, least, lesser, soft_least
from .min_convolution import min_message, soften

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
    links: Links, state: State, direction: int, first: int, last: int, threshold: float, rows: Row
) -> bool:
    """Do steps ``first:last`` of a sweep, for the nodes whose news exceeds ``threshold``.

    There are five free ``rows``. The answer is false if a node has no label left.
    """
    steps = direction, first, last, threshold
    return _sweep(links, state, steps, rows.shape[1], rows, rows[3:])


@lean_kernel
def potts_sweep(
    links: Links, state: State, direction: int, first: int, last: int, threshold: float, rows: Row
) -> bool:
    """Do the same for the best labels under Potts. Loops over a known few labels are unrolled."""
    steps, n_labels = (direction, first, last, threshold), rows.shape[1]
    if n_labels == 2:
        return _sweep(links, state, steps, np.int64(2), rows, None)
    if n_labels == 3:
        return _sweep(links, state, steps, np.int64(3), rows, None)
    if n_labels == 4:
        return _sweep(links, state, steps, np.int64(4), rows, None)
    return _sweep(links, state, steps, n_labels, rows, None)


@lean_inline
def _sweep(
    links: Links,
    state: State,
    steps: tuple[int, int, int, float],
    n_labels: Any,
    rows: Row,
    spare: Row | None,
) -> bool:
    """Without ``spare`` rows, only the part for Potts is compiled."""
    adjacency, (direction, first, last, threshold) = links.adjacency, steps
    belief, own, out, backward = rows[0], rows[1], rows[2], direction == BACKWARD
    for step in range(first, last):
        place = len(state.order) - 1 - step if backward else step
        node = Index(state.order[Index(place)])
        if state.pending[node, direction] <= threshold:
            continue
        floor = _gather(adjacency, state, node, n_labels, belief)
        if floor == np.inf:
            return False
        share, unsent, settled, held = state.share[node], 1.0, 0.0, 0.0
        for arc in arcs_of(adjacency, node):
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            if (state.rank[neighbour] < place) != backward:
                continue
            lowest = np.inf
            for label in range(n_labels):
                own[label] = cost = share * belief[label] - state.messages[slot, label]
                lowest = lesser(cost, lowest)
            if spare is None:  # All that a Potts edge does to its near end's costs is to cap them.
                cap = adjacency.strength[slot >> Index(1)] * adjacency.tables[0, 0, 1]
                change = _deliver(state, slot ^ Index(1), n_labels, own, lowest, cap)
            else:
                rise = _message(links, state, np.int64(arc), own, lowest, out, spare)
                if rise == np.inf:
                    return False
                change = _deliver(state, slot ^ Index(1), n_labels, out, rise, state.ceiling)
                lowest += rise
            _tell(state, neighbour, change)
            settled, unsent, held = settled + lowest, unsent - share, held + change
        state.pending[node, direction] = state.damping * held
        if backward:
            if spare is not None and state.soft:
                floor = soft_least(belief)
            state.settled[node] = settled + unsent * floor
    return True


@lean_inline
def _gather(adjacency: Adjacency, state: State, node: Any, n_labels: Any, belief: Row) -> float:
    """Add a node's messages to its costs, and give the least sum."""
    if n_labels > _FEW_LABELS:  # Long rows are added a vector at a time.
        for label in range(n_labels):
            belief[label] = state.costs[node, label]
        _add_received(adjacency, state.messages, node, belief)
        return least(belief)
    lowest = np.inf
    for pair in range((n_labels + 1) // 2):  # Short ones two labels at a time, in registers.
        a, b = Index(2 * pair), Index(min(2 * pair + 1, n_labels - 1))
        one, two = state.costs[node, a], state.costs[node, b]
        for arc in arcs_of(adjacency, node):
            slot = Index(adjacency.arcs[arc])
            one, two = one + state.messages[slot, a], two + state.messages[slot, b]
        belief[a], belief[b], lowest = one, two, lesser(lesser(one, two), lowest)
    return lowest


@lean_inline
def _add_received(adjacency: Adjacency, messages: Row, node: Any, belief: Row) -> None:
    for arc in arcs_of(adjacency, node):
        slot = Index(adjacency.arcs[arc])
        for label in range(len(belief)):
            belief[label] += messages[slot, label]


@lean_kernel
def add_messages(adjacency: Adjacency, messages: Row, beliefs: Row) -> None:
    """Add to each node's row the messages that it receives."""
    for node in range(Index(len(beliefs))):
        _add_received(adjacency, messages, node, beliefs[node])


@lean_inline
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


@lean_inline
def _deliver(state: State, slot: Any, n_labels: Any, out: Row, lowest: float, cap: float) -> float:
    """Store ``out − lowest``, up to a cap, as the message in ``slot``. Give how far it moved."""
    change = 0.0
    for label in range(n_labels):
        new = lesser(out[label] - lowest, cap)
        step = state.messages[slot, label] - new
        state.messages[slot, label] = new + state.damping * step
        change = greater(abs(step), change)
    return change


@lean_inline
def _tell(state: State, node: np.uint64, change: float) -> None:
    for duty in range(3):
        state.pending[node, duty] += change


@lean_kernel
def decode(
    links: Links, state: State, labels: NDArray[np.int32], first: int, last: int, scores: Row
) -> None:
    """Label nodes in order, each by the labels before it and the messages from those after."""
    adjacency = links.adjacency
    for place in range(Index(first), Index(last)):
        node = Index(state.order[place])
        if state.pending[node, DECODE] == 0:
            continue
        state.pending[node, DECODE] = 0.0
        best = _best_label(links, state, labels, node, scores)
        if best != labels[node]:
            labels[node] = best
            for arc in arcs_of(adjacency, node):
                state.pending[adjacency.neighbours[arc], DECODE] = np.inf


@lean_inline
def _best_label(
    links: Links, state: State, labels: NDArray[np.int32], node: Any, scores: Row
) -> int:
    adjacency, forbidden = links.adjacency, state.ceiling * len(labels)
    for label in range(len(scores)):
        scores[label] = state.costs[node, label]
    for arc in arcs_of(adjacency, node):
        neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
        other = np.int64(labels[neighbour])
        if state.rank[neighbour] > state.rank[node]:
            for label in range(len(scores)):
                scores[label] += state.messages[slot, label]
        elif links.form == POTTS:
            scores[Index(other)] -= pull(links, arc, other)
        else:
            for label in range(len(scores)):
                scores[label] += lesser(link_cost(links, np.int64(arc), label, other), forbidden)
    best, lowest = 0, np.inf
    for label in range(len(scores)):
        best, lowest = label if scores[label] < lowest else best, lesser(scores[label], lowest)
    return best
