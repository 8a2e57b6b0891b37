"""Choose an order in which to eliminate the nodes, and say what it will cost.

Min-fill suits irregular graphs, and a sweep from one side to the other suits lattices. Min-fill's
result depends much on how it breaks near ties, so it is tried again at random for as long as that
takes little time beside the elimination itself (Kask, Gelfand, Otten and Dechter 2011).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, inline, kernel, lean_inline, lean_kernel
from ..adjacency import breadth_first, sort_arcs

Integers = NDArray[np.int64]

# No step of a plan makes a larger table than this, so that each takes about a second at most.
_MAX_MESSAGE = 2**25
# An order with a step of more neighbours than this is too far from a plan to be worth improving.
_MAX_WIDTH = 36

# One try of min-fill takes as long as eliminating this many entries, for each node and edge.
_ENTRIES_A_TRY = 100
_MOST_TRIES = 200

# Fill is only estimated at a node with more neighbours: counting would take quadratic time.
_HUB = 1000


class Plan(NamedTuple):
    """An order of elimination.

    Attributes
    ----------
    starts, members : ndarray
        The clique of step ``s`` is ``members[starts[s]:starts[s + 1]]``: the node that goes, and
        then its neighbours, in the order of their steps.
    messages : (n_nodes,) ndarray
        The size of the table that each step leaves. The memory is proportional to their sum.
    entries : float
        The size of all the cliques' tables together, to which the time is proportional.
    """

    starts: Integers
    members: Integers
    messages: NDArray[np.float64]
    entries: float

    @property
    def order(self) -> Integers:
        """The node that goes at each step."""
        return self.members[self.starts[:-1]]

    @property
    def width(self) -> int:
        """An upper bound on the tree width."""
        return int(np.diff(self.starts).max(initial=1)) - 1


def best_plan(
    sizes: Integers, edges: NDArray[np.intp], limit: float, last: NDArray[np.bool_] | None = None
) -> Plan | None:
    """Give the cheapest plan found that has at most ``limit`` entries, or ``None``.

    Nodes have ``sizes`` states, and ``edges`` join those that share a factor. Nodes of one state
    join nothing, and go at the end. Those marked ``last`` go after all the others.
    """
    edges = edges[(sizes[edges] > 1).all(axis=1)]
    graph = sort_arcs(edges.ravel(), len(sizes))[:2]
    stage = np.where(sizes == 1, 2, 0 if last is None else last)
    best, cheapest = None, math.inf
    for tries, order in enumerate(_orders(graph, edges, sizes, stage == 1), 1):
        if len(order) == len(sizes):
            order = order[np.argsort(stage[order], kind="stable")]
            plan = Plan(*_cliques(*graph, sizes, order, best.entries if best else 1e4 * limit))
            cheapest = min(cheapest, plan.entries)
            if plan.entries <= limit and plan.messages.max(initial=0) <= _MAX_MESSAGE:
                best = plan
        spent = tries * _ENTRIES_A_TRY * (len(sizes) + len(edges))
        # A tenth of the elimination's time goes to planning it. Each kind of order gets one try.
        if (best and spent >= best.entries / 10) or (
            tries >= 5 and (cheapest == math.inf or spent >= limit / 10)
        ):
            break
    return best


def _orders(
    graph: tuple[Integers, Integers],
    edges: NDArray[np.intp],
    sizes: Integers,
    last: NDArray[np.bool_],
) -> Iterator[Integers]:
    """Give orders to try. Where min-fill gives up, its order is short."""
    n_nodes, logs = len(sizes), np.log2(sizes)
    yield _min_fill(*graph, logs, np.ones(n_nodes), np.ones(n_nodes), last)
    yield np.arange(n_nodes)
    inward = breadth_first(*graph)[0][::-1]
    from_far_end = sort_arcs(np.argsort(inward)[edges].ravel(), n_nodes)[:2]
    yield inward[breadth_first(*from_far_end)[0][::-1]]
    rng = np.random.default_rng(0)
    for number in range(_MOST_TRIES):
        weights = np.ones(n_nodes) if number % 2 else sizes.astype(np.float64)
        yield _min_fill(*graph, logs, weights, 1 + rng.random() * rng.random(n_nodes), last)


@kernel
def _cliques(
    starts: Integers, neighbours: Integers, sizes: Integers, order: Integers, limit: float
) -> tuple[Integers, Integers, NDArray[np.float64], float]:
    """Give the fields of an order's `Plan`. Past ``limit``, it stops with infinite entries.

    A clique holds its node's later neighbours, and all that its children's cliques leave.
    """
    n_nodes, entries = len(order), 0.0
    step_of, seen_at = np.empty(n_nodes, np.int64), np.full(n_nodes, -1)
    for step in range(n_nodes):
        step_of[order[step]] = step
    child, sibling = np.full(n_nodes, -1), np.full(n_nodes, -1)
    ends, messages = np.full(n_nodes + 1, 0), np.empty(n_nodes)
    members = np.empty((_MAX_WIDTH + 2) * n_nodes, np.int64)
    for step in range(n_nodes):
        node, clique, size = order[step], members[ends[step] :], np.int64(1)
        clique[0], others, source = node, neighbours[starts[node] : starts[node + 1]], child[step]
        messages[step] = 1.0
        while True:
            for other in others:
                if step_of[other] > step and seen_at[other] != step and size <= _MAX_WIDTH:
                    size = _insert(clique, size, other, step_of)
                    seen_at[other] = step
                    messages[step] *= sizes[other]
            if source < 0:
                break
            others, source = members[ends[source] : ends[source + 1]], sibling[source]
        ends[step + 1], entries = ends[step] + size, entries + sizes[node] * messages[step]
        if entries > limit or size > _MAX_WIDTH:
            return ends, members, messages, np.inf
        if size > 1:
            sibling[step], child[step_of[clique[1]]] = child[step_of[clique[1]]], step
    return ends, members[: ends[-1]], messages, entries


@lean_inline
def _insert(items: Integers, size: Int, item: Int, keys: Integers) -> Int:
    """Add to the first ``size`` items, which are in the order of their keys. Give the new size."""
    place = size
    while place and keys[items[place - 1]] > keys[item]:
        items[place] = items[place - 1]
        place -= 1
    items[place] = item
    return size + 1


# Each row of `_Graph.counts` and of `_Graph.sums` has a number for each node.
_BEGIN, _LENGTH, _MARK, _GONE, _CHANGED = range(5)
_FILL, _AROUND, _BITS, _WEIGHT, _OWN_BITS = range(5)
_USED, _N_CHANGED = range(2)


class _Graph(NamedTuple):
    """A graph that gains edges and loses nodes, and keeps each node's fill up to date.

    Attributes
    ----------
    lists : ndarray
        A node's neighbours lie here from its ``_BEGIN``, those that are ``_GONE`` among them.
    sums : (5, n_nodes) ndarray
        ``_FILL`` adds up the products of ``_WEIGHT`` of the pairs of neighbours that are not
        joined. ``_AROUND`` is the neighbours' weight, and ``_BITS`` the log of their table's size.
    changed : ndarray
        The nodes whose fill has changed, each once.
    totals : (2,) ndarray
        How much of ``lists`` is in use, and of ``changed``.
    """

    lists: Integers
    counts: Integers
    sums: NDArray[np.float64]
    changed: Integers
    totals: Integers


def _min_fill(
    starts: Integers,
    neighbours: Integers,
    bits: NDArray[np.float64],
    weights: NDArray[np.float64],
    noise: NDArray[np.float64],
    last: NDArray[np.bool_],
) -> Integers:
    """Eliminate whichever node joins the fewest new pairs, until all that are left are too wide."""
    n_nodes = len(bits)
    # A full list moves to twice the space. The search ends at half of this, which no step doubles.
    lists = np.empty(8 * (len(neighbours) + _MAX_WIDTH * (n_nodes + _MAX_WIDTH)), np.int64)
    counts, sums = np.zeros((5, n_nodes), np.int64), np.zeros((5, n_nodes))
    counts[_MARK], sums[_WEIGHT], sums[_OWN_BITS] = -1, weights, bits
    graph = _Graph(lists, counts, sums, np.empty(n_nodes, np.int64), np.zeros(2, np.int64))
    _add_edges(graph, starts, neighbours, np.argsort(np.diff(starts), kind="stable"))
    order, done = np.empty(n_nodes, np.int64), 0
    for waiting in (last, np.zeros_like(last))[: 1 + int(last.any())]:
        scores, winners = np.full(n_nodes + 1, np.inf), np.full(2 * n_nodes + 2, n_nodes)
        factors, until = np.where(waiting, np.inf, noise), n_nodes - np.count_nonzero(waiting)
        done = _eliminate_greedily(graph, factors, scores, winners, order, done)
        if done < until:
            break
    return order[:done]


@lean_kernel
def _add_edges(graph: _Graph, starts: Integers, neighbours: Integers, by_degree: Integers) -> None:
    """Join each node to its neighbours of lower degree, whose lists are the quicker to scan."""
    for node in by_degree:
        for other in neighbours[starts[node] : starts[node + 1]]:
            if graph.counts[_CHANGED, other] and graph.counts[_MARK, other] != node:
                _join(graph, node, other)
        _touch(graph, node)


@lean_kernel
def _eliminate_greedily(
    graph: _Graph,
    noise: NDArray[np.float64],
    scores: NDArray[np.float64],
    winners: Integers,
    order: Integers,
    done: int,
) -> int:
    """Add to ``order`` while some node has a finite score, and give its new length.

    ``winners`` is a tournament tree: each place holds the node of least score below it.
    """
    counts, sums = graph.counts, graph.sums
    for node in range(len(order)):
        _touch(graph, node)
    while graph.totals[_USED] < len(graph.lists) // 2:
        for node in graph.changed[: graph.totals[_N_CHANGED]]:
            fits = sums[_BITS, node] < _MAX_WIDTH - 0.5 and not counts[_GONE, node]
            score = (max(sums[_FILL, node], 0.0) + (1 + sums[_BITS, node]) / 64) * noise[node]
            scores[node], counts[_CHANGED, node] = score if fits else np.inf, 0
            place = len(scores) + node
            winners[place] = node
            while place > 1:
                a, b = winners[place & ~1], winners[place | 1]
                place >>= 1
                winners[place] = a if scores[a] <= scores[b] else b
        graph.totals[_N_CHANGED] = 0
        if scores[winners[1]] == np.inf:
            break
        order[done], done = winners[1], done + 1
        _remove(graph, winners[1])
    return done


@lean_inline
def _remove(graph: _Graph, node: Int) -> None:
    """Join all of a node's neighbours to one another, and take it out."""
    counts, sums, near, size = graph.counts, graph.sums, _list(graph, node), np.int64(0)
    for other in near:
        if not counts[_GONE, other]:
            size = _insert(near, size, other, counts[_LENGTH])
    counts[_LENGTH, node] = size
    for place in range(size - 1 if sums[_FILL, node] > 0 else 0):
        first = near[place]
        if counts[_LENGTH, first] <= _HUB:
            for other in _list(graph, first):
                counts[_MARK, other] = first
            for second in near[place + 1 : size]:
                if counts[_MARK, second] != first:
                    _join(graph, first, second)
    for other in near[:size]:
        beyond = sums[_AROUND, other] - sums[_WEIGHT, node] - sums[_AROUND, node]
        sums[_FILL, other] -= sums[_WEIGHT, node] * (beyond + sums[_WEIGHT, other])
        sums[_AROUND, other] -= sums[_WEIGHT, node]
        sums[_BITS, other] -= sums[_OWN_BITS, node]
        _touch(graph, other)
    counts[_GONE, node] = 1
    _touch(graph, node)


@lean_kernel
def _join(graph: _Graph, first: Int, second: Int) -> None:
    """Add an edge. The neighbours of ``first`` must bear its mark."""
    counts, sums, common = graph.counts, graph.sums, 0.0
    for other in _list(graph, second)[:_HUB]:
        if counts[_MARK, other] == first and not counts[_GONE, other]:
            sums[_FILL, other] -= sums[_WEIGHT, first] * sums[_WEIGHT, second]
            common += sums[_WEIGHT, other]
            _touch(graph, other)
    for node, other in (first, second), (second, first):
        sums[_FILL, node] += sums[_WEIGHT, other] * (sums[_AROUND, node] - common)
        sums[_AROUND, node] += sums[_WEIGHT, other]
        sums[_BITS, node] += sums[_OWN_BITS, other]
        length, old = counts[_LENGTH, node], _list(graph, node)
        if length & (length - 1) == 0:
            counts[_BEGIN, node] = graph.totals[_USED]
            graph.totals[_USED] += max(2 * length, 1)
            for place in range(length):
                graph.lists[counts[_BEGIN, node] + place] = old[place]
        graph.lists[counts[_BEGIN, node] + length], counts[_LENGTH, node] = other, length + 1
    counts[_MARK, second] = first


@inline
def _list(graph: _Graph, node: Int) -> Integers:
    begin = graph.counts[_BEGIN, node]
    return graph.lists[begin : begin + graph.counts[_LENGTH, node]]


@lean_inline
def _touch(graph: _Graph, node: Int) -> None:
    if not graph.counts[_CHANGED, node]:
        graph.changed[graph.totals[_N_CHANGED]], graph.counts[_CHANGED, node] = node, 1
        graph.totals[_N_CHANGED] += 1
