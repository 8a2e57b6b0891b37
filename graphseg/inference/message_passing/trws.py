"""Sequential tree-reweighted message passing (TRW-S): its iterations, its bound, and when it stops.

The message updates are in `messages` for edges, and in `factor_messages` for factors of any order.
An `Incumbent` keeps the best labels and bound. The moves start from a few iterations of their own,
in 16-bit integers: `moves.trws_warm_start`.
"""

from dataclasses import dataclass

import numpy as np

from ...core.progress import track
from ...network.flat import FlatNetwork
from ..base import Solution
from ..incumbent import Incumbent
from ..monitor import Monitor
from ..result import Status
from .factor_messages import messages_for
from .iterative import MessageEngine
from .messages import BACKWARD, FORWARD

# The bound's rise over a window of iterations is extrapolated to this horizon.
_WINDOW, _HORIZON = 10, 25
# Labels are decoded every few iterations at first, and in the end after this many.
_LONGEST_WAIT = 12
# Up to this many edges times labels, an iteration takes under a millisecond.
_SMALL = 50_000
# There the tolerance is relative to this many gaps, if that is less than the bound.
_GAP_WEIGHT = 1e4
_MOST_MOMENTUM = 0.95


@dataclass(frozen=True, kw_only=True, eq=False)
class TRWS(MessageEngine):
    """Sequential tree-reweighted message passing: labels, and a lower bound on the energy.

    It is block coordinate ascent on the dual of the LP relaxation. The graph is covered by
    monotonic chains, ``1 / γ_i`` of which pass through node ``i``. Sweeps go forward and backward
    over the nodes, and each sends to the neighbours ahead of it::

        m_ij(y_j) = min over y_i of [γ_i (θ_i + Σ_k m_ki)(y_i) − m_ji(y_i) + θ_ij(y_i, y_j)]

    The bound never falls, and is exact on trees. On a large grid, each iteration starts further
    along the last one's step, as in Nesterov's method with restarts, and the highest bound is kept.
    A message takes O(K) under Potts, label rewards,
    and linear or quadratic tables, truncated or not, and otherwise O(K²). Factors of any order
    take the same updates on the factor graph, which is SRMP [2]_.

    Parameters
    ----------
    max_iterations : int
        The most rounds of a backward and a forward sweep.
    tolerance : float
        Stop when the duality gap is below ``tolerance × bound``, or when the bound rises too slowly
        to gain that much in 25 iterations. On a small network it goes on while a proof is in sight.
    messages : bool
        Whether to give the last messages as costs, in ``details["messages"][i, j]``.

    Returns
    -------
    Result
        From `run`: the best ``labels`` decoded, and the ``lower_bound``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> result = TRWS().run(net)
    >>> result.labels.tolist(), result.status
    ([0, 0, 0], 'optimal')

    References
    ----------
    .. [1] V. Kolmogorov, "Convergent tree-reweighted message passing for energy minimization",
           IEEE TPAMI 28(10), 2006.
    .. [2] V. Kolmogorov, "A new look at reweighted message passing", IEEE TPAMI 37(5), 2015.
    """

    name = "trws"
    kinds = ("edges", "factors")
    guarantees = ("forests",)

    tolerance: float = 5e-5

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        best = self._incumbent(flat)
        ascent = DualAscent(best)
        if self.messages:  # Only then are those of both directions kept.
            ascent.messages.to_float64()
        status = ascent.run(monitor, self.max_iterations, self.tolerance)
        return best.solution(status, details=self._details(ascent.messages))


class DualAscent:
    """A run of TRW-S that improves an incumbent, and can be taken up again."""

    def __init__(self, best: Incumbent) -> None:
        self.best = best
        self.messages = messages_for(best.network, reweighted=True)
        self._bounds: list[float] = []  # After each iteration, rounding aside.
        self._rises, self._rounding = 0, 0.0
        best.raise_bound(best.network.scale.trivial_bound)

    def run(self, monitor: Monitor, max_iterations: int, tolerance: float) -> Status:
        """Iterate until the bound meets the energy or stalls, and say why it ended."""
        best, messages, next_decode = self.best, self.messages, 1
        for done in track(range(1, max_iterations + 1), "TRW-S"):
            complete = self._iterate(monitor)
            stalled, last = self._is_done(tolerance), done == max_iterations
            if (
                messages.rounding
                and not last
                and (stalled or self._recent_range() <= self._rounding / 10)
            ):
                messages.to_float64()
                stalled = False
            elif complete and (done >= next_decode or stalled or last):
                shortest = 8 if messages.rounding else 4  # Iterations in float32 are the quicker.
                next_decode = done + min(max(done // 3, shortest), _LONGEST_WAIT)
                best.offer(messages.decode(monitor))
            best.report(monitor)
            if best.is_optimal or stalled or monitor.interruption:
                return monitor.interruption or "converged"
        return "not_converged"

    def _iterate(self, monitor: Monitor) -> bool:
        """Sweep both ways and take the bound. Tell whether that was done to the end."""
        messages, threshold, bounds = self.messages, self._threshold(), self._bounds
        if bounds:
            messages.extrapolate(min(max(self._rises - 1, 0) / (self._rises + 2), _MOST_MOMENTUM))
        ready = not bounds or messages.sweep(FORWARD, threshold, monitor)
        if ready and messages.sweep(BACKWARD, threshold, monitor):
            total, size = messages.total - messages.skipped, np.abs(messages.constants).sum()
            self._rises = self._rises + 1 if total >= max(bounds[-1:], default=total) else 0
            bounds.append(total)
            size += self.message_size()
            self._rounding = self.best.network.scale.rounding(size) + messages.rounding * size
            self.best.raise_bound(float(total - self._rounding))
            return True
        if messages.contradictory:
            self.best.raise_bound(np.inf)
        return False

    def message_size(self) -> float:
        """Give a limit on the messages' sizes, all together: rounding grows with them."""
        network = self.best.network
        total = network.scale.total
        if (
            network.has_hard_constraints
            or network.scale.rounding(total) > self.best.tolerance / 100
        ):
            return self.messages.size
        return total

    def _threshold(self) -> float:
        """Give the change in a message that is too small, beside recent progress, to send."""
        gain = self._bounds[-1] - self._bounds[-2] if len(self._bounds) > 1 else 0.0
        return max(gain, 0.0) / (self.best.network.n_factors + 1)

    def _recent_range(self) -> float:
        """Give how far the bound has moved of late: under momentum it can dip, and rise again."""
        recent = self._bounds[-1 - _WINDOW :]
        return max(recent) - min(recent) if len(recent) > _WINDOW else np.inf

    def _is_done(self, tolerance: float) -> bool:
        """Tell whether the bound has stalled, or is as near to the energy as was asked."""
        best, network = self.best, self.best.network
        size, gap = max(abs(best.bound), network.scale.small), best.energy - best.bound
        gain = self._recent_range() * _HORIZON / _WINDOW
        if network.n_factors * network.n_labels <= _SMALL:  # A narrow gap is worth closing.
            return gain <= tolerance * min(size, _GAP_WEIGHT * gap)
        return min(gain, gap) <= tolerance * size
