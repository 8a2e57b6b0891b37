"""Run a function on many tiles, on threads or a Dask cluster, with a journal for resuming."""

import logging
import pickle
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.atomic import atomic_path
from ...core.cache import caching
from ...core.errors import InputError, require
from ...core.image import Image
from ...core.parallel import each, limit_threads
from ...core.progress import show_progress, track
from ...io.formats import omezarr

Entry: TypeAlias = dict[str, Any]

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 600
# Two fits are the same if their labels and energies agree this well.
_SAME_FIT = 0.99


@dataclass(frozen=True)
class Workers:
    """A cluster's client; or, without one, threads, which the kernels keep busy.

    ``paths`` are the inputs that each worker must see.
    """

    client: Any = None
    paths: tuple[Path, ...] = ()

    def map(
        self, work: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], description: str
    ) -> list[Any]:
        """Give ``work(shared, item)`` for each item. A task that is lost is run again."""
        if self.client is None or not items:
            return _on_threads(
                partial(_on_one_thread, work=work, shared=shared), items, description
            )
        import cloudpickle
        from distributed import KilledWorker, as_completed

        # As a task, what is shared travels once, and can be made again if its worker dies.
        # It travels as bytes: a worker shuts down if Dask itself fails to unpickle a task.
        sealed = cloudpickle.dumps((work, shared))
        common = self.client.submit(bytes, sealed, pure=False)
        # These start in their order, so that neighbours share the chunks read for them.
        futures = self.client.map(_on_a_worker, items, sealed=common, paths=self.paths, pure=False)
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
def connect(scheduler: Any, paths: tuple[Path, ...]) -> Iterator[Workers]:
    """Give the workers for a scheduler's address, for a ``distributed.Client``, or for ``None``."""
    if not isinstance(scheduler, str):
        yield Workers(scheduler, paths)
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
        yield Workers(client, paths)


def _on_a_worker(item: Any, sealed: bytes, paths: tuple[Path, ...]) -> Any:
    # A Zarr store that is missing would read as zeros.
    if unseen := [path for path in paths if not path.exists()]:
        raise InputError(f"A worker cannot see {unseen[0]}. Put it on a disk that all share.")
    return _on_one_thread(item, *_unsealed(sealed))


@lru_cache(1)
def _unsealed(sealed: bytes) -> Any:
    """Unpickle what the client sent, once for all of a stage's tasks."""
    try:
        return pickle.loads(sealed)
    except (ImportError, AttributeError, OSError) as error:
        raise InputError(
            f"A worker cannot load the model or its input: {error}. Each needs the same graphseg, "
            "any modules of your own, and the files under the same paths."
        ) from error


def _on_threads(work: Callable[[Any], Any], items: Sequence[Any], description: str) -> list[Any]:
    ticks, lock = iter(track(items, description)), Lock()

    def ticking(item: Any) -> Any:
        with lock:
            next(ticks)
        return work(item)

    return each(ticking, items)


def _on_one_thread(item: Any, work: Callable[[Any, Any], Any], shared: Any) -> Any:
    with limit_threads(1), show_progress(False), caching():
        return work(shared, item)


@dataclass(frozen=True)
class Workspace:
    """``OUTPUT.partial/run-TOKEN``, where the token is a digest of the data and the settings.

    Each task writes whole chunks that no other task writes, and then its entry in the journal. So
    a task without an entry can be run again, however far it got.
    """

    folder: Path

    @classmethod
    def beside(cls, output: Path, token: str) -> Self:
        """Open this run's folder, and drop what a different run left for the same output."""
        folder = output.resolve().with_name(f"{output.name}.partial") / f"run-{token}"
        for other in folder.parent.glob("run-*"):
            if other != folder and re.fullmatch(r"run-[0-9a-f]{32}", other.name):
                logging.getLogger("graphseg").info("The data or settings changed: starting anew.")
                shutil.rmtree(other)
        (folder / "journal").mkdir(parents=True, exist_ok=True)
        return cls(folder)

    def record_fit(self, labels: NDArray[np.int32], energy: float) -> bool:
        """Compare this run's fit, by its sample's labels and energy, with that of earlier work.

        Another processor rounds otherwise, and the work is kept. If the fit is another one, as
        when a potential's code has changed, it is dropped. Tell whether all work is of one fit.
        """
        if then := self.entry("fit", 0):
            same_labels = np.mean(then["labels"] == labels) >= _SAME_FIT
            if same_labels and np.isclose(then["energy"], energy, rtol=1 - _SAME_FIT):
                if then["energy"] != energy:
                    self._write("mixed", 0, {"mixed": True})
                return not self.entry("mixed", 0)
            logging.getLogger("graphseg").info("The model's fit changed: starting anew.")
            shutil.rmtree(self.folder)
            (self.folder / "journal").mkdir(parents=True)
        self._write("fit", 0, {"labels": labels.astype(np.int16), "energy": energy})
        return True

    def array(self, name: str, like: Image, dtype: Any, chunks: tuple[int, ...]) -> Any:
        """Open one of the run's arrays, which has a chunk for each tile."""
        if not self.path(name).exists():
            with atomic_path(self.path(name)) as scratch:
                omezarr.create(scratch, like, dtype, chunks)
        array = omezarr.checked(omezarr.open_store(self.path(name), "r+")["0"])
        return array.with_config(omezarr.WRITING)

    def path(self, name: str) -> Path:
        """Give the place of one of the run's arrays."""
        return self.folder / f"{name}.ome.zarr"

    def run(
        self,
        stage: str,
        work: Callable[[Any, Any], Entry],
        shared: Any,
        tiles: Sequence[int],
        workers: Workers,
    ) -> int:
        """Do one stage's work on the tiles that lack an entry. Give how many had one."""
        due = [tile for tile in tiles if not self._entry_path(stage, tile).exists()]
        workers.map(partial(self._record, stage, work), shared, due, stage.capitalize())
        return len(tiles) - len(due)

    def entry(self, stage: str, tile: int) -> dict[str, NDArray[Any]]:
        """Give what a stage's work gave for a tile; nothing, if the stage left the tile out."""
        if not self._entry_path(stage, tile).exists():
            return {}
        with np.load(self._entry_path(stage, tile)) as entry:
            return dict(entry)

    def forget(self) -> None:
        """Set the journal aside, in one step."""
        shutil.rmtree(self.folder / "forgotten", ignore_errors=True)
        (self.folder / "journal").rename(self.folder / "forgotten")

    def remove(self) -> None:
        """Delete the work, once the output is in its place."""
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()

    def _entry_path(self, stage: str, tile: int) -> Path:
        return self.folder / "journal" / f"{stage.replace(' ', '-')}-{tile}.npz"

    def _record(
        self, stage: str, work: Callable[[Any, Any], Entry], shared: Any, tile: int
    ) -> None:
        if not self.folder.is_dir():
            raise InputError(
                f"A worker cannot see {self.folder.parent}. Write to a disk that all workers share."
            )
        self._write(stage, tile, work(shared, tile))

    def _write(self, stage: str, tile: int, entry: Entry) -> None:
        with atomic_path(self._entry_path(stage, tile)) as scratch:
            np.savez_compressed(scratch, **entry)
