"""The options of a run, and the names of its outputs, all checked before any work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ... import potentials
from ...core.errors import GraphsegError, InputError
from ...io.imagefile import ImageFile, Selection
from ...io.registry import named_format, split_name
from ...io.writing import check_outputs, check_suffix, format_to_write
from ...model.loading import default_model, load_model, ready_models
from ...model.model import Model
from ..common import PLOT_SUFFIXES, SAMPLE_PREFIX, open_input
from .provenance import check_origins


@dataclass(frozen=True)
class Request:
    """One field for each option of ``graphseg segment``."""

    images: tuple[str, ...]
    model: str | None
    output: str | None
    classes: int | None
    scribbles: tuple[str, ...]
    mask: tuple[str, ...]
    engine: str | None
    settings: dict[str, Any]
    seed: int | None
    spacing: tuple[float, ...] | None
    time: int | None
    series: str | None
    channel: int | None
    axes: str | None
    table: str | None
    regions: bool
    plot: str | None
    uncertainty: str | None
    bias: str | None
    mesh: str | None
    record: str | None
    suffix: str | None
    overwrite: bool
    skip_existing: bool
    tile: int | None
    scheduler: str | None
    threads: int | None
    as_json: bool

    def __post_init__(self) -> None:
        if self.overwrite and self.skip_existing:
            raise InputError("--overwrite and --skip-existing contradict each other. Keep one.")
        if self.regions and not self.table:
            raise InputError("--regions chooses the rows of --table. Add --table FILE.csv.")
        for name in ("mask", "scribbles"):
            if len(getattr(self, name)) not in (0, 1, len(self.images)):
                raise InputError(f"Give --{name} once, or once for each image.")
        for name in ("uncertainty", "bias", "mesh", "regions", "plot") if self.tiled else ():
            if getattr(self, name):
                raise InputError(f"--{name} needs the whole image in memory. Drop it, or --tile.")

    @property
    def tiled(self) -> bool:
        """Whether the images are segmented in tiles."""
        return bool(self.tile or self.scheduler)

    @property
    def image_outputs(self) -> dict[str, str]:
        """The outputs that were asked for and of which each image has its own, by kind."""
        paths = {name: getattr(self, name) for name in ("plot", "uncertainty", "bias", "mesh")}
        return {k: path for k, path in {"labels": self.output, **paths}.items() if path is not None}

    @property
    def selection(self) -> dict[str, Any]:
        """Which image of each file is meant."""
        return {field.name: getattr(self, field.name) for field in fields(Selection)}

    @property
    def model_name(self) -> str:
        """The model as the user would name it."""
        return self.model or default_model(bool(self.scribbles))

    @property
    def model_path(self) -> Path:
        """The file that the model comes from."""
        return ready_models().get(self.model_name, Path(self.model_name))

    def load_model(self) -> Model:
        """Load the model, with the options that change it applied."""
        chosen = {"n_classes": self.classes, "engine": self.engine, "seed": self.seed}
        changes = {name: value for name, value in chosen.items() if value is not None}
        model = load_model(self.model_name).set_params(**changes).set_params(**self.settings)
        if self.bias and not any(isinstance(p, potentials.Robust) for p in model.nodes.values()):
            raise InputError(
                f"The model {self.model_name!r} has no bias field. Use 'robust', or drop --bias."
            )
        return model


# The outputs that are not images, each with its default suffix first.
_OWN_SUFFIXES = {"plot": PLOT_SUFFIXES, "mesh": (".vtk",)}
# Formats that carry an orientation keep it in their own kind; all others give TIFF.
_OUTPUT_SUFFIXES = {"NIfTI": ".nii.gz", "NRRD": ".nrrd", "MetaImage": ".mha", "NetCDF": ".nc"}


@dataclass
class Task:
    """One image to segment. ``outputs`` holds a path for each of its files that is wanted.

    ``named`` holds those of the paths that were named after the image, in an output folder.
    """

    name: str
    file: ImageFile | None
    error: GraphsegError | None
    mask: str | None
    scribbles: str | None
    outputs: dict[str, str] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)


def plan(request: Request) -> list[Task]:
    """Give a task for each image, once sure that its outputs can be written and destroy nothing."""
    tasks = [_open(request, i) for i in range(len(request.images))]
    if len(tasks) == 1 and tasks[0].error:
        raise tasks[0].error
    stems, folders = distinct_stems(request.images), []
    for kind, path in request.image_outputs.items():
        in_folder = _is_folder(path, several=len(tasks) > 1)
        folders += [Path(path)] * in_folder
        for task, stem in zip(tasks, stems, strict=True):
            if task.file:
                name = f"{stem}_{kind}{_suffix(request, kind, task.file)}"
                task.outputs[kind] = str(Path(path, name)) if in_folder else path
                task.named += [task.outputs[kind]] * in_folder
                _check_format(task.outputs[kind], kind, 2 if in_folder else len(task.file.shape))
    check_suffix(request.table, (".csv",))
    check_suffix(request.record, (".json",))
    outputs = [request.table, request.record, *(p for t in tasks for p in t.outputs.values())]
    may_exist = request.overwrite or request.skip_existing
    check_outputs(outputs, _inputs(request, tasks), may_exist, folders)
    if request.skip_existing:
        check_origins((task.name, path) for task in tasks for path in task.named)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return tasks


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
    name = request.images[i]
    mask, scribbles = (f[i % len(f)] if f else None for f in (request.mask, request.scribbles))
    try:
        file = open_input(name, **request.selection)
        file.check_selected()
    except GraphsegError as error:
        return Task(name, None, error, mask, scribbles)
    return Task(name, file, None, mask, scribbles)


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
    if chosen and (kind == "labels" or chosen != ".png"):
        return chosen
    if request.tiled or file.format.name == "OME-Zarr":
        return ".ome.zarr"
    return _OUTPUT_SUFFIXES.get(file.format.name, ".tif")


def _check_format(path: str, kind: str, ndim: int) -> None:
    if kind in _OWN_SUFFIXES:
        check_suffix(path, _OWN_SUFFIXES[kind])
    else:
        format_to_write(path, ndim, real=kind != "labels").check_installed()


def _inputs(request: Request, tasks: list[Task]) -> list[str | Path]:
    opened = [task.file for task in tasks if task.file]
    companions = [path for file in opened for path in (file.path, *file.stored.companions)]
    return [*request.images, *request.mask, *request.scribbles, request.model_path, *companions]
