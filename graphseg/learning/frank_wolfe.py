"""Block-coordinate Frank-Wolfe on the dual of the structured SVM (Lacoste-Julien et al. 2013).

Each block of examples holds a mixture of labellings, of which only the mean loss and the mean
features, less the truth's, are kept. A step moves one block's mixture towards its most violated
labelling, by exact line search. With ``s`` and ``ℓ`` the sums of these over the blocks, the weights
are ``w = s / ridge``, clipped where they may not be negative, and ``ℓ − ½ ridge · w²`` is a lower
bound. No QP is solved, so a step costs little more than inference, however many weights there are.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..core.jit import float_kernel, inline
from ..core.limits import check_memory
from ..core.parallel import each
from ..core.progress import track
from .objective import LearningCurve, Objective
from .oracles import LossAugmentedOracle
from .tree_inference import Floats, Forest, LinearCosts, viterbi

# Trees share a block where the blocks' mixtures would otherwise hold more numbers than this.
_MOST_VALUES = 2**25
# Once in so many passes, every block is visited, and one more pass finds the objective.
_PASSES_A_CHECK = 5


class Dual(NamedTuple):
    """The blocks' mixtures and last gaps, the sum of their features, and the weights from that.

    ``variances`` is 1 over each weight's ridge, and ``floors`` its least value: 0 or ``−inf``.
    """

    losses: Floats
    gaps: Floats
    features: Floats
    total: Floats
    weights: Floats
    variances: Floats
    floors: Floats


class Blocks(Protocol):
    """Training examples, in blocks that are solved one at a time."""

    def __len__(self) -> int: ...

    def sweep(self, dual: Dual, order: NDArray[np.intp]) -> None:
        """Take a step in each of these blocks."""

    def hinge(self, weights: Floats) -> tuple[float, float]:
        """Give the summed hinge loss as found, and an upper bound on it."""


def frank_wolfe(
    objective: Objective, blocks: Blocks, tolerance: float | None, max_iterations: int, seed: int
) -> tuple[Floats, LearningCurve]:
    """Pass over the blocks until the duality gap is below ``tolerance`` times the objective.

    By default that is 0.001, and 0.1 after 50 passes: the gap goes on closing slowly, long after
    the labels have settled.
    """
    n_nodes, n_weights = objective.n_nodes, len(objective.units)
    check_memory(8 * len(blocks) * n_weights, "Frank-Wolfe's dual variables")
    variances = 1 / (objective.ridge * objective.units**2 * n_nodes)
    floors = np.where(objective.nonnegative, 0, -np.inf)
    mixtures = np.zeros(len(blocks)), np.zeros(len(blocks)), np.zeros((len(blocks), n_weights))
    dual = Dual(*mixtures, np.zeros(n_weights), np.zeros(n_weights), variances, floors)
    rng, loss, total = np.random.default_rng(seed), 0.0, np.zeros(n_weights)
    best, value, upper_bound, bound = total, np.inf, np.inf, 0.0
    values: list[float] = []
    bounds: list[float] = []
    for done in track(range(max_iterations), "Learning"):
        is_due = done % _PASSES_A_CHECK == 0
        blocks.sweep(dual, _order(dual.gaps, is_due, rng))
        # The iterates zigzag, and their weighted average converges much sooner.
        share = 4 / (done + 4)
        loss, total = (
            loss + share * (dual.losses.sum() - loss),
            total + share * (dual.total - total),
        )
        weights = np.maximum(total * variances, floors)
        penalty = objective.penalty(weights * objective.units)
        bound = max(bound, loss / n_nodes - penalty)
        if is_due or done == max_iterations - 1:
            found, at_most = (penalty + part / n_nodes for part in blocks.hinge(weights))
            if found < value:
                best, value, upper_bound = weights, max(found, bound), at_most
        values.append(value)
        bounds.append(min(bound, value))
        enough = (1e-3 if done < 50 else 0.1) if tolerance is None else tolerance
        if converged := bool(value - bound <= enough * value + 1e-9):
            break
    return best * objective.units, LearningCurve.with_gap(values, bounds, converged, upper_bound)


def _order(gaps: Floats, is_due: bool, rng: np.random.Generator) -> NDArray[np.intp]:
    """Draw blocks in proportion to their last gaps (Osokin et al. 2016), or all if that is due."""
    if is_due or not gaps.any():
        return rng.permutation(len(gaps))
    ends = np.cumsum(gaps)
    points = (np.arange(len(gaps)) + rng.random()) / len(gaps) * ends[-1]
    return rng.permutation(np.searchsorted(ends[:-1], points, "right"))


@float_kernel
def _step(dual: Dual, block: int, loss: float, features: Floats) -> None:
    """Move a block's mixture towards a labelling with this loss and these relative features."""
    own, total, weights, variances = dual.features[block], dual.total, dual.weights, dual.variances
    gap, curvature = loss - dual.losses[block], 0.0
    for i in range(len(own)):
        change = features[i] - own[i]
        gap -= weights[i] * change
        curvature += variances[i] * change * change
    dual.gaps[block] = max(gap, 0.0)
    if gap <= 0:
        return
    # Clipping only lessens the curvature, so this step never overshoots.
    rate, floors = 1.0 if gap >= curvature else gap / curvature, dual.floors
    dual.losses[block] += rate * (loss - dual.losses[block])
    for i in range(len(own)):
        change = rate * (features[i] - own[i])
        own[i] += change
        total[i] += change
    for i in range(len(own)):
        free = total[i] * variances[i]
        weights[i] = free if free > floors[i] else floors[i]


class EngineBlocks:
    """Any networks. An engine solves each block in one call."""

    def __init__(self, oracles: Sequence[LossAugmentedOracle]) -> None:
        self._oracles = oracles

    def __len__(self) -> int:
        return len(self._oracles)

    def sweep(self, dual: Dual, order: NDArray[np.intp]) -> None:
        for block in order.tolist():
            loss, difference, _ = self._oracles[block](dual.weights)
            _step(dual, block, float(loss), -difference)

    def hinge(self, weights: Floats) -> tuple[float, float]:
        found = each(lambda oracle: oracle(weights), self._oracles)
        hinges = (max(one.loss + float(weights @ one.difference), 0.0) for one in found)
        return sum(hinges), sum(one.upper_bound for one in found)


class ForestBlocks:
    """Chains and trees, each a block. A whole pass is one compiled loop."""

    def __init__(self, forest: Forest, class_weights: Floats, n_weights: int) -> None:
        roots = np.flatnonzero(forest.parents < 0)
        self._starts = np.append(
            roots[:: 1 + len(roots) * n_weights // _MOST_VALUES], len(forest.truth)
        )
        self._losses = class_weights[forest.truth]
        wrong = forest.truth[:, None] != np.arange(len(class_weights))
        self._forest = forest._replace(fixed=forest.fixed - self._losses[:, None] * wrong)
        # Features such as pixels or words are mostly 0, so the loops read just the others.
        rows, columns = np.nonzero(forest.nodes.features)
        row_starts = np.searchsorted(rows, np.arange(len(forest.truth) + 1))
        self._nonzero = row_starts, columns.astype(np.uint32), forest.nodes.features[rows, columns]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def sweep(self, dual: Dual, order: NDArray[np.intp]) -> None:
        _sweep(dual, order, self._starts, self._forest, self._nonzero, self._losses)

    def hinge(self, weights: Floats) -> tuple[float, float]:
        forest, labels = self._forest, np.empty_like(self._forest.truth)
        costs = forest.fixed + forest.nodes.features @ forest.nodes.parameters(weights)
        tables, features = forest.edges.parameters(weights), np.zeros_like(weights)
        viterbi(forest.parents, costs, forest.edges.features, tables, 0, labels)
        loss = _compare(forest, self._nonzero, self._losses, 0, labels, features)
        return (loss - float(weights @ features),) * 2


Nonzero = tuple[NDArray[np.intp], NDArray[np.uint32], Floats]


@float_kernel
def _sweep(
    dual: Dual,
    order: NDArray[np.intp],
    starts: NDArray[np.intp],
    forest: Forest,
    nonzero: Nonzero,
    losses: Floats,
) -> None:
    row_starts, columns, values = nonzero
    by_label, tables = np.empty(forest.nodes.scale.shape), np.empty(forest.edges.scale.shape)
    features = np.empty(len(dual.weights))
    for block in order:
        first, size = starts[block], starts[block + 1] - starts[block]
        _fill_parameters(forest.nodes, dual.weights, by_label)
        _fill_parameters(forest.edges, dual.weights, tables)
        costs, labels = forest.fixed[first : first + size].copy(), np.empty(size, np.intp)
        for row in range(size):
            for entry in range(row_starts[first + row], row_starts[first + row + 1]):
                column, value = columns[entry], values[entry]
                for label in range(costs.shape[1]):
                    costs[row, label] += value * by_label[column, label]
        viterbi(forest.parents, costs, forest.edges.features, tables, first, labels)
        features[:] = 0
        _step(dual, block, _compare(forest, nonzero, losses, first, labels, features), features)


@inline
def _fill_parameters(costs: LinearCosts, weights: Floats, out: Floats) -> None:
    index, scale, entries = costs.indices.ravel(), costs.scale.ravel(), out.reshape(out.size)
    for i in range(len(entries)):
        entries[i] = scale[i] * weights[np.uintp(index[i])]


@float_kernel
def _compare(
    forest: Forest,
    nonzero: Nonzero,
    losses: Floats,
    first: int,
    labels: NDArray[np.intp],
    features: Floats,
) -> float:
    """Add the features of some trees' labels, less the truth's, to ``features``. Give the loss."""
    row_starts, columns, values = nonzero
    nodes, edges, truth, n_labels = forest.nodes, forest.edges, forest.truth, forest.fixed.shape[1]
    loss = 0.0
    for node in range(first, first + len(labels)):
        found, true, parent = labels[node - first], truth[node], forest.parents[node]
        if found != true:
            loss += losses[node]
            for entry in range(row_starts[node], row_starts[node + 1]):
                f = columns[entry]
                features[nodes.indices[f, found]] += values[entry] * nodes.scale[f, found]
                features[nodes.indices[f, true]] -= values[entry] * nodes.scale[f, true]
        if parent >= 0:
            found, true = found * n_labels + labels[parent - first], true * n_labels + truth[parent]
            for f in range(len(edges.indices)):
                features[edges.indices[f, found]] += edges.features[node, f] * edges.scale[f, found]
                features[edges.indices[f, true]] -= edges.features[node, f] * edges.scale[f, true]
    return loss
