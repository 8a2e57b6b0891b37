"""Iterated conditional modes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.checks import check_count
from ...core.jit import Int, lean_inline, lean_kernel
from ...core.parallel import chunks
from ...core.progress import track
from ...network.costs import finite_part
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..factor_graph import FactorGraph, Factors, activate_neighbours, add_conditional_costs
from ..monitor import Monitor
from .layout import Problem, edge_cost, lattice_arc, lay_out, node_cost

# Python runs between batches of this much work, and so can notice Ctrl-C and the time limit.
_BATCH = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ICM(BaseEngine):
    """Iterated conditional modes: coordinate descent, which is quick and easily stuck [1]_.

    Each node in turn takes ``argminₖ θᵢ(k) + Σⱼ θᵢⱼ(k, xⱼ)``, from ``init`` or each node's cheapest
    label. A sweep visits only the nodes whose neighbours have changed.

    Parameters
    ----------
    max_iterations : int
        The most sweeps over the nodes.

    Returns
    -------
    Result
        From `run`: labels that no change of one node improves, under the status ``"converged"``.

    Examples
    --------
    >>> import graphseg as gs
    >>> ICM().run(gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])).labels.tolist()
    [0, 0, 0]

    References
    ----------
    .. [1] J. Besag, "On the statistical analysis of dirty pictures", JRSS B 48(3), 1986.
    """

    name = "icm"
    kinds = ("edges", "factors")
    guarantees = ("local",)
    takes_any_grid = True

    max_iterations: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        descent = (_on_factors if flat.others else _on_edges)(flat, self.start(flat))
        for _ in track(range(self.max_iterations), "ICM"):
            for first, last in descent.batches:
                descent.sweep(first, last)
                if monitor.interruption:
                    break
            labels = descent.labels()
            energy = flat.energy(labels)
            monitor.report(energy, labels.view)
            if monitor.interruption or not descent.active.any():
                return Solution(labels, monitor.interruption or "converged", energy=energy)
        return Solution(labels, "not_converged", energy=energy)


class _Descent(NamedTuple):
    """How to visit each batch of nodes, the nodes still to visit, and how to read the labels."""

    sweep: Callable[[int, int], None]
    batches: list[tuple[int, int]]
    active: NDArray[np.bool_]
    labels: Callable[[], NDArray[np.int32]]


def _on_edges(flat: FlatNetwork, start: NDArray[np.int32]) -> _Descent:
    layout = lay_out(flat, start)
    problem = layout.problem
    active, local = problem.labels >= 0, np.empty(flat.n_labels)
    arcs = 2 * len(problem.lattice.steps) + problem.ends.size / max(active.size, 1)
    parts = chunks(active.size, math.ceil(_BATCH / (flat.n_labels * (1 + arcs))))
    batches = [(part.start, part.stop) for part in parts]
    return _Descent(
        lambda a, b: sweep(problem, active, a, b, local), batches, active, layout.labels
    )


def _on_factors(flat: FlatNetwork, start: NDArray[np.int32]) -> _Descent:
    network, labels = FactorGraph(flat), flat.graph.pack(start)
    costs, active = network.flat.costs, np.ones(len(labels), bool)
    big_m = 2 * network.scale.total + finite_part(costs).max(initial=0) + 1
    arrays = costs, network.factors, big_m, labels, active, np.empty(flat.n_labels)
    batches = network.batches(network.sweep_steps)
    return _Descent(
        partial(_factor_sweep, *arrays), batches, active, lambda: flat.graph.unpack(labels)
    )


@lean_kernel
def _factor_sweep(
    costs: NDArray[np.float64],
    factors: Factors,
    big_m: float,
    labels: NDArray[np.int32],
    active: NDArray[np.bool_],
    local: NDArray[np.float64],
    first: int,
    last: int,
) -> None:
    """Do as `sweep` on a factor graph, where a forbidden entry costs ``big_m``."""
    for node in range(first, last):
        if not active[node]:
            continue
        active[node] = False
        for label in range(len(local)):
            local[label] = costs[node, label]
        add_conditional_costs(factors, labels, node, local, big_m)
        for label in range(len(local)):
            if local[label] < local[labels[node]]:
                labels[node] = label
                activate_neighbours(factors, node, active)


@lean_kernel
def sweep(
    problem: Problem,
    active: NDArray[np.bool_],
    first: int,
    last: int,
    local: NDArray[np.float64],
) -> None:
    """Give each active node of ``first:last`` its best label. A change activates its neighbours.

    ``local`` is scratch space for a cost of each label.
    """
    for node in range(uintp(first), uintp(last)):
        if not active[node]:
            continue
        active[node] = False
        _sum_costs(problem, node, local)
        own: Int = uintp(problem.labels[node])
        best = own
        for label in range(uintp(local.size)):
            best = label if local[label] < local[best] else best
        if best != own:
            problem.labels[node] = best
            for arc in range(problem.starts[node], problem.stops[node]):
                active[problem.neighbours[arc]] = True
            for arc in range(2 * len(problem.lattice.steps)):
                other, holder = lattice_arc(problem.lattice, node, arc)
                if holder >= 0:
                    active[uintp(other)] = True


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
        local[label] += min(edge_cost(table, strength, a, b), problem.big_m)
