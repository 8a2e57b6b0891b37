"""Logistic regression and a small neural network: layers of matrices, with a softmax on top."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count, check_positive
from ..core.errors import InputError
from ..core.state import learned
from .base import ArrayClassifier, standardize

_BATCH = 256
# Shares of the training, and their rates. The slow end settles the weights.
_SCHEDULE = ((0.7, 4e-3), (0.3, 4e-4))


@dataclass
class Perceptron(ArrayClassifier):
    """Layers of ``(outputs, inputs)`` weights and their biases, with a rectifier between them."""

    mean_: NDArray[np.float32] = learned()
    weights_: list[NDArray[np.float32]] = learned()
    biases_: list[NDArray[np.float32]] = learned()

    def _adopt(
        self,
        weights: list[NDArray[np.floating]],
        biases: list[NDArray[np.floating]],
        deviation: NDArray[np.float32],
    ) -> None:
        """Take layers that were trained on standardised features."""
        weights[0] = weights[0] / deviation
        if len(biases[-1]) == 1:  # For two classes scikit-learn scores only the second.
            weights[-1] = np.pad(weights[-1], [(1, 0), (0, 0)])
            biases[-1] = np.pad(biases[-1], (1, 0))
        # Unused weights decay to numbers so small that processors multiply them very slowly.
        weights = [np.where(np.abs(layer) > 1e-20, layer, 0) for layer in weights]
        self.weights_ = [np.ascontiguousarray(layer, np.float32) for layer in weights]
        self.biases_ = [layer.astype(np.float32) for layer in biases]

    def _predict(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        scores = planes - self.mean_[:, None]
        for depth, (weights, biases) in enumerate(zip(self.weights_, self.biases_, strict=True)):
            scores = weights @ (np.maximum(scores, 0, out=scores) if depth else scores)
            scores += biases[:, None]
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -60))
        return (odds / odds.sum(axis=0)).T

    def _arrays_agree(self) -> bool:
        sizes = [self.n_features_, *map(len, self.biases_)]
        return (
            [layer.shape for layer in self.weights_] == list(zip(sizes[1:], sizes, strict=False))
            and all(layer.ndim == 1 for layer in self.biases_)
            and self.mean_.shape == (self.n_features_,)
            and sizes[-1] == len(self.classes_)
        )


@dataclass
class Logistic(Perceptron):
    """Multinomial logistic regression on standardised features: the quickest, and linear.

    Parameters
    ----------
    C : float
        Larger values follow the training samples more closely.

    Examples
    --------
    >>> fitted = Logistic().fit([[0], [1], [2], [7], [8], [9]], [1, 1, 1, 2, 2, 2])
    >>> fitted.predict_proba([[0.5], [8.5]]).argmax(axis=1).tolist()
    [0, 1]
    """

    C: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self.C, "C")

    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        from sklearn.linear_model import LogisticRegression

        standard, self.mean_, deviation = standardize(samples)
        # Weighing every sample by C is the same as the option C, which scikit-learn 1.10 retires.
        weights = np.full(len(columns), self.C, standard.dtype)
        fitted = LogisticRegression(max_iter=200).fit(standard, columns, weights)
        self._adopt([fitted.coef_], [fitted.intercept_], deviation)


@dataclass
class NeuralNetwork(Perceptron):
    """A small multilayer perceptron: about as accurate as a forest, and far quicker to apply.

    Parameters
    ----------
    hidden : sequence of int
        The width of each hidden layer.
    steps : int
        About how many batches of 256 samples to train on, however many samples there are.
    decay : float
        The penalty on large weights.
    seed : int
        Fixes the random choices.

    Examples
    --------
    >>> fitted = NeuralNetwork((16,), 200).fit([[0], [1], [2], [7], [8], [9]], [1, 1, 1, 2, 2, 2])
    >>> fitted.predict_proba([[0.5], [8.5]]).argmax(axis=1).tolist()
    [0, 1]

    References
    ----------
    .. [1] D. Kingma and J. Ba, "Adam: a method for stochastic optimization", 2015.
    """

    hidden: Sequence[int] = (48, 24)
    steps: int = 3000
    decay: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.hidden, list | tuple):
            raise InputError(f"hidden lists the layers' widths, as (48, 24); not {self.hidden!r}.")
        for width in self.hidden:
            check_count(width, "The width of a hidden layer", most=4096)
        check_count(self.steps, "steps")
        check_positive(self.decay, "decay")

    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        from sklearn.neural_network import MLPClassifier

        standard, self.mean_, deviation = standardize(samples)
        batch = min(_BATCH, len(samples))
        epochs = min(math.ceil(self.steps * batch / len(samples)), 300)
        network = MLPClassifier(
            self.hidden,
            alpha=self.decay,
            batch_size=batch,
            n_iter_no_change=epochs,
            random_state=self.seed,
            warm_start=True,
        )
        # scikit-learn answers Ctrl-C with a warning and a half-trained network.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Training interrupted")
            try:
                for share, rate in _SCHEDULE:
                    network.set_params(max_iter=math.ceil(share * epochs), learning_rate_init=rate)
                    network.fit(standard, columns)
            except UserWarning as interruption:
                raise KeyboardInterrupt from interruption
        self._adopt([layer.T for layer in network.coefs_], network.intercepts_, deviation)
