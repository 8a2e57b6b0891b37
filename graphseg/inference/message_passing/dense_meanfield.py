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

from ...core.jit import float_kernel, lean_kernel
from ...core.parallel import chunks, each, one_blas_thread
from ...network.dense import DenseKernels
from ...network.permutohedral import BLOCK, Floats, padded, padded_width

# Smaller probabilities count as 0, since products of them would be subnormal, and slow.
_LEAST_LOGIT = np.float32(-50)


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
        self._blocks = chunks(len(costs), BLOCK)
        self._splatted: list[list[Floats]] = []
        self.beliefs = np.zeros(costs.shape, np.float32)
        if beliefs is None:
            self.update()
        else:
            self.adopt(beliefs)

    def update(self) -> float:
        """Give every node its best distribution under the messages. Give the largest change."""
        rewards = self._rewards()

        def update_block(index: int) -> tuple[float, list[Floats]]:
            rows = self._logits(index, rewards)
            _subtract_maximum(rows)
            change = _normalise(np.exp(rows, out=rows), self.beliefs[self._blocks[index]])
            return change, self._splat(index, rows)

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
        self._splatted = each(lambda i: self._splat(i, padded(beliefs[self._blocks[i]])), indices)
        return change

    def labels(self) -> NDArray[np.int32]:
        """Give each node's likeliest label."""
        parts = each(lambda block: self.beliefs[block].argmax(axis=1), self._blocks)
        return np.concatenate([np.zeros(0, int), *parts], dtype=np.int32)

    def _splat(self, index: int, rows: Floats) -> list[Floats]:
        return [kernel.lattice.splat(index, rows) for kernel in self._kernels]

    def _rewards(self) -> list[Floats]:
        """Blur each lattice, and apply the table there: it has fewer vertices than nodes."""

        def of_kernel(number: int) -> Floats:
            lattice, table = self._kernels[number]
            blurred = lattice.blur([splatted[number] for splatted in self._splatted])
            return blurred[:, : len(table)] @ padded(-table)

        with one_blas_thread():
            return each(of_kernel, range(len(self._kernels) if self._splatted else 0))

    def _logits(self, index: int, rewards: list[Floats]) -> Floats:
        costs = self._costs[self._blocks[index]]
        rows = np.empty((len(costs), padded_width(costs.shape[1])), np.float32)
        _negate(costs, rows)
        for kernel, values in zip(self._kernels, rewards, strict=False):
            kernel.lattice.slice(index, values, rows)
        return rows


@lean_kernel
def _negate(costs: NDArray[Any], rows: Floats) -> None:
    """Write how much each label costs less than the cheapest, which float32 holds precisely."""
    n_labels = costs.shape[1]
    for i in range(len(costs)):
        least = costs[i, 0]
        for label in range(n_labels):
            least = min(least, costs[i, label])
        for label in range(n_labels):
            rows[i, label] = least - costs[i, label]
        for label in range(rows.shape[1] - n_labels):
            rows[i, np.uint64(n_labels + label)] = -np.inf


@lean_kernel
def _subtract_maximum(rows: Floats) -> None:
    for i in range(len(rows)):
        top = rows[i, 0]
        for label in range(rows.shape[1]):
            top = max(top, rows[i, label])
        for label in range(rows.shape[1]):
            logit = rows[i, label] - top
            rows[i, label] = logit if logit > _LEAST_LOGIT else np.float32(-np.inf)


@float_kernel
def _normalise(rows: Floats, beliefs: Floats) -> float:
    """Scale each row to sum to 1, copy it into ``beliefs``, and give the largest change there."""
    change = np.float32(0)
    for i in range(len(rows)):
        total, moved = np.float32(0), np.float32(0)
        for label in range(rows.shape[1]):
            total += rows[i, label]
        for label in range(rows.shape[1]):
            rows[i, label] /= total
        for label in range(beliefs.shape[1]):
            moved += abs(rows[i, label] - beliefs[i, label])
            beliefs[i, label] = rows[i, label]
        change = max(change, moved / np.float32(2))
    return float(change)
