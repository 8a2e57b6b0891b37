"""A pairwise network's adjacency lists in compressed sparse rows, as kernels read them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import inline, kernel, lean_inline
from ..network.costs import has_infinity
from ..network.edge_costs import SharedTable
from ..network.flat import FlatNetwork
from .rows import Index

POTTS, AGREEMENT, BANDED, LINEAR, QUADRATIC, GENERAL = range(6)


class Adjacency(NamedTuple):
    """Node ``i`` has the arcs ``starts[i]:starts[i + 1]``, two of which make up each edge.

    Arc ``a`` leads to ``neighbours[a]`` along edge ``arcs[a] // 2``, and ``arcs[a] % 2`` says
    which of the edge's ends it leaves from. An edge costs ``strength · table[a, b]``, less
    ``reward[a]`` if ``a = b``. ``tables`` and ``rewards`` hold one entry, or one for each edge.

    ``form`` says what is known of the tables, and so how quickly a message can be computed:

    ``POTTS``
        Unequal labels pay a finite penalty, and there are no rewards.
    ``AGREEMENT``
        All unequal labels cost the same, which may be negative or infinite.
    ``BANDED``
        A finite penalty grows with the distance between two labels, and soon reaches a cap.
    ``LINEAR``, ``QUADRATIC``
        It grows in this way, up to any cap.
    """

    starts: NDArray[np.int64]
    neighbours: NDArray[np.int64]
    arcs: NDArray[np.int64]
    strength: NDArray[np.float64]
    tables: NDArray[np.float64]
    rewards: NDArray[np.float64]
    form: int
    forbids_pairs: bool


def adjacency_of(packed: FlatNetwork) -> Adjacency:
    """List the arcs of a network that `FlatNetwork.packed` made, and find their form."""
    pairs, n_labels = packed.pairs, packed.n_labels
    rewards = np.zeros((1, n_labels))
    if held := pairs.as_rewards():
        rewards, nothing = held.rewards[0], np.zeros(packed.graph.n_edges)
        pairs = SharedTable(pairs.graph, np.zeros((n_labels, n_labels)), (nothing,))
    form = _form_of(shared) if (shared := pairs.as_shared()) else GENERAL
    if form == GENERAL and shared and has_infinity(shared.strength[0]):
        pairs = pairs.as_tables()
    strength, tables = strength_and_tables(replace(packed, pairs=pairs))
    forbids = form != POTTS and any(map(has_infinity, (tables, strength)))
    arcs = sort_arcs(packed.graph.edges.ravel(), packed.graph.n_nodes)
    return Adjacency(*arcs, strength, tables, rewards, form, forbids)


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
def reward_row(adjacency: Adjacency, arc: int) -> int:
    """Give the row of ``adjacency.rewards`` that belongs to an arc."""
    return adjacency.arcs[arc] >> 1 if len(adjacency.rewards) > 1 else 0


@lean_inline
def agreement_reward(adjacency: Adjacency, arc: Any, label: Any) -> float:
    """Give what an arc saves if both ends take this label; not finite beyond ``AGREEMENT``."""
    if adjacency.form > AGREEMENT:
        return np.nan
    edge, tables = Index(adjacency.arcs[arc] >> 1), adjacency.tables
    apart = adjacency.strength[edge] * tables[0, 0, tables.shape[2] - 1]
    return (
        apart
        if adjacency.form == POTTS
        else apart + adjacency.rewards[reward_row(adjacency, arc), label]
    )


@lean_inline
def arc_cost(adjacency: Adjacency, arc: Any, own: Any, other: Any) -> float:
    """Give an arc's cost, with label ``own`` where it leaves and ``other`` where it arrives."""
    edge, from_second = adjacency.arcs[arc] >> 1, adjacency.arcs[arc] & 1
    table = edge if len(adjacency.tables) > 1 else 0
    row, column = (other, own) if from_second else (own, other)
    cost, strength = adjacency.tables[table, row, column], adjacency.strength[edge]
    reward = adjacency.rewards[reward_row(adjacency, arc), own] if own == other else 0.0
    return (0.0 if cost == 0 or strength == 0 else cost * strength) - reward


def components(edges: NDArray[np.intp], n_nodes: int) -> NDArray[np.intp]:
    """Give the number of each node's connected component."""
    from scipy.sparse import coo_array, csgraph

    joined = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(n_nodes, n_nodes))
    return csgraph.connected_components(joined, directed=False)[1].astype(np.intp)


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


def strength_and_tables(packed: FlatNetwork) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give each edge's strength, and one table or one for each edge."""
    if shared := packed.pairs.as_shared():
        return shared.strength[0], shared.table[None].copy()
    return np.ones(packed.graph.n_edges), packed.pairs.as_tables().tables[0]


@kernel
def sort_arcs(
    ends: NDArray[np.intp], n_nodes: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Give the first three arrays of `Adjacency`, from the ends of each edge in turn."""
    starts = np.zeros(n_nodes + 2, np.int64)
    for node in ends:
        starts[node + 2] += 1
    for node in range(n_nodes):
        starts[node + 2] += starts[node + 1]
    neighbours, arcs = np.empty(ends.size, np.int64), np.empty(ends.size, np.int64)
    for arc in range(ends.size):
        slot = starts[ends[arc] + 1]
        neighbours[slot], arcs[slot] = ends[arc ^ 1], arc
        starts[ends[arc] + 1] += 1
    return starts[:-1], neighbours, arcs


@inline
def arcs_of(adjacency: Adjacency, node: Any) -> range:
    """Give the arcs that leave a node."""
    return range(Index(adjacency.starts[node]), Index(adjacency.starts[node + Index(1)]))
