"""How a model runs: clean the image, prepare the potentials, infer in rounds, and find objects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.cache import caching
from ..core.checks import as_integer_array, check_shape
from ..core.errors import InputError, NotFittedError
from ..core.image import Image, ImageLike
from ..core.limits import check_memory
from ..imaging.normalisation import IntensityScale, ValueRange
from ..imaging.padding import without_padding
from ..imaging.resample import average_blocks
from ..inference.base import Engine
from ..inference.dispatch import infer_with_hints
from ..inference.result import Result
from ..network.costs import zero_outside
from ..network.grid import CONNECTIVITIES, Grid
from ..network.network import MarkovNetwork
from ..objects.step import BaseStep, as_step
from ..potentials.adapter import as_potential
from ..potentials.base import BasePotential, Hints
from ..potentials.scribbles import Scribbles
from . import sketch
from .calibration import Calibration, Fixed
from .geometry import Geometry, Transformed
from .montage import by_panel
from .scene import Refined, Scene, refine
from .segmentation import Segmentation
from .superpixels import Superpixels

MAX_SCRIBBLE_CLASSES = 255


@dataclass(frozen=True, eq=False, kw_only=True)
class Pipeline:
    """What a `Model` runs: its parts, trained or as given, each under its full contract.

    Attributes
    ----------
    on_edges : frozenset of str
        The names of the edge potentials.
    classes : ndarray or None
        The user's value for each label, if training has settled them.
    needs_training : bool
        Whether it has a learner that has not run.
    scale, geometry
        Those of the training images.
    calibration : Calibration or None
        What was fixed for a batch. It holds for images of the batch's kind, without scribbles.
    notes : tuple of str
        The first lines of the summary.
    """

    potentials: Mapping[str, BasePotential]
    on_edges: frozenset[str]
    weights: Mapping[str, ArrayLike]
    steps: Sequence[BaseStep]
    engine: str | Engine
    n_classes: int | None
    connectivity: int | Sequence[int] | None
    offsets: Sequence[Sequence[int]] | None
    rounds: int
    sketch: int | None
    superpixels: Superpixels | None
    seed: int
    find_padding: bool
    find_panels: bool
    needs_training: bool = False
    classes: NDArray[Any] | None = None
    scale: IntensityScale | None = None
    geometry: Geometry | None = None
    calibration: Calibration | None = None
    notes: tuple[str, ...] = ()

    @caching()
    def run(self, image: Image, scribbles: ImageLike | None = None) -> Segmentation:
        """Label an image, and take the object steps."""
        own, image, marks = self.for_image(image, scribbles)
        seen = own.normalised(image)[0]
        if self.find_panels:
            return replace(by_panel(own._segmented, seen, marks, own.grid), image=image)
        return replace(own._segmented(seen, marks), image=image)

    def _segmented(self, image: Image, marks: NDArray[np.int32] | None) -> Segmentation:
        scene, network, result, traces = self._labelled(image, marks)
        labelling = scene.labelling(result.labels, network, self.notes)
        for step in self.steps:
            labelling = step.apply(labelling)
        return Segmentation(image, scene, labelling, result, traces)

    def scene(self, image: Image, scribbles: ImageLike | None = None) -> Scene:
        """Prepare the potentials for one image."""
        own, image, marks = self.for_image(image, scribbles)
        return own.prepared(own.normalised(image)[0], marks)

    def for_image(
        self, image: Image, scribbles: ImageLike | None
    ) -> tuple[Self, Image, NDArray[np.int32] | None]:
        """Give a copy for one image, the image with its padding masked, and the marked labels."""
        self.check_fits(image)
        if scribbles is None:
            given = (self.potentials[name].given_scribbles() for name in sorted(self.potentials))
            scribbles = next((marks for marks in given if marks is not None), None)
        marks, classes, notes = None, self.classes, self.notes
        if scribbles is not None:
            marks, classes = encode_scribbles(scribbles, image, classes)
        if self.find_padding and self.cleans:
            image = without_padding(whole := image, None if marks is None else marks >= 0)
            if image is not whole:
                share = 1 - whole.inside(np.asarray(image.mask)).mean()
                notes += (
                    f"{share:.1%} of the image is padding; find_padding=False would keep it.",
                )
        own = replace(self, classes=classes, notes=notes)._adapted(image)
        return own._calibrated(image, marks), image, marks

    @property
    def cleans(self) -> bool:
        """Whether padding and outliers may be kept from the potentials."""
        return not any(potential.needs_raw_image for potential in self.potentials.values())

    def normalised(self, image: Image) -> tuple[Image, ValueRange | None]:
        """Give an image as the potentials see it: on the training scale, with outliers clipped."""
        if self.geometry:
            image = self.geometry.completed(image)
        if self.calibration:
            image = self.calibration.scaled(image)
        elif self.scale:
            image = self.scale.match(image)
        known = image.white if self.scale or self.calibration else 0.0
        limits = ValueRange.of(image, known) if self.cleans else None
        return limits.winsorised(image) if limits else image, limits

    def prepared(self, image: Image, marks: NDArray[np.int32] | None) -> Scene:
        """Prepare the potentials for an image that is `normalised`."""
        potentials = dict(self.potentials)
        if marks is not None and not any(p.holds_scribbles for p in potentials.values()):
            potentials["scribbles'" if "scribbles" in potentials else "scribbles"] = Scribbles()
        n_labels = self.n_classes if self.classes is None else len(self.classes)
        if n_labels is None and self.needs_training:
            raise NotFittedError(
                "This model must be trained first. Call fit(images, labels), or run "
                "`graphseg train` and pass the .gseg file that it writes."
            )
        hints = Hints(n_labels, marks, self.seed)
        grid = self.grid(image)
        return Scene.prepared(image, grid, potentials, self.weights, self.classes, hints)

    def grid(self, image: Image) -> Grid:
        """Give the grid on which an image's network is built."""
        connectivity = self.connectivity
        if isinstance(connectivity, Sequence):
            connectivity = next((n for n in connectivity if n in CONNECTIVITIES[image.ndim]), None)
        return Grid(image.shape, connectivity, image.spacing, image.mask, offsets=self.offsets)

    def solve(self, network: MarkovNetwork, init: NDArray[np.int32] | None = None) -> Result:
        """Run the engine on a network."""
        return infer_with_hints(network, self.engine, init=init, seed=self.seed or None)

    def check_fits(self, image: Image) -> None:
        """Refuse an image whose network would not fit in memory."""
        n_labels = self.n_classes or 2 if self.classes is None else len(self.classes)
        check_memory(
            math.prod(image.shape) * (12 * image.n_channels + 12 * n_labels + 50),
            f"Segmenting {image!r}",
            "Segment it in tiles (predict with tile=, or --tile on the command line), or crop it.",
        )

    def depends_on_geometry(self, name: str) -> bool:
        """Tell whether a potential must see images as it did in training."""
        potential = self.potentials[name]
        return name not in self.on_edges and potential.learns and not potential.geometry_free

    def _adapted(self, image: Image) -> Self:
        """Adapt the potentials to an image in another orientation, or at another pixel size."""
        names = list(filter(self.depends_on_geometry, self.potentials))
        if not (names and self.geometry and (transform := self.geometry.transform(image))):
            return self
        turned = {name: Transformed(self.potentials[name], transform) for name in names}
        # With finer pixels, a region gains nodes faster than its boundary gains edges.
        spacing = np.take(image.steps, transform.order)
        gain = float(min(spacing / transform.zooms))
        smoothing = {name: np.multiply(self.weights.get(name, 1.0), gain) for name in self.on_edges}
        return replace(
            self,
            potentials={**self.potentials, **turned},
            weights={**self.weights, **smoothing},
            notes=(*self.notes, transform.note),
        )

    def _calibrated(self, image: Image, marks: NDArray[np.int32] | None) -> Self:
        if not (fixed := self.calibration):
            return self
        seen = self.geometry.completed(image) if self.geometry else image
        if marks is not None or not fixed.holds_for(seen):
            note = "The settings were estimated from this image, which is unlike the batch."
            return replace(self, calibration=None, notes=(*self.notes, note))
        shared = {name: Fixed(as_potential(part)) for name, part in fixed.potentials.items()}
        return replace(
            self,
            potentials={**self.potentials, **shared},
            steps=list(map(as_step, fixed.objects)),
            classes=fixed.classes,
        )

    def _labelled(self, image: Image, marks: NDArray[np.int32] | None) -> Refined:
        """Refine an image's labels, by way of a sketch if the model has one and it is smaller."""
        shape = sketch.sketch_shape(image, marks, self.sketch) if self.sketch else image.shape
        if shape == image.shape:
            return self._refined(self.prepared(image, marks), self.rounds)
        few = None if marks is None else sketch.shrink_marks(marks, shape)
        rough = self._refined(self.prepared(average_blocks(image, shape), few), self.rounds)
        whole = sketch.full_size(rough.scene, rough.result.labels, image, self.grid(image), marks)
        final = self._refined(whole, rounds=1)
        return final._replace(traces=rough.traces + final.traces)

    def _refined(self, scene: Scene, rounds: int) -> Refined:
        if self.superpixels:
            return refine(scene, self.superpixels.solver(scene.image, self.solve), rounds)
        return refine(scene, self.solve, rounds)


def encode_scribbles(
    scribbles: ImageLike, image: Image, classes: NDArray[Any] | None
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Give the marked labels, −1 where there is none, and the value that each label stands for.

    ``classes`` are a trained model's; without them, each value in the scribbles is a class.
    """
    marks = as_integer_array(scribbles, "The scribbles")
    check_shape(marks, image.shape, "The array of scribbles", "the image")
    marked = zero_outside(marks, image.mask) != 0
    values = np.unique(marks[marked])
    if classes is None:
        _check_class_count(values, image)
        classes = values
    elif (unknown := np.setdiff1d(values, classes)).size:
        raise InputError(
            f"The scribbles hold the value {unknown[0]}, but the model's classes are "
            f"{classes.tolist()}. Mark with those, and 0 for unmarked."
        )
    labels = np.full(image.shape, -1, np.int32)
    labels[marked] = np.searchsorted(classes, marks[marked])
    return labels, classes


def _check_class_count(values: NDArray[Any], image: Image) -> None:
    if len(values) < 2:
        found = f"only one class (value {values[0]})" if len(values) else "no marks"
        where = "" if image.mask is None else " inside the mask"
        raise InputError(
            f"The scribbles hold {found}{where}, and at least two classes are needed. Mark the "
            "background too, with another value or colour; 0 means unmarked."
        )
    if len(values) > MAX_SCRIBBLE_CLASSES:
        raise InputError(
            f"The scribbles hold {len(values):,} different values, and at most "
            f"{MAX_SCRIBBLE_CLASSES} classes can be marked. Paint each class in one flat value."
        )
