"""From the draft to the output: the user's class values, or objects joined across the tiles.

Each tile finds objects in itself and a margin, and numbers these fragments on its own. Two tiles
both see the two layers at their common face, and fragments that cover each other there are merged.
In the tables, an object or a class has one row, whatever tiles it spans.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import Box, box_of, corner, relative, size
from ...core.image import Image, as_image
from ...core.labels import count_labels, overlaps
from ...core.limits import check_memory
from ...objects.class_table import class_table
from ...objects.labelling import Labelling
from ...objects.measuring import measure
from .solving import Job
from .workers import Entry, Workers

FINISHING = "finishing"


def finish_tile(arrays: tuple[Job, Any, Any], tile: int) -> Entry:
    """Take a tile through the object steps. Write its class values, and its fragments if any."""
    job, class_values, fragments = arrays
    box, classes = job.tiling.box(tile), job.frozen.classes
    window = (
        job.around(job.tiling.grow(box, job.frozen.object_reach))
        if job.frozen.pipeline.steps
        else box
    )
    labels, instances = _apply_steps(job, window)
    labels = labels[relative(box, window)]
    class_values[box] = np.append(classes, classes.dtype.type(0)).take(labels)
    entry: Entry = {"counts": count_labels([labels], len(classes))[0]}
    if fragments is not None:
        fragments[box] = instances[relative(box, window)]
        entry |= _extents(instances[relative(box, window)], box, int(instances.max()))
        entry |= {name: instances[relative(band, window)] for name, band in _bands(job, tile)}
    return entry


def number_objects(job: Job) -> tuple[list[NDArray[np.int32]], NDArray[np.int64]]:
    """Join the fragments.

    Give for each tile the object, from 1, of each of its fragments; and each object's bounding box,
    as ``(n, 2, ndim)`` starts and stops.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    extents = [job.workspace.entry(FINISHING, tile)["extents"] for tile in job.tiling.tiles]
    firsts = np.cumsum([0, *map(len, extents)])
    merges = np.hstack([_merges_of(job, tile, firsts) for tile in job.tiling.tiles])
    graph = coo_array((np.ones(merges.shape[1]), tuple(merges)), shape=(firsts[-1],) * 2)
    groups = connected_components(graph, directed=False)[1]
    boxes = np.concatenate(extents)
    real = boxes[:, 1].all(axis=1)  # The others lie in a margin only, or are the background.
    kept, objects = np.unique(groups[real], return_inverse=True)
    numbers = np.zeros(len(groups), np.int32)
    numbers[real] = objects + 1
    joined = np.zeros((len(kept), *boxes.shape[1:]), np.int64)
    joined[:, 0] = job.tiling.shape
    np.minimum.at(joined[:, 0], objects, boxes[real, 0])
    np.maximum.at(joined[:, 1], objects, boxes[real, 1])
    return np.split(numbers, firsts[1:-1]), joined


def renumber_tile(arrays: tuple[Job, Any, list[NDArray[np.int32]]], tile: int) -> Entry:
    """Write a tile's objects under their final numbers."""
    job, fragments, numbers = arrays
    box = job.tiling.box(tile)
    job.output[box] = numbers[tile][fragments[box]]
    return {}


def _apply_steps(job: Job, window: Box) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    labels = job.read_draft(window)[0]
    nothing = np.broadcast_to(np.int32(0), labels.shape)
    if not job.frozen.pipeline.steps or labels.max() < 0:
        return labels, nothing
    scene = job.scene(window)
    labelling = scene.labelling(labels, scene.network())
    for step in job.frozen.pipeline.steps:
        labelling = step.apply(labelling)
    return labelling.labels, nothing if labelling.instances is None else labelling.instances


def _extents(fragments: NDArray[np.int32], box: Box, highest: int) -> Entry:
    from scipy.ndimage import find_objects

    extents = np.zeros((highest + 1, 2, len(box)), np.int64)
    for fragment, spans in enumerate(find_objects(fragments), 1):
        if spans:
            extents[fragment] = np.transpose([(s.start, s.stop) for s in spans]) + corner(box)
    return {"extents": extents}


def _bands(job: Job, tile: int) -> list[tuple[str, Box]]:
    """Name the two layers at each face. They jut out a voxel, for objects that cross a corner."""
    bands = []
    for axis in range(len(job.tiling.shape)):
        faces = {"before": job.tiling.neighbour(tile, axis, -1)}
        faces["after"] = None if job.tiling.neighbour(tile, axis) is None else tile
        for side, owner in faces.items():
            if owner is not None:
                seam = job.tiling.seam(owner, axis, 1)
                wide = job.tiling.grow(seam, 1)
                bands.append((f"{side}{axis}", (*wide[:axis], seam[axis], *wide[axis + 1 :])))
    return bands


def _merges_of(job: Job, tile: int, firsts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give the ``(2, n)`` pairs of fragments that a tile shares with those after it."""
    merges, entry = [np.zeros((2, 0), np.int64)], job.workspace.entry(FINISHING, tile)
    for axis in range(len(job.tiling.shape)):
        if (after := job.tiling.neighbour(tile, axis)) is not None:
            ours = entry[f"after{axis}"]
            theirs = job.workspace.entry(FINISHING, after)[f"before{axis}"]
            a, b, shared = overlaps(ours, theirs)
            smaller = np.minimum(np.bincount(ours.ravel())[a], np.bincount(theirs.ravel())[b])
            same = (2 * shared > smaller) & _crosses(a, ours, axis) & _crosses(b, theirs, axis)
            merges.append(np.stack([a[same] + firsts[tile], b[same] + firsts[after]]))
    return np.hstack(merges)


def _crosses(fragments: NDArray[np.int64], band: NDArray[np.int32], axis: int) -> NDArray[np.bool_]:
    return (
        (fragments > 0)
        & np.isin(fragments, band.take(0, axis))
        & np.isin(fragments, band.take(1, axis))
    )


def object_table(job: Job, class_values: Any, extents: NDArray[np.int64], workers: Workers) -> Any:
    """Measure each object whole, along with the others whose boxes begin in the same tile."""
    import pandas

    owners = np.ravel_multi_index(tuple((extents[:, 0] // job.tiling.sides).T), job.tiling.counts)
    shared = job, class_values, extents, owners
    parts = workers.map(_measure_objects, shared, np.unique(owners).tolist() or [0], "Measuring")
    return pandas.concat(parts).sort_values("label", ignore_index=True)


def summed_class_table(job: Job, example: Labelling, workers: Workers) -> Any:
    """Pool each tile's rows. Medians cannot be pooled, and are those of the sample."""
    import pandas

    rows = pandas.concat(workers.map(_measure_classes, job, job.tiling.tiles, "Measuring"))
    rows = rows.set_index("class").fillna(0)
    pixels, size_column = rows["pixels"], rows.columns[2]

    def total(columns: Any) -> Any:
        return columns.groupby("class", sort=False).sum()

    def mean(columns: Any) -> Any:
        return total(columns.mul(pixels, axis=0)).div(total(pixels), axis=0)

    table = mean(rows)
    for name in rows.filter(like="_std"):
        centres = name.replace("_std", "")
        between = rows[centres] - table[centres].reindex(rows.index)
        table[name] = np.sqrt(mean(rows[name] ** 2 + between**2))
    table["pixels"], table[size_column] = total(pixels), total(rows[size_column])
    table["share"] = table["pixels"] / pixels.sum()
    sampled = class_table(example.labels, example.image, classes=range(len(table)))
    for name in rows.filter(regex="_median|_mad"):
        table[name] = sampled[name].to_numpy()
    return table.reset_index()


def _measure_classes(job: Job, tile: int) -> Any:
    box = job.tiling.box(tile)
    image = replace(job.source.read(box), full_scale=job.frozen.like.white)
    return _shifted(class_table(job.output[box], image, classes=job.frozen.classes), image, box)


def _measure_objects(
    shared: tuple[Job, Any, NDArray[np.int64], NDArray[np.int64]], tile: int
) -> Any:
    job, class_values, extents, owners = shared
    ours = np.flatnonzero(owners == tile)
    box = job.tiling.box(tile)
    if ours.size:
        box = job.tiling.grow(box_of(extents[ours, 0].min(axis=0), extents[ours, 1].max(axis=0)), 1)
    check_memory(40 * size(box), "Measuring the largest object", "Drop --table, and run again.")
    objects, image = job.output[box], job.source.read(box)
    if job.source.all_channels:
        image = as_image(job.source.all_channels(box), mask=image.mask)
    table = measure(objects * np.isin(objects, ours + 1), image, classes=class_values[box])
    return _shifted(table, image, box)


def _shifted(table: Any, image: Image, box: Box) -> Any:
    """Turn centroids within a box into centroids within the volume."""
    shifts = np.multiply(corner(box), image.spacing or 1.0)
    for axis, shift in zip("zyx"[-image.ndim :], shifts, strict=True):
        table[f"centroid_{axis}"] += shift
    return table
