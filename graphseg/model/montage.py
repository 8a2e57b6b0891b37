"""Segment a montage panel by panel, so that no filter, distance, edge or step crosses a seam.

The panels' networks are then laid side by side as one, whose edges across the seams cost nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product, zip_longest
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import Box
from ..core.errors import InputError
from ..core.image import Image
from ..imaging.seams import equal_panels
from ..inference.result import Result, Step
from ..learning.batches import arrays_of
from ..learning.subnetworks import is_pairwise
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..objects.labelling import Labelling
from ..potentials.base import Report
from .scene import Scene
from .segmentation import Segmentation

Marks: TypeAlias = NDArray[np.int32] | None
Join: TypeAlias = Callable[..., NDArray[Any]]


def by_panel(
    segment: Callable[[Image, Marks], Segmentation],
    image: Image,
    marks: Marks,
    grid: Callable[[Image], Grid],
) -> Segmentation:
    """Call ``segment`` on each panel of an image, and join the answers; or else on the whole."""
    boxes = _panels(image, marks)
    parts = []
    for box in boxes if len(boxes) > 1 else ():
        mask = None if image.mask is None else image.mask[box]
        panel = replace(image, data=image.data[box], mask=mask, full_scale=image.white)
        try:
            parts.append(segment(panel, None if marks is None else marks[box]))
        except InputError:  # The model holds an array of the whole image's shape, such as seeds.
            return segment(image, marks)
        network = parts[-1].network
        if not is_pairwise(network) or network.n_labels != parts[0].network.n_labels:
            return segment(image, marks)
    return _joined(parts, boxes, image, marks, grid(image)) if parts else segment(image, marks)


def _panels(image: Image, marks: Marks) -> list[Box]:
    """Give the finest panels that all hold some of the mask, and a share of each class's marks."""

    def suffices(box: Box) -> bool:
        if image.mask is not None and not image.mask[box].any():
            return False
        if marks is None:
            return True
        wanted = np.bincount(marks[marks >= 0]) * marks[box].size / marks.size / 2
        return bool(all(np.bincount(marks[box][marks[box] >= 0], minlength=len(wanted)) >= wanted))

    choices = product(*(equal_panels(image, axis) for axis in range(image.ndim)))
    *split, whole = sorted((list(product(*sides)) for sides in choices), key=len, reverse=True)
    return next((boxes for boxes in split if all(map(suffices, boxes))), whole)


@dataclass(frozen=True, eq=False)
class _MontageScene(Scene):
    """It has the first panel's potentials, and the reports of all."""

    panels: Sequence[Scene] = ()
    join: Join | None = None

    def reports(self) -> list[Report]:
        by_potential = zip(*(panel.reports() for panel in self.panels), strict=True)
        return list(map(self._together, by_potential))

    def _together(self, reports: Sequence[Report]) -> Report:
        """Give each panel's own notes, and the settings that all share."""
        assert self.join
        first, numbered = reports[0], list(enumerate(reports, 1))
        notes = [f"Panel {number}: {note}" for number, own in numbered for note in own.notes]
        shared = set.intersection(*(set(own.settings.items()) for own in reports))
        return Report(
            first.notes if all(own.notes == first.notes for own in reports) else notes,
            {name: self.join([own.arrays[name] for own in reports]) for name in first.arrays},
            dict(item for item in first.settings.items() if item in shared),
        )


def _joined(
    parts: list[Segmentation], boxes: list[Box], image: Image, marks: Marks, grid: Grid
) -> Segmentation:
    join, first = partial(_side_by_side, boxes, shape=image.shape), parts[0]
    network = _network([part.network for part in parts], join, grid)
    instances = None
    if first.instances is not None:
        instances = join(_numbered([np.asarray(part.instances) for part in parts]))
    labelling: Labelling = replace(
        first.labelling,
        image=image,
        labels=join([part.labelling.labels for part in parts]),
        network=network,
        scribbles=marks,
        instances=instances,
        notes=(*first.labelling.notes, f"The image is a montage of {len(parts)} panels."),
    )
    own = {field.name: getattr(first.scene, field.name) for field in fields(Scene)}
    own |= {"image": image, "grid": grid, "scribbles": marks, "held": None, "terms": {}}
    scene = _MontageScene(**own, panels=[part.scene for part in parts], join=join)
    result = _result([part.result for part in parts], join)
    return Segmentation(image, scene, labelling, result, (result.trace,))


def _side_by_side(boxes: list[Box], arrays: Sequence[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Put an array at each box's corner. The rest is 0, as is the box of one that is ``None``."""
    given = [(box, array) for box, array in zip(boxes, arrays, strict=True) if array is not None]
    whole = np.zeros((*shape, *given[0][1].shape[len(shape) :]), given[0][1].dtype)
    for box, array in given:
        whole[box][tuple(map(slice, array.shape))] = array
    return whole


def _network(networks: list[MarkovNetwork], join: Join, grid: Grid) -> MarkovNetwork:
    def on_edges(block: int, arrays: Sequence[Any], _: object) -> NDArray[Any]:
        pairs = zip(arrays, networks, strict=True)
        full = [a if a.ndim else np.broadcast_to(a, n.graph.block_shapes[block]) for a, n in pairs]
        return join(full, shape=grid.block_shapes[block])

    joined = MarkovNetwork(grid, networks[0].n_labels, offset=sum(n.offset for n in networks))
    # A panel that was too small for a sketch lacks that term.
    for name, owner in {name: network for network in networks for name in network.terms}.items():
        own = (arrays_of(n.terms[name]) if name in n.terms else () for n in networks)
        nodes, *blocks = zip_longest(*own)
        changes = [partial(on_edges, block, arrays) for block, arrays in enumerate(blocks)]
        term = owner.terms[name].mapped(partial(lambda arrays, _: join(arrays), nodes), changes)
        joined.add(name, term, weight=owner.term_weights[name])
    return joined


def _result(results: list[Result], join: Join) -> Result:
    def total(name: str, combine: Callable[[list[Any]], Any] = sum) -> Any:
        values = [getattr(result, name) for result in results]
        return None if any(value is None for value in values) else combine(values)

    worst = max(results, key=lambda one: (one.status != "optimal", one.status != "converged"))
    step = Step(total("seconds"), total("energy"), total("lower_bound"))
    return Result(
        total("labels", join),
        step.energy,
        status=worst.status,
        engine=worst.engine,
        lower_bound=step.lower_bound,
        marginals=total("marginals", join),
        persistent=total("persistent", join),
        log_partition=total("log_partition"),
        trace=(step,),
        seconds=step.seconds,
        spacing=worst.spacing,
    )


def _numbered(parts: list[NDArray[np.int32]]) -> list[NDArray[np.int32]]:
    """Let each panel's objects count on from those of the one before."""
    before = np.cumsum([0, *(part.max() for part in parts)]).tolist()
    return [(part + count) * (part > 0) for part, count in zip(parts, before, strict=False)]
