"""Pseudo-likelihood (Besag 1975)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count
from ..core.jit import float_kernel
from .curve import LearningCurve
from .examples import Example
from .labelled import class_weights
from .learner import BaseLearner
from .problem import Problem


@dataclass(kw_only=True)
class PseudoLikelihood(BaseLearner):
    """Make each node's label likely, given its neighbours' true labels.

    It needs no inference, so it is quick on any network, and it recovers the weights that a field
    was sampled with. It trusts neighbours more than a segmenter should: see `MaxMargin` for that.

    Parameters
    ----------
    balanced : bool
        Let every class count as much as any other, however few nodes it has.
    max_iterations : int
        The most steps of L-BFGS.
    C, normalize, max_nodes, seed
        As for `BaseLearner`.
    """

    balanced: bool = False
    max_iterations: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")

    def solve(self, problem: Problem) -> tuple[NDArray[np.float64], LearningCurve]:
        examples = problem.examples
        by_class = class_weights([e.truth for e in examples], problem.n_labels, self.balanced)
        counted = [by_class[e.truth] for e in examples]
        if problem.rim_is_small:  # A node on the rim does not have its true conditional.
            counted = [
                c * ~e.network.graph.pack(e.rim) for c, e in zip(counted, examples, strict=True)
            ]

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            parts = [_loss(e, c, weights) for e, c in zip(examples, counted, strict=True)]
            return sum(part[0] for part in parts), np.sum([part[1] for part in parts], axis=0)

        return problem.descend(loss, np.zeros(len(problem.units)), self.max_iterations)


def _loss(
    example: Example, counted: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Give ``−Σ log P(label | neighbours)`` over an example's nodes, and its gradient."""
    value, by_cost = log_loss(example.conditional_costs(weights), example.truth, counted)
    gradient = [_gradient(features, count, by_cost) for count, features in example.local_features]
    return value, np.concatenate(gradient)


@float_kernel
def log_loss(
    costs: NDArray[np.float64], truth: NDArray[np.int32], counted: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Give ``−Σ counted · log P(truth)`` where ``P ∝ exp(−costs)``, and its gradient by them."""
    loss, by_cost = 0.0, np.empty_like(costs)
    for node in range(len(costs)):
        least, total = np.inf, 0.0
        for label in range(costs.shape[1]):
            least = min(least, costs[node, label])
        for label in range(costs.shape[1]):
            by_cost[node, label] = math.exp(least - costs[node, label])
            total += by_cost[node, label]
        for label in range(costs.shape[1]):
            by_cost[node, label] *= -counted[node] / total
        by_cost[node, truth[node]] += counted[node]
        loss += counted[node] * (costs[node, truth[node]] - least + math.log(total))
    return loss, by_cost


def _gradient(features: NDArray[Any], count: int, by_cost: NDArray[np.float64]) -> NDArray[Any]:
    """Carry a gradient by `local_costs` back to the term's weights."""
    if features.shape[1] == 1:
        return (by_cost.T @ features[:, 0]).ravel()
    if count == 1:
        return np.array([np.vdot(by_cost, features)])
    by_label = np.einsum("nk,nkf->kf", by_cost, features)
    return by_label.ravel() if by_label.size == count else by_label.sum(axis=0)
