"""What is left of each edge's costs once its ends have taken their part."""

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_kernel
from ..links import Links, link_cost
from ..rows import least, lower_to_zero
from .min_convolution import min_message


@lean_kernel
def edge_slack(
    costs: NDArray[np.float64],
    links: Links,
    taken: NDArray[np.float64],
    labels: NDArray[np.int32],
    answers: tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]],
    first: int,
    last: int,
    scratch: NDArray[np.float64],
) -> None:
    """Look at the arcs from nodes ``first:last``, less what ``taken`` gives to each end.

    ``answers`` gets each edge's least cost; by how much ``labels`` exceed it; and, added to each
    label of each node, by how much its edges then must. ``scratch`` is four spare rows.
    """
    adjacency, (floors, gaps, slack) = links.adjacency, answers
    own, out, spare = scratch[0], scratch[1], scratch[2:]
    for node in range(first, last):
        for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
            neighbour, slot = adjacency.neighbours[arc], adjacency.arcs[arc]
            for label in range(len(own)):
                own[label] = -taken[slot, label] if costs[node, label] < np.inf else np.inf
            floor = lower_to_zero(own)
            min_message(links, arc, own, out, spare)
            for label in range(len(out)):
                allowed = costs[neighbour, label] < np.inf
                out[label] = out[label] - taken[slot ^ 1, label] if allowed else np.inf
            lowest = least(out)
            for label in range(len(out)):
                slack[neighbour, label] += out[label] - lowest
            a, b = labels[node], labels[neighbour]
            paid = link_cost(links, arc, a, b) - taken[slot, a] - taken[slot ^ 1, b]
            floors[slot >> 1], gaps[slot >> 1] = floor + lowest, paid - floor - lowest
