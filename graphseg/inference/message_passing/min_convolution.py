"""The min-convolution in one message: ``out[b] = min over a of own[a] + cost(a, b)``.

It takes O(K) for Potts, linear and quadratic costs, by the distance transforms of Felzenszwalb and
Huttenlocher (2006). ``own`` holds the sender's costs, of which the least is 0. Any may be infinite.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.simd import Lanes, lane_max, maximum, minimum, where_equal, where_less
from ..adjacency import AGREEMENT, BANDED, LINEAR, QUADRATIC, Adjacency, arc_cost, reward_row
from ..rows import Index, Row

# A cost this far above the least adds nothing to a sum of probabilities in float64.
_NEGLIGIBLE = 40.0
_EXP_FITS = 600.0


@lean_inline
def min_message(
    adjacency: Adjacency, arc: int, own: Row, out: Row, scratch: NDArray[np.float64] | None
) -> None:
    """Set ``out[b]`` to the least ``own[a] + cost(a, b)``.

    One node has two ``scratch`` rows. A vector has none, and no infinite or quadratic table.
    """
    edge, tables = Index(adjacency.arcs[arc] >> 1), adjacency.tables
    strength, last = adjacency.strength[edge], len(own) - 1
    slope, cap = strength * tables[0, 0, min(last, 1)], times(strength, tables[0, 0, last])
    if adjacency.form <= AGREEMENT:
        _agreement(own, out, cap, adjacency.rewards[reward_row(adjacency, arc)])
    elif scratch is not None and strength == 0:
        for b in range(len(out)):
            out[b] = 0.0
    elif scratch is not None and adjacency.form == QUADRATIC:
        _quadratic(own, out, slope, cap, scratch)
    elif adjacency.form == BANDED:
        _banded(own, out, tables[0, 0], strength)
    elif adjacency.form == LINEAR:
        _linear(own, out, slope, cap)
    else:
        table = tables[edge if len(tables) > 1 else Index(0)]
        _general(own, out, table, strength, adjacency.arcs[arc] & 1)


@lean_inline
def times(strength: Lanes, cost: Lanes) -> Lanes:
    """Multiply, where zero times infinity is zero."""
    product = strength * cost
    return where_equal(product, product, product, 0.0)


@lean_inline
def _agreement(own: Row, out: Row, apart: Lanes, rewards: Row) -> None:
    """The near end either takes the same label, or the best of the others."""
    best = second = np.inf
    for a in range(len(own)):
        best, second = minimum(own[a], best), minimum(maximum(own[a], best), second)
    for b in range(len(own)):
        out[b] = minimum(own[b] - rewards[b], apart + where_less(best, own[b], best, second))


@lean_kernel
def _banded(own: Row, out: Row, penalties: Row, strength: Lanes) -> None:
    """Try the labels at each distance whose penalty is below the cap."""
    for b in range(len(own)):
        out[b] = minimum(own[b], strength * penalties[-1])
    distance = 1
    while penalties[distance] < penalties[-1]:
        penalty = strength * penalties[distance]
        own_above, out_above = own[distance:], out[distance:]
        for b in range(len(own_above)):
            out[b] = minimum(own_above[b] + penalty, out[b])
        for a in range(len(out_above)):
            out_above[a] = minimum(own[a] + penalty, out_above[a])
        distance += 1


@lean_inline
def _linear(own: Row, out: Row, slope: Lanes, cap: Lanes) -> None:
    """The lower envelope of cones (Felzenszwalb and Huttenlocher 2006)."""
    reach = cap
    for b in range(len(own)):
        out[b] = reach = minimum(own[b], reach + slope)
    for b in range(len(own) - 1, -1, -1):
        reach = minimum(out[b], reach + slope)
        out[b] = minimum(reach, cap)


@lean_kernel
def _quadratic(own: Row, out: Row, slope: float, cap: float, scratch: NDArray[np.float64]) -> None:
    """The lower envelope of parabolas, each kept with the place from which it is the lowest."""
    centres, lowest_from = scratch[0], scratch[1]
    count = 0
    for a in range(len(own)):
        if own[a] > cap:
            continue
        crossing = -np.inf
        while count:
            c = centres[count - 1]
            crossing = 0.5 * ((own[a] - own[int(c)]) / (slope * (a - c)) + a + c)
            if crossing > lowest_from[count - 1]:
                break
            count -= 1
        centres[count], lowest_from[count] = a, crossing
        count += 1
    for b in range(len(own) - 1, -1, -1):
        while count > 1 and lowest_from[count - 1] > b:
            count -= 1
        c = centres[count - 1]
        out[b] = minimum(own[int(c)] + slope * (b - c) * (b - c), cap)


@lean_kernel
def _general(own: Row, out: Row, table: NDArray[np.float64], strength: Lanes, turned: int) -> None:
    """Try every pair. The near end's labels are the table's rows, or if ``turned`` its columns."""
    for b in range(len(out)):
        out[b] = np.inf
    for a in range(len(own)):
        near = own[a]
        if lane_max(-near) == -np.inf:
            continue
        if turned:
            for b in range(len(out)):
                out[b] = minimum(near + strength * table[b, a], out[b])
        else:
            for b in range(len(out)):
                out[b] = minimum(near + strength * table[a, b], out[b])


@lean_inline
def soft_min_message(
    adjacency: Adjacency, arc: int, own: Row, out: Row, scratch: NDArray[np.float64]
) -> None:
    """Turn the least costs in ``out`` into ``−ln Σ_a exp(−own[a] − cost(a, b))``."""
    if adjacency.form <= AGREEMENT:
        apart = arc_cost(adjacency, arc, 0, len(own) - 1)
        if _soft_agreement(
            own, out, apart, adjacency.rewards[reward_row(adjacency, arc)], scratch[0]
        ):
            return
    for b in range(len(out)):
        if out[b] < np.inf:
            total = 0.0
            for a in range(len(own)):
                excess = own[a] + arc_cost(adjacency, arc, a, b) - out[b]
                total += math.exp(-excess) if excess < _NEGLIGIBLE else 0.0
            out[b] -= math.log(total) if total > 0 else 0.0


@lean_kernel
def _soft_agreement(own: Row, out: Row, apart: float, rewards: Row, weights: Row) -> bool:
    """Sum once for all labels, unless that would overflow or cancel. Tell whether it was done."""
    total = 0.0
    for a in range(len(own)):
        if not -5.0 <= apart + rewards[a] <= _EXP_FITS:
            return False
        weights[a] = math.exp(-own[a])
        total += weights[a]
    reward = bonus = 0.0
    for b in range(len(own)):
        if apart + rewards[b] != reward:
            reward = apart + rewards[b]
            bonus = math.exp(reward) - 1
        out[b] = apart - math.log(total + bonus * weights[b])
    return True
