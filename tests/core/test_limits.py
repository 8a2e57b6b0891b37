import subprocess
import sys

import pytest

import graphseg as gs
from graphseg.core import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These are Linux's limits.")

MB = 2**20
VERSION_2 = {
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": 500 * MB,
    "job/memory.current": 400 * MB,
    "job/memory.stat": f"anon 5\nactive_file {40 * MB}\ninactive_file {60 * MB}",
    "job/step/memory.max": "max",
    "job/step/memory.current": 400 * MB,
}
# Inside a container, the group that the process is listed under is mounted as the root.
VERSION_1 = {
    "cpu,cpuacct/cpu.cfs_quota_us": 300000,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 500 * MB,
    "memory/memory.usage_in_bytes": 400 * MB,
    "memory/memory.stat": f"total_inactive_file {100 * MB}",
}


@pytest.fixture
def large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    for name in limits.CORE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "files"),
    [("0::/job/step", VERSION_2), ("4:memory:/docker/a\n3:cpu,cpuacct:/docker/a", VERSION_1)],
)
def test_a_cgroups_limits_count(large_machine, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (large_machine / name).parent.mkdir(parents=True, exist_ok=True)
        (large_machine / name).write_text(f"{text}\n")
    assert limits.cores.__wrapped__() == 3
    assert limits.free_memory() == 200 * MB
    with pytest.raises(gs.TooLargeError, match=r"0\.2 GB is free"):
        limits.check_memory(300 * MB, "The job")


@pytest.mark.parametrize("name", limits.CORE_VARIABLES)
@pytest.mark.parametrize(("value", "count"), [("5", 5), ("4,2", 4), ("0", 64), ("", 64)])
def test_a_schedulers_cores_count(large_machine, monkeypatch, name, value, count):
    monkeypatch.setenv(name, value)
    assert limits.cores.__wrapped__() == count


@pytest.mark.parametrize(("resource", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_counts(resource, used):
    code = f"""
import psutil, resource
from graphseg.core.limits import free_memory
resource.setrlimit(resource.{resource}, (psutil.Process().memory_info().{used} + {300 * MB}, -1))
print(free_memory())"""
    assert 250 * MB < int(subprocess.check_output([sys.executable, "-c", code])) <= 300 * MB
