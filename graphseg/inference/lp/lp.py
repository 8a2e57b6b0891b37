"""The linear programming relaxation."""

from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_choice
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..incumbent import Incumbent, prepare
from ..monitor import Monitor, Stage
from ..moves.icm import ICM
from .effort import wait_for

# On a local polytope with few labels, an interior point overtakes the simplex method at this size.
_SIMPLEX_VARIABLES, _FEW_LABELS = 30_000, 4


class _Optimum(NamedTuple):
    """The bound, and the pseudo-marginals that reach it. There are none if nothing is allowed."""

    bound: float
    pseudo_marginals: NDArray[np.float64] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class LP(BaseEngine):
    """The linear programming relaxation over the local polytope: a lower bound, and its rounding.

    It minimises ``Σ_i θ_i · μ_i + Σ_ij θ_ij · μ_ij`` over pseudo-marginals: distributions ``μ_i``
    and ``μ_ij``, where each ``μ_ij`` has the marginals ``μ_i`` and ``μ_j``. A factor of any order
    has such a distribution over its entries.

    Parameters
    ----------
    solver : {"auto", "highs", "clarabel"}
        The simplex method of HiGHS ends on a vertex. Clarabel's interior point only comes near
        one, but is quicker on large networks with few labels that are not associative.

    Returns
    -------
    Result
        From `run`: the ``lower_bound``; the pseudo-marginals as ``marginals``, though they are not
        probabilities under the network; and as ``labels`` their argmax, improved by ICM. A run that
        meets its time limit has no pseudo-marginals.

    Examples
    --------
    >>> import graphseg as gs
    >>> edges = [(0, 1), (1, 2), (2, 0)]  # Three nodes that all want to differ.
    >>> net = gs.MarkovNetwork.from_arrays(np.zeros((3, 2)), np.eye(2), edges=edges)
    >>> result = LP().run(net)
    >>> result.marginals[0].round(2), round(result.gap, 2)
    (array([0.5, 0.5]), 1.0)

    References
    ----------
    .. [1] T. Werner, "A linear programming approach to max-sum problem: a review", IEEE TPAMI
           29(7), 2007.
    .. [2] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks", ICML
           2004.
    """

    name = "lp"
    kinds = ("edges", "factors")
    guarantees = ("forests",)

    solver: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.solver, "solver", ("auto", "highs", "clarabel"))

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        best = Incumbent(prepare(flat), self.start(flat))
        best.raise_bound(best.network.scale.trivial_bound)
        if best.network.n_nodes == 0:
            return best.solution("optimal", marginals=np.zeros(flat.costs.shape))
        optimum = wait_for(partial(self._optimum, best, monitor), monitor)
        if optimum is None:
            return best.solution(monitor.interruption or "not_converged")
        best.raise_bound(optimum.bound)
        if optimum.pseudo_marginals is None:
            return best.solution("optimal")
        rounded = flat.graph.unpack(optimum.pseudo_marginals.argmax(axis=1))
        best.offer(flat.graph.pack(ICM(init=rounded).solve(flat, Stage(monitor)).labels))
        best.report(monitor)
        return best.solution("converged", marginals=flat.graph.unpack(optimum.pseudo_marginals, 0))

    def _optimum(self, best: Incumbent, monitor: Monitor, abandoned: Event) -> _Optimum | None:
        from .local_polytope import Relaxation
        from .solvers import by_interior_point, by_simplex

        program, solver = Relaxation(best.network), self.solver
        if solver == "auto":
            large = not program.compact and len(program.costs) > _SIMPLEX_VARIABLES
            solver = "clarabel" if large and best.network.n_labels <= _FEW_LABELS else "highs"
        costs, unit = program.scaled_costs(best.energy)
        solve = by_simplex if solver == "highs" else by_interior_point
        if abandoned.is_set() or (found := solve(program, costs, monitor, abandoned)) is None:
            return None
        if found.point is None or found.duals is None:
            return _Optimum(np.inf, None)
        # A solver's own objective can lie above the optimum. The dual's value cannot.
        return _Optimum(program.bound(unit * found.duals), program.pseudo_marginals(found.point))
