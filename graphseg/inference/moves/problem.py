"""A network as the kernels of moves and ICM read it. A grid's edges are listed when needed."""

from typing import NamedTuple

import numpy as np
from numpy import uintp  # Unsigned indices spare Numba its check for negative ones.
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline
from .lattice import Lattice, edge_cost


class NodeCosts(NamedTuple):
    """The ``(N, K)`` costs, in one of these; the others are empty. So one kernel serves all."""

    single: NDArray[np.float32]
    double: NDArray[np.float64]
    whole: NDArray[np.int32]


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
    dear : float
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
    dear: float
    flows: NDArray[np.float64]
    listed: NDArray[np.int64]
    lattice: Lattice


@lean_inline
def node_cost(costs: NodeCosts, node: Int, label: Int) -> float:
    """Give a node's cost of a label."""
    if len(costs.single):
        return np.float64(costs.single[node, uintp(label)])
    if len(costs.double):
        return np.float64(costs.double[node, uintp(label)])
    return np.float64(costs.whole[node, uintp(label)])


@lean_inline
def pair_cost(problem: Problem, end: Int, own: Int, other: Int) -> float:
    """Give an edge's cost, with the label ``own`` at this end."""
    edge = uintp(end >> 1)
    if problem.is_potts:
        return (own != other) * problem.strength[edge, 0] * problem.tables[0, 0, 1]
    table = problem.tables[edge if len(problem.tables) > 1 else uintp(0)]
    first, second = (uintp(other), uintp(own)) if end & 1 else (uintp(own), uintp(other))
    return min(edge_cost(table, problem.strength[edge], first, second), problem.dear)


@lean_inline
def is_full(problem: Problem) -> bool:
    """Tell whether the arrays may lack room for the edges of 64 more nodes."""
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
    for arc in range(2 * len(lattice.steps)):
        other, first = lattice_arc(lattice, node, arc)
        if first < 0:
            continue
        end = -1
        for back in range(problem.starts[other], problem.stops[other]):
            if problem.neighbours[back] == node:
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
    if len(lattice.turns):
        _flow_as_told(problem, edge, direction, first)
    return edge


@lean_inline
def _flow_as_told(problem: Problem, edge: int, direction: int, first: int) -> None:
    """Give an edge the flows under which its message's receiver pays what that says."""
    lattice = problem.lattice
    second, n_places = first + lattice.steps[direction], len(lattice.turns)
    message = lattice.edges[direction, first % n_places, :, lattice.margin + first // n_places]
    to_first = lattice.turns[second % n_places] < lattice.turns[first % n_places]
    a, b = problem.labels[first], problem.labels[second]
    now, heard = pair_cost(problem, 2 * edge, a, b), message[a if to_first else b]
    sign, unit = 2.0 * to_first - 1, 1 / lattice.scale
    for label in range(uintp(len(problem.flows))):
        half = (pair_cost(problem, 2 * edge, label, label) - now) / 2
        problem.flows[label, edge] = sign * ((message[label] - heard) * unit - half)
