"""The clock, the trace and the callback of one run."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .result import Status, Step

Callback: TypeAlias = Callable[[Step, NDArray[np.int32]], bool | None]


class Monitor:
    """An engine reports each step to it, and asks it whether to go on."""

    def __init__(self, time_limit: float | None = None, callback: Callback | None = None) -> None:
        self.trace: list[Step] = []
        self._start = perf_counter()
        self._time_limit = math.inf if time_limit is None else time_limit
        self._callback = callback
        self._stopped = False

    @property
    def seconds(self) -> float:
        """The time since the run began."""
        return perf_counter() - self._start

    @property
    def seconds_left(self) -> float:
        """The time until the limit: infinite if there is none."""
        return self._time_limit - self.seconds

    @property
    def interruption(self) -> Status | None:
        """The status with which the engine must now stop, or ``None`` if it may go on."""
        if self._stopped:
            return "stopped"
        return "time_limit" if self.seconds_left <= 0 else None

    def report(
        self,
        energy: float,
        labels: Callable[[], NDArray[np.int32]],
        lower_bound: float | None = None,
    ) -> None:
        """Record a step. ``labels`` is called only if a callback wants to see them."""
        self.trace.append(Step(self.seconds, float(energy), lower_bound))
        if self._callback and self._callback(self.trace[-1], labels().copy()):
            self._stopped = True
