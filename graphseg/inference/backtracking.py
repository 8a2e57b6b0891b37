"""Hard constraints: arc consistency, and a backtracking search for labels that break none.

The search maintains generalised arc consistency after each choice, and chooses first for the nodes
that have lost labels. After a dead end it goes on choosing for the node that failed, until that has
a label: the last-conflict heuristic.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import TooLargeError
from ..core.jit import Int, lean_inline, lean_kernel
from ..network.costs import has_infinity
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from ..network.star import StarConstraints
from .base import Solution
from .factor_graph import FactorGraph, Factors, label_at, scope_of, slots_of, table_of
from .monitor import Monitor

_SATISFIED, _CONTRADICTORY, _UNDECIDED = range(3)

_BUDGET = 2_000_000  # Table entries read between looks at the clock and at Ctrl-C.
# It gives up after reading so many, and so many times each entry for each label.
_PATIENCE, _PASSES = 100_000_000, 4

# The last three say for which node to choose next, in that order of preference.
_FIELDS = "n_waiting", "n_removed", "depth", "last_conflict", "next_removed", "next_node"
_COUNTS = np.dtype([(name, "i8") for name in _FIELDS])


class _Search(NamedTuple):
    """The labels that are still ``allowed``, and how the search came to them.

    Attributes
    ----------
    stack, is_waiting : (n_factors,) ndarray
        The factors that must be revised, since one of their nodes has lost a label.
    removed : (n_nodes · K, 2) ndarray
        The nodes and labels that have been ruled out, in order.
    choices : (n_nodes, 5) ndarray
        Each choice's node and label, and the counts to go back to.
    """

    allowed: NDArray[np.bool_]
    supported: NDArray[np.bool_]
    stack: NDArray[np.int64]
    is_waiting: NDArray[np.bool_]
    removed: NDArray[np.int32]
    choices: NDArray[np.int64]
    counts: Any

    @classmethod
    def of(cls, factors: Factors, costs: NDArray[np.float64], chooses: bool) -> "_Search":
        """Begin a search. One that never ``chooses`` only enforces arc consistency."""
        n_factors, first = len(factors.offsets), 0 if chooses else costs.size
        return cls(
            costs < np.inf,
            np.zeros(costs.shape, bool),
            np.arange(n_factors),
            np.ones(n_factors, bool),
            np.empty((costs.size, 2), np.int32),
            np.empty((len(costs), 5), np.int64),
            np.array([(n_factors, 0, 0, -1, first, first)], _COUNTS),
        )


def arc_consistent(network: FactorGraph, costs: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Also forbid each label that some factor rules out. Give ``None`` if a node has none."""
    costs = costs.copy()
    if network.has_hard_constraints:
        search = _Search.of(network.factors, costs, chooses=False)
        if _backtrack(network.factors, costs, search, 2**62) == _CONTRADICTORY:
            return None
        costs[~search.allowed] = np.inf
    return costs


def allowed_labels(flat: FlatNetwork, preferred: NDArray[np.int32], monitor: Monitor) -> Solution:
    """Find labels of finite energy. Each node tries its preferred label, and then the cheapest.

    The status is ``"finished"`` if they were found. If not, the labels are those preferred, and
    ``"optimal"`` means that every labelling is forbidden.
    """
    try:
        if (constraints := _constraints(flat)) is None:
            return Solution(preferred, "not_converged")
        network = FactorGraph(constraints)
        factors, costs = network.factors, network.flat.costs.copy()
    except TooLargeError:
        return Solution(preferred, "not_converged")
    search = _Search.of(factors, costs, chooses=True)
    costs[np.arange(len(costs)), flat.graph.pack(preferred)] = -np.inf
    patience = _PATIENCE + _PASSES * flat.n_labels * int(network.table_sizes.sum())
    for _ in range(0, patience, _BUDGET):
        outcome = _backtrack(factors, costs, search, _BUDGET)
        if outcome == _SATISFIED:
            labels = search.allowed.argmax(axis=1).astype(np.int32)
            return Solution(flat.graph.unpack(labels), "finished")
        if outcome == _CONTRADICTORY:
            return Solution(preferred, "optimal")
        if monitor.interruption:
            break
    return Solution(preferred, monitor.interruption or "not_converged")


def _constraints(flat: FlatNetwork) -> FlatNetwork | None:
    """Give edges and factor tables on the same nodes, which forbid what the network does."""
    pairs, stars = flat.pairs, flat.groups_of(StarConstraints)
    if shared := pairs.as_shared():  # Edges of equal strength share a table.
        finite = has_infinity(shared.table)
        strength = tuple(np.where(s == np.inf, s, finite * (s > 0)) for s in shared.strength)
        pairs = shared.with_blocks(flat.graph, strength)
    flat = replace(flat, pairs=pairs, others=(*flat.groups_of(FactorTables), *stars))
    return flat.reduced(sums=False, keeping=[FactorTables.kind]) if stars else flat


@lean_kernel
def _backtrack(factors: Factors, costs: NDArray[np.float64], search: _Search, budget: int) -> int:
    """Go on for about ``budget`` table entries, trying each node's labels by their costs."""
    counts = search.counts[0]
    while budget > 0:
        if counts.n_waiting:
            counts.n_waiting -= 1
            factor = search.stack[counts.n_waiting]
            search.is_waiting[factor] = False
            budget -= len(table_of(factors, factor))
            if not _revise(factors, search, factor):
                if not counts.depth:
                    return _CONTRADICTORY
                _retract(factors, search)
        elif counts.last_conflict >= 0:
            if not _choose(factors, costs, search, counts.last_conflict):
                counts.last_conflict = -1
        elif counts.next_removed < counts.n_removed:
            _choose(factors, costs, search, np.int64(search.removed[counts.next_removed, 0]))
            counts.next_removed += 1
        elif counts.next_node < len(costs):
            _choose(factors, costs, search, counts.next_node)
            counts.next_node, budget = counts.next_node + 1, budget - 1
        else:
            return _SATISFIED
    return _UNDECIDED


@lean_inline
def _revise(factors: Factors, search: _Search, factor: Int) -> bool:
    """Remove the labels that are in no allowed entry of a factor. Tell whether it has any."""
    table, found = table_of(factors, factor), False
    first, last = factors.starts[factor], factors.starts[factor + 1]
    for index in range(len(table)):
        allowed = table[index] < np.inf
        for slot in range(first, last):
            allowed = (
                allowed and search.allowed[factors.nodes[slot], label_at(factors, slot, index)]
            )
        for slot in range(first, last if allowed else first):
            search.supported[factors.nodes[slot], label_at(factors, slot, index)] = True
        found |= allowed
    for node in scope_of(factors, factor):
        for label in range(search.allowed.shape[1] if found else 0):
            if search.allowed[node, label] and not search.supported[node, label]:
                _remove(factors, search, node, label)
            search.supported[node, label] = False
    return found


@lean_inline
def _choose(factors: Factors, costs: NDArray[np.float64], search: _Search, node: Int) -> bool:
    """Keep only the cheapest of a node's labels. Tell whether it had others."""
    counts, best, before = search.counts[0], -1, search.counts[0].n_removed
    for label in range(costs.shape[1]):
        if search.allowed[node, label] and (best < 0 or costs[node, label] < costs[node, best]):
            best = label
    for label in range(costs.shape[1]):
        if search.allowed[node, label] and label != best:
            _remove(factors, search, node, label)
    if counts.n_removed == before:
        return False
    choice, counts.depth = search.choices[counts.depth], counts.depth + 1
    choice[0], choice[1], choice[2] = node, best, before
    choice[3], choice[4] = counts.next_removed, counts.next_node
    return True


@lean_inline
def _retract(factors: Factors, search: _Search) -> None:
    """Undo the last choice and all that followed from it, and rule its label out."""
    counts = search.counts[0]
    counts.depth -= 1
    choice = search.choices[counts.depth]
    for place in range(choice[2], counts.n_removed):
        search.allowed[search.removed[place, 0], search.removed[place, 1]] = True
    counts.n_removed, counts.next_removed, counts.next_node = choice[2], choice[3], choice[4]
    if counts.last_conflict < 0:
        counts.last_conflict = choice[0]
    _remove(factors, search, choice[0], choice[1])


@lean_inline
def _remove(factors: Factors, search: _Search, node: Int, label: Int) -> None:
    counts = search.counts[0]
    search.allowed[node, label] = False
    search.removed[counts.n_removed, 0], search.removed[counts.n_removed, 1] = node, label
    counts.n_removed += 1
    for slot in slots_of(factors, node):
        factor = factors.owners[slot]
        if not search.is_waiting[factor]:
            search.stack[counts.n_waiting], search.is_waiting[factor] = factor, True
            counts.n_waiting += 1
