"""A model as JSON and plain arrays, and back. Only graphseg's own data classes can be named."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from .saved_types import stable_name, type_named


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
    raise InputError(
        f"{place} is a {type(value).__name__}, which cannot be saved: a .gseg file holds no code, "
        "only graphseg's own classes, numbers and arrays. Nothing was written. Put one of "
        "graphseg's in its place, or keep the script that trains this model."
    )


def _index(array: Any, arrays: list[NDArray[Any]]) -> int:
    """Give an array's place in the list, so that one which is used twice is stored once."""
    for index, earlier in enumerate(arrays):
        if earlier is array:
            return index
    arrays.append(np.asarray(array))
    return len(arrays) - 1


def decode(entry: Any, array_at: Callable[[int], NDArray[Any]]) -> Any:
    """Undo `encode`. Each object is checked as it is made."""
    match entry:
        case list():
            return [decode(item, array_at) for item in entry]
        case {"array": int(index)}:
            return array_at(index)
        case {"scalar": int(index)}:
            return array_at(index).reshape(())[()]
        case {"float": "inf" | "-inf" | "nan"}:
            return float(entry["float"])
        case {"tuple": list(items)}:
            return tuple(decode(items, array_at))
        case {"dict": dict(items)}:
            return {key: decode(item, array_at) for key, item in items.items()}
        case {"class": str(name), "fields": dict(items)}:
            return _make(_class_named(name), decode({"dict": items}, array_at))
        case dict():
            raise InputError(f"It has an entry of no known kind, with the keys {list(entry)[:5]}.")
    return entry


def _make(kind: Any, values: dict[str, Any]) -> Any:
    known = _fields(kind)
    if unknown := values.keys() - known.keys():
        raise InputError(
            f"Its {kind.__name__} has a field {min(unknown)!r}, which this graphseg does not "
            "know. If a later graphseg saved it, upgrade."
        )
    made = kind(**{name: value for name, value in values.items() if known[name]})
    for name in values:
        if not known[name]:
            object.__setattr__(made, name, values[name])
    if hasattr(made, "check_fitted_state"):
        made.check_fitted_state()
    return made


def _class_named(name: str) -> Any:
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
