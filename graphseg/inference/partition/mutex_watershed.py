"""The mutex watershed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_kernel
from ...core.parallel import chunks
from ..union_find import find_root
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


@dataclass(frozen=True, kw_only=True, eq=False)
class MutexWatershed(PartitionEngine):
    """The mutex watershed: Kruskal's algorithm with mutual exclusions.

    It takes the edges by falling ``|cost|``. An attractive one merges its two segments, unless a
    mutex parts them; a repulsive one puts a mutex between them. Only the order of the costs
    matters: it is optimal for ``sign(cost) · |cost|ᵖ`` as p grows, and not for the energy itself.
    Given ``init``, it starts from those segments.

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
    >>> MutexWatershed().run(net).labels.tolist()
    [0, 0, 1]

    References
    ----------
    .. [1] S. Wolf, C. Pape, A. Bailoni, N. Rahaman, A. Kreshuk, U. Köthe and F. Hamprecht, "The
           mutex watershed: efficient, parameter-free image partitioning", ECCV 2018.
    """

    name = "mutex-watershed"

    def improve(self, problem: Multicut, labels: Labels | None) -> Iterator[Labels]:
        if labels is not None:
            problem = problem.contracted(labels)
        mutexes, order = ContractionGraph.empty(problem), descending(np.abs(problem.costs))
        for part in chunks(len(order), 2**18):
            edges = order[part]
            _take_edges(
                mutexes, problem.edges.take(edges, axis=0), problem.costs[edges], part.start
            )
        yield roots(mutexes) if labels is None else roots(mutexes)[labels]


@lean_kernel
def _take_edges(
    mutexes: ContractionGraph, ends: Labels, costs: NDArray[np.float64], first: int
) -> None:
    for edge in range(len(costs)):
        a, b = find_root(mutexes.parents, ends[edge, 0]), find_root(mutexes.parents, ends[edge, 1])
        if a == b or find_edge(mutexes, a, b) != NONE:
            continue
        if costs[edge] < 0:
            insert_edge(mutexes, first + edge, a, b)
        elif costs[edge] > 0:
            kept, arc = start_merge(mutexes, a, b)
            while arc != NONE:
                arc, _ = move_arc(mutexes, arc, kept)
