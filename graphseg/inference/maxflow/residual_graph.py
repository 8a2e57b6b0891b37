"""The residual graph that every flow algorithm here works on: a grid's, or a general graph's."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline


class ResidualGraph(NamedTuple):
    """A two-label problem after some flow has been pushed. Its minima are the same.

    Nodes are numbered in C order. Direction ``d`` leads from a node to ``node + steps[d]``, and
    direction ``d ^ 1`` leads back. Arcs that would leave the grid or its mask have no capacity.

    Attributes
    ----------
    excess : (N,) ndarray of int
        The residual capacity from the source or, if negative, to the sink (a deficit): how much
        less a node pays with label 1 than with label 0.
    residual : (D, N) ndarray of int
        Each arc's residual capacity: what a node pays with label 1 if that neighbour has label 0.
    steps : (D,) ndarray of int
        Each offset's own step has an even index.
    starts, directions : ndarray of uint32, or None on a grid
        On a graph each arc is a direction of its own, which only its tail has: node ``i`` has
        ``directions[starts[i]:starts[i + 1]]``. Then ``residual`` is a view that ignores the node.
    current_arcs : (N, 2) ndarray of uint32, or None on a grid
        Where in a hub's list its growth and its adoption last succeeded, and will look first.
    """

    excess: NDArray[Any]
    residual: NDArray[Any]
    steps: NDArray[np.signedinteger]
    starts: NDArray[np.uint32] | None = None
    directions: NDArray[np.uint32] | None = None
    current_arcs: NDArray[np.uint32] | None = None


@lean_inline
def neighbour(graph: ResidualGraph, node: Int, direction: Int) -> Int:
    """Give the head of an arc. Off the grid it is any number, but then the arc has no capacity."""
    return node + uintp(graph.steps[direction])


@lean_inline
def opposite(direction: Int) -> Int:
    """Give the direction that leads back."""
    return direction ^ uintp(1)


@lean_inline
def within(first: int, last: int, node: Int) -> bool:
    """Tell whether a node is one of ``first:last``, by a single comparison."""
    return node - uintp(first) < uintp(last - first)
