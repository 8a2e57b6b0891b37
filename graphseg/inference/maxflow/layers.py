"""A cut on several copies of a network's graph: QPBO has two, and Ishikawa's construction K − 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...network.graph import Graph
from ...network.grid import Grid
from ...network.topology import Topology
from .construction import Capacities, CutProblem, as_lattice


class Layers:
    """Collects the edges within and between the copies. Its arrays have the layers last.

    The copies of a grid make a grid with one more axis, which is cut much faster than a graph. That
    axis comes before the last, so that rows stay whole and a thread's slab holds every layer.
    """

    def __init__(self, graph: Topology, n_layers: int) -> None:
        self._graph, self._n_layers = graph, n_layers
        self._grid = as_lattice(graph) if len(graph.shape) < 4 else None
        self._edges: list[tuple[int | None, int, NDArray[Any], NDArray[Any]]] = []

    def join(
        self, block: int | None, shift: int, cost01: NDArray[Any], cost10: NDArray[Any]
    ) -> None:
        """Join the first ends of a block's edges to their second ends, ``shift`` layers further on.

        With no block, join each node to itself. The capacities are `CutProblem`'s, and broadcast
        to the block's shape followed by the ``n_layers − |shift|`` pairs of layers.
        """
        if cost01.any() or cost10.any():
            self._edges.append((block, shift, cost01, cost10))

    def problem(self, costs: NDArray[Any]) -> CutProblem:
        """Give the cut whose nodes have these ``(*shape, n_layers, 2)`` costs."""
        if not self._edges:
            self._edges.append((0, 0, np.zeros(()), np.zeros(())))
        return self._as_grid(self._grid, costs) if self._grid else self._as_graph(costs)

    def stacked(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn ``(*shape, n_layers)`` values into those on the nodes of the cut."""
        if self._grid:
            return np.ascontiguousarray(values.swapaxes(-1, -2))
        return self._graph.pack(values).ravel()

    def unstacked(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undo `stacked`, with −1 outside the mask."""
        if self._grid:
            return values.swapaxes(-1, -2)
        return self._graph.unpack(values.reshape(-1, self._n_layers))

    def _spread(self, block: int | None, shift: int, values: NDArray[Any]) -> NDArray[Any]:
        shape = self._graph.shape if block is None else self._graph.block_shapes[block]
        return np.broadcast_to(values, (*shape, self._n_layers - abs(shift)))

    def _as_grid(self, grid: Grid, costs: NDArray[Any]) -> CutProblem:
        offsets, both_ways = [], []
        for block, shift, *capacities in self._edges:
            *others, last = (0,) * grid.ndim if block is None else grid.offsets[block]
            offsets.append((*others, shift, last))
            both_ways.append(
                [self.stacked(self._spread(block, shift, c)) if c.ndim else c for c in capacities]
            )
        mask = None if grid.mask is None else self._spread(None, 0, grid.mask[..., None])
        costs = np.ascontiguousarray(costs.swapaxes(-2, -3))
        layered = Grid(
            costs.shape[:-1], offsets=offsets, mask=mask if mask is None else self.stacked(mask)
        )
        cost01, cost10 = map(Capacities, zip(*both_ways, strict=True))
        return CutProblem(layered, costs, cost01, cost10)

    def _as_graph(self, costs: NDArray[Any]) -> CutProblem:
        graph, n_layers = self._graph, self._n_layers
        numbers = self.unstacked(np.arange(graph.n_nodes * n_layers))
        ends, parts = list(graph.pairs(numbers)), []
        for block, shift, *capacities in self._edges:
            first, second = (numbers, numbers) if block is None else ends[block]
            low, high = max(-shift, 0), n_layers - max(shift, 0)
            first, second = first[..., low:high], second[..., low + shift : high + shift]
            cost01, cost10 = (self._spread(block, shift, values) for values in capacities)
            kept = (first >= 0) & (second >= 0) & ((cost01 > 0) | (cost10 > 0))
            parts.append([values[kept] for values in (first, second, cost01, cost10)])
        first, second, cost01, cost10 = map(np.concatenate, zip(*parts, strict=True))
        layered = Graph(graph.n_nodes * n_layers, np.column_stack([first, second]))
        costs = graph.pack(costs).reshape(-1, 2)
        return CutProblem(layered, costs, Capacities((cost01,)), Capacities((cost10,)))
