"""The mean-field approximation: the nearest distribution in which all nodes are independent."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ...core.jit import float_kernel, lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import chunks, each
from ...core.progress import track
from ...core.simd import (
    Lanes,
    as_vectors,
    exp,
    lane_count,
    lane_max,
    lane_sum,
    log,
    maximum,
    streamed,
    where_less,
)
from ...network.dense import DenseKernels
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from ..adjacency import AGREEMENT, POTTS, Adjacency, arc_cost, arcs_of, reward_row
from ..base import TASKS, Solution
from ..factor_graph import Factors, label_at, scope_of, slots_of, table_of
from ..incumbent import Incumbent
from ..monitor import Monitor, Stage
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from ..result import Status
from ..rows import Index, Row
from .dense_meanfield import DenseMessages
from .iterative import IterativeEngine
from .layout import Layout, layout_of
from .messages import least, likeliest
from .min_convolution import times
from .trws import DualAscent

# Under stronger edges, float32 would blur the differences between a node's own costs.
_MOST_IN_FLOAT32 = 1000.0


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
        edges = cache(lambda: _Factorised(PairwiseNetwork(replace(flat, others=()))))

        def labels() -> NDArray[np.int32]:
            return graph.unpack(messages.labels())

        for done in track(range(1, self.max_iterations + 1), "Mean field"):
            if has_edges:
                edges().start(messages.beliefs.astype(float), messages.expected_costs())
                edges().sweep(self.tolerance, monitor)
                change = messages.adopt(edges().beliefs())
            else:
                change = messages.update(is_last=done == self.max_iterations)
            if self.callback:  # The energy costs half as much as an iteration.
                monitor.report(flat.energy(labels()), labels)
            if monitor.interruption or change <= self.tolerance:
                status = monitor.interruption or "converged"
                break
        found = Solution(labels(), status, marginals=graph.unpack(messages.beliefs, 0))
        if self.task == "map":
            return found
        beliefs = messages.beliefs / messages.beliefs.sum(axis=1, keepdims=True, dtype=float)
        edges().start(beliefs)
        bound = edges().log_partition()
        bound -= sum(kernel.expected_energy(beliefs) for kernel in dense.kernels)
        return replace(found, marginals=graph.unpack(beliefs, 0), log_partition=bound)

    def _in_turn(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        """Update one node after another, which is coordinate descent on the free energy."""
        best = self._incumbent(flat)
        network = best.network
        if network.has_hard_constraints and best.energy == np.inf:
            DualAscent(best).run(Stage(monitor), max_iterations=20, tolerance=0)
            if best.bound == np.inf:
                return best.solution("optimal")
        fit = _Factorised(network, quick=True)
        fit.start(self._first_beliefs(best))
        status = self._iterate(fit, best, monitor)
        fit.to_float64()
        return Solution(
            best.unpacked(),
            status,
            marginals=flat.graph.unpack(fit.beliefs(), 0),
            log_partition=fit.log_partition(),
        )

    def _first_beliefs(self, best: Incumbent) -> NDArray[np.float64] | None:
        # Any uncertainty at both ends of a forbidden pair would make the mean energy infinite.
        if best.energy < np.inf and (self.init is not None or best.network.has_hard_constraints):
            return (best.labels[:, None] == np.arange(best.network.n_labels)).astype(np.float64)
        return None

    def _iterate(self, fit: "_Factorised", best: Incumbent, monitor: Monitor) -> Status:
        for done in track(range(1, self.max_iterations + 1), "Mean field"):
            settled = fit.sweep(self.tolerance, monitor)
            if settled or monitor.interruption or self._decodes(done, best.network.n_nodes):
                best.offer(fit.labels())
            monitor.report(best.energy + best.network.constant, best.unpacked)
            if settled or monitor.interruption:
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


class Fit(NamedTuple):
    """What a sweep reads and changes, by the places of a `Layout`.

    Attributes
    ----------
    costs, beliefs : (n_nodes, K) ndarray
        Each node's own costs, and its distribution.
    residuals : (n_nodes,) ndarray
        The most that a neighbour's probability has changed in one step since the node's own turn.
    labels : (n_nodes,) ndarray
        Its likeliest label.
    """

    order: NDArray[np.int64]
    ahead: int
    costs: Row
    beliefs: Row
    residuals: Row
    labels: Row


class _Factorised:
    """A distribution for each node, as it is being fitted.

    If ``quick``, vectors are in float32 until no change exceeds its rounding noise.
    """

    def __init__(self, network: PreparedNetwork, quick: bool = False) -> None:
        self._network, self._longest, self._noise = network, network.n_labels, 0.0
        if pairwise := network.as_pairwise():
            steps = pairwise.steps(every_pair=pairwise.adjacency.form > AGREEMENT)
            self._layout, self._factors = layout_of(pairwise, steps), None
            if quick and self._layout.width > 1 and pairwise.most_incident_cost <= _MOST_IN_FLOAT32:
                self._noise = 2.0**-22 * (4 + pairwise.most_incident_cost)
        else:
            graph = network.as_factor_graph()
            self._layout, self._factors = Layout(graph, graph.message_steps), graph.factors
            self._longest = graph.table_sizes.max(initial=network.n_labels)
        self._in_float64 = self._layout
        if self._noise:
            self._layout = self._layout.in_float32()

    def start(self, beliefs: Row | None, costs: Row | None = None) -> None:
        """Begin from these beliefs, or else from the costs alone. ``costs`` replace the nodes'."""
        layout, shape = self._layout, (self._layout.n_places, self._network.n_labels)
        self._allocate(layout.zeros(*shape) if beliefs is None else layout.on_nodes(beliefs), costs)
        if beliefs is None:
            each(lambda batch: _start(self._fit, *batch), layout.schedule.batches)

    def _allocate(self, beliefs: Row, costs: Row | None = None) -> None:
        layout, self._beliefs = self._layout, beliefs
        costs = layout.costs(self._network.flat.costs if costs is None else costs)
        self._labels, residuals = layout.zeros(layout.n_places), layout.zeros(layout.n_places)
        residuals.fill(np.inf)
        arrays = map(layout.lanes, (costs, beliefs, residuals, self._labels))
        self._fit = Fit(layout.order, layout.ahead, *arrays)
        adjacency = None if self._factors else layout.adjacency
        self._arrays: tuple[Fit, Any, Any] = self._fit, adjacency, self._factors

    def to_float64(self) -> None:
        """Go on in full precision, from beliefs that sum to 1 in it."""
        if not self._noise:
            return
        rough, labels, self._layout, self._noise = (
            self._beliefs,
            self._labels,
            self._in_float64,
            0.0,
        )
        self._allocate(self._layout.zeros(*rough.shape))
        self._labels[:] = labels

        def normalise(part: slice) -> None:
            totals = rough[part].sum(axis=1, dtype=float, keepdims=True)
            np.divide(rough[part], totals.clip(min=0.5), out=self._beliefs[part])

        each(normalise, chunks(len(rough), 2**14))

    def sweep(self, tolerance: float, monitor: Monitor) -> bool:
        """Update each node whose neighbours have changed. Tell whether all have settled."""
        threshold, changes = max(float(tolerance), self._noise), [0.0]

        def update(first: int, last: int) -> None:
            changes.append(_sweep(*self._arrays, first, last, *self._scratch(first), threshold))

        settled = self._layout.schedule.run(update, monitor) and max(changes) <= threshold
        if settled and threshold > tolerance:
            self.to_float64()
        return settled and threshold == tolerance

    def beliefs(self) -> NDArray[np.float64]:
        return self._layout.of_nodes(self._beliefs)

    def labels(self) -> NDArray[np.int32]:
        return self._layout.of_nodes(self._labels).astype(np.int32)

    def log_partition(self) -> float:
        def of_batch(batch: tuple[int, int]) -> float:
            return _free_energy(*self._arrays, batch[0], batch[1], *self._scratch(batch[0]))

        parts = each(of_batch, self._layout.schedule.batches)
        return -self._network.constant - sum(parts)

    def _scratch(self, first: int) -> tuple[Any, Any]:
        """Give a batch a row for its mean costs, and two for conflicts, which vectors lack."""
        layout = self._layout
        spare = np.empty((2, self._longest)) if layout.width == 1 else None
        return layout.scratch(first, self._network.n_labels), spare


@lean_kernel
def _start(fit: Fit, first: int, last: int) -> None:
    """Give each node the distribution of its own costs."""
    fit = as_vectors(fit)
    for step in range(first, last):
        node = Index(fit.order[step]) * lane_count(fit.costs)
        _softmin(fit.costs[node], fit.beliefs[node], fit.beliefs[node])


@lean_kernel
def _sweep(
    fit: Fit,
    adjacency: Adjacency | None,
    factors: Factors | None,
    first: int,
    last: int,
    scratch: Row,
    spare: Row | None,
    tolerance: float,
) -> float:
    """Give each node of a batch its best distribution, if its residual exceeds ``tolerance``.

    There is an ``adjacency`` or else ``factors``. The answer is the largest change.
    """
    fit, field, largest = as_vectors(fit), as_vectors(scratch), 0.0
    for step in range(Index(first), Index(last)):
        group = Index(fit.order[step])
        node = group * lane_count(field)
        if lane_max(fit.residuals[node]) <= tolerance:
            continue
        _expected_costs(fit, as_vectors(adjacency), factors, group, False, field, spare)
        if spare is not None:  # Only the fewest conflicts count: the limit of ever higher costs.
            fewest = least(spare[0, : len(field)])
            for label in range(len(field)):
                field[label] = np.inf if spare[0, label] > fewest else field[label]
        fit.labels[node] = likeliest(field)
        change = _softmin(field, field, fit.beliefs[node])
        if adjacency is not None:
            for arc in arcs_of(adjacency, group):
                neighbour = Index(adjacency.neighbours[arc])
                fit.residuals[neighbour] = maximum(change, fit.residuals[neighbour])
        if factors is not None:
            for slot in slots_of(factors, node):
                for other in scope_of(factors, factors.owners[slot]):
                    fit.residuals[other] = maximum(change, fit.residuals[other])
        fit.residuals[node], largest = 0.0, maximum(change, largest)
    return float(lane_max(largest))


@lean_inline
def _softmin(costs: Row, weights: Row, beliefs: Row) -> Lanes:
    """Turn costs into ``beliefs``, by way of ``weights``. Give the largest change."""
    lowest, total, change = least(costs), 0.0, 0.0
    for label in range(len(costs)):
        weights[label] = weight = exp(lowest - costs[label])
        total += weight
    scale = 1 / total
    for label in range(len(costs)):
        probability = weights[label] * scale
        change = maximum(abs(probability - beliefs[label]), change)
        beliefs[label] = probability
    return change


@lean_kernel
def _free_energy(
    fit: Fit,
    adjacency: Adjacency | None,
    factors: Factors | None,
    first: int,
    last: int,
    scratch: Row,
    spare: Row | None,
) -> float:
    """Give the mean energy less the entropy, for these nodes and their shares of their factors."""
    fit, field, total = as_vectors(fit), as_vectors(scratch), 0.0
    for step in range(Index(first), Index(last)):
        group = Index(fit.order[step])
        node = group * lane_count(field)
        _expected_costs(fit, as_vectors(adjacency), factors, group, True, field, spare)
        for label in range(len(field)):
            probability = fit.beliefs[node, label]
            if spare is not None and probability > 0 and spare[0, label] > 0:
                return np.inf
            cost = (field[label] + fit.costs[node, label]) / 2 + log(maximum(probability, 1e-300))
            total += where_less(0.0, probability, probability * cost, 0.0)
    return float(lane_sum(total))


@lean_inline
def _expected_costs(
    fit: Fit,
    adjacency: Adjacency | None,
    factors: Factors | None,
    group: Any,
    as_edges: bool,
    field: Row,
    spare: Row | None,
) -> None:
    """Find each label's mean finite cost, and in ``spare[0]`` its mean number of conflicts.

    If ``as_edges``, each factor's cost is scaled so that, like an edge's, it counts twice over all
    of its nodes.
    """
    costs = fit.costs[group * lane_count(field)]
    for label in range(len(field)):
        streamed(fit.beliefs[group * lane_count(field)], label, fit.ahead)
        field[label] = streamed(costs, label, fit.ahead)
        if spare is not None:
            spare[0, label] = np.inf if costs[label] == np.inf else 0.0
    if adjacency is not None:
        for arc in arcs_of(adjacency, group):
            _add_edge(adjacency, fit.beliefs[Index(adjacency.neighbours[arc])], arc, field, spare)
    if factors is not None:
        for slot in slots_of(factors, group):
            share = 2 / len(scope_of(factors, factors.owners[slot])) if as_edges else 1.0
            _add_factor(factors, fit.beliefs, slot, share, field, spare)


@lean_inline
def _add_factor(
    factors: Factors, beliefs: Row, slot: int, share: float, field: Row, spare: Any
) -> None:
    factor, weights, size = factors.owners[slot], spare[1], 1
    weights[0] = 1.0
    for other in range(factors.starts[factor + 1] - 1, factors.starts[factor] - 1, -1):
        for label in range(factors.sizes[other] - 1, -1, -1):
            probability = 1.0 if other == slot else beliefs[factors.nodes[other], label]
            for index in range(size):
                weights[label * size + index] = weights[index] * probability
        size *= factors.sizes[other]
    for index, cost in enumerate(table_of(factors, factor)):
        if cost == np.inf:
            spare[0, label_at(factors, slot, index)] += weights[index]
        else:
            field[label_at(factors, slot, index)] += share * weights[index] * cost


@lean_inline
def _add_edge(adjacency: Adjacency, theirs: Row, arc: Any, field: Row, spare: Row | None) -> None:
    slot, tables, n_labels = Index(adjacency.arcs[arc]), adjacency.tables, len(field)
    edge = slot >> Index(1)
    table, strength = tables[edge if len(tables) > 1 else Index(0)], adjacency.strength[edge]
    apart, agrees = times(strength, table[0, n_labels - 1]), adjacency.form <= AGREEMENT
    if spare is not None and adjacency.forbids_pairs and not (agrees and apart < np.inf):
        for other in range(n_labels):
            for label in range(n_labels if theirs[other] > 0 else 0):
                cost = arc_cost(adjacency, np.int64(arc), label, other)
                if cost == np.inf:
                    spare[0, label] += theirs[other]
                else:
                    field[label] += theirs[other] * cost
    elif adjacency.form == POTTS:
        for label in range(n_labels):
            field[label] += (1 - theirs[label]) * apart
    elif agrees:
        rewards = adjacency.rewards[reward_row(adjacency, int(arc))]
        for label in range(n_labels):
            field[label] += (1 - theirs[label]) * apart - theirs[label] * rewards[label]
    else:
        _add_mean(field, table, strength, theirs, slot & Index(1))


@float_kernel
def _add_mean(field: Row, table: Row, strength: Lanes, theirs: Row, turned: np.uint64) -> None:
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
