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
from ...network.topology import Topology
from ..base import BaseEngine, Solution
from ..maxflow.graphcut import BACKENDS, GraphCut
from ..monitor import Monitor
from .dynamic_maxflow import make_moves, new_active_set, new_search
from .fusion import RebuiltMoves
from .layout import check_edges_fit, lay_out
from .trws_warm_start import trws_warm_start

_BUDGET = 5_000_000  # Steps between looks at the clock and at Ctrl-C.
_WIDEST_RANGE = 100

# Message passing pays on a grid with more nodes than this, which fill this share of their box.
_FEW_NODES, _SPARSE = 1024, 0.01


class DynamicMoves:
    """A labelling that takes moves by the dynamic max-flow, from ``init`` or a start of its own."""

    def __init__(
        self, flat: FlatNetwork, init: NDArray[np.int32] | None, warm_start: bool, monitor: Monitor
    ) -> None:
        self._monitor, self._n_labels = monitor, flat.n_labels
        self._layout = lay_out(flat, allowed_start(flat, init))
        flat, problem = self._layout.crop.flat, self._layout.problem
        self._problem = problem
        n_nodes, n_steps = flat.graph.n_nodes, len(problem.lattice.steps)
        self._search = new_search(problem.labels.size)
        pays = n_steps > 0 and n_nodes > max(_FEW_NODES, _SPARSE * problem.labels.size)
        self.is_warm = warm_start and pays
        if self.is_warm:
            pending = self._pass_messages(flat, keep_labels=init is not None)
            self._active_set = new_active_set(problem.labels, flat.n_labels, pending)
            self._active_set.flowing.fill(2**64 - 1)  # The messages are flow to every label.
            n_nodes = min(n_nodes, 6 * int(np.count_nonzero(pending)) + n_nodes // 64)
        else:
            self._active_set = new_active_set(problem.labels, flat.n_labels, problem.labels >= 0)
            self._search.current_cost.fill(np.inf)
        self._reserve(n_steps * (n_nodes + 256) or len(problem.strength))

    @property
    def labels(self) -> NDArray[np.int32]:
        """The labels, in the graph's shape."""
        return self._layout.labels()

    def is_precise(self, energy: float) -> bool:
        """Tell whether all flows were small enough not to swallow a share of this energy."""
        return bool(self._search.largest[0] <= _WIDEST_RANGE * abs(energy))

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Let the nodes of each ``old`` label, or `ANY`, take the ``new``. Tell whether any did."""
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
        problem = self._problem
        proposed = problem.labels.copy() if keep_labels else problem.labels
        pending, lattice = trws_warm_start(
            proposed, flat.costs, problem.tables[0], problem.lattice, self._monitor
        )
        self._problem = problem._replace(lattice=lattice)
        if keep_labels:
            pending |= _at_or_beside(flat.graph, proposed != problem.labels) & (proposed >= 0)
        return pending

    def _reserve(self, n_edges: int) -> None:
        problem, width = self._problem, self._problem.strength.shape[1]
        check_edges_fit(n_edges, self._n_labels + width)
        self._search = self._search._replace(residual=_grown(self._search.residual, 2 * n_edges))
        self._problem = problem._replace(
            neighbours=_grown(problem.neighbours, 2 * n_edges),
            ends=_grown(problem.ends, 2 * n_edges),
            strength=_grown(problem.strength, n_edges, width),
            flows=_grown(problem.flows, self._n_labels, n_edges),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class MoveEngine(BaseEngine):
    """An engine that repeats a cycle of moves until none of them helps."""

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

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if flat.n_labels <= 2:  # One move then reaches the minimum.
            return GraphCut(init=self.init, backend=self.backend).dispatch(flat, monitor)
        init = None if self.init is None else self.start(flat)
        if self.backend == "pymaxflow":
            return self._cycle(
                flat, RebuiltMoves(flat, allowed_start(flat, init), monitor), monitor
            )
        mover = DynamicMoves(flat, init, self.warm_start, monitor)
        details = {"warm_start": "trws"} if mover.is_warm and init is None else {}
        found = self._cycle(flat, mover, monitor)
        if found.status == "converged" and not mover.is_precise(found.energy or 0):
            # The start paid huge costs. These labels do not, so new flows will be exact.
            del mover
            mover = DynamicMoves(flat, found.labels, self.warm_start, monitor)
            found = self._cycle(flat, mover, monitor)
        return replace(found, details=details)

    def _cycle(
        self, flat: FlatNetwork, mover: DynamicMoves | RebuiltMoves, monitor: Monitor
    ) -> Solution:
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


def allowed_start(flat: FlatNetwork, init: NDArray[np.int32] | None) -> NDArray[np.int32]:
    """Give ``init`` or label 0, with its cheapest label for each node whose own is forbidden."""
    graph, labels = flat.graph, init
    if labels is None:  # Each node's cheapest label would be a noisy start, which can trap moves.
        labels = np.zeros(graph.shape, np.int32) if graph.mask is None else graph.mask - np.int32(1)
        own = flat.costs[..., 0]
    else:
        own = np.take_along_axis(flat.costs, labels[..., None], axis=-1)[..., 0]
    if own.dtype.kind == "f" and (forbidden := (own == np.inf) & (labels >= 0)).any():
        labels[forbidden] = flat.costs[forbidden].argmin(axis=-1)
    return labels


def _at_or_beside(graph: Topology, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    nodes = nodes.reshape(graph.shape)
    near = nodes.copy()
    for first, second in graph.ends:
        near[first] |= nodes[second]
        near[second] |= nodes[first]
    return near.ravel()


def _grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Pad an array with zeros, which take no memory until they are used."""
    if array.shape == shape:
        return array
    grown = np.zeros(shape, array.dtype)
    if array.size:
        grown[tuple(map(slice, array.shape))] = array
    return grown
