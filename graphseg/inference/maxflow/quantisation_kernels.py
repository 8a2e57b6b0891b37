"""Round costs into a flow, and add up what the rounding hid from a cut."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, float_kernel, lean_inline, lean_kernel
from ...network.edge_rows import Rows, count_cut, is_cut, row_start


@lean_inline
def _whole(cost: float, limit: float, scale: float) -> float:
    return np.trunc((cost if cost < limit else limit) * scale)


@lean_inline
def _left_out(cost: float, limit: float, scale: float) -> float:
    # Without the max, a reordered sum could add the cost and take its rounding away apart.
    return max(cost - _whole(cost, limit, scale) * (1 / scale), 0.0)


@lean_kernel
def fill_excess(excess: NDArray[Any], costs: NDArray[Any], limit: float, scale: float) -> None:
    """Round the differences of pairs of costs, which may be anything outside a mask."""
    for node in range(excess.size):
        gain: float = np.float64(costs[2 * node]) - np.float64(costs[2 * node + 1])
        excess[node] = excess.dtype.type(_whole(-limit if gain < -limit else gain, limit, scale))


@lean_kernel
def fill_room(
    room: NDArray[Any],
    capacity: NDArray[Any],
    factor: float,
    limit: float,
    scale: float,
    tail: int,
    rows: Rows,
) -> None:
    """Round one direction's capacities, the first of which leaves the node ``tail``.

    A ``capacity`` of size 1 serves every edge. Arcs that would leave the grid get no room.
    """
    depth, height, width, _, _ = rows
    filled: Int = 0
    for row in range(depth * height):
        start = tail + row_start(rows, row)
        room[filled:start] = 0
        line, given, filled = room[start : start + width], capacity[row * width :], start + width
        if capacity.size == 1:
            line[:] = room.dtype.type(_whole(capacity[0] * factor, limit, scale))
            continue
        for x in range(width):
            line[x] = room.dtype.type(_whole(given[x] * factor, limit, scale))
    room[filled:] = 0


@float_kernel
def paid_by_nodes(
    costs: NDArray[Any], labels: NDArray[np.int32], limit: float, scale: float
) -> tuple[float, float]:
    """Give what nodes pay for their dearer label, and how much of that the rounding leaves out."""
    listed, paid, hidden = costs.reshape(-1), 0.0, 0.0
    for node in range(labels.size):
        gain: float = np.float64(listed[2 * node]) - np.float64(listed[2 * node + 1])
        cost = -gain if labels[node] else gain
        cost = 0.0 if (cost < 0) | (labels[node] < 0) else cost
        paid, hidden = paid + cost, hidden + _left_out(cost, limit, scale)
    return paid, hidden


@float_kernel
def paid_by_edges(
    capacity: NDArray[Any],
    first: NDArray[np.int32],
    second: NDArray[np.int32],
    rows: Rows,
    factor: float,
    never_from: int,
    limit: float,
    scale: float,
) -> tuple[float, float]:
    """Do the same for the cut edges of a block, but those whose first end is ``never_from``."""
    paid, hidden = 0.0, 0.0
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        ends, others, given = first[start : start + width], second[start:], capacity[row * width :]
        count = count_cut(ends, others)
        if count and capacity.size == 1:
            for x in range(width if never_from >= 0 else 0):
                count -= is_cut(ends[x], others[x]) & (ends[x] == never_from)
            cost = capacity[0] * factor if count else 0.0
            paid, hidden = paid + count * cost, hidden + count * _left_out(cost, limit, scale)
            continue
        for x in range(width if count else 0):
            cost = given[x] * factor
            cost = cost if is_cut(ends[x], others[x]) & (ends[x] != never_from) else 0.0
            paid, hidden = paid + cost, hidden + _left_out(cost, limit, scale)
    return paid, hidden
