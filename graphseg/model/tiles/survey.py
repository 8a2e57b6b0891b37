"""One pass over the volume, for its white, its fingerprint and a sample to fit the model to."""

import hashlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import as_integer_array
from ...core.errors import InputError
from ...core.image import Image
from ...potentials.adapter import as_potential
from ..model import Model
from .fitting import object_steps
from .layout import Box, Layout, corner
from .source import Source
from .workers import Workers

SAMPLE_PIXELS = 2**22
_BLOCKS_AN_AXIS = 8
# The side of a block in which whole objects are seen.
_OBJECT_BLOCK = 80
_GAP = -1
_LEAST_PIXELS_A_MARK = 256


class Survey(NamedTuple):
    """The sample, whose ``full_scale`` is the whole volume's; its scribbles; a digest of it all."""

    sample: Image
    marks: NDArray[np.int64] | None
    fingerprint: str


class _Findings(NamedTuple):
    white: float
    digest: bytes
    data: NDArray[Any]
    inside: NDArray[np.bool_]
    examples: "_Examples | None"


class _Examples(NamedTuple):
    """Marked pixels: where they are, their marks and their values."""

    places: NDArray[np.int64]
    marks: NDArray[np.int64]
    data: NDArray[Any]


def survey(source: Source, layout: Layout, model: Model, workers: Workers) -> Survey:
    """Read every tile once. The sample does not depend on the tiles' size."""
    places = sample_places(layout.shape, *_needs(model, layout.shape))
    found = workers.map(_survey_tile, (source, layout, places), layout.tiles, "Reading")
    first = source.read((slice(0, 1),) * len(places))
    inside = np.zeros(tuple(map(len, places)), bool)
    data = np.zeros(inside.shape + first.data.shape[len(places) :], first.data.dtype)
    for tile, findings in enumerate(found):
        index = _taken(places, layout.box(tile))
        data[index], inside[index] = findings.data, findings.inside
    marks = _plant([f.examples for f in found], layout, data, inside) if source.marks else None
    if not inside.any():
        raise InputError(
            "The mask holds none of the pixels that are sampled to fit the model. Crop the "
            "image to the mask."
        )
    white = first.full_scale or max(findings.white for findings in found) or 1.0
    sample = replace(first, data=data, mask=None if inside.all() else inside, full_scale=white)
    return Survey(sample, marks, hashlib.sha256(b"".join(f.digest for f in found)).hexdigest())


def _needs(model: Model, shape: tuple[int, ...]) -> tuple[int, int]:
    """Give the pixels that a model's sample may have, and the least side of its blocks."""
    if object_steps(model):
        return 4 * SAMPLE_PIXELS, _OBJECT_BLOCK
    # What is the same everywhere, unlike a field of uneven light, is known well from fewer pixels.
    varies = any(
        not as_potential(p).stationary for p in (*model.nodes.values(), *model.edges.values())
    )
    return SAMPLE_PIXELS // (1 if varies or math.prod(shape) <= SAMPLE_PIXELS else 4), 1


def sample_places(shape: tuple[int, ...], budget: int, side: int) -> list[NDArray[np.int64]]:
    """Give, for each axis, the positions that the sample keeps, with −1 for a gap.

    Short axes are kept whole, and long ones in evenly spaced runs. The sample so spans the
    volume, as uneven light needs, while its neighbours are true ones, as noise and contrast need.
    """
    places, left = {}, float(budget)
    for done, axis in enumerate(np.argsort(shape).tolist()):
        share = math.floor(left ** (1 / (len(shape) - done)) + 1e-6)
        length, count = shape[axis], min(max(share // side, 1), _BLOCKS_AN_AXIS)
        places[axis] = np.arange(length) if length <= share else _runs(length, share, count)
        left /= len(places[axis])
    return [places[axis] for axis in range(len(shape))]


def _runs(length: int, share: int, count: int) -> NDArray[np.int64]:
    run = max(share // count - 1, 1)
    starts = np.round((np.arange(count) + 0.5) * length / count - run / 2)
    runs = starts.astype(np.int64)[:, None] + np.arange(run + 1)
    runs[:, -1] = _GAP
    return runs.ravel()[:-1]


def _taken(places: list[NDArray[np.int64]], box: Box) -> Box:
    """Give the part of the sample that lies in a box, with the gaps within it."""
    found = [
        np.flatnonzero((p >= s.start) & (p < s.stop)) for p, s in zip(places, box, strict=True)
    ]
    return tuple(slice(kept[0], kept[-1] + 1) if kept.size else slice(0) for kept in found)


def _sampled(image: Image, places: list[NDArray[np.int64]], box: Box) -> tuple[Any, Any]:
    """Give the values and the mask of a box's part of the sample. Gaps are 0, and outside it."""
    data = image.data
    inside = np.broadcast_to(True, image.shape) if image.mask is None else image.mask
    for axis, part in enumerate(_taken(places, box)):
        kept = places[axis][part]
        data, inside = (a.take(kept - box[axis].start, axis, mode="clip") for a in (data, inside))
        for array in data, inside:
            array.swapaxes(0, axis)[kept == _GAP] = 0
    return data, inside


def _survey_tile(shared: tuple[Source, Layout, list[NDArray[np.int64]]], tile: int) -> _Findings:
    source, layout, places = shared
    box = layout.box(tile)
    image = source.read(box)
    values = np.ascontiguousarray(image.inside(image.data))
    digest = hashlib.sha256(values.data)
    digest.update(b"" if image.mask is None else image.mask.data)
    white = image.white if values.any() else 0.0
    examples = None
    if source.marks:
        marks = as_integer_array(source.marks(box), "The scribbles").astype(np.int64)
        marks *= True if image.mask is None else image.mask
        digest.update(np.ascontiguousarray(marks).data)
        whole = tuple(map(len, places)) == layout.shape
        marked = _thinned(marks.ravel(), SAMPLE_PIXELS // (1 if whole else len(layout.tiles)) or 1)
        at = np.unravel_index(marked, marks.shape)
        examples = _Examples(np.transpose(at) + corner(box), marks[at], image.data[at])
    return _Findings(white, digest.digest(), *_sampled(image, places, box), examples)


def _plant(
    found: list[Any], layout: Layout, data: NDArray[Any], inside: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Give the sample's scribbles. Blocks would miss most marks, so those take its first pixels."""
    examples = _Examples(*map(np.concatenate, zip(*found, strict=True)))
    marks = np.zeros(inside.shape, np.int64)
    if inside.shape == layout.shape:
        marks[tuple(examples.places.T)] = examples.marks
        return marks
    kept = _thinned(examples.marks, inside.size // _LEAST_PIXELS_A_MARK)[: inside.size]
    at = np.unravel_index(np.arange(len(kept)), inside.shape)
    marks[at], data[at], inside[at] = examples.marks[kept], examples.data[kept], True
    return marks


def _thinned(marks: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Give the places of evenly spread marks: of each value, at most ``most``."""
    kept = [np.flatnonzero(marks == value) for value in np.unique(marks[marks != 0])]
    return np.concatenate([np.empty(0, np.int64), *(k[:: -(-len(k) // most)] for k in kept)])
