"""A network made ready for the engines that bound its energy: message passing and programs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..core.parallel import chunks, each
from ..network.costs import finite_part
from ..network.flat import FlatNetwork

if TYPE_CHECKING:
    from .factor_graph import FactorGraph
    from .pairwise import PairwiseNetwork

# Python runs between batches of this much work, and so can notice Ctrl-C and the time limit.
_BATCH = 4_000_000
_PART = 2**13

# Typical costs are judged from about this many of them.
SAMPLE_SIZE = 20_000


class CostScale:
    """How large the factors' finite costs are, which sets tolerances, temperatures and margins.

    Parameters
    ----------
    largest, lowest : (n_factors,) ndarray
        No finite cost of a factor is further from 0 than the first, or below the second.
    sample : callable
        Gives the finite costs of some evenly spaced factors.

    Attributes
    ----------
    total : float
        The sum of ``largest``.
    """

    def __init__(
        self,
        largest: NDArray[np.float64],
        lowest: NDArray[np.float64],
        sample: Callable[[], NDArray[np.float64]],
    ) -> None:
        self.largest, self.total = largest, float(largest.sum())
        self._depth, self._sample = -float(lowest.clip(max=0).sum()), sample

    @property
    def trivial_bound(self) -> float:
        """A lower bound on the factors' costs that takes no work."""
        return -self._depth - self.rounding(0)

    def rounding(self, size: float) -> float:
        """Give the most that rounding adds to a least cost, made of terms of this total size."""
        return 2.0**-48 * (size + self._depth)

    @cached_property
    def small(self) -> float:
        """A cost that is small, though not 0, even if most are huge to forbid their labels."""
        return self._quantile(0.05)

    @cached_property
    def typical(self) -> float:
        """About the median cost other than 0; 0 if there is none."""
        return self._quantile(0.5)

    def _quantile(self, share: float) -> float:
        return float(self._sizes[int(share * len(self._sizes))]) if self._sizes.size else 0.0

    @cached_property
    def _sizes(self) -> NDArray[np.float64]:
        sizes = np.abs(self._sample())
        return np.sort(sizes[sizes > 0])


class PreparedNetwork(ABC):
    """The same energy on a `Graph`, where each node's least cost is 0.

    A `PairwiseNetwork` keeps the structure of its edge costs. A `FactorGraph` takes any tables.

    Attributes
    ----------
    source : FlatNetwork
        The network as it was given. ``source.graph.unpack`` carries answers back to it.
    flat : FlatNetwork
        The new form. Its energies are those of ``source``, less ``constant``.
    cheapest : (n_nodes,) ndarray
        Each node's label of the least cost.
    n_factors : int
        The number of edges and other factors.
    """

    n_factors: int

    def __init__(self, source: FlatNetwork) -> None:
        packed = source.packed()
        costs, self.cheapest = np.empty_like(packed.costs), np.empty(len(packed.costs), np.int32)

        def lower_to_zero(part: slice) -> float:
            rows = packed.costs[part]
            self.cheapest[part] = labels = rows.argmin(axis=1)
            floor = rows[np.arange(len(rows)), labels]
            np.subtract(rows, floor[:, None], out=costs[part])
            return float(floor.sum())

        self.source = source
        self.constant = packed.offset + math.fsum(each(lower_to_zero, chunks(len(costs), _PART)))
        self.flat = FlatNetwork(packed.graph, costs, packed.pairs, 0, packed.others)
        self.n_nodes, self.n_labels = packed.costs.shape

    @property
    @abstractmethod
    def tree_order(self) -> NDArray[np.int64] | None:
        """The nodes, each after its parent; ``None`` if there is a cycle."""

    @property
    @abstractmethod
    def scale(self) -> CostScale:
        """How large the factors' costs are."""

    @property
    @abstractmethod
    def has_hard_constraints(self) -> bool:
        """Whether any cost of a factor may be infinite."""

    @property
    @abstractmethod
    def has_integer_costs(self) -> bool:
        """Whether every finite cost is a whole number, and so every energy."""

    @property
    @abstractmethod
    def sweep_steps(self) -> int:
        """The steps that it takes to weigh each label of each node, given its neighbours'."""

    @property
    @abstractmethod
    def message_steps(self) -> float:
        """The steps that it takes to send every min-sum message."""

    @cached_property
    def typical_node_cost(self) -> float:
        """The median of the nodes' largest finite costs other than 0; 0 if there is none."""
        largest = finite_part(self.flat.costs).max(axis=1, initial=0)
        return float(np.median(largest[largest > 0])) if largest.any() else 0.0

    def as_pairwise(self) -> "PairwiseNetwork | None":
        """Give the network with its adjacency lists, if it is held so. Those are the quicker."""
        return None

    @abstractmethod
    def as_factor_graph(self) -> "FactorGraph":
        """Give the same ``flat`` energy as a factor graph."""

    def batches(self, steps: float) -> list[tuple[int, int]]:
        """Part the nodes into runs that take a moment, if all together take this many steps."""
        size = math.ceil(_BATCH * self.n_nodes / max(steps, 1))
        return [(part.start, part.stop) for part in chunks(self.n_nodes, size)]
