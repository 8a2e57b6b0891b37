"""A graph whose edges can be contracted, in time proportional to the smaller node's degree.

Each node has a linked list of its arcs, and a hash table finds the edge between two nodes.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline
from .multicut import Multicut

NONE = -1
# The columns of an edge: its two ends, the next arc at each, and the next edge in its bucket.
_NEXT_ARC, _NEXT_IN_BUCKET = 2, 4


class ContractionGraph(NamedTuple):
    """Arc ``2 · edge + end`` leaves from that end. A removed edge has ``NONE`` for its ends."""

    edges: NDArray[np.int32]
    buckets: NDArray[np.int32]
    first_arcs: NDArray[np.int32]
    degrees: NDArray[np.int32]
    parents: NDArray[np.int32]

    @classmethod
    def empty(cls, problem: Multicut) -> Self:
        """Make room for a problem's edges, but insert none."""
        n_nodes, n_edges = problem.n_nodes, len(problem.edges)
        return cls(
            np.full((n_edges, 5), NONE, np.int32),
            np.full(2 ** n_edges.bit_length(), NONE, np.int32),
            np.full(n_nodes, NONE, np.int32),
            np.zeros(n_nodes, np.int32),
            np.arange(n_nodes, dtype=np.int32),
        )


@lean_inline
def find_edge(graph: ContractionGraph, a: int, b: int) -> int:
    """Give the edge between two nodes, or ``NONE``."""
    edges, edge = graph.edges, graph.buckets[_bucket(graph, a, b)]
    while edge != NONE:
        first, second = edges[edge, 0], edges[edge, 1]
        if ((first == a) & (second == b)) | ((first == b) & (second == a)):
            break
        edge = edges[edge, _NEXT_IN_BUCKET]
    return edge


@lean_inline
def insert_edge(graph: ContractionGraph, edge: int, a: int, b: int) -> None:
    """Join two nodes that have no edge yet."""
    _attach(graph, 2 * edge, a)
    _attach(graph, 2 * edge + 1, b)
    _hash(graph, edge)


@lean_inline
def start_merge(graph: ContractionGraph, a: int, b: int) -> tuple[int, int]:
    """Put the node of lower degree under the other. Give that other, and the first arc to move."""
    kept, gone = (a, b) if graph.degrees[a] >= graph.degrees[b] else (b, a)
    graph.parents[gone] = kept
    return kept, graph.first_arcs[gone]


@lean_inline
def move_arc(graph: ContractionGraph, arc: int, kept: int) -> tuple[int, int]:
    """Let an arc leave from ``kept``, or remove its edge if that would be a loop or parallel.

    Give the next arc to move, and the edge to which this one was parallel, if any.
    """
    edges, edge, end = graph.edges, arc >> 1, arc & 1
    following, other = edges[edge, _NEXT_ARC + end], edges[edge, 1 - end]
    if other == NONE:
        return following, NONE
    _unhash(graph, edge)
    parallel = find_edge(graph, kept, other)
    if other == kept or parallel != NONE:
        edges[edge, 0] = edges[edge, 1] = NONE
    else:
        _attach(graph, arc, kept)
        _hash(graph, edge)
    return following, parallel


@lean_inline
def _attach(graph: ContractionGraph, arc: int, node: int) -> None:
    graph.edges[arc >> 1, arc & 1] = node
    graph.edges[arc >> 1, _NEXT_ARC + (arc & 1)] = graph.first_arcs[node]
    graph.first_arcs[node] = arc
    graph.degrees[node] += 1


@lean_inline
def _bucket(graph: ContractionGraph, a: int, b: int) -> int:
    # Linear in both ends, so that the like edges of neighbouring pixels lie together in memory.
    return (5 * max(a, b) + 40_503 * abs(a - b)) & (len(graph.buckets) - 1)


@lean_inline
def _hash(graph: ContractionGraph, edge: int) -> None:
    bucket = _bucket(graph, graph.edges[edge, 0], graph.edges[edge, 1])
    graph.edges[edge, _NEXT_IN_BUCKET], graph.buckets[bucket] = graph.buckets[bucket], edge


@lean_inline
def _unhash(graph: ContractionGraph, edge: int) -> None:
    edges, bucket = graph.edges, _bucket(graph, graph.edges[edge, 0], graph.edges[edge, 1])
    before = graph.buckets[bucket]
    if before == edge:
        graph.buckets[bucket] = edges[edge, _NEXT_IN_BUCKET]
        return
    while edges[before, _NEXT_IN_BUCKET] != edge:
        before = edges[before, _NEXT_IN_BUCKET]
    edges[before, _NEXT_IN_BUCKET] = edges[edge, _NEXT_IN_BUCKET]


def roots(graph: ContractionGraph) -> NDArray[np.int32]:
    """Give the node that each was merged into."""
    parents = graph.parents
    while not np.array_equal(above := parents[parents], parents):
        parents = above
    return parents


def descending(values: NDArray[np.float64]) -> NDArray[np.int32]:
    """Order values that are not negative from the greatest, and equal ones by their index.

    Sorting integers is several times as fast as ``argsort``, so each index takes the place of its
    value's last bits. Values that differ only there count as equal.
    """
    index_bits = 2 ** len(values).bit_length() - 1
    keys = ~values.view(np.int64) & ~index_bits | np.arange(len(values))
    keys.sort()
    return (keys & index_bits).astype(np.int32)
