"""A network as a list of factors: the form that pgmpy, networkx and UAI files have in common."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, TooLargeError, UnsupportedNetworkError
from ...core.limits import MAX_LABELS, check_memory
from ..costs import finite_part
from ..factors import FactorTables, FactorTerm
from ..flat import FlatNetwork
from ..graph import Graph
from ..terms import EdgeTerm, NodeTerm, Term

# Up to this cost, of either sign, a float holds exp(−cost) in full precision.
MAX_EXPONENT = 700.0
_MAX_PARTS = 32
# NumPy indexes along at most this many axes at once, one of which counts the factors.
MAX_ORDER = 31
# Pairs are padded to one size, for the pairwise engines, unless that is both large and wasteful.
_MOST_PADDED_ENTRIES, _MOST_PADDING = 2**20, 8
# pgmpy's own allowance for conditional probabilities that were rounded.
_SUM_TOLERANCE = 0.0101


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
    def of(
        cls, flat: FlatNetwork, state_names: Sequence[Sequence[Hashable]] | None = None
    ) -> "FactorList":
        """List one factor for each node, and then one for each larger scope."""
        graph, packed = flat.graph, _as_tables(flat)
        groups = packed.groups_of(FactorTables)
        count = graph.n_nodes + packed.graph.n_edges + sum(len(group.scopes) for group in groups)
        check_memory(2000 * count, "A list of factors", "Use a crop.")
        states = list(state_names or [range(flat.n_labels)] * graph.n_nodes)
        for group in groups:
            if (limits := group.state_counts()) is not None:
                states = [own[:limit] for own, limit in zip(states, limits.tolist(), strict=True)]
        kept = [slice(len(own)) for own in states]
        nodes = [Factor((i,), costs[kept[i]]) for i, costs in enumerate(packed.costs)]
        stacks = [(packed.graph.edges, packed.pairs.as_tables().tables[0])]
        stacks += [(group.scopes, group.tables) for group in groups]
        larger = (
            Factor(tuple(scope), table[tuple(kept[node] for node in scope)])
            for scopes, tables in stacks
            for scope, table in zip(scopes.tolist(), cycle(tables))
        )
        names = node_names(graph.names, graph.unpack(np.ones(graph.n_nodes, bool), False))
        return cls(names, states, nodes + merged(larger), packed.offset)

    def terms(self) -> tuple[Graph, int, dict[str, Term], float]:
        """Give a network's graph, number of labels, terms and offset.

        A node with fewer states than another has the rest forbidden. Factors that are not edges
        keep their shapes, and those of each shape are one term.
        """
        sizes = np.array([len(states) for states in self.states], int)
        n_labels = int(sizes.max(initial=1))
        _check_fits(len(sizes), n_labels)
        costs = np.where(np.arange(n_labels) < sizes[:, None], 0.0, np.inf)
        offset = self.offset
        for scope, table in self.factors:
            if len(scope) == 1:
                costs[scope[0], : len(table)] += table
            elif not scope:
                offset += float(table)
        pairs = merged(factor for factor in self.factors if len(factor.scope) == 2)
        larger = [factor for factor in self.factors if len(factor.scope) > 2]
        needed = _MOST_PADDING * sum(table.size for _, table in pairs)
        if len(pairs) * n_labels**2 > max(_MOST_PADDED_ENTRIES, needed):
            pairs, larger = [], pairs + larger
        edges, constant = _cheapest_term(_padded(pairs, n_labels))
        graph = Graph(len(sizes), [scope for scope, _ in pairs], self.names)
        terms = {"nodes": NodeTerm(costs), "edges": edges, **_by_shape(larger)}
        return graph, n_labels, terms, offset + constant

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


def first_unnormalised(tables: Sequence[NDArray[np.float64]]) -> tuple[int, float] | None:
    """Find costs whose probabilities do not sum to 1 along the last axis; give such a sum too."""
    entries, starts = joined(tables)
    lengths = np.array([table.shape[-1] for table in tables], int)
    rows = lengths.repeat(np.diff(starts, append=len(entries)) // lengths)
    row_starts = np.cumsum(rows) - rows
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(np.exp(-entries), row_starts)
    if not len(wrong := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)):
        return None
    return int(starts.searchsorted(row_starts[wrong[0]], "right")) - 1, float(sums[wrong[0]])


def distinct_states(variable: Hashable, states: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Give a variable's states, once it is known that no name could mean two of them."""
    listed = tuple(states)
    if len(set(listed)) < len(listed):
        raise InputError(f"Variable {variable!r} has two states of one name, among {listed}.")
    return listed


def node_names(names: Sequence[Hashable] | None, inside: NDArray[np.bool_]) -> Sequence[Hashable]:
    """Give the nodes' names; without any, the numbers or coordinates of those ``inside``."""
    if names is not None:
        return names
    places = np.argwhere(inside)
    return places[:, 0].tolist() if inside.ndim == 1 else list(map(tuple, places.tolist()))


def _as_tables(flat: FlatNetwork) -> FlatNetwork:
    """Give the packed network with edges and factor tables alone, on the same nodes."""
    if not flat.n_labels:
        raise UnsupportedNetworkError(
            "A partition has no fixed states, so it has no factor tables."
        )
    kinds = [FactorTables.kind]
    found = flat.as_kinds(kinds) or flat.reduced(sums=True, keeping=kinds)
    if found is None or found.graph.n_nodes > flat.graph.n_nodes:
        foreign = dict.fromkeys(g.description for g in flat.others if g.kind not in kinds)
        raise UnsupportedNetworkError(
            f"This network's {' and '.join(foreign)} have no tables of a size that can be "
            "written. Leave them out."
        )
    return found.packed()


def merged(factors: Iterable[Factor]) -> list[Factor]:
    """Add up the factors that join the same nodes, in any order."""
    sums: dict[frozenset[int], Factor] = {}
    for factor in factors:
        key = frozenset(factor.scope)
        if (first := sums.setdefault(key, factor)) is not factor:
            turned = factor.costs.transpose(list(map(factor.scope.index, first.scope)))
            sums[key] = Factor(first.scope, first.costs + turned)
    return list(sums.values())


def _check_fits(n_nodes: int, n_labels: int) -> None:
    if n_nodes == 0:
        raise InputError("The model has no variables.")
    if n_labels > MAX_LABELS:
        raise TooLargeError(f"A variable has {n_labels:,} states; the limit is {MAX_LABELS:,}.")
    check_memory(
        16 * n_labels * n_nodes,
        f"A network of {n_nodes:,} nodes with up to {n_labels:,} states",
        "Give the largest variables fewer states.",
    )


def _padded(pairs: Sequence[Factor], n_labels: int) -> NDArray[np.float64]:
    check_memory(16 * len(pairs) * n_labels**2, f"A {n_labels}×{n_labels} table for each edge")
    tables = np.zeros((len(pairs), n_labels, n_labels))
    for padded, (_, table) in zip(tables, pairs, strict=True):
        padded[: table.shape[0], : table.shape[1]] = table
    return tables


def _by_shape(factors: Iterable[Factor]) -> dict[str, Term]:
    alike = defaultdict(list)
    for factor in factors:
        alike[factor.costs.shape].append(factor)
    terms: dict[str, Term] = {}
    for shape, members in alike.items():
        scopes, tables = map(np.array, zip(*members, strict=True))
        shared = len(tables) == 1 or (tables == tables[0]).all()
        name = "factors " + "×".join(map(str, shape))
        terms[name] = FactorTerm(scopes, tables[0].copy() if shared else tables)
    return terms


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
