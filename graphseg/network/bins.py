"""Add up rows of numbers by the bin that each names."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.jit import kernel, read_only


def sum_by_bin(rows: NDArray[Any], bins: NDArray[np.integer], n_bins: int) -> NDArray[np.float64]:
    """Add up ``(n, ...)`` rows into ``(n_bins, ...)``, each in the bin it names; −1 is none."""
    sums = np.zeros((n_bins, math.prod(rows.shape[1:])))
    plain = np.ascontiguousarray(rows, np.result_type(rows, np.float32))
    _add_rows(read_only(plain.reshape(len(rows), sums.shape[1])), bins.astype(np.intp), sums)
    return sums.reshape(n_bins, *rows.shape[1:])


@kernel
def _add_rows(rows: NDArray[Any], bins: NDArray[np.intp], sums: NDArray[np.float64]) -> None:
    for row in range(len(bins)):
        if bins[row] >= 0:
            for column in range(rows.shape[1]):
                sums[bins[row], column] += rows[row, column]
