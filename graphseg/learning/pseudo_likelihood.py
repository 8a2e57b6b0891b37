"""Pseudo-likelihood (Besag 1975)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count
from ..core.jit import float_kernel
from .base import ConvexLearner
from .examples import Example, class_weights
from .objective import LearningCurve, Objective


@dataclass(kw_only=True)
class PseudoLikelihood(ConvexLearner):
    """Make each node's label likely, given its neighbours' true labels.

    It minimises ``½‖w‖² − C Σ_nodes log P(label | all other labels)``.

    It needs no inference, so it is quick on any network, and it recovers the weights that a field
    was sampled with. It trusts neighbours more than a segmenter should: see `MaxMargin` for that.

    Parameters
    ----------
    balanced : bool
        Let every class count as much as any other, however few nodes it has.
    max_iterations : int
        The most steps of L-BFGS.
    C, normalize, safeguard, max_nodes, seed
        As for `ConvexLearner`.

    References
    ----------
    .. [1] J. Besag, "Statistical analysis of non-lattice data", The Statistician 24(3), 1975.

    Examples
    --------
    Three in four of these pairs agree, so the Potts weight is ``ln 3``:

    >>> import graphseg as gs
    >>> pair = gs.MarkovNetwork(gs.Grid(2), 2).add("potts", gs.EdgeTerm())
    >>> PseudoLikelihood(C=1e4).fit([pair] * 4, [[0, 0], [1, 1], [0, 0], [0, 1]]).round(2)
    array([1.1])
    """

    balanced: bool = False
    max_iterations: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")

    def solve(self, objective: Objective) -> tuple[NDArray[np.float64], LearningCurve]:
        examples = objective.examples
        by_class = class_weights([e.truth for e in examples], objective.n_labels, self.balanced)
        sample_weights = [by_class[e.truth] for e in examples]
        if (
            objective.boundary_is_small
        ):  # A node on the boundary does not have its true conditional.
            sample_weights = [
                c * ~e.network.graph.pack(e.boundary)
                for c, e in zip(sample_weights, examples, strict=True)
            ]

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            parts = [_loss(e, c, weights) for e, c in zip(examples, sample_weights, strict=True)]
            return sum(part[0] for part in parts), np.sum([part[1] for part in parts], axis=0)

        return objective.lbfgs(loss, np.zeros(len(objective.units)), self.max_iterations)


def _loss(
    example: Example, sample_weights: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Give ``−Σ log P(label | neighbours)`` over an example's nodes, and its gradient."""
    value, by_cost = log_loss(example.conditional_costs(weights), example.truth, sample_weights)
    return value, np.sum([f.gradient(by_cost, len(weights)) for f in example.local_features], 0)


@float_kernel
def log_loss(
    costs: NDArray[np.float64], truth: NDArray[np.int32], sample_weights: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Give the weighted ``−Σ log P(truth)``, where ``P ∝ exp(−costs)``, and its gradient."""
    loss, by_cost = 0.0, np.empty_like(costs)
    for node in range(len(costs)):
        least, total = np.inf, 0.0
        for label in range(costs.shape[1]):
            least = min(least, costs[node, label])
        for label in range(costs.shape[1]):
            by_cost[node, label] = math.exp(least - costs[node, label])
            total += by_cost[node, label]
        for label in range(costs.shape[1]):
            by_cost[node, label] *= -sample_weights[node] / total
        by_cost[node, truth[node]] += sample_weights[node]
        loss += sample_weights[node] * (costs[node, truth[node]] - least + math.log(total))
    return loss, by_cost
