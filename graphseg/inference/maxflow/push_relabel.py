"""Push-relabel with global relabelling, for flows that must travel far. Start at `push_relabel`.

Augmenting paths cost their length each, however little they carry. Here excess moves one arc at a
time, down the *heights* that estimate each node's distance to a deficit, and merges on its way.

A. Goldberg and R. Tarjan, "A new approach to the maximum-flow problem", JACM 35(4), 1988.
B. Cherkassky and A. Goldberg, "On implementing the push-relabel method for the maximum flow
problem", Algorithmica 19, 1997.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .residual_graph import ResidualGraph, neighbour, opposite, within

Nodes: TypeAlias = NDArray[np.uint32]

_CUT_OFF = 2**32 - 1  # The height of a node that reaches no deficit.

# Heights go stale, so a round ends after it has read this share of the arcs.
_SHARE_A_ROUND = 0.55
_ROUNDS_TO_REVERSE = 8


def push_relabel(
    graph: ResidualGraph,
    first: int,
    heights: Nodes,
    order: Nodes,
    queue: Nodes,
    must_stop: Callable[[], object],
) -> bool:
    """Finish the flow among the nodes of `push_round`. Tell whether time sufficed.

    Gathering many small excesses is quick, and sharing out a large one is slow. So while
    deficits are being filled, the graph is now and then reversed, which gathers those instead.
    """
    last, is_reversed, before = first + heights.size, False, 0
    for done in count(1):
        if must_stop():
            return False
        any_active, n_deficits = push_round(graph, first, heights, order, queue)
        if not any_active:
            break
        if done % _ROUNDS_TO_REVERSE == 0 and n_deficits < before:
            reverse(graph, first, last)
            is_reversed = not is_reversed
        before = n_deficits
    if is_reversed:
        reverse(graph, first, last)
    return True


@lean_kernel
def push_round(
    graph: ResidualGraph, first: int, heights: Nodes, order: Nodes, queue: Nodes
) -> tuple[bool, int]:
    """Relabel globally, push all excess down in one wave, and discharge in FIFO order for a while.

    The three arrays have an entry for each of the nodes from ``first`` on that take part. Give
    whether any excess could reach a deficit, and the number of deficits.
    """
    n_deficits, n_reached, n_arcs = _relabel_globally(graph, first, heights, order)
    any_active, end = False, 0
    for place in range(n_reached - 1, -1, -1):
        node = uintp(order[place])
        if graph.excess[node] > 0:
            any_active = True
            _push(graph, first, heights, node, None, 0)  # The wave has yet to reach the heads.
            if graph.excess[node] > 0:
                queue[end], end = node, end + 1

    front, budget = 0, _SHARE_A_ROUND * n_arcs
    while front < end and budget > 0:
        node, front = uintp(queue[uintp(front)]), front + 1
        while graph.excess[node] > 0 and heights[node - uintp(first)] != _CUT_OFF and budget > 0:
            budget -= len(_slots(graph.starts, graph.steps.size, node))
            end = _push(graph, first, heights, node, queue, end)
        if front == queue.size:
            front, end = 0, end - queue.size
    return any_active, n_deficits


@lean_inline
def _relabel_globally(
    graph: ResidualGraph, first: int, heights: Nodes, order: Nodes
) -> tuple[int, int, int]:
    """Search breadth first from the deficits. Count them, the nodes reached, and their arcs."""
    last, n_reached = first + heights.size, 0
    heights[:] = _CUT_OFF
    node: Int
    for node in range(uintp(first), uintp(last)):
        if graph.excess[node] < 0:
            heights[node - uintp(first)], order[n_reached], n_reached = 0, node, n_reached + 1
    n_deficits, n_arcs, place = n_reached, 0, 0
    while place < n_reached:
        node, place = uintp(order[uintp(place)]), place + 1
        slots = _slots(graph.starts, graph.steps.size, node)
        above, n_arcs = heights[node - uintp(first)] + 1, n_arcs + len(slots)
        for slot in slots:
            direction = _direction(graph.directions, slot)
            other = neighbour(graph, node, direction)
            if (
                within(first, last, other)
                and heights[other - uintp(first)] == _CUT_OFF
                and graph.residual[opposite(direction), other] > 0
            ):
                heights[other - uintp(first)], order[uintp(n_reached)] = above, other
                n_reached += 1
    return n_deficits, n_reached, n_arcs


@lean_inline
def _push(graph: ResidualGraph, first: int, heights: Nodes, node: Int, queue: Any, end: int) -> int:
    """Push a node's excess to its lower neighbours, and give the queue's new end.

    Unless the queue is ``None``, those that become active join it, and a node that is left with
    some excess is relabelled.
    """
    height, excess = heights[node - uintp(first)], graph.excess[node]
    lowest: Int = np.uint32(_CUT_OFF)
    for slot in _slots(graph.starts, graph.steps.size, node):
        direction = _direction(graph.directions, slot)
        other, residual = neighbour(graph, node, direction), graph.residual[direction, node]
        if residual == 0 or not within(first, first + heights.size, other):
            continue
        if heights[other - uintp(first)] >= height:
            lowest = min(lowest, heights[other - uintp(first)])
            continue
        amount = min(excess, residual)
        graph.residual[direction, node] -= amount
        graph.residual[opposite(direction), other] += amount
        graph.excess[other] += amount
        if queue is not None:  # noqa: SIM102
            if 0 < graph.excess[other] <= amount:
                queue[uintp(end if end < queue.size else end - queue.size)], end = other, end + 1
        excess -= amount
        if excess == 0:
            break
    graph.excess[node] = excess
    if queue is not None:  # noqa: SIM102
        if excess > 0:
            heights[node - uintp(first)] = lowest + 1 if lowest < heights.size else _CUT_OFF
    return end


@lean_kernel
def reverse(graph: ResidualGraph, first: int, last: int) -> None:
    """Exchange excess for deficit, and turn every arc among some nodes. Twice changes nothing."""
    for node in range(uintp(first), uintp(last)):
        graph.excess[node] = -graph.excess[node]
        for slot in _slots(graph.starts, graph.steps.size, node):
            direction = _direction(graph.directions, slot)
            other, back = neighbour(graph, node, direction), opposite(direction)
            if direction < back and within(first, last, other):
                graph.residual[direction, node], graph.residual[back, other] = (
                    graph.residual[back, other],
                    graph.residual[direction, node],
                )


# In the next two, Numba compiles only the branch that applies: a grid's, or a graph's.


@lean_inline
def _slots(starts: Any, n_steps: int, node: Int) -> range:
    if starts is None:
        return range(uintp(0), uintp(n_steps))
    return range(uintp(starts[node]), uintp(starts[node + uintp(1)]))


@lean_inline
def _direction(directions: Any, slot: Int) -> Int:
    if directions is None:
        return slot
    return uintp(directions[slot])
