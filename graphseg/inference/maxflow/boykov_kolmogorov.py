"""The Boykov-Kolmogorov maximum flow, on a grid or a general graph. Start reading at `search`.

Source trees grow from the nodes with excess, and sink trees from those with a deficit. The search
repeats three stages: *growth* until two trees of opposite sides touch, *augmentation* of the path
from root to root, and *adoption* of the orphans whose arcs to their parents are now saturated. In
the end the source trees hold the nodes of label 1.

`solvers` builds the graph and drives this search, which starts from every node.
`moves.dynamic_maxflow` is its one-sided relative, for cuts in which few nodes take part.

Y. Boykov and V. Kolmogorov, "An experimental comparison of min-cut/max-flow algorithms for energy
minimization in vision", IEEE TPAMI 26(9), 2004.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .residual_graph import ResidualGraph, neighbour, opposite, within

FREE, SOURCE, SINK = 0, 1, 2  # The lowest bit is the label.
ROOT, ORPHAN = -1, -2  # In place of a direction to the parent.

# A node with more arcs than this is a hub. If every path through it read its list from the start,
# the time would be quadratic in its degree. So it keeps a current arc for each of two stages.
HUB = 32
GROWTH, ADOPTION = 0, 1

_UNLIMITED = 2**63 - 1
_TICK = 2**20  # A node's `timestamp` is a multiple of this, plus its depth.

# The fields of a search's `state`: its nodes, its two queues, its clock, the steps it has made,
# and the Δ of capacity scaling: arcs with no more residual capacity than that are ignored.
FIRST, LAST, HEAD, N_ACTIVE, N_ORPHANS, CLOCK, WORK, DELTA = range(8)


class SearchTrees(NamedTuple):
    """The search trees, with one entry for each node.

    Attributes
    ----------
    side : FREE, SOURCE or SINK.
    parent : The direction in which the parent lies.
    timestamp : When the node was last seen to reach a root, and in how many steps.
    is_active, active : The active nodes, whose trees may yet grow: as marks, and as a ring buffer.
    orphans : The nodes that have lost their parents; before that, the path that cut them off.
    """

    side: NDArray[np.int8]
    parent: NDArray[np.signedinteger]
    timestamp: NDArray[np.int64]
    is_active: NDArray[np.int8]
    active: NDArray[np.uint32]
    orphans: NDArray[np.uint32]


TREE_BYTES = 19  # A node's entries in all of `SearchTrees`, on a grid.
State = NDArray[np.int64]


def new_trees(size: int, few_directions: bool) -> SearchTrees:
    """Allocate the trees of this many nodes."""
    marks, queues = np.empty((3, size), np.int8), np.empty((2, size), np.uint32)
    parent: Any = marks[1] if few_directions else np.empty(size, np.int32)
    return SearchTrees(marks[0], parent, np.zeros(size, np.int64), marks[2], queues[0], queues[1])


def new_state(first: int, last: int, clock: int) -> State:
    """Begin a search of the nodes ``first:last``, later than any that has touched them."""
    state = np.zeros(32, np.int64)  # Long enough that no two threads write to one cache line.
    state[FIRST], state[LAST], state[CLOCK] = first, last, clock
    return state


@lean_inline
def initialise_roots(graph: ResidualGraph, trees: SearchTrees, first: int, last: int) -> Int:
    """Make a root of each node with an excess or a deficit. Count those that change sides."""
    excess, side = graph.excess[first:last], trees.side[first:]
    trees.parent[first:last] = ROOT
    trees.is_active[first:last] = False
    moved = np.uint32(0)
    for i in range(excess.size):
        rooted = np.int8(SOURCE * (excess[i] > 0) + SINK * (excess[i] < 0))
        moved = np.uint32(moved + (rooted != side[i]))
        side[i] = rooted
    return moved


@lean_kernel
def grow_along(graph: ResidualGraph, trees: SearchTrees, state: State, directions: Any) -> None:
    """Make new trees, and attach free nodes to the tree ahead of them: much faster than `_grow`."""
    initialise_roots(graph, trees, state[FIRST], state[LAST])
    for direction in directions:
        _grow_along(graph, trees, state, direction)


@lean_inline
def _grow_along(graph: ResidualGraph, trees: SearchTrees, state: State, direction: int) -> None:
    first, step = state[FIRST], graph.steps[direction]
    here, there = trees.side[first : max(first, state[LAST] - step)], trees.side[first + step :]
    out, back = graph.residual[direction, first:], graph.residual[direction ^ 1, first + step :]
    parent, delta = trees.parent[first:], state[DELTA]
    for behind in range(here.size):
        i = uintp(here.size - 1 - behind)
        if (
            here[i] == FREE
            and there[i] != FREE
            and (back if there[i] == SOURCE else out)[i] > delta
        ):
            here[i], parent[i] = there[i], direction


@lean_inline
def _activate_frontier(
    graph: ResidualGraph, trees: SearchTrees, state: State, first: int, last: int
) -> None:
    """Fill an empty queue with the nodes of ``first:last`` whose trees can grow.

    On a graph, the caller has marked them in ``is_active``.
    """
    slot = uintp(state[FIRST])
    for start in range(first, last, 256):
        stop, marked = min(start + 256, last), graph.starts is not None
        for direction in range(0 if marked else graph.steps.size):
            marked |= _mark_growing(graph, trees, state, start, stop, direction)
        for node in range(uintp(start), uintp(stop if marked else start)):
            trees.active[slot], slot = node, slot + uintp(trees.is_active[node])
    state[HEAD], state[N_ACTIVE] = state[FIRST], np.int64(slot) - state[FIRST]


@lean_inline
def _mark_growing(
    graph: ResidualGraph, trees: SearchTrees, state: State, start: int, stop: int, direction: Int
) -> bool:
    step = graph.steps[direction]
    low, high = max(start, state[FIRST] - step), min(stop, state[LAST] - step)
    here, there, marks = trees.side[low:], trees.side[low + step :], trees.is_active[low:]
    differences = np.uint8(0)
    for i in range(high - low):
        differences = np.uint8(differences | (here[i] ^ there[i]))
    if not differences:  # Then the capacities, most of the memory, need not be read.
        return False
    out, back = graph.residual[direction, low:], graph.residual[direction ^ 1, low + step :]
    delta = out.dtype.type(state[DELTA])
    for i in range(high - low):
        spreads = (here[i] == SOURCE) & (there[i] != SOURCE) & (out[i] > delta)
        draws = (here[i] == SINK) & (there[i] == FREE) & (back[i] > delta)
        marks[i] |= spreads | draws
    return True


@lean_inline
def orphan(trees: SearchTrees, state: State, node: Int) -> None:
    """Mark a node as having lost its parent, and list it for adoption."""
    trees.parent[node] = ORPHAN
    trees.orphans[uintp(state[FIRST] + state[N_ORPHANS])] = node
    state[N_ORPHANS] += 1


@lean_inline
def activate(trees: SearchTrees, state: State, node: Int) -> None:
    """Queue a node for growth, unless it is queued already."""
    if not trees.is_active[node]:
        trees.is_active[node] = True
        slot = state[HEAD] + state[N_ACTIVE]
        slot = slot if slot < state[LAST] else slot - state[LAST] + state[FIRST]
        trees.active[uintp(slot)] = node
        state[N_ACTIVE] += 1


@lean_kernel
def search(
    graph_fields: Any,
    tree_fields: Any,
    state: State,
    afresh: bool,
    first: int,
    last: int,
    budget: int,
) -> bool:
    """Grow, augment and adopt for about ``budget`` steps. Tell whether no node is left active.

    It first makes new trees if ``afresh``, and activates the frontier among ``first:last``. The
    graph and the trees come as plain tuples, which Numba takes from Python much sooner.
    """
    graph, trees = ResidualGraph(*graph_fields), SearchTrees(*tree_fields)
    if afresh:
        initialise_roots(graph, trees, state[FIRST], state[LAST])
    if first < last:
        _activate_frontier(graph, trees, state, first, last)
    limit = state[WORK] + budget
    while state[N_ACTIVE] and state[WORK] < limit:
        node = uintp(trees.active[state[HEAD]])
        direction = _grow(graph, trees, state, node)
        if direction < 0:
            trees.is_active[node] = False
            state[HEAD] = state[HEAD] + 1 if state[HEAD] + 1 < state[LAST] else state[FIRST]
            state[N_ACTIVE] -= 1
        else:
            _augment(graph, trees, state, node, uintp(direction))
            _adopt_orphans(graph, trees, state)
    return bool(state[N_ACTIVE] == 0)


@lean_inline
def _grow(graph: ResidualGraph, trees: SearchTrees, state: State, node: Int) -> Int:
    """Growth: attach a node's free neighbours. Give a direction to the other side, or −1."""
    side = trees.side[node]
    slots, end = _slots(graph, node, GROWTH)
    state[WORK] += min(len(slots), HUB)
    if side != FREE:
        for slot in slots:
            direction = _direction(graph.directions, slots, end, slot)
            other = neighbour(graph, node, direction)
            if not _within(state, other) or trees.side[other] == side:
                continue
            if _residual_to_child(graph, side, node, direction) > state[DELTA]:
                if trees.side[other] != FREE:
                    _set_current_arc(graph.current_arcs, node, GROWTH, slots, slot)
                    return np.int64(direction)
                trees.side[other], trees.parent[other] = side, opposite(direction)
                activate(trees, state, other)
    return -1


@lean_inline
def _augment(
    graph: ResidualGraph, trees: SearchTrees, state: State, node: Int, direction: Int
) -> None:
    """Augmentation: saturate the path from a source root to a sink root across an arc."""
    tail, head, across = node, neighbour(graph, node, direction), direction
    if trees.side[node] == SINK:
        tail, head, across = head, tail, opposite(direction)
    first = uintp(state[FIRST])
    middle, supply = _trace(graph, trees, SOURCE, tail, first)
    last, demand = _trace(graph, trees, SINK, head, middle)
    amount = min(graph.residual[across, tail], supply, demand)
    graph.residual[across, tail] -= amount
    graph.residual[opposite(across), head] += amount
    _push(graph, trees, state, SOURCE, first, middle, amount)
    _push(graph, trees, state, SINK, middle, last, amount)
    state[WORK] += np.int64(last - first)


@lean_inline
def _trace(
    graph: ResidualGraph, trees: SearchTrees, side: Int, node: Int, slot: Int
) -> tuple[Int, Int]:
    """List the path to a node's root from ``slot`` on. Give the list's end, and its bottleneck."""
    least = _UNLIMITED
    while True:
        trees.orphans[slot], slot, up = node, slot + uintp(1), uintp(trees.parent[node])
        if trees.parent[node] == ROOT:
            return slot, min(least, abs(graph.excess[node]))
        least = min(least, _residual_to_parent(graph, side, node, up))
        node = neighbour(graph, node, up)


@lean_inline
def _push(
    graph: ResidualGraph,
    trees: SearchTrees,
    state: State,
    side: Int,
    first: Int,
    last: Int,
    amount: Int,
) -> None:
    """Push flow along a listed path, and list its orphans over the part already read."""
    upward, delta = -amount if side == SOURCE else amount, state[DELTA]
    node = uintp(trees.orphans[first])
    for slot in range(first + uintp(1), last):
        up, parent = uintp(trees.parent[node]), uintp(trees.orphans[slot])
        out, back = (
            graph.residual[up, node] - upward,
            graph.residual[opposite(up), parent] + upward,
        )
        graph.residual[up, node], graph.residual[opposite(up), parent] = out, back
        if (back if side == SOURCE else out) <= delta:
            orphan(trees, state, node)
        node = parent
    graph.excess[node] += upward
    if graph.excess[node] == 0:
        orphan(trees, state, node)


@lean_inline
def _adopt_orphans(graph: ResidualGraph, trees: SearchTrees, state: State) -> None:
    """Adoption: find each orphan a parent or free it, beginning nearest to the roots."""
    state[CLOCK] += _TICK
    for on_path in range(state[N_ORPHANS] - 1, -1, -1):
        slot, state[N_ORPHANS] = on_path, on_path + 1
        while slot < state[N_ORPHANS]:
            node, slot = uintp(trees.orphans[uintp(state[FIRST] + slot)]), slot + 1
            if not _find_parent(graph, trees, state, node):
                _free_orphan(graph, trees, state, node)
    state[N_ORPHANS] = 0


@lean_inline
def _find_parent(graph: ResidualGraph, trees: SearchTrees, state: State, node: Int) -> bool:
    """Give an orphan the parent nearest to a root, or a hub the first. Tell if there is one."""
    side, nearest = trees.side[node], _TICK
    slots, end = _slots(graph, node, ADOPTION)
    state[WORK] += min(len(slots), HUB)
    for slot in slots:
        direction = _direction(graph.directions, slots, end, slot)
        other = neighbour(graph, node, direction)
        if not _within(state, other) or trees.side[other] != side:
            continue
        if _residual_to_parent(graph, side, node, direction) > state[DELTA]:
            depth = _depth(graph, trees, state, other)
            if depth < nearest:
                nearest, best = depth, direction
            if depth == 0 or (nearest < _TICK and _is_hub(graph.current_arcs, slots)):
                _set_current_arc(graph.current_arcs, node, ADOPTION, slots, slot)
                break
    if nearest == _TICK:
        return False
    trees.parent[node] = best
    return True


@lean_inline
def _depth(graph: ResidualGraph, trees: SearchTrees, state: State, node: Int) -> int:
    """Give a node's distance from its root, and note it along the way; `_TICK` if it has none."""
    top, clock = node, state[CLOCK]
    depth: Int = 0
    while trees.timestamp[top] < clock and trees.parent[top] >= 0:
        top, depth = neighbour(graph, top, uintp(trees.parent[top])), depth + 1
    state[WORK] += depth
    if trees.parent[top] == ORPHAN:
        return _TICK
    depth = min(depth + max(trees.timestamp[top] - clock, 0), _TICK - 1)
    below = depth
    while node != top:
        trees.timestamp[node] = clock + max(below, 0)
        node, below = neighbour(graph, node, uintp(trees.parent[node])), below - 1
    return depth


@lean_inline
def _free_orphan(graph: ResidualGraph, trees: SearchTrees, state: State, node: Int) -> None:
    """Free an orphan: its children are orphans, and its neighbours may grow into it again."""
    side = trees.side[node]
    trees.side[node] = FREE
    slots, end = _slots(graph, node, ADOPTION)
    for slot in slots:
        direction = _direction(graph.directions, slots, end, slot)
        other = neighbour(graph, node, direction)
        if _within(state, other) and trees.side[other] == side:
            if _residual_to_parent(graph, side, node, direction) > state[DELTA]:
                activate(trees, state, other)
            if uintp(trees.parent[other]) == opposite(direction):
                orphan(trees, state, other)


@lean_inline
def _residual_to_parent(graph: ResidualGraph, side: Int, node: Int, up: Int) -> Int:
    """Flow runs away from the root in a source tree, and towards it in a sink tree."""
    if side == SOURCE:
        return graph.residual[opposite(up), neighbour(graph, node, up)]
    return graph.residual[up, node]


@lean_inline
def _residual_to_child(graph: ResidualGraph, side: Int, node: Int, down: Int) -> int:
    return _residual_to_parent(graph, SOURCE + SINK - side, node, down)


@lean_inline
def _slots(graph: ResidualGraph, node: Int, stage: int) -> tuple[range, Int]:
    """Give where a node's directions are listed, once round from its current arc, and their end."""
    return _slots_of(graph.starts, graph.current_arcs, graph.steps.size, node, stage)


# In the next four, Numba compiles only the branch that applies: a grid's, or a graph's.


@lean_inline
def _slots_of(starts: Any, current_arcs: Any, n_steps: int, node: Int, stage: int) -> Any:
    if starts is None:
        return range(uintp(0), uintp(n_steps)), uintp(n_steps)
    start, stop = uintp(starts[node]), uintp(starts[node + uintp(1)])
    skipped = uintp(current_arcs[node, stage]) if stop - start > uintp(HUB) else uintp(0)
    return range(start + skipped, stop + skipped), stop


@lean_inline
def _direction(directions: Any, slots: range, end: Int, slot: Int) -> Int:
    if directions is None:
        return slot
    return uintp(directions[slot if slot < end else slot - uintp(len(slots))])


@lean_inline
def _is_hub(current_arcs: Any, slots: range) -> bool:
    if current_arcs is None:
        return False
    return len(slots) > HUB


@lean_inline
def _set_current_arc(current_arcs: Any, node: Int, stage: int, slots: range, slot: Int) -> None:
    if current_arcs is not None:  # noqa: SIM102
        if len(slots) > HUB:
            skipped = np.int64(current_arcs[node, stage] + slot - slots.start)
            current_arcs[node, stage] = skipped % np.int64(len(slots))


@lean_inline
def _within(state: State, node: Int) -> bool:
    return within(state[FIRST], state[LAST], node)
