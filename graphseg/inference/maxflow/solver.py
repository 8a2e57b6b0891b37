"""What the solvers of grids and graphs share: a search that can be stopped."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from ..monitor import Monitor
from .boykov_kolmogorov import search
from .flow import Flow
from .forest import FIRST, LAST, N_ACTIVE, SOURCE, THIN, State, new_forest

_BUDGET = 10_000_000  # Steps of search between looks at the clock and at Ctrl-C.

_FEW_STEPS = 10_000
_THIN = 0.02  # An arc is thin if it has this share of the mean room.


class Solver(ABC):
    """Pushes a flow to its maximum."""

    _patience: int  # A search is long after this many steps a node, and a few more.

    def __init__(self, flow: Flow, monitor: Monitor) -> None:
        self.flow, self._monitor, self._abandoned = flow, monitor, False
        self._forest = new_forest(flow.excess.size, on_grid=flow.starts is None)

    @property
    def ones(self) -> NDArray[np.bool_]:
        """Once the flow is full, the nodes that take label 1."""
        return self._forest.side == SOURCE

    @abstractmethod
    def _wake(self, state: State) -> None:
        """Activate at least those nodes of a search whose trees can grow."""

    @abstractmethod
    def _some_room(self, state: State) -> NDArray[np.integer]:
        """Give the room of a sample of a search's arcs."""

    def _search(self, state: State) -> State:
        """Finish a search. A long one first passes thin arcs by, since each costs a whole path."""
        if not state[THIN]:
            patience = self._patience * (state[LAST] - state[FIRST]) + _FEW_STEPS
            search(self.flow, self._forest, state, min(patience, _BUDGET))
            if not state[N_ACTIVE]:
                return state
            self._pass_thin_arcs(state)
        self._exhaust(state)
        if not self._abandoned:
            state[THIN] = 0
            self._wake(state)
            self._exhaust(state)
        return state

    def _pass_thin_arcs(self, state: State) -> None:
        sample = self._some_room(state)
        state[THIN] = _THIN * sample.sum(dtype=float) / max(sample.size, 1)

    def _exhaust(self, state: State) -> None:
        while state[N_ACTIVE] and not self._must_stop():
            search(self.flow, self._forest, state, _BUDGET)

    def _must_stop(self) -> bool:
        if self._monitor.interruption:
            self._abandon()
        return self._abandoned

    def _abandon(self) -> None:
        self._abandoned = True
