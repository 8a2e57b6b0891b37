"""The maximum flow of a move: Boykov and Kolmogorov's (2004), with source trees only.

Few nodes gain by a move, and what they gain is mostly lost to their near neighbours. So trees grow
from those nodes alone, and `push_flow` asks for a node's costs when a tree first reaches it.

`maxflow.boykov_kolmogorov` has sink trees too, and integer capacities for every node. Here most
nodes are never read, and float64 keeps small costs beside huge ones without a second try.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel

# Records keep a node in one place in the memory. They also spare the compiler, whose time grows
# with the number of arrays that each function takes.
Record: TypeAlias = Any
Records: TypeAlias = Any

NODE = np.dtype(
    [
        ("excess", "f8"),  # What it gains by moving, less what has flowed from it.
        ("parent", "i4"),  # The parent's end of their edge, or one of the four marks below.
        ("above", "u4"),  # The parent.
        ("timestamp", "i8"),  # When it was last seen to reach a root, and in how many steps.
        ("start", "u4"),  # Its range of arcs.
        ("stop", "u4"),
        ("growing", "u4"),  # Its current arc for growth, counted from `start`.
        ("unseen", "u4"),  # How many arcs growth has yet to look at. It is active if there are any.
        ("adopting", "u4"),  # A hub's current arc for adoption.
        ("next_active", "u4"),  # Three linked lists.
        ("next_orphan", "u4"),
        ("next_read", "u4"),
        ("cost", "f8"),  # What it and its edges cost; infinite if changed since it was read.
        ("index", "u4"),  # Its number in the network.
        ("is_listed", "?"),  # Whether all its arcs are there.
    ],
    align=True,
)

UNREAD, FREE, ORPHAN, ROOT = -4, -3, -2, -1  # Nodes from ORPHAN up are in a tree.
END = np.uint32(2**32 - 1)  # Of a linked list.

# The fields of a search's record that the trees need.
TREE_FIELDS = [
    *((name, "u4") for name in ("first_active", "last_active", "first_orphan")),
    ("new", "u4"),  # The label on offer.
    *((name, "i8") for name in ("clock", "work")),
]

_HUB = 32  # A node with more arcs than this takes the first parent that it finds.
_TICK = 2**24  # A node's `timestamp` is a multiple of this, plus its depth.
_NOISE = 1e-13


class FlowGraph(NamedTuple):
    """The nodes that moves have reached, and the flow that the last move to each label left.

    Attributes
    ----------
    nodes, arcs : ndarray of `NODE`, and of `layout.ARC`
    residual : (2 E,) ndarray
        For each end of each edge, the residual capacity of the arc from it.
    flows : (K, E) ndarray
        From each edge's first end to its second.
    """

    nodes: Records
    arcs: Records
    residual: NDArray[np.float64]
    flows: NDArray[np.float64]


def listed_graph(
    starts: NDArray[np.int64], arcs: Records, n_edges: int, n_labels: int
) -> FlowGraph:
    """Give each node the record of its own number, with the arcs from its start to the next."""
    nodes = np.zeros(len(starts) - 1, NODE)
    _fill_records(nodes, starts)
    return FlowGraph(nodes, arcs, np.empty(2 * n_edges), np.zeros((n_labels, n_edges)))


@lean_kernel
def _fill_records(nodes: Records, starts: NDArray[np.int64]) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        node.index, node.start, node.stop = index, starts[index], starts[index + 1]
        node.parent, node.cost, node.is_listed = UNREAD, np.inf, True


@lean_inline
def push_flow(graph: FlowGraph, search: Record, limit: int) -> Int:
    """Grow trees and push flow. Give a node that must be read first, or else `END`.

    It also stops when its work is up to the ``limit``. Otherwise no node is then active.
    """
    while search.first_active != END and search.work < limit:
        slot = search.first_active
        node = graph.nodes[slot]
        if node.unseen == 0 or node.parent == FREE:
            node.unseen, search.first_active, node.next_active = 0, node.next_active, slot
            continue
        arc = graph.arcs[node.start + node.growing]
        other = graph.nodes[arc.head]
        search.work += 1
        if other.parent <= FREE and graph.residual[arc.end] > 0:
            if other.parent == UNREAD:
                return arc.head
            if other.excess < 0:
                _augment(graph, search, slot, arc)
                _adopt_orphans(graph, search)
                continue
            other.parent, other.above = arc.end, slot
            _activate(graph.nodes, search, arc.head)
        node.unseen -= 1
        node.growing = node.growing + 1 if node.start + node.growing + 1 < node.stop else 0
    return END


@lean_inline
def make_root(nodes: Records, search: Record, slot: Int) -> None:
    """Make a node a root if it has any excess, and free otherwise."""
    nodes[slot].parent, nodes[slot].timestamp = FREE, 0
    if nodes[slot].excess > 0:
        nodes[slot].parent = ROOT
        _activate(nodes, search, slot)


@lean_inline
def set_excess(node: Record, excess: float, moved: float) -> None:
    """Store an excess, unless it is rounding beside the node's costs and the flow ``moved``."""
    node.excess = excess if abs(excess) > _NOISE * (abs(node.cost) + moved) else 0.0


@lean_inline
def _augment(graph: FlowGraph, search: Record, slot: Int, arc: Record) -> None:
    """Augmentation: saturate the path from a root to the far end of an arc."""
    sink, root = graph.nodes[arc.head], graph.nodes[slot]
    amount, length = min(-sink.excess, graph.residual[arc.end]), 0
    while root.parent != ROOT:
        amount = min(amount, graph.residual[np.uint32(root.parent)])
        root, length = graph.nodes[root.above], length + 1
    amount = min(amount, root.excess)
    search.work += length
    sink.excess += amount
    set_excess(root, root.excess - amount, amount)
    send(graph, search, arc.end, amount)
    for left in range(length, -1, -1):
        node = graph.nodes[slot]
        if (send(graph, search, np.uint32(node.parent), amount) if left else node.excess) == 0:
            node.parent, node.next_orphan, search.first_orphan = ORPHAN, search.first_orphan, slot
        slot = node.above


@lean_inline
def _adopt_orphans(graph: FlowGraph, search: Record) -> None:
    """Adoption: find each orphan a parent or free it, beginning nearest to the roots."""
    search.clock += _TICK
    slot = last = search.first_orphan
    while slot != END:
        node = graph.nodes[slot]
        search.work += 4
        if not _find_parent(graph, search.clock, node):
            last = _free_orphan(graph, search, node, last)
        last = node.next_orphan if last == slot else last
        slot = node.next_orphan
    search.first_orphan = END


@lean_inline
def _find_parent(graph: FlowGraph, clock: int, node: Record) -> bool:
    """Give an orphan the parent nearest to a root, or a hub the first. Tell if there is one."""
    nearest, degree, best = _TICK, np.int64(node.stop) - node.start, graph.arcs[0]
    for turn in range(node.adopting, node.adopting + degree):
        place = turn if turn < degree else turn - degree
        arc = graph.arcs[np.uint32(node.start + place)]
        if graph.nodes[arc.head].parent > ORPHAN and graph.residual[arc.end ^ 1] > 0:
            depth = _depth(graph.nodes, clock, graph.nodes[arc.head])
            if depth < nearest:
                nearest, best = depth, arc
                if degree > _HUB:
                    node.adopting = place
                    break
    if nearest < _TICK:
        node.parent, node.above = best.end ^ 1, best.head
    return nearest < _TICK


@lean_inline
def _depth(nodes: Records, clock: int, node: Record) -> int:
    """Give a node's distance from its root, and note it along the way; `_TICK` if it has none."""
    top, steps = node, 0
    while top.timestamp < clock and top.parent >= 0:
        top, steps = nodes[top.above], steps + 1
    if top.parent == ORPHAN:
        return _TICK
    depth: int = min(steps + max(top.timestamp - clock, 0), _TICK - 1)
    for step in range(steps):
        node.timestamp, node = clock + max(depth - step, 0), nodes[node.above]
    return depth


@lean_inline
def _free_orphan(graph: FlowGraph, search: Record, node: Record, last: Int) -> Int:
    """Free an orphan, so that its neighbours may grow into it again.

    Its children are orphans too, and are listed after the ``last``. Give the new last.
    """
    node.parent = FREE
    for place in range(node.start, node.stop):
        arc = graph.arcs[place]
        other = graph.nodes[arc.head]
        if other.parent > FREE:
            if graph.residual[arc.end ^ 1] > 0:
                _activate(graph.nodes, search, arc.head)
            if other.parent == arc.end:
                other.parent, other.next_orphan = ORPHAN, graph.nodes[last].next_orphan
                graph.nodes[last].next_orphan = last = arc.head
    return last


@lean_inline
def _activate(nodes: Records, search: Record, slot: Int) -> None:
    """Let growth look at all of a node's arcs. One that is not in the queue links to itself."""
    node = nodes[slot]
    node.unseen = node.stop - node.start
    if node.next_active == slot:
        node.next_active = END
        if search.first_active == END:
            search.first_active = slot
        else:
            nodes[search.last_active].next_active = slot
        search.last_active = slot


@lean_inline
def send(graph: FlowGraph, search: Record, end: Int, amount: float) -> Any:
    """Push flow from one end of an edge, and give the residual capacity that is left."""
    graph.flows[search.new, end >> 1] += (1 - 2 * (end & 1)) * amount
    graph.residual[end ^ 1] += amount
    graph.residual[end] -= amount
    return graph.residual[end]
