"""The one cache of what is computed from an image. It lasts as long as the run that owns it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

Value = TypeVar("Value")

MAX_BYTES = 2**30

Cache: TypeAlias = WeakKeyDictionary[Any, dict[Hashable, Any]]

_entries: ContextVar[Cache | None] = ContextVar("cache", default=None)
_lock = Lock()


@contextmanager
def caching(cache: Cache | None = None) -> Iterator[None]:
    """Let `cached` keep its values until the block ends. An inner block shares the outer one's.

    Whoever runs a model on one image again and again may bring a ``cache`` that lasts longer.
    """
    token = _entries.set(next(c for c in (cache, _entries.get(), Cache()) if c is not None))
    try:
        yield
    finally:
        _entries.reset(token)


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
    entries = _entries.get()
    if entries is None:
        return compute()
    with _lock:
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
