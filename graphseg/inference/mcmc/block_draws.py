"""Draw a label for each node of a block at once, in loops that compile to vector instructions.

``field`` has a row of costs for each label, and a cost of ``1 / rate`` halves a label's odds. Odds
are counted against label 0, which so needs no exponential. The other labels go three to a loop,
which keeps the processor busier than one does; rows of `NEVER` fill up the last three.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int8, uint8
from numpy.typing import NDArray

from ...core.jit import float_kernel, lean_kernel
from ..rows import lesser
from .counter_rng import exp2, uniform

OUTSIDE = 255
NEVER = 1e30

# Odds of two to this power are a certainty, as a random number has only 23 bits.
_SURE = float32(80)
# Each node's least cost must lie within this many halvings of 0.
LEEWAY = 30.0

Floats = NDArray[np.float32]
Labels = NDArray[np.uint8]


class Room(NamedTuple):
    """Rows for one block: ``sums[k]`` holds the odds of the labels up to ``k``, together."""

    field: Floats
    sums: Floats
    marks: Floats


@lean_kernel
def draw_block(
    room: Room, n_labels: int, rate: float32, key: np.uint64, first: int, old: Labels, new: Labels
) -> float32:
    """Draw the nodes from place ``first`` on, and give the rise in energy.

    Each gets a mark below the total of its odds, and its label counts the sums that this passes.
    """
    field, sums, size = room.field, room.sums, len(new)
    if n_labels == 2:
        _odds_of_two(sums[1, :size], field[0], field[1], rate)
        _mark(room.marks[:size], sums[1], key, first)
        return _take_of_two(field[0], field[1], room.marks, old, new)
    for label in range(1, len(field), 3):
        _add_odds(sums[label - 1 :], field[label:], field[0, :size], rate)
    _mark(room.marks[:size], sums[-1], key, first)
    for label in range(0, len(field) - 1, 3):
        _pass(new, sums[label:], room.marks, label > 0)
    _keep_outside(old, new)
    change = float32(0)
    for label in range(n_labels):
        change += _change(field[label], old, new, uint8(label))
    return change


@float_kernel
def lower_to_zero(field: Floats, lowest: Floats) -> None:
    """Take each node's least cost out of its costs. ``lowest`` is a spare row."""
    for label in range(len(field)):
        for i in range(len(lowest)):
            lowest[i] = lesser(field[label, i], lowest[i] if label else float32(NEVER))
    for label in range(len(field)):
        for i in range(len(lowest)):
            field[label, i] -= lowest[i]


@float_kernel
def _add_odds(sums: Floats, field: Floats, zeroth: Floats, rate: float32) -> None:
    for i in range(len(zeroth)):
        lift = lesser(zeroth[i] * rate, _SURE)
        with_a = sums[0, i] + exp2(lift - field[0, i] * rate)
        with_b = with_a + exp2(lift - field[1, i] * rate)
        with_c = with_b + exp2(lift - field[2, i] * rate)
        sums[1, i], sums[2, i], sums[3, i] = with_a, with_b, with_c


@float_kernel
def _odds_of_two(total: Floats, zeroth: Floats, other: Floats, rate: float32) -> None:
    for i in range(len(total)):
        total[i] = float32(1) + exp2(lesser((zeroth[i] - other[i]) * rate, _SURE))


@float_kernel
def _mark(marks: Floats, total: Floats, key: np.uint64, first: int) -> None:
    counter = np.uint32(first)
    for i in range(len(marks)):
        marks[i] = total[i] * uniform(key, counter)
        counter = np.uint32(counter + 1)


@float_kernel
def _pass(new: Labels, sums: Floats, marks: Floats, add: bool) -> None:
    a, b, c = sums[0], sums[1], sums[2]
    for i in range(len(new)):
        new[i] = new[i] * add + (a[i] < marks[i]) + (b[i] < marks[i]) + (c[i] < marks[i])


@float_kernel
def _keep_outside(old: Labels, new: Labels) -> None:
    for i in range(len(new)):
        new[i] |= OUTSIDE * (old[i] == OUTSIDE)


@float_kernel
def _change(field: Floats, old: Labels, new: Labels, label: uint8) -> float32:
    change = float32(0)
    for i in range(len(old)):
        change += field[i] * float32(int8(int(new[i] == label) - int(old[i] == label)))
    return change


@float_kernel
def _take_of_two(zeroth: Floats, other: Floats, marks: Floats, old: Labels, new: Labels) -> float32:
    for i in range(len(new)):
        new[i] = (marks[i] > 1) | OUTSIDE * (old[i] == OUTSIDE)
    change = float32(0)
    for i in range(len(new)):
        change += (other[i] - zeroth[i]) * float32(int8(new[i] - old[i]))
    return change
