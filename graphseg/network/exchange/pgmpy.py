"""To and from pgmpy's ``DiscreteMarkovNetwork``."""

import sys
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ..network import MarkovNetwork
from .factors import MAX_EXPONENT, Factor, FactorList, joined, not_pairwise, parted

States = dict[Hashable, tuple[Hashable, ...]]


def is_pgmpy_model(model: object) -> bool:
    """Tell whether this is a ``DiscreteMarkovNetwork``, without the slow import of pgmpy."""
    models = sys.modules.get("pgmpy.models")
    return models is not None and isinstance(model, models.DiscreteMarkovNetwork)


def to_pgmpy(network: MarkovNetwork) -> Any:
    """Give a ``DiscreteMarkovNetwork`` whose factors multiply to ``exp(−energy)``."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.factors.discrete import DiscreteFactor
        from pgmpy.models import DiscreteMarkovNetwork

    listed = FactorList.of(network)
    names = network.graph.names or list(map(_as_word, listed.names or ()))
    model = DiscreteMarkovNetwork()
    model.add_nodes_from(names)
    factors = list(listed.for_products())
    entries, _ = joined([costs for _, costs in factors])
    all_fit = _fits_a_float(entries)
    for scope, costs in factors:
        states = {names[node]: list(listed.states[node]) for node in scope}
        fits = all_fit or _fits_a_float(costs)
        values = np.exp(-costs) if fits else _scaled_values(costs)
        factor = DiscreteFactor(list(states), costs.shape, values, states)
        if not fits:
            factor.graphseg_costs = costs
        model.factors.append(factor)  # add_factors takes quadratic time.
    model.add_edges_from((names[ends[0]], names[ends[1]]) for ends, _ in factors if len(ends) == 2)
    return model


def from_pgmpy(model: Any) -> MarkovNetwork:
    """Make a network whose nodes are ``model.nodes``, in that order, with their names."""
    if not is_pgmpy_model(model):
        hint = " Convert it with its to_markov_model()." * hasattr(model, "to_markov_model")
        raise InputError(f"Give a pgmpy DiscreteMarkovNetwork, not {type(model).__name__}.{hint}")
    numbers = {name: number for number, name in enumerate(model.nodes)}
    own_states = list(map(_listed_states, model.factors))
    states = _states_of(model, own_states)
    factors = [
        Factor(tuple(numbers[name] for name in own), _in_order(costs, own, states))
        for costs, own in zip(_costs_of(model.factors), own_states, strict=True)
    ]
    return FactorList(list(numbers), [states[name] for name in numbers], factors).network()


def _as_word(place: Any) -> str:
    """Name a node for its number or coordinates. Parts of pgmpy fail on tuples, and on 0."""
    return "x" + "_".join(map(str, place if isinstance(place, tuple) else [place]))


def _fits_a_float(costs: NDArray[np.float64]) -> bool:
    return bool(((np.abs(costs) <= MAX_EXPONENT) | (costs == np.inf)).all())


def _scaled_values(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give ``exp(−costs)`` at a maximum of 1, for costs that would leave a float's range."""
    return np.exp(costs.min() - costs)


def _states_of(model: Any, own_states: list[States]) -> States:
    """Give each variable's states, in the order of the first factor that names them."""
    states: States = {}
    for own in own_states:
        for name, listed in own.items():
            known = states.setdefault(name, listed)
            if known != listed and _unnamed(known) and len(known) == len(listed):
                states[name] = listed
    for name in states:
        if name not in model:
            raise InputError(f"A factor is over {name!r}, which is not a node of the model.")
    for name in model.nodes:
        if name not in states:
            raise InputError(
                f"Variable {name!r} is in no factor, so its number of states is unknown. Give it "
                "a factor of ones."
            )
    return states


def _listed_states(factor: Any) -> States:
    if len(factor.variables) > 2:
        raise InputError(not_pairwise("A factor of this model", factor.variables))
    listed = {}
    for name, size in zip(factor.variables, factor.values.shape, strict=True):
        listed[name] = tuple(factor.state_names.get(name, range(size)))
        if len(listed[name]) != size:
            raise InputError(f"Variable {name!r} has {size} states, but the names {listed[name]}.")
    return listed


def _unnamed(states: Sequence[Hashable]) -> bool:
    """Tell whether these are the numbers that pgmpy puts in where a factor names no states."""
    return all(type(state) is int and state == number for number, state in enumerate(states))


def _costs_of(factors: Sequence[Any]) -> list[NDArray[np.float64]]:
    tables = [np.asarray(factor.values) for factor in factors]
    values, starts = joined(tables)
    if not (sound := (values >= 0) & (values < np.inf)).all():
        variables = factors[int(starts.searchsorted(sound.argmin(), "right")) - 1].variables
        raise InputError(
            f"The factor over {variables} has a negative, infinite or NaN value. Its "
            "values must be finite and at least 0: probabilities, and not their logarithms."
        )
    with np.errstate(divide="ignore"):
        found = parted(0.0 - np.log(values), starts, (table.shape for table in tables))
    for number, factor in enumerate(factors):
        attached = getattr(factor, "graphseg_costs", None)
        if attached is not None and np.array_equal(_scaled_values(attached), tables[number]):
            found[number] = attached
    return found


def _in_order(costs: NDArray[np.float64], listed: States, states: States) -> NDArray[np.float64]:
    """Put a factor's costs, whose states are ``listed``, in the order of the model's ``states``."""
    for axis, (name, own) in enumerate(listed.items()):
        if own == states[name]:
            continue
        if set(own) == set(states[name]):
            costs = costs.take([own.index(state) for state in states[name]], axis)
        elif not _unnamed(own) or len(own) != len(states[name]):
            raise InputError(
                f"Variable {name!r} has the states {states[name]} in one factor, and {own} in the "
                f"factor over {list(listed)}. Give it the same ones in all."
            )
    return costs
