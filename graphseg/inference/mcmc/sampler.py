"""What the samplers share: temperature, burn-in and chains, for marginals or for samples."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...core.checks import as_real_array, check_count
from ...core.errors import InputError
from ...core.limits import check_memory
from ...core.parallel import each
from ...core.progress import track
from ...network.factors import FactorTables
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from ..result import Status
from .chain import Chain, batch_size
from .diagnostics import (
    N_BATCHES,
    BatchMeans,
    Diagnosis,
    check_dispersed,
    difference,
    r_hat,
    standard_error,
)
from .sweeper import Sweeper

MAX_SWEEPS = 10**9

# Each batch of sweeps is this many times as long as the last, up to a limit.
_GROWTH = 8

_CHEAP_TO_CHECK = 10_000  # Nodes times labels.


@dataclass(frozen=True, kw_only=True, eq=False)
class Sampler(BaseEngine):
    """Markov chain Monte Carlo on ``P(y) ∝ exp(−E(y) / temperature)``.

    The result has the marginals, and the best labelling seen. Its ``details`` hold ``"sweeps"``
    (those kept), ``"energies"`` (after each sweep of each chain, burn-in included),
    ``"r_hat"``, which is near 1 once the chains agree, ``"standard_error"``, the largest of any
    marginal, and ``"last"``, the first chain's last labels, from which another run can go on.

    At one temperature, the status is ``"finished"`` only if R̂, the standard errors and short
    chains from dispersed starts all support the marginals. Beyond 10,000 nodes times labels, only
    ``task="mar"`` or several chains ask for these checks, and other runs are ``"not_converged"``.

    Parameters
    ----------
    sweeps : int
        The sweeps that each chain keeps. A sweep visits every node once.
    burn_in : int
        The sweeps made before those, and left out of the marginals.
    temperature : float or sequence of float
        One number; or, to anneal, several, such as ``(3, 0.05)``. They are spread evenly over the
        whole run, burn-in included, and joined geometrically.
    chains : int
        How many chains to run. Without ``init``, all but the first start from random labels.
    edge_marginals : bool
        Whether to give the marginals of the edges and of all other factors too.
    """

    tasks = ("map", "mar")

    sweeps: int = 1000
    burn_in: int = 100
    temperature: float | Sequence[float] = 1.0
    chains: int = 1
    edge_marginals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.sweeps, "sweeps", most=MAX_SWEEPS)
        check_count(self.burn_in, "burn_in", least=0, most=MAX_SWEEPS)
        check_count(self.chains, "chains", most=1000)
        knots = as_real_array(self.temperature, "The temperature")
        if knots.ndim > 1 or not knots.size or not ((knots >= 1e-12) & (knots <= 1e12)).all():
            raise InputError(
                "The temperature must be a positive number, from 1e-12 to 1e12, or a list of them "
                f"to anneal along, not {self.temperature!r:.60}."
            )

    @abstractmethod
    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        """Prepare this sampler's sweeps on a network."""

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        graph, n_labels = flat.graph, flat.n_labels
        entries = sum(len(g.scopes) * math.prod(g.sizes) for g in flat.groups_of(FactorTables))
        entries += graph.n_edges * n_labels**2
        n_counts = graph.n_nodes * n_labels + self.edge_marginals * entries
        check_memory(24 * self.chains * n_counts, "Sampling", "Use fewer chains, or a crop.")
        sweeper = self.sweeper(flat)
        chains = self.start_chains(sweeper)
        # The checks can take longer than the run, and so a large one must ask for them.
        is_wanted = self.chains > 1 or graph.n_nodes * n_labels <= _CHEAP_TO_CHECK
        needs_diagnostics = self.task == "mar" or (is_wanted and not self._anneals)
        length = max(1, self.sweeps // N_BATCHES) if needs_diagnostics else MAX_SWEEPS
        counts = [BatchMeans(sweeper, self.edge_marginals, length) for _ in chains]
        for _ in self.kept_batches(sweeper, chains, monitor):
            each(lambda pair: pair[0].add(pair[1].states), zip(counts, chains, strict=True))
        kept = counts[0].total
        if not kept:
            for count, chain in zip(counts, chains, strict=True):
                count.add(chain.states[-1:])
        frequencies = [count.marginals() for count in counts]
        marginals = np.mean(frequencies, axis=0) if self.chains > 1 else frequencies[0]
        groups = zip(*(count.factors for count in counts), strict=True)
        tables = [np.sum(group, axis=0) / (counts[0].total * self.chains) for group in groups]
        energies = np.array([np.concatenate([[], *chain.energies]) for chain in chains])
        found = Diagnosis(
            r_hat(energies[:, energies.shape[1] - kept :], frequencies),
            standard_error(counts),
            max(difference(own, marginals) for own in frequencies) if self.chains > 1 else 0.0,
        )
        status: Status = "finished" if self._anneals and found.r_hat != np.inf else "not_converged"
        if kept < self.sweeps:
            status = monitor.interruption or "time_limit"
        elif needs_diagnostics:
            found, status = self._diagnose(found, sweeper, marginals, monitor)
        best = min(chains, key=lambda chain: chain.best_energy)
        details = {
            "sweeps": kept,
            "energies": energies,
            "last": sweeper.labels(chains[0].states[-1]),
        }
        return Solution(
            sweeper.labels(best.best_state),
            status,
            marginals=graph.unpack(marginals, 0),
            edge_marginals=tables[0] if tables else None,
            factor_marginals=tables[1:],
            details={**details, "r_hat": found.r_hat, "standard_error": found.standard_error},
        )

    def _diagnose(
        self, found: Diagnosis, sweeper: Sweeper, marginals: NDArray[np.float64], monitor: Monitor
    ) -> tuple[Diagnosis, Status]:
        """Call a run finished only if every check supports its marginals."""
        if self._anneals or not found.has_mixed:
            return found, "not_converged"
        beta, most = self._betas(range(1))[0], self.burn_in + self.sweeps // 2
        found = check_dispersed(found, sweeper, marginals, beta, most, self.seed, monitor)
        return found, "finished" if found.has_mixed else monitor.interruption or "not_converged"

    def draw(
        self, flat: FlatNetwork, count: int, thin: int, monitor: Monitor
    ) -> Iterator[NDArray[np.int32]]:
        """Give at least ``count`` samples, one from each chain after every ``thin`` sweeps."""
        sampler, swept = replace(self, sweeps=thin * math.ceil(count / self.chains)), 0
        sweeper = sampler.sweeper(flat)
        chains = sampler.start_chains(sweeper)
        for _ in sampler.kept_batches(sweeper, chains, monitor):
            for row in range((-swept - 1) % thin, len(chains[0].states), thin):
                for chain in chains:
                    if chain.energies[-1][row] == np.inf:
                        raise InputError(
                            "The sampler has found no labelling that avoids every forbidden state. "
                            "Give it one as init, such as the labels of gs.infer(network), or a "
                            "longer burn_in."
                        )
                    yield sweeper.labels(chain.states[row])
            swept += len(chains[0].states)

    def start_chains(self, sweeper: Sweeper) -> list[Chain]:
        """Give the chains, at their first labels."""
        flat, first = sweeper.flat, self.start(sweeper.flat)
        chains: list[Chain] = []
        for number in range(self.chains):
            rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(number,)))
            labels = first
            if chains and self.init is None:
                labels = np.where(first < 0, first, rng.integers(flat.n_labels, size=first.shape))
            chains.append(Chain(sweeper, labels, rng))
        return chains

    def kept_batches(
        self, sweeper: Sweeper, chains: list[Chain], monitor: Monitor
    ) -> Iterator[None]:
        """Run the chains, and pause whenever their ``states`` hold a batch of sweeps to keep."""
        most = batch_size(sweeper)
        if self.callback:
            most = sweeper.recount_every = 1
        about = (self.burn_in + self.sweeps) // most + 3
        for sweeps in track(self._batches(most, monitor), "Sampling", about):
            each(partial(Chain.advance, betas=self._betas(sweeps)), chains)
            lowest = min(chains, key=lambda chain: chain.energies[-1].min())
            row = lowest.energies[-1].argmin()
            monitor.report(lowest.energies[-1][row], partial(sweeper.labels, lowest.states[row]))
            if sweeps.start >= self.burn_in:
                yield

    def _batches(self, most: int, monitor: Monitor) -> Iterator[range]:
        """Give runs of sweeps that grow in length up to ``most``; one ends with the burn-in."""
        done, size, total = 0, 1, self.burn_in + self.sweeps
        while done < total and not monitor.interruption:
            if monitor.seconds > monitor.seconds_left:
                done = max(done, self.burn_in)  # Burn-in may take half of the time, and no more.
            sweeps = range(done, min(done + size, self.burn_in if done < self.burn_in else total))
            yield sweeps
            done, size = sweeps.stop, min(_GROWTH * size, most)

    def _betas(self, sweeps: range) -> NDArray[np.float64]:
        if isinstance(self.temperature, float | int):
            return np.full(len(sweeps), 1 / self.temperature)
        knots = np.log(np.ravel(self.temperature).astype(np.float64))
        times = np.linspace(0, self.burn_in + self.sweeps - 1, len(knots))
        return np.exp(-np.interp(np.arange(sweeps.start, sweeps.stop), times, knots))

    @property
    def _anneals(self) -> bool:
        return bool(np.ptp(self.temperature))
