"""Label costs: each label is paid for once, if any node takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_number
from ..core.errors import InputError
from .groups import FactorGroup, Reduction
from .tally import Tally
from .terms import Term

_MOST_ENTRIES_TO_LIST = 5e7


@dataclass(frozen=True, eq=False)
class LabelCosts(FactorGroup):
    """Label ``k`` costs ``costs[k]`` if it occurs."""

    kind = "label costs"
    description = "label costs"

    costs: NDArray[np.float64]

    def counts(self, labels: NDArray[np.int32]) -> NDArray[np.intp]:
        """Give how many of these packed labels are each label."""
        return np.bincount(labels, minlength=len(self.costs))

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        return Tally(float(self.costs[self.counts(self.graph.pack(labels)) > 0].sum()), 0)

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        labels = self.graph.pack(labels)
        elsewhere = self.counts(labels) - (labels[:, None] == np.arange(len(self.costs)))
        return np.where(elsewhere, 0, self.costs)

    def reduction(self, sums: bool) -> Reduction | None:
        """Give each label that costs something a node, which takes it if any other node does."""
        n_nodes, n_labels, paid = self.graph.n_nodes, len(self.costs), np.flatnonzero(self.costs)
        if n_labels == 1:
            no_edges = np.empty((0, 2), np.intp), np.empty((0, 1, 1))
            return Reduction(np.zeros((n_nodes, 1)), *no_edges, float(self.costs[0]))
        if sums or n_nodes * len(paid) * n_labels**2 > _MOST_ENTRIES_TO_LIST:
            return None
        used, unused, rows = paid, (paid + 1) % n_labels, np.arange(len(paid))
        own = np.full((len(paid), n_labels), np.inf)
        own[rows, used], own[rows, unused] = self.costs[paid], 0
        tables = np.zeros((len(paid), n_labels, n_labels))
        tables[rows, unused, used] = np.inf
        edges = np.indices((len(paid), n_nodes)).reshape(2, -1).T + np.array([n_nodes, 0])
        costs = np.concatenate([np.zeros((n_nodes, n_labels)), own])
        return Reduction(costs, edges, tables.repeat(n_nodes, axis=0))

    @classmethod
    def joined(cls, groups: Sequence[Self]) -> Sequence[Self]:
        total = np.sum([group.costs for group in groups], axis=0)
        return [cls(groups[0].graph, total)] if total.any() else []


class LabelCostTerm(Term):
    """A cost for each label that occurs, so that a labelling uses few of them [1]_::

        E(x) = Σ_k costs_k · [some node has label k]

    ``expansion`` and ``swap`` solve it.

    Parameters
    ----------
    costs : float or (K,) array_like
        What each label costs: finite, and at least 0.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 9, 9], [1, 0, 9], [9, 9, 0]], strength=0)
    >>> gs.infer(net.add("used", LabelCostTerm([2, 2, 2]))).labels.tolist()
    [0, 0, 2]

    References
    ----------
    .. [1] A. Delong, A. Osokin, H. Isack and Y. Boykov, "Fast approximate energy minimization with
       label costs", IJCV 96(1), 2012.
    """

    nonnegative = True
    group: LabelCosts

    def __init__(self, costs: ArrayLike) -> None:
        self.costs = as_real_array(costs, "The label costs").astype(np.float64)
        if not ((self.costs >= 0) & (self.costs < np.inf)).all():
            raise InputError(
                "Label costs must be finite, and at least 0. To forbid a label, make its node "
                "costs infinite."
            )

    def check(self, n_labels: int) -> None:
        if not n_labels:
            raise InputError("A partition has no fixed labels, so it takes no label costs.")
        if self.costs.shape not in ((), (n_labels,)):
            raise InputError(
                f"The label costs have shape {self.costs.shape}, but this network needs one "
                f"number, or one for each of its {n_labels} labels."
            )
        self.group = LabelCosts(self.graph, self.costs * np.ones(n_labels))

    def weighted(self, weights: NDArray[np.float64]) -> LabelCosts:
        check_number(weights[0], "The weight of label costs", least=0)
        return replace(self.group, costs=weights[0] * self.group.costs)

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return np.array([self.group.tally(labels).finite]), True
