"""The messages of one run of TRW-S or belief propagation."""

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ...network.costs import finite_part
from ..linked import LinkedNetwork
from ..links import AGREEMENT, GENERAL, POTTS
from ..monitor import Monitor
from .sweeps import BACKWARD, FORWARD, State, add_messages, decode, potts_sweep, sweep


class Messages:
    """Messages along every edge, in both directions. On a forest, one round makes them exact.

    Parameters
    ----------
    reweighted : bool
        Part each node's belief among the chains through it, as TRW-S does.
    soft : bool
        Sum over labels, for marginals, rather than take the best.
    damping : float
        The share of the old message that an update keeps.
    """

    def __init__(
        self,
        network: LinkedNetwork,
        reweighted: bool = False,
        soft: bool = False,
        damping: float = 0.0,
    ) -> None:
        n_nodes, n_edges, n_labels = network.n_nodes, network.n_edges, network.n_labels
        check_memory(
            8 * n_labels * (2 * n_edges + n_nodes) + 64 * n_nodes, "A message for each edge"
        )
        order = network.tree_order
        loopy = order is None
        order = np.arange(n_nodes) if order is None else order
        # Only forbidden pairs make a message larger than its edge's costs, or change node costs.
        costs, ceiling = network.flat.costs, np.inf
        if network.forbids_pairs:
            costs = costs.copy()
            ceiling = 2 * network.sizes.total + finite_part(costs).max(axis=1).sum()
            ceiling += n_nodes * np.log(n_labels) + 1000
        self.network = network
        self.contradictory = self.has_total = False
        self.state = State(
            costs,
            messages=np.zeros((2 * n_edges, n_labels)),
            order=order,
            rank=np.arange(n_nodes) if loopy else np.argsort(order),
            share=_chain_shares(network) if reweighted and loopy else np.ones(n_nodes),
            pending=np.full((n_nodes, 3), np.inf),
            settled=np.zeros(n_nodes),
            soft=soft,
            damping=float(damping) if loopy else 0.0,
            ceiling=float(ceiling),
        )
        self._labels = np.zeros(n_nodes, np.int32)
        form = network.links.form
        self._scratch = np.empty((5, n_labels))
        self._kernel = potts_sweep if form == POTTS and not soft else sweep
        self._batches = network.batches(form == GENERAL or (soft and form > AGREEMENT))

    def sweep(self, direction: int, threshold: float, monitor: Monitor) -> bool:
        """Let each node with news above ``threshold`` send one way. Tell whether all did."""
        for first, last in self._batches:
            if first and monitor.interruption:
                return False
            if not self._send(direction, first, last, threshold):
                self.contradictory = True
                return False
        self.has_total |= direction == BACKWARD
        return True

    def _send(self, direction: int, first: int, last: int, threshold: float) -> bool:
        links = self.network.links
        return self._kernel(links, self.state, direction, first, last, threshold, self._scratch)

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        """Give the labelling that the messages point to, after a backward sweep."""
        for first, last in self._batches:
            decode(self.network.links, self.state, self._labels, first, last, self._scratch[0])
            if monitor.interruption:
                break
        return self._labels

    @property
    def unsent(self) -> float:
        """The most news that any node has yet to pass on."""
        return float(max(self.state.pending[:, way].max(initial=0) for way in (FORWARD, BACKWARD)))

    @property
    def total(self) -> float:
        """The cost that the last backward sweep took out of the network."""
        return float(self.state.settled.sum())

    def as_costs(self) -> NDArray[np.float64]:
        """Give the messages as costs."""
        return self.state.messages

    def beliefs(self) -> NDArray[np.float64]:
        """Give each node's costs plus the messages that it receives."""
        beliefs = self.state.costs.copy()
        add_messages(self.network.links.adjacency, self.state.messages, beliefs)
        return beliefs


def _chain_shares(network: LinkedNetwork) -> NDArray[np.float64]:
    """Give one over the number of monotonic chains that pass through each node."""
    first, second = network.flat.graph.edges.T
    later = np.bincount(np.minimum(first, second), minlength=network.n_nodes)
    earlier = np.bincount(np.maximum(first, second), minlength=network.n_nodes)
    return 1 / np.maximum(np.maximum(earlier, later), 1)
