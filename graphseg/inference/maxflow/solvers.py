"""Build the residual graph of a `CutProblem`, and push its flow to the maximum.

Cheap passes push most of the flow, and the Boykov-Kolmogorov search finishes it. If that takes
long, push-relabel takes over. A grid is cut on all cores: each thread finishes a slab, and the
slabs are then joined in pairs (Liu and Sun 2010). A general graph is searched on one thread.
"""

from abc import ABC, abstractmethod
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import read_only
from ...core.limits import check_memory
from ...core.parallel import available, each
from ..monitor import Monitor
from .boykov_kolmogorov import (
    CLOCK,
    DELTA,
    FIRST,
    LAST,
    TREE_BYTES,
    WORK,
    State,
    grow_along,
    new_state,
    new_trees,
    search,
)
from .construction import CutProblem
from .edge_list import diffuse, list_arcs, mark_frontier
from .flow_sweeps import active_share, merge_excess, sweep
from .push_relabel import push_relabel
from .quantisation import NARROW, Quantisation, Sides, fill_block, fill_excess
from .residual_graph import ResidualGraph

Lines: TypeAlias = tuple[int, int]

_BUDGET = 10_000_000  # Steps of search between looks at the clock and at Ctrl-C.

_FEW_STEPS = 10_000  # A search is long after a step for each arc, and these many more.
_DELTA_SHARE = 0.02  # The Δ of capacity scaling, as a share of the mean residual capacity.

# Push-relabel takes over after this many steps of search for each arc, and these many more.
_STEPS_AN_ARC, _STEPS_TO_START = 16, 1_000_000


class Solver(ABC):
    """What grids and graphs share: the choice of algorithm, and the care to stop when asked.

    Attributes
    ----------
    flow : ResidualGraph
        What is left of the capacities.
    """

    _degree: float  # The mean number of arcs that leave a node.

    def __init__(self, flow: ResidualGraph, monitor: Monitor) -> None:
        self.flow, self._monitor, self._abandoned = flow, monitor, False
        self._trees = new_trees(flow.excess.size, flow.starts is None and flow.steps.size < 128)
        self._fields = tuple(flow), tuple(self._trees)

    @abstractmethod
    def minimum(self) -> Sides | None:
        """Give the sides of the minimum with the fewest 1s, or ``None`` if time runs out."""

    @abstractmethod
    def residual_arcs(self, nodes: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Give the tails and the heads of the unsaturated arcs among some nodes."""

    @abstractmethod
    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        """Give the residual capacities of a sample of a search's arcs."""

    def _begin(self, state: State, afresh: bool, first: int, last: int, budget: int) -> bool:
        """Search from the frontier among some nodes, and tell whether that finished."""
        return search(*self._fields, state, afresh, first, last, budget)

    def _search(self, state: State, afresh: bool, first: int, last: int) -> State:
        """Finish a search from the frontier among ``first:last``, in new trees if ``afresh``.

        A long one scales capacities, since a tiny arc costs a whole path. A very long one gives
        way to push-relabel.
        """
        start, stop = state.item(FIRST), state.item(LAST)
        n_arcs = int(self._degree * (stop - start))
        finished = self._begin(state, afresh, first, last, min(n_arcs + _FEW_STEPS, _BUDGET))
        if finished and not state[DELTA]:
            return state
        patience = _STEPS_AN_ARC * n_arcs + _STEPS_TO_START
        if not state[DELTA]:
            self._choose_delta(state)
        if finished or self._go_on(state, patience):
            state[DELTA] = 0
            if self._begin(state, False, start, stop, 0) or self._go_on(state, patience):
                return state
        if self._push_relabel(start, stop):  # No path is left: new trees only find the labels.
            state[DELTA] = 0
            self._begin(state, True, start, stop, 2**62)
        return state

    def _choose_delta(self, state: State) -> None:
        sample = self._sample_residuals(state)
        state[DELTA] = _DELTA_SHARE * sample.sum(dtype=float) / max(sample.size, 1)

    def _go_on(self, state: State, most: int) -> bool:
        """Search until it has made this many steps in all, and tell whether it finished."""
        while (left := most - state.item(WORK)) > 0 and not self._must_stop():
            if search(*self._fields, state, False, 0, 0, min(left, _BUDGET)):
                return True
        return False

    def _push_relabel(self, first: int, last: int) -> bool:
        """Finish the flow among some nodes, in the memory of their trees. Tell if time sufficed."""
        timestamps = self._trees.timestamp[first:last]
        heights = timestamps.view(np.uint32)[: last - first]
        arrays = heights, self._trees.active[first:last], self._trees.orphans[first:last]
        finished = push_relabel(self.flow, first, *arrays, self._must_stop)
        timestamps.fill(0)
        return finished

    def _must_stop(self) -> bool:
        if self._monitor.interruption:
            self._abandon()
        return self._abandoned

    def _abandon(self) -> None:
        self._abandoned = True


_SMALLEST_SLAB = 16_000
_FEW_ARCS = 100_000  # So few fit in any memory.
_NO_MASK = read_only(np.zeros(0, bool))

# Sweeps pay if this share of the nodes, and more than a few, could push their excess on.
_MANY_ACTIVE, _FEW_NODES, _SAMPLES = 0.02, 300, 500
# They go on while this share of the nodes, and more than a few, change sides: in the last sweep of
# the first round, and then in a whole round.
_MANY_CHANGES, _FEW_CHANGES, _MOST_ROUNDS = 0.01, 60, 40
_SWEEPS_A_ROUND = 3  # Odd, so that the seams are crossed in both directions by turns.
# More rounds than these mean long paths, and very long ones.
_ROUNDS_TO_MERGE, _ROUNDS_TO_SCALE = 2, 4


class GridSolver(Solver):
    """The minimum cut of a grid whose edges all lie at fixed offsets."""

    def __init__(self, problem: CutProblem, quantisation: Quantisation, monitor: Monitor) -> None:
        assert problem.lattice
        self._problem, self._quantisation = problem, quantisation
        self._lattice = lattice = problem.lattice
        self._size = size = lattice.n_lines * lattice.width
        self._degree = degree = lattice.steps.size
        self._slabs, self._clock = [(0, lattice.n_lines)], 0
        dtype, n_bytes = (np.int32, 4) if quantisation.bits == NARROW else (np.int64, 8)
        if size * degree > _FEW_ARCS:
            job = f"A cut of {size:,} nodes with {degree} neighbours each"
            check_memory(size * ((degree + 1) * n_bytes + TREE_BYTES + 4), job)
            if size >= 2**32 - 1:
                raise TooLargeError(f"{job} is past the limit of 2³² nodes. Use tiles.")
        if size >= 2 * _SMALLEST_SLAB:
            self._slabs = lattice.split(min(available(), size // _SMALLEST_SLAB))
        # Rows that lay a power of two apart would all compete for the same places in the cache.
        rows = np.empty((degree + 1, size + (-size % 1024 + 80 if size > 1024 else 0)), dtype)
        super().__init__(ResidualGraph(rows[0, :size], rows[1:], lattice.steps), monitor)

    def minimum(self) -> Sides | None:
        moved = sum(each(self._start_slab, self._slabs))
        if moved and self._must_stop():
            return None
        return self._finish(0 if self._is_stable(moved) else self._sweep_until_stable())

    def with_ones(self, nodes: NDArray[np.bool_]) -> NDArray[np.int32] | None:
        """Go on from `minimum` to the labels with these nodes, which were held at 0, held at 1."""
        held = int(self._quantisation.node_limit * self._quantisation.scale)
        self.flow.excess[nodes.ravel()] += 2 * held
        sides = self._finish(0)
        return None if sides is None else self._problem.value(sides, self._quantisation)[0]

    def residual_arcs(self, nodes: NDArray[np.bool_]) -> NDArray[np.intp]:
        flow, listed = self.flow, np.flatnonzero(nodes)
        directions, index = np.nonzero(flow.residual[:, listed])
        ends = np.stack([listed[index], listed[index] + flow.steps[directions]])
        return ends[:, nodes[ends[1]]]

    def _start_slab(self, lines: Lines) -> int:
        """Fill a slab, and sweep it if that pays. Give how many nodes the last sweep moved."""
        (scale, edge_limit, node_limit, _), problem = self._quantisation, self._problem
        lattice, flow, mask = self._lattice, self.flow, problem.graph.mask
        first, last = lines[0] * lattice.width, lines[1] * lattice.width
        excess, inside = flow.excess[first:last], _NO_MASK if mask is None else mask.ravel()
        fill_excess(excess, problem.node_costs[2 * first : 2 * last], node_limit, scale)
        if mask is not None:
            excess *= inside[first:last]
        for block, arcs in enumerate(problem.arcs):
            fill_block(flow.residual, arcs, lattice.blocks[block], inside, lines, edge_limit, scale)
        if not self._is_busy(first, last):
            return 0
        self._sweep(range(_SWEEPS_A_ROUND - 1), (first, last))
        return self._sweep(range(_SWEEPS_A_ROUND - 1, _SWEEPS_A_ROUND), (first, last))

    def _is_busy(self, first: int, last: int) -> bool:
        least = _MANY_ACTIVE + _FEW_NODES / (last - first)
        if least >= 1 or self._lattice.along_rows is None:
            return False
        samples = min(_SAMPLES, (last - first) // 16)
        return active_share(self._fields[0], first, last, samples) > least

    def _is_stable(self, moved: int) -> bool:
        return moved < _MANY_CHANGES * self._size + _FEW_CHANGES

    def _sweep_until_stable(self) -> int:
        """Sweep until few nodes change sides any more, and give the number of rounds in all."""
        width, reach = self._lattice.width, self._lattice.reach + self._run
        slabs = [(first * width, last * width) for first, last in self._slabs]
        # Each seam's nodes stop at the middles of its slabs, so that the seams are disjoint.
        seams = [
            (max(seam - reach, (first + seam) // 2), min(seam + reach, (seam + last) // 2))
            for (first, seam), (_, last) in pairwise(slabs)
        ]
        spread: Any = each if 4 * reach > _SMALLEST_SLAB else map
        for done in range(1, _MOST_ROUNDS):
            turns = range(done * _SWEEPS_A_ROUND, (done + 1) * _SWEEPS_A_ROUND)
            list(spread(partial(self._sweep, range(turns[0] - 1, turns[0])), seams))
            moved = sum(each(partial(self._sweep, turns), slabs))
            if self._is_stable(moved) or self._must_stop():
                break
        return done + 1

    @property
    def _run(self) -> int:
        """The nodes that a sweep takes at once: whole vectors, within a line."""
        return min(max(self._lattice.width // 32, 1) * 32, 2048)

    def _sweep(self, turns: range, nodes: tuple[int, int]) -> int:
        """Sweep some nodes, and give how many have changed sides."""
        lattice, buffers = self._lattice, np.zeros((2, self._run + 2), self.flow.residual.dtype)
        options: Any = lattice.along_rows, self._problem.fan_out or len(lattice.blocks), buffers
        return int(sweep(*self._fields, *nodes, turns.start, turns.stop, *options))

    def _finish(self, rounds: int) -> Sides | None:
        searches = each(partial(self._search_slab, rounds), self._slabs, self._abandon)
        while len(searches) > 1 and not self._abandoned:
            joined = each(self._join, list(pairwise(searches))[::2], self._abandon)
            searches = joined + searches[2 * len(joined) :]
        if self._abandoned:
            return None
        self._clock = searches[0].item(CLOCK)
        sides, mask = self._trees.side, self._problem.graph.mask
        return sides if mask is None else sides | (mask.view(np.int8).ravel() - 1)

    def _search_slab(self, rounds: int, lines: Lines) -> State:
        first, last = lines[0] * self._lattice.width, lines[1] * self._lattice.width
        state, has_long_paths = new_state(first, last, self._clock), rounds > _ROUNDS_TO_MERGE
        if has_long_paths:
            for direction in reversed(self._lattice.axes.tolist()):
                merge_excess(self.flow, first, last, direction)
            if rounds > _ROUNDS_TO_SCALE:
                self._choose_delta(state)
            grow_along(self.flow, self._trees, state, self._lattice.axes)
        return self._search(state, not has_long_paths, first, last)

    def _join(self, pair: tuple[State, State]) -> State:
        """Make one search of two that have finished: only at their seam can trees still grow."""
        first, seam, last = pair[0].item(FIRST), pair[1].item(FIRST), pair[1].item(LAST)
        state, reach = new_state(first, last, max(s[CLOCK] for s in pair)), self._lattice.reach
        return self._search(state, False, max(seam - reach, first), min(seam + reach, last))

    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        return self.flow.residual[:, state[FIRST] : state[LAST] : 101]


_DIFFUSIONS = 2  # Passes over the edges before the search.


class GraphSolver(Solver):
    """The minimum cut of a general graph."""

    def __init__(self, problem: CutProblem, quantisation: Quantisation, monitor: Monitor) -> None:
        self._ends = ends = problem.graph.edges
        size, n_arcs, job = problem.graph.n_nodes, ends.size, f"A cut of {len(ends):,} edges"
        check_memory(50 * size + 16 * n_arcs, job)
        if max(size, n_arcs) >= 2**31:
            raise TooLargeError(f"{job} is past the limit of 2³⁰ edges. Use a smaller graph.")
        steps, starts = np.empty(n_arcs, np.int32), np.empty(size + 1, np.uint32)
        lists = steps, starts, np.empty(n_arcs, np.uint32)
        list_arcs(ends, problem.degrees, *lists)
        excess, residual = problem.quantised(quantisation)
        diffuse(ends, excess, residual, _DIFFUSIONS)
        by_any_node = np.ndarray((n_arcs, size), np.int64, residual, strides=(8, 0))
        current_arcs = np.zeros((size, 2), np.uint32)
        super().__init__(ResidualGraph(excess, by_any_node, *lists, current_arcs), monitor)
        self._degree = n_arcs / max(size, 1)

    def minimum(self) -> Sides | None:
        if not self._ends.size:  # Numba would compile anew for empty arrays.
            return (self.flow.excess > 0).view(np.int8)
        size = self.flow.excess.size
        self._search(new_state(0, size, 0), True, 0, size)
        return None if self._abandoned else self._trees.side

    def residual_arcs(self, nodes: NDArray[np.bool_]) -> NDArray[np.intp]:
        ends = np.stack([self._ends.ravel(), self._ends[:, ::-1].ravel()])
        return ends[:, (self.flow.residual[:, 0] > 0) & nodes[ends].all(axis=0)]

    def _begin(self, state: State, afresh: bool, first: int, last: int, budget: int) -> bool:
        mark_frontier(*self._fields, self._ends, afresh)
        return super()._begin(state, False, first, last, budget)

    def _sample_residuals(self, state: State) -> NDArray[np.integer]:
        return self.flow.residual[::11, 0]
