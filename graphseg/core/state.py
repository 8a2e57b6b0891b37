"""Learned state: the fields of a data class that its constructor does not take."""

from copy import copy
from dataclasses import field
from typing import Any, TypeVar

Part = TypeVar("Part")


def learned(default: Any = None) -> Any:
    """Declare a field that training or preparing fills in. Its name ends in an underscore."""
    return field(default=default, init=False, repr=False, compare=False)


def with_state(part: Part, **state: Any) -> Part:
    """Give a copy with some fields changed. Unlike `dataclasses.replace`, it keeps learned ones."""
    changed = copy(part)
    vars(changed).update(state)
    return changed
