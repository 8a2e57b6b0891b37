"""What expansion and swap share: their options, and the cycle over their moves."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_choice, check_count
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..maxflow.graphcut import GraphCut
from ..maxflow.minimum_cut import BACKENDS
from ..monitor import Monitor
from .local_moves import LocalMoves, allowed_start
from .pymaxflow_moves import Fusion


@dataclass(frozen=True, kw_only=True, eq=False)
class MoveEngine(BaseEngine):
    """An engine that repeats a cycle of moves until none of them helps."""

    max_iterations: int = 100
    backend: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")
        check_choice(self.backend, "backend", BACKENDS)

    @abstractmethod
    def moves(self, n_labels: int) -> NDArray[np.int32]:
        """Give a cycle of moves, each as some ``(old, new)`` labels for `LocalMoves.make`."""

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if flat.n_labels <= 2:  # One move then reaches the minimum.
            return GraphCut(init=self.init, backend=self.backend).solve(flat, monitor)
        init = None if self.init is None else self.start(flat)
        if self.backend == "pymaxflow":
            return self._cycle(flat, Fusion(flat, allowed_start(flat, init), monitor), monitor)
        mover = LocalMoves(flat, init, monitor)
        found = self._cycle(flat, mover, monitor)
        if found.status == "converged" and not mover.is_precise(found.energy or 0):
            # The start paid huge costs. These labels do not, so new flows will be exact.
            del mover
            found = self._cycle(flat, LocalMoves(flat, found.labels, monitor), monitor)
        return found

    def _cycle(self, flat: FlatNetwork, mover: LocalMoves | Fusion, monitor: Monitor) -> Solution:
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
