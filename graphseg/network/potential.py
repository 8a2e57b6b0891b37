"""The protocol by which anything becomes a term of a network."""

from typing import Protocol, runtime_checkable

from ..core.image import Image
from .terms import Term
from .topology import Topology


@runtime_checkable
class Potential(Protocol):
    """A factory of terms. Any object with this one method will do.

    A network asks for nothing else. What a `Model` may ask is in `potentials.BasePotential`.
    """

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        """Make the term for one image."""
        ...
