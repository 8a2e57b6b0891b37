"""The dynamic max-flow that makes the moves, at a cost that grows with what they change.

Few nodes gain by a move, and what they gain is mostly lost to their near neighbours. So search
trees grow from those nodes alone (the source trees of Boykov and Kolmogorov 2004), and a node's
costs are read when a tree first reaches it. What is left in the trees takes the new label.

The flow that a move leaves proves that no other node gains by it. Each label keeps its flow, and
that proof holds until a label nearby changes (Kohli and Torr 2007; Alahari, Kohli and Torr 2008).
The `ActiveSet` holds the nodes of which it no longer does.

`maxflow.boykov_kolmogorov` has sink trees too, and integer capacities for every node. Here most
nodes are never read, and float64 keeps small costs beside huge ones without a second try.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from ..maxflow.boykov_kolmogorov import ADOPTION, GROWTH, HUB
from .layout import Problem, auxiliary_index, is_full, list_arcs, move_costs, node_cost

ANY = -1  # In place of the label whose nodes may move.

# In place of a parent's end of an edge. Those from ORPHAN up are in a tree.
UNREAD, FREE, ORPHAN, ROOT = -4, -3, -2, -1
_TICK = 2**24  # A node's `timestamp` is a multiple of this, plus its depth.
_NOISE = 1e-13
_FIRST_MERGE = 3  # Steps along paths, for each node read, after which excess is merged.

# The fields of `Search.state`.
OLD, NEW, N_READ, HEAD, N_ACTIVE, N_ORPHANS, CLOCK, WORK, WALKED, MERGE_AFTER = range(10)


class Search(NamedTuple):
    """One move's trees.

    Attributes
    ----------
    residual : For each end of each edge, the residual capacity of the arc from it.
    excess : What each node gains by moving, less what has flowed from it.
    current_cost : What each node and its edges cost; infinite if changed since it was read.
    above, parent : Each node's parent, and the parent's end of their edge.
    timestamp : When the node was last seen to reach a root, and in how many steps.
    current_arcs : Where in a hub's list its growth and its adoption last succeeded.
    is_active, active : The active nodes, whose trees may yet grow: as marks, and as a ring buffer.
    orphans, read : The nodes that have lost their parents, and those whose costs were read.
    largest : One number: the most that edges have added to any excess, or taken from it.
    """

    residual: NDArray[np.float64]
    excess: NDArray[np.float64]
    current_cost: NDArray[np.float64]
    above: NDArray[np.uint32]
    parent: NDArray[np.int32]
    timestamp: NDArray[np.int64]
    current_arcs: NDArray[np.uint32]
    is_active: NDArray[np.bool_]
    active: NDArray[np.uint32]
    orphans: NDArray[np.uint32]
    read: NDArray[np.uint32]
    largest: NDArray[np.float64]
    state: NDArray[np.int64]


def new_search(n_nodes: int) -> Search:
    """Allocate the trees of this many nodes, and as yet no edge."""
    return Search(
        np.empty(0),
        np.empty(n_nodes),
        np.empty(n_nodes),
        np.empty(n_nodes, np.uint32),
        np.full(n_nodes, UNREAD, np.int32),
        np.zeros(n_nodes, np.int64),
        np.zeros((n_nodes, 2), np.uint32),
        np.zeros(n_nodes, bool),
        np.empty(n_nodes, np.uint32),
        np.empty(n_nodes, np.uint32),
        np.empty(n_nodes, np.uint32),
        np.zeros(1),
        np.zeros(MERGE_AFTER + 1, np.int64),
    )


@lean_inline
def begin_move(search: Search, old: Int, new: Int) -> None:
    """Let nodes with the ``old`` label take the ``new``. A move that is under way goes on."""
    state = search.state
    if not state[N_READ]:
        state[WALKED], state[MERGE_AFTER] = 0, _FIRST_MERGE
    state[OLD], state[NEW] = old, new


@lean_inline
def read_node(problem: Problem, search: Search, node: Int) -> None:
    """Work out a node's excess and capacities, keeping what fits of the earlier flow."""
    state, own, new = search.state, problem.labels[node], uintp(search.state[NEW])
    auxiliary = auxiliary_index(problem, node)
    if auxiliary >= 0:
        current_cost, excess = 0.0, float(problem.directed.gains[auxiliary])
    else:
        if not problem.stops[node]:
            list_arcs(problem, node)
        current_cost = node_cost(problem.costs, node, own)
        excess = current_cost - node_cost(problem.costs, node, new)
    shares, flows = 0.0, problem.flows[new]
    for arc in range(problem.starts[node], problem.stops[node]):
        end, other = problem.ends[arc], problem.labels[problem.neighbours[arc]]
        neither, tail_moves, head_moves, both = move_costs(problem, node, arc, new)
        alone = tail_moves - neither
        if other == state[NEW] or (state[OLD] != ANY and other != own):
            share, search.residual[end] = alone, 0.0
        else:
            half = (both - neither) / 2
            out, back = alone - half, head_moves - neither - half
            correction = max(-(out + back) / 2, 0.0)  # Rounding can bend a metric.
            sent = _sign(end) * flows[uintp(end >> 1)]
            kept = min(max(sent, -(back + correction)), out + correction)
            flows[uintp(end >> 1)] = _sign(end) * kept
            share, search.residual[end] = half + kept, out + correction - kept
        excess, shares, current_cost = excess - share, shares + abs(share), current_cost + neither
    search.current_cost[node], search.largest[0] = current_cost, max(search.largest[0], shares)
    _set_excess(search, node, excess, shares)
    search.read[uintp(state[N_READ])] = node
    state[N_READ] += 1
    _make_root(search, node)


@lean_inline
def _set_excess(search: Search, node: Int, excess: Any, moved: Any) -> None:
    """Store an excess, unless it is rounding beside the node's costs and the flow ``moved``."""
    noise = _NOISE * (abs(search.current_cost[node]) + moved)
    search.excess[node] = excess if abs(excess) > noise else 0.0


@lean_inline
def _make_root(search: Search, node: Int) -> None:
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
            _adopt_orphans(problem, search)
            if state[WALKED] > state[MERGE_AFTER] * state[N_READ]:
                state[WALKED], state[MERGE_AFTER] = 0, 2 * state[MERGE_AFTER]
                _merge_excess(problem, search)


@lean_inline
def _merge_excess(problem: Problem, search: Search) -> None:
    """Merge small excesses and deficits, so that fewer paths drain them. Restart the trees."""
    for index in range(search.state[N_READ] - 1, -1, -1):
        node = search.read[index]
        amount, search.parent[node] = search.excess[node], ORPHAN
        for arc in range(problem.starts[node], problem.stops[node]):
            other, end = problem.neighbours[arc], problem.ends[arc]
            waits = search.parent[other] != UNREAD and search.parent[other] != ORPHAN
            if waits and 2 * abs(amount) < search.residual[end ^ uintp(amount < 0)]:
                _send(problem, search, end, amount)
                search.excess[node] = 0
                _set_excess(search, other, search.excess[other] + amount, abs(amount))
                break
    for index in range(search.state[N_READ]):
        _make_root(search, search.read[index])


@lean_inline
def _grow(problem: Problem, search: Search, node: Int) -> Int:
    """Growth: attach a node's free neighbours. Give an arc to one with a deficit, or −1."""
    for slot in _slots(problem, search, node, GROWTH):
        arc = _arc(problem, node, slot)
        search.state[WORK] += 1
        other, end = problem.neighbours[arc], problem.ends[arc]
        if search.parent[other] > FREE or search.residual[end] <= 0:
            continue
        if search.parent[other] == UNREAD:
            read_node(problem, search, other)
        if search.excess[other] < 0:
            _set_current_arc(problem, search, node, GROWTH, arc)
            return np.int64(arc)
        if search.parent[other] == FREE:
            search.parent[other], search.above[other] = end, node
            _activate(search, other)
    return -1


@lean_inline
def _augment(problem: Problem, search: Search, node: Int, arc: Int) -> None:
    """Augmentation: saturate the path from a root to the far end of an arc."""
    sink, top = problem.neighbours[arc], node
    amount = min(-search.excess[sink], search.residual[problem.ends[arc]])
    while search.parent[top] != ROOT:
        amount = min(amount, search.residual[uintp(search.parent[top])])
        top = search.above[top]
        search.state[WORK] += 1
        search.state[WALKED] += 1
    amount = min(amount, search.excess[top])
    _send(problem, search, problem.ends[arc], amount)
    while node != top:
        end = uintp(search.parent[node])
        _send(problem, search, end, amount)
        if search.residual[end] == 0:
            _orphan(search, node)
        node = search.above[node]
    search.excess[sink] += amount
    _set_excess(search, top, search.excess[top] - amount, amount)
    if search.excess[top] == 0:
        _orphan(search, top)


@lean_inline
def _adopt_orphans(problem: Problem, search: Search) -> None:
    """Adoption: find each orphan a parent or free it, beginning nearest to the roots."""
    state = search.state
    state[CLOCK] += _TICK
    for on_path in range(state[N_ORPHANS] - 1, -1, -1):
        slot, state[N_ORPHANS] = on_path, on_path + 1
        while slot < state[N_ORPHANS]:
            node, slot = search.orphans[uintp(slot)], slot + 1
            if not _find_parent(problem, search, node):
                _free_orphan(problem, search, node)
        state[WORK] += 4 * (slot - on_path)
    state[N_ORPHANS] = 0


@lean_inline
def _find_parent(problem: Problem, search: Search, node: Int) -> bool:
    """Give an orphan the parent nearest to a root, or a hub the first. Tell if there is one."""
    nearest = _TICK
    for slot in _slots(problem, search, node, ADOPTION):
        arc = _arc(problem, node, slot)
        other, end = problem.neighbours[arc], problem.ends[arc] ^ uintp(1)
        if search.parent[other] > ORPHAN and search.residual[end] > 0:
            depth = _depth(search, other)
            if depth < nearest:
                nearest, best, above = depth, end, other
                if _set_current_arc(problem, search, node, ADOPTION, arc):
                    break
    if nearest == _TICK:
        return False
    search.parent[node], search.above[node] = best, above
    return True


@lean_inline
def _depth(search: Search, node: Int) -> int:
    """Give a node's distance from its root, and note it along the way; `_TICK` if it has none."""
    top, clock = node, search.state[CLOCK]
    depth: Int = 0
    while search.timestamp[top] < clock and search.parent[top] >= 0:
        top, depth = search.above[top], depth + 1
    if search.parent[top] == ORPHAN:
        return _TICK
    depth = below = min(depth + max(search.timestamp[top] - clock, 0), _TICK - 1)
    while node != top:
        search.timestamp[node] = clock + max(below, 0)
        node, below = search.above[node], below - 1
    return depth


@lean_inline
def _free_orphan(problem: Problem, search: Search, node: Int) -> None:
    """Free an orphan: its children are orphans, and its neighbours may grow into it again."""
    search.parent[node] = FREE
    for arc in range(problem.starts[node], problem.stops[node]):
        other, end = problem.neighbours[arc], problem.ends[arc]
        if search.parent[other] > FREE:
            if search.residual[end ^ uintp(1)] > 0:
                _activate(search, other)
            if search.parent[other] == np.int64(end):
                _orphan(search, other)


@lean_inline
def _slots(problem: Problem, search: Search, node: Int, stage: int) -> range:
    """Count once round a node's arcs, from its current one. `_arc` turns a slot into an arc."""
    start, stop = uintp(problem.starts[node]), uintp(problem.stops[node])
    skipped = uintp(search.current_arcs[node, stage]) if stop - start > HUB else uintp(0)
    return range(start + skipped, stop + skipped)


@lean_inline
def _arc(problem: Problem, node: Int, slot: Int) -> Int:
    stop = uintp(problem.stops[node])
    return slot if slot < stop else slot - stop + uintp(problem.starts[node])


@lean_inline
def _set_current_arc(problem: Problem, search: Search, node: Int, stage: int, arc: Int) -> bool:
    """Tell whether a node is a hub, and if so let it look at this arc first next time."""
    is_hub = problem.stops[node] - problem.starts[node] > HUB
    if is_hub:
        search.current_arcs[node, stage] = arc - problem.starts[node]
    return bool(is_hub)


@lean_inline
def _orphan(search: Search, node: Int) -> None:
    search.parent[node] = ORPHAN
    search.orphans[uintp(search.state[N_ORPHANS])] = node
    search.state[N_ORPHANS] += 1


@lean_inline
def _activate(search: Search, node: Int) -> None:
    if not search.is_active[node]:
        search.is_active[node] = True
        slot, size = search.state[HEAD] + search.state[N_ACTIVE], search.active.size
        search.active[uintp(slot if slot < size else slot - size)] = node
        search.state[N_ACTIVE] += 1


@lean_inline
def _send(problem: Problem, search: Search, end: Int, amount: Any) -> None:
    search.residual[end] -= amount
    search.residual[end ^ uintp(1)] += amount
    problem.flows[uintp(search.state[NEW]), uintp(end >> 1)] += _sign(end) * amount


@lean_inline
def _sign(end: Int) -> float:
    """Give what turns an edge's flow into that from this end."""
    return 1.0 - 2.0 * np.int64(end & 1)


class ActiveSet(NamedTuple):
    """Bit sets of nodes, with a row for each label.

    Attributes
    ----------
    members : The nodes that have the label.
    pending : Those that may gain by it: at or beside a change since they were last offered it.
    flowing : Those whose edges may carry some of its flow.
    changed : One row, for those at or beside a change in this move.
    """

    members: NDArray[np.uint64]
    pending: NDArray[np.uint64]
    flowing: NDArray[np.uint64]
    changed: NDArray[np.uint64]


def new_active_set(
    labels: NDArray[np.int32], n_labels: int, pending: NDArray[np.bool_]
) -> ActiveSet:
    """Make these nodes pending for every label."""
    n_words = -(-len(pending) // 64)
    sets = np.zeros((3, n_labels, n_words), np.uint64)
    active_set = ActiveSet(sets[0], sets[1], sets[2], np.zeros(n_words, np.uint64))
    add_nodes(active_set.pending, pending)
    _fill_members(active_set.members, labels)
    return active_set


def add_nodes(sets: NDArray[np.uint64], nodes: NDArray[np.bool_]) -> None:
    """Add the marked nodes to one bit set, or to each of several."""
    bits = np.packbits(nodes, bitorder="little")
    sets.view(np.uint8)[..., : len(bits)] |= bits


@lean_kernel
def _fill_members(members: NDArray[np.uint64], labels: NDArray[np.int32]) -> None:
    for node in range(uintp(labels.size)):
        if labels[node] >= 0:
            _add(members[uintp(labels[node])], node)


@lean_kernel
def make_moves(
    problem: Problem, search: Search, active_set: ActiveSet, moves: NDArray[np.int32], budget: int
) -> tuple[int, bool, bool]:
    """Make ``(old, new)`` moves. Give how many are done, whether any helped, and `is_full`.

    It stops, to be called again with the rest, after about ``budget`` steps or when it is full.
    """
    state, done, helped = search.state, 0, False
    state[WORK] = 0
    while done < len(moves) and state[WORK] < budget:
        begin_move(search, moves[done, 0], moves[done, 1])
        if not _initialise_roots(problem, search, active_set, budget):
            break
        push_flow(problem, search, budget)
        if state[N_ACTIVE]:
            break
        if _accept(problem, search, active_set):
            helped = True
            _spread_changes(active_set)
        done += 1
        state[WORK] += active_set.changed.size // 8
    return done, helped, is_full(problem)


@lean_inline
def _initialise_roots(problem: Problem, search: Search, active_set: ActiveSet, budget: int) -> bool:
    """Read the pending nodes, so that those which gain are roots. Tell whether that is done."""
    old, new = search.state[OLD], uintp(search.state[NEW])
    pending, members = (
        active_set.pending[new],
        active_set.members[new if old == ANY else uintp(old)],
    )
    for word in range(uintp(pending.size)):
        nodes = pending[word] & (~members[word] if old == ANY else members[word])
        if nodes and (search.state[WORK] >= budget or is_full(problem)):
            return False
        pending[word] ^= nodes
        while nodes:
            node = uintp(64) * word + uintp(trailing_zeros(nodes))  # type: ignore[call-arg]
            nodes ^= _bit(node)
            search.state[WORK] += 4
            flowing = active_set.flowing[new, word] & _bit(node)
            if flowing or node_cost(problem.costs, node, new) < search.current_cost[node]:
                read_node(problem, search, node)
    return True


@lean_inline
def _accept(problem: Problem, search: Search, active_set: ActiveSet) -> bool:
    """Give the new label to the nodes that are left in the trees. Tell whether there are any."""
    new, helped = search.state[NEW], False
    for index in range(uintp(search.state[N_READ])):
        node = search.read[index]
        _add(active_set.flowing[new], node)
        if search.parent[node] > FREE and auxiliary_index(problem, node) < 0:
            active_set.members[problem.labels[node], node >> 6] ^= _bit(node)
            _add(active_set.members[new], node)
            problem.labels[node], helped = new, True
            _note_change(search, active_set, node)
            for arc in range(problem.starts[node], problem.stops[node]):
                _note_change(search, active_set, problem.neighbours[arc])
        search.parent[node] = UNREAD
    search.state[N_READ] = 0
    return helped


@lean_inline
def _note_change(search: Search, active_set: ActiveSet, node: Int) -> None:
    search.current_cost[node] = np.inf
    _add(active_set.changed, node)


@lean_inline
def _spread_changes(active_set: ActiveSet) -> None:
    for word in range(uintp(active_set.changed.size)):
        if active_set.changed[word]:
            for label in range(uintp(len(active_set.pending))):
                active_set.pending[label, word] |= active_set.changed[word]
            active_set.changed[word] = 0


@lean_inline
def _add(nodes: NDArray[np.uint64], node: Int) -> None:
    nodes[uintp(node >> 6)] |= _bit(node)


@lean_inline
def _bit(node: Int) -> Int:
    return uintp(1) << uintp(node & 63)
