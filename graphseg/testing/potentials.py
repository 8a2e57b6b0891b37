"""Hold a potential, ours or your own, to the potentials' contract."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.blocks import Box, Tiling, whole_box
from ..core.errors import InputError
from ..core.image import Image, ImageLike, as_image
from ..model.frozen import FrozenModel, beyond_best
from ..model.loading import load_model
from ..model.model import Model
from ..network.potential import Potential
from ..potentials.adapter import as_given, as_potential


def check_potential(
    potential: Potential,
    images: Sequence[ImageLike] | Image,
    labels: Sequence[ArrayLike] | None = None,
    *,
    n_labels: int | None = None,
    tolerance: float = 0.02,
) -> None:
    """Raise `AssertionError`, naming the check, unless a potential keeps its contract.

    A copy is trained in a `Model` if there are labels, and its costs on each image are compared:

    - again: a second call gives the same, and leaves the image as it was;
    - dtype, scale: so do the same values as floats, and at another bit depth;
    - crop: half an image gets the costs that it has in the whole, unless the potential adapts;
    - mask: values outside the mask change nothing inside it;
    - tiles: if it states a `reach`, each tile gets the costs that it has in the whole;
    - saving: a dataclass gives the same after `Model.save` and `load_model`.

    Parameters
    ----------
    potential : Potential
    images : sequence of Image or array_like
        Small ones will do, if they are a few times as wide as its reach.
    labels : sequence of array_like, optional
        For a potential that learns, the labels of each image.
    n_labels : int, optional
        For one that has no labels and finds no number of them; 2 by default.
    tolerance : float
        How far costs may differ, as a share of their size.

    Examples
    --------
    >>> from graphseg import potentials as P
    >>> check_potential(P.ContrastPotts(), [np.random.default_rng(0).random((20, 20))])
    """
    own = as_potential(potential, "What is checked")
    given = [images] if isinstance(images, Image | np.ndarray) else list(images)
    if isinstance(labels, np.ndarray):
        labels = [labels]
    shapes = [None] * len(given) if labels is None else list(map(np.shape, labels))
    checked = [as_image(image, shape=shape) for image, shape in zip(given, shapes, strict=True)]
    n_labels = n_labels or (None if own.finds_n_labels else own.n_labels or 2)
    # Some potentials mean nothing until they have weights. The costs are read under random ones.
    model = Model({"it": potential}, weights={"it": 1.0}, n_classes=n_labels, rounds=1)
    model.find_padding = False
    if labels is not None and own.learns:
        model.fit(checked, labels)
    for image in checked:
        trial = _Trial.of(model, image, tolerance)
        for check in _check_again, _check_numbers, _check_crop, _check_mask, _check_tiles:
            check(trial)
        if is_dataclass(potential):
            _check_saving(trial)


@dataclass(frozen=True)
class _Trial:
    """A model of one potential and an image, with scribbles if it needs them."""

    model: Model
    image: Image
    marks: NDArray[Any] | None
    tolerance: float

    @classmethod
    def of(cls, model: Model, image: Image, tolerance: float) -> "_Trial":
        try:
            model.network(image)
        except InputError:
            # The darkest pixels stand for one class, and the brightest for another.
            levels = image.values.mean(axis=-1)
            low, high = np.quantile(image.inside(levels), [0.05, 0.95])
            return cls(model, image, np.select([levels <= low, levels >= high], [1, 2]), tolerance)
        return cls(model, image, None, tolerance)

    @property
    def potential(self) -> Any:
        return self.model.pipeline().potentials["it"]

    def costs(self, image: Image | None = None, box: Box | None = None) -> NDArray[np.float64]:
        """Give what each label costs each pixel beyond the best, among random labels."""
        image, box = image or self.image, box or whole_box(self.image.shape)
        marks = None if self.marks is None else self.marks[box]
        network, rng = self.model.network(image, scribbles=marks), np.random.default_rng(0)
        labels = rng.integers(network.n_labels, size=self.image.shape, dtype=np.int32)[box]
        labels = np.where(True if image.mask is None else image.mask, labels, -1)
        network = network.with_weights(rng.uniform(0.5, 1.5, len(network.weights)))
        rows = network.flatten().conditional_costs(labels)
        return network.graph.unpack(beyond_best(rows), fill=0)

    def require(self, holds: bool, check: str, fault: str) -> None:
        if not holds:
            name = type(self.model.nodes["it"]).__name__
            raise AssertionError(f"{name} fails the check {check!r} on {self.image!r}: {fault}")

    def require_same(self, found: Any, expected: Any, check: str, fault: str) -> None:
        finite = np.isfinite(expected)
        self.require(np.array_equal(finite, np.isfinite(found)), check, fault)
        error, size = abs(found[finite] - expected[finite]).sum(), abs(expected[finite]).sum()
        self.require(error <= self.tolerance * size, check, fault)


def _check_again(trial: _Trial) -> None:
    before, first = trial.image.data.copy(), trial.costs()
    unchanged = np.array_equal(before, trial.image.data, equal_nan=True)
    trial.require(unchanged, "again", "it wrote into the image.")
    fault = "a second call gave other costs. Seed what is random, and keep nothing between calls."
    trial.require_same(trial.costs(replace(trial.image)), first, "again", fault)


def _check_numbers(trial: _Trial) -> None:
    image, expected = trial.image, trial.costs()
    advice = "Read image.values, not image.data."
    floats = replace(image, data=image.data.astype(np.float64))
    trial.require_same(trial.costs(floats), expected, "dtype", f"floats differ. {advice}")
    if not trial.potential.needs_raw_image:
        data = image.data * np.uint16(257) if image.data.dtype == np.uint8 else floats.data * 1024
        found = trial.costs(replace(image, data=data, full_scale=None))
        trial.require_same(found, expected, "scale", f"larger numbers differ. {advice}")


def _check_crop(trial: _Trial) -> None:
    image, potential = trial.image, trial.potential
    if not (trial.model.fitted_ and potential.local):
        return
    scene = trial.model.scene(image)
    if as_given(scene.potentials["it"].frozen(scene.grid, scene.image)) is not as_given(potential):
        return  # It declares that it estimates something from each image.
    half = (*whole_box(image.shape[:-1]), slice(0, image.shape[-1] // 2))
    mask = None if image.mask is None else image.mask[half]
    found = trial.costs(replace(image, data=image.data[half], mask=mask), half)
    width = half[-1].stop - int(np.ceil(potential.reach(scene.image) / image.steps[-1])) - 1
    inner = (*half[:-1], slice(0, max(width, 0)))
    fault = "its left half alone gets other costs. Estimate in prepare or frozen, not in term."
    trial.require_same(found[inner], trial.costs()[inner], "crop", fault)


def _check_mask(trial: _Trial) -> None:
    image = trial.image
    inside = np.ones(image.shape, bool) if image.mask is None else image.mask.copy()
    inside[..., : image.shape[-1] // 5] = False
    other = image.data.astype(np.float64)
    other[~inside] = 50 * image.white * np.random.default_rng(0).random(other[~inside].shape)
    if trial.potential.needs_raw_image:
        other[~inside] = image.data[~inside][::-1]
    expected, found = (
        trial.costs(replace(image, data=data, mask=inside))
        for data in (image.data.astype(np.float64), other)
    )
    fault = "values outside the mask change costs inside it. Pick pixels with image.inside."
    trial.require_same(found, expected, "mask", fault)


def _check_tiles(trial: _Trial) -> None:
    if not trial.potential.local:
        return
    image, pipeline = trial.image, trial.model.pipeline()
    frozen, scene, labelling = FrozenModel.fitted_to(pipeline, image, trial.marks)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, scene.terms["it"].n_weights)
    scene = replace(scene, weights={"it": weights})
    frozen = replace(frozen, pipeline=replace(frozen.pipeline, weights=scene.weights))
    # Odd sides start the tiles off any coarse grid.
    for box in Tiling(image.shape, tuple(n // 3 | 1 for n in image.shape), image.steps):
        trial.require(
            frozen.tiling_error(scene, labelling.labels, box) <= trial.tolerance,
            "tiles",
            "a tile gets other costs than it has in the whole. Its reach is too short, or its "
            "term estimates something that frozen does not fix.",
        )


def _check_saving(trial: _Trial) -> None:
    with TemporaryDirectory(prefix="graphseg-") as folder:
        path = Path(folder, "model.gseg")
        try:
            trial.model.save(path)
        except InputError:
            return  # It holds code, such as a function, and saving says so.
        loaded = replace(trial, model=load_model(path, classes=_classes_in(trial.model)))
    fault = "it gives other costs once it is loaded."
    trial.require_same(loaded.costs(), trial.costs(), "saving", fault)


def _classes_in(value: Any) -> set[type]:
    """Find the dataclasses that a model is made of."""
    if is_dataclass(value) and not isinstance(value, type):
        return {type(value)} | _classes_in(getattr(value, "__dict__", {}))
    if isinstance(value, dict):
        return _classes_in(list(value.values()))
    return set().union(*map(_classes_in, value)) if isinstance(value, list | tuple) else set()
