"""The search trees of a maximum flow: how they are held, and how they are set up in bulk."""

from typing import NamedTuple

import numpy as np
from numpy import uintp  # Unsigned indices spare Numba its check for negative ones.
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .flow import Flow

FREE, SOURCE, SINK = 0, 1, 2
ROOT, ORPHAN = -1, -2  # In place of a direction to the parent.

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
    forest.parent[first:last] = ROOT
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


@lean_inline
def orphan(forest: Forest, state: State, node: Int) -> None:
    forest.parent[node] = ORPHAN
    forest.orphans[uintp(state[FIRST] + state[N_ORPHANS])] = node
    state[N_ORPHANS] += 1


@lean_inline
def activate(forest: Forest, state: State, node: Int) -> None:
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
