"""The order of a tiled run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from dask.base import tokenize

from ... import __version__
from ...core.checks import check_count
from ...core.errors import InputError, TooLargeError
from ...core.image import Image
from ...core.limits import check_memory
from ...io.formats import omezarr
from ...io.registry import ZARR, named_format
from ...io.writing import label_dtype, set_aside, write_labels
from ...objects.labelling import Labelling
from ...potentials.adapter import as_potential
from ..model import Model
from .fitting import FrozenModel, check_local
from .job import Job
from .joining import FINISHING, finish_tile, number_objects, renumber_tile
from .layout import Layout, size
from .seams import mend_seams
from .solving import is_cut, solve_tile
from .source import Source
from .survey import survey
from .tables import object_table, summed_class_table
from .workers import Workers, connect
from .workspace import Workspace

DEFAULT_SIDES = {1: 2**22, 2: 2048, 3: 128}
MAX_TILES = 2**20


@dataclass(frozen=True)
class TiledResult:
    """What a tiled run found, beside the labels that it wrote.

    Attributes
    ----------
    counts : dict
        The number of pixels in each class.
    n_objects : int or None
        How many objects there are, if the model finds objects.
    unproved : int or None
        For an exact cut, how many pixels could not be proved to be those of the whole optimum.
    resumed : int
        How many tiles an earlier run had solved.
    """

    counts: dict[int, int]
    n_objects: int | None
    unproved: int | None
    n_tiles: int
    resumed: int
    notes: list[str]
    table: Any = None


def segment_in_tiles(
    model: Model,
    source: Source,
    outline: Image,
    output: str | os.PathLike[str],
    *,
    tile: int | None = None,
    scheduler: Any = None,
    with_table: bool = False,
) -> TiledResult:
    """Segment the source, whose grid is ``outline``, into an output that has been checked."""
    check_local(model)
    layout = _layout(outline, tile)
    if named_format(output) is not ZARR:
        remedy = "Name an output that ends in .ome.zarr."
        check_memory(4 * outline.data.size, f"Writing {output} in one piece", remedy)
    with connect(scheduler) as workers, _writing(output):
        sample, marks, fingerprint = survey(source, layout, model, workers)
        frozen, example = FrozenModel.fitted_to(model, sample, marks)
        # The sample's energy also shows what a potential keeps outside its dataclass fields.
        energy = example.network.energy(example.labels)
        token = tokenize(__version__, fingerprint, layout, frozen, sample.rgb, energy)
        workspace = Workspace.beside(Path(output), token)
        arrays = _arrays(workspace, outline, layout, example)
        job = Job(source, layout, frozen, workspace, arrays["draft"], arrays["labels"])
        resumed = workspace.run("solving", solve_tile, job, layout.tiles, workers)
        unproved = [int(workspace.entry("solving", tile)["unproved"]) for tile in layout.tiles]
        mend_seams(job, unproved, workers)
        if example.instances is None:
            n_objects, table = None, _finish_classes(job, example, workers, with_table)
        else:
            n_objects, table = _finish_objects(job, arrays, workers, with_table)
        counts = np.sum([workspace.entry(FINISHING, tile)["counts"] for tile in layout.tiles], 0)
        _publish(job, outline, Path(output))
    left = sum(unproved) if is_cut(job) else None
    return TiledResult(
        counts=dict(zip(frozen.classes.tolist(), counts.tolist(), strict=True)),
        n_objects=n_objects,
        unproved=left,
        n_tiles=len(layout.tiles),
        resumed=resumed,
        notes=[*_notes(example), _tiles_note(len(layout.tiles), resumed, left)],
        table=table,
    )


def _layout(outline: Image, tile: int | None) -> Layout:
    side = DEFAULT_SIDES[outline.ndim] if tile is None else tile
    check_count(side, "The tile's side")
    layout = Layout(outline.shape, int(side), outline.steps)
    if len(layout.tiles) > MAX_TILES:
        raise TooLargeError(
            f"Tiles of {side} part this image into {len(layout.tiles):,}, and the limit is "
            f"{MAX_TILES:,}. Use larger tiles."
        )
    check_memory(100 * size(layout.box(0)), f"A tile of {side} a side", "Use smaller tiles.")
    return layout


def _arrays(
    workspace: Workspace, outline: Image, layout: Layout, example: Labelling
) -> dict[str, Any]:
    """Open the arrays that a run fills. Where there are objects, they are the labels."""
    classes = example.classes
    class_type = label_dtype(int(classes.min()), int(classes.max()))
    types: dict[str, Any] = {
        "draft": np.min_scalar_type(2 * len(classes) + 1),
        "labels": class_type,
    }
    if example.instances is not None:
        types |= {"labels": np.uint32, "classes": class_type, "pieces": np.int32}
    return {name: workspace.array(name, outline, kind, layout.side) for name, kind in types.items()}


def _finish_classes(job: Job, example: Labelling, workers: Workers, with_table: bool) -> Any:
    job.workspace.run(FINISHING, finish_tile, (job, job.output, None), job.layout.tiles, workers)
    return summed_class_table(job, example, workers) if with_table else None


def _finish_objects(
    job: Job, arrays: dict[str, Any], workers: Workers, with_table: bool
) -> tuple[int, Any]:
    tiles, class_values, pieces = job.layout.tiles, arrays["classes"], arrays["pieces"]
    job.workspace.run(FINISHING, finish_tile, (job, class_values, pieces), tiles, workers)
    numbers, extents = number_objects(job)
    job.workspace.run("numbering", renumber_tile, (job, pieces, numbers), tiles, workers)
    return len(extents), object_table(job, class_values, extents, workers) if with_table else None


def _publish(job: Job, outline: Image, output: Path) -> None:
    """Put the labels in their place, in one step."""
    if named_format(output) is ZARR:
        omezarr.finish(job.workspace.path("labels"), outline)
        # Without its journal, a workspace that has lost its labels is never taken for done.
        job.workspace.forget()
        set_aside(output, job.workspace.folder / "replaced")
        job.workspace.path("labels").replace(output.resolve())
    else:
        write_labels(output, job.output[:], outline, overwrite=True)
    job.workspace.remove()


def _notes(example: Labelling) -> list[str]:
    reporting = map(as_potential, example.potentials.values())
    return [note for potential in reporting for note in potential.report(example.image).notes]


def _tiles_note(n_tiles: int, resumed: int, unproved: int | None) -> str:
    tiles = f"{n_tiles:,} tile{'s' * (n_tiles > 1)}" + f" ({resumed:,} resumed)" * bool(resumed)
    if unproved == 0:
        return f"{tiles}; the cut is proved to be the optimum of the whole image."
    if unproved is None:
        return f"{tiles}, with their seams mended."
    return f"{tiles}, with their seams mended; {unproved:,} pixels are unproved."


@contextmanager
def _writing(output: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror or error}. The same command will resume."
        ) from error
