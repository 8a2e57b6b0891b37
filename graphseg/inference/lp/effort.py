"""Limits on the exact methods: how much work they may do, and how long to wait for a solver."""

import atexit
import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Event, Thread
from typing import NamedTuple, TypeVar

from ..monitor import Monitor

Answer = TypeVar("Answer")

# A solver that has the same time limit gets this long to notice it, and hand over what it found.
_GRACE = 0.15
# After Ctrl-C, Python waits at most this long for a solver before it exits.
_SECONDS_TO_STOP = 1.0


class Effort(NamedTuple):
    """Limits in counts, which give the same answer on any machine. By default there are none.

    Attributes
    ----------
    pairs, pairs_to_branch : float
        The most pairs of allowed labels, on all edges together, to relax and to branch on.
    pivots : int
        The most steps of the simplex method before branching.
    entries : float
        Elimination is used instead, if its tables have at most this many entries.
    """

    pairs: float = math.inf
    pairs_to_branch: float = math.inf
    pivots: int = 2**31 - 1
    entries: float = 0


def wait_for(work: Callable[[Event], Answer], monitor: Monitor) -> Answer | None:
    """Do ``work`` on a thread of its own. Give its answer, or ``None`` if it comes too late.

    Its argument is set once nobody waits any more, as after Ctrl-C, and it should then stop.
    """
    answer: Future[Answer] = Future()
    abandoned = Event()

    def run() -> None:
        try:
            answer.set_result(work(abandoned))
        except Exception as error:
            answer.set_exception(error)

    thread = Thread(target=run, name="graphseg-solver", daemon=True)
    try:
        thread.start()
        while not wait([answer], timeout=0.02).done:
            if monitor.seconds_left < -_GRACE:
                atexit.register(thread.join)  # Python must not be torn down under a running solver.
                return None
    except KeyboardInterrupt:
        if thread.is_alive():
            atexit.register(thread.join, _SECONDS_TO_STOP)
        raise
    finally:
        abandoned.set()
    return answer.result()
