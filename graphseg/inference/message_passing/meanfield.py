"""The mean-field approximation: the nearest distribution in which all nodes are independent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import TASKS, Solution
from ..incumbent import Incumbent
from ..linked import LinkedNetwork
from ..links import AGREEMENT
from ..monitor import Monitor
from ..result import Status
from ..row_reductions import probabilities
from ..stage import Stage
from .iterative import IterativeEngine
from .meanfield_kernels import free_energy, sweep
from .trws import DualAscent


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanField(IterativeEngine):
    """Fit independent nodes to the network. It always settles, and is too sure of itself.

    Its ``log_partition`` is never above the true ``ln Z``.

    Parameters
    ----------
    max_iterations : int
        The most sweeps over the nodes.
    tolerance : float
        It has settled once no probability changes by more than this.
    edge_marginals : bool
        Whether to give the edges' marginals too: the products of their ends'.
    """

    name = "meanfield"
    tasks = tuple(TASKS)

    edge_marginals: bool = False

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        graph, n_labels = flat.graph, flat.n_labels
        tables = graph.n_edges * n_labels if self.edge_marginals else 0
        check_memory(8 * n_labels * (4 * graph.n_nodes + tables), "The marginals")
        network = LinkedNetwork(flat)
        best = Incumbent(network, self.start(flat))
        if network.forbids_pairs and best.energy == np.inf:
            DualAscent(best).run(Stage(monitor), max_iterations=20, tolerance=0)
            if best.bound == np.inf:
                return best.solution("optimal")
        fit = _Fit(network, self._first_beliefs(best))
        status = self._settle(fit, best, monitor)
        edge_marginals = None
        if self.edge_marginals:
            first, second = fit.beliefs[graph.edges.T]
            edge_marginals = first[:, :, None] * second[:, None, :]
        return Solution(
            best.unpacked(),
            status,
            marginals=graph.unpack(fit.beliefs, 0),
            edge_marginals=edge_marginals,
            log_partition=fit.log_partition(),
        )

    def _first_beliefs(self, best: Incumbent) -> NDArray[np.float64]:
        costs = best.network.flat.costs
        # Any doubt at both ends of a forbidden pair would make the mean energy infinite.
        if best.energy < np.inf and (self.init is not None or best.network.forbids_pairs):
            return (best.labels[:, None] == np.arange(costs.shape[1])).astype(np.float64)
        return probabilities(costs)

    def _settle(self, fit: "_Fit", best: Incumbent, monitor: Monitor) -> Status:
        for _ in track(range(self.max_iterations), "Mean field"):
            fit.sweep(self.tolerance, monitor)
            best.offer(fit.beliefs.argmax(axis=1))
            monitor.report(best.energy + best.network.constant, best.unpacked)
            if monitor.interruption or not fit.unsettled.any():
                return monitor.interruption or "converged"
        return "not_converged"


class _Fit:
    """A distribution for each node, as it is being fitted."""

    def __init__(self, network: LinkedNetwork, beliefs: NDArray[np.float64]) -> None:
        self.beliefs = beliefs
        self.unsettled = np.ones(network.n_nodes, bool)
        self._constant = network.constant
        self._arrays = network.flat.costs, network.links, beliefs
        self._batches = network.batches(every_pair=network.links.form > AGREEMENT)
        self._scratch = np.empty((2, network.n_labels))

    def sweep(self, tolerance: float, monitor: Monitor) -> None:
        for first, last in self._batches:
            sweep(*self._arrays, self.unsettled, first, last, float(tolerance), self._scratch)
            if monitor.interruption:
                break

    def log_partition(self) -> float:
        parts = (free_energy(*self._arrays, *batch, self._scratch) for batch in self._batches)
        return -self._constant - sum(parts)
