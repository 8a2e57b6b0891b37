"""Where the nodes and edges of a network lie in the arrays of message passing.

Kernels sweep over *groups* of nodes, no two of which in one group are neighbours. In the plain
`Layout` each node is a group. In a grid's `Wavefront` a group is a SIMD vector of nodes along a
diagonal. The same kernels serve both: see `core.simd`.
"""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.jit import lean_kernel
from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...core.simd import WIDTH, Vectors, aligned_zeros
from ...network.grid import Grid
from ..adjacency import BANDED, QUADRATIC, Adjacency
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork
from .schedule import Schedule

_FEWEST_NODES = 1000
_FEWEST_LANES = 32
# Padding and the mask may make the arrays this many times as long as the list of nodes.
_MOST_PLACES_A_NODE = 3
# Trying each label in a wider band is slower than one node's envelope of parabolas.
_WIDEST_BAND = 32
_STEPS_AT_ONCE = 8  # What a vector gains on one node at a time.
_WORTH_A_THREAD = 20_000


class Layout:
    """Nodes and edges in the network's own order, for a sweep of this many ``steps``.

    Attributes
    ----------
    order : ndarray
        The groups, as ``schedule`` counts them. A forest's are in one part, each after its parent.
    adjacency : Adjacency
        In a pairwise network, the arcs of each group. Its neighbours and edges are *places*:
        indices of the first lane.
    later : (n_arcs,) ndarray of bool
        Whether a forward sweep comes to an arc's neighbour after its own group.
    n_places, n_edge_places : int
        The lengths of the arrays on nodes and on edges.
    occupied : (n_places,) ndarray of bool
        The places that hold a node.
    ahead : int
        How many places further on a forward sweep should prefetch.
    """

    width, ahead = 1, 0
    dtype: Any = np.float64

    def __init__(self, network: PreparedNetwork, steps: float) -> None:
        self.n_places, self.n_edge_places = network.n_nodes, network.n_factors
        self.occupied, levels = np.ones(network.n_nodes, bool), np.arange(network.n_nodes + 1)
        if network.tree_order is None:
            self.schedule = Schedule(levels, _bandwidth(network), steps)
            self.order, self.rank = levels[:-1], self.schedule.rank
        else:
            self.schedule = Schedule(levels, network.n_nodes, steps)
            self.order, self.rank = network.tree_order, np.empty_like(network.tree_order)
            self.rank[self.order] = levels[:-1]
        if pairwise := network.as_pairwise():
            self.adjacency = arcs = pairwise.adjacency
            self.later = self.rank[arcs.neighbours] > self.rank.repeat(np.diff(arcs.starts))

    def in_float32(self) -> Self:
        """Give the same layout for arrays of float32, if it holds vectors, which gain by that."""
        return self

    def zeros(self, *shape: int) -> NDArray[np.float64]:
        """Give an array whose first axis is that of places."""
        return np.zeros(shape)

    def lanes(self, laid_out: NDArray[np.float64]) -> Any:
        """Give such an array as kernels take it."""
        return laid_out

    def scratch(self, first: int, *shape: int) -> Any:
        """Give the batch that begins at ``first`` room for this many numbers about one group."""
        return np.empty(shape)

    def on_nodes(self, values: NDArray[np.float64], fill: ArrayLike = 0) -> NDArray[np.float64]:
        """Move ``(n_nodes, K)`` values to their places. The others get the row ``fill``."""
        return values

    def costs(self, costs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Do so with node costs. A place with no node has one label, which is free."""
        return self.on_nodes(costs, np.where(np.arange(costs.shape[1]), np.inf, 0))

    def of_nodes(self, laid_out: NDArray[Any]) -> NDArray[Any]:
        """Give the nodes' values, from those of all places."""
        return laid_out

    def of_edges(self, laid_out: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give the edges' rows, from those of all places."""
        return laid_out

    def on_edges(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Move the edges' values to their places. The others get 0."""
        return values


def _bandwidth(network: PreparedNetwork) -> int:
    """Give the most by which the numbers of two neighbours differ."""
    pairs = (
        network.flat.graph.edges if network.as_pairwise() else network.as_factor_graph().neighbours
    )
    return int(np.abs(pairs[:, 0] - pairs[:, 1]).max(initial=0))


class _Lattice(NamedTuple):
    """A padded grid's node ``n`` lies in level ``n % n_levels``, and in lane ``n // n_levels``."""

    strides: NDArray[np.int64]
    n_levels: int
    reach: int
    n_lanes: int
    margin: int

    @property
    def length(self) -> int:
        """The places of one level. Margins keep its ends from other levels' edges."""
        return self.n_lanes + 2 * self.margin

    def place(self, index: Any) -> Any:
        lane = index // self.n_levels
        return (index - lane * self.n_levels) * self.length + self.margin + lane


class Wavefront(Layout):
    """A grid, swept one diagonal after another, which is as good as row by row.

    The diagonals wrap around, so all are equally long. A node's neighbours lie a few levels away,
    and those of the next lane lie beside them. The edges that the grid lacks have no strength.
    """

    width = WIDTH

    def __init__(self, network: PairwiseNetwork, grid: Grid, lattice: _Lattice, steps: float):
        self._grid, self._edges, n_levels = grid, network.adjacency, lattice.n_levels
        self._scratch: dict[Any, Vectors] = {}
        self.ahead = 2 * lattice.length
        # An odd number of cache lines between labels keeps them from fighting over the cache.
        self.n_places = (n_levels * lattice.length // WIDTH | 1) * WIDTH
        self.n_edge_places = len(grid.offsets) * self.n_places
        check_memory(32 * self.n_edge_places, "The order of the sweeps")
        axes = zip(np.indices(grid.shape, sparse=True), lattice.strides, strict=True)
        self._on_grid = lattice.place(sum(along * stride for along, stride in axes))
        self._places = grid.pack(self._on_grid)
        self._nodes = np.full(self.n_places, -1)
        self._nodes[self._places] = np.arange(network.n_nodes)
        self.occupied = self._nodes >= 0
        self.order = np.flatnonzero(self.occupied.reshape(-1, WIDTH).any(axis=1))
        starts = self.order.searchsorted(np.arange(n_levels + 1) * lattice.length // WIDTH)
        self.schedule = Schedule(starts, lattice.reach, steps / _STEPS_AT_ONCE)
        self._arcs, self.later = self._list_arcs(lattice, np.diff(starts))

    def _list_arcs(self, lattice: _Lattice, sizes: NDArray[np.int64]) -> tuple[Any, NDArray[Any]]:
        """Find the arcs of each level's first lane, and repeat them for each of its groups."""
        steps = np.array(self._grid.offsets) @ lattice.strides
        levels, (block, end) = np.arange(len(sizes))[:, None], divmod(np.arange(2 * len(steps)), 2)
        others = levels + np.where(end, -steps[block], steps[block])
        shifts = lattice.place(others) - lattice.place(levels)
        slots = 2 * (block * self.n_places + end * shifts) + end
        later = self.schedule.rank[others % len(sizes)] > self.schedule.rank[levels]
        places, degrees = WIDTH * self.order[:, None], np.zeros(self.n_places // WIDTH + 1, int)
        degrees[self.order + 1] = len(end)
        neighbours = shifts.repeat(sizes, axis=0) + places
        arcs = slots.repeat(sizes, axis=0) + 2 * places
        return (degrees.cumsum(), neighbours.ravel(), arcs.ravel()), later.repeat(sizes, 0).ravel()

    @cached_property
    def adjacency(self) -> Adjacency:  # type: ignore[override]
        (starts, neighbours, arcs), edges = self._arcs, self._edges
        rewards = self.lanes(self.on_edges(edges.rewards)) if len(edges.rewards) > 1 else None
        return edges._replace(
            starts=starts,
            neighbours=neighbours,
            arcs=arcs,
            strength=self.lanes(self.on_edges(edges.strength)),
            rewards=rewards or edges.rewards,
            form=BANDED if edges.form == QUADRATIC else edges.form,
        )

    def in_float32(self) -> Self:
        single = copy(self)
        single.dtype = np.float32
        vars(single).pop("adjacency", None)
        return single

    @cached_property
    def _edge_places(self) -> NDArray[np.int64]:
        """An edge lies at the place of its first end, in the stretch of its offset."""
        ends = enumerate(self._grid.pairs(self._on_grid))
        return self._grid.pack_edges([first + block * self.n_places for block, (first, _) in ends])

    def zeros(self, *shape: int) -> NDArray[np.float64]:
        return aligned_zeros(shape[::-1], self.dtype).T

    def lanes(self, laid_out: NDArray[np.float64]) -> Any:
        return Vectors(laid_out)

    def scratch(self, first: int, *shape: int) -> Any:
        if (key := (first, self.dtype, shape)) not in self._scratch:
            self._scratch[key] = Vectors(aligned_zeros((*shape, WIDTH), self.dtype)[..., 0])
        return self._scratch[key]

    def on_nodes(self, values: NDArray[np.float64], fill: ArrayLike = 0) -> NDArray[np.float64]:
        return _gathered(values, self._nodes, self.zeros(self.n_places, values.shape[1]), fill)

    def of_nodes(self, laid_out: NDArray[Any]) -> NDArray[Any]:
        if laid_out.ndim == 1:
            return laid_out.take(self._places)
        return _gathered(laid_out, self._places, np.empty((len(self._places), laid_out.shape[1])))

    def of_edges(self, laid_out: NDArray[np.float64]) -> NDArray[np.float64]:
        rows = np.empty((len(self._edge_places), laid_out.shape[1]))
        return _gathered(laid_out, self._edge_places, rows)

    def on_edges(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        laid_out = self.zeros(self.n_edge_places, *values.shape[1:])
        laid_out[self._edge_places] = values
        return laid_out


def layout_of(network: PairwiseNetwork, steps: float, in_vectors: bool = True) -> Layout:
    """Give a `Wavefront` for a large grid with one finite table, and else the plain layout."""
    grid, adjacency = network.source.graph, network.adjacency
    if not (in_vectors and isinstance(grid, Grid) and grid.extra_edges is None):
        return Layout(network, steps)
    penalties, lattice = adjacency.tables[:1, 0], _lattice_of(grid)
    suits = (
        network.n_nodes >= _FEWEST_NODES
        and lattice.n_levels * lattice.length <= _MOST_PLACES_A_NODE * network.n_nodes
        and network.tree_order is None
        and len(adjacency.tables) == 1
        and not adjacency.forbids_pairs
        and (adjacency.form != QUADRATIC or (penalties < penalties.max()).sum() <= _WIDEST_BAND)
    )
    return Wavefront(network, grid, lattice, steps) if suits else Layout(network, steps)


def _lattice_of(grid: Grid) -> _Lattice:
    """Pad the grid so that a step along any axis leads only a few levels on.

    Levels follow the longest axis. The next longest has the largest stride, for narrow margins.
    """
    shape, offsets = np.array(grid.shape), np.array(grid.offsets)
    longest, *others = np.argsort(shape, kind="stable")[::-1]
    axes, rises = [longest, *others[::-1]], np.ones(grid.ndim, int)
    if not (offsets @ rises).all():  # Each axis then outweighs any step along those before it.
        for count, axis in enumerate(axes):
            rises[axis] += sum(
                np.abs(offsets[:, before]).max() * rises[before] for before in axes[:count]
            )
    reach = int(np.abs(offsets @ rises).max())
    turns = -(-_FEWEST_LANES * grid.shape[longest] // grid.size)
    n_levels = max(-(-(grid.shape[longest] - int(rises[axes[:2][-1]])) // turns), 2 * reach + 1)
    strides, size = np.zeros(grid.ndim, int), 1
    for axis in axes:
        strides[axis] = size + (rises[axis] - size) % n_levels
        size = strides[axis] * shape[axis]
    lengths = (shape - 1) @ strides, np.abs(offsets @ strides).max() + n_levels - 1
    n_lanes, margin = (int(size) // (n_levels * WIDTH) * WIDTH + WIDTH for size in lengths)
    return _Lattice(strides, n_levels, reach, n_lanes, margin)


def _gathered(
    values: NDArray[np.float64], rows: NDArray[np.int64], out: NDArray[Any], fill: ArrayLike = 0
) -> NDArray[np.float64]:
    filling = np.full(out.shape[1], fill, float)
    parts = spans(len(rows), _WORTH_A_THREAD)
    each(lambda part: _gather(values, rows, filling, out, part.start, part.stop), parts)
    return out


@lean_kernel
def _gather(
    values: NDArray[np.float64],
    rows: NDArray[np.int64],
    fill: NDArray[np.float64],
    out: NDArray[np.float64],
    first: int,
    last: int,
) -> None:
    """Do ``out = values[rows]``, with ``fill`` where a row is −1."""
    for place in range(np.uint64(first), np.uint64(last)):
        row = rows[place]
        for column in range(len(fill)):
            out[place, column] = fill[column] if row < 0 else values[np.uint64(row), column]
