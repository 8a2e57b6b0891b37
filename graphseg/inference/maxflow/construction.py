"""The graph construction: a submodular energy with two labels as an s-t cut.

It follows Kolmogorov and Zabih, "What energy functions can be minimized via graph cuts?" (2004).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel, read_only
from ...network.costs import finite_part, highest, times, zero_outside
from ...network.edge_rows import Rows, numbered_rows, row_start
from ...network.flat import FlatNetwork
from ...network.graph import Graph
from ...network.grid import Grid
from ...network.star import StarConstraints
from ...network.tally import add_up
from ...network.topology import EdgeArrays, Topology
from .edge_list import count_arcs
from .lattice import lattice_of
from .quantisation import (
    WIDE,
    Arcs,
    Quantisation,
    Sides,
    cut_block,
    cut_listed,
    cut_terminal_arcs,
    fill_excess,
    fill_listed,
)


class Capacities(NamedTuple):
    """What each edge costs when it is cut one way: ``factor`` times its entry in ``blocks``."""

    blocks: EdgeArrays
    factor: float = 1.0


@dataclass(eq=False)
class CutProblem:
    """Terminal capacities, held as the nodes' costs, and a capacity each way on every edge.

    An edge pays ``cost01`` if its first end takes 0 and its second 1, and ``cost10`` the other
    way round. Nothing is negative, and the sum differs from the network's energy by a constant.
    If most of a grid's edges have no capacity, ``fan_out`` is about how many a node has that do.

    Attributes
    ----------
    lattice : Lattice or None
        The grid's layout, if all edges lie at fixed offsets. If not, solvers take it `packed`.
    arcs : list of Arcs
        Each block's capacities, as kernels read them.
    """

    graph: Topology
    costs: NDArray[Any]
    cost01: Capacities
    cost10: Capacities
    fan_out: int | None = None

    def __post_init__(self) -> None:
        grid, (ups, up), (downs, down) = as_lattice(self.graph), self.cost01, self.cost10
        self.lattice = grid and lattice_of(grid.shape, grid.offsets)
        self.node_costs = read_only(self.costs.ravel())
        self.arcs: list[Arcs] = []
        for block, values in enumerate(ups):
            rising = read_only(values.ravel())
            falling = rising if downs is ups else read_only(downs[block].ravel())
            self.arcs.append((rising, up, falling, down, self.cost01 is self.cost10))

    @property
    def _ways(self) -> tuple[Capacities, ...]:
        return (self.cost01,) if self.cost01 is self.cost10 else (self.cost01, self.cost10)

    def largest_capacity(self) -> float:
        """Give the most that any edge which exists can pay."""
        graph, largest = self.graph, 0.0
        for blocks, factor in self._ways:
            for block, values in enumerate(blocks):
                if values.ndim and graph.mask is not None:
                    values = zero_outside(values, graph.edge_mask(block))
                largest = max(factor * highest(values), largest)
        return largest

    def largest_degree(self) -> int:
        """Give the most edges that any node has."""
        return len(self.lattice.steps) if self.lattice else int(self.degrees.max(initial=1))

    @cached_property
    def degrees(self) -> NDArray[np.uint32]:
        """The number of edges of each node of a graph."""
        degrees = np.zeros(self.graph.n_nodes, np.uint32)
        count_arcs(self.graph.edges, degrees)
        return degrees

    def finite_total(self) -> float:
        """Give the sum of all that is finite: no allowed labelling pays more."""
        first, second = self.graph.pack(self.costs).T
        total = finite_part(np.abs(np.subtract(first, second, dtype=np.float64))).sum()
        for way in (self.cost01, self.cost10):
            capacities = times(self.graph.pack_edges(way.blocks), np.array(way.factor))
            total += finite_part(capacities).sum()
        return float(total)

    def packed(self) -> "CutProblem":
        """Give the same problem on a `Graph` of the nodes inside the mask."""
        graph = self.graph
        if isinstance(graph, Graph):
            return self
        ways = [Capacities((graph.pack_edges(blocks),), factor) for blocks, factor in self._ways]
        listed = Graph(graph.n_nodes, graph.edges)
        return CutProblem(listed, graph.pack(self.costs), ways[0], ways[-1])

    def quantised(self, quantisation: Quantisation) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Give a graph's `ResidualGraph.excess`, and the capacities of each edge's two arcs."""
        (scale, edge_limit, node_limit, _), graph = quantisation, self.graph
        excess, residual = np.empty(graph.n_nodes, np.int64), np.empty(2 * graph.n_edges, np.int64)
        fill_excess(excess, self.node_costs, node_limit, scale)
        fill_listed(residual, self.arcs[0], edge_limit, scale)
        return excess, residual

    def capacity(self, labels: NDArray[np.int32]) -> float:
        """Give the capacity of a labelling's cut."""
        exact = Quantisation(1.0, np.inf, np.inf, WIDE)
        return self.value(labels.astype(np.int8).ravel(), exact)[1]

    def value(self, sides: Sides, quantisation: Quantisation) -> tuple[Any, float, float]:
        """Give a cut's labels, its capacity, and the rounding error in that."""
        (scale, edge_limit, node_limit, _), lattice = quantisation, self.lattice
        labels, width = np.empty(sides.size, np.int32), lattice.width if lattice else sides.size

        def read(lines: tuple[int, int]) -> tuple[float, float]:
            first, last = lines[0] * width, lines[1] * width
            costs, own = self.node_costs[2 * first : 2 * last], labels[first:last]
            capacity, error = cut_terminal_arcs(costs, sides[first:last], own, node_limit, scale)
            for block, arcs in enumerate(self.arcs):
                if lattice:
                    cut = cut_block(sides, arcs, lattice.blocks[block], lines, edge_limit, scale)
                else:
                    cut = cut_listed(sides, arcs, self.graph.edges, edge_limit, scale)
                capacity, error = capacity + cut[0], error + cut[1]
            return capacity, error

        # The parts do not depend on the number of threads, so neither does the sums' rounding.
        capacity, error = add_up(read, lattice.parts if lattice else [(0, 1)])
        return labels.reshape(self.graph.shape), capacity, error


def as_lattice(graph: Topology) -> Grid | None:
    """Give a graph as a grid if all of its edges lie at fixed offsets, and so need no list."""
    return graph if isinstance(graph, Grid) and graph.extra_edges is None else None


def as_cut_problem(flat: FlatNetwork) -> CutProblem:
    """Rewrite a submodular network with two labels. The usual kinds need no copy."""
    if pairs := flat.pairs.as_shared():
        (same, cost01), (cost10, same_too) = pairs.table.tolist()
        if same == same_too and same <= cost01 < np.inf and same <= cost10 < np.inf:
            up = _scaled(pairs.strength, cost01 - same)
            down = up if cost01 == cost10 else _scaled(pairs.strength, cost10 - same)
            return CutProblem(flat.graph, flat.costs, up, down)
    costs, blocks = normal_form(flat, may_flip=False)
    cost01, cost10, _ = zip(*blocks, strict=True)
    return CutProblem(flat.graph, costs, Capacities(cost01), Capacities(cost10))


def with_stars(problem: CutProblem, stars: Sequence[StarConstraints]) -> CutProblem:
    """Add an infinite arc for each constraint: on the grid, if every parent is adjacent."""
    if not stars:
        return problem
    graph, ways = problem.graph, (problem.cost01, problem.cost10)
    # Label 1 at a tail forces it on the head.
    arcs = np.hstack([np.stack([s.children, s.parents][:: 2 * s.label - 1]) for s in stars])
    blocks = [[times(block, np.array(way.factor)) for block in way.blocks] for way in ways]
    if (grid := as_lattice(graph)) and (grid := _with_arcs(grid, blocks, arcs)):
        cost01, cost10 = (Capacities(tuple(way)) for way in blocks)
        return CutProblem(grid, problem.costs, cost01, cost10)
    cost01, cost10 = (
        Capacities((np.append(graph.pack_edges(way), np.full(arcs.shape[1], more)),))
        for way, more in zip(blocks, (0, np.inf), strict=True)
    )
    listed = Graph(graph.n_nodes, np.concatenate([graph.edges, arcs.T]))
    return CutProblem(listed, graph.pack(problem.costs), cost01, cost10)


def _with_arcs(grid: Grid, blocks: list[list[NDArray[Any]]], arcs: NDArray[np.intp]) -> Grid | None:
    """Give a grid that has these arcs too, and make them infinite in each way's ``blocks``."""
    arcs = arcs if grid.mask is None else np.flatnonzero(grid.mask)[arcs]
    tails, heads = np.array(np.unravel_index(arcs, grid.shape)).swapaxes(0, 1)
    if np.abs(steps := heads - tails).max(initial=0) > 1:
        return None
    cube, offsets = (3,) * grid.ndim, list(grid.offsets)
    codes = np.ravel_multi_index(tuple(steps + 1), cube)
    for code in np.flatnonzero(np.bincount(codes)):
        step = tuple(int(at) - 1 for at in np.unravel_index(code, cube))
        back = tuple(-at for at in step)
        if step not in offsets and back not in offsets:
            offsets.append(max(step, back))
            for way in blocks:
                way.append(np.zeros(()))
        forward = step in offsets
        block, way = offsets.index(step if forward else back), blocks[forward]
        shape = np.subtract(grid.shape, np.abs(step))
        way[block] = np.broadcast_to(way[block], shape).astype(np.float64)
        chosen = tails[:, codes == code]
        way[block][tuple(chosen + np.minimum(step, 0)[:, None])] = np.inf
    return Grid(grid.shape, offsets=offsets, mask=grid.mask)


def normal_form(
    flat: FlatNetwork, may_flip: bool
) -> tuple[NDArray[np.float64], list[tuple[NDArray[Any], ...]]]:
    """Give the node costs, and each block's ``cost01``, ``cost10`` and which edges are flipped.

    If ``may_flip``, an edge that is not submodular is made so by negating its second end's label.
    """
    graph, blocks = flat.graph, []
    costs = read_only(zero_outside(flat.costs, graph.mask).reshape(-1, 2))
    with np.errstate(invalid="ignore"):
        extra = np.subtract(costs[:, 1], costs[:, 0], dtype=np.float64)
    shared = flat.pairs.as_shared()
    own = () if shared else flat.pairs.as_tables().tables
    for block, rows in enumerate(numbered_rows(graph)):
        shape = graph.block_shapes[block]
        tables = shared.table if shared else own[block]
        strength = shared.strength[block].astype(np.float64, copy=False) if shared else np.ones(1)
        edges = read_only(tables.reshape(-1, 2, 2)), read_only(strength.ravel())
        both, flipped = np.zeros((2, *shape)), np.full(shape, may_flip)
        split_tables(edges, costs, *rows, extra, both.reshape(2, -1), flipped.reshape(-1))
        blocks.append((*both, flipped))
    # NaN is a node with both labels forbidden: whichever it takes, the energy will be infinite.
    split = np.empty(flat.costs.shape)
    np.fmax(-extra.reshape(graph.shape), 0, out=split[..., 0])
    np.fmax(extra.reshape(graph.shape), 0, out=split[..., 1])
    return split, blocks


def _scaled(strength: EdgeArrays, factor: float) -> Capacities:
    # Zero times an infinite strength is zero.
    return Capacities(strength if factor else (np.zeros(()),) * len(strength), factor)


@lean_kernel
def split_tables(
    edges: tuple[NDArray[Any], NDArray[np.float64]],
    costs: NDArray[Any],
    first: NDArray[np.intp],
    second: NDArray[np.intp],
    rows: Rows,
    extra: NDArray[np.float64],
    capacities: NDArray[np.float64],
    flipped: NDArray[np.bool_],
) -> None:
    """Split 2×2 tables into what label 1 costs ``extra`` at each node, and two ``capacities``.

    ``edges`` holds one block's tables and strengths: one of each may serve all. ``first`` and
    ``second`` number their ends, and are −1 outside the mask. ``flipped`` marks the edges that may
    be flipped, and afterwards those that were.
    """
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        for x in range(width):
            edge, i, j = row * width + x, first[start + x], second[start + x]
            if min(i, j) < 0:
                continue
            a, b = _entry(edges, costs, edge, i, j, 0, 0), _entry(edges, costs, edge, i, j, 0, 1)
            c, d = _entry(edges, costs, edge, i, j, 1, 0), _entry(edges, costs, edge, i, j, 1, 1)
            held_first, a, b, c, d = _lift_forbidden_row(a, b, c, d)
            held_second, a, c, b, d = _lift_forbidden_row(a, c, b, d)
            flipped[edge] &= a + d > b + c
            if flipped[edge]:
                a, b, c, d = b, a, d, c
            a, d = (a if a < np.inf else 0.0), (d if d < np.inf else 0.0)
            at_first, at_second, capacities[0, edge], capacities[1, edge] = _split(a, b, c, d)
            extra[i] += held_first + at_first
            extra[j] += held_second + (-at_second if flipped[edge] else at_second)


@lean_inline
def _entry(edges: Any, costs: NDArray[Any], edge: int, i: int, j: int, a: int, b: int) -> float:
    """Give one cost of an edge; or infinity under a forbidden label, where it may be padding."""
    tables, strength = edges
    cost = tables[min(edge, len(tables) - 1), a, b] * strength[min(edge, len(strength) - 1)]
    cost = cost if cost == cost else 0.0  # Zero times infinity.
    return np.float64(cost) if max(costs[i, a], costs[j, b]) < np.inf else np.inf


@lean_inline
def _lift_forbidden_row(a: float, b: float, c: float, d: float) -> tuple[float, ...]:
    """Where a table forbids a label outright, give that as a cost, and copy the other row."""
    if c == np.inf and d == np.inf:
        return np.inf, a, b, a, b
    if a == np.inf and b == np.inf:
        return -np.inf, c, d, c, d
    return 0.0, a, b, c, d


@lean_inline
def _split(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    """Give what label 1 costs extra at each end, and the edge's ``cost01`` and ``cost10``.

    Large entries are only ever subtracted from each other, so that they swallow no small ones.
    """
    both = max((max(b, c) - max(a, d)) + (min(b, c) - min(a, d)), 0.0)
    if b < a:
        return d - b, b - a, 0.0, both
    if c < d:
        return c - a, d - c, both, 0.0
    return d - a, 0.0, b - a, c - d
