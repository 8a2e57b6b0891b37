"""Cycle inequalities, which tighten the relaxation of a binary network (Barahona and Mahjoub 1986).

Labels differ on an even number of a cycle's edges. So for any odd set of them, the chances that
those edges agree and that the others differ add up to at least 1. Frustrated cycles break this.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..monitor import Monitor
from .cycle_kernels import reach_twin
from .local_polytope import Relaxation

_WHOLE = 1e-4


def violated_cycles(
    program: Relaxation, point: NDArray[np.float64], monitor: Monitor
) -> tuple[sparse.csr_array, NDArray[np.float64]]:
    """Give rows, and upper limits for them, that every labelling keeps but this point breaks."""
    network = program.network
    differ, base = _disagreement(program)
    chance = (differ @ point + base).clip(0, 1)
    distance = np.full(2 * network.n_nodes, np.inf)
    arrivals = np.empty((2 * network.n_nodes, 2), np.int64)
    cycles = set()
    for source in np.flatnonzero(program.fractions(point).min(axis=1) > _WHOLE).tolist():
        if monitor.interruption:
            break
        if reach_twin(network.links.adjacency, chance, source, distance, arrivals):
            cycles.add(_first_loop(arrivals, 2 * source + 1))

    entries = [(row, *step) for row, cycle in enumerate(sorted(cycles)) for step in cycle]
    row, edge, sign = np.array(entries, int).reshape(-1, 3).T
    signs = sparse.csr_array((sign, (row, edge)), shape=(len(cycles), network.n_edges))
    odd = np.bincount(row[sign > 0], minlength=len(cycles))
    return signs @ differ, odd - 1 - signs @ base


def _disagreement(program: Relaxation) -> tuple[sparse.csr_array, NDArray[np.float64]]:
    """Give the matrix and the constants that turn a point into each edge's chance to differ."""
    assert program.flipped is not None
    # An edge's row is own − other − excess, and |own − other| is other − own + 2 excess.
    rows = program.matrix[program.n_equalities :]
    n_edges = rows.shape[0]
    excess = sparse.eye_array(n_edges, len(program.costs), k=program.n_shares, format="csr")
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
