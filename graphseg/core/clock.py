"""A clock that stands still while kernels compile or load, so that they use up no time limit."""

from threading import Lock
from time import perf_counter


class Clock:
    """Seconds from an arbitrary start, less those in which any thread had paused it."""

    def __init__(self) -> None:
        self._lock, self._pauses = Lock(), 0
        # One tuple, so that a reading needs no lock: the seconds lost, and when it stopped.
        self._state: tuple[float, float | None] = (0.0, None)

    def __call__(self) -> float:
        """Read the time."""
        lost, stopped = self._state
        return (stopped or perf_counter()) - lost

    def pause(self) -> None:
        """Stop, until `resume` has been called as often as this."""
        with self._lock:
            self._pauses += 1
            if self._pauses == 1:
                self._state = self._state[0], perf_counter()

    def resume(self) -> None:
        """End one pause."""
        with self._lock:
            self._pauses -= 1
            if not self._pauses:
                self._state = perf_counter() - self(), None


clock = Clock()
