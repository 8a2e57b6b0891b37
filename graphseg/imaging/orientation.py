"""A canonical order for an image's pixels, so that a sample of them does not hang on storage."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.cache import cached
from ..core.image import Image, bounding_box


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
        return cached(image, "orientation", lambda: cls._found(image))

    @classmethod
    def _found(cls, image: Image) -> Self:
        whole = tuple(slice(0, size) for size in image.shape)
        box = whole if image.mask is None else bounding_box(image.mask)
        values, axes = image.values[box], range(image.ndim)
        moments, letters = [], "tzyxc"[-values.ndim :]
        for axis in axes:
            profile = np.einsum(f"{letters}->{letters[axis]}", values).astype(float)
            moments.append(profile @ np.linspace(-1, 1, len(profile)))
        order = sorted(axes, key=lambda axis: (values.shape[axis], abs(moments[axis])))
        return cls(box, tuple(order), tuple(axis for axis in axes if moments[axis] < 0))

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
