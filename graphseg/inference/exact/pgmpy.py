"""pgmpy's own variable elimination as an engine: a second opinion on small networks."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.cache import cached
from ...core.checks import check_count
from ...core.errors import UnsupportedNetworkError
from ...network.exchange.factors import Factor, FactorList, merged
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from ..base import TASKS, BaseEngine, Solution
from ..factor_graph import FactorGraph
from ..monitor import Monitor, OutOfTime, check_time
from .variable_elimination import Elimination

# pgmpy holds each clique's table whole, in several copies.
_MAX_ENTRIES = 2**24
# Its map_query holds the joint table of all the variables that it is asked about.
_MAX_JOINT = 2**16
# A product of scaled factors that is above exp(−this) has lost nothing to underflow.
_MAX_COST = 600.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Pgmpy(BaseEngine):
    """pgmpy's ``VariableElimination``, on ``P(y) ∝ Π_f exp(−θ_f(y))``. It is exact, and slow.

    Marginals and ``ln Z`` come from ``query``. The best labelling comes from ``map_query`` or,
    past 65,536 labellings, from max-product elimination with pgmpy's operations on factors.

    pgmpy counts equal factors once, lets products underflow, and may ignore evidence. So it gets
    one factor for each scope, with a maximum of 1 and the evidence applied; and an answer that may
    have underflowed is refused.

    Parameters
    ----------
    max_nodes : int
        Refuse a larger network. The time for all marginals grows with the square of this.
    edge_marginals : bool
        Whether to give the marginals of the edges and of all other factors too.

    Returns
    -------
    Result
        From `run`: what the task asks for, with the status ``"optimal"``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> gs.infer(net, "pgmpy", task="mar").marginals[1].round(2)
    array([0.71, 0.29])

    References
    ----------
    .. [1] A. Ankan and J. Textor, "pgmpy: a Python toolkit for Bayesian networks", JMLR 25, 2024.
    """

    name = "pgmpy"
    tasks = tuple(TASKS)
    kinds = ("edges", "factors")
    guarantees = ("exact",)

    max_nodes: int = 256
    edge_marginals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_nodes, "max_nodes")

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.graph.n_nodes > self.max_nodes:
            return f"takes at most max_nodes={self.max_nodes} nodes, not {flat.graph.n_nodes:,}"
        if self._elimination(flat) is None:
            return "would not finish: this network's tree width is too large"
        return None

    def _elimination(self, flat: FlatNetwork) -> Elimination | None:
        return cached(flat, self, lambda: Elimination.of(FactorGraph(flat), _MAX_ENTRIES))

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        elimination, graph = self._elimination(flat), flat.graph
        assert elimination is not None
        model = _ScaledModel(flat, elimination.costs < np.inf, monitor)
        if model.floor == np.inf:
            return Solution(self.start(flat), "optimal")
        try:
            found = Solution(self.start(flat), "optimal")
            if self.task != "mar":  # There the labels are the marginals' own.
                labels = graph.unpack(model.best_labels(elimination.plan.order.tolist()))
                _check_range(flat.energy(labels) - model.floor)
                found = replace(found, labels=labels)
            return found if self.task == "map" else replace(found, **self._sums(flat, model))
        except OutOfTime:
            return Solution(self.start(flat), monitor.interruption or "time_limit")

    def _sums(self, flat: FlatNetwork, model: "_ScaledModel") -> dict[str, Any]:
        graph, n_labels = flat.graph, flat.n_labels
        sums: dict[str, Any] = {"log_partition": model.log_partition()}
        if self.task == "mar" or self.edge_marginals:
            nodes = model.marginals(np.arange(graph.n_nodes)[:, None], (n_labels,))
            sums["marginals"] = graph.unpack(nodes, 0)
        if self.edge_marginals:
            groups = flat.groups_of(FactorTables)
            sums["edge_marginals"] = model.marginals(graph.edges, (n_labels, n_labels))
            sums["factor_marginals"] = [model.marginals(each.scopes, each.sizes) for each in groups]
        return sums


def _check_range(cost: float) -> None:
    if not abs(cost) <= _MAX_COST:
        raise UnsupportedNetworkError(
            "Engine 'pgmpy' multiplies probabilities, and on this network their product leaves a "
            "float's range, or is 0. Use 'exact', which adds costs."
        )


class _ScaledModel:
    """A pgmpy model of the allowed labels, over the nodes that have more than one.

    Its factors multiply to ``exp(floor − energy)``.
    """

    def __init__(self, flat: FlatNetwork, allowed: NDArray[np.bool_], monitor: Monitor) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from pgmpy.factors.discrete import DiscreteFactor
            from pgmpy.inference import VariableElimination
            from pgmpy.models import DiscreteMarkovNetwork

        self._monitor, self._labels = monitor, [np.flatnonzero(row) for row in allowed]
        # Parts of pgmpy fail on a variable called 0.
        self._names = {i: f"x{i}" for i, labels in enumerate(self._labels) if len(labels) > 1}
        self._model = model = DiscreteMarkovNetwork()
        model.add_nodes_from(self._names.values())
        listed = FactorList.of(flat)
        self.floor = listed.offset
        for scope, costs in merged(map(self._sliced, listed.factors)):
            self.floor += (least := float(costs.min()))
            if scope and least < np.inf:
                names = [self._names[node] for node in scope]
                model.factors.append(DiscreteFactor(names, costs.shape, np.exp(least - costs)))
                model.add_edges_from(combinations(names, 2))
        self._inference = VariableElimination(model) if self.floor < np.inf else None

    def _sliced(self, factor: Factor) -> Factor:
        costs = factor.costs[np.ix_(*(self._labels[node] for node in factor.scope))]
        return Factor(tuple(node for node in factor.scope if node in self._names), costs.squeeze())

    def _query(self, nodes: Sequence[int]) -> NDArray[np.float64]:
        """Give the total weight of each labelling of those nodes that have a choice."""
        check_time(self._monitor)
        names = [self._names[node] for node in nodes if node in self._names]
        if not names or self._inference is None:
            return np.ones(())
        return np.asarray(self._inference.query(names, show_progress=False).values)

    def log_partition(self) -> float:
        with np.errstate(all="ignore"):
            scaled = float(np.log(self._query(list(self._names)[:1]).sum()))
        _check_range(scaled)
        return scaled - self.floor

    def marginals(self, scopes: NDArray[np.intp], sizes: tuple[int, ...]) -> NDArray[np.float64]:
        tables = np.zeros((len(scopes), *sizes))
        for table, scope in zip(tables, scopes.tolist(), strict=True):
            entries, weights = np.ix_(*(self._labels[node] for node in scope)), self._query(scope)
            table[entries] = weights.reshape(table[entries].shape) / weights.sum()
        return tables

    def best_labels(self, order: Sequence[int]) -> NDArray[np.int32]:
        names = [self._names[node] for node in order if node in self._names]
        if names and self._inference and math.prod(map(len, self._labels)) <= _MAX_JOINT:
            states = self._inference.map_query(names, show_progress=False)
        else:
            states = self._max_product(names)
        chosen = [
            labels[states.get(self._names.get(i), 0)] for i, labels in enumerate(self._labels)
        ]
        return np.array(chosen, np.int32)

    def _max_product(self, names: Sequence[str]) -> dict[Any, int]:
        """Maximise over each variable in turn, and then go back to choose its state."""
        factors, cliques = list(self._model.factors), []
        for name in names:
            check_time(self._monitor)
            cliques.append(reduce(mul, (factor for factor in factors if name in factor.variables)))
            factors = [factor for factor in factors if name not in factor.variables]
            factors.append(cliques[-1].maximize([name], inplace=False))
        states: dict[Any, int] = {}
        for name, clique in zip(names[::-1], cliques[::-1], strict=True):
            given = tuple(states.get(other, slice(None)) for other in clique.variables)
            states[name] = int(clique.values[given].argmax())
        return states
