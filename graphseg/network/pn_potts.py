"""The robust Pⁿ Potts model: regions that pay for each node that departs from their majority."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, as_real_array, check_number, check_shape
from ..core.errors import InputError
from .groups import FactorGroup, Reduction
from .tally import Tally
from .terms import Term

_MOST_ENTRIES_TO_LIST = 5e7


@dataclass(frozen=True, eq=False)
class RobustPotts(FactorGroup):
    """Region ``r`` costs ``min(strength[r], slope[r] · (its nodes outside its majority))``.

    Attributes
    ----------
    regions : (n_nodes,) ndarray
        Each node's region, or −1. No region is empty.
    """

    kind = "regions"
    description = "region terms"

    n_labels: int
    regions: NDArray[np.intp]
    strength: NDArray[np.float64]
    truncate: float

    @cached_property
    def members(self) -> NDArray[np.intp]:
        """The nodes that lie in a region."""
        return np.flatnonzero(self.regions >= 0)

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        """The number of nodes in each region."""
        return np.bincount(self.regions + 1, minlength=len(self.strength) + 1)[1:]

    @cached_property
    def slope(self) -> NDArray[np.float64]:
        """What each dissenting node costs."""
        return self.strength / np.maximum(self.truncate * self.sizes, 1)

    def counts(self, labels: NDArray[np.int32]) -> NDArray[np.intp]:
        """Give the ``(R, K)`` number of each region's nodes with each of these packed labels."""
        n_labels, n_rows = self.n_labels, len(self.strength) + 1
        counts = np.bincount((self.regions + 1) * n_labels + labels, minlength=n_rows * n_labels)
        return counts.reshape(n_rows, n_labels)[1:]

    def _truncated(self, counts: NDArray[np.intp]) -> NDArray[np.float64]:
        """Give each region's cost if a label with this count were its majority."""
        dissenting = self.sizes[:, None] - counts
        return np.minimum(self.strength[:, None], self.slope[:, None] * dissenting)

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        most = self.counts(self.graph.pack(labels)).max(axis=1, keepdims=True)
        return Tally(float(self._truncated(most).sum()), 0)

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        # At most one label is below the truncation, so the cost is a sum over the labels.
        labels, nodes = self.graph.pack(labels), self.members
        fewer, now, more = (self._truncated(self.counts(labels) + step) for step in (-1, 0, 1))
        costs, regions = np.zeros((len(labels), self.n_labels)), self.regions[nodes]
        costs[nodes] = (more - now)[regions]
        costs[nodes, labels[nodes]] = (now - fewer)[regions, labels[nodes]]
        return costs

    def reduction(self, sums: bool) -> Reduction | None:
        """Give each region a node that names its majority, or says that it has none.

        With two labels it is two binary nodes, one for each majority, so that a cut can solve it.
        """
        nodes, n_labels, n_nodes = self.members, self.n_labels, len(self.regions)
        if sums or len(nodes) * (n_labels + 1) ** 2 > _MOST_ENTRIES_TO_LIST:
            return None
        edges = np.column_stack([n_nodes + self.regions[nodes], nodes])
        slope = self.slope[self.regions[nodes], None, None]
        if n_labels == 2:
            own = np.concatenate([np.outer(self.strength, off) for off in ([0, 1], [1, 0])])
            edges = np.concatenate([edges, edges + np.array([len(self.strength), 0])])
            tables = np.concatenate([slope * [[0, 1], [0, 0]], slope * [[0, 0], [1, 0]]])
            costs = np.concatenate([np.zeros((n_nodes, 2)), own])
            return Reduction(costs, edges, tables, -float(self.strength.sum()))
        costs, differing = (
            np.zeros((n_nodes + len(self.strength), n_labels + 1)),
            1 - np.eye(n_labels + 1),
        )
        costs[n_nodes:, -1], differing[-1] = self.strength, 0
        return Reduction(costs, edges, slope * differing)

    @classmethod
    def joined(cls, groups: Sequence[Self]) -> Sequence[Self]:
        return [group for group in groups if group.strength.any()]


class RegionTerm(Term):
    """The robust Pⁿ Potts model: the nodes of a region should mostly share one label [1]_::

        E(x) = Σ_r strength_r · min(1, (n_r − max_k n_rk) / (truncate · n_r))

    where ``n_rk`` of the ``n_r`` nodes of region ``r`` have label ``k``. ``expansion`` and ``swap``
    solve it. For regions that overlap, add one term for each partition into regions.

    Parameters
    ----------
    regions : array_like of int
        Each node's region, in the graph's shape. A negative number is no region.
    strength : float or 1D array_like
        The most that a region pays: one number, or ``strength[r]`` for the region numbered ``r``.
    truncate : float
        The share of dissenting nodes at which a region pays all of that, from 0 to 0.5. At 0 a
        single one is enough, which is the Pⁿ Potts model.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 2], [0, 2], [1, 0], [0, 2], [2, 0]], strength=0)
    >>> net = net.add("segments", RegionTerm([0, 0, 0, 0, 1], strength=4, truncate=0.5))
    >>> net.energy([0, 0, 1, 0, 1]), gs.infer(net).labels.tolist()
    (2.0, [0, 0, 0, 0, 1])

    References
    ----------
    .. [1] P. Kohli, L. Ladický and P. Torr, "Robust higher order potentials for enforcing label
       consistency", IJCV 82(3), 2009.
    """

    nonnegative = True
    costs: RobustPotts

    def __init__(
        self, regions: ArrayLike, strength: ArrayLike = 1.0, truncate: float = 0.3
    ) -> None:
        check_number(truncate, "truncate", least=0, most=0.5)
        self.regions = as_integer_array(regions, "The regions")
        self.strength = as_real_array(strength, "The regions' strength")
        self.truncate = truncate

    def check(self, n_labels: int) -> None:
        if not n_labels:
            raise InputError("A partition has no fixed labels, so it takes no region term.")
        check_shape(self.regions, self.graph.shape, "The array of regions", "the graph")
        given = self.graph.pack(self.regions)
        numbers, regions = np.unique(given[given >= 0], return_inverse=True)
        strength, highest = self.strength, int(numbers.max(initial=-1))
        if strength.ndim > 1 or (strength.ndim == 1 and len(strength) <= highest):
            raise InputError(
                f"The regions are numbered up to {highest}, so their strength is one number or "
                f"{highest + 1}, from region 0 on. This one has shape {strength.shape}."
            )
        strength = strength[numbers] if strength.ndim else np.full(len(numbers), strength)
        if not ((strength >= 0) & (strength < np.inf)).all():
            raise InputError("A region's strength must be finite, and at least 0.")
        numbered = np.full(len(given), -1)
        numbered[given >= 0] = regions
        self.costs = RobustPotts(
            self.graph, n_labels, numbered, strength * np.float64(1), self.truncate
        )

    def weighted(self, weights: NDArray[np.float64]) -> RobustPotts:
        check_number(weights[0], "The weight of a region term", least=0)
        return replace(self.costs, strength=weights[0] * self.costs.strength)

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return np.array([self.costs.tally(labels).finite]), True
