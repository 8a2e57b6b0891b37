import errno
from pathlib import Path

import numba
import pytest
from numba.core import caching

from graphseg.core import kernel_cache
from graphseg.core.jit import kernel


def double(x):
    return 2 * x


def hits(value=21):
    """Call the kernel as a new process would, and count its loads from the cache."""
    compiled = kernel(double)
    assert compiled(value) == 2 * value
    return sum(compiled.stats.cache_hits.values())


@pytest.fixture(params=["a tested Numba", "a later Numba"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(double, "__qualname__", "double")
    monkeypatch.setattr("graphseg.core.jit._imports_stamp", lambda path: "")
    if request.param == "a later Numba":
        monkeypatch.setattr(kernel_cache, "TESTED_RELEASES", ((0, 1), (0, 2)))
    return tmp_path


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_a_miss_and_is_mended(folder, kept):
    assert (hits(), hits()) == (0, 1)
    for file in folder.rglob("*.nb[ic]"):
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert (hits(), hits()) == (0, 1)


def test_a_full_disk_is_a_miss(folder, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.os, "replace", full)
    monkeypatch.setattr(Path, "replace", full)
    assert (hits(), hits()) == (0, 0)
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_the_ordinary_way_serves_where_the_quick_start_breaks(folder, monkeypatch):
    hits()
    monkeypatch.delattr(kernel_cache._GuardedCache, "_load_without_the_compiler")
    assert hits() == 1


@pytest.mark.skipif(numba.version_info[:2] > kernel_cache.TESTED_RELEASES[1], reason="untested")
@pytest.mark.parametrize("folder", ["a tested Numba"], indirect=True)
def test_no_other_signatures_code_and_no_altered_code_is_run(folder):
    hits(21), hits(1.25)
    first, second = folder.rglob("*.nbc")
    altered = bytearray(first.read_bytes())
    second.write_bytes(altered)
    altered[len(altered) // 3] ^= 1
    first.write_bytes(altered)
    assert (hits(21), hits(1.25)) == (0, 0)
