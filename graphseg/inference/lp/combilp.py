"""CombiLP: close the duality gap of TRW-S by integer programs on just the regions where it lies.

Each region is solved with a free border, which can only lower its optimum, so the bound stays
true. If the answer keeps the border's labels, the region is solved. If not, it grows. The method
is that of Savchynskyy, Kappes, Swoboda and Schnörr (2013).
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ...network.graph import Graph
from ..adjacency import components
from ..exact.variable_elimination import eliminate
from ..incumbent import Incumbent, prepare
from ..message_passing.reparametrisation import Reparametrisation
from ..message_passing.trws import DualAscent
from ..monitor import Monitor, OutOfTime, Stage
from ..pairwise import PairwiseNetwork
from .branch_and_cut import branch_and_cut
from .effort import Effort

_ITERATIONS_IN_A_REGION = 200


class _Region(NamedTuple):
    """Connected nodes, in order, and the edges between them."""

    nodes: NDArray[np.intp]
    edges: NDArray[np.intp]


@dataclass(frozen=True)
class _Answer:
    """A region's labels, how much it adds to the bound, and whether they are proved best."""

    labels: NDArray[np.int32]
    gain: float
    proved: bool


def combilp(ascent: DualAscent, monitor: Monitor, effort: Effort) -> None:
    """Improve the labels and the bound of a run of TRW-S, until they meet or time runs out.

    A region that needs more than ``effort`` is passed over.
    """
    if dual := ascent.messages.reduced_costs():  # On a factor graph, labels are all that is pruned.
        _solve_whole(ascent.best, *dual, monitor, effort)
        ascent.best.report(monitor)
        return
    with suppress(OutOfTime):
        _solve_regions(ascent.best, Reparametrisation(ascent, monitor), monitor, effort)


def _solve_regions(
    best: Incumbent, dual: Reparametrisation, monitor: Monitor, effort: Effort
) -> None:
    ends = best.network.flat.graph.edges
    inside, reach = _dilated(dual.inconsistent, ends, 1), 1
    known: dict[bytes, _Answer] = {}
    while 0 < inside.mean() <= 0.5 and not (best.is_optimal or monitor.interruption):
        border = inside & _dilated(~inside, ends, 1)
        labels, bound, mismatched = best.labels.copy(), dual.bound, np.zeros_like(inside)
        for region in _regions(inside, ends):
            key = region.nodes.tobytes()
            if key not in known:
                if monitor.interruption:
                    break
                known[key] = _solve_region(region, dual, best, Stage(monitor), effort)
            answer = known[key]
            moved = (answer.labels != labels[region.nodes]) & border[region.nodes]
            mismatched[region.nodes] = answer.proved and moved.any()
            labels[region.nodes], bound = answer.labels, bound + answer.gain
        best.offer(labels)
        best.raise_bound(bound)
        best.report(monitor)
        if not mismatched.any():
            if all(answer.proved for answer in known.values()):
                break
            return
        inside, reach = inside | _dilated(mismatched, ends, reach), reach + 1
    if not (best.is_optimal or monitor.interruption):
        _solve_whole(best, dual.reduced_costs, dual.bound, monitor, effort)
        best.report(monitor)


def _solve_region(
    region: _Region, dual: Reparametrisation, best: Incumbent, monitor: Monitor, effort: Effort
) -> _Answer:
    network, (nodes, edges) = best.network, region
    starts, slots = network.adjacency.starts, network.adjacency.arcs
    costs = dual.costs[nodes]
    degrees = starts[nodes + 1] - starts[nodes]
    arcs = np.repeat(starts[nodes + 1] - degrees.cumsum(), degrees) + np.arange(degrees.sum())
    leaving = ~np.isin(slots[arcs] >> 1, edges)
    owners = np.repeat(np.arange(len(nodes)), degrees)
    np.add.at(costs, owners[leaving], dual.shifts[slots[arcs[leaving]]])

    graph = Graph(len(nodes), np.searchsorted(nodes, network.flat.graph.edges[edges]))
    flat = FlatNetwork(graph, costs, network.flat.pairs.on_edges(graph, edges))
    part = best.on(PairwiseNetwork(flat), best.labels[nodes])
    ascent = DualAscent(part)
    ascent.run(monitor, _ITERATIONS_IN_A_REGION, tolerance=2.5e-4)
    if not (part.is_optimal or monitor.interruption):
        with suppress(OutOfTime):
            own = Reparametrisation(ascent, monitor)
            _solve_whole(part, own.reduced_costs, own.bound, monitor, effort)
    floor = dual.node_minima[nodes].sum() + dual.edge_minima[edges].sum()
    return _Answer(part.labels, max(part.whole_bound - floor, 0.0), part.is_optimal)


def _solve_whole(
    best: Incumbent,
    reduced_costs: NDArray[np.float64],
    bound: float,
    monitor: Monitor,
    effort: Effort,
) -> None:
    """Solve exactly, without the labels that cannot be part of a better labelling."""
    flat = best.network.flat
    dominated = reduced_costs > best.energy - bound + best.tolerance
    dominated[np.arange(len(dominated)), best.labels] = False
    pruned = replace(flat, costs=np.where(dominated, np.inf, flat.costs))
    rest = best.on(prepare(pruned), best.labels.copy())
    eliminate(rest, monitor, effort.entries)
    if not (rest.is_optimal or monitor.interruption):
        branch_and_cut(rest, monitor, effort)
    best.offer(rest.labels)
    best.raise_bound(best.energy if rest.bound == rest.energy else rest.whole_bound)


def _dilated(nodes: NDArray[np.bool_], ends: NDArray[np.intp], steps: int) -> NDArray[np.bool_]:
    dilated = nodes.copy()
    for _ in range(steps):
        dilated[ends[dilated[ends[:, 0]] | dilated[ends[:, 1]]]] = True
    return dilated


def _regions(inside: NDArray[np.bool_], ends: NDArray[np.intp]) -> list[_Region]:
    """Give the connected parts of a set of nodes, the smallest first."""
    nodes, edges = np.flatnonzero(inside), np.flatnonzero(inside[ends].all(axis=1))
    joined = np.searchsorted(nodes, ends[edges])
    owner = components(joined, len(nodes))

    def by_owner(items: NDArray[np.intp], owners: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        splits = np.bincount(owners, minlength=owner.max() + 1).cumsum()[:-1]
        return np.split(items[np.argsort(owners, kind="stable")], splits)

    regions = map(_Region, by_owner(nodes, owner), by_owner(edges, owner[joined[:, 0]]))
    return sorted(regions, key=lambda region: len(region.nodes))
