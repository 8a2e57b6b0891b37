"""Choose features by name, object or function, and compute them within bounded memory.

A feature is a callable that takes an `Image` and gives ``(*shape, F)`` or ``shape`` numbers. One
with a ``reach``, the distance that it looks in pixels of the finest axis, is computed block by
block on large images, through its method ``within(image, box)`` if it has one.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from threading import Lock
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, check_choice, first_place
from ..core.errors import InputError
from ..core.image import Image
from ..core.progress import track

Feature: TypeAlias = Callable[[Image], ArrayLike]
FeatureChoice: TypeAlias = str | Feature | Sequence[str | Feature]
Box: TypeAlias = tuple[slice, ...]

NAMES = {
    "intensity": "Intensity",
    "multiscale": "Multiscale",
    "coordinates": "Coordinates",
    "invariants": "Invariants",
    "curvature": "CurvatureFeatures",
}

BLOCK_VALUES = 2**22
_CACHE_BYTES = 2**30


@runtime_checkable
class LocalFeature(Protocol):
    """A feature that says how far it looks, and so can be computed in blocks and in tiles."""

    @property
    def reach(self) -> float:
        """The distance, in pixels of the finest axis."""
        ...


def as_features(choice: FeatureChoice) -> list[Feature]:
    """Turn one or several names, feature objects and functions into a list of callables."""
    listed = list(choice) if isinstance(choice, list | tuple) else [choice]
    if not listed:
        raise InputError(f"Choose at least one feature: a function, or {', '.join(NAMES)}.")
    return [_as_feature(feature) for feature in listed]


def _as_feature(feature: Any) -> Feature:
    if callable(feature) and not isinstance(feature, type):
        return feature
    check_choice(feature, "feature", NAMES)
    return getattr(import_module("graphseg.features"), NAMES[feature])()


def reach_of(choice: FeatureChoice | None) -> float:
    """Give how far the chosen features look; infinity if one of them does not say."""
    features = [] if choice is None else as_features(choice)
    return max((f.reach if isinstance(f, LocalFeature) else math.inf for f in features), default=0)


def stack_features(
    choice: FeatureChoice, image: Image, *, keep: bool = False
) -> NDArray[np.float32]:
    """Give the chosen features of a whole image side by side, as ``(*shape, F)``.

    With ``keep``, graphseg's own features are kept for later calls on an equal image, up to 1 GB
    in all, so that fitting again does not compute them again.

    Examples
    --------
    >>> stack_features(["intensity", "coordinates"], Image(np.ones((4, 6)))).shape
    (4, 6, 3)
    """
    return _side_by_side([_recall(feature, image, keep) for feature in as_features(choice)])


def feature_blocks(
    choice: FeatureChoice,
    image: Image,
    wanted: NDArray[np.bool_] | None = None,
    *,
    keep: bool = False,
) -> Iterator[tuple[Box, NDArray[np.float32]]]:
    """Give each block of an image that has ``wanted`` pixels, with its `stack_features`."""
    boxes = list(_halve(tuple(slice(0, size) for size in image.shape), image))
    features = as_features(choice)
    whole = {
        index: _recall(feature, image, keep)
        for index, feature in enumerate(features)
        if len(boxes) == 1 or not isinstance(feature, LocalFeature)
    }
    for box in track([box for box in boxes if wanted is None or wanted[box].any()], "Features"):
        parts = [
            whole[index][box] if index in whole else _in_box(feature, image, box, keep)
            for index, feature in enumerate(features)
        ]
        yield box, _side_by_side(parts)


def _halve(box: Box, image: Image) -> Iterator[Box]:
    """Cut a box across its longest side until it is small enough."""
    sizes = [side.stop - side.start for side in box]
    if math.prod(sizes) * image.n_channels <= BLOCK_VALUES or max(sizes) == 1:
        yield box
        return
    axis = int(np.argmax(np.subtract(sizes, 1) * image.steps))
    middle = box[axis].start + sizes[axis] // 2
    for half in slice(box[axis].start, middle), slice(middle, box[axis].stop):
        yield from _halve((*box[:axis], half, *box[axis + 1 :]), image)


def _in_box(feature: Any, image: Image, box: Box, keep: bool) -> NDArray[np.float32]:
    wide, inner = [], []
    for side, step in zip(box, image.steps, strict=True):
        margin = math.ceil(feature.reach / step) + 1
        start = max(side.start - margin, 0)
        wide.append(slice(start, side.stop + margin))
        inner.append(slice(side.start - start, side.stop - start))
    mask = None if image.mask is None else image.mask[tuple(wide)]
    part = replace(image, data=image.data[tuple(wide)], mask=mask, full_scale=image.white)
    if hasattr(feature, "within") and not keep:
        return feature.within(part, tuple(inner))
    return _recall(feature, part, keep)[tuple(inner)]


def _side_by_side(parts: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Join features, each in one piece of memory: filters write, and classifiers read, that way."""
    planes = np.empty((sum(part.shape[-1] for part in parts), *parts[0].shape[:-1]), np.float32)
    np.concatenate([np.moveaxis(part, -1, 0) for part in parts], out=planes)
    return np.moveaxis(planes, 0, -1)


_kept: dict[tuple[str, bytes], NDArray[np.float32]] = {}
_kept_lock = Lock()


def _recall(feature: Feature, image: Image, keep: bool) -> NDArray[np.float32]:
    # A user's function may answer differently from one call to the next, so it is never kept.
    if not type(feature).__module__.startswith("graphseg.") or not (keep or _kept):
        return _compute(feature, image)
    key = f"{feature!r} {image.values.shape} {image.steps} {image.rgb}", _digest(image)
    known = _kept.get(key)
    values = _compute(feature, image) if known is None else known
    if keep:
        with _kept_lock:
            _kept.pop(key, None)
            _kept[key] = values
            while sum(array.nbytes for array in _kept.values()) > _CACHE_BYTES:
                del _kept[next(iter(_kept))]
    return values


def _digest(image: Image) -> bytes:
    digest = hashlib.sha1(image.values.data, usedforsecurity=False)
    digest.update(b"" if image.mask is None else image.mask.data)
    return digest.digest()


def _compute(feature: Feature, image: Image) -> NDArray[np.float32]:
    what = f"The feature {getattr(feature, '__name__', feature)}"
    values = as_real_array(feature(image), what).astype(np.float32, copy=False)
    if values.shape == image.shape:
        values = values[..., None]
    if values.shape[:-1] != image.shape or not values.size:
        raise InputError(
            f"{what} gave shape {values.shape} for an image of shape {image.shape}. It must give "
            "that shape, with or without a last axis of features."
        )
    if not np.isfinite(values.sum()):
        if image.mask is not None:
            values = np.where(image.mask[..., None], values, 0)
        broken = ~np.isfinite(values)
        if broken.any():
            raise InputError(f"{what} is NaN or infinite at {first_place(broken)[:-1]}.")
    return values
