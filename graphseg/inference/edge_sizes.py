"""How large a network's edge costs are, which sets tolerances, temperatures and safe margins."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..network.costs import finite_part
from .links import Links


class EdgeSizes:
    """Magnitudes among the finite costs.

    Attributes
    ----------
    largest : (n_edges,) ndarray
        No finite cost of this edge is further from 0.
    total : float
        The sum of those.
    """

    def __init__(self, links: Links) -> None:
        self._strength = strength = finite_part(links.adjacency.strength)
        self._tables = tables = finite_part(links.adjacency.tables)
        self._rewards = rewards = links.rewards
        low, high = tables.min(axis=(1, 2)), tables.max(axis=(1, 2))
        self.largest = np.abs(strength) * np.maximum(-low, high) + np.abs(rewards).max(axis=1)
        self.total = float(self.largest.sum())
        floors = np.minimum(strength * low, strength * high) - rewards.max(axis=1).clip(min=0)
        self._depth = -float(floors.clip(max=0).sum())

    @property
    def plain_bound(self) -> float:
        """A lower bound on the edges' costs that takes no work."""
        return -self._depth - self.rounding(0)

    def rounding(self, size: float) -> float:
        """Give the most that rounding adds to a least cost, made of terms of this total size."""
        return 2.0**-48 * (size + self._depth)

    @cached_property
    def modest(self) -> float:
        """A cost that is small, though not 0, even if most are huge to forbid their pairs."""
        return self._quantile(0.05)

    @cached_property
    def typical(self) -> float:
        """About the median cost other than 0; 0 if there is none."""
        return self._quantile(0.5)

    def _quantile(self, share: float) -> float:
        return float(self._sample[int(share * len(self._sample))]) if self._sample.size else 0.0

    @cached_property
    def _sample(self) -> NDArray[np.float64]:
        """The costs other than 0, on evenly spaced edges, in order."""
        step = 1 + len(self._strength) * self._rewards.shape[1] ** 2 // 20_000
        costs = self._strength[::step, None, None] * self._tables[::step]
        sizes = np.abs(np.append(costs, self._rewards[::step]))
        return np.sort(sizes[sizes > 0])
