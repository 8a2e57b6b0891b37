"""Count the labels in a batch of a sampler's states, which has a row for each sweep."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import kernel, lean_kernel

_BLOCK = 4096


@kernel
def count_labels(states: NDArray[Any], counts: NDArray[np.uint32], first: int, last: int) -> None:
    """Add to ``(K, n_places)`` counts all labels but 0 at ``first:last``, in at most 255 rows."""
    seen = np.empty(_BLOCK, np.uint8)
    for start in range(first, last, _BLOCK):
        size = min(_BLOCK, last - start)
        for label in range(1, len(counts)):
            wanted, totals = states.dtype.type(label), counts[label, start:]
            for i in range(size):
                seen[i] = 0
            for row in range(len(states)):
                labels = states[row, start:]
                for i in range(size):
                    seen[i] += labels[i] == wanted
            for i in range(size):
                totals[i] += seen[i]


@lean_kernel
def share_out(
    counts: NDArray[np.uint32], places: NDArray[np.intp], total: int, shares: NDArray[np.float64]
) -> None:
    """Turn counts by place into ``(n_nodes, K)`` shares. Label 0 has what the others leave."""
    for node in range(len(places)):
        left, place = total, np.uint64(places[node])
        for label in range(1, len(counts)):
            shares[node, label] = counts[label, place] / total
            left -= counts[label, place]
        shares[node, 0] = left / total


@lean_kernel
def count_pairs(states: NDArray[Any], edges: NDArray[np.intp], counts: NDArray[np.uint32]) -> None:
    """Add to ``(E, K, K)`` counts the pair of labels on each edge, in each row of ``states``."""
    for edge in range(len(edges)):
        for row in range(len(states)):
            counts[edge, states[row, edges[edge, 0]], states[row, edges[edge, 1]]] += 1
