"""A forest and a logistic regression that vote together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count, check_positive
from ..core.state import learned
from .base import ArrayClassifier
from .forest import Forest
from .perceptron import Logistic

# No member can overrule the other by more than the logarithm of this.
_FLOOR = 0.01


@dataclass
class Committee(ArrayClassifier):
    """The geometric mean of a forest's probabilities and a strongly regularised regression's.

    ``p ∝ √((p_forest + 0.01) · (p_logistic + 0.01))``. It is made for few strokes, whose pixels are
    far from independent: the forest follows them closely, and the regression extrapolates.

    Parameters
    ----------
    n_trees : int
        The forest's size. With 0, the regression answers alone.
    effective_samples : float
        How many independent samples the training pixels count for, against a unit Gaussian prior
        on the regression's weights.

    Examples
    --------
    >>> committee = Committee(n_trees=5).fit([[0], [1], [8], [9]], [1, 1, 2, 2])
    >>> committee.predict_proba([[-3], [12]]).argmax(axis=1).tolist()
    [0, 1]

    References
    ----------
    .. [1] J. Kittler, M. Hatef, R. Duin and J. Matas, "On combining classifiers", 1998.
    """

    n_trees: int = 30
    effective_samples: float = 50.0
    members_: list[ArrayClassifier] = learned()

    enough_samples = 20_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.n_trees, "n_trees", 0, 10_000)
        check_positive(self.effective_samples, "effective_samples")

    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        self.members_ = [Logistic(C=self.effective_samples / len(samples))]
        if self.n_trees:
            self.members_.append(Forest(n_trees=self.n_trees, seed=self.seed))
        for member in self.members_:
            member.fit(samples, columns)

    def _predict(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        product = np.prod([member._predict(planes) + _FLOOR for member in self.members_], axis=0)
        odds = product ** (1 / len(self.members_))
        return odds / (odds @ np.ones(odds.shape[1], np.float32))[:, None]

    def _arrays_agree(self) -> bool:
        return bool(self.members_) and all(
            isinstance(member, ArrayClassifier)
            and (member.n_features_, len(member.classes_)) == (self.n_features_, len(self.classes_))
            for member in self.members_
        )
