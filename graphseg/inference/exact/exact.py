"""Exact inference on networks of small tree width."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_positive
from ...core.limits import check_memory
from ...network.costs import finite_part
from ...network.edge_costs import LabelRewards, SharedTable
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from ..stage import OutOfTime
from .ordering import Plan, best_plan
from .variable_elimination import Buckets

MAX_NODES = 200_000

# A network is asked about and then solved, and both need the plan.
_plans: WeakKeyDictionary[FlatNetwork, dict[float, Plan | None]] = WeakKeyDictionary()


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
            edges = flat.graph.edges[_has_costs(flat)]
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


def _has_costs(flat: FlatNetwork) -> NDArray[np.bool_]:
    """Tell which edges have any cost. The others do not add to the tree width."""
    pairs = flat.pairs
    if isinstance(pairs, SharedTable):
        return (flat.graph.pack_edges(pairs.strength) != 0) & pairs.table.any()
    if isinstance(pairs, LabelRewards):
        return flat.graph.pack_edges([np.count_nonzero(block, -1) > 0 for block in pairs.rewards])
    return flat.graph.pack_edges([np.count_nonzero(block, (-2, -1)) > 0 for block in pairs.tables])
