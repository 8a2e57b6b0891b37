"""Passes over a general graph's list of edges, which prepare it for the search.

Edge ``e`` has the arcs ``2 e``, from its first end, and ``2 e + 1``. Reading them in this order is
several times faster than node by node, where the length of each list surprises the processor.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .boykov_kolmogorov import SearchTrees, initialise_roots
from .residual_graph import ResidualGraph

Ends: TypeAlias = NDArray[np.intp]

# Consecutive edges share a node, and each would wait for the last. So several runs take turns,
# and the few edges left over are left to the search.
_RUNS = 4


@lean_kernel
def count_arcs(ends: Ends, degrees: NDArray[np.uint32]) -> None:
    """Add up the arcs that leave each node."""
    for edge in range(len(ends)):
        degrees[uintp(ends[edge, 0])] += 1
        degrees[uintp(ends[edge, 1])] += 1


@lean_kernel
def list_arcs(
    ends: Ends,
    degrees: NDArray[np.uint32],
    steps: NDArray[np.int32],
    starts: NDArray[np.uint32],
    directions: NDArray[np.uint32],
) -> None:
    """Write these three fields of a `ResidualGraph`, by a counting sort."""
    starts[0], total = 0, 0
    for node in range(degrees.size):  # One place late, so that each start ends up where it belongs.
        starts[node + 1], total = total, total + degrees[node]
    late = starts[1:]
    for edge in range(len(ends)):
        first, second = uintp(ends[edge, 0]), uintp(ends[edge, 1])
        steps[2 * edge], steps[2 * edge + 1] = second - first, first - second
        directions[late[first]], late[first] = 2 * edge, late[first] + 1
        directions[late[second]], late[second] = 2 * edge + 1, late[second] + 1


@lean_kernel
def diffuse(ends: Ends, excess: NDArray[np.int64], residual: NDArray[np.int64], turns: int) -> None:
    """Even out the excess along each edge in turn, so that opposite signs meet and cancel."""
    stride = len(ends) // _RUNS
    for turn in range(turns):
        for place in range(stride):
            for run in range(_RUNS):
                edge = run * stride + (stride - 1 - place if turn & 1 else place)
                _even_out(ends, excess, residual, uintp(edge))


@lean_inline
def _even_out(
    ends: Ends, excess: NDArray[np.int64], residual: NDArray[np.int64], edge: Int
) -> None:
    first, second = uintp(ends[edge, 0]), uintp(ends[edge, 1])
    out, back = edge + edge, edge + edge + uintp(1)
    here, there = excess[first], excess[second]
    amount = max(min((here - there) >> 1, residual[out]), -residual[back])
    residual[out], residual[back] = residual[out] - amount, residual[back] + amount
    excess[first], excess[second] = here - amount, there + amount


@lean_kernel
def mark_frontier(graph_fields: Any, tree_fields: Any, ends: Ends, afresh: bool) -> None:
    """Mark as active the nodes whose trees can grow, in new trees if ``afresh``."""
    graph, trees = ResidualGraph(*graph_fields), SearchTrees(*tree_fields)
    if afresh:
        initialise_roots(graph, trees, 0, graph.excess.size)
    for edge in range(len(ends)):
        first, second = uintp(ends[edge, 0]), uintp(ends[edge, 1])
        if trees.side[first] != trees.side[second]:
            trees.is_active[first] = trees.is_active[second] = True
