"""All that a model found in one image."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..core.display import markup
from ..core.display.pictures import TINT, with_labels
from ..core.display.planes import Plane
from ..core.image import Image
from ..core.labels import count_labels
from ..inference.monitor import Monitor
from ..inference.registry import engine_class
from ..inference.result import Result, Step
from ..network.network import MarkovNetwork
from ..objects.labelling import Labelling
from ..potentials.base import Report
from .scene import Scene

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The labels of one image, with its network and measurements, which are made on first use.

    Attributes
    ----------
    image : Image
        The image that was segmented, with any padding outside its mask.
    result : Result
        The last round of inference, in the network's own labels.
    traces : tuple
        The energy against time in each round of refinement.
    """

    image: Image
    scene: Scene
    labelling: Labelling
    result: Result
    traces: tuple[tuple[Step, ...], ...]

    @property
    def network(self) -> MarkovNetwork:
        """The network that was solved last."""
        return self.labelling.network

    @property
    def potentials(self) -> Mapping[str, Any]:
        """The potentials by name, as they were prepared and refined for this image."""
        return self.labelling.potentials

    @property
    def classes(self) -> NDArray[Any]:
        """The values that `labels` can take, in the order of `probabilities`."""
        return self.labelling.classes

    @cached_property
    def labels(self) -> NDArray[Any]:
        """Each pixel's class, and 0 outside the mask."""
        return np.append(self.classes, self.classes.dtype.type(0))[self.labelling.labels]

    @property
    def instances(self) -> NDArray[np.int32] | None:
        """Objects numbered from 1 on a background of 0; ``None`` if the model finds no objects."""
        return self.labelling.instances

    @property
    def prediction(self) -> NDArray[Any]:
        """What `Model.predict` gives and the command line writes: instances, or else labels."""
        return self.labels if self.instances is None else self.instances

    @cached_property
    def probabilities(self) -> NDArray[np.float64]:
        """The ``(*shape, K)`` marginals: the engine's own, or mean field's around its labels."""
        if self.result.marginals is not None:
            return self.result.marginals
        flat, labels = self.network.flatten(), self.result.labels
        engine = engine_class("meanfield")(init=labels, max_iterations=5)
        # A group that has no mean-field message sees all other nodes at their labels.
        for group in (group for group in flat.others if group.kind not in engine.kinds):
            costs = flat.costs + flat.graph.unpack(group.conditional_costs(labels), 0)
            others = tuple(other for other in flat.others if other is not group)
            flat = replace(flat, costs=costs, others=others)
        return np.asarray(engine.dispatch(flat, Monitor()).marginals)

    @cached_property
    def table(self) -> "DataFrame":
        """A row of measurements for each object if there are instances, and else for each class."""
        from ..objects.class_table import class_table
        from ..objects.measuring import measure

        if self.instances is None:
            return class_table(self.labels, self.image, classes=self.classes)
        return measure(self.instances, self.image, classes=self.labels)

    @cached_property
    def counts(self) -> dict[int, int]:
        """The number of pixels in each class."""
        counts = count_labels([self.labelling.labels], len(self.classes))[0]
        return dict(zip(self.classes.tolist(), counts.tolist(), strict=True))

    @property
    def headline(self) -> str:
        """What was found, as "3 classes" or "1 object"."""
        if self.instances is None:
            return f"{len(self.classes):,} class{'es' * (len(self.classes) != 1)}"
        return f"{self.instances.max():,} object{'s' * int(self.instances.max() != 1)}"

    @property
    def notes(self) -> list[str]:
        """What the model did and found, a line each."""
        empty = [f"Class {value} is empty." for value, count in self.counts.items() if not count]
        found = [note for report in self._reports for note in report.notes]
        return [*self.labelling.notes, *found, *empty]

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Further arrays that the potentials estimated, such as a bias field."""
        return {name: array for report in self._reports for name, array in report.arrays.items()}

    @property
    def settings(self) -> dict[str, float | str]:
        """What the potentials estimated from the image, such as a radius."""
        return {name: value for report in self._reports for name, value in report.settings.items()}

    @cached_property
    def _reports(self) -> list[Report]:
        return self.scene.reports()

    def _repr_html_(self) -> str:
        total = max(1, sum(self.counts.values()))
        classes = islice(self.counts.items(), markup.MOST_ROWS)
        rows = [(markup.swatch(value, value), f"{count / total:.1%}") for value, count in classes]
        parts = [markup.table(rows, ("class", "share")), markup.more_rows(len(self.counts))]
        if self.instances is not None:
            parts = [markup.tag("div", self.headline)]
        notes = (markup.tag("div", note, style="max-width:36em") for note in self.notes)
        title = f"Segmentation of {self.image.name or repr(self.image).strip('<>')}"
        plane = Plane.through(self.image.shape, self.image.spacing, dots=markup.THUMBNAIL_DOTS)
        tint = TINT if self.instances is None else 0.0
        picture = with_labels(self.image.to_rgb(plane), plane.cut(self.prediction), tint)
        return markup.card(title, *parts, *notes, picture=markup.thumbnail(picture))

    def __repr__(self) -> str:
        return f"<Segmentation of {self.image!r}: {self.headline}>"
