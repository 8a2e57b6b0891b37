"""Round costs into a flow, and add up what the rounding hid from a cut."""

from typing import Any

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, float_kernel, lean_inline, lean_kernel
from ...network.rows import RUN, Rows, row_start, run_agrees


@lean_inline
def _whole(cost: float, limit: float, scale: float) -> float:
    return np.trunc((cost if cost < limit else limit) * scale)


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
        paid += cost
        hidden += max(cost - _whole(cost, limit, scale) / scale, 0.0)
    return paid, hidden


@lean_kernel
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
    paid, hidden, unit = 0.0, 0.0, 1 / scale
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        ends, others = first[row_start(rows, row) :], second[row_start(rows, row) :]
        for start in range(0, width, RUN):
            if start + RUN <= width and run_agrees(ends, others, start):
                continue
            for x in range(uintp(start), uintp(min(start + RUN, width))):
                if ends[x] ^ others[x] == 1 and ends[x] != never_from:
                    edge = uintp(row * width) + x if capacity.size > 1 else uintp(0)
                    cost = capacity[edge] * factor
                    paid += cost
                    hidden += cost - _whole(cost, limit, scale) * unit
    return paid, hidden
