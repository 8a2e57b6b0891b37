"""Finish a maximum flow with two forests of search trees (Boykov and Kolmogorov 2004).

Source trees grow from the nodes with excess, and sink trees from those that lack it. Where two
meet, flow is pushed from root to root. In the end the source trees are the nodes of label 1.
"""

import numpy as np
from numpy import uintp  # Unsigned indices spare Numba its check for negative ones.
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .flow import Flow
from .forest import (
    CLOCK,
    FIRST,
    FREE,
    HEAD,
    LAST,
    N_ACTIVE,
    N_ORPHANS,
    ORPHAN,
    ROOT,
    SINK,
    SOURCE,
    THIN,
    WORK,
    Forest,
    State,
    activate,
    orphan,
)

_UNLIMITED = 2**63 - 1
_TICK = 2**20  # A node's `checked` is a multiple of this, plus its depth.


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
                activate(forest, state, other)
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
        if forest.parent[node] == ROOT:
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
            orphan(forest, state, node)
        node = parent
    flow.excess[node] += upward
    if flow.excess[node] == 0:
        orphan(forest, state, node)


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
    if forest.parent[top] == ORPHAN:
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
                activate(forest, state, other)
            if uintp(forest.parent[other]) == _opposite(direction):
                orphan(forest, state, other)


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
