"""What is being segmented: something that can be read a box at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image, as_image
from ...io.imagefile import ImageFile
from ...io.reading import as_inside, as_labels, open_over, read_scribbles
from ...io.registry import JPEG, PNG, PathLike
from ...io.scribbles import is_painted
from .layout import Box


@dataclass(frozen=True)
class Source:
    """How to read a box of an image, of its mask and of its scribbles. Every worker is sent it."""

    pixels: Callable[[Box], Image]
    inside: Callable[[Box], NDArray[Any]] | None = None
    marks: Callable[[Box], NDArray[Any]] | None = None

    @classmethod
    def of_files(
        cls, image: ImageFile, mask: PathLike | None = None, scribbles: PathLike | None = None
    ) -> Self:
        """Read from an image file, and from files on its grid."""
        inside = _boxes_of(open_over(mask, image.outline), as_inside) if mask else None
        if not scribbles:
            return cls(image.read, inside)
        marks = open_over(scribbles, image.outline)
        plain = marks.stored.length("CS") == 1 and marks.stored.palette is None
        if plain and marks.format not in (PNG, JPEG) and _holds_values(marks):
            return cls(image.read, inside, _boxes_of(marks, as_labels))
        # Strokes are told apart by the colours of the whole file, and of the image under it.
        return cls(image.read, inside, read_scribbles(scribbles, image.read()).__getitem__)

    def read(self, box: Box) -> Image:
        """Read a box, with its mask."""
        return as_image(self.pixels(box), mask=self.inside(box) if self.inside else None)


def _holds_values(marks: ImageFile) -> bool:
    """Tell whether the middle of a gray file leaves no doubt that it is not painted."""
    try:
        return not is_painted(marks.middle(), marks.stored, marks.name)
    except InputError:
        return False


def _boxes_of(file: ImageFile, convert: Callable[..., Any]) -> Callable[[Box], NDArray[Any]]:
    return lambda box: convert(file, file.samples(box))
