"""What the classifiers share: the classes, the checks, and prediction in chunks."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, as_real_array, check_count
from ..core.errors import InputError, NotFittedError
from ..core.limits import MAX_LABELS
from ..core.parallel import chunks, each, one_blas_thread
from ..core.state import learned

# Small enough that a chunk's intermediate values stay in the processor's cache.
_CHUNK = 4096


@dataclass
class ArrayClassifier(ABC):
    """A classifier whose whole state is a few arrays.

    Attributes
    ----------
    classes_ : ndarray of int
        The class of each column of `predict_proba`.
    """

    seed: int = field(default=0, kw_only=True)
    classes_: NDArray[np.int64] = learned()
    n_features_: int = learned()

    # More rows than this cost time and gain little.
    enough_samples = 50_000

    def __post_init__(self) -> None:
        check_count(self.seed, "The seed", 0, 2**32 - 1)

    @abstractmethod
    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        """Learn from two or more classes, numbered from 0."""

    @abstractmethod
    def _predict(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn ``(F, n)`` features into ``(n, K)`` probabilities."""

    @abstractmethod
    def _arrays_agree(self) -> bool:
        """Tell whether the learned arrays fit one another, the features and the classes."""

    def fit(self, samples: ArrayLike, classes: ArrayLike) -> Self:
        """Learn from ``(n, F)`` features and their ``(n,)`` classes."""
        from sklearn.exceptions import ConvergenceWarning

        rows = np.ascontiguousarray(as_real_array(samples, "The samples"), np.float32)
        given = as_integer_array(classes, "The classes")
        if rows.ndim != 2 or given.shape != rows.shape[:1] or not rows.size:
            raise InputError(f"Give (n, F) samples and n classes, not {rows.shape}, {given.shape}.")
        self.classes_, columns = np.unique(given.astype(np.int64), return_inverse=True)
        self.n_features_ = rows.shape[1]
        if len(self.classes_) > 1:
            with warnings.catch_warnings(), one_blas_thread():
                warnings.simplefilter("ignore", ConvergenceWarning)  # The budgets are deliberate.
                self._train(rows, columns)
        return self

    def predict_proba(self, samples: ArrayLike) -> NDArray[np.float32]:
        """Give the ``(n, K)`` probabilities of ``classes_`` for ``(n, F)`` features."""
        if self.classes_ is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")
        rows = as_real_array(samples, "The samples")
        if rows.shape[1:] != (self.n_features_,):
            raise InputError(
                f"This {type(self).__name__} was fitted on {self.n_features_} features, but the "
                f"samples have shape {rows.shape}."
            )
        probabilities = np.ones((len(rows), len(self.classes_)), np.float32)

        def predict_chunk(part: slice) -> None:
            planes = np.array(rows[part].T, np.float32, order="C")
            probabilities[part] = self._predict(planes)

        if len(self.classes_) > 1:
            with one_blas_thread():
                each(predict_chunk, chunks(len(rows), _CHUNK))
        return probabilities

    def check_fitted_state(self) -> None:
        """Refuse learned arrays that contradict one another, as a damaged file's may."""
        if self.classes_ is None:
            return
        check_count(len(self.classes_), "The number of classes", most=MAX_LABELS)
        check_count(self.n_features_, "The number of features")
        if len(self.classes_) > 1 and not self._arrays_agree():
            raise InputError(f"The arrays of its {type(self).__name__} contradict one another.")


def standardize(
    samples: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """Give the samples with mean 0 and deviation 1, and the mean and the deviation."""
    mean = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
    deviation = samples.std(axis=0, dtype=np.float64).astype(np.float32)
    # A feature that varies only by rounding must not be blown up into noise.
    deviation[deviation <= 1e-6 * np.abs(mean) + 1e-30] = np.inf
    return (samples - mean) / deviation, mean, deviation
