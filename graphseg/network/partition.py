"""The graph and the edge costs of a partition, from arrays as users hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.checks import as_integer_array, as_real_array
from ..core.errors import InputError
from .graph import Graph
from .grid import Grid


def signed_graph(costs: ArrayLike, edges: ArrayLike, n_nodes: int | None) -> tuple[Graph, Any]:
    """Give a graph, by default with no node beyond the last that has an edge, and its costs."""
    ends = as_integer_array(edges, "The edges")
    return Graph(int(ends.max(initial=0)) + 1 if n_nodes is None else n_nodes, ends), costs


def signed_grid(
    costs: Any, offsets: ArrayLike, spacing: Sequence[float] | None, mask: ArrayLike | None
) -> tuple[Grid, Any]:
    """Give a grid, and the costs of the edges that stay on it."""
    steps = np.atleast_2d(as_integer_array(offsets, "The offsets"))
    is_ragged = isinstance(costs, list | tuple) and len(set(map(np.shape, costs))) > 1
    if is_ragged and np.ndim(costs[0]) == steps.shape[1]:  # As an EdgeTerm takes them.
        shape = np.shape(costs[0]) + np.abs(steps[0])
        return Grid(shape, None, spacing, mask, offsets=offsets), costs
    planes = as_real_array(costs, "The costs")
    if planes.ndim != steps.shape[1] + 1 or len(steps) not in (len(planes), planes.shape[-1]):
        raise InputError(
            f"The costs must have shape ({len(steps)}, *shape), an array of {steps.shape[1]} axes "
            f"for each offset, not {planes.shape}."
        )
    if len(planes) != len(steps):
        planes = np.moveaxis(planes, -1, 0)
    grid = Grid(planes.shape[1:], None, spacing, mask, offsets=offsets)
    return grid, [plane[first] for plane, (first, _) in zip(planes, grid.ends, strict=True)]
