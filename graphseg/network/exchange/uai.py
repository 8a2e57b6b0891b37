"""The file formats of the UAI inference competitions: models, evidence and results."""

import math
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, TooLargeError
from ...core.limits import MAX_LABELS, check_memory
from .factors import MAX_EXPONENT, MAX_ORDER, Factor, FactorList, first_unnormalised, joined, parted

_COMMENT = re.compile(r"#.*|^c(?:[ \t].*)?$", re.MULTILINE)
_LN_10 = math.log(10)
# Up to this cost, Python itself writes exp(−cost) with no exponent.
_PLAIN = 9.0


class Tokens:
    """The words of a file, whatever white space parts them, less ``#`` and ``c`` comments."""

    def __init__(self, text: str, path: str | os.PathLike[str]) -> None:
        self.path = path
        self._text = _COMMENT.sub("", text) if "#" in text or "c" in text else text
        self.words = self._text.split()
        self.position = 0

    @property
    def left(self) -> int:
        """The number of words not yet read."""
        return len(self.words) - self.position

    def word(self, what: str) -> str:
        """Read one word."""
        return self.words[self.skip(1, what)]

    def skip(self, count: int, what: str) -> int:
        """Pass over some words, and give the position of the first."""
        if self.position + count > len(self.words):
            more = f": {count:,} numbers are needed, and {self.left:,} are left" * (count > 1)
            problem = f"the file ends early, at {what}{more}. Is it truncated?"
            raise self.error(problem, len(self.words) - 1)
        self.position += count
        return self.position - count

    def integer(self, what: str, least: int, most: int) -> int:
        """Read a whole number from ``least`` to ``most``."""
        word = self.word(what)
        if not (word.isdecimal() and len(word) < 20 and least <= int(word) <= most):
            span = f"{least:,}" if least == most else f"a whole number from {least:,} to {most:,}"
            raise self.error(f"{what} must be {span}, not {word[:30]!r}.")
        return int(word)

    def count(self, what: str, least: int = 0) -> int:
        """Read how many things follow. Each takes a word, so the file's length is the limit."""
        count = self.integer(what, least, 10**18)
        if count > self.left:
            raise self.error(
                f"{what} is {count:,}, but only {self.left:,} numbers follow. The count is wrong, "
                "or the file is truncated."
            )
        return count

    def line_lengths(self) -> list[int]:
        """Count the words on each line that has any."""
        return [len(words) for line in self._text.splitlines() if (words := line.split())]

    def finish(self, what: str) -> None:
        """Refuse any words that are left."""
        if self.left:
            word = self.words[self.position][:30]
            raise self.error(f"{word!r} follows {what}. Is a count too low?", self.position)

    def error(self, problem: str, position: int | None = None) -> InputError:
        """Make an error that names the line of a word: by default, of the last one read."""
        position = self.position - 1 if position is None else position
        word = next(islice(re.finditer(r"\S+", self._text), max(position, 0), None), None)
        line = 1 + self._text.count("\n", 0, word.start() if word else 0)
        return InputError(f"{self.path}, line {line}: {problem}")


def parse_model(tokens: Tokens) -> FactorList:
    """Read a ``MARKOV`` or ``BAYES`` model, with costs that are ``−ln`` of its entries."""
    kind = tokens.word("the word MARKOV")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"a UAI model is text that begins MARKOV or BAYES, not {kind[:30]!r}.")
    sizes = [
        tokens.integer(f"the number of states of variable {variable}", 1, MAX_LABELS)
        for variable in range(tokens.count("the number of variables", least=1))
    ]
    n_factors = tokens.count("the number of factors")
    scopes = [_read_scope(tokens, number, len(sizes)) for number in range(n_factors)]
    shapes = [[sizes[variable] for variable in scope] for scope in scopes]
    _check_size(tokens, shapes)
    first, tables = tokens.position, _read_tables(tokens, shapes)
    tokens.finish("the last table")
    if kind.upper() == "BAYES":
        _check_conditional(tokens, first, tables)
    return FactorList(None, list(map(range, sizes)), list(map(Factor, scopes, tables)))


def model_text(listed: FactorList) -> str:
    """Write a ``MARKOV`` model whose entries multiply to ``exp(−energy)``."""
    factors = list(listed.for_products())
    lines = ["MARKOV", str(len(listed.states)), _line([len(states) for states in listed.states])]
    lines += [str(len(factors)), *(_line([len(scope), *scope]) for scope, _ in factors)]
    entries, starts = joined([costs for _, costs in factors])
    for table in parted(_entries(entries), starts, (costs.shape for _, costs in factors)):
        rows = table.reshape(-1, table.shape[-1]).tolist()
        lines += ["", str(table.size), *map(" ".join, rows)]
    return "\n".join(lines) + "\n"


def labels_text(labels: Sequence[int]) -> str:
    """Give a best labelling in the competitions' result format."""
    return f"MAP\n{_line([len(labels), *labels])}\n"


def marginals_text(marginals: Sequence[Sequence[float]]) -> str:
    """Give each variable's marginals in the competitions' result format."""
    rows = (" ".join([str(len(row)), *(f"{p:.10g}" for p in row)]) for row in marginals)
    return f"MAR\n{len(marginals)} {' '.join(rows)}\n"


def partition_text(log_partition: float) -> str:
    """Give ``ln Z`` in the competitions' result format, which holds ``log10 Z``."""
    return f"PR\n{log_partition / _LN_10:.12g}\n"


def _read_scope(tokens: Tokens, number: int, n_variables: int) -> tuple[int, ...]:
    size = tokens.integer(f"the number of variables of factor {number}", 0, n_variables)
    what = f"a variable of factor {number}"
    scope = tuple(tokens.integer(what, 0, n_variables - 1) for _ in range(size))
    if len(set(scope)) < size:
        [(repeated, _)] = Counter(scope).most_common(1)
        raise tokens.error(f"factor {number} names variable {repeated} twice.")
    return scope


def _check_size(tokens: Tokens, shapes: list[list[int]]) -> None:
    if not shapes:
        return
    widest = max(shapes, key=len)
    if len(widest) > MAX_ORDER:
        raise TooLargeError(
            f"{tokens.path}: factor {shapes.index(widest)} is too large to hold. It is over "
            f"{len(widest):,} variables, and the limit is {MAX_ORDER}."
        )
    largest = max(shapes, key=math.prod)
    what = f"{tokens.path}: factor {shapes.index(largest)}, of {math.prod(largest):.3g} entries,"
    check_memory(8 * math.prod(largest), what, "Split it into smaller factors.")


def _check_conditional(tokens: Tokens, first: int, tables: list[NDArray[np.float64]]) -> None:
    """Refuse a BAYES table that is no distribution of its last variable."""
    tables = list(map(np.atleast_1d, tables))
    if (found := first_unnormalised(tables)) is None:
        return
    number, total = found
    way_out = "To multiply the tables as they are, change BAYES to MARKOV."
    if not first_unnormalised([table.reshape(table.shape[-1], -1).T for table in tables]):
        way_out = (
            "The child runs slowest here, as pgmpy's UAIWriter has it, and must run fastest. Pass "
            "the pgmpy model itself, or write it as BIF."
        )
    raise tokens.error(
        f"in a BAYES model each row of a table must sum to 1, but one of factor {number} sums to "
        f"{total:.4g}. {way_out}",
        first + sum(1 + table.size for table in tables[:number]),
    )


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


def parse_evidence(tokens: Tokens, sizes: Sequence[int]) -> dict[int, int]:
    """Read the state of each observed variable, of variables that have these sizes."""
    if not tokens.left:
        raise tokens.error("the evidence file is empty. If nothing is observed, it must hold a 0.")
    if _has_several_cases(tokens):
        raise tokens.error(
            f"this evidence file holds {tokens.words[0]} cases, in the layout from before 2014, "
            "and only one can be solved at a time. Give each case a file of its own."
        )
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


def _has_several_cases(tokens: Tokens) -> bool:
    """Tell whether the words are a number of cases, and then each one's count and pairs.

    Where they would also make one case, the cases must stand on lines of their own, or else that
    one case must name a variable twice.
    """
    if not all(word.isdecimal() and len(word) < 20 for word in tokens.words):
        return False
    numbers, lengths, position = list(map(int, tokens.words)), [1], 1
    while position < len(numbers):
        lengths.append(1 + 2 * numbers[position])
        position += lengths[-1]
    if position > len(numbers) or not 2 <= numbers[0] == len(lengths) - 1:
        return False
    makes_one_case = len(numbers) == 1 + 2 * numbers[0] and len(set(numbers[1::2])) == numbers[0]
    return not makes_one_case or tokens.line_lengths() == lengths


def evidence_text(listed: FactorList) -> str:
    """List the variables that are held at one of their states."""
    held = [
        _line([*scope, int(costs.argmin())])
        for scope, costs in listed.factors
        if len(scope) == 1 and np.isfinite(costs).sum() == 1 < costs.size
    ]
    return " ".join([str(len(held)), *held]) + "\n"


def _line(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers))
