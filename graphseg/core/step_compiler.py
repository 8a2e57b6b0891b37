"""Compile the steps of kernels no further than LLVM's IR. Only their callers need machine code.

This spares a sixth of a first run. It overrides private methods of Numba, so it is used only with
the release that it was tested on.
"""

from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler

_TESTED_RELEASE = 0, 68


class _StepLibrary(codegen.JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda *_: None)  # There is no machine code to hold one.

    def _optimize_final_module(self) -> None:
        """The kernel that inlines this step optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _StepCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *more: Any) -> None:
        super().__init__(typing, target, _StepLibrary(target.codegen(), "step"), *more)


# The ``pipeline_class`` of functions that are always inlined, and never called from Python.
STEP_COMPILER = _StepCompiler if numba.version_info[:2] == _TESTED_RELEASE else compiler.Compiler
