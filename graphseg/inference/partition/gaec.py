"""Greedy additive edge contraction (GAEC)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.parallel import chunks
from .base import PartitionEngine
from .contraction import (
    NONE,
    ContractionGraph,
    descending,
    find_edge,
    insert_edge,
    move_arc,
    roots,
    start_merge,
)
from .multicut import Labels, Multicut

# Python gets control back, for Ctrl-C, after this many edges.
_CHUNK = 2**18


@dataclass(frozen=True, kw_only=True, eq=False)
class GAEC(PartitionEngine):
    """Greedy additive edge contraction: merge the two segments that attract each other most.

    The attraction of segments A and B is ``Σ cost(u, v)`` over the edges between them, which is
    what merging them takes off the energy. It stops when none is positive. Given ``init``, it
    starts from those segments.

    Parameters
    ----------
    lower_bound : bool
        Whether to give a lower bound too, by iterative cycle packing.

    Returns
    -------
    Result
        From `run`: ``labels`` that number connected segments from 0.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.partition([3, 2, -4], edges=[(0, 1), (1, 2), (0, 2)])
    >>> result = GAEC().run(net)
    >>> result.labels.tolist(), result.energy
    ([0, 0, 1], -2.0)

    References
    ----------
    .. [1] M. Keuper, E. Levinkov, N. Bonneel, G. Lavoué, T. Brox and B. Andres, "Efficient
           decomposition of image and mesh graphs by lifted multicuts", ICCV 2015.
    """

    name = "gaec"

    def improve(self, problem: Multicut, labels: Labels | None) -> Iterator[Labels]:
        yield gaec(problem) if labels is None else gaec(problem.contracted(labels))[labels]


class _Heap(NamedTuple):
    """A binary max-heap of edges by their costs. Entry 0 is its size, and place 0 is outside it."""

    entries: NDArray[np.int32]
    places: NDArray[np.int32]
    costs: NDArray[np.float64]


def gaec(problem: Multicut) -> Labels:
    """Contract edges while any attracts, and name each node's segment by one of its nodes.

    Most edges keep their first cost to the end, so they wait in a sorted list. Only those whose
    cost has changed go into a heap.
    """
    graph, costs = ContractionGraph.empty(problem), problem.costs.copy()
    for part in chunks(len(costs), _CHUNK):
        _insert_edges(graph, problem.edges, costs, part.start, part.stop)
    order = _attractive_edges(problem, costs)
    heap = _Heap(np.zeros(len(costs) + 1, np.int32), np.zeros(len(costs), np.int32), costs)
    done = 0
    while done < len(order) or heap.entries[0]:
        done = _contract_some(graph, heap, order, done)
    return roots(graph)


def _attractive_edges(problem: Multicut, costs: NDArray[np.float64]) -> Labels:
    """Sort them by cost. Clipped log odds often tie, and then the most attracted ends go first."""
    order = np.flatnonzero(costs > 0).astype(np.int32)
    if len(np.unique(costs[order[:1000]])) < len(order[:1000]):
        pulls = np.bincount(problem.edges.ravel(), costs.repeat(2))
        first, second = (pulls - pulls.min())[problem.edges.take(order, axis=0).T]
        order = order[descending(first + second)]
    return order[descending(costs[order])]


@lean_kernel
def _insert_edges(
    graph: ContractionGraph, ends: Labels, costs: NDArray[np.float64], first: int, last: int
) -> None:
    for edge in range(first, last):
        parallel = find_edge(graph, ends[edge, 0], ends[edge, 1])
        if parallel == NONE:
            insert_edge(graph, edge, ends[edge, 0], ends[edge, 1])
        else:
            costs[parallel] += costs[edge]
            costs[edge] = 0


@lean_kernel
def _contract_some(graph: ContractionGraph, heap: _Heap, order: Labels, done: int) -> int:
    """Take the best edge, of the list or the heap, many times. Give how far the list is done."""
    costs = heap.costs
    for _ in range(_CHUNK):
        while done < len(order) and (heap.places[order[done]] or costs[order[done]] <= 0):
            done += 1
        best = heap.entries[1] if heap.entries[0] else NONE
        if done < len(order) and (best == NONE or costs[order[done]] > costs[best]):
            best = order[done]
        if best == NONE:
            break
        _set_cost(heap, best, 0.0)
        kept, arc = start_merge(graph, graph.edges[best, 0], graph.edges[best, 1])
        while arc != NONE:
            edge = arc >> 1
            arc, parallel = move_arc(graph, arc, kept)
            if parallel != NONE:
                total = costs[parallel] + costs[edge]
                _set_cost(heap, edge, 0.0)
                _set_cost(heap, parallel, total)
    return done


@lean_inline
def _set_cost(heap: _Heap, edge: int, cost: float) -> None:
    """Change an edge's cost, and have it in the heap just if it attracts."""
    entries, place = heap.entries, heap.places[edge]
    heap.costs[edge] = cost
    if cost > 0 and not place:
        entries[0] += 1
        place = entries[0]
    elif cost <= 0:
        if not place:
            return
        last = entries[entries[0]]
        entries[0] -= 1
        heap.places[edge] = 0
        if last == edge:
            return
        edge = last
    _sift(heap, edge, place)


@lean_inline
def _sift(heap: _Heap, edge: int, place: int) -> None:
    """Put an edge into an empty place, and move it up or down to where it belongs."""
    entries, places, costs = heap
    while place > 1 and costs[entries[place >> 1]] < costs[edge]:
        entries[place] = entries[place >> 1]
        places[entries[place]], place = place, place >> 1
    while 2 * place <= entries[0]:
        left, right = 2 * place, min(2 * place + 1, entries[0])
        child = right if costs[entries[right]] > costs[entries[left]] else left
        if costs[entries[child]] <= costs[edge]:
            break
        entries[place] = entries[child]
        places[entries[place]], place = place, child
    entries[place], places[edge] = edge, place
