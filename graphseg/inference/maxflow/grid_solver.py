"""A maximum flow on a grid, on all cores: each takes a slab, and then the slabs are joined."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.errors import TooLargeError
from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...network.edge_rows import grid_rows
from ...network.grid import Grid
from ..monitor import Monitor
from .flow import Flow, conflicts, gather, sweep
from .forest import CLOCK, FIRST, FOREST_BYTES, LAST, State, new_state, plant, sprout, wake
from .solver import Solver

_SMALLEST_SLAB = 24_000

# Sweeps pay if this share of the nodes, and more than a few, could push their excess on.
_CROWDED, _FEW_NODES, _SAMPLES = 0.02, 300, 1000
# They go on while a round brings this share of the nodes, and more than a few, to another side.
_RESTLESS, _FEW_MOVES, _MOST_ROUNDS = 0.01, 60, 40
_SWEEPS_A_ROUND = 3  # Odd, so that the seams are crossed in both directions by turns.
# More rounds than these mean long paths, and very long ones.
_ROUNDS_TO_GATHER, _ROUNDS_TO_THIN = 2, 4


class GridSolver(Solver):
    """Pushes a flow on a grid to its maximum.

    Attributes
    ----------
    flow : Flow
        To be filled before `saturate`.
    slabs : list of slice
        The nodes of each thread.
    """

    _patience = 2

    def __init__(self, grid: Grid, dtype: DTypeLike, monitor: Monitor) -> None:
        self._size = size = math.prod(grid.shape)
        node_bytes = (grid.connectivity + 1) * np.dtype(dtype).itemsize + FOREST_BYTES + 4
        job = f"A cut of {size:,} nodes with {grid.connectivity} neighbours each"
        check_memory(size * node_bytes, job)
        if size >= 2**32:
            raise TooLargeError(f"{job} is past the limit of 2³² nodes. Use tiles.")
        # Rows that lay a power of two apart would all compete for the same places in the cache.
        length = size + (-size % 1024 + 80 if size > 1024 else 0)
        rows = np.empty((grid.connectivity + 1, length), dtype)
        super().__init__(Flow(rows[0, :size], rows[1:], _steps(grid.shape, grid.offsets)), monitor)
        self.slabs, self._clock = spans(size, _SMALLEST_SLAB), 0
        self._reach = max(self.flow.steps.tolist())
        self._along_rows = 2 * (grid.ndim - 1)
        self._run = min(max(grid.shape[-1] // 32, 1) * 32, 2048)  # Whole vectors, within a row.

    def saturate(self, nearly_full: bool = False) -> bool:
        """Push all the flow that fits. Tell whether that was done before time ran out."""
        least = _CROWDED + _FEW_NODES / self._size
        crowded = not nearly_full and least < 1 and conflicts(self.flow, _SAMPLES) > least
        rounds = self._sweep_until_calm() if crowded else 0
        searches = self._each(partial(self._search_slab, rounds), self.slabs)
        while True:
            self._clock = max(state[CLOCK] for state in searches)
            if self._abandoned or len(searches) == 1:
                return not self._abandoned
            joined = self._each(lambda pair: self._join(*pair), list(pairwise(searches))[::2])
            searches = joined + searches[2 * len(joined) :]

    def _sweep_until_calm(self) -> int:
        """Sweep until few nodes change sides any more, and give the number of rounds."""
        for done in range(_MOST_ROUNDS):
            turns = range(done * _SWEEPS_A_ROUND, (done + 1) * _SWEEPS_A_ROUND)
            moved = self._each(partial(self._sweep, turns), self.slabs)
            for slab in self.slabs[1:]:
                self._sweep(turns[-1:], self._around(slab.start, self._reach + self._run))
            if sum(moved) < _RESTLESS * self._size + _FEW_MOVES or self._must_stop():
                break
        return done + 1

    def _sweep(self, turns: range, nodes: slice) -> int:
        """Sweep some nodes, and give how many have changed sides."""
        flow, buffers = self.flow, np.zeros((2, self._run + 2), self.flow.room.dtype)
        sweep(flow, nodes.start, nodes.stop, turns.start, turns.stop, self._along_rows, buffers)
        return plant(flow, self._forest, nodes.start, nodes.stop)

    def _search_slab(self, rounds: int, slab: slice) -> State:
        flow, state = self.flow, new_state(slab.start, slab.stop, self._clock)
        axes = range(0, self._along_rows + 1, 2) if rounds > _ROUNDS_TO_GATHER else range(0)
        for direction in reversed(axes):
            gather(flow, slab.start, slab.stop, direction)
        plant(flow, self._forest, slab.start, slab.stop)
        if rounds > _ROUNDS_TO_THIN:
            self._pass_thin_arcs(state)
        for direction in axes:
            sprout(flow, self._forest, state, direction)
        self._wake(state)
        return self._search(state)

    def _join(self, before: State, after: State) -> State:
        """Make one search of two that have finished: only at their seam can trees still grow."""
        state, seam = new_state(before[FIRST], after[LAST], self._clock), after[FIRST]
        first, last = max(seam - self._reach, state[FIRST]), min(seam + self._reach, state[LAST])
        wake(self.flow, self._forest, state, first, last)
        return self._search(state)

    def _wake(self, state: State) -> None:
        wake(self.flow, self._forest, state, state[FIRST], state[LAST])

    def _some_room(self, state: State) -> NDArray[np.integer]:
        return self.flow.room[:, state[FIRST] : state[LAST] : 101]

    def _around(self, node: int, reach: int) -> slice:
        return slice(max(node - reach, 0), min(node + reach, self._size))

    def _each(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return each(work, items, stop=self._abandon)


@lru_cache
def _steps(shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...]) -> NDArray[np.int64]:
    """Give how far each direction leads among the nodes' numbers."""
    ends = (grid_rows(shape, offset)[:2] for offset in offsets)
    return np.array([(second - first, first - second) for first, second in ends], np.int64).ravel()
