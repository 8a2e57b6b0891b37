"""Merge two labellings region by region.

A region is a connected set of nodes where the two differ. No factor joins two regions, so each is
decided alone. Fewer forbidden states count before a lower cost.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.jit import lean_inline, lean_kernel
from ..core.parallel import each, spans
from .adjacency import Adjacency, arc_cost
from .factor_graph import Factors, entry, row_start, scope_of, slots_of
from .prepared import PreparedNetwork

Labels: TypeAlias = NDArray[np.int32]
# How many more states are forbidden, and how much higher the finite cost is.
Change: TypeAlias = tuple[int, float]

_WORTH_A_THREAD = 20_000


def take_better_regions(network: PreparedNetwork, best: Labels, other: Labels) -> bool:
    """Copy into ``best`` each region in which ``other`` is better, and tell whether any was."""
    pairwise, n_nodes = network.as_pairwise(), network.n_nodes
    adjacency = pairwise.adjacency if pairwise else None
    factors = None if pairwise else network.as_factor_graph().factors
    seen, queue = np.zeros(n_nodes, bool), np.empty(n_nodes, np.int64)

    def decide(part: slice) -> bool:
        space = seen, queue[part], part.start, part.stop
        return _decide_regions(network.flat.costs, adjacency, factors, best, other, *space)

    # Threads take the regions that lie within their own nodes, which leaves few.
    parts = spans(n_nodes, _WORTH_A_THREAD)
    improved = len(parts) > 1 and any(each(decide, parts))
    return decide(slice(0, n_nodes)) or improved


@lean_kernel
def _decide_regions(
    costs: NDArray[np.float64],
    adjacency: Adjacency | None,
    factors: Factors | None,
    best: Labels,
    other: Labels,
    seen: NDArray[np.bool_],
    region: NDArray[np.int64],
    first: int,
    last: int,
) -> bool:
    """Decide the regions within ``first:last`` that are not yet ``seen``, and mark them so."""
    improved, done, around = False, 0, (best, other, seen, region, first, last)
    for root in range(first, last):
        if best[root] == other[root] or seen[root]:
            continue
        start, change, whole = done, (0, 0.0), True
        region[start], seen[root], size = root, True, start + 1
        while done < size:
            node, done = region[done], done + 1
            change = _add(change, costs[node, best[node]], costs[node, other[node]])
            if adjacency is not None:
                change = _add_edges(adjacency, best, other, node, change)
                for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
                    size, whole = _grow(around, adjacency.neighbours[arc], size, whole)
            if factors is not None:
                for slot in slots_of(factors, node):
                    change = _add_factor(factors, best, other, slot, change)
                    for neighbour in scope_of(factors, factors.owners[slot]):
                        size, whole = _grow(around, neighbour, size, whole)
        if whole:
            better = change[0] < 0 or (change[0] == 0 and change[1] < 0)
            for node in region[start : size if better else start]:
                best[node], improved = other[node], True
            done = start
    for node in region[:done]:  # These belong to regions that reach further.
        seen[node] = False
    return improved


@lean_inline
def _grow(around: tuple[Any, ...], node: int, size: int, whole: bool) -> tuple[int, bool]:
    """Add a neighbour to the region. Give its size, and whether it is still within bounds."""
    (best, other, seen, region, first, last) = around
    if best[node] == other[node]:
        return size, whole
    if not first <= node < last:
        return size, False
    if not seen[node]:
        region[size], seen[node], size = node, True, size + 1
    return size, whole


@lean_inline
def _add_edges(
    adjacency: Adjacency, best: Labels, other: Labels, node: int, change: Change
) -> Change:
    """An edge or a factor counts at the lowest of its nodes in the region."""
    for arc in range(adjacency.starts[node], adjacency.starts[node + 1]):
        neighbour = adjacency.neighbours[arc]
        if best[neighbour] == other[neighbour] or node < neighbour:
            old = arc_cost(adjacency, arc, best[node], best[neighbour])
            change = _add(change, old, arc_cost(adjacency, arc, other[node], other[neighbour]))
    return change


@lean_inline
def _add_factor(factors: Factors, best: Labels, other: Labels, slot: int, change: Change) -> Change:
    node = factors.nodes[slot]
    for neighbour in scope_of(factors, factors.owners[slot]):
        if best[neighbour] != other[neighbour] and neighbour < node:
            return change
    old = entry(factors, slot, row_start(factors, slot, best), best[node])
    return _add(change, old, entry(factors, slot, row_start(factors, slot, other), other[node]))


@lean_inline
def _add(change: Change, old: float, new: float) -> Change:
    finite = (new if new < np.inf else 0.0) - (old if old < np.inf else 0.0)
    return change[0] + int(new == np.inf) - int(old == np.inf), change[1] + finite
