"""The inference that learners call again and again: MAP, and loss-augmented MAP."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UnsupportedNetworkError
from ..inference.base import Engine
from ..inference.dispatch import infer, infer_with_hints
from ..inference.result import Result
from ..network.network import MarkovNetwork
from ..network.terms import NodeTerm
from .subnetworks import is_pairwise

# Learning needs a good labelling more than a tight bound.
_TRWS_ITERATIONS = 20


class MapOracle:
    """Solves one network under changing weights, with the user's engine or else a quick one."""

    def __init__(self, engine: str | Engine | None, seed: int) -> None:
        self._engine = engine
        self._seed = seed

    def __call__(self, network: MarkovNetwork, init: NDArray[np.int32] | None = None) -> Result:
        if self._engine is None and _has_signed_tables(network):
            return infer(network, "trws", init=init, max_iterations=_TRWS_ITERATIONS)
        if self._engine is None:
            try:
                return infer(
                    network, "graphcut" if network.n_labels == 2 else "expansion", init=init
                )
            except UnsupportedNetworkError:
                self._engine = "auto"
        return infer_with_hints(network, self._engine, init=init, seed=self._seed or None)


def _has_signed_tables(network: MarkovNetwork) -> bool:
    """Tell whether a pairwise network's edges may learn costs that no cut takes."""
    terms = network.terms.values()
    signed = any(term.n_weights and not (term.is_unary or term.nonnegative) for term in terms)
    return signed and is_pairwise(network)


class Violation(NamedTuple):
    """A labelling that competes with the truth. Its hinge loss is ``loss + weights @ difference``.

    Attributes
    ----------
    loss : float
        Its weighted Hamming distance from the truth.
    difference : ndarray
        The truth's features less its own.
    upper_bound : float
        No labelling has a greater hinge loss, by the engine's bound; ``inf`` if it gave none.
    """

    loss: float
    difference: NDArray[np.float64]
    upper_bound: float


class LossAugmentedOracle:
    """Finds the most violated constraint: a labelling that is low in energy, and largely wrong.

    ``class_weights`` is the loss for a wrong node of each true class.
    """

    def __init__(
        self,
        network: MarkovNetwork,
        truth: NDArray[np.int32],
        class_weights: NDArray[np.float64],
        oracle: MapOracle,
    ) -> None:
        self._network, self._truth, self._oracle = network, truth, oracle
        self._features = network.features(truth)
        self._sample_weights = np.where(truth >= 0, class_weights[truth], 0)
        wrong = truth[..., None] != np.arange(network.n_labels)
        loss = NodeTerm(-self._sample_weights[..., None] * wrong)
        self._augmented = network.with_term("loss", loss)
        self._last: NDArray[np.int32] | None = None

    def __call__(self, weights: NDArray[np.float64]) -> Violation:
        result = self._oracle(self._augmented.with_weights(np.append(weights, 1)), self._last)
        self._last = result.labels
        lowest = -np.inf if result.lower_bound is None else result.lower_bound
        bound = self._network.offset + float(weights @ self._features) - lowest
        if result.energy == np.inf:  # An engine that found no allowed labelling has shown nothing.
            return Violation(0.0, np.zeros_like(weights), bound)
        loss = self._sample_weights[result.labels != self._truth].sum()
        return Violation(loss, self._features - self._network.features(result.labels), bound)
