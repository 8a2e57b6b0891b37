"""The clock of work that runs as one stage of an engine."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .monitor import Monitor
from .result import Status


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
