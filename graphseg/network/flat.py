"""A network with its weighted terms summed: the one form that engines read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import TooLargeError
from ..core.jit import read_only
from ..core.limits import check_memory
from .costs import check_some_label_allowed, sum_node_costs
from .edge_costs import EdgeCosts, EdgeTables, sum_edge_costs
from .graph import Graph
from .groups import FactorGroup, Reduction
from .tally import tally_nodes
from .topology import Topology

Group = TypeVar("Group", bound=FactorGroup)


@dataclass(frozen=True, eq=False)
class FlatNetwork:
    """Node costs, factor groups and a constant.

    Nothing here is NaN or −inf, and every node has a label of finite cost. Values outside the
    graph's mask are arbitrary, and must be ignored.

    Attributes
    ----------
    graph : Grid or Graph
        The nodes and edges.
    costs : (*shape, K) ndarray
        C-ordered, and float64, float32, int32 or int64: often the user's own array, uncopied.
        ``K`` is 0 in a partition, which has no fixed number of labels.
    pairs : EdgeCosts
        The one group on the graph's own edges, in the cheapest shape that holds their costs.
    offset : float
        The constant.
    others : tuple of FactorGroup
        All other groups. An engine sees only those of the kinds that it declares.
    """

    graph: Topology
    costs: NDArray[Any]
    pairs: EdgeCosts
    offset: float = 0.0
    others: tuple[FactorGroup, ...] = ()

    @classmethod
    def of(
        cls, graph: Topology, costs: NDArray[Any], groups: Sequence[FactorGroup], offset: float
    ) -> "FlatNetwork":
        """Add up the groups that are alike, and forbid the labels that any of them lacks."""
        on_edges: list[Any] = [group for group in groups if group.kind == EdgeCosts.kind]
        pairs, constant = sum_edge_costs(on_edges, graph, costs.shape[-1])
        if len(on_edges) == len(groups):
            return cls(graph, costs, pairs, offset + constant)
        classes = dict.fromkeys(type(group) for group in groups if group.kind != EdgeCosts.kind)
        others = tuple(group for each in classes for group in each.joined(_only(each, groups)))
        if limits := [counts for group in others if (counts := group.state_counts()) is not None]:
            counts = graph.unpack(np.minimum.reduce(limits))
            costs = read_only(
                np.where(np.arange(costs.shape[-1]) < counts[..., None], costs, np.inf)
            )
            check_some_label_allowed(costs, graph, "The terms together")
        return cls(graph, costs, pairs, offset + constant, others)

    @property
    def n_labels(self) -> int:
        """The number of labels, K; 0 in a partition."""
        return self.costs.shape[-1]

    @cached_property
    def n_states(self) -> NDArray[np.intp]:
        """For each node inside the mask, the number of labels up to its last allowed one."""
        return self.n_labels - (self.graph.pack(self.costs)[:, ::-1] < np.inf).argmax(axis=1)

    @property
    def groups(self) -> tuple[FactorGroup, ...]:
        """All factor groups: ``pairs``, and then ``others``."""
        return self.pairs, *self.others

    def groups_of(self, kind: type[Group]) -> list[Group]:
        """Give the groups of one class."""
        return _only(kind, self.groups)

    def energy(self, labels: NDArray[np.int32]) -> float:
        """Give the energy of labels that are known to be valid, and −1 outside the mask."""
        energy = self.offset + (tally_nodes(self.costs, labels).total if self.n_labels else 0.0)
        for group in self.groups:
            energy += group.tally(labels).total
        return energy

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        """Give the ``(n_nodes, K)`` energies if one node changes, up to a constant in each row."""
        parts = (group.conditional_costs(labels) for group in self.groups)
        return sum(parts, self.graph.pack(self.costs))

    def packed(self) -> "FlatNetwork":
        """Give the same energy on a `Graph` of the nodes inside the mask, all in float64.

        ``self.graph.pack`` and ``unpack`` carry labels and marginals between the two.
        """
        graph = self.graph
        check_memory(8 * graph.n_nodes * self.n_labels + 56 * graph.n_edges, "The edge list")
        listed = graph if isinstance(graph, Graph) else Graph(graph.n_nodes, graph.edges)
        costs = graph.pack(self.costs).astype(np.float64, copy=False)
        others = tuple(group.packed(listed) for group in self.others)
        return FlatNetwork(listed, costs, self.pairs.packed(listed), self.offset, others)

    def conditioned(self) -> "FlatNetwork":
        """Give the same energy, with each group conditioned on the nodes that have one label."""
        allowed = self.graph.pack(self.costs) < np.inf
        held = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), -1).astype(np.int32)
        parts = [part for group in self.others for part in group.conditioned(held)]
        nodes = [(costs, 1.0) for costs in (self.costs, *_only(np.ndarray, parts))]
        costs = sum_node_costs(nodes, self.graph, self.n_labels)
        return replace(self, costs=costs, others=tuple(_only(FactorGroup, parts)))

    def as_kinds(self, kinds: Sequence[str]) -> "FlatNetwork | None":
        """Give the same energy on the same nodes, in groups of these kinds; or ``None``."""
        if not self.others or all(group.kind in kinds for group in self.others):
            return self
        taken_first = sorted(self.others, key=lambda group: group.kind not in kinds)
        groups = [each for group in taken_first if (each := group.as_kinds(kinds)) is not None]
        if len(groups) < len(self.others):
            return None
        return FlatNetwork.of(self.graph, self.costs, [self.pairs, *groups], self.offset)

    def reduced(self, sums: bool, keeping: Sequence[str] = ()) -> "FlatNetwork | None":
        """Give an exact pairwise form, or ``None``. See `FactorGroup.reduction`.

        It is on a `Graph` that begins with this one's packed nodes and, if ``sums``, its edges.
        Groups of the kinds in ``keeping`` stay as they are, if they can be `extended` to it.
        """
        stays = tuple(
            group.kind in keeping and group.extended(self.graph, self.n_labels) is not None
            for group in self.others
        )
        if (sums, stays) not in self._reduced:
            self._reduced[sums, stays] = None
            with suppress(TooLargeError):
                self._reduced[sums, stays] = _reduce(self.packed(), sums, stays)
        return self._reduced[sums, stays]

    @cached_property
    def _reduced(self) -> dict[tuple[bool, tuple[bool, ...]], "FlatNetwork | None"]:
        return {}


def _reduce(packed: FlatNetwork, sums: bool, stays: Sequence[bool]) -> FlatNetwork | None:
    leaving = compress(packed.others, np.logical_not(stays))
    rest = replace(packed, others=tuple(leaving)).conditioned()
    parts = [part for group in rest.others if (part := group.reduction(sums))]
    if len(parts) < len(rest.others):
        return None
    form = _assembled(rest, parts, merge_edges=not sums)
    kept = (group.extended(form.graph, form.n_labels) for group in compress(packed.others, stays))
    return replace(form, others=tuple(filter(None, kept)))


def _only(kind: Any, groups: Sequence[Any]) -> list[Any]:
    return [group for group in groups if isinstance(group, kind)]


def _assembled(packed: FlatNetwork, parts: Sequence[Reduction], merge_edges: bool) -> FlatNetwork:
    """Join a network's node and edge costs with the reductions of its other groups."""
    n_nodes, n_labels = packed.costs.shape
    width = max([n_labels, *(part.costs.shape[1] for part in parts)])
    n_edges = packed.graph.n_edges + sum(len(part.edges) for part in parts)
    check_memory(16 * n_edges * width**2, "The pairwise form of this network")

    def widened(costs: NDArray[np.float64], fill: float) -> NDArray[np.float64]:
        more = [(0, width - side) for side in costs.shape[1:]]
        return np.pad(costs, [(0, 0), *more], constant_values=fill)

    costs, edges = [widened(packed.costs, np.inf)], [packed.graph.edges]
    tables = [widened(packed.pairs.as_tables().tables[0], 0)]
    for part in parts:
        shift = sum(map(len, costs)) - n_nodes
        edges.append(np.where(part.edges < n_nodes, part.edges, part.edges + shift))
        tables.append(widened(part.tables, 0))
        costs[0][:, :n_labels] += part.costs[:n_nodes, :n_labels]
        costs.append(widened(part.costs[n_nodes:], np.inf))
    graph, all_costs = Graph(sum(map(len, costs)), np.concatenate(edges)), np.concatenate(costs)
    check_some_label_allowed(all_costs, graph, "The terms together")
    offset = packed.offset + sum(part.offset for part in parts)
    pairs = EdgeTables(graph, (np.concatenate(tables),))
    if merge_edges:  # A sum may be submodular though its parts are not.
        pairs = pairs.merged(graph.edges, pairs.tables[0], graph.n_nodes)
    return FlatNetwork(pairs.graph, all_costs, pairs, offset)
