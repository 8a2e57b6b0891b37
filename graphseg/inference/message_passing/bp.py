"""Loopy belief propagation (Pearl 1988)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_number
from ...core.errors import InputError
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import TASKS, Solution
from ..incumbent import Incumbent
from ..linked import LinkedNetwork
from ..monitor import Monitor
from ..result import Status
from ..row_reductions import probabilities
from .iterative import IterativeEngine
from .messages import Messages
from .sum_product import sum_messages
from .sweeps import BACKWARD, FORWARD

_ROUND = BACKWARD, FORWARD


@dataclass(frozen=True, kw_only=True, eq=False)
class BP(IterativeEngine):
    """Pass messages until they settle: exact on trees, and an estimate where there are loops.

    Sum-product messages give the marginals, and the Bethe estimate of ``ln Z``. Max-product
    messages give the labels, and are left out under ``task="mar"``.

    Parameters
    ----------
    max_iterations : int
        The most rounds of a backward and a forward sweep.
    damping : float
        The share of the old message that an update keeps, from 0 to below 1. More of it helps
        messages that swing to settle. Trees need none, and get none.
    tolerance : float
        The messages have settled once none would change by more than this, in nats.
    edge_marginals : bool
        Whether to give the edges' marginals too.
    """

    name = "bp"
    tasks = tuple(TASKS)

    max_iterations: int = 500
    damping: float = 0.2
    edge_marginals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self.damping, "The damping", least=0, most=1)
        if self.damping == 1:
            raise InputError("A damping of 1 never changes a message. Use a smaller one.")

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        network = LinkedNetwork(flat)
        best = Incumbent(network, self.start(flat))
        runs = [] if self.task == "mar" else [Messages(network, damping=self.damping)]
        runs.append(sum_messages(network, self.damping))
        status = self._settle(runs, best, monitor)
        if best.is_optimal:  # With no bound from here, that means that nothing is allowed.
            return best.solution(status)
        bound = None
        if status == "optimal" and self.task != "mar":
            best.raise_bound(best.energy)
            bound = best.whole_bound - network.sizes.rounding(runs[0].state.messages.sum())
        return Solution(best.unpacked(), status, bound, **self._estimates(runs[-1]))

    def _settle(self, runs: list[Messages], best: Incumbent, monitor: Monitor) -> Status:
        exact = best.network.tree_order is not None
        threshold = 0.0 if exact else self.tolerance
        for _ in track(range(self.max_iterations), "Belief propagation"):
            complete = True
            for run in runs:
                complete = complete and all(run.sweep(way, threshold, monitor) for way in _ROUND)
                if complete and run is runs[0]:
                    best.offer(run.decode(monitor))
            if any(run.contradictory for run in runs):
                best.raise_bound(np.inf)
                return "optimal"
            best.report(monitor)
            if complete and exact:
                return "optimal"
            if monitor.interruption or all(run.unsent <= threshold for run in runs):
                return monitor.interruption or "converged"
        return "not_converged"

    def _estimates(self, sums: Messages) -> dict[str, Any]:
        network, beliefs = sums.network, sums.beliefs()
        found: dict[str, Any] = {
            "marginals": network.source.graph.unpack(probabilities(beliefs), 0)
        }
        if sums.has_total:
            found["log_partition"] = -network.constant - sums.total
        if self.edge_marginals:
            found["edge_marginals"] = network.unpack_edges(_edge_marginals(sums, beliefs))
        return found


def _edge_marginals(sums: Messages, beliefs: NDArray[np.float64]) -> NDArray[np.float64]:
    flat = sums.network.flat
    tables = flat.pairs.as_tables().tables[0]
    rest = beliefs[flat.graph.edges] - sums.as_costs().reshape(-1, 2, flat.n_labels)
    joint = tables + rest[:, 0, :, None] + rest[:, 1, None, :]
    return probabilities(joint.reshape(-1, flat.n_labels**2)).reshape(tables.shape)
