"""The promises that every engine makes, checked against brute force."""

from collections.abc import Mapping

import numpy as np

from ..core.errors import UnsupportedNetworkError
from ..inference.base import Engine
from ..inference.dispatch import as_engine, engine_options, infer
from ..inference.result import Result
from ..network.network import MarkovNetwork
from .brute_force import Truth, brute_force
from .networks import small_networks


def check_engine(engine: str | Engine, networks: Mapping[str, MarkovNetwork] | None = None) -> None:
    """Raise an `AssertionError` that names the network, if an engine breaks the contract.

    An engine refuses what it does not support. Otherwise it gives valid labels with their true
    energy, a true lower bound if any, marginals that are probabilities, and the same again when
    asked twice. Whatever it calls ``"optimal"`` equals brute force.

    Parameters
    ----------
    engine : str or Engine
        An engine's name, or an engine object.
    networks : mapping of str to MarkovNetwork, optional
        What to try it on; `small_networks` by default.
    """
    chosen = as_engine(engine)
    for name, network in (small_networks() if networks is None else networks).items():
        try:
            if chosen.supports(network):
                _check_answer(chosen, network)
            else:
                _check_refusal(chosen, network)
        except Exception as error:
            error.add_note(f"Engine {chosen.name!r}, on the network {name!r}.")
            raise


def _require(kept: object, broken: str) -> None:
    if not kept:
        raise AssertionError(broken)


def _check_refusal(engine: Engine, network: MarkovNetwork) -> None:
    try:
        infer(network, engine)
    except UnsupportedNetworkError as error:
        _require(engine.name in str(error), "The refusal does not name the engine.")
    else:
        raise AssertionError("It ran on a network that it says it does not support.")


def _check_answer(engine: Engine, network: MarkovNetwork) -> None:
    truth, result = brute_force(network), infer(network, engine)
    labels, mask = result.labels, network.graph.mask
    _require(labels.shape == network.graph.shape, f"The labels have shape {labels.shape}.")
    _require(mask is None or (labels[~mask] == -1).all(), "Labels outside the mask are not -1.")
    energy = network.energy(labels)
    _require(
        _close(result.energy, energy), f"It reports {result.energy} for an energy of {energy}."
    )

    for bound in (result.lower_bound, *(step.lower_bound for step in result.trace)):
        holds = bound is None or bound <= truth.energy or _close(bound, truth.energy)
        _require(holds, f"The lower bound {bound} exceeds the minimum, {truth.energy}.")
    if result.status == "optimal" and getattr(engine, "task", "map") == "map":
        best = _close(energy, truth.energy, 1e-6)
        _require(best, f"It calls {energy} optimal, but the minimum is {truth.energy}.")
    exact = result.status == "optimal" and "mar" in getattr(engine, "tasks", ("mar",))
    _check_marginals(result, truth, network, exact)

    one_thread = {"threads": 1} if "threads" in engine_options(engine) else {}
    again = infer(network, engine, **one_thread)
    _require(np.array_equal(again.labels, labels), "A second run gives other labels.")


def _check_marginals(result: Result, truth: Truth, network: MarkovNetwork, exact: bool) -> None:
    if (marginals := result.marginals) is not None:
        _require(marginals.shape == truth.marginals.shape, "The marginals have the wrong shape.")
        sums = np.allclose(marginals.sum(axis=-1), truth.marginals.sum(axis=-1))
        _require(sums and (marginals >= 0).all(), "The marginals are not probabilities.")
        forbidden = network.flatten().costs == np.inf
        _require(np.allclose(marginals[forbidden], 0), "A forbidden label has a probability.")
        _require(not exact or np.allclose(marginals, truth.marginals), "The marginals are inexact.")
    if (log_partition := result.log_partition) is not None:
        right = not exact or np.isclose(log_partition, truth.log_partition)
        _require(right, f"ln Z is {truth.log_partition}, not {log_partition}.")


def _close(a: float, b: float, tolerance: float = 1e-10) -> bool:
    return bool(np.isclose(a, b, rtol=tolerance, atol=1e-14))
