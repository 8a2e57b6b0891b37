"""What each output was made from: enough to repeat a run, or to resume it."""

import hashlib
import json
import os
import platform
import shlex
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import __version__
from ...core.atomic import atomic_path
from ...core.errors import InputError
from ...model.model import Model
from ..app import ARGUMENTS
from ..common import SAMPLE_PREFIX, json_text

if TYPE_CHECKING:
    from .plan import Request

_LIST = ".graphseg-origins.jsonl"


def note_origin(image: str, outputs: Iterable[str]) -> None:
    """Add these outputs to the lists in their folders."""
    for path in map(Path, outputs):
        with path.with_name(_LIST).open("a", encoding="utf-8") as file:
            print(json.dumps([path.name, _seen_from(path.parent, image)]), file=file)


def check_origins(pairs: Iterable[tuple[str, str]]) -> None:
    """Refuse to take an existing output for an image's own, if another image gave it."""
    listed = cache(_read_list)
    for image, output in pairs:
        path = Path(output)
        origin = listed(path.parent).get(path.name)
        if path.exists() and origin not in (None, _seen_from(path.parent, image)):
            raise InputError(
                f"{path} was made from {os.path.normpath(path.parent / str(origin))}, not from "
                f"{image}. Choose another output folder; or if that image has only moved, delete "
                f"{path.with_name(_LIST)}."
            )


def _seen_from(folder: Path, image: str) -> str:
    """Give a relative path, which still holds when the whole project moves."""
    source, folder = Path(image).resolve(), folder.resolve()
    if image.startswith(SAMPLE_PREFIX):
        return image
    return os.path.relpath(source, folder) if source.drive == folder.drive else str(source)


def _read_list(folder: Path) -> dict[str, str]:
    path = folder / _LIST
    try:
        return dict(map(json.loads, path.read_bytes().splitlines())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it, or choose another folder.") from error


_LIBRARIES = ("numpy", "numba", "scipy", "scikit-image", "scikit-learn")


def write_record(request: "Request", model: Model, results: list[dict[str, Any]]) -> None:
    """Write the command, the model with every parameter, the seed, the versions and the results."""
    assert request.record
    path, parts = request.model_path, model.get_params()
    record = {
        "command": shlex.join(["graphseg", *click.get_current_context().meta[ARGUMENTS]]),
        "model": request.model_name,
        "recipe": path.read_text("utf-8-sig") if path.suffix.lower() != ".gseg" else None,
        "parameters": {
            name.replace("__", "."): value
            for name, value in parts.items()
            if isinstance(value, bool | int | float | str | None)
        },
        "seed": model.seed,
        "versions": {
            "graphseg": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        "sha256": {
            name: _digest(file)
            for name, file in [
                (request.model_name, path),
                *((name, Path(name)) for name in request.images + request.mask + request.scribbles),
            ]
        },
        "results": results,
    }
    with atomic_path(request.record) as scratch:
        scratch.write_text(json_text(record, indent=2) + "\n", "utf-8")


def _digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # A folder, a sample, or a file that the run has already reported.
        return None
