"""A small U-Net (Ronneberger et al. 2015) for 2D and 3D: prediction and backpropagation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ...core.errors import InputError
from ...core.parallel import chunks
from .convolution import Floats, convolve, kernel_gradient, source_gradient

WEIGHTS = Path(__file__).with_name("weights")

# Larger arrays are predicted in blocks. One layer of a block takes 64 bytes a pixel.
_BLOCK_PIXELS = 3_000_000


class Example(NamedTuple):
    """Inputs, the probabilities to predict, and their weights; each ``(*shape, channels)``."""

    inputs: Floats
    targets: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class UNet:
    """Convolutions with ReLUs on a pyramid of average pools, with additive skip connections.

    Each level has two convolutions on the way down, and the lowest has a third. On the way up a
    level adds a 1×1 convolution of the one below to its own, and convolves twice; in the top
    level the second of those is the linear 1×1 output.

    Attributes
    ----------
    kernels, biases : tuple of ndarray
        For each convolution in that order, ``(*sides, inputs, outputs)`` and ``(outputs,)``.
    """

    kernels: tuple[Floats, ...]
    biases: tuple[Floats, ...]

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return self.kernels[0].ndim - 2

    @property
    def depth(self) -> int:
        """How often it pools."""
        return len(self.kernels) // 5

    @property
    def stride(self) -> int:
        """The side of a pixel of the lowest level. An input's sides are two or more of these."""
        return 2**self.depth

    @property
    def reach(self) -> int:
        """The distance beyond which inputs have next to no effect."""
        return 6 * self.stride

    def predict(self, inputs: Floats, outputs: slice) -> Floats:
        """Give some of the ``(outputs, *shape)`` logits for ``(*shape, channels)`` inputs."""
        shape = inputs.shape[:-1]
        logits = np.empty((len(self.biases[-1][outputs]), *shape), np.float32)
        for block in self._blocks(shape):
            wide = [slice(max(s.start - self.reach, 0), s.stop + self.reach) for s in block]
            inner = [
                slice(s.start - w.start, s.stop - w.start) for s, w in zip(block, wide, strict=True)
            ]
            logits[:, *block] = np.moveaxis(self._forward(inputs[*wide])[*inner, outputs], -1, 0)
        return logits

    def gradients(self, example: Example) -> list[Floats]:
        """Give the gradients of the kernels, then the biases, of the mean cross-entropy."""
        sources: list[Floats] = []
        logits = self._forward(example.inputs, sources)
        n_targets = example.targets.shape[-1]
        errors = np.zeros(logits.shape, np.float32)
        errors[..., :n_targets] = example.weights * (
            sigmoid(logits[..., :n_targets]) - example.targets
        )
        kernels, biases = [], []

        def back(gradient: Floats, through_relu: bool = True) -> Floats:
            source = sources.pop()
            kernel = self.kernels[len(sources)]
            kernels.append(kernel_gradient(gradient, kernel, source))
            biases.append(np.einsum("pc->c", gradient.reshape(-1, gradient.shape[-1])))
            if not sources:
                return gradient
            earlier = source_gradient(gradient, kernel)
            return np.multiply(earlier, source > 0, out=earlier) if through_relu else earlier

        gradient, skips = _bordered(errors / np.float32(math.prod(logits.shape[:-1]))), []
        for _ in range(self.depth):
            skips.append(back(back(gradient), through_relu=False))
            gradient = back(_block_sums(skips[-1]))
        gradient = back(gradient)
        for skip in reversed(skips):
            pooled = back(back(gradient), through_relu=False) / 2**self.ndim
            # The layer before this level's own gives its ReLU's output again.
            layer = len(sources) - 1
            active = convolve(sources[layer], self.kernels[layer], self.biases[layer]) > 0
            gradient = _add_enlarged(skip, pooled) * active
        back(back(gradient))
        return [*reversed(kernels), *reversed(biases)]

    def check_like(self, other: Self) -> None:
        """Refuse arrays of other shapes, as a damaged file's may be: kernels check no bounds."""
        ours, theirs = (
            [[(a.shape, a.dtype) for a in arrays] for arrays in (net.kernels, net.biases)]
            for net in (self, other)
        )
        if ours != theirs or not all(np.isfinite(a).all() for a in (*self.kernels, *self.biases)):
            raise InputError("The weights of its U-Net are damaged.")

    def _forward(self, inputs: Floats, sources: list[Floats] | None = None) -> Floats:
        """Give the logits, and append each convolution's source to ``sources``."""
        layers = iter(zip(self.kernels, self.biases, strict=True))

        def layer(source: Floats, floor: float = 0.0) -> Floats:
            if sources is not None:
                sources.append(source)
            return convolve(source, *next(layers), floor)

        values, skips = layer(layer(_bordered(inputs))), []
        for _ in range(self.depth):
            skips.append(values)
            values = layer(layer(_block_sums(values) / 2**self.ndim))
        values = layer(values)
        while skips:
            values = layer(_add_enlarged(skips.pop(), layer(values, -np.inf)))
            values = layer(values, 0.0 if skips else -np.inf)
        return _inside(values)

    def _blocks(self, shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
        sides = list(shape)
        while math.prod(np.minimum(np.add(sides, 2 * self.reach), shape).tolist()) > _BLOCK_PIXELS:
            longest = int(np.argmax(sides))
            sides[longest] = self.stride * math.ceil(sides[longest] / (2 * self.stride))
        return product(*map(chunks, shape, sides))


@cache
def shipped(name: str) -> UNet:
    """Give the network that comes with graphseg under a name such as ``"nuclei2d"``."""
    with np.load(WEIGHTS / f"{name}.npz") as file:
        arrays = [file[f"arr_{i}"].astype(np.float32) for i in range(len(file.files))]
    return UNet(tuple(arrays[::2]), tuple(arrays[1::2]))


def sigmoid(logits: Floats) -> Floats:
    """Turn log odds into probabilities."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def _inside(values: Floats) -> Floats:
    return values[(slice(1, -1),) * (values.ndim - 1)]


def _bordered(values: Floats) -> Floats:
    out = np.zeros((*(side + 2 for side in values.shape[:-1]), values.shape[-1]), np.float32)
    _inside(out)[...] = values
    return out


def _corners(values: Floats) -> list[Floats]:
    """Give a view of each corner of the blocks of two pixels a side."""
    starts = product((1, 2), repeat=values.ndim - 1)
    return [values[*(slice(first, -1, 2) for first in start)] for start in starts]


def _block_sums(values: Floats) -> Floats:
    first, *others = _corners(values)
    sums = _bordered(first)
    for corner in others:
        _inside(sums)[...] += corner
    return sums


def _add_enlarged(fine: Floats, coarse: Floats) -> Floats:
    """Add each coarse pixel to its block, in place."""
    for corner in _corners(fine):
        corner += _inside(coarse)
    return fine
