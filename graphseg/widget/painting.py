"""The interactive loop without its screen: marks, their history, and the labels they lead to."""

from collections.abc import Mapping
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import Cache, caching
from ..core.checks import as_integer_array, as_real_array, check_count, check_positive, check_shape
from ..core.display.planes import Plane
from ..core.errors import InputError
from ..core.image import Image, ImageLike
from ..model.model import Model
from ..model.running import MAX_SCRIBBLE_CLASSES
from ..model.segmentation import Segmentation


class Painting:
    """An image and its marks. The arguments are those of `paint`.

    Attributes
    ----------
    model : Model or None
        What gave ``found``.
    found : Segmentation or None
        The outcome of the last `relabel`; ``None`` while too few classes are marked.
    """

    def __init__(
        self,
        image: Image,
        model: Model,
        names: Mapping[int, str] | None = None,
        scribbles: ImageLike | None = None,
    ) -> None:
        if image.ndim < 2:
            raise InputError(f"Painting needs an image or a volume, not {image!r}.")
        if not isinstance(names, Mapping | None):
            raise InputError('names gives a name to each class, as in {1: "cell", 2: "ground"}.')
        marks: NDArray[Any] = np.zeros(image.shape, np.uint8)
        if scribbles is not None:
            marks = as_integer_array(scribbles, "The scribbles")
            check_shape(marks, image.shape, "The array of scribbles", "the image")
        self.image, self._given = image, copy(model)
        self.names = _class_names(names or {}, marks, model)
        self.marks = marks.astype(np.min_scalar_type(max(self.names)))
        self.model: Model | None = None
        self.found: Segmentation | None = None
        self._cache = Cache()  # So that more marks reuse the image's features.
        self._history: list[tuple[NDArray[np.intp], NDArray[Any]]] = []

    @property
    def can_undo(self) -> bool:
        """Whether there is a change to take back."""
        return bool(self._history)

    @property
    def can_add_class(self) -> bool:
        """Whether the model can learn a further class."""
        return not self._given.fitted_ and len(self.names) < MAX_SCRIBBLE_CLASSES

    def add_class(self) -> None:
        """Offer the lowest value that is free."""
        if self.can_add_class:
            value = min(set(range(1, len(self.names) + 2)) - self.names.keys())
            self.names[value] = str(value)

    def stroke(self, value: int, points: ArrayLike, radius: float, axis: int = 0) -> None:
        """Mark a line; see `Painter.stroke`."""
        if value != 0 and value not in self.names:
            raise InputError(f"Paint with one of {list(self.names)}, or erase with 0; not {value}.")
        check_positive(radius, "The radius")
        check_count(axis, "axis", 0, 2)
        line = np.atleast_2d(as_real_array(points, "The points")).astype(np.float64)
        if line.shape[1:] != (self.image.ndim,) or not (line.size and np.isfinite(line).all()):
            raise InputError(f"Each point of a stroke is ({', '.join('zyx'[-self.image.ndim :])}).")
        at = None
        if self.image.ndim == 3:
            if np.ptp(line[:, axis]):
                raise InputError(f"A stroke stays in one slice: give its points one {'zyx'[axis]}.")
            at, line = round(line[0, axis]), np.delete(line, axis, axis=1)
        plane = Plane.through(self.image.shape, self.image.spacing, at, axis)
        places = list(np.nonzero(under_stroke(plane.shape, plane.steps, line, radius)))
        if at is not None:
            places.insert(axis, np.full_like(places[0], at))
        self._set(np.ravel_multi_index(places, self.image.shape), value)

    def clear(self) -> None:
        """Erase every mark."""
        self._set(np.flatnonzero(self.marks), 0)

    def undo(self) -> None:
        """Take back the last change, if there is one."""
        if self._history:
            places, before = self._history.pop()
            self.marks.flat[places] = before

    def relabel(self) -> None:
        """Train a copy of the model on the marks, unless it came trained, and label the image."""
        self.model = self.found = None
        model, counted = copy(self._given), self.image.inside(self.marks)
        if not model.fitted_ and len(np.unique(counted[counted != 0])) < 2:
            return
        with caching(self._cache):
            if not model.fitted_:
                model.fit([self.image], [self.marks], ignore=0, label_kind="classes")
            self.found, self.model = model.run(self.image, scribbles=self.marks), model

    def _set(self, places: NDArray[np.intp], value: int) -> None:
        changed = places[self.marks.flat[places] != value]
        if changed.size:
            self._history.append((changed, self.marks.flat[changed]))
            self.marks.flat[changed] = value


def _class_names(names: Mapping[int, str], marks: NDArray[Any], model: Model) -> dict[int, str]:
    """Name each class that can be painted: those named, those marked, and a trained model's."""
    values = {*names, *np.unique(marks[marks != 0]).tolist()}
    for value in values:
        check_count(value, "The value of a class to paint")
    if model.fitted_:
        known = {value for value in model.classes_.tolist() if value > 0}
        if stray := values - known:
            raise InputError(f"The model's classes to paint are {sorted(known)}, not {min(stray)}.")
        values = known
    elif len(values) < 2:
        values |= {1, 2}
    check_count(len(values), "The number of classes to paint", most=MAX_SCRIBBLE_CLASSES)
    return {int(value): str(names.get(value, value)) for value in sorted(values)}


# Half a pixel's diagonal: the finest brush still marks each pixel that it crosses.
_FINEST = 0.71


def under_stroke(
    shape: tuple[int, ...], steps: tuple[float, ...], points: NDArray[np.float64], radius: float
) -> NDArray[np.bool_]:
    """Mark a plane's pixels within ``radius`` of the line through ``(row, column)`` points.

    ``steps`` are the height and width of a pixel, in the radius's unit.
    """
    reach = np.maximum(radius / np.array(steps), _FINEST)
    covered = np.zeros(shape, bool)
    for start, end in pairwise([points[0], *points]):
        low = np.floor(np.minimum(start, end) - reach).clip(0, shape).astype(int)
        high = np.ceil(np.maximum(start, end) + reach + 1).clip(0, shape).astype(int)
        box = tuple(map(slice, low, high))
        # In units of the reach, the brush is a disc of radius 1.
        offsets = (np.moveaxis(np.mgrid[box], 0, -1) - start) / reach
        along = (end - start) / reach
        nearest = (offsets @ along / (along @ along or 1)).clip(0, 1)[..., None] * along
        covered[box] |= np.square(offsets - nearest).sum(axis=-1) <= 1
    return covered
