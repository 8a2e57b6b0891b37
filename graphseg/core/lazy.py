"""Export a package's public names without importing them until they are used."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def exports(
    package: str, path: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Give ``__getattr__``, ``__dir__`` and ``__all__`` for the names in ``__init__.pyi``.

    This is the stub convention of Scientific Python's SPEC 1, whose loader cannot export a name
    from another package, as `graphseg.potentials` does for those in `graphseg.methods`.
    """
    stub = ast.parse(Path(path).with_suffix(".pyi").read_bytes())
    sources = {
        alias.name: "." * line.level + (line.module or "")
        for line in stub.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def load(name: str) -> Any:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if sources[name] == ".":
            return import_module(f".{name}", package)
        found = getattr(import_module(sources[name], package), name)
        setattr(sys.modules[package], name, found)
        return found

    return load, lambda: sorted(sources), sorted(sources)
