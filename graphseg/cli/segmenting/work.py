"""Segment one image, and write its files."""

import time
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, require
from ...core.image import Image, as_image
from ...inference.dispatch import as_engine
from ...io.geometry import hides_direction
from ...io.meshes import write_meshes
from ...io.reading import read_marks, read_mask
from ...io.registry import ZARR
from ...io.writing import format_to_write, write_labels, write_map
from ...model.model import Model
from ...model.segmentation import Segmentation
from ..app import failure_line
from ..common import save_figure
from .plan import Request, Task
from .provenance import note_origin


@dataclass
class Outcome:
    """What became of one image: the facts that ``--json`` prints, and its rows of the table."""

    facts: dict[str, Any]
    rows: Any = field(default=None, repr=False)

    @classmethod
    def failed(cls, task: Task, reason: str) -> Self:
        """Give the outcome of an image that could not be segmented."""
        return cls({"image": task.name, "status": "failed", "error": reason})


def attempt(request: Request, model: Model, task: Task) -> Outcome:
    """Segment one image of a batch, and turn any failure into its outcome."""
    try:
        if task.error:
            raise task.error
        return segment_one(request, model, task)
    except Exception as error:
        return Outcome.failed(task, failure_line(error))


def segment_one(request: Request, model: Model, task: Task) -> Outcome:
    """Run the model on a task's image."""
    assert task.file
    start, outline = time.perf_counter(), task.file.outline
    task = replace(task, file=copy(task.file))  # Or a batch would keep every image's pixels.
    if "labels" in task.outputs:
        kind = format_to_write(task.outputs["labels"], outline.ndim)
    outcome = (_in_tiles if request.tiled else _whole)(request, model, task)
    note_origin(task.name, (path for path in task.outputs.values() if path in task.named))
    if "labels" in task.outputs and hides_direction(outline, kind):
        outcome.facts["notes"].append(
            f"{kind.name} has no field for the image's direction. To overlay the labels in "
            "ITK-SNAP, write .nii.gz."
        )
    if outcome.rows is not None:
        unit = (outline.unit or "unknown") if outline.spacing else "pixel"
        outcome.rows = outcome.rows.assign(unit=unit)[["unit", *outcome.rows.columns]]
    outcome.facts = {
        "image": task.name,
        "status": "done",
        "model": request.model_name,
        "shape": outline.shape,
        "spacing": outline.spacing,
        "unit": outline.unit,
        **outcome.facts,
        "outputs": task.outputs,
        "seconds": round(time.perf_counter() - start, 3),
    }
    return outcome


def _whole(request: Request, model: Model, task: Task) -> Outcome:
    assert task.file
    image = task.file.read()
    marks, colors = read_marks(task.scribbles, image) if task.scribbles else (None, None)
    if task.mask:
        image = as_image(image, mask=read_mask(task.mask, image))
    if image.mask is not None and not image.mask.any():
        raise InputError(f"No pixel of {task.name} is left: all are masked, transparent or NaN.")
    _check_classes(request, model, marks)
    found = model.run(image, scribbles=marks)
    outputs, overwrite = task.outputs, request.overwrite
    if "labels" in outputs:
        colors = colors if found.instances is None else None
        write_labels(outputs["labels"], found.prediction, image, colors=colors, overwrite=overwrite)
    if "uncertainty" in outputs:
        write_map(outputs["uncertainty"], _uncertainty(found), image, overwrite=overwrite)
    if "plot" in outputs:
        _save_plot(outputs["plot"], found)
    if "mesh" in outputs:
        write_meshes(outputs["mesh"], found.prediction, spacing=image.spacing, overwrite=overwrite)
    if "bias" in outputs:
        write_map(outputs["bias"], found.arrays["bias"], image, overwrite=overwrite)
    facts = {
        "classes": found.counts,
        "objects": None if found.instances is None else int(found.instances.max()),
        "engine": found.result.engine,
        "energy": found.result.energy,
        "notes": list(found.notes),
    }
    return Outcome(facts, _rows(found, image, request.regions) if request.table else None)


def _in_tiles(request: Request, model: Model, task: Task) -> Outcome:
    require("dask", "large", "--tile")
    ZARR.check_installed()
    from ...model.tiles.run import segment_in_tiles
    from ...model.tiles.source import Source

    assert task.file
    _check_classes(request, model, None)
    outline = task.file.outline
    source = Source.of_files(task.file, task.mask, task.scribbles)
    with TemporaryDirectory(prefix="graphseg-") as scratch:
        found = segment_in_tiles(
            model.pipeline(),
            source,
            outline,
            task.outputs.get("labels") or Path(scratch, "labels.ome.zarr"),
            tile=request.tile,
            scheduler=request.scheduler,
            with_table=bool(request.table),
        )
    facts = {
        "classes": found.counts,
        "objects": found.n_objects,
        "engine": as_engine(model.engine).name,
        "tiles": found.n_tiles,
        "resumed": found.resumed,
        "unproved": found.unproved,
        "notes": found.notes,
    }
    return Outcome(facts, found.table)


def _check_classes(request: Request, model: Model, marks: NDArray[Any] | None) -> None:
    if request.classes is None or (model.fitted_ is None and marks is None):
        return
    if model.fitted_:
        count, source = len(model.fitted_.classes), "the model was trained on"
    else:
        count, source = len(np.setdiff1d(np.asarray(marks), [0])), "the scribbles mark"
    if count != request.classes:
        raise InputError(f"--classes is {request.classes}, but {source} {count}. Drop --classes.")


def _uncertainty(found: Segmentation) -> NDArray[np.float64]:
    labels = found.labelling.labels[..., None]
    chosen = np.take_along_axis(found.probabilities, np.maximum(labels, 0), axis=-1)
    return np.where(labels < 0, 0, np.clip(1 - chosen, 0, 1))[..., 0]


def _rows(found: Segmentation, image: Image, regions: bool) -> Any:
    if regions and found.instances is None:
        from ...objects.class_table import class_table

        return class_table(found.labels, image, classes=found.classes, regions=True)
    return found.table


def _save_plot(path: str, found: Segmentation) -> None:
    from ...plot.summary import overview

    save_figure(overview(found), path)
