"""One sweep of mean-field updates."""

import math

import numpy as np
from numpy.typing import NDArray

from ...core.jit import inline, lean_kernel
from .links import AGREEMENT, Links, link_cost, reward_row
from .rows import Row, least


@lean_kernel
def sweep(
    costs: NDArray[np.float64],
    links: Links,
    beliefs: NDArray[np.float64],
    unsettled: NDArray[np.bool_],
    first: int,
    last: int,
    tolerance: float,
    scratch: NDArray[np.float64],
) -> None:
    """Give each unsettled node of ``first:last`` its best distribution, given its neighbours'.

    A change above ``tolerance`` unsettles them. ``scratch`` is two spare rows.
    """
    adjacency, field, clash = links.adjacency, scratch[0], scratch[1]
    for node in range(first, last):
        if not unsettled[node]:
            continue
        unsettled[node] = False
        _expect(costs, links, beliefs, node, field, clash)
        _to_probabilities(field, clash)
        change = 0.0
        for label in range(len(field)):
            change = max(change, abs(field[label] - beliefs[node, label]))
        if change > tolerance:
            for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
                unsettled[adjacency.neighbours[arc]] = True
        for label in range(len(field)):
            beliefs[node, label] = field[label]


@lean_kernel
def free_energy(
    costs: NDArray[np.float64],
    links: Links,
    beliefs: NDArray[np.float64],
    first: int,
    last: int,
    scratch: NDArray[np.float64],
) -> float:
    """Give the mean energy less the entropy, for these nodes and half of each of their edges."""
    field, clash, total = scratch[0], scratch[1], 0.0
    for node in range(first, last):
        _expect(costs, links, beliefs, node, field, clash)
        for label in range(len(field)):
            chance = beliefs[node, label]
            if chance > 0:
                if clash[label] > 0:
                    return np.inf
                total += chance * ((field[label] + costs[node, label]) / 2 + math.log(chance))
    return total


@inline
def _expect(
    costs: NDArray[np.float64],
    links: Links,
    beliefs: NDArray[np.float64],
    node: int,
    field: Row,
    clash: Row,
) -> None:
    """Find each label's mean finite cost, and its mean number of forbidden states."""
    adjacency, n_labels = links.adjacency, len(field)
    for label in range(n_labels):
        field[label] = costs[node, label]
        clash[label] = np.inf if costs[node, label] == np.inf else 0.0
    for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
        theirs = beliefs[adjacency.neighbours[arc]]
        apart, row = link_cost(links, arc, 0, n_labels - 1), reward_row(links, arc)
        if links.form <= AGREEMENT and apart < np.inf:
            for label in range(n_labels):
                agree = theirs[label]
                field[label] += (1 - agree) * apart - agree * links.rewards[row, label]
            continue
        for other in range(n_labels):
            for label in range(n_labels if theirs[other] > 0 else 0):
                cost = link_cost(links, arc, label, other)
                if cost == np.inf:
                    clash[label] += theirs[other]
                else:
                    field[label] += theirs[other] * cost


@inline
def _to_probabilities(field: Row, clash: Row) -> None:
    """Share the probability among the labels that clash least: the limit of ever higher costs."""
    fewest, total = least(clash), 0.0
    for label in range(len(field)):
        field[label] = np.inf if clash[label] > fewest else field[label]
    lowest = least(field)
    for label in range(len(field)):
        field[label] = math.exp(lowest - field[label])
        total += field[label]
    for label in range(len(field)):
        field[label] /= total
