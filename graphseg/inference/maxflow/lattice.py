"""The layout of a grid whose edges all lie at fixed offsets, as the cut's kernels walk it.

A *line* is a run of nodes along the last axis. Threads share a grid by whole lines.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ...core.jit import Int, lean_inline

Offsets: TypeAlias = tuple[tuple[int, ...], ...]

# The edges of one offset: the grid's four sides, the offset's four steps, and then its forward
# direction in the residual graph and how far that leads among the nodes' numbers.
Block: TypeAlias = NDArray[np.int64]
WIDTH, _OFFSET, DIRECTION, STEP = 3, 4, 8, 9

_SMALLEST_PART, _MOST_PARTS = 2**15, 32


class Lattice(NamedTuple):
    """All that follows from a grid's shape and offsets.

    Attributes
    ----------
    n_lines, width : The number of lines, and of nodes on each.
    blocks : Each offset's `Block`.
    steps, reach : `ResidualGraph.steps`, and the longest of them.
    axes : The directions that lead one step up an axis.
    along_rows : The even direction with a step of 1 along the lines, if there is one.
    parts : Ranges of lines for threads, which are the same however many there are.
    """

    n_lines: int
    width: int
    blocks: tuple[Block, ...]
    steps: NDArray[np.int64]
    reach: int
    axes: NDArray[np.int64]
    along_rows: int | None
    parts: tuple[tuple[int, int], ...]

    def split(self, n_parts: int) -> list[tuple[int, int]]:
        """Share the lines evenly among at most this many parts."""
        n_parts = max(1, min(n_parts, self.n_lines))
        return list(pairwise(self.n_lines * part // n_parts for part in range(n_parts + 1)))


@lru_cache
def lattice_of(shape: tuple[int, ...], offsets: Offsets) -> Lattice:
    """Give the layout of a grid of up to four axes."""
    size, forward = math.prod(shape), flat_steps(shape, offsets)
    blocks = tuple(
        np.array([*(1, 1, 1, *shape)[-4:], *(0, 0, 0, *offset)[-4:], 2 * block, forward[block]])
        for block, offset in enumerate(offsets)
    )
    units = [block for block, offset in enumerate(offsets) if sum(map(abs, offset)) == 1]
    along_rows = next((2 * block for block in units if offsets[block][-1]), None)
    axes = np.array([2 * block + (sum(offsets[block]) < 0) for block in units], np.int64)
    steps = np.outer(forward, [1, -1]).ravel()
    whole = Lattice(
        size // shape[-1], shape[-1], blocks, steps, int(steps.max()), axes, along_rows, ()
    )
    return whole._replace(parts=tuple(whole.split(min(size // _SMALLEST_PART, _MOST_PARTS))))


def flat_steps(shape: tuple[int, ...], offsets: Sequence[tuple[int, ...]]) -> NDArray[np.int64]:
    """Give how far each offset leads among the numbers of a grid's nodes."""
    return np.array(offsets, np.int64) @ np.cumprod([1, *shape[:0:-1]])[::-1]


@lean_inline
def edges_of_line(block: Block, line: int, backwards: Int) -> tuple[int, int, int]:
    """Find the edges whose first ends lie on a line, or whose second ends do if ``backwards``.

    Give the first such end, its edge's number in the block, and how many there are.
    """
    sign, start = 1 if backwards else -1, line * block[WIDTH]
    count = block[WIDTH] - abs(block[_OFFSET + WIDTH])
    edge, stride, rest = 0, count, uintp(line)
    for axis in range(WIDTH - 1, -1, -1):
        side, step, place = uintp(block[axis]), block[_OFFSET + axis], rest
        rest = place // side if place >= side else uintp(0)
        at, length = np.int64(place - rest * side) - max(sign * step, 0), block[axis] - abs(step)
        if count <= 0 or not 0 <= at < length:
            return start, 0, 0
        edge, stride = edge + at * stride, stride * length
    return start + max(sign * block[_OFFSET + WIDTH], 0), edge, count
