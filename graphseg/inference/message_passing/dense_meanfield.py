"""Mean field under dense kernels, whose messages are Gaussian filters of the beliefs.

All nodes are updated at once, and each hears its own message too. For Potts costs that is the
concave-convex procedure, which converges.

References
----------
P. Krähenbühl and V. Koltun (2013). Parameter learning and convergent inference for dense random
fields. ICML.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...core.parallel import each, one_blas_thread
from ...core.simd import Lanes, aligned_zeros, as_vectors, exp, lane_max, lane_sum, maximum
from ...network.dense import DenseKernels
from ...network.permutohedral import Floats, blocks_of, padded, padded_width, vectors

_TILE = 64  # These rows stay in the first cache.


class DenseMessages:
    """The beliefs of all nodes, as splatted onto each kernel's lattice.

    Parameters
    ----------
    dense : DenseKernels
    costs : (n_nodes, K) ndarray
        The node costs.
    beliefs : (n_nodes, K) ndarray, optional
        Where to start; by default from the node costs alone.
    """

    def __init__(
        self, dense: DenseKernels, costs: NDArray[Any], beliefs: NDArray[Any] | None = None
    ) -> None:
        self._kernels, self._costs = dense.kernels, costs
        self._blocks = blocks_of(len(costs))
        self._splatted: list[list[Floats]] = []
        self._rows = aligned_zeros((len(costs), padded_width(costs.shape[1])), np.float32)
        self.beliefs = self._rows[:, : costs.shape[1]]
        if beliefs is None:
            self.update()
        else:
            self.adopt(beliefs)

    def update(self, is_last: bool = False) -> float:
        """Give every node its best distribution under the messages. Give the largest change."""
        rewards = self._rewards()

        def update_block(index: int) -> tuple[float, list[Floats]]:
            rows = self._rows[self._blocks[index]]
            change = _softmax(vectors(self._logits(index, rewards)), vectors(rows))
            return change, [] if is_last else self._splat(index, rows)

        self._splatted = []  # Their memory serves for the new ones.
        done = each(update_block, range(len(self._blocks)))
        self._splatted = [splatted for _, splatted in done]
        return max((change for change, _ in done), default=0.0)

    def expected_costs(self) -> NDArray[np.float64]:
        """Give the node costs plus the messages, up to a constant in each row."""
        rewards, costs = self._rewards(), np.empty(self._costs.shape)
        n_labels = self._costs.shape[-1]

        def fill(index: int) -> None:
            costs[self._blocks[index]] = -self._logits(index, rewards)[:, :n_labels]

        each(fill, range(len(self._blocks)))
        return costs

    def adopt(self, beliefs: NDArray[Any]) -> float:
        """Take beliefs that were found elsewhere. Give the largest change."""
        change = float(np.abs(beliefs - self.beliefs).max(initial=0))
        self.beliefs[:] = beliefs
        indices = range(len(self._blocks))
        self._splatted = each(lambda i: self._splat(i, self._rows[self._blocks[i]]), indices)
        return change

    def labels(self) -> NDArray[np.int32]:
        """Give each node's likeliest label."""
        labels = np.empty(len(self._rows), np.int32)
        each(lambda block: np.copyto(labels[block], self._rows[block].argmax(1)), self._blocks)
        return labels

    def _splat(self, index: int, rows: Floats) -> list[Floats]:
        return [kernel.lattice.splat(index, rows) for kernel in self._kernels]

    def _rewards(self) -> list[Floats]:
        """Blur each lattice, and apply the table there: it has fewer vertices than nodes."""

        def of_kernel(number: int) -> Floats:
            lattice, table = self._kernels[number]
            blurred = lattice.blur(
                lattice.gather([splatted[number] for splatted in self._splatted])
            )
            return blurred[:, : len(table)] @ padded(-table)

        with one_blas_thread():
            return each(of_kernel, range(len(self._kernels) if self._splatted else 0))

    def _logits(self, index: int, rewards: list[Floats]) -> Floats:
        costs = self._costs[self._blocks[index]]
        rows = np.empty((len(costs), padded_width(costs.shape[1])), np.float32)
        _negate(costs, costs.dtype != np.float32, rows)
        for kernel, values in zip(self._kernels, rewards, strict=False):
            kernel.lattice.slice(index, values, rows)
        return rows


@lean_kernel
def _negate(costs: NDArray[Any], from_least: bool, rows: Floats) -> None:
    """Write minus the costs. Float32 holds other types precisely only ``from_least`` cost on."""
    n_labels = costs.shape[1]
    for i in range(len(costs)):
        least = costs[i, 0] if from_least else costs.dtype.type(0)
        for label in range(n_labels * from_least):
            least = min(least, costs[i, label])
        for label in range(n_labels):
            rows[i, label] = least - costs[i, label]
        for label in range(np.uint64(n_labels), np.uint64(rows.shape[1])):
            rows[i, label] = -np.inf


@lean_kernel
def _softmax(logits: Floats, beliefs: Floats) -> float:
    """Turn each row into its beliefs, and give the largest change in those."""
    rows, out, change = as_vectors(logits), as_vectors(beliefs), 0.0
    for first in range(0, len(rows), _TILE):
        tile, own = rows[first : first + _TILE], out[first : first + _TILE]
        # Most rows are one vector. Told so, the compiler leaves out the inner loops.
        if rows.shape[1] == 1:
            change = maximum(_softmax_tile(tile, own, 1), change)
        else:
            change = maximum(_softmax_tile(tile, own, rows.shape[1]), change)
    return float(lane_max(change))


@lean_inline
def _softmax_tile(logits: Floats, beliefs: Floats, n_vectors: int) -> Lanes:
    """In three short loops, the processor works on several rows at once."""
    for i in range(len(logits)):
        top = -np.inf
        for part in range(n_vectors):
            top = maximum(logits[i, part], top)
        for part in range(n_vectors):
            logits[i, part] -= lane_max(top)
    for i in range(len(logits)):
        for part in range(n_vectors):
            logits[i, part] = exp(logits[i, part])
    change = 0.0
    for i in range(len(logits)):
        total = logits[i, 0]
        for part in range(1, n_vectors):
            total += logits[i, part]
        scale = np.float32(1) / lane_sum(total)
        for part in range(n_vectors):
            change = maximum(abs(logits[i, part] * scale - beliefs[i, part]), change)
            beliefs[i, part] = logits[i, part] * scale
    return change
