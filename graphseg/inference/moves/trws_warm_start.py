"""The warm start of the moves on a grid: TRW-S (Kolmogorov 2006) in int16 SIMD vectors.

Node ``n`` has the *colour* ``n % P``, and lies in *lane* ``n // P``. ``P`` is such that neighbours
differ in colour, so all the nodes of a colour can be updated together.

After a sweep, the reparametrised energy is a sum of what each node has kept of its belief, and of
each edge's *slack*: its cost beyond its message, which is never negative. So a node gains by no
move if its label's *margin* over the next exceeds the slack of its edges. Costs are rounded down
and clipped, so what the messages prove holds for the true costs too.
"""

import math
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel, read_only
from ...core.limits import check_memory
from ...core.parallel import each, limit_threads
from ...network.costs import finite_part
from ..monitor import Monitor
from .layout import Lattice, Problem, edge_cost
from .simd import LARGEST, ONE, WIDTH, Vector, load, minimum, scaled, splat, store, where_less

# In units of all that a node's edges can cost: its own costs' clip, and the range of an int16.
_NODE_LIMIT, _RANGE = 1.25, 3.3

# A slack edge of coupling 1 takes the moves as long as two sweeps take over this many edges.
_WORTH_OF_AN_EDGE = 12_000
_FIRST_SWEEPS, _MOST_SWEEPS = 4, 200
_SAMPLED_COLOURS = 16

_WORTH_A_THREAD = 100_000  # Edges times labels.
# A message travels this many steps in a sweep, if more than two threads share it.
_SHORTEST_STRETCH = 50
_CACHE_LINE = 32  # In int16s.

# The stages of a sweep, each with the stretches of colours that can be swept at the same time.
Stages: TypeAlias = list[list[NDArray[np.int64]]]


# After the rows of the K labels: for a node, and for an edge.
LABEL, MARGIN = range(2)
SENDERS, STRENGTHS = range(2)

# A node sends this much of its belief. What it keeps when it is decoded is its label's proof.
_SENT_SHARE, _SENT_SHARE_DECODING = 0.995, 0.9

_ROUNDING_SLACK = 8  # An edge with more slack than this does not owe it to rounding.


class Beliefs(NamedTuple):
    """What message passing needs beside the `Lattice`.

    Attributes
    ----------
    nodes : (P, K + 2, lanes) ndarray
        Each node's costs, its best label, and the margin by which that is proved.
    occupied : (P, lanes / WIDTH) ndarray
        Which vectors hold any node.
    fractions : (K, K) ndarray
        The table, as fractions of its largest entry.
    band : int
        Labels further apart than this pay that entry. −1 is Potts.
    """

    nodes: NDArray[np.int16]
    occupied: NDArray[np.bool_]
    fractions: NDArray[np.uint16]
    band: int


def trws_warm_start(
    labels: NDArray[np.int32],
    costs: NDArray[Any],
    problem: Problem,
    monitor: Monitor,
) -> tuple[NDArray[np.bool_], Lattice]:
    """Overwrite all labels but −1 with good ones.

    Give the nodes that may still gain by a move, and the messages that prove it of the others.
    """
    table, lattice = problem.tables[0], problem.lattice
    costs, steps = read_only(costs.reshape(labels.size, -1)), lattice.steps
    n_threads = len(steps) * costs.size // _WORTH_A_THREAD
    stages = _plan_sweep(len(costs), tuple(steps.tolist()), min(n_threads, 8) // 2)
    order = np.concatenate([stretch for stage in stages for stretch in stage])
    with limit_threads(1 if n_threads < 2 else None):
        lattice, beliefs = _quantised(
            labels, costs, table, lattice._replace(order=np.argsort(order)), problem.is_potts
        )
        _sweep_while_it_pays(lattice, beliefs, table, stages, monitor)
        charge_edge_slack(lattice, beliefs, table, 1)
        unproved = np.zeros(len(costs), bool)
        each(partial(collect, beliefs, labels, unproved), range(beliefs.occupied.shape[1]))
    return unproved, lattice


def _sweep_while_it_pays(
    lattice: Lattice, beliefs: Beliefs, table: NDArray[np.float64], stages: Stages, monitor: Monitor
) -> None:
    def sweep_all(stages: Stages, sign: int, decoding: bool) -> None:
        def along(index: int, stretches: list[NDArray[np.int64]]) -> None:
            sweep(lattice, beliefs, stretches[index], sign, decoding, arcs[index], scratch[index])

        for stretches in stages:
            each(partial(along, stretches=stretches), range(len(stretches)))

    most = max(map(len, stages))
    arcs = np.empty((most, 64, 2), np.int64)[:, : 2 * len(lattice.steps)]
    scratch = _aligned((most, 2 * len(table) + 1, WIDTH))
    backwards = [[stretch[::-1].copy() for stretch in stage] for stage in stages[::-1]]
    work = np.count_nonzero(beliefs.occupied) * WIDTH * len(lattice.steps) * (2 + beliefs.band)
    worth = _WORTH_OF_AN_EDGE * _coupling(lattice, beliefs)
    stride, wanted = -(-len(lattice.order) // _SAMPLED_COLOURS), _FIRST_SWEEPS
    for done in count(1):
        decoding = done == wanted or monitor.interruption is not None
        if done > 1:
            sweep_all(backwards, -1, False)
        sweep_all(stages, 1, decoding)
        if decoding:
            # The slack edges dwindle about as one over the number of sweeps.
            slack = stride * charge_edge_slack(lattice, beliefs, table, stride)
            best = math.sqrt(worth * slack * done / work)
            wanted = min(int(best), 3 * done, _MOST_SWEEPS)
            if wanted < 1.2 * done or monitor.interruption:
                return


def _coupling(lattice: Lattice, beliefs: Beliefs) -> float:
    """Estimate an edge's cost over a node's. The higher it is, the further flow has to go."""
    sample = slice(None, None, len(lattice.order) // 3)
    edges = lattice.edges[:, sample, -1].mean(axis=0).sum()
    nodes = beliefs.nodes[sample, : len(beliefs.fractions)].mean(axis=1).sum()
    return float(np.clip(edges / (nodes + 1), 0.3, 8))


@lru_cache(maxsize=16)
def _plan_sweep(n_nodes: int, steps: tuple[int, ...], n_pairs: int) -> Stages:
    """Choose the number of colours, and their order for up to ``n_pairs`` pairs of threads.

    A step should lead only a few colours on, so that a sweep carries messages a long way. The
    colours form a ring. Bands as wide as a step part it into stretches, which lead from a band that
    is swept first to one that is swept last.
    """
    sizes = np.arange(32, min(max(n_nodes // WIDTH, 96), 2048))
    ahead = np.array(steps)[:, None] % sizes
    reaches = np.minimum(ahead, sizes - ahead).max(axis=0)
    lanes = -(-n_nodes // (sizes * WIDTH)) * WIDTH + WIDTH // 2
    effort = np.where(ahead.all(axis=0), lanes * (sizes + 4 * reaches), np.inf)
    n_colours, reach = int(sizes[effort.argmin()]), int(reaches[effort.argmin()])
    if n_pairs == 0 or n_colours < 6 * reach:
        return [[np.arange(n_colours)]]
    n_pairs = min(n_pairs, max(n_colours // (2 * _SHORTEST_STRETCH * reach), 1))
    parts = np.array_split(np.arange(n_colours), 2 * n_pairs)
    first, last = (np.concatenate([part[:reach] for part in parts[odd::2]]) for odd in (0, 1))
    stretches = [part[reach:][:: (-1) ** index].copy() for index, part in enumerate(parts)]
    return [[first], stretches, [last]]


def _quantised(
    labels: NDArray[np.int32],
    costs: NDArray[Any],
    table: NDArray[np.float64],
    lattice: Lattice,
    is_potts: bool,
) -> tuple[Lattice, Beliefs]:
    """Quantise the costs, and arrange them by colour and lane."""
    (n_nodes, n_labels), n_colours = costs.shape, len(lattice.order)
    steps, strength = lattice.steps, lattice.strength
    n_vectors = -(-n_nodes // (n_colours * WIDTH))
    padding = (int(steps.max()) // n_colours // _CACHE_LINE + 1) * _CACHE_LINE
    width = n_vectors * WIDTH + _CACHE_LINE  # Rows a power of two apart would fight for the cache.
    shapes = (
        (len(steps), n_colours, n_labels + 1 + strength.shape[2], padding + width),
        (n_colours, n_labels + 2, width),
    )
    check_memory(2 * sum(map(math.prod, shapes)), f"Making moves on {n_nodes:,} nodes")
    edges, nodes = map(_aligned, shapes)

    largest = float(finite_part(table).max() or 1) * (1 if table.max() < np.inf else 4)
    limits = _usual_strengths(strength) * largest
    scale = LARGEST / _RANGE / (2 * limits.sum())
    fractions = np.minimum(table * (ONE / largest), ONE - 1).astype(np.uint16)
    band = int(np.abs(np.subtract(*np.nonzero(table < largest))).max(initial=0))

    lattice = lattice._replace(edges=edges, padding=padding, scale=scale)
    beliefs = Beliefs(
        nodes, np.zeros((n_colours, n_vectors), bool), fractions, -1 if is_potts else band
    )

    def quantise(vector: int) -> None:
        quantise_costs(beliefs, costs, labels, scale, LARGEST * _NODE_LIMIT / _RANGE, vector)
        quantise_strengths(lattice, largest * scale, limits * scale, vector)

    each(quantise, range(n_vectors))
    return lattice, beliefs


def _usual_strengths(strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each direction's largest strength, but for a few that would swallow all others."""
    sample = strength[:, :: strength.shape[1] // 1000 | 1, -1]
    positive = np.sort(sample[(sample > 0) & (sample < np.inf)])
    usual = positive[int(0.9 * len(positive))] if len(positive) else 1.0
    return np.clip(sample.max(axis=1), usual / 8, 4 * usual).clip(1e-290, 1e290)


def _aligned(shape: tuple[int, ...]) -> NDArray[np.int16]:
    """Give zeros that begin at the start of a cache line."""
    memory = np.zeros(math.prod(shape) + _CACHE_LINE, np.int16)
    start = -memory.ctypes.data // 2 % _CACHE_LINE
    return memory[start : start - _CACHE_LINE].reshape(shape)


@lean_kernel
def quantise_costs(
    beliefs: Beliefs,
    costs: NDArray[Any],
    labels: NDArray[np.int32],
    scale: float,
    most: float,
    vector: int,
) -> None:
    """Round the ``(N, K)`` costs of one vector, above each node's least."""
    nodes = beliefs.nodes
    for colour in range(uintp(len(nodes))):
        for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
            node = lane * uintp(len(nodes)) + colour
            if node < uintp(len(costs)) and labels[node] >= 0:
                beliefs.occupied[colour, vector], least = True, costs[node, 0]
                for label in range(uintp(costs.shape[1])):
                    least = min(least, costs[node, label])
                for label in range(uintp(costs.shape[1])):
                    above = np.float64(costs[node, label]) - np.float64(least)
                    nodes[colour, label, lane] = np.int32(min(above * scale, most))


@lean_kernel
def quantise_strengths(
    lattice: Lattice, unit: float, most: NDArray[np.float64], vector: int
) -> None:
    """Round the strengths of one vector, to at most so much in each direction."""
    strength, edges = lattice.strength, lattice.edges
    n_colours, first_row = uintp(edges.shape[1]), uintp(edges.shape[2] - strength.shape[2])
    for direction in range(uintp(len(strength))):
        for row in range(uintp(strength.shape[2])):
            for colour in range(n_colours):
                quantised = edges[direction, colour, first_row + row, lattice.padding :]
                for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
                    node = lane * n_colours + colour
                    if node < uintp(strength.shape[1]):
                        value = min(strength[direction, node, row] * unit, most[direction])
                        quantised[lane] = np.int32(value)


@lean_kernel
def collect(
    beliefs: Beliefs, labels: NDArray[np.int32], unproved: NDArray[np.bool_], vector: int
) -> None:
    """Write out the labels of one vector, and which of them have no margin left."""
    n_colours, n_labels = uintp(len(beliefs.nodes)), len(beliefs.fractions)
    for colour in range(n_colours):
        decoded, margins = (
            beliefs.nodes[colour, n_labels + LABEL],
            beliefs.nodes[colour, n_labels + MARGIN],
        )
        for lane in range(uintp(vector * WIDTH), uintp(vector * WIDTH + WIDTH)):
            node = lane * n_colours + colour
            if node < uintp(labels.size) and labels[node] >= 0:
                labels[node], unproved[node] = decoded[lane], margins[lane] <= 0


@lean_kernel
def sweep(
    lattice: Lattice,
    beliefs: Beliefs,
    colours: NDArray[np.int64],
    sign: int,
    decoding: bool,
    arcs: NDArray[np.int64],
    scratch: NDArray[np.int16],
) -> None:
    """Send messages from some colours to those later in the order, or earlier if ``sign`` is −1.

    ``arcs`` holds two numbers for each neighbour, and ``scratch`` 2 K + 1 vectors.
    """
    n_rows, n_lanes = beliefs.nodes.shape[1:]
    sent_share = _SENT_SHARE_DECODING if decoding else _SENT_SHARE
    for colour in colours:
        n_out = _find_arcs(lattice, colour, sign, arcs)
        share = int(ONE * sent_share / max(n_out, len(arcs) - n_out))
        # Kept in a register, the share would be widened for good, and slow to multiply by.
        store(scratch, scratch.size - WIDTH, splat(share))
        for vector in range(beliefs.occupied.shape[1]):
            if beliefs.occupied[colour, vector]:
                lane = vector * WIDTH
                node = colour * n_rows * n_lanes + lane
                _sum_beliefs(lattice, beliefs, node, arcs, lane, scratch)
                own = _decode(beliefs, node, n_out, share, scratch) if decoding else splat(0)
                for arc in range(n_out):
                    edge, is_first = arcs[arc, 0] + lane, arcs[arc, 1]
                    least = _send(lattice, beliefs, edge, is_first, scratch)
                    if decoding:
                        _note_sender(lattice, beliefs, edge, own, least, scratch)


@lean_inline
def _find_arcs(lattice: Lattice, colour: int, sign: int, arcs: NDArray[np.int64]) -> int:
    """List where a colour's edges lie in the memory, those to send on first. Count those."""
    _, n_colours, n_rows, width = lattice.edges.shape
    n_out, last = 0, len(arcs)
    for arc in range(len(arcs)):
        direction, is_first = arc >> 1, arc & 1
        shift, other = divmod(colour + lattice.steps[direction] * (2 * is_first - 1), n_colours)
        if sign * (lattice.order[other] - lattice.order[colour]) > 0:
            slot, n_out = n_out, n_out + 1
        else:
            slot = last = last - 1
        held, shift = (colour, 0) if is_first else (other, shift)
        arcs[slot, 0] = (direction * n_colours + held) * n_rows * width + lattice.padding + shift
        arcs[slot, 1] = is_first
    return n_out


@lean_inline
def _sum_beliefs(
    lattice: Lattice,
    beliefs: Beliefs,
    node: int,
    arcs: NDArray[np.int64],
    lane: int,
    scratch: NDArray[np.int16],
) -> None:
    """Sum each label's cost and the messages about it, into the first half of ``scratch``."""
    edges, n_labels, width = lattice.edges, len(beliefs.fractions), lattice.edges.shape[3]
    for arc in range(0, len(arcs), 2):
        one, other = arcs[arc, 0] + lane, arcs[arc + 1, 0] + lane
        for label in range(n_labels):
            if arc == 0:
                total = load(beliefs.nodes, node + label * beliefs.nodes.shape[2])
            else:
                total = load(scratch, label * WIDTH)
            total = total + load(edges, one + label * width) + load(edges, other + label * width)
            store(scratch, label * WIDTH, total)


@lean_inline
def _decode(
    beliefs: Beliefs, node: int, n_out: int, share: int, scratch: NDArray[np.int16]
) -> Vector:
    """Choose the best label, and note the margin over the next that is kept, less rounding."""
    n_labels, n_lanes = len(beliefs.fractions), beliefs.nodes.shape[2]
    own, best, second = splat(0), splat(LARGEST), splat(LARGEST)
    for label in range(n_labels):
        belief = load(scratch, label * WIDTH)
        own = where_less(belief, best, splat(label), own)
        second = where_less(belief, best, best, minimum(second, belief))
        best = minimum(best, belief)
    kept = scaled(second - best, splat(ONE - 1 - n_out * share))
    store(beliefs.nodes, node + (n_labels + LABEL) * n_lanes, own)
    store(beliefs.nodes, node + (n_labels + MARGIN) * n_lanes, kept - splat(n_out + 1))
    return own


@lean_inline
def _send(
    lattice: Lattice, beliefs: Beliefs, edge: int, is_first: int, scratch: NDArray[np.int16]
) -> Vector:
    """Reverse an edge's message. Leave what it was made from in the second half of ``scratch``."""
    edges, n_labels, band = lattice.edges, len(beliefs.fractions), beliefs.band
    n_rows, width = edges.shape[2:]
    least = splat(LARGEST)
    for label in range(n_labels):
        share = load(scratch, scratch.size - WIDTH)
        outgoing = scaled(load(scratch, label * WIDTH), share) - load(edges, edge + label * width)
        store(scratch, (n_labels + label) * WIDTH, outgoing)
        least = minimum(least, outgoing)
    most = least + load(edges, edge + (n_rows - 1) * width)
    for label in range(n_labels):
        message = minimum(most, load(scratch, (n_labels + label) * WIDTH)) if band < 0 else most
        store(edges, edge + label * width, message - least)
    for apart in range(-band, band + 1):
        for label in range(max(-apart, 0), min(n_labels - apart, n_labels)):
            own, at = label + apart, edge + label * width
            row, column = (uintp(own), uintp(label)) if is_first else (uintp(label), uintp(own))
            strength = load(edges, edge + min(n_labels + STRENGTHS + label, n_rows - 1) * width)
            cost = scaled(strength, splat(beliefs.fractions[row, column]))
            message = load(scratch, (n_labels + own) * WIDTH) - least + cost
            store(edges, at, minimum(load(edges, at), message))
    return least


@lean_inline
def _note_sender(
    lattice: Lattice,
    beliefs: Beliefs,
    edge: int,
    own: Vector,
    least: Vector,
    scratch: NDArray[np.int16],
) -> None:
    n_labels, outgoing = len(beliefs.fractions), least
    for label in range(n_labels):
        outgoing = where_less(
            own, splat(label), outgoing, load(scratch, (n_labels + label) * WIDTH)
        )
    store(lattice.edges, edge + (n_labels + SENDERS) * lattice.edges.shape[3], outgoing - least)


@lean_kernel
def charge_edge_slack(
    lattice: Lattice, beliefs: Beliefs, table: NDArray[np.float64], stride: int
) -> int:
    """Take the slack of its edges from each node's margin. Count the edges that have any.

    Only those that start at every ``stride``-th colour are looked at.
    """
    nodes, n_colours, n_labels, count = beliefs.nodes, len(beliefs.nodes), len(table), 0
    for colour in range(0, n_colours, stride):
        for direction in range(len(lattice.steps)):
            shift, other = divmod(colour + lattice.steps[direction], n_colours)
            is_sender = lattice.order[colour] < lattice.order[other]
            edges = lattice.edges[direction, colour]
            labels, margins = nodes[colour, n_labels + LABEL], nodes[colour, n_labels + MARGIN]
            beside = nodes[other, n_labels + LABEL, shift:]
            its_margins = nodes[other, n_labels + MARGIN, shift:]
            n_edges = lattice.strength.shape[1] - lattice.steps[direction]
            for lane in range(uintp(max(n_edges - colour + n_colours - 1, 0) // n_colours)):
                a, b, at = labels[lane], beside[lane], lane + uintp(lattice.padding)
                outgoing = edges[uintp(n_labels + SENDERS), at]
                if (a ^ b) | outgoing == 0 and table[uintp(a), uintp(a)] == 0:
                    continue
                strength = lattice.strength[direction, np.intp(lane) * n_colours + colour]
                received = edges[uintp(b if is_sender else a), at]
                slack = outgoing + edge_cost(table, strength, a, b) * lattice.scale - received
                if slack > 0:
                    margins[lane] = np.int32(max(margins[lane] - slack, 0))
                    its_margins[lane] = np.int32(max(its_margins[lane] - slack, 0))
                    count += slack > _ROUNDING_SLACK
    return count
