"""Variable elimination (Dechter 1999) on costs, where nothing can underflow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_positive
from ...core.limits import check_memory
from ...core.progress import track
from ...network.costs import finite_part
from ...network.exchange.factors import Factor
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from ..stage import OutOfTime, check_time
from .ordering import Plan, best_plan

MAX_NODES = 200_000

# A network is asked about and then solved, and both need the plan.
_plans: WeakKeyDictionary[FlatNetwork, dict[float, Plan | None]] = WeakKeyDictionary()

Table: TypeAlias = NDArray[np.float64]

# A clique's table is made about this many entries at a time, or else one label at a time.
_BLOCK = 2**20


@dataclass(frozen=True, kw_only=True, eq=False)
class Exact(BaseEngine):
    """The best labelling, marginals and ``ln Z``, by variable elimination.

    The work is exponential in the tree width, which is estimated first and reported as
    ``details["width"]``. A run that meets its time limit has no marginals to give.

    Parameters
    ----------
    max_entries : float
        Refuse a network whose tables would have more entries than this, all steps together.
    edge_marginals : bool
        Whether to give the edges' marginals too.
    """

    name = "exact"
    guarantees = ("exact",)
    tasks = ("map", "mar", "pr")

    max_entries: float = 1e9
    edge_marginals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self.max_entries, "max_entries")

    def plan(self, flat: FlatNetwork) -> Plan | None:
        """Give the order of elimination and its cost, or ``None`` if that is past the limits."""
        if flat.graph.n_nodes > MAX_NODES:
            return None
        known = _plans.setdefault(flat, {})
        if self.max_entries not in known:
            sizes = np.isfinite(flat.graph.pack(flat.costs)).sum(axis=1)
            edges = flat.graph.edges[flat.pairs.has_costs()]
            edges = edges[(sizes[edges] > 1).all(axis=1)]
            known[self.max_entries] = best_plan(sizes, edges, self.max_entries)
        return known[self.max_entries]

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.graph.n_nodes > MAX_NODES:
            return (
                f"takes at most {MAX_NODES:,} nodes, in a graph of small tree width, but this "
                f"network has {flat.graph.n_nodes:,}"
            )
        if self.plan(flat) is None:
            return (
                "would not finish: this network's tree width is too large, and every order of "
                f"elimination tried needs a huge table, or over {self.max_entries:.3g} entries"
            )
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        plan, graph = self.plan(flat), flat.graph
        assert plan is not None
        check_memory(24 * plan.stored, f"Elimination at tree width {plan.width}", "Use 'bp'.")
        details = {"width": plan.width, "entries": plan.entries}
        packed, labels, bound = flat.packed(), self.start(flat), None
        try:
            buckets = Buckets(packed, plan, monitor)
            labels = graph.unpack(buckets.best_labels())
            energy = flat.energy(labels)
            if energy == np.inf:
                return Solution(labels, "optimal")
            bound = energy - _rounding(packed, energy)
            log_partition, marginals, edge_marginals = buckets.sum_product(self.edge_marginals)
        except OutOfTime:
            return Solution(labels, "time_limit", bound, details=details)
        monitor.report(energy, lambda: labels, bound)
        marginals = graph.unpack(marginals, 0)
        return Solution(labels, "optimal", bound, marginals, edge_marginals, log_partition, details)


def _rounding(packed: FlatNetwork, energy: float) -> float:
    """Give the most by which rounding can have misled the choice of labels of this energy."""
    costs, tables = finite_part(packed.costs), finite_part(packed.pairs.as_tables().tables[0])
    depth = costs.min(axis=1, initial=0).sum() + tables.min(axis=(1, 2), initial=0).sum()
    # The terms of any labelling that is as good are at most this large, all together.
    size = abs(energy - packed.offset) + abs(packed.offset) - 2 * depth
    if size < 2**53 and not any((part % 1).any() for part in (costs, tables, np.array(energy))):
        return 0.0
    return float(2.0**-52 * (len(costs) + len(tables)) * size)


class Buckets:
    """A network's factors, each filed under the first of its variables to be eliminated.

    The tables leave out forbidden labels, and nodes with one label left have no axis at all.

    Parameters
    ----------
    packed : FlatNetwork
        As `FlatNetwork.packed` gives it.
    plan : Plan
        The order of elimination.
    monitor : Monitor
        When it says to stop, `OutOfTime` is raised.
    """

    def __init__(self, packed: FlatNetwork, plan: Plan, monitor: Monitor) -> None:
        self._packed, self._monitor = packed, monitor
        self._cliques = {clique[0]: clique for clique in plan.cliques}
        self._step = {node: step for step, node in enumerate(self._cliques)}
        self._allowed = [np.flatnonzero(row) for row in np.isfinite(packed.costs)]
        self._constant = packed.offset
        self._factors: dict[int, list[Factor]] = {node: [] for node in self._cliques}
        self._children: dict[int, list[int]] = {node: [] for node in self._cliques}
        for node, *rest in plan.cliques:
            if rest:
                self._children[rest[0]].append(node)
        for node, costs in enumerate(packed.costs):
            self._file([node], costs[self._allowed[node]])
        tables = packed.pairs.as_tables().tables[0]
        for (a, b), table in zip(packed.graph.edges.tolist(), tables, strict=True):
            if table.any():
                self._file([a, b], table[self._allowed[a][:, None], self._allowed[b]])

    def best_labels(self) -> NDArray[np.int32]:
        """Give a labelling of least energy."""
        messages = self._messages(soft=False)
        choices = [0] * len(self._allowed)
        for node in reversed(self._cliques):
            costs = np.zeros(len(self._allowed[node]))
            for scope, table in self._bucket(node, messages):
                costs += table.T[tuple(choices[other] for other in scope[:0:-1])]
            choices[node] = int(np.argmin(costs))
        return np.array(list(map(np.take, self._allowed, choices)), np.int32)

    def sum_product(self, with_edges: bool) -> tuple[float, Table, Table | None]:
        """Give ``ln Z``, the nodes' marginals and, if asked, the edges'. ``Z`` must not be 0."""
        messages = self._messages(soft=True)
        roots = [float(message) for message in messages.values() if message.ndim == 0]
        edges = self._packed.graph.edges
        wanted: dict[int, set[tuple[int, ...]]] = {node: {(node,)} for node in self._cliques}
        for ends in edges.tolist() if with_edges else ():
            pair = self._free(ends)
            if len(pair) == 2 and pair[1] in self._cliques[pair[0]]:
                wanted[pair[0]].add(pair)
        joint = self._distribute(messages, wanted)
        marginals = np.isfinite(self._packed.costs).astype(np.float64)
        for node in self._cliques:
            marginals[node, self._allowed[node]] = joint[node,]
        log_partition = -self._constant - math.fsum(roots)
        if not with_edges:
            return log_partition, marginals, None
        edge_marginals = marginals[edges[:, 0], :, None] * marginals[edges[:, 1], None, :]
        for (a, b), table in zip(edges.tolist(), edge_marginals, strict=True):
            if (a, b) in joint or (b, a) in joint:
                pair_marginal = joint[a, b] if (a, b) in joint else joint[b, a].T
                table[self._allowed[a][:, None], self._allowed[b]] = pair_marginal
        return log_partition, marginals, edge_marginals

    def _free(self, nodes: list[int]) -> tuple[int, ...]:
        """Give those of the nodes that have a choice of labels, in the order of elimination."""
        return tuple(sorted(self._step.keys() & nodes, key=self._step.__getitem__))

    def _file(self, nodes: list[int], costs: Table) -> None:
        check_time(self._monitor)
        scope = self._free(nodes)
        if not scope:
            self._constant += costs.item()
        else:
            in_order = costs if scope[0] == nodes[0] else costs.T
            self._factors[scope[0]].append(Factor(scope, in_order.squeeze()))

    def _shape(self, scope: tuple[int, ...]) -> list[int]:
        return [len(self._allowed[node]) for node in scope]

    def _bucket(self, node: int, messages: dict[int, Table]) -> list[Factor]:
        sent = [Factor(self._cliques[child][1:], messages[child]) for child in self._children[node]]
        return self._factors[node] + sent

    def _blocks(self, node: int, messages: dict[int, Table]) -> Iterator[tuple[slice, Table]]:
        """Give the sum of a bucket over its whole clique, a few of the node's labels at once."""
        clique = self._cliques[node]
        shape = self._shape(clique)
        tables = [
            costs.reshape([n if v in scope else 1 for v, n in zip(clique, shape, strict=True)])
            for scope, costs in self._bucket(node, messages)
        ]
        # The sum grows from the last axes outward, which keeps NumPy's inner loops long.
        tables.sort(key=lambda table: (table.size, table.shape))
        count = max(1, _BLOCK // math.prod(shape[1:]))
        for first in range(0, shape[0], count):
            check_time(self._monitor)
            labels = slice(first, first + count)
            yield labels, np.asarray(sum(table[labels] for table in tables))

    def _messages(self, soft: bool) -> dict[int, Table]:
        """Eliminate each node in turn, by a minimum or by ``−ln Σ exp(−cost)``."""
        messages: dict[int, Table] = {}
        for node in track(self._cliques, "Elimination"):
            for labels, block in self._blocks(node, messages):
                part = _soft_minimum(block) if soft else block.min(axis=0)
                if labels.start:
                    both = np.stack([messages[node], part])
                    part = _soft_minimum(both) if soft else both.min(axis=0)
                messages[node] = part
        return messages

    def _distribute(
        self, messages: dict[int, Table], wanted: dict[int, set[tuple[int, ...]]]
    ) -> dict[tuple[int, ...], Table]:
        """Go back from the last node to the first, and give the marginals of the wanted scopes.

        A clique's marginal is that of its later nodes, times the first node's distribution given
        them. These are all probabilities, so they need no logarithms.
        """
        joint: dict[tuple[int, ...], Table] = {(): np.ones(())}
        for node, clique in track(reversed(self._cliques.items()), "Marginals", len(self._cliques)):
            scopes = wanted[node] | {self._cliques[child][1:] for child in self._children[node]}
            joint |= {scope: np.empty(self._shape(scope)) for scope in scopes}
            normaliser = _finite(messages.pop(node))
            for labels, block in self._blocks(node, messages):
                belief = np.exp(normaliser - block) * joint[clique[1:]]
                for scope in scopes:
                    joint[scope][labels] = _sum_to(scope, belief, clique)
            for scope in scopes:
                joint[scope] /= joint[scope].sum()
        return joint


def _soft_minimum(costs: Table) -> Table:
    if len(costs) == 1:
        return costs[0]
    lowest = _finite(costs.min(axis=0))
    with np.errstate(divide="ignore"):
        return lowest - np.log(np.exp(lowest - costs).sum(axis=0))


def _finite(costs: Table) -> Table:
    """Put 0 for infinity in costs that are to be subtracted, so that ``inf − inf`` never arises."""
    return np.where(costs < np.inf, costs, 0.0)


def _sum_to(scope: tuple[int, ...], table: Table, clique: tuple[int, ...]) -> Table:
    # One axis at a time from the front: NumPy is slow to sum over many short axes together.
    axis = 0
    for node in clique:
        if node in scope:
            axis += 1
        else:
            table = table.sum(axis=axis)
    return table
