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
from .dynamic_maxflow import (
    ANY,
    EVERY,
    GAIN,
    LOSS,
    MEMBERS,
    NONE,
    PENDING,
    DirectedEdges,
    add_nodes,
)
from .layout import ARC, Problem, check_edges_fit, list_arcs
from .search_trees import listed_graph

KINDS = (RobustPotts.kind, LabelCosts.kind, StarConstraints.kind)


class HigherOrder:
    """Adds a network's other groups to its `Problem`, and keeps them in step with the labels.

    Attributes
    ----------
    problem : Problem
        With the auxiliary nodes after all others, and the directed edges after all others.
    graph : FlowGraph
        With a record for every node. A pixel's other arcs are still listed when a move reaches it.
    directed : DirectedEdges
    """

    def __init__(self, flat: FlatNetwork, problem: Problem) -> None:
        self._first = self._size = problem.labels.size
        mask = flat.graph.mask if len(problem.lattice.steps) else None
        self._nodes = nodes = np.arange(self._first) if mask is None else np.flatnonzero(mask)
        self._labels, self._n_labels = problem.labels[nodes], flat.n_labels
        self._edges: list[tuple[Any, ...]] = []
        self._violating = nodes[:0]
        for star in flat.groups_of(StarConstraints):
            ends = nodes[np.stack([star.children, star.parents])]
            self._join(ends[0], ends[1], star.label, _big_m(flat, problem))
            broken = np.greater(*(problem.labels[ends] == star.label))
            self._violating = np.append(self._violating, ends[:, broken])
        n_star_edges = sum(len(edges[0]) for edges in self._edges)
        self._regions = [self._add_regions(group) for group in flat.groups_of(RobustPotts)]
        self._label_costs = next(iter(flat.groups_of(LabelCosts)), None)
        if self._label_costs:
            self._add_label_costs(self._label_costs)
        if problem.edges.big_m < np.inf:  # A forbidden pair must outweigh these terms too.
            problem = problem._replace(edges=problem.edges._replace(big_m=_big_m(flat, problem)))
        self._extend(problem)
        self._earlier = np.full((flat.n_labels, self._size - self._first), NONE, np.int32)
        self._is_unbalanced = np.ones(self._size - self._first, bool)
        self._balance_regions(self.directed.first_edge + n_star_edges)

    def widened(self, pending: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Add auxiliary nodes to the pending ones, and both ends of each broken constraint."""
        pending = np.append(pending, self._is_unbalanced)
        pending[self._violating] = True
        return pending

    def update(self, sets: NDArray[np.uint64]) -> None:
        """Follow a move that has changed some labels."""
        labels = self.problem.labels[self._nodes]
        changed = np.flatnonzero(labels != self._labels)
        self._recount(labels, changed)
        if self._label_costs:
            self._rewire(labels, changed)
            add_nodes(sets[PENDING], self._last(self._n_labels))
        self._labels = labels

    def prepare(self, sets: NDArray[np.uint64], old: int, new: int) -> None:
        """Set the auxiliary nodes for one move, and make pending whatever that may affect."""
        gains, losing = self.directed.gains, self.directed.losing
        self.problem.labels[self._first :] = old
        for group, counts, gain_nodes, loss_nodes in self._regions:
            majority, switching_cost = _majorities(group, counts)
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
            arcs = self.graph.arcs["head"][self._first_arc :]
            members = np.zeros(self._first, bool)
            members[arcs[stale.repeat(self._degrees[self._first :])]] = True
            add_nodes(sets[PENDING, new], members)
        self._earlier[new] = losing
        if old != ANY:  # A swap looks only at one label's members, and each time at another's.
            for nodes in sets[MEMBERS, old], sets[PENDING, new]:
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

    def _balance_regions(self, first_edge: int) -> None:
        """Begin with each region's flow from its gain node, through its majority, to its loss node.

        That changes no member's excess. Where no member differs, it leaves the move nothing to do.
        """
        for group, counts, gain_nodes, loss_nodes in self._regions:
            majority, switching_cost = _majorities(group, counts)
            regions, most = group.regions[group.members], counts.max(axis=1)
            held = majority[regions]
            share = (switching_cost.clip(min=0) / most.clip(min=1))[regions]
            share *= self._labels[group.members] == held
            edges = self.graph.flows[:, first_edge : first_edge + 2 * len(held)]
            for label, flows in enumerate(edges):
                np.multiply(share, held != label, out=flows.reshape(2, -1))
                loses_majority = (switching_cost > 0) & (majority != label)
                self._earlier[label, loss_nodes] = np.where(loses_majority, majority, NONE)
            self._is_unbalanced[gain_nodes] = self._is_unbalanced[loss_nodes] = most < group.sizes
            first_edge += 2 * len(held)

    def _add_label_costs(self, group: LabelCosts) -> None:
        """One node dissenting must outweigh any label's cost. These edges and nodes come last."""
        self._counts, capacity = group.counts(self._labels), 2 * group.costs.max()
        self._join(self._nodes, self._new_nodes(1), LOSS, capacity)
        self._join(self._new_nodes(self._n_labels)[self._labels], self._nodes, GAIN, capacity)

    def _extend(self, problem: Problem) -> None:
        tails, heads, kinds, capacity = map(np.concatenate, zip(*self._edges, strict=True))
        self._edges.clear()
        n_steps, n_listed = len(problem.lattice.steps), len(problem.arcs) // 2
        first_edge, n_auxiliary = len(problem.edges.strength), self._size - self._first
        self._n_edges, n_labels = first_edge + len(kinds), self._n_labels
        check_edges_fit(self._n_edges, n_labels + problem.edges.strength.shape[1] + 4)
        ends = np.empty(2 * (n_listed + len(kinds)), np.intp)
        ends[problem.arcs["end"] ^ 1] = problem.arcs["head"]
        ends[2 * n_listed :: 2], ends[2 * n_listed + 1 :: 2] = tails, heads
        starts, arcs = list_arcs(ends, self._size)
        self._degrees = np.diff(starts)
        if n_steps:  # Leave room after each pixel's arcs, and number the lattice's edges first.
            room = 2 * n_steps * np.minimum(np.arange(self._size + 1), self._first)
            arcs["end"] += np.uint32(2 * first_edge)
            starts, packed, arcs = starts + room, arcs, np.empty(len(arcs) + room[-1], ARC)
            places = np.arange(len(packed)) + room[:-1].repeat(self._degrees)
            arcs.view(np.uint64)[places] = packed.view(np.uint64)
        self.graph, self._first_arc = (
            listed_graph(starts, arcs, self._n_edges, n_labels),
            starts[self._first],
        )
        if n_steps:
            pixels = self.graph.nodes[: self._first]
            pixels["stop"] -= 2 * n_steps
            pixels["is_listed"] = False
        more = np.broadcast_to(capacity[:, None], (len(kinds), problem.edges.strength.shape[1]))
        self.problem = problem._replace(
            labels=np.append(problem.labels, np.full(n_auxiliary, -1, np.int32)),
            edges=problem.edges._replace(strength=np.concatenate([problem.edges.strength, more])),
        )
        auxiliary = np.zeros(n_auxiliary), np.full(n_auxiliary, NONE, np.int32)
        self.directed = DirectedEdges(first_edge, self._first, kinds, *auxiliary)

    def _recount(self, labels: NDArray[np.int32], changed: NDArray[np.intp]) -> None:
        for step, which in ((-1, self._labels[changed]), (1, labels[changed])):
            for group, counts, _, _ in self._regions:
                regions = group.regions[changed]
                np.add.at(counts, (regions[regions >= 0], which[regions >= 0]), step)
            if self._label_costs:
                np.add.at(self._counts, which, step)

    def _rewire(self, labels: NDArray[np.int32], changed: NDArray[np.intp]) -> None:
        """Let each node's last directed edge come from the gain node of its present label."""
        (records, arcs, _, _), nodes = self.graph, self._nodes[changed]
        first, first_arc = self._size - self._n_labels, len(arcs) - len(labels)
        arcs["head"][records["start"][nodes] + self._degrees[nodes] - 1] = first + labels[changed]
        order = np.argsort(labels.astype(np.uint16), kind="stable")
        arcs["head"][first_arc:] = self._nodes[order]
        arcs["end"][first_arc:] = 2 * (self._n_edges - len(labels) + order)
        gain_nodes, stops = records[first:], first_arc + np.cumsum(self._counts)
        gain_nodes["start"], gain_nodes["stop"] = stops - self._counts, stops
        gain_nodes["growing"] = gain_nodes["adopting"] = 0


def _majorities(group: RobustPotts, counts: Any) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Give each region's commonest label, and what it would cost to lose that majority."""
    return counts.argmax(axis=1), group.strength - group.slope * (group.sizes - counts.max(axis=1))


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
    strength = finite_part(problem.edges.strength).sum()
    total = np.abs(finite_part(flat.graph.pack(flat.costs))).sum(dtype=np.float64)
    total += finite_part(problem.edges.tables).max(initial=0) * strength
    total += sum(group.strength.sum() for group in flat.groups_of(RobustPotts))
    return float(1 + 2 * (total + sum(group.costs.sum() for group in flat.groups_of(LabelCosts))))
