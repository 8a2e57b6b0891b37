"""Fine-tuning of a U-Net on a few images: Muon and Adam, and then an average of the weights."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.parallel import each
from ...core.progress import track
from .convolution import Floats
from .unet import Example, UNet

# The longest step, as a share of the size of a filter, since the layers differ much in scale.
_LEARNING_RATE = 0.008
# The share of the way from the first weights to the last that is kept.
_KEPT = 0.5


def fine_tuned(network: UNet, batch: Callable[[], Sequence[Example]], steps: int) -> UNet:
    """Give a trained copy. The learning rate rises quickly, and then falls to 0.

    A few images are soon learned by heart. Weights between the first and the last do better on
    other images than either (Wortsman et al. 2022).
    """
    firsts, count = [*network.kernels, *network.biases], len(network.kernels)
    arrays = [array.copy() for array in firsts]
    tuned = UNet(tuple(arrays[:count]), tuple(arrays[count:]))
    optimisers = [_Muon(a) if a.ndim > 1 and len(a) > 1 else _Adam(a) for a in firsts]
    for step in track(range(steps), "Training"):
        rate = _LEARNING_RATE * min(10 * (step + 1) / steps, 1.1 * (1 - step / steps))
        gradients = zip(*each(tuned.gradients, batch()), strict=True)
        for array, optimiser, parts in zip(arrays, optimisers, gradients, strict=True):
            array -= rate * optimiser.direction(np.mean(parts, axis=0))
    for array, first in zip(arrays, firsts, strict=True):
        array += (1 - _KEPT) * (first - array)
    return tuned


class _Adam:
    """Momentum over the root mean square of the gradient (Kingma and Ba 2015)."""

    def __init__(self, array: Floats) -> None:
        self.size, self.steps = np.sqrt(np.mean(array**2)), 0
        self.mean, self.square = np.zeros_like(array), np.zeros_like(array)

    def direction(self, gradient: Floats) -> Floats:
        self.steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient**2 - self.square)
        mean, square = self.mean / (1 - 0.9**self.steps), self.square / (1 - 0.99**self.steps)
        return self.size * mean / (np.sqrt(square) + 1e-8)


class _Muon:
    """Nesterov's momentum, with all its singular values brought near 1 (Jordan et al. 2024)."""

    def __init__(self, kernel: Floats) -> None:
        self.norms = np.linalg.norm(kernel.reshape(-1, kernel.shape[-1]), axis=0)
        self.mean = np.zeros_like(kernel)

    def direction(self, gradient: Floats) -> Floats:
        self.mean += 0.1 * (gradient - self.mean)
        ahead = (0.9 * self.mean + 0.1 * gradient).reshape(-1, len(self.norms))
        ahead /= np.linalg.norm(ahead) + 1e-20
        squares, axes = np.linalg.eigh(ahead.T @ ahead)
        # The least singular values are rounding errors, and stay small.
        whitening = axes / np.sqrt(squares + 1e-5) @ axes.T
        return (ahead @ (whitening * self.norms)).reshape(gradient.shape)
