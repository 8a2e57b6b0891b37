"""α-β swap (Boykov, Veksler and Zabih 2001)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ..maxflow.submodular import find_fault, swap_choices
from .move_engine import MoveEngine


@dataclass(frozen=True, kw_only=True, eq=False)
class Swap(MoveEngine):
    """Let each pair of labels in turn share out their nodes anew.

    Its edge costs must favour equal labels, but need not be a metric: a truncated square will do.

    Without ``init``, a grid of over 1,024 nodes starts from the labels of some quick message
    passing, and any other network from label 0.

    Parameters
    ----------
    max_iterations : int
        The most cycles over the pairs of labels.
    backend : {"auto", "pymaxflow"}
        By default graphseg's own solver makes the moves.
    """

    name = "swap"

    def objection(self, flat: FlatNetwork) -> str | None:
        fault = find_fault(flat, swap_choices)
        return fault and f"needs edges that favour equal labels, but {fault}"

    def moves(self, n_labels: int) -> NDArray[np.int32]:
        # If the labels are ordered, then this tries long jumps before short ones.
        first, mirrored = np.nonzero(np.tri(n_labels, k=-1)[::-1])
        pairs = np.column_stack([first, n_labels - 1 - mirrored]).astype(np.int32)
        # The best move one way, and then the best move back, reach the best of all swaps.
        return np.stack([pairs, pairs[:, ::-1]], axis=1)
