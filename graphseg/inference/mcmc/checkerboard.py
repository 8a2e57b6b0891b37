"""Gibbs sweeps on a grid whose nodes are stored colour by colour.

Nodes of one colour are never neighbours, and each neighbour lies a fixed distance away in
memory. So every step is a plain loop over a block of nodes, which compiles to vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint8
from numpy.typing import NDArray

from ...core.jit import float_kernel, inline, lean_kernel
from ..rows import Index, lesser
from .block_draws import LEEWAY, NEVER, Floats, Labels, Room, draw_block, lower_to_zero
from .counter_rng import LOG2_E

BLOCK = 832  # Small enough for the first cache, and no power of two, whose rows would collide.
_STRIDE = 16  # This many blocks stay in the second cache.


class Board(NamedTuple):
    """A grid's costs by *place*. Colour ``c`` has the places from ``starts[c]``, ``length`` in all.

    Attributes
    ----------
    costs : (K, n_places) ndarray
        Each node's costs, less the lowest of them.
    reward : float
        What every edge pays back if its ends agree.
    rewards : (0 or n_offsets, 1 or K, n_places) ndarray
        The same for each edge, at the place of its first end, if they differ.
    pull : float
        The most that the edges of one node pay back, or charge.
    shifts : (n_colours, n_offsets, 2) ndarray
        How many places away the neighbours ahead and behind lie.
    reach : int
        The most blocks away that any of them lies.
    """

    costs: Floats
    reward: np.float32
    rewards: Floats
    pull: float
    shifts: NDArray[np.int64]
    starts: NDArray[np.int64]
    length: int
    reach: int


class Wedge(NamedTuple):
    """The blocks ``first:last``, whose ends move by ``left`` and ``right`` after each colour."""

    first: int
    last: int
    left: int
    right: int


def room_for(n_labels: int) -> tuple[Room, Labels]:
    """Give what one thread needs to work in."""
    n_rows = max(4, n_labels + (1 - n_labels) % 3)
    floats = np.zeros((2 * n_rows + 2) * BLOCK, float32)
    start = -floats.ctypes.data % 64 // 4  # Vectors are stored sooner within a cache line.
    rows = floats[start : start - BLOCK].reshape(-1, BLOCK)
    rows[n_labels:n_rows], rows[n_rows] = NEVER, 1
    return Room(rows[:n_rows], rows[n_rows:-1], rows[-1]), np.zeros((n_labels, BLOCK), uint8)


@lean_kernel
def colour_sweeps(
    board: Board,
    room: Room,
    agree: Labels,
    states: Labels,
    keys: NDArray[np.uint64],
    betas: NDArray[np.float64],
    changes: NDArray[np.float64],
    wedge: Wedge,
) -> None:
    """Make each row of ``states`` from the one before, within a wedge of blocks.

    The energy that each sweep adds in each block goes to ``changes``. Each step follows just
    behind the one before, and so finds its costs still in the cache.
    """
    n_colours, n_labels = len(board.starts), len(board.costs)
    n_steps = len(keys) * n_colours
    for front in range(wedge.first, wedge.last + n_steps * (board.reach + wedge.right), _STRIDE):
        for step in range(n_steps):
            sweep, colour, start = step // n_colours, step % n_colours, front - step * board.reach
            stop = min(start + _STRIDE, wedge.last + step * wedge.right)
            rows, rate = states[sweep : sweep + 2], float32(betas[sweep] * LOG2_E)
            for block in range(max(start, wedge.first + step * wedge.left), stop):
                first = board.starts[colour] + block * BLOCK
                size = min(BLOCK, board.length - block * BLOCK)
                _local_costs(board, room.field, agree, rows, colour, first, size)
                if n_labels > 2 and betas[sweep] * LOG2_E * board.pull > LEEWAY:
                    lower_to_zero(room.field, room.marks[:size])
                old, new = rows[0, first : first + size], rows[1, first : first + size]
                changes[sweep, block] += draw_block(
                    room, n_labels, rate, keys[sweep], first, old, new
                )


@inline
def _local_costs(
    board: Board, field: Floats, agree: Labels, rows: Labels, colour: int, first: int, size: int
) -> None:
    """Find what each label costs at each node of a block, given the neighbours' labels."""
    shifts, each_edge = board.shifts[colour], len(board.rewards) > 0

    def at(place: int) -> Labels:
        """A neighbour of an earlier colour already has its new label."""
        return rows[int(place < board.starts[colour]), place:]

    for offset in range(0, 0 if each_edge else len(shifts), 2):
        one, two = shifts[offset], shifts[min(offset + 1, len(shifts) - 1)]
        sides = at(first + one[0]), at(first + one[1]), at(first + two[0]), at(first + two[1])
        _count(agree, size, sides, offset > 0, offset + 1 < len(shifts))
    _weigh(field, size, board.costs, Index(first), agree, board.reward)
    for offset in range(len(board.rewards)):
        front, back = first + shifts[offset, 0], first + shifts[offset, 1]
        for label in range(len(agree)):
            rewards = board.rewards[offset, min(label, board.rewards.shape[1] - 1)]
            forward, backward = rewards[first:], rewards[back:]
            _pay(field[label, :size], at(front), forward, at(back), backward, uint8(label))


@float_kernel
def _count(agree: Labels, size: int, sides: tuple[Labels, ...], add: bool, both: bool) -> None:
    """Count the neighbours with each label along one offset, or along ``both`` of two."""
    a, b, c, d = sides
    for row in range(len(agree)):
        label = uint8(row)
        for i in range(size):
            second = ((c[i] == label) + (d[i] == label)) * both
            agree[row, i] = agree[row, i] * add + (a[i] == label) + (b[i] == label) + second


@float_kernel
def _weigh(
    field: Floats, size: int, costs: Floats, first: np.uint64, agree: Labels, reward: float32
) -> None:
    for label in range(len(agree)):
        for i in range(size):
            field[label, i] = costs[label, first + Index(i)] - reward * float32(agree[label, i])


@float_kernel
def _pay(
    field: Floats, ahead: Labels, forward: Floats, behind: Labels, backward: Floats, label: np.uint8
) -> None:
    for i in range(len(field)):
        field[i] -= _only_if(ahead[i] == label, forward[i]) + _only_if(
            behind[i] == label, backward[i]
        )


@inline
def _only_if(condition: bool, value: np.float32) -> np.float32:
    """Give a value or 0. As an argument it is read either way, so the loop has no branch."""
    return value if condition else float32(0)


@lean_kernel
def lay_out_costs(costs: NDArray[Any], places: NDArray[np.intp], board_costs: Floats) -> None:
    """Move ``(n_nodes, K)`` costs to their places. Past `NEVER`, a cost makes no difference."""
    for node in range(len(costs)):
        lowest, place = costs[node, 0], Index(places[node])
        for label in range(costs.shape[1]):
            lowest = lesser(costs[node, label], lowest)
        for label in range(costs.shape[1]):
            board_costs[label, place] = lesser(np.float64(costs[node, label]) - lowest, NEVER)
