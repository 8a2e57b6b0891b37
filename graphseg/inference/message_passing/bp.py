"""Loopy belief propagation: max-product for labels, and sum-product for marginals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_number
from ...core.errors import InputError
from ...core.jit import lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import chunks, each, spans
from ...core.progress import track
from ...core.simd import (
    Lanes,
    as_vectors,
    exp,
    lane_count,
    maximum,
    minimum,
    streamed,
    where_less,
)
from ...network.flat import FlatNetwork
from ..adjacency import AGREEMENT, Adjacency, arcs_of
from ..base import TASKS, Solution
from ..incumbent import Incumbent
from ..monitor import Monitor
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..result import Status
from ..rows import Index, Row
from .factor_messages import messages_for
from .iterative import MessageEngine
from .layout import Layout, layout_of
from .messages import BACKWARD, FORWARD, EdgeMessages, Messages, State, Steps, is_settled, message

# No product leaves a float's range while the costs of each node's edges add up to at most this.
_MOST_AT_A_NODE = 150.0
_MOST_AT_A_NODE_IN_FLOAT32 = 25.0
# A label that costs this much more than another then adds nothing to any sum.
_NEGLIGIBLE = 400.0
# The bonus of an edge that repels more strongly would cancel the sum that it is added to.
_LEAST_REWARD = -5.0
_MOST_ENTRIES = 2**24
_WORTH_A_THREAD = 2**18


@dataclass(frozen=True, kw_only=True, eq=False)
class BP(MessageEngine):
    """Loopy belief propagation: exact on trees, and an estimate where there are cycles.

    Until they settle, each node sends to each neighbour the message::

        m_ij(y_j) ∝ Σ over y_i of exp(−θ_i(y_i) − θ_ij(y_i, y_j)) Π_(k ≠ j) m_ki(y_i)

    These sum-product messages give the marginals, and the Bethe estimate of ``ln Z``. Max-product
    messages, with a maximum for the sum, give the labels, and are left out under ``task="mar"``.
    With factors of any order, messages pass between the nodes and the factors.

    Parameters
    ----------
    max_iterations : int
        The most rounds of a backward and a forward sweep.
    damping : float
        The share of the old message that an update keeps, from 0 to below 1. More of it helps
        messages that oscillate to converge. Trees need none, and get none.
    tolerance : float
        The messages have converged once none would change by more than this, in nats.
    edge_marginals : bool
        Whether to give the marginals of the edges and of all other factors too.
    messages : bool
        Whether to give the last messages as costs, in ``details["messages"][i, j]``.

    Returns
    -------
    Result
        From `run`: ``labels``, ``marginals`` and ``log_partition``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> BP(task="mar").run(net).marginals[1].round(2)
    array([0.71, 0.29])

    References
    ----------
    .. [1] J. Pearl, "Probabilistic Reasoning in Intelligent Systems", Morgan Kaufmann, 1988.
    .. [2] J. Yedidia, W. Freeman and Y. Weiss, "Constructing free-energy approximations and
           generalized belief propagation algorithms", IEEE Trans. Information Theory 51(7), 2005.
    """

    name = "bp"
    kinds = ("edges", "factors")
    guarantees = ("forests",)
    tasks = tuple(TASKS)

    max_iterations: int = 500
    damping: float = 0.2
    edge_marginals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self.damping, "The damping", least=0, most=1)
        if self.damping == 1:
            raise InputError("A damping of 1 never changes a message. Use a smaller one.")

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        best = self._incumbent(flat)
        network = best.network
        runs = [] if self.task == "mar" else [messages_for(network, damping=self.damping)]
        runs.append(sum_messages(network, self.damping))
        status = self._iterate(runs, best, monitor)
        if best.is_optimal:  # With no bound from here, that means that nothing is allowed.
            return best.solution(status)
        bound = None
        if status == "optimal" and self.task != "mar":
            best.raise_bound(best.energy)
            bound = best.whole_bound - network.scale.rounding(runs[0].size)
        found = self._estimates(network, runs[-1])
        details = self._details(runs[0 if self.task == "map" else -1])
        return Solution(best.unpacked(), status, bound, details=details, **found)

    def _iterate(self, runs: list[Messages], best: Incumbent, monitor: Monitor) -> Status:
        exact = best.network.tree_order is not None
        for done in track(range(1, self.max_iterations + 1), "Belief propagation"):
            limits = [(run, 0.0 if exact else max(self.tolerance, run.noise)) for run in runs]
            complete = all(run.back_and_forth(limit, monitor) for run, limit in limits)
            if any(run.contradictory for run in runs):
                best.raise_bound(np.inf)
                return "optimal"
            settled = complete and (exact or all(run.residual <= limit for run, limit in limits))
            for run in runs if settled else ():
                if run.noise > self.tolerance and done < self.max_iterations:
                    run.to_float64()
                    settled = False
            ends = settled or monitor.interruption
            if runs[0].has_total and (ends or self._decodes(done, best.network.n_nodes)):
                best.offer(runs[0].decode(monitor))
            best.report(monitor)
            if settled and exact and monitor.interruption != "time_limit":
                return "optimal"
            if settled or monitor.interruption:
                return monitor.interruption or "converged"
        return "not_converged"

    def _estimates(self, network: PreparedNetwork, sums: Messages) -> dict[str, Any]:
        found: dict[str, Any] = {"marginals": network.source.graph.unpack(sums.marginals(), 0)}
        if sums.has_total:
            found["log_partition"] = -network.constant - sums.total
        if self.edge_marginals:
            found |= sums.factor_marginals()
        return found


class Tables(NamedTuple):
    """Edge ``e`` has the ``exp(−cost)`` of ``weights[table_of[e]]``."""

    weights: NDArray[np.float64]
    table_of: NDArray[np.intp]


def sum_messages(prepared: PreparedNetwork, damping: float) -> Messages:
    """Give sum-product messages: probabilities if they fit, and else costs, which are slower."""
    if not (network := prepared.as_pairwise()):
        return messages_for(prepared, soft=True, damping=damping)
    fits = not network.has_hard_constraints and network.most_incident_cost <= _MOST_AT_A_NODE
    if fits and (bonus := _as_bonus(network)) is not None:
        return _SumProduct(network, damping, bonus, None)
    if fits and (tables := _as_tables(network)):
        return _SumProduct(network, damping, None, tables)
    return EdgeMessages(network, soft=True, damping=damping)


class _SumProduct(EdgeMessages):
    """Sum-product messages as probabilities, which need no exponential or logarithm.

    Each is scaled to a maximum of 1, and `State.costs` holds each node's ``exp(−cost)``. The edges
    have ``tables``, or else an ``(n_edges, 1 or K)`` ``bonus``: unequal labels weigh 1, and equal
    ones this much more.
    """

    def __init__(
        self, network: PairwiseNetwork, damping: float, bonus: Row | None, tables: Tables | None
    ) -> None:
        self._bonus, self._tables = bonus, tables
        super().__init__(network, soft=True, damping=damping)
        entries = self._messages.ravel(order="K")
        each(lambda part: entries[part].fill(1), spans(len(entries), _WORTH_A_THREAD))

    def _choose_layout(self, soft: bool) -> Layout:
        steps = self.network.steps(every_pair=self._bonus is None)
        return layout_of(self.network, 2 * steps, in_vectors=self._bonus is not None)

    def _fits_float32(self) -> bool:
        return bool(self.network.most_incident_cost <= _MOST_AT_A_NODE_IN_FLOAT32)

    def _allocate(self, both_ways: bool) -> None:
        super()._allocate(both_ways)
        layout, bonus, costs = self.layout, self._bonus, self.state.costs
        self._weights = None if bonus is None else layout.lanes(layout.on_edges(bonus))
        self._scales = layout.zeros(layout.n_places)
        self._scales.fill(1)
        self._found = layout.lanes(self._scales), layout.lanes(self._labels)
        weights = np.empty(costs.shape) if layout.width == 1 else costs  # Those are a copy already.
        self.state, batches = self.state._replace(costs=weights), layout.schedule.batches
        each(lambda batch: _exponentiate(costs, weights, layout.order, *batch), batches)

    def _send(self, steps: Steps) -> bool:
        rows = self.layout.scratch(steps[1], 3, self.network.n_labels)
        _product_sweep(
            self.layout.adjacency,
            self.state,
            self._waiting,
            self._weights,
            self._tables,
            steps,
            rows,
            *self._found,
        )
        return True

    @property
    def noise(self) -> float:
        return self.rounding

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        return self.layout.of_nodes(self._labels).astype(np.int32)

    def as_costs(self) -> NDArray[np.float64]:
        return -np.log(super().as_costs())

    def marginals(self) -> NDArray[np.float64]:
        marginals = self._on_each_node(_marginals)

        def normalise(part: slice) -> None:
            marginals[part] /= np.einsum("ik->i", marginals[part])[:, None]

        each(normalise, chunks(len(marginals), 2**14) if self.rounding else [])
        return marginals

    def beliefs(self) -> NDArray[np.float64]:
        with np.errstate(divide="ignore"):
            return -np.log(self.marginals())

    @property
    def total(self) -> float:
        apart = 0.0 if self._bonus is None else _apart(self.network).sum()
        return float(apart - np.log(self._scales, dtype=float).sum())


def _apart(network: PairwiseNetwork) -> Row:
    return network.adjacency.strength * network.adjacency.tables[0, 0, -1]


def _as_bonus(network: PairwiseNetwork) -> Row | None:
    adjacency = network.adjacency
    if adjacency.form > AGREEMENT or not network.n_edges:
        return None
    apart = _apart(network)[:, None]
    rewards = apart + adjacency.rewards if adjacency.rewards.any() else apart
    return np.expm1(rewards) if rewards.min() >= _LEAST_REWARD else None


def _as_tables(network: PairwiseNetwork) -> Tables | None:
    strength, tables = network.adjacency.strength, network.adjacency.tables
    if network.adjacency.rewards.any():
        return None
    if len(tables) == 1:
        strength, table_of = np.unique(strength, return_inverse=True)
        if len(strength) * tables.size > _MOST_ENTRIES:
            return None
    else:
        table_of = np.arange(len(tables))
        check_memory(2 * tables.nbytes, "A table of weights for each edge")
    return Tables(np.exp(-strength[:, None, None] * tables), table_of)


@lean_kernel
def _exponentiate(costs: Row, out: Row, order: NDArray[np.int64], first: int, last: int) -> None:
    rows, weights = as_vectors(costs), as_vectors(out)
    for step in range(first, last):
        node = Index(order[step]) * lane_count(rows)
        for label in range(rows.shape[1]):
            cost = rows[node, label]
            weights[node, label] = where_less(cost, _NEGLIGIBLE, exp(-cost), 0.0)


@lean_kernel
def _product_sweep(
    adjacency: Adjacency,
    state: State,
    residuals: Row,
    bonus: Row | None,
    tables: Tables | None,
    steps: Steps,
    scratch: Row,
    scales: Row,
    labels: Row,
) -> None:
    """Do as `messages.sweep` does, and give each node that it visits its likeliest label.

    ``scales`` gets what each node's belief and messages were divided by in a backward sweep.
    """
    state, residuals, rows = as_vectors(state), as_vectors(residuals), as_vectors(scratch)
    (direction, first, last, threshold) = steps
    belief, own, out, backward = rows[0], rows[1], rows[2], direction == BACKWARD
    ahead = -state.ahead if backward else state.ahead
    for step in range(first, last):
        group = Index(state.order[Index(first + last - 1 - step if backward else step)])
        node = group * lane_count(rows)
        if is_settled(residuals[node], direction, threshold, ahead):
            continue
        scale, as_vectors(labels)[node] = _belief(adjacency, state, group, belief, ahead)
        moved = 0.0
        for arc in arcs_of(adjacency, group):
            if state.later[arc] == backward:
                continue
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            received = message(state.messages, slot)
            for label in range(len(own)):  # Leave out what the far end said.
                own[label] = belief[label] / received[label]
            largest = _send(as_vectors(bonus), tables, slot, own, out)
            change = _store(message(state.messages, slot ^ Index(1)), out, largest, state.damping)
            residuals[neighbour, FORWARD] += change
            residuals[neighbour, BACKWARD] += change
            scale, moved = scale * largest, moved + change
        residuals[node, direction] = state.damping * moved
        if backward:
            as_vectors(scales)[node] = scale


@lean_inline
def _belief(
    adjacency: Adjacency, state: State, group: Any, belief: Row, ahead: int
) -> tuple[Lanes, Lanes]:
    """Multiply a node's weights by its messages, and normalise. Give the sum and the best label."""
    weights, n_labels = state.costs[group * lane_count(belief)], len(belief)
    for pair in range((n_labels + 1) // 2):  # Two labels at a time stay in registers.
        a, b = Index(2 * pair), Index(min(2 * pair + 1, n_labels - 1))
        one, two = streamed(weights, a, ahead), streamed(weights, b, ahead)
        for arc in arcs_of(adjacency, group):
            received = message(state.messages, Index(adjacency.arcs[arc]))
            one, two = one * streamed(received, a, ahead), two * streamed(received, b, ahead)
        belief[a], belief[b] = one, two
    total = largest = likeliest = 0.0
    for label in range(n_labels):
        weight = belief[label]
        likeliest, largest = where_less(largest, weight, label, likeliest), maximum(weight, largest)
        total += weight
    inverse = 1 / total
    for label in range(len(belief)):
        belief[label] *= inverse
    return total, likeliest


@lean_inline
def _send(bonus: Row | None, tables: Tables | None, slot: Any, own: Row, out: Row) -> Lanes:
    """Sum over the near end's labels, for each of the far end's. Give the largest sum."""
    edge, total, largest = slot >> Index(1), 0.0, 0.0
    for a in range(len(own)):
        total += own[a]
    for b in range(len(out)):
        weight = 0.0
        if bonus is not None:
            weight = total + own[b] * bonus[edge, b if bonus.shape[1] > 1 else 0]
        if tables is not None:
            table = tables.weights[Index(tables.table_of[edge])]
            for a in range(len(own)):
                row, column = (b, a) if slot & Index(1) else (a, b)
                weight += own[a] * table[Index(row), Index(column)]
        out[b], largest = weight, maximum(weight, largest)
    return largest


@lean_inline
def _store(sent: Row, out: Row, largest: Lanes, damping: float) -> Lanes:
    """Store a message. Give how far it moved: in nats, if that is little, and else more."""
    scale, change = 1 / largest, 0.0
    for label in range(len(out)):
        new, old = out[label] * scale, sent[label]
        sent[label] = new + damping * (old - new)
        change = maximum(abs(old - new) / minimum(old, new), change)
    return change


@lean_kernel
def _marginals(adjacency: Adjacency, state: State, marginals: Row, first: int, last: int) -> None:
    state, rows = as_vectors(state), as_vectors(marginals)
    for step in range(first, last):
        group = Index(state.order[step])
        _belief(adjacency, state, group, rows[group * lane_count(rows)], state.ahead)
