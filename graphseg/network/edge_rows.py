"""A block of edges as rows that a kernel can walk, on a grid or a graph alike."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel, read_only
from .graph import Graph
from .grid import Grid
from .topology import Topology

# A block's depth, height and width; then the nodes in a plane and in a row of its grid.
Rows: TypeAlias = tuple[int, int, int, int, int]


def edge_rows(
    graph: Topology, block: int, values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], Rows]:
    """Give node values from the first and from the second end of a block's first edge onwards."""
    if isinstance(graph, Grid) and graph.ndim <= 3 and block < len(graph.offsets):
        first, second, rows = grid_rows(graph.shape, graph.offsets[block])
        listed = values.ravel()
        return listed[first:], listed[second:], rows
    if isinstance(graph, Graph):
        ends = np.empty((2, len(graph.edges)), values.dtype)
        _gather(read_only(values.ravel()), graph.edges, ends)
        return ends[0], ends[1], one_row(len(graph.edges))
    at_first, at_second = (values.reshape(graph.shape)[end].ravel() for end in graph.ends[block])
    return at_first, at_second, one_row(len(at_first))


@lean_kernel
def _gather(values: NDArray[Any], edges: NDArray[np.intp], ends: NDArray[Any]) -> None:
    for edge in range(len(edges)):
        ends[0, edge], ends[1, edge] = values[uintp(edges[edge, 0])], values[uintp(edges[edge, 1])]


def one_row(n_edges: int) -> Rows:
    """Give the rows of edges that are simply listed."""
    return 1, 1, n_edges, 0, 0


def numbered_rows(graph: Topology) -> list[tuple[NDArray[np.intp], NDArray[np.intp], Rows]]:
    """Give each block's `edge_rows` of the nodes' own numbers, with −1 outside the mask."""
    numbers = np.arange(math.prod(graph.shape))
    if graph.mask is not None:
        numbers[~graph.mask.ravel()] = -1
    return [edge_rows(graph, block, numbers) for block in range(len(graph.ends))]


@lru_cache(maxsize=1024)
def grid_rows(shape: tuple[int, ...], offset: tuple[int, ...]) -> tuple[int, int, Rows]:
    """Give the numbers of the two ends of an offset's first edge, and the rows of its block.

    The grid has at most three axes. The steps may have any length and sign.
    """
    sides, steps = (1, 1, *shape)[-3:], (0, 0, *offset)[-3:]
    strides = [math.prod(sides[axis + 1 :]) for axis in range(3)]
    first = sum(stride * max(-step, 0) for stride, step in zip(strides, steps, strict=True))
    second = sum(stride * max(step, 0) for stride, step in zip(strides, steps, strict=True))
    depth, height, width = (
        max(side - abs(step), 0) for side, step in zip(sides, steps, strict=True)
    )
    return first, second, (depth, height, width, strides[0], strides[1])


@lean_inline
def row_start(rows: Rows, row: int) -> int:
    """Give how many nodes lie between the start of a block and that of one of its rows."""
    _, height, _, plane, line = rows
    return row // height * plane + row % height * line


@lean_inline
def is_cut(a: int, b: int) -> bool:
    """Tell whether an edge with these labels lies inside the mask, and joins two different ones."""
    return (a != b) & ((a | b) >= 0)


@lean_inline
def count_cut(ends: NDArray[np.int32], others: NDArray[np.int32]) -> int:
    """Count such edges in a row."""
    count = np.int32(0)
    for x in range(ends.size):
        count = np.int32(count + is_cut(ends[x], others[x]))
    return int(count)
