"""Edge costs in the forms for which a message is quicker than a pass over the whole table."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import kernel, lean_inline
from ..network.costs import has_infinity
from ..network.edge_costs import LabelRewards, SharedTable
from ..network.flat import FlatNetwork
from .adjacency import Adjacency, adjacency_of, arc_cost
from .rows import Index

POTTS, AGREEMENT, BANDED, LINEAR, QUADRATIC, GENERAL = range(6)


class Links(NamedTuple):
    """An arc costs what ``adjacency`` says, less a reward if both of its ends take one label.

    ``rewards`` has one row, or one for each edge. ``form`` says what is known of the tables:

    ``POTTS``
        Unequal labels pay a finite penalty, and there are no rewards.
    ``AGREEMENT``
        All unequal labels cost the same, which may be negative or infinite.
    ``BANDED``
        A finite penalty grows with the distance between two labels, and soon reaches a cap.
    ``LINEAR``, ``QUADRATIC``
        It grows in this way, up to any cap.
    """

    adjacency: Adjacency
    rewards: NDArray[np.float64]
    form: int
    forbids_pairs: bool


def links_of(packed: FlatNetwork) -> Links:
    """List the arcs of a network that `FlatNetwork.packed` made, and find their form."""
    pairs, n_labels = packed.pairs, packed.n_labels
    rewards = np.zeros((1, n_labels))
    if isinstance(pairs, LabelRewards):
        rewards, nothing = pairs.rewards[0], np.zeros(packed.graph.n_edges)
        pairs = SharedTable(pairs.graph, np.zeros((n_labels, n_labels)), (nothing,))
    form = _form_of(pairs) if isinstance(pairs, SharedTable) else GENERAL
    if form == GENERAL and isinstance(pairs, SharedTable) and has_infinity(pairs.strength[0]):
        pairs = pairs.as_tables()
    adjacency = adjacency_of(replace(packed, pairs=pairs))
    forbids = form != POTTS and any(map(has_infinity, (adjacency.tables, adjacency.strength)))
    return Links(adjacency, rewards, form, forbids)


def _form_of(pairs: SharedTable) -> int:
    table, strength = pairs.table, pairs.strength[0]
    if not table.any():
        return AGREEMENT
    if len(table) == 1:
        return GENERAL
    slope, cap = table[0, 1], table[0, -1]
    penalises = 0 < slope <= cap < np.inf and ((strength >= 0) & (strength < np.inf)).all()
    if pairs.is_potts:
        return POTTS if penalises else AGREEMENT
    return _form_by_distance(table) if penalises else GENERAL


def _form_by_distance(table: NDArray[np.float64]) -> int:
    penalties, labels = table[0], np.arange(len(table))
    regular = (table == penalties[np.abs(labels[:, None] - labels)]).all()
    if (
        not regular
        or penalties[0] != 0
        or penalties.max() == np.inf
        or (np.diff(penalties) < 0).any()
    ):
        return GENERAL
    width = np.count_nonzero(penalties < penalties[-1])
    # The envelopes take the same time at any width, and are the quicker from these on.
    for form, power, from_width in (LINEAR, 1, 3), (QUADRATIC, 2, 6):
        exact = np.minimum(penalties[1] * labels**power, penalties[-1])
        if width >= from_width and np.allclose(penalties, exact, rtol=1e-15, atol=0):
            return form
    return BANDED


@lean_inline
def reward_row(links: Links, arc: int) -> int:
    """Give the row of ``links.rewards`` that belongs to an arc."""
    return links.adjacency.arcs[arc] >> 1 if len(links.rewards) > 1 else 0


@lean_inline
def pull(links: Links, arc: Any, label: Any) -> float:
    """Give what an arc saves if both ends take this label; not finite if there is no one figure."""
    if links.form > AGREEMENT:
        return np.nan
    edge, tables = Index(links.adjacency.arcs[arc] >> 1), links.adjacency.tables
    apart = links.adjacency.strength[edge] * tables[0, 0, tables.shape[2] - 1]
    return apart if links.form == POTTS else apart + links.rewards[reward_row(links, arc), label]


@lean_inline
def link_cost(links: Links, arc: Any, own: Any, other: Any) -> float:
    """Give an arc's cost, with label ``own`` where it leaves and ``other`` where it arrives."""
    reward = links.rewards[reward_row(links, arc), own] if own == other else 0.0
    return arc_cost(links.adjacency, arc, own, other) - reward


@kernel
def breadth_first(
    starts: NDArray[np.int64], neighbours: NDArray[np.int64]
) -> tuple[NDArray[np.int64], int]:
    """Order the nodes outward from a root in each component. Also count the components."""
    n_nodes = len(starts) - 1
    order, seen = np.empty(n_nodes, np.int64), np.zeros(n_nodes, np.bool_)
    found = done = components = 0
    for root in range(n_nodes):
        if not seen[root]:
            order[found], seen[root] = root, True
            found, components = found + 1, components + 1
        while done < found:
            for arc in range(starts[order[done]], starts[order[done] + 1]):
                if not seen[neighbours[arc]]:
                    order[found], seen[neighbours[arc]] = neighbours[arc], True
                    found += 1
            done += 1
    return order, components
