import os
import threading
import time

import pytest

from graphseg.core import parallel as threads
from graphseg.core.parallel import available, each, limit_threads


def test_items_run_side_by_side_and_answer_in_order():
    together = threading.Barrier(3, timeout=30)
    with limit_threads(3):
        answers = each(lambda item: (together.wait() * 0 + item, available()), range(6))
    assert answers == [(item, 1) for item in range(6)]


def test_an_error_reaches_the_caller_and_stops_the_rest():
    stopped = []
    with limit_threads(2), pytest.raises(ZeroDivisionError):
        each(lambda item: 1 / item, [1, 0, 2], stop=lambda: stopped.append(True))
    assert stopped


def test_overlapping_blocks_give_blas_its_threads_back():
    def blas_threads():
        return [pool.num_threads for pool in pools.lib_controllers]

    pools = threads._native_pools().select(user_api="blas")
    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    with pools.limit(limits=2):
        before = blas_threads()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(blas_threads()) <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_one_pool_serves_every_number_of_threads():
    earlier = set(threading.enumerate())  # Another test's traceback may keep a pool alive.

    def ours():
        return [t for t in set(threading.enumerate()) - earlier if t.name.startswith("graphseg")]

    for count in range(2, 17):
        together = threading.Barrier(count, timeout=30)
        with limit_threads(count):
            each(lambda item, barrier=together: barrier.wait(), range(count))
    deadline = time.monotonic() + 30
    while len(ours()) > threads._pools[os.getpid()][0] and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(ours()) <= threads._pools[os.getpid()][0]
