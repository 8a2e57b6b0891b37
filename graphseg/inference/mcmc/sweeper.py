"""How a sampler takes a network from one state to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import each, spans
from ...network.flat import FlatNetwork
from ..links import links_of
from .single_site import Batch
from .ties import merge_ties

# Python runs after this much work, about a twentieth of a second, and so can notice Ctrl-C.
BATCH_WORK = 20_000_000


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
        self.work = flat.n_labels * (4 * graph.n_nodes + 2 * graph.n_edges)


class SingleSiteSweeper(GraphSweeper):
    """Sweeps in which a kernel of `kernels.single_site` visits each node in turn."""

    def __init__(self, flat: FlatNetwork, kernel: Callable[..., None]) -> None:
        super().__init__(flat)
        self._kernel, self._links = kernel, links_of(self.packed)

    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        n_nodes, changes = len(self.blank), np.zeros(len(keys))
        batch, scratch = Batch(states, keys, betas, changes), np.empty((2, self.flat.n_labels))
        # A sweep is cut up only if it exceeds a batch, and then it comes alone.
        step = max(1, n_nodes * BATCH_WORK // max(self.work, 1))
        for first in range(0, n_nodes, step):
            last = min(first + step, n_nodes)
            self._kernel(self.packed.costs, self._links, batch, first, last, scratch)
        return changes
