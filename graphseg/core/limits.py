"""The cores and memory that this job may use, and the refusal of work that cannot fit.

A container's or a cluster job's limits count, where they are below the machine's.
"""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from .errors import TooLargeError

MAX_LABELS = 4096

# Asking the system costs more than a small job does.
_ALWAYS_FITS = 64 * 2**20

# Set by users, and by Slurm, Grid Engine, PBS and LSF.
CORE_VARIABLES = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "SLURM_CPUS_PER_TASK",
    "NSLOTS",
    "NCPUS",
    "LSB_DJOB_NUMPROC",
)

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# A cgroup's limit, its usage, and the part of that which is files' cache: version 2, then 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "active_file", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"),
)


def check_memory(n_bytes: float, job: str, remedy: str = "Use a smaller crop, or tiles.") -> None:
    """Raise `TooLargeError`, with the estimate, if ``job`` needs more memory than is free."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := free_memory()):
        raise TooLargeError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


def free_memory() -> int:
    """Give the bytes that this process can still allocate."""
    spare = [psutil.virtual_memory().available, *_spare_in_cgroups(), *_spare_in_process()]
    return max(0, min(spare))


@cache
def cores() -> int:
    """Give the number of cores that this process may keep busy."""
    affinity = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = (os.environ.get(name, "").split(",")[0].strip() for name in CORE_VARIABLES)
    return min([affinity, *_cpu_quotas(), *(int(n) for n in asked if n.isdecimal() and int(n))])


def _cpu_quotas() -> Iterator[int]:
    for group in _cgroups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or version_1:
            case quota, period if quota.isdecimal():
                yield math.ceil(int(quota) / int(period))


def _spare_in_cgroups() -> Iterator[int]:
    for group in _cgroups("memory"):
        for limit_file, usage_file, *reclaimable in _MEMORY_FILES:
            match _words(group / limit_file) + _words(group / usage_file):
                case limit, usage if limit.isdecimal():
                    words = _words(group / "memory.stat")
                    counts = dict(zip(words[::2], words[1::2], strict=True))
                    yield int(limit) - int(usage) + sum(int(counts.get(n, 0)) for n in reclaimable)


def _spare_in_process() -> Iterator[int]:
    """Give what is left under ``ulimit -v`` and ``-d``, and of a Slurm job's memory."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken
        if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
            yield int(megabytes) * 2**20 - used.rss


def _cgroups(controller: str) -> Iterator[Path]:
    """Give the folders of this process's cgroup and its ancestors, whose limits all apply."""
    for line in _words(_MEMBERSHIP):
        controllers, _, place = line.partition(":")[2].partition(":")
        if place and (not controllers or controller in controllers.split(",")):
            own = Path(place.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
