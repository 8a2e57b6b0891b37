"""Costs as integers, so that a flow is exact and the same in whatever order it is found."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, float_kernel, lean_inline, lean_kernel
from ...network.edge_rows import Rows, count_cut, is_cut, row_start

NARROW, WIDE = 31, 52  # Bits: what an int32 holds, and what a float64 holds exactly.


class Quantisation(NamedTuple):
    """Costs are clipped, multiplied by ``scale`` and rounded towards zero.

    No cost grows, so the rounded problem's minimum is a lower bound on the true one.
    """

    scale: float
    edge_limit: float
    node_limit: float
    bits: int

    @classmethod
    def fitting(cls, edge_limit: float, degree: int, bits: int) -> "Quantisation":
        """Give the finest quantisation under which no flow overflows.

        A node that outweighs all of its edges gets its way by any margin, so its clip is harmless.
        The scale is a power of two, which leaves integers exact.
        """
        mantissa, exponent = math.frexp(edge_limit)
        exponent += math.frexp(mantissa * (2 * degree + 2))[1]
        scale = math.ldexp(1, min(bits - exponent, 1000))
        return cls(scale, edge_limit, edge_limit * (degree + 0.5), bits)


@lean_inline
def _quantised(cost: float, limit: float, scale: float) -> float:
    return np.trunc((cost if cost < limit else limit) * scale)


@lean_inline
def _rounding_error(cost: float, limit: float, scale: float) -> float:
    # Without the max, a reordered sum could add the cost and take its rounding away apart.
    return max(cost - _quantised(cost, limit, scale) * (1 / scale), 0.0)


@lean_kernel
def fill_excess(excess: NDArray[Any], costs: NDArray[Any], limit: float, scale: float) -> None:
    """Round the differences of pairs of costs, which may be anything outside a mask."""
    for node in range(excess.size):
        gain: float = np.float64(costs[2 * node]) - np.float64(costs[2 * node + 1])
        excess[node] = excess.dtype.type(
            _quantised(-limit if gain < -limit else gain, limit, scale)
        )


@lean_kernel
def fill_residual(
    residual: NDArray[Any],
    capacity: NDArray[Any],
    factor: float,
    limit: float,
    scale: float,
    tail: int,
    rows: Rows,
) -> None:
    """Round one direction's capacities, the first of which leaves the node ``tail``.

    A ``capacity`` of size 1 serves every edge. Arcs that would leave the grid get none.
    """
    depth, height, width, _, _ = rows
    filled: Int = 0
    for row in range(depth * height):
        start = tail + row_start(rows, row)
        residual[filled:start] = 0
        line, given, filled = (
            residual[start : start + width],
            capacity[row * width :],
            start + width,
        )
        if capacity.size == 1:
            line[:] = residual.dtype.type(_quantised(capacity[0] * factor, limit, scale))
            continue
        for x in range(width):
            line[x] = residual.dtype.type(_quantised(given[x] * factor, limit, scale))
    residual[filled:] = 0


@float_kernel
def cut_terminal_arcs(
    costs: NDArray[Any], labels: NDArray[np.int32], limit: float, scale: float
) -> tuple[float, float]:
    """Give the capacity of the cut's terminal arcs, and the rounding error in it."""
    listed, value, error = costs.reshape(-1), 0.0, 0.0
    for node in range(labels.size):
        gain: float = np.float64(listed[2 * node]) - np.float64(listed[2 * node + 1])
        cost = -gain if labels[node] else gain
        cost = 0.0 if (cost < 0) | (labels[node] < 0) else cost
        value, error = value + cost, error + _rounding_error(cost, limit, scale)
    return value, error


@float_kernel
def cut_edges(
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
    value, error = 0.0, 0.0
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        ends, others, given = first[start : start + width], second[start:], capacity[row * width :]
        count = count_cut(ends, others)
        if count and capacity.size == 1:
            for x in range(width if never_from >= 0 else 0):
                count -= is_cut(ends[x], others[x]) & (ends[x] == never_from)
            cost = capacity[0] * factor if count else 0.0
            value, error = value + count * cost, error + count * _rounding_error(cost, limit, scale)
            continue
        for x in range(width if count else 0):
            cost = given[x] * factor
            cost = cost if is_cut(ends[x], others[x]) & (ends[x] != never_from) else 0.0
            value, error = value + cost, error + _rounding_error(cost, limit, scale)
    return value, error
