"""One sweep of mean-field updates."""

import math

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel, lean_inline, lean_kernel
from ..links import AGREEMENT, Links, link_cost, reward_row
from ..rows import Index, Row, least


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


@lean_inline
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
        theirs = beliefs[Index(adjacency.neighbours[Index(arc)])]
        slot = Index(adjacency.arcs[Index(arc)])
        edge = slot >> Index(1)
        table = adjacency.tables[edge if len(adjacency.tables) > 1 else Index(0)]
        strength = adjacency.strength[edge]
        apart = strength * table[0, n_labels - 1]
        if links.form <= AGREEMENT and apart < np.inf:
            rewards = links.rewards[reward_row(links, arc)]
            for label in range(n_labels):
                field[label] += (1 - theirs[label]) * apart - theirs[label] * rewards[label]
        elif not links.forbids_pairs:
            _add_mean(field, table, strength, theirs, slot & Index(1))
        else:
            for other in range(n_labels):
                for label in range(n_labels if theirs[other] > 0 else 0):
                    cost = link_cost(links, arc, label, other)
                    if cost == np.inf:
                        clash[label] += theirs[other]
                    else:
                        field[label] += theirs[other] * cost


@float_kernel
def _add_mean(field: Row, table: Row, strength: float, theirs: Row, turned: np.uint64) -> None:
    """Add a finite table's mean over its columns or, if ``turned``, over its rows."""
    for row in range(len(field)):
        if turned:
            weight = strength * theirs[row]
            for column in range(len(field)):
                field[column] += weight * table[row, column]
        else:
            mean = 0.0
            for column in range(len(field)):
                mean += theirs[column] * table[row, column]
            field[row] += strength * mean


@lean_inline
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
