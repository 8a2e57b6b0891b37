"""The mean-field approximation: the nearest distribution in which all nodes are independent."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel, lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.progress import track
from ...network.dense import DenseKernels
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from ..adjacency import AGREEMENT, Adjacency, arc_cost, reward_row
from ..base import TASKS, Solution
from ..factor_graph import (
    Factors,
    activate_neighbours,
    label_at,
    scope_of,
    slots_of,
    table_of,
)
from ..incumbent import Incumbent, prepare
from ..monitor import Monitor, Stage
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..result import Status
from ..rows import Index, Row, least, probabilities
from .dense_meanfield import DenseMessages
from .iterative import IterativeEngine
from .trws import DualAscent


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanField(IterativeEngine):
    """Mean field: fit independent nodes to the network. It always converges, and is overconfident.

    Each update lowers the variational free energy ``E_q[E(y)] − H(q)``::

        q_i(y_i) ∝ exp(−θ_i(y_i) − Σ_j Σ over y_j of q_j(y_j) θ_ij(y_i, y_j))

    Parameters
    ----------
    max_iterations : int
        The most sweeps over the nodes.
    tolerance : float
        It has converged once no probability changes by more than this.
    edge_marginals : bool
        Whether to give the marginals of edges and other factors too: the products of their nodes'.

    Returns
    -------
    Result
        From `run`: ``labels``, ``marginals``, and a ``log_partition`` that is never above ``ln Z``.
        With a `DenseTerm`, the task ``"map"`` gives float32 marginals and no ``log_partition``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> MeanField(task="mar").run(net).marginals[1].round(2)
    array([0.72, 0.28])

    References
    ----------
    .. [1] M. Wainwright and M. Jordan, "Graphical models, exponential families, and variational
           inference", Foundations and Trends in Machine Learning 1(1–2), 2008, section 5.
    """

    name = "meanfield"
    guarantees = ("variational",)
    tasks = tuple(TASKS)
    kinds = ("edges", "factors", "dense")

    edge_marginals: bool = False

    def objection(self, flat: FlatNetwork) -> str | None:
        if len({group.kind for group in flat.others}) > 1:
            return "takes dense kernels or factor tables, but not both in one network"
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        graph, n_labels = flat.graph, flat.n_labels
        tables = graph.n_edges * n_labels if self.edge_marginals else 0
        check_memory(8 * n_labels * (4 * graph.n_nodes + tables), "The marginals")
        found = (self._dense if flat.groups_of(DenseKernels) else self._in_turn)(flat, monitor)
        if self.edge_marginals and found.marginals is not None:
            beliefs, groups = graph.pack(found.marginals), flat.groups_of(FactorTables)
            return replace(
                found,
                edge_marginals=_products(beliefs, graph.edges, (n_labels, n_labels)),
                factor_marginals=[_products(beliefs, each.scopes, each.sizes) for each in groups],
            )
        return found

    def _dense(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Update all nodes at once under dense kernels. Any edges are still taken node by node."""
        graph, status = flat.graph, cast(Status, "not_converged")
        (dense,), costs = flat.groups_of(DenseKernels), graph.pack(flat.costs)
        start = None if self.init is None else np.eye(flat.n_labels)[graph.pack(self.start(flat))]
        messages = DenseMessages(dense, costs, start)
        has_edges = any(block.any() for block in flat.pairs.blocks)
        edges = cache(lambda: PairwiseNetwork(replace(flat, others=())))

        def labels() -> NDArray[np.int32]:
            return graph.unpack(messages.labels())

        for _ in track(range(self.max_iterations), "Mean field"):
            if has_edges:
                beliefs, field = messages.beliefs.astype(float), messages.expected_costs()
                _Factorised(edges(), beliefs, field).sweep(self.tolerance, monitor)
                change = messages.adopt(beliefs)
            else:
                change = messages.update()
            if self.callback:  # The energy costs half as much as an iteration.
                monitor.report(flat.energy(labels()), labels)
            if monitor.interruption or change <= self.tolerance:
                status = monitor.interruption or "converged"
                break
        found = Solution(labels(), status, marginals=graph.unpack(messages.beliefs, 0))
        if self.task == "map":
            return found
        beliefs = messages.beliefs / messages.beliefs.sum(axis=1, keepdims=True, dtype=float)
        bound = _Factorised(edges(), beliefs, edges().flat.costs).log_partition()
        bound -= sum(kernel.expected_energy(beliefs) for kernel in dense.kernels)
        return replace(found, marginals=graph.unpack(beliefs, 0), log_partition=bound)

    def _in_turn(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Update one node after another, which is coordinate descent on the free energy."""
        network = prepare(flat)
        best = Incumbent(network, self.start(flat))
        if network.has_hard_constraints and best.energy == np.inf:
            DualAscent(best).run(Stage(monitor), max_iterations=20, tolerance=0)
            if best.bound == np.inf:
                return best.solution("optimal")
        fit = _Factorised(network, self._first_beliefs(best), network.flat.costs)
        status = self._iterate(fit, best, monitor)
        return Solution(
            best.unpacked(),
            status,
            marginals=flat.graph.unpack(fit.beliefs, 0),
            log_partition=fit.log_partition(),
        )

    def _first_beliefs(self, best: Incumbent) -> NDArray[np.float64]:
        costs = best.network.flat.costs
        # Any uncertainty at both ends of a forbidden pair would make the mean energy infinite.
        if best.energy < np.inf and (self.init is not None or best.network.has_hard_constraints):
            return (best.labels[:, None] == np.arange(costs.shape[1])).astype(np.float64)
        return probabilities(costs)

    def _iterate(self, fit: "_Factorised", best: Incumbent, monitor: Monitor) -> Status:
        for _ in track(range(self.max_iterations), "Mean field"):
            fit.sweep(self.tolerance, monitor)
            best.offer(fit.beliefs.argmax(axis=1))
            monitor.report(best.energy + best.network.constant, best.unpacked)
            if monitor.interruption or not fit.active.any():
                return monitor.interruption or "converged"
        return "not_converged"


def _products(
    beliefs: NDArray[np.float64], scopes: NDArray[np.intp], sizes: tuple[int, ...]
) -> NDArray[np.float64]:
    """Give the joint distributions of independent nodes."""
    joint = np.ones(len(scopes))
    for axis, (nodes, size) in enumerate(zip(scopes.T, sizes, strict=True)):
        joint = joint[..., None] * beliefs[nodes, :size].reshape(len(nodes), *(1,) * axis, size)
    return joint


class _Factorised:
    """A distribution for each node, as it is being fitted."""

    def __init__(
        self, network: PreparedNetwork, beliefs: NDArray[np.float64], costs: NDArray[np.float64]
    ) -> None:
        self.beliefs = beliefs
        self.active = np.ones(network.n_nodes, bool)
        self._constant = network.constant
        adjacency, factors, steps, longest = None, None, network.message_steps, network.n_labels
        if pairwise := network.as_pairwise():
            adjacency = pairwise.adjacency
            steps = pairwise.steps(every_pair=adjacency.form > AGREEMENT)
        else:
            graph = network.as_factor_graph()
            factors, longest = graph.factors, graph.table_sizes.max(initial=longest)
        self._arrays, self._batches = (costs, adjacency, factors, beliefs), network.batches(steps)
        self._scratch = np.empty((3, longest))

    def sweep(self, tolerance: float, monitor: Monitor) -> None:
        for first, last in self._batches:
            _sweep(*self._arrays, self.active, first, last, float(tolerance), self._scratch)
            if monitor.interruption:
                break

    def log_partition(self) -> float:
        parts = (_free_energy(*self._arrays, *batch, self._scratch) for batch in self._batches)
        return -self._constant - sum(parts)


@lean_kernel
def _sweep(
    costs: NDArray[np.float64],
    adjacency: Adjacency | None,
    factors: Factors | None,
    beliefs: NDArray[np.float64],
    active: NDArray[np.bool_],
    first: int,
    last: int,
    tolerance: float,
    scratch: NDArray[np.float64],
) -> None:
    """Give each active node of ``first:last`` its best distribution, given its neighbours'.

    A change above ``tolerance`` activates them. There is an ``adjacency`` or else ``factors``.
    """
    field, conflicts = scratch[0, : costs.shape[1]], scratch[1, : costs.shape[1]]
    for node in range(first, last):
        if not active[node]:
            continue
        active[node] = False
        _expected_costs(costs, adjacency, factors, beliefs, node, False, scratch)
        _to_probabilities(field, conflicts)
        change = 0.0
        for label in range(len(field)):
            change = max(change, abs(field[label] - beliefs[node, label]))
        if factors is not None and change > tolerance:
            activate_neighbours(factors, node, active)
        if adjacency is not None and change > tolerance:
            for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
                active[adjacency.neighbours[arc]] = True
        for label in range(len(field)):
            beliefs[node, label] = field[label]


@lean_kernel
def _free_energy(
    costs: NDArray[np.float64],
    adjacency: Adjacency | None,
    factors: Factors | None,
    beliefs: NDArray[np.float64],
    first: int,
    last: int,
    scratch: NDArray[np.float64],
) -> float:
    """Give the mean energy less the entropy, for these nodes and their shares of their factors."""
    field, conflicts, total = scratch[0, : costs.shape[1]], scratch[1], 0.0
    for node in range(first, last):
        _expected_costs(costs, adjacency, factors, beliefs, node, True, scratch)
        for label in range(len(field)):
            probability = beliefs[node, label]
            if probability > 0:
                if conflicts[label] > 0:
                    return np.inf
                total += probability * (
                    (field[label] + costs[node, label]) / 2 + math.log(probability)
                )
    return total


@lean_inline
def _expected_costs(
    costs: NDArray[np.float64],
    adjacency: Adjacency | None,
    factors: Factors | None,
    beliefs: NDArray[np.float64],
    node: int,
    as_edges: bool,
    scratch: NDArray[np.float64],
) -> None:
    """Find each label's mean finite cost, and its mean number of forbidden states.

    They go in the first two rows of ``scratch``. If ``as_edges``, each factor's cost is scaled so
    that, like an edge's, it counts twice over all of its nodes.
    """
    n_labels = costs.shape[1]
    field, conflicts = scratch[0, :n_labels], scratch[1, :n_labels]
    for label in range(n_labels):
        field[label] = costs[node, label]
        conflicts[label] = np.inf if costs[node, label] == np.inf else 0.0
    if adjacency is not None:
        _add_edges(adjacency, beliefs, node, field, conflicts)
    if factors is not None:
        for slot in slots_of(factors, node):
            share = 2 / len(scope_of(factors, factors.owners[slot])) if as_edges else 1.0
            _add_factor(factors, beliefs, slot, share, scratch)


@lean_inline
def _add_factor(factors: Factors, beliefs: Row, slot: int, share: float, scratch: Row) -> None:
    factor, weights, size = factors.owners[slot], scratch[2], 1
    weights[0] = 1.0
    for other in range(factors.starts[factor + 1] - 1, factors.starts[factor] - 1, -1):
        for label in range(factors.sizes[other] - 1, -1, -1):
            probability = 1.0 if other == slot else beliefs[factors.nodes[other], label]
            for index in range(size):
                weights[label * size + index] = weights[index] * probability
        size *= factors.sizes[other]
    for index, cost in enumerate(table_of(factors, factor)):
        if cost == np.inf:
            scratch[1, label_at(factors, slot, index)] += weights[index]
        else:
            scratch[0, label_at(factors, slot, index)] += share * weights[index] * cost


@lean_inline
def _add_edges(adjacency: Adjacency, beliefs: Row, node: int, field: Row, conflicts: Row) -> None:
    n_labels = len(field)
    for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
        theirs = beliefs[Index(adjacency.neighbours[Index(arc)])]
        slot = Index(adjacency.arcs[Index(arc)])
        edge = slot >> Index(1)
        table = adjacency.tables[edge if len(adjacency.tables) > 1 else Index(0)]
        strength = adjacency.strength[edge]
        apart = strength * table[0, n_labels - 1]
        if adjacency.form <= AGREEMENT and apart < np.inf:
            rewards = adjacency.rewards[reward_row(adjacency, arc)]
            for label in range(n_labels):
                field[label] += (1 - theirs[label]) * apart - theirs[label] * rewards[label]
        elif not adjacency.forbids_pairs:
            _add_mean(field, table, strength, theirs, slot & Index(1))
        else:
            for other in range(n_labels):
                for label in range(n_labels if theirs[other] > 0 else 0):
                    cost = arc_cost(adjacency, arc, label, other)
                    if cost == np.inf:
                        conflicts[label] += theirs[other]
                    else:
                        field[label] += theirs[other] * cost


@float_kernel
def _add_mean(field: Row, table: Row, strength: float, theirs: Row, turned: np.uint64) -> None:
    """Add a finite table's mean over its columns or, if ``turned``, over its rows."""
    for row in range(len(field)):
        if turned:
            weight = strength * theirs[row]
            for column in range(len(field)):
                field[column] += weight * table[row, column]
        else:
            mean = 0.0
            for column in range(len(field)):
                mean += theirs[column] * table[row, column]
            field[row] += strength * mean


@lean_inline
def _to_probabilities(field: Row, conflicts: Row) -> None:
    """Take the softmin of the labels with the fewest conflicts: the limit of ever higher costs."""
    fewest, total = least(conflicts), 0.0
    for label in range(len(field)):
        field[label] = np.inf if conflicts[label] > fewest else field[label]
    lowest = least(field)
    for label in range(len(field)):
        field[label] = math.exp(lowest - field[label])
        total += field[label]
    for label in range(len(field)):
        field[label] /= total
