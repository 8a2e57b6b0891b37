"""Smoothing for labels that have an order, such as depths or gray levels."""

from dataclasses import dataclass

import numpy as np

from ..core.checks import check_choice, check_positive
from ..core.image import Image
from ..network.terms import EdgeTerm
from ..network.topology import Topology
from .base import BasePotential

_POWERS = {"linear": 1, "quadratic": 2}


@dataclass
class Ordinal(BasePotential):
    """Neighbours with labels ``a`` and ``b`` cost ``|a − b|``, or its square.

    Parameters
    ----------
    kind : {"linear", "quadratic"}
        The linear cost is a metric, so expansion takes it. The quadratic one is not.
    truncate : float, optional
        The most that one edge can cost, so that sharp steps survive.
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
