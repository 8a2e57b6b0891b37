"""Run a function on many tiles: on this machine's cores, or on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

from ...core.errors import InputError
from ...core.extras import require
from ...core.parallel import each, limit_threads
from ...core.progress import show_progress, track

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 600


@dataclass(frozen=True)
class Workers:
    """A cluster's client; or, without one, threads, which the kernels keep busy."""

    client: Any = None

    def map(
        self, work: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], description: str
    ) -> list[Any]:
        """Give ``work(shared, item)`` for each item. A task that is lost is run again."""
        if self.client is None or not items:
            return _on_threads(
                partial(_on_one_thread, work=work, shared=shared), items, description
            )
        from distributed import KilledWorker, as_completed

        # As a task, what is shared travels once, and can be made again if its worker dies.
        common = self.client.submit(_Sealed(shared).open, pure=False)
        # These start in their order, so that neighbours share the chunks read for them.
        futures = self.client.map(_on_one_thread, items, work=work, shared=common, pure=False)
        try:
            for future in track(as_completed(futures, self.client.loop), description, len(items)):
                if future.status != "finished":
                    future.result()
            return self.client.gather(futures)
        except KilledWorker as error:
            raise InputError(
                "Workers keep dying on one tile, most likely for lack of memory. Use smaller "
                "tiles, or give each worker more."
            ) from error
        finally:
            self.client.cancel(futures)


@contextmanager
def connect(scheduler: Any) -> Iterator[Workers]:
    """Give the workers for a scheduler's address, for a ``distributed.Client``, or for ``None``."""
    if not isinstance(scheduler, str):
        yield Workers(scheduler)
        return
    distributed = require("distributed", "large", "A cluster")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, and give "
            "the address that it prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        if not client.nthreads():
            logging.getLogger("graphseg").info("Waiting for a worker to join %s.", scheduler)
            try:
                client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
            except TimeoutError as error:
                raise InputError(f"No worker joined. Run: dask worker {scheduler}") from error
        yield Workers(client)


class _Sealed:
    """Hide a value from Dask, which would take a dataclass apart and compute any array in it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _on_threads(work: Callable[[Any], Any], items: Sequence[Any], description: str) -> list[Any]:
    ticks, lock = iter(track(items, description)), Lock()

    def ticking(item: Any) -> Any:
        with lock:
            next(ticks)
        return work(item)

    return each(ticking, items)


def _on_one_thread(item: Any, work: Callable[[Any, Any], Any], shared: Any) -> Any:
    with limit_threads(1), show_progress(False):
        return work(shared, item)
