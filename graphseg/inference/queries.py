"""pgmpy's interface of queries, answered by our engines."""

import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, TooLargeError, UnsupportedNetworkError, unknown_name
from ..core.limits import check_memory
from ..network.exchange.pgmpy import costs_over, from_pgmpy, is_bayesian
from ..network.factors import FactorTerm
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork
from ..network.terms import NodeTerm
from .base import Engine
from .dispatch import as_engine, infer, infer_with_hints
from .exact.bucket_tree import BucketTree
from .exact.variable_elimination import Elimination, holding
from .factor_graph import FactorGraph
from .monitor import Monitor
from .result import Result

Table: TypeAlias = NDArray[np.float64]
Evidence: TypeAlias = Mapping[Any, Any] | None

# Past the first of these sizes of a junction tree, it pays to look for a smaller one under each
# evidence. Past the second, each query leaves out the variables that do not bear on it.
_SMALL_TREE, _LARGE_TREE = 1e6, 2e7
# The chain rule makes a joint table in one run for each row. Past the first of these, elimination
# with a plan of its own is quicker; past the second, no engine is asked.
_FEW_RUNS, _MOST_RUNS = 16, 4096


class _JunctionTree:
    """One tree for all evidence, unless it is large and the evidence leaves a much smaller one."""

    def __init__(self, flat: FlatNetwork) -> None:
        self._graph = FactorGraph(flat)
        self._whole = Elimination.of(self._graph, _LARGE_TREE)

    @cached_property
    def _tree(self) -> BucketTree | None:
        return self._whole.tree() if self._whole else None

    def eliminated(self, evidence: Table, summed: bool) -> BucketTree | None:
        """Give a tree after its upward pass under more node costs; ``None`` if none is small."""
        costs = (self._whole.costs if self._whole else self._graph.flat.costs) + evidence
        _check_possible(costs.min(axis=1).max())
        entries = self._whole.plan.entries if self._whole else 2 * _LARGE_TREE
        if entries > _SMALL_TREE and (own := Elimination.of(self._graph, entries / 2, costs)):
            tree = own.tree()
        elif self._tree:
            tree = self._tree
            tree.set_costs(costs)
        else:
            return None
        _check_possible(tree.eliminate(Monitor(), len(costs) * summed))
        return tree


def _check_possible(cost: float) -> None:
    if cost == np.inf:
        raise InputError("The evidence has probability 0 under this model, so nothing follows.")


class PgmpyInference:
    """Stands in for pgmpy's ``VariableElimination``, with the same queries and return types.

    A query gives ``P(variables | evidence)``, with all other variables summed out. The junction
    tree is built once, and all marginals under one evidence come from one pass through it.

    Parameters
    ----------
    model : pgmpy model
        A discrete Markov or Bayesian network, a factor graph or a junction tree. It is read once,
        so later changes to it are not seen.
    engine : str or Engine, optional
        ``"auto"`` is exact wherever it can be, and warns where it is not.
    **options
        The engine's own, such as ``seed`` or ``time_limit``.

    Examples
    --------
    >>> import graphseg as gs
    >>> model = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 0]]).to_pgmpy()
    >>> ask = PgmpyInference(model)
    >>> ask.query(["x1"], evidence={"x2": 0}).values.round(2)
    array([0.72, 0.28])
    >>> ask.map_query(["x0", "x1"], evidence={"x2": 1})
    {'x0': 0, 'x1': 1}

    References
    ----------
    .. [1] S. Lauritzen and D. Spiegelhalter, "Local computations with probabilities on graphical
           structures and their application to expert systems", J. R. Stat. Soc. B 50(2), 1988.
    """

    def __init__(self, model: Any, engine: str | Engine = "auto", **options: Any) -> None:
        self.model, self.engine = model, as_engine(engine, **options)
        self._factors, self._is_bayesian = from_pgmpy(model), is_bayesian(model)
        self.variables = list(self._factors.names or ())
        self._numbers = {name: number for number, name in enumerate(self.variables)}
        self._network = MarkovNetwork.from_factors(self._factors)
        self._eliminates = self.engine.name in ("auto", "exact")
        self._observed: tuple[Evidence, Table] = None, np.empty(0)
        self._last: tuple[bytes, Table | None] = b"", None
        self._junction = _JunctionTree(self._network.flatten()) if self._eliminates else None

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Evidence = None,
        virtual_evidence: Iterable[Any] | None = None,
        elimination_order: object = None,
        joint: bool = True,
        show_progress: bool = False,
    ) -> Any:
        """Give the distribution of some variables. It sums to 1, for a Markov network too.

        Parameters
        ----------
        variables : list
            The variables' names.
        evidence : mapping, optional
            The observed state of other variables, by name.
        virtual_evidence : list of TabularCPD or DiscreteFactor, optional
            Each holds the likelihood of each state of one variable.
        joint : bool, optional
            Whether to give one table over all the variables.
        elimination_order, show_progress : optional
            Taken as pgmpy's are, and ignored.

        Returns
        -------
        DiscreteFactor, or dict
            Unless ``joint``, a ``DiscreteFactor`` for each variable.
        """
        nodes = self._nodes(variables, evidence)
        if not nodes:
            raise InputError("Give at least one variable to query.")
        costs = self._evidence_costs(evidence, virtual_evidence)
        if joint:
            return self._as_factor(nodes, self._joint(nodes, costs))
        marginals = self._marginals(nodes, costs)
        rows = ((node, marginals[node, : self._size(node)]) for node in nodes)
        return {self.variables[node]: self._as_factor([node], row) for node, row in rows}

    def map_query(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Evidence = None,
        virtual_evidence: Iterable[Any] | None = None,
        elimination_order: object = None,
        show_progress: bool = False,
    ) -> dict[Hashable, Hashable]:
        """Give the likeliest joint state of some variables, with the others summed out.

        The parameters are those of `query`. Without ``variables``, it is all that are not observed;
        only then does an engine serve that gives no marginals.

        Returns
        -------
        dict
            The name of each variable's state.
        """
        costs = self._evidence_costs(evidence, virtual_evidence)
        hidden = [node for name, node in self._numbers.items() if name not in (evidence or ())]
        nodes = self._nodes(() if variables is None else variables, evidence) or hidden
        states: Any
        if len(nodes) == len(hidden):
            states = self._best_labels(costs)[nodes]
        elif self._eliminates and self._count_runs(nodes) > _FEW_RUNS:
            names = [self.variables[node] for node in nodes]
            states = infer(self._relevant(nodes, costs), "exact", query=names).labels[nodes]
        else:
            table = self._joint(nodes, costs)
            states = np.unravel_index(table.argmax(), table.shape)
        chosen = zip(nodes, states, strict=True)
        return {self.variables[node]: self._factors.states[node][state] for node, state in chosen}

    def _node(self, name: Hashable) -> int:
        if not isinstance(name, Hashable) or name not in self._numbers:
            raise unknown_name("variable", name, list(map(str, self.variables))[:50])
        return self._numbers[name]

    def _size(self, node: int) -> int:
        return len(self._factors.states[node])

    def _nodes(self, variables: Iterable[Hashable], evidence: Evidence) -> list[int]:
        if isinstance(variables, str) or not isinstance(variables, Iterable):
            raise InputError(f"The variables must be a list, such as [{variables!r}].")
        nodes = list(dict.fromkeys(map(self._node, variables)))
        if both := [self.variables[i] for i in nodes if self.variables[i] in (evidence or ())]:
            raise InputError(f"{both} cannot be both in the variables and in the evidence.")
        return nodes

    def _evidence_costs(self, evidence: Evidence, virtual: Iterable[Any] | None) -> Table:
        if not isinstance(evidence, Mapping | None):
            raise InputError(f"The evidence must be a dict, {{variable: state}}, not {evidence!r}.")
        if (given := dict(evidence or {})) != self._observed[0]:
            self._observed = given, self._observed_costs(given)
        costs = self._observed[1].copy()
        for factor in virtual or ():
            if len(factor.variables) != 1:
                raise InputError(f"Virtual evidence is on one variable, not {factor.variables}.")
            node = self._node(name := factor.variables[0])
            costs[node, : self._size(node)] += costs_over(
                factor, {name: self._factors.states[node]}
            )
        return costs

    def _observed_costs(self, evidence: Mapping[Any, Any]) -> Table:
        costs = np.zeros((len(self.variables), self._network.n_labels))
        for name, state in evidence.items():
            states = self._factors.states[node := self._node(name)]
            if state not in states:
                raise unknown_name(f"state of {name!r}:", state, map(str, states))
            costs[node] = np.inf
            costs[node, states.index(state)] = 0
        return costs

    def _marginals(self, nodes: Sequence[int], costs: Table) -> Table:
        """Give ``(n_variables, K)`` marginals, which are right at least for these nodes."""
        if (key := costs.tobytes()) != self._last[0]:
            tree = self._junction and self._junction.eliminated(costs, summed=True)
            self._last = key, tree.marginals(Monitor())[0] if tree else None
        if (marginals := self._last[1]) is None:
            marginals = np.asarray(self._run(self._relevant(nodes, costs), "mar").marginals)
            self._last = key, None if self._is_bayesian else marginals
        return marginals

    def _best_labels(self, costs: Table) -> NDArray[np.int32]:
        if tree := self._junction and self._junction.eliminated(costs, summed=False):
            return tree.best_labels()
        return self._run(self._relevant(range(len(costs)), costs), "map").labels

    def _count_runs(self, nodes: Sequence[int]) -> int:
        return math.prod(map(self._size, nodes[:-1]))

    def _joint(self, nodes: Sequence[int], costs: Table) -> Table:
        shape, runs = tuple(map(self._size, nodes)), self._count_runs(nodes)
        if runs <= _FEW_RUNS:
            return self._chain_rule(nodes, costs)
        what, way_out = f"The joint table of {len(nodes)} variables", "Pass joint=False."
        check_memory(min(64 * math.prod(shape), 10**30), what, way_out)
        if self._eliminates:
            network = self._relevant(nodes, costs).add(
                "joint", FactorTerm([nodes], np.zeros(shape))
            )
            found = infer(network, "exact", task="mar", edge_marginals=True).factor_marginals
            assert found is not None
            return np.asarray(found["joint"][0])
        if runs > _MOST_RUNS:
            raise TooLargeError(f"{what} needs {runs:,} runs of {self.engine.name!r}. {way_out}")
        return self._chain_rule(nodes, costs)

    def _chain_rule(self, nodes: Sequence[int], costs: Table) -> Table:
        """Give ``P(first) · P(rest | first)``."""
        first, *rest = nodes
        own = self._marginals(nodes, costs)[first, : self._size(first)]
        if not rest:
            return own
        table, is_first = np.zeros(tuple(map(self._size, nodes))), np.arange(len(costs)) == first
        for state in np.flatnonzero(own):
            held = holding(costs, np.full(len(costs), state), is_first)
            table[state] = own[state] * self._chain_rule(rest, held)
        return table

    def _ancestors(self, nodes: Iterable[int], costs: Table) -> NDArray[np.bool_]:
        """Mark the variables that matter: in a Bayesian network, all others sum to 1."""
        marked = np.full(len(costs), not self._is_bayesian)
        parents = {scope[0]: scope[1:] for scope, _ in self._factors.factors if self._is_bayesian}
        waiting = [*nodes, *np.flatnonzero(costs.any(axis=1)).tolist()]
        while waiting:
            if not marked[node := waiting.pop()]:
                marked[node] = True
                waiting += parents[node]
        return marked

    def _relevant(self, nodes: Iterable[int], costs: Table) -> MarkovNetwork:
        """Give a new network of the evidence, and the factors that bear on these nodes."""
        marked, network = self._ancestors(nodes, costs), self._network
        if not marked.all():
            kept = [factor for factor in self._factors.factors if marked[factor.scope[0]]]
            network = MarkovNetwork.from_factors(replace(self._factors, factors=kept))
        return network.with_term("evidence", NodeTerm(costs))

    def _run(self, network: MarkovNetwork, task: str) -> Result:
        result, name = infer_with_hints(network, self.engine, task=task), self.engine.name
        if task == "mar" and result.marginals is None:
            raise UnsupportedNetworkError(f"Engine {name!r} gave no marginals ({result.status}).")
        if task == "map" and result.energy == np.inf:
            raise InputError(
                f"Engine {name!r} found no state of positive probability. Check the evidence, or "
                "use engine='auto'."
            )
        expected = ("optimal",) if self._eliminates else ("optimal", "converged", "finished")
        if result.status not in expected:
            message = f"This answer is approximate: {result.engine!r} ended {result.status!r}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return result

    def _as_factor(self, nodes: Sequence[int], values: Table) -> Any:
        from pgmpy.factors.discrete import DiscreteFactor

        states = {self.variables[node]: list(self._factors.states[node]) for node in nodes}
        return DiscreteFactor(list(states), values.shape, values, states)
