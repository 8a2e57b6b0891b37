"""Segment one image, or every frame of it, and write its files."""

import time
from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, require
from ...core.image import Image, as_image
from ...core.labels import ranks
from ...core.progress import track
from ...inference.dispatch import as_engine
from ...io.geometry import hides_direction
from ...io.imagefile import ImageFile
from ...io.meshes import write_meshes
from ...io.reading import read_labels, read_marks, read_mask, read_scores
from ...io.registry import ZARR
from ...io.writing import format_to_write, label_dtype, write_labels, write_map
from ...model.model import Model
from ...model.refine import with_scores
from ...model.segmentation import Segmentation
from ...objects.labelling import with_instances
from ...objects.tracking import Tracker
from ..app import failure_line
from ..common import save_figure, with_unit
from .provenance import Origins, input_digest
from .request import Request, Task


@dataclass(frozen=True)
class Job:
    """What all the tasks of a run share. Each task's ``group`` picks its model."""

    request: Request
    models: list[Model]
    origins: Origins


@dataclass
class Outcome:
    """What became of one image: the facts that ``--json`` prints, and its rows of the table."""

    facts: dict[str, Any]
    rows: Any = field(default=None, repr=False)
    digest: str = ""

    @classmethod
    def failed(cls, task: Task, reason: str) -> Self:
        """Give the outcome of an image that could not be segmented."""
        return cls({"image": task.name, "status": "failed", "error": reason})


def attempt(job: Job, task: Task) -> Outcome:
    """Segment one image of a batch, and turn any failure into its outcome."""
    try:
        return segment_one(job, task)
    except Exception as error:
        return Outcome.failed(task, failure_line(error))


def segment_one(job: Job, task: Task) -> Outcome:
    """Run the model on a task's image."""
    if task.error:
        raise task.error
    assert task.file
    request, start, outline = job.request, time.perf_counter(), task.file.outline
    if task.outputs or request.tables:
        input_digest(task)  # Before the pixels are read, in case the file changes meanwhile.
    task = replace(task, file=copy(task.file))  # Or a batch would keep every image's pixels.
    if "labels" in task.outputs:
        kind = format_to_write(task.outputs["labels"], outline.ndim, frames=request.all_times)
    outcome = (_in_tiles if request.tiled else _in_memory)(job, task)
    if "labels" in task.outputs and hides_direction(outline, kind):
        outcome.facts["notes"].append(
            f"{kind.name} has no field for the image's direction. To overlay the labels in "
            "ITK-SNAP, write .nii.gz."
        )
    facts = {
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
    rows = outcome.rows
    if rows is not None and task.file:
        rows = with_unit(_with_own_channel(rows, task.file), outline, request.world)
    return Outcome(facts, rows, task.digest)


def read_masked(file: ImageFile, given: dict[str, str]) -> Image:
    """Read an image with the mask that was given for it."""
    image = file.read()
    if "mask" in given:
        image = as_image(image, mask=read_mask(given["mask"], image))
    if image.mask is not None and not image.mask.any():
        raise InputError(f"No pixel of {file.name} is left: all are masked, transparent or NaN.")
    return image


@dataclass
class _Frame:
    """What is kept of one frame's segmentation."""

    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]
    sizes: NDArray[np.intp] | None
    colors: NDArray[np.uint8] | None
    rows: Any


def _in_memory(job: Job, task: Task) -> Outcome:
    assert task.file
    request, file = job.request, task.file
    files = [file]
    if request.all_times:
        files = [file.with_selection(time=t) for t in range(file.stored.length("T"))]
    tracker = Tracker(file.spacing) if request.track else None
    frames = [
        _frame(job, task, one, tracker, one is files[0])
        for one in (track(files, "Frames") if request.all_times else files)
    ]
    for kind in frames[0].arrays:
        array = (
            np.stack([f.arrays[kind] for f in frames])
            if request.all_times
            else frames[0].arrays[kind]
        )
        write: Any = (
            partial(write_labels, colors=frames[0].colors) if kind == "labels" else write_map
        )
        _write(job, task, kind, write, array, file.outline)
    facts, rows = frames[0].facts, frames[0].rows
    if frames[0].sizes is not None:
        sizes = np.concatenate([frame.sizes for frame in frames if frame.sizes is not None])
        facts["objects"] = tracker.count if tracker else len(sizes)
        facts["median_pixels"] = float(np.median(sizes)) if sizes.size else None
    if request.all_times:
        facts |= _pooled_facts([frame.facts for frame in frames])
        rows = _rows_of_frames(frames, tracker) if request.table else None
    return Outcome(facts, rows)


def _pooled_facts(frames: list[dict[str, Any]]) -> dict[str, Any]:
    """Sum the frames' sizes and energies, and keep the notes that hold for all of them."""
    classes: Counter[int] = Counter()
    for facts in frames:
        classes.update(facts["classes"])
    pooled = {
        "classes": dict(classes),
        "frames": len(frames),
        "energy": sum(facts["energy"] for facts in frames),
        "notes": [n for n in frames[0]["notes"] if all(n in facts["notes"] for facts in frames)],
    }
    if "intensity" in frames[0]:
        pooled["intensity"] = float(np.mean([facts["intensity"] for facts in frames]))
    return pooled


def _frame(
    job: Job, task: Task, file: ImageFile, tracker: Tracker | None, is_first: bool
) -> _Frame:
    request, model, image = job.request, job.models[task.group], read_masked(file, task.given)
    scribbles = task.given.get("scribbles")
    marks, colors = read_marks(scribbles, image) if scribbles else (None, None)
    _check_classes(request, model, marks)
    if "probabilities" in task.given:
        model = with_scores(model, read_scores(task.given["probabilities"], image))
    if "seeds" in task.given:
        model = copy(model).set_params(Split__seeds=read_labels(task.given["seeds"], like=image))
    found = _filtered(request, model.run(image, scribbles=marks))
    if is_first:
        _write(job, task, "plot", _save_plot, found, marks)
    labels = tracker.link(found.prediction) if tracker else found.prediction
    placing = {"like": image} if request.world else {"spacing": image.spacing}
    _write(job, task, "mesh", partial(write_meshes, **placing), labels)
    makers: dict[str, Callable[[], NDArray[Any]]] = {
        "labels": lambda: labels.astype(label_dtype(int(labels.min()), int(labels.max()))),
        "uncertainty": lambda: _uncertainty(found),
        "maps": lambda: np.moveaxis(found.probabilities, -1, 0),
        "bias": lambda: found.arrays["bias"],
    }
    facts = {
        "classes": found.counts,
        "objects": None,
        "engine": found.result.engine,
        "energy": found.result.energy,
        "settings": found.settings,
        "notes": list(found.notes),
    }
    if "summary" in request.tables:
        facts["intensity"] = float(found.image.inside(image.data).mean(dtype=float))
    has_objects = found.instances is not None
    return _Frame(
        {kind: make() for kind, make in makers.items() if kind in task.outputs},
        facts,
        np.bincount(found.prediction.ravel())[1:] if has_objects else None,
        None if has_objects else colors,
        _rows(request, file, found, labels) if request.table else None,
    )


def _write(job: Job, task: Task, kind: str, write: Callable[..., None], *contents: Any) -> None:
    """Write one of a task's files if it is wanted, and record what it was made from."""
    if path := task.outputs.get(kind):
        write(path, *contents, overwrite=job.request.overwrite)
        job.origins.note(path, kind, [task])


def _filtered(request: Request, found: Segmentation) -> Segmentation:
    """Drop the objects that are not wanted, and number the rest from 1."""
    if found.instances is None and (request.track or (request.filter and not request.regions)):
        raise InputError(
            f"The model {request.model_name!r} finds classes, so there are no objects to "
            f"{'track' if request.track else 'filter'}. Use one like 'nuclei'."
        )
    if found.instances is None or not request.filter:
        return found
    from ...objects.measuring import filter_objects

    values, places = ranks(filter_objects(found.instances, found.image, **request.filter))
    kept = places + np.int32(values[0] != 0)
    return replace(found, labelling=with_instances(found.labelling, kept))


def _rows(request: Request, file: ImageFile, found: Segmentation, labels: NDArray[Any]) -> Any:
    """Measure in every channel, whichever was segmented."""
    from ...objects.class_table import class_table
    from ...objects.measuring import is_kept, measure

    image = found.image
    if file.channel is not None:
        image = as_image(file.with_selection(channel=None).read(), mask=image.mask)
    if found.instances is not None:
        rows = measure(labels, image, classes=found.labels)
    else:
        rows = class_table(labels, image, classes=found.classes, regions=request.regions)
        rows = rows[is_kept(rows, **request.filter)] if request.regions else rows
    return rows


def _with_own_channel(rows: Any, file: ImageFile) -> Any:
    """Repeat the columns of the channel that was segmented, under the names of a lone channel's."""
    if file.channel is None:
        return rows
    names = file.with_selection(channel=None).outline.metadata.get("channel_names")
    suffix = f"_{names[file.channel] if names else file.channel}"
    own = [n for n in rows if n.endswith(suffix) and n.startswith(("intensity", "optical_density"))]
    return rows.assign(**{name.removesuffix(suffix): rows[name] for name in own})


def _rows_of_frames(frames: list[_Frame], tracker: Tracker | None) -> Any:
    import pandas

    parts = [f.rows.assign(frame=t)[["frame", *f.rows.columns]] for t, f in enumerate(frames)]
    rows = pandas.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    if tracker:
        rows.insert(2, "parent", [tracker.parents.get(label, 0) for label in rows["label"]])
    return rows


def _in_tiles(job: Job, task: Task) -> Outcome:
    require("dask", "large", "--tile")
    ZARR.check_installed()
    from ...model.tiles.run import segment_in_tiles
    from ...model.tiles.source import Source

    assert task.file
    request, model = job.request, job.models[task.group]
    _check_classes(request, model, None)
    source = Source.of_files(task.file, task.given.get("mask"), task.given.get("scribbles"))
    if task.file.channel is not None:
        source = replace(source, all_channels=task.file.with_selection(channel=None).read)
    with TemporaryDirectory(prefix="graphseg-") as scratch:
        found = segment_in_tiles(
            model.pipeline(),
            source,
            task.file.outline,
            task.outputs.get("labels") or Path(scratch, "labels.ome.zarr"),
            tile=request.tile,
            scheduler=request.scheduler,
            with_table=bool(request.table),
        )
    if "labels" in task.outputs:
        job.origins.note(task.outputs["labels"], "labels", [task])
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


def _uncertainty(found: Segmentation) -> NDArray[np.float32]:
    labels = found.labelling.labels[..., None]
    chosen = np.take_along_axis(found.probabilities, np.maximum(labels, 0), axis=-1)
    return np.where(labels < 0, 0, np.clip(1 - chosen, 0, 1))[..., 0].astype(np.float32)


def _save_plot(path: str, found: Segmentation, marks: NDArray[Any] | None, overwrite: bool) -> None:
    from ...plot.summary import overview

    save_figure(overview(found, scribbles=marks), path, overwrite)
