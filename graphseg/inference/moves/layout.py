"""Lay out a network as a `Problem`: with all of its edges listed, or a grid with none yet."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import read_only
from ...core.limits import check_memory
from ...network.costs import finite_part, has_infinity, lowest
from ...network.cropping import Crop, crop_to_mask
from ...network.edge_costs import EdgeTables, LabelRewards, SharedTable, potts_table
from ...network.edge_rows import grid_rows
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays
from ..adjacency import sort_arcs
from .lattice import Lattice
from .problem import NodeCosts, Problem

_BYTES_A_NODE, _BYTES_AN_EDGE = 60, 32

_NO_STEPS, _NO_ARCS, _NO_FLOWS = np.empty(0, np.int64), np.empty(0, np.uint32), np.empty((0, 0))
_NO_MESSAGES = np.empty((0, 0, 0, 0), np.int16), 0, _NO_STEPS, 1.0
_NO_COSTS = [read_only(np.empty((0, 0), kind)) for kind in (np.float32, np.float64, np.int32)]


class Layout(NamedTuple):
    """The part of a network that holds its mask: as a network, and as a `Problem`."""

    crop: Crop
    problem: Problem

    def labels(self) -> NDArray[np.int32]:
        """Give the problem's labels in the whole network's shape."""
        graph, labels = self.crop.flat.graph, self.problem.labels
        is_lattice = len(self.problem.lattice.steps)
        shaped = labels.reshape(graph.shape) if is_lattice else graph.unpack(labels)
        return self.crop.uncropped(shaped)


def lay_out(flat: FlatNetwork, labels: NDArray[np.int32]) -> Layout:
    """Give a problem that has no flows or messages yet, and may change these labels in place."""
    crop = crop_to_mask(flat)
    return Layout(crop, _problem(crop.flat, labels[crop.box]))


def _problem(flat: FlatNetwork, labels: NDArray[np.int32]) -> Problem:
    graph, shared = flat.graph, _shared_table(flat)
    if not (shared and isinstance(graph, Grid) and any(map(all, graph.block_shapes))):
        return _listed(flat, shared, labels)
    steps, strength = _by_direction(graph, shared[1], _width(flat))
    starts, stops = np.zeros((2, labels.size), np.uint32)
    return Problem(
        _node_costs(flat.costs.reshape(-1, flat.n_labels)),
        labels.ravel(),
        starts,
        stops,
        _NO_ARCS,
        _NO_ARCS,
        np.empty((0, strength.shape[2])),
        *_form(flat, shared[0][None], strength),
        _NO_FLOWS,
        np.zeros(2, np.int64),
        Lattice(steps, strength, *_NO_MESSAGES),
    )


def check_edges_fit(n_edges: int, floats_an_edge: int) -> None:
    """Refuse to list more edges than there is room for."""
    job = f"A list of {n_edges:,} edges"
    check_memory(n_edges * (_BYTES_AN_EDGE + 8 * floats_an_edge), job)
    if n_edges >= 2**30:
        raise TooLargeError(f"{job} is past the limit of 2³⁰. Use tiles.")


def _shared_table(flat: FlatNetwork) -> tuple[NDArray[np.float64], EdgeArrays] | None:
    """Give one table and each block's strengths or rewards, if none of them is negative."""
    pairs = flat.pairs
    if isinstance(pairs, EdgeTables):
        return None
    blocks = pairs.strength if isinstance(pairs, SharedTable) else pairs.rewards
    if not all(lowest(b) >= 0 for b in blocks) and lowest(flat.graph.pack_edges(blocks)) < 0:
        return None
    if isinstance(pairs, SharedTable):
        return pairs.table - finite_part(pairs.table.min()), tuple(b[..., None] for b in blocks)
    return np.ones((flat.n_labels, flat.n_labels)), blocks


def _width(flat: FlatNetwork) -> int:
    return flat.n_labels + 1 if isinstance(flat.pairs, LabelRewards) else 1


def _as_costs(strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn any rewards, and the zero after them, into what is forgone of the best. In place."""
    if strength.shape[-1] > 1:
        np.subtract(strength.max(axis=-1, keepdims=True), strength, out=strength)
    return strength


def _listed(
    flat: FlatNetwork,
    shared: tuple[NDArray[np.float64], EdgeArrays] | None,
    labels: NDArray[np.int32],
) -> Problem:
    """List the nodes inside the mask, and their edges."""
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
    arcs = sort_arcs(graph.edges.ravel(), graph.n_nodes)
    starts, neighbours, ends = (array.astype(np.uint32) for array in arcs)
    return Problem(
        _node_costs(graph.pack(flat.costs)),
        graph.pack(labels).ravel(),
        starts[:-1],
        starts[1:],
        neighbours,
        ends,
        strength,
        *_form(flat, tables, strength),
        _NO_FLOWS,
        np.zeros(2, np.int64),
        Lattice(_NO_STEPS, np.empty((0, 0, 0)), *_NO_MESSAGES),
    )


def _by_direction(
    grid: Grid, blocks: EdgeArrays, width: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Give the steps and strengths of a `Lattice`. A side of length 1 has no edges along it."""
    size, given = math.prod(grid.shape), blocks[0].shape[-1]
    used = [block for block, shape in enumerate(grid.block_shapes) if all(shape)]
    check_memory(size * (8 * len(used) * width + _BYTES_A_NODE), f"Making moves on {size:,} nodes")
    strength = np.zeros((len(used), *grid.shape, width))
    for values, block in zip(strength, used, strict=True):
        exists = grid.edge_mask(block)
        where = True if exists is None else exists[..., None]
        np.copyto(values[grid.ends[block][0]][..., :given], blocks[block], where=where)
    ends = (grid_rows(grid.shape, grid.offsets[block])[:2] for block in used)
    steps = np.array([second - first for first, second in ends])
    return steps, _as_costs(strength).reshape(len(used), size, width)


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
    one_table = len(tables) == strength.shape[-1] == 1 < flat.n_labels
    is_potts = one_table and (tables[0] == tables[0, 0, 1] * potts_table(flat.n_labels)).all()
    return tables, bool(is_potts), np.inf
