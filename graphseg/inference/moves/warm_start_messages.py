"""Sequential message passing (Kolmogorov 2006) on a `Lattice`, and what it proves.

After a sweep, the energy is a sum of what each node has kept of its belief, and of what each edge
costs beyond its message, which is never negative. So a node gains by no move if its label leads
by more than its edges are loose.
"""

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from .lattice import LABEL, SENDERS, SLACK, STRENGTHS, Beliefs, Lattice, edge_cost
from .simd import LARGEST, ONE, WIDTH, Lanes, filled, lesser, load, scaled, store, where_less

# A node passes on this much of its belief. What it keeps when it decides is its label's proof.
_PASSED_ON, _PASSED_ON_DECIDING = 0.995, 0.9

_SLIGHT = 8  # An edge that is looser than this is not so by rounding.


@lean_kernel
def sweep(
    lattice: Lattice,
    beliefs: Beliefs,
    places: NDArray[np.int64],
    sign: int,
    deciding: bool,
    arcs: NDArray[np.int64],
    spare: NDArray[np.int16],
) -> None:
    """Send messages from some places to those whose turn is later, or earlier if ``sign`` is −1.

    ``arcs`` is spare room for two numbers for each neighbour, and ``spare`` for 2 K + 1 `Lanes`.
    """
    n_rows, n_lanes = beliefs.nodes.shape[1:]
    passed_on = _PASSED_ON_DECIDING if deciding else _PASSED_ON
    for place in places:
        n_out = _find_arcs(lattice, place, sign, arcs)
        share = int(ONE * passed_on / max(n_out, len(arcs) - n_out))
        # Kept in a register, the share would be widened for good, and slow to multiply by.
        store(spare, spare.size - WIDTH, filled(share))
        for run in range(beliefs.occupied.shape[1]):
            if beliefs.occupied[place, run]:
                lane = run * WIDTH
                node = place * n_rows * n_lanes + lane
                _gather(lattice, beliefs, node, arcs, lane, spare)
                own = _decide(beliefs, node, n_out, share, spare) if deciding else filled(0)
                for arc in range(n_out):
                    edge, is_first = arcs[arc, 0] + lane, arcs[arc, 1]
                    least = _send(lattice, beliefs, edge, is_first, spare)
                    if deciding:
                        _note_sender(lattice, beliefs, edge, own, least, spare)


@lean_inline
def _find_arcs(lattice: Lattice, place: int, sign: int, arcs: NDArray[np.int64]) -> int:
    """List where a place's edges lie in the memory, those to send on first. Count those."""
    _, n_places, n_rows, width = lattice.edges.shape
    n_out, last = 0, len(arcs)
    for arc in range(len(arcs)):
        direction, is_first = arc >> 1, arc & 1
        shift, other = divmod(place + lattice.steps[direction] * (2 * is_first - 1), n_places)
        if sign * (lattice.turns[other] - lattice.turns[place]) > 0:
            slot, n_out = n_out, n_out + 1
        else:
            slot = last = last - 1
        held, shift = (place, 0) if is_first else (other, shift)
        arcs[slot, 0] = (direction * n_places + held) * n_rows * width + lattice.margin + shift
        arcs[slot, 1] = is_first
    return n_out


@lean_inline
def _gather(
    lattice: Lattice,
    beliefs: Beliefs,
    node: int,
    arcs: NDArray[np.int64],
    lane: int,
    spare: NDArray[np.int16],
) -> None:
    """Sum each label's cost and the messages about it, into the first half of ``spare``."""
    edges, n_labels, width = lattice.edges, len(beliefs.fractions), lattice.edges.shape[3]
    for arc in range(0, len(arcs), 2):
        one, other = arcs[arc, 0] + lane, arcs[arc + 1, 0] + lane
        for label in range(n_labels):
            if arc == 0:
                total = load(beliefs.nodes, node + label * beliefs.nodes.shape[2])
            else:
                total = load(spare, label * WIDTH)
            total = total + load(edges, one + label * width) + load(edges, other + label * width)
            store(spare, label * WIDTH, total)


@lean_inline
def _decide(beliefs: Beliefs, node: int, n_out: int, share: int, spare: NDArray[np.int16]) -> Lanes:
    """Choose the best label, and note the lead over the next that is kept, less any rounding."""
    n_labels, n_lanes = len(beliefs.fractions), beliefs.nodes.shape[2]
    own, best, second = filled(0), filled(LARGEST), filled(LARGEST)
    for label in range(n_labels):
        belief = load(spare, label * WIDTH)
        own = where_less(belief, best, filled(label), own)
        second = where_less(belief, best, best, lesser(second, belief))
        best = lesser(best, belief)
    kept = scaled(second - best, filled(ONE - 1 - n_out * share))
    store(beliefs.nodes, node + (n_labels + LABEL) * n_lanes, own)
    store(beliefs.nodes, node + (n_labels + SLACK) * n_lanes, kept - filled(n_out + 1))
    return own


@lean_inline
def _send(
    lattice: Lattice, beliefs: Beliefs, edge: int, is_first: int, spare: NDArray[np.int16]
) -> Lanes:
    """Turn an edge's message round. Leave what it was made from in the second half of ``spare``."""
    edges, n_labels, band = lattice.edges, len(beliefs.fractions), beliefs.band
    n_rows, width = edges.shape[2:]
    least = filled(LARGEST)
    for label in range(n_labels):
        share = load(spare, spare.size - WIDTH)
        handed = scaled(load(spare, label * WIDTH), share) - load(edges, edge + label * width)
        store(spare, (n_labels + label) * WIDTH, handed)
        least = lesser(least, handed)
    most = least + load(edges, edge + (n_rows - 1) * width)
    for label in range(n_labels):
        message = lesser(most, load(spare, (n_labels + label) * WIDTH)) if band < 0 else most
        store(edges, edge + label * width, message - least)
    for apart in range(-band, band + 1):
        for label in range(max(-apart, 0), min(n_labels - apart, n_labels)):
            own, at = label + apart, edge + label * width
            row, column = (uintp(own), uintp(label)) if is_first else (uintp(label), uintp(own))
            strength = load(edges, edge + min(n_labels + STRENGTHS + label, n_rows - 1) * width)
            cost = scaled(strength, filled(beliefs.fractions[row, column]))
            message = load(spare, (n_labels + own) * WIDTH) - least + cost
            store(edges, at, lesser(load(edges, at), message))
    return least


@lean_inline
def _note_sender(
    lattice: Lattice,
    beliefs: Beliefs,
    edge: int,
    own: Lanes,
    least: Lanes,
    spare: NDArray[np.int16],
) -> None:
    n_labels, handed = len(beliefs.fractions), least
    for label in range(n_labels):
        handed = where_less(own, filled(label), handed, load(spare, (n_labels + label) * WIDTH))
    store(lattice.edges, edge + (n_labels + SENDERS) * lattice.edges.shape[3], handed - least)


@lean_kernel
def charge_loose_edges(
    lattice: Lattice, beliefs: Beliefs, table: NDArray[np.float64], stride: int
) -> int:
    """Take from each node's slack what its edges cost beyond their messages. Count such edges.

    Only those that start at every ``stride``-th place are looked at.
    """
    nodes, n_places, n_labels, count = beliefs.nodes, len(beliefs.nodes), len(table), 0
    for place in range(0, n_places, stride):
        for direction in range(len(lattice.steps)):
            shift, other = divmod(place + lattice.steps[direction], n_places)
            is_sender = lattice.turns[place] < lattice.turns[other]
            edges = lattice.edges[direction, place]
            labels, slack = nodes[place, n_labels + LABEL], nodes[place, n_labels + SLACK]
            beside = nodes[other, n_labels + LABEL, shift:]
            its_slack = nodes[other, n_labels + SLACK, shift:]
            n_edges = lattice.strength.shape[1] - lattice.steps[direction]
            for lane in range(uintp(max(n_edges - place + n_places - 1, 0) // n_places)):
                a, b, at = labels[lane], beside[lane], lane + uintp(lattice.margin)
                handed = edges[uintp(n_labels + SENDERS), at]
                if (a ^ b) | handed == 0 and table[uintp(a), uintp(a)] == 0:
                    continue
                strength = lattice.strength[direction, np.intp(lane) * n_places + place]
                heard = edges[uintp(b if is_sender else a), at]
                loose = handed + edge_cost(table, strength, a, b) * lattice.scale - heard
                if loose > 0:
                    slack[lane] = np.int32(max(slack[lane] - loose, 0))
                    its_slack[lane] = np.int32(max(its_slack[lane] - loose, 0))
                    count += loose > _SLIGHT
    return count
