"""Checks that an output can be written and will destroy nothing, made before the work starts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.errors import InputError
from .registry import PathLike, is_zarr


def check_outputs(
    outputs: Iterable[PathLike | None],
    inputs: Iterable[PathLike | None],
    overwrite: bool,
    new_folders: Iterable[Path] = (),
) -> None:
    """Refuse an output that is an input or another output, exists, or cannot be written.

    ``None`` entries are skipped. ``new_folders`` are those that the caller is about to make.
    """
    promised = {p for folder in new_folders for p in (folder.resolve(), *folder.resolve().parents)}
    sources = _identities(path for path in inputs if path is not None)
    seen: set[Path] = set()
    for path in outputs:
        if path is not None:
            _check_spares_inputs(path, sources)
            _check_folder(path, promised)
            _check_place(path, overwrite)
            if Path(path).resolve() in seen:
                raise InputError(f"Two outputs are both named {path}. Give each its own name.")
            seen.add(Path(path).resolve())


def check_suffix(path: PathLike | None, suffixes: Sequence[str]) -> None:
    """Refuse an output whose name does not say one of these formats."""
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its suffix must be {' or '.join(suffixes)}.")


def set_aside(path: Path, place: Path) -> None:
    """Move an old Zarr store out of the way, since only a file can be replaced in one step."""
    if is_zarr(path):
        path.resolve().rename(place)


def _identities(paths: Iterable[PathLike]) -> dict[tuple[int, int] | Path, PathLike]:
    """Key each input by its inode, which sees through links and case, and by its folders."""
    known: dict[tuple[int, int] | Path, PathLike] = {}
    for path in filter(os.path.exists, paths):
        known[_inode(Path(path))] = path
        known |= dict.fromkeys(Path(path).resolve().parents, path)
    return known


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_spares_inputs(path: PathLike, sources: dict[tuple[int, int] | Path, PathLike]) -> None:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, and graphseg writes local files. Give a path.")
    target = Path(path).resolve()
    # An output inside an input's folder of slices, or its Zarr store, would change that input.
    for key in [target, *(_inode(p) for p in (target, *target.parents) if p.exists())]:
        if key in sources:
            raise InputError(
                f"Writing {path} would change the input {sources[key]}. Choose another output."
            )


def _check_folder(path: PathLike, promised: set[Path]) -> None:
    folder = Path(path).resolve().parent
    while folder in promised and not folder.exists():
        folder = folder.parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")


def _check_place(path: PathLike, overwrite: bool) -> None:
    target = Path(path).resolve()
    if target.is_dir() and not is_zarr(target):
        if any(target.iterdir()) or target.suffix not in ("", ".zarr"):
            raise InputError(f"Cannot write {path}: it is a folder. Choose another output.")
    elif target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another output.")
    elif target.exists() and not overwrite:
        raise InputError(
            f"{path} exists already. To replace it, pass --overwrite (overwrite=True in Python)."
        )
