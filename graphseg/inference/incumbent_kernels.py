"""Take the best of two labellings, in each connected region where they differ."""

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel
from .links import Links, link_cost


@lean_kernel
def fuse(
    costs: NDArray[np.float64],
    links: Links,
    best: NDArray[np.int32],
    other: NDArray[np.int32],
    region: NDArray[np.int64],
    seen: NDArray[np.bool_],
) -> bool:
    """Copy into ``best`` each region in which ``other`` is better, and tell whether any was.

    No edge joins two such regions, so each is decided alone. Fewer forbidden states count before
    a lower cost. ``region`` is spare room for every node, and ``seen`` starts out false.
    """
    adjacency, improved = links.adjacency, False
    for root in range(len(best)):
        if best[root] == other[root] or seen[root]:
            continue
        region[0], seen[root] = root, True
        done, size, change = 0, 1, (0, 0.0)
        while done < size:
            node, done = region[done], done + 1
            change = _replace(change, costs[node, best[node]], costs[node, other[node]])
            for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
                neighbour = adjacency.neighbours[arc]
                inside = best[neighbour] != other[neighbour]
                if inside and not seen[neighbour]:
                    region[size], seen[neighbour] = neighbour, True
                    size += 1
                if not inside or node < neighbour:
                    old = link_cost(links, arc, best[node], best[neighbour])
                    new = link_cost(links, arc, other[node], other[neighbour])
                    change = _replace(change, old, new)
        if change[0] < 0 or (change[0] == 0 and change[1] < 0):
            improved = True
            for index in range(size):
                best[region[index]] = other[region[index]]
    return improved


@lean_inline
def _replace(change: tuple[int, float], old: float, new: float) -> tuple[int, float]:
    """Add to the change in the number of forbidden states, and to that in the finite cost."""
    finite = (new if new < np.inf else 0.0) - (old if old < np.inf else 0.0)
    return change[0] + int(new == np.inf) - int(old == np.inf), change[1] + finite
