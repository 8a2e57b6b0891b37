"""The one cache of what is computed from an image. It lasts as long as the run that owns it."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from threading import Lock
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from .context import Setting

Value = TypeVar("Value")

MAX_BYTES = 2**30

Cache: TypeAlias = WeakKeyDictionary[Any, dict[Hashable, Any]]

# A run's cache, in a list that stays empty until it is needed: most small runs need none.
_entries: ContextVar[list[Cache] | None] = ContextVar("cache", default=None)
_lock = Lock()


def caching(cache: Cache | None = None) -> Setting:
    """Let `cached` keep its values until the block ends. An inner block shares the outer one's.

    Whoever runs a model on one image again and again may bring a ``cache`` that lasts longer.
    """
    return Setting(_entries, None if cache is None else [cache], list)


def cached(
    owner: object, key: Hashable, compute: Callable[[], Value], *, keep: bool = True
) -> Value:
    """Give ``compute()``, which within a run is called once for each owner and key.

    The owner, such as an `Image`, is known by its identity, and its entries go when it does.
    Nothing more is kept outside a run, without ``keep``, or once its arrays fill `MAX_BYTES`.

    Examples
    --------
    >>> from graphseg import Image
    >>> image = Image([1, 2])
    >>> with caching():
    ...     cached(image, "sum", lambda: 3), cached(image, "sum", lambda: 4)
    (3, 3)
    """
    held = _entries.get()
    if held is None:
        return compute()
    with _lock:
        if not held:
            held.append(Cache())
        entries = held[0]
        own = entries.setdefault(owner, {})
    if key in own:
        return own[key]
    value = compute()
    if not keep:
        return value
    with _lock:
        kept = (old for values in entries.values() for old in values.values())
        if sum(old.nbytes for old in kept if isinstance(old, np.ndarray)) < MAX_BYTES:
            own[key] = value
    return value
