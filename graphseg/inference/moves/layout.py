"""A network as the kernels of the moves and ICM read it.

A graph's edges are listed. A grid's stay in a `Lattice`, and are listed only when a move first
reaches them.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import Int, lean_inline, read_only
from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...network.costs import finite_part, has_infinity, lowest
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays
from ...network.transforms import Crop, crop_to_mask
from ..adjacency import sort_arcs
from ..maxflow.construction import as_lattice
from ..maxflow.lattice import flat_steps

_BYTES_A_NODE, _BYTES_AN_EDGE = 12, 32
_WORTH_A_THREAD = 200_000  # Edges.

# Where an arc leads, and the end that it leaves from: twice the edge, plus 1 for its second.
ARC = np.dtype([("head", "u4"), ("end", "u4")])

_NO_COSTS = [read_only(np.empty((0, 0), kind)) for kind in (np.float32, np.float64, np.int32)]


class NodeCosts(NamedTuple):
    """The ``(N, K)`` costs, in one of these; the others are empty. So one kernel serves all."""

    single: NDArray[np.float32]
    double: NDArray[np.float64]
    integer: NDArray[np.int32]


class EdgeCosts(NamedTuple):
    """What the listed edges cost, which is never negative.

    Attributes
    ----------
    strength : (E, W) ndarray
        W is 1, or K + 1: a strength for agreeing on each label, and then one for differing.
    tables : (1 or E, K, K) ndarray
    potts : float
        The table's cost of differing, if the costs are finite and paid only for that; else 0.
    big_m : float
        What a forbidden pair costs, since one move may not reach an allowed labelling.
    """

    strength: NDArray[np.float64]
    tables: NDArray[np.float64]
    potts: float
    big_m: float


class Lattice(NamedTuple):
    """A grid's edges, each held at its first end.

    Attributes
    ----------
    steps : (D,) ndarray
        From a node to its neighbour in each forward direction.
    strength : (D · N, W) ndarray
        As in `EdgeCosts`, for each direction in turn, and 0 where there is no edge.
    n_nodes : int
    """

    steps: NDArray[np.int64]
    strength: NDArray[np.float64]
    n_nodes: int


_NO_LATTICE = Lattice(np.empty(0, np.int64), np.empty((0, 0)), 0)
_NO_STARTS, _NO_ARCS = np.empty(0, np.int64), np.empty(0, ARC)


class Problem(NamedTuple):
    """The part of a network that holds its mask, and its labels.

    On a graph, node ``i`` has ``arcs[starts[i]:starts[i + 1]]``. On a lattice both are empty.
    """

    crop: Crop
    costs: NodeCosts
    labels: NDArray[np.int32]
    edges: EdgeCosts
    lattice: Lattice = _NO_LATTICE
    starts: NDArray[np.int64] = _NO_STARTS
    arcs: NDArray[np.void] = _NO_ARCS

    @property
    def node_costs(self) -> NDArray[Any]:
        """The ``(N, K)`` costs."""
        single, double, integer = self.costs
        return single if len(single) else double if len(double) else integer

    def reach(self) -> int:
        """Give the most by which the numbers of an edge's two nodes differ."""
        if self.lattice.n_nodes:
            return int(self.lattice.steps.max())
        first, second = self.crop.flat.graph.edges.T
        return int(np.abs(first - second).max(initial=0))

    def shaped_labels(self) -> NDArray[np.int32]:
        """Give the labels, but for those of any auxiliary nodes, in the whole network's shape."""
        graph = self.crop.flat.graph
        if self.lattice.n_nodes:
            return self.crop.uncropped(self.labels[: self.lattice.n_nodes].reshape(graph.shape))
        return self.crop.uncropped(graph.unpack(self.labels[: graph.n_nodes]))


@lean_inline
def node_cost(costs: NodeCosts, node: Int, label: Int) -> float:
    """Give a node's cost of a label."""
    if len(costs.single):
        return np.float64(costs.single[node, uintp(label)])
    if len(costs.double):
        return np.float64(costs.double[node, uintp(label)])
    return np.float64(costs.integer[node, uintp(label)])


@lean_inline
def pair_cost(edges: EdgeCosts, end: Int, own: Int, other: Int) -> float:
    """Give an edge's cost, with the label ``own`` at this end. Zero times infinity is zero."""
    edge = uintp(end >> 1)
    if edges.potts:
        return (own != other) * edges.strength[edge, 0] * edges.potts
    a, b = (uintp(other), uintp(own)) if end & 1 else (uintp(own), uintp(other))
    last = uintp(edges.strength.shape[1] - 1)
    cost = edges.tables[edge if len(edges.tables) > 1 else uintp(0), a, b]
    cost *= edges.strength[edge, min(a, last) if a == b else last]
    return min(cost, edges.big_m) if cost == cost else 0.0


@lean_inline
def lattice_arc(lattice: Lattice, node: Int, arc: int) -> tuple[Int, Int]:
    """Give a node's neighbour, and their edge's row or else −1. Odd arcs lead backwards."""
    other = np.intp(node) + lattice.steps[uintp(arc >> 1)] * (1 - 2 * (arc & 1))
    row = (arc >> 1) * lattice.n_nodes + (other if arc & 1 else np.intp(node))
    return other, row if other >= 0 and lattice.strength[uintp(row), -1] != 0 else -1


def lay_out(flat: FlatNetwork, labels: NDArray[np.int32]) -> Problem:
    """Give a problem that may change these labels in place."""
    crop = crop_to_mask(flat)
    flat, labels = crop.flat, labels[crop.box]
    grid, shared = as_lattice(flat.graph), _shared_table(flat)
    if not (shared and grid and _suits_lattice(grid, flat)):
        costs, labels = _node_costs(flat.graph.pack(flat.costs)), flat.graph.pack(labels).ravel()
        arcs = list_arcs(flat.graph.edges.ravel(), len(labels))
        return Problem(crop, costs, labels, _listed(flat, shared), _NO_LATTICE, *arcs)
    costs = _node_costs(flat.costs.reshape(-1, flat.n_labels))
    lattice = _by_direction(grid, shared[1], _width(flat))
    edges = _edge_costs(flat, lattice.strength, shared[0][None], shared[1])
    return Problem(crop, costs, labels.ravel(), edges, lattice)


def list_arcs(ends: NDArray[np.intp], n_nodes: int) -> tuple[NDArray[np.int64], NDArray[np.void]]:
    """Give a `Problem`'s ``starts`` and ``arcs``, from the two ends of each edge in turn."""
    arcs = np.empty(len(ends), ARC)
    starts, arcs["head"], arcs["end"] = sort_arcs(ends, n_nodes)
    return starts, arcs


def _suits_lattice(grid: Grid, flat: FlatNetwork) -> bool:
    """A lattice turns an offset that leads backwards round, which needs a symmetric table."""
    forward = all(offset > (0,) * grid.ndim for offset in grid.offsets)
    return any(map(all, grid.block_shapes)) and (forward or flat.pairs.is_symmetric)


def check_edges_fit(n_edges: int, floats_an_edge: int) -> None:
    """Refuse to list more edges than fit in memory."""
    job = f"A list of {n_edges:,} edges"
    check_memory(n_edges * (_BYTES_AN_EDGE + 8 * floats_an_edge), job)
    if n_edges >= 2**30:
        raise TooLargeError(f"{job} is past the limit of 2³⁰. Use tiles.")


def _shared_table(flat: FlatNetwork) -> tuple[NDArray[np.float64], EdgeArrays] | None:
    """Give one table and each block's strengths or rewards, if none of them is negative."""
    shared, blocks = flat.pairs.as_shared(), flat.pairs.blocks
    if not (shared or flat.pairs.as_rewards()):
        return None
    if not all(lowest(b) >= 0 for b in blocks) and lowest(flat.graph.pack_edges(blocks)) < 0:
        return None
    if shared:
        least = shared.table.min()
        return shared.table - finite_part(least) if least else shared.table, tuple(
            b[..., None] for b in blocks
        )
    return np.ones((flat.n_labels, flat.n_labels)), blocks


def _width(flat: FlatNetwork) -> int:
    return flat.n_labels + 1 if flat.pairs.as_rewards() else 1


def _as_costs(strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn any rewards, and the zero after them, into what is forgone of the best. In place."""
    if strength.shape[-1] > 1:
        np.subtract(strength.max(axis=-1, keepdims=True), strength, out=strength)
    return strength


def _listed(flat: FlatNetwork, shared: tuple[NDArray[np.float64], EdgeArrays] | None) -> EdgeCosts:
    """List the edges inside the mask."""
    graph, n_edges = flat.graph, flat.graph.n_edges
    check_edges_fit(n_edges, 8 if shared else 2 * flat.n_labels**2)
    if shared:
        blocks = zip(shared[1], graph.block_shapes, strict=True)
        packed = graph.pack_edges([np.broadcast_to(b, (*s, b.shape[-1])) for b, s in blocks])
        strength = np.zeros((n_edges, _width(flat)))
        strength[:, : packed.shape[1]] = packed
        tables, strength = shared[0][None], _as_costs(strength)
    else:
        tables, strength = graph.pack_edges(flat.pairs.as_tables().tables), np.ones((n_edges, 1))
        least = finite_part(tables.min(axis=(1, 2), keepdims=True))
        tables = np.subtract(tables, least, dtype=np.float64)
    return _edge_costs(flat, strength, tables, (strength,))


def _by_direction(grid: Grid, blocks: EdgeArrays, width: int) -> Lattice:
    """Give the edges as a `Lattice`. A side of length 1 has no edges along it."""
    size, given = math.prod(grid.shape), blocks[0].shape[-1]
    used, steps = _directions(grid.shape, grid.offsets)
    check_memory(size * (8 * len(used) * width + _BYTES_A_NODE), f"Making moves on {size:,} nodes")
    strength = np.zeros((len(used), *grid.shape, width))
    for values, (block, is_backward) in zip(strength, used, strict=True):
        target = values[grid.ends[block][is_backward]][..., :given]
        _copy(target, blocks[block], grid.edge_mask(block))
    return Lattice(steps, _as_costs(strength).reshape(-1, width), size)


@lru_cache(maxsize=64)
def _directions(
    shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...]
) -> tuple[list[tuple[int, bool]], NDArray[np.int64]]:
    """Give the blocks that hold edges, each with whether it leads backwards, and their steps."""
    used = np.flatnonzero((np.abs(offsets) < shape).all(axis=1))
    steps = flat_steps(shape, offsets)[used]
    return list(zip(used.tolist(), (steps < 0).tolist(), strict=True)), np.abs(steps)


def _copy(target: NDArray[Any], source: NDArray[Any], mask: NDArray[np.bool_] | None) -> None:
    if mask is not None:
        np.copyto(target, source, where=mask[..., None])
    elif target.size < _WORTH_A_THREAD:
        target[...] = source
    else:
        whole = np.broadcast_to(source, target.shape)
        each(lambda rows: np.copyto(target[rows], whole[rows]), spans(len(target)))


def _node_costs(costs: NDArray[Any]) -> NodeCosts:
    costs = read_only(costs.astype(np.float64) if costs.dtype == np.int64 else costs)
    return NodeCosts(*[costs if costs.dtype == empty.dtype else empty for empty in _NO_COSTS])


def _edge_costs(
    flat: FlatNetwork, strength: NDArray[np.float64], tables: NDArray[np.float64], given: EdgeArrays
) -> EdgeCosts:
    """``given`` holds the same strengths, perhaps in less memory."""
    tables = np.array(tables, order="C", copy=None if tables.flags.writeable else True)
    if has_infinity(tables) or (any(map(has_infinity, given)) and has_infinity(strength)):
        nodes = np.abs(finite_part(flat.graph.pack(flat.costs)), dtype=np.float64).sum()
        edges = finite_part(tables).max(initial=0) * finite_part(strength).sum()
        return EdgeCosts(strength, tables, 0.0, float(1 + 2 * (nodes + edges)))
    is_potts = len(tables) == 1 < flat.n_labels and tables[0, 0, 0] == 0 and flat.pairs.is_potts
    return EdgeCosts(strength, tables, float(tables[0, 0, 1]) if is_potts else 0.0, np.inf)
