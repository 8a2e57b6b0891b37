"""Minimum cuts of a general graph, by the search that grids use."""

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ..adjacency import sort_arcs
from ..monitor import Monitor
from .flow import Flow
from .forest import HEAD, N_ACTIVE, State, new_state, plant
from .problem import CutProblem
from .quantisation import Rounding
from .solver import Solver


class GraphSolver(Solver):
    """A rounded problem as a flow on listed arcs."""

    def __init__(self, problem: CutProblem, rounding: Rounding, monitor: Monitor) -> None:
        graph = problem.graph
        size, n_edges = graph.n_nodes, graph.n_edges
        check_memory(60 * size + 90 * n_edges, f"A cut of {n_edges:,} edges")
        excess, rising, falling = problem.listed(rounding, np.int64)
        ends, (room, steps) = graph.edges, np.empty((2, n_edges, 2), np.int64)
        room[:, 0], room[:, 1] = falling, rising
        np.subtract(ends[:, 1], ends[:, 0], out=steps[:, 0])
        np.negative(steps[:, 0], out=steps[:, 1])
        starts, _, arcs = sort_arcs(ends.ravel(), size)
        by_any_node = np.ndarray((2 * n_edges, size), np.int64, room, strides=(room.itemsize, 0))
        super().__init__(Flow(excess, by_any_node, steps.ravel(), starts, arcs), monitor)
        self._patience = 2 + 8 * n_edges // max(size, 1)  # It begins by looking along every arc.

    def minimum(self) -> NDArray[np.int32] | None:
        """Give the minimum with the fewest 1s, or ``None`` if time runs out."""
        if not self.flow.steps.size:  # Numba would compile anew for empty arrays.
            return (self.flow.excess > 0).astype(np.int32)
        state = new_state(0, self.flow.excess.size, 0)
        plant(self.flow, self._forest, 0, self.flow.excess.size)
        self._wake(state)
        self._search(state)
        return None if self._abandoned else self.ones.astype(np.int32)

    def _wake(self, state: State) -> None:
        self._forest.active[:], self._forest.is_active[:] = np.arange(self.flow.excess.size), True
        state[HEAD], state[N_ACTIVE] = 0, self.flow.excess.size

    def _some_room(self, state: State) -> NDArray[np.integer]:
        return self.flow.room[::11, 0]
