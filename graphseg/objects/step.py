"""The contract of an object step, and the adapter for any object with an ``apply`` method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from .labelling import Labelling


class BaseStep(ABC):
    """A step that a model takes after inference. Only `apply` must be written.

    Attributes
    ----------
    local : bool
        Whether it can run in tiles: whether an object depends only on what lies within `reach`.
    """

    local = True

    @property
    def name(self) -> str:
        """What messages call it."""
        return type(self).__name__

    @abstractmethod
    def apply(self, labelling: Labelling) -> Labelling:
        """Give the labelling with other labels, or with instances."""

    def fit_objects(
        self, labellings: Iterable[Labelling], truths: Sequence[NDArray[np.int32]]
    ) -> Self:
        """Learn in place from true objects: 0 is none, and −1 unknown.

        Each training image is segmented only when ``labellings`` is asked for it.
        """
        return self

    def prepare(self, labelling: Labelling) -> Self:
        """Give a copy with its sizes fixed from a sample, so that all tiles are treated alike."""
        return self

    def reach(self, image: Image) -> float:
        """Give the margin that a tile needs, in pixels of the finest axis."""
        return 32


def as_step(given: Any) -> BaseStep:
    """Give a step with every member of the contract, or refuse what is no step."""
    if isinstance(given, BaseStep):
        return given
    if isinstance(given, type) or not hasattr(given, "apply"):
        raise InputError(f"An object step is an object with apply(labelling), not {given!r}.")
    return _Adapter(given)


def step_as_given(step: BaseStep) -> Any:
    """Undo `as_step`."""
    return step.given if isinstance(step, _Adapter) else step


@dataclass(eq=False)
class _Adapter(BaseStep):
    """Forward each member that the object has, and take the default for the rest."""

    given: Any

    def __post_init__(self) -> None:
        self.local = getattr(self.given, "local", True)

    @property
    def name(self) -> str:
        return type(self.given).__name__

    def _member(self, name: str) -> Any:
        return getattr(self.given, name, None) or getattr(super(), name)

    def apply(self, labelling: Labelling) -> Labelling:
        return self.given.apply(labelling)

    def fit_objects(
        self, labellings: Iterable[Labelling], truths: Sequence[NDArray[np.int32]]
    ) -> Self:
        self._member("fit_objects")(labellings, truths)
        return self

    def prepare(self, labelling: Labelling) -> Any:
        return as_step(self._member("prepare")(labelling))

    def reach(self, image: Image) -> float:
        return self._member("reach")(image)
