"""Wait for another library's solver without going deaf to Ctrl-C and the time limit."""

import atexit
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

from ..monitor import Monitor

Answer = TypeVar("Answer")

# A solver that has the same time limit gets this long to notice it, and hand over what it found.
_GRACE = 0.15


def wait_for(work: Callable[[], Answer], monitor: Monitor) -> Answer | None:
    """Do ``work`` on a thread of its own. Give its answer, or ``None`` if it comes too late."""
    answer: Future[Answer] = Future()

    def run() -> None:
        try:
            answer.set_result(work())
        except Exception as error:
            answer.set_exception(error)

    thread = Thread(target=run, name="graphseg-solver", daemon=True)
    thread.start()
    while thread.is_alive():
        if monitor.seconds_left < -_GRACE:
            atexit.register(thread.join)  # Python must not be torn down under a running solver.
            return None
        thread.join(0.02)
    return answer.result()
