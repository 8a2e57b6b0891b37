"""What expansion and swap share: their options, their start, and the cycle over their moves."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_choice, check_count
from ...core.errors import InputError
from ...core.progress import track
from ...network.flat import FlatNetwork
from ...network.topology import with_neighbours
from ..base import BaseEngine, Solution
from ..maxflow.graphcut import BACKENDS, GraphCut
from ..monitor import Monitor
from .dynamic_maxflow import make_moves, new_active_set, new_search
from .fusion import Fuser, allowed_start, by_pymaxflow
from .higher_order import KINDS, HigherOrder, repair_stars
from .layout import check_edges_fit, lay_out
from .trws_warm_start import trws_warm_start

_BUDGET = 5_000_000  # Steps between looks at the clock and at Ctrl-C.
_WIDEST_RANGE = 100

# Message passing pays on a grid with more nodes than this, which fill this share of their box.
_FEW_NODES, _SPARSE = 1024, 0.01
_MOST_OFFSETS = 32  # Beyond that, int16 leaves an edge too few bits.


class DynamicMoves:
    """A labelling that takes moves by the dynamic max-flow, from ``init`` or a start of its own."""

    def __init__(
        self, flat: FlatNetwork, init: NDArray[np.int32] | None, warm_start: bool, monitor: Monitor
    ) -> None:
        self._monitor, self._n_labels = monitor, flat.n_labels
        start = allowed_start(flat, init)
        repair_stars(flat, start)
        self._layout = lay_out(flat, start)
        flat, self._problem = self._layout.crop.flat, self._layout.problem
        n_nodes, n_steps = flat.graph.n_nodes, len(self._problem.lattice.steps)
        pays = 0 < n_steps <= _MOST_OFFSETS and n_nodes > max(
            _FEW_NODES, _SPARSE * self._problem.labels.size
        )
        self.is_warm = warm_start and pays
        pending = self._problem.labels >= 0
        if self.is_warm:
            pending = self._pass_messages(flat, keep_labels=init is not None)
        self._higher_order = HigherOrder(flat, self._problem) if flat.others else None
        if self._higher_order:
            self._problem = self._higher_order.problem
            self._layout = self._layout._replace(problem=self._problem)
        elif self.is_warm:
            n_nodes = min(n_nodes, 6 * int(np.count_nonzero(pending)) + n_nodes // 64)
        self._begin_search(pending)
        self._reserve(len(self._problem.strength) + n_steps * (n_nodes + 256))

    @property
    def labels(self) -> NDArray[np.int32]:
        """The labels, in the graph's shape."""
        return self._layout.labels()

    def is_precise(self, energy: float) -> bool:
        """Tell whether all flows were small enough not to swallow a share of this energy."""
        return bool(self._search.largest[0] <= _WIDEST_RANGE * abs(energy))

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Let the nodes of each ``old`` label, or `ANY`, take the ``new``. Tell whether any did."""
        if not self._higher_order:
            return self._make(moves)
        helped = False
        for move in moves:
            if self._monitor.interruption:
                break
            self._higher_order.prepare(self._problem, self._search, self._active_set, *move)
            helped |= self._make(move[None])
        return helped

    def _make(self, moves: NDArray[np.int32]) -> bool:
        helped = False
        while len(moves) and not self._monitor.interruption:
            state = self._problem, self._search, self._active_set
            done, changed, is_full = make_moves(*state, moves, _BUDGET)
            moves, helped = moves[done:], helped or changed
            if is_full:
                self._reserve(2 * len(self._problem.strength))
        return helped

    def _pass_messages(self, flat: FlatNetwork, keep_labels: bool) -> NDArray[np.bool_]:
        """Give the nodes that may gain by a move, under the messages' labels or the present."""
        problem, in_place = self._problem, not (keep_labels or flat.others)
        proposed = problem.labels if in_place else problem.labels.copy()
        pending, lattice = trws_warm_start(proposed, flat.costs, problem, self._monitor)
        self._problem = problem._replace(lattice=lattice)
        if in_place:
            return pending
        if not keep_labels:
            problem.labels[:] = proposed
            repair_stars(flat, problem.labels.reshape(flat.graph.shape))
        near = with_neighbours(flat.graph, (proposed != problem.labels).reshape(flat.graph.shape))
        return pending | near.ravel() & (proposed >= 0)

    def _begin_search(self, pending: NDArray[np.bool_]) -> None:
        labels = self._problem.labels
        self._search = new_search(labels.size)
        if self._higher_order:
            pending = np.append(pending, np.ones(labels.size - pending.size, bool))
            pending[self._higher_order.violating] = True
        self._active_set = new_active_set(labels, self._n_labels, pending)
        if self.is_warm or self._higher_order:
            self._active_set.flowing.fill(2**64 - 1)  # The messages are flow to every label.
        else:
            self._search.current_cost.fill(np.inf)

    def _reserve(self, n_edges: int) -> None:
        problem, width = self._problem, self._problem.strength.shape[1]
        check_edges_fit(n_edges, self._n_labels + width)
        self._search = self._search._replace(residual=_grown(self._search.residual, 2 * n_edges))
        n_arcs = 2 * (n_edges + len(problem.directed.kinds))  # Listing copies the directed ones.
        self._problem = problem._replace(
            neighbours=_grown(problem.neighbours, n_arcs),
            ends=_grown(problem.ends, n_arcs),
            strength=_grown(problem.strength, n_edges, width),
            flows=_grown(problem.flows, self._n_labels, n_edges),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class MoveEngine(BaseEngine):
    """An engine that repeats a cycle of moves until none of them helps."""

    kinds = ("edges", *KINDS)
    takes_any_grid = True

    warm_start: bool = True
    max_iterations: int = 100
    backend: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.warm_start, bool):
            raise InputError(f"warm_start is True or False, not {self.warm_start!r}.")
        check_count(self.max_iterations, "max_iterations")
        check_choice(self.backend, "backend", BACKENDS)

    @abstractmethod
    def moves(self, n_labels: int) -> NDArray[np.int32]:
        """Give a cycle of moves, each as some ``(old, new)`` labels for `DynamicMoves.make`."""

    def objection(self, flat: FlatNetwork) -> str | None:
        if self.backend == "pymaxflow" and flat.others and flat.n_labels > 2:
            return f"takes {flat.others[0].description} only with backend='auto'"
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        cut = GraphCut(init=self.init, backend=self.backend)
        if flat.n_labels == 1:
            return Solution(self.start(flat), "optimal")
        if flat.n_labels == 2 and (flat.as_kinds(cut.kinds) or self.backend == "pymaxflow"):
            return cut.dispatch(flat, monitor)  # One cut reaches the minimum.
        init = None if self.init is None else self.start(flat)
        if self.backend == "pymaxflow":
            return self._cycle(
                flat, Fuser(flat, allowed_start(flat, init), by_pymaxflow, monitor), monitor
            )
        mover = DynamicMoves(flat, init, self.warm_start, monitor)
        details = {"warm_start": "trws"} if mover.is_warm and init is None else {}
        found = self._cycle(flat, mover, monitor)
        if found.status == "converged" and not mover.is_precise(found.energy or 0):
            # The start paid huge costs. These labels do not, so new flows will be exact.
            del mover
            mover = DynamicMoves(flat, found.labels, self.warm_start, monitor)
            found = self._cycle(flat, mover, monitor)
        if flat.n_labels == 2 and found.status == "converged":  # So does one move each way.
            found = replace(found, status="optimal")
        return replace(found, details=details)

    def _cycle(self, flat: FlatNetwork, mover: DynamicMoves | Fuser, monitor: Monitor) -> Solution:
        cycle, energy = self.moves(flat.n_labels), flat.energy(mover.labels)
        monitor.report(energy, lambda: mover.labels)
        # With nobody watching, spare the energy of each move.
        batches = cycle if self.callback else cycle.reshape(1, -1, 2)
        for done in track(range(self.max_iterations), self.name.capitalize()):
            helped, before = False, energy if done else np.inf
            for batch in batches:
                changed = mover.make(batch)
                if changed:
                    energy = flat.energy(mover.labels)
                    monitor.report(energy, lambda: mover.labels)
                if monitor.interruption:
                    return Solution(mover.labels, monitor.interruption, energy=energy)
                helped |= changed
            if not helped or before <= energy < np.inf:  # Rounding can make a tie seem a gain.
                return Solution(mover.labels, "converged", energy=energy)
        return Solution(mover.labels, "not_converged", energy=energy)


def _grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Pad an array with zeros, which take no memory until they are used."""
    if array.shape == shape:
        return array
    grown = np.zeros(shape, array.dtype)
    if array.size:
        grown[tuple(map(slice, array.shape))] = array
    return grown
