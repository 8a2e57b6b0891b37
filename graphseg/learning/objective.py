"""The regularised objective of a learner, in units that suit an optimiser, and its record."""

from collections.abc import Callable, Iterator, Sequence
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
# With more features than this, whitening them would cost more than it saves.
_MOST_WHITENED = 1000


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
        Whether the engine's own lower bounds prove ``gap``. If not, loss-augmented inference may
        have missed the most violated labelling, and the true gap may be wider.
    replaced_by : str
        Where a model's weights came from, if the safeguard of `Model.fit` replaced the learner's.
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
        sizes = self._squared_sizes() if normalize else 1
        self.ridge = sizes / (self.units**2 * C * self.n_nodes)

    def _node_features(self) -> Iterator[tuple[NDArray[np.intp], list[NDArray[np.float64]]]]:
        """For each term that multiplies node features: its ``(K, F)`` weights, and the features."""
        for parts in zip(*(example.local_features for example in self.examples), strict=True):
            if parts[0].is_unary and parts[0].values.shape[1] == 1 < len(parts[0].indices):
                yield parts[0].indices, [part.values[:, 0] for part in parts]

    def _squared_sizes(self) -> NDArray[np.float64]:
        """Give what each weight's square is multiplied by in the normalised ``‖w‖²``.

        That is its squared effect, times ``√F`` if it is one of ``F`` that act on a label together.
        """
        sizes = self.units**2
        for local in self.examples[0].local_features:
            if len(local.indices) > 1:
                sizes[local.indices] *= np.sqrt(local.indices.shape[1])
        for index, features in self._node_features():
            # A rare feature counts by its size where it occurs, and as only a part of one of the F.
            # By its mean square it would look small, and be free to fit a few examples.
            scaled = (np.square(x / self.units[index[0]]) for x in features)
            kurtosis = np.sum([np.einsum("nf,nf->f", x, x) for x in scaled], axis=0) / self.n_nodes
            share = np.divide(1, kurtosis, out=np.zeros_like(kurtosis), where=kurtosis > 0).mean()
            sizes[index] *= np.where(kurtosis > 0, kurtosis * np.sqrt(share), 1)
        return sizes

    def _whitening(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Give the weights of node features, and a symmetric matrix that whitens those."""
        for index, features in self._node_features():
            if index.shape[1] <= _MOST_WHITENED and not self.nonnegative[index].any():
                units = self.units[index[0]]
                gram = sum(x.T @ x for x in features) / (self.n_nodes * np.outer(units, units))
                # The ridge counts against a label's log loss, whose curvature is about 1 / 2K.
                gram += np.diag(self.ridge[index[0]] * 2 * self.n_labels + 1e-6)
                values, vectors = np.linalg.eigh(gram)
                yield index, vectors / np.sqrt(values) @ vectors.T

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
        """Minimise by L-BFGS, given a smooth summed ``loss`` of the weights, with its gradient.

        Correlated features, such as pixels, would take several times the steps if not whitened.
        """
        from scipy.optimize import Bounds, minimize

        whitening = list(self._whitening())

        def whitened(step: NDArray[np.float64]) -> NDArray[np.float64]:
            step = step.copy()
            for index, matrix in whitening:
                step[index] = step[index] @ matrix
            return step

        def objective(step: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            v = start + whitened(step)
            value, gradient = loss(self.weights(v))
            total = self.penalty(v) + value / self.n_nodes
            return total, whitened(self.ridge * v + self.per_node(gradient))

        def record(intermediate_result: Any) -> None:
            values.append(intermediate_result.fun)
            next(steps, None)

        precision = 1e-8 * max(1, len(start) / 100)
        values: list[float] = []
        steps = iter(track(range(max_iterations), "Learning"))
        found = minimize(
            objective,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(np.where(self.nonnegative, -start, -np.inf)),
            callback=record,
            options={"maxiter": max_iterations, "ftol": precision, "gtol": 1e-6, "maxcor": 30},
        )
        return start + whitened(found.x), LearningCurve(
            np.array(values or [found.fun]), found.status == 0, "objective"
        )


def _idle(network: MarkovNetwork, no_effect: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the weights that matter to no labelling, among those that no single node can sway."""
    idle = no_effect.copy()
    for term, own in zip(network.terms.values(), weight_slices(network), strict=True):
        # A label cost, or a pair of labels that the truth lacks, still matters further from it.
        idle[own] &= term.is_unary or (term.is_pairwise and no_effect[own].all())
    return idle
