"""The promises that every engine makes, checked against brute force."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.checks import check_choice
from ..core.errors import UnsupportedNetworkError
from ..inference.base import BaseEngine, Engine
from ..inference.dispatch import as_engine, infer
from ..inference.registry import engine_options
from ..inference.result import Result
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from ..network.network import MarkovNetwork
from .brute_force import Truth, brute_force
from .networks import small_factor_graphs, small_networks, small_partitions

_GUARANTEES = ("local", "forests", "exact", "variational")

# What a sampler's estimate may be off by, on nodes that are independent.
_SAMPLING_ERROR = 0.1
# A mean over fewer networks than this could fail an honest approximation by chance.
_FEWEST_TO_AVERAGE = 10


def check_engine(
    engine: str | Engine,
    networks: Mapping[str, MarkovNetwork] | None = None,
    *,
    guarantees: Collection[str] = (),
) -> None:
    """Raise an `AssertionError` that names the network, if an engine breaks the contract.

    An engine refuses what it does not support. Otherwise it gives valid labels with their true
    energy, a true lower bound if any, marginals that are probabilities, and the same again when
    asked twice. Whatever it calls ``"optimal"`` or ``persistent`` agrees with brute force.

    An approximate engine must still be right where the nodes are independent, and give a ``ln Z``
    that is possible. Over ten networks or more, it must beat chance: on average its labels are in
    the best quarter of all labellings, and its marginals err a quarter less than uniform ones.

    Parameters
    ----------
    engine : str or Engine
        An engine's name, or an engine object. A `BaseEngine` is tried on each of its ``tasks``,
        unless it is set to another than its first.
    networks : mapping of str to MarkovNetwork, optional
        What to try it on; by default small pairwise networks, and for a `BaseEngine` factor graphs
        and partitions too.
    guarantees : collection of str, optional
        More to hold it to, besides the ``guarantees`` that a `BaseEngine` declares.

    Examples
    --------
    >>> check_engine("icm", guarantees=["local"])
    """
    chosen, promised = as_engine(engine), set(guarantees)
    variants: list[tuple[Engine, str | None]] = [(chosen, None)]
    if isinstance(chosen, BaseEngine):
        tasks = chosen.tasks if chosen.task == chosen.tasks[0] else (chosen.task,)
        variants = [(replace(chosen, task=task), task) for task in tasks]
        promised.update(chosen.guarantees)
    for guarantee in promised:
        check_choice(guarantee, "guarantee", _GUARANTEES)
    if networks is None:
        networks = small_networks()
        if isinstance(chosen, BaseEngine):  # Only it declares which kinds of network it takes.
            networks |= small_factor_graphs() | small_partitions()
    for variant, task in variants:
        trials, who = [], f"Engine {chosen.name!r}" + f", under task {task!r}" * bool(task)
        for name, network in networks.items():
            with _noted(f"{who}, on the network {name!r}."):
                if variant.supports(network):
                    trials.append(_tried(variant, network, task, promised))
                else:
                    _check_refusal(variant, network)
        with _noted(f"{who}, over {len(trials)} networks."):
            _check_averages(trials)


@dataclass(frozen=True)
class _Trial:
    """One run, beside the true answers. Unless ``is_map``, the labels need not be good."""

    flat: FlatNetwork
    result: Result
    truth: Truth
    is_map: bool

    def share_of_better_labellings(self) -> float:
        energies, own = self.truth.energies, self.result.energy
        return float(np.mean((energies < own) & ~_close(energies, own)))

    def marginal_errors(self) -> tuple[float, float]:
        """Give the mean error of the marginals, and of uniform ones on the allowed labels."""
        pack = self.flat.graph.pack
        allowed, true = pack(self.flat.costs) < np.inf, pack(self.truth.marginals)
        guesses = pack(np.asarray(self.result.marginals)), allowed / allowed.sum(1, keepdims=True)
        own, uniform = (np.abs(guess - true).sum() / max(len(true), 1) for guess in guesses)
        return own, uniform


@contextmanager
def _noted(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def _require(kept: object, broken: str) -> None:
    if not kept:
        raise AssertionError(broken)


def _close(a: Any, b: float, tolerance: float = 1e-10) -> Any:
    return np.isclose(a, b, rtol=tolerance, atol=1e-14)


def _check_refusal(engine: Engine, network: MarkovNetwork) -> None:
    try:
        infer(network, engine)
    except UnsupportedNetworkError as error:
        _require(engine.name in str(error), "The refusal does not name the engine.")
    else:
        raise AssertionError("It ran on a network that it says it does not support.")


def _tried(engine: Engine, network: MarkovNetwork, task: str | None, promised: set[str]) -> _Trial:
    result, flat = infer(network, engine), network.flatten()
    is_map = task == "map" if task else result.marginals is None
    trial = _Trial(flat, result, brute_force(network), is_map)
    _check_labels(trial, network)
    _check_bounds(trial)
    _check_probabilities(trial)

    n_cycles, n_links = _count_cycles(flat)
    optimal = result.status == "optimal"
    exact = optimal or "exact" in promised or ("forests" in promised and not n_cycles)
    if is_map and (exact or not n_links):
        claim = "calls optimal" if optimal else "should be exact here, and gives"
        best = _close(result.energy, trial.truth.energy, 1e-6)
        _require(best, f"It {claim} {result.energy}, but the minimum is {trial.truth.energy}.")
    if is_map and "local" in promised and result.status == "converged":
        _check_local_minimum(trial)
    # An engine that has no task for marginals may give those of a relaxation.
    if not isinstance(engine, BaseEngine) or "mar" in engine.tasks:
        _check_sums(trial, 1e-6 if exact else math.inf if n_links else _SAMPLING_ERROR)
    if "variational" in promised and result.log_partition is not None:
        holds = result.log_partition <= trial.truth.log_partition + 1e-6
        _require(holds, f"Its ln Z, {result.log_partition}, is no lower bound.")

    one_thread = {"threads": 1} if "threads" in engine_options(engine) else {}
    again = infer(network, engine, **one_thread)
    _require(np.array_equal(again.labels, result.labels), "A second run gives other labels.")
    return trial


def _count_cycles(flat: FlatNetwork) -> tuple[int, int]:
    """Count the cycles of the factor graph, and its links. Any other group is one of each."""
    tables = flat.groups_of(FactorTables)
    scopes = [scope for each in (flat.graph.edges, *(t.scopes for t in tables)) for scope in each]
    component = np.arange(flat.graph.n_nodes)
    n_cycles = n_links = len(flat.others) - len(tables)
    for scope in scopes:
        n_cycles += len(scope) - len(set(component[scope]))
        n_links += len(scope)
        component[np.isin(component, component[scope])] = component[scope[0]]
    return n_cycles, n_links


def _check_labels(trial: _Trial, network: MarkovNetwork) -> None:
    labels, mask, reported = trial.result.labels, network.graph.mask, trial.result.energy
    _require(labels.shape == network.graph.shape, f"The labels have shape {labels.shape}.")
    _require(mask is None or (labels[~mask] == -1).all(), "Labels outside the mask are not -1.")
    energy = network.energy(labels)
    _require(_close(reported, energy), f"It reports {reported} for an energy of {energy}.")
    if (persistent := trial.result.persistent) is not None:
        least = brute_force(network.condition(np.where(persistent, labels, -1))).energy
        proved = _close(least, trial.truth.energy, 1e-6)
        _require(proved, "No best labelling has its persistent labels.")


def _check_bounds(trial: _Trial) -> None:
    least = trial.truth.energy
    for bound in (trial.result.lower_bound, *(step.lower_bound for step in trial.result.trace)):
        holds = bound is None or bound <= least or _close(bound, least)
        _require(holds, f"The lower bound {bound} exceeds the minimum, {least}.")


def _check_local_minimum(trial: _Trial) -> None:
    flat, labels, energy = trial.flat, trial.result.labels.astype(np.int32), trial.result.energy
    for place in map(tuple, np.argwhere(labels >= 0).tolist()):
        for label in range(flat.n_labels or labels.max() + 2):
            changed = labels.copy()
            changed[place] = label
            other = flat.energy(changed)
            better = other < energy and not _close(other, energy, 1e-6)
            _require(not better, f"It has converged, but label {label} at {place} is better.")


def _check_probabilities(trial: _Trial) -> None:
    if (marginals := trial.result.marginals) is None:
        return
    true, pack = trial.truth.marginals, trial.flat.graph.pack
    _require(marginals.shape == true.shape, "The marginals have the wrong shape.")
    sums = np.allclose(marginals.sum(axis=-1), true.sum(axis=-1))
    _require(sums and (marginals >= 0).all(), "The marginals are not probabilities.")
    forbidden = pack(marginals)[pack(trial.flat.costs) == np.inf]
    _require(np.allclose(forbidden, 0), "A forbidden label has a probability.")


def _check_sums(trial: _Trial, tolerance: float) -> None:
    """Compare the marginals and ``ln Z`` with the truth."""
    flat, result, truth = trial.flat, trial.result, trial.truth
    pairs = {
        "marginals": (result.marginals, truth.marginals),
        "edge marginals": (result.edge_marginals, truth.edge_marginals),
    }
    for name, found in (result.factor_marginals or {}).items():
        pairs[f"marginals of {name!r}"] = found, truth.factor_marginals[name]
    for what, (own, true) in pairs.items():
        if own is not None:
            _require(own.shape == true.shape, f"The {what} have the wrong shape.")
            error = np.abs(own - true).max(initial=0)
            _require(error <= tolerance, f"The {what} are inexact, by {error:.3g}.")
    if (estimate := result.log_partition) is not None:
        # An estimate may miss the entropy, count it anew for each cycle, or be of a worse mode.
        entropy = (flat.graph.n_nodes + _count_cycles(flat)[0]) * math.log(flat.n_labels)
        low, high = -max(result.energy, truth.energies[-1]) - entropy, entropy - truth.energy
        near = abs(estimate - truth.log_partition) <= tolerance * (1 + abs(truth.log_partition))
        possible = low - 1e-6 <= estimate <= high + 1e-6
        _require(near and possible, f"ln Z is {truth.log_partition}, not {estimate}.")


def _check_averages(trials: list[_Trial]) -> None:
    shares = [trial.share_of_better_labellings() for trial in trials if trial.is_map]
    if len(shares) >= _FEWEST_TO_AVERAGE:
        share = np.mean(shares)
        _require(share <= 0.25, f"On average, {share:.0%} of all labellings are better than its.")
    summed = [trial for trial in trials if not trial.is_map and trial.result.marginals is not None]
    if len(summed) >= _FEWEST_TO_AVERAGE:
        own, uniform = np.mean([trial.marginal_errors() for trial in summed], axis=0)
        _require(own <= 0.75 * uniform, "Its marginals are hardly better than uniform ones.")
