"""The folder in which a run keeps its work until it is done, so that a killed run resumes."""

import logging
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.atomic import atomic_path
from ...core.errors import InputError
from ...core.image import Image
from ...io.formats import omezarr
from .workers import Workers

Entry: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Workspace:
    """``OUTPUT.partial/run-TOKEN``, where the token is a digest of the data and the model.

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

    def array(self, name: str, like: Image, dtype: Any, side: int) -> Any:
        """Open one of the run's arrays, which has a chunk for each tile."""
        if not self.path(name).exists():
            with atomic_path(self.path(name)) as scratch:
                omezarr.create(scratch, like, dtype, (side,) * like.ndim)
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
        entry = work(shared, tile)
        with atomic_path(self._entry_path(stage, tile)) as scratch:
            np.savez_compressed(scratch, **entry)
