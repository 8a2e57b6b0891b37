"""Smoothness priors that do not look at the image: Potts, Ising, and costs for ordered labels."""

from dataclasses import dataclass

import numpy as np

from ..core.checks import check_choice, check_positive
from ..core.errors import InputError
from ..core.image import Image
from ..network.terms import EdgeTerm
from ..network.topology import Topology
from .base import BasePotential

_POWERS = {"linear": 1, "quadratic": 2}


@dataclass
class Potts(BasePotential):
    """Neighbours with different labels cost 1, times the boundary that their edge stands for.

    The term's weight is the β of the Potts model.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork
    >>> MarkovNetwork(Grid((4,)), 3).add("smooth", Potts(), weight=2).energy([0, 0, 2, 1])
    4.0

    References
    ----------
    .. [1] R. B. Potts, "Some generalized order-disorder transformations", 1952.
    """

    scale_free = True

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        return EdgeTerm(strength=graph.boundary_weights)


@dataclass
class Ising(Potts):
    """`Potts` for two labels. On a square lattice it orders above ``β = ln(1 + √2) ≈ 0.881``.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork
    >>> MarkovNetwork(Grid((2, 2)), 2).add("ising", Ising()).energy([[0, 1], [1, 0]])
    4.0

    References
    ----------
    .. [1] L. Onsager, "Crystal statistics I", 1944.
    """

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        if n_labels > 2:
            raise InputError(f"Ising is for two labels, not {n_labels}. Use P.Potts().")
        return super().term(graph, image, n_labels)


@dataclass
class Ordinal(BasePotential):
    """Neighbours with labels ``a`` and ``b`` cost ``|a − b|``, or its square.

    Parameters
    ----------
    kind : {"linear", "quadratic"}
        The linear cost is a metric, so expansion takes it. The quadratic one is not.
    truncate : float, optional
        The most that one edge can cost, so that sharp steps survive.

    Examples
    --------
    >>> from graphseg import Grid, MarkovNetwork
    >>> MarkovNetwork(Grid((3,)), 6).add("steps", Ordinal(truncate=3)).energy([0, 1, 5])
    4.0

    References
    ----------
    .. [1] Y. Boykov, O. Veksler and R. Zabih, "Fast approximate energy minimization via graph
       cuts", 2001.
    """

    kind: str = "linear"
    truncate: float | None = None

    scale_free = True

    def __post_init__(self) -> None:
        check_choice(self.kind, "kind of Ordinal:", _POWERS)
        if self.truncate is not None:
            check_positive(self.truncate, "truncate")

    def reach(self, image: Image) -> float:
        return 0

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> EdgeTerm:
        labels = np.arange(n_labels, dtype=float)
        table = np.abs(labels[:, None] - labels) ** _POWERS[self.kind]
        return EdgeTerm(np.minimum(table, self.truncate or np.inf), graph.boundary_weights)
