"""Several engines in turn on one incumbent, for networks that no single one settles."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import TooLargeError
from .backtracking import allowed_labels
from .base import Solution
from .exact.lns import search
from .exact.variable_elimination import MOST_TO_TRY, eliminate
from .incumbent import Incumbent
from .lp.effort import Effort
from .mcmc.gibbs import Gibbs
from .message_passing.trws import DualAscent
from .monitor import Monitor, Stage
from .moves.expansion import Expansion
from .moves.icm import ICM
from .moves.swap import Swap

# Without a time limit, work is counted instead, so that the answer is the same on any machine.
_MESSAGE_STEPS = 3e9
_ANNEALING_STEPS = 1e8
_ELIMINATION_ENTRIES = 5e7
_MOST_STEPS_FOR_COMBILP = 100_000
_BRIEF_EFFORT = Effort(pairs=15_000, pairs_to_branch=500, pivots=10_000, entries=1e6)

# What one second buys, roughly.
_ENTRIES_A_SECOND = 3e8
_PAIRS_A_SECOND = 20_000

_SECONDS_TO_LOAD_SOLVERS = 0.5
_MOST_LABELS_TO_SWAP = 32
_PATIENCE = 30


class Portfolio:
    """Each stage improves the labels or the bound, and all stop once the two meet.

    The answer is credited to ``credit``, the engine that goes first. Later stages start from its
    labels, and mostly polish them. One takes the credit only with better labels of its own: those
    that it proves optimal, the first that are allowed, an annealed labelling that is better as a
    whole, or those of `LNS`.
    """

    def __init__(self, best: Incumbent, monitor: Monitor, seed: int, credit: str) -> None:
        self._credit = credit
        self._best, self._monitor = best, monitor
        self._rng = np.random.default_rng(seed)
        self._ascent = DualAscent(best)
        self._useful = [credit]  # The engines that have improved the labels or the bound.
        self._sweep_steps = best.network.sweep_steps

    def run(self) -> Solution:
        """Do a fixed amount of work or, under a time limit, as much as there is time for."""
        network = self._best.network
        if network.flat.others and network.n_nodes <= MOST_TO_TRY:
            self._on_factors()
        elif self._monitor.seconds_left == math.inf:
            self._briefly()
        else:
            self._until_the_limit()
        is_allowed = self._best.energy < np.inf
        status = self._monitor.interruption or ("finished" if is_allowed else "not_converged")
        details = {"engines": list(dict.fromkeys(self._useful))}
        return self._best.solution(status, engine=self._credit, details=details)

    def _briefly(self) -> None:
        self._ascend(1, self._affordable_iterations(500), tolerance=2.5e-5)
        self._satisfy(1)
        self._move(1)
        if self._sweep_steps <= _MOST_STEPS_FOR_COMBILP:
            self._combilp(1, _BRIEF_EFFORT)
        self._eliminate(1, _ELIMINATION_ENTRIES)
        for _ in range(min(24, int(_ANNEALING_STEPS / (250 * self._sweep_steps)))):
            self._anneal(1, sweeps=250)

    def _until_the_limit(self) -> None:
        monitor = self._monitor
        self._ascend(0.5, 2000, tolerance=7.5e-6)
        self._satisfy(0.3)
        self._move(0.5)
        self._anneal_for(Stage(monitor, 0.1), patience=10)
        if self._sweep_steps <= _MOST_STEPS_FOR_COMBILP:
            self._combilp(0.3, _BRIEF_EFFORT)
        self._eliminate(0.8, _ENTRIES_A_SECOND * min(monitor.seconds_left / 2, 3))
        self._combilp(0.7, Effort(pairs=_PAIRS_A_SECOND * monitor.seconds_left, entries=1e7))
        while not self._is_over:
            self._anneal_for(Stage(monitor, 0.5), patience=30)
            self._ascend(0.5, 200, tolerance=0)
            self._move(0.5)

    def _on_factors(self) -> None:
        """Lean on elimination: moves of one node or label do little under factors of any order."""
        monitor = self._monitor
        self._ascend(0.1, self._affordable_iterations(300), tolerance=2.5e-5)
        self._eliminate(0.5, _ELIMINATION_ENTRIES)
        self._move(0.1)
        self._search(0.08, self._best)
        self._satisfy(0.1)
        self._combilp(0.1, _BRIEF_EFFORT._replace(pairs=2 * _BRIEF_EFFORT.pairs, entries=0))
        if monitor.seconds_left == math.inf:
            return
        self._eliminate(0.9, _ENTRIES_A_SECOND * min(monitor.seconds_left, 30))
        self._combilp(0.3, Effort(pairs=_PAIRS_A_SECOND * monitor.seconds_left))
        while not self._is_over:
            self._search(1, Incumbent(self._best.network, self._restart()))
            self._search(1, self._best)

    def _affordable_iterations(self, most: int) -> int:
        """A step of TRW-S on factor tables is slower than on edges, and its labels gain less."""
        network = self._best.network
        steps = network.message_steps * (10 if network.flat.others else 1)
        return int(np.clip(_MESSAGE_STEPS / steps, 10, most))

    def _restart(self) -> NDArray[np.int32]:
        """Give labels away from the best: annealed ones, or random ones under hard constraints."""
        network = self._best.network
        if network.has_hard_constraints:
            labels = self._rng.integers(network.source.n_states).astype(np.int32)
            return network.source.graph.unpack(labels)
        # Large costs often stand for constraints, and then the nodes' own set the temperature.
        typical = min(network.scale.typical, network.typical_node_cost or np.inf)
        sweeps = int(np.clip(_ANNEALING_STEPS / self._sweep_steps, 10, 3000))
        return self._last_state(self._annealer(typical / 3, 1, sweeps), 0.5)

    def _search(self, share: float, own: Incumbent[Any]) -> None:
        """Run `LNS` on the incumbent, or on another whose better regions are then taken over."""
        best, energy = self._best, self._best.energy

        def work() -> None:
            search(own, Stage(self._monitor, share), self._rng, _PATIENCE)
            best.offer(own.labels)

        self._stage("lns", work)
        if best.energy < energy - best.tolerance:
            self._credit = "lns"

    @property
    def _is_over(self) -> bool:
        return self._best.is_optimal or self._monitor.interruption is not None

    def _stage(self, name: str, work: Callable[[], object]) -> bool:
        """Do one stage, unless it is too late or too large. Tell whether the labels improved."""
        if self._is_over:
            return False
        best = self._best
        energy, bound = best.energy, best.bound
        with suppress(TooLargeError):
            work()
        proved = best.is_optimal and best.bound > bound
        if best.energy < energy and (proved or energy == np.inf):
            self._credit = name
        if best.energy < energy or best.bound > bound:
            self._useful.append(name)
            best.report(self._monitor)
        return best.energy < energy

    def _ascend(self, share: float, iterations: int, tolerance: float) -> None:
        clock = Stage(self._monitor, share, heard=True)
        self._stage("trws", partial(self._ascent.run, clock, iterations, tolerance))

    def _eliminate(self, share: float, entries: float) -> None:
        clock = Stage(self._monitor, share)
        self._stage("exact", partial(eliminate, self._best, clock, entries))

    def _satisfy(self, share: float) -> None:
        """Mend labels that break a hard constraint, or prove that all do."""
        best = self._best
        if best.energy < np.inf or self._is_over:
            return
        found = allowed_labels(best.network.flat, best.labels, Stage(self._monitor, share))
        if found.status == "optimal":
            best.raise_bound(np.inf)
        elif best.offer(found.labels):
            best.report(self._monitor)

    def _move(self, share: float) -> None:
        """Polish the labels with the largest moves that the network allows."""
        if self._is_over:
            return
        source, labels = self._best.network.source, self._best.unpacked()
        swaps = [Swap(init=labels, max_iterations=3)] * (source.n_labels <= _MOST_LABELS_TO_SWAP)
        engines = [Expansion(init=labels), *swaps, ICM(init=labels)]
        engine = next(engine for engine in engines if engine.refusal(source) is None)
        clock = Stage(self._monitor, share)
        self._stage(engine.name, lambda: self._offer(engine.dispatch(source, clock).labels))

    def _anneal_for(self, clock: Monitor, patience: int) -> None:
        """Anneal again and again, ever more slowly, until so many runs in a row have not helped."""
        failures, longest = 0, max(10, int(_ANNEALING_STEPS / self._sweep_steps))
        while failures < patience and not (self._is_over or clock.interruption):
            share = clock.seconds_left / self._monitor.seconds_left
            helped = self._anneal(share, min(100 * (1 + failures), longest))
            failures = 0 if helped else failures + 1

    def _anneal(self, share: float, sweeps: int) -> bool:
        """Heat the labels by a random amount and cool them. Regions that come out better stay."""
        if self._is_over:
            return False
        network = self._best.network
        scale, crowding = network.scale, math.sqrt(network.n_factors / (2 * network.n_nodes))
        annealer = self._annealer(min(scale.typical, 100 * scale.small), max(crowding, 1), sweeps)

        def work() -> None:
            labels = self._last_state(annealer, share)
            if network.flat.energy(network.source.graph.pack(labels)) < self._best.energy:
                self._credit = annealer.name
            self._offer(labels)

        return self._stage(annealer.name, work)

    def _annealer(self, typical: float, heat: float, sweeps: int) -> Gibbs:
        """Give a sampler that cools from about ``heat`` typical costs to a small part of one."""
        typical = float(np.clip(typical, 1e-10, 1e10))
        hot = typical * heat * math.exp(self._rng.uniform(-1.2, 1.2))
        return Gibbs(
            init=self._best.unpacked(),
            seed=int(self._rng.integers(2**31)),
            temperature=(hot, hot / 3, typical / 20),
            burn_in=0,
            sweeps=sweeps,
        )

    def _last_state(self, annealer: Gibbs, share: float) -> NDArray[np.int32]:
        sweeper = annealer.sweeper(self._best.network.source)
        chains = annealer.start_chains(sweeper)
        for _ in annealer.kept_batches(sweeper, chains, Stage(self._monitor, share)):
            pass
        return sweeper.labels(chains[0].states[-1])

    def _combilp(self, share: float, effort: Effort) -> None:
        def work() -> None:
            from .lp.combilp import combilp

            combilp(self._ascent, Stage(self._monitor, share, heard=True), effort)

        if self._monitor.seconds_left > _SECONDS_TO_LOAD_SOLVERS:
            self._stage("ilp", work)

    def _offer(self, labels: NDArray[np.int32]) -> None:
        self._best.offer(self._best.network.source.graph.pack(labels))
