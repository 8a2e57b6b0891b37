"""Vectorised passes that push most of a grid's maximum flow before the search trees are grown.

A pass touches only the nodes ``first:last``, so that threads can share a grid.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from .boykov_kolmogorov import SearchTrees, initialise_roots
from .residual_graph import ResidualGraph

# A sweep pushes this much of a node's excess. What stays behind damps oscillation.
_PUSHED_SHARE = 0.99

_GOLDEN = 2654435769  # Its multiples spread evenly over 32 bits.


@lean_kernel
def active_share(graph_fields: Any, first: int, last: int, samples: int) -> float:
    """Estimate the share of the nodes that have excess, and an arc to a neighbour that has none."""
    graph, count = ResidualGraph(*graph_fields), 0
    for sample in range(samples):
        node = first + int((sample * _GOLDEN & 0xFFFFFFFF) * np.float64(last - first) / 2**32)
        if graph.excess[node] > 0:
            for direction, step in enumerate(graph.steps):
                is_open = first <= node + step < last and graph.residual[direction, node] > 0
                if is_open and graph.excess[node + step] <= 0:
                    count += 1
                    break
    return count / samples


@lean_kernel
def sweep(
    graph_fields: Any,
    tree_fields: Any,
    first: int,
    last: int,
    first_turn: int,
    last_turn: int,
    along_rows: int,
    fan_out: int,
    buffers: NDArray[Any],
) -> Any:
    """Carry excesses and deficits across the grid, so that opposite signs meet and cancel.

    This is sequential message passing (Kolmogorov 2006) written as a flow: each node pushes an
    equal share to each neighbour ahead of it. Each turn has its own corner to start from.
    ``along_rows`` is the direction with a step of 1, and ``fan_out`` the usual number of
    neighbours ahead. The two ``buffers`` are about a row long, with a zero at each end.
    Afterwards it makes new roots, and gives how many nodes have changed sides.
    """
    graph = ResidualGraph(*graph_fields)
    for turn in range(first_turn, last_turn):
        _sweep_once(graph, first, last, turn, along_rows, fan_out, buffers)
    return initialise_roots(graph, SearchTrees(*tree_fields), first, last)


@lean_inline
def _sweep_once(
    graph: ResidualGraph,
    first: int,
    last: int,
    turn: int,
    along_rows: int,
    fan_out: int,
    buffers: NDArray[Any],
) -> None:
    shares, moved = buffers[0, 1:-1], buffers[1, 1:-1]
    backwards, mirrored = turn & 1, (turn >> 2) & 1
    sideways = along_rows ^ backwards ^ mirrored
    n_runs = (last - first - 2) // shares.size
    for run in range(n_runs):
        start = first + 1 + (n_runs - 1 - run if backwards else run) * shares.size
        _plan_shares(graph, start, sideways, fan_out, buffers)
        for forward in range(0, graph.steps.size, 2):
            ahead = forward ^ backwards ^ (graph.steps[forward] < 0)
            direction = sideways if forward == along_rows else ahead
            if first <= start + graph.steps[direction] <= last - shares.size:
                _push_shares(graph, start, direction, shares, moved)


@lean_inline
def _plan_shares(
    graph: ResidualGraph, start: int, sideways: int, fan_out: int, buffers: NDArray[Any]
) -> None:
    """Work out each node's share, counting what the node before it in the row will push to it.

    That fades so quickly along a row that a few vector passes can stand in for a serial one.
    """
    shares, moved = buffers[0, 1:-1], buffers[1, 1:-1]
    integer, step = shares.dtype.type, graph.steps[sideways]
    part = np.float32(_PUSHED_SHARE / fan_out)
    excess, before = graph.excess[start:], buffers[0, 1 - step :]
    out, back = graph.residual[sideways, start - step :], graph.residual[sideways ^ 1, start:]
    for i in range(shares.size):
        shares[i] = integer(part * np.float32(excess[i]))
    for _ in range(9 // fan_out):
        for i in range(shares.size):
            moved[i] = max(min(before[i], out[i]), integer(-back[i]))
        for i in range(shares.size):
            shares[i] = integer(part * np.float32(integer(excess[i] + moved[i])))


@lean_inline
def _push_shares(
    graph: ResidualGraph, start: int, direction: int, shares: NDArray[Any], moved: NDArray[Any]
) -> None:
    integer, across = shares.dtype.type, start + graph.steps[direction]
    here, out = graph.excess[start:], graph.residual[direction, start:]
    there, back = graph.excess[across:], graph.residual[direction ^ 1, across:]
    for i in range(shares.size):
        amount = max(min(shares[i], out[i]), integer(-back[i]))
        out[i] -= amount
        back[i] += amount
        here[i] -= amount
        moved[i] = amount
    for i in range(shares.size):  # Apart, since `there` may overlap `here`: both loops vectorise.
        there[i] += moved[i]


@lean_kernel
def merge_excess(graph: ResidualGraph, first: int, last: int, direction: int) -> None:
    """Merge small excesses along a forward direction: fewer paths will then drain them."""
    step, integer = graph.steps[direction], graph.excess.dtype.type
    length = step if step > 1 else last  # Within one step no node waits for another: it vectorises.
    for start in range(first, last - step, length):
        here, there = (
            graph.excess[start : min(start + length, last - step)],
            graph.excess[start + step :],
        )
        out, back = graph.residual[direction, start:], graph.residual[direction ^ 1, start + step :]
        for i in range(here.size):
            amount = integer(here[i] * ((-(back[i] >> 2) <= here[i]) & (here[i] <= out[i] >> 2)))
            out[i] -= amount
            back[i] += amount
            here[i] -= amount
            there[i] += amount
