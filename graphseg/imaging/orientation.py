"""A canonical order for an image's pixels, so that a sample of them does not hang on storage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import Box, box_of, corner, whole_box
from ..core.cache import cached
from ..core.image import Image, bounding_box
from .mosaic import Mosaic


@dataclass(frozen=True, eq=False)
class Orientation:
    """An image cropped to its mask and turned by its moments, however it was flipped or transposed.

    Each axis runs toward the centre of brightness. The axes are ordered by their length, and then
    by how far that centre lies off the middle.

    Attributes
    ----------
    box : tuple of slice
        The mask's bounding box.
    order : tuple of int
        The image's axis for each canonical one.
    flipped : tuple of int
        The image's axes that run backwards.

    Examples
    --------
    >>> picture = np.array([[1, 2, 3], [9, 5, 0]])
    >>> [Orientation.of(Image(a)).view(a).tolist() for a in (picture, picture[::-1].T)]
    [[[3, 2, 1], [0, 5, 9]], [[3, 2, 1], [0, 5, 9]]]
    """

    box: tuple[slice, ...]
    order: tuple[int, ...]
    flipped: tuple[int, ...]

    @classmethod
    def of(cls, image: Image) -> Self:
        """Find an image's orientation."""
        return cached(image, "orientation", lambda: cls._found(image, [whole_box(image.shape)])[0])

    @classmethod
    def of_fields(cls, image: Image) -> list[Self]:
        """Give one for each field of a `Mosaic`, cropped and turned alike, in canonical order."""
        return cached(image, "fields", lambda: cls._found(image, Mosaic.of(image).fields))

    @classmethod
    def _found(cls, image: Image, fields: Sequence[Box]) -> list[Self]:
        if image.mask is not None:
            box = bounding_box(np.any([image.mask[field] for field in fields], axis=0))
            ends = np.array([(side.start, side.stop) for side in box]).T
            fields = [box_of(*(corner(field) + ends)) for field in fields]
        parts, axes = [image.values[field] for field in fields], range(image.ndim)
        moments, letters = [], "tzyxc"[-parts[0].ndim :]
        for axis in axes:
            profile = sum(np.einsum(f"{letters}->{letters[axis]}", p).astype(float) for p in parts)
            moments.append(profile @ np.linspace(-1, 1, parts[0].shape[axis]))
        order = tuple(sorted(axes, key=lambda axis: (parts[0].shape[axis], abs(moments[axis]))))
        flipped = tuple(axis for axis in axes if moments[axis] < 0)
        ordered = sorted(
            fields, key=lambda box: [-box[a].start if a in flipped else box[a].start for a in order]
        )
        return [cls(field, order, flipped) for field in ordered]

    @property
    def shape(self) -> tuple[int, ...]:
        """The canonical shape."""
        return tuple(self.box[axis].stop - self.box[axis].start for axis in self.order)

    def view(self, array: NDArray[Any]) -> NDArray[Any]:
        """Give a ``(*shape, ...)`` array in canonical form, without copying it."""
        others = range(len(self.order), array.ndim)
        return np.flip(array[self.box], self.flipped).transpose(*self.order, *others)

    def stored(self, indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Turn ``(ndim, ...)`` canonical indices into the image's own."""
        own = indices[np.argsort(self.order)]
        for axis, side in enumerate(self.box):
            own[axis] = (
                side.stop - 1 - own[axis] if axis in self.flipped else side.start + own[axis]
            )
        return own
