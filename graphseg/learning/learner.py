"""The contract that every learner keeps, and the base class that keeps it for ours."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_count, check_positive
from ..core.errors import InputError
from ..core.parallel import one_blas_thread
from ..network.network import MarkovNetwork
from .batches import batched
from .curve import LearningCurve
from .examples import Example
from .judge import Judge, Trial
from .labelled import Labelled, checked_data
from .parts import edge_weights, marks_alone, without_edges
from .problem import Problem
from .regions import sample_regions
from .smoothing import search_smoothing, shows_borders


@runtime_checkable
class Learner(Protocol):
    """Anything with this one method is a learner."""

    def fit(self, networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]) -> ArrayLike:
        """Give one vector of weights for all the networks, from labels with −1 where unknown."""
        ...


@dataclass(kw_only=True)
class BaseLearner(ABC):
    """The options and preparation that learners share. A subclass writes `solve`.

    Each minimises ``½‖w‖² + C · loss``, and keeps the marked weights at or above zero.

    Parameters
    ----------
    C : float
        How much the loss, summed over nodes, counts against the size of the weights.
    normalize : bool
        Measure each weight by its effect on a node's costs, so that no term's scale matters.
        Without it, ``‖w‖`` is that of the weights as they are.
    max_nodes : int
        Grids with more labelled nodes than this in all are sampled, tile by tile.
    seed : int
        For anything random.

    Attributes
    ----------
    curve_ : LearningCurve or None
        The record of the last `fit`.
    """

    C: float = 1.0
    normalize: bool = True
    max_nodes: int = 2**18
    seed: int = 0
    curve_: LearningCurve | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_positive(self.C, "C")
        check_count(self.max_nodes, "max_nodes")
        check_count(self.seed, "The seed", least=0)

    @abstractmethod
    def solve(self, problem: Problem) -> tuple[NDArray[np.float64], LearningCurve]:
        """Give the best weights, in the problem's units, and the record of the search."""

    def fit(
        self, networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]
    ) -> NDArray[np.float64]:
        """Learn the weights of networks that have the same terms. The networks stay unchanged.

        Parameters
        ----------
        networks : sequence of MarkovNetwork
            On any graphs, of any sizes.
        labels : sequence of array_like of int
            The true labels of each, ``0..K−1``, and −1 where unknown.

        Returns
        -------
        weights : ndarray
            For `MarkovNetwork.with_weights`.
        """
        self.curve_ = None
        return self._weights_for(self._batched(checked_data(networks, labels)))

    def _batched(self, data: Sequence[Labelled]) -> Sequence[Labelled]:
        return batched(data)

    def _weights_for(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        if not edge_weights(data[0].network).any():
            return self._learn_nodes(data)
        return self._learn(data) if shows_borders(data) else self._in_two_steps(data).weights

    def _in_two_steps(self, data: Sequence[Labelled]) -> Trial:
        """Learn the node weights with no edges, and then search for the strength of the edges."""
        weights = data[0].network.weights.copy()
        on_nodes = ~edge_weights(data[0].network)
        weights[on_nodes] = self._learn_nodes(data)
        return search_smoothing(self._judge(data), weights)

    def _judge(self, data: Sequence[Labelled]) -> Judge:
        return Judge(data, getattr(self, "balanced", False), self.max_nodes, self.seed)

    def _learn_nodes(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        bare = (Labelled(without_edges(network), y) for network, y in data if (y >= 0).any())
        return self._learn([marks_alone(item) for item in bare])

    def _learn(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        weights = data[0].network.weights.copy()
        if not weights.size or data[0].network.n_labels == 1:
            return weights
        regions = sample_regions(data, self.max_nodes, self.seed, unlabelled_count=False)
        examples = [found for item, region in regions if (found := Example.within(item, region))]
        if not examples:
            raise InputError(
                "The networks forbid every one of the true labels. Make their costs finite."
            )
        problem = Problem(examples, self.C, self.normalize)
        with one_blas_thread():
            solution, self.curve_ = self.solve(problem)
        return np.where(problem.idle, problem.clip(weights), problem.weights(solution))
