"""The warm start of the moves on a grid: TRW-S (Kolmogorov 2006) in int16 SIMD vectors.

Node ``n`` has the *colour* ``n % P``, and lies in *lane* ``n // P``. ``P`` is such that neighbours
differ in colour, so all the nodes of a colour can be updated together.

After a forward sweep, the nodes are labelled in the backward order, each given its later
neighbours' labels. The messages reparametrise the energy as a sum of node costs and of each edge's
*slack*, which is never negative. So a node gains by no move if its label's *margin* over the next
exceeds the slack of its edges. Costs are rounded down and clipped, and a slack allows for both, so
what the messages prove holds for the true costs too.
"""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import each, limit_threads
from ...core.simd import aligned_zeros
from ...network.costs import finite_part
from ..monitor import Monitor
from .dynamic_maxflow import Messages
from .layout import Problem
from .simd import (
    LARGEST,
    ONE,
    WIDTH,
    Vector,
    load,
    maximum,
    minimum,
    prefetch,
    scaled,
    splat,
    store,
    where_equal,
    where_less,
)

# In units of all that a node's edges can cost: its own costs' clip, and the range of an int16.
_NODE_LIMIT, _RANGE = 1.25, 3.3

# A slack edge of coupling 1 takes the moves as long as two sweeps take over this many edges.
_WORTH_OF_AN_EDGE = 12_000
_FIRST_SWEEPS, _GROWTH, _MOST_SWEEPS = 4, 4, 200

_WORTH_A_THREAD = 100_000  # Edges times labels.
_DEARER_SWEEP = 8  # Beyond two, a thread of a sweep needs this many times as much: it waits often.
# A message travels this many steps in a sweep, if more than two threads share it.
_SHORTEST_STRETCH, _MOST_STRETCHES = 32, 16
_CACHE_LINE = 32  # In int16s.

Colours: TypeAlias = NDArray[np.int64]

# After the rows of the K labels: for a node, and for an edge. While the nodes are labelled, an
# edge's SLACK first holds the label of its later end.
LABEL, MARGIN = range(2)
SLACK, STRENGTHS = range(2)

# A node sends this much of its belief. What it keeps in the last sweep is its label's proof.
_SENT_SHARE, _LAST_SENT_SHARE = 0.995, 0.85

_ROUNDING = 3  # The most by which rounding lowers a slack.

# The columns of `Quantised.arcs`.
PLACE, IS_FIRST, CLIPPED = range(3)


class Quantised(NamedTuple):
    """The quantised costs and the messages, by colour and lane.

    Attributes
    ----------
    nodes : (P, K + 2, lanes) ndarray
        Each node's costs, its label, and the margin by which that is proved.
    edges : (D, P, K + 1 + W, padding + lanes) ndarray
        The last message along each edge, its slack, and its strengths.
    occupied : (P, lanes / WIDTH) ndarray
        Which vectors hold any node.
    arcs : (P, 2 D, 3) ndarray
        For each colour's edges, those to later colours first: where they lie in ``edges``, whether
        this is their first end, and the strength from which they may cost more than it says.
    n_later : (P,) ndarray
        How many of them lead to later colours.
    fractions : (K, K) ndarray
        The table, as fractions of its largest entry.
    band : int
        Labels further apart than this pay that entry. −1 is Potts.
    agreeing_is_free : bool
        Whether the table's diagonal is zero.
    """

    nodes: NDArray[np.int16]
    edges: NDArray[np.int16]
    occupied: NDArray[np.bool_]
    arcs: NDArray[np.int64]
    n_later: NDArray[np.int64]
    fractions: NDArray[np.uint16]
    band: int
    agreeing_is_free: bool


def trws_warm_start(
    labels: NDArray[np.int32], problem: Problem, monitor: Monitor
) -> tuple[NDArray[np.bool_], Messages]:
    """Overwrite all labels but −1 with good ones.

    Give the nodes that may still gain by a move, and the messages that prove it of the others.
    """
    costs, steps = problem.node_costs, problem.lattice.steps
    n_threads = len(steps) * costs.size // _WORTH_A_THREAD
    n_stretches = min(n_threads, max(n_threads // _DEARER_SWEEP, 2), _MOST_STRETCHES)
    bands, stretches = _plan_sweep(len(costs), tuple(steps.tolist()), n_stretches)
    order = np.argsort(np.concatenate([bands, *stretches]))
    with limit_threads(1 if n_threads < 2 else None):
        arrays, messages = _quantised(labels, costs, problem, order)
        _sweep_while_it_pays(arrays, bands, stretches, monitor)
        unproved = np.zeros(len(costs), bool)
        each(partial(collect, arrays, labels, unproved), range(arrays.occupied.shape[1]))
    return unproved, messages


def _sweep_while_it_pays(
    arrays: Quantised, bands: Colours, stretches: list[Colours], monitor: Monitor
) -> None:
    """A stretch comes last in a forward sweep and first in the next, so its thread makes both."""

    def visit(forward: float, backward: bool, decoding: bool, index: int) -> int:
        if forward:
            sweep(arrays, stretches[index], scratch[index], True, forward)
        if backward:
            sweep(arrays, backwards[index], scratch[index], False, _SENT_SHARE)
        return decode(arrays, backwards[index], scratch[index]) if decoding else 0

    n_labels, degree = len(arrays.fractions), arrays.arcs.shape[1]
    scratch = aligned_zeros((len(stretches), (degree + 2) * n_labels + 1, WIDTH), np.int16)
    *backwards, bands_backwards = (colours[::-1].copy() for colours in (*stretches, bands))
    work = np.count_nonzero(arrays.occupied) * WIDTH * degree / 2 * (2 + arrays.band)
    worth, wanted, parts = (
        _WORTH_OF_AN_EDGE * _coupling(arrays),
        _FIRST_SWEEPS,
        range(len(stretches)),
    )
    for done in range(1, _MOST_SWEEPS + 1):
        is_last = done == wanted or monitor.interruption is not None
        share = _LAST_SENT_SHARE if is_last else _SENT_SHARE
        sweep(arrays, bands, scratch[0], True, share)
        slack = sum(each(partial(visit, share, not is_last, is_last), parts))
        if is_last:
            slack += decode(arrays, bands_backwards, scratch[0])
            # The slack edges dwindle about as one over the number of sweeps.
            best = math.sqrt(worth * slack * done / work)
            wanted = min(int(best), _GROWTH * done, _MOST_SWEEPS)
            if wanted < 1.2 * done + 3 or monitor.interruption:
                return
            each(partial(visit, 0, True, False), parts)
        sweep(arrays, bands_backwards, scratch[0], False, _SENT_SHARE)


def _coupling(arrays: Quantised) -> float:
    """Estimate an edge's cost over a node's. The higher it is, the further flow has to go."""
    sample = slice(None, None, len(arrays.nodes) // 3)
    edges = arrays.edges[:, sample, -1].sum() / len(arrays.edges)
    nodes = arrays.nodes[sample, : len(arrays.fractions)].sum() / len(arrays.fractions)
    return min(max(float(edges / (nodes + 1)), 0.3), 8)


@lru_cache(maxsize=16)
def _plan_sweep(
    n_nodes: int, steps: tuple[int, ...], n_threads: int
) -> tuple[Colours, list[Colours]]:
    """Choose the number of colours, and their order for up to ``n_threads`` threads.

    A step should lead only a few colours on, so that a sweep carries messages a long way. The
    colours form a ring. Bands as wide as a step are swept first. They part the ring into stretches,
    which share no edge.
    """
    sizes = np.arange(32, min(max(n_nodes // WIDTH, 96), 2048))
    ahead = np.array(steps)[:, None] % sizes
    reaches = np.minimum(ahead, sizes - ahead).max(axis=0)
    lanes = -(-n_nodes // (sizes * WIDTH)) * WIDTH + WIDTH // 2
    effort = np.where(ahead.all(axis=0), lanes * (sizes + max(4, 2 * n_threads) * reaches), np.inf)
    n_colours, reach = int(sizes[effort.argmin()]), int(reaches[effort.argmin()])
    if n_threads < 2 or n_colours < 6 * reach:
        return np.arange(0), [np.arange(n_colours)]
    most = min(n_threads, max(n_colours // (_SHORTEST_STRETCH * reach), 2))
    parts = np.array_split(np.arange(n_colours), 2 ** (most.bit_length() - 1))
    return np.concatenate([part[:reach] for part in parts]), [part[reach:] for part in parts]


def _quantised(
    labels: NDArray[np.int32], costs: NDArray[Any], problem: Problem, order: NDArray[np.int64]
) -> tuple[Quantised, Messages]:
    """Quantise the costs, and arrange them by colour and lane."""
    (n_nodes, n_labels), n_colours, table = costs.shape, len(order), problem.edges.tables[0]
    steps = problem.lattice.steps
    strength = problem.lattice.strength.reshape(len(steps), n_nodes, -1)
    n_vectors = -(-n_nodes // (n_colours * WIDTH))
    padding = (int(steps.max()) // n_colours // _CACHE_LINE + 1) * _CACHE_LINE
    width = n_vectors * WIDTH + _CACHE_LINE  # Rows a power of two apart would fight for the cache.
    shapes = (
        (n_colours, n_labels + 2, width),
        (len(steps), n_colours, n_labels + 1 + strength.shape[2], padding + width),
    )
    check_memory(2 * sum(map(math.prod, shapes)), f"Making moves on {n_nodes:,} nodes")
    nodes, edges = (aligned_zeros(shape, np.int16) for shape in shapes)

    is_finite = table.max() < np.inf
    largest = float(finite_part(table).max() or 1) * (1 if is_finite else 4)
    limits = _usual_strengths(strength) * largest
    scale = LARGEST / _RANGE / (2 * limits.sum())
    most = np.floor(limits * scale) + 2
    fractions = np.minimum(table * (ONE / largest), ONE - 1).astype(np.uint16)
    band = int(np.abs(np.subtract(*np.nonzero(table < largest))).max(initial=0))
    arrays = Quantised(
        nodes,
        edges,
        np.zeros((n_colours, n_vectors), bool),
        *_find_arcs(edges, steps, order, padding, most * is_finite),
        fractions,
        -1 if problem.edges.potts else band,
        not table.diagonal().any(),
    )

    def quantise(vector: int) -> None:
        limit = LARGEST * _NODE_LIMIT / _RANGE
        quantise_costs(nodes, arrays.occupied, costs, labels, scale, limit, vector)
        quantise_strengths(edges, padding, strength, largest * scale, most, vector)

    each(quantise, range(n_vectors))
    return arrays, Messages(edges, order, padding, scale)


def _find_arcs(
    edges: NDArray[np.int16],
    steps: NDArray[np.int64],
    order: NDArray[np.int64],
    padding: int,
    clipped: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give a `Quantised`'s ``arcs`` and ``n_later``. An edge is held at its first end."""
    colours, (direction, is_first) = (
        np.arange(len(order))[:, None],
        np.divmod(range(2 * len(steps)), 2),
    )
    shift, other = np.divmod(colours + steps[direction] * (2 * is_first - 1), len(order))
    held = direction * len(order) + np.where(is_first, colours, other)
    arcs = np.empty((*held.shape, 3), np.int64)
    arcs[..., PLACE] = held * edges[0, 0].size + padding + shift * (1 - is_first)
    arcs[..., IS_FIRST], arcs[..., CLIPPED] = is_first, clipped[direction]
    is_later = order[other] > order[:, None]
    return arcs[colours, np.argsort(~is_later, kind="stable")], is_later.sum(axis=1)


def _usual_strengths(strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each direction's largest strength, but for a few that would swallow all others."""
    sample = strength[:, :: strength.shape[1] // 1000 | 1, -1]
    positive = np.sort(sample[(sample > 0) & (sample < np.inf)])
    usual = positive[int(0.9 * len(positive))] if len(positive) else 1.0
    return np.clip(sample.max(axis=1), usual / 8, 4 * usual).clip(1e-290, 1e290)


@lean_kernel
def quantise_costs(
    nodes: NDArray[np.int16],
    occupied: NDArray[np.bool_],
    costs: NDArray[Any],
    labels: NDArray[np.int32],
    scale: float,
    most: float,
    vector: int,
) -> None:
    """Round the ``(N, K)`` costs of one vector, above each node's least."""
    n_colours, n_labels = uintp(len(nodes)), uintp(costs.shape[1])
    for colour in range(n_colours):
        for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
            node = lane * n_colours + colour
            if node < uintp(len(costs)) and labels[node] >= 0:
                prefetch(costs, np.intp(node * n_labels) + 32)
                occupied[colour, vector], least = True, costs[node, 0]
                for label in range(n_labels):
                    least = min(least, costs[node, label])
                for label in range(n_labels):
                    above = np.float64(costs[node, label]) - np.float64(least)
                    nodes[colour, label, lane] = np.int32(min(above * scale, most))


@lean_kernel
def quantise_strengths(
    edges: NDArray[np.int16],
    padding: int,
    strength: NDArray[np.float64],
    unit: float,
    most: NDArray[np.float64],
    vector: int,
) -> None:
    """Round the ``(D, N, W)`` strengths of one vector, to at most so much in each direction."""
    n_colours, first_row = uintp(edges.shape[1]), uintp(edges.shape[2] - strength.shape[2])
    for direction in range(uintp(len(strength))):
        for row in range(uintp(strength.shape[2])):
            for colour in range(n_colours):
                for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
                    node = lane * n_colours + colour
                    if node < uintp(strength.shape[1]):
                        value = min(strength[direction, node, row] * unit, most[direction])
                        place = lane + uintp(padding)
                        edges[direction, colour, first_row + row, place] = np.int32(value)


@lean_kernel
def sweep(
    arrays: Quantised,
    colours: NDArray[np.int64],
    scratch: NDArray[np.int16],
    is_forward: bool,
    sent_share: float,
) -> None:
    """Send messages from some colours to the later ones, or else to the earlier."""
    nodes, edges, arcs, n_labels = arrays.nodes, arrays.edges, arrays.arcs, len(arrays.fractions)
    degree, width = arcs.shape[1], edges.shape[3]
    for colour in colours:
        n_later = arrays.n_later[colour]
        # Kept in a register, the share would be widened for good, and slow to multiply by.
        share = int(ONE * sent_share / max(n_later, degree - n_later))
        store(scratch, 2 * n_labels * WIDTH, splat(share))
        for vector in range(arrays.occupied.shape[1]):
            if not arrays.occupied[colour, vector]:
                continue
            lane = vector * WIDTH
            for label in range(n_labels):  # The beliefs go to the first K vectors of the scratch.
                belief = _stream(nodes, (colour * nodes.shape[1] + label) * nodes.shape[2] + lane)
                for arc in range(degree):
                    belief = belief + _stream(
                        edges, arcs[colour, arc, PLACE] + label * width + lane
                    )
                store(scratch, label * WIDTH, belief)
            for arc in range(0 if is_forward else n_later, n_later if is_forward else degree):
                _send(arrays, arcs[colour, arc, PLACE] + lane, arcs[colour, arc, IS_FIRST], scratch)


@lean_inline
def _stream(array: NDArray[np.int16], place: int) -> Vector:
    """Load a vector, and fetch the next. The processor cannot follow so many rows by itself."""
    prefetch(array, place + WIDTH + _CACHE_LINE)
    prefetch(array, place + 2 * WIDTH)
    return load(array, place)


@lean_inline
def _send(arrays: Quantised, edge: int, is_first: int, scratch: NDArray[np.int16]) -> None:
    """Reverse an edge's message. What it is made from goes to the second K vectors."""
    edges, n_labels, band = arrays.edges, len(arrays.fractions), arrays.band
    n_rows, width, least = edges.shape[2], edges.shape[3], splat(LARGEST)
    for label in range(n_labels):
        share = load(scratch, 2 * n_labels * WIDTH)
        outgoing = scaled(load(scratch, label * WIDTH), share) - load(edges, edge + label * width)
        store(scratch, (n_labels + label) * WIDTH, outgoing)
        least = minimum(least, outgoing)
    most = least + _stream(edges, edge + (n_rows - 1) * width)
    for label in range(n_labels):
        message = minimum(most, load(scratch, (n_labels + label) * WIDTH)) if band < 0 else most
        store(edges, edge + label * width, message - least)
    for apart in range(-band, band + 1):
        for other in range(max(-apart, 0), min(n_labels - apart, n_labels)):
            own, at = other + apart, edge + other * width
            cost = _edge_cost(edges, arrays.fractions, edge, is_first, own, other)
            message = load(scratch, (n_labels + own) * WIDTH) - least + cost
            store(edges, at, minimum(load(edges, at), message))


@lean_inline
def _edge_cost(
    edges: NDArray[np.int16],
    fractions: NDArray[np.uint16],
    edge: int,
    is_first: int,
    own: int,
    other: int,
) -> Vector:
    row, column = (uintp(own), uintp(other)) if is_first else (uintp(other), uintp(own))
    strength = min(len(fractions) + STRENGTHS + own, edges.shape[2] - 1)
    return scaled(load(edges, edge + strength * edges.shape[3]), splat(fractions[row, column]))


@lean_kernel
def decode(arrays: Quantised, colours: NDArray[np.int64], scratch: NDArray[np.int16]) -> int:
    """Label some colours after a forward sweep, given the later ones. Count the slack edges.

    The first K vectors of the scratch take a node's reparametrised costs. The next K, for each edge
    to a later node, take the edge's reparametrised cost of each label, plus that node's message.
    """
    nodes, edges, arcs, n_labels = arrays.nodes, arrays.edges, arrays.arcs, len(arrays.fractions)
    degree, width, count, zero = arcs.shape[1], edges.shape[3], 0, splat(0)
    for colour in colours:
        n_later, counts = arrays.n_later[colour], zero
        for vector in range(arrays.occupied.shape[1]):
            if not arrays.occupied[colour, vector]:
                continue
            lane = vector * WIDTH
            node = colour * nodes.shape[1] * nodes.shape[2] + lane
            own, best, kept = zero, splat(LARGEST), zero
            for label in range(n_labels):
                cost, rest = _stream(nodes, node + label * nodes.shape[2]), zero
                for arc in range(degree):
                    edge = arcs[colour, arc, PLACE] + lane
                    if arc < n_later:
                        sent, paid = _sent_and_paid(
                            arrays, edge, arcs[colour, arc, IS_FIRST], label
                        )
                        store(scratch, ((1 + arc) * n_labels + label) * WIDTH, sent + paid)
                        cost, rest = cost - sent, rest + sent + paid
                    else:
                        cost = cost + _stream(edges, edge + label * width)
                store(scratch, label * WIDTH, cost)
                own = where_less(cost + rest, best, splat(label), own)
                best, kept = minimum(cost + rest, best), where_less(cost + rest, best, cost, kept)
            margin, kept = splat(LARGEST // 4), kept + splat(1)  # Its cost was rounded down.
            for label in range(n_labels):
                above = minimum(margin, load(scratch, label * WIDTH) - kept)
                margin = where_equal(own, splat(label), margin, above)
            for arc in range(degree):
                edge, left = arcs[colour, arc, PLACE] + lane, own
                if arc < n_later:
                    left = _slack(arrays, edge, arcs[colour, arc, CLIPPED], own, scratch, 1 + arc)
                    margin = maximum(margin, left) - left
                    counts = where_less(splat(3 * _ROUNDING), left, counts + splat(1), counts)
                store(edges, edge + (n_labels + SLACK) * width, left)
            store(nodes, node + (n_labels + LABEL) * nodes.shape[2], own)
            store(nodes, node + (n_labels + MARGIN) * nodes.shape[2], margin)
        store(scratch, 0, counts)
        for lane in range(WIDTH):
            count += scratch[0, lane] & 0xFFFF
    return count


@lean_inline
def _sent_and_paid(arrays: Quantised, edge: int, is_first: int, own: int) -> tuple[Vector, Vector]:
    """Give what a sender's label must add to an edge to cover its message, and what it pays.

    The first is the most by which the message of any label exceeds the edge's cost.
    """
    edges, n_labels, band = arrays.edges, len(arrays.fractions), max(arrays.band, 0)
    beside = load(edges, edge + (n_labels + SLACK) * edges.shape[3])
    sent, paid = splat(0), load(edges, edge + (edges.shape[2] - 1) * edges.shape[3])
    for other in range(max(own - band, 0), min(own + band + 1, n_labels)):
        cost = splat(0)
        if arrays.band >= 0:
            cost = _edge_cost(edges, arrays.fractions, edge, is_first, own, other)
        sent = maximum(sent, _stream(edges, edge + other * edges.shape[3]) - cost)
        paid = where_equal(beside, splat(other), cost, paid)
    return sent, paid


@lean_inline
def _slack(
    arrays: Quantised, edge: int, clipped: int, own: Vector, scratch: NDArray[np.int16], part: int
) -> Vector:
    """Give an edge's slack, from its part of the scratch. It is huge if a clipped cost is paid."""
    edges, n_labels, width = arrays.edges, len(arrays.fractions), arrays.edges.shape[3]
    beside, total, received = load(edges, edge + (n_labels + SLACK) * width), own, splat(0)
    for label in range(n_labels):
        total = where_equal(
            own, splat(label), load(scratch, (part * n_labels + label) * WIDTH), total
        )
        received = where_equal(beside, splat(label), load(edges, edge + label * width), received)
    slack, strength = total - received, load(edges, edge + (edges.shape[2] - 1) * width)
    if_paid = where_less(strength, splat(clipped), slack + splat(_ROUNDING), splat(LARGEST))
    return where_equal(own, beside, slack, if_paid) if arrays.agreeing_is_free else if_paid


@lean_kernel
def collect(
    arrays: Quantised, labels: NDArray[np.int32], unproved: NDArray[np.bool_], vector: int
) -> None:
    """Write out the labels of one vector, and which of them their edges' slack leaves no margin."""
    nodes, edges, n_labels = arrays.nodes, arrays.edges, len(arrays.fractions)
    for colour in range(len(nodes)):
        place = (colour * nodes.shape[1] + n_labels + MARGIN) * nodes.shape[2] + vector * WIDTH
        margin = load(nodes, place)
        for arc in range(arrays.n_later[colour], arrays.arcs.shape[1]):
            row = arrays.arcs[colour, arc, PLACE] + (n_labels + SLACK) * edges.shape[3]
            slack = load(edges, row + vector * WIDTH)
            margin = maximum(margin, slack) - slack
        store(nodes, place, margin)
        for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
            node = lane * uintp(len(nodes)) + uintp(colour)
            if node < uintp(labels.size) and labels[node] >= 0:
                labels[node] = nodes[colour, n_labels + LABEL, lane]
                unproved[node] = nodes[colour, n_labels + MARGIN, lane] <= 0
