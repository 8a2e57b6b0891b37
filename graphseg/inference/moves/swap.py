"""α-β swap."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ..maxflow.submodular import find_violation, swap_choices
from .move_making import MoveEngine


@dataclass(frozen=True, kw_only=True, eq=False)
class Swap(MoveEngine):
    """α-β swap: each pair of labels in turn shares out its nodes anew [1]_.

    A move finds the best labelling in which the nodes labelled α or β take either. It needs
    ``θ(α, α) + θ(β, β) ≤ θ(α, β) + θ(β, α)`` on every edge: a semi-metric, such as a truncated
    square, will do.

    Parameters
    ----------
    warm_start : bool
        Whether a grid of over 1,024 nodes whose edges share a table first runs a few sweeps of
        TRW-S. They give the moves their initial flows and, without ``init``, their initial labels,
        which a large network then improves by moves within blocks, on all cores. Otherwise the
        moves start from ``init`` or label 0, as published.
    max_iterations : int
        The most cycles over the pairs of labels.
    backend : {"auto", "pymaxflow"}
        By default graphseg's dynamic max-flow [2]_ makes the moves. PyMaxflow has no warm start.

    Returns
    -------
    Result
        From `run`: labels that no swap improves, under the status ``"converged"``.
        ``details["warm_start"]`` is ``"trws"`` if the first labels came from it.

    Examples
    --------
    >>> import graphseg as gs
    >>> squares = [[0, 1, 4], [1, 0, 1], [4, 1, 0]]
    >>> net = gs.MarkovNetwork.from_arrays([[0, 5, 5], [0, 1, 0], [5, 5, 0]], squares)
    >>> Swap().run(net).labels.tolist()
    [0, 1, 2]

    References
    ----------
    .. [1] Y. Boykov, O. Veksler and R. Zabih, "Fast approximate energy minimization via graph
       cuts", IEEE TPAMI 23(11), 2001.
    .. [2] K. Alahari, P. Kohli and P. Torr, "Reduce, reuse & recycle: efficiently solving
       multi-label MRFs", CVPR, 2008.
    """

    name = "swap"
    guarantees = ("local",)

    def objection(self, flat: FlatNetwork) -> str | None:
        violation = find_violation(flat, swap_choices)
        return (
            f"needs edges that favour equal labels, but {violation}"
            if violation
            else super().objection(flat)
        )

    def moves(self, n_labels: int) -> NDArray[np.int32]:
        # If the labels are ordered, then this tries long jumps before short ones.
        first, mirrored = np.nonzero(np.tri(n_labels, k=-1)[::-1])
        pairs = np.column_stack([first, n_labels - 1 - mirrored]).astype(np.int32)
        # The best move one way, and then the best move back, reach the best of all swaps.
        return np.stack([pairs, pairs[:, ::-1]], axis=1)
