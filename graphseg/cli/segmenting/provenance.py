"""What each output was made from: enough to resume a run, or to repeat it.

Every folder that a run writes to has a hidden list with a line for each output. A line holds a
hash of the inputs, of the settings and of the output, by which ``--skip-existing`` knows what is up
to date.
"""

import hashlib
import json
import os
import platform
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from ... import __version__
from ...core.atomic import atomic_path
from ...core.errors import InputError
from ...model.model import Model
from ..app import ARGUMENTS
from ..common import SAMPLE_PREFIX, input_paths, json_text
from .request import COMPANIONS, Request, Task

LIST_NAME = ".graphseg-origins.jsonl"

_LIBRARIES = ("numpy", "numba", "scipy", "scikit-image", "scikit-learn")
# Past this size, an input is known by its files' sizes and dates, since hashing would take long.
_MOST_HASHED_BYTES = 2**32
# The options that change no output; and those that change only some.
_NO_EFFECT = {"images", "model", "output", "table", "summary", "plot", "uncertainty", "bias"}
_NO_EFFECT |= {"mesh", "record", "suffix", "overwrite", "skip_existing", "scheduler", "threads"}
_NO_EFFECT |= {"as_json", "maps", *COMPANIONS}
_ONLY_FOR = {"regions": ("table",), "world": ("table", "mesh")}


class Origins:
    """The lists in the output folders, as one run reads and extends them."""

    def __init__(self, request: Request) -> None:
        shared = [__version__, _file_digest(request.model_path)]
        options = {name: value for name, value in asdict(request).items() if name not in _NO_EFFECT}
        self.settings = {
            kind: _digest(
                [shared, {n: v for n, v in options.items() if kind in _ONLY_FOR.get(n, (kind,))}]
            )
            for kind in (*request.image_outputs, *request.tables)
        }
        self._tables = set(request.tables)
        self._lists: dict[Path, dict[str, dict[str, Any]]] = {}

    def note(self, path: str, kind: str, tasks: Iterable[Task], adds: bool = False) -> None:
        """Record that an output was made from these tasks: from them alone, unless it ``adds``."""
        output = Path(path)
        lines: list[dict[str, Any]] = [] if adds else [{"output": output.name}]
        lines += [
            {
                "output": output.name,
                "image": seen_from(output.parent, task.name),
                "name": task.name,
                "inputs": input_digest(task),
                "settings": self.settings[kind],
                "written": self._output_digest(output, kind),
                "sample": [seen_from(output.parent, name) for name in task.sample],
            }
            for task in tasks
        ]
        with output.with_name(LIST_NAME).open("ab", buffering=0) as file:
            file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def of(self, path: str, afresh: bool = False) -> dict[str, dict[str, Any]]:
        """Give the lines about an existing output, by their images' paths from its folder."""
        output = Path(path)
        if afresh or output.parent not in self._lists:
            self._lists[output.parent] = _read_list(output.with_name(LIST_NAME))
        return self._lists[output.parent].get(output.name, {}) if output.exists() else {}

    def line_of(self, path: str, task: Task) -> dict[str, Any] | None:
        """Give the line that says that an output was made from a task's image."""
        return self.of(path).get(seen_from(Path(path).parent, task.name))

    def fault(self, path: str, kind: str, task: Task) -> str:
        """Say why an existing output is not what this run would write for a task, if it is not."""
        line = self.line_of(path, task)
        if line is None and (others := list(self.of(path))):
            origin = os.path.normpath(Path(path).parent / others[0])
            return f"{path} was made from {origin}, not from {task.name}"
        if line is None:
            return f"Nothing records what {path} was made from, so it may differ from this run's"
        if line["inputs"] != input_digest(task):
            return f"{task.name}, or a file given with it, has changed since {path} was made"
        if line["settings"] != self.settings[kind]:
            return f"The model or the settings have changed since {path} was made"
        if line.get("written") and line["written"] != self._output_digest(Path(path), kind):
            return f"{path} was edited or damaged after it was made; if you edited it, move it away"
        return ""

    def _output_digest(self, output: Path, kind: str) -> str | None:
        """Hash an image's own output. A table has none, since other images add to it."""
        return None if kind in self._tables else _digest(_contents([output]))


def outdated(fault: str) -> InputError:
    """Give the error for an output that ``--skip-existing`` cannot keep."""
    return InputError(f"{fault}. Add --overwrite to redo what is out of date, or write elsewhere.")


def seen_from(folder: Path, image: str) -> str:
    """Give an input's path from a folder, which still holds when the whole project moves."""
    if image.startswith(SAMPLE_PREFIX):
        return image
    folder, sources = folder.resolve(), [Path(path).resolve() for path in input_paths(image)]
    return "+".join(
        os.path.relpath(p, folder) if p.drive == folder.drive else str(p) for p in sources
    )


def found_from(folder: Path, image: str) -> str:
    """Undo `seen_from`."""
    if image.startswith(SAMPLE_PREFIX):
        return image
    return "+".join(input_paths(image, folder))


def input_digest(task: Task) -> str:
    """Hash the contents of all of a task's inputs."""
    assert task.file
    if not task.digest:
        inputs = {"image": task.file.sources} | {k: [Path(p)] for k, p in task.given.items()}
        task.digest = _digest({role: _contents(paths) for role, paths in inputs.items()})
    return task.digest


def _contents(paths: list[Path]) -> list[Any]:
    inside = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in paths)
    found = (
        file for files in inside for file in files if file.is_file() and file.name != ".DS_Store"
    )
    states = {file: file.stat() for file in found}
    if sum(state.st_size for state in states.values()) > _MOST_HASHED_BYTES:
        return [(state.st_size, state.st_mtime_ns) for state in states.values()]
    return [_file_digest(file) for file in states]


def _digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).hexdigest()


def _file_digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # A folder, a sample, or a file that the run has already reported.
        return None


def _read_list(path: Path) -> dict[str, dict[str, Any]]:
    """Read the lines that still hold, by output and image. One with no image starts anew."""
    outputs: dict[str, dict[str, Any]] = {}
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            line = json.loads(text)
            if "image" in line:
                outputs.setdefault(line["output"], {})[line["image"]] = line
            else:
                outputs[line["output"]] = {}
        except (ValueError, TypeError, KeyError):  # Its output then counts as unrecorded.
            continue
    return outputs


def write_record(request: Request, model: Model, results: list[dict[str, Any]]) -> None:
    """Write the command, the model with every parameter, the seed, the versions and the results."""
    assert request.record
    path, parts = request.model_path, model.get_params()
    inputs = [name for image in request.images for name in input_paths(image)]
    inputs += [name for option in COMPANIONS for name in getattr(request, option)]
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
        "sha256": {request.model_name: _file_digest(path)}
        | {name: _file_digest(Path(name)) for name in inputs},
        "results": results,
    }
    with atomic_path(request.record, overwrite=request.overwrite) as scratch:
        scratch.write_text(json_text(record, indent=2) + "\n", "utf-8")
