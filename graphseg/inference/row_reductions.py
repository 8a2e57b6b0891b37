"""Reduce ``(n, K)`` arrays along their rows, at which NumPy is slow if the rows are short."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

_SHORT = 16


def least_of_rows(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each row's least cost, as a column."""
    least = reduce(np.minimum, costs.T) if costs.shape[1] <= _SHORT else costs.min(axis=1)
    return least[:, None]


def probabilities(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn each row of costs into probabilities. If all are forbidden, all are alike."""
    lowest = least_of_rows(costs)
    weights = np.exp(np.subtract(lowest, costs, out=np.zeros(costs.shape), where=lowest < np.inf))
    weights /= np.einsum("ik->i", weights)[:, None]
    return weights
