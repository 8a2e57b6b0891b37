"""A proximal bundle method for the structured SVM (Joachims, Finley and Yu 2009; Kiwiel 1990).

Each call of loss-augmented inference gives a cutting plane below the hinge loss. The next point
minimises the bundle of these planes, plus a proximal term that keeps it near the best so far.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.parallel import each
from ..core.progress import track
from .objective import LearningCurve, Objective
from .oracles import LossAugmentedOracle

# Examples share planes beyond this many, which keeps the QP small.
MAX_GROUPS = 8
# A plane that has been inactive for this many solves is left out of the next.
_PATIENCE = 30
# Factors for the proximal weight.
_RELAX, _TIGHTEN = 0.3, 1.5
# The interior-point method ends at this duality gap, or after this many steps.
_QP_GAP, _QP_STEPS = 1e-9, 40


def cutting_planes(
    objective: Objective,
    oracles: Sequence[LossAugmentedOracle],
    start: NDArray[np.float64],
    tolerance: float,
    max_iterations: int,
) -> tuple[NDArray[np.float64], LearningCurve]:
    """Minimise from ``start``, until the duality gap is below ``tolerance`` times the objective."""
    bundle = Bundle(objective, min(len(oracles), MAX_GROUPS))
    best = trial = start
    proximity, predicted, bound, upper_bound = 0.1, 0.0, 0.0, np.inf
    values: list[float] = []
    bounds: list[float] = []
    # With many weights the bound's own QP costs more than inference does.
    bound_every, converged = min(1 + len(best) // 16, 10), False
    for _ in track(range(max_iterations), "Learning"):
        offsets, slopes, proved = _planes_at(objective, oracles, trial)
        bundle.add(offsets, slopes)
        # Later planes may show that an inexact engine underestimated the loss at the best point.
        decrease = bundle.value(best) - bundle.value(trial)
        if decrease >= 0:  # A serious step. Otherwise it is a null step, which only adds planes.
            best, upper_bound = trial, objective.penalty(trial) + proved
        if predicted > 0 and decrease > predicted / 2:
            proximity *= _RELAX
        elif predicted > 0 and decrease < -predicted:
            proximity *= _TIGHTEN
        value = bundle.value(best)
        if len(bounds) % bound_every == 0 or len(bounds) == max_iterations - 1:
            bound = max(bound, bundle.minimise(best, 0.0)[1])
        bound = min(bound, value)
        values.append(value)
        bounds.append(bound)
        if converged := value - bound <= tolerance * value + 1e-9:
            break
        trial, _ = bundle.minimise(best, proximity)
        predicted = value - bundle.value(trial)
        if predicted < tolerance * value / 4:
            proximity *= _RELAX
    return best, LearningCurve.with_gap(values, bounds, bool(converged), upper_bound)


def _planes_at(
    objective: Objective, oracles: Sequence[LossAugmentedOracle], v: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """Give each group's plane at a point, and an upper bound on the whole loss there."""
    weights = objective.weights(v)
    found = each(lambda oracle: oracle(weights), oracles)
    losses, differences, upper_bounds = map(np.array, zip(*found, strict=True))
    groups = np.arange(min(len(oracles), MAX_GROUPS))
    members = np.arange(len(oracles)) % MAX_GROUPS == groups[:, None]
    slopes = objective.per_node(members @ differences)
    return members @ losses / objective.n_nodes, slopes, upper_bounds.sum() / objective.n_nodes


class Bundle:
    """A group's loss is at least 0, and at least ``offset + slope · v`` for each of its planes."""

    def __init__(self, objective: Objective, n_groups: int) -> None:
        self._objective, self._n_groups = objective, n_groups
        self._offsets = np.zeros((1, n_groups))
        self._slopes = np.zeros((1, n_groups, len(objective.units)))
        self._inactive = np.zeros((1, n_groups), int)

    def add(self, offsets: NDArray[np.float64], slopes: NDArray[np.float64]) -> None:
        """Add one plane for each group."""
        self._offsets = np.concatenate([self._offsets, offsets[None]])
        self._slopes = np.concatenate([self._slopes, slopes[None]])
        self._inactive = np.concatenate([self._inactive, np.zeros((1, self._n_groups), int)])

    def value(self, v: NDArray[np.float64]) -> float:
        """Give the objective as far as the planes know it: never more than it truly is."""
        return self._objective.penalty(v) + (self._offsets + self._slopes @ v).max(axis=0).sum()

    def minimise(
        self, centre: NDArray[np.float64], proximity: float
    ) -> tuple[NDArray[np.float64], float]:
        """Minimise `value` plus ``proximity · ½‖v − centre‖²``. Also bound the true optimum."""
        objective = self._objective
        self._inactive[0] = 0
        used = np.nonzero(self._inactive < _PATIENCE)
        offsets, slopes, groups = self._offsets[used], self._slopes[used], used[1]
        members = groups[:, None] == np.arange(self._n_groups)
        squares, linear = objective.ridge + proximity, proximity * centre
        v, multipliers = _interior_point(
            squares, linear, slopes, offsets, members, objective.nonnegative
        )
        multipliers /= np.maximum(np.bincount(groups, multipliers), 1)[groups]
        self._inactive[used] = np.where(multipliers > 1e-5, 0, self._inactive[used] + 1)
        # Any mixture of each group's planes gives a bound, however roughly the QP was solved.
        lowest = objective.clip(-(multipliers @ slopes) / objective.ridge)
        bound = float(multipliers @ offsets) - objective.penalty(lowest)
        return v, bound


def _interior_point(
    squares: NDArray[np.float64],
    linear: NDArray[np.float64],
    slopes: NDArray[np.float64],
    offsets: NDArray[np.float64],
    members: NDArray[np.bool_],
    marked: NDArray[np.bool_],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Minimise ``½ squares · v² − linear · v + Σ_groups max_planes (offsets + slopes @ v)``.

    The ``marked`` entries stay above 0. It gives ``v`` and the planes' multipliers. The Newton
    system has a row for each plane and none for the weights, and is dense, so BLAS solves it tens
    of times faster than a sparse QP solver would.
    """
    n_planes, n_groups = members.shape
    v, barrier = marked.astype(float), np.ones(np.count_nonzero(marked))
    z, heights = members @ (1 / members.sum(axis=0)), offsets + slopes @ v
    slack = heights.max() + 1 - heights
    system = np.block(
        [[np.empty((n_planes, n_planes)), members], [members.T, np.zeros((n_groups,) * 2)]]
    )
    length = 0.5
    for _ in range(_QP_STEPS):
        gap = slack @ z + barrier @ v[marked]
        if gap < _QP_GAP:
            break
        # Aim at a point of the central path: the nearer to its end, the longer the last step was.
        target = max((1 - length) ** 2, 0.02) * gap / (n_planes + len(barrier))
        residual, curvature = squares * v - linear + z @ slopes, squares.copy()
        residual[marked] -= target / v[marked]
        curvature[marked] += barrier / v[marked]
        scaled = slopes / curvature
        system[:n_planes, :n_planes] = scaled @ slopes.T + np.diag(slack / z)
        right = np.append(target / z + offsets + slopes @ v - scaled @ residual, 1 - z @ members)
        try:
            dz = np.linalg.solve(system, right)[:n_planes]
        except np.linalg.LinAlgError:  # Repeated planes, once their slack is lost in rounding.
            break
        dv = -residual / curvature - dz @ scaled
        d_slack = (target - slack * (z + dz)) / z
        d_barrier = (target - barrier * (v + dv)[marked]) / v[marked]
        shrinking = -np.concatenate(
            [dz / z, d_slack / slack, d_barrier / barrier, dv[marked] / v[marked]]
        )
        length = 0.99 / max(shrinking.max(), 0.99)
        v, z = v + length * dv, z + length * dz
        slack, barrier = slack + length * d_slack, barrier + length * d_barrier
    return v, z
