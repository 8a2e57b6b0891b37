"""A flow, and the passes that do most of a maximum flow's work in bulk where it lies on a grid.

Nodes are numbered in C order. Direction ``d`` leads from a node to ``node + steps[d]``, and
direction ``d ^ 1`` leads back. Arcs that would leave the grid or its mask have no room either way.
A pass touches only the nodes ``first:last``, so that threads can share a grid.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel

# A sweep passes on this much of a node's excess. What stays behind damps oscillation.
_PASSED_ON = 0.99

_GOLDEN = 2654435769  # Its multiples spread evenly over 32 bits.


class Flow(NamedTuple):
    """What is left of a two-label problem after some flow has been pushed. Its minima are the same.

    Attributes
    ----------
    excess : (N,) ndarray of int
        How much less a node pays with label 1 than with label 0.
    room : (D, N) ndarray of int
        What a node pays with label 1 if its neighbour in a direction has label 0.
    steps : (D,) ndarray of int64
        The forward steps are at the even places, with those along the axes first.
    starts, directions : ndarray of int64, or None on a grid
        On a graph each arc is a direction of its own, which only its tail has: node ``i`` has
        ``directions[starts[i]:starts[i + 1]]``. Then ``room`` is a view that ignores the node.
    """

    excess: NDArray[Any]
    room: NDArray[Any]
    steps: NDArray[np.int64]
    starts: NDArray[np.int64] | None = None
    directions: NDArray[np.int64] | None = None


@lean_kernel
def conflicts(flow: Flow, samples: int) -> float:
    """Estimate the share of the nodes that have excess, and room to a neighbour that has none."""
    size, count = flow.excess.size, 0
    for sample in range(min(samples, size)):
        node = int((sample * _GOLDEN & 0xFFFFFFFF) * np.float64(size) / 2**32)
        if flow.excess[node] > 0:
            for direction in range(flow.steps.size):
                if flow.room[direction, node] and flow.excess[node + flow.steps[direction]] <= 0:
                    count += 1
                    break
    return count / min(samples, size)


@lean_kernel
def sweep(
    flow: Flow,
    first: int,
    last: int,
    first_turn: int,
    last_turn: int,
    along_rows: int,
    buffers: NDArray[Any],
) -> None:
    """Carry excess, and lack of it, across the grid, so that opposite signs meet and cancel.

    This is sequential message passing (Kolmogorov 2006) written as a flow: each node hands an
    equal share to each neighbour ahead of it. Each turn has its own corner to start from.
    ``along_rows`` is the direction with a step of 1. The two ``buffers`` are about a row long,
    with a zero at each end.
    """
    for turn in range(first_turn, last_turn):
        _sweep_once(flow, first, last, turn, along_rows, buffers)


@lean_inline
def _sweep_once(
    flow: Flow, first: int, last: int, turn: int, along_rows: int, buffers: NDArray[Any]
) -> None:
    shares, moved = buffers[0, 1:-1], buffers[1, 1:-1]
    backwards, mirrored = turn & 1, (turn >> 2) & 1
    sideways = along_rows ^ backwards ^ mirrored
    n_runs = (last - first - 2) // shares.size
    for run in range(n_runs):
        start = first + 1 + (n_runs - 1 - run if backwards else run) * shares.size
        _plan_shares(flow, start, sideways, buffers)
        for forward in range(0, flow.steps.size, 2):
            direction = sideways if forward == along_rows else forward ^ backwards
            if first <= start + flow.steps[direction] <= last - shares.size:
                _hand_on(flow, start, direction, shares, moved)


@lean_inline
def _plan_shares(flow: Flow, start: int, sideways: int, buffers: NDArray[Any]) -> None:
    """Work out each node's share, counting what the node before it in the row will hand over.

    That fades so quickly along a row that a few vector passes can stand in for a serial one.
    """
    shares, moved = buffers[0, 1:-1], buffers[1, 1:-1]
    whole, step, half = shares.dtype.type, flow.steps[sideways], flow.steps.size // 2
    part = np.float32(_PASSED_ON / half)
    excess, before = flow.excess[start:], buffers[0, 1 - step :]
    out, back = flow.room[sideways, start - step :], flow.room[sideways ^ 1, start:]
    for i in range(shares.size):
        shares[i] = whole(part * np.float32(excess[i]))
    for _ in range(9 // half):
        for i in range(shares.size):
            moved[i] = max(min(before[i], out[i]), whole(-back[i]))
        for i in range(shares.size):
            shares[i] = whole(part * np.float32(whole(excess[i] + moved[i])))


@lean_inline
def _hand_on(
    flow: Flow, start: int, direction: int, shares: NDArray[Any], moved: NDArray[Any]
) -> None:
    whole, across = shares.dtype.type, start + flow.steps[direction]
    here, out = flow.excess[start:], flow.room[direction, start:]
    there, back = flow.excess[across:], flow.room[direction ^ 1, across:]
    for i in range(shares.size):
        amount = max(min(shares[i], out[i]), whole(-back[i]))
        out[i] -= amount
        back[i] += amount
        here[i] -= amount
        moved[i] = amount
    for i in range(shares.size):  # Apart, since `there` may overlap `here`: both loops vectorise.
        there[i] += moved[i]


@lean_kernel
def gather(flow: Flow, first: int, last: int, direction: int) -> None:
    """Roll small excesses together along a forward direction: fewer paths will then drain them."""
    step, whole = flow.steps[direction], flow.excess.dtype.type
    length = step if step > 1 else last  # Within one step no node waits for another: it vectorises.
    for start in range(first, last - step, length):
        here, there = (
            flow.excess[start : min(start + length, last - step)],
            flow.excess[start + step :],
        )
        out, back = flow.room[direction, start:], flow.room[direction ^ 1, start + step :]
        for i in range(here.size):
            amount = whole(here[i] * ((-(back[i] >> 2) <= here[i]) & (here[i] <= out[i] >> 2)))
            out[i] -= amount
            back[i] += amount
            here[i] -= amount
            there[i] += amount
