"""Sum-product messages, as probabilities wherever a float can hold them."""

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ..linked import LinkedNetwork
from ..links import AGREEMENT, POTTS
from ..monitor import Monitor
from .messages import Messages
from .sum_product_kernels import Weights, multiply_messages, sweep

# No product leaves a float's range while the costs of each node's edges add up to at most this.
_MOST_AT_A_NODE = 150.0
# A label that costs this much more than another then adds nothing to any sum.
_NEGLIGIBLE = 400.0
# The bonus of an edge that repels more strongly would cancel the sum that it is added to.
_LEAST_PULL = -5.0
_MOST_ENTRIES = 2**24


def sum_messages(network: LinkedNetwork, damping: float) -> Messages:
    """Give sum-product messages: probabilities if they fit, and else costs, which are slower."""
    fits = not network.forbids_pairs and network.at_stake().max(initial=0) <= _MOST_AT_A_NODE
    if fits and (found := _as_bonus(network) or _as_tables(network)):
        return _Products(network, damping, *found)
    return Messages(network, soft=True, damping=damping)


class _Products(Messages):
    """Messages of probabilities. Their ``weights`` leave out a ``constant`` cost."""

    def __init__(
        self, network: LinkedNetwork, damping: float, weights: Weights, constant: float
    ) -> None:
        super().__init__(network, soft=True, damping=damping)
        self._weights, self._constant, costs = weights, constant, network.flat.costs
        self.state = self.state._replace(costs=np.exp(-costs) * (costs < _NEGLIGIBLE))
        self.state.messages.fill(1)

    def _send(self, direction: int, first: int, last: int, threshold: float) -> bool:
        arrays = self.network.links.adjacency, self._weights, self.state
        sweep(*arrays, direction, first, last, threshold, self._scratch, self._labels)
        return True

    def decode(self, monitor: Monitor) -> NDArray[np.int32]:
        return self._labels

    def as_costs(self) -> NDArray[np.float64]:
        return -np.log(self.state.messages)

    def beliefs(self) -> NDArray[np.float64]:
        received = np.ones(self.state.costs.shape)
        multiply_messages(self.network.links.adjacency, self.state.messages, received)
        return np.subtract(self.network.flat.costs, np.log(received, out=received), out=received)

    @property
    def total(self) -> float:
        return super().total + self._constant


def _as_bonus(network: LinkedNetwork) -> tuple[Weights, float] | None:
    adjacency, rewards, form, _ = network.links
    if form > AGREEMENT or not network.n_edges:
        return None
    apart = adjacency.strength * adjacency.tables[0, 0, -1]
    pull = apart[:, None] if form == POTTS else apart[:, None] + rewards
    if pull.min() < _LEAST_PULL:
        return None
    return Weights(np.expm1(pull), np.empty((0, 0, 0)), np.empty(0, np.intp)), float(apart.sum())


def _as_tables(network: LinkedNetwork) -> tuple[Weights, float] | None:
    *_, strength, tables = network.links.adjacency
    if network.links.rewards.any():
        return None
    if len(tables) == 1:
        strength, table_of = np.unique(strength, return_inverse=True)
        if len(strength) * tables.size > _MOST_ENTRIES:
            return None
    else:
        table_of = np.arange(len(tables))
        check_memory(2 * tables.nbytes, "A table of weights for each edge")
    return Weights(np.empty((0, 0)), np.exp(-strength[:, None, None] * tables), table_of), 0.0
