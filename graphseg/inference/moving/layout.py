"""Lay out a network as a `Problem`: with all of its edges listed, or a grid with none yet."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import read_only
from ...core.limits import check_memory
from ...network.costs import finite_part, has_infinity, lowest
from ...network.edge_costs import EdgeTables, SharedTable
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays, Topology
from ..kernels.adjacency import sort_arcs
from ..monitor import Monitor
from .head_start import head_start
from .messages import Lattice
from .problem import NodeCosts, Problem

_BYTES_A_NODE, _BYTES_AN_EDGE = 60, 32

# Message passing pays on a grid with more nodes than this, which fill this share of their box.
_FEW_NODES, _SPARSE = 1024, 0.04

_NONE = np.empty(0, np.int64)
_NO_LATTICE = Lattice(_NONE, np.empty((0, 0, 0)), np.empty((0, 0, 0, 0), np.int16), 0, _NONE, 1.0)
_NO_COSTS = [read_only(np.empty((0, 0), kind)) for kind in (np.float32, np.float64, np.int32)]


def lay_out(
    flat: FlatNetwork, init: NDArray[np.int32] | None, monitor: Monitor
) -> tuple[Problem, NDArray[np.bool_]]:
    """Give the problem, and which of its nodes may gain by a move."""
    graph, shared = flat.graph, _shared_table(flat)
    n_nodes = graph.n_nodes
    if shared and isinstance(graph, Grid) and n_nodes > max(_FEW_NODES, _SPARSE * _box(graph)):
        return _on_lattice(flat, graph, *shared, init, monitor)
    return _listed(flat, shared, allowed_start(flat, init)), np.ones(n_nodes, bool)


def allowed_start(flat: FlatNetwork, init: NDArray[np.int32] | None) -> NDArray[np.int32]:
    """Give ``init`` or label 0, with its cheapest label for each node whose own is forbidden."""
    # Each node's cheapest label would be a noisy start, which can trap moves.
    labels = _zeros(flat.graph) if init is None else init.copy()
    if flat.graph.mask is not None or has_infinity(flat.costs):
        own = np.take_along_axis(flat.costs, labels[..., None], axis=-1)[..., 0]
        forbidden = (own == np.inf) & (labels >= 0)
        labels[forbidden] = flat.costs[forbidden].argmin(axis=-1)
    return labels


def check_edges_fit(n_edges: int, floats_an_edge: int) -> None:
    """Refuse to list more edges than there is room for."""
    job = f"Making moves over {n_edges:,} edges"
    check_memory(n_edges * (_BYTES_AN_EDGE + 8 * floats_an_edge), job)
    if n_edges >= 2**30:
        raise TooLargeError(f"{job} is past the limit of 2³⁰ edges. Use tiles.")


def _shared_table(flat: FlatNetwork) -> tuple[NDArray[np.float64], EdgeArrays] | None:
    """Give one table and each block's strengths, as `Problem` holds them, if that can be done."""
    pairs = flat.pairs
    if isinstance(pairs, EdgeTables):
        return None
    blocks = pairs.strength if isinstance(pairs, SharedTable) else pairs.rewards
    if not all(lowest(b) >= 0 for b in blocks) and lowest(flat.graph.pack_edges(blocks)) < 0:
        return None
    if isinstance(pairs, SharedTable):
        return pairs.table - finite_part(pairs.table.min()), tuple(b[..., None] for b in blocks)
    padded = (np.concatenate([b, np.zeros((*b.shape[:-1], 1))], axis=-1) for b in blocks)
    with np.errstate(invalid="ignore"):  # Outside a mask there may be anything.
        forgone = tuple(rewards.max(axis=-1, keepdims=True) - rewards for rewards in padded)
    return np.ones((flat.n_labels, flat.n_labels)), forgone


def _listed(
    flat: FlatNetwork,
    shared: tuple[NDArray[np.float64], EdgeArrays] | None,
    labels: NDArray[np.int32],
) -> Problem:
    """List the nodes inside the mask, and their edges."""
    graph, n_edges = flat.graph, flat.graph.n_edges
    check_edges_fit(n_edges, flat.n_labels + 8 if shared else 2 * flat.n_labels**2)
    if shared:
        blocks = zip(shared[1], graph.block_shapes, strict=True)
        strength = graph.pack_edges([np.broadcast_to(b, (*s, b.shape[-1])) for b, s in blocks])
        tables, strength = shared[0][None], np.array(strength, np.float64, order="C")
    else:
        tables, strength = graph.pack_edges(flat.pairs.as_tables().tables), np.ones((n_edges, 1))
        least = finite_part(tables.min(axis=(1, 2), keepdims=True))
        tables = np.subtract(tables, least, dtype=np.float64)
    arcs = sort_arcs(graph.edges.ravel(), graph.n_nodes)
    starts, neighbours, ends = (array.astype(np.uint32) for array in arcs)
    return Problem(
        _node_costs(graph.pack(flat.costs)),
        graph.pack(labels),
        starts[:-1],
        starts[1:],
        neighbours,
        ends,
        strength,
        *_form(flat, tables, strength),
        np.zeros((flat.n_labels, n_edges)),
        np.zeros(2, np.int64),
        _NO_LATTICE,
    )


def _on_lattice(
    flat: FlatNetwork,
    grid: Grid,
    table: NDArray[np.float64],
    blocks: EdgeArrays,
    init: NDArray[np.int32] | None,
    monitor: Monitor,
) -> tuple[Problem, NDArray[np.bool_]]:
    """Pass messages, and make room for the few edges that moves will then have to list."""
    costs, labels = read_only(flat.costs.reshape(-1, flat.n_labels)), _zeros(grid).reshape(-1)
    steps, strength = _by_direction(grid, blocks)
    pending, lattice = head_start(labels, costs, table, steps, strength, monitor)
    if init is not None:
        proposed, labels = labels, allowed_start(flat, init).reshape(-1)
        pending |= _at_or_beside(grid, labels != proposed) & (labels >= 0)
    likely = min(6 * np.count_nonzero(pending) + grid.n_nodes // 64, grid.n_nodes)
    n_edges = len(steps) * (int(likely) + 256)
    check_edges_fit(n_edges, flat.n_labels + strength.shape[2])
    starts, stops = np.zeros((2, len(costs)), np.uint32)
    neighbours, ends = np.empty((2, 2 * n_edges), np.uint32)
    problem = Problem(
        _node_costs(costs),
        labels,
        starts,
        stops,
        neighbours,
        ends,
        np.empty((n_edges, strength.shape[2])),
        *_form(flat, table[None], strength),
        np.empty((flat.n_labels, n_edges)),
        np.zeros(2, np.int64),
        lattice,
    )
    return problem, pending


def _by_direction(grid: Grid, blocks: EdgeArrays) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Give the steps and strengths of a `Lattice`. A side of length 1 has no edges along it."""
    size, width = _box(grid), blocks[0].shape[-1]
    used = [block for block, shape in enumerate(grid.block_shapes) if all(shape)]
    check_memory(size * (8 * len(used) * width + _BYTES_A_NODE), f"Making moves on {size:,} nodes")
    strength = np.zeros((len(used), *grid.shape, width))
    for values, block in zip(strength, used, strict=True):
        exists = grid.edge_mask(block)
        where = True if exists is None else exists[..., None]
        np.copyto(values[grid.ends[block][0]], blocks[block], where=where)
    strides = [math.prod(grid.shape[axis + 1 :]) for axis in range(grid.ndim)]
    return (np.array(grid.offsets) @ strides)[used], strength.reshape(len(used), size, width)


def _at_or_beside(grid: Grid, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    nodes = nodes.reshape(grid.shape)
    near = nodes.copy()
    for first, second in grid.ends:
        near[first] |= nodes[second]
        near[second] |= nodes[first]
    return near.reshape(-1)


def _node_costs(costs: NDArray[Any]) -> NodeCosts:
    costs = read_only(costs.astype(np.float64) if costs.dtype == np.int64 else costs)
    return NodeCosts(*(costs if costs.dtype == empty.dtype else empty for empty in _NO_COSTS))


def _form(
    flat: FlatNetwork, tables: NDArray[np.float64], strength: NDArray[np.float64]
) -> tuple[NDArray[np.float64], bool, float]:
    """Give the fields ``tables``, ``is_potts`` and ``dear`` of a `Problem`."""
    tables = np.ascontiguousarray(tables)
    if has_infinity(tables) or has_infinity(strength):
        nodes = np.abs(finite_part(flat.graph.pack(flat.costs)), dtype=np.float64).sum()
        edges = finite_part(tables).max(initial=0) * finite_part(strength).sum()
        return tables, False, float(1 + 2 * (nodes + edges))
    one_table = len(tables) == strength.shape[-1] == 1
    is_potts = one_table and (tables[0] == tables[0, 0, 1] * (1 - np.eye(flat.n_labels))).all()
    return tables, bool(is_potts), np.inf


def _zeros(graph: Topology) -> NDArray[np.int32]:
    return np.zeros(graph.shape, np.int32) if graph.mask is None else graph.mask - np.int32(1)


def _box(grid: Grid) -> int:
    return math.prod(grid.shape)
