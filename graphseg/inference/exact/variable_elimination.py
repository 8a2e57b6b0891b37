"""Exact inference on networks of small tree width."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.cache import cached
from ...core.checks import check_positive
from ...core.errors import InputError
from ...core.parallel import chunks
from ...network.costs import finite_part
from ...network.evidence import node_numbers
from ...network.flat import FlatNetwork
from ..adjacency import components
from ..backtracking import arc_consistent
from ..base import TASKS, BaseEngine, Solution
from ..factor_graph import FactorGraph
from ..incumbent import Incumbent
from ..monitor import Monitor, OutOfTime, check_time
from .bucket_tree import BucketTree, decodable
from .ordering import MAX_MESSAGE, Plan, best_plan

MAX_NODES = 200_000
# Planning takes a noticeable time on more nodes than this.
MOST_TO_TRY = 20_000

# `eliminate` keeps its messages if they have at most so many entries, and none has over so many.
_MOST_TO_KEEP = 2**26
_LARGEST_TO_PASS = 2**27

# Hard constraints are propagated before planning if the tables have at most this many entries.
_MOST_TO_PROPAGATE = 10**7


class Elimination(NamedTuple):
    """A factor graph, its node costs without the labels that cannot occur, and a plan for them."""

    network: FactorGraph
    costs: NDArray[np.float64]
    plan: Plan

    @classmethod
    def of(
        cls,
        network: FactorGraph,
        limit: float,
        costs: NDArray[np.float64] | None = None,
        last: NDArray[np.bool_] | None = None,
        max_message: float = MAX_MESSAGE,
    ) -> "Elimination | None":
        """Plan for the network's node costs, or for others, as `best_plan` does."""
        costs = network.flat.costs if costs is None else costs
        if network.table_sizes.sum() <= _MOST_TO_PROPAGATE:
            kept = arc_consistent(network, costs)
            # If no labelling is allowed, any one of them shows it.
            costs = holding(costs, costs.argmin(axis=1)) if kept is None else kept
        plan = best_plan((costs < np.inf).sum(axis=1), network.neighbours, limit, last, max_message)
        return None if plan is None else cls(network, costs, plan)

    def tree(self, keeps_messages: bool = True) -> BucketTree:
        """Give the junction tree. Its energies are the network's, less ``network.constant``."""
        return BucketTree(self.network.factors, self.costs, self.plan, keeps_messages)


def holding(
    costs: NDArray[np.float64], labels: NDArray[np.integer], held: NDArray[np.bool_] | None = None
) -> NDArray[np.float64]:
    """Give node costs that allow only these labels, at the ``held`` nodes or else at all."""
    others = labels[:, None] != np.arange(costs.shape[1])
    return np.where(others if held is None else others & held[:, None], np.inf, costs)


@dataclass(frozen=True, kw_only=True, eq=False)
class Exact(BaseEngine):
    """Variable elimination: the best labelling, the marginals and ``ln Z``, exactly.

    Each node in turn is taken out of the sum of the tables that hold it::

        m(rest) = min over y_i of Σ_f θ_f(y_i, rest)      or      −ln Σ over y_i of exp(−Σ_f θ_f)

    The work is exponential in the tree width, which is estimated first, by min-fill.

    Parameters
    ----------
    max_entries : float
        Refuse a network whose tables would have more entries than this, all steps together.
    edge_marginals : bool
        Whether to give the marginals of the edges and of all other factors too.
    query : sequence, optional
        Nodes, named as in evidence, for marginal MAP: they get their most probable labels with
        all other nodes summed out. The others then get their best labels given those.

    Returns
    -------
    Result
        From `run`: ``labels``, ``marginals``, ``log_partition`` and ``details["width"]``; with a
        ``query``, also ``details["log_probability"]`` of its labels. A run that meets its time
        limit has no marginals to give.

    Examples
    --------
    >>> import graphseg as gs
    >>> result = Exact().run(gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]]))
    >>> result.labels.tolist(), result.marginals[1].round(2)
    ([0, 0, 0], array([0.71, 0.29]))

    References
    ----------
    .. [1] R. Dechter, "Bucket elimination: a unifying framework for reasoning", Artificial
           Intelligence 113(1–2), 1999.
    """

    name = "exact"
    tasks = tuple(TASKS)
    kinds = ("edges", "factors")
    guarantees = ("exact",)
    takes_any_grid = True

    max_entries: float = 1e9
    edge_marginals: bool = False
    query: Sequence[Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self.max_entries, "max_entries")
        if self.query is not None and (isinstance(self.query, str) or not np.iterable(self.query)):
            raise InputError(f"The query must be a list of nodes, such as [{self.query!r}].")
        if self.query is not None and self.task != "map":
            raise InputError("A query asks for labels, by marginal MAP. Use it with task='map'.")

    def elimination(self, flat: FlatNetwork) -> Elimination | None:
        """Give the order of elimination and its cost, or ``None`` if that is past the limits."""
        if flat.graph.n_nodes > MAX_NODES:
            return None

        def plan() -> Elimination | None:
            network = FactorGraph(flat)
            if self.edge_marginals:
                network = FactorGraph(flat, _dependent_edges(network))
            return Elimination.of(network, self.max_entries, last=self._queried(flat))

        return cached(flat, self, plan)

    def refusal(self, flat: FlatNetwork) -> str | None:
        # A pairwise form numbers the nodes anew, and may keep only the least energy.
        if self.query is not None and flat.as_kinds(self.kinds) is None:
            return "answers a query only on a network of edges and factor tables"
        return super().refusal(flat)

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.graph.n_nodes > MAX_NODES:
            return (
                f"takes at most {MAX_NODES:,} nodes, in a graph of small tree width, but this "
                f"network has {flat.graph.n_nodes:,}"
            )
        if self.elimination(flat) is None:
            return (
                "would not finish: this network's tree width is too large, and every order of "
                f"elimination tried needs a huge table, or over {self.max_entries:.3g} entries"
            )
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        elimination = self.elimination(flat)
        assert elimination is not None
        (network, _, plan), tree = elimination, elimination.tree()
        details: dict[str, Any] = {"width": plan.width, "entries": int(plan.entries)}
        found = Solution(self.start(flat), "time_limit", details=details)
        try:
            tree.eliminate(monitor)
            labels = flat.graph.unpack(tree.best_labels())
            energy = flat.energy(labels)
            if energy == np.inf:
                return Solution(labels, "optimal")
            found = replace(found, labels=labels, lower_bound=energy - _rounding(network, energy))
            cost = tree.eliminate(monitor, network.n_nodes)
            nodes, tables = tree.marginals(monitor, self.edge_marginals)
            if (queried := self._queried(flat)) is not None:
                labels, least = marginal_map(elimination, tree, queried, monitor)
                details = {**details, "log_probability": cost - least}
                found = replace(found, labels=flat.graph.unpack(labels), details=details)
        except OutOfTime:
            return found
        monitor.report(flat.energy(found.labels), lambda: found.labels, found.lower_bound)
        return replace(
            found,
            status="optimal",
            marginals=flat.graph.unpack(nodes, 0),
            log_partition=-network.constant - cost,
            **({} if tables is None else network.unpack_marginals(nodes, tables)),
        )

    def draw(
        self, flat: FlatNetwork, count: int, thin: int, monitor: Monitor
    ) -> Iterator[NDArray[np.int32]]:
        """Give ``count`` independent samples, by going back through the junction tree."""
        elimination, rng = self.elimination(flat), np.random.default_rng(self.seed)
        assert elimination is not None
        tree, n_nodes = elimination.tree(), flat.graph.n_nodes
        with suppress(OutOfTime):
            if tree.eliminate(monitor, n_nodes) == np.inf:
                raise InputError(
                    "Every labelling of this network is forbidden, so it has no samples."
                )
            for part in chunks(count, 2**20 // (n_nodes + 1)):
                check_time(monitor)
                yield from map(flat.graph.unpack, tree.samples(part.stop - part.start, rng))

    def _queried(self, flat: FlatNetwork) -> NDArray[np.bool_] | None:
        if self.query is None:
            return None
        queried = np.zeros(flat.graph.shape, bool)
        queried.flat[node_numbers(self.query, flat.graph, "query")] = True
        return flat.graph.pack(queried)


def eliminate(best: Incumbent[Any], monitor: Monitor, entries: float) -> None:
    """Make an incumbent optimal, if variable elimination can in this many entries and in time.

    Messages that are too large to keep still give the least energy, and the labels of the last
    nodes. Those are then held, and the narrower network that is left is solved again.
    """
    if not entries or best.network.n_nodes > MOST_TO_TRY:
        return
    network = best.network.as_factor_graph()
    costs = network.flat.costs
    while network.table_sizes.sum() <= entries and not best.is_optimal:
        if not (elimination := Elimination.of(network, entries, costs, None, _LARGEST_TO_PASS)):
            return
        keeps = bool(elimination.plan.messages.sum() <= _MOST_TO_KEEP)
        tree = elimination.tree(keeps)
        try:
            least = tree.eliminate(monitor)
        except OutOfTime:
            return
        labels = tree.best_labels()
        if keeps or least == np.inf:
            best.offer(labels)
            best.raise_bound(best.energy)
        else:
            best.raise_bound(least - network.scale.rounding(abs(least)))
            costs = holding(elimination.costs, labels, decodable(elimination.plan))
        del tree


def marginal_map(
    elimination: Elimination, tree: BucketTree, queried: NDArray[np.bool_], monitor: Monitor
) -> tuple[NDArray[np.int32], float]:
    """Give the labels, and ``−ln`` of the total weight of those that agree at the queried nodes.

    The plan must have those nodes last. The tree is left holding them at their labels.
    """
    free = (elimination.costs < np.inf).sum(axis=1) > 1
    least = tree.eliminate(monitor, n_summed=int(np.count_nonzero(free & ~queried)))
    tree.set_costs(holding(elimination.costs, tree.best_labels(), queried))
    tree.eliminate(monitor)
    return tree.best_labels(), least


def _dependent_edges(network: FactorGraph) -> NDArray[np.bool_]:
    """Mark the edges whose ends are connected by factors, even if the edge itself costs nothing."""
    edges = network.flat.pairs.has_costs()
    if edges.all():
        return edges
    first, second = components(network.neighbours, network.n_nodes)[network.flat.graph.edges.T]
    return np.asarray(first == second)


def _rounding(network: FactorGraph, energy: float) -> float:
    """Give the most by which rounding can have misled the choice of labels of this energy."""
    costs = finite_part(network.source.graph.pack(network.source.costs))
    offset, depth = network.source.offset, costs.min(axis=1, initial=0).sum()
    # The terms of any labelling that is as good are at most this large, all together.
    size = abs(energy - offset) + abs(offset) - 2 * (depth + network.scale.trivial_bound)
    if size < 2**53 and network.has_integer_costs and not energy % 1 and not (costs % 1).any():
        return 0.0
    return float(2.0**-52 * (network.n_nodes + network.n_factors) * size)
