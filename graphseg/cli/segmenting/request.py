"""The options of ``graphseg segment``, and what each image is to give."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ...core.errors import GraphsegError, InputError
from ...io.imagefile import ImageFile, Selection
from ...model.loading import default_model, load_model, ready_models
from ...model.model import Model
from ..common import ALL_TIMES, object_filter

# The options that name a further input: once for all the images, or once for each.
COMPANIONS = ("mask", "scribbles", "probabilities", "seeds")
_IMAGE_OUTPUTS = "plot", "uncertainty", "maps", "bias", "mesh"


@dataclass(frozen=True)
class Request:
    """One field for each option of ``graphseg segment``."""

    images: tuple[str, ...]
    model: str | None
    output: str | None
    classes: int | None
    scribbles: tuple[str, ...]
    mask: tuple[str, ...]
    probabilities: tuple[str, ...]
    seeds: tuple[str, ...]
    engine: str | None
    settings: dict[str, Any]
    seed: int | None
    estimate: str
    spacing: tuple[float, ...] | None
    time: int | str | None
    series: str | None
    channel: str | None
    axes: str | None
    track: bool
    min_size: float | None
    max_size: float | None
    drop_border: bool
    table: str | None
    regions: bool
    world: bool
    summary: str | None
    plot: str | None
    uncertainty: str | None
    maps: str | None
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
        if self.regions and not self.table:
            raise InputError("--regions chooses the rows of --table. Add --table FILE.csv.")
        if self.track and not self.all_times:
            raise InputError("--track links the frames of a time series. Add --time all.")
        if self.mesh and self.all_times:
            raise InputError("A mesh holds one frame. Drop --mesh, or pick a frame with --time.")
        if self.maps and self.all_times:
            raise InputError("--maps has a page for each class. Pick one frame with --time.")
        if self.model == "refine" and not self.probabilities:
            raise InputError("The model 'refine' needs a classifier's output. Add --probabilities.")
        if self.seeds and (self.all_times or self.tiled):
            raise InputError("--seeds takes one whole frame. Drop it, or --tile and --time all.")
        for name in COMPANIONS:
            if len(getattr(self, name)) not in (0, 1, len(self.images)):
                raise InputError(f"Give --{name} once, or once for each image.")
        whole = (*_IMAGE_OUTPUTS, "regions", "probabilities", *self.filter)
        for name in filter(vars(self).get, whole if self.tiled else ()):
            option = name.replace("_", "-")
            raise InputError(f"--{option} needs the whole image in memory. Drop it, or --tile.")
        if self.tiled and self.all_times:
            raise InputError(
                "Tiles take one frame at a time. Pick one with --time, or drop --tile."
            )

    @property
    def tiled(self) -> bool:
        """Whether the images are segmented in tiles."""
        return bool(self.tile or self.scheduler)

    @property
    def all_times(self) -> bool:
        """Whether every frame of a time series is segmented."""
        return self.time == ALL_TIMES

    @property
    def filter(self) -> dict[str, Any]:
        """The arguments for `filter_objects`; empty if every object is kept."""
        return object_filter(self.min_size, self.max_size, self.drop_border)

    @property
    def image_outputs(self) -> dict[str, str]:
        """The outputs that were asked for and of which each image has its own, by kind."""
        paths = {name: getattr(self, name) for name in _IMAGE_OUTPUTS}
        return {k: path for k, path in {"labels": self.output, **paths}.items() if path is not None}

    @property
    def tables(self) -> dict[str, str]:
        """The tables that all the images share, by kind.

        An image with no objects has no row in ``--table``, so a batch's always has a summary.
        """
        summary = self.summary
        if self.table and summary is None and len(self.images) > 1:
            summary = str(Path(self.table).with_stem(f"{Path(self.table).stem}_summary"))
        paths = {"table": self.table, "summary": summary}
        return {kind: path for kind, path in paths.items() if path is not None}

    @property
    def selection(self) -> dict[str, Any]:
        """Which image of each file is meant; of a whole time series, the first frame."""
        picked = {field.name: getattr(self, field.name) for field in fields(Selection)}
        return picked | ({"time": 0} if self.all_times else {})

    @property
    def model_name(self) -> str:
        """The model as the user would name it."""
        if self.seeds and not self.model:
            return "cells"
        return self.model or (
            "refine" if self.probabilities else default_model(bool(self.scribbles))
        )

    @property
    def model_path(self) -> Path:
        """The file that the model comes from."""
        return ready_models().get(self.model_name, Path(self.model_name))

    def load_model(self) -> Model:
        """Load the model, with the options that change it applied."""
        chosen = {"n_classes": self.classes, "engine": self.engine, "seed": self.seed}
        changes = {name: value for name, value in chosen.items() if value is not None}
        model = load_model(self.model_name).set_params(**changes).set_params(**self.settings)
        if self.seeds and "Split__seeds" not in model.get_params():
            raise InputError(
                f"The model {self.model_name!r} grows nothing from seeds. Use 'cells', or drop "
                "--seeds."
            )
        if self.bias and not any(
            "bias" in p.array_names for p in model.pipeline().potentials.values()
        ):
            raise InputError(
                f"The model {self.model_name!r} has no bias field. Use 'robust', or drop --bias."
            )
        return model


@dataclass
class Task:
    """One image to segment.

    Attributes
    ----------
    given : dict
        The path of each further input, such as its mask, by the option's name.
    outputs : dict
        A path for each of its own files that is wanted, by kind.
    group : int
        Which of the batch's models segments it.
    sample : list of str
        The images that this model's settings were estimated from.
    digest : str
        A hash of all its inputs, once that is known.
    """

    name: str
    file: ImageFile | None
    error: GraphsegError | None
    given: dict[str, str]
    outputs: dict[str, str] = field(default_factory=dict)
    group: int = 0
    sample: list[str] = field(default_factory=list)
    digest: str = ""


def joined_channels(names: Sequence[str], count: int) -> tuple[str, ...]:
    """Join each ``count`` files in a row into the name of one image.

    Examples
    --------
    >>> joined_channels(["A1_w1.tif", "A1_w2.tif", "A2_w1.tif", "A2_w2.tif"], 2)
    ('A1_w1.tif+A1_w2.tif', 'A2_w1.tif+A2_w2.tif')
    """
    groups = [names[start : start + count] for start in range(0, len(names), count)]
    # With a file missing, a group straddles two images, and its names differ in other places.
    patterns = [_first_difference(group) for group in groups]
    for group, pattern in zip(groups, patterns, strict=True):
        if len(group) < count or pattern != patterns[0]:
            raise InputError(
                f"{', '.join(group)} are not {count} channels of one image, as the first files "
                "are. Add the missing file, or join each image's files yourself, as A+B."
            )
    return tuple("+".join(group) for group in groups)


def _first_difference(names: Sequence[str]) -> Any:
    """Give the place of the first word or number in which names differ, and how each begins."""
    columns = zip(*(re.findall(r"\d+|[^\W\d_]+", name) for name in names), strict=False)
    return next(
        ((i, [w[0] for w in words]) for i, words in enumerate(columns) if len(set(words)) > 1), None
    )
