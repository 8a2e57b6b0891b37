"""The protocol by which anything becomes a term of a network."""

from typing import Protocol, runtime_checkable

from ..core.errors import InputError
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


def term_of(potential: Potential, graph: Topology, image: Image | None, n_labels: int) -> Term:
    """Ask a potential for its term, and refuse anything else."""
    term = potential.term(graph, image, n_labels)
    if not isinstance(term, Term):
        raise InputError(
            f"{type(potential).__name__}.term gave a {type(term).__name__}. Wrap the costs "
            "in gs.NodeTerm or gs.EdgeTerm."
        )
    return term
