"""What Gibbs and Metropolis share: sweeps that change one node at a time, on any graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline
from ...core.parallel import chunks
from ...network.flat import FlatNetwork
from ..adjacency import Adjacency, adjacency_of, arc_cost, arcs_of
from ..factor_graph import Factors, blocks_of, entry, factors_of, row_start, slots_of
from ..rows import Row
from .counter_rng import draw
from .sweeper import BATCH_WORK, Batch, GraphSweeper, Labels

# A chain that starts among forbidden pairs treats each as this cost, until it has left them.
_CONFLICT = 3.0


class SingleSiteSweeper(GraphSweeper):
    """Sweeps in which a kernel visits each node in turn."""

    def __init__(self, flat: FlatNetwork, kernel: Callable[..., None]) -> None:
        super().__init__(flat)
        self._kernel, self._adjacency = kernel, adjacency_of(self.packed)
        blocks = blocks_of(self.packed)
        self._factors = factors_of(blocks, len(self.blank)) if blocks else None

    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        n_nodes, changes = len(self.blank), np.zeros(len(keys))
        batch, scratch = Batch(states, keys, betas, changes), np.empty((2, self.flat.n_labels))
        # A sweep is cut up only if it exceeds a batch, and then it comes alone.
        for part in chunks(n_nodes, n_nodes * BATCH_WORK // max(self.work, 1)):
            self._kernel(
                self.packed.costs,
                self._adjacency,
                self._factors,
                batch,
                part.start,
                part.stop,
                scratch,
            )
        return changes


@lean_inline
def begin_row(states: Labels, sweep: int, first: int) -> None:
    """Begin the row that a sweep changes, in its first part, as a copy of the one before."""
    for node in range(states.shape[1] if first == 0 else 0):
        states[sweep + 1, node] = states[sweep, node]


@lean_inline
def min_conflicts(
    costs: Row,
    adjacency: Adjacency,
    factors: Factors | None,
    labels: Labels,
    node: Any,
    variate: np.float32,
    scratch: Row,
) -> int:
    """Draw a label for a node in conflict with its neighbours, favouring fewer conflicts."""
    conflicts = scratch[0]
    for label in range(len(conflicts)):
        conflicts[label] = 0.0 if costs[node, label] < np.inf else np.inf
        for arc in arcs_of(adjacency, node):
            other = labels[adjacency.neighbours[arc]]
            conflicts[label] += arc_cost(adjacency, arc, np.uint16(label), other) == np.inf
        if factors is not None:
            for slot in slots_of(factors, node):
                cost = entry(factors, slot, row_start(factors, slot, labels), label)
                conflicts[label] += cost == np.inf
    return draw(conflicts, _CONFLICT, variate, scratch[1])
