"""Sequential message passing on a pairwise network, shared by TRW-S and belief propagation.

Node ``i`` has the belief ``b_i = θ_i + Σ_j m_ji``, and sends to its neighbour ``j`` the message::

    m_ij(y_j) = min over y_i of [γ_i b_i(y_i) − m_ji(y_i) + θ_ij(y_i, y_j)]

less a constant. Belief propagation has ``γ = 1``, and for marginals a soft minimum. Messages are
always finite: a label that one rules out is forbidden at its node. A sweep visits only the nodes
whose incoming messages have changed, which on an image are soon few.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.limits import check_memory
from ...network.costs import finite_part
from ..adjacency import AGREEMENT, GENERAL, POTTS, Adjacency, agreement_reward, arc_cost, arcs_of
from ..monitor import Monitor
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..rows import Index, Row, greater, least, lesser, probabilities, soft_min
from .min_convolution import min_message, soft_min_message

_FEW_LABELS = 8

# What a node may have left to do: the columns of `State.residuals`.
FORWARD, BACKWARD, DECODE = range(3)


class State(NamedTuple):
    """All that a sweep reads and changes.

    Attributes
    ----------
    messages : (2 * n_edges, K)
        Row ``adjacency.arcs[arc]`` is what the arc's own node receives along it.
    order, rank : (n_nodes,)
        The nodes in the order of a forward sweep, and each node's place in that order.
    gamma : (n_nodes,)
        The weight of a node's belief in the messages that it sends: 1 in belief propagation.
    residuals : (n_nodes, 3)
        How far a node's incoming messages have moved since it last sent forward, sent backward
        and was decoded.
    constants : (n_nodes,)
        What normalising each node's messages took out of the energy in the last backward sweep.
    soft : bool
        Whether the minimum is a soft one: sum-product, and not min-sum.
    ceiling : float
        The largest message. Hard constraints in a loop would raise them without end.
    """

    costs: NDArray[np.float64]
    messages: NDArray[np.float64]
    order: NDArray[np.int64]
    rank: NDArray[np.int64]
    gamma: NDArray[np.float64]
    residuals: NDArray[np.float64]
    constants: NDArray[np.float64]
    soft: bool
    damping: float
    ceiling: float


class Messages(ABC):
    """The messages of one run. On a forest, a backward and a forward sweep make them exact.

    A subclass takes a network, and these options.

    Parameters
    ----------
    reweighted : bool
        Divide each node's belief among the monotonic chains through it, as TRW-S does.
    soft : bool
        Pass sum-product messages, for marginals, and not min-sum ones.
    damping : float
        The share of the old message that an update keeps.

    Attributes
    ----------
    constants : (n_nodes,) ndarray
        What normalising took out of the energy at each node, in the last backward sweep.
    contradictory, has_total : bool
        Whether some node has been left with no label, and whether a backward sweep has ended.
    """

    constants: NDArray[np.float64]
    contradictory = has_total = False
    _batches: list[tuple[int, int]]

    def sweep(self, direction: int, threshold: float, monitor: Monitor) -> bool:
        """Let each node with a residual above ``threshold`` send one way. Tell whether all did."""
        for first, last in self._batches:
            if first and monitor.interruption:
                return False
            if not self._send(direction, first, last, threshold):
                self.contradictory = True
                return False
        self.has_total |= direction == BACKWARD
        return True

    @abstractmethod
    def _send(self, direction: int, first: int, last: int, threshold: float) -> bool:
        """Do steps ``first:last`` of a sweep. The answer is false if a node has no label left."""

    @abstractmethod
    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        """Give the labelling that the messages point to, after a backward sweep."""

    @abstractmethod
    def beliefs(self) -> NDArray[np.float64]:
        """Give each node's costs plus the messages that it receives."""

    @abstractmethod
    def factor_marginals(self, beliefs: NDArray[np.float64]) -> dict[str, Any]:
        """Give `Solution`'s marginals of edges and factors, from sum-product `beliefs`."""

    @property
    @abstractmethod
    def residual(self) -> float:
        """The largest change in a message that any node has yet to pass on."""

    @property
    @abstractmethod
    def size(self) -> float:
        """The sum of all messages: rounding grows with it."""

    def reduced_costs(self) -> tuple[NDArray[np.float64], float] | None:
        """Give how far each label puts any labelling above a lower bound, and that bound.

        Messages on edges give ``None``: their `Reparametrisation` tells more.
        """
        return None

    @property
    def skipped(self) -> float:
        """The most by which `total` is off because the last backward sweep skipped nodes."""
        return 0.0

    @property
    def total(self) -> float:
        """The sum of ``constants``: the bound of TRW-S, or the Bethe free energy."""
        return float(self.constants.sum())


def message_ceiling(network: PreparedNetwork) -> float:
    """Give a cap on messages that no energy reaches. Hard constraints in a cycle need one."""
    if not network.has_hard_constraints:
        return np.inf
    largest = 2 * network.scale.total + finite_part(network.flat.costs).max(axis=1).sum()
    return float(largest + (network.n_nodes * np.log(network.n_labels) + 1000))


class EdgeMessages(Messages):
    """Messages along every edge of a pairwise network, in both directions."""

    def __init__(
        self,
        network: PairwiseNetwork,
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
        # Only forbidden pairs change node costs.
        costs = network.flat.costs.copy() if network.has_hard_constraints else network.flat.costs
        self.network, self.constants = network, np.zeros(n_nodes)
        self.state = State(
            costs,
            messages=np.zeros((2 * n_edges, n_labels)),
            order=order,
            rank=np.arange(n_nodes) if loopy else np.argsort(order),
            gamma=_chain_weights(network) if reweighted and loopy else np.ones(n_nodes),
            residuals=np.full((n_nodes, 3), np.inf),
            constants=self.constants,
            soft=soft,
            damping=float(damping) if loopy else 0.0,
            ceiling=message_ceiling(network),
        )
        self._labels = np.zeros(n_nodes, np.int32)
        form = network.adjacency.form
        self._scratch = np.empty((5, n_labels))
        self._kernel = potts_sweep if form == POTTS and not soft else sweep
        self._batches = network.batches(
            network.steps(form == GENERAL or (soft and form > AGREEMENT))
        )

    def _send(self, direction: int, first: int, last: int, threshold: float) -> bool:
        adjacency = self.network.adjacency
        return self._kernel(adjacency, self.state, direction, first, last, threshold, self._scratch)

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        for first, last in self._batches:
            decode(self.network.adjacency, self.state, self._labels, first, last, self._scratch[0])
            if monitor.interruption:
                break
        return self._labels

    @property
    def residual(self) -> float:
        return float(
            max(self.state.residuals[:, way].max(initial=0) for way in (FORWARD, BACKWARD))
        )

    @property
    def size(self) -> float:
        return float(self.state.messages.sum())

    @property
    def skipped(self) -> float:
        return float(self.state.residuals[:, BACKWARD].sum())

    def factor_marginals(self, beliefs: NDArray[np.float64]) -> dict[str, Any]:
        flat = self.network.flat
        tables = flat.pairs.as_tables().tables[0]
        rest = beliefs[flat.graph.edges] - self.as_costs().reshape(-1, 2, flat.n_labels)
        joint = tables + rest[:, 0, :, None] + rest[:, 1, None, :]
        marginals = probabilities(joint.reshape(-1, flat.n_labels**2)).reshape(tables.shape)
        return {"edge_marginals": self.network.unpack_edges(marginals)}

    def as_costs(self) -> NDArray[np.float64]:
        """Give the messages as costs."""
        return self.state.messages

    def beliefs(self) -> NDArray[np.float64]:
        beliefs = self.state.costs.copy()
        add_messages(self.network.adjacency, self.state.messages, beliefs)
        return beliefs


def _chain_weights(network: PairwiseNetwork) -> NDArray[np.float64]:
    """Give one over the number of monotonic chains that pass through each node."""
    first, second = network.flat.graph.edges.T
    later = np.bincount(np.minimum(first, second), minlength=network.n_nodes)
    earlier = np.bincount(np.maximum(first, second), minlength=network.n_nodes)
    return 1 / np.maximum(np.maximum(earlier, later), 1)


@lean_kernel
def sweep(
    adjacency: Adjacency,
    state: State,
    direction: int,
    first: int,
    last: int,
    threshold: float,
    rows: Row,
) -> bool:
    """Do steps ``first:last`` of a sweep, for the nodes whose residual exceeds ``threshold``.

    There are five scratch ``rows``. The answer is false if a node has no label left.
    """
    steps = direction, first, last, threshold
    return _sweep(adjacency, state, steps, rows.shape[1], rows, rows[3:])


@lean_kernel
def potts_sweep(
    adjacency: Adjacency,
    state: State,
    direction: int,
    first: int,
    last: int,
    threshold: float,
    rows: Row,
) -> bool:
    """Do the same for the best labels under Potts. Loops over a known few labels are unrolled."""
    steps, n_labels = (direction, first, last, threshold), rows.shape[1]
    if n_labels == 2:
        return _sweep(adjacency, state, steps, np.int64(2), rows, None)
    if n_labels == 3:
        return _sweep(adjacency, state, steps, np.int64(3), rows, None)
    if n_labels == 4:
        return _sweep(adjacency, state, steps, np.int64(4), rows, None)
    return _sweep(adjacency, state, steps, n_labels, rows, None)


@lean_inline
def _sweep(
    adjacency: Adjacency,
    state: State,
    steps: tuple[int, int, int, float],
    n_labels: Any,
    rows: Row,
    spare: Row | None,
) -> bool:
    """Without ``spare`` rows, only the part for Potts is compiled."""
    (direction, first, last, threshold) = steps
    belief, own, out, backward = rows[0], rows[1], rows[2], direction == BACKWARD
    for step in range(first, last):
        place = len(state.order) - 1 - step if backward else step
        node = Index(state.order[Index(place)])
        if state.residuals[node, direction] <= threshold:
            continue
        floor = _belief(adjacency, state, node, n_labels, belief)
        if floor == np.inf:
            return False
        # Each message takes γ of the belief, and the node keeps the rest. The least cost of that
        # rest, ``kept * floor``, joins the messages' own constants in the bound.
        gamma, kept, constant, moved = state.gamma[node], 1.0, 0.0, 0.0
        for arc in arcs_of(adjacency, node):
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            if (state.rank[neighbour] < place) != backward:
                continue
            lowest = np.inf
            for label in range(n_labels):
                own[label] = cost = gamma * belief[label] - state.messages[slot, label]
                lowest = lesser(cost, lowest)
            if spare is None:  # All that a Potts edge does to its near end's costs is to cap them.
                cap = adjacency.strength[slot >> Index(1)] * adjacency.tables[0, 0, 1]
                change = _store(state, slot ^ Index(1), n_labels, own, lowest, cap)
            else:
                rise = _message(adjacency, state, np.int64(arc), own, lowest, out, spare)
                if rise == np.inf:
                    return False
                change = _store(state, slot ^ Index(1), n_labels, out, rise, state.ceiling)
                lowest += rise
            _add_residual(state, neighbour, change)
            constant, kept, moved = constant + lowest, kept - gamma, moved + change
        state.residuals[node, direction] = state.damping * moved
        if backward:
            if spare is not None and state.soft:
                floor = soft_min(belief)
            state.constants[node] = constant + kept * floor
    return True


@lean_inline
def _belief(adjacency: Adjacency, state: State, node: Any, n_labels: Any, belief: Row) -> float:
    """Add a node's messages to its costs, and give the least sum."""
    if n_labels > _FEW_LABELS:  # Long rows are added a vector at a time.
        for label in range(n_labels):
            belief[label] = state.costs[node, label]
        _add_received(adjacency, state.messages, node, belief)
        return least(belief)
    lowest = np.inf
    for pair in range((n_labels + 1) // 2):  # Short ones two labels at a time, in registers.
        a, b = Index(2 * pair), Index(min(2 * pair + 1, n_labels - 1))
        one, two = state.costs[node, a], state.costs[node, b]
        for arc in arcs_of(adjacency, node):
            slot = Index(adjacency.arcs[arc])
            one, two = one + state.messages[slot, a], two + state.messages[slot, b]
        belief[a], belief[b], lowest = one, two, lesser(lesser(one, two), lowest)
    return lowest


@lean_inline
def _add_received(adjacency: Adjacency, messages: Row, node: Any, belief: Row) -> None:
    for arc in arcs_of(adjacency, node):
        slot = Index(adjacency.arcs[arc])
        for label in range(len(belief)):
            belief[label] += messages[slot, label]


@lean_kernel
def add_messages(adjacency: Adjacency, messages: Row, beliefs: Row) -> None:
    """Add to each node's row the messages that it receives."""
    for node in range(Index(len(beliefs))):
        _add_received(adjacency, messages, node, beliefs[node])


@lean_inline
def _message(
    adjacency: Adjacency, state: State, arc: Any, own: Row, lowest: float, out: Row, spare: Row
) -> float:
    """Send ``own − lowest`` into ``out``, forbid the labels that it rules out, give its least."""
    for label in range(len(own)):
        own[label] -= lowest
    min_message(adjacency, arc, own, out, spare)
    if state.soft:
        soft_min_message(adjacency, arc, own, out, spare)
    rise = least(out)
    if state.ceiling < np.inf:
        node = adjacency.neighbours[arc]
        for label in range(len(out)):
            if out[label] == np.inf:
                if state.costs[node, label] < np.inf:
                    state.costs[node, label] = np.inf
                    _add_residual(state, Index(node), np.inf)
                out[label] = rise
    return rise


@lean_inline
def _store(state: State, slot: Any, n_labels: Any, out: Row, lowest: float, cap: float) -> float:
    """Store ``out − lowest``, up to a cap, as the message in ``slot``. Give how far it moved."""
    change = 0.0
    for label in range(n_labels):
        new = lesser(out[label] - lowest, cap)
        step = state.messages[slot, label] - new
        state.messages[slot, label] = new + state.damping * step
        change = greater(abs(step), change)
    return change


@lean_inline
def _add_residual(state: State, node: np.uint64, change: float) -> None:
    for column in range(3):
        state.residuals[node, column] += change


@lean_kernel
def decode(
    adjacency: Adjacency,
    state: State,
    labels: NDArray[np.int32],
    first: int,
    last: int,
    scores: Row,
) -> None:
    """Label nodes in order, each by the labels before it and the messages from those after."""
    for place in range(Index(first), Index(last)):
        node = Index(state.order[place])
        if state.residuals[node, DECODE] == 0:
            continue
        state.residuals[node, DECODE] = 0.0
        best = _best_label(adjacency, state, labels, node, scores)
        if best != labels[node]:
            labels[node] = best
            for arc in arcs_of(adjacency, node):
                state.residuals[adjacency.neighbours[arc], DECODE] = np.inf


@lean_inline
def _best_label(
    adjacency: Adjacency, state: State, labels: NDArray[np.int32], node: Any, scores: Row
) -> int:
    forbidden = state.ceiling * len(labels)
    for label in range(len(scores)):
        scores[label] = state.costs[node, label]
    for arc in arcs_of(adjacency, node):
        neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
        other = np.int64(labels[neighbour])
        if state.rank[neighbour] > state.rank[node]:
            for label in range(len(scores)):
                scores[label] += state.messages[slot, label]
        elif adjacency.form == POTTS:
            scores[Index(other)] -= agreement_reward(adjacency, arc, other)
        else:
            for label in range(len(scores)):
                scores[label] += lesser(arc_cost(adjacency, np.int64(arc), label, other), forbidden)
    best, lowest = 0, np.inf
    for label in range(len(scores)):
        best, lowest = label if scores[label] < lowest else best, lesser(scores[label], lowest)
    return best
