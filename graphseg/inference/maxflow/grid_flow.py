"""Minimum cuts of a grid, by our own solver."""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import read_only
from ...core.parallel import each
from ...network.edge_rows import grid_rows
from ...network.grid import Grid
from ..monitor import Monitor
from .flow import Flow
from .grid_solver import GridSolver
from .problem import CutProblem
from .quantisation import NARROW, Rounding
from .quantisation_kernels import fill_excess, fill_room


class GridCut:
    """A rounded problem as a flow. Its methods give ``None`` if time runs out."""

    def __init__(
        self, grid: Grid, problem: CutProblem, rounding: Rounding, monitor: Monitor
    ) -> None:
        solver = GridSolver(grid, np.int32 if rounding.bits == NARROW else np.int64, monitor)
        flow, costs = solver.flow, read_only(problem.costs.reshape(-1))
        self._grid, self._rounding, self._solver = grid, rounding, solver

        def fill(index: int) -> None:
            slab = solver.slabs[index]
            own = costs[2 * slab.start : 2 * slab.stop]
            fill_excess(flow.excess[slab], own, rounding.node_limit, rounding.scale)
            if grid.mask is not None:
                flow.excess[slab] *= grid.mask.ravel()[slab]
            for block in range(index, len(grid.offsets), len(solver.slabs)):
                _fill_block(grid, flow, block, problem, rounding)

        each(fill, range(len(solver.slabs)))

    def minimum(self) -> NDArray[np.int32] | None:
        """Give the minimum with the fewest 1s."""
        return self._labels() if self._solver.saturate() else None

    def with_ones(self, nodes: NDArray[np.bool_]) -> NDArray[np.int32] | None:
        """Go on from `minimum`, with these nodes, which were held at 0, held at 1 instead."""
        held = int(self._rounding.node_limit * self._rounding.scale)
        self._solver.flow.excess[nodes.ravel()] += 2 * held
        return self._labels() if self._solver.saturate(nearly_full=True) else None

    def _labels(self) -> NDArray[np.int32]:
        ones, mask = self._solver.ones.reshape(self._grid.shape), self._grid.mask
        return (
            ones.astype(np.int32)
            if mask is None
            else np.subtract(ones & mask, ~mask, dtype=np.int32)
        )


def _fill_block(
    grid: Grid, flow: Flow, block: int, problem: CutProblem, rounding: Rounding
) -> None:
    """Write the room of one block of edges, both ways."""
    *tails, rows = grid_rows(grid.shape, grid.offsets[block])
    exists = grid.edge_mask(block)
    for end, (blocks, factor) in enumerate((problem.falling, problem.rising)):
        room, capacity = flow.room[2 * block + end], read_only(blocks[block].ravel())
        fill_room(room, capacity, factor, rounding.edge_limit, rounding.scale, tails[end], rows)
        if exists is not None:
            room[: flow.excess.size].reshape(grid.shape)[grid.ends[block][end]] *= exists
