"""Choose features by name, object or function, and compute them within bounded memory.

A feature is a callable that takes an `Image` and gives ``(*shape, F)`` or ``shape`` numbers. One
with a ``reach``, the distance that it looks in pixels of the finest axis, is computed block by
block on large images, through its method ``within(image, box)`` if it has one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.blocks import Box, Tiling, corner, relative
from ..core.cache import cached
from ..core.checks import as_real_array, check_choice, first_place
from ..core.errors import InputError
from ..core.image import Image
from ..core.parallel import chunks
from ..core.progress import track

Feature: TypeAlias = Callable[[Image], ArrayLike]
FeatureChoice: TypeAlias = str | Feature | Sequence[str | Feature]

NAMES = {
    "intensity": "Intensity",
    "multiscale": "Multiscale",
    "bandpass": "BandPass",
    "coordinates": "Coordinates",
    "invariants": "Invariants",
    "curvature": "CurvatureFeatures",
}

BLOCK_VALUES = 2**22
_ROWS_AT_ONCE = 2**15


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


@runtime_checkable
class BoxFeature(Protocol):
    """A local feature that can spare the memory for a block's margin."""

    def within(self, image: Image, box: Box) -> NDArray[np.float32]:
        """Give the features of one box of an image."""
        ...


def reach_of(choice: FeatureChoice | None) -> float:
    """Give how far the chosen features look; infinity if one of them does not say."""
    features = [] if choice is None else as_features(choice)
    return max((f.reach if isinstance(f, LocalFeature) else math.inf for f in features), default=0)


def stack_features(
    choice: FeatureChoice, image: Image, *, keep: bool = False
) -> NDArray[np.float32]:
    """Give the chosen features of a whole image side by side.

    Parameters
    ----------
    choice : str, callable, or a sequence of them
        Names, feature objects, or functions of an `Image`.
    image : Image
    keep : bool
        Keep them for the rest of a model's run, so that its folds share them.

    Returns
    -------
    features : (*shape, F) ndarray of float32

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
    for box, parts in _parts_by_block(choice, image, wanted, keep):
        yield box, _side_by_side(parts)


def feature_rows(
    choice: FeatureChoice, image: Image
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Give the pixels inside an image's mask a few at a time: their flat places, and ``(n, F)``.

    So the features are never joined at the image's size.
    """
    for box, parts in _parts_by_block(choice, image, image.mask, keep=False):
        planes = [np.moveaxis(part, -1, 0).reshape(part.shape[-1], -1) for part in parts]
        places = np.ravel_multi_index(np.ogrid[box], image.shape).ravel()
        inside = None if image.mask is None else np.flatnonzero(image.mask[box])
        for chunk in chunks(len(places if inside is None else inside), _ROWS_AT_ONCE):
            at = chunk if inside is None else inside[chunk]
            picked = [p[:, chunk] if inside is None else p.take(inside[chunk], 1) for p in planes]
            yield places[at], (np.concatenate(picked) if len(picked) > 1 else picked[0]).T


def _parts_by_block(
    choice: FeatureChoice, image: Image, wanted: NDArray[np.bool_] | None, keep: bool
) -> Iterator[tuple[Box, list[NDArray[np.float32]]]]:
    tiling = Tiling.with_at_most(BLOCK_VALUES // image.n_channels, image.shape, image.steps)
    features = as_features(choice)
    whole = {
        index: _recall(feature, image, keep)
        for index, feature in enumerate(features)
        if len(tiling.tiles) == 1 or not isinstance(feature, LocalFeature)
    }
    for box in track([box for box in tiling if wanted is None or wanted[box].any()], "Features"):
        parts = [
            whole[index][box] if index in whole else _recall(feature, image, keep, (tiling, box))
            for index, feature in enumerate(features)
        ]
        yield box, parts


def _in_box(feature: Any, image: Image, tiling: Tiling, box: Box) -> NDArray[np.float32]:
    window = tiling.window(box, feature.reach)
    mask = None if image.mask is None else image.mask[window]
    part = replace(image, data=image.data[window], mask=mask, full_scale=image.white)
    if isinstance(feature, BoxFeature) and image.ndim < 4:
        return feature.within(part, relative(box, window))
    return _compute(feature, part)[relative(box, window)]


def _side_by_side(parts: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Join features, each in one piece of memory: filters write, and classifiers read, that way."""
    planes = np.empty((sum(part.shape[-1] for part in parts), *parts[0].shape[:-1]), np.float32)
    np.concatenate([np.moveaxis(part, -1, 0) for part in parts], out=planes)
    return np.moveaxis(planes, 0, -1)


def _recall(
    feature: Feature, image: Image, keep: bool, block: tuple[Tiling, Box] | None = None
) -> NDArray[np.float32]:
    """Give a feature of an image or of one block, from the run's cache if it can be a key there."""

    def compute() -> NDArray[np.float32]:
        return _in_box(feature, image, *block) if block else _compute(feature, image)

    try:
        hash(feature)
    except TypeError:
        return compute()
    return cached(image, (feature, block and corner(block[1])), compute, keep=keep)


def _compute(feature: Feature, image: Image) -> NDArray[np.float32]:
    if image.ndim == 4:  # Features are spatial, so each time point has its own.
        return np.stack([_compute(feature, image.frame(t)) for t in range(image.shape[0])])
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
