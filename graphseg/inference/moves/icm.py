"""Iterated conditional modes (Besag 1986)."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.checks import check_count
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .icm_kernels import sweep
from .layout import lay_out

# Python runs between batches of this much work, and so can notice Ctrl-C and the time limit.
_BATCH = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ICM(BaseEngine):
    """Give each node in turn its best label: quick, for any network, and easily stuck.

    Parameters
    ----------
    max_iterations : int
        The most sweeps over the nodes.
    """

    name = "icm"

    max_iterations: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        layout = lay_out(flat, self.start(flat))
        problem = layout.problem
        unsettled, local = problem.labels >= 0, np.empty(flat.n_labels)
        arcs = 2 * len(problem.lattice.steps) + problem.ends.size / max(unsettled.size, 1)
        batch = math.ceil(_BATCH / (flat.n_labels * (1 + arcs)))
        for _ in track(range(self.max_iterations), "ICM"):
            for first in range(0, unsettled.size, batch):
                sweep(problem, unsettled, first, min(first + batch, unsettled.size), local)
                if monitor.interruption:
                    break
            labels = layout.labels()
            energy = flat.energy(labels)
            monitor.report(energy, labels.view)
            if monitor.interruption or not unsettled.any():
                return Solution(labels, monitor.interruption or "converged", energy=energy)
        return Solution(labels, "not_converged", energy=energy)
