"""The kernels of a grid's minimum cut on a GPU: lock-free push-relabel (Hong 2008).

The graph is the CPU's with every arc reversed, so excess is what a node gains by label 0. The nodes
that can still reach a deficit in the end are then the minimum with the fewest 1s. Direction ``d``
leads from a node to ``node + steps[d]``, and direction ``d ^ 1`` leads back.
"""

import math
from typing import Any

import numba.cuda
import numpy as np

cuda: Any = numba.cuda  # Its stubs do not describe calls from kernels.

UNREACHED = 2**30  # The height of a node from which no path leads to a deficit.
N_ACTIVE = 3  # The last of four counters. The others take turns as the lengths of the queues.
N_SLOTS = 256  # A sum is spread over this many atomic counters.

# While more than this share of the nodes is active, all are scanned in order: memory is then read
# in whole lines. Fewer are kept in a queue.
_DENSE = 1 / 256
_SCANS, _FEWEST_ROUNDS, _PUSHES = 8, 32, 6

Array = Any


@cuda.jit(device=True)
def _own(count: int) -> range:
    """Give this thread's share of some items."""
    return range(cuda.grid(1), count, cuda.gridsize(1))


@cuda.jit(device=True)
def _quantised(cost: float, limit: float, scale: float) -> float:
    return math.floor(min(cost, limit) * scale)


@cuda.jit(device=True)
def _is_inside(mask: Array, node: int) -> bool:
    """A mask of one entry serves every node."""
    return mask[min(node, mask.size - 1)] != 0


@cuda.jit(device=True)
def _edge(block: Any, mask: Array, edge: int) -> tuple[int, int, float, float]:
    """Give an edge's ends, the first −1 if it does not exist, and its ``cost01`` and ``cost10``."""
    cost01, cost10, factors, sides, strides, ends = block
    rest, at = np.uint32(edge), 0
    for axis in range(3, -1, -1):
        side = np.uint32(sides[axis])
        at += np.int64(rest % side) * strides[axis]
        rest = np.uint32(rest // side)
    first, second = at + ends[0], at + ends[1]
    if not (_is_inside(mask, first) and _is_inside(mask, second)):
        return -1, -1, 0.0, 0.0
    at01, at10 = cost01[min(edge, cost01.size - 1)], cost10[min(edge, cost10.size - 1)]
    return first, second, np.float64(at01) * factors[0], np.float64(at10) * factors[1]


@cuda.jit(device=True)
def _add_sums(sums: Array, first: float, second: float) -> None:
    slot = cuda.grid(1) % N_SLOTS
    cuda.atomic.add(sums, (0, slot), first)
    cuda.atomic.add(sums, (1, slot), second)


@cuda.jit
def cost_statistics(costs: Array, mask: Array, sums: Array) -> None:
    """Sum the nodes' least costs, and their finite differences. NaN and −inf spoil the first."""
    least, total = 0.0, 0.0
    for node in _own(costs.size // 2):
        if _is_inside(mask, node):
            zero, one = np.float64(costs[2 * node]), np.float64(costs[2 * node + 1])
            least += min(zero, one) if zero == zero and one == one else math.nan
            total += abs(zero - one) if abs(zero - one) < math.inf else 0.0
    _add_sums(sums, least, total)


@cuda.jit
def capacity_statistics(block: Any, n_edges: int, mask: Array, sums: Array) -> None:
    """Sum a block's finite capacities, count those that are NaN or negative, find the largest."""
    total, bad, largest = 0.0, 0.0, 0.0
    for edge in _own(n_edges):
        _, _, cost01, cost10 = _edge(block, mask, edge)
        for cost in (cost01, cost10):
            total += cost if cost < math.inf else 0.0
            bad += 0.0 if cost >= 0 else 1.0
            largest = max(largest, cost)
    _add_sums(sums, total, bad)
    cuda.atomic.max(sums, (2, cuda.grid(1) % N_SLOTS), largest)


@cuda.jit
def fill_nodes(costs: Array, mask: Array, limit: float, scale: float, graph: Any) -> None:
    """Quantise the nodes' costs, and give no arc any capacity yet."""
    excess, residual, steps = graph
    for node in _own(excess.size):
        gain = np.float64(costs[2 * node + 1]) - np.float64(costs[2 * node])
        size = _quantised(abs(gain), limit, scale) if _is_inside(mask, node) else 0.0
        excess[node] = size if gain > 0 else -size
        for direction in range(steps.size):
            residual[direction, node] = 0


@cuda.jit
def fill_edges(
    block: Any, n_edges: int, mask: Array, limit: float, scale: float, graph: Any, direction: int
) -> None:
    """Quantise a block's capacities."""
    residual = graph[1]
    for edge in _own(n_edges):
        first, second, cost01, cost10 = _edge(block, mask, edge)
        if first >= 0:
            residual[direction, first] = _quantised(cost01, limit, scale)
            residual[direction + 1, second] = _quantised(cost10, limit, scale)


@cuda.jit
def cut_nodes(costs: Array, labels: Array, limit: float, scale: float, sums: Array) -> None:
    """Sum the capacity of the cut's terminal arcs, and the rounding error in it."""
    value, error = 0.0, 0.0
    for node in _own(labels.size):
        gain = np.float64(costs[2 * node]) - np.float64(costs[2 * node + 1])
        if (labels[node] == 0 and gain > 0) or (labels[node] == 1 and gain < 0):
            value += abs(gain)
            error += abs(gain) - _quantised(abs(gain), limit, scale) / scale
    _add_sums(sums, value, error)


@cuda.jit
def cut_edges(
    block: Any, n_edges: int, mask: Array, labels: Array, limit: float, scale: float, sums: Array
) -> None:
    """Do the same for a block's cut edges."""
    value, error = 0.0, 0.0
    for edge in _own(n_edges):
        first, second, cost01, cost10 = _edge(block, mask, edge)
        if first >= 0 and labels[first] != labels[second]:
            cost = cost10 if labels[first] else cost01
            value += cost
            error += cost - _quantised(cost, limit, scale) / scale
    _add_sums(sums, value, error)


@cuda.jit
def heights_to_labels(heights: Array, mask: Array) -> None:
    """Give label 1 to the nodes that reach a deficit, in place."""
    for node in _own(heights.size):
        heights[node] = (heights[node] < UNREACHED) if _is_inside(mask, node) else -1


@cuda.jit
def push_relabel(graph: Any, heights: Array, queues: Array, counters: Array) -> None:
    """Relabel all nodes, and then push for some rounds. It is done if it leaves `N_ACTIVE` at 0.

    Only the relabelling decides that, while no flow moves, so no race can spoil the answer.
    """
    grid = cuda.cg.this_grid()
    if cuda.grid(1) == 0:
        for counter in range(4):
            counters[counter] = 0
    grid.sync()
    depth = _relabel_globally(graph, heights, queues, counters)
    n_active = counters[N_ACTIVE]
    if n_active > _DENSE * heights.size:
        for _ in range(_SCANS):
            for node in _own(heights.size):
                _discharge(graph, heights, node, queues[0], counters, -1)
            grid.sync()
        return
    # Excess moves one step a round, so it needs as many rounds as the search had levels.
    for turn in range(max(depth, _FEWEST_ROUNDS) if n_active else 0):
        waiting, following = queues[(turn + 1) % 2], queues[turn % 2]
        for index in _own(n_active):
            _discharge(graph, heights, waiting[index], following, counters, (depth + turn) % 3)
        n_active = _next_turn(counters, depth + turn)
        if n_active == 0:
            return


@cuda.jit(device=True)
def _next_turn(counters: Array, turn: int) -> int:
    """Wait for all threads, and give how many nodes they queued. Clear the next turn's counter."""
    if cuda.grid(1) == 0:
        counters[(turn + 1) % 3] = 0
    cuda.cg.this_grid().sync()
    return counters[turn % 3]


@cuda.jit(device=True)
def _relabel_globally(graph: Any, heights: Array, queues: Array, counters: Array) -> int:
    """Set each height to the distance from a deficit, breadth first. Give the number of levels.

    The nodes with excess that this reaches are the active ones, and go in the second queue.
    """
    excess, residual, steps = graph
    for node in _own(heights.size):
        height = 0 if excess[node] < 0 else UNREACHED
        for direction in range(steps.size if height else 0):
            other = node + steps[direction]
            if 0 <= other < heights.size and excess[other] < 0 and residual[direction, node] > 0:
                height = 1
                _visit(excess, node, queues, counters, 0, 0)
                break
        heights[node] = height
    start, count, level = 0, _next_turn(counters, 0), 1
    while count:
        for index in _own(count):
            node = queues[0, start + index]
            for direction in range(steps.size):
                other = node + steps[direction]
                if not (0 <= other < heights.size and residual[direction ^ 1, other] > 0):
                    continue
                if heights[other] == UNREACHED == cuda.atomic.min(heights, other, level + 1):
                    _visit(excess, other, queues, counters, level % 3, start + count)
        start, count, level = start + count, _next_turn(counters, level), level + 1
    return level


@cuda.jit(device=True)
def _visit(excess: Array, node: int, queues: Array, counters: Array, turn: int, start: int) -> None:
    queues[0, start + cuda.atomic.add(counters, turn, 1)] = node
    if excess[node] > 0:
        queues[1, cuda.atomic.add(counters, N_ACTIVE, 1)] = node


@cuda.jit(device=True)
def _discharge(
    graph: Any, heights: Array, node: int, queue: Array, counters: Array, turn: int
) -> None:
    """Push a node's excess to its lowest neighbours, and rise above them if need be.

    Only this thread takes from the node and from its arcs, so what it reads is always there to
    take. Unless ``turn`` is −1, whoever leaves a node newly or still active queues it, once.
    """
    excess, residual, steps = graph
    left = excess[node]
    if left <= 0 or heights[node] >= UNREACHED:
        return
    for _ in range(_PUSHES):
        lowest, down = UNREACHED, 0
        for direction in range(steps.size):
            if residual[direction, node] > 0 and heights[node + steps[direction]] < lowest:
                lowest, down = heights[node + steps[direction]], direction
        if heights[node] <= lowest:
            heights[node] = min(lowest + 1, UNREACHED)
            if lowest == UNREACHED:
                return
        other, amount = node + steps[down], min(left, residual[down, node])
        cuda.atomic.add(residual, (down, node), -amount)
        cuda.atomic.add(residual, (down ^ 1, other), amount)
        left = cuda.atomic.add(excess, node, -amount) - amount
        before = cuda.atomic.add(excess, other, amount)
        if turn >= 0 and before <= 0 < before + amount:
            queue[cuda.atomic.add(counters, turn, 1)] = other
        if left <= 0:
            return
    if turn >= 0:
        queue[cuda.atomic.add(counters, turn, 1)] = node
