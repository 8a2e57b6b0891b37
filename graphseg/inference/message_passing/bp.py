"""Loopy belief propagation: max-product for labels, and sum-product for marginals."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_number
from ...core.errors import InputError
from ...core.jit import lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..adjacency import AGREEMENT, POTTS, Adjacency, arcs_of
from ..base import TASKS, Solution
from ..incumbent import Incumbent, prepare
from ..monitor import Monitor
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..result import Status
from ..rows import Index, Row, greater, lesser, probabilities
from .factor_messages import messages_for
from .iterative import IterativeEngine
from .messages import BACKWARD, FORWARD, EdgeMessages, Messages, State

_ROUND = BACKWARD, FORWARD

# No product leaves a float's range while the costs of each node's edges add up to at most this.
_MOST_AT_A_NODE = 150.0
# A label that costs this much more than another then adds nothing to any sum.
_NEGLIGIBLE = 400.0
# The bonus of an edge that repels more strongly would cancel the sum that it is added to.
_LEAST_REWARD = -5.0
_MOST_ENTRIES = 2**24


@dataclass(frozen=True, kw_only=True, eq=False)
class BP(IterativeEngine):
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
        network = prepare(flat)
        best = Incumbent(network, self.start(flat))
        runs = [] if self.task == "mar" else [messages_for(network, damping=self.damping)]
        runs.append(sum_messages(network, self.damping))
        status = self._iterate(runs, best, monitor)
        if best.is_optimal:  # With no bound from here, that means that nothing is allowed.
            return best.solution(status)
        bound = None
        if status == "optimal" and self.task != "mar":
            best.raise_bound(best.energy)
            bound = best.whole_bound - network.scale.rounding(runs[0].size)
        return Solution(best.unpacked(), status, bound, **self._estimates(network, runs[-1]))

    def _iterate(self, runs: list[Messages], best: Incumbent, monitor: Monitor) -> Status:
        exact = best.network.tree_order is not None
        threshold = 0.0 if exact else self.tolerance
        for _ in track(range(self.max_iterations), "Belief propagation"):
            complete = True
            for run in runs:
                complete = complete and all(run.sweep(way, threshold, monitor) for way in _ROUND)
                if complete and run is runs[0]:
                    best.offer(run.decode(monitor))
            if any(run.contradictory for run in runs):
                best.raise_bound(np.inf)
                return "optimal"
            best.report(monitor)
            if complete and exact:
                return "optimal"
            if monitor.interruption or all(run.residual <= threshold for run in runs):
                return monitor.interruption or "converged"
        return "not_converged"

    def _estimates(self, network: PreparedNetwork, sums: Messages) -> dict[str, Any]:
        beliefs = sums.beliefs()
        found: dict[str, Any] = {
            "marginals": network.source.graph.unpack(probabilities(beliefs), 0)
        }
        if sums.has_total:
            found["log_partition"] = -network.constant - sums.total
        if self.edge_marginals:
            found |= sums.factor_marginals(beliefs)
        return found


class Potentials(NamedTuple):
    """Each edge's ``exp(−cost)``, in one of two ways. The other array is empty.

    Attributes
    ----------
    bonus : (n_edges, 1 or K) ndarray
        Unequal labels weigh 1, and equal ones this much more.
    tables : (n_tables, K, K) ndarray
        Edge ``e`` has ``tables[table_of[e]]``.
    """

    bonus: NDArray[np.float64]
    tables: NDArray[np.float64]
    table_of: NDArray[np.intp]


def sum_messages(prepared: PreparedNetwork, damping: float) -> Messages:
    """Give sum-product messages: probabilities if they fit, and else costs, which are slower."""
    if not (network := prepared.as_pairwise()):
        return messages_for(prepared, soft=True, damping=damping)
    fits = (
        not network.has_hard_constraints
        and network.incident_costs().max(initial=0) <= _MOST_AT_A_NODE
    )
    if fits and (found := _as_bonus(network) or _as_tables(network)):
        return _SumProduct(network, damping, *found)
    return EdgeMessages(network, soft=True, damping=damping)


class _SumProduct(EdgeMessages):
    """Sum-product messages as probabilities, which need no exponential or logarithm.

    Each is scaled to a maximum of 1, and `State.costs` holds each node's ``exp(−cost)``. The
    edges' ``weights`` leave out a ``constant`` cost.
    """

    def __init__(
        self, network: PairwiseNetwork, damping: float, weights: Potentials, constant: float
    ) -> None:
        super().__init__(network, soft=True, damping=damping)
        self._weights, self._constant, costs = weights, constant, network.flat.costs
        self.state = self.state._replace(costs=np.exp(-costs) * (costs < _NEGLIGIBLE))
        self.state.messages.fill(1)

    def _send(self, direction: int, first: int, last: int, threshold: float) -> bool:
        arrays = self.network.adjacency, self._weights, self.state
        _product_sweep(*arrays, direction, first, last, threshold, self._scratch, self._labels)
        return True

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        return self._labels

    def as_costs(self) -> NDArray[np.float64]:
        return -np.log(self.state.messages)

    def beliefs(self) -> NDArray[np.float64]:
        received = np.ones(self.state.costs.shape)
        _multiply_messages(self.network.adjacency, self.state.messages, received)
        return np.subtract(self.network.flat.costs, np.log(received, out=received), out=received)

    @property
    def total(self) -> float:
        return super().total + self._constant


def _as_bonus(network: PairwiseNetwork) -> tuple[Potentials, float] | None:
    adjacency = network.adjacency
    if adjacency.form > AGREEMENT or not network.n_edges:
        return None
    apart = adjacency.strength * adjacency.tables[0, 0, -1]
    rewards = apart[:, None] if adjacency.form == POTTS else apart[:, None] + adjacency.rewards
    if rewards.min() < _LEAST_REWARD:
        return None
    return Potentials(np.expm1(rewards), np.empty((0, 0, 0)), np.empty(0, np.intp)), float(
        apart.sum()
    )


def _as_tables(network: PairwiseNetwork) -> tuple[Potentials, float] | None:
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
    return Potentials(np.empty((0, 0)), np.exp(-strength[:, None, None] * tables), table_of), 0.0


@lean_kernel
def _product_sweep(
    adjacency: Adjacency,
    weights: Potentials,
    state: State,
    direction: int,
    first: int,
    last: int,
    threshold: float,
    scratch: NDArray[np.float64],
    labels: NDArray[np.int32],
) -> None:
    """Do as `messages.sweep` does, and give each node that it visits its likeliest label."""
    belief, own, out, backward = scratch[0], scratch[1], scratch[2], direction == BACKWARD
    for step in range(first, last):
        place = len(labels) - 1 - step if backward else step
        node = Index(state.order[Index(place)])
        if state.residuals[node, direction] <= threshold:
            continue
        scale, moved = _belief(adjacency, state, node, belief, labels), 0.0
        for arc in arcs_of(adjacency, node):
            neighbour, slot = Index(adjacency.neighbours[arc]), Index(adjacency.arcs[arc])
            if (state.rank[neighbour] < place) != backward:
                continue
            largest = _send(weights, slot, belief, state.messages, own, out)
            change = _store(state, slot ^ Index(1), out, 1 / largest)
            state.residuals[neighbour, FORWARD] += change
            state.residuals[neighbour, BACKWARD] += change
            scale, moved = scale * largest, moved + change
        state.residuals[node, direction] = state.damping * moved
        if backward:
            state.constants[node] = -math.log(scale)


@lean_inline
def _belief(
    adjacency: Adjacency, state: State, node: Any, belief: Row, labels: NDArray[np.int32]
) -> float:
    """Multiply a node's weights by its messages, scale them to a sum of 1, and give that sum."""
    total = largest = 0.0
    likeliest = 0
    for label in range(len(belief)):
        weight = state.costs[node, label]
        for arc in arcs_of(adjacency, node):
            weight *= state.messages[Index(adjacency.arcs[arc]), label]
        likeliest, largest = label if weight > largest else likeliest, greater(weight, largest)
        belief[label], total = weight, total + weight
    labels[node], inverse = likeliest, 1 / total
    for label in range(len(belief)):
        belief[label] *= inverse
    return total


@lean_inline
def _send(weights: Potentials, slot: Any, belief: Row, messages: Row, own: Row, out: Row) -> float:
    """Sum over the near end's labels, less what the far end said. Give the largest sum."""
    edge, total, largest = slot >> Index(1), 0.0, 0.0
    for a in range(len(own)):
        own[a] = weight = belief[a] / messages[slot, a]
        total += weight
    for b in range(len(out)):
        if len(weights.bonus):
            weight = total + own[b] * weights.bonus[edge, b if weights.bonus.shape[1] > 1 else 0]
        else:
            table, weight = Index(weights.table_of[edge]), 0.0
            for a in range(len(own)):
                row, column = (b, a) if slot & Index(1) else (a, b)
                weight += own[a] * weights.tables[table, Index(row), Index(column)]
        out[b], largest = weight, greater(weight, largest)
    return largest


@lean_inline
def _store(state: State, slot: Any, out: Row, scale: float) -> float:
    """Store a message. Give how far it moved: in nats, if that is little, and else more."""
    change = 0.0
    for label in range(len(out)):
        new, old = out[label] * scale, state.messages[slot, label]
        state.messages[slot, label] = new + state.damping * (old - new)
        change = greater(abs(old - new) / lesser(old, new), change)
    return change


@lean_kernel
def _multiply_messages(adjacency: Adjacency, messages: Row, products: Row) -> None:
    """Multiply each node's row by the messages that it receives."""
    for node in range(Index(len(products))):
        for arc in arcs_of(adjacency, node):
            for label in range(products.shape[1]):
                products[node, label] *= messages[Index(adjacency.arcs[arc]), label]
