"""Finish a maximum flow with two forests of search trees (Boykov and Kolmogorov 2004).

Source trees grow from the nodes with excess, and sink trees from those that lack it. Where two
meet, flow is pushed from root to root. In the end the source trees are the nodes of label 1.
"""

from typing import NamedTuple

import numpy as np
from numpy import uintp  # Unsigned indices spare Numba its check for negative ones.
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .flow import Flow

FREE, SOURCE, SINK = 0, 1, 2
_ROOT, _ORPHAN = -1, -2  # In place of a direction to the parent.
_UNLIMITED = 2**63 - 1
_TICK = 2**20  # A node's `checked` is a multiple of this, plus its depth.

# The fields of a search's `state`: its nodes, its two queues, its clock, the steps it has made,
# and the room up to which it passes an arc by.
FIRST, LAST, HEAD, N_ACTIVE, N_ORPHANS, CLOCK, WORK, THIN = range(8)


class Forest(NamedTuple):
    """The search trees, with one entry for each node.

    Attributes
    ----------
    side : FREE, SOURCE or SINK.
    parent : The direction in which the parent lies.
    checked : When the node was last seen to reach a root, and in how many steps.
    is_active, active : The nodes whose trees may yet grow from them, as marks and as a ring.
    orphans : The nodes that have lost their parents; before that, the path that cut them off.
    """

    side: NDArray[np.uint8]
    parent: NDArray[np.signedinteger]
    checked: NDArray[np.int64]
    is_active: NDArray[np.uint8]
    active: NDArray[np.uint32]
    orphans: NDArray[np.uint32]


FOREST_BYTES = 19
State = NDArray[np.int64]


def new_forest(size: int, on_grid: bool) -> Forest:
    """Make room for the trees of this many nodes."""
    side, is_active = np.empty((2, size), np.uint8)
    active, orphans = np.empty((2, size), np.uint32)
    parent = np.empty(size, np.int8) if on_grid else np.empty(size, np.int64)
    return Forest(side, parent, np.zeros(size, np.int64), is_active, active, orphans)


def new_state(first: int, last: int, clock: int) -> State:
    """Begin a search of the nodes ``first:last``, later than any that has touched them."""
    state = np.zeros(32, np.int64)  # Long enough that no two threads write to one cache line.
    state[FIRST], state[LAST], state[HEAD], state[CLOCK] = first, last, first, clock
    return state


@lean_kernel
def plant(flow: Flow, forest: Forest, first: int, last: int) -> Int:
    """Make a root of each node with any excess or lack. Give how many nodes that moves."""
    excess, side = flow.excess[first:last], forest.side[first:]
    forest.parent[first:last] = _ROOT
    forest.is_active[first:last] = False
    moved = np.uint32(0)
    for i in range(excess.size):
        planted = np.uint8(SOURCE * (excess[i] > 0) + SINK * (excess[i] < 0))
        moved = np.uint32(moved + (planted != side[i]))
        side[i] = planted
    return moved


@lean_kernel
def sprout(flow: Flow, forest: Forest, state: State, direction: int) -> None:
    """Hang free nodes from the tree ahead of them: in one pass, much faster than trees grow."""
    first, step = state[FIRST], flow.steps[direction]
    here, there = forest.side[first : max(first, state[LAST] - step)], forest.side[first + step :]
    out, back = flow.room[direction, first:], flow.room[direction ^ 1, first + step :]
    parent, thin = forest.parent[first:], state[THIN]
    for behind in range(here.size):
        i = uintp(here.size - 1 - behind)
        if here[i] == FREE and there[i] != FREE and (back if there[i] == SOURCE else out)[i] > thin:
            here[i], parent[i] = there[i], direction


@lean_kernel
def wake(flow: Flow, forest: Forest, state: State, first: int, last: int) -> None:
    """Activate the nodes of ``first:last`` whose trees can grow."""
    for start in range(first, last, 256):
        stop, marked = min(start + 256, last), False
        for direction in range(flow.steps.size):
            marked |= _mark_growing(flow, forest, state, start, stop, direction)
        for node in range(uintp(start), uintp(stop if marked else start)):
            if forest.is_active[node]:
                _enqueue(forest, state, node)


@lean_inline
def _mark_growing(
    flow: Flow, forest: Forest, state: State, start: int, stop: int, direction: Int
) -> bool:
    step = flow.steps[direction]
    low, high = max(start, state[FIRST] - step), min(stop, state[LAST] - step)
    here, there, marks = forest.side[low:], forest.side[low + step :], forest.is_active[low:]
    differences = np.uint8(0)
    for i in range(high - low):
        differences = np.uint8(differences | (here[i] ^ there[i]))
    if not differences:  # Then the room, which is most of the memory, need not be read.
        return False
    out, back = flow.room[direction, low:], flow.room[direction ^ 1, low + step :]
    thin = out.dtype.type(state[THIN])
    for i in range(high - low):
        spreads = (here[i] == SOURCE) & (there[i] != SOURCE) & (out[i] > thin)
        draws = (here[i] == SINK) & (there[i] == FREE) & (back[i] > thin)
        marks[i] |= spreads | draws
    return True


@lean_kernel
def search(flow: Flow, forest: Forest, state: State, budget: int) -> None:
    """Grow trees and push flow until no node is active, or about ``budget`` steps are done."""
    state[WORK] = 0
    while state[N_ACTIVE] and state[WORK] < budget:
        node = uintp(forest.active[state[HEAD]])
        direction = _grow(flow, forest, state, node)
        if direction < 0:
            forest.is_active[node] = False
            state[HEAD] = state[HEAD] + 1 if state[HEAD] + 1 < state[LAST] else state[FIRST]
            state[N_ACTIVE] -= 1
        else:
            _augment(flow, forest, state, node, uintp(direction))
            _settle_orphans(flow, forest, state)


@lean_inline
def _grow(flow: Flow, forest: Forest, state: State, node: Int) -> Int:
    """Take in a node's free neighbours. Give a direction to the other side, or −1 for none."""
    side = forest.side[node]
    state[WORK] += len(_places(flow.starts, flow.steps, node))
    if side != FREE:
        for place in _places(flow.starts, flow.steps, node):
            direction = _direction(flow.directions, place)
            other = _neighbour(flow, node, direction)
            if not _within(state, other) or forest.side[other] == side:
                continue
            if _room_to_child(flow, side, node, direction) > state[THIN]:
                if forest.side[other] != FREE:
                    return np.int64(direction)
                forest.side[other], forest.parent[other] = side, _opposite(direction)
                _activate(forest, state, other)
    return -1


@lean_inline
def _augment(flow: Flow, forest: Forest, state: State, node: Int, direction: Int) -> None:
    """Push all that fits from a source root to a sink root, across where their trees meet."""
    tail, head, across = node, _neighbour(flow, node, direction), direction
    if forest.side[node] == SINK:
        tail, head, across = head, tail, _opposite(direction)
    first = uintp(state[FIRST])
    middle, supply = _trace(flow, forest, SOURCE, tail, first)
    last, demand = _trace(flow, forest, SINK, head, middle)
    amount = min(flow.room[across, tail], supply, demand)
    flow.room[across, tail] -= amount
    flow.room[_opposite(across), head] += amount
    _push(flow, forest, state, SOURCE, first, middle, amount)
    _push(flow, forest, state, SINK, middle, last, amount)
    state[WORK] += np.int64(last - first)


@lean_inline
def _trace(flow: Flow, forest: Forest, side: Int, node: Int, place: Int) -> tuple[Int, Int]:
    """List the way to a node's root from ``place`` on. Give the list's end, and what fits."""
    least = _UNLIMITED
    while True:
        forest.orphans[place], place, up = node, place + uintp(1), uintp(forest.parent[node])
        if forest.parent[node] == _ROOT:
            return place, min(least, abs(flow.excess[node]))
        least = min(least, _room_to_parent(flow, side, node, up))
        node = _neighbour(flow, node, up)


@lean_inline
def _push(
    flow: Flow, forest: Forest, state: State, side: Int, first: Int, last: Int, amount: Int
) -> None:
    """Push flow along a listed way, and list what that cuts off over the part already read."""
    upward, thin = -amount if side == SOURCE else amount, state[THIN]
    node = uintp(forest.orphans[first])
    for place in range(first + uintp(1), last):
        up, parent = uintp(forest.parent[node]), uintp(forest.orphans[place])
        out, back = flow.room[up, node] - upward, flow.room[_opposite(up), parent] + upward
        flow.room[up, node], flow.room[_opposite(up), parent] = out, back
        if (back if side == SOURCE else out) <= thin:
            _orphan(forest, state, node)
        node = parent
    flow.excess[node] += upward
    if flow.excess[node] == 0:
        _orphan(forest, state, node)


@lean_inline
def _settle_orphans(flow: Flow, forest: Forest, state: State) -> None:
    """Find each orphan a parent or free it: those nearest the roots first, with their children."""
    state[CLOCK] += _TICK
    for on_path in range(state[N_ORPHANS] - 1, -1, -1):
        place, state[N_ORPHANS] = on_path, on_path + 1
        while place < state[N_ORPHANS]:
            node, place = uintp(forest.orphans[uintp(state[FIRST] + place)]), place + 1
            if not _adopt(flow, forest, state, node):
                _release(flow, forest, state, node)
    state[N_ORPHANS] = 0


@lean_inline
def _adopt(flow: Flow, forest: Forest, state: State, node: Int) -> bool:
    """Give an orphan the parent that is nearest to a root, and tell whether there is one."""
    side, nearest = forest.side[node], _TICK
    state[WORK] += len(_places(flow.starts, flow.steps, node))
    for place in _places(flow.starts, flow.steps, node):
        direction = _direction(flow.directions, place)
        other = _neighbour(flow, node, direction)
        if not _within(state, other) or forest.side[other] != side:
            continue
        if _room_to_parent(flow, side, node, direction) > state[THIN]:
            depth = _depth(flow, forest, state[CLOCK], other)
            if depth < nearest:
                nearest, best = depth, direction
            if depth == 0:
                break
    if nearest == _TICK:
        return False
    forest.parent[node] = best
    return True


@lean_inline
def _depth(flow: Flow, forest: Forest, clock: int, node: Int) -> int:
    """Give a node's distance from its root, and note it along the way; `_TICK` if it has none."""
    top = node
    depth: Int = 0
    while forest.checked[top] < clock and forest.parent[top] >= 0:
        top, depth = _neighbour(flow, top, uintp(forest.parent[top])), depth + 1
    if forest.parent[top] == _ORPHAN:
        return _TICK
    depth = min(depth + max(forest.checked[top] - clock, 0), _TICK - 1)
    below = depth
    while node != top:
        forest.checked[node] = clock + max(below, 0)
        node, below = _neighbour(flow, node, uintp(forest.parent[node])), below - 1
    return depth


@lean_inline
def _release(flow: Flow, forest: Forest, state: State, node: Int) -> None:
    """Free an orphan: its children are orphans, and its neighbours may grow into it again."""
    side = forest.side[node]
    forest.side[node] = FREE
    for place in _places(flow.starts, flow.steps, node):
        direction = _direction(flow.directions, place)
        other = _neighbour(flow, node, direction)
        if _within(state, other) and forest.side[other] == side:
            if _room_to_parent(flow, side, node, direction) > state[THIN]:
                _activate(forest, state, other)
            if uintp(forest.parent[other]) == _opposite(direction):
                _orphan(forest, state, other)


@lean_inline
def _room_to_parent(flow: Flow, side: Int, node: Int, up: Int) -> Int:
    """Flow runs away from the root in a source tree, and towards it in a sink tree."""
    if side == SOURCE:
        return flow.room[_opposite(up), _neighbour(flow, node, up)]
    return flow.room[up, node]


@lean_inline
def _room_to_child(flow: Flow, side: Int, node: Int, down: Int) -> int:
    return _room_to_parent(flow, SOURCE + SINK - side, node, down)


@lean_inline
def _orphan(forest: Forest, state: State, node: Int) -> None:
    forest.parent[node] = _ORPHAN
    forest.orphans[uintp(state[FIRST] + state[N_ORPHANS])] = node
    state[N_ORPHANS] += 1


@lean_inline
def _activate(forest: Forest, state: State, node: Int) -> None:
    if not forest.is_active[node]:
        forest.is_active[node] = True
        _enqueue(forest, state, node)


@lean_inline
def _enqueue(forest: Forest, state: State, node: Int) -> None:
    place = state[HEAD] + state[N_ACTIVE]
    forest.active[uintp(place if place < state[LAST] else place - state[LAST] + state[FIRST])] = (
        node
    )
    state[N_ACTIVE] += 1


@lean_inline
def _places(starts: NDArray[np.int64] | None, steps: NDArray[np.int64], node: Int) -> range:
    """Give where a node's directions are listed. Numba compiles only the branch that applies."""
    if starts is None:
        return range(uintp(0), uintp(steps.size))
    return range(uintp(starts[node]), uintp(starts[node + uintp(1)]))


@lean_inline
def _direction(directions: NDArray[np.int64] | None, place: Int) -> Int:
    if directions is None:
        return place
    return uintp(directions[place])


@lean_inline
def _neighbour(flow: Flow, node: Int, direction: Int) -> Int:
    return node + uintp(flow.steps[direction])


@lean_inline
def _opposite(direction: Int) -> Int:
    return direction ^ uintp(1)


@lean_inline
def _within(state: State, node: Int) -> bool:
    return node - uintp(state[FIRST]) < uintp(state[LAST] - state[FIRST])
