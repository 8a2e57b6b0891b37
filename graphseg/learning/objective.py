"""The regularised objective of a learner, in units that suit an optimiser, and its record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.progress import track
from ..network.network import MarkovNetwork
from .examples import Example
from .subnetworks import weight_slices

# Nodes on the boundary count only if the others are fewer than this share.
_ENOUGH_INTERIOR = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve:
    """How a learner's objective fell, step by step.

    Attributes
    ----------
    objective : ndarray
        Its value after each step, divided by ``C`` and by the number of labelled nodes.
    converged : bool
        Whether the learner met its tolerance, and did not run out of steps.
    measure : str
        What ``objective`` holds.
    lower_bound : ndarray or None
        After each step, a value that no weights can go below.
    gap : float or None
        The duality gap: how far the returned weights' objective lies above that bound.
    gap_is_proved : bool
        Whether the engine's own bounds back ``gap``. If not, the engine may have missed worse
        labellings, and the true gap may be wider.
    replaced_by : str
        Where a model's weights came from, if the safeguard of `Model.fit` set the learner's aside.
    """

    objective: NDArray[np.float64]
    converged: bool
    measure: str
    lower_bound: NDArray[np.float64] | None = None
    gap: float | None = None
    gap_is_proved: bool = False
    replaced_by: str = ""

    @classmethod
    def with_gap(
        cls, values: Sequence[float], bounds: Sequence[float], converged: bool, upper_bound: float
    ) -> "LearningCurve":
        """Make one with a duality gap. ``upper_bound`` is on the last value, and may be ``inf``."""
        is_proved = bool(upper_bound < np.inf)
        gap = float(max(upper_bound if is_proved else 0, values[-1]) - bounds[-1])
        return cls(np.array(values), converged, "objective", np.array(bounds), gap, is_proved)

    def __str__(self) -> str:
        parts = [
            f"{len(self.objective)} steps",
            "converged" if self.converged else "not converged",
            *(f"{self.measure} {value:.4g}" for value in self.objective[-1:]),
        ]
        if self.gap is not None:
            parts.append(f"duality gap {self.gap:.2g}{'' if self.gap_is_proved else ' (estimate)'}")
        if self.replaced_by:
            parts.append(f"but replaced by {self.replaced_by}")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<LearningCurve: {self}>"


class Objective:
    """Minimise ``½ Σ ridge · v² + loss / n_nodes``, where ``v`` is the weights times ``units``.

    That is the learner's objective divided by ``C · n_nodes``. A step of 1 in any entry of ``v``
    changes a node's costs by about 1.

    Attributes
    ----------
    idle : ndarray of bool
        The weights that make no difference to any example.
    boundary_is_small : bool
        Whether enough nodes have all their neighbours to learn from those alone.
    """

    def __init__(self, examples: Sequence[Example], C: float, normalize: bool) -> None:
        self.examples = examples
        self.n_labels = examples[0].network.n_labels
        self.n_nodes = sum(example.n_labelled for example in examples)
        on_boundary = sum(np.count_nonzero(example.boundary) for example in examples)
        self.boundary_is_small = self.n_nodes - on_boundary >= _ENOUGH_INTERIOR * self.n_nodes
        self.nonnegative = examples[0].network.nonnegative
        effects = np.sqrt(np.sum([e.squared_effects() for e in examples], axis=0) / self.n_nodes)
        self.idle = _idle(examples[0].network, effects == 0)
        self.units = np.where(effects == 0, 1, effects)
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

    def lbfgs(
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


def _idle(network: MarkovNetwork, no_effect: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the weights that matter to no labelling, among those that no single node can sway."""
    idle = no_effect.copy()
    for term, own in zip(network.terms.values(), weight_slices(network), strict=True):
        # A label cost, or a pair of labels that the truth lacks, still matters further from it.
        idle[own] &= term.is_unary or (term.is_pairwise and no_effect[own].all())
    return idle
