"""Chromatic Gibbs sampling on a grid: one colour of its checkerboard at a time.

Nodes of one colour are never neighbours, so they can be drawn together. They are stored colour by
colour, with each neighbour a fixed distance away in memory, so that every step is a plain loop over
a block of nodes, which compiles to SIMD instructions. Threads share sweeps by trapezoidal tiling.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int8, uint8
from numpy.typing import NDArray

from ...core.jit import float_kernel, inline, lean_kernel
from ...core.limits import check_memory
from ...core.parallel import chunks, each, spans
from ...network.costs import highest, lowest, zero_outside
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays
from ..rows import Index, lesser
from .counter_rng import LOG2_E, exp2, uniform
from .sweeper import Sweeper, by_nodes

# The kernel adds in float32, where a larger reward would blur the node costs beside it.
_MAX_REWARD = 1e4

# A thread is given at least this many nodes of a colour, times labels.
_WORTH_A_THREAD = 40_000

# Threads meet after at most this many sweeps, whose front then still fits in the cache.
_DEEPEST = 16

# Loops over a multiple of this many nodes need no scalar steps at their end.
_VECTOR = 32

BLOCK = 832  # Small enough for the first cache, and no power of two, whose rows would collide.
_STRIDE = 16  # This many blocks stay in the second cache.

OUTSIDE = 255
NEVER = 1e30

# Odds of two to this power are a certainty, as a random number has only 23 bits.
_CERTAIN = float32(80)
# Each node's least cost must lie within this many halvings of 0.
_HEADROOM = 30.0

Floats = NDArray[np.float32]
Labels = NDArray[np.uint8]


class Checkerboard(NamedTuple):
    """A grid's costs by *place*. Colour ``c`` has the places from ``starts[c]``, ``length`` in all.

    Attributes
    ----------
    costs : (K, n_places) ndarray
        Each node's costs, less the lowest of them.
    reward : float
        What every edge pays back if its ends agree.
    rewards : (0 or n_offsets, 1 or K, n_places) ndarray
        The same for each edge, at the place of its first end, if they differ.
    largest_reward : float
        The most that the edges of one node pay back, or charge.
    shifts : (n_colours, n_offsets, 2) ndarray
        How many places away the neighbours ahead and behind lie.
    reach : int
        The most blocks away that any of them lies.
    """

    costs: Floats
    reward: np.float32
    rewards: Floats
    largest_reward: float
    shifts: NDArray[np.int64]
    starts: NDArray[np.int64]
    length: int
    reach: int


class Trapezoid(NamedTuple):
    """The blocks ``first:last``, whose ends move by ``left`` and ``right`` after each colour."""

    first: int
    last: int
    left: int
    right: int


class Workspace(NamedTuple):
    """Rows for one block: ``sums[k]`` holds the odds of the labels up to ``k``, together."""

    field: Floats
    sums: Floats
    thresholds: Floats


def checkerboard_rewards(flat: FlatNetwork) -> EdgeArrays | None:
    """Give each block's rewards for agreeing, labels last, if these sweeps can take them."""
    grid, pairs = flat.graph, flat.pairs
    if not (isinstance(grid, Grid) and grid.is_standard) or flat.n_labels > OUTSIDE:
        return None
    if flat.others or (rewards := pairs.agreement_rewards()) is None:
        return None
    rewards = tuple(
        zero_outside(block, grid.edge_mask(number)) if block.ndim > 1 else block
        for number, block in enumerate(rewards)
    )
    return rewards if max(map(_largest, rewards)) <= _MAX_REWARD else None


def _largest(rewards: NDArray[Any]) -> float:
    return max(highest(rewards), -lowest(rewards))


class CheckerboardSweeper(Sweeper):
    """Sweeps on a grid whose edges only reward or penalise agreement.

    The grid is padded and flattened so that no step to a neighbour is a multiple of the number of
    colours. A node's colour is then its index modulo that number.
    """

    recount_every = 128

    def __init__(self, flat: FlatNetwork, rewards: EdgeArrays) -> None:
        grid = flat.graph
        assert isinstance(grid, Grid)
        n_colours, strides = _colouring(grid)
        steps = np.array(grid.offsets) @ strides
        margin = int(np.abs(steps).max()) // n_colours + 1
        length = int((np.array(grid.shape) - 1) @ strides) // n_colours + 1
        length += -length % _VECTOR
        starts = margin + (margin + length) * np.arange(n_colours)
        n_places = int(starts[-1]) + length + margin
        n_rows = flat.n_labels + len(rewards) * rewards[0].shape[-1]
        check_memory(n_places * (4 * n_rows + 32), "Gibbs sampling")

        def place_of(index: Any) -> NDArray[np.intp]:
            return starts[index & (n_colours - 1)] + (index >> n_colours.bit_length() - 1)

        # Rows that begin with the same colour have the same places, but for a shift.
        rows = np.tensordot(strides[:-1], np.indices(grid.shape[:-1]), 1)[..., None]
        patterns = place_of(np.arange(n_colours)[:, None] + np.arange(grid.shape[-1]))
        places = patterns.take(rows[..., 0] % n_colours, axis=0)
        places += rows // n_colours
        neighbours = np.arange(n_colours)[:, None, None] + np.column_stack([steps, -steps])
        shifts = place_of(neighbours) - starts[:, None, None]
        costs = np.zeros((flat.n_labels, n_places), np.float32)
        self.flat, self.places = flat, grid.pack(places)
        packed = grid.pack(flat.costs)
        by_nodes(lambda part: _lay_out_costs(packed[part], self.places[part], costs), len(packed))
        laid_out = _lay_out(rewards, grid, places, n_places)
        largest_reward, reach = 2 * sum(map(_largest, rewards)), math.ceil(margin / BLOCK)
        self._checkerboard = Checkerboard(
            costs, *laid_out, largest_reward, shifts, starts, length, reach
        )
        self._n_blocks = math.ceil(length / BLOCK)
        self.blank = np.full(n_places, OUTSIDE, np.uint8)
        self.work = n_places * flat.n_labels * len(steps) // 16

    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        changes = np.zeros((len(keys), self._n_blocks))

        def run(sweeps: slice, trapezoid: Trapezoid) -> None:
            rows = states[sweeps.start :], keys[sweeps], betas[sweeps], changes[sweeps]
            workspace, agree = workspace_for(self.flat.n_labels)
            _colour_sweeps(self._checkerboard, workspace, agree, *rows, trapezoid)

        depth, slabs, seams = self._trapezoids(len(keys))
        for sweeps in chunks(len(keys), depth):
            for trapezoids in (slabs, seams):
                each(partial(run, sweeps), trapezoids)
        return changes.sum(axis=1)

    def _trapezoids(self, n_sweeps: int) -> tuple[int, list[Trapezoid], list[Trapezoid]]:
        """Share the blocks among threads that need not wait for one another at every colour.

        Each takes a slab that narrows as it goes, so as never to need its neighbour's labels. The
        seams left beside the slabs are shared out afterwards. Also give how many sweeps fit.
        """
        reach, end = self._checkerboard.reach, self._n_blocks
        narrowing = 2 * reach * len(self._checkerboard.starts)
        parts = spans(end, max(2 * narrowing, _WORTH_A_THREAD // (BLOCK * self.flat.n_labels)))
        if len(parts) == 1:
            return n_sweeps, [Trapezoid(0, end, 0, 0)], []
        slabs = [Trapezoid(part.start, part.stop, reach, -reach) for part in parts]
        seams = [Trapezoid(part.start, part.start, -reach, reach) for part in parts[1:]]
        seams += [Trapezoid(0, 0, 0, reach), Trapezoid(end, end, -reach, 0)]
        return min(parts[0].stop // narrowing, _DEEPEST), slabs, seams


def _colouring(grid: Grid) -> tuple[int, NDArray[np.intp]]:
    """Give the number of colours, and strides that leave a gap after each row and plane.

    Two colours need odd strides. With diagonals, strides of 1, 2 and 4 modulo ``2**ndim`` do.
    """
    diagonal = grid.connectivity > 2 * grid.ndim
    n_colours = 2**grid.ndim if diagonal else 2
    strides = [1]
    for size in grid.shape[:0:-1]:
        least, residue = strides[0] * (size + 1), 2 ** len(strides) if diagonal else 1
        strides.insert(0, least + (residue - least) % n_colours)
    return n_colours, np.array(strides)


def _lay_out(
    rewards: EdgeArrays, grid: Grid, places: NDArray[np.intp], n_places: int
) -> tuple[np.float32, NDArray[np.float32]]:
    """Give `Checkerboard`'s one reward for all edges, or else its rewards for each."""
    if all(block.ndim == 1 for block in rewards) and np.ptp(rewards) == 0:
        return np.float32(rewards[0][0]), np.zeros((0, 1, 0), np.float32)
    laid_out = np.zeros((len(rewards), rewards[0].shape[-1], n_places), np.float32)

    def move(offset: int, first: NDArray[np.intp], part: slice) -> None:
        block = np.broadcast_to(rewards[offset], (*first.shape, laid_out.shape[1]))
        for label, row in enumerate(laid_out[offset]):
            row[first[part]] = block[part, ..., label]

    for offset, (first, _) in enumerate(grid.pairs(places)):
        least = _WORTH_A_THREAD * len(first) // max(first.size, 1)
        each(partial(move, offset, first), spans(len(first), least))
    return np.float32(0), laid_out


def workspace_for(n_labels: int) -> tuple[Workspace, Labels]:
    """Give what one thread needs to work in."""
    n_rows = max(4, n_labels + (1 - n_labels) % 3)
    floats = np.zeros((2 * n_rows + 2) * BLOCK, float32)
    start = -floats.ctypes.data % 64 // 4  # Vectors are stored sooner within a cache line.
    rows = floats[start : start - BLOCK].reshape(-1, BLOCK)
    rows[n_labels:n_rows], rows[n_rows] = NEVER, 1
    return Workspace(rows[:n_rows], rows[n_rows:-1], rows[-1]), np.zeros((n_labels, BLOCK), uint8)


@lean_kernel
def _colour_sweeps(
    checkerboard: Checkerboard,
    workspace: Workspace,
    agree: Labels,
    states: Labels,
    keys: NDArray[np.uint64],
    betas: NDArray[np.float64],
    changes: NDArray[np.float64],
    trapezoid: Trapezoid,
) -> None:
    """Make each row of ``states`` from the one before, within a trapezoid of blocks.

    The energy that each sweep adds in each block goes to ``changes``. Each step follows just
    behind the one before, and so finds its costs still in the cache.
    """
    n_colours, n_labels = len(checkerboard.starts), len(checkerboard.costs)
    n_steps = len(keys) * n_colours
    for front in range(
        trapezoid.first, trapezoid.last + n_steps * (checkerboard.reach + trapezoid.right), _STRIDE
    ):
        for step in range(n_steps):
            sweep, colour, start = (
                step // n_colours,
                step % n_colours,
                front - step * checkerboard.reach,
            )
            stop = min(start + _STRIDE, trapezoid.last + step * trapezoid.right)
            rows, rate = states[sweep : sweep + 2], float32(betas[sweep] * LOG2_E)
            for block in range(max(start, trapezoid.first + step * trapezoid.left), stop):
                first = checkerboard.starts[colour] + block * BLOCK
                size = min(BLOCK, checkerboard.length - block * BLOCK)
                _local_costs(checkerboard, workspace.field, agree, rows, colour, first, size)
                if n_labels > 2 and betas[sweep] * LOG2_E * checkerboard.largest_reward > _HEADROOM:
                    _subtract_minima(workspace.field, workspace.thresholds[:size])
                old, new = rows[0, first : first + size], rows[1, first : first + size]
                changes[sweep, block] += _draw_block(
                    workspace, n_labels, rate, keys[sweep], first, old, new
                )


@inline
def _local_costs(
    checkerboard: Checkerboard,
    field: Floats,
    agree: Labels,
    rows: Labels,
    colour: int,
    first: int,
    size: int,
) -> None:
    """Find what each label costs at each node of a block, given the neighbours' labels."""
    shifts, each_edge = checkerboard.shifts[colour], len(checkerboard.rewards) > 0

    def at(place: int) -> Labels:
        """A neighbour of an earlier colour already has its new label."""
        return rows[int(place < checkerboard.starts[colour]), place:]

    for offset in range(0, 0 if each_edge else len(shifts), 2):
        one, two = shifts[offset], shifts[min(offset + 1, len(shifts) - 1)]
        sides = at(first + one[0]), at(first + one[1]), at(first + two[0]), at(first + two[1])
        _count(agree, size, sides, offset > 0, offset + 1 < len(shifts))
    _subtract_counts(field, size, checkerboard.costs, Index(first), agree, checkerboard.reward)
    for offset in range(len(checkerboard.rewards)):
        front, back = first + shifts[offset, 0], first + shifts[offset, 1]
        for label in range(len(agree)):
            rewards = checkerboard.rewards[offset, min(label, checkerboard.rewards.shape[1] - 1)]
            forward, backward = rewards[first:], rewards[back:]
            _subtract_rewards(
                field[label, :size], at(front), forward, at(back), backward, uint8(label)
            )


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
def _subtract_counts(
    field: Floats, size: int, costs: Floats, first: np.uint64, agree: Labels, reward: float32
) -> None:
    for label in range(len(agree)):
        for i in range(size):
            field[label, i] = costs[label, first + Index(i)] - reward * float32(agree[label, i])


@float_kernel
def _subtract_rewards(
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
def _lay_out_costs(costs: NDArray[Any], places: NDArray[np.intp], laid_out: Floats) -> None:
    """Move ``(n_nodes, K)`` costs to their places. Past `NEVER`, a cost makes no difference."""
    for node in range(len(costs)):
        lowest, place = costs[node, 0], Index(places[node])
        for label in range(costs.shape[1]):
            lowest = lesser(costs[node, label], lowest)
        for label in range(costs.shape[1]):
            laid_out[label, place] = lesser(np.float64(costs[node, label]) - lowest, NEVER)


@lean_kernel
def _draw_block(
    workspace: Workspace,
    n_labels: int,
    rate: float32,
    key: np.uint64,
    first: int,
    old: Labels,
    new: Labels,
) -> float32:
    """Draw the nodes from place ``first`` on, and give the rise in energy.

    ``field`` has a row of costs for each label, and a cost of ``1 / rate`` halves a label's odds.
    Odds are counted against label 0, which so needs no exponential. The other labels go three to a
    loop, which keeps the processor busier than one does; rows of `NEVER` fill up the last three.
    Each node gets a uniform threshold below its total odds, and its label counts the sums below it.
    """
    field, sums, size = workspace.field, workspace.sums, len(new)
    if n_labels == 2:
        _odds_of_two(sums[1, :size], field[0], field[1], rate)
        _draw_thresholds(workspace.thresholds[:size], sums[1], key, first)
        return _take_of_two(field[0], field[1], workspace.thresholds, old, new)
    for label in range(1, len(field), 3):
        _add_odds(sums[label - 1 :], field[label:], field[0, :size], rate)
    _draw_thresholds(workspace.thresholds[:size], sums[-1], key, first)
    for label in range(0, len(field) - 1, 3):
        _count_passed(new, sums[label:], workspace.thresholds, label > 0)
    _keep_outside(old, new)
    change = float32(0)
    for label in range(n_labels):
        change += _change(field[label], old, new, uint8(label))
    return change


@float_kernel
def _subtract_minima(field: Floats, lowest: Floats) -> None:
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
        lift = lesser(zeroth[i] * rate, _CERTAIN)
        with_a = sums[0, i] + exp2(lift - field[0, i] * rate)
        with_b = with_a + exp2(lift - field[1, i] * rate)
        with_c = with_b + exp2(lift - field[2, i] * rate)
        sums[1, i], sums[2, i], sums[3, i] = with_a, with_b, with_c


@float_kernel
def _odds_of_two(total: Floats, zeroth: Floats, other: Floats, rate: float32) -> None:
    for i in range(len(total)):
        total[i] = float32(1) + exp2(lesser((zeroth[i] - other[i]) * rate, _CERTAIN))


@float_kernel
def _draw_thresholds(thresholds: Floats, total: Floats, key: np.uint64, first: int) -> None:
    counter = np.uint32(first)
    for i in range(len(thresholds)):
        thresholds[i] = total[i] * uniform(key, counter)
        counter = np.uint32(counter + 1)


@float_kernel
def _count_passed(new: Labels, sums: Floats, thresholds: Floats, add: bool) -> None:
    a, b, c = sums[0], sums[1], sums[2]
    for i in range(len(new)):
        new[i] = (
            new[i] * add + (a[i] < thresholds[i]) + (b[i] < thresholds[i]) + (c[i] < thresholds[i])
        )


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
def _take_of_two(
    zeroth: Floats, other: Floats, thresholds: Floats, old: Labels, new: Labels
) -> float32:
    for i in range(len(new)):
        new[i] = (thresholds[i] > 1) | OUTSIDE * (old[i] == OUTSIDE)
    change = float32(0)
    for i in range(len(new)):
        change += (other[i] - zeroth[i]) * float32(int8(new[i] - old[i]))
    return change
