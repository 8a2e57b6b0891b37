"""A proved optimum, by integer linear programming."""

from dataclasses import dataclass

import numpy as np

from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..exact.lns import search
from ..exact.variable_elimination import MOST_TO_TRY
from ..incumbent import Incumbent, prepare
from ..message_passing.trws import DualAscent
from ..monitor import Monitor, Stage
from .effort import Effort

# Setting up a program cannot be interrupted, so none is begun that has more pairs of labels.
_PAIRS_A_SECOND = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ILP(BaseEngine):
    """Integer linear programming: the best labelling, with a proof. It may take exponential time.

    The program is that of `LP`, with every ``μ_i(y_i)`` either 0 or 1. TRW-S goes first. HiGHS then
    branches on just the regions and labels where a duality gap remains (CombiLP), with cycle
    inequalities if there are two labels. A partition is solved by cycle inequalities alone.


    Parameters
    ----------
    time_limit : float, optional
        Seconds after which the search ends. This and the others are the options of `BaseEngine`.

    Returns
    -------
    Result
        From `run`: optimal ``labels`` or, under a ``time_limit``, the best labels and
        ``lower_bound`` so far.

    Examples
    --------
    >>> import graphseg as gs
    >>> edges = [(0, 1), (1, 2), (2, 0)]  # Three nodes that all want to differ.
    >>> net = gs.MarkovNetwork.from_arrays(np.zeros((3, 2)), np.eye(2), edges=edges)
    >>> result = ILP().run(net)
    >>> result.energy, result.status
    (1.0, 'optimal')

    References
    ----------
    .. [1] B. Savchynskyy, J. Kappes, P. Swoboda and C. Schnörr, "Global MAP-optimality by shrinking
           the combinatorial search area with convex relaxation", NIPS 2013.
    .. [2] F. Barahona and A. Mahjoub, "On the cut polytope", Mathematical Programming 36, 1986.
    """

    name = "ilp"
    kinds = ("edges", "factors", "partition")
    guarantees = ("exact",)

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if not flat.n_labels:
            from .multicut import solve_exactly

            return solve_exactly(flat, monitor, self.init)
        best = Incumbent(prepare(flat), self.start(flat), rounds_up=True)
        ascent = DualAscent(best)
        ascent.run(Stage(monitor, share=0.5, heard=True), max_iterations=1000, tolerance=2.5e-6)
        if flat.others and not best.is_optimal and flat.graph.n_nodes <= MOST_TO_TRY:
            rng, clock = np.random.default_rng(self.seed), Stage(monitor, share=0.2)
            search(best, clock, rng, patience=30)
            best.report(monitor)
        if not (best.is_optimal or monitor.interruption):
            from .combilp import combilp

            combilp(ascent, monitor, Effort(pairs=_PAIRS_A_SECOND * monitor.seconds_left))
        if self.time_limit is not None and not (best.is_optimal or monitor.interruption):
            ascent.run(monitor, max_iterations=10_000, tolerance=0)
        return best.solution(monitor.interruption or "not_converged")
