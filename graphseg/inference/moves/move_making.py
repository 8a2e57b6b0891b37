"""What expansion and swap share: their options, their start, and the cycle over their moves."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_choice, check_count
from ...core.errors import InputError
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..maxflow.graphcut import BACKENDS, GraphCut
from ..monitor import Monitor
from .dynamic_moves import DynamicMoves
from .fusion import Fuser, allowed_start, by_pymaxflow, descend_to_allowed
from .higher_order import KINDS


@dataclass(frozen=True, kw_only=True, eq=False)
class MoveEngine(BaseEngine):
    """An engine that repeats a cycle of moves until none of them helps."""

    kinds = ("edges", *KINDS)
    takes_any_grid = True
    starts_by_icm: ClassVar[bool] = False  # Noisy labels can trap all moves but expansions.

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
        if flat.n_labels == 1:
            return Solution(self.start(flat), "optimal")
        if flat.n_labels == 2 and (flat.as_kinds(GraphCut.kinds) or self.backend == "pymaxflow"):
            # One cut reaches the minimum.
            return GraphCut(init=self.init, backend=self.backend).dispatch(flat, monitor)
        init = None if self.init is None else self.start(flat)
        found = descend_to_allowed(partial(self._descend, flat, monitor), flat, init, monitor)
        if flat.n_labels == 2 and found.status == "converged":  # So does one move each way.
            found.status = "optimal"
        return found

    def _descend(
        self, flat: FlatNetwork, monitor: Monitor, init: NDArray[np.int32] | None
    ) -> Solution:
        cycle = self.moves(flat.n_labels)
        if self.backend == "pymaxflow":
            fuser = Fuser(flat, allowed_start(flat, init), by_pymaxflow, monitor)
            return self._repeat(cycle, flat, fuser, monitor)
        mover = DynamicMoves(flat, init, self.warm_start, monitor)
        details = {"warm_start": "trws"} if mover.is_warm and init is None else {}
        if self.warm_start and init is None:
            if self.starts_by_icm and mover.start_by_icm():
                details = {"warm_start": "icm"}
            mover.make_in_blocks(cycle.reshape(-1, 2))
        found = self._repeat(cycle, flat, mover, monitor)
        if found.status == "converged" and not mover.is_precise(found.energy or 0):
            # The start paid huge costs. These labels do not, so new flows will be exact.
            del mover
            mover = DynamicMoves(flat, found.labels, self.warm_start, monitor)
            found = self._repeat(cycle, flat, mover, monitor)
        found.details = details
        return found

    def _repeat(
        self,
        cycle: NDArray[np.int32],
        flat: FlatNetwork,
        mover: DynamicMoves | Fuser,
        monitor: Monitor,
    ) -> Solution:
        energy = flat.energy(mover.labels)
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
