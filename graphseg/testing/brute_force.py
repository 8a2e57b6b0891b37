"""The true answers for a small network, from the energy of every labelling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from ..core.errors import TooLargeError
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork

_MOST_LABELLINGS = 2**20
_MOST_NODES_TO_PARTITION = 10


@dataclass(frozen=True, eq=False)
class Truth:
    """What a perfect engine would find. The fields are those of `Result`, and one more.

    Attributes
    ----------
    energies : ndarray
        The energy of every allowed labelling, from the lowest.
    """

    labels: NDArray[np.int32]
    energy: float
    marginals: NDArray[np.float64]
    edge_marginals: NDArray[np.float64]
    log_partition: float
    factor_marginals: Mapping[str, NDArray[np.float64]]
    energies: NDArray[np.float64]


def brute_force(network: MarkovNetwork) -> Truth:
    """Try every labelling of a network that has at most about a million.

    Parameters
    ----------
    network : MarkovNetwork
        With terms of any kind. Of a partition, each division of the nodes is tried once.

    Returns
    -------
    Truth
        The best labelling, the marginals and ``ln Z``.

    Examples
    --------
    >>> brute_force(MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])).energy
    1.0
    """
    graph, flat = network.graph, network.flatten()
    states = _labellings(flat) if flat.n_labels else _partitions(graph.n_nodes)
    n_labels = flat.n_labels or max(graph.n_nodes, 1)
    energies = _energies(flat, states)
    best = energies.argmin()
    with np.errstate(invalid="ignore"):  # If every labelling is forbidden, the rest is NaN.
        weights = np.exp(energies[best] - energies)

    def marginals(scopes: NDArray[np.intp], sizes: tuple[int, ...]) -> NDArray[np.float64]:
        entries = (np.ravel_multi_index(tuple(states[scope]), sizes) for scope in scopes)
        sums = [np.bincount(entry, weights, math.prod(sizes)) for entry in entries]
        return np.asarray(np.reshape(sums, (-1, *sizes)) / weights.sum())

    factors = zip(network.names_of_kind("factors"), flat.groups_of(FactorTables), strict=True)
    return Truth(
        graph.unpack(states[:, best].copy()),
        float(energies[best]),
        graph.unpack(marginals(np.arange(graph.n_nodes)[:, None], (n_labels,)), fill=0),
        marginals(graph.edges, (n_labels, n_labels)),
        float(np.log(weights.sum()) - energies[best]),
        {name: marginals(group.scopes, group.sizes) for name, group in factors},
        np.sort(energies[energies < np.inf]),
    )


def _labellings(flat: FlatNetwork) -> NDArray[np.int32]:
    """Give ``(n_nodes, count)`` labels, with the first node running fastest."""
    counts = flat.n_states.tolist()
    if np.log2(counts).sum() > np.log2(_MOST_LABELLINGS):
        raise TooLargeError(
            f"Brute force tries at most {_MOST_LABELLINGS:,} labellings, but this network has up "
            f"to {flat.n_labels}^{len(counts)}. Use fewer nodes or labels."
        )
    numbers = np.arange(math.prod(counts))
    states = np.empty((len(counts), len(numbers)), np.int32)
    for node, count in enumerate(counts):
        numbers, states[node] = np.divmod(numbers, count)
    return states


def _partitions(n_nodes: int) -> NDArray[np.int32]:
    """Give labellings in which each node joins an earlier one's part, or begins the next."""
    if n_nodes > _MOST_NODES_TO_PARTITION:
        raise TooLargeError(
            f"Brute force partitions at most {_MOST_NODES_TO_PARTITION} nodes, not {n_nodes}."
        )
    found: list[tuple[int, ...]] = [()]
    for _ in range(n_nodes):
        found = [(*row, part) for row in found for part in range(max(row, default=-1) + 2)]
    return np.array(found, np.int32).T


def _energies(flat: FlatNetwork, states: NDArray[np.int32]) -> NDArray[np.float64]:
    """Look up tables for all labellings at once, and ask any other group for each in turn."""
    graph = flat.graph
    if not flat.n_labels or any(group.kind != "factors" for group in flat.others):
        return np.array([flat.energy(graph.unpack(labels)) for labels in states.T.copy()])
    energies = np.full(states.shape[1], flat.offset)
    for costs, labels in zip(graph.pack(flat.costs), states, strict=True):
        energies += costs[labels]
    factors = [(graph.edges, graph.pack_edges(flat.pairs.as_tables().tables))]
    factors += [(group.scopes, group.tables) for group in flat.groups_of(FactorTables)]
    for scopes, tables in factors:
        for scope, table in zip(scopes, cycle(tables)):
            energies += table[tuple(states[scope])]
    return energies
