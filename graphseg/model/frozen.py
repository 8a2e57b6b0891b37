"""A model whose estimates are fixed from a sample, so that it treats all parts of a whole alike."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import Box, Tiling, box_of, relative, sides, whole_box
from ..core.cache import caching
from ..core.errors import InputError
from ..core.image import Image, bounding_box
from ..imaging.normalisation import ValueRange
from ..imaging.padding import without_padding
from ..network.flat import FlatNetwork
from ..network.grid import Grid
from ..objects.labelling import Labelling
from ..objects.step import step_as_given
from ..potentials.adapter import as_given
from ..potentials.scribbles import Scribbles
from .calibration import Calibration, kind_of
from .running import Pipeline, encode_scribbles
from .scene import Scene, refine

# Costs that differ by less than this share of their range differ by rounding.
_ROUNDING = 1e-4
_PROBE_SIDE = 24
_BATCH_PIXELS = 2**22


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """A pipeline, with all that its potentials and object steps estimate from an image now fixed.

    Attributes
    ----------
    like : Image
        One pixel, with the scale and spacing of the sample as the potentials saw it.
    limits : ValueRange or None
        Where outliers are clipped.
    reach, object_reach : int
        How many pixels around a box its costs, and its objects, depend on.
    strides : tuple of int
        The cell of any coarse grid that the potentials work on. A box that is read starts on it.
    """

    pipeline: Pipeline
    classes: NDArray[Any]
    like: Image
    limits: ValueRange | None
    reach: int
    object_reach: int
    strides: tuple[int, ...]

    @classmethod
    @caching()
    def fitted_to(
        cls,
        pipeline: Pipeline,
        sample: Image,
        marks: Any = None,
        gather: Callable[[Any], NDArray[Any]] | None = None,
    ) -> tuple[Self, Scene, Labelling]:
        """Prepare and refine a pipeline on a sample. Also give the sample's scene and labelling.

        ``gather`` gives the sample of any array on the grid of the whole.
        """
        if gather:
            sampled = {name: p.sampled(gather) for name, p in pipeline.potentials.items()}
            pipeline = replace(pipeline, potentials=sampled)
        pipeline, sample, marks = replace(pipeline, find_padding=False).for_image(sample, marks)
        sample, limits = pipeline.normalised(sample)
        scene = pipeline.prepared(sample, marks)
        scene, network, result, _ = refine(scene, pipeline.solve, pipeline.rounds)
        potentials = {
            name: potential.frozen(scene.grid, sample)
            for name, potential in scene.potentials.items()
            if not potential.holds_scribbles
        }
        labelling = replace(scene, potentials=potentials).labelling(result.labels, network)
        steps = []
        for step in pipeline.steps:
            steps.append(step.prepare(labelling))
            labelling = steps[-1].apply(labelling)
        reach = max((potential.reach(sample) for potential in potentials.values()), default=0)
        if pipeline.offsets is not None:
            reach += (np.abs(pipeline.offsets) * sample.steps).max()
        grids = [potential.strides(sample) for potential in potentials.values()]
        frozen = cls(
            replace(pipeline, potentials=potentials, steps=steps),
            scene.classes,
            like=replace(_part(sample, whole_box((1,) * sample.ndim)), metadata={}),
            limits=limits,
            reach=math.ceil(reach),
            object_reach=sum(math.ceil(step.reach(sample)) for step in steps),
            strides=tuple(np.lcm.reduce([(1,) * sample.ndim, *grids]).tolist()),
        )
        return frozen, scene, labelling

    def scene(self, image: Image, marks: Any, box: Box, shape: tuple[int, ...]) -> Scene:
        """Give the scene of the image, and any scribbles, read from a box of the whole."""
        pipeline, like = self.pipeline, self.like
        image = self.limits.winsorised(image) if self.limits else image
        image = replace(image, spacing=like.spacing, full_scale=like.white, whole=like.whole)
        potentials = {name: p.within(box, shape) for name, p in pipeline.potentials.items()}
        if marks is not None:
            marks = encode_scribbles(marks, image, self.classes)[0]
            potentials["scribbles'"] = Scribbles(marks + 1)
        return Scene(image, pipeline.grid(image), potentials, pipeline.weights, self.classes, marks)

    @caching()
    def tiling_error(
        self, whole: Scene, labels: NDArray[np.int32], box: Box | None = None
    ) -> float:
        """Compare the costs of a box of the sample, made alone, with those made in the whole.

        Give the largest difference as a share of their range, and 0 where it is only rounding.
        """
        image = whole.image
        kept = {name: whole.potentials[name] for name in self.pipeline.potentials}
        tiling = Tiling(image.shape, image.shape, image.steps)
        box = box or _probe(image)
        window = tiling.window(box, self.reach, self.strides)
        part = self.scene(_part(image, window), None, window, image.shape)
        if not part.grid.n_nodes:
            return 0.0
        expected = _local_costs(replace(whole, potentials=kept), labels, box, window)
        found = _local_costs(part, labels[window], relative(box, window), whole_box(sides(window)))
        if not np.array_equal(finite := np.isfinite(expected), np.isfinite(found)):
            return math.inf
        scale = abs(expected[finite]).max(initial=1e-30)
        error = float(abs(found[finite] - expected[finite]).max(initial=0) / scale)
        return error if error > _ROUNDING else 0.0


def calibrate(pipeline: Pipeline, images: Sequence[Image]) -> Calibration:
    """Fit a pipeline to the middles of the images of the commonest kind, set side by side."""
    kinds = list(map(kind_of, images))
    commonest = Counter(kinds).most_common(1)[0][0]
    images = [image for image, kind in zip(images, kinds, strict=True) if kind == commonest]
    pieces, start = [], 0
    for image in images:
        image = without_padding(image) if pipeline.find_padding and pipeline.cleans else image
        shape = Tiling.with_at_most(_BATCH_PIXELS // len(images), image.shape, image.steps).sides
        first = np.subtract(image.shape, shape) // 2
        place = (*whole_box(shape[:-1]), slice(start, start + shape[-1]))
        piece = _part(image, box_of(first, first + shape))
        pieces.append((replace(piece, full_scale=image.full_scale, whole=None), place))
        start += shape[-1] + 1
    sample = pasted(pieces, tuple(np.max([[s.stop for s in box] for _, box in pieces], axis=0)))
    frozen = FrozenModel.fitted_to(pipeline, sample)[0]
    # What was learned in space has nothing left to estimate, and is adapted to each image.
    names = (name for name in frozen.pipeline.potentials if not pipeline.depends_on_geometry(name))
    shared = {name: frozen.pipeline.potentials[name].shared() for name in names}
    potentials = {name: as_given(potential) for name, potential in shared.items() if potential}
    steps = list(map(step_as_given, frozen.pipeline.steps))
    return Calibration(frozen.classes, potentials, steps, frozen.like)


def pasted(pieces: list[tuple[Image, Box]], shape: tuple[int, ...]) -> Image:
    """Put images at their places in one. What lies between them is outside its mask."""
    inside = np.zeros(shape, bool)
    for piece, place in pieces:
        inside[place] = True if piece.mask is None else piece.mask
    if not inside.any():
        raise InputError("The mask is empty, so there is nothing to fit the model to.")
    like = pieces[0][0]
    data = np.zeros(shape + like.data.shape[len(shape) :], like.data.dtype)
    for piece, place in pieces:
        data[place] = piece.data
    return replace(like, data=data, mask=None if inside.all() else inside)


def check_local(pipeline: Pipeline) -> None:
    """Refuse a model in which a pixel's label may depend on more than what is near it."""
    names = [type(as_given(p)).__name__ for p in pipeline.potentials.values() if not p.local]
    names += [step.name for step in pipeline.steps if not step.local]
    if names := names + ["Superpixels"] * bool(pipeline.superpixels):
        raise InputError(
            f"{names[0]} may look at the whole image at once, so this model cannot run in tiles. "
            "Crop or shrink the image, or choose another model: for scribbles, 'lookalikes'. A "
            "potential or feature of your own runs in tiles once it states its reach."
        )


def _part(image: Image, box: Box) -> Image:
    mask = None if image.mask is None else image.mask[box]
    scale: Any = {"full_scale": image.white, "whole": image.typical_values}
    return replace(image, data=image.data[box].copy(), mask=mask, **scale)


def _probe(image: Image) -> Box:
    """Give a small box around a pixel of the mask that lies off its middle, at no round place."""
    inside = np.ones(image.shape, bool) if image.mask is None else image.mask
    ends = np.array([(span.start, span.stop) for span in bounding_box(inside)])
    wanted = np.ravel_multi_index(tuple((ends @ [0.69, 0.31]).astype(int)), image.shape, "clip")
    at = np.unravel_index(wanted + inside.ravel()[wanted:].argmax(), image.shape)
    return box_of(at, np.minimum(np.add(at, _PROBE_SIDE), image.shape))


def _local_costs(
    scene: Scene, labels: NDArray[np.int32], box: Box, window: Box
) -> NDArray[np.float64]:
    """Give what each label would cost at a box's pixels, beyond the best, if the rest stayed.

    The window holds the box and its neighbours.
    """
    flat, grid, inside = scene.lean_network().flatten(), scene.grid, np.zeros(labels.shape, bool)
    inside[box] = True
    if not flat.others:
        mask = None if grid.mask is None else grid.mask[window]
        grid = Grid(sides(window), None, grid.spacing, mask, offsets=grid.offsets)
        flat = FlatNetwork(grid, flat.costs[window].copy(), flat.pairs.cropped(grid, window))
        labels, inside = labels[window], inside[window]
    return beyond_best(flat.conditional_costs(labels)[grid.pack(inside)])


def beyond_best(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give ``(n, K)`` costs less each row's least, where that is finite."""
    return costs - np.nan_to_num(costs.min(axis=1, keepdims=True), posinf=0)
