"""One pass over the volume, for its fingerprint, its padding and a sample to fit the model to.

The sample is made of blocks at full resolution, one from each cell of a coarse grid. So it
spans the volume, as uneven light needs, while its neighbours are true ones, as noise and contrast
need. Every block of the volume is looked at, and those that show something new are put in too.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.blocks import Box, Tiling, box_of, corner, relative, sides
from ...core.checks import as_integer_array
from ...core.errors import InputError
from ...core.image import Image
from ...imaging.padding import Padding
from ..frozen import pasted
from ..running import Pipeline
from .source import Source
from .workers import Workers

SAMPLE_PIXELS = 2**22
_CELLS_AN_AXIS = 8
# The side of a block in which whole objects are seen.
_OBJECT_BLOCK = 80
_LEAST_PIXELS_A_MARK = 256
# A block is described by its mean, and by the least and greatest means of patches of this side.
_PATCH = 4
# It is new if that differs from every sampled block's by this share of their range.
_NOVELTY = 0.1
# No more descriptions than this are kept; of each tile's, the least typical.
_MOST_DESCRIPTIONS = 2**20


class Sample(NamedTuple):
    """The sample and its scribbles, the volume's padding and white, and a digest of all of it."""

    image: Image
    marks: NDArray[np.int64] | None
    layout: "SampleLayout"
    padding: Padding | None
    white: float
    fingerprint: str


@dataclass(frozen=True)
class SampleLayout:
    """The volume's blocks, and the sample's slots for them, which a masked pixel parts.

    ``chosen`` holds a block for each slot, or −1.
    """

    blocks: Tiling
    slots: tuple[int, ...]
    chosen: tuple[int, ...] = ()

    @classmethod
    def of(cls, tiling: Tiling, pixels: int, least_side: int) -> Self:
        """Keep short axes whole, and take the block in the middle of each cell of the others."""
        block, slots, left = list(tiling.shape), [1] * len(tiling.shape), float(pixels)
        for done, axis in enumerate(np.argsort(tiling.shape).tolist()):
            share = math.floor(left ** (1 / (len(block) - done)) + 1e-6)
            if tiling.shape[axis] > share:
                slots[axis] = min(max(share // least_side, 1), _CELLS_AN_AXIS)
                block[axis] = max(share // slots[axis] - 1, 1)
            left /= slots[axis] * (block[axis] + 1) - 1
        blocks = replace(tiling, sides=tuple(block))
        # The last block along an axis may be cut short.
        full = np.floor_divide(tiling.shape, block)
        places = (np.indices(slots).reshape(len(slots), -1).T + 0.5) * full // slots
        middles = np.ravel_multi_index(tuple(places.astype(int).T), blocks.counts)
        return cls(blocks, tuple(slots), tuple(middles.tolist()))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The sample's shape."""
        return tuple((np.add(self.blocks.sides, 1) * self.slots - 1).tolist())

    @property
    def is_whole(self) -> bool:
        """Whether the sample is the whole volume."""
        return len(self.blocks.tiles) == 1

    def places(self) -> list[tuple[int, Box]]:
        """Give each chosen block, and its box in the sample."""
        starts = np.indices(self.slots).reshape(len(self.slots), -1).T
        starts = starts * np.add(self.blocks.sides, 1)
        return [
            (block, box_of(start, start + sides(self.blocks.box(block))))
            for block, start in zip(self.chosen, starts, strict=True)
            if block >= 0
        ]

    def gather(self, array: Any) -> NDArray[Any]:
        """Give the sample of an array on the volume's grid."""
        if tuple(array.shape[: len(self.shape)]) != self.blocks.shape:
            raise InputError(
                f"An array of shape {array.shape} was given for an image of shape "
                f"{self.blocks.shape}. Its first axes must be the image's."
            )
        sample = np.zeros(self.shape + array.shape[len(self.shape) :], array.dtype)
        for block, place in self.places():
            sample[place] = array[self.blocks.box(block)]
        return sample


class _Blocks(NamedTuple):
    """Some blocks: their numbers, their pixels inside the mask, and their descriptions."""

    numbers: NDArray[np.intp]
    pixels: NDArray[np.float64]
    descriptions: NDArray[np.float64]

    def only(self, kept: NDArray[np.intp]) -> "_Blocks":
        return _Blocks(self.numbers[kept], self.pixels[kept], self.descriptions[kept])


class _Examples(NamedTuple):
    """Marked pixels: where they are, their marks and their values."""

    places: NDArray[np.int64]
    marks: NDArray[np.int64]
    data: NDArray[Any]


class _Findings(NamedTuple):
    """What one tile gives. ``parts`` are its chosen blocks, and ``overview`` every few pixels."""

    white: float
    digest: bytes
    parts: dict[int, Image]
    blocks: _Blocks | None
    overview: Image
    examples: _Examples | None


def draw_sample(source: Source, tiling: Tiling, pipeline: Pipeline, workers: Workers) -> Sample:
    """Read every pixel once, in tiles that hold whole blocks."""
    layout = SampleLayout.of(tiling, *_needs(pipeline, tiling.shape))
    block = np.array(layout.blocks.sides)
    tiling = replace(tiling, sides=tuple((np.maximum(tiling.sides // block, 1) * block).tolist()))
    strides = _overview_strides(tiling.shape)
    found = workers.map(_scan_tile, (source, tiling, layout, strides), tiling.tiles, "Reading")
    if not layout.is_whole:
        layout = _improved(layout, _Blocks(*_joined([f.blocks for f in found])))
    parts = {number: part for findings in found for number, part in findings.parts.items()}
    missing = [number for number, _ in layout.places() if number not in parts]
    more = workers.map(_read_block, (source, layout.blocks), missing, "Sampling")
    parts |= dict(zip(missing, more, strict=True))
    examples = _Examples(*_joined([f.examples for f in found])) if source.marks else None
    padding = None
    if pipeline.find_padding and pipeline.cleans:
        padding = _padding([f.overview for f in found], tiling, strides, examples)
    if padding:
        parts = {n: padding.masked(p, corner(layout.blocks.box(n))) for n, p in parts.items()}
    pieces = [(parts[number], place) for number, place in layout.places()]
    sample, marks = pasted(pieces, layout.shape), None
    if examples:
        sample, marks = _with_examples(sample, examples, layout.is_whole)
    white = max(findings.white for findings in found)
    digest = hashlib.sha256(b"".join(findings.digest for findings in found)).hexdigest()
    return Sample(sample, marks, layout, padding, white, digest)


def _needs(pipeline: Pipeline, shape: tuple[int, ...]) -> tuple[int, int]:
    """Give the pixels that a model's sample may have, and the least side of its blocks."""
    if pipeline.steps:
        return 4 * SAMPLE_PIXELS, _OBJECT_BLOCK
    # What is the same everywhere, unlike a field of uneven light, is known well from fewer pixels.
    stationary = all(potential.stationary for potential in pipeline.potentials.values())
    return SAMPLE_PIXELS // (4 if stationary and math.prod(shape) > SAMPLE_PIXELS else 1), 1


def _overview_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = np.ones(len(shape), int)
    while math.prod(lengths := -(-np.array(shape) // strides)) > SAMPLE_PIXELS:
        strides[lengths.argmax()] += 1
    return tuple(strides.tolist())


def _joined(tuples: list[Any]) -> list[NDArray[Any]]:
    return list(map(np.concatenate, zip(*tuples, strict=True)))


def _cropped(image: Image, box: Box) -> Image:
    mask = None if image.mask is None else image.mask[box].copy()
    return replace(image, data=image.data[box].copy(), mask=mask)


def _read_block(shared: tuple[Source, Tiling], block: int) -> Image:
    return shared[0].read(shared[1].box(block))


def _scan_tile(
    shared: tuple[Source, Tiling, SampleLayout, tuple[int, ...]], tile: int
) -> _Findings:
    source, tiling, layout, strides = shared
    box = tiling.box(tile)
    image = source.read(box)
    values = np.ascontiguousarray(image.inside(image.data))
    digest = hashlib.sha256(values.data)
    digest.update(b"" if image.mask is None else np.ascontiguousarray(image.mask).data)
    white = image.white if values.any() else 0.0
    examples = None
    if source.marks:
        marks = as_integer_array(source.marks(box), "The scribbles").astype(np.int64)
        marks *= True if image.mask is None else image.mask
        digest.update(np.ascontiguousarray(marks).data)
        marked = _thinned(marks.ravel(), max(SAMPLE_PIXELS // len(tiling.tiles), 1))
        at = np.unravel_index(marked, marks.shape)
        examples = _Examples(np.transpose(at) + corner(box), marks[at], image.data[at])
    first = np.floor_divide(corner(box), layout.blocks.sides)
    own = Tiling(image.shape, layout.blocks.sides, tiling.steps)
    places = np.indices(own.counts).reshape(image.ndim, -1) + first[:, None]
    numbers = np.ravel_multi_index(tuple(places), layout.blocks.counts)
    chosen = np.isin(numbers, layout.chosen)
    parts = {n: _cropped(image, relative(layout.blocks.box(n), box)) for n in numbers[chosen]}
    blocks = None
    if not layout.is_whole:
        blocks = _Blocks(numbers, *_described(image, own.sides))
        blocks = _least_typical(blocks, chosen, _MOST_DESCRIPTIONS // len(tiling.tiles) + 8)
    # The overview's pixels lie at multiples of the strides; where it has none, one is a stand-in.
    starts = np.minimum(np.mod(np.negative(corner(box)), strides), np.subtract(image.shape, 1))
    overview = _cropped(image, tuple(map(slice, starts, image.shape, strides)))
    return _Findings(white, digest.digest(), parts, blocks, overview, examples)


def _described(image: Image, block: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give each block's pixels inside the mask, and its description; NaN if it has too few."""
    sums = image.data.reshape(*image.shape, -1)
    counts: NDArray[Any] = np.ones((1,) * image.ndim)
    if image.mask is not None:
        sums, counts = np.where(image.mask[..., None], sums, 0), image.mask
    firsts = []
    for axis, (length, side) in enumerate(zip(image.shape, block, strict=True)):
        starts = np.flatnonzero(np.arange(length) % side % _PATCH == 0)
        # A patch that would be cut short joins the one before it, so that all are as quiet.
        starts = starts[(starts % side == 0) | (np.diff(starts, append=length) == _PATCH)]
        firsts.append(np.flatnonzero(starts % side == 0))
        sums = np.add.reduceat(sums, starts, axis, np.float64)
        counts = np.broadcast_to(counts, (*counts.shape[:axis], length, *counts.shape[axis + 1 :]))
        counts = np.add.reduceat(counts, starts, axis, np.float64)

    def by_block(combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        for axis, starts in enumerate(firsts):
            values = combine.reduceat(values, starts, axis)
        return values.reshape(-1, values.shape[-1])

    counts = counts[..., None]
    means = sums / np.where(counts >= counts.max(initial=1) / 2, counts, np.nan)
    pixels = by_block(np.add, counts)
    mean = by_block(np.add, sums) / np.where(pixels > 0, pixels, np.nan)
    return pixels[:, 0], np.hstack([by_block(np.fmin, means), by_block(np.fmax, means), mean])


def _least_typical(blocks: _Blocks, chosen: NDArray[np.bool_], most: int) -> _Blocks:
    """Keep the blocks that meet the mask: those that are chosen, and the least typical."""
    kept = np.flatnonzero(blocks.pixels)
    if len(kept) > most:
        own = np.nan_to_num(blocks.descriptions[kept])
        distances = np.where(chosen[kept], np.inf, abs(own - np.median(own, axis=0)).max(axis=1))
        kept = kept[np.argsort(-distances)[: most + np.count_nonzero(chosen)]]
    return blocks.only(kept)


def _improved(layout: SampleLayout, blocks: _Blocks) -> SampleLayout:
    """Choose blocks that the mask fills, and then some that are unlike all of those."""
    if not len(blocks.numbers):
        return layout
    numbers, pixels, descriptions = blocks.only(np.argsort(blocks.numbers))
    places = np.transpose(np.unravel_index(numbers, layout.blocks.counts)) + 0.5
    places *= np.divide(layout.slots, layout.blocks.counts)
    centres = np.indices(layout.slots).reshape(len(layout.slots), -1).T + 0.5
    chosen = _filling(layout, numbers, pixels, places, centres)
    free = np.ones(len(chosen), bool)
    for block in _novel(descriptions, chosen[chosen >= 0], max(len(chosen) // 4, 1)):
        slot = np.where(free, abs(centres - places[block]).max(axis=1), np.inf).argmin()
        chosen[slot], free[slot] = block, False
    return replace(layout, chosen=tuple(np.where(chosen < 0, -1, numbers[chosen]).tolist()))


def _filling(
    layout: SampleLayout, numbers: NDArray[Any], pixels: NDArray[Any], places: Any, centres: Any
) -> NDArray[np.intp]:
    """Give each slot the index of its cell's fullest block, or −1. Of equals, the middle one."""
    cells = np.ravel_multi_index(tuple(places.astype(int).T), layout.slots)
    middle = numbers == np.take(layout.chosen, cells)
    order = np.argsort(pixels * (1 + middle), kind="stable")
    chosen = np.full(len(centres), -1)
    chosen[cells[order]] = order
    if 4 * np.count_nonzero(chosen >= 0) <= len(chosen):
        # A small mask meets few cells, so the others take the nearest blocks that are left.
        left = np.setdiff1d(order[-(2**14) :], chosen)
        for slot in np.flatnonzero(chosen < 0)[: len(left)]:
            nearest = np.square(places[left] - centres[slot]).sum(axis=1).argmin()
            chosen[slot], left = left[nearest], np.delete(left, nearest)
    return chosen


def _novel(descriptions: NDArray[Any], chosen: NDArray[np.intp], most: int) -> list[int]:
    """Find blocks unlike the chosen ones and one another, by farthest-point sampling."""
    from scipy.spatial import KDTree

    known = np.isfinite(descriptions).all(axis=1)
    values = np.where(known[:, None], descriptions, 0).reshape(len(known), 3, -1)
    if not (chosen := chosen[known[chosen]]).size:
        return []
    ranges = np.ptp(values[chosen], axis=(0, 1))
    points = (values / np.where(ranges > 0, ranges, 1e-30)).reshape(len(known), -1)
    distances = KDTree(points[chosen]).query(points, p=np.inf)[0] * known
    found: list[int] = []
    while len(found) < most and distances.max() > _NOVELTY:
        found.append(int(distances.argmax()))
        distances = np.minimum(distances, abs(points - points[found[-1]]).max(axis=1))
    return found


def _padding(
    parts: list[Image], tiling: Tiling, strides: tuple[int, ...], examples: _Examples | None
) -> Padding | None:
    """Find the padding in an overview of the volume."""
    pieces = []
    for part, box in zip(parts, tiling, strict=True):
        ends = -(-np.array([(span.start, span.stop) for span in box]).T // strides)
        if (ends[1] > ends[0]).all():
            pieces.append((part, box_of(*ends)))
    if not any(part.mask is None or part.mask.any() for part, _ in pieces):
        return None
    overview = pasted(pieces, tuple((-(-np.array(tiling.shape) // strides)).tolist()))
    keep = np.zeros(overview.shape, bool)
    if examples:
        keep[tuple((examples.places // strides).T)] = True
    return Padding.of(overview, keep, strides)


def _with_examples(
    sample: Image, examples: _Examples, is_whole: bool
) -> tuple[Image, NDArray[np.int64]]:
    """Give the sample's scribbles. Blocks would miss most marks, so those take its first pixels."""
    marks = np.zeros(sample.shape, np.int64)
    if is_whole:
        marks[tuple(examples.places.T)] = examples.marks
        return sample, marks
    kept = _thinned(examples.marks, marks.size // _LEAST_PIXELS_A_MARK)[: marks.size]
    at = np.unravel_index(np.arange(len(kept)), marks.shape)
    marks[at], sample.data[at] = examples.marks[kept], examples.data[kept]
    return replace(sample, mask=None if sample.mask is None else sample.mask | (marks != 0)), marks


def _thinned(marks: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Give the places of evenly spread marks: of each value, at most ``most``."""
    kept = [np.flatnonzero(marks == value) for value in np.unique(marks[marks != 0])]
    return np.concatenate([np.empty(0, np.int64), *(k[:: -(-len(k) // most)] for k in kept)])
