"""Branch and cut on a network's integer program, by HiGHS."""

import numpy as np
from numpy.typing import NDArray

from ...network.factors import FactorTables
from ..incumbent import Incumbent
from ..monitor import Monitor
from .cycle_inequalities import violated_cycles
from .effort import Effort
from .local_polytope import Relaxation
from .solvers import Status, add_rows, new_highs, run_highs

# HiGHS's bounds are good to about this share of their size.
_SOLVER_TOLERANCE = 1e-6

# Cycles are sought until several rounds in a row close less than this share of the gap.
_STALLED = 1e-3

# So many relaxations are tried by plain branch and bound, before HiGHS takes over with its cuts.
_PLAIN_NODES = 60
_INTEGRAL = 1e-6


def branch_and_cut(best: Incumbent, monitor: Monitor, effort: Effort) -> None:
    """Improve an incumbent's labels and bound until they meet, or a limit is reached."""
    network = best.network
    choices = np.isfinite(network.flat.costs).sum(axis=1)
    scopes = network.flat.graph.edges, *(g.scopes for g in network.flat.groups_of(FactorTables))
    pairs = sum(choices[each].prod(axis=1).sum() for each in scopes)
    can_relax = network.n_labels <= 2 or network.flat.others
    if pairs > effort.pairs or (pairs > effort.pairs_to_branch and not can_relax):
        return
    program, full_range = Relaxation(network), False
    while not (best.is_optimal or monitor.interruption):
        solver = _Solver(program, best, monitor, full_range)
        if network.flat.others:
            solved = solver.branch_plainly(effort.pivots)
        else:
            solved = program.flipped is not None and solver.cut_cycles(effort.pivots)
        if not (solved or monitor.interruption) and pairs <= effort.pairs_to_branch:
            solved = solver.branch()
        # Beside a far worse start, the costs that matter were below the solver's tolerance.
        if program.scaled_costs(best.energy, full_range)[1] < solver.unit / 100:
            continue
        if solved:
            best.raise_bound(best.energy)
        elif solver.was_misled and not full_range:
            full_range = True
            continue
        return


class _Solver:
    """One HiGHS instance, which holds the program and the cuts found for it."""

    def __init__(
        self, program: Relaxation, best: Incumbent, monitor: Monitor, full_range: bool
    ) -> None:
        self._program, self._best, self._monitor = program, best, monitor
        costs, self.unit = program.scaled_costs(best.energy, full_range)
        self.was_misled = False  # Whether its optimum pays a cost that was lowered for it.
        # Whatever costs more than the best labelling so far is out of the question either way.
        costs = np.minimum(costs, 2 * (best.energy - program.constant) / self.unit + 1)
        self._highs = new_highs(program, costs)
        self._set(mip_rel_gap=0.0, mip_abs_gap=0.0)

    def cut_cycles(self, pivots: int) -> bool:
        """Forbid what the relaxation gains from frustrated cycles. Tell whether that was enough."""
        best, stalls = self._best, 0
        while pivots > 0 and self._run(simplex_iteration_limit=pivots) == Status.kOptimal:
            info, before = self._highs.getInfo(), best.bound
            point = np.array(self._highs.getSolution().col_value)
            if self._take(point, info.objective_function_value):
                return True
            rows, limits = violated_cycles(self._program, point, self._monitor)
            if not len(limits):
                break
            add_rows(self._highs, rows, np.full(len(limits), -np.inf), limits)
            stalled = best.bound - before < _STALLED * (best.energy - best.bound)
            stalls = stalls + 1 if stalled else 0
            pivots = 0 if stalls > 5 else pivots - info.simplex_iteration_count
        return False

    def branch_plainly(self, pivots: int) -> bool:
        """Branch and bound depth first on the bare relaxation. Tell whether that was complete.

        On a factor graph the relaxation is often nearly tight, and HiGHS's cuts are slow to find.
        """
        program, highs = self._program, self._highs
        degrees, fixed = np.diff(program.network.factors.node_starts), list[tuple[int, int]]()
        for _ in range(_PLAIN_NODES):
            status = self._run(simplex_iteration_limit=pivots)
            if status not in (Status.kOptimal, Status.kInfeasible):
                break
            pivots = max(pivots - highs.getInfo().simplex_iteration_count, 0)
            if status == Status.kOptimal:
                point = np.array(highs.getSolution().col_value)
                bound = highs.getInfo().objective_function_value
                if not self._take(point, bound, is_global=not fixed):
                    marginals = program.pseudo_marginals(point)
                    node = (degrees * (1 - marginals.max(axis=1))).argmax()
                    if marginals[node].max() > 1 - _INTEGRAL:  # It pays a cost that was lowered.
                        break
                    fixed.append((program.indicators[node, marginals[node].argmax()], 1))
                    highs.changeColBounds(fixed[-1][0], 1, 1)
                    continue
            while fixed and fixed[-1][1] == 0:
                highs.changeColBounds(fixed.pop()[0], 0, 1)
            if not fixed:
                return True
            fixed[-1] = fixed[-1][0], 0
            highs.changeColBounds(fixed[-1][0], 0, 0)
        for column, _ in fixed if status is not None else ():
            highs.changeColBounds(column, 0, 1)
        return False

    def branch(self) -> bool:
        """Search among the integer points. Tell whether the search was complete."""
        program, highs, count = self._program, self._highs, self._program.n_indicators
        highs.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))
        chosen = program.indicators[np.arange(len(program.indicators)), self._best.labels]
        if self._best.energy < np.inf and (chosen >= 0).all():
            start = np.bincount(chosen, minlength=count).astype(np.float64)
            highs.setSolution(count, np.arange(count), start)
        status = self._run(simplex_iteration_limit=Effort().pivots)
        if status == Status.kInfeasible:
            self._best.raise_bound(np.inf)
        if status not in (Status.kOptimal, Status.kTimeLimit):
            return False
        solution = highs.getSolution()
        point = np.array(solution.col_value) if solution.value_valid else None
        met = self._take(point, highs.getInfo().mip_dual_bound)
        self.was_misled = status == Status.kOptimal and not met
        return status == Status.kOptimal and met

    def _take(
        self, point: NDArray[np.float64] | None, bound: float, is_global: bool = True
    ) -> bool:
        """Keep a point's labels and any global bound. Tell whether HiGHS can see no gap."""
        best = self._best
        if point is not None:
            best.offer(self._program.pseudo_marginals(point).argmax(axis=1))
        if not np.isfinite(bound):
            return False
        energy = self._program.constant + self.unit * bound
        rounding = self._program.network.scale.rounding(abs(energy))
        if is_global:
            best.raise_bound(energy - self.unit * _SOLVER_TOLERANCE * (abs(bound) + 1) - rounding)
        return best.energy <= energy + self.unit * _SOLVER_TOLERANCE + rounding + best.tolerance

    def _run(self, **options: float) -> Status | None:
        self._set(**options)
        return run_highs(self._highs, self._monitor)

    def _set(self, **options: float) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)
