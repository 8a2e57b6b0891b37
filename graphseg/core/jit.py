"""How kernels are compiled: serial, free of the GIL, and cached where a cache can be written."""

import logging
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core import event
from numpy.typing import NDArray

from .clock import clock
from .kernel_cache import enable_caching
from .step_compiler import STEP_COMPILER

Function = TypeVar("Function", bound=Callable[..., Any])

# In a kernel: an integer of whichever width and sign Numba infers, which mypy cannot follow.
Int: TypeAlias = Any

_USES_JIT = rb"\.jit import (?!read_only\s)"


def kernel(function: Function) -> Function:
    """Compile a function for calls from Python, to be spread over cores by `parallel.each`."""
    return _compile(function)


def float_kernel(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered to vectorise. Infinity still works."""
    return _compile(function, fastmath={"reassoc", "contract", "arcp", "nsz"})


def lean_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and so need not count references to its arrays."""
    return _compile(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a small step into the kernels that call it, so that naming it costs nothing."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def lean_inline(function: Function) -> Function:
    """Do as `inline`, for the steps of a `lean_kernel`. Nested steps compile much sooner so."""
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    options["pipeline_class"] = STEP_COMPILER
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Give a view that cannot be written. Numba compiles anew for arrays that differ in that."""
    if values.flags.writeable:
        values = values.view()
        values.setflags(write=False)
    return values


def _compile(function: Function, **options: Any) -> Function:
    # Numba notices edits only in a kernel's own file, but its cache files go by this name.
    function.__qualname__ += _imports_stamp(Path(function.__code__.co_filename))
    options["no_cfunc_wrapper"] = True  # No kernel is passed to another as a value.
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    enable_caching(compiled)
    return compiled


@cache
def _imports_stamp(path: Path) -> str:
    """Give a digest of the other files of kernels that this one imports, however indirectly."""
    digest, source = 0, path.read_bytes() if path.is_file() else b""
    for dots, name in re.findall(rb"^from (\.+)([\w.]+) import", source, re.MULTILINE):
        other = path.parents[len(dots) - 1].joinpath(*name.decode().split(".")).with_suffix(".py")
        if other.is_file() and re.search(_USES_JIT, text := other.read_bytes()):
            digest = zlib.crc32(text + _imports_stamp(other).encode(), digest)
    return f"_{digest:08x}" if digest else ""


class _Compilation(event.Listener):
    """Say once why this run is slow, and stop the engines' clock meanwhile.

    Numba sends the event only when its cache has no answer.
    """

    announced = False

    def on_start(self, compilation: Any) -> None:
        clock.pause()
        ours = compilation.data["dispatcher"].py_func.__module__.startswith("graphseg")
        if ours and not self.announced:
            self.announced = True
            # Python prints a record of this level even where logging was never set up.
            logging.getLogger("graphseg.jit").warning(
                "Compiling graphseg's kernels for this machine; later runs are faster."
            )

    def on_end(self, compilation: Any) -> None:
        clock.resume()


event.register("numba:compile", _Compilation())
