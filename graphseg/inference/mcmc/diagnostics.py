"""Tell whether chains have forgotten where they began."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import each
from ..monitor import Monitor
from .chain import Chain, Counts, batch_size
from .sweeper import BATCH_WORK, Sweeper

# Chains disagree if their R̂ is above this.
MIXED = 1.1

_FIRST_TRIAL = 16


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


def r_hat_of_dispersed(
    sweeper: Sweeper,
    marginals: NDArray[np.float64],
    beta: float,
    most: int,
    seed: int,
    clock: Monitor,
) -> float:
    """Check one chain's marginals: alone, it cannot tell that it is stuck in one mode.

    Dispersed chains start at its rarest label everywhere, at its commonest, and at random. Each
    runs until it agrees, or for ``most`` sweeps. Give the highest R̂ of the chain with one of them.
    """
    n_nodes, n_labels = marginals.shape
    rngs, usage = np.random.default_rng([seed, 1]).spawn(3), np.einsum("ik->k", marginals)
    starts = usage.argmin(), usage.argmax(), rngs[2].integers(n_labels, size=n_nodes)
    # A short trial can agree by chance, so the first is as long as is cheap.
    first = max(_FIRST_TRIAL, min(most // 3, BATCH_WORK // max(sweeper.work, 1)))

    def dispersed(number: int) -> float:
        start = sweeper.flat.graph.unpack(np.full(n_nodes, starts[number], np.int32))
        chain, left, length, figure = Chain(sweeper, start, rngs[number]), most, first, np.inf
        while figure > MIXED and left > 0 and not clock.interruption:
            length = length if left >= 3 * length else max(left, _FIRST_TRIAL)
            figure = _of_labels([marginals, _trial(chain, sweeper, beta, length, clock)])
            left, length = left - length, 2 * length
        return figure if chain.energy < np.inf else 1.0  # Else it never found an allowed state.

    return max(each(dispersed, range(len(starts))))


def _trial(
    chain: Chain, sweeper: Sweeper, beta: float, sweeps: int, clock: Monitor
) -> NDArray[np.float64]:
    """Give the marginals of a chain's next sweeps."""
    counts = Counts(sweeper, None)
    while counts.total < sweeps and not (counts.total and clock.interruption):
        chain.advance(np.full(min(batch_size(sweeper), sweeps - counts.total), beta))
        counts.add(chain.states)
    return counts.marginals()
