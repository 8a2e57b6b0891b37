"""A network as a list of factors: the form that pgmpy, networkx and UAI files have in common."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, TooLargeError
from ...core.limits import MAX_LABELS, check_memory
from ..costs import finite_part
from ..graph import Graph
from ..network import MarkovNetwork
from ..terms import EdgeTerm, NodeTerm

# Up to this cost, of either sign, a float holds exp(−cost) in full precision.
MAX_EXPONENT = 700.0
_MAX_PARTS = 32


class Factor(NamedTuple):
    """The costs on a few nodes, with one axis for each."""

    scope: tuple[int, ...]
    costs: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class FactorList:
    """Variables, each with its own states, and factors whose costs add up to the energy."""

    names: Sequence[Hashable] | None
    states: Sequence[Sequence[Hashable]]
    factors: Sequence[Factor]
    offset: float = 0.0

    @classmethod
    def of(cls, network: MarkovNetwork) -> "FactorList":
        """List one factor for each node, and then one for each pair of neighbours."""
        graph = network.graph
        check_memory(2000 * (graph.n_nodes + graph.n_edges), "A list of factors", "Use a crop.")
        packed = network.flatten().packed()
        states = network.state_names or [range(network.n_labels)] * graph.n_nodes
        sizes = list(map(len, states))
        nodes = [Factor((i,), costs[: sizes[i]]) for i, costs in enumerate(packed.costs)]
        tables = packed.pairs.as_tables().tables[0]
        pairs = (
            Factor((a, b), table[: sizes[a], : sizes[b]])
            for (a, b), table in zip(packed.graph.edges.tolist(), tables, strict=True)
        )
        names = node_names(graph.names, graph.unpack(np.ones(graph.n_nodes, bool), False))
        return cls(names, states, nodes + _merged(pairs), packed.offset)

    def network(self) -> MarkovNetwork:
        """Make the network. A node with fewer states than another has the rest forbidden."""
        sizes = np.array([len(states) for states in self.states], int)
        n_labels = int(sizes.max(initial=1))
        pairs = _merged(factor for factor in self.factors if len(factor.scope) == 2)
        _check_fits(len(sizes), len(pairs), n_labels)
        costs = np.where(np.arange(n_labels) < sizes[:, None], 0.0, np.inf)
        offset = self.offset
        for scope, table in self.factors:
            if len(scope) == 1:
                costs[scope[0], : len(table)] += table
            elif not scope:
                offset += float(table)
        tables = np.zeros((len(pairs), n_labels, n_labels))
        for padded, (_, table) in zip(tables, pairs, strict=True):
            padded[: table.shape[0], : table.shape[1]] = table
        edge_term, constant = _cheapest_term(tables)
        graph = Graph(len(sizes), [scope for scope, _ in pairs], self.names)
        network = MarkovNetwork(graph, n_labels, offset=offset + constant, state_names=self.states)
        return network.add("nodes", NodeTerm(costs)).add("edges", edge_term)

    def for_products(self) -> Iterator[Factor]:
        """Give factors for formats that hold ``exp(−cost)`` and have no constant.

        The nodes share the offset, and costs that would leave a float's range are split among
        several factors. Only costs past about ±11,000 are left for the format to deal with.
        """
        if not self.factors:
            return
        factors = list(self.factors)
        if self.offset:
            share = self.offset / len(self.states)
            factors = [Factor(scope, costs + share * (len(scope) == 1)) for scope, costs in factors]
        entries, starts = joined([costs for _, costs in factors])
        sizes = np.maximum.reduceat(np.abs(finite_part(entries)), starts)
        for (scope, costs), largest in zip(factors, sizes.tolist(), strict=True):
            if not MAX_EXPONENT < largest <= MAX_EXPONENT * _MAX_PARTS / 2:
                yield Factor(scope, costs)
                continue
            n_parts = math.ceil(2 * largest / MAX_EXPONENT)
            # The shares differ, because some of pgmpy's queries count equal factors only once.
            shares = np.arange(n_parts, 2 * n_parts)
            yield from (Factor(scope, costs * share) for share in shares / shares.sum())


def joined(tables: Sequence[NDArray[Any]]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Give the entries of many small tables as one array, and where each table starts in it."""
    starts = np.cumsum([0, *(table.size for table in tables)])[:-1]
    return np.concatenate([[], *tables], axis=None, dtype=np.float64), starts


def parted(entries: NDArray[Any], starts: NDArray[np.intp], shapes: Iterable[Any]) -> list[Any]:
    """Undo `joined`."""
    places = zip(starts.tolist(), shapes, strict=True)
    return [entries[start : start + math.prod(shape)].reshape(shape) for start, shape in places]


def not_pairwise(factor: str, variables: Sequence[Hashable]) -> str:
    """Word the refusal of a factor over three or more variables."""
    return (
        f"{factor} is over {len(variables)} variables, {', '.join(map(repr, variables))}, but a "
        "factor may join at most two (the network must be pairwise). Replace it with an extra "
        "variable that has a state for each of its entries."
    )


def node_names(names: Sequence[Hashable] | None, inside: NDArray[np.bool_]) -> Sequence[Hashable]:
    """Give the nodes' names; without any, the numbers or coordinates of those ``inside``."""
    if names is not None:
        return names
    places = np.argwhere(inside)
    return places[:, 0].tolist() if inside.ndim == 1 else list(map(tuple, places.tolist()))


def _merged(pairs: Iterable[Factor]) -> list[Factor]:
    """Add up the factors that join the same two nodes, in either order."""
    sums: dict[tuple[int, ...], NDArray[np.float64]] = {}
    for scope, costs in pairs:
        if scope[::-1] in sums:
            scope, costs = scope[::-1], costs.T
        sums[scope] = sums[scope] + costs if scope in sums else costs
    return [Factor(scope, costs) for scope, costs in sums.items()]


def _check_fits(n_nodes: int, n_edges: int, n_labels: int) -> None:
    if n_nodes == 0:
        raise InputError("The model has no variables.")
    if n_labels > MAX_LABELS:
        raise TooLargeError(f"A variable has {n_labels:,} states; the limit is {MAX_LABELS:,}.")
    check_memory(
        16 * n_labels * (n_nodes + n_edges * n_labels),
        f"A network of {n_nodes:,} nodes and {n_edges:,} edges, padded to {n_labels:,} labels,",
        "Give the largest variables fewer states.",
    )


def _cheapest_term(tables: NDArray[np.float64]) -> tuple[EdgeTerm, float]:
    """Give a term for ``(E, K, K)`` tables, and a constant. Engines run faster on a shared one."""
    if not tables.size:
        return EdgeTerm(), 0.0
    if (tables == tables[0]).all():
        return EdgeTerm(tables[0].copy()), 0.0
    same, apart = tables[:, :1, :1], tables[:, :1, -1:]
    potts = (tables == np.where(np.eye(tables.shape[1], dtype=bool), same, apart)).all()
    # A huge cost for agreeing would swallow the small ones when it is subtracted.
    if potts and np.abs(same).max() <= MAX_EXPONENT:
        return EdgeTerm(strength=(apart - same).ravel()), math.fsum(same.ravel())
    return EdgeTerm(tables), 0.0
