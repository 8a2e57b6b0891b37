"""The one step of a union-find forest that the kernels which merge nodes have in common."""

from typing import Any

from numpy.typing import NDArray

from ..core.jit import Int, lean_inline


@lean_inline
def find_root(parents: NDArray[Any], node: Int) -> Int:
    """Give a node's root in a union-find forest, and halve the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
