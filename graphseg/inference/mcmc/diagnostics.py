"""Tell whether chains support their marginals: R̂, batch means, and dispersed starts.

R̂ is pooled over the nodes, and so sees slow drifts of the whole network. The other two checks go
by the worst node, so that a few stuck nodes cannot hide among many that mix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import each
from ..monitor import Monitor
from .chain import Chain, Counts, batch_size
from .sweeper import BATCH_WORK, Sweeper

MAX_R_HAT = 1.1
MAX_STANDARD_ERROR = 0.06
# Chains in different modes differ by more than this in some marginal, and noise does not.
MAX_DIFFERENCE = 0.4

N_BATCHES = 20
_FIRST_TRIAL = 32


class Diagnosis(NamedTuple):
    """What the checks found.

    Attributes
    ----------
    r_hat : float or None
        Gelman and Rubin's R̂; ``None`` if there were too few sweeps to tell.
    standard_error : float or None
        The largest Monte Carlo standard error of any marginal, likewise.
    difference : float
        The most by which one chain's marginals differ from those of all.
    """

    r_hat: float | None
    standard_error: float | None = None
    difference: float = 0.0

    @property
    def has_mixed(self) -> bool:
        """Whether every check could be made, and passed."""
        if self.r_hat is None or self.standard_error is None:
            return False
        precise = self.standard_error <= MAX_STANDARD_ERROR
        return precise and self.r_hat <= MAX_R_HAT and self.difference <= MAX_DIFFERENCE


class BatchMeans(Counts):
    """Counts that also keep the spread of the frequencies between batches of ``length`` sweeps."""

    def __init__(self, sweeper: Sweeper, with_factors: bool, length: int) -> None:
        super().__init__(sweeper, with_factors)
        self._length = length
        self.sums: Any = 0.0
        self.squares: Any = 0.0

    @property
    def n_batches(self) -> int:
        """The number of complete batches."""
        return self.total // self._length

    def add(self, states: NDArray[Any]) -> None:
        ends = range(self._length - self.total % self._length, len(states), self._length)
        for part in np.split(states, ends):
            super().add(part)
            if self.total % self._length == 0:
                before, self.sums = self.sums, self.marginals() * self.n_batches
                self.squares += np.square(self.sums - before)


def standard_error(chains: Sequence[BatchMeans]) -> float | None:
    """Give the largest standard error of any marginal, by the method of batch means."""
    if chains[0].n_batches < N_BATCHES:
        return None
    count = sum(chain.n_batches for chain in chains)
    mean = sum(chain.sums for chain in chains) / count
    variance = sum(chain.squares for chain in chains) / count - mean**2
    return float(np.sqrt(np.max(variance, initial=0) / (count - 1)))


def difference(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Give the largest difference between two sets of marginals."""
    return float(np.abs(first - second).max(initial=0))


def r_hat(energies: NDArray[np.float64], marginals: Sequence[NDArray[np.float64]]) -> float | None:
    """Give Gelman and Rubin's R̂ for ``(n_chains, n_sweeps)`` energies and each chain's marginals.

    It is the larger of two: that of the energy, with each chain split in halves; and that of the
    labels, pooled over the nodes, which tells apart modes of equal energy.
    """
    half = energies.shape[1] // 2
    if not np.isfinite(energies).all():
        return np.inf
    if half < 2:
        return None
    halves = np.concatenate([energies[:, :half], energies[:, -half:]])
    rounding = (1e-9 * np.abs(halves).max()) ** 2 + 1e-12
    ratio = halves.mean(axis=1).var(ddof=1) / (halves.var(axis=1).mean() + rounding)
    return max(float(np.sqrt(1 + ratio)), _of_labels(marginals) if len(marginals) > 1 else 1)


def _of_labels(marginals: Sequence[NDArray[np.float64]]) -> float:
    mean = sum(marginals) / len(marginals)
    between = sum(_square(frequencies - mean) for frequencies in marginals) / (len(marginals) - 1)
    within = sum(len(frequencies) - _square(frequencies) for frequencies in marginals) / len(
        marginals
    )
    return float(np.sqrt(1 + between / (max(within, 0) + 1e-9)))


def _square(values: NDArray[np.float64]) -> float:
    return float(np.einsum("ik,ik->", values, values))


def check_dispersed(
    found: Diagnosis,
    sweeper: Sweeper,
    marginals: NDArray[np.float64],
    beta: float,
    most: int,
    seed: int,
    clock: Monitor,
) -> Diagnosis:
    """Add a check against chains that start far away: chains in one mode cannot see another.

    Each runs in trials of doubling length, until one agrees or ``most`` sweeps are made. ``most``
    must be well below the length of the run: a mode that lasts that long would carry weight.
    """
    rng = np.random.default_rng([seed, 1])
    starts = _dispersed_labels(sweeper, marginals, rng)
    # A chain can leave its mode early by luck, so each start is repeated where that is cheap.
    starts *= 2 if most * sweeper.work <= BATCH_WORK else 1

    def run(job: tuple[NDArray[Any], np.random.Generator]) -> Diagnosis:
        chain = Chain(sweeper, sweeper.flat.graph.unpack(job[0]), job[1])
        left, length = most, _FIRST_TRIAL
        while True:
            trial = _trial(chain, sweeper, beta, length, clock)
            figure = _of_labels([marginals, trial]) if chain.energy < np.inf else np.inf
            own = Diagnosis(figure, found.standard_error, difference(marginals, trial))
            left, length = left - length, 2 * length
            if own.has_mixed or left < length or clock.interruption:
                return own

    checks = [found, *each(run, zip(starts, rng.spawn(len(starts)), strict=True))]
    figure = max(check.r_hat or 1.0 for check in checks)
    return Diagnosis(figure, found.standard_error, max(check.difference for check in checks))


def _dispersed_labels(
    sweeper: Sweeper, marginals: NDArray[np.float64], rng: np.random.Generator
) -> list[NDArray[Any]]:
    """Give each node's rarest label; the rarest and the commonest everywhere; and random ones."""
    allowed = sweeper.flat.graph.pack(sweeper.flat.costs) < np.inf
    usage, n_labels = np.einsum("ik->k", marginals), marginals.shape[1]
    return [
        np.where(allowed, marginals, np.inf).argmin(axis=1),
        np.full(len(marginals), usage.argmin()),
        np.full(len(marginals), usage.argmax()),
        rng.integers(n_labels, size=len(marginals)),
    ]


def _trial(
    chain: Chain, sweeper: Sweeper, beta: float, sweeps: int, clock: Monitor
) -> NDArray[np.float64]:
    """Give the marginals of a chain's next sweeps."""
    counts = Counts(sweeper, with_factors=False)
    while counts.total < sweeps and not (counts.total and clock.interruption):
        chain.advance(np.full(min(batch_size(sweeper), sweeps - counts.total), beta))
        counts.add(chain.states)
    return counts.marginals()
