"""Peak memory as Linux counts it, so that compiled peers and whole commands are seen too."""

import ctypes
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

_command_peaks = []


def high_water(process="self"):
    """Give the most bytes that a process has held, or 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def with_peak(work):
    """Give the answer of some work, and the most bytes that it added or a command of it held."""
    _command_peaks.clear()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory freed earlier would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the high-water mark.
    before = high_water()
    answer = work()
    return answer, max([high_water() - before, *_command_peaks])


def command(*arguments):
    """Run ``graphseg`` with these arguments, as a user would."""
    with TemporaryFile() as printed:
        line = [sys.executable, "-m", "graphseg", *map(str, arguments)]
        process = subprocess.Popen(line, stdout=printed, stderr=printed)
        while process.returncode is None:
            _command_peaks.append(high_water(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
        if process.returncode:
            printed.seek(0)
            raise RuntimeError(printed.read().decode())
