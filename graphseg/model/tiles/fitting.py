"""A model fitted once for the whole volume, which then gives the network of any box."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.cache import caching
from ...core.errors import InputError
from ...core.image import Image
from ...objects.labelling import Labelling
from ...objects.step import as_step
from ...potentials.adapter import as_potential
from ...potentials.scribbles import Scribbles
from ..marks import encode_scribbles
from ..model import Model
from ..refinement import refine
from ..scene import Scene
from .layout import Box


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """The potentials and object steps, with all that they estimate from an image now fixed.

    Attributes
    ----------
    reach, object_reach : int
        How many voxels around a box its costs, and its objects, depend on.
    strides : tuple of int
        The cell of any coarse grid that the potentials work on. A box that is read starts on it.
    """

    model: Model
    potentials: dict[str, Any]
    weights: dict[str, Any]
    classes: NDArray[Any]
    steps: list[Any]
    white: float
    typical: NDArray[Any]
    reach: int
    object_reach: int
    strides: tuple[int, ...]

    @classmethod
    @caching()
    def fitted_to(cls, model: Model, sample: Image, marks: Any) -> tuple[Self, Labelling]:
        """Prepare and refine the model on the sample. Also give the sample's labelling."""
        scene, network, result, _ = refine(model.scene(sample, marks), model.solve, model.rounds)
        sample = scene.image
        potentials = {
            name: potential.frozen(scene.grid, sample)
            for name, potential in scene.potentials.items()
            if not potential.holds_scribbles
        }
        given = replace(scene, potentials=potentials).given
        labelling = Labelling(
            sample, result.labels, classes=scene.classes, network=network, potentials=given
        )
        steps = []
        for step in object_steps(model):
            steps.append(as_step(step).prepare(labelling))
            labelling = steps[-1].apply(labelling)
        reach = math.ceil(max(potential.reach(sample) for potential in potentials.values()))
        object_reach = sum(math.ceil(step.reach(sample)) for step in steps)
        grids = [potential.strides(sample) for potential in potentials.values()]
        strides = tuple(np.lcm.reduce([(1,) * sample.ndim, *grids]).tolist())
        exposure = sample.white, sample.typical_values
        fixed = potentials, dict(scene.weights), scene.classes, steps
        return cls(model, *fixed, *exposure, reach, object_reach, strides), labelling

    def scene(self, image: Image, marks: Any, box: Box, shape: tuple[int, ...]) -> Scene:
        """Give the scene of the image, and any scribbles, read from a box of the volume."""
        image = replace(image, full_scale=self.white, whole=self.typical)
        potentials = {
            name: potential.within(box, shape) for name, potential in self.potentials.items()
        }
        if marks is not None:
            marks = encode_scribbles(marks, image, self.classes)[0]
            potentials["scribbles'"] = Scribbles(marks + 1)
        return Scene(image, self.model.grid(image), potentials, self.weights, self.classes, marks)


def check_local(model: Model) -> None:
    """Refuse a model in which a pixel's label depends on more than what is near it."""
    parts = [(p, as_potential(p).local) for p in (*model.nodes.values(), *model.edges.values())]
    parts += [(step, as_step(step).local) for step in object_steps(model)]
    for part, local in [*parts, (model.superpixels, model.superpixels is None)]:
        if not local:
            raise InputError(
                f"{type(part).__name__} may look at the whole image at once, so this model cannot "
                "run in tiles. Crop or shrink the image, or choose another model: for scribbles, "
                "'lookalikes'. A potential or feature of your own must state its reach."
            )


def object_steps(model: Model) -> list[Any]:
    """Give the steps that a model takes after inference."""
    return list(model.fitted_.objects if model.fitted_ else model.objects)
