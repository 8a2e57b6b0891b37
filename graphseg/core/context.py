"""Set a context variable for the length of a block."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Setting:
    """A ``with`` block, or a decorator, that takes a fraction of the time of a generator's.

    Inside, the variable has ``value``. If that is ``None`` it keeps its own, or gets ``default()``.
    """

    def __init__(
        self, variable: ContextVar[Any], value: Any, default: Callable[[], Any] = lambda: None
    ) -> None:
        self._variable, self._value, self._default = variable, value, default

    def __enter__(self) -> None:
        value = self._variable.get() if self._value is None else self._value
        self._token = self._variable.set(self._default() if value is None else value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)

    def __call__(self, function: Function) -> Function:
        @wraps(function)
        def within(*arguments: Any, **options: Any) -> Any:
            with Setting(self._variable, self._value, self._default):
                return function(*arguments, **options)

        return cast(Function, within)
