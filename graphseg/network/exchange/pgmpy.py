"""To and from pgmpy's discrete models."""

import sys
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, TooLargeError
from .factors import (
    MAX_EXPONENT,
    MAX_ORDER,
    Factor,
    FactorList,
    distinct_states,
    first_unnormalised,
    joined,
    parted,
)

States = dict[Hashable, tuple[Hashable, ...]]


def is_pgmpy_model(model: object) -> bool:
    """Tell whether this is one of pgmpy's models, discrete or not, without its slow import."""
    return any(each.__module__.startswith("pgmpy.models.") for each in type(model).__mro__)


def is_bayesian(model: object) -> bool:
    """Tell whether a pgmpy model is a discrete Bayesian network."""
    models = sys.modules["pgmpy.models"]
    is_functional = isinstance(model, models.FunctionalBayesianNetwork)
    return isinstance(model, models.DiscreteBayesianNetwork) and not is_functional


def to_pgmpy(listed: FactorList, named: bool) -> Any:
    """Give a ``DiscreteMarkovNetwork`` whose factors multiply to ``exp(−energy)``.

    Unless the variables are ``named``, their names are numbers or coordinates, and become words.
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.factors.discrete import DiscreteFactor
        from pgmpy.models import DiscreteMarkovNetwork

    names = [name if named else _as_word(name) for name in listed.names or ()]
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
    pairs = (pair for scope, _ in factors for pair in combinations(scope, 2))
    model.add_edges_from((names[a], names[b]) for a, b in pairs)
    return model


def from_pgmpy(model: Any) -> FactorList:
    """List a model's factors. The variables keep their names, in the order of ``model.nodes``."""
    variables, given = _variables_and_factors(model)
    numbers = {name: number for number, name in enumerate(variables)}
    own_states = list(map(_listed_states, given))
    states, tables = _states_of(numbers, own_states), _costs_of(given)
    if is_bayesian(model):
        _check_conditional(model, tables)
    factors = [
        Factor(tuple(map(numbers.__getitem__, own)), _in_order(costs, own, states))
        for costs, own in zip(tables, own_states, strict=True)
    ]
    return FactorList(list(numbers), [distinct_states(v, states[v]) for v in numbers], factors)


def parse_bif(text: str) -> FactorList:
    """List the factors of a Bayesian network in the Bayesian Interchange Format."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.readwrite import BIFReader
    # The reader silently skips a block unless a line end follows its closing brace directly.
    text = "".join(f"{line.rstrip()}\n" for line in text.splitlines())
    try:
        model = BIFReader(string=text).get_model()
    except Exception as error:  # The reader has no errors of its own: it fails wherever it trips.
        raise InputError(
            "This is not a whole BIF file: pgmpy's reader stopped with "
            f"{type(error).__name__}: {error}. Is it truncated, or in another format?"
        ) from error
    return from_pgmpy(model)


def costs_over(factor: Any, states: Mapping[Hashable, Sequence[Hashable]]) -> NDArray[np.float64]:
    """Give one pgmpy factor's costs, in the order of these states of its variables."""
    return _in_order(_costs_of([factor])[0], _listed_states(factor), states)


def _variables_and_factors(model: Any) -> tuple[list[Hashable], list[Any]]:
    if is_pgmpy_model(model):
        models = sys.modules["pgmpy.models"]
        if is_bayesian(model):
            _check_families(model)
            return list(model.nodes), model.cpds
        if isinstance(model, models.DiscreteMarkovNetwork):
            return list(model.nodes), model.factors
        if isinstance(model, models.ClusterGraph):
            return list(dict.fromkeys(v for clique in model.nodes for v in clique)), model.factors
        if isinstance(model, models.FactorGraph):
            return _variables_of_factor_graph(model), model.factors
    raise InputError(
        "Give a pgmpy DiscreteMarkovNetwork, DiscreteBayesianNetwork, FactorGraph or JunctionTree, "
        f"not {type(model).__name__}."
        + " Unroll a dynamic network, and discretise a continuous one."
        * is_pgmpy_model(model)
    )


def _variables_of_factor_graph(model: Any) -> list[Hashable]:
    """Leave out the factors' nodes, which are the factors themselves or else names for them."""
    in_scopes = {name for factor in model.factors for name in factor.variables}
    scopes = {frozenset(factor.variables) for factor in model.factors}
    for node, neighbours in model.adj.items():
        if node not in in_scopes and frozenset(neighbours) not in scopes:
            raise InputError(
                f"Node {node!r} of the factor graph is no variable of a factor, and no factor is "
                "over its neighbours. Pass each factor to add_factors."
            )
    return [node for node in model.nodes if node in in_scopes]


def _check_families(model: Any) -> None:
    """Refuse a Bayesian network whose tables are not those of its arrows."""
    tables = {cpd.variable: cpd for cpd in model.cpds}
    for name, parents in model.pred.items():
        if name not in tables:
            raise InputError(f"Variable {name!r} has no CPD. Add one, or fit the model first.")
        if set(given := tables[name].variables[1:]) != set(parents):
            raise InputError(
                f"The CPD of {name!r} is given {list(given)}, but its parents in the graph are "
                f"{list(parents)}."
            )


def _check_conditional(model: Any, tables: Sequence[NDArray[np.float64]]) -> None:
    if found := first_unnormalised([table.T for table in tables]):
        raise InputError(
            f"The probabilities of {model.cpds[found[0]].variable!r} sum to {found[1]:.4g}, not 1, "
            "for some states of its parents. Correct the table, or normalise it."
        )


def _as_word(place: Any) -> str:
    """Name a node for its number or coordinates. Parts of pgmpy fail on tuples, and on 0."""
    return "x" + "_".join(map(str, place if isinstance(place, tuple) else [place]))


def _fits_a_float(costs: NDArray[np.float64]) -> bool:
    return bool(((np.abs(costs) <= MAX_EXPONENT) | (costs == np.inf)).all())


def _scaled_values(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give ``exp(−costs)`` at a maximum of 1, for costs that would leave a float's range."""
    return np.exp(costs.min() - costs)


def _states_of(variables: Collection[Hashable], own_states: list[States]) -> States:
    """Give each variable's states, in the order of the first factor that names them."""
    states: States = {}
    for own in own_states:
        for name, listed in own.items():
            known = states.setdefault(name, listed)
            if known != listed and _unnamed(known) and len(known) == len(listed):
                states[name] = listed
    for name in states:
        if name not in variables:
            raise InputError(f"A factor is over {name!r}, which is not a node of the model.")
    for name in variables:
        if name not in states:
            raise InputError(
                f"Variable {name!r} is in no factor, so its number of states is unknown. Give it "
                "a factor of ones."
            )
    return states


def _listed_states(factor: Any) -> States:
    if len(factor.variables) > MAX_ORDER:
        raise TooLargeError(
            f"A factor is over {len(factor.variables)} variables; the limit is {MAX_ORDER}."
        )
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


def _in_order(
    costs: NDArray[np.float64], listed: States, states: Mapping[Hashable, Sequence[Hashable]]
) -> NDArray[np.float64]:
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
