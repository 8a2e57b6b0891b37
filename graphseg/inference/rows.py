"""Small steps on rows of costs, one for each label: in kernels, and on ``(n, K)`` arrays."""

import math
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.jit import inline, lean_inline

Row: TypeAlias = NDArray[np.float64]

# Numba checks a signed index for being negative, each time that it is used.
Index = np.uint64

_SHORT = 16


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
def soft_min(values: Row) -> float:
    """Give ``−ln Σ exp(−values)``."""
    lowest, total = least(values), 0.0
    for label in range(len(values)):
        total += math.exp(lowest - values[label])
    return lowest - math.log(total)


def row_minima(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each row's least cost, as a column. NumPy's own reduction is slow on short rows."""
    least = reduce(np.minimum, costs.T) if costs.shape[1] <= _SHORT else costs.min(axis=1)
    return least[:, None]


def probabilities(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn each row of costs into probabilities. If all are forbidden, all are alike."""
    lowest = row_minima(costs)
    weights = np.exp(np.subtract(lowest, costs, out=np.zeros(costs.shape), where=lowest < np.inf))
    weights /= np.einsum("ik->i", weights)[:, None]
    return weights
