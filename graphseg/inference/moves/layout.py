"""A network as the kernels of the moves and ICM read it.

A graph's edges are all listed at the start. A grid's stay in a `Lattice`, and are listed only when
a move first reaches them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.errors import TooLargeError
from ...core.jit import Int, lean_inline, read_only
from ...core.limits import check_memory
from ...network.costs import finite_part, has_infinity, lowest
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays
from ...network.transforms import Crop, crop_to_mask
from ..adjacency import sort_arcs
from ..maxflow.construction import as_lattice, flat_steps

_BYTES_A_NODE, _BYTES_AN_EDGE = 60, 32

_NO_STEPS, _NO_ARCS, _NO_FLOWS = np.empty(0, np.int64), np.empty(0, np.uint32), np.empty((0, 0))
_NO_MESSAGES = np.empty((0, 0, 0, 0), np.int16), 0, _NO_STEPS, 1.0
_NO_COSTS = [read_only(np.empty((0, 0), kind)) for kind in (np.float32, np.float64, np.int32)]


class Lattice(NamedTuple):
    """A grid's edges, each held at its first end, and the warm start's messages on them.

    Attributes
    ----------
    steps : (D,) ndarray
        From a node to its neighbour in each forward direction.
    strength : (D, N, W) ndarray
        As in `Problem`, and 0 where there is no edge.
    edges : (D, P, K + 1 + W, padding + lanes) ndarray
        The last message along each edge, what its sender's own label adds to it, and the strength,
        for each of the P colours of `trws_warm_start`.
    order : (P,) ndarray
        When each colour is updated in a forward sweep. It is empty if there are no messages.
    scale : float
        How many of these integers make a cost of 1.
    """

    steps: NDArray[np.int64]
    strength: NDArray[np.float64]
    edges: NDArray[np.int16]
    padding: int
    order: NDArray[np.int64]
    scale: float


@lean_inline
def edge_cost(table: NDArray[np.float64], strength: NDArray[np.float64], a: Int, b: Int) -> float:
    """Give the cost of labels at an edge's first and second ends. Zero times infinity is zero."""
    last = uintp(len(strength) - 1)
    cost = table[uintp(a), uintp(b)] * strength[min(uintp(a), last) if a == b else last]
    return cost if cost == cost else 0.0


class NodeCosts(NamedTuple):
    """The ``(N, K)`` costs, in one of these; the others are empty. So one kernel serves all."""

    single: NDArray[np.float32]
    double: NDArray[np.float64]
    integer: NDArray[np.int32]


class DirectedEdges(NamedTuple):
    """The edges and auxiliary nodes of `higher_order`. An edge costs its strength or nothing.

    Attributes
    ----------
    first : int
        The number of the first such edge. Each leads from its first end to its second.
    kinds : ndarray
        For each, `GAIN` if it leaves a gain node, `LOSS` if it enters a loss node, or else the
        label of a star, whose child it leads from.
    starts : ndarray
        Where each node's directed arcs lie until it is listed.
    gains, losing : (A,) ndarray
        For the A last nodes: what moving gains, and the label whose members pay a loss node for
        moving, which may be `EVERY` or `NONE`.
    """

    first: int
    kinds: NDArray[np.int32]
    starts: NDArray[np.uint32]
    gains: NDArray[np.float64]
    losing: NDArray[np.int32]


GAIN, LOSS = -1, -2
EVERY, NONE = -1, -2
_NO_KINDS = np.empty(0, np.int32)
_NONE_DIRECTED = DirectedEdges(0, _NO_KINDS, _NO_ARCS, np.empty(0), _NO_KINDS)


class Problem(NamedTuple):
    """A network, its labels, and the flow that the last move to each label left.

    Attributes
    ----------
    starts, stops : (N,) ndarray
        Each node's range of arcs. It is empty for a node of the ``lattice`` that is not listed.
    neighbours, ends : (2 E,) ndarray
        Where an arc leads, and the end that it leaves from: twice the edge, plus 1 for its second.
    strength : (E, W) ndarray
        W is 1, or K + 1: a strength for agreeing on each label, and then one for differing.
    tables : (1 or E, K, K) ndarray
        No cost of an edge is negative.
    is_potts : bool
        Whether the costs are finite, and paid only for differing.
    big_m : float
        What a forbidden pair costs, since one move may not reach an allowed labelling.
    flows : (K, E) ndarray
        From each edge's first end to its second.
    listed : (2,) ndarray
        How many arcs and edges the arrays hold so far.
    """

    costs: NodeCosts
    labels: NDArray[np.int32]
    starts: NDArray[np.uint32]
    stops: NDArray[np.uint32]
    neighbours: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    strength: NDArray[np.float64]
    tables: NDArray[np.float64]
    is_potts: bool
    big_m: float
    flows: NDArray[np.float64]
    listed: NDArray[np.int64]
    lattice: Lattice
    directed: DirectedEdges = _NONE_DIRECTED


@lean_inline
def node_cost(costs: NodeCosts, node: Int, label: Int) -> float:
    """Give a node's cost of a label."""
    if len(costs.single):
        return np.float64(costs.single[node, uintp(label)])
    if len(costs.double):
        return np.float64(costs.double[node, uintp(label)])
    return np.float64(costs.integer[node, uintp(label)])


@lean_inline
def pair_cost(problem: Problem, end: Int, own: Int, other: Int) -> float:
    """Give an edge's cost, with the label ``own`` at this end."""
    edge = uintp(end >> 1)
    if problem.is_potts:
        return (own != other) * problem.strength[edge, 0] * problem.tables[0, 0, 1]
    table = problem.tables[edge if len(problem.tables) > 1 else uintp(0)]
    first, second = (uintp(other), uintp(own)) if end & 1 else (uintp(own), uintp(other))
    return min(edge_cost(table, problem.strength[edge], first, second), problem.big_m)


@lean_inline
def is_directed(problem: Problem, end: Int) -> Any:
    """Tell whether an edge is one of the `DirectedEdges`."""
    return uintp(np.intp(end >> 1) - problem.directed.first) < uintp(len(problem.directed.kinds))


@lean_inline
def auxiliary_index(problem: Problem, node: Int) -> Int:
    """Give a node's number among the auxiliary ones, which is negative for any other."""
    return np.intp(node) - (problem.labels.size - problem.directed.gains.size)


@lean_inline
def move_costs(
    problem: Problem, node: Int, arc: Int, new: Int
) -> tuple[float, float, float, float]:
    """Give an arc's cost if neither end takes the new label, its tail, its head, or both do."""
    end, tail, beside = problem.ends[arc], np.uint32(node), problem.neighbours[arc]
    if is_directed(problem, end):
        if end & 1:
            neither, at_head, at_tail = _directed_costs(problem, end >> 1, beside, tail, new)
        else:
            neither, at_tail, at_head = _directed_costs(problem, end >> 1, tail, beside, new)
        return neither, at_tail, at_head, 0.0
    own, other = problem.labels[node], problem.labels[beside]
    return (
        pair_cost(problem, end, own, other),
        pair_cost(problem, end, new, other),
        pair_cost(problem, end, own, new),
        pair_cost(problem, end, new, new),
    )


@lean_inline
def _directed_costs(
    problem: Problem, edge: Int, first: Int, second: Int, new: Int
) -> tuple[float, float, float]:
    """Give a directed edge's cost if neither end moves, its first alone, or its second alone."""
    directed, a, b, new = (
        problem.directed,
        problem.labels[first],
        problem.labels[second],
        np.int32(new),
    )
    kind, cost = directed.kinds[uintp(np.intp(edge) - directed.first)], problem.strength[edge, 0]
    if kind == GAIN:
        return 0.0, cost * (b != new), 0.0
    if kind == LOSS:
        losing = directed.losing[uintp(auxiliary_index(problem, second))]
        return 0.0, cost * ((losing == a) | (losing == EVERY)), 0.0
    outside = cost * (b != kind)
    return outside * (a == kind), outside * (new == kind), cost * ((a == kind) & (new != kind))


@lean_inline
def is_full(problem: Problem) -> bool:
    """Tell whether the arrays may be too short for the edges of 64 more nodes."""
    return problem.listed[1] + 128 * len(problem.lattice.steps) > len(problem.strength)


@lean_inline
def lattice_arc(lattice: Lattice, node: Int, arc: int) -> tuple[Int, Int]:
    """Give a node's neighbour, and their edge's first end or else −1. Odd arcs lead backwards."""
    other = np.intp(node) + lattice.steps[uintp(arc >> 1)] * (1 - 2 * (arc & 1))
    first = other if arc & 1 else np.intp(node)
    exists = first >= 0 and lattice.strength[uintp(arc >> 1), uintp(first), -1] != 0
    return other, first if exists else -1


@lean_inline
def list_arcs(problem: Problem, node: Int) -> None:
    """List the arcs of a node of the lattice."""
    lattice, listed = problem.lattice, problem.listed
    problem.starts[node] = listed[0]
    if len(problem.directed.kinds):
        for held in range(problem.directed.starts[node], problem.directed.starts[node + uintp(1)]):
            problem.neighbours[listed[0]] = problem.neighbours[held]
            problem.ends[listed[0]] = problem.ends[held]
            listed[0] += 1
    for arc in range(2 * len(lattice.steps)):
        other, first = lattice_arc(lattice, node, arc)
        if first < 0:
            continue
        end = -1
        for back in range(problem.starts[other], problem.stops[other]):
            if problem.neighbours[back] == node and not is_directed(problem, problem.ends[back]):
                end = problem.ends[back] ^ 1
        if end < 0:
            end = 2 * _list_edge(problem, arc >> 1, first) + (arc & 1)
        problem.neighbours[listed[0]], problem.ends[listed[0]] = other, end
        listed[0] += 1
    problem.stops[node] = listed[0]


@lean_inline
def _list_edge(problem: Problem, direction: int, first: int) -> Int:
    lattice, edge = problem.lattice, problem.listed[1]
    problem.listed[1] += 1
    for row in range(problem.strength.shape[1]):
        problem.strength[edge, row] = lattice.strength[direction, first, row]
    if len(lattice.order):
        _flow_from_message(problem, edge, direction, first)
    return edge


@lean_inline
def _flow_from_message(problem: Problem, edge: int, direction: int, first: int) -> None:
    """Give an edge the flows that make the same reparametrisation as its message."""
    lattice = problem.lattice
    second, n_colours = first + lattice.steps[direction], len(lattice.order)
    message = lattice.edges[direction, first % n_colours, :, lattice.padding + first // n_colours]
    to_first = lattice.order[second % n_colours] < lattice.order[first % n_colours]
    a, b = problem.labels[first], problem.labels[second]
    now, received = pair_cost(problem, 2 * edge, a, b), message[a if to_first else b]
    sign, unit = 2.0 * to_first - 1, 1 / lattice.scale
    for label in range(uintp(len(problem.flows))):
        half = (pair_cost(problem, 2 * edge, label, label) - now) / 2
        problem.flows[label, edge] = sign * ((message[label] - received) * unit - half)


class Layout(NamedTuple):
    """The part of a network that holds its mask: as a network, and as a `Problem`."""

    crop: Crop
    problem: Problem

    def labels(self) -> NDArray[np.int32]:
        """Give the problem's labels in the whole network's shape."""
        graph, n_auxiliary = self.crop.flat.graph, self.problem.directed.gains.size
        labels = self.problem.labels[: self.problem.labels.size - n_auxiliary]
        is_lattice = len(self.problem.lattice.steps)
        shaped = labels.reshape(graph.shape) if is_lattice else graph.unpack(labels)
        return self.crop.uncropped(shaped)


def lay_out(flat: FlatNetwork, labels: NDArray[np.int32]) -> Layout:
    """Give a problem that has no flows or messages yet, and may change these labels in place."""
    crop = crop_to_mask(flat)
    return Layout(crop, _problem(crop.flat, labels[crop.box]))


def _problem(flat: FlatNetwork, labels: NDArray[np.int32]) -> Problem:
    graph, shared = as_lattice(flat.graph), _shared_table(flat)
    if not (shared and graph and _suits_lattice(graph, flat)):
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
        return shared.table - finite_part(shared.table.min()), tuple(b[..., None] for b in blocks)
    return np.ones((flat.n_labels, flat.n_labels)), blocks


def _width(flat: FlatNetwork) -> int:
    return flat.n_labels + 1 if flat.pairs.as_rewards() else 1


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
    steps = flat_steps(grid.shape, grid.offsets)[used]
    for values, block, step in zip(strength, used, steps, strict=True):
        exists = grid.edge_mask(block)
        where = True if exists is None else exists[..., None]
        np.copyto(values[grid.ends[block][int(step < 0)]][..., :given], blocks[block], where=where)
    return np.abs(steps), _as_costs(strength).reshape(len(used), size, width)


def _node_costs(costs: NDArray[Any]) -> NodeCosts:
    costs = read_only(costs.astype(np.float64) if costs.dtype == np.int64 else costs)
    return NodeCosts(*(costs if costs.dtype == empty.dtype else empty for empty in _NO_COSTS))


def _form(
    flat: FlatNetwork, tables: NDArray[np.float64], strength: NDArray[np.float64]
) -> tuple[NDArray[np.float64], bool, float]:
    """Give the fields ``tables``, ``is_potts`` and ``big_m`` of a `Problem`."""
    tables = np.ascontiguousarray(tables)
    if has_infinity(tables) or has_infinity(strength):
        nodes = np.abs(finite_part(flat.graph.pack(flat.costs)), dtype=np.float64).sum()
        edges = finite_part(tables).max(initial=0) * finite_part(strength).sum()
        return tables, False, float(1 + 2 * (nodes + edges))
    attractive = len(tables) == 1 < flat.n_labels and tables[0, 0, 0] == 0
    return tables, bool(attractive and flat.pairs.is_potts), np.inf
