"""Spread kernels that release the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import Any, TypeVar

from .checks import check_count
from .context import Setting
from .limits import cores

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_limits: list[Any] = []
_blas_lock = Lock()
_pools: dict[int, tuple[int, ThreadPoolExecutor]] = {}


def available() -> int:
    """Give the number of threads that the current job may use."""
    return _limit.get() or cores()


def limit_threads(threads: int | None) -> Setting:
    """Let graphseg use this many threads inside the block. ``None`` changes nothing."""
    if threads is not None:
        check_count(threads, "threads", most=1024)
    return Setting(_limit, threads)


def each(
    work: Callable[[Item], Answer], items: Iterable[Item], stop: Callable[[], None] | None = None
) -> list[Answer]:
    """Do ``work`` on every item, on all available threads, and give the answers in order.

    Work that is already on one of these threads stays there, so calls may nest. On Ctrl-C or an
    error, items not yet begun are dropped, and ``stop`` is called to hurry those that are.
    """
    items = list(items)
    if len(items) < 2 or available() == 1:
        return [work(item) for item in items]
    waiting, answers = deque(enumerate(items)), {}

    def take_turns() -> None:
        try:
            while (taken := _next_of(waiting)) is not None:
                answers[taken[0]] = work(taken[1])
        except BaseException:
            waiting.clear()
            raise

    # The caller works too: it has a core already, whereas threads woken together may share one.
    pool, helpers = _pool(available() - 1), min(available(), len(items)) - 1
    with limit_threads(1):
        try:
            jobs = [pool.submit(copy_context().run, take_turns) for _ in range(helpers)]
            take_turns()
            for job in jobs:
                if not job.cancel():
                    job.result()
        except BaseException:
            waiting.clear()
            if stop:
                stop()
            raise
    return [answers[index] for index in range(len(items))]


def _next_of(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def spans(length: int, least: int = 1) -> list[slice]:
    """Part ``range(length)`` into a slice for each thread, each at least ``least`` long."""
    if length < 2 * least:
        return [slice(0, length)]
    parts = max(1, min(available(), length // max(least, 1)))
    return [slice(a, b) for a, b in pairwise(length * i // parts for i in range(parts + 1))]


def chunks(length: int, size: int) -> list[slice]:
    """Part ``range(length)`` into slices of ``size``, whatever the number of threads.

    Examples
    --------
    >>> chunks(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep matrix products serial inside a block, so that no result depends on the thread count."""
    # The limit belongs to the whole process, so the first block sets it and the last one lifts it.
    with _blas_lock:
        _blas_limits.append(
            None if _blas_limits else _native_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@cache
def _native_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _pool(threads: int) -> ThreadPoolExecutor:
    """Give the one pool. A larger one replaces it when needed, and its threads then end."""
    # By process, because a forked child inherits a pool without its threads.
    size, pool = _pools.get(os.getpid(), (0, None))
    if pool is None or size < threads:
        pool = ThreadPoolExecutor(threads, thread_name_prefix="graphseg")
        _pools[os.getpid()] = threads, pool
    return pool
