"""One sweep of iterated conditional modes."""

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline, lean_kernel
from .lattice import edge_cost
from .problem import Problem, lattice_arc, node_cost


@lean_kernel
def sweep(
    problem: Problem,
    unsettled: NDArray[np.bool_],
    first: int,
    last: int,
    local: NDArray[np.float64],
) -> None:
    """Give each unsettled node of ``first:last`` its best label; a change unsettles neighbours.

    ``local`` is spare room for a cost of each label.
    """
    for node in range(uintp(first), uintp(last)):
        if not unsettled[node]:
            continue
        unsettled[node] = False
        _sum_costs(problem, node, local)
        own: Int = uintp(problem.labels[node])
        best = own
        for label in range(uintp(local.size)):
            best = label if local[label] < local[best] else best
        if best != own:
            problem.labels[node] = best
            for arc in range(problem.starts[node], problem.stops[node]):
                unsettled[problem.neighbours[arc]] = True
            for arc in range(2 * len(problem.lattice.steps)):
                other, holder = lattice_arc(problem.lattice, node, arc)
                if holder >= 0:
                    unsettled[uintp(other)] = True


@lean_inline
def _sum_costs(problem: Problem, node: Int, local: NDArray[np.float64]) -> None:
    """Work out what a node and its edges would cost with each label, less some constant."""
    for label in range(uintp(local.size)):
        local[label] = node_cost(problem.costs, node, label)
    for arc in range(problem.starts[node], problem.stops[node]):
        end = problem.ends[arc]
        table = problem.tables[uintp(end >> 1) if len(problem.tables) > 1 else uintp(0)]
        beside = problem.labels[problem.neighbours[arc]]
        _add_edge(problem, local, table, problem.strength[uintp(end >> 1)], end & 1, beside)
    for arc in range(2 * len(problem.lattice.steps)):
        other, holder = lattice_arc(problem.lattice, node, arc)
        if holder >= 0:
            strength = problem.lattice.strength[uintp(arc >> 1), uintp(holder)]
            beside = problem.labels[uintp(other)]
            _add_edge(problem, local, problem.tables[0], strength, arc & 1, beside)


@lean_inline
def _add_edge(
    problem: Problem,
    local: NDArray[np.float64],
    table: NDArray[np.float64],
    strength: NDArray[np.float64],
    is_second: Int,
    beside: Int,
) -> None:
    if problem.is_potts:
        local[uintp(beside)] -= strength[0] * table[0, 1]
        return
    for label in range(uintp(local.size)):
        a, b = (uintp(beside), label) if is_second else (label, uintp(beside))
        local[label] += min(edge_cost(table, strength, a, b), problem.dear)
