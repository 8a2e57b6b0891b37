"""The reparametrisation that TRW-S has found, which shows where the duality gap lies."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_kernel
from ...core.limits import check_memory
from ...network.costs import finite_part
from ..adjacency import GENERAL, Adjacency, arc_cost
from ..monitor import Monitor, check_time
from ..rows import least, lower_to_zero, row_minima
from .messages import BACKWARD, FORWARD, EdgeMessages
from .min_convolution import min_message
from .trws import DualAscent

# Fractions of a node's γ: what it sends while spreading, and what it then returns to each edge.
# Edges need half of the first, and a half in all would leave the node nothing.
_SENT, _RETURNED = 0.7, 0.45
_ROUNDS_OF_SPREADING = 20


class Reparametrisation:
    """The energy with costs shifted by the messages, so that the best labels minimise most terms.

    Making it raises `OutOfTime` if the monitor says to stop.

    Attributes
    ----------
    shifts : (2 * n_edges, K) ndarray
        The costs that move from each edge to each of its ends.
    node_minima, edge_minima : ndarray
        The least cost of each term that results. Together they are ``bound``.
    reduced_costs : (n_nodes, K) ndarray
        No labelling that takes this label here is less than this far above ``bound``.
    inconsistent : (n_nodes,) ndarray of bool
        The nodes of those terms that the best labels so far do not minimise.
    """

    def __init__(self, ascent: DualAscent, monitor: Monitor) -> None:
        messages = cast(EdgeMessages, ascent.messages)
        _spread(messages, monitor)
        check_time(monitor)
        best, network = ascent.best, messages.network
        rows = 4 * (network.n_edges + network.n_nodes)
        check_memory(8 * rows * network.n_labels, "Locating the gap")
        edges, beliefs = network.flat.graph.edges, messages.beliefs()
        returned = finite_part(beliefs - row_minima(beliefs))
        returned *= _RETURNED * messages.gamma[:, None]
        # Any amount may be returned. Huge ones would drown the edges' own costs, to no purpose.
        returned = np.minimum(returned, 1e4 * network.scale.small)
        self.costs, self.shifts = messages.costs, messages.as_costs()
        self.shifts -= returned[edges.ravel()]

        self.reduced_costs = beliefs - np.diff(network.adjacency.starts)[:, None] * returned
        self.node_minima = row_minima(self.reduced_costs)[:, 0]
        self.reduced_costs -= self.node_minima[:, None]
        node_gaps = self.reduced_costs[np.arange(network.n_nodes), best.labels]
        self.edge_minima, edge_gaps = np.empty((2, network.n_edges))
        answers = self.edge_minima, edge_gaps, self.reduced_costs
        scratch = np.empty((4, network.n_labels))
        for batch in network.batches(network.steps(network.adjacency.form == GENERAL)):
            check_time(monitor)
            _edge_minima(
                self.costs, network.adjacency, self.shifts, best.labels, answers, *batch, scratch
            )

        minima = np.concatenate([self.node_minima, self.edge_minima])
        size = np.abs(minima).sum() + ascent.message_size() + returned.max(axis=1).sum()
        self.bound = float(minima.sum() - network.scale.rounding(size))
        negligible = best.tolerance / (4 * len(minima))
        self.inconsistent = node_gaps > negligible
        self.inconsistent[edges[edge_gaps > negligible]] = True


def _spread(messages: EdgeMessages, monitor: Monitor) -> None:
    """Let nodes keep part of their beliefs. TRW-S sends all, which leaves ties on most edges."""
    messages.to_float64()
    state = messages.state
    messages.state = state._replace(gamma=_SENT * state.gamma)
    for direction in (FORWARD, BACKWARD) * _ROUNDS_OF_SPREADING:
        if not monitor.interruption:
            messages.sweep(direction, -1.0, monitor)
    messages.state = state
    messages.activate_all()


@lean_kernel
def _edge_minima(
    costs: NDArray[np.float64],
    adjacency: Adjacency,
    shifts: NDArray[np.float64],
    labels: NDArray[np.int32],
    answers: tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]],
    first: int,
    last: int,
    scratch: NDArray[np.float64],
) -> None:
    """Look at the arcs from nodes ``first:last``, less what ``shifts`` gives to each end.

    ``answers`` gets each edge's least cost; by how much ``labels`` exceed it; and, added to each
    label of each node, by how much its edges then must. ``scratch`` is four spare rows.
    """
    (minima, gaps, reduced) = answers
    own, out, spare = scratch[0], scratch[1], scratch[2:]
    for node in range(first, last):
        for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
            neighbour, slot = adjacency.neighbours[arc], adjacency.arcs[arc]
            for label in range(len(own)):
                own[label] = -shifts[slot, label] if costs[node, label] < np.inf else np.inf
            floor = lower_to_zero(own)
            min_message(adjacency, arc, own, out, spare)
            for label in range(len(out)):
                allowed = costs[neighbour, label] < np.inf
                out[label] = out[label] - shifts[slot ^ 1, label] if allowed else np.inf
            lowest = least(out)
            for label in range(len(out)):
                reduced[neighbour, label] += out[label] - lowest
            a, b = labels[node], labels[neighbour]
            paid = arc_cost(adjacency, arc, a, b) - shifts[slot, a] - shifts[slot ^ 1, b]
            minima[slot >> 1], gaps[slot >> 1] = floor + lowest, paid - floor - lowest
