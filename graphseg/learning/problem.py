"""A learning problem, in units that suit an optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.progress import track
from .curve import LearningCurve
from .examples import Example

# Nodes on the rim count only if the others are fewer than this share.
_ENOUGH_WHOLE = 0.05


class Problem:
    """Minimise ``½ Σ ridge · v² + loss / n_nodes``, where ``v`` is the weights times ``units``.

    That is the learner's objective divided by ``C · n_nodes``. A step of 1 in any entry of ``v``
    changes a node's costs by about 1.

    Attributes
    ----------
    idle : ndarray of bool
        The weights that make no difference to any example.
    rim_is_small : bool
        Whether enough nodes have all their neighbours to learn from those alone.
    """

    def __init__(self, examples: Sequence[Example], C: float, normalize: bool) -> None:
        self.examples = examples
        self.n_labels = examples[0].network.n_labels
        self.n_nodes = sum(len(example.truth) for example in examples)
        on_rim = sum(np.count_nonzero(example.rim) for example in examples)
        self.rim_is_small = self.n_nodes - on_rim >= _ENOUGH_WHOLE * self.n_nodes
        self.nonnegative = examples[0].network.nonnegative
        effects = np.sqrt(np.sum([e.squared_effects() for e in examples], axis=0) / self.n_nodes)
        self.idle = effects == 0
        self.units = np.where(self.idle, 1, effects)
        sizes = np.ones_like(effects) if normalize else 1 / self.units
        self.ridge = sizes**2 / (C * self.n_nodes)

    def clip(self, v: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give the nearest point with the right signs."""
        return np.where(self.nonnegative, np.maximum(v, 0), v)

    def weights(self, v: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn a point into the networks' weights."""
        return self.clip(v) / self.units

    def penalty(self, v: NDArray[np.float64]) -> float:
        """Give the objective's first part, for the size of the weights."""
        return float(self.ridge @ v**2 / 2)

    def per_node(self, features: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn a gradient of the summed loss by the weights into one of the objective by ``v``."""
        return features / (self.units * self.n_nodes)

    def descend(
        self,
        loss: Callable[[NDArray[np.float64]], tuple[float, NDArray[np.float64]]],
        start: NDArray[np.float64],
        max_iterations: int,
    ) -> tuple[NDArray[np.float64], LearningCurve]:
        """Minimise by L-BFGS, given a smooth summed ``loss`` of the weights, with its gradient."""
        from scipy.optimize import minimize

        def objective(v: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            value, gradient = loss(self.weights(v))
            total = self.penalty(v) + value / self.n_nodes
            return total, self.ridge * v + self.per_node(gradient)

        def record(intermediate_result: Any) -> None:
            values.append(intermediate_result.fun)
            next(steps, None)

        values: list[float] = []
        steps = iter(track(range(max_iterations), "Learning"))
        found = minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0 if mark else None, None) for mark in self.nonnegative],
            callback=record,
            options={"maxiter": max_iterations, "ftol": 1e-8, "gtol": 1e-6, "maxcor": 30},
        )
        return found.x, LearningCurve(
            np.array(values or [found.fun]), found.status == 0, "objective"
        )
