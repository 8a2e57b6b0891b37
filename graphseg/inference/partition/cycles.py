"""Conflicted cycles: a lower bound by packing them, and the separation of their inequalities.

A conflicted cycle is one repulsive edge f and a path P of attractive edges between its ends. If f
is cut, so is some edge of P: ``x_f ≤ Σ_P x_e``. These inequalities alone give the optimum, and the
bound of all cycle inequalities (Lange, Karrenbauer and Andres, "Partial optimality and fast lower
bounds for weighted correlation clustering", ICML 2018).
"""

import heapq
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.jit import kernel
from ...core.parallel import chunks
from ..monitor import Monitor
from .multicut import Arcs, Multicut

# Short cycles are packed first, since they use up fewer edges.
_PATH_LENGTHS = (2, 3, 4, 6, 9, 14, 24, 48, np.inf)
_SEARCHES_AT_ONCE = 512
_VIOLATION, _TIE_BREAK = 1e-4, 1e-8


class _Paths(NamedTuple):
    """A graph, each edge's length, and the tree of the last search; infinite where it was not."""

    arcs: Arcs
    ends: NDArray[np.int32]
    lengths: NDArray[np.float64]
    distances: NDArray[np.float64]
    last_edges: NDArray[np.int64]

    @classmethod
    def of(cls, problem: Multicut, lengths: NDArray[np.float64]) -> Self:
        tree = np.full(problem.n_nodes, np.inf), np.zeros(problem.n_nodes, np.int64)
        return cls(problem.arcs, problem.edges, np.where(problem.costs > 0, lengths, np.inf), *tree)


def cycle_packing(problem: Multicut, monitor: Monitor) -> float:
    """Give a lower bound: the repulsive costs, plus what each conflicted cycle must pay at least.

    Each cycle takes the least ``|cost|`` on it from all of its edges.
    """
    costs = problem.costs
    left, paths = np.abs(costs), _Paths.of(problem, np.ones(len(costs)))
    for length in _PATH_LENGTHS:
        linked = ~problem.cut(problem.components(paths.lengths < np.inf))
        repulsive = np.flatnonzero(linked & (costs < 0) & (left > 0))
        for part in chunks(len(repulsive), _SEARCHES_AT_ONCE):
            if not monitor.interruption:
                _pack(paths, left, repulsive[part], length + 0.5)
    return problem.constant - float(left[costs < 0].sum())


def violated_cycles(
    problem: Multicut, cut: Any, monitor: Monitor
) -> tuple[NDArray[np.intp], NDArray[np.int64], NDArray[np.float64]]:
    """Give the rows ``x_f − Σ_P x_e`` that are positive, as starts, columns and values."""
    paths = _Paths.of(problem, np.maximum(cut, 0) + _TIE_BREAK)
    repulsive = np.flatnonzero((problem.costs < 0) & (cut > _VIOLATION))
    found = [np.empty(0, np.int64)]
    for part in chunks(len(repulsive), _SEARCHES_AT_ONCE):
        if not monitor.interruption:
            found.append(_separate(paths, repulsive[part], cut))
    columns = np.concatenate(found)
    is_first = problem.costs[columns] < 0
    return np.flatnonzero(is_first), columns, np.where(is_first, 1.0, -1.0)


@kernel
def _pack(paths: _Paths, left: NDArray[np.float64], repulsive: Any, limit: float) -> None:
    for edge in repulsive:
        while left[edge] > 0:
            path = _shortest_path(paths, edge, limit)
            if not len(path):
                break
            least = left[edge]
            for step in path:
                least = min(least, left[step])
            left[edge] -= least
            for step in path:
                left[step] -= least
                if left[step] == 0:
                    paths.lengths[step] = np.inf


@kernel
def _separate(paths: _Paths, repulsive: Any, cut: NDArray[np.float64]) -> NDArray[np.int64]:
    columns = [np.int64(0) for _ in range(0)]
    for edge in repulsive:
        path = _shortest_path(paths, edge, cut[edge] - _VIOLATION)
        if len(path):
            columns.append(edge)
            columns.extend(path)
    return np.array(columns)


@kernel
def _shortest_path(paths: _Paths, edge: int, limit: float) -> list[Any]:
    """Give the edges of a shortest path between an edge's ends, if under ``limit`` (Dijkstra)."""
    (starts, heads, numbers), distances = paths.arcs, paths.distances
    source, target = np.int64(paths.ends[edge, 0]), np.int64(paths.ends[edge, 1])
    distances[source], waiting, seen = 0.0, [(0.0, source)], [source]
    while len(waiting) and waiting[0][0] < distances[target]:
        distance, node = heapq.heappop(waiting)
        for arc in range(starts[node], starts[node + 1] if distance == distances[node] else 0):
            head, further = np.int64(heads[arc]), distance + paths.lengths[numbers[arc]]
            if further < min(limit, distances[head]):
                distances[head], paths.last_edges[head] = further, numbers[arc]
                seen.append(head)
                heapq.heappush(waiting, (further, head))
    path = _path_back(paths, source, target if distances[target] < np.inf else source)
    for node in seen:
        distances[node] = np.inf
    return path


@kernel
def _path_back(paths: _Paths, source: Any, node: Any) -> list[Any]:
    path = [np.int64(0) for _ in range(0)]
    while node != source:
        path.append(paths.last_edges[node])
        node = paths.ends[path[-1], 0] + paths.ends[path[-1], 1] - node
    return path
