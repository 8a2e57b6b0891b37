"""A two-label energy in the form that a minimum cut solves (Kolmogorov and Zabih 2004)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.jit import read_only
from ...network.costs import finite_part, has_infinity, highest, times, zero_outside
from ...network.edge_costs import SharedTable
from ...network.edge_rows import numbered_rows, one_row
from ...network.flat import FlatNetwork
from ...network.tally import sum_over_edges, sum_over_nodes
from ...network.topology import EdgeArrays, Topology
from .quantisation import Rounding
from .quantisation_kernels import fill_excess, fill_room, paid_by_edges, paid_by_nodes
from .tables import split_tables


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

    @property
    def _ways(self) -> tuple[Capacities, ...]:
        return (self.rising,) if self.is_symmetric else (self.rising, self.falling)

    def largest_capacity(self) -> float:
        """Give the most that any edge can pay."""
        return max(factor * _largest(self.graph, blocks) for blocks, factor in self._ways)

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

    def listed(self, rounding: Rounding, dtype: DTypeLike) -> tuple[NDArray[Any], ...]:
        """Give the packed nodes' excess, and the edges' rising and falling room, all rounded."""
        excess, costs = np.empty(self.graph.n_nodes, dtype), self.graph.pack(self.costs)
        fill_excess(excess, read_only(costs.ravel()), rounding.node_limit, rounding.scale)
        rooms = []
        for blocks, factor in self._ways:
            given = read_only(self.graph.pack_edges(blocks))
            rooms.append(np.empty(len(given), dtype))
            rows = one_row(len(given))
            fill_room(rooms[-1], given, factor, rounding.edge_limit, rounding.scale, 0, rows)
        return excess, rooms[0], rooms[-1]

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
    listed, rising, falling = read_only(zero_outside(costs, graph.mask).reshape(-1, 2)), [], []
    with np.errstate(invalid="ignore"):
        extra = np.subtract(listed[:, 1], listed[:, 0], dtype=np.float64)
    for tables, rows in zip(blocks, numbered_rows(graph), strict=True):
        both = np.zeros((2, *tables.shape[:-2]))
        split_tables(read_only(tables.reshape(-1, 2, 2)), listed, *rows, extra, both.reshape(2, -1))
        rising.append(both[0])
        falling.append(both[1])
    # NaN is a node with both labels forbidden: whichever it takes, the energy will be infinite.
    split = np.empty(costs.shape)
    np.fmax(-extra.reshape(graph.shape), 0, out=split[..., 0])
    np.fmax(extra.reshape(graph.shape), 0, out=split[..., 1])
    return CutProblem(graph, split, Capacities(tuple(rising)), Capacities(tuple(falling)))
