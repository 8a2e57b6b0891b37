"""A grid as message passing holds it: in int16, with its nodes dealt into lanes.

Node ``n`` has the *place* ``n % P`` in the lane ``n // P``. ``P`` is such that neighbours have
different places, so all the nodes of a place can be updated together. Costs are rounded down and
clipped, so what the messages prove holds for the true costs too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .simd import WIDTH

# After the rows of the K labels: for a node, and for an edge.
LABEL, SLACK = range(2)
SENDERS, STRENGTHS = range(2)


class Lattice(NamedTuple):
    """A grid's edges, each held at its first end, and the messages on them.

    Attributes
    ----------
    steps : (D,) ndarray
        From a node to its neighbour in each forward direction.
    strength : (D, N, W) ndarray
        As in `Problem`, and 0 where there is no edge.
    edges : (D, P, K + 1 + W, margin + lanes) ndarray
        The last message along each edge, what its sender's own label adds to it, and the strength.
    turns : (P,) ndarray
        When each place is updated in a forward sweep. It is empty if there are no messages.
    scale : float
        How many of these integers make a cost of 1.
    """

    steps: NDArray[np.int64]
    strength: NDArray[np.float64]
    edges: NDArray[np.int16]
    margin: int
    turns: NDArray[np.int64]
    scale: float


class Beliefs(NamedTuple):
    """What message passing needs beside the `Lattice`.

    Attributes
    ----------
    nodes : (P, K + 2, lanes) ndarray
        Each node's costs, its best label, and by how much that is proved.
    occupied : (P, lanes / WIDTH) ndarray
        Which runs of lanes hold any node.
    fractions : (K, K) ndarray
        The table, as fractions of its largest entry.
    band : int
        Labels further apart than this pay that entry. −1 is Potts.
    """

    nodes: NDArray[np.int16]
    occupied: NDArray[np.bool_]
    fractions: NDArray[np.uint16]
    band: int


@lean_kernel
def deal_costs(
    beliefs: Beliefs,
    costs: NDArray[Any],
    labels: NDArray[np.int32],
    scale: float,
    most: float,
    run: int,
) -> None:
    """Round the ``(N, K)`` costs of one run of lanes, above each node's least."""
    nodes = beliefs.nodes
    for place in range(uintp(len(nodes))):
        for lane in range(uintp(run * WIDTH), uintp(run * WIDTH + WIDTH)):
            node = lane * uintp(len(nodes)) + place
            if node < uintp(len(costs)) and labels[node] >= 0:
                beliefs.occupied[place, run], least = True, costs[node, 0]
                for label in range(uintp(costs.shape[1])):
                    least = min(least, costs[node, label])
                for label in range(uintp(costs.shape[1])):
                    above = np.float64(costs[node, label]) - np.float64(least)
                    nodes[place, label, lane] = np.int32(min(above * scale, most))


@lean_kernel
def deal_strengths(lattice: Lattice, unit: float, most: NDArray[np.float64], run: int) -> None:
    """Round the strengths of one run of lanes, to at most so much in each direction."""
    strength, edges = lattice.strength, lattice.edges
    n_places, first_row = uintp(edges.shape[1]), uintp(edges.shape[2] - strength.shape[2])
    for direction in range(uintp(len(strength))):
        for row in range(uintp(strength.shape[2])):
            for place in range(n_places):
                dealt = edges[direction, place, first_row + row, lattice.margin :]
                for lane in range(uintp(run * WIDTH), uintp(run * WIDTH + WIDTH)):
                    node = lane * n_places + place
                    if node < uintp(strength.shape[1]):
                        value = min(strength[direction, node, row] * unit, most[direction])
                        dealt[lane] = np.int32(value)


@lean_kernel
def collect(
    beliefs: Beliefs, labels: NDArray[np.int32], unproved: NDArray[np.bool_], run: int
) -> None:
    """Write out the labels of one run of lanes, and which of them have no slack left."""
    n_places, n_labels = uintp(len(beliefs.nodes)), len(beliefs.fractions)
    for place in range(n_places):
        decided, slack = (
            beliefs.nodes[place, n_labels + LABEL],
            beliefs.nodes[place, n_labels + SLACK],
        )
        for lane in range(uintp(run * WIDTH), uintp(run * WIDTH + WIDTH)):
            node = lane * n_places + place
            if node < uintp(labels.size) and labels[node] >= 0:
                labels[node], unproved[node] = decided[lane], slack[lane] <= 0


@lean_inline
def edge_cost(table: NDArray[np.float64], strength: NDArray[np.float64], a: Int, b: Int) -> float:
    """Give the cost of labels at an edge's first and second ends. Zero times infinity is zero."""
    last = uintp(len(strength) - 1)
    cost = table[uintp(a), uintp(b)] * strength[min(uintp(a), last) if a == b else last]
    return cost if cost == cost else 0.0
