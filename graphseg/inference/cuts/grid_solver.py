"""Maximum flows on a grid, on all cores: each takes a slab, and then the slabs are joined."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.errors import TooLargeError
from ...core.limits import check_memory
from ...core.threads import each, spans
from ...network.grid import Grid
from ..kernels.flow import Flow, conflicts, gather, sweep
from ..kernels.maxflow import (
    CLOCK,
    FIRST,
    FOREST_BYTES,
    LAST,
    N_ACTIVE,
    SINK,
    SOURCE,
    THIN,
    State,
    new_forest,
    new_state,
    plant,
    search,
    sprout,
    wake,
)
from ..monitor import Monitor

_SMALLEST_SLAB = 16_384
_BUDGET = 10_000_000  # Steps of search between looks at the clock and at Ctrl-C.

# Sweeps pay if this share of the nodes, and more than a few, could push their excess on.
_CROWDED, _FEW, _SAMPLES = 0.02, 300, 1000
# They go on while a round brings this share of the nodes to another side.
_RESTLESS, _MOST_ROUNDS = 0.01, 40
_SWEEPS_A_ROUND = 3  # Odd, so that the seams are crossed in both directions by turns.
# More rounds than these mean long paths, and very long ones.
_ROUNDS_TO_GATHER, _ROUNDS_TO_THIN = 2, 4

# After this many steps a node, a search passes by the arcs with this share of the mean room.
_PATIENCE, _THIN, _FEW_STEPS = 2, 0.02, 10_000


def on_grid(grid: Grid, values: NDArray[Any]) -> NDArray[Any]:
    """View values that are listed node by node, perhaps with padding, in the grid's shape."""
    return values[: math.prod(grid.shape)].reshape(grid.shape + values.shape[1:])


def _thin_room(flow: Flow, state: State) -> int:
    sample = flow.room[:, state[FIRST] : state[LAST] : 101]
    return int(_THIN * sample.sum(dtype=float) / sample.size)


@lru_cache
def _steps(shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...]) -> NDArray[np.int64]:
    """Give how far each direction leads among the nodes' numbers."""
    forward = np.array(offsets) @ [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.column_stack([forward, -forward]).ravel().astype(np.int64)


class GridSolver:
    """Makes flows on one grid, and pushes each to its maximum.

    Attributes
    ----------
    slabs : list of slice
        The nodes of each thread.
    interiors, seams : list of slice
        The nodes whose forward neighbours are all in the same slab, and the others.
    """

    def __init__(self, grid: Grid, dtype: DTypeLike, monitor: Monitor) -> None:
        self._size = size = math.prod(grid.shape)
        self._dtype, self._monitor = np.dtype(dtype), monitor
        self.flow_bytes = size * (grid.connectivity + 1) * self._dtype.itemsize
        job = f"A cut of {size:,} nodes with {grid.connectivity} neighbours each"
        check_memory(self.flow_bytes + size * (FOREST_BYTES + 4), job)
        if size >= 2**32:
            raise TooLargeError(f"{job} is past the limit of 2³² nodes. Use tiles.")
        self._forest, self._clock, self._abandoned = new_forest(size), 0, False

        self._steps = _steps(grid.shape, grid.offsets)
        self._reach = reach = max(self._steps.tolist())
        self._along_rows = 2 * (grid.ndim - 1)
        self._run = min(max(grid.shape[-1] // 32, 1) * 32, 2048)  # Whole vectors, within a row.

        self.slabs = spans(size, _SMALLEST_SLAB)
        self.seams = [slice(max(s.stop - reach, s.start), s.stop) for s in self.slabs[:-1]]
        stops = [seam.start for seam in self.seams] + [size]
        self.interiors = list(map(slice, (slab.start for slab in self.slabs), stops))

    @property
    def sides(self) -> NDArray[np.uint8]:
        """After `saturate`, `SOURCE` for each node that takes label 1."""
        return self._forest.side

    def new_flows(self, count: int, allocate: Callable[..., NDArray[Any]] = np.zeros) -> list[Flow]:
        """Give flows with no excess and no room, or with ``np.empty`` ones to fill."""
        # Rows that lay a power of two apart would all compete for the same places in the cache.
        length = self._size + (-self._size % 1024 + 80 if self._size > 1024 else 0)
        numbers = allocate((count, len(self._steps) + 1, length), self._dtype)
        return [Flow(rows[0, : self._size], rows[1:], self._steps) for rows in numbers]

    def saturate(self, flow: Flow, nearly_full: bool = False) -> bool:
        """Push all the flow that fits. Tell whether that was done before time ran out.

        If it is ``nearly_full`` already, the sinks sleep until a search reaches them.
        """
        crowded = conflicts(flow, _SAMPLES) > _CROWDED + _FEW / self._size
        rounds = self._sweep_until_calm(flow) if crowded else 0
        return self._search_all(
            flow, rounds, SOURCE | SINK if crowded or not nearly_full else SOURCE
        )

    def top_up(self, flow: Flow) -> bool:
        """Saturate again a flow in which some excess has risen."""
        return self._search_all(flow, 0, SOURCE)

    def _search_all(self, flow: Flow, rounds: int, sides: int) -> bool:
        searches = self._each(lambda slab: self._search_slab(flow, slab, rounds, sides), self.slabs)
        while True:
            self._clock = max(state[CLOCK] for state in searches)
            if self._abandoned or len(searches) == 1:
                return not self._abandoned
            joined = self._each(lambda pair: self._join(flow, *pair), list(pairwise(searches))[::2])
            searches = joined + searches[2 * len(joined) :]

    def _search_slab(self, flow: Flow, slab: slice, rounds: int, sides: int) -> State:
        state = new_state(slab.start, slab.stop, self._clock)
        axes = range(0, self._along_rows + 1, 2) if rounds > _ROUNDS_TO_GATHER else range(0)
        for direction in reversed(axes):
            gather(flow, slab.start, slab.stop, direction)
        plant(flow, self._forest, slab.start, slab.stop)
        if rounds > _ROUNDS_TO_THIN:
            state[THIN] = _thin_room(flow, state)
        for direction in axes:
            sprout(flow, self._forest, state, direction)
        wake(flow, self._forest, state, slab.start, slab.stop, sides)
        return self._search(flow, state)

    def _sweep_until_calm(self, flow: Flow) -> int:
        """Sweep until few nodes change sides any more, and give the number of rounds."""
        for done in range(_MOST_ROUNDS):
            turns = range(done * _SWEEPS_A_ROUND, (done + 1) * _SWEEPS_A_ROUND)
            moved = self._each(partial(self._sweep, flow, turns), self.slabs)
            for slab in self.slabs[1:]:
                self._sweep(flow, turns[-1:], self._around(slab.start, self._reach + self._run))
            if sum(moved) < _RESTLESS * self._size or self._must_stop():
                break
        return done + 1

    def _sweep(self, flow: Flow, turns: range, nodes: slice) -> int:
        """Sweep some nodes, and give how many have changed sides."""
        buffers = np.zeros((2, self._run + 2), self._dtype)
        sweep(flow, nodes.start, nodes.stop, turns.start, turns.stop, self._along_rows, buffers)
        return plant(flow, self._forest, nodes.start, nodes.stop)

    def _join(self, flow: Flow, before: State, after: State) -> State:
        """Make one search of two that have finished: only at their seam can trees still grow."""
        state, seam = new_state(before[FIRST], after[LAST], self._clock), after[FIRST]
        first, last = max(seam - self._reach, state[FIRST]), min(seam + self._reach, state[LAST])
        wake(flow, self._forest, state, first, last, SOURCE | SINK)
        return self._search(flow, state)

    def _search(self, flow: Flow, state: State) -> State:
        """Finish a search. A long one first passes thin arcs by, since each costs a whole path."""
        first, last = state[FIRST], state[LAST]
        if not state[THIN]:
            search(flow, self._forest, state, min(_PATIENCE * (last - first) + _FEW_STEPS, _BUDGET))
            if not state[N_ACTIVE]:
                return state
            state[THIN] = _thin_room(flow, state)
        self._exhaust(flow, state)
        if not self._abandoned:
            state[THIN] = 0
            wake(flow, self._forest, state, first, last, SOURCE | SINK)
            self._exhaust(flow, state)
        return state

    def _exhaust(self, flow: Flow, state: State) -> None:
        while state[N_ACTIVE] and not self._must_stop():
            search(flow, self._forest, state, _BUDGET)

    def _around(self, node: int, reach: int) -> slice:
        return slice(max(node - reach, 0), min(node + reach, self._size))

    def _each(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return each(work, items, stop=self._abandon)

    def _must_stop(self) -> bool:
        if self._monitor.interruption:
            self._abandon()
        return self._abandoned

    def _abandon(self) -> None:
        self._abandoned = True
