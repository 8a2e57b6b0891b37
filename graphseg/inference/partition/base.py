"""What the heuristics for partitions share: their start, their steps and their bound."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .cycles import cycle_packing
from .multicut import Labels, Multicut


@dataclass(frozen=True, kw_only=True, eq=False)
class PartitionEngine(BaseEngine):
    """A heuristic for partitions. A subclass writes `improve`.

    Parameters
    ----------
    lower_bound : bool
        Whether to give a lower bound too, by iterative cycle packing.
    """

    kinds = ("partition",)
    takes_any_grid = True

    lower_bound: bool = False

    @abstractmethod
    def improve(self, problem: Multicut, labels: Labels | None) -> Iterator[Labels]:
        """Give labels after each step, starting from ``labels`` or else from single nodes."""

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        problem = Multicut.of(flat)
        labels, bound = self.search(problem, flat, monitor), None
        status = monitor.interruption or "converged"
        if self.lower_bound:
            bound = cycle_packing(problem, monitor)
            status = "optimal" if bound >= problem.energy(labels) else status
        return Solution(flat.graph.unpack(labels), status, bound)

    def search(self, problem: Multicut, flat: FlatNetwork, monitor: Monitor) -> Labels:
        """Take steps until there are no more, or no time. Give connected segments, from 0."""
        start = None if self.init is None else flat.graph.pack(self.start(flat))
        if start is not None:
            start = problem.components(~problem.cut(start))
        for labels in self.improve(problem, start):
            monitor.report(problem.energy(labels), lambda: flat.graph.unpack(labels))  # noqa: B023
            if monitor.interruption:
                break
        return problem.components(~problem.cut(labels))
