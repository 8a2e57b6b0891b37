"""The samples themselves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_count
from ...core.errors import InputError, UnsupportedNetworkError
from ...core.limits import check_memory
from ...core.parallel import limit_threads
from ..dispatch import as_engine, as_network
from ..monitor import Monitor
from .sampler import Sampler


def draw_samples(
    network: Any,
    n_samples: int = 1,
    engine: str | Sampler = "gibbs",
    *,
    thin: int = 10,
    prior: bool = False,
    **options: Any,
) -> NDArray[np.int32]:
    """Draw labellings from a network's distribution.

    Parameters
    ----------
    network : MarkovNetwork, or a pgmpy DiscreteMarkovNetwork
        The distribution.
    n_samples : int, optional
        How many to draw. Several chains take turns to give them.
    engine : {"gibbs", "metropolis", "swendsen-wang"} or Sampler, optional
        What draws them.
    thin : int, optional
        The sweeps from one sample of a chain to its next.
    prior : bool, optional
        Leave out the node costs, and draw from the edges alone. Forbidden labels stay so.
    **options
        The sampler's own, such as ``burn_in``, ``temperature``, ``chains`` and ``seed``.

    Returns
    -------
    samples : (n_samples, *shape) ndarray of int32
        −1 outside the mask. There are fewer if a time limit or the callback ends the run.

    Examples
    --------
    >>> from graphseg import MarkovNetwork
    >>> ising = MarkovNetwork.from_arrays(np.zeros((32, 32, 2)), strength=0.8)
    >>> draw_samples(ising, 5).shape
    (5, 32, 32)
    """
    network, sampler = as_network(network), as_engine(engine, **options)
    check_count(n_samples, "The number of samples")
    check_count(thin, "thin")
    if not isinstance(sampler, Sampler):
        raise InputError(
            f"Engine {sampler.name!r} draws no samples. Use gibbs, metropolis or swendsen-wang."
        )
    if "sweeps" in options:
        raise InputError("n_samples and thin set the number of sweeps here: leave out sweeps.")
    check_memory(4 * n_samples * math.prod(network.graph.shape), "The samples", "Draw fewer.")
    sampler = replace(sampler, sweeps=thin * math.ceil(n_samples / sampler.chains))
    monitor, flat = Monitor(sampler.time_limit, sampler.callback), network.flatten()
    if prior:
        flat = replace(flat, costs=np.where(flat.costs == np.inf, np.inf, 0.0))
    if reason := sampler.objection(flat):
        raise UnsupportedNetworkError(f"Engine {sampler.name!r} {reason}. Use 'gibbs'.")
    samples = np.empty((n_samples, *network.graph.shape), np.int32)
    drawn = swept = 0
    with limit_threads(sampler.threads):
        sweeper = sampler.sweeper(flat)
        chains = sampler.start_chains(sweeper)
        for _ in sampler.kept_batches(sweeper, chains, monitor):
            for row in range((-swept - 1) % thin, len(chains[0].states), thin):
                for chain in chains[: n_samples - drawn]:
                    _check_allowed(chain.energies[-1][row])
                    samples[drawn], drawn = sweeper.labels(chain.states[row]), drawn + 1
            swept += len(chains[0].states)
    return samples[:drawn]


def _check_allowed(energy: float) -> None:
    if energy == np.inf:
        raise InputError(
            "The sampler has found no labelling that avoids every forbidden pair. Give it one as "
            "init, such as the labels of gs.infer(network), or a longer burn_in."
        )
