"""Sequential message passing on a factor graph: belief propagation, and SRMP for a bound.

At its turn, node ``i`` receives from each factor ``f`` that has a node behind it::

    m_fi(y_i) = min over the other labels of [θ_f(y_f) + Σ_(j ≠ i) n_jf(y_j)]

less a constant, and answers each with ``n_if = γ b_i − m_fi``, where ``b_i = θ_i + Σ_f m_fi``.
Belief propagation has ``γ = 1``, and for marginals a soft minimum. SRMP (Kolmogorov 2015) divides
the belief among the factors that have a node ahead, which on edges is just TRW-S.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from ...core.limits import check_memory
from ...network.costs import finite_part
from ..factor_graph import FactorGraph, Factors, Integers, slots_of, starts_of, table_of
from ..monitor import Monitor
from ..prepared import PreparedNetwork
from ..rows import Index, Row, greater, least, lesser, row_minima, soft_min
from .layout import Layout
from .messages import BACKWARD, EdgeMessages, Messages, Steps, message_ceiling


class State(NamedTuple):
    """All that a sweep reads and changes.

    Attributes
    ----------
    starts : (n_slots + 1,)
        Where each slot's messages lie in ``received`` (``m``, always finite) and ``sent`` (``n``).
    ahead : (2, n_slots)
        For each direction, whether the slot's factor has a node further on.
    changes : (2, n_nodes)
        How far each node's messages moved in the last sweep of each direction.
    """

    costs: NDArray[np.float64]
    starts: Integers
    received: Row
    sent: Row
    order: Integers
    ahead: NDArray[np.bool_]
    changes: NDArray[np.float64]
    constants: NDArray[np.float64]
    reweighted: bool
    soft: bool
    damping: float
    ceiling: float


class FactorMessages(Messages):
    """Messages between each factor and each of its nodes."""

    def __init__(
        self,
        network: FactorGraph,
        reweighted: bool = False,
        soft: bool = False,
        damping: float = 0.0,
    ) -> None:
        factors, n_nodes, loopy = network.factors, network.n_nodes, network.tree_order is None
        starts = starts_of(factors.sizes)
        check_memory(24 * int(starts[-1]), "A message for each factor")
        layout = Layout(network, network.message_steps)
        rank, self._schedule = layout.rank[factors.nodes], layout.schedule
        ends = (way.reduceat(rank, factors.starts[:-1]) for way in (np.maximum, np.minimum))
        self.network, self.constants = network, np.zeros(n_nodes)
        self._state = State(
            network.flat.costs.copy(),
            starts,
            received=np.zeros(starts[-1]),
            sent=np.zeros(starts[-1]),
            order=layout.order,
            ahead=np.array([rank != end[factors.owners] for end in ends]),
            changes=np.zeros((2, n_nodes)),
            constants=self.constants,
            reweighted=reweighted,
            soft=soft,
            damping=float(damping) if loopy else 0.0,
            ceiling=message_ceiling(network),
        )
        self._divides = reweighted and loopy
        self._longest = network.table_sizes.max(initial=0)

    def _scratch(self) -> tuple[Row, Row]:
        return np.empty(self._longest), np.empty((3, self.network.n_labels))

    def _send(self, steps: Steps) -> bool:
        batch = *steps[:3], self._divides
        return _sweep(self.network.factors, self._state, *batch, *self._scratch())

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        labels = self.beliefs().argmin(axis=1).astype(np.int32)
        if not self._state.soft:
            state = self._state._replace(sent=self._state.sent.copy())

            def label(first: int, last: int) -> None:
                _decode(self.network.factors, state, labels, first, last, *self._scratch())

            self._schedule.run(label, monitor)
        return labels

    def beliefs(self) -> NDArray[np.float64]:
        return self._state.costs + self._at_nodes(self._state.received)

    def factor_marginals(self) -> dict[str, Any]:
        starts = starts_of(self.network.table_sizes)
        check_memory(16 * int(starts[-1]), "The factors' marginals")
        tables = np.empty(starts[-1])
        _factor_marginals(self.network.factors, self._state, starts, tables)
        return self.network.unpack_marginals(self.marginals(), tables)

    def reduced_costs(self) -> tuple[NDArray[np.float64], float]:
        state, network = self._state, self.network
        excess, minima = np.empty(len(state.sent)), np.empty(network.n_factors)
        _min_marginals(network.factors, state, excess, minima, *self._scratch())
        nodes = state.costs - self._at_nodes(finite_part(state.sent))
        floors = row_minima(nodes)
        size = np.abs(floors).sum() + np.abs(minima).sum() + self.size
        bound = floors.sum() + minima.sum() - network.scale.rounding(size)
        return nodes - floors + self._at_nodes(excess), float(bound)

    @property
    def residual(self) -> float:
        return float(self._state.changes.max(initial=0))

    @property
    def size(self) -> float:
        return float(self._state.received.sum())

    def _at_nodes(self, messages: Row) -> NDArray[np.float64]:
        """Add up, for each label of each node, a value for each label of each slot."""
        shape = self._state.costs.shape
        return np.bincount(self._places, messages, math.prod(shape)).reshape(shape).astype(float)

    @cached_property
    def _places(self) -> Integers:
        factors, starts = self.network.factors, self._state.starts
        firsts = factors.nodes * self.network.n_labels - starts[:-1]
        return np.repeat(firsts, factors.sizes) + np.arange(starts[-1])


def messages_for(network: PreparedNetwork, **options: Any) -> Messages:
    """Give the messages that suit a network's form, with the options of `Messages`."""
    if pairwise := network.as_pairwise():
        return EdgeMessages(pairwise, **options)
    return FactorMessages(network.as_factor_graph(), **options)


@lean_kernel
def _sweep(
    factors: Factors,
    state: State,
    direction: int,
    first: int,
    last: int,
    divides: bool,
    joint: Row,
    rows: Row,
) -> bool:
    """Do steps ``first:last`` of a sweep. ``joint`` and ``rows`` are scratch space."""
    ahead, behind, belief = state.ahead[direction], state.ahead[1 - direction], rows[2]
    for step in range(first, last):
        node = state.order[first + last - 1 - step if direction == BACKWARD else step]
        slots, n_ahead, constant = slots_of(factors, node), 0, 0.0
        state.changes[direction, node] = 0.0
        for slot in slots:
            n_ahead += ahead[slot]
            if behind[slot]:
                lowest = _receive(factors, state, slot, direction, joint, rows)
                constant += 0.0 if ahead[slot] else lowest
        for label in range(len(belief)):
            belief[label] = state.costs[node, label]
        for slot in slots:
            for label in range(factors.sizes[slot]):
                belief[label] += state.received[state.starts[slot] + label]
        if least(belief) == np.inf:
            return False
        floor = soft_min(belief) if state.soft else least(belief)
        gamma = 1 / max(n_ahead, len(slots) - n_ahead, 1) if divides else 1.0
        for slot in slots:
            share, start = gamma if ahead[slot] or not state.reweighted else 0.0, state.starts[slot]
            for label in range(factors.sizes[slot]):
                sent = share * (belief[label] - floor) - state.received[start + label]
                state.sent[start + label] = sent if belief[label] < np.inf else np.inf
        if direction == BACKWARD:
            state.constants[node] = constant + floor
    return True


@lean_inline
def _receive(
    factors: Factors, state: State, slot: Int, direction: int, joint: Row, rows: Row
) -> float:
    """Update a factor's message, forbid the labels that it rules out, and give its constant."""
    node, start, out = factors.nodes[slot], state.starts[slot], rows[0, : factors.sizes[slot]]
    _marginalise(
        factors, slot, joint[: _add_sent(factors, state, slot, False, joint)], state.soft, rows
    )
    for label in range(len(out)):
        if out[label] == np.inf or state.costs[node, label] == np.inf:
            if state.costs[node, label] < np.inf:
                state.changes[direction, node] = np.inf
            out[label] = state.costs[node, label] = np.inf
    lowest = least(out)
    for label in range(len(out)):
        new = lesser(out[label] - lowest, state.ceiling) if out[label] < np.inf else 0.0
        step: Any = state.received[start + label] - new if out[label] < np.inf else 0.0
        state.received[start + label] = new + state.damping * step
        state.changes[direction, node] = greater(abs(step), state.changes[direction, node])
    return lowest


@lean_kernel
def _add_sent(factors: Factors, state: State, slot: Int, own_too: bool, joint: Row) -> int:
    """Put in ``joint`` a slot's table plus what the nodes have sent to it. Give its length."""
    factor = factors.owners[slot]
    table = table_of(factors, factor)
    for number in range(len(table)):
        joint[number] = table[number]
    for other in range(factors.starts[factor], factors.starts[factor + 1]):
        sent, stride = state.sent[state.starts[other] :], Index(factors.strides[other])
        index = Index(0 if own_too or other != slot else len(table))
        while index < len(table):
            for label in range(factors.sizes[other]):
                for place in range(index, index + stride):
                    joint[place] += sent[label]
                index += stride
    return len(table)


@lean_kernel
def _marginalise(factors: Factors, slot: Int, joint: Row, soft: bool, rows: Row) -> None:
    """Put in ``rows[0]`` the minimum, or the soft minimum, at each of a slot's labels."""
    size, stride, out, sums = factors.sizes[slot], Index(factors.strides[slot]), rows[0], rows[1]
    for label in range(size):
        out[label], sums[label] = np.inf, 0.0
    for summing in range(1 + soft):
        index = Index(0)
        while index < len(joint):
            for label in range(size):
                for place in range(index, index + stride):
                    if not summing:
                        out[label] = lesser(joint[place], out[label])
                    elif joint[place] < np.inf:
                        sums[label] += math.exp(out[label] - joint[place])
                index += stride
    for label in range(size if soft else 0):
        out[label] -= math.log(greater(sums[label], 1.0))


@lean_kernel
def _decode(
    factors: Factors,
    state: State,
    labels: NDArray[np.int32],
    first: int,
    last: int,
    joint: Row,
    rows: Row,
) -> None:
    """Label nodes in order, each by the labels before it and the messages from those after.

    A node that has its label sends nothing else, so ``state.sent`` must be a copy.
    """
    scores, forbidden = rows[2], state.ceiling * len(labels)
    for node in state.order[first:last]:
        for label in range(len(scores)):
            scores[label] = state.costs[node, label]
        for slot in slots_of(factors, node):
            _marginalise(
                factors, slot, joint[: _add_sent(factors, state, slot, False, joint)], False, rows
            )
            for label in range(factors.sizes[slot]):
                scores[label] += lesser(rows[0, label], forbidden)
        for label in range(len(scores)):
            labels[node] = label if scores[label] < scores[labels[node]] else int(labels[node])
        for slot in slots_of(factors, node):
            for label in range(factors.sizes[slot]):
                state.sent[state.starts[slot] + label] = 0.0 if label == labels[node] else np.inf


@lean_kernel
def _factor_marginals(factors: Factors, state: State, starts: Integers, tables: Row) -> None:
    for factor in range(len(factors.offsets)):
        joint = tables[starts[factor] : starts[factor + 1]]
        _add_sent(factors, state, factors.starts[factor], True, joint)
        total = soft_min(joint)
        for index in range(len(joint)):
            joint[index] = math.exp(total - joint[index]) if total < np.inf else 1 / len(joint)


@lean_kernel
def _min_marginals(
    factors: Factors, state: State, excess: Row, minima: Row, joint: Row, rows: Row
) -> None:
    """Find each reparametrised table's minimum, and how far above it each slot's labels are."""
    for factor in range(len(minima)):
        table = joint[: _add_sent(factors, state, factors.starts[factor], True, joint)]
        minima[factor] = least(table)
        for slot in range(factors.starts[factor], factors.starts[factor + 1]):
            _marginalise(factors, slot, table, False, rows)
            for label in range(factors.sizes[slot]):
                excess[state.starts[slot] + label] = rows[0, label] - minima[factor]
