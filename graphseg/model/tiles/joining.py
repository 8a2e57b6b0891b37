"""From the draft to the output: the user's class values, or objects joined across the tiles.

Each tile finds objects in itself and a margin, and numbers these pieces on its own. Two tiles both
see the two layers at their common face, and pieces that cover each other there are one object.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.counts import count_labels
from ...core.overlap import overlaps
from ...objects.labelling import Labelling
from .job import Job
from .layout import Box, corner, relative
from .workspace import Entry

FINISHING = "finishing"


def finish_tile(arrays: tuple[Job, Any, Any], tile: int) -> Entry:
    """Take a tile through the object steps. Write its class values, and its pieces if any."""
    job, class_values, pieces = arrays
    box, classes = job.layout.box(tile), job.frozen.classes
    window = job.around(job.layout.grow(box, job.frozen.object_reach)) if job.frozen.steps else box
    labels, instances = _apply_steps(job, window)
    labels = labels[relative(box, window)]
    class_values[box] = np.append(classes, classes.dtype.type(0)).take(labels)
    entry: Entry = {"counts": count_labels([labels], len(classes))[0]}
    if pieces is not None:
        pieces[box] = instances[relative(box, window)]
        entry |= _extents(instances[relative(box, window)], box, int(instances.max()))
        entry |= {name: instances[relative(band, window)] for name, band in _bands(job, tile)}
    return entry


def number_objects(job: Job) -> tuple[list[NDArray[np.int32]], NDArray[np.int64]]:
    """Join the pieces.

    Give for each tile the object, from 1, of each of its pieces; and each object's bounding box,
    as ``(n, 2, ndim)`` starts and stops.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    extents = [job.workspace.entry(FINISHING, tile)["extents"] for tile in job.layout.tiles]
    firsts = np.cumsum([0, *map(len, extents)])
    links = np.hstack([_links_of(job, tile, firsts) for tile in job.layout.tiles])
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(firsts[-1],) * 2)
    groups = connected_components(graph, directed=False)[1]
    boxes = np.concatenate(extents)
    real = boxes[:, 1].all(axis=1)  # The others lie in a margin only, or are the background.
    kept, objects = np.unique(groups[real], return_inverse=True)
    numbers = np.zeros(len(groups), np.int32)
    numbers[real] = objects + 1
    joined = np.zeros((len(kept), *boxes.shape[1:]), np.int64)
    joined[:, 0] = job.layout.shape
    np.minimum.at(joined[:, 0], objects, boxes[real, 0])
    np.maximum.at(joined[:, 1], objects, boxes[real, 1])
    return np.split(numbers, firsts[1:-1]), joined


def renumber_tile(arrays: tuple[Job, Any, list[NDArray[np.int32]]], tile: int) -> Entry:
    """Write a tile's objects under their final numbers."""
    job, pieces, numbers = arrays
    box = job.layout.box(tile)
    job.output[box] = numbers[tile][pieces[box]]
    return {}


def _apply_steps(job: Job, window: Box) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    labels = job.read_draft(window)[0]
    nothing = np.broadcast_to(np.int32(0), labels.shape)
    if not job.frozen.steps or labels.max() < 0:
        return labels, nothing
    scene = job.scene(window)
    labelling = Labelling(
        scene.image,
        labels,
        classes=scene.classes,
        network=scene.network(),
        potentials=scene.given,
        scribbles=scene.scribbles,
    )
    for step in job.frozen.steps:
        labelling = step.apply(labelling)
    return labelling.labels, nothing if labelling.instances is None else labelling.instances


def _extents(pieces: NDArray[np.int32], box: Box, highest: int) -> Entry:
    from scipy.ndimage import find_objects

    extents = np.zeros((highest + 1, 2, len(box)), np.int64)
    for piece, spans in enumerate(find_objects(pieces), 1):
        if spans:
            extents[piece] = np.transpose([(s.start, s.stop) for s in spans]) + corner(box)
    return {"extents": extents}


def _bands(job: Job, tile: int) -> list[tuple[str, Box]]:
    """Name the two layers at each face. They jut out a voxel, for objects that cross a corner."""
    bands = []
    for axis in range(len(job.layout.shape)):
        faces = {"before": job.layout.neighbour(tile, axis, -1)}
        faces["after"] = None if job.layout.neighbour(tile, axis) is None else tile
        for side, owner in faces.items():
            if owner is not None:
                seam = job.layout.seam(owner, axis, 1)
                wide = job.layout.grow(seam, 1)
                bands.append((f"{side}{axis}", (*wide[:axis], seam[axis], *wide[axis + 1 :])))
    return bands


def _links_of(job: Job, tile: int, firsts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give the ``(2, n)`` pairs of pieces that a tile shares with those after it."""
    links, entry = [np.zeros((2, 0), np.int64)], job.workspace.entry(FINISHING, tile)
    for axis in range(len(job.layout.shape)):
        if (after := job.layout.neighbour(tile, axis)) is not None:
            ours = entry[f"after{axis}"]
            theirs = job.workspace.entry(FINISHING, after)[f"before{axis}"]
            a, b, shared = overlaps(ours, theirs)
            smaller = np.minimum(np.bincount(ours.ravel())[a], np.bincount(theirs.ravel())[b])
            same = (2 * shared > smaller) & _crosses(a, ours, axis) & _crosses(b, theirs, axis)
            links.append(np.stack([a[same] + firsts[tile], b[same] + firsts[after]]))
    return np.hstack(links)


def _crosses(pieces: NDArray[np.int64], band: NDArray[np.int32], axis: int) -> NDArray[np.bool_]:
    return (pieces > 0) & np.isin(pieces, band.take(0, axis)) & np.isin(pieces, band.take(1, axis))
