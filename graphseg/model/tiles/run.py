"""The order of a tiled run."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize

from ... import __version__
from ...core.blocks import Tiling, size
from ...core.checks import check_count
from ...core.errors import InputError, TooLargeError
from ...core.image import Image
from ...core.limits import check_memory, free_memory
from ...core.parallel import available, limit_threads
from ...imaging.normalisation import ValueRange
from ...io.formats import omezarr
from ...io.registry import ZARR, named_format
from ...io.writing import check_outputs, label_dtype, set_aside, write_labels
from ...objects.labelling import Labelling
from ..frozen import FrozenModel, check_local
from ..running import Pipeline
from ..scene import Scene
from .joining import (
    FINISHING,
    finish_tile,
    number_objects,
    object_table,
    renumber_tile,
    summed_class_table,
)
from .sampling import Sample, draw_sample
from .solving import Job, is_cut, mend_seams, solve_tile
from .source import Source
from .workers import Workers, Workspace, connect

DEFAULT_SIDES = {1: 2**22, 2: 2048, 3: 128}
MAX_TILES = 2**20
_BYTES_A_PIXEL = 100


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


def predict_in_tiles(
    pipeline: Pipeline,
    image: Any,
    *,
    tile: int | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    mask: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    scribbles: Any = None,
) -> Any:
    """Segment an array tile by tile, and give the labels as a Dask array.

    They lie in ``output``, an OME-Zarr store; or else in a temporary one, which is deleted with
    the array.
    """
    if output is not None and named_format(output) is not ZARR:
        raise InputError(f"The output must end in .ome.zarr, and {output} does not.")
    ZARR.check_installed()
    options = {"channel_axis": channel_axis, "spacing": spacing}
    source, grid = Source.of_arrays(image, mask, scribbles, **options)
    check_outputs([output], [grid.metadata.get("path"), *source.paths], overwrite)
    outline = replace(grid, data=np.broadcast_to(np.uint8(0), grid.shape), channel_axis=None)
    path = Path(output or Path(tempfile.mkdtemp(prefix="graphseg-"), "labels.ome.zarr"))
    try:
        segment_in_tiles(pipeline, source, outline, path, tile=tile, scheduler=scheduler)
    except BaseException:
        if output is None:
            shutil.rmtree(path.parent, ignore_errors=True)
        raise
    labels = omezarr.open_store(path.absolute())["0"]
    if output is None:
        weakref.finalize(labels, shutil.rmtree, path.parent, ignore_errors=True)
    return dask.array.from_array(labels, chunks=labels.chunks, name=False)


def segment_in_tiles(
    pipeline: Pipeline,
    source: Source,
    outline: Image,
    output: str | os.PathLike[str],
    *,
    tile: int | None = None,
    scheduler: Any = None,
    with_table: bool = False,
) -> TiledResult:
    """Segment the source, whose grid is ``outline``, into an output that has been checked."""
    check_local(pipeline)
    tiling = _tiling(outline, tile)
    if named_format(output) is not ZARR:
        remedy = "Name an output that ends in .ome.zarr."
        check_memory(4 * outline.data.size, f"Writing {output} in one fragment", remedy)
    threads = np.clip(free_memory() // (_BYTES_A_PIXEL * size(tiling.box(0))), 1, available())
    with connect(scheduler, source.paths) as workers, _writing(output), limit_threads(int(threads)):
        found = draw_sample(source, tiling, pipeline, workers)
        frozen, scene, example = _fitted(pipeline, found)
        grid = tiling, outline.spacing, outline.unit, outline.metadata.get("affine")
        settings = pipeline, grid, found.image.rgb, found.image.full_scale
        token = tokenize(__version__, found.fingerprint, found.image.data.dtype.str, settings)
        workspace = Workspace.beside(Path(output), token)
        one_fit = workspace.record_fit(example.labels, example.network.energy(example.labels))
        arrays = _arrays(workspace, outline, tiling, example)
        source = replace(source, padding=found.padding)
        job = Job(source, tiling, frozen, workspace, arrays["draft"], arrays["labels"], True)
        if is_cut(job):
            job = replace(job, is_exact=not frozen.tiling_error(scene, example.labels))
        resumed = workspace.run("solving", solve_tile, job, tiling.tiles, workers)
        unproved = [int(workspace.entry("solving", tile)["unproved"]) for tile in tiling.tiles]
        mend_seams(job, unproved, workers)
        if example.instances is None:
            n_objects, table = None, _finish_classes(job, example, workers, with_table)
        else:
            n_objects, table = _finish_objects(job, arrays, workers, with_table)
        counts = np.sum([workspace.entry(FINISHING, tile)["counts"] for tile in tiling.tiles], 0)
        _publish(job, outline, Path(output))
    left = sum(unproved) if is_cut(job) and one_fit else None
    return TiledResult(
        counts=dict(zip(frozen.classes.tolist(), counts.tolist(), strict=True)),
        n_objects=n_objects,
        unproved=left,
        n_tiles=len(tiling.tiles),
        resumed=resumed,
        notes=[*_notes(frozen, scene), _tiles_note(len(tiling.tiles), resumed, left, found)],
        table=table,
    )


def _fitted(pipeline: Pipeline, found: Sample) -> tuple[FrozenModel, Scene, Labelling]:
    """Fit to the sample, under the whole volume's white unless that is no measurement's."""
    sample = found.image
    planted = found.marks is not None and not found.layout.is_whole
    if (
        planted
        and pipeline.classes is None
        and any(map(pipeline.depends_on_geometry, pipeline.potentials))
    ):
        raise InputError(
            "This model learns from what surrounds the scribbles, and the image is too large "
            "for that in tiles. Train it on a crop (`graphseg train`), and segment with that."
        )
    if not found.layout.is_whole and not found.padding and not ValueRange.of(sample):
        sample = replace(sample, full_scale=found.white or None)
    return FrozenModel.fitted_to(pipeline, sample, found.marks, found.layout.gather)


def _tiling(outline: Image, tile: int | None) -> Tiling:
    side = DEFAULT_SIDES[outline.ndim] if tile is None else tile
    check_count(side, "The tile's side")
    tiling = Tiling(outline.shape, (int(side),) * outline.ndim, outline.steps)
    if len(tiling.tiles) > MAX_TILES:
        raise TooLargeError(
            f"Tiles of {side} part this image into {len(tiling.tiles):,}, and the limit is "
            f"{MAX_TILES:,}. Use larger tiles."
        )
    check_memory(
        _BYTES_A_PIXEL * size(tiling.box(0)), f"A tile of {side} a side", "Use smaller tiles."
    )
    return tiling


def _arrays(
    workspace: Workspace, outline: Image, tiling: Tiling, example: Labelling
) -> dict[str, Any]:
    """Open the arrays that a run fills. Where there are objects, they are the labels."""
    classes = example.classes
    class_type = label_dtype(int(classes.min()), int(classes.max()))
    types: dict[str, Any] = {
        "draft": np.min_scalar_type(2 * len(classes) + 1),
        "labels": class_type,
    }
    if example.instances is not None:
        types |= {"labels": np.uint32, "classes": class_type, "fragments": np.int32}
    return {
        name: workspace.array(name, outline, kind, tiling.sides) for name, kind in types.items()
    }


def _finish_classes(job: Job, example: Labelling, workers: Workers, with_table: bool) -> Any:
    job.workspace.run(FINISHING, finish_tile, (job, job.output, None), job.tiling.tiles, workers)
    return summed_class_table(job, example, workers) if with_table else None


def _finish_objects(
    job: Job, arrays: dict[str, Any], workers: Workers, with_table: bool
) -> tuple[int, Any]:
    tiles, class_values, fragments = job.tiling.tiles, arrays["classes"], arrays["fragments"]
    job.workspace.run(FINISHING, finish_tile, (job, class_values, fragments), tiles, workers)
    numbers, extents = number_objects(job)
    job.workspace.run("numbering", renumber_tile, (job, fragments, numbers), tiles, workers)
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


def _notes(frozen: FrozenModel, scene: Scene) -> list[str]:
    return [*frozen.pipeline.notes, *(note for r in scene.reports() for note in r.notes)]


def _tiles_note(n_tiles: int, resumed: int, unproved: int | None, found: Sample) -> str:
    tiles = f"{n_tiles:,} tile{'s' * (n_tiles > 1)}" + f" ({resumed:,} resumed)" * bool(resumed)
    if unproved == 0:
        fit = "" if found.layout.is_whole else ", for the model as it was fitted to a sample"
        return f"{tiles}; the cut is proved to be the optimum of the whole image{fit}."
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
