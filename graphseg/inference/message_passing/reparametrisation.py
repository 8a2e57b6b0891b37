"""Where in a network the gap between a labelling and the bound of TRW-S lies."""

import numpy as np

from ...core.limits import check_memory
from ...network.costs import finite_part
from ..links import GENERAL
from ..monitor import Monitor
from ..row_reductions import least_of_rows
from ..stage import check_time
from .messages import Messages
from .reparametrisation_kernels import edge_slack
from .sweeps import BACKWARD, FORWARD
from .trws import DualAscent

# Parts of a node's usual share: what it sends while spreading, and what it then lends to each edge.
# Edges need half of the first, and a half in all would leave the node nothing.
_SENT, _LENT = 0.7, 0.45
_ROUNDS_OF_SPREADING = 20


class Slack:
    """The energy, rewritten by the messages so that most terms are least at the best labels.

    Making it raises `OutOfTime` if the monitor says to stop.

    Attributes
    ----------
    taken : (2 * n_edges, K) ndarray
        The costs that move from each edge to each of its ends.
    node_floors, edge_floors : ndarray
        The least cost of each term that results. Together they are ``bound``.
    of_labels : (n_nodes, K) ndarray
        No labelling that takes this label here is less than this far above ``bound``.
    in_doubt : (n_nodes,) ndarray of bool
        The nodes of those terms that the best labels so far do not minimise.
    """

    def __init__(self, ascent: DualAscent, monitor: Monitor) -> None:
        _spread(ascent.messages, monitor)
        check_time(monitor)
        best, state = ascent.best, ascent.messages.state
        network, beliefs = best.network, ascent.messages.beliefs()
        check_memory(state.messages.nbytes + 4 * beliefs.nbytes, "Locating the gap")
        edges = network.flat.graph.edges
        lent = finite_part(beliefs - least_of_rows(beliefs))
        lent *= _LENT * state.share[:, None]
        # Any amount may be lent. Huge ones would drown the edges' own costs, to no purpose.
        lent = np.minimum(lent, 1e4 * network.sizes.modest)
        self.costs = state.costs
        self.taken = lent[edges.ravel()]
        np.subtract(state.messages, self.taken, out=self.taken)

        self.of_labels = beliefs - np.diff(network.links.adjacency.starts)[:, None] * lent
        self.node_floors = least_of_rows(self.of_labels)[:, 0]
        self.of_labels -= self.node_floors[:, None]
        node_gaps = self.of_labels[np.arange(network.n_nodes), best.labels]
        self.edge_floors, edge_gaps = np.empty((2, network.n_edges))
        answers = self.edge_floors, edge_gaps, self.of_labels
        scratch = np.empty((4, network.n_labels))
        for batch in network.batches(network.links.form == GENERAL):
            check_time(monitor)
            edge_slack(self.costs, network.links, self.taken, best.labels, answers, *batch, scratch)

        floors = np.concatenate([self.node_floors, self.edge_floors])
        size = np.abs(floors).sum() + ascent.message_size() + lent.max(axis=1).sum()
        self.bound = float(floors.sum() - network.sizes.rounding(size))
        negligible = best.tolerance / (4 * len(floors))
        self.in_doubt = node_gaps > negligible
        self.in_doubt[edges[edge_gaps > negligible]] = True


def _spread(messages: Messages, monitor: Monitor) -> None:
    """Let nodes keep part of their beliefs. TRW-S sends all, which leaves ties on most edges."""
    state = messages.state
    messages.state = state._replace(share=_SENT * state.share)
    for direction in (FORWARD, BACKWARD) * _ROUNDS_OF_SPREADING:
        if not monitor.interruption:
            messages.sweep(direction, -1.0, monitor)
    messages.state = state
    state.pending[:] = np.inf
