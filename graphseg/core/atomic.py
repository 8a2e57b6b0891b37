"""Write a file whole or not at all, and replace none unasked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import InputError


def check_overwrite(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse to replace an existing file, unless that was asked for."""
    if not overwrite and Path(path).is_file():
        raise InputError(
            f"{path} exists already. To replace it, pass --overwrite (overwrite=True in Python)."
        )


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, overwrite: bool = True) -> Iterator[Path]:
    """Give a scratch path to write to, which takes the place of ``path`` if the block succeeds.

    The scratch file has the same name, so writers that go by the suffix work unchanged. A file
    that is replaced hands on its permissions.
    """
    target = Path(path).resolve()
    try:
        check_overwrite(path, overwrite)
        with TemporaryDirectory(prefix=".graphseg-", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            check_overwrite(path, overwrite)  # Another run may have written it meanwhile.
            if target.is_file() and scratch.is_file():
                shutil.copymode(target, scratch)
            if not overwrite and scratch.is_file():
                target.touch(exist_ok=False)  # Of two runs that end at once, one fails here.
            scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
