"""Choose an order in which to eliminate the nodes, and say what it will cost.

Min-fill suits irregular graphs, and a sweep from one side to the other suits lattices. Min-fill's
result depends much on how it breaks near ties. So each node's score gets a random factor, and these
are changed a few at a time and kept if they help, for as long as that takes little time beside the
elimination itself.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import Int, inline, kernel, lean_inline, lean_kernel
from ..adjacency import breadth_first, sort_arcs

Integers = NDArray[np.int64]

# No step of a plan makes a larger table than this, so that each takes about a second at most.
MAX_MESSAGE = 2**25
# An order with a step of more neighbours than this is too far from a plan to be worth improving.
_MAX_WIDTH = 36
_PROBE_NODES = 2000

# A plan gets a try of min-fill for this many of its entries, times its nodes and edges. Planning
# then takes about a fifth of the time.
_ENTRIES_A_TRY = 1000
_RESTARTS, _MOST_TRIES = 20, 600

# Fill is only estimated at a node with more neighbours: counting would take quadratic time.
_HUB = 1000
_TOO_WIDE = 1e30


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
    sizes: Integers,
    edges: NDArray[np.intp],
    limit: float,
    last: NDArray[np.bool_] | None = None,
    max_message: float = MAX_MESSAGE,
) -> Plan | None:
    """Give the cheapest plan found that has at most ``limit`` entries, or ``None``.

    Nodes have ``sizes`` states, and ``edges`` join those that share a factor. Nodes of one state
    join nothing, and go at the end. Those marked ``last`` go after all the others.
    """
    graph, edges = _free_graph(sizes, edges)
    if (
        len(sizes) > 2 * _PROBE_NODES
        and best_plan(*_probe(sizes, edges), limit, None, max_message) is None
    ):
        return None
    last = np.zeros(len(sizes), bool) if last is None else last & (sizes > 1)
    best, cheapest = None, math.inf

    def consider(order: Integers) -> bool:
        """Keep an order's plan if it is the best so far. Tell whether none has been cheaper."""
        nonlocal best, cheapest
        if len(order) < len(sizes):  # Min-fill gave up.
            return False
        order = order[np.argsort((last + 2 * (sizes == 1))[order], kind="stable")]
        plan = Plan(*_cliques(*graph, sizes, order, best.entries if best else 1e4 * limit))
        if plan.entries <= limit and plan.messages.max(initial=0) <= max_message:
            best = plan
        cheapest = min(cheapest, plan.entries)
        return plan.entries == cheapest < math.inf

    ones, price = np.ones(len(sizes)), _ENTRIES_A_TRY * (len(sizes) + len(edges))
    consider(_min_fill(graph, sizes, ones, ones, last))
    if best and price >= best.entries:
        return best
    consider(np.arange(len(sizes)))
    consider(_sweep(graph, edges))
    rng = np.random.default_rng(0)
    kept: Any = ones, ones  # The weights of the nodes, and the random factors of their scores.
    for tries in range(1, _MOST_TRIES):
        if tries < _RESTARTS:
            trial: Any = (
                sizes * 1.0 if tries % 2 else ones,
                1 + rng.random() * rng.random(len(sizes)),
            )
        else:
            changed = rng.random(len(sizes)) < rng.choice([0.02, 0.1, 0.3])
            trial = kept[0], kept[1] * np.exp(changed * rng.normal(0, 0.4, len(sizes)))
        if consider(_min_fill(graph, sizes, trial[0], trial[1], last)):
            kept = trial
        # The more tries have been made, the less the rest will gain.
        hopeless = tries >= 3 and cheapest > limit * max(1e3 / tries, 3)
        if hopeless or tries * price >= (best.entries if best else limit):
            break
    return best


def random_cutset(
    sizes: Integers, edges: NDArray[np.intp], bits: float, rng: np.random.Generator
) -> tuple[NDArray[np.bool_], Plan]:
    """Mark a few nodes to hold, so that no message exceeds ``2**bits``. Also give that plan.

    Holding the nodes of most neighbours frees the most others, but every node must be free at
    times. So each call weighs degree against chance in a way of its own.
    """
    lists, n_nodes = _free_graph(sizes, edges)[0], len(sizes)
    luck = np.exp(rng.normal(0, rng.uniform(0.3, 2), n_nodes))
    priority = luck * np.diff(lists[0]) ** rng.choice([0.0, 2.0, 6.0])
    graph = _Graph.of(*lists, sizes, np.ones(n_nodes))
    order = _greedy_order(graph, 1 + rng.random(n_nodes), bits, priority)
    held = np.bincount(order, minlength=n_nodes) == 0
    order = np.concatenate([order, np.flatnonzero(held)])
    order, sizes = (
        order[np.argsort((held | (sizes == 1))[order], kind="stable")],
        np.where(held, 1, sizes),
    )
    return held, Plan(*_cliques(*_free_graph(sizes, edges)[0], sizes, order, math.inf))


def _probe(sizes: Integers, edges: NDArray[np.intp]) -> tuple[Integers, NDArray[np.intp]]:
    """Give the part around the middle node, which shows much sooner that a graph is too wide."""
    shift = len(sizes) // 2
    edges, sizes = (edges + shift) % len(sizes), np.roll(sizes, shift)
    order = breadth_first(*sort_arcs(edges.ravel(), len(sizes))[:2])[0]
    edges = np.argsort(order)[edges]
    return sizes[order[:_PROBE_NODES]], edges[edges.max(axis=1) < _PROBE_NODES]


def _free_graph(
    sizes: Integers, edges: NDArray[np.intp]
) -> tuple[tuple[Integers, Integers], NDArray[np.intp]]:
    """Give the adjacency lists and the edges among the nodes that have a choice of labels."""
    free = sizes > 1
    edges = edges[free[edges[:, 0]] & free[edges[:, 1]]]
    return sort_arcs(edges.ravel(), len(sizes))[:2], edges


def _sweep(graph: tuple[Integers, Integers], edges: NDArray[np.intp]) -> Integers:
    """Give the reverse of a breadth-first order from a far end of each component."""
    inward = breadth_first(*graph)[0][::-1]
    renumbered = sort_arcs(np.argsort(inward)[edges].ravel(), len(inward))[:2]
    return inward[breadth_first(*renumbered)[0][::-1]]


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

    @classmethod
    def of(
        cls, starts: Integers, neighbours: Integers, sizes: Integers, weights: NDArray[np.float64]
    ) -> "_Graph":
        """Give the graph of these adjacency lists, which may repeat a neighbour."""
        n_nodes = len(sizes)
        # A full list moves to twice the space. A search ends at half, which no step doubles.
        lists = np.empty(8 * (len(neighbours) + _MAX_WIDTH * (n_nodes + _MAX_WIDTH)), np.int64)
        counts, sums = np.zeros((5, n_nodes), np.int64), np.zeros((5, n_nodes))
        counts[_MARK], sums[_WEIGHT], sums[_OWN_BITS] = -1, weights, np.log2(sizes)
        graph = cls(lists, counts, sums, np.empty(n_nodes, np.int64), np.zeros(2, np.int64))
        _add_edges(graph, starts, neighbours, np.argsort(np.diff(starts), kind="stable"))
        return graph


def _min_fill(
    lists: tuple[Integers, Integers],
    sizes: Integers,
    weights: NDArray[np.float64],
    noise: NDArray[np.float64],
    last: NDArray[np.bool_],
) -> Integers:
    """Eliminate whichever node joins the fewest new pairs, until all that are left are too wide."""
    graph, bits = _Graph.of(*lists, sizes, weights), _MAX_WIDTH - 1
    order = _greedy_order(graph, np.where(last, np.inf, noise), bits)
    if last.any() and len(order) == np.count_nonzero(~last):
        return np.concatenate([order, _greedy_order(graph, noise, bits)])
    return order


def _greedy_order(
    graph: _Graph,
    noise: NDArray[np.float64],
    bits: float,
    priority: NDArray[np.float64] | None = None,
) -> Integers:
    n_nodes = len(noise)
    scores, winners = np.full(n_nodes + 1, np.inf), np.full(2 * n_nodes + 2, n_nodes)
    order, priority = np.empty(n_nodes, np.int64), noise[:0] if priority is None else priority
    return order[: _eliminate_greedily(graph, noise, bits + 1e-6, priority, scores, winners, order)]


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
    bits: float,
    priority: NDArray[np.float64],
    scores: NDArray[np.float64],
    winners: Integers,
    order: Integers,
) -> int:
    """Fill in ``order`` by least fill times ``noise``, and give its length.

    When every node's message would exceed ``2**bits``, it stops. Given a ``priority``, it instead
    drops the node that is highest in priority times width. ``winners`` is a
    tournament tree, in which each place holds the best node below it.
    """
    counts, sums, done = graph.counts, graph.sums, 0
    for node in range(len(order)):
        _touch(graph, node)
    while graph.totals[_USED] < len(graph.lists) // 2:
        for node in graph.changed[: graph.totals[_N_CHANGED]]:
            fill = max(sums[_FILL, node], 0.0) + (1 + sums[_BITS, node]) / 64
            score = (fill if sums[_BITS, node] <= bits else _TOO_WIDE * fill) * noise[node]
            scores[node], counts[_CHANGED, node] = np.inf if counts[_GONE, node] else score, 0
            place = len(scores) + node
            winners[place] = node
            while place > 1:
                a, b = winners[place & ~1], winners[place | 1]
                place >>= 1
                winners[place] = a if scores[a] <= scores[b] else b
        graph.totals[_N_CHANGED], node = 0, winners[1]
        if scores[node] == np.inf or (sums[_BITS, node] > bits and not len(priority)):
            break
        if sums[_BITS, node] <= bits:
            order[done], done = node, done + 1
            _join_neighbours(graph, node)
        else:
            for other in range(len(order)):
                busier = sums[_BITS, other] * priority[other] > sums[_BITS, node] * priority[node]
                node = other if busier and not counts[_GONE, other] else node
        _remove(graph, node)
    return done


@lean_inline
def _join_neighbours(graph: _Graph, node: Int) -> None:
    """Join all of a node's neighbours to one another, those of the shortest lists first."""
    counts, near, size = graph.counts, _list(graph, node), np.int64(0)
    for other in near:
        if not counts[_GONE, other]:
            size = _insert(near, size, other, counts[_LENGTH])
    counts[_LENGTH, node] = size
    for place in range(size - 1 if graph.sums[_FILL, node] > 0 else 0):
        first = near[place]
        if counts[_LENGTH, first] <= _HUB:
            _mark(graph, first)
            for second in near[place + 1 : size]:
                if counts[_MARK, second] != first:
                    _join(graph, first, second)


@lean_inline
def _remove(graph: _Graph, node: Int) -> None:
    """Take a node out, and with it the pairs that it failed to make with its neighbours'."""
    counts, sums = graph.counts, graph.sums
    counts[_GONE, node] = 1
    _mark(graph, node)
    for other in _list(graph, node):
        if not counts[_GONE, other]:
            common = sums[_AROUND, node] - sums[_WEIGHT, other]
            if sums[_FILL, node] > 0 and counts[_LENGTH, other] <= _HUB:
                common = _common(graph, node, other, 0.0)
            sums[_AROUND, other] -= sums[_WEIGHT, node]
            sums[_FILL, other] -= sums[_WEIGHT, node] * (sums[_AROUND, other] - common)
            sums[_BITS, other] -= sums[_OWN_BITS, node]
            _touch(graph, other)
    _touch(graph, node)


@lean_inline
def _common(graph: _Graph, marked: Int, node: Int, filled: float) -> float:
    """Give the weight of two nodes' common neighbours, and take ``filled`` from each one's fill."""
    weight = 0.0
    for other in _list(graph, node)[:_HUB]:
        if graph.counts[_MARK, other] == marked and not graph.counts[_GONE, other]:
            weight += graph.sums[_WEIGHT, other]
            graph.sums[_FILL, other] -= filled
            _touch(graph, other)
    return weight


@lean_inline
def _mark(graph: _Graph, node: Int) -> None:
    for other in _list(graph, node):
        graph.counts[_MARK, other] = node


@lean_kernel
def _join(graph: _Graph, first: Int, second: Int) -> None:
    """Add an edge. The neighbours of ``first`` must bear its mark."""
    counts, sums = graph.counts, graph.sums
    common = _common(graph, first, second, sums[_WEIGHT, first] * sums[_WEIGHT, second])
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
