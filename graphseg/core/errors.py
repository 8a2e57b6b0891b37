"""The errors that graphseg raises. Each message says what is wrong, where, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class GraphsegError(Exception):
    """The base of every error that graphseg raises on purpose."""


class InputError(GraphsegError, ValueError):
    """An array, file or option that cannot be used as it is."""


class TooLargeError(InputError):
    """A job past a stated limit, or past this machine's memory."""


class UnsupportedNetworkError(InputError):
    """A network that the chosen engine or learner does not fit."""


class NotFittedError(InputError):
    """A potential or model that was used before it was fitted."""


class MissingDependencyError(GraphsegError, ImportError):
    """An optional part that is not installed."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Make the error for a misspelt name, with the nearest known one as a suggestion.

    Examples
    --------
    >>> print(unknown_name("engine", "swop", ["icm", "swap"]))
    Unknown engine 'swop'. Did you mean 'swap'? Choose from: icm, swap.
    """
    choices = sorted(known)
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    rest = f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
    return InputError(f"Unknown {kind} {name!r}.{hint} {rest}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that comes with one of graphseg's extras, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs {module}, which is not installed. In graphseg's folder, run: "
            f'pip install ".[{extra}]"'
        ) from error
