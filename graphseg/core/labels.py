"""Count and number the values of label images, and how two of them overlap."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Counting into bins beats sorting, as long as there are not many more bins than pixels.
_SPARE_BINS = 2**16


class Overlaps(NamedTuple):
    """Each pair of values that shares a pixel, in rising order, and how many it shares."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    pixels: NDArray[np.int64]

    def largest(self) -> "Overlaps":
        """Keep, for each first value, the second value that it shares most pixels with."""
        order = np.lexsort((-self.pixels, self.first))
        best = order[np.unique(self.first[order], return_index=True)[1]]
        return Overlaps(*(column[best] for column in self))


def ranks(labels: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Give the values that occur, in rising order, and each pixel's place among them."""
    if not labels.size or labels.min() < 0 or labels.max() > labels.size + _SPARE_BINS:
        values, places = np.unique(labels, return_inverse=True)
        return values.astype(np.int64), places.reshape(labels.shape).astype(np.int32)
    occurs = np.zeros(int(labels.max()) + 1, bool)
    occurs[labels] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[labels]


def overlaps(first: NDArray[np.integer], second: NDArray[np.integer]) -> Overlaps:
    """Count the pixels of every pair of values, in time that does not grow with their number."""
    first, second = first.ravel(), second.ravel()
    begins = np.ones(len(first), bool)  # Labels come in runs, which are far fewer than pixels.
    begins[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
    starts = np.flatnonzero(begins)
    (rows, row), (columns, column) = ranks(first[starts]), ranks(second[starts])
    pairs, pair = ranks(row.astype(np.int64) * len(columns) + column)
    pixels = np.bincount(pair, np.diff(starts, append=len(first))).astype(np.int64)
    return Overlaps(rows[pairs // len(columns)], columns[pairs % len(columns)], pixels)


def count_labels(arrays: Iterable[NDArray[np.integer]], n_labels: int) -> NDArray[np.intp]:
    """Give how often each of the labels ``0..K−1`` occurs in each array, as ``(arrays, K)``.

    Examples
    --------
    >>> count_labels([np.array([2, -1, 2, 0])], 4).tolist()
    [[1, 0, 2, 0]]
    """
    return np.array([np.bincount(a.ravel() + 1, minlength=n_labels + 1)[1:] for a in arrays])
