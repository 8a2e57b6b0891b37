"""Region terms, label costs and star constraints as extra nodes and directed edges of a move.

The first two are sums of terms ``min(γ, θ · count)``, each of which one auxiliary node makes
submodular (Kohli, Ladický and Torr 2009; Delong et al. 2012). In a move to label α:

- A *gain* node saves γ by moving, and then pays θ for each of its members that is not α.
  It stands for "α becomes this region's majority", or for "this label is no longer used".
- A *loss* node costs θ for each member of a given label that moves, until it moves itself at a
  fixed cost. It stands for "this region loses its majority", or for "α comes into use".

The auxiliary nodes keep no label. Their costs are set before each move, from the labels' counts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...network.costs import finite_part
from ...network.flat import FlatNetwork
from ...network.label_costs import LabelCosts
from ...network.pn_potts import RobustPotts
from ...network.star import StarConstraints
from ..adjacency import sort_arcs
from .dynamic_maxflow import ANY, ActiveSet, Search, add_nodes
from .layout import EVERY, GAIN, LOSS, NONE, DirectedEdges, Problem

KINDS = (RobustPotts.kind, LabelCosts.kind, StarConstraints.kind)


class HigherOrder:
    """Adds a network's other groups to its `Problem`, and keeps them in step with the labels.

    Attributes
    ----------
    problem : Problem
        With the auxiliary nodes after all others, and the directed edges after those listed.
    violating : ndarray
        The nodes at either end of a star constraint that the first labels break.
    """

    def __init__(self, flat: FlatNetwork, problem: Problem) -> None:
        self._first = self._size = problem.labels.size
        mask = flat.graph.mask if len(problem.lattice.steps) else None
        self._nodes = nodes = np.arange(self._first) if mask is None else np.flatnonzero(mask)
        self._labels, self._n_labels = problem.labels[nodes], flat.n_labels
        self._edges: list[tuple[Any, ...]] = []
        self.violating = nodes[:0]
        for star in flat.groups_of(StarConstraints):
            ends = nodes[np.stack([star.children, star.parents])]
            self._join(ends[0], ends[1], star.label, _big_m(flat, problem))
            broken = np.greater(*(problem.labels[ends] == star.label))
            self.violating = np.append(self.violating, ends[:, broken])
        self._regions = [self._add_regions(group) for group in flat.groups_of(RobustPotts)]
        self._label_costs = next(iter(flat.groups_of(LabelCosts)), None)
        if self._label_costs:
            self._add_label_costs(self._label_costs)
        if problem.big_m < np.inf:  # A forbidden pair must outweigh these terms too.
            problem = problem._replace(big_m=_big_m(flat, problem))
        self.problem = self._extended(problem)
        self._earlier = np.full((flat.n_labels, self._size - self._first), NONE, np.int32)

    def prepare(
        self, problem: Problem, search: Search, sets: ActiveSet, old: int, new: int
    ) -> None:
        """Set the auxiliary nodes for one move, and make pending whatever that may affect."""
        gains, losing = problem.directed.gains, problem.directed.losing
        labels = problem.labels[self._nodes]
        if len(changed := np.flatnonzero(labels != self._labels)):
            self._recount(labels, changed)
            if self._label_costs:
                self._rewire(problem, search, labels, changed)
                add_nodes(sets.pending, self._last(self._n_labels))
        self._labels, problem.labels[self._first :] = labels, old
        for group, counts, gain_nodes, loss_nodes in self._regions:
            majority = counts.argmax(axis=1)
            switching_cost = group.strength - group.slope * (group.sizes - counts.max(axis=1))
            loses_majority = (switching_cost > 0) & (majority != new)
            gains[gain_nodes], gains[loss_nodes] = (
                group.strength,
                np.where(loses_majority, -switching_cost, 0),
            )
            losing[loss_nodes] = np.where(loses_majority, majority, NONE)
        if self._label_costs:
            costs, used = self._label_costs.costs, self._counts > 0
            gains[-len(costs) :] = costs * used * (np.arange(len(costs)) != new)
            gains[-len(costs) - 1] = 0 if used[new] else -costs[new]
            losing[-len(costs) - 1] = NONE if used[new] else EVERY
        # Arcs that have lost their capacity since this label's last move give their flow back.
        stale = (self._earlier[new] != losing) & (self._earlier[new] != NONE)
        if stale.any():
            arcs = problem.neighbours[problem.directed.starts[self._first] : 2 * self._n_edges]
            members = np.zeros(self._first, bool)
            members[arcs[stale.repeat(self._degrees[self._first :])]] = True
            add_nodes(sets.pending[new], members)
        self._earlier[new] = losing
        if old != ANY:  # A swap looks only at one label's members, and each time at another's.
            for nodes in sets.members[old], sets.pending[new]:
                add_nodes(nodes, self._last(len(gains)))

    def _last(self, count: int) -> NDArray[np.bool_]:
        marks = np.zeros(self._size, bool)
        marks[self._size - count :] = True
        return marks

    def _new_nodes(self, count: int) -> NDArray[np.intp]:
        self._size += count
        return np.arange(self._size - count, self._size)

    def _join(self, tails: Any, heads: Any, kind: int, capacity: Any) -> None:
        self._edges.append(tuple(np.broadcast_arrays(tails, heads, np.int32(kind), capacity)))

    def _add_regions(self, group: RobustPotts) -> tuple[RobustPotts, Any, Any, Any]:
        gain_nodes, loss_nodes = (self._new_nodes(len(group.strength)) for _ in range(2))
        members, regions = self._nodes[group.members], group.regions[group.members]
        self._join(gain_nodes[regions], members, GAIN, group.slope[regions])
        self._join(members, loss_nodes[regions], LOSS, group.slope[regions])
        return group, group.counts(self._labels), gain_nodes - self._first, loss_nodes - self._first

    def _add_label_costs(self, group: LabelCosts) -> None:
        """One node dissenting must outweigh any label's cost. These edges and nodes come last."""
        self._counts, capacity = group.counts(self._labels), 2 * group.costs.max()
        self._join(self._nodes, self._new_nodes(1), LOSS, capacity)
        self._join(self._new_nodes(self._n_labels)[self._labels], self._nodes, GAIN, capacity)

    def _extended(self, problem: Problem) -> Problem:
        tails, heads, kinds, capacity = map(np.concatenate, zip(*self._edges, strict=True))
        self._edges.clear()
        n_listed, n_auxiliary = len(problem.strength), self._size - self._first
        ends = np.empty(2 * (n_listed + len(kinds)), np.intp)
        ends[problem.ends ^ 1] = problem.neighbours
        ends[2 * n_listed :: 2], ends[2 * n_listed + 1 :: 2] = tails, heads
        starts, neighbours, arcs = (a.astype(np.uint32) for a in sort_arcs(ends, self._size))
        self._degrees, self._n_edges = np.diff(starts), len(ends) // 2
        stops = starts[1:].copy()
        if len(problem.lattice.steps):  # A pixel is still listed when a move first reaches it.
            stops[: self._first] = 0
        more = np.broadcast_to(capacity[:, None], (len(kinds), problem.strength.shape[1]))
        auxiliary = np.zeros(n_auxiliary), np.full(n_auxiliary, NONE, np.int32)
        return problem._replace(
            labels=np.append(problem.labels, np.full(n_auxiliary, -1, np.int32)),
            starts=starts[:-1].copy(),
            stops=stops,
            neighbours=neighbours,
            ends=arcs,
            strength=np.concatenate([problem.strength, more]),
            listed=np.array([len(arcs), self._n_edges]) * bool(len(problem.lattice.steps)),
            directed=DirectedEdges(n_listed, kinds, starts, *auxiliary),
        )

    def _recount(self, labels: NDArray[np.int32], changed: NDArray[np.intp]) -> None:
        for step, which in ((-1, self._labels[changed]), (1, labels[changed])):
            for group, counts, _, _ in self._regions:
                regions = group.regions[changed]
                np.add.at(counts, (regions[regions >= 0], which[regions >= 0]), step)
            if self._label_costs:
                np.add.at(self._counts, which, step)

    def _rewire(
        self, problem: Problem, search: Search, labels: NDArray[np.int32], changed: NDArray[np.intp]
    ) -> None:
        """Let each node's last directed edge come from the gain node of its present label."""
        first, nodes = self._size - self._n_labels, self._nodes[changed]
        problem.neighbours[problem.starts[nodes] + self._degrees[nodes] - 1] = (
            first + labels[changed]
        )
        arcs = slice(2 * self._n_edges - len(labels), 2 * self._n_edges)
        order = np.argsort(labels.astype(np.uint16), kind="stable")
        problem.neighbours[arcs] = self._nodes[order]
        problem.ends[arcs] = 2 * (self._n_edges - len(labels) + order)
        problem.stops[first:] = arcs.start + np.cumsum(self._counts)
        problem.starts[first:] = problem.stops[first:] - self._counts
        search.current_arcs[first:] = 0


def repair_stars(flat: FlatNetwork, labels: NDArray[np.int32]) -> None:
    """Give each node that is cut off from its star's centre its next best label, in place."""
    for star in flat.groups_of(StarConstraints):
        packed, ancestors = flat.graph.pack(labels), np.arange(flat.graph.n_nodes)
        ancestors[star.children] = star.parents
        connected = packed == star.label
        for _ in range(len(packed).bit_length()):  # Each round looks twice as far.
            nodes = np.flatnonzero(connected)
            connected[nodes] = connected[ancestors[nodes]]
            if (ancestors[ancestors[nodes]] == ancestors[nodes]).all():
                break
            ancestors[nodes] = ancestors[ancestors[nodes]]
        cut_off = flat.graph.unpack((packed == star.label) & ~connected, False)
        costs = flat.costs[cut_off].astype(np.float64)
        costs[:, star.label] = np.inf
        labels[cut_off] = np.where(costs.min(axis=1) < np.inf, costs.argmin(axis=1), star.label)


def _big_m(flat: FlatNetwork, problem: Problem) -> float:
    """Give a cost that outweighs all finite ones together."""
    strength = finite_part(problem.strength).sum() + finite_part(problem.lattice.strength).sum()
    total = np.abs(finite_part(flat.graph.pack(flat.costs))).sum(dtype=np.float64)
    total += finite_part(problem.tables).max(initial=0) * strength
    total += sum(group.strength.sum() for group in flat.groups_of(RobustPotts))
    return float(1 + 2 * (total + sum(group.costs.sum() for group in flat.groups_of(LabelCosts))))
