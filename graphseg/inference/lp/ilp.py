"""A proved optimum, by integer linear programming."""

from dataclasses import dataclass

from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..incumbent import Incumbent
from ..linked import LinkedNetwork
from ..message_passing.trws import DualAscent
from ..monitor import Monitor
from ..stage import Stage
from .effort import Effort

# Setting up a program cannot be interrupted, so none is begun that has more pairs of labels.
_PAIRS_A_SECOND = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ILP(BaseEngine):
    """Find the best labelling of any network, and prove it. That may take exponential time.

    TRW-S goes first. HiGHS then branches on the regions and labels that it leaves in doubt, with
    cycle inequalities if there are two labels. Under a ``time_limit``, the answer is the best
    labelling and the best bound so far.
    """

    name = "ilp"

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        best = Incumbent(LinkedNetwork(flat), self.start(flat), rounds_up=True)
        ascent = DualAscent(best)
        ascent.run(Stage(monitor, share=0.5, heard=True), max_iterations=1000, tolerance=2.5e-6)
        if not (best.is_optimal or monitor.interruption):
            from .combilp import close_gap

            close_gap(ascent, monitor, Effort(pairs=_PAIRS_A_SECOND * monitor.seconds_left))
        if self.time_limit is not None and not (best.is_optimal or monitor.interruption):
            ascent.run(monitor, max_iterations=10_000, tolerance=0)
        return best.solution(monitor.interruption or "not_converged")
