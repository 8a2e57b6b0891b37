"""The cut of one move on any graph, built only where flow has to go.

Few nodes gain by a move, and what they gain is mostly lost to their near neighbours. So search
trees grow from those nodes alone (the source trees of Boykov and Kolmogorov 2004), and a node's
costs are read when a tree first reaches it. What is left in the trees takes the new label.

This stands apart from the solver of whole grids, which has sink trees too, int32 rooms for every
node, and neighbours at fixed steps. Here most nodes are never read, the graph may be any, and
float64 keeps small costs beside huge ones without a second try.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline
from .problem import Problem, is_full, list_arcs, node_cost, pair_cost

ANY = -1  # In place of the label whose nodes may move.

# In place of a parent's end of an edge. Those from ORPHAN up are in a tree.
UNREAD, FREE, ORPHAN, ROOT = -4, -3, -2, -1
_TICK = 2**24  # A node's `checked` is a multiple of this, plus its depth.
_NOISE = 1e-13
_FIRST_PATIENCE = 3  # Steps along paths, for each node read, after which excess is gathered.

# The fields of `Search.state`.
OLD, NEW, N_READ, HEAD, N_ACTIVE, N_ORPHANS, CLOCK, WORK, WALKED, PATIENCE = range(10)


class Search(NamedTuple):
    """One move's trees.

    Attributes
    ----------
    room : For each end of each edge, how much more may flow from it.
    excess : What each node gains by moving, less what has flowed from it.
    paid : What each node and its edges cost; infinite if that has changed since it was read.
    above, parent : Each node's parent, and the parent's end of their edge.
    checked : When the node was last seen to reach a root, and in how many steps.
    is_active, active : The nodes whose trees may yet grow from them, as marks and as a ring.
    orphans, read : The nodes that have lost their parents, and those whose costs were read.
    largest : One number: the most that edges have added to any excess, or taken from it.
    """

    room: NDArray[np.float64]
    excess: NDArray[np.float64]
    paid: NDArray[np.float64]
    above: NDArray[np.uint32]
    parent: NDArray[np.int32]
    checked: NDArray[np.int64]
    is_active: NDArray[np.bool_]
    active: NDArray[np.uint32]
    orphans: NDArray[np.uint32]
    read: NDArray[np.uint32]
    largest: NDArray[np.float64]
    state: NDArray[np.int64]


def new_search(n_nodes: int) -> Search:
    """Make room for the trees of this many nodes, and as yet for no edge."""
    return Search(
        np.empty(0),
        np.empty(n_nodes),
        np.empty(n_nodes),
        np.empty(n_nodes, np.uint32),
        np.full(n_nodes, UNREAD, np.int32),
        np.zeros(n_nodes, np.int64),
        np.zeros(n_nodes, bool),
        np.empty(n_nodes, np.uint32),
        np.empty(n_nodes, np.uint32),
        np.empty(n_nodes, np.uint32),
        np.zeros(1),
        np.zeros(PATIENCE + 1, np.int64),
    )


@lean_inline
def begin_move(search: Search, old: Int, new: Int) -> None:
    """Let nodes with the ``old`` label take the ``new``. A move that is under way goes on."""
    state = search.state
    if not state[N_READ]:
        state[WALKED], state[PATIENCE] = 0, _FIRST_PATIENCE
    state[OLD], state[NEW] = old, new


@lean_inline
def read_node(problem: Problem, search: Search, node: Int) -> None:
    """Work out a node's excess and capacities, keeping what fits of the earlier flow."""
    state, own, new = search.state, problem.labels[node], uintp(search.state[NEW])
    if not problem.stops[node]:
        list_arcs(problem, node)
    paid = node_cost(problem.costs, node, own)
    excess = paid - node_cost(problem.costs, node, new)
    shares, flows = 0.0, problem.flows[new]
    for arc in range(problem.starts[node], problem.stops[node]):
        end, other = problem.ends[arc], problem.labels[problem.neighbours[arc]]
        neither = pair_cost(problem, end, own, other)
        alone = pair_cost(problem, end, new, other) - neither
        if other == state[NEW] or (state[OLD] != ANY and other != own):
            share, search.room[end] = alone, 0.0
        else:
            half = (pair_cost(problem, end, new, new) - neither) / 2
            out, back = alone - half, pair_cost(problem, end, own, new) - neither - half
            mend = max(-(out + back) / 2, 0.0)  # Rounding can bend a metric.
            sent = _sign(end) * flows[uintp(end >> 1)]
            kept = min(max(sent, -(back + mend)), out + mend)
            flows[uintp(end >> 1)] = _sign(end) * kept
            share, search.room[end] = half + kept, out + mend - kept
        excess, shares, paid = excess - share, shares + abs(share), paid + neither
    search.paid[node], search.largest[0] = paid, max(search.largest[0], shares)
    _set_excess(search, node, excess, shares)
    search.read[uintp(state[N_READ])] = node
    state[N_READ] += 1
    _take_root(search, node)


@lean_inline
def _set_excess(search: Search, node: Int, excess: Any, moved: Any) -> None:
    """Store an excess, unless it is rounding beside the node's costs and the flow ``moved``."""
    noise = _NOISE * (abs(search.paid[node]) + moved)
    search.excess[node] = excess if abs(excess) > noise else 0.0


@lean_inline
def _take_root(search: Search, node: Int) -> None:
    search.parent[node] = FREE
    if search.excess[node] > 0:
        search.parent[node] = ROOT
        _activate(search, node)


@lean_inline
def push_flow(problem: Problem, search: Search, budget: int) -> None:
    """Grow trees and push flow until no node is active, or the work is up to the budget."""
    state = search.state
    while state[N_ACTIVE] and state[WORK] < budget and not is_full(problem):
        node = search.active[uintp(state[HEAD])]
        arc = _grow(problem, search, node) if search.parent[node] > ORPHAN else -1
        if arc < 0:
            search.is_active[node] = False
            state[HEAD] = state[HEAD] + 1 if state[HEAD] + 1 < search.active.size else 0
            state[N_ACTIVE] -= 1
        else:
            _augment(problem, search, node, uintp(arc))
            _settle_orphans(problem, search)
            if state[WALKED] > state[PATIENCE] * state[N_READ]:
                state[WALKED], state[PATIENCE] = 0, 2 * state[PATIENCE]
                _gather(problem, search)


@lean_inline
def _gather(problem: Problem, search: Search) -> None:
    """Roll small excesses and lacks together, so that fewer paths will drain them. Plant anew."""
    for index in range(search.state[N_READ] - 1, -1, -1):
        node = search.read[index]
        amount, search.parent[node] = search.excess[node], ORPHAN
        for arc in range(problem.starts[node], problem.stops[node]):
            other, end = problem.neighbours[arc], problem.ends[arc]
            waits = search.parent[other] != UNREAD and search.parent[other] != ORPHAN
            if waits and 2 * abs(amount) < search.room[end ^ uintp(amount < 0)]:
                _send(problem, search, end, amount)
                search.excess[node] = 0
                _set_excess(search, other, search.excess[other] + amount, abs(amount))
                break
    for index in range(search.state[N_READ]):
        _take_root(search, search.read[index])


@lean_inline
def _grow(problem: Problem, search: Search, node: Int) -> Int:
    """Take in a node's free neighbours. Give an arc to one that lacks flow, or −1 for none."""
    for arc in range(problem.starts[node], problem.stops[node]):
        search.state[WORK] += 1
        other, end = problem.neighbours[arc], problem.ends[arc]
        if search.parent[other] > FREE or search.room[end] <= 0:
            continue
        if search.parent[other] == UNREAD:
            read_node(problem, search, other)
        if search.excess[other] < 0:
            return np.int64(arc)
        if search.parent[other] == FREE:
            search.parent[other], search.above[other] = end, node
            _activate(search, other)
    return -1


@lean_inline
def _augment(problem: Problem, search: Search, node: Int, arc: Int) -> None:
    """Push all that fits from a root to the far end of an arc, and orphan what that cuts off."""
    sink, top = problem.neighbours[arc], node
    amount = min(-search.excess[sink], search.room[problem.ends[arc]])
    while search.parent[top] != ROOT:
        amount = min(amount, search.room[uintp(search.parent[top])])
        top = search.above[top]
        search.state[WORK] += 1
        search.state[WALKED] += 1
    amount = min(amount, search.excess[top])
    _send(problem, search, problem.ends[arc], amount)
    while node != top:
        end = uintp(search.parent[node])
        _send(problem, search, end, amount)
        if search.room[end] == 0:
            _orphan(search, node)
        node = search.above[node]
    search.excess[sink] += amount
    _set_excess(search, top, search.excess[top] - amount, amount)
    if search.excess[top] == 0:
        _orphan(search, top)


@lean_inline
def _settle_orphans(problem: Problem, search: Search) -> None:
    """Find each orphan a parent or free it: those nearest the roots first, with their children."""
    state = search.state
    state[CLOCK] += _TICK
    for on_path in range(state[N_ORPHANS] - 1, -1, -1):
        place, state[N_ORPHANS] = on_path, on_path + 1
        while place < state[N_ORPHANS]:
            node, place = search.orphans[uintp(place)], place + 1
            if not _adopt(problem, search, node):
                _release(problem, search, node)
        state[WORK] += 4 * (place - on_path)
    state[N_ORPHANS] = 0


@lean_inline
def _adopt(problem: Problem, search: Search, node: Int) -> bool:
    """Give an orphan the parent that is nearest to a root, and tell whether there is one."""
    nearest = _TICK
    for arc in range(problem.starts[node], problem.stops[node]):
        other, end = problem.neighbours[arc], problem.ends[arc] ^ uintp(1)
        if search.parent[other] > ORPHAN and search.room[end] > 0:
            depth = _depth(search, other)
            if depth < nearest:
                nearest, best, above = depth, end, other
    if nearest == _TICK:
        return False
    search.parent[node], search.above[node] = best, above
    return True


@lean_inline
def _depth(search: Search, node: Int) -> int:
    """Give a node's distance from its root, and note it along the way; `_TICK` if it has none."""
    top, clock = node, search.state[CLOCK]
    depth: Int = 0
    while search.checked[top] < clock and search.parent[top] >= 0:
        top, depth = search.above[top], depth + 1
    if search.parent[top] == ORPHAN:
        return _TICK
    depth = below = min(depth + max(search.checked[top] - clock, 0), _TICK - 1)
    while node != top:
        search.checked[node] = clock + max(below, 0)
        node, below = search.above[node], below - 1
    return depth


@lean_inline
def _release(problem: Problem, search: Search, node: Int) -> None:
    """Free an orphan: its children are orphans, and its neighbours may grow into it again."""
    search.parent[node] = FREE
    for arc in range(problem.starts[node], problem.stops[node]):
        other, end = problem.neighbours[arc], problem.ends[arc]
        if search.parent[other] > FREE:
            if search.room[end ^ uintp(1)] > 0:
                _activate(search, other)
            if search.parent[other] == np.int64(end):
                _orphan(search, other)


@lean_inline
def _orphan(search: Search, node: Int) -> None:
    search.parent[node] = ORPHAN
    search.orphans[uintp(search.state[N_ORPHANS])] = node
    search.state[N_ORPHANS] += 1


@lean_inline
def _activate(search: Search, node: Int) -> None:
    if not search.is_active[node]:
        search.is_active[node] = True
        place, size = search.state[HEAD] + search.state[N_ACTIVE], search.active.size
        search.active[uintp(place if place < size else place - size)] = node
        search.state[N_ACTIVE] += 1


@lean_inline
def _send(problem: Problem, search: Search, end: Int, amount: Any) -> None:
    search.room[end] -= amount
    search.room[end ^ uintp(1)] += amount
    problem.flows[uintp(search.state[NEW]), uintp(end >> 1)] += _sign(end) * amount


@lean_inline
def _sign(end: Int) -> float:
    """Give what turns an edge's flow into that from this end."""
    return 1.0 - 2.0 * np.int64(end & 1)
