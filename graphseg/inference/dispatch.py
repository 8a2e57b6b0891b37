"""Run any engine on any network."""

from dataclasses import replace
from time import perf_counter
from typing import Any, cast

import numpy as np

from ..core.errors import InputError, UnsupportedNetworkError
from ..network.exchange.pgmpy import is_pgmpy_model
from ..network.network import MarkovNetwork
from .base import BaseEngine, Engine
from .registry import checked_options, engine_class, engine_options, named_engine
from .result import Result, Step


def infer(network: Any, engine: str | Engine = "auto", **options: Any) -> Result:
    """Find a network's best labelling, or its marginals.

    Parameters
    ----------
    network : MarkovNetwork, or a discrete pgmpy model
        What to solve.
    engine : str or Engine, optional
        An engine's name, or an engine object.
    **options
        ``task``, ``seed``, ``init``, ``time_limit``, ``threads`` and ``callback`` (see
        `BaseEngine`), and the engine's own options.

    Returns
    -------
    Result
        The ``labels``, their ``energy`` and a ``status``; and, as the engine and the task allow, a
        ``lower_bound``, ``marginals`` and ``log_partition``.

    Examples
    --------
    >>> net = MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> infer(net, "icm").labels.tolist()
    [0, 0, 0]
    """
    network = as_network(network)
    chosen = as_engine(engine, **options)
    return chosen.run(network) if isinstance(chosen, BaseEngine) else _run_own(chosen, network)


def infer_with_hints(network: MarkovNetwork, engine: str | Engine, **hints: Any) -> Result:
    """Do as `infer`, but leave out each option that is None, or that the engine does not have."""
    known = engine_options(engine_class(engine) if isinstance(engine, str) else engine)
    options = {name: hint for name, hint in hints.items() if hint is not None and name in known}
    return infer(network, engine, **options)


def _run_own(engine: Engine, network: MarkovNetwork) -> Result:
    """Run a user's engine, and fill in the bookkeeping that its result leaves out."""
    if not engine.supports(network):
        raise UnsupportedNetworkError(
            f"Engine {engine.name!r} does not support this network. Try engine='auto'."
        )
    start = perf_counter()
    result = engine.run(network)
    if not isinstance(result, Result):
        raise InputError(f"Engine {engine.name!r} must return gs.Result(labels, energy).")
    seconds = result.seconds or perf_counter() - start
    return replace(
        result,
        labels=np.asarray(result.labels),
        engine=result.engine or engine.name,
        seconds=seconds,
        trace=result.trace or (Step(seconds, result.energy, result.lower_bound),),
        names=network.graph.names,
        state_names=network.state_names,
        spacing=network.graph.spacing,
    )


def as_network(network: Any) -> MarkovNetwork:
    """Give a network as it is, or the one that a pgmpy model stands for."""
    if isinstance(network, MarkovNetwork):
        return network
    if is_pgmpy_model(network):
        return MarkovNetwork.from_pgmpy(network)
    raise InputError(
        f"Inference needs a MarkovNetwork or a discrete pgmpy model, not "
        f"{type(network).__name__}. From arrays, make one with gs.MarkovNetwork.from_arrays."
    )


def as_engine(engine: str | Engine, **options: Any) -> Engine:
    """Give the engine of a name, or a copy of an engine object, with these options set."""
    if isinstance(engine, str):
        return named_engine(engine, **options)
    if isinstance(engine, type) or not all(hasattr(engine, a) for a in ("name", "supports", "run")):
        raise InputError(
            f"An engine is a name, or an object with name, supports and run; not {engine!r}."
        )
    return replace(cast(Any, engine), **checked_options(options, engine)) if options else engine
