"""The dynamic max-flow that makes the moves, at a cost that grows with what they change.

A move reads the nodes that may gain by it, and those that their `search_trees` reach. What is left
in the trees takes the new label.

The flow that a move leaves proves that no other node gains by it. Each label keeps its flow, and
that proof holds until a label nearby changes (Kohli and Torr 2007; Alahari, Kohli and Torr 2008).
The nodes of which it no longer does are *pending*.

A search may be held to a block of nodes. Those on its rim then keep their labels, and absorb any
flow, so that searches in different blocks can run at once. What they absorb leaves them pending.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .layout import EdgeCosts, Lattice, NodeCosts, lattice_arc, node_cost, pair_cost
from .search_trees import (
    END,
    FREE,
    TREE_FIELDS,
    UNREAD,
    FlowGraph,
    Record,
    Records,
    make_root,
    push_flow,
    set_excess,
)

ANY = -1  # In place of the label whose nodes may move.

# A search stalls after this many steps for each arc that it has read, and for a few more.
_FIRST_PATIENCE, _FEW_ARCS = 3, 20_000

SEARCH = np.dtype(
    [
        *TREE_FIELDS,
        ("last_read", "u4"),
        ("old", "i4"),  # The label whose nodes may move.
        *((name, "i8") for name in ("first", "last")),  # The nodes that may move.
        *((name, "i8") for name in ("first_word", "last_word", "word")),  # With the rim, by 64s.
        *((name, "i8") for name in ("next_slot", "last_slot")),  # The records that it may fill.
        # The moves that it has made, that it may make, and that it had made when one last helped.
        *((name, "i8") for name in ("made", "most", "helped")),
        # It stalls when the work since it began reaches its patience times the arcs read.
        *((name, "i8") for name in ("began", "patience", "n_arcs")),
        ("largest", "f8"),  # The most that edges have added to any excess, or taken from it.
        ("gap", "S64"),  # So that no two threads write to one cache line.
    ],
    align=True,
)

# Bit sets of nodes, for each label: those that have it (for swaps alone), that are pending, and
# whose edges may carry some of its flow. Label 0 also has those at or beside a change in this move.
MEMBERS, PENDING, FLOWING, CHANGED = range(4)


class Messages(NamedTuple):
    """The warm start's messages on a `Lattice`.

    Attributes
    ----------
    edges : (D, P, rows, padding + lanes) ndarray
        The first K rows hold the last message along each edge, for each of the P colours of
        `trws_warm_start`.
    order : (P,) ndarray
        When each colour is updated in a forward sweep. It is empty if there are no messages.
    scale : float
        How many of these integers make a cost of 1.
    """

    edges: NDArray[np.int16]
    order: NDArray[np.int64]
    padding: int
    scale: float


NO_MESSAGES = Messages(np.empty((0, 0, 0, 0), np.int16), np.empty(0, np.int64), 0, 1.0)


class DirectedEdges(NamedTuple):
    """The edges and auxiliary nodes of `higher_order`. An edge costs its strength or nothing.

    Attributes
    ----------
    first_edge, first_node : int
        The numbers of the first such edge and node. An edge leads from its first end to its second.
    kinds : ndarray
        For each edge, `GAIN` if it leaves a gain node, `LOSS` if it enters a loss node, or else the
        label of a star, whose child it leads from.
    gains, losing : ndarray
        For each node: what moving gains, and the label whose members pay a loss node for moving,
        which may be `EVERY` or `NONE`.
    """

    first_edge: int
    first_node: int
    kinds: NDArray[np.int32]
    gains: NDArray[np.float64]
    losing: NDArray[np.int32]


GAIN, LOSS = -1, -2
EVERY, NONE = -1, -2


@lean_kernel
def make_moves(
    costs: NodeCosts,
    labels: NDArray[np.int32],
    edges: EdgeCosts,
    lattice: Lattice,
    messages: Messages,
    directed: DirectedEdges | None,
    graph: FlowGraph,
    slots: NDArray[np.uint32],
    sets: NDArray[np.uint64],
    search: Record,
    moves: NDArray[np.int32],
    budget: int,
) -> bool:
    """Make ``(old, new)`` moves in a cycle, until none helps or the search has made its ``most``.

    Tell whether that is done. It stops, to be called again, after about ``budget`` steps, when it
    runs out of records, or when it stalls. ``slots`` has the record of each node, or `END`.
    """
    limit, degree = search.work + budget, 2 * len(lattice.steps)
    while search.made < min(search.most, search.helped + len(moves)):
        move = search.made % len(moves)
        search.old, search.new = moves[move, 0], moves[move, 1]
        while True:
            if search.work >= limit or search.next_slot + degree >= search.last_slot:
                return False
            pending = _next_pending(sets, search)
            if pending >= 0:
                slot = _slot_of(graph.nodes, slots, search, pending, degree)
            else:
                stalls_at = search.began + search.patience * search.n_arcs
                slot = push_flow(graph, search, min(limit, stalls_at))
            if slot == END:
                break
            node, new = graph.nodes[slot], np.int32(search.new)
            own, offered = _own_costs(costs, labels, directed, node.index, new)
            may_gain = sets[FLOWING, search.new, node.index >> 6] & _bit(node.index) != 0
            may_gain = (may_gain | (offered < node.cost)) & (labels[node.index] != new)
            if pending >= 0 and not may_gain:
                continue
            if search.first <= node.index < search.last:
                if not node.is_listed:
                    _list_arcs(labels, edges, lattice, messages, graph, slots, search, slot)
                _read_node(labels, edges, directed, graph, search, node, own, offered)
            else:
                node.excess = -np.inf
            node.next_active, node.next_read = slot, search.last_read
            search.last_read, search.n_arcs = slot, search.n_arcs + node.stop - node.start
            make_root(graph.nodes, search, slot)
        if search.first_active != END:
            return False
        search.made += 1
        if _accept(labels, directed, graph, sets, search):
            search.helped = search.made
    return True


@lean_inline
def _next_pending(sets: NDArray[np.uint64], search: Record) -> Int:
    """Take the next pending node that has the old label; −1 if there is none."""
    for word in range(uintp(search.word), uintp(search.last_word)):
        nodes = sets[PENDING, search.new, word]
        if search.old != ANY:
            nodes &= sets[MEMBERS, np.uint32(search.old), word]
        if nodes:
            index = 64 * np.int64(word) + np.int64(trailing_zeros(nodes))  # type: ignore[call-arg]
            sets[PENDING, search.new, word] ^= _bit(np.uint32(index))
            search.word, search.work, search.began = word, search.work + 4, search.began + 4
            return index
    search.word = search.last_word
    return -1


@lean_inline
def _own_costs(
    costs: NodeCosts, labels: NDArray[np.int32], directed: DirectedEdges | None, node: Int, new: Int
) -> tuple[float, float]:
    """Give what a node itself costs with its label, and with the new one."""
    if directed is not None and node >= directed.first_node:
        return 0.0, -directed.gains[node - directed.first_node]
    return node_cost(costs, node, labels[node]), node_cost(costs, node, new)


@lean_inline
def _slot_of(
    nodes: Records, slots: NDArray[np.uint32], search: Record, index: int, degree: int
) -> Int:
    """Find a node's record, or fill a new one, which has room for ``degree`` arcs."""
    if slots[index] == END:
        node = nodes[search.next_slot]
        node.index, node.parent, node.cost, node.is_listed = index, UNREAD, np.inf, False
        node.start = node.stop = search.next_slot * degree
        node.growing = node.adopting = 0
        slots[index], search.next_slot = search.next_slot, search.next_slot + 1
    return slots[index]


@lean_inline
def _list_arcs(
    labels: NDArray[np.int32],
    edges: EdgeCosts,
    lattice: Lattice,
    messages: Messages,
    graph: FlowGraph,
    slots: NDArray[np.uint32],
    search: Record,
    slot: Int,
) -> None:
    """List the arcs of a node of the lattice, and set up those of its edges that are new."""
    node, n_steps = graph.nodes[slot], len(lattice.steps)
    for turn in range(2 * n_steps):
        other, row = lattice_arc(lattice, node.index, turn)
        if row < 0:
            continue
        arc, direction, is_second = graph.arcs[node.stop], turn >> 1, turn & 1
        arc.head = _slot_of(graph.nodes, slots, search, other, 2 * n_steps)
        edge = (arc.head if is_second else slot) * n_steps + direction
        arc.end, node.stop = 2 * edge + is_second, node.stop + 1
        if not graph.nodes[arc.head].is_listed:
            for column in range(edges.strength.shape[1]):
                edges.strength[edge, column] = lattice.strength[row, column]
            beside = np.uint32(other)
            first, second = (beside, node.index) if is_second else (node.index, beside)
            _first_flows(
                labels, edges, messages, graph.flows, uintp(edge), uintp(direction), first, second
            )
    node.is_listed = True


@lean_inline
def _first_flows(
    labels: NDArray[np.int32],
    edges: EdgeCosts,
    messages: Messages,
    flows: NDArray[np.float64],
    edge: Int,
    direction: Int,
    first: Int,
    second: Int,
) -> None:
    """Give an edge the flows that make the same reparametrisation as its message, if any."""
    n_colours, end = np.uint32(len(messages.order)), np.uint32(2 * edge)
    if not n_colours:
        for label in range(len(flows)):
            flows[label, edge] = 0
        return
    colour, lane = first % n_colours, uintp(first // n_colours + messages.padding)
    to_first = messages.order[second % n_colours] < messages.order[colour]
    a, b = labels[first], labels[second]
    received = messages.edges[direction, colour, uintp(a if to_first else b), lane]
    sign, unit, now = 2.0 * to_first - 1, 1 / messages.scale, pair_cost(edges, end, a, b)
    for label in range(uintp(len(flows))):
        half = (pair_cost(edges, end, np.int32(label), np.int32(label)) - now) / 2
        message = messages.edges[direction, colour, label, lane] - received
        flows[label, edge] = sign * (message * unit - half)


@lean_inline
def _read_node(
    labels: NDArray[np.int32],
    edges: EdgeCosts,
    directed: DirectedEdges | None,
    graph: FlowGraph,
    search: Record,
    node: Record,
    cost: float,
    offered: float,
) -> None:
    """Work out a node's excess and capacities, keeping what fits of the earlier flow.

    An arc costs ``neither`` if neither end takes the new label, ``tail`` or ``head`` if that one
    alone does, and else ``both``.
    """
    own, new, is_swap = labels[node.index], np.int32(search.new), search.old != ANY
    excess, shares = cost - offered, 0.0
    for place in range(node.start, node.stop):
        end, beside = graph.arcs[place].end, graph.nodes[graph.arcs[place].head].index
        other, edge = labels[beside], end >> 1
        if directed is not None and edge >= directed.first_edge:
            strength, both = edges.strength[edge, 0], 0.0
            neither, tail, head = _directed_costs(directed, labels, end, node.index, beside, new)
            neither, tail, head = neither * strength, tail * strength, head * strength
        else:
            neither, tail = pair_cost(edges, end, own, other), pair_cost(edges, end, new, other)
            head, both = pair_cost(edges, end, own, new), pair_cost(edges, end, new, new)
        if other == new or (is_swap and other != own):
            share, graph.residual[end] = tail - neither, 0.0
        else:
            half, sign = (both - neither) / 2, 1.0 - 2.0 * (end & 1)
            out, back = tail - neither - half, head - neither - half
            correction = max(-(out + back) / 2, 0.0)  # Rounding can bend a metric.
            sent = sign * graph.flows[search.new, edge]
            kept = min(max(sent, -(back + correction)), out + correction)
            graph.flows[search.new, edge] = sign * kept
            share, graph.residual[end] = half + kept, out + correction - kept
        excess, shares, cost = excess - share, shares + abs(share), cost + neither
    node.cost, search.largest = cost, max(search.largest, shares)
    set_excess(node, excess, shares)


@lean_inline
def _directed_costs(
    directed: DirectedEdges, labels: NDArray[np.int32], end: Int, tail: Int, head: Int, new: Int
) -> tuple[Any, Any, Any]:
    """Tell whether a directed edge is paid if neither end moves, the tail alone, or the head."""
    first, second = (head, tail) if end & 1 else (tail, head)
    kind, a, b = directed.kinds[(end >> 1) - directed.first_edge], labels[first], labels[second]
    neither = at_second = False
    if kind == GAIN:
        at_first = b != new
    elif kind == LOSS:
        losing = directed.losing[second - directed.first_node]
        at_first = (losing == a) | (losing == EVERY)
    else:
        neither, at_first = (b != kind) & (a == kind), (b != kind) & (new == kind)
        at_second = (a == kind) & (new != kind)
    return (neither, at_second, at_first) if end & 1 else (neither, at_first, at_second)


@lean_inline
def _accept(
    labels: NDArray[np.int32],
    directed: DirectedEdges | None,
    graph: FlowGraph,
    sets: NDArray[np.uint64],
    search: Record,
) -> bool:
    """Give the new label to the nodes that are left in the trees. Tell whether there are any."""
    n_nodes = len(labels) if directed is None else directed.first_node
    new, helped = search.new, False
    while search.last_read != END:
        node = graph.nodes[search.last_read]
        word, bit = node.index >> 6, _bit(node.index)
        sets[FLOWING, new, word] |= bit
        if not search.first <= node.index < search.last:
            sets[PENDING, new, word] |= bit
        elif node.parent > FREE and node.index < n_nodes:
            sets[MEMBERS, labels[node.index], word] &= ~bit
            sets[MEMBERS, new, word] |= bit
            labels[node.index], helped = new, True
            for place in range(node.start, node.stop + 1):
                changed = graph.nodes[graph.arcs[place].head] if place < node.stop else node
                changed.cost = np.inf
                sets[CHANGED, 0, changed.index >> 6] |= _bit(changed.index)
        node.parent, search.last_read = UNREAD, node.next_read
    for word in range(search.first_word, search.last_word if helped else 0):
        if sets[CHANGED, 0, word]:
            for label in range(sets.shape[1]):
                sets[PENDING, label, word] |= sets[CHANGED, 0, word]
            sets[CHANGED, 0, word] = 0
    search.work += (search.last_word - search.first_word) // 8
    search.word, search.began = search.first_word, search.work
    search.patience, search.n_arcs = _FIRST_PATIENCE, _FEW_ARCS
    return helped


@lean_kernel
def drop_move(nodes: Records, sets: NDArray[np.uint64], search: Record) -> None:
    """Forget the trees of the move under way, but keep its flow. What it has read is pending."""
    while search.last_read != END:
        node = nodes[search.last_read]
        for kind in PENDING, FLOWING:
            sets[kind, search.new, node.index >> 6] |= _bit(node.index)
        node.parent, search.last_read = UNREAD, node.next_read
    search.word, search.first_active, search.n_arcs = search.first_word, END, _FEW_ARCS


@lean_inline
def _bit(index: Int) -> Int:
    return uintp(1) << uintp(index & 63)


def new_search(n_nodes: int, start: int, stop: int, rim: int) -> Record:
    """Begin a search in the block ``start:stop``. Both are multiples of 64, or the last node."""
    search = np.zeros(1, SEARCH)[0]
    search["first_active"] = search["first_orphan"] = search["last_read"] = END
    search["first"], search["last"] = start + rim * (start > 0), stop - rim * (stop < n_nodes)
    search["first_word"] = search["word"] = start // 64
    search["last_word"] = -(-stop // 64)
    search["patience"], search["n_arcs"] = _FIRST_PATIENCE, _FEW_ARCS
    return search


def add_nodes(sets: NDArray[np.uint64], nodes: NDArray[np.bool_]) -> None:
    """Add the marked nodes to one bit set, or to each of several."""
    bits = np.packbits(nodes, bitorder="little")
    sets.view(np.uint8)[..., : len(bits)] |= bits
