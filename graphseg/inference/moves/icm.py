"""Iterated conditional modes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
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
from .layout import (
    EdgeCosts,
    Lattice,
    NodeCosts,
    Problem,
    lattice_arc,
    lay_out,
    node_cost,
    pair_cost,
)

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
        start = self.start(flat)
        descent = _on_factors(flat, start) if flat.others else _on_edges(lay_out(flat, start))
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


def start_by_icm(problem: Problem, monitor: Monitor) -> None:
    """Give a problem the labels that `ICM` finds from the cheapest ones."""
    np.copyto(problem.labels, problem.node_costs.argmin(axis=1), "unsafe", problem.labels >= 0)
    descent = _on_edges(problem)
    for _, batch in product(range(ICM.max_iterations), descent.batches):
        if monitor.interruption or not descent.active.any():
            return
        descent.sweep(*batch)


def _on_edges(problem: Problem) -> _Descent:
    flat, active = problem.crop.flat, problem.labels >= 0
    arcs = 2 * len(problem.lattice.steps) + problem.arcs.size / max(active.size, 1)
    parts = chunks(active.size, math.ceil(_BATCH / (flat.n_labels * (1 + arcs))))
    batches = [(part.start, part.stop) for part in parts]
    visit = partial(sweep, *problem[1:], active, np.empty(flat.n_labels))
    return _Descent(visit, batches, active, problem.shaped_labels)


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
    costs: NodeCosts,
    labels: NDArray[np.int32],
    edges: EdgeCosts,
    lattice: Lattice,
    starts: NDArray[np.int64],
    arcs: NDArray[np.void],
    active: NDArray[np.bool_],
    local: NDArray[np.float64],
    first: int,
    last: int,
) -> None:
    """Give each active node of ``first:last`` its best label. A change activates its neighbours.

    ``local`` is scratch space for a cost of each label.
    """
    for node in range(uintp(first), uintp(last)):
        if not active[node]:
            continue
        active[node] = False
        for label in range(uintp(local.size)):
            local[label] = node_cost(costs, node, label)
        start, stop = (starts[node], starts[node + uintp(1)]) if len(starts) else (0, 0)
        for arc in range(start, stop + 2 * len(lattice.steps)):
            other, end = _follow(lattice, arcs, node, arc)
            if end >= 0:
                _add_edge(edges, local, end, uintp(labels[other]))
        own: Int = uintp(labels[node])
        best = own
        for label in range(uintp(local.size)):
            best = label if local[label] < local[best] else best
        if best != own:
            labels[node] = best
            for arc in range(start, stop + 2 * len(lattice.steps)):
                other, end = _follow(lattice, arcs, node, arc)
                if end >= 0:
                    active[other] = True


@lean_inline
def _follow(lattice: Lattice, arcs: NDArray[np.void], node: Int, arc: int) -> tuple[Int, Int]:
    """Give where an arc leads, and the end that it leaves from, which is negative if it is none."""
    if len(arcs):
        return uintp(arcs[arc]["head"]), np.int64(arcs[arc]["end"])
    other, row = lattice_arc(lattice, node, arc)
    return uintp(other), 2 * row + (arc & 1)


@lean_inline
def _add_edge(edges: EdgeCosts, local: NDArray[np.float64], end: Int, beside: Int) -> None:
    """Add what an edge costs with each label at this end, less some constant."""
    if edges.potts:
        local[beside] -= edges.strength[uintp(end >> 1), 0] * edges.potts
        return
    for label in range(uintp(local.size)):
        local[label] += pair_cost(edges, end, label, beside)
