"""A model fitted once for the whole volume, which then gives the network of any box."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...objects.labelling import Labelling
from ...potentials.scribbles import Scribbles
from ..marks import encode_scribbles
from ..model import Model
from ..refinement import refine
from ..scene import Scene
from ..superpixels import Superpixels
from .layout import Box

# How far around an object a step may look, unless it says.
_OBJECT_REACH = 32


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
    def fitted_to(cls, model: Model, sample: Image, marks: Any) -> tuple[Self, Labelling]:
        """Prepare and refine the model on the sample. Also give the sample's labelling."""
        scene, network, result, _ = refine(model.scene(sample, marks), model.solve, model.rounds)
        potentials = {
            name: potential.frozen(scene.grid, sample)
            if hasattr(potential, "frozen")
            else potential
            for name, potential in scene.potentials.items()
            if not isinstance(potential, Scribbles)
        }
        labelling = Labelling(
            sample, result.labels, classes=scene.classes, network=network, potentials=potentials
        )
        steps = []
        for step in object_steps(model):
            steps.append(step.prepare(labelling) if hasattr(step, "prepare") else step)
            labelling = steps[-1].apply(labelling)
        reach = max(_reach(potential, sample, 0) for potential in potentials.values())
        object_reach = sum(_reach(step, sample, _OBJECT_REACH) for step in steps)
        grids = [p.strides(sample) for p in potentials.values() if hasattr(p, "strides")]
        strides = tuple(np.lcm.reduce([(1,) * sample.ndim, *grids]).tolist())
        exposure = sample.white, sample.typical_values
        fixed = potentials, dict(scene.weights), scene.classes, steps
        return cls(model, *fixed, *exposure, reach, object_reach, strides), labelling

    def scene(self, image: Image, marks: Any, box: Box, shape: tuple[int, ...]) -> Scene:
        """Give the scene of the image, and any scribbles, read from a box of the volume."""
        image = replace(image, full_scale=self.white, whole=self.typical)
        potentials = {
            name: potential.within(box, shape) if hasattr(potential, "within") else potential
            for name, potential in self.potentials.items()
        }
        if marks is not None:
            marks = encode_scribbles(marks, image, self.classes)[0]
            potentials["scribbles'"] = Scribbles(marks + 1)
        return Scene(image, self.model.grid(image), potentials, self.weights, self.classes, marks)


def check_local(model: Model) -> None:
    """Refuse a model in which a pixel's label depends on more than what is near it."""
    for part in [
        *model.nodes.values(),
        *model.edges.values(),
        *object_steps(model),
        model.superpixels,
    ]:
        has_marks = isinstance(part, Scribbles) and part.marks is not None
        if has_marks or isinstance(part, Superpixels) or not getattr(part, "local", True):
            raise InputError(
                f"{type(part).__name__} looks at the whole image at once, so this model cannot "
                "run in tiles. Crop or shrink the image, or choose another model: for scribbles, "
                "'lookalikes'."
            )


def object_steps(model: Model) -> list[Any]:
    """Give the steps that a model takes after inference."""
    return list(model.fitted_.objects if model.fitted_ else model.objects)


def _reach(part: Any, image: Image, default: int) -> int:
    return int(np.ceil(part.reach(image))) if hasattr(part, "reach") else default
