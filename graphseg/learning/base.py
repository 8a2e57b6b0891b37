"""The contract that every learner keeps, and the base classes that keep it for ours."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_count, check_positive
from ..core.errors import InputError, unknown_name
from ..core.parallel import one_blas_thread
from ..network.network import MarkovNetwork
from .batches import batched
from .examples import Example, Labelled, checked_data, labelled_nodes_only, sample_regions
from .objective import LearningCurve, Objective
from .subnetworks import interaction_weights


@runtime_checkable
class Learner(Protocol):
    """Anything with this one method is a learner."""

    def fit(self, networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]) -> ArrayLike:
        """Give one vector of weights for all the networks, from labels with −1 where unknown."""
        ...


@runtime_checkable
class RecordingLearner(Learner, Protocol):
    """A learner that keeps the record of its last fit. A model fits a copy, and takes that."""

    curve_: LearningCurve | None


@runtime_checkable
class SafeguardedLearner(RecordingLearner, Protocol):
    """A learner whose weights a model may set aside; see `ConvexLearner` for the members."""

    safeguard: bool

    @property
    def hinge_is_loose(self) -> bool: ...

    def learn(self, data: Sequence[Labelled]) -> NDArray[np.float64]: ...

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


@dataclass(kw_only=True)
class BaseLearner(ABC):
    """What all of graphseg's learners share. A subclass writes `learn`.

    Parameters
    ----------
    max_nodes : int
        Grids with more labelled nodes than this in all are sampled, tile by tile.
    seed : int
        The random seed.

    Attributes
    ----------
    curve_ : LearningCurve or None
        The record of the last `fit`.
    """

    max_nodes: int = 2**18
    seed: int = 0
    curve_: LearningCurve | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_count(self.max_nodes, "max_nodes")
        check_count(self.seed, "The seed", least=0)

    @abstractmethod
    def learn(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        """Do as `fit`, for data that has been checked."""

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
        return self.learn(checked_data(networks, labels))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the parameters by name, as scikit-learn's estimators do."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.init}

    def set_params(self, **params: Any) -> Self:
        """Change parameters, all or none, and return the learner."""
        for name in params.keys() - self.get_params().keys():
            raise unknown_name(f"parameter of {type(self).__name__}:", name, self.get_params())
        vars(self).update(replace(self, **params).get_params())
        return self


@dataclass(kw_only=True)
class ConvexLearner(BaseLearner):
    """A learner that minimises ``½‖w‖² + C · loss``. A subclass writes `solve`.

    The weights that the networks mark as ``nonnegative`` stay at or above zero.

    Parameters
    ----------
    C : float
        How much the loss, summed over nodes, counts against the size of the weights.
    normalize : bool
        Measure each weight by its effect on a node's costs, so that no term's scale matters.
        Without it, ``‖w‖`` is that of the weights as they are.
    safeguard : bool
        Whether `Model.fit` may replace the learned weights when they would segment badly, as when
        the labels are scribbles. It then logs a line. The learner's own `fit` always returns the
        minimiser.
    max_nodes, seed
        As for `BaseLearner`.
    """

    C: float = 1.0
    normalize: bool = True
    safeguard: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self.C, "C")

    @abstractmethod
    def solve(self, objective: Objective) -> tuple[NDArray[np.float64], LearningCurve]:
        """Give the best weights, in the objective's units, and the record of the search."""

    @property
    def hinge_is_loose(self) -> bool:
        """Whether the last fit's hinge loss was too loose a bound on its errors to be trusted."""
        return False

    def batches(self, data: Sequence[Labelled]) -> Sequence[Labelled]:
        """Join small networks into batches, where that speeds this learner up."""
        return batched(data)

    def learn(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        weights = data[0].network.weights.copy()
        if not weights.size or data[0].network.n_labels == 1:
            return weights
        data = self.batches([item for item in data if (item.labels >= 0).any()])
        if not interaction_weights(data[0].network).any():
            data = [labelled_nodes_only(item) for item in data]
        regions = sample_regions(data, self.max_nodes, self.seed, unlabelled_count=False)
        examples = [found for item, region in regions if (found := Example.within(item, region))]
        if not examples:
            raise InputError(
                "The networks forbid every one of the true labels. Make their costs finite."
            )
        objective = Objective(examples, self.C, self.normalize)
        with one_blas_thread():
            solution, self.curve_ = self.solve(objective)
        return np.where(objective.idle, objective.clip(weights), objective.weights(solution))
