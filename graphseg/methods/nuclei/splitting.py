"""Part a foreground into round objects, by inference in a network over its pieces."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_number
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.overlap import overlaps
from ...core.state import learned
from ...imaging.binary import as_foreground
from ...objects.fragments import Fragments
from ...objects.labelling import Labelling, with_instances
from .evidence import (
    JOIN_WEIGHTS,
    KEEP_WEIGHTS,
    Lesson,
    Usual,
    learn_weights,
    log_odds,
    object_evidence,
)
from .merging import group_pieces, join_lessons, usual_shape
from .oversegmentation import Pieces, cut_into_pieces, shape_cues


@dataclass
class Split:
    """Give each object of the foreground, which is every label but the first, its own number.

    The foreground is cut at every neck and every valley of brightness, and the pieces are joined
    again wherever they make a rounder whole. Specks are dropped. Each object takes the class of
    most of its pixels. With a `Nuclei` potential it follows that one's cues, and otherwise shape.

    Parameters
    ----------
    radius : float, optional
        A typical object's radius in pixels of the finest axis, where no `Nuclei` tells it.
    eagerness : float
        Above 0 it splits more, and below 0 less. It is in log odds: 1 is a small step.
    strictness : float
        Above 0 it drops more small, faint or ragged objects, and below 0 fewer.
    """

    radius: float | None = None
    eagerness: float = 0.0
    strictness: float = 0.0
    join_weights_: dict[str, float] | None = learned()
    keep_weights_: dict[str, float] | None = learned()
    usual_: Usual | None = learned()

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        check_number(self.eagerness, "eagerness")
        check_number(self.strictness, "strictness")

    def apply(self, labelling: Labelling) -> Labelling:
        return with_instances(
            labelling, self._instances(self._pieces(labelling), labelling.scribbles)
        )

    def prepare(self, labelling: Labelling) -> Self:
        """Fix the radius and the usual shape, so that all tiles of an image are split alike."""
        ready = copy(self)
        ready.radius = 1 / min(self._cues(labelling)[0])
        pieces = ready._pieces(labelling)
        ready.usual_ = usual_shape(pieces.fragments) if pieces else Usual()
        return ready

    def reach(self, image: Image) -> int:
        """Give the margin that a tile needs, in pixels."""
        return math.ceil(3 * (self.radius or 10))

    def fit_objects(
        self, labellings: Iterable[Labelling], truths: Sequence[NDArray[np.int32]]
    ) -> Self:
        """Learn what to join and what to keep, from true objects: 0 is none, and −1 unknown."""
        cases = []
        for labelling, truth in zip(labellings, truths, strict=True):
            if pieces := self._pieces(labelling):
                used = (pieces.numbers > 0) | (truth > 0)
                cases.append((pieces.fragments, pieces.numbers[used], truth[used]))
        joins = [
            lesson
            for fragments, numbers, truth in cases
            for lesson in join_lessons(fragments, _owners(numbers, truth))
        ]
        self.join_weights_ = learn_weights(joins, JOIN_WEIGHTS)
        keeps = [_keep_lesson(*case, self.join_weights_) for case in cases]
        self.keep_weights_ = learn_weights(keeps, KEEP_WEIGHTS)
        return self

    def check_fitted_state(self) -> None:
        """Refuse weights for other evidence than this step weighs, as a damaged file's may be."""
        pairs = (self.join_weights_, JOIN_WEIGHTS), (self.keep_weights_, KEEP_WEIGHTS)
        if any(ours is not None and ours.keys() != usual.keys() for ours, usual in pairs):
            raise InputError("The weights of its Split are not those that a Split has.")

    def _cues(
        self, labelling: Labelling
    ) -> tuple[Sequence[float], NDArray[np.float32], NDArray[np.float32]]:
        """Give the steps in radii, the body and the height, as `Cues` describes them."""
        for potential in labelling.potentials.values():
            if hasattr(potential, "cues"):
                cues = potential.cues(labelling.image)
                return cues.steps, cues.body, cues.height
        return shape_cues(labelling.labels > 0, labelling.image.steps, self.radius)

    def _pieces(self, labelling: Labelling) -> Pieces | None:
        return cut_into_pieces(labelling.labels > 0, labelling.image.mask, *self._cues(labelling))

    def _instances(
        self, pieces: Pieces | None, scribbles: NDArray[np.int32] | None = None
    ) -> NDArray[np.int32] | None:
        if pieces is None:
            return None
        weights = dict(self.join_weights_ or JOIN_WEIGHTS)
        weights["bias"] -= self.eagerness
        groups = group_pieces(
            pieces.fragments, weights, self.usual_ or usual_shape(pieces.fragments)
        )
        evidence = object_evidence(pieces.fragments.joined(groups))
        kept = log_odds(evidence, self.keep_weights_ or KEEP_WEIGHTS) > self.strictness
        if scribbles is not None:
            kept[groups[pieces.numbers[scribbles > 0] - 1]] = True
        # Pieces are numbered from 1, and the last entry answers the −1 outside the mask.
        return np.pad((np.cumsum(kept) * kept)[groups], 1).astype(np.int32)[pieces.numbers]


def split_touching(
    foreground: ImageLike, *, spacing: Sequence[float] | None = None, radius: float | None = None
) -> NDArray[np.int32]:
    """Number the round objects of a binary image from 1, parting those that touch.

    It is `Split` as a function, and ``radius`` means the same.

    Examples
    --------
    >>> y, x = np.ogrid[-15:15, -25:25]
    >>> int(split_touching(np.hypot(y, abs(x) - 9) < 11).max())
    2
    """
    inside, steps = as_foreground(foreground, spacing)
    numbers = Split(radius)._instances(
        cut_into_pieces(inside, None, *shape_cues(inside, steps, radius))
    )
    return np.zeros(inside.shape, np.int32) if numbers is None else numbers


def _owners(numbers: NDArray[np.integer], truth: NDArray[np.int32]) -> NDArray[np.int64]:
    """Give the true object in which most of each piece lies."""
    return overlaps(numbers[numbers > 0], truth[numbers > 0]).largest().second


def _keep_lesson(
    fragments: Fragments,
    numbers: NDArray[np.int32],
    truth: NDArray[np.int32],
    join_weights: dict[str, float],
) -> Lesson:
    """Teach to keep an object if it is most of a true one, or mostly in true ones."""
    groups = group_pieces(fragments, join_weights, usual_shape(fragments))
    objects = np.pad(groups + 1, 1)[numbers]
    found, true, shared = overlaps(objects, truth)
    real = (found > 0) & (true > 0)
    union = np.bincount(objects)[found] + np.bincount(truth + 1)[true + 1] - shared
    good = np.isin(np.arange(1, groups.max() + 2), found[real & (shared > 0.35 * union)])
    # A lost object costs more than a stray one, which a user can still see and leave out.
    stakes = np.where(_owners(objects, truth) < 0, 0.0, np.where(good, 1.5, 1.0))
    return Lesson(object_evidence(fragments.joined(groups)), good, stakes)
