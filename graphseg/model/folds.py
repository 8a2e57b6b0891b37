"""Part a training set, so that weights are learned on pixels that the potentials have not seen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image
from .training_set import TrainingSet

_MAX_FOLDS = 3
_SMALLEST_BLOCK = 2
# Blocks are small enough once each class has this share of its pixels in either fold.
_FAIR_SHARE = 0.15


class Fold(NamedTuple):
    """What the potentials are fitted on, and what the weights are then learned on.

    ``present`` marks the classes that ``seen`` has. ``held_out`` holds no other, since potentials
    that were fitted on everything will never meet a class that they do not know.
    """

    seen: TrainingSet
    held_out: TrainingSet
    present: NDArray[np.bool_]


def make_folds(data: TrainingSet) -> list[Fold]:
    """Hold out whole images; or blocks, if there is one image or the images share few classes."""
    count = min(len(data.images), _MAX_FOLDS)
    folds = list(_folds(data, [index % count for index in range(len(data.images))], count))
    if 2 * sum(fold.held_out.counts.sum() for fold in folds) >= data.counts.sum():
        return folds
    return list(_folds(data, _checkerboards(data), 2))


def _folds(data: TrainingSet, owners: list[Any], count: int) -> Iterator[Fold]:
    """``owners`` gives the fold of each image, or of each of its pixels."""
    for fold in range(count):
        seen = data.only([owner != fold for owner in owners])
        if not seen.images or (present := np.any(seen.counts, axis=0)).sum() < 2:
            continue
        shown = [(owner == fold) & present[a] for owner, a in zip(owners, data.labels, strict=True)]
        if (held_out := data.only(shown)).images:
            yield Fold(seen.renumbered(present), held_out, present)


def _checkerboards(data: TrainingSet) -> list[NDArray[np.uint8]]:
    """Choose the largest blocks that give both folds a fair share of every class."""
    totals = data.counts.sum(axis=0)
    # An uneven count keeps the blocks' edges off an image's middle, where borders often lie.
    side = max(max(np.multiply(image.shape, image.steps)) for image in data.images) / 3.7
    best: list[NDArray[np.uint8]] = []
    fairest = -1.0
    while not best or side >= _SMALLEST_BLOCK:
        boards = [_checkerboard(image, side) for image in data.images]
        share = data.only([board == 0 for board in boards]).counts.sum(axis=0) / totals
        fairness = np.minimum(np.minimum(share, 1 - share), _FAIR_SHARE)
        # Finer blocks leak more, so they must be clearly fairer to be chosen.
        if (score := fairness.mean() / _FAIR_SHARE) > fairest + 0.1:
            best, fairest = boards, score
        if fairest > 0.9:
            break
        side /= 2
    return best


def _checkerboard(image: Image, side: float) -> NDArray[np.uint8]:
    board = np.zeros(image.shape, np.uint8)
    for places, step in zip(np.indices(image.shape, sparse=True), image.steps, strict=True):
        board ^= (places * step // side % 2).astype(np.uint8)
    return board
