"""α-expansion."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...network.flat import FlatNetwork
from ..maxflow.submodular import expansion_choices, find_violation
from .dynamic_maxflow import ANY
from .move_making import MoveEngine


@dataclass(frozen=True, kw_only=True, eq=False)
class Expansion(MoveEngine):
    """α-expansion: each label α in turn takes over whichever nodes lower the energy most [1]_.

    A move finds the best ``x'`` with ``x'ᵢ ∈ {xᵢ, α}`` by one minimum cut. It needs
    ``θ(a, b) + θ(α, α) ≤ θ(a, α) + θ(α, b)`` on every edge, which any metric satisfies. For Potts
    costs the result is within a factor of 2 of the minimum. With two labels it is the minimum.

    Parameters
    ----------
    warm_start : bool
        Whether a grid of over 1,024 nodes whose edges share a table first runs a few sweeps of
        TRW-S. They give the moves their initial flows and, without ``init``, their initial labels,
        which a large network then improves by moves within blocks, on all cores. Other pairwise
        networks of that size start from ``init`` or the labels of ICM. Otherwise the moves start
        from ``init`` or label 0, as published.
    max_iterations : int
        The most cycles over the labels.
    backend : {"auto", "pymaxflow"}
        By default graphseg's dynamic max-flow [2]_ makes the moves. PyMaxflow has no warm start.

    Returns
    -------
    Result
        From `run`: labels that no expansion improves, under the status ``"converged"``.
        ``details["warm_start"]`` is ``"trws"`` or ``"icm"`` if the first labels came from one.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[3, 0, 3], [0, 1, 3], [3, 0, 3], [3, 3, 0]])
    >>> Expansion().run(net).labels.tolist()
    [1, 1, 1, 2]

    References
    ----------
    .. [1] Y. Boykov, O. Veksler and R. Zabih, "Fast approximate energy minimization via graph
       cuts", IEEE TPAMI 23(11), 2001.
    .. [2] K. Alahari, P. Kohli and P. Torr, "Reduce, reuse & recycle: efficiently solving
       multi-label MRFs", CVPR, 2008.
    """

    name = "expansion"
    guarantees = ("local",)
    starts_by_icm = True

    def objection(self, flat: FlatNetwork) -> str | None:
        violation = find_violation(flat, expansion_choices)
        return (
            f"needs edge costs that are a metric, but {violation}"
            if violation
            else super().objection(flat)
        )

    def moves(self, n_labels: int) -> NDArray[np.int32]:
        return np.array([[(ANY, label)] for label in range(n_labels)], np.int32)
