"""HiGHS and Clarabel on a network's `Relaxation`.

They are called directly: through cvxpy they could not be stopped, started from a labelling, or
given further rows.
"""

from functools import partial
from threading import Event
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..monitor import Monitor
from .effort import wait_for
from .local_polytope import Relaxation

Status = highspy.HighsModelStatus


class Optimum(NamedTuple):
    """A program's best point, and a dual variable for each row. Neither, if it is infeasible."""

    point: NDArray[np.float64] | None = None
    duals: NDArray[np.float64] | None = None


def new_highs(program: Relaxation, costs: NDArray[np.float64]) -> highspy.Highs:
    """Give a solver that holds a program, with these costs in place of its own."""
    highs, count = highspy.Highs(), len(costs)
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, np.arange(count), costs)
    equal = np.arange(len(program.limits)) < program.n_equalities
    add_rows(highs, program.matrix, np.where(equal, program.limits, -np.inf), program.limits)
    return highs


def add_rows(
    highs: highspy.Highs,
    rows: sparse.csr_array,
    lower: NDArray[np.float64],
    upper: NDArray[np.float64],
) -> None:
    """Require ``lower ≤ rows @ v ≤ upper``."""
    highs.addRows(len(upper), lower, upper, rows.nnz, rows.indptr, rows.indices, rows.data)


def run_highs(highs: highspy.Highs, monitor: Monitor) -> Status | None:
    """Solve, and give the outcome; ``None`` if HiGHS overran, and is no longer to be used."""
    return wait_for(partial(_run, highs, monitor), monitor)


def _run(highs: highspy.Highs, monitor: Monitor, abandoned: Event) -> Status:
    highs.setOptionValue("time_limit", highs.getRunTime() + max(monitor.seconds_left, 0.0))
    for hook in highs.cbSimplexInterrupt, highs.cbMipInterrupt:
        hook.clear()
        hook.subscribe(lambda event: event.interrupt(abandoned.is_set()))
    if not abandoned.is_set():
        highs.run()
    return highs.getModelStatus()


def by_simplex(
    program: Relaxation, costs: NDArray[np.float64], monitor: Monitor, abandoned: Event
) -> Optimum | None:
    """Solve a relaxation with HiGHS. Give ``None`` if it was stopped, or failed."""
    highs = new_highs(program, costs)
    highs.setOptionValue("presolve", "off")  # It cannot be interrupted, and seldom pays here.
    if (status := _run(highs, monitor, abandoned)) != Status.kOptimal:
        return Optimum() if status == Status.kInfeasible else None
    solution = highs.getSolution()
    return Optimum(np.array(solution.col_value), -np.array(solution.row_dual))


def by_interior_point(
    program: Relaxation, costs: NDArray[np.float64], monitor: Monitor, abandoned: Event
) -> Optimum | None:
    """Do the same with Clarabel."""
    import clarabel

    count, n_rows, settings = len(costs), len(program.limits), clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, max(monitor.seconds_left, 0.0)
    rows = sparse.vstack([program.matrix, -sparse.eye_array(count)], format="csc")
    cones = [
        clarabel.ZeroConeT(program.n_equalities),
        clarabel.NonnegativeConeT(n_rows + count - program.n_equalities),
    ]
    no_squares, limits = sparse.csc_array((count, count)), np.pad(program.limits, (0, count))
    solver = clarabel.DefaultSolver(no_squares, costs, rows, limits, cones, settings)
    solver.set_termination_callback(lambda _: abandoned.is_set())
    found, statuses = solver.solve(), clarabel.SolverStatus
    if found.status not in (statuses.Solved, statuses.AlmostSolved):
        return Optimum() if found.status == statuses.PrimalInfeasible else None
    return Optimum(np.array(found.x), np.array(found.z[:n_rows]))
