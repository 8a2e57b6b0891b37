"""Find a frustrated cycle: a short path to a node's twin, in two copies of the graph.

State ``2 * node + copy`` keeps its copy along an edge at the price of the edge's chance to
differ, and changes copy at the price of its chance to agree.
"""

from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from ...core.jit import kernel
from ..adjacency import Adjacency

_VIOLATED = 1 - 1e-4
# Added to each edge, so that among equally violated cycles a short one is found.
_STEP = 1e-6
_MOST_VISITS = 1500


@kernel
def reach_twin(
    adjacency: Adjacency,
    chance: NDArray[np.float64],
    source: int,
    distance: NDArray[np.float64],
    arrivals: NDArray[np.int64],
) -> bool:
    """Look nearby for a path shorter than 1, by Dijkstra's method. Tell whether there is one.

    ``arrivals[state]`` gets the state before it and the edge between them. ``distance`` is
    infinite on entry, and is left so.
    """
    queue, touched, found = [(0.0, 2 * source)], [2 * source], False
    distance[2 * source] = 0.0
    while queue and not found and len(touched) < _MOST_VISITS:
        so_far, state = heappop(queue)
        found = state == 2 * source + 1
        if found or so_far > distance[state]:
            continue
        for arc in range(adjacency.starts[state >> 1], adjacency.starts[(state >> 1) + 1]):
            edge = adjacency.arcs[arc] >> 1
            for crosses in range(2):
                reached = 2 * adjacency.neighbours[arc] + (state & 1 ^ crosses)
                length = so_far + _STEP + (1 - chance[edge] if crosses else chance[edge])
                if length < _VIOLATED and length < distance[reached]:
                    distance[reached] = length
                    arrivals[reached, 0], arrivals[reached, 1] = state, edge
                    touched.append(reached)
                    heappush(queue, (length, reached))
    found = distance[2 * source + 1] < np.inf
    for state in touched:
        distance[state] = np.inf
    return found
