"""How a sampler takes a network from one state to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.parallel import each, spans
from ...network.costs import has_infinity
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from ...network.transforms import merge_nodes
from ..adjacency import adjacency_of, components

# Python runs after this much work, about a twentieth of a second, and so can notice Ctrl-C.
BATCH_WORK = 20_000_000


Labels = NDArray[np.uint16]


class Batch(NamedTuple):
    """Sweeps that make each row of ``states`` from the one before, and add up their ``changes``.

    A change in energy means nothing if the energy before it was infinite.
    """

    states: Labels
    keys: NDArray[np.uint64]
    betas: NDArray[np.float64]
    changes: NDArray[np.float64]


class Sweeper(ABC):
    """The sweeps of one sampler on one network. All of its chains share them.

    Attributes
    ----------
    blank : ndarray
        A *state* before any label is put in: a flat array, laid out as the kernel likes.
    places : ndarray
        Where in a state each node's label lies, in the order of ``graph.pack``. Nodes that
        must agree share a place.
    work : int
        What one sweep costs, in units of `BATCH_WORK`'s.
    recount_every : int
        After this many sweeps, the energy is worked out afresh to rid it of rounding.
    """

    flat: FlatNetwork
    blank: NDArray[Any]
    places: NDArray[np.intp]
    work: int
    recount_every = 1

    @abstractmethod
    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Fill in the rows of ``states`` after the first, and give each one's rise in energy.

        Each sweep has a key for its random numbers, and an inverse temperature.
        """

    def labels(self, state: NDArray[Any]) -> NDArray[np.int32]:
        """Give a state as an array of labels on the graph."""
        places, labels = self.places, np.empty(len(self.places), np.int32)
        by_nodes(lambda part: np.copyto(labels[part], state.take(places[part])), len(places))
        return self.flat.graph.unpack(labels)

    def energy(self, state: NDArray[Any]) -> float:
        """Work out a state's energy."""
        return self.flat.energy(self.labels(state))


def by_nodes(work: Callable[[slice], object], n_nodes: int) -> None:
    """Share a light pass over the nodes among the threads."""
    each(work, spans(n_nodes, least=2**16))


class GraphSweeper(Sweeper):
    """Sweeps over a list of edges, which any network can give."""

    def __init__(self, flat: FlatNetwork) -> None:
        self.flat = flat
        self.packed, self.places = merge_ties(flat.packed())
        graph = self.packed.graph
        self.blank = np.zeros(graph.n_nodes, np.uint16)
        slots = sum(group.scopes.size for group in flat.groups_of(FactorTables))
        self.work = flat.n_labels * (4 * graph.n_nodes + 2 * graph.n_edges + 4 * slots)


def off_diagonal(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the costs of unequal labels in ``(..., K, K)`` tables, along one last axis."""
    return tables[..., ~np.eye(tables.shape[-1], dtype=bool)]


def merge_ties(packed: FlatNetwork) -> tuple[FlatNetwork, NDArray[np.intp]]:
    """Give a network with one node for each group of tied nodes, and each node's group.

    Nodes that forbidden pairs tie to one label must move together, or they would never move.
    """
    n_nodes, ties = packed.graph.n_nodes, packed.graph.edges[_ties(packed)]
    if packed.others or not len(ties):
        return packed, np.arange(n_nodes)
    groups = components(ties, n_nodes)
    merged = merge_nodes(packed, groups)
    if (merged.costs == np.inf).all(axis=1).any():
        raise InputError(
            "Every labelling of this network is forbidden: infinite edge costs tie together nodes "
            "that have no label in common. Make some of them finite."
        )
    return merged, groups


def may_be_reducible(flat: FlatNetwork) -> bool:
    """Tell whether hard constraints might part the labellings into sets that no chain connects."""
    if any(has_infinity(group.tables) for group in flat.groups_of(FactorTables)):
        return True
    shared = flat.pairs.as_shared()
    if not any(map(has_infinity, (*flat.pairs.blocks, *([shared.table] if shared else [])))):
        return False
    merged = merge_ties(flat.packed())[0]
    return merged.graph.n_edges > 0 and adjacency_of(merged).forbids_pairs


def _ties(packed: FlatNetwork) -> NDArray[np.bool_]:
    """Tell which edges forbid every pair of unequal labels."""
    pairs = packed.pairs
    if (shared := pairs.as_shared()) and packed.n_labels > 1:
        least, strength = off_diagonal(shared.table).min(), shared.strength[0]
        return strength > 0 if least == np.inf else np.isinf(strength) & (least > 0)
    if not shared and has_infinity(pairs.blocks[0]):
        return off_diagonal(pairs.as_tables().tables[0]).min(axis=-1, initial=np.inf) == np.inf
    return np.zeros(packed.graph.n_edges, bool)
