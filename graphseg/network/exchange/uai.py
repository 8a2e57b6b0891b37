"""The file format of the UAI inference competitions, with its evidence files."""

import math
import os
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...core.atomic import atomic_path
from ...core.errors import InputError
from ...core.limits import MAX_LABELS
from ..network import MarkovNetwork
from .factors import MAX_EXPONENT, Factor, FactorList, joined, not_pairwise, parted
from .tokens import Tokens

_LN_10 = math.log(10)
# Up to this cost, Python itself writes exp(−cost) with no exponent.
_PLAIN = 9.0


def read_uai(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> MarkovNetwork:
    """Read a pairwise model in UAI format, as a network whose costs are ``−ln`` of its entries.

    Parameters
    ----------
    path : path
        A ``MARKOV`` or ``BAYES`` model. Its variables may have different numbers of states.
    evidence : path, optional
        An evidence file, on which the network is conditioned.

    Raises
    ------
    InputError
        Naming the line, if a file is malformed, or a factor is over three or more variables.
    """
    tokens = Tokens(path)
    kind = tokens.word("the word MARKOV")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"a UAI model is text that begins MARKOV or BAYES, not {kind[:30]!r}.")
    sizes = [
        tokens.integer(f"the number of states of variable {variable}", 1, MAX_LABELS)
        for variable in range(tokens.count("the number of variables", least=1))
    ]
    n_factors = tokens.count("the number of factors")
    scopes = [_read_scope(tokens, number, len(sizes)) for number in range(n_factors)]
    tables = _read_tables(tokens, [[sizes[variable] for variable in scope] for scope in scopes])
    factors = list(map(Factor, scopes, tables))
    tokens.finish("the last table")
    observed = {} if evidence is None else _read_evidence(Tokens(evidence), sizes)
    try:
        network = FactorList(None, list(map(range, sizes)), factors).network()
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    return network.condition(observed) if observed else network


def write_uai(
    network: MarkovNetwork,
    path: str | os.PathLike[str],
    evidence: str | os.PathLike[str] | None = None,
) -> None:
    """Write a network in UAI format, so that `read_uai` gives every labelling the same energy.

    The format has no names. A grid's nodes are numbered in C order, less those outside the mask.

    Parameters
    ----------
    network : MarkovNetwork
        What to write. Its evidence and forbidden states become zeros in the tables.
    path : path
        The model file.
    evidence : path, optional
        An evidence file to write too, which lists the nodes that are held at one label.
    """
    if not isinstance(network, MarkovNetwork):
        raise InputError(f"write_uai takes a network and then a path, not {network!r:.60} first.")
    listed = FactorList.of(network)
    factors = list(listed.for_products())
    lines = ["MARKOV", str(len(listed.states)), _line([len(states) for states in listed.states])]
    lines += [str(len(factors)), *(_line([len(scope), *scope]) for scope, _ in factors)]
    entries, starts = joined([costs for _, costs in factors])
    for table in parted(_entries(entries), starts, (costs.shape for _, costs in factors)):
        rows = table.reshape(-1, table.shape[-1]).tolist()
        lines += ["", str(table.size), *map(" ".join, rows)]
    with atomic_path(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="ascii")
        if evidence is not None:
            _write_evidence(listed, evidence)


def _read_scope(tokens: Tokens, number: int, n_variables: int) -> tuple[int, ...]:
    size = tokens.integer(f"the number of variables of factor {number}", 0, n_variables)
    what = f"a variable of factor {number}"
    scope = tuple(tokens.integer(what, 0, n_variables - 1) for _ in range(size))
    if size > 2:
        raise tokens.error(not_pairwise(f"factor {number}", scope))
    if len(set(scope)) < size:
        raise tokens.error(f"factor {number} names variable {scope[0]} twice.")
    return scope


def _read_tables(tokens: Tokens, shapes: list[list[int]]) -> list[NDArray[np.float64]]:
    """Find where each table lies, and then convert all the words together, counts and all."""
    first, starts = tokens.position, np.empty(len(shapes), np.intp)
    for number, size in enumerate(map(math.prod, shapes)):
        tokens.integer(f"the number of entries of factor {number}", size, size)
        starts[number] = tokens.skip(size, f"the table of factor {number}") - first
    words = tokens.words[first : tokens.position]
    try:
        values = np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:
        values = np.zeros(len(words))  # So each word is looked at below, until the bad one.
    ordinary = (values >= sys.float_info.min) & (values < math.inf)
    costs, cost_of = 0.0 - np.log(np.where(ordinary, values, 1)), cache(_cost)
    for place in np.flatnonzero(~ordinary).tolist():
        try:
            costs[place] = cost_of(words[place])
        except (ValueError, OverflowError):
            raise tokens.error(
                f"an entry of factor {starts.searchsorted(place, 'right') - 1} must be a finite "
                "number, not negative (a factor value, not its logarithm), but is "
                f"{words[place][:30]!r}.",
                first + place,
            ) from None
    return parted(costs, starts, shapes)


def _cost(entry: str) -> float:
    """Give ``−ln`` of a written number, even of one like 1e-500 that no float can hold."""
    value = float(entry)
    if sys.float_info.min <= value < math.inf:
        return 0.0 - math.log(value)
    digits, _, exponent = entry.lower().partition("e")
    whole, _, decimals = digits.partition(".")
    mantissa = int(whole + decimals)
    if mantissa == 0:
        return math.inf
    return (len(decimals) - int(exponent or 0)) * _LN_10 - math.log(mantissa)


def _entries(costs: NDArray[np.float64]) -> NDArray[np.object_]:
    """Give the word for each cost. Most tables repeat a few, which are written out only once."""
    distinct, which = np.unique(costs, return_inverse=True)
    plain = np.abs(distinct) < _PLAIN
    words = np.empty(len(distinct), object)
    words[plain] = [repr(value).removesuffix(".0") for value in np.exp(-distinct[plain]).tolist()]
    words[~plain] = list(map(_entry, distinct[~plain].tolist()))
    return words[which]


def _entry(cost: float) -> str:
    """Write ``exp(−cost)``, as a plain decimal wherever a float holds it: pgmpy needs that."""
    if abs(cost) <= MAX_EXPONENT or cost == math.inf:
        return np.format_float_positional(math.exp(-cost), trim="-")
    exponent, rest = divmod(-cost, _LN_10)
    return f"{math.exp(rest)!r}e{int(exponent)}"


def _read_evidence(tokens: Tokens, sizes: Sequence[int]) -> dict[int, int]:
    if not tokens.left:
        return {}
    # Before 2014 the files began with a number of cases, which makes their length even.
    if tokens.left % 2 == 0 and tokens.words[:2] == ["1", str(tokens.left // 2 - 1)]:
        tokens.word("the number of cases")
    observed: dict[int, int] = {}
    for _ in range(tokens.count("the number of observed variables")):
        variable = tokens.integer("an observed variable", 0, len(sizes) - 1)
        state = tokens.integer(f"the state of variable {variable}", 0, sizes[variable] - 1)
        if observed.setdefault(variable, state) != state:
            raise tokens.error(f"variable {variable} is observed in two different states.")
    tokens.finish("the last observation")
    return observed


def _write_evidence(listed: FactorList, path: str | os.PathLike[str]) -> None:
    held = [
        _line([*scope, int(costs.argmin())])
        for scope, costs in listed.factors
        if len(scope) == 1 and np.isfinite(costs).sum() == 1 < costs.size
    ]
    with atomic_path(path) as scratch:
        scratch.write_text(" ".join([str(len(held)), *held]) + "\n", encoding="ascii")


def _line(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers))
