"""α-expansion (Boykov, Veksler and Zabih 2001)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ..maxflow.submodular import expansion_choices, find_fault
from .dynamic_maxflow import ANY
from .move_engine import MoveEngine


@dataclass(frozen=True, kw_only=True, eq=False)
class Expansion(MoveEngine):
    """Let each label in turn take over whichever nodes it should: for edge costs that are a metric.

    With two labels it makes one exact cut, as `GraphCut` does.

    Without ``init``, a grid of over 1,024 nodes starts from the labels of some quick message
    passing, and any other network from label 0.

    Parameters
    ----------
    max_iterations : int
        The most cycles over the labels.
    backend : {"auto", "pymaxflow"}
        By default graphseg's own solver makes the moves.
    """

    name = "expansion"

    def objection(self, flat: FlatNetwork) -> str | None:
        fault = find_fault(flat, expansion_choices)
        return fault and f"needs edge costs that are a metric, but {fault}"

    def moves(self, n_labels: int) -> NDArray[np.int32]:
        return np.array([[(ANY, label)] for label in range(n_labels)], np.int32)
