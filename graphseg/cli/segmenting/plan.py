"""Plan a run: name and check every output, find what is up to date, and estimate the settings."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import GraphsegError, InputError
from ...core.image import Image
from ...io.imagefile import ImageFile
from ...io.registry import OUTLINES, PNG, named_format, split_name
from ...io.writing import check_outputs, check_suffix, format_to_write
from ...model.model import Model
from ..common import PLOT_SUFFIXES, SAMPLE_PREFIX, check_has_frames, input_paths, open_input
from .provenance import Origins, found_from, outdated
from .request import COMPANIONS, Request, Task
from .work import read_masked

# The outputs that are not images, each with its default suffix first.
_OWN_SUFFIXES = {"plot": PLOT_SUFFIXES, "mesh": (".vtk",)}
# Formats that carry an orientation keep it in their own kind, or in NIfTI; all others give TIFF.
_OUTPUT_SUFFIXES = {"NRRD": ".nrrd", "MetaImage": ".mha", "NetCDF": ".nc"}
_OUTPUT_SUFFIXES |= dict.fromkeys(("NIfTI", "Analyze", "MGH", "DICOM"), ".nii.gz")
# The settings are estimated from so many images, or from fewer if they have so many pixels.
_SAMPLE_IMAGES, _SAMPLE_PIXELS = 8, 2**24


def plan(request: Request, origins: Origins) -> list[Task]:
    """Give a task for each image, once sure that its outputs can be written and destroy nothing.

    Under ``--skip-existing``, the outputs that are up to date are left out.
    """
    tasks = [_open(request, i) for i in range(len(request.images))]
    if len(tasks) == 1 and tasks[0].error and not request.summary:
        raise tasks[0].error
    stems, folders = distinct_stems([input_paths(name)[0] for name in request.images]), []
    for kind, path in request.image_outputs.items():
        in_folder = _is_folder(path, several=len(tasks) > 1)
        folders += [Path(path)] * in_folder
        for task, stem in zip(tasks, stems, strict=True):
            if task.file:
                name = f"{stem}_{kind}{_suffix(request, kind, task.file)}"
                task.outputs[kind] = str(Path(path, name)) if in_folder else path
                _check_format(
                    request, task.outputs[kind], kind, 2 if in_folder else len(task.file.shape)
                )
    for path in request.tables.values():
        check_suffix(path, (".csv",))
    check_suffix(request.record, (".json",))
    outputs = [
        *request.tables.values(),
        request.record,
        *(p for t in tasks for p in t.outputs.values()),
    ]
    may_exist = request.overwrite or request.skip_existing
    check_outputs(outputs, _inputs(request, tasks), may_exist, folders)
    for task in tasks if request.skip_existing else ():
        _skip_existing(request, origins, task)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return tasks


def _skip_existing(request: Request, origins: Origins, task: Task) -> None:
    for path in [*task.outputs.values(), *request.tables.values()]:
        if line := origins.line_of(path, task):
            task.sample = [found_from(Path(path).parent, name) for name in line["sample"]]
    for kind, path in list(task.outputs.items()):
        if Path(path).exists():
            if not (fault := origins.fault(path, kind, task)):
                del task.outputs[kind]
            elif not request.overwrite:
                raise outdated(fault)


def estimate_settings(
    request: Request, model: Model, tasks: list[Task], due: list[Task]
) -> list[Model]:
    """Fix the model's settings for each group of like images, and tell each task its group.

    A run that is resumed takes the same sample as before, so that old and new results agree.
    """
    models = [model]
    if request.estimate == "each" or request.scribbles or request.probabilities or request.seeds:
        return models
    groups: dict[Any, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: Path(task.name).absolute()):
        if task.file:
            groups.setdefault(_kind_of_image(task.file), []).append(task)
    waiting = set(map(id, due))
    for group in groups.values():
        earlier = next((task.sample for task in group if task.sample), [])
        if not any(id(task) in waiting for task in group):
            continue
        if sample := _read_sample(request, group, earlier) or _read_sample(request, group, []):
            models.append(model.calibrated([image for _, image in sample]))
            for task in group:
                task.group, task.sample = len(models) - 1, list(dict(sample))
    return models


def _kind_of_image(file: ImageFile) -> tuple[Any, ...]:
    """Images that differ in any of these were not taken in the same way."""
    spacing = tuple(f"{length:.2g}" for length in file.spacing or ())
    return (
        len(file.shape),
        file.stored.length("CS"),
        file.stored.dtype.name,
        spacing,
        file.stored.unit,
    )


def _read_sample(request: Request, group: list[Task], names: list[str]) -> list[tuple[str, Image]]:
    """Read the named images, or else some that are spread evenly over a group and its frames."""
    by_path = {Path(task.name).resolve(): task for task in group}
    named = [by_path.get(Path(name).resolve()) or _open_file(request, name, {}) for name in names]
    frames = [
        (task, task.file, time)
        for task in named or group
        if task.file
        for time in (
            range(task.file.stored.length("T")) if request.all_times else [task.file.selection.time]
        )
    ]
    if len(frames) < (1 if names else 2):
        return []
    if math.prod(frames[0][1].shape) > _SAMPLE_PIXELS * 8:  # Too large to read for a sample.
        return []
    most = np.clip(_SAMPLE_PIXELS // math.prod(frames[0][1].shape), 2, _SAMPLE_IMAGES)
    sample = []
    for i in np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int):
        task, file, time = frames[i]
        with suppress(GraphsegError):  # Its own task reports it.
            sample.append(
                (task.name, read_masked(copy(file).with_selection(time=time), task.given))
            )
    return sample


def distinct_stems(names: Sequence[str]) -> list[str]:
    """Give each input a stem of its own, adding its suffix or folders only where two would clash.

    Examples
    --------
    >>> distinct_stems(["a/x.png", "b/x.png", "a/y.png", "a/y.tif", "a/z.nii.gz"])
    ['a_x', 'b_x', 'y_png', 'y_tif', 'z']
    """
    paths = [Path(os.path.abspath(name.removeprefix(SAMPLE_PREFIX))) for name in names]  # noqa: PTH100
    stems = [split_name(path)[0] for path in paths]
    for clash in _clashes(stems):
        shared = len(Path(os.path.commonpath([paths[i].parent for i in clash])).parts)
        for i in clash:
            stems[i] = "_".join([*paths[i].parent.parts[shared:], stems[i]])
    for clash in _clashes(stems):
        for i in clash:
            stems[i] += split_name(paths[i])[1].replace(".", "_")
    while clashes := _clashes(stems):
        for number, i in enumerate(clashes[0], 1):
            stems[i] += f"_{number}"
    return stems


def _clashes(stems: list[str]) -> list[list[int]]:
    """Group the places of stems that are equal, as a file system that ignores case sees them."""
    places: dict[str, list[int]] = {}
    for i, stem in enumerate(stems):
        places.setdefault(stem.casefold(), []).append(i)
    return [group for group in places.values() if len(group) > 1]


def _open(request: Request, i: int) -> Task:
    lists = {option: getattr(request, option) for option in COMPANIONS}
    given = {option: names[i % len(names)] for option, names in lists.items() if names}
    return _open_file(request, request.images[i], given)


def _open_file(request: Request, name: str, given: dict[str, str]) -> Task:
    try:
        file = open_input(name, **request.selection)
        file.check_selected()
        if request.all_times:
            check_has_frames(file)
    except GraphsegError as error:
        return Task(name, None, error, given)
    return Task(name, file, None, given)


def _is_folder(path: str, several: bool) -> bool:
    if not path:
        raise InputError("An output's name is empty. Give a path.")
    names_file = named_format(path) or path.lower().endswith(sum(_OWN_SUFFIXES.values(), ()))
    if several and names_file:
        raise InputError(f"For several images an output is a folder, and {path} names a file.")
    like_folder = not Path(path).suffix or path.endswith(("/", os.sep)) or Path(path).is_dir()
    return not names_file and (several or like_folder)


def _suffix(request: Request, kind: str, file: ImageFile) -> str:
    if kind in _OWN_SUFFIXES:
        return _OWN_SUFFIXES[kind][0]
    chosen = request.suffix and "." + request.suffix.lstrip(".")
    if chosen and (kind == "labels" or named_format(f"a{chosen}") not in (PNG, OUTLINES)):
        return chosen
    if request.tiled or file.format.name == "OME-Zarr":
        return ".ome.zarr"
    own = _OUTPUT_SUFFIXES.get(file.format.name, ".tif")
    return (
        {".nrrd": ".nii.gz", ".mha": ".nii.gz", ".nc": ".tif"}.get(own, own)
        if _has_frames(request, kind)
        else own
    )


def _has_frames(request: Request, kind: str) -> bool:
    return request.all_times or kind == "maps"


def _check_format(request: Request, path: str, kind: str, ndim: int) -> None:
    if kind in _OWN_SUFFIXES:
        check_suffix(path, _OWN_SUFFIXES[kind])
    else:
        format_to_write(path, ndim, kind != "labels", _has_frames(request, kind)).check_installed()


def _inputs(request: Request, tasks: list[Task]) -> list[str | Path]:
    named = [path for task in tasks for path in (*input_paths(task.name), *task.given.values())]
    sources = [path for task in tasks if task.file for path in task.file.sources]
    return [*named, *sources, request.model_path]
