"""Gibbs sweeps on a grid, a whole colour of its checkerboard at a time."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ...core.parallel import each, spans
from ...network.costs import highest, lowest, times, zero_outside
from ...network.edge_costs import LabelRewards, SharedTable
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import EdgeArrays
from .block_draws import OUTSIDE
from .checkerboard import BLOCK, Board, Wedge, colour_sweeps, lay_out_costs, room_for
from .sweeper import Sweeper, by_nodes

# The kernel adds in float32, where a larger reward would blur the node costs beside it.
_MAX_REWARD = 1e4

# A thread is given at least this many nodes of a colour, times labels.
_WORTH_A_THREAD = 40_000

# Threads meet after at most this many sweeps, whose front then still fits in the cache.
_DEEPEST = 16

# Loops over a multiple of this many nodes need no scalar steps at their end.
_VECTOR = 32


def grid_rewards(flat: FlatNetwork) -> EdgeArrays | None:
    """Give each block's rewards for agreeing, labels last, if `GridSweeper` can take them."""
    grid, pairs = flat.graph, flat.pairs
    if not isinstance(grid, Grid) or flat.n_labels > OUTSIDE:
        return None
    if isinstance(pairs, LabelRewards):
        rewards = pairs.rewards
    elif isinstance(pairs, SharedTable) and pairs.is_potts:
        rewards = tuple(times(block[..., None], pairs.table[0, -1:]) for block in pairs.strength)
    else:
        return None
    rewards = tuple(
        zero_outside(block, grid.edge_mask(number)) if block.ndim > 1 else block
        for number, block in enumerate(rewards)
    )
    return rewards if max(map(_largest, rewards)) <= _MAX_REWARD else None


def _largest(rewards: NDArray[Any]) -> float:
    return max(highest(rewards), -lowest(rewards))


class GridSweeper(Sweeper):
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
        by_nodes(lambda part: lay_out_costs(packed[part], self.places[part], costs), len(packed))
        laid_out = _lay_out(rewards, grid, places, n_places)
        pull, reach = 2 * sum(map(_largest, rewards)), math.ceil(margin / BLOCK)
        self._board = Board(costs, *laid_out, pull, shifts, starts, length, reach)
        self._n_blocks = math.ceil(length / BLOCK)
        self.blank = np.full(n_places, OUTSIDE, np.uint8)
        self.work = n_places * flat.n_labels * len(steps) // 16

    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        changes = np.zeros((len(keys), self._n_blocks))

        def run(sweeps: slice, wedge: Wedge) -> None:
            rows = states[sweeps.start :], keys[sweeps], betas[sweeps], changes[sweeps]
            room, agree = room_for(self.flat.n_labels)
            colour_sweeps(self._board, room, agree, *rows, wedge)

        depth, slabs, seams = self._wedges(len(keys))
        for first in range(0, len(keys), depth):
            for wedges in (slabs, seams):
                each(partial(run, slice(first, first + depth)), wedges)
        return changes.sum(axis=1)

    def _wedges(self, n_sweeps: int) -> tuple[int, list[Wedge], list[Wedge]]:
        """Share the blocks among threads that need not wait for one another at every colour.

        Each takes a slab that narrows as it goes, so as never to need its neighbour's labels. The
        seams left beside the slabs are shared out afterwards. Also give how many sweeps fit.
        """
        reach, end = self._board.reach, self._n_blocks
        narrowing = 2 * reach * len(self._board.starts)
        parts = spans(end, max(2 * narrowing, _WORTH_A_THREAD // (BLOCK * self.flat.n_labels)))
        if len(parts) == 1:
            return n_sweeps, [Wedge(0, end, 0, 0)], []
        slabs = [Wedge(part.start, part.stop, reach, -reach) for part in parts]
        seams = [Wedge(part.start, part.start, -reach, reach) for part in parts[1:]]
        seams += [Wedge(0, 0, 0, reach), Wedge(end, end, -reach, 0)]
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
    """Give `Board`'s one reward for all edges, or else its rewards for each."""
    if all(block.ndim == 1 for block in rewards) and np.ptp(rewards) == 0:
        return np.float32(rewards[0][0]), np.zeros((0, 1, 0), np.float32)
    laid_out = np.zeros((len(rewards), rewards[0].shape[-1], n_places), np.float32)
    for rows, block, (first, _) in zip(laid_out, rewards, grid.pairs(places), strict=True):
        for label, row in enumerate(rows):
            row[first] = block[..., label]
    return np.float32(0), laid_out
