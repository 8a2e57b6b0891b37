"""The orientation and pixel size that a model was trained at, and how a new scan is adapted.

The network stays on the scan's own grid. Only the potentials that learned something spatial see it
turned and resampled, and their costs are carried back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.cache import cached
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.limits import check_memory
from ..imaging.resample import coverage, planes_of, resize
from ..io.geometry import METRES
from ..network.costs import zero_outside
from ..network.grid import Grid
from ..network.terms import Term
from ..network.topology import Topology
from ..potentials.adapter import Wrapper
from ..potentials.base import Hints, Report, needs_image

# Pixel sizes within this factor are the same, and beyond the next one a unit must be wrong.
_SAME_SIZE, _MOST_ZOOM = 1.05, 20


@dataclass(frozen=True, eq=False)
class Geometry:
    """The axes of the training images.

    Attributes
    ----------
    ndim, n_channels : int
    channel_axis : int or None
        Where a bare array had its channels.
    spacing : tuple of float, or None
    unit : str or None
    directions : (3, ndim) ndarray, or None
        The direction of each axis in the patient's frame, if the file stated it.
    """

    ndim: int
    n_channels: int
    channel_axis: int | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    directions: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, images: Sequence[Image], channel_axis: int | None = None) -> Self | None:
        """Take that of the image with the median pixel size; ``None`` if their axes differ."""
        if len({image.ndim for image in images}) > 1:
            return None
        sized = sorted((image for image in images if image.spacing), key=_pixel_size)
        image = sized[(len(sized) - 1) // 2] if sized else images[0]
        axis = image.channel_axis if channel_axis is None else channel_axis
        place = image.spacing, _unit(image), _directions(image)
        return cls(image.ndim, image.n_channels, axis, *place)

    def check_fitted_state(self) -> None:
        """Refuse what describes no image, as a damaged file's may."""
        as_image(Image(np.zeros((1,) * min(self.ndim, 4)), spacing=self.spacing))
        if self.directions is not None and self.directions.shape != (3, self.ndim):
            raise InputError("Its record of the training images' orientation is damaged.")

    def completed(self, image: Image) -> Image:
        """Give an image that states no spacing the proportions of the training images' pixels."""
        if image.spacing or image.ndim != self.ndim or len(set(self.spacing or ())) < 2:
            return image
        return replace(image, spacing=self.spacing, unit=self.unit)

    def transform(self, image: Image) -> "Transform | None":
        """Give what brings an image to this geometry; ``None`` if nothing known differs."""
        if image.ndim != self.ndim:
            return None
        order, flipped = self._orientation(_directions(image))
        zooms = self._zooms(image, order)
        if order == tuple(range(self.ndim)) and not flipped and set(zooms) == {1}:
            return None
        return Transform(order, flipped, zooms)

    def _orientation(self, directions: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Pair each training axis with the image's most nearly parallel one."""
        axes = tuple(range(self.ndim))
        if directions is None or self.directions is None:
            return axes, ()
        cosines = self.directions.T @ directions
        order = max(permutations(axes), key=lambda order: abs(cosines[axes, order]).sum())
        if not abs(cosines[axes, order]).min() > 0.5:  # A slice in another plane.
            return axes, ()
        return order, tuple(axis for axis in axes if cosines[axis, order[axis]] < 0)

    def _zooms(self, image: Image, order: tuple[int, ...]) -> tuple[float, ...]:
        unit = _unit(image)
        if not (image.spacing and self.spacing) or (unit in METRES) != (self.unit in METRES):
            return (1.0,) * self.ndim
        factor = METRES.get(unit or "", 1.0) / METRES.get(self.unit or "", 1.0)
        zooms = factor * np.take(image.spacing, order) / self.spacing
        zooms[np.take(image.shape, order) == 1] = 1
        if abs(np.log(zooms)).max() > math.log(_MOST_ZOOM):
            raise InputError(
                f"The model was trained at a pixel size of {_size_text(self.spacing, self.unit)}, "
                f"but this image's is {_size_text(image.spacing, unit)}. If either is wrong, give "
                "the true spacing (--spacing); and else train on images like this one."
            )
        return tuple(np.where(abs(np.log(zooms)) < math.log(_SAME_SIZE), 1.0, zooms).tolist())


@dataclass(frozen=True)
class Transform:
    """Transpose an image to ``order``, reverse the ``flipped`` axes, and enlarge by ``zooms``."""

    order: tuple[int, ...]
    flipped: tuple[int, ...]
    zooms: tuple[float, ...]

    @property
    def note(self) -> str:
        """A line for the summary."""
        turned = bool(self.flipped) or list(self.order) != sorted(self.order)
        done = ["reoriented"] * turned + ["resampled"] * (set(self.zooms) != {1})
        return f"The image was {' and '.join(done)} to match the training images."

    def image(self, image: Image) -> Image:
        """Give an image in the training geometry, on its own intensity scale."""
        return cached(image, self, lambda: self._resampled(self._turned_image(image)))

    def labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Give labels on the grid of `image`, each from the nearest pixel."""
        turned = self._turned(labels)
        return _nearest(turned, self._zoomed(turned.shape))

    def labels_back(self, labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Undo `labels`, for an image of this shape."""
        return self._turned_back(_nearest(labels, np.take(shape, self.order)))

    def values_back(self, values: NDArray[Any], seen: Image, shape: Sequence[int]) -> NDArray[Any]:
        """Interpolate ``(..., F)`` values on the grid of ``seen`` at an image's own pixels."""
        turned = tuple(np.take(shape, self.order))
        if turned != seen.shape:
            planes = np.moveaxis(zero_outside(values, seen.mask), -1, 0)
            values = np.moveaxis(_resized_inside(planes, seen, turned)[0], 0, -1)
            values[np.isnan(values)] = np.inf  # Beside a forbidden label.
        return self._turned_back(values)

    def _zoomed(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(max(1, round(n * zoom)) for n, zoom in zip(shape, self.zooms, strict=True))

    def _turned(self, array: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(array, self.order, range(len(self.order)))
        return np.ascontiguousarray(np.flip(moved, self.flipped))

    def _turned_back(self, array: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(np.flip(array, self.flipped), range(len(self.order)), self.order)
        return np.ascontiguousarray(moved)

    def _turned_image(self, image: Image) -> Image:
        return replace(
            image,
            data=self._turned(image.data),
            mask=None if image.mask is None else self._turned(image.mask),
            spacing=image.spacing and tuple(np.take(image.spacing, self.order)),
            metadata={},
            full_scale=image.white,
            whole=image.typical_values,
        )

    def _resampled(self, image: Image) -> Image:
        shape = self._zoomed(image.shape)
        spacing = image.spacing and tuple(np.divide(image.spacing, self.zooms))
        if shape == image.shape:
            return replace(image, spacing=spacing)
        check_memory(40 * image.n_channels * math.prod(shape), "The resampled image")
        planes, inside = _resized_inside(planes_of(image), image, shape)
        data = planes * np.float64(image.white)
        return replace(image, data=data, channel_axis=0, mask=inside, spacing=spacing)


@dataclass(eq=False)
class Transformed(Wrapper):
    """A node potential that sees each image in the geometry that it was trained in."""

    transform: Transform

    def prepare(self, image: Image, hints: Hints) -> Self:
        marks = None if hints.scribbles is None else self.transform.labels(hints.scribbles)
        seen = self.transform.image(image)
        return self._around(self.inner.prepare(seen, replace(hints, scribbles=marks)))

    def start(self, image: Image) -> NDArray[np.int32] | None:
        labels = self.inner.start(self.transform.image(image))
        return None if labels is None else self.transform.labels_back(labels, image.shape)

    def update(self, image: Image, labels: NDArray[np.int32]) -> Self:
        seen = self.transform.image(image)
        return self._around(self.inner.update(seen, self.transform.labels(labels)))

    def report(self, image: Image) -> Report:
        report = self.inner.report(self.transform.image(image))
        arrays = {k: self.transform.labels_back(a, image.shape) for k, a in report.arrays.items()}
        return replace(report, arrays=arrays)

    def term(self, graph: Topology, image: Image | None, n_labels: int) -> Term:
        seen = self.transform.image(needs_image(self.inner, image))
        grid = _grid_of(seen)
        term = self.inner.term(grid, seen, n_labels).bind(grid, n_labels)
        if term.is_unary and term.is_pairwise:
            return term.mapped(
                lambda nodes: self.transform.values_back(nodes, seen, graph.shape), ()
            )
        raise InputError(
            "This image differs from the training images in orientation or pixel size, and a "
            f"{type(term).__name__} cannot be adapted to that. Put its potential among the edges."
        )

    @property
    def local(self) -> bool:
        return self.inner.local

    def reach(self, image: Image) -> float:
        seen = self.transform.image(image)
        pixel = min(seen.spacing or (1,)) / min(image.spacing or (1,))
        # Interpolation there and back looks a few pixels farther.
        return pixel * self.inner.reach(seen) + 4 * max(1, pixel) * max(image.steps)

    def frozen(self, graph: Topology, image: Image) -> Self:
        seen = self.transform.image(image)
        return self._around(self.inner.frozen(_grid_of(seen), seen))

    def within(self, region: tuple[slice, ...], shape: tuple[int, ...]) -> Self:
        spans, sizes = [], []
        for axis, zoom in enumerate(self.transform.zooms):
            span, length = region[self.transform.order[axis]], shape[self.transform.order[axis]]
            start = length - span.stop if axis in self.transform.flipped else span.start
            first, count = round(start * zoom), max(1, round((span.stop - span.start) * zoom))
            spans.append(slice(first, first + count))
            sizes.append(max(first + count, round(length * zoom)))
        return self._around(self.inner.within(tuple(spans), tuple(sizes)))


def _grid_of(image: Image) -> Grid:
    return Grid(image.shape, None, image.spacing, image.mask)


def _resized_inside(planes: NDArray[Any], image: Image, shape: Sequence[int]) -> tuple[Any, Any]:
    """Resize planes that are 0 outside an image's mask, by normalised convolution. Give a mask."""
    if image.mask is None:
        return resize(planes, shape), None
    share = resize(coverage(image), shape)[0]
    return resize(planes, shape) / np.maximum(share, 1e-6), share > 1e-3


def _nearest(array: NDArray[Any], shape: Any) -> NDArray[Any]:
    for axis, size in enumerate(shape):
        array = array.take((2 * np.arange(size) + 1) * array.shape[axis] // (2 * size), axis)
    return array


def _unit(image: Image) -> str | None:
    """Give an image's unit. A medical scan that states none is in millimetres."""
    return image.unit or ("mm" if "affine" in image.metadata else None)


def _pixel_size(image: Image) -> float:
    return math.prod(step * METRES.get(_unit(image) or "", 1.0) for step in image.spacing or ())


def _size_text(spacing: Sequence[float], unit: str | None) -> str:
    return f"{'×'.join(f'{step:g}' for step in spacing)} {unit or ''}".strip()


def _directions(image: Image) -> NDArray[np.float64] | None:
    if (affine := image.metadata.get("affine")) is None:
        return None
    columns = np.asarray(affine, float)[:3, image.ndim - 1 :: -1]
    return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-30)
