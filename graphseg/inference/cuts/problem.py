"""A two-label energy in the form that a minimum cut solves (Kolmogorov and Zabih 2004)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...network.costs import finite_part, has_infinity, highest, times, zero_outside
from ...network.edge_costs import SharedTable
from ...network.flat import FlatNetwork
from ...network.graph import Graph
from ...network.tally import sum_over_edges, sum_over_nodes
from ...network.topology import EdgeArrays, Topology
from ..kernels.rounding import paid_by_edges, paid_by_nodes
from .rounding import Rounding


class Capacities(NamedTuple):
    """What each edge costs when it is cut one way: ``factor`` times its entry in ``blocks``."""

    blocks: EdgeArrays
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class CutProblem:
    """A node pays for its dearer label, and an edge pays if its ends differ.

    An edge pays ``rising`` if its first end takes 0 and its second 1, and ``falling`` the other
    way round. Nothing is negative, and the sum differs from the network's energy by a constant.
    """

    graph: Topology
    costs: NDArray[Any]
    rising: Capacities
    falling: Capacities

    @property
    def is_symmetric(self) -> bool:
        """Whether each edge is known to pay the same both ways."""
        return self.rising is self.falling

    def largest_capacity(self) -> float:
        """Give the most that any edge can pay."""
        ways = (self.rising,) if self.is_symmetric else (self.rising, self.falling)
        return max(factor * _largest(self.graph, blocks) for blocks, factor in ways)

    def finite_total(self) -> float:
        """Give the sum of all that is finite: no allowed labelling pays more."""
        first, second = self.graph.pack(self.costs).T
        total = finite_part(np.abs(np.subtract(first, second, dtype=np.float64))).sum()
        for way in (self.rising, self.falling):
            capacities = times(self.graph.pack_edges(way.blocks), np.array(way.factor))
            total += finite_part(capacities).sum()
        return float(total)

    def is_whole(self) -> bool:
        """Tell whether all costs are whole numbers, where that shows without reading them all."""
        return self.costs.dtype.kind == "i" and all(
            factor % 1 == 0 and (values.dtype.kind == "i" or (not values.ndim and values % 1 == 0))
            for blocks, factor in (self.rising, self.falling)
            for values in blocks
        )

    def value(self, labels: NDArray[np.int32], rounding: Rounding) -> tuple[float, float]:
        """Give what a labelling pays, and how much of that the rounding leaves out."""
        scale, edge_limit, node_limit, _ = rounding
        paid, hidden = sum_over_nodes(paid_by_nodes, self.costs, labels, node_limit, scale)
        ways = [(self.rising, -1)] if self.is_symmetric else [(self.rising, 1), (self.falling, 0)]
        for (blocks, factor), never_from in ways:
            options = factor, never_from, edge_limit, scale
            more = sum_over_edges(paid_by_edges, self.graph, blocks, labels, *options)
            paid, hidden = paid + more[0], hidden + more[1]
        return paid, hidden


def _largest(graph: Topology, blocks: EdgeArrays) -> float:
    """Give the largest value on the edges that exist, and at least 0."""
    return max(
        highest(zero_outside(values, graph.edge_mask(block)) if values.ndim else values)
        for block, values in enumerate(blocks)
    )


def as_cut_problem(flat: FlatNetwork) -> CutProblem:
    """Rewrite a submodular network with two labels. The usual kinds need no copy."""
    pairs = flat.pairs
    if isinstance(pairs, SharedTable) and not has_infinity(pairs.table):
        (same, rising), (falling, same_too) = pairs.table.tolist()
        if same == same_too <= min(rising, falling):
            up = _scaled(pairs.strength, rising - same)
            down = up if rising == falling else _scaled(pairs.strength, falling - same)
            return CutProblem(flat.graph, flat.costs, up, down)
    return _from_tables(flat.graph, flat.costs, pairs.as_tables().tables)


def _scaled(strength: EdgeArrays, factor: float) -> Capacities:
    # Zero times an infinite strength is zero.
    return Capacities(strength if factor else (np.zeros(()),) * len(strength), factor)


def _from_tables(graph: Topology, costs: NDArray[Any], blocks: EdgeArrays) -> CutProblem:
    costs = zero_outside(costs, graph.mask)
    rising, falling = [], []
    with np.errstate(invalid="ignore"):
        extra = np.subtract(costs[..., 1], costs[..., 0], dtype=np.float64)
        for block, tables in enumerate(blocks):
            if has_infinity(costs):  # Entries under a forbidden label may be any padding.
                first, second = (costs[end] == np.inf for end in graph.ends[block])
                tables = np.where(first[..., :, None] | second[..., None, :], np.inf, tables)
            *shares, up, down = _split(zero_outside(tables, graph.edge_mask(block)))
            for end, share in zip(graph.ends[block], shares, strict=True):
                if isinstance(graph, Graph):
                    extra += np.bincount(end, share, len(extra))
                else:
                    extra[end] += share
            rising.append(up)
            falling.append(down)
    # NaN is a node with both labels forbidden: whichever it takes, the energy will be infinite.
    costs = np.stack([np.fmax(-extra, 0), np.fmax(extra, 0)], axis=-1)
    return CutProblem(graph, costs, Capacities(tuple(rising)), Capacities(tuple(falling)))


def _split(tables: NDArray[Any]) -> tuple[NDArray[np.float64], ...]:
    """Give what label 1 costs extra at each end of each edge, then its two capacities.

    Large entries are only ever subtracted from each other, so that they swallow no small ones.
    """
    a, b, c, d = (tables[..., i, j].astype(np.float64) for i in (0, 1) for j in (0, 1))
    first, second = np.zeros((2, *a.shape))
    if has_infinity(tables):
        _lift_forbidden_label(first, (a, b), (c, d))
        _lift_forbidden_label(second, (a, c), (b, d))
        for entry in (a, d):
            entry[entry == np.inf] = 0
    both = (np.maximum(b, c) - np.maximum(a, d)) + (np.minimum(b, c) - np.minimum(a, d))
    both = np.maximum(both, 0)
    only_falling, only_rising = b < a, (c < d) & (b >= a)
    first += np.where(only_falling, d - b, np.where(only_rising, c - a, d - a))
    second += np.where(only_falling, b - a, np.where(only_rising, d - c, 0))
    rising = np.where(only_falling, 0, np.where(only_rising, both, b - a))
    falling = np.where(only_rising, 0, np.where(only_falling, both, c - d))
    return first, second, rising, falling


def _lift_forbidden_label(
    extra: NDArray[np.float64],
    under_0: tuple[NDArray[np.float64], ...],
    under_1: tuple[NDArray[np.float64], ...],
) -> None:
    """Where a table forbids a label of one end outright, move that to the node, in place."""
    for own, other, infinity in ((under_0, under_1, -np.inf), (under_1, under_0, np.inf)):
        forbidden = (own[0] == np.inf) & (own[1] == np.inf)
        extra[forbidden] = infinity
        for entry, allowed in zip(own, other, strict=True):
            entry[forbidden] = allowed[forbidden]
