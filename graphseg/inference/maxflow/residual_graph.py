"""Build the residual graph of a `CutProblem`, and run the Boykov-Kolmogorov search on it.

A grid is cut on all cores: sweeps push most of the flow, each thread finishes a slab, and the slabs
are then joined in pairs (Liu and Sun 2010). A general graph is searched on one thread.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.errors import TooLargeError
from ...core.jit import read_only
from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...network.edge_rows import grid_rows
from ...network.grid import Grid
from ..adjacency import sort_arcs
from ..monitor import Monitor
from .boykov_kolmogorov import (
    CLOCK,
    DELTA,
    FIRST,
    HEAD,
    LAST,
    N_ACTIVE,
    SOURCE,
    TREE_BYTES,
    ResidualGraph,
    State,
    activate_frontier,
    grow_along,
    initialise_roots,
    new_state,
    new_trees,
    search,
)
from .construction import CutProblem, flat_steps
from .flow_sweeps import active_share, merge_excess, sweep
from .quantisation import NARROW, Quantisation, fill_excess, fill_residual

_BUDGET = 10_000_000  # Steps of search between looks at the clock and at Ctrl-C.

_FEW_STEPS = 10_000
_DELTA_SHARE = 0.02  # The Δ of capacity scaling, as a share of the mean residual capacity.


class Solver(ABC):
    """What grids and graphs share: a search with capacity scaling that can be interrupted."""

    _steps_before_scaling: int  # A search is long after this many steps a node, and a few more.

    def __init__(self, flow: ResidualGraph, monitor: Monitor) -> None:
        self.flow, self._monitor, self._abandoned = flow, monitor, False
        self._trees = new_trees(flow.excess.size, flow.starts is None and flow.steps.size < 128)

    @property
    def ones(self) -> NDArray[np.bool_]:
        """Once the flow is maximal, the nodes that take label 1."""
        return self._trees.side == SOURCE

    @abstractmethod
    def _activate(self, state: State) -> None:
        """Activate at least those nodes of a search whose trees can grow."""

    @abstractmethod
    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        """Give the residual capacities of a sample of a search's arcs."""

    def _search(self, state: State) -> State:
        """Finish a search. A long one scales capacities, since a tiny arc costs a whole path."""
        if not state[DELTA]:
            steps = self._steps_before_scaling * (state[LAST] - state[FIRST]) + _FEW_STEPS
            search(self.flow, self._trees, state, min(steps, _BUDGET))
            if not state[N_ACTIVE]:
                return state
            self._choose_delta(state)
        self._exhaust(state)
        if not self._abandoned:
            state[DELTA] = 0
            self._activate(state)
            self._exhaust(state)
        return state

    def _choose_delta(self, state: State) -> None:
        sample = self._sample_residuals(state)
        state[DELTA] = _DELTA_SHARE * sample.sum(dtype=float) / max(sample.size, 1)

    def _exhaust(self, state: State) -> None:
        while state[N_ACTIVE] and not self._must_stop():
            search(self.flow, self._trees, state, _BUDGET)

    def _must_stop(self) -> bool:
        if self._monitor.interruption:
            self._abandon()
        return self._abandoned

    def _abandon(self) -> None:
        self._abandoned = True


_SMALLEST_SLAB = 24_000

# Sweeps pay if this share of the nodes, and more than a few, could push their excess on.
_MANY_ACTIVE, _FEW_NODES, _SAMPLES = 0.02, 300, 1000
# They go on while a round brings this share of the nodes, and more than a few, to another side.
_MANY_CHANGES, _FEW_CHANGES, _MOST_ROUNDS = 0.01, 60, 40
_SWEEPS_A_ROUND = 3  # Odd, so that the seams are crossed in both directions by turns.
# More rounds than these mean long paths, and very long ones.
_ROUNDS_TO_MERGE, _ROUNDS_TO_SCALE = 2, 4


class GridSolver(Solver):
    """Pushes a flow on a grid to its maximum.

    Attributes
    ----------
    flow : ResidualGraph
        To be filled before `maximise`.
    slabs : list of slice
        The nodes of each thread.
    fan_out : int
        Among how many neighbours a sweep shares a node's excess.
    """

    _steps_before_scaling = 2

    def __init__(self, grid: Grid, dtype: DTypeLike, monitor: Monitor) -> None:
        self._size = size = math.prod(grid.shape)
        node_bytes = (grid.connectivity + 1) * np.dtype(dtype).itemsize + TREE_BYTES + 4
        job = f"A cut of {size:,} nodes with {grid.connectivity} neighbours each"
        check_memory(size * node_bytes, job)
        if size >= 2**32:
            raise TooLargeError(f"{job} is past the limit of 2³² nodes. Use tiles.")
        # Rows that lay a power of two apart would all compete for the same places in the cache.
        length = size + (-size % 1024 + 80 if size > 1024 else 0)
        rows = np.empty((grid.connectivity + 1, length), dtype)
        super().__init__(
            ResidualGraph(rows[0, :size], rows[1:], _steps(grid.shape, grid.offsets)), monitor
        )
        self.slabs, self._clock = spans(size, _SMALLEST_SLAB), 0
        self._reach = max(self.flow.steps.tolist())
        self._axes, self._along_rows = _axis_directions(grid.offsets)
        self.fan_out = len(grid.offsets)
        self._run = min(max(grid.shape[-1] // 32, 1) * 32, 2048)  # Whole vectors, within a row.

    def maximise(self, warm: bool = False) -> bool:
        """Find the maximum flow, from a nearly maximal one if ``warm``. Tell if time sufficed."""
        least = _MANY_ACTIVE + _FEW_NODES / self._size
        may_sweep = self._along_rows is not None and not warm and least < 1
        many_active = may_sweep and active_share(self.flow, _SAMPLES) > least
        rounds = self._sweep_until_stable() if many_active else 0
        searches = self._each(partial(self._search_slab, rounds), self.slabs)
        while True:
            self._clock = max(state[CLOCK] for state in searches)
            if self._abandoned or len(searches) == 1:
                return not self._abandoned
            joined = self._each(lambda pair: self._join(*pair), list(pairwise(searches))[::2])
            searches = joined + searches[2 * len(joined) :]

    def _sweep_until_stable(self) -> int:
        """Sweep until few nodes change sides any more, and give the number of rounds."""
        for done in range(_MOST_ROUNDS):
            turns = range(done * _SWEEPS_A_ROUND, (done + 1) * _SWEEPS_A_ROUND)
            moved = self._each(partial(self._sweep, turns), self.slabs)
            for slab in self.slabs[1:]:
                self._sweep(turns[-1:], self._around(slab.start, self._reach + self._run))
            if sum(moved) < _MANY_CHANGES * self._size + _FEW_CHANGES or self._must_stop():
                break
        return done + 1

    def _sweep(self, turns: range, nodes: slice) -> int:
        """Sweep some nodes, and give how many have changed sides."""
        flow, buffers = self.flow, np.zeros((2, self._run + 2), self.flow.residual.dtype)
        sweep(
            flow,
            nodes.start,
            nodes.stop,
            turns.start,
            turns.stop,
            self._along_rows,
            self.fan_out,
            buffers,
        )
        return initialise_roots(flow, self._trees, nodes.start, nodes.stop)

    def _search_slab(self, rounds: int, slab: slice) -> State:
        flow, state = self.flow, new_state(slab.start, slab.stop, self._clock)
        axes = self._axes if rounds > _ROUNDS_TO_MERGE else ()
        for direction in reversed(axes):
            merge_excess(flow, slab.start, slab.stop, direction)
        initialise_roots(flow, self._trees, slab.start, slab.stop)
        if rounds > _ROUNDS_TO_SCALE:
            self._choose_delta(state)
        for direction in axes:
            grow_along(flow, self._trees, state, direction)
        self._activate(state)
        return self._search(state)

    def _join(self, before: State, after: State) -> State:
        """Make one search of two that have finished: only at their seam can trees still grow."""
        state, seam = new_state(before[FIRST], after[LAST], self._clock), after[FIRST]
        first, last = max(seam - self._reach, state[FIRST]), min(seam + self._reach, state[LAST])
        activate_frontier(self.flow, self._trees, state, first, last)
        return self._search(state)

    def _activate(self, state: State) -> None:
        activate_frontier(self.flow, self._trees, state, state[FIRST], state[LAST])

    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        return self.flow.residual[:, state[FIRST] : state[LAST] : 101]

    def _around(self, node: int, reach: int) -> slice:
        return slice(max(node - reach, 0), min(node + reach, self._size))

    def _each(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return each(work, items, stop=self._abandon)


@lru_cache
def _axis_directions(offsets: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], Any]:
    """Give the directions one step up an axis, and the even one along the rows or else ``None``."""
    units = [block for block, offset in enumerate(offsets) if sum(map(abs, offset)) == 1]
    along_rows = next((2 * block for block in units if offsets[block][-1]), None)
    return tuple(2 * block + (sum(offsets[block]) < 0) for block in units), along_rows


@lru_cache
def _steps(shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...]) -> NDArray[np.int64]:
    """Give how far each direction leads among the nodes' numbers."""
    return np.outer(flat_steps(shape, offsets), [1, -1]).ravel()


class GridCut:
    """The minimum cut of a grid. Its methods give ``None`` if time runs out."""

    def __init__(
        self, grid: Grid, problem: CutProblem, quantisation: Quantisation, monitor: Monitor
    ) -> None:
        solver = GridSolver(grid, np.int32 if quantisation.bits == NARROW else np.int64, monitor)
        solver.fan_out = problem.fan_out or solver.fan_out
        flow, costs = solver.flow, read_only(problem.costs.reshape(-1))
        self._grid, self._quantisation, self._solver = grid, quantisation, solver

        def fill(index: int) -> None:
            slab = solver.slabs[index]
            own = costs[2 * slab.start : 2 * slab.stop]
            fill_excess(flow.excess[slab], own, quantisation.node_limit, quantisation.scale)
            if grid.mask is not None:
                flow.excess[slab] *= grid.mask.ravel()[slab]
            for block in range(index, len(grid.offsets), len(solver.slabs)):
                _fill_block(grid, flow, block, problem, quantisation)

        each(fill, range(len(solver.slabs)))

    def minimum(self) -> NDArray[np.int32] | None:
        """Give the minimum with the fewest 1s."""
        return self._labels() if self._solver.maximise() else None

    def with_ones(self, nodes: NDArray[np.bool_]) -> NDArray[np.int32] | None:
        """Go on from `minimum`, with these nodes, which were held at 0, held at 1 instead."""
        held = int(self._quantisation.node_limit * self._quantisation.scale)
        self._solver.flow.excess[nodes.ravel()] += 2 * held
        return self._labels() if self._solver.maximise(warm=True) else None

    def residual_arcs(self, nodes: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Give the tails and the heads of the unsaturated arcs among some nodes."""
        flow, listed = self._solver.flow, np.flatnonzero(nodes)
        directions, index = np.nonzero(flow.residual[:, listed])
        ends = np.stack([listed[index], listed[index] + flow.steps[directions]])
        return ends[:, nodes[ends[1]]]

    def _labels(self) -> NDArray[np.int32]:
        ones, mask = self._solver.ones.reshape(self._grid.shape), self._grid.mask
        return (
            ones.astype(np.int32)
            if mask is None
            else np.subtract(ones & mask, ~mask, dtype=np.int32)
        )


def _fill_block(
    grid: Grid, flow: ResidualGraph, block: int, problem: CutProblem, quantisation: Quantisation
) -> None:
    """Write the capacities of one block of edges, both ways."""
    *tails, rows = grid_rows(grid.shape[-3:], grid.offsets[block][-3:])
    exists, (scale, limit, _, _) = grid.edge_mask(block), quantisation
    for end, (blocks, factor) in enumerate((problem.cost10, problem.cost01)):
        residual = flow.residual[2 * block + end]
        shaped = residual[: flow.excess.size].reshape(grid.shape)
        volumes = [(residual, blocks[block])]
        if grid.ndim == 4:  # The kernel walks three axes.
            residual.fill(0)
            given = blocks[block] if blocks[block].ndim else repeat(blocks[block])
            volumes = list(zip(shaped[grid.ends[block][end][0]], given, strict=False))
        for volume, capacity in volumes:
            capacity = read_only(capacity.ravel())
            fill_residual(volume.reshape(-1), capacity, factor, limit, scale, tails[end], rows)
        if exists is not None:
            shaped[grid.ends[block][end]] *= exists


class GraphSolver(Solver):
    """The minimum cut of a general graph."""

    def __init__(self, problem: CutProblem, quantisation: Quantisation, monitor: Monitor) -> None:
        self._graph = graph = problem.graph
        size, n_edges = graph.n_nodes, graph.n_edges
        check_memory(60 * size + 90 * n_edges, f"A cut of {n_edges:,} edges")
        excess, cost01, cost10 = problem.listed(quantisation, np.int64)
        ends, (residual, steps) = graph.edges, np.empty((2, n_edges, 2), np.int64)
        residual[:, 0], residual[:, 1] = cost10, cost01
        np.subtract(ends[:, 1], ends[:, 0], out=steps[:, 0])
        np.negative(steps[:, 0], out=steps[:, 1])
        starts, _, arcs = sort_arcs(ends.ravel(), size)
        by_any_node = np.ndarray(
            (2 * n_edges, size), np.int64, residual, strides=(residual.itemsize, 0)
        )
        lists = steps.ravel(), starts, arcs, np.zeros((size, 2), np.int64)
        super().__init__(ResidualGraph(excess, by_any_node, *lists), monitor)
        self._steps_before_scaling = 2 + 8 * n_edges // max(
            size, 1
        )  # It begins by looking along every arc.

    def minimum(self) -> NDArray[np.int32] | None:
        """Give the minimum with the fewest 1s, or ``None`` if time runs out."""
        if not self.flow.steps.size:  # Numba would compile anew for empty arrays.
            return self._graph.unpack((self.flow.excess > 0).astype(np.int32))
        state = new_state(0, self.flow.excess.size, 0)
        initialise_roots(self.flow, self._trees, 0, self.flow.excess.size)
        self._activate(state)
        self._search(state)
        return None if self._abandoned else self._graph.unpack(self.ones.astype(np.int32))

    def residual_arcs(self, nodes: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Give the tails and the heads of the unsaturated arcs among some nodes."""
        ends = np.stack([self._graph.edges.ravel(), self._graph.edges[:, ::-1].ravel()])
        return ends[:, (self.flow.residual[:, 0] > 0) & nodes[ends].all(axis=0)]

    def _activate(self, state: State) -> None:
        self._trees.active[:], self._trees.is_active[:] = np.arange(self.flow.excess.size), True
        state[HEAD], state[N_ACTIVE] = 0, self.flow.excess.size

    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        return self.flow.residual[::11, 0]
