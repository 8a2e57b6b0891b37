"""The order of a sweep, in parts that threads can take at the same time.

Nodes lie in a row of *levels*, and no factor spans more than ``reach`` of them. The row is cut into
parts, each of which ends in a *separator*. A forward sweep takes the parts' interiors, and then
their separators. Two tasks of one stage share no neighbour, so this is still a sequential sweep.
The parts depend on the network alone, and so does the result.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import each
from ..monitor import Monitor

# Python runs between batches of this many steps, and so can notice Ctrl-C and the time limit.
_BATCH = 4_000_000
_WORTH_A_THREAD = 80_000
# Shorter parts, in units of the reach, would carry messages too short a way in one sweep.
_SHORTEST_PART = 8
_MOST_PARTS = 16

Batch: TypeAlias = tuple[int, int]
Work: TypeAlias = Callable[[int, int], object]


class Schedule:
    """Stages, each of tasks for threads, each of batches ``first:last`` of a sweep's order.

    Parameters
    ----------
    starts : (n_levels + 1,) ndarray
        Where each level begins in the order.
    reach : int
        The most levels by which two neighbours lie apart. The last level may be next to the first.
    steps : float
        The work of one sweep.

    Attributes
    ----------
    rank : (n_levels,) ndarray
        Of two neighbouring levels, a forward sweep comes to that of the lower rank first.
    batches : list of (first, last)
        All of them.
    """

    def __init__(self, starts: NDArray[np.int64], reach: int, steps: float) -> None:
        n_levels, length = len(starts) - 1, max(int(starts[-1]), 1)
        most = min(n_levels / (_SHORTEST_PART * max(reach, 1)), steps / _WORTH_A_THREAD)
        n_parts = 2 ** int(math.log2(min(max(most, 1), _MOST_PARTS)))
        parts = list(pairwise(n_levels * part // n_parts for part in range(n_parts + 1)))
        width, size = 2 * reach * (n_parts > 1), math.ceil(_BATCH * length / max(steps, 1))

        def batches(first: int, last: int) -> list[Batch]:
            return list(pairwise([*range(starts[first], starts[last], size), int(starts[last])]))

        interiors = [batches(first, last - width) for first, last in parts]
        separators = [batches(last - width, last) for _, last in parts]
        self.batches = list(chain(*interiors, *separators))
        self.rank = np.arange(n_levels)
        for _, last in parts:
            self.rank[last - width : last] += n_levels
        # Separators are thin, so that a thread may have to take several to be worth waking.
        n_tasks = min(int(steps * width * n_parts / max(n_levels, 1) / _WORTH_A_THREAD), n_parts)
        joined = [list(chain(*separators[task :: n_tasks or 1])) for task in range(n_tasks or 1)]
        self._stages = [interiors, joined] if width else [interiors]

    def run(self, work: Work, monitor: Monitor, backward: bool = False) -> bool:
        """Call ``work(first, last)`` on each batch, unless interrupted. Tell whether all ran."""
        way = -1 if backward else 1
        return all(_run(stage, [(work, way)], monitor) for stage in self._stages[::way])

    def back_and_forth(self, backward: Work, forward: Work, monitor: Monitor) -> bool:
        """Do as two such runs do. Each interior goes both ways while it is in the cache."""
        (interiors, *separators), back, forth = self._stages, (backward, -1), (forward, 1)
        return (
            all(_run(stage, [back], monitor) for stage in separators)
            and _run(interiors, [back, forth], monitor)
            and all(_run(stage, [forth], monitor) for stage in separators)
        )


def _run(tasks: list[list[Batch]], passes: list[tuple[Work, int]], monitor: Monitor) -> bool:
    """Let threads take the tasks, each of which does some work on its batches, one way or back."""
    stopped: list[bool] = []

    def do(task: list[Batch]) -> bool:
        for work, way in passes:
            for number, batch in enumerate(task[::way]):
                if number and (stopped or monitor.interruption):
                    return False
                work(*batch)
        return True

    return all(each(do, tasks, partial(stopped.append, True)))
