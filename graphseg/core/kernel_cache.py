"""Make Numba's cache of compiled kernels quick to read, and unable to fail.

It touches private names of Numba. Where one is missing, or the release is newer than those
tested, kernels are cached in Numba's ordinary way.
"""

import logging
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from .atomic import atomic_path
from .clock import clock

TESTED_RELEASES = (0, 61), (0, 68)

_log = logging.getLogger("graphseg")


def enable_caching(dispatcher: Any) -> None:
    """Cache a kernel, if there is anywhere to write."""
    try:
        dispatcher.enable_caching()
        dispatcher._cache = _GuardedCache(dispatcher._cache)
    except (RuntimeError, AttributeError) as error:
        _log.debug("The cache of %s is not guarded: %s", dispatcher.__name__, error)


class _GuardedCache:
    """A dispatcher's cache in which every failure is a miss."""

    def __init__(self, cache: Any) -> None:
        self._ordinary, self._quick = cache, False
        if TESTED_RELEASES[0] <= numba.version_info[:2] <= TESTED_RELEASES[1]:
            with suppress(AttributeError):
                base = Path(cache.cache_path, cache._impl.filename_base)
                cache._cache_file = _Entries(base, cache._cache_file._source_stamp)
                self._quick = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ordinary, name)

    def load_overload(self, *arguments: Any) -> Any:
        clock.pause()
        try:
            return self._load(*arguments)
        finally:
            clock.resume()

    def _load(self, *arguments: Any) -> Any:
        if self._quick:
            with suppress(Exception):
                return self._load_without_the_compiler(*arguments)
        try:
            return self._ordinary.load_overload(*arguments)
        except Exception as error:  # Damage can surface as almost any error of pickle or LLVM.
            _log.debug("A cached kernel could not be read: %r", error)
            with suppress(Exception):
                self._ordinary.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        try:
            self._ordinary.save_overload(*arguments)
        except Exception as error:
            _log.debug("A kernel could not be cached: %r", error)

    def _load_without_the_compiler(self, signature: Any, context: Any) -> Any:
        """Load with Numba's runtime alone, since its compiler takes long to import."""
        from numba.core.runtime import rtsys

        rtsys.initialize(context)
        return self._ordinary._load_overload(signature, context)


class _Entries:
    """One checksummed file for each signature of a kernel.

    Numba numbers its files in an index. Two first runs at once can take the same number, and a
    later run would then load the machine code of another signature.
    """

    def __init__(self, base: Path, source_stamp: Any) -> None:
        self._base, self._stamp = base, (numba.__version__, source_stamp)

    def load(self, key: Any) -> Any:
        path = self._path(key)
        stored = path.read_bytes() if path.exists() else b""
        if len(stored) <= 4 or stored[:4] != _checksum(stored[4:]):
            return None
        stamp, entry = pickle.loads(stored[4:])
        if stamp != self._stamp:
            return None
        its_key, kernel = pickle.loads(entry)
        return kernel if its_key == key else None

    def save(self, key: Any, kernel: Any) -> None:
        from numba.core.serialize import dumps

        # Pickled twice, so that an entry of other source is never unpickled.
        stored = pickle.dumps((self._stamp, dumps((key, kernel))))
        with atomic_path(self._path(key), overwrite=True) as scratch:
            scratch.write_bytes(_checksum(stored) + stored)

    def flush(self) -> None:
        """Do nothing: there is no index to clear, and a bad entry is overwritten."""

    def _path(self, key: Any) -> Path:
        return Path(f"{self._base}.{_checksum(repr(key).encode()).hex()}.nbc")


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
