"""A support vector machine with a Gaussian kernel."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_positive
from ..core.state import learned
from .base import ArrayClassifier, standardize
from .perceptron import Logistic


@dataclass
class SVM(ArrayClassifier):
    """A Gaussian-kernel SVM on standardised features: good with a few hundred marks.

    There is one machine for each pair of classes, and a logistic regression turns their scores
    into probabilities. Prediction takes time in proportion to the number of support vectors.

    Parameters
    ----------
    C : float
        Larger values follow the training samples more closely.
    gamma : float
        The kernel is ``exp(−gamma · d)``, where ``d`` is the features' mean squared difference.

    Examples
    --------
    >>> fitted = SVM().fit([[0], [1], [2], [7], [8], [9]], [1, 1, 1, 2, 2, 2])
    >>> fitted.predict_proba([[0.5], [8.5]]).argmax(axis=1).tolist()
    [0, 1]

    References
    ----------
    .. [1] C. Cortes and V. Vapnik, "Support-vector networks", 1995.
    """

    C: float = 10.0
    gamma: float = 1.0
    mean_: NDArray[np.float32] = learned()
    scale_: NDArray[np.float32] = learned()
    support_: NDArray[np.float32] = learned()
    coefficients_: NDArray[np.float32] = learned()
    calibration_: Logistic = learned()

    enough_samples = 3000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self.C, "C")
        check_positive(self.gamma, "gamma")

    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        from sklearn.svm import SVC

        _, self.mean_, deviation = standardize(samples)
        self.scale_ = (np.sqrt(self.gamma / self.n_features_) / deviation).astype(np.float32)
        machine = SVC(C=self.C, gamma=1.0).fit((samples - self.mean_) * self.scale_, columns)
        self.support_ = machine.support_vectors_.astype(np.float32)
        owner = columns[machine.support_]
        # scikit-learn gives each support vector one coefficient against each class but its own.
        by_pair = [
            machine.dual_coef_[b - 1] * (owner == a) + machine.dual_coef_[a] * (owner == b)
            for a, b in combinations(range(len(self.classes_)), 2)
        ]
        self.coefficients_ = np.array(by_pair, np.float32)
        self.calibration_ = Logistic().fit(self._scores(samples.T).T, columns)

    def _scores(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give each pair's score, but for a constant that the calibration supplies."""
        points = (planes - self.mean_[:, None]) * self.scale_[:, None]
        # With squared lengths and ones as two more features, one product gives all the distances.
        ones = np.ones(points.shape[1], np.float32)
        points = np.vstack([points, np.square(points).sum(axis=0), ones])
        lengths = np.square(self.support_).sum(axis=1)
        support = np.column_stack([2 * self.support_, -np.ones_like(lengths), -lengths])
        scores = np.zeros((len(self.coefficients_), points.shape[1]), np.float32)
        for first in range(0, len(support), 32):
            kernel = support[first : first + 32] @ points
            np.exp(np.maximum(kernel, -60, out=kernel), out=kernel)
            scores += self.coefficients_[:, first : first + 32] @ kernel
        return scores

    def _predict(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.calibration_._predict(self._scores(planes))

    def _arrays_agree(self) -> bool:
        return (
            self.mean_.shape == self.scale_.shape == self.support_.shape[1:] == (self.n_features_,)
            and self.coefficients_.shape == (self.calibration_.n_features_, len(self.support_))
            and len(self.calibration_.classes_) == len(self.classes_)
        )
