"""Cycle inequalities, which tighten the relaxation of a binary network (Barahona and Mahjoub 1986).

Labels differ on an even number of a cycle's edges. So for any odd set of them, the probabilities
that those edges agree and that the others differ add up to at least 1. Frustrated cycles break it.
"""

from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...core.jit import kernel
from ..adjacency import Adjacency
from ..monitor import Monitor
from .local_polytope import Relaxation

_INTEGRAL = 1e-4

_VIOLATED = 1 - 1e-4
# Added to each edge, so that among equally violated cycles a short one is found.
_STEP = 1e-6
_MOST_VISITS = 1500


def violated_cycles(
    program: Relaxation, point: NDArray[np.float64], monitor: Monitor
) -> tuple[sparse.csr_array, NDArray[np.float64]]:
    """Give rows, and upper limits for them, that every labelling keeps but this point breaks."""
    network = program.network
    differ, base = _disagreement(program)
    cut = (differ @ point + base).clip(0, 1)
    distance = np.full(2 * network.n_nodes, np.inf)
    arrivals = np.empty((2 * network.n_nodes, 2), np.int64)
    cycles = set()
    for source in np.flatnonzero(program.pseudo_marginals(point).min(axis=1) > _INTEGRAL).tolist():
        if monitor.interruption:
            break
        if _shortest_odd_cycle(network.adjacency, cut, source, distance, arrivals):
            cycles.add(_first_loop(arrivals, 2 * source + 1))

    entries = [(row, *step) for row, cycle in enumerate(sorted(cycles)) for step in cycle]
    row, edge, sign = np.array(entries, int).reshape(-1, 3).T
    signs = sparse.csr_array((sign, (row, edge)), shape=(len(cycles), network.n_edges))
    odd = np.bincount(row[sign > 0], minlength=len(cycles))
    return signs @ differ, odd - 1 - signs @ base


def _disagreement(program: Relaxation) -> tuple[sparse.csr_array, NDArray[np.float64]]:
    """Give the affine map from a point to each edge's probability of being cut."""
    assert program.flipped is not None
    # An edge's row is own − other − excess, and |own − other| is other − own + 2 excess.
    rows = program.matrix[program.n_equalities :]
    n_edges = rows.shape[0]
    excess = sparse.eye_array(n_edges, len(program.costs), k=program.n_indicators, format="csr")
    signs = sparse.diags_array(np.where(program.flipped, -1.0, 1.0))
    return sparse.csr_array(signs @ (excess - rows)), program.flipped.astype(np.float64)


def _first_loop(arrivals: NDArray[np.int64], state: int) -> tuple[tuple[int, int], ...]:
    """Go back until a node repeats. Give the loop's edges, with 1 for the odd set, or else −1."""
    steps: list[tuple[int, int]] = []
    passed: dict[int, int] = {}
    while state >> 1 not in passed:
        passed[state >> 1] = len(steps)
        before, edge = arrivals[state].tolist()
        steps.append((edge, 1 if (before ^ state) & 1 else -1))
        state = before
    return tuple(sorted(steps[passed[state >> 1] :]))


@kernel
def _shortest_odd_cycle(
    adjacency: Adjacency,
    cut: NDArray[np.float64],
    source: int,
    distance: NDArray[np.float64],
    arrivals: NDArray[np.int64],
) -> bool:
    """Look nearby for a path shorter than 1 from a node to its copy, by Dijkstra's method.

    The graph is doubled. State ``2 * node + copy`` keeps its copy along an edge at the length
    ``cut[edge]``, and changes copy at ``1 − cut[edge]``. Such a path is a violated inequality.
    ``arrivals[state]`` gets the state before it and the edge between them. ``distance`` is infinite
    on entry, and is left so.
    """
    queue, touched, found = [(0.0, 2 * source)], [2 * source], False
    distance[2 * source] = 0.0
    while queue and not found and len(touched) < _MOST_VISITS:
        so_far, state = heappop(queue)
        found = state == 2 * source + 1
        if found or so_far > distance[state]:
            continue
        for arc in range(adjacency.starts[state >> 1], adjacency.starts[(state >> 1) + 1]):
            edge = adjacency.arcs[arc] >> 1
            for crosses in range(2):
                reached = 2 * adjacency.neighbours[arc] + (state & 1 ^ crosses)
                length = so_far + _STEP + (1 - cut[edge] if crosses else cut[edge])
                if length < _VIOLATED and length < distance[reached]:
                    distance[reached] = length
                    arrivals[reached, 0], arrivals[reached, 1] = state, edge
                    touched.append(reached)
                    heappush(queue, (length, reached))
    found = distance[2 * source + 1] < np.inf
    for state in touched:
        distance[state] = np.inf
    return found
