"""To and from networkx graphs, whose nodes and edges carry their costs as attributes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import as_real_array, check_count
from ...core.errors import InputError, UnsupportedNetworkError
from ...core.limits import MAX_LABELS
from ..costs import as_costs
from .factors import Factor, FactorList, distinct_states


def to_networkx(listed: FactorList) -> Any:
    """Give a ``networkx.Graph`` with the attributes that `from_networkx` reads."""
    import networkx as nx

    names = listed.names or ()
    graph = nx.Graph(offset=listed.offset)
    for scope, costs in listed.factors:
        first = names[scope[0]]
        if len(scope) == 1:
            states = list(listed.states[scope[0]])
            graph.add_node(first, costs=costs.copy(), states=states, exported_as=first)
        elif len(scope) == 2:
            second = names[scope[1]]
            graph.add_edge(first, second, costs=costs.copy(), rows=first, exported_rows=first)
        else:
            raise UnsupportedNetworkError(
                f"A networkx graph holds costs on nodes and edges alone, but a factor is over "
                f"{len(scope)} nodes, {[names[node] for node in scope]}. Use to_pgmpy or write_uai."
            )
    return graph


def from_networkx(graph: Any, n_labels: int | None = None) -> FactorList:
    """List a graph's factors. The variables are ``graph.nodes``, in that order, with their names.

    A node has ``costs``, or else ``n_labels`` free labels, and may name its ``states``. An edge
    has a table of ``costs``, or else is Potts with its ``weight``, which is 1 by default. The
    table's rows belong to the node that ``rows`` names or, in a directed graph, to the source.
    """
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise InputError(f"Give a networkx graph, not {type(graph).__name__}.")
    if n_labels is not None:
        check_count(n_labels, "The number of labels", most=MAX_LABELS)
    numbers = {name: number for number, name in enumerate(graph.nodes)}
    states = {name: _states(name, data, n_labels) for name, data in graph.nodes(data=True)}
    factors = [
        Factor((numbers[name],), _checked(costs, (len(states[name]),), f"node {name!r}"))
        for name, costs in graph.nodes(data="costs")
        if costs is not None
    ]
    for source, target, data in graph.edges(data=True):
        a, b = _ends(graph, source, target, data)
        shape = len(states[a]), len(states[b])
        costs = data.get("costs")
        if costs is None:
            costs = np.where(np.eye(*shape, dtype=bool), 0, data.get("weight", 1.0))
        factors.append(Factor((numbers[a], numbers[b]), _checked(costs, shape, f"edge {a, b}")))
    offset = graph.graph.get("offset", 0.0)
    return FactorList(list(numbers), list(states.values()), factors, offset)


def _states(name: Hashable, data: Mapping[str, Any], n_labels: int | None) -> Sequence[Hashable]:
    if "states" in data:
        return distinct_states(name, data["states"])
    if "costs" in data:
        return range(np.size(data["costs"]))
    if n_labels is None:
        raise InputError(
            f"Node {name!r} has no attribute 'costs'. Give it a cost for each label, or pass "
            "n_labels= to start from none."
        )
    return range(n_labels)


def _ends(graph: Any, a: Any, b: Any, data: Mapping[str, Any]) -> tuple[Any, Any]:
    """Give an edge's ends, first the one that its table's rows belong to."""
    if a == b:
        raise InputError(f"An edge joins node {a!r} to itself. Put that cost in the node's costs.")
    if "rows" in data:
        rows, names = data["rows"], [a, b]
        if "exported_rows" in data and data["exported_rows"] == rows:
            # networkx renames nodes, but not the attributes that name them.
            names = [graph.nodes[end].get("exported_as", end) for end in (a, b)]
        if names.count(rows) != 1:
            raise InputError(
                f"Edge {a, b} has rows={rows!r}, which is neither of its ends. If the nodes were "
                "relabelled, set 'rows' to their new names."
            )
        if graph.is_directed() and (b, a, rows) in graph.out_edges(b, data="rows"):
            raise InputError(
                f"Edge {a, b} is listed in both directions with the same 'rows', as to_directed() "
                "leaves it, and its costs would count twice. Give the undirected graph."
            )
        return (a, b) if rows == names[0] else (b, a)
    table = as_real_array(data.get("costs", 0), f"The costs of edge {a, b}")
    if graph.is_directed() or np.array_equal(table, table.T, equal_nan=True):
        return a, b
    raise InputError(
        f"The costs of edge {a, b} are not symmetric, and networkx does not keep the order of an "
        f"edge's ends. Set its attribute 'rows' to {a!r} or {b!r}, or use a DiGraph."
    )


def _checked(costs: Any, shape: tuple[int, ...], owner: str) -> NDArray[np.float64]:
    what = f"The costs of {owner}"
    array = as_real_array(costs, what).astype(np.float64)
    if array.shape != shape:
        raise InputError(f"{what} have shape {array.shape}, but its states need {shape}.")
    return as_costs(array, what)
