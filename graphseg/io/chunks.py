"""Read overlapping boxes of an array that is stored in chunks, without decoding each many times.

A tile with a thin margin touches 27 chunks of its own size, or every slice that it crosses, and
the next tile needs most of them again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stored import Key

CACHE_BYTES = 2**28


@dataclass(frozen=True)
class ChunkCache:
    """Reads as ``fetch`` does, and keeps the chunks that were used last."""

    fetch: Callable[[Key], NDArray[Any]]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    itemsize: int

    def __call__(self, key: Key) -> NDArray[Any]:
        """Give the part that a key picks."""
        spans = [_span(pick, length) for pick, length in zip(key, self.shape, strict=True)]
        starts = [
            range(s.start - s.start % n, s.stop, n) for s, n in zip(spans, self.chunks, strict=True)
        ]
        touched = math.prod(map(len, starts))
        wasteful = touched * math.prod(self.chunks) > 2 * math.prod(map(len, spans))
        if not wasteful or touched > self._capacity:
            return self.fetch(key)
        part = self._joined(spans, {corner: self._chunk(corner) for corner in product(*starts)})
        return part[tuple(slice(None) if isinstance(pick, slice) else 0 for pick in key)]

    @property
    def _capacity(self) -> int:
        return CACHE_BYTES // (math.prod(self.chunks) * self.itemsize)

    @cached_property
    def _chunk(self) -> Callable[[tuple[int, ...]], NDArray[Any]]:
        fetch, chunks, shape = self.fetch, self.chunks, self.shape

        @lru_cache(self._capacity)
        def read(corner: tuple[int, ...]) -> NDArray[Any]:
            sides = zip(corner, chunks, shape, strict=True)
            return fetch(
                tuple(slice(at, at + n) if n < end else slice(None) for at, n, end in sides)
            )

        return read

    def _joined(
        self, spans: list[range], chunks: dict[tuple[int, ...], NDArray[Any]]
    ) -> NDArray[Any]:
        empty: Any = np.ma.empty if any(map(np.ma.is_masked, chunks.values())) else np.empty
        part = empty(tuple(map(len, spans)), next(iter(chunks.values())).dtype)
        for corner, chunk in chunks.items():
            pairs = list(zip(spans, corner, chunk.shape, strict=True))
            target = (slice(max(at - s.start, 0), at + n - s.start) for s, at, n in pairs)
            source = (slice(max(s.start - at, 0), s.stop - at) for s, at, _ in pairs)
            part[*target] = chunk[*source]
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self.fetch, self.shape, self.chunks, self.itemsize)


def _span(pick: int | slice, length: int) -> range:
    return range(length)[pick] if isinstance(pick, slice) else range(pick, pick + 1)
