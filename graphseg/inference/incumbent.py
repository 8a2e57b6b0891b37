"""The incumbent: the best labelling and the best lower bound that a run has found so far."""

from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..network.flat import FlatNetwork
from .base import Solution
from .factor_graph import FactorGraph
from .monitor import Monitor
from .pairwise import PairwiseNetwork
from .prepared import PreparedNetwork
from .regionwise import take_better_regions
from .result import Status

# A gap that is this small a share of the energy proves a labelling optimal.
_CLOSED = 1e-9


Network = TypeVar("Network", bound=PreparedNetwork, covariant=True)
Part = TypeVar("Part", bound=PreparedNetwork)


def prepare(flat: FlatNetwork) -> PreparedNetwork:
    """Give a network of edges and factor tables in the quickest form that holds it."""
    return FactorGraph(flat) if flat.others else PairwiseNetwork(flat)


class Incumbent(Generic[Network]):
    """Labels that only ever improve, and a bound that only ever rises.

    ``labels``, ``energy`` and ``bound`` are those of ``network.flat``. Without a ``start``, each
    node has its cheapest label. If it ``rounds_up``, a bound on whole-numbered energies is raised
    to the next whole number.
    """

    def __init__(
        self, network: Network, start: NDArray[np.int32] | None, rounds_up: bool = False
    ) -> None:
        self._rounds_up = rounds_up and network.has_integer_costs
        self.network = network
        self.labels = network.cheapest.copy() if start is None else network.source.graph.pack(start)
        self.energy = network.flat.energy(self.labels)
        self.bound = -np.inf
        self._loosest = np.inf

    @cached_property
    def tolerance(self) -> float:
        """The gap that counts as none."""
        if self.energy == np.inf:
            return 0.0
        scale, here = self.network.scale, abs(self.energy)
        # The constant must neither loosen a proof, nor hide the energy that it cancels.
        size = min(here, abs(self.energy + self.network.constant))
        # Costs of both signs can leave an energy of 0, with nothing to compare the gap to.
        floor = min(scale.small, max(-scale.trivial_bound, 1e-4 * here))
        return min(_CLOSED * max(size, floor), self._loosest)

    def on(self, part: Part, labels: NDArray[np.int32]) -> "Incumbent[Part]":
        """Give the incumbent of a part of this problem, whose proofs are at least as strict."""
        best = Incumbent(part, labels)
        best._loosest = self.tolerance or np.inf
        return best

    @property
    def is_optimal(self) -> bool:
        """Whether the bound has met the energy. Both are infinite if nothing is allowed."""
        return self.bound >= self.energy - self.tolerance or self.bound == np.inf

    def offer(self, labels: NDArray[np.integer]) -> bool:
        """Take over the parts of a labelling that are better. Tell whether there were any."""
        improved = take_better_regions(
            self.network, self.labels, labels.astype(np.int32, copy=False)
        )
        if improved:
            self.energy = self.network.flat.energy(self.labels)
            vars(self).pop("tolerance", None)
        return improved

    def raise_bound(self, bound: float) -> None:
        """Keep a true lower bound, if it is higher than the one so far."""
        self.bound = max(self.bound, float(np.ceil(bound)) if self._rounds_up else bound)

    def report(self, monitor: Monitor) -> None:
        """Record a step of the run, unless its callback has ended it."""
        if monitor.interruption != "stopped":
            monitor.report(self.energy + self.network.constant, self.unpacked, self._known_bound())

    def solution(self, status: Status, **found: Any) -> Solution:
        """Give the answer, with ``status`` unless it is proved optimal."""
        status = "optimal" if self.is_optimal else status
        return Solution(self.unpacked(), status, self._known_bound(), **found)

    def unpacked(self) -> NDArray[np.int32]:
        """Give the labels in the shape of the network as it was given."""
        return self.network.source.graph.unpack(self.labels)

    @property
    def whole_bound(self) -> float:
        """The bound on the network as it was given."""
        bound, constant = min(self.bound, self.energy), self.network.constant
        if bound == np.inf:
            return bound
        return bound + constant - self.network.scale.rounding(abs(bound) + abs(constant))

    def _known_bound(self) -> float | None:
        return None if self.bound == -np.inf else self.whole_bound
