"""Cut images into overlapping patches, a chunk at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.statistics import stratified_sample

# Each pixel of a patch has a symbol: outside the mask, without a label, or its label plus 2.
MISSING, UNLABELLED, FIRST_LABEL = 0, 1, 2


def patch_shape(image: Image, side: int) -> tuple[int, ...]:
    """Give a patch of ``side`` pixels on the finest axis, and about as long on the others."""
    axes = zip(image.steps, image.shape, strict=True)
    return tuple(min(max(round(side / step), 1), size) for step, size in axes)


@dataclass(frozen=True)
class Patches:
    """``n`` patches of ``P`` pixels: their ``(n, P, C)`` values and ``(n, P)`` symbols."""

    values: NDArray[np.float32]
    symbols: NDArray[np.int16]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Any) -> "Patches":
        return Patches(self.values[which], self.symbols[which])


class PatchCutter:
    """An image, padded so that patches may hang over its border and cover all pixels equally.

    A patch is named by the flat index of its first pixel in the padded image.
    """

    def __init__(self, image: Image, labels: NDArray[np.integer] | None, patch: Sequence[int]):
        self.image_shape, self.patch = image.shape, tuple(patch)
        margins = [(side - 1, side - 1) for side in patch]
        symbols = np.full(image.shape, UNLABELLED, np.int16)
        if labels is not None:
            symbols[...] = labels + FIRST_LABEL
        if image.mask is not None:
            symbols[~image.mask] = MISSING
        symbols = np.pad(symbols, margins, constant_values=MISSING)
        self.shape = symbols.shape
        self.interior = tuple(
            slice(side - 1, side - 1 + size) for side, size in zip(patch, image.shape, strict=True)
        )
        self.symbols = symbols.ravel()
        self.values = np.pad(image.values, [*margins, (0, 0)]).reshape(symbols.size, -1)
        self.offsets = np.ravel_multi_index(tuple(np.indices(patch)), self.shape).ravel()

    def lattice(self, stride: int, origin: Sequence[int] | int) -> tuple[NDArray[np.intp], int]:
        """Name the patches on a lattice that touch the mask, and say how many cover each pixel."""
        strides = [math.gcd(side, stride) for side in self.patch]
        origins = np.broadcast_to(origin, len(strides))
        starts = [
            np.arange((-1 - at) % step, inner.stop, step)
            for step, inner, at in zip(strides, self.interior, origins, strict=True)
        ]
        corners = np.ravel_multi_index(np.ix_(*starts), self.shape).ravel()
        touching = np.zeros(len(corners), bool)
        for offset in self.offsets:
            touching |= self.symbols[corners + offset] != MISSING
        return corners[touching], len(self.offsets) // math.prod(strides)

    def around(self, pixels: NDArray[np.intp]) -> NDArray[np.intp]:
        """Name the patches centred on some pixels, given by their flat indices in the image."""
        centres = np.unravel_index(pixels, self.image_shape)
        corners = [at + (side - 1) // 2 for at, side in zip(centres, self.patch, strict=True)]
        return np.ravel_multi_index(corners, self.shape)

    def cut(self, corners: NDArray[np.intp]) -> Patches:
        """Copy out the named patches."""
        pixels = corners[:, None] + self.offsets
        return Patches(self.values.take(pixels, axis=0), self.symbols[pixels])


def draw_patches(
    images: Sequence[Image],
    labels: Sequence[NDArray[np.int32]] | None,
    patch: Sequence[int],
    most: int,
    rng: np.random.Generator,
) -> Patches:
    """Draw different patches at random: an equal share centred on each class, if there are any."""
    centres = labels or [
        np.zeros(image.shape, np.int8) if image.mask is None else image.mask - np.int8(1)
        for image in images
    ]
    drawn = []
    for index, pixels in enumerate(stratified_sample(centres, most, rng)):
        cutter = PatchCutter(images[index], labels[index] if labels else None, patch)
        drawn.append(cutter.cut(cutter.around(pixels)))
    return Patches(
        np.concatenate([part.values for part in drawn]),
        np.concatenate([part.symbols for part in drawn]),
    )
