"""Read the label files of ``graphseg train``, with small numbers for classes painted in colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import potentials
from ..core.errors import InputError
from ..core.image import Image
from ..io.reading import open_over, read_labels
from ..io.scribbles import MAX_BRUSHES
from ..model.model import Model

_GRAY = np.int32(0x010101)


def read_classes(
    names: Sequence[str], images: Sequence[Image], model: Model
) -> tuple[list[NDArray[Any]], dict[int, str]]:
    """Give each file's classes; and, if they were colours, the ``#rrggbb`` of each class.

    Black and transparent are 0. The rest count from 1 in the order of scribbles, over all files.
    """
    pairs = list(zip(names, images, strict=True))
    arrays = [read_labels(name, image) for name, image in pairs]
    files = [open_over(name, image) for name, image in pairs]
    rgb = ["S" in file.stored.axes and file.stored.length("S") > 2 for file in files]
    # Only colours are widened to 0xRRGGBB. Grays keep the file's own type.
    colored = [
        is_rgb and a.dtype != f.stored.dtype
        for is_rgb, a, f in zip(rgb, arrays, files, strict=True)
    ]
    if not any(colored):
        return arrays, {}
    if not all(rgb):
        raise InputError(
            f"{names[colored.index(True)]} holds colours and {names[rgb.index(False)]} numbers, "
            "so their classes cannot be matched. Save all the labels in the same way."
        )
    arrays = [a if is_color else a * _GRAY for a, is_color in zip(arrays, colored, strict=True)]
    codes = np.unique(np.concatenate([[0], *map(np.unique, arrays)]))
    if len(codes) - 1 > MAX_BRUSHES:
        raise InputError(
            f"The labels hold {len(codes):,} colours, and the limit is {MAX_BRUSHES} classes. "
            "Paint without antialiasing; or if they are objects, pass --label-kind instances."
        )
    places = [np.searchsorted(codes, array) for array in arrays]
    numbers = np.arange(len(codes), dtype=np.uint8)
    if any(isinstance(potential, potentials.Nuclei) for potential in model.nodes.values()):
        background = _least_on_nuclei(places, len(codes), images, model)
        numbers[1:background] += 1
        numbers[background] = 1
    legend = {int(n): f"#{code:06x}" for n, code in sorted(zip(numbers, codes, strict=True))}
    return [numbers[place] for place in places], legend


def _least_on_nuclei(
    marks: Sequence[NDArray[Any]], count: int, images: Sequence[Image], model: Model
) -> int:
    """Find the colour that marks the background, which `Nuclei` needs as its first class."""
    covered, total = np.zeros(count), np.zeros(count)
    for array, image in zip(marks, images, strict=True):
        covered += np.bincount(array[model.predict(image) > 0], minlength=count)
        total += np.bincount(array.ravel(), minlength=count)
    return 1 + int(np.argmin(covered[1:] / total[1:]))
