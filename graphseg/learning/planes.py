"""Cutting planes: a model of the hinge loss from below, and the small QP that minimises it."""

import numpy as np
from numpy.typing import NDArray

from .problem import Problem

# A plane that has held up no solution for this many solves is left out of the next.
_PATIENCE = 30


class Planes:
    """A group's loss is at least 0, and at least ``offset + slope · v`` for each of its planes."""

    def __init__(self, problem: Problem, n_groups: int) -> None:
        self._problem, self._n_groups = problem, n_groups
        self._offsets = np.zeros((1, n_groups))
        self._slopes = np.zeros((1, n_groups, len(problem.units)))
        self._unused = np.zeros((1, n_groups), int)

    def add(self, offsets: NDArray[np.float64], slopes: NDArray[np.float64]) -> None:
        """Add one plane for each group."""
        self._offsets = np.concatenate([self._offsets, offsets[None]])
        self._slopes = np.concatenate([self._slopes, slopes[None]])
        self._unused = np.concatenate([self._unused, np.zeros((1, self._n_groups), int)])

    def objective(self, v: NDArray[np.float64]) -> float:
        """Give the objective as far as the planes know it: never more than it truly is."""
        return self._problem.penalty(v) + (self._offsets + self._slopes @ v).max(axis=0).sum()

    def minimise(
        self, centre: NDArray[np.float64], pull: float
    ) -> tuple[NDArray[np.float64], float]:
        """Minimise `objective` plus ``pull · ½‖v − centre‖²``. Also bound the true optimum."""
        import clarabel
        from scipy.sparse import csc_matrix

        problem, n_weights = self._problem, len(centre)
        self._unused[0] = 0
        used = np.nonzero(self._unused < _PATIENCE)
        offsets, slopes, groups = self._offsets[used], self._slopes[used], used[1]
        # The variables are v and each group's loss; each row of constraints is at most its limit.
        marked = np.flatnonzero(problem.nonnegative)
        rows = np.zeros((len(offsets) + len(marked), n_weights + self._n_groups))
        rows[: len(offsets), :n_weights] = slopes
        rows[np.arange(len(rows)), np.concatenate([n_weights + groups, marked])] = -1
        limits = np.concatenate([-offsets, np.zeros(len(marked))])
        squares = np.diag(np.concatenate([problem.ridge + pull, np.zeros(self._n_groups)]))
        linear = np.concatenate([-pull * centre, np.ones(self._n_groups)])
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        cones = [clarabel.NonnegativeConeT(len(limits))]
        program = csc_matrix(squares), linear, csc_matrix(rows), limits, cones
        solution = clarabel.DefaultSolver(*program, settings).solve()

        shares = np.maximum(solution.z[: len(offsets)], 0)
        shares /= np.maximum(np.bincount(groups, shares), 1)[groups]
        self._unused[used] = np.where(shares > 1e-5, 0, self._unused[used] + 1)
        # Any mixture of each group's planes gives a bound, however roughly the QP was solved.
        lowest = problem.clip(-(shares @ slopes) / problem.ridge)
        bound = float(shares @ offsets) - problem.penalty(lowest)
        return problem.clip(np.array(solution.x[:n_weights])), bound
