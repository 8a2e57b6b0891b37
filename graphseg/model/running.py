"""The steps of `Model.run`: check the image, prepare its scene, refine, and find the objects."""

import logging
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..core.cache import caching
from ..core.errors import NotFittedError
from ..core.image import Image, ImageLike, as_image
from ..core.limits import check_memory
from ..imaging.resample import average_blocks
from ..objects.labelling import Labelling
from ..potentials.adapter import as_potential
from ..potentials.base import Hints
from ..potentials.scribbles import Scribbles
from . import sketch
from .marks import Marks, encode_scribbles
from .refinement import Refined, refine
from .scene import Scene
from .segmentation import Segmentation
from .tiles.arrays import is_chunked

if TYPE_CHECKING:
    from .model import Model


def whole_image(model: "Model", image: Any, **options: Any) -> Image:
    """Give an image in memory. A Dask or Zarr array is read only once it is known to fit."""
    if is_chunked(image):
        _check_fits(model, _outline(image, options.get("channel_axis")))
        logging.getLogger("graphseg").warning(
            "The whole array is being read into memory. Model.predict would work in tiles."
        )
    return as_image(image, **options)


def scene_of(model: "Model", image: Image, scribbles: ImageLike | None) -> Scene:
    """Prepare the model's potentials for one image."""
    marks = _marks(model, image, scribbles)
    return _prepared(model, _on_training_scale(model, image), *marks)


@caching()
def run(model: "Model", image: Image, scribbles: ImageLike | None) -> Segmentation:
    """Label an image, and take the model's object steps."""
    scene, network, result, traces = _labelled(model, image, scribbles)
    labelling = Labelling(
        scene.image,
        result.labels,
        classes=scene.classes,
        network=network,
        potentials=scene.given,
        scribbles=scene.scribbles,
        notes=(model.description,) if model.description else (),
    )
    for step in model.fitted_.objects if model.fitted_ else model.objects:
        labelling = step.apply(labelling)
    return Segmentation(labelling, result, traces)


def _on_training_scale(model: "Model", image: Image) -> Image:
    return model.fitted_.scale.match(image) if model.fitted_ and model.fitted_.scale else image


def _labelled(model: "Model", image: Image, scribbles: ImageLike | None) -> Refined:
    """Refine an image's labels, by way of a sketch if the model has one and it is smaller."""
    marks, classes = _marks(model, image, scribbles)
    image = _on_training_scale(model, image)
    shape = sketch.sketch_shape(image, marks, model.sketch) if model.sketch else image.shape
    if shape == image.shape:
        return _refined(model, _prepared(model, image, marks, classes), model.rounds)
    few = None if marks is None else sketch.shrink_marks(marks, shape)
    small = _prepared(model, average_blocks(image, shape), few, classes)
    rough = _refined(model, small, model.rounds)
    whole = sketch.full_size(rough.scene, rough.result.labels, image, model.grid(image), marks)
    final = _refined(model, whole, rounds=1)
    return final._replace(traces=rough.traces + final.traces)


def _refined(model: "Model", scene: Scene, rounds: int) -> Refined:
    regions = model.superpixels
    return refine(
        scene, regions.solver(scene.image, model.solve) if regions else model.solve, rounds
    )


def _marks(model: "Model", image: Image, scribbles: ImageLike | None) -> Marks:
    """Check an image and its scribbles, which a `Scribbles` potential may also bring."""
    _check_fits(model, image)
    classes = model.fitted_.classes if model.fitted_ else None
    if scribbles is None:
        given = (as_potential(p).given_scribbles() for p in model.nodes.values())
        scribbles = next((marks for marks in given if marks is not None), None)
    return (None, classes) if scribbles is None else encode_scribbles(scribbles, image, classes)


def _prepared(
    model: "Model", image: Image, marks: NDArray[np.int32] | None, classes: NDArray[Any] | None
) -> Scene:
    fitted = model.fitted_
    given = fitted.potentials if fitted else {**model.nodes, **model.edges}
    potentials = {name: as_potential(potential) for name, potential in given.items()}
    if marks is not None and not any(p.holds_scribbles for p in potentials.values()):
        potentials["scribbles'" if "scribbles" in potentials else "scribbles"] = Scribbles()
    hints = Hints(model.n_classes if classes is None else len(classes), marks, model.seed)
    if hints.n_labels is None and model.learner is not None:
        raise NotFittedError(
            "This model must be trained first. Call fit(images, labels), or run "
            "`graphseg train` and pass the .gseg file that it writes."
        )
    weights = fitted.weights if fitted else model.weights
    return Scene.prepared(image, model.grid(image), potentials, weights, classes, hints)


def _outline(array: Any, channel_axis: int | None) -> Image:
    """Give an image like a Dask or Zarr array, without reading it. An unknown side counts as 1."""
    shape = np.nan_to_num(array.shape, nan=1).astype(int)
    return Image(np.broadcast_to(np.zeros((), array.dtype), shape), channel_axis=channel_axis)


def _check_fits(model: "Model", image: Image) -> None:
    n_labels = len(model.fitted_.classes) if model.fitted_ else model.n_classes or 2
    bytes_a_pixel = 12 * image.n_channels + 12 * n_labels + 50
    check_memory(
        math.prod(image.shape) * bytes_a_pixel,
        f"Segmenting {image!r}",
        "Segment it in tiles (predict with tile=, or --tile on the command line), or crop it.",
    )
