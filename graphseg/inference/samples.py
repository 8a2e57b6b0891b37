"""Samples from a network's distribution, by a Markov chain or exactly."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..core.cache import caching
from ..core.checks import check_count
from ..core.errors import InputError, UnsupportedNetworkError
from ..core.limits import check_memory
from ..core.parallel import limit_threads
from ..network.flat import FlatNetwork
from .base import BaseEngine, Engine, lifted
from .dispatch import as_engine, as_network
from .exact.variable_elimination import Exact
from .mcmc.gibbs import Gibbs
from .mcmc.sweeper import may_be_reducible
from .monitor import Monitor, Stage
from .registry import engine_options


@runtime_checkable
class DrawsSamples(Protocol):
    """An engine that can give labellings from the network's distribution."""

    def draw(
        self, flat: FlatNetwork, count: int, thin: int, monitor: Monitor
    ) -> Iterator[NDArray[np.int32]]:
        """Give ``count`` labellings or more, unless the monitor says to stop."""
        ...


def draw_samples(
    network: Any,
    n_samples: int = 1,
    engine: str | Engine = "auto",
    *,
    thin: int = 10,
    prior: bool = False,
    **options: Any,
) -> NDArray[np.int32]:
    """Draw labellings from a network's distribution.

    Parameters
    ----------
    network : MarkovNetwork, or a pgmpy model
        The distribution.
    n_samples : int, optional
        How many to draw. Several chains take turns to give them.
    engine : {"auto", "gibbs", "metropolis", "swendsen-wang", "exact"} or engine, optional
        What draws them. Exact samples are independent, and need a small tree width. ``"auto"`` is
        ``"gibbs"``, or ``"exact"`` where it can be and hard constraints might trap a chain.
    thin : int, optional
        The sweeps from one sample of a chain to its next.
    prior : bool, optional
        Leave out the node costs, and draw from the other terms. Forbidden labels stay so.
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

    References
    ----------
    .. [1] D. Koller and N. Friedman, "Probabilistic Graphical Models", MIT Press, 2009, chapter 12.
    """
    network = as_network(network)
    check_count(n_samples, "The number of samples")
    check_count(thin, "thin")
    if "sweeps" in options:
        raise InputError("n_samples and thin set the number of sweeps here: leave out sweeps.")
    check_memory(4 * n_samples * math.prod(network.graph.shape), "The samples", "Draw fewer.")
    flat, graph = network.flatten(), network.graph
    if prior:
        flat = replace(flat, costs=np.where(flat.costs == np.inf, np.inf, 0.0))
    with caching():
        sampler = _sampler(flat, engine, options)
        monitor, prepared = Monitor(sampler.time_limit, sampler.callback), sampler.prepared(flat)

        def own(labels: NDArray[np.int32]) -> NDArray[np.int32]:
            return labels if prepared.graph is graph else graph.unpack(labels[: graph.n_nodes])

        if prepared.graph is not graph:
            sampler = sampler.translated(lambda labels: lifted(flat, prepared, labels))
        samples, drawn = np.empty((n_samples, *graph.shape), np.int32), 0
        with limit_threads(sampler.threads):
            source = sampler.draw(
                prepared, n_samples, thin, Stage(monitor, heard=True, translate=own)
            )
            for drawn, labels in enumerate(islice(source, n_samples), 1):
                samples[drawn - 1] = own(labels)
    return samples[:drawn]


def _sampler(flat: FlatNetwork, engine: str | Engine, options: dict[str, Any]) -> Any:
    """Give the engine that is to draw, set to the task under which the distribution is kept."""
    options = {**options, "task": "mar"}
    if engine == "auto":
        if set(options) <= set(engine_options(Exact)) and may_be_reducible(flat):
            exact = Exact(**options)
            if exact.refusal(flat) is None:
                return exact
        engine = "gibbs"
    sampler = as_engine(engine)
    if not (isinstance(sampler, DrawsSamples) and isinstance(sampler, BaseEngine)):
        raise InputError(
            f"Engine {sampler.name!r} draws no samples. Use gibbs, metropolis, swendsen-wang or "
            "exact."
        )
    chosen: Any = as_engine(sampler, **options)
    if reason := chosen.refusal(flat):
        advice = "" if Gibbs(task="mar").refusal(flat) else " Try 'gibbs'."
        raise UnsupportedNetworkError(f"Engine {chosen.name!r} {reason}.{advice}")
    return chosen
