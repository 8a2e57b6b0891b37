"""Solve each tile, exactly for two labels and else with an overlap, and mend the seams.

With submodular costs, raising the labels on a window's rim can only raise the best labels inside
it. So the cut with the rim held at 0 lies below the whole volume's optimum, the cut with the rim
held at 1 lies above it, and wherever the two agree they equal it. Ties cannot part two tiles,
because every cut gives the optimum with the fewest ones.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import Box, Tiling, box_of, corner, relative, sides, size
from ...inference.dispatch import as_engine
from ...inference.maxflow.graphcut import GraphCut, minimum_cut
from ...inference.monitor import Monitor
from ...network.flat import FlatNetwork
from ..frozen import FrozenModel
from ..scene import Scene
from .source import Source
from .workers import Entry, Workers, Workspace

# The first margin of a proof, and the overlap where there is no proof.
MARGIN = 4
OVERLAP = 8
# Widening stops at this many voxels, about 1 GB, or at twice the tile.
LARGEST_WINDOW = 2**23

_EXACT_FOR_TWO_LABELS = ("auto", "graphcut", "expansion", "swap")
# Reading and setting up a window takes as long as cutting this many voxels.
_COST_OF_A_WINDOW = 50_000


@dataclass(frozen=True, eq=False)
class Job:
    """The volume, its tiles, the fitted model, and the arrays that the tasks fill.

    ``draft`` holds the network's labels with a mark on those that may still change; ``output``
    holds what the user gets. ``is_exact`` says that a tile's costs are those of the whole.
    """

    source: Source
    tiling: Tiling
    frozen: FrozenModel
    workspace: Workspace
    draft: Any
    output: Any
    is_exact: bool

    def around(self, box: Box) -> Box:
        """Give what must be read for the costs of a box, and of the edges out of it, to be true."""
        return self.tiling.window(box, self.frozen.reach, self.frozen.strides)

    def scene(self, box: Box) -> Scene:
        """Read a box, and give its scene."""
        marks = self.source.marks(box) if self.source.marks else None
        return self.frozen.scene(self.source.read(box), marks, box, self.tiling.shape)

    def read_draft(self, box: Box) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Give a box's labels, −1 outside the mask, and which of them are not proved."""
        codes = self.draft[box]
        return (codes >> 1).astype(np.int32) - 1, (codes & 1).astype(bool)

    def write_draft(self, box: Box, labels: NDArray[Any], unproved: NDArray[np.bool_]) -> None:
        """Store what `read_draft` gives."""
        self.draft[box] = (labels + 1).astype(self.draft.dtype) << 1 | unproved


def solve_tile(job: Job, tile: int) -> Entry:
    """Write a tile's labels to the draft, and count those that are not proved."""
    box = job.tiling.box(tile)
    bounds = _bounds(job, box, MARGIN) if is_cut(job) else None
    if bounds is None:
        labels = _solve_with_overlap(job, box)
        unproved = labels >= 0
    else:
        labels, unproved = _widen(job, box, *bounds)
        if unproved.any():
            labels = np.where(unproved, _solve_with_overlap(job, box), labels)
    job.write_draft(box, labels, unproved)
    return {"unproved": np.count_nonzero(unproved)}


def is_cut(job: Job) -> bool:
    """Tell whether the model would solve the whole volume by one exact cut."""
    engine = as_engine(job.frozen.pipeline.engine)
    return job.is_exact and len(job.frozen.classes) == 2 and engine.name in _EXACT_FOR_TWO_LABELS


def _solve_with_overlap(job: Job, box: Box) -> NDArray[np.int32]:
    window = job.around(job.tiling.grow(box, OVERLAP))
    scene = job.scene(window)
    if scene.grid.n_nodes == 0:
        return np.full(sides(box), -1, np.int32)
    return job.frozen.pipeline.solve(scene.network()).labels[relative(box, window)]


def _bounds(job: Job, box: Box, margin: int) -> tuple[NDArray[Any], NDArray[np.bool_]] | None:
    """Give a box's labels under a rim of 0, and where a rim of 1 changes them.

    Give ``None`` if the costs are not submodular.
    """
    free = job.tiling.grow(box, margin)
    window = job.around(free)
    scene, inner = job.scene(window), relative(box, window)
    if scene.grid.n_nodes == 0:
        return np.full(sides(box), -1, np.int8), np.zeros(sides(box), bool)
    flat = scene.network().flatten()
    if flat.others or GraphCut().objection(flat):
        return None
    low, high = _cuts_under_both_rims(flat, relative(free, window))
    return low[inner].astype(np.int8), low[inner] != high[inner]


def _cuts_under_both_rims(flat: FlatNetwork, free: Box) -> tuple[NDArray[np.int32], ...]:
    """Cut with all but a box held at 0, and then at 1, if possible going on from the first flow."""
    costs = flat.costs.astype(np.result_type(flat.costs, np.float32))

    def cut_under(held: tuple[float, float]) -> Any:
        _set_outside(costs, free, held)
        return minimum_cut(replace(flat, costs=costs), "auto", Monitor())

    low, rim = cut_under((0, np.inf)), np.ones(costs.shape[:-1], bool)
    rim[free] = False
    if not rim.any():
        return low.labels, low.labels
    return low.labels, low.flow.with_ones(rim) if low.flow else cut_under((np.inf, 0)).labels


def _set_outside(array: NDArray[Any], box: Box, value: Any) -> None:
    for axis, span in enumerate(box):
        for beyond in slice(span.start), slice(span.stop, None):
            array[(slice(None),) * axis + (beyond,)] = value


def _widen(
    job: Job, box: Box, labels: NDArray[Any], unproved: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Cut again around what is unproved, ever more widely, while the windows fit in memory."""
    margin, largest = MARGIN, max(LARGEST_WINDOW, 2 * size(box))
    while unproved.any() and margin < max(job.tiling.shape) * max(job.tiling.steps):
        margin *= 3
        for part in _clusters(job, box, unproved, margin):
            fits = size(job.around(job.tiling.grow(part, margin))) <= largest
            if fits and (bounds := _bounds(job, part, margin)):
                inner = relative(part, box)
                proved = unproved[inner] & ~bounds[1]
                labels[inner][proved], unproved[inner][proved] = bounds[0][proved], False
    return labels, unproved


def _clusters(job: Job, box: Box, unproved: NDArray[np.bool_], margin: int) -> list[Box]:
    """Cover the unproved voxels with boxes whose windows cost as little as can easily be had."""

    def cover(places: NDArray[np.int64]) -> tuple[list[Box], int]:
        whole = box_of(places.min(axis=0), places.max(axis=0) + 1)
        cost = size(job.tiling.grow(whole, margin)) + _COST_OF_A_WINDOW
        axis = int(np.argmax(sides(whole)))
        if sides(whole)[axis] <= margin:
            return [whole], cost
        low = places[:, axis] < (whole[axis].start + whole[axis].stop) // 2
        (first, one), (second, other) = cover(places[low]), cover(places[~low])
        return (first + second, one + other) if one + other < cost else ([whole], cost)

    return cover(np.argwhere(unproved) + corner(box))[0]


def mend_seams(job: Job, unproved: list[int], workers: Workers) -> None:
    """Mend the faces of the tiles that have unproved voxels, one axis after another.

    All of an axis's changes are found before any is made, so the order of tasks does not matter.
    """
    for axis, name in enumerate("zyx"[-len(job.tiling.shape) :]):
        pairs = [(tile, job.tiling.neighbour(tile, axis)) for tile in job.tiling.tiles]
        faces = [(a, b) for a, b in pairs if b is not None and unproved[a] + unproved[b]]
        stage = f"seams along {name}"
        job.workspace.run(stage, partial(_find_changes, axis), job, [a for a, _ in faces], workers)
        changed = [face for face in faces if job.workspace.entry(stage, face[0])["labels"].size]
        tiles = sorted({tile for face in changed for tile in face})
        job.workspace.run(f"mending {name}", partial(_change, axis, stage), job, tiles, workers)


def _find_changes(axis: int, job: Job, tile: int) -> Entry:
    width = max(1, min(int(np.ceil(OVERLAP / job.tiling.steps[axis])), job.tiling.sides[axis] // 2))
    seam = job.tiling.seam(tile, axis, width)
    window = job.around(seam)
    labels, unproved = job.read_draft(window)
    free = np.zeros_like(unproved)
    free[relative(seam, window)] = unproved[relative(seam, window)]
    mended = labels
    if free.any():
        network = job.scene(window).network().condition(np.where(free, -1, labels))
        mended = job.frozen.pipeline.solve(network, labels).labels
    changed = mended != labels
    return {"places": np.argwhere(changed) + corner(window), "labels": mended[changed]}


def _change(axis: int, stage: str, job: Job, tile: int) -> Entry:
    box = job.tiling.box(tile)
    labels, unproved = job.read_draft(box)
    for owner in job.tiling.neighbour(tile, axis, -1), tile:
        if owner is not None and (changes := job.workspace.entry(stage, owner)):
            places = changes["places"] - corner(box)
            ours = ((places >= 0) & (places < labels.shape)).all(axis=1)
            labels[tuple(places[ours].T)] = changes["labels"][ours]
    job.write_draft(box, labels, unproved)
    return {}
