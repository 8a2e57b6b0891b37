"""Costs as integers, so that a flow is exact and the same in whatever order it is found."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, float_kernel, inline, lean_inline, lean_kernel
from .lattice import DIRECTION, STEP, WIDTH, Block, edges_of_line

NARROW, WIDE = 31, 52  # Bits: what an int32 holds, and what a float64 holds exactly.

# A block's ``cost01`` and its factor, its ``cost10`` and its factor, and whether the two are one.
# An array of size 1 serves every edge.
Arcs: TypeAlias = tuple[NDArray[Any], float, NDArray[Any], float, bool]
# Each node's label in its lowest bit, and negative outside the mask.
Sides: TypeAlias = NDArray[np.int8]

_STRETCH = 128  # So many edges are tested at once for any that is cut.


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


@lean_inline
def _capacity(cost: float, limit: float, scale: float) -> float:
    return _quantised(0.0 if cost < 0 else cost, limit, scale)  # Outside a mask it may be negative.


@lean_kernel
def fill_block(
    residual: NDArray[Any],
    arcs: Arcs,
    block: Block,
    mask: NDArray[np.bool_],
    lines: tuple[int, int],
    limit: float,
    scale: float,
) -> None:
    """Round the capacities of a block's arcs, both ways, that leave some lines of a grid.

    Arcs that would leave the grid or its mask get none. An empty ``mask`` holds every node.
    """
    cost01, factor01, cost10, factor10, _ = arcs
    forwards, backwards = np.int64(0), np.int64(1)  # Numba compiles a step anew for each literal.
    for line in range(lines[0], lines[1]):
        _fill_line(residual, cost10, factor10, block, forwards, mask, line, limit, scale)
        _fill_line(residual, cost01, factor01, block, backwards, mask, line, limit, scale)


@lean_kernel
def _fill_line(
    residual: NDArray[Any],
    capacity: NDArray[Any],
    factor: float,
    block: Block,
    backwards: Int,
    mask: NDArray[np.bool_],
    line: int,
    limit: float,
    scale: float,
) -> None:
    integer, out = residual.dtype.type, residual[block[DIRECTION] + backwards]
    tail, edge, count = edges_of_line(block, line, backwards)
    _set(out, line * block[WIDTH], tail, integer(0))
    _set(out, tail + count, (line + 1) * block[WIDTH], integer(0))
    if capacity.size == 1:
        _set(out, tail, tail + count, integer(_capacity(capacity[0] * factor, limit, scale)))
    else:
        for x in range(uintp(count)):
            cost = capacity[uintp(edge) + x] * factor
            out[uintp(tail) + x] = integer(_capacity(cost, limit, scale))
    step = uintp(-block[STEP] if backwards else block[STEP])
    for node in range(uintp(tail), uintp(tail + count if mask.size else tail)):
        out[node] = out[node] if mask[node] & mask[node + step] else integer(0)


@lean_inline
def _set(values: NDArray[Any], first: int, last: int, value: Any) -> None:
    """Do as ``values[first:last] = value``, which takes far longer to compile."""
    for place in range(uintp(first), uintp(last)):
        values[place] = value


@lean_kernel
def fill_listed(residual: NDArray[np.int64], arcs: Arcs, limit: float, scale: float) -> None:
    """Round the capacities of a graph's arcs: each edge's from its first end, and then back."""
    cost01, factor01, cost10, factor10, _ = arcs
    for edge in range(residual.size // 2):
        out, back = _of_edge(cost10, edge) * factor10, _of_edge(cost01, edge) * factor01
        residual[2 * edge] = np.int64(_capacity(out, limit, scale))
        residual[2 * edge + 1] = np.int64(_capacity(back, limit, scale))


@lean_inline
def _of_edge(capacity: NDArray[Any], edge: int) -> Any:
    return capacity[uintp(edge if capacity.size > 1 else 0)]


# Each kernel below gives the capacity of its part of the cut, and the rounding error in that.


@float_kernel
def cut_terminal_arcs(
    costs: NDArray[Any], sides: Sides, labels: NDArray[np.int32], limit: float, scale: float
) -> tuple[float, float]:
    """Read the arcs to the terminals, and write the labels."""
    value, error = 0.0, 0.0
    for node in range(sides.size):
        gain: float = np.float64(costs[2 * node]) - np.float64(costs[2 * node + 1])
        is_one, is_outside = (sides[node] & 1) != 0, sides[node] < 0
        cost = -gain if is_one else gain
        cost = 0.0 if (cost < 0) | is_outside else cost
        labels[node] = -1 if is_outside else is_one
        value, error = value + cost, error + _rounding_error(cost, limit, scale)
    return value, error


@float_kernel
def cut_block(
    sides: Sides, arcs: Arcs, block: Block, lines: tuple[int, int], limit: float, scale: float
) -> tuple[float, float]:
    """Read the edges of a block whose first ends lie on some lines."""
    cost01, factor01, cost10, factor10, is_symmetric = arcs
    sums = 0.0, 0.0
    for line in range(lines[0], lines[1]):
        tail, edge, count = edges_of_line(block, line, np.int64(0))
        for start in range(0, count, _STRETCH):
            ends = sides[tail + start : tail + min(start + _STRETCH, count)]
            others, at = sides[tail + start + block[STEP] :], edge + start
            never = -1 if is_symmetric else 1
            sums = _add_cut(sums, ends, others, never, cost01, at, factor01, limit, scale)
            if not is_symmetric:
                sums = _add_cut(sums, ends, others, 0, cost10, at, factor10, limit, scale)
    return sums


@inline
def _add_cut(
    sums: tuple[float, float],
    ends: Sides,
    others: Sides,
    never_from: int,
    capacity: NDArray[Any],
    edge: int,
    factor: float,
    limit: float,
    scale: float,
) -> tuple[float, float]:
    """Add the cut edges of a stretch, but those whose first end has the label ``never_from``."""
    (value, error), count, never = sums, np.uint8(0), np.int8(never_from)
    for x in range(ends.size):
        count = np.uint8(count + _is_cut(ends[x], others[x], never))
    if count and capacity.size == 1:
        cost = capacity[0] * factor
        return value + count * cost, error + count * _rounding_error(cost, limit, scale)
    given = capacity[edge:]
    for x in range(ends.size if count else 0):
        cost = given[x] * factor
        cost = cost if _is_cut(ends[x], others[x], never) else 0.0
        value, error = value + cost, error + _rounding_error(cost, limit, scale)
    return value, error


@lean_kernel
def cut_listed(
    sides: Sides, arcs: Arcs, ends: NDArray[np.intp], limit: float, scale: float
) -> tuple[float, float]:
    """Read the edges of a graph."""
    cost01, factor01, cost10, factor10, _ = arcs
    value, error = 0.0, 0.0
    for edge in range(len(ends)):
        first = sides[uintp(ends[edge, 0])]
        if (first ^ sides[uintp(ends[edge, 1])]) & 1:
            rising, falling = _of_edge(cost01, edge) * factor01, _of_edge(cost10, edge) * factor10
            cost = falling if first & 1 else rising
            value, error = value + cost, error + _rounding_error(cost, limit, scale)
    return value, error


@lean_inline
def _is_cut(first: Int, second: Int, never_from: Int) -> bool:
    is_inside = np.int8(first | second) >= 0
    return bool(
        is_inside & (np.int8((first ^ second) & 1) != 0) & (np.int8(first & 1) != never_from)
    )
