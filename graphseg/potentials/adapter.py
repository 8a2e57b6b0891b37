"""Any object with a ``term`` method as a `BasePotential`. Only here are members looked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.errors import InputError
from ..core.image import Image, ImageLike
from ..network.potential import Potential, term_of
from ..network.terms import Term
from ..network.topology import Topology
from .base import BasePotential, Hints, Report


def as_potential(given: object, name: str = "It") -> BasePotential:
    """Give a potential with every member of the contract, or refuse what is no potential."""
    if isinstance(given, BasePotential):
        return given
    if isinstance(given, type) or not isinstance(given, Potential):
        raise InputError(f"{name} must be a potential, such as P.Potts(), not {given!r}.")
    return _Adapter(given)


def as_given(potential: BasePotential) -> Any:
    """Undo `as_potential`, and any `Wrapper`."""
    if isinstance(potential, Wrapper):
        return as_given(potential.inner)
    return potential.given if isinstance(potential, _Adapter) else potential


@dataclass(eq=False)
class Wrapper(BasePotential):
    """A potential that a model has put around another."""

    inner: BasePotential

    @property
    def n_labels(self) -> int | None:
        return self.inner.n_labels

    def _around(self, inner: BasePotential) -> Self:
        return self if inner is self.inner else replace(self, inner=inner)


@dataclass(eq=False)
class _Adapter(BasePotential):
    """Forward each member that the object has, and take the default for the rest."""

    given: Any

    nonnegative = False

    def __post_init__(self) -> None:
        self.overfits = getattr(self.given, "overfits", True)

    def _member(self, name: str) -> Any:
        return getattr(self.given, name, None) or getattr(super(), name)

    def _overrides(self, *names: str) -> bool:
        return any(hasattr(self.given, name) for name in names)

    @property
    def n_labels(self) -> int | None:
        return getattr(self.given, "n_labels", None)

    @property
    def local(self) -> bool:
        return getattr(self.given, "local", True) and super().local

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        return term_of(self.given, graph, image, n_labels)

    def fit(self, images: Sequence[ImageLike], labels: Sequence[ArrayLike]) -> Any:
        self._member("fit")(images, labels)
        return self

    def fit_instances(self, images: Sequence[ImageLike], instances: Sequence[ArrayLike]) -> Any:
        self._member("fit_instances")(images, instances)
        return self

    def prepare(self, image: Image, hints: Hints) -> Any:
        return self._copy("prepare", image, hints)

    def start(self, image: Image) -> NDArray[np.int32] | None:
        return self._member("start")(image)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Any:
        return self._copy("update", image, labels)

    def report(self, image: Image) -> Report:
        return self._member("report")(image)

    def reach(self, image: Image) -> float:
        return self._member("reach")(image)

    def strides(self, image: Image) -> Sequence[int]:
        return self._member("strides")(image)

    def frozen(self, graph: Topology, image: Image) -> Any:
        return self._copy("frozen", graph, image)

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Any:
        return self._copy("within", region, shape)

    def _copy(self, method: str, *arguments: Any) -> BasePotential:
        made = self._member(method)(*arguments)
        name = f"What {type(self.given).__name__}.{method} returns"
        return self if made is self.given else as_potential(made, name)
