"""The optimal partition, by cutting planes on cycle inequalities and branching in HiGHS."""

from collections.abc import Iterator
from typing import Any

import highspy
import numpy as np

from ...network.flat import FlatNetwork
from ..base import Solution
from ..monitor import Monitor
from ..partition.cycles import cycle_packing, violated_cycles
from ..partition.kernighan_lin import KernighanLin
from ..partition.multicut import Labels, Multicut
from .solvers import run_highs


def solve_exactly(flat: FlatNetwork, monitor: Monitor, init: Any) -> Solution:
    """Solve a partition by cutting planes, in each component of its attractive edges apart."""
    problem = Multicut.of(flat)
    labels = KernighanLin(init=init).search(problem, flat, monitor)
    packed, proved = cycle_packing(problem, monitor), True
    # No attractive edge leaves a component, so an optimum cuts all edges that do.
    components = problem.components(problem.costs > 0)
    labels = problem.components(~problem.cut(labels) & ~problem.cut(components))
    bound = problem.energy(components)
    for nodes, part in _conflicted_parts(problem, components):
        found, lowest = _cutting_planes(part, labels[nodes], monitor)
        proved &= lowest >= part.energy(found)
        labels[nodes] = nodes[np.unique(found, return_index=True)[1]][found] + problem.n_nodes
        bound += lowest
    labels = problem.components(~problem.cut(labels))
    status = "optimal" if proved else monitor.interruption or "not_converged"
    return Solution(flat.graph.unpack(labels), status, None if proved else max(bound, packed))


def _conflicted_parts(problem: Multicut, components: Labels) -> Iterator[tuple[Labels, Multicut]]:
    """Give the nodes and the problem of each component with a repulsive edge, smallest first."""
    owners = np.where(problem.cut(components), -1, components[problem.edges[:, 0]])
    conflicted = np.unique(owners[(problem.costs < 0) & (owners >= 0)])
    order = np.argsort(owners, kind="stable")
    starts, stops = (np.searchsorted(owners[order], conflicted, side) for side in ("left", "right"))
    for number in np.argsort(stops - starts):
        edges = order[starts[number] : stops[number]]
        nodes, ends = np.unique(problem.edges[edges], return_inverse=True)
        yield (
            nodes,
            Multicut(len(nodes), ends.reshape(-1, 2).astype(np.int32), problem.costs[edges]),
        )


def _cutting_planes(problem: Multicut, labels: Labels, monitor: Monitor) -> tuple[Labels, float]:
    """Add violated inequalities to the linear program, and then to the integer one, until none is.

    Give the best labels and a lower bound, which is their energy once they are proved.
    """
    costs, count = problem.costs, len(problem.costs)
    labels = problem.components(~problem.cut(labels))
    bound, integral = float(costs[costs < 0].sum()), False
    if monitor.interruption:
        return labels, bound
    # The solver's tolerances are absolute, and no edge that costs more than the gap is violated.
    unit = (problem.energy(labels) - bound) / count or 1.0
    highs = highspy.Highs()
    for option, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0}.items():
        highs.setOptionValue(option, value)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, np.arange(count), (costs / unit).clip(-2 * count, 2 * count))
    highs.changeObjectiveOffset(float(np.minimum(costs / unit + 2 * count, 0).sum()))
    cut = (costs < 0).astype(np.float64)
    while bound < problem.energy(labels) - 1e-7 * unit:
        rows = violated_cycles(problem, cut, monitor)
        if monitor.interruption:
            return labels, bound
        if n_rows := len(rows[0]):
            highs.addRows(n_rows, np.full(n_rows, -np.inf), np.zeros(n_rows), len(rows[1]), *rows)
        elif integral:
            break
        else:
            integral = True
            highs.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))
        if run_highs(highs, monitor) != highspy.HighsModelStatus.kOptimal:
            return labels, bound
        cut, bound = np.array(highs.getSolution().col_value), highs.getObjectiveValue() * unit
        rounded = problem.components((cut < 0.5) & (costs > 0))
        labels = min(labels, rounded, key=problem.energy)
    return labels, problem.energy(labels)
