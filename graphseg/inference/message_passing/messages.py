"""Sequential message passing on a pairwise network, shared by TRW-S and belief propagation.

Node ``i`` has the belief ``b_i = θ_i + Σ_j m_ji``, and sends to its neighbour ``j`` the message::

    m_ij(y_j) = min over y_i of [γ_i b_i(y_i) − m_ji(y_i) + θ_ij(y_i, y_j)]

less a constant. Belief propagation has ``γ = 1``, and for marginals a soft minimum. Messages are
always finite: a label that one rules out is forbidden at its node. A sweep visits only the nodes
whose incoming messages have changed, which on an image are soon few.

A kernel's "node" is a group of its `Layout`: one node, or on a grid a SIMD vector of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ...core.jit import inline, lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...core.simd import (
    Lanes,
    as_vectors,
    lane_count,
    lane_max,
    lane_sum,
    maximum,
    minimum,
    streamed,
    take,
    where_equal,
    where_less,
)
from ...network.costs import finite_part
from ..adjacency import AGREEMENT, GENERAL, POTTS, Adjacency, arcs_of, reward_row
from ..monitor import Monitor
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..rows import Index, Row, probabilities, soft_min
from .layout import Layout, layout_of
from .min_convolution import min_message, soft_min_message, times
from .schedule import Schedule

_WORTH_A_THREAD = 2**17
_FEW_LABELS = 8
_UNROLLED = {count: tuple(range(count)) for count in (2, 3, 4)}

# Costs of edges whose largest lies between these neither vanish nor overflow in float32.
_FLOAT32_RANGE = 1e-15, 1e15

# What a node may have left to do. Its *residuals* say how far its incoming messages have moved
# since it last did each.
FORWARD, BACKWARD, DECODE = range(3)

# A direction, a batch ``first:last`` of the order, and the residual up to which a node is skipped.
Steps: TypeAlias = tuple[int, int, int, float]


class State(NamedTuple):
    """All that a sweep reads and changes.

    Attributes
    ----------
    messages : (n_edges, 2, K)
        What each end of an edge receives along it.
    order, later, ahead
        Those of the `Layout`.
    gamma : (n_groups,)
        The weight of a node's belief in the messages that it sends: 1 in belief propagation.
    constants : (n_groups,)
        What normalising each group's messages took out of the energy in the last backward sweep.
    soft : bool
        Whether the minimum is a soft one: sum-product, and not min-sum.
    ceiling : float
        The largest message. Hard constraints in a loop would raise them without end.
    """

    costs: NDArray[np.float64]
    messages: NDArray[np.float64]
    order: NDArray[np.int64]
    later: NDArray[np.bool_]
    gamma: NDArray[np.float64]
    constants: NDArray[np.float64]
    soft: bool
    damping: float
    ceiling: float
    ahead: int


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
    rounding : float
        While messages are in float32, a limit on the relative error of an update. Otherwise 0.
    constants : ndarray
        What normalising took out of the energy at each group of nodes, in the last backward sweep.
    contradictory, has_total : bool
        Whether some node has been left with no label, and whether a backward sweep has ended.
    """

    constants: NDArray[np.float64]
    contradictory = has_total = False
    rounding = 0.0
    _schedule: Schedule

    def sweep(self, direction: int, threshold: float, monitor: Monitor) -> bool:
        """Let each node with a residual above ``threshold`` send one way. Tell whether all did."""
        send = partial(self._send_batch, direction, threshold)
        complete = self._schedule.run(send, monitor, direction == BACKWARD)
        self.has_total |= complete and direction == BACKWARD
        return complete and not self.contradictory

    def back_and_forth(self, threshold: float, monitor: Monitor) -> bool:
        """Sweep backward, and then forward."""
        back, forth = (partial(self._send_batch, way, threshold) for way in (BACKWARD, FORWARD))
        complete = self._schedule.back_and_forth(back, forth, monitor)
        self.has_total |= complete
        return complete and not self.contradictory

    def _send_batch(self, direction: int, threshold: float, first: int, last: int) -> None:
        if not (self.contradictory or self._send((direction, first, last, threshold))):
            self.contradictory = True

    @abstractmethod
    def _send(self, steps: Steps) -> bool:
        """Do some steps of a sweep. The answer is false if a node has no label left."""

    @abstractmethod
    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        """Give the labelling that the messages point to, after a backward sweep."""

    @abstractmethod
    def beliefs(self) -> NDArray[np.float64]:
        """Give each node's costs plus the messages that it receives."""

    def marginals(self) -> NDArray[np.float64]:
        """Give each node's probabilities, from sum-product messages."""
        return probabilities(self.beliefs())

    @abstractmethod
    def factor_marginals(self) -> dict[str, Any]:
        """Give `Solution`'s marginals of edges and factors likewise."""

    @property
    @abstractmethod
    def residual(self) -> float:
        """The largest change in a message that any node has yet to pass on."""

    @property
    @abstractmethod
    def size(self) -> float:
        """The sum of all messages: rounding grows with it."""

    def to_float64(self) -> None:  # noqa: B027
        """Go on in full precision, if the messages began in float32."""

    def extrapolate(self, momentum: float) -> None:  # noqa: B027
        """Move the messages on by this share of their step since the last call, if that pays."""

    def reduced_costs(self) -> tuple[NDArray[np.float64], float] | None:
        """Give how far each label puts any labelling above a lower bound, and that bound.

        Messages on edges give ``None``: their `Reparametrisation` tells more.
        """
        return None

    @property
    def noise(self) -> float:
        """The change in a message that float32 cannot tell from none."""
        return 0.0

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
    """Messages along every edge of a pairwise network, in both directions.

    Vectors begin in float32, which is twice as quick. TRW-S then skips no node, and so needs only
    one message for each edge, which each sweep turns round.

    Attributes
    ----------
    costs : (n_nodes, K) ndarray
        The node costs, infinite for the labels that messages have ruled out.
    """

    def __init__(
        self,
        network: PairwiseNetwork,
        reweighted: bool = False,
        soft: bool = False,
        damping: float = 0.0,
    ) -> None:
        self.network, loopy, costs = network, network.tree_order is None, network.flat.costs
        self.layout = self._in_float64 = layout = self._choose_layout(soft)
        n_places, n_groups = layout.n_places, layout.n_places // layout.width
        check_memory(
            8 * network.n_labels * (2 * layout.n_edge_places + n_places) + 64 * n_places,
            "A message for each edge",
        )
        # Only forbidden pairs change node costs.
        self.costs = costs.copy() if network.has_hard_constraints else costs
        self.constants, self._schedule = np.zeros(n_groups), layout.schedule
        gamma = _chain_weights(layout) if reweighted and loopy else np.ones(n_groups)
        options = soft, float(damping) if loopy else 0.0, message_ceiling(network), layout.ahead
        self.state = State(
            costs, costs, layout.order, layout.later, gamma, self.constants, *options
        )
        if layout.width > 1 and self._fits_float32():
            self.layout, degree = layout.in_float32(), len(layout.later) // len(layout.order)
            self.rounding = 2.0**-24 * (16 + 4 * degree + network.n_labels)
        self._allocate(both_ways=not (reweighted and self.rounding))

    def _choose_layout(self, soft: bool) -> Layout:
        form = self.network.adjacency.form
        steps = self.network.steps(form == GENERAL or (soft and form > AGREEMENT))
        return layout_of(self.network, steps, in_vectors=not soft)

    def _fits_float32(self) -> bool:
        return _FLOAT32_RANGE[0] < self.network.scale.largest.max() < _FLOAT32_RANGE[1]

    def _allocate(self, both_ways: bool) -> None:
        layout, n_edges, n_labels = self.layout, self.layout.n_edge_places, self.network.n_labels
        self._messages = layout.zeros(n_edges, 2 if both_ways else 1, n_labels)
        self._residuals = layout.zeros(layout.n_places, 3) if both_ways else None
        self._waiting: Any = None if self._residuals is None else layout.lanes(self._residuals)
        self._labels = layout.zeros(layout.n_places)
        self._previous = np.zeros(0 if both_ways else self._messages.size, np.float32)
        if not both_ways:
            lane, _, label = self._messages.strides
            self._messages = as_strided(self._messages, (n_edges, 2, n_labels), (lane, 0, label))
        costs, messages = map(layout.lanes, (layout.costs(self.costs), self._messages))
        self.state = self.state._replace(costs=costs, messages=messages)
        self.activate_all()

    def to_float64(self) -> None:
        if self.rounding:
            rough, self.layout, self.rounding = self._messages, self._in_float64, 0.0
            self._allocate(both_ways=True)
            parts = spans(len(rough), _WORTH_A_THREAD // self.network.n_labels)
            each(lambda part: np.copyto(self._messages[part], rough[part]), parts)

    def extrapolate(self, momentum: float) -> None:
        if self._residuals is None:  # Otherwise it would wake the nodes that have settled.
            now, before = self._messages[:, 0].ravel(order="K"), self._previous
            parts = spans(len(now), _WORTH_A_THREAD)
            each(lambda part: _extrapolate(now[part], before[part], np.float32(momentum)), parts)

    def activate_all(self) -> None:
        """Let every node send again, and be decoded again."""
        if self._residuals is not None:
            np.copyto(self._residuals, np.inf, where=self.layout.occupied[:, None])

    def _send(self, steps: Steps) -> bool:
        layout, n_labels = self.layout, self.network.n_labels
        arrays = (
            layout.adjacency,
            self.state,
            self._waiting,
            steps,
            layout.scratch(steps[1], 3, n_labels),
        )
        if layout.adjacency.form == POTTS and not self.state.soft:
            return potts_sweep(*arrays, _UNROLLED.get(n_labels) if layout.width == 1 else None)
        return sweep(*arrays, np.empty((2, n_labels)) if layout.width == 1 else None)

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        layout = self.layout
        arrays = layout.adjacency, self.state, self._waiting, layout.lanes(self._labels)

        def label(first: int, last: int) -> None:
            decode(*arrays, first, last, layout.scratch(first, self.network.n_labels))

        self._schedule.run(label, monitor)
        return layout.of_nodes(self._labels).astype(np.int32)

    @property
    def residual(self) -> float:
        assert self._residuals is not None
        return float(max(self._residuals[:, way].max(initial=0) for way in (FORWARD, BACKWARD)))

    @property
    def size(self) -> float:
        return float(self._messages.sum())

    @property
    def noise(self) -> float:
        return self.rounding and self.rounding * self.network.most_incident_cost / 4

    @property
    def skipped(self) -> float:
        return 0.0 if self._residuals is None else float(self._residuals[:, BACKWARD].sum())

    @property
    def gamma(self) -> NDArray[np.float64]:
        """Each node's weight in its messages."""
        return self.layout.of_nodes(self.state.gamma.repeat(self.layout.width))

    def factor_marginals(self) -> dict[str, Any]:
        flat = self.network.flat
        tables = flat.pairs.as_tables().tables[0]
        rest = self.beliefs()[flat.graph.edges] - self.as_costs().reshape(-1, 2, flat.n_labels)
        joint = tables + rest[:, 0, :, None] + rest[:, 1, None, :]
        marginals = probabilities(joint.reshape(-1, flat.n_labels**2)).reshape(tables.shape)
        return {"edge_marginals": self.network.unpack_edges(marginals)}

    def as_costs(self) -> NDArray[np.float64]:
        """Give the ``(2 * n_edges, K)`` messages as costs: what each end of each edge receives."""
        ends = [self.layout.of_edges(self._messages[:, end]) for end in range(2)]
        return np.stack(ends, axis=1).reshape(-1, self.network.n_labels)

    def beliefs(self) -> NDArray[np.float64]:
        return self._on_each_node(_beliefs)

    def _on_each_node(self, kernel: Callable[..., None]) -> NDArray[np.float64]:
        """Let ``kernel(adjacency, state, rows, first, last)`` write a row for each node."""
        layout = self.layout
        rows = layout.zeros(layout.n_places, self.network.n_labels)
        arrays = layout.adjacency, self.state, layout.lanes(rows)
        each(lambda batch: kernel(*arrays, *batch), self._schedule.batches)
        return layout.of_nodes(rows)


def _chain_weights(layout: Layout) -> NDArray[np.float64]:
    """Give one over the number of monotonic chains that pass through each group's nodes."""
    starts = layout.adjacency.starts
    later = np.diff(np.concatenate([[0], layout.later.cumsum()])[starts])
    return 1 / np.maximum(np.maximum(np.diff(starts) - later, later), 1)


@lean_kernel
def _extrapolate(now: NDArray[Any], before: NDArray[Any], share: np.float32) -> None:
    for entry in range(len(now)):
        now[entry], before[entry] = now[entry] + share * (now[entry] - before[entry]), now[entry]


@lean_kernel
def sweep(
    adjacency: Adjacency,
    state: State,
    residuals: Row | None,
    steps: Steps,
    rows: Row,
    spare: Row | None,
) -> bool:
    """Do some steps of a sweep. The answer is false if a node has no label left.

    There are three scratch ``rows``, and two ``spare`` ones unless the nodes are vectors.
    """
    vectors = as_vectors(rows)
    return _sweep(
        adjacency, state, as_vectors(residuals), steps, len(vectors[0]), vectors, vectors[2], spare
    )


@lean_kernel
def potts_sweep(
    adjacency: Adjacency,
    state: State,
    residuals: Row | None,
    steps: Steps,
    rows: Row,
    labels: tuple[int, ...] | None,
) -> bool:
    """Do the same for the best labels under Potts. Loops over a tuple of labels are unrolled."""
    vectors = as_vectors(rows)
    n_labels = len(vectors[0]) if labels is None else len(labels)
    return _sweep(adjacency, state, as_vectors(residuals), steps, n_labels, vectors, None, None)


@lean_inline
def _sweep(
    adjacency: Adjacency,
    state: State,
    residuals: Row | None,
    steps: Steps,
    n_labels: int,
    rows: Row,
    out: Row | None,
    spare: Row | None,
) -> bool:
    """Without a row ``out``, only the part for Potts is compiled."""
    adjacency, state = as_vectors(adjacency), as_vectors(state)
    (direction, first, last, threshold) = steps
    belief, own, backward = rows[0], rows[1], direction == BACKWARD
    damping = None if residuals is None else state.damping
    ahead = -state.ahead if backward else state.ahead
    for step in range(first, last):
        group = Index(state.order[Index(first + last - 1 - step if backward else step)])
        node = group * lane_count(state.costs)
        if residuals is not None and is_settled(residuals[node], direction, threshold, ahead):
            continue
        floor = _belief(adjacency, state, group, n_labels, belief, ahead)
        if spare is not None and floor == np.inf:
            return False
        # Each message takes γ of the belief, and the node keeps the rest. The least cost of that
        # rest, ``kept * floor``, joins the messages' own constants in the bound.
        gamma, kept, constant, moved = state.gamma[group], 1.0, 0.0, 0.0
        for arc in arcs_of(adjacency, group):
            if state.later[arc] == backward:
                continue
            slot, lowest = Index(adjacency.arcs[arc]), np.inf
            received, sent = message(state.messages, slot), message(state.messages, slot ^ Index(1))
            for label in range(n_labels):
                own[label] = cost = gamma * belief[label] - received[label]
                lowest = minimum(cost, lowest)
            if out is None:  # All that a Potts edge does to its near end's costs is to cap them.
                cap = (
                    streamed(adjacency.strength, slot >> Index(1), ahead)
                    * adjacency.tables[0, 0, 1]
                )
                change = _store(sent, n_labels, own, lowest, cap, damping)
            else:
                rise = _message(adjacency, state, residuals, np.int64(arc), own, lowest, out, spare)
                if spare is not None and rise == np.inf:
                    return False
                change = _store(sent, n_labels, out, rise, state.ceiling, damping)
                lowest += rise
            _add_residual(residuals, Index(adjacency.neighbours[arc]), change)
            constant, kept, moved = constant + lowest, kept - gamma, moved + change
        if residuals is not None:
            residuals[node, direction] = state.damping * moved
        if backward:
            if spare is not None and state.soft:
                floor = soft_min(belief)
            state.constants[group] = lane_sum(constant + kept * floor)
    return True


@lean_inline
def is_settled(residuals: Row, direction: int, threshold: float, ahead: int) -> bool:
    """Tell whether a node has nothing worth sending one way."""
    for column in FORWARD, BACKWARD, DECODE:
        streamed(residuals, column, ahead)
    return bool(lane_max(residuals[direction]) <= threshold)


@inline
def message(messages: Row, slot: Any) -> Row:
    """Give what the end ``slot % 2`` of the edge ``slot // 2`` receives."""
    return messages[slot >> Index(1), slot & Index(1)]


@lean_inline
def _belief(
    adjacency: Adjacency, state: State, group: Any, n_labels: int, belief: Row, ahead: int
) -> Lanes:
    """Add a node's messages to its costs, and give the least sum."""
    costs, lowest = state.costs[group * lane_count(state.costs)], np.inf
    if n_labels > _FEW_LABELS and lane_count(belief) == 1:  # One node's long rows vectorise so.
        for label in range(n_labels):
            belief[label] = costs[label]
        for arc in arcs_of(adjacency, group):
            received = message(state.messages, Index(adjacency.arcs[arc]))
            for label in range(n_labels):
                belief[label] += received[label]
        return least(belief)
    for pair in range((n_labels + 1) // 2):  # Others go two labels at a time, in registers.
        a, b = Index(2 * pair), Index(min(2 * pair + 1, n_labels - 1))
        one, two = streamed(costs, a, ahead), streamed(costs, b, ahead)
        for arc in arcs_of(adjacency, group):
            received = message(state.messages, Index(adjacency.arcs[arc]))
            one, two = one + streamed(received, a, ahead), two + streamed(received, b, ahead)
        belief[a], belief[b], lowest = one, two, minimum(minimum(one, two), lowest)
    return lowest


@lean_inline
def least(row: Row) -> Lanes:
    """Give the smallest entry in each lane."""
    lowest = np.inf
    for label in range(len(row)):
        lowest = minimum(row[label], lowest)
    return lowest


@lean_kernel
def _beliefs(adjacency: Adjacency, state: State, beliefs: Row, first: int, last: int) -> None:
    adjacency, state, rows = as_vectors(adjacency), as_vectors(state), as_vectors(beliefs)
    for step in range(first, last):
        group = Index(state.order[step])
        _belief(adjacency, state, group, rows.shape[1], rows[group * lane_count(rows)], state.ahead)


@lean_inline
def _message(
    adjacency: Adjacency,
    state: State,
    residuals: Row | None,
    arc: Any,
    own: Row,
    lowest: Lanes,
    out: Row,
    spare: Row | None,
) -> Lanes:
    """Send ``own − lowest`` into ``out``, forbid the labels that it rules out, give its least."""
    for label in range(len(own)):
        own[label] -= lowest
    min_message(adjacency, arc, own, out, spare)
    if spare is not None and state.soft:
        soft_min_message(adjacency, arc, own, out, spare)
    rise = least(out)
    if spare is not None and state.ceiling < np.inf:
        node = adjacency.neighbours[arc]
        for label in range(len(out)):
            if out[label] == np.inf:
                if state.costs[node, label] < np.inf:
                    state.costs[node, label] = np.inf
                    _add_residual(residuals, Index(node), np.inf)
                out[label] = rise
    return rise


@lean_inline
def _store(
    sent: Row, n_labels: int, out: Row, lowest: Lanes, cap: Lanes, damping: float | None
) -> Lanes:
    """Store ``out − lowest``, up to a cap, as the message ``sent``. Give how far it moved.

    Without a ``damping``, the old message is not read.
    """
    change = 0.0
    for label in range(n_labels):
        new = minimum(out[label] - lowest, cap)
        if damping is not None:
            step = sent[label] - new
            new, change = new + damping * step, maximum(abs(step), change)
        sent[label] = new
    return change


@lean_inline
def _add_residual(residuals: Row | None, node: np.uint64, change: Lanes) -> None:
    if residuals is not None:
        for column in range(3):
            residuals[node, column] += change


@lean_kernel
def decode(
    adjacency: Adjacency,
    state: State,
    residuals: Row | None,
    labels: Row,
    first: int,
    last: int,
    scores: Row,
) -> None:
    """Label nodes in order, each by the labels before it and the messages from those after."""
    adjacency, state = as_vectors(adjacency), as_vectors(state)
    labels, scores = as_vectors(labels), as_vectors(scores)
    for step in range(Index(first), Index(last)):
        group = Index(state.order[step])
        node = group * lane_count(labels)
        if residuals is not None and lane_max(as_vectors(residuals)[node, DECODE]) == 0:
            continue
        best = _best_label(adjacency, state, labels, group, scores)
        change, labels[node] = abs(best - labels[node]), best
        if residuals is not None:
            as_vectors(residuals)[node, DECODE] = 0.0
            for arc in arcs_of(adjacency, group):
                if state.later[arc]:
                    as_vectors(residuals)[Index(adjacency.neighbours[arc]), DECODE] += change


@lean_inline
def _best_label(adjacency: Adjacency, state: State, labels: Row, group: Any, scores: Row) -> Lanes:
    for label in range(len(scores)):
        scores[label] = state.costs[group * lane_count(labels), label]
    for arc in arcs_of(adjacency, group):
        if state.later[arc]:
            received = message(state.messages, Index(adjacency.arcs[arc]))
            for label in range(len(scores)):
                scores[label] += received[label]
        else:
            other = labels[Index(adjacency.neighbours[arc])]
            _add_edge_costs(adjacency, arc, other, state.ceiling * len(labels), scores)
    return likeliest(scores)


@lean_inline
def _add_edge_costs(
    adjacency: Adjacency, arc: Any, other: Lanes, forbidden: float, scores: Row
) -> None:
    """Add what an arc costs with each label, given the ``other`` end's, up to ``forbidden``."""
    edge, tables = Index(adjacency.arcs[arc] >> 1), adjacency.tables
    strength, table = adjacency.strength[edge], tables[edge if len(tables) > 1 else Index(0)]
    if adjacency.form <= AGREEMENT:
        apart = minimum(times(strength, table[0, len(scores) - 1]), forbidden)
        rewards = adjacency.rewards[reward_row(adjacency, int(arc))]
        for label in range(len(scores)):
            scores[label] += where_equal(other, label, -rewards[label], apart)
    else:
        for label in range(len(scores)):
            row = table[:, label] if adjacency.arcs[arc] & 1 else table[label]
            scores[label] += minimum(times(strength, take(row, other)), forbidden)


@lean_inline
def likeliest(costs: Row) -> Lanes:
    """Give the first label of the least cost."""
    best, lowest = 0.0, np.inf
    for label in range(len(costs)):
        best, lowest = where_less(costs[label], lowest, label, best), minimum(costs[label], lowest)
    return best
