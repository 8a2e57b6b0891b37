"""Share out a batch. Small images spend their time in Python, so they need processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from threadpoolctl import threadpool_limits

from ...core.parallel import limit_threads
from ...core.progress import show_progress
from ...model.model import Model
from .plan import Task
from .request import Request
from .work import Outcome, attempt

_shared: tuple[Request, Model]


def in_processes(
    request: Request, model: Model, tasks: list[Task], workers: int
) -> Iterator[Outcome]:
    """Give the tasks' outcomes, in their order."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, len(tasks)), context, _start_worker, (request, model))
    try:
        for task, job in [(task, pool.submit(_attempt_in_worker, task)) for task in tasks]:
            try:
                yield job.result()
            except BrokenProcessPool:
                yield Outcome.failed(task, "A worker process died. Run again with --skip-existing.")
    except BaseException:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(request: Request, model: Model) -> None:
    global _shared
    _shared = request, model
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _attempt_in_worker(task: Task) -> Outcome:
    with limit_threads(1), show_progress(False):
        return attempt(*_shared, task)
