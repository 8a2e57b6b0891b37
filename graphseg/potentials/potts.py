"""Smoothing that charges for every boundary alike."""

from dataclasses import dataclass

from ..core.errors import InputError
from ..core.image import Image
from ..network.terms import EdgeTerm
from ..network.topology import Topology
from .base import BasePotential


@dataclass
class Potts(BasePotential):
    """Neighbours with different labels cost 1, times the boundary that their edge stands for.

    The term's weight is the β of the Potts model.
    """

    scale_free = True

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        return EdgeTerm(strength=graph.boundary_weights)


@dataclass
class Ising(Potts):
    """`Potts` for two labels. On a square lattice it orders above ``β = ln(1 + √2) ≈ 0.881``."""

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        if n_labels > 2:
            raise InputError(f"Ising is for two labels, not {n_labels}. Use P.Potts().")
        return super().term(graph, image, n_labels)
