"""Small steps on a row of costs, one for each label."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.jit import inline, lean_inline

Row: TypeAlias = NDArray[np.float64]

# Numba checks a signed index for being negative, each time that it is used.
Index = np.uint64


@inline
def lesser(a: Any, b: Any) -> Any:
    """Give the smaller number in one instruction, which `min` does not."""
    return a if a < b else b


@inline
def greater(a: float, b: float) -> float:
    """Give the larger number likewise."""
    return a if a > b else b


@lean_inline
def least(values: Row) -> float:
    """Give the smallest entry."""
    lowest = np.inf
    for label in range(len(values)):
        lowest = lesser(values[label], lowest)
    return lowest


@lean_inline
def lower_to_zero(values: Row) -> float:
    """Take the smallest entry out of all, and give it."""
    lowest = least(values)
    for label in range(len(values)):
        values[label] -= lowest
    return lowest


@lean_inline
def soft_least(values: Row) -> float:
    """Give ``−ln Σ exp(−values)``."""
    lowest, total = least(values), 0.0
    for label in range(len(values)):
        total += math.exp(lowest - values[label])
    return lowest - math.log(total)
