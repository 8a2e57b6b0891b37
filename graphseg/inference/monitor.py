"""The clock, the trace and the callback of one run, and of its stages."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.clock import clock
from .result import Status, Step

Callback: TypeAlias = Callable[[Step, NDArray[np.int32]], bool | None]


class Monitor:
    """An engine reports each step to it, and asks it whether to go on."""

    def __init__(self, time_limit: float | None = None, callback: Callback | None = None) -> None:
        self.trace: list[Step] = []
        self._start = clock()
        self._time_limit = math.inf if time_limit is None else time_limit
        self._callback = callback
        self._stopped = False

    @property
    def seconds(self) -> float:
        """The time since the run began, without that spent compiling."""
        return clock() - self._start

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


class OutOfTime(Exception):
    """The run was interrupted in work that has nothing to give until it is complete."""


def check_time(monitor: Monitor) -> None:
    """Raise `OutOfTime` if the run must stop."""
    if monitor.interruption:
        raise OutOfTime


class Stage(Monitor):
    """A share of the time that a run has left. Its steps reach the run only if it is ``heard``.

    If it works on another form of the network, ``translate`` gives labels in the run's own.
    """

    def __init__(
        self,
        run: Monitor,
        share: float = 1.0,
        heard: bool = False,
        translate: Callable[[NDArray[np.int32]], NDArray[np.int32]] = np.asarray,
    ) -> None:
        super().__init__(share * max(run.seconds_left, 0.0))
        self._run, self._heard, self._translate = run, heard, translate

    @property
    def interruption(self) -> Status | None:
        return self._run.interruption or super().interruption

    def report(
        self,
        energy: float,
        labels: Callable[[], NDArray[np.int32]],
        lower_bound: float | None = None,
    ) -> None:
        if self._heard:
            self._run.report(energy, lambda: self._translate(labels()), lower_bound)
