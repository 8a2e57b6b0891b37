"""Which pixels of a signal, image or volume a picture shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..checks import as_spacing, check_count
from ..errors import InputError

# Small images are enlarged, so that outlines are thin; large ones are shrunk, to draw quickly.
_FEWEST_DOTS, _MOST_DOTS = 360, 1200


@dataclass(frozen=True)
class Plane:
    """A 2D section of an array, drawn with square dots however long its pixels are.

    Attributes
    ----------
    index : tuple
        What picks the section from a ``(*shape, ...)`` array.
    shape, steps : tuple
        The section's rows and columns, and the height and width of each.
    zoom : float
        The dots in a step of 1.
    """

    index: tuple[Any, ...]
    shape: tuple[int, ...]
    steps: tuple[float, ...]
    zoom: float

    @classmethod
    def through(
        cls,
        shape: tuple[int, ...],
        spacing: Sequence[float] | None = None,
        at: int | None = None,
        axis: int = 0,
        dots: int | None = None,
    ) -> Self:
        """Give an image whole, a signal as a strip, or a volume's slice ``at`` across ``axis``.

        ``dots`` is the length of the array's longest side in the picture.
        """
        if not 1 <= len(shape) <= 3 or 0 in shape:
            raise InputError(f"A picture needs 1 to 3 spatial axes, not the shape {shape}.")
        lengths = as_spacing(1.0 if spacing is None else spacing, len(shape))
        steps = tuple(length / min(lengths) for length in lengths)
        longest = max(size * step for size, step in zip(shape, steps, strict=True))
        zoom = math.ceil(_FEWEST_DOTS / longest) if longest <= _MOST_DOTS else _MOST_DOTS / longest
        zoom = dots / longest if dots else zoom
        if len(shape) < 3 and at is not None:
            raise InputError(f"Only a volume has slices to pick from, and the shape is {shape}.")
        if len(shape) == 1:
            return cls((None,), (1, *shape), (longest / 8, 1.0), zoom)
        if len(shape) == 2:
            return cls((), shape, steps, zoom)
        at = shape[axis] // 2 if at is None else at
        check_count(at, f"The slice's {'zyx'[axis]}", 0, shape[axis] - 1)
        index = (*[slice(None)] * axis, at)
        return cls(index, shape[:axis] + shape[axis + 1 :], steps[:axis] + steps[axis + 1 :], zoom)

    def cut(self, array: NDArray[Any]) -> NDArray[Any]:
        """Give the value of a ``(*shape, ...)`` array at each dot of the picture."""
        rows, columns = map(self._nearest, self.shape, self.steps)
        return array[self.index].take(rows, axis=0).take(columns, axis=1)

    def _nearest(self, size: int, step: float) -> NDArray[np.intp]:
        dots = max(1, round(size * step * self.zoom))
        return (2 * np.arange(dots) + 1) * size // (2 * dots)
