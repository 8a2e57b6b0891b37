"""The ``.gseg`` file: a zip of ``model.json`` and ``.npy`` arrays. See docs/saved-models.md."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from ..core.atomic import atomic_path
from ..core.errors import InputError, TooLargeError
from ..core.limits import check_memory
from .migration import from_version_1
from .saved_types import stable_name, type_named

FORMAT_VERSION = 2
MAX_BYTES = 4 * 2**30
MAX_JSON_BYTES = 16 * 2**20
# Unpacking may add this much to a file's size, and no more; a larger model is stored as it is.
MAX_GROWTH = 256 * 2**20

# A class of the user's goes by this and its own name, wherever its code lies.
_OWN = "user."
_INDEX = "model.json"


@runtime_checkable
class Checked(Protocol):
    """A saved type whose learned values can contradict one another."""

    def check_fitted_state(self) -> None:
        """Raise `InputError` if they do."""
        ...


def write_model(model: Any, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write a model, whole or not at all."""
    arrays: list[NDArray[Any]] = []
    document = {
        "format": "graphseg model",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encode(model, arrays),
    }
    text = json.dumps(document, indent=1, allow_nan=False).encode()
    size = len(text) + sum(array.nbytes + 256 for array in arrays)
    _check_sizes(size, len(text))
    method = zipfile.ZIP_DEFLATED if size <= MAX_GROWTH else zipfile.ZIP_STORED
    # The lightest packing takes a fraction of the time, and floats pack poorly at any level.
    with (
        atomic_path(path, overwrite=overwrite) as scratch,
        zipfile.ZipFile(scratch, "w", method, compresslevel=1) as archive,
    ):
        with archive.open(_INDEX, "w") as member:
            member.write(text)
        for index, array in enumerate(arrays):
            with archive.open(_array_name(index), "w", force_zip64=size >= 2**30) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def is_saved_model(path: Path) -> bool:
    """Tell a saved model from a recipe."""
    return path.suffix.lower() == ".gseg" or zipfile.is_zipfile(path)


def read_model(path: Path, classes: Iterable[type] = ()) -> Any:
    """Read a saved model. Nothing in the file is ever run.

    Beside graphseg's own classes, the file may name only the given ones.
    """
    own = _by_own_name(classes)
    try:
        _check_sizes(path.stat().st_size - 2**20, 0)
        with zipfile.ZipFile(path) as archive:
            _check_members(archive, path.stat().st_size)
            model = decode(_read_index(archive), cache(partial(_read_array, archive)), own)
        if stable_name(type(model)) != "Model":
            raise InputError("It holds no model.")
    except InputError as error:
        raise type(error)(f"Cannot load {path}. {error}") from error
    except PermissionError as error:
        raise InputError(f"Cannot load {path}: {error.strerror}.") from error
    except Exception as error:  # Damage can surface as almost any error of zip, JSON or NumPy.
        raise InputError(
            f"Cannot load {path}: it is damaged, or is not a saved model ({error}). Copy it again, "
            "or train the model again."
        ) from error
    return model


def _check_sizes(total: int, index: int) -> None:
    for size, most, what in (total, MAX_BYTES, "model"), (index, MAX_JSON_BYTES, _INDEX):
        if size > most:
            raise TooLargeError(
                f"The {what} is too large: {size / 2**20:,.0f} MB, where the limit is "
                f"{most // 2**20:,} MB. Train on fewer or smaller images."
            )


def _check_members(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    if total > file_size + MAX_GROWTH:
        raise TooLargeError(
            f"It is too large: {file_size / 2**20:,.1f} MB would unpack to {total / 2**20:,.0f} "
            "MB, as no file that graphseg saves does."
        )
    _check_sizes(total, archive.getinfo(_INDEX).file_size)
    check_memory(2 * total, "The model", "Close other programs.")
    # Python bounds its output while it unpacks only for these two methods.
    if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by a method other than deflate")


def _read_index(archive: zipfile.ZipFile) -> Any:
    with archive.open(_INDEX) as member:
        document = json.loads(member.read(MAX_JSON_BYTES))
    version = document["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"It was saved by a newer graphseg, in format version {version}, and this one reads "
            f"up to version {FORMAT_VERSION}. Upgrade graphseg."
        )
    return from_version_1(document["model"]) if version == 1 else document["model"]


def _array_name(index: int) -> str:
    return f"arrays/{index}.npy"


def _read_array(archive: zipfile.ZipFile, index: int) -> NDArray[Any]:
    """Read an array, once its header is found to describe just the numbers that follow it."""
    name = _array_name(index)
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} is not the size of its shape {shape}")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def encode(value: Any, arrays: list[NDArray[Any]], place: str = "model") -> Any:
    """Give a value as JSON's own types, and append the arrays in it to ``arrays``."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array" if isinstance(value, np.ndarray) else "scalar": _index(value, arrays)}
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if type(value) in (list, tuple, range):
        items = [encode(item, arrays, f"{place}[{i}]") for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {k: encode(v, arrays, f"{place}[{k!r}]") for k, v in value.items()}}
    if name := stable_name(type(value)):
        own = {n: encode(getattr(value, n), arrays, f"{place}.{n}") for n in _fields(type(value))}
        return {"class": name, "fields": own}
    if is_dataclass(value) and not isinstance(value, type) and not _is_ours(value):
        # Its ``fit`` may have set attributes that it does not declare.
        names = dict.fromkeys([*_fields(type(value)), *getattr(value, "__dict__", ())])
        held = (name for name in names if hasattr(value, name))
        own = {n: encode(getattr(value, n), arrays, f"{place}.{n}") for n in held}
        return {"class": _OWN + type(value).__name__, "fields": own}
    raise InputError(
        f"{place} is a {type(value).__name__}, which cannot be saved: a .gseg file holds no code, "
        "only dataclasses, numbers and arrays. Nothing was written. Make it a dataclass, put one "
        "of graphseg's classes in its place, or keep the script that trains this model."
    )


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("graphseg.")


def _by_own_name(classes: Iterable[type]) -> dict[str, type]:
    named: dict[str, type] = {}
    for kind in classes if isinstance(classes, Iterable) else [classes]:
        if not (isinstance(kind, type) and is_dataclass(kind)):
            raise InputError(f"classes lists the dataclasses that a file may name, not {kind!r}.")
        if not stable_name(kind) and named.setdefault(_OWN + kind.__name__, kind) is not kind:
            raise InputError(f"Two of the classes are named {kind.__name__}. Rename one.")
    return named


def _index(array: Any, arrays: list[NDArray[Any]]) -> int:
    """Give an array's place in the list, so that one which is used twice is stored once."""
    for index, earlier in enumerate(arrays):
        if earlier is array:
            return index
    arrays.append(np.asarray(array))
    return len(arrays) - 1


def decode(
    entry: Any, array_at: Callable[[int], NDArray[Any]], own: Mapping[str, type] = {}
) -> Any:
    """Undo `encode`. Each object is checked as it is made."""
    match entry:
        case list():
            return [decode(item, array_at, own) for item in entry]
        case {"array": int(index)}:
            return array_at(index)
        case {"scalar": int(index)}:
            return array_at(index).reshape(())[()]
        case {"float": "inf" | "-inf" | "nan"}:
            return float(entry["float"])
        case {"tuple": list(items)}:
            return tuple(decode(items, array_at, own))
        case {"dict": dict(items)}:
            return {key: decode(item, array_at, own) for key, item in items.items()}
        case {"class": str(name), "fields": dict(items)}:
            return _make(
                own.get(name) or _class_named(name), decode({"dict": items}, array_at, own)
            )
        case dict():
            raise InputError(f"It has an entry of no known kind, with the keys {list(entry)[:5]}.")
    return entry


def _make(kind: Any, values: dict[str, Any]) -> Any:
    known = _fields(kind)
    if not stable_name(kind):
        plain = (n for n in values if n[:2] != "__" and not callable(getattr(kind, n, None)))
        known = dict.fromkeys(plain, False) | known
    if unknown := values.keys() - known.keys():
        raise InputError(
            f"Its {kind.__name__} has a field {min(unknown)!r}, which this graphseg does not "
            "know. If a later graphseg saved it, upgrade."
        )
    made = kind(**{name: value for name, value in values.items() if known[name]})
    for name in values:
        if not known[name]:
            object.__setattr__(made, name, values[name])
    if isinstance(made, Checked):
        made.check_fitted_state()
    return made


def _class_named(name: str) -> Any:
    if name.startswith(_OWN):
        raise InputError(
            f"It holds a {name.removeprefix(_OWN)[:80]!r}, which is not one of graphseg's classes. "
            "Hand over the class in Python: gs.load_model(path, classes=[TheClass])."
        )
    found = type_named(name)
    if found is None:
        raise InputError(
            f"It names {name[:80]!r}, which is not one of this graphseg's classes. If a later "
            "graphseg saved it, upgrade."
        )
    return found


def _fields(kind: Any) -> dict[str, bool]:
    """Give the fields of a dataclass or named tuple, and whether its constructor takes each."""
    if is_dataclass(kind):
        return {field.name: field.init for field in fields(kind)}
    return dict.fromkeys(kind._fields, True)
