import os
import subprocess
import sys

import numba
from numba.extending import overload

from graphseg.core import kernel_cache
from graphseg.core.clock import clock
from graphseg.inference.monitor import Monitor


def test_editing_an_imported_step_recompiles_its_callers(tmp_path):
    package = tmp_path / "steps"
    package.mkdir()
    jit = "from graphseg.core.jit import inline, kernel\n"
    (package / "top.py").write_text(f"{jit}from .middle import step\nrun = kernel(lambda: step())")
    (package / "middle.py").write_text(f"{jit}from .low import N\nstep = inline(lambda: N)")
    for number in ("1", "22"):
        (package / "low.py").write_text(f"{jit}N = {number}")
        command = [sys.executable, "-c", "from steps import top; print(top.run())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == number


def test_a_first_run_says_that_it_compiles_and_a_later_one_is_silent(tmp_path):
    code = "import graphseg as gs; gs.measure([0, 1])"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, later = (
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).stderr
        for _ in range(2)
    )
    assert first.count(b"Compiling") == 1 and later == b""


def test_compiling_takes_nothing_from_a_time_limit(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("graphseg.core.clock.perf_counter", lambda: now[0])
    monkeypatch.setattr(clock, "_state", (0.0, None))

    def slow():
        """Only its compilation is called."""

    @overload(slow)
    def _compile_for_a_minute():
        now[0] += 60
        return lambda: 1

    monitor = Monitor(time_limit=5)
    assert numba.njit(lambda: slow())() == 1
    now[0] += 2
    assert (monitor.seconds, monitor.interruption) == (2, None)
    now[0] += 4
    assert monitor.interruption == "time_limit"


def test_loading_a_kernel_takes_nothing_from_a_time_limit(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("graphseg.core.clock.perf_counter", lambda: now[0])
    monkeypatch.setattr(clock, "_state", (0.0, None))

    class SlowCache:
        def load_overload(self):
            now[0] += 60

    monitor = Monitor(time_limit=5)
    kernel_cache._GuardedCache(SlowCache()).load_overload()
    assert (now[0], monitor.seconds) == (160, 0)
