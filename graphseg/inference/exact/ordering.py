"""Choose an order in which to eliminate variables, and say what it will cost."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# No step makes a larger table than this, so that each takes about a second at most.
_MAX_MESSAGE = 2**25
_PROBE_NODES = 2000


class Plan(NamedTuple):
    """An order of elimination.

    Attributes
    ----------
    cliques : list of tuples
        For each step, the variable that goes and then its neighbours, in the order of their steps.
    entries : int
        The size of all the cliques' tables together, to which the time is proportional.
    stored : int
        The size of all the messages together, to which the memory is proportional.
    """

    cliques: list[tuple[int, ...]]
    entries: int
    stored: int

    @property
    def width(self) -> int:
        """An upper bound on the tree width."""
        return max(map(len, self.cliques), default=1) - 1


def best_plan(sizes: NDArray[np.integer], edges: NDArray[np.intp], limit: float) -> Plan | None:
    """Give the cheapest plan found for the variables of two or more states, or ``None``.

    ``edges`` joins only such variables, and ``limit`` is the most entries that a plan may have.
    """
    nodes, size_of = np.flatnonzero(sizes > 1).tolist(), sizes.tolist()
    graph = _Neighbours(edges, len(sizes))
    if len(nodes) > 2 * _PROBE_NODES:
        # A part is never wider than the whole, and shows much sooner that a graph is too wide.
        part = list(islice(_breadth_first(graph, nodes[len(nodes) // 2 :]), _PROBE_NODES))
        if _search(graph.among(sorted(part)), size_of, limit) is None:
            return None
    return _search(graph.among(nodes), size_of, limit)


class _Neighbours:
    """Each node's neighbours, turned into Python objects only when they are asked for."""

    def __init__(self, edges: NDArray[np.intp], n_nodes: int) -> None:
        ends = edges.ravel()
        self._others = ends[np.argsort(ends, kind="stable") ^ 1]
        self._starts = np.cumsum([0, *np.bincount(ends, minlength=n_nodes).tolist()])

    def __getitem__(self, node: int) -> list[int]:
        return self._others[self._starts[node] : self._starts[node + 1]].tolist()

    def among(self, nodes: list[int]) -> dict[int, set[int]]:
        inside = set(nodes)
        return {node: inside.intersection(self[node]) for node in nodes}


def _search(graph: dict[int, set[int]], sizes: Sequence[int], limit: float) -> Plan | None:
    """Min-fill suits irregular graphs, and a sweep from one side to the other suits lattices."""
    outward = list(_breadth_first(graph, graph))
    inward = list(_breadth_first(graph, reversed(outward)))
    best = None
    for order in (inward[::-1], list(graph), _min_fill(graph, sizes)):
        if best and best.entries < 1000 * len(graph):
            break
        best = _plan(list(order), graph, sizes, best.entries if best else limit) or best
    return best


def _plan(
    order: list[int], graph: dict[int, set[int]], sizes: Sequence[int], limit: float
) -> Plan | None:
    if len(order) < len(graph):
        return None
    step_of = {node: step for step, node in enumerate(order)}
    inherited: dict[int, set[int]] = {}
    cliques, entries, stored = [], 0, 0
    for step, node in enumerate(order):
        later = inherited.pop(node, set()).union(n for n in graph[node] if step_of[n] > step)
        message = math.prod(sizes[other] for other in later)
        entries, stored = entries + message * sizes[node], stored + message
        if message > _MAX_MESSAGE or entries > limit:
            return None
        rest = sorted(later, key=step_of.__getitem__)
        if rest:
            inherited.setdefault(rest[0], set()).update(rest[1:])
        cliques.append((node, *rest))
    return Plan(cliques, entries, stored)


def _breadth_first(graph: _Neighbours | dict[int, set[int]], roots: Iterable[int]) -> Iterator[int]:
    seen: set[int] = set()
    for root in roots:
        queue = [] if root in seen else [root]
        seen.add(root)
        for node in queue:
            yield node
            queue += sorted(set(graph[node]) - seen)
            seen.update(graph[node])


def _min_fill(original: dict[int, set[int]], sizes: Sequence[int]) -> Iterator[int]:
    """Eliminate whichever node joins the fewest new pairs, until all that are left are too wide."""
    graph = {node: set(near) for node, near in original.items()}

    def score(node: int) -> tuple[float, float, int]:
        near = graph[node]
        size = math.prod(sizes[other] for other in islice(near, _MAX_MESSAGE.bit_length()))
        if size > _MAX_MESSAGE:
            return math.inf, math.inf, node
        joined = sum(len(near & graph[other]) for other in near)
        return len(near) * (len(near) - 1) - joined, size, node

    scores = {node: score(node) for node in graph}
    heap = sorted(scores.values())
    while heap and heap[0][0] < math.inf:
        top = heapq.heappop(heap)
        node = top[2]
        if node not in graph or top != scores[node]:
            continue
        yield node
        near = graph.pop(node)
        for other in near:
            graph[other] |= near
            graph[other] -= {node, other}
        for other in near:
            scores[other] = score(other)
            heapq.heappush(heap, scores[other])
