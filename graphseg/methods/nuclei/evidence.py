"""What speaks for joining two pieces, and for keeping an object, and how much each sign counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...objects.fragments import Columns, Fragments, Tally, axes_of, ball_volume

# Log odds for each unit of evidence. They are a logistic regression's, on fluorescent, stained and
# synthetic nuclei together.
JOIN_WEIGHTS = {
    "bias": 0.5,
    "neck": -2.7,
    "contact": -1.4,
    "size": -3.5,
    "misfit": -15.5,
    "misfit_apart": 16.4,
    "stretch_apart": 0.5,
    "unlike": -1.3,
    "usual_misfit": 12.5,
    "usual_stretch": 4.2,
}
KEEP_WEIGHTS = {
    "bias": 10.2,
    "size": 1.9,
    "misfit": -11.4,
    "stretch": -0.3,
    "height": 2.9,
    "body": -3.6,
    "border": 5.3,
    "seam": -3.5,
}

# Training moves those weights as if this many of its lessons had borne them out. It takes many,
# since the lessons of one image are much alike, and say little of the next.
_PRIOR_LESSONS = 300.0


class Shapes(NamedTuple):
    """Measures of pieces, all 0 for a ball of the typical radius.

    Attributes
    ----------
    size : ndarray
        The logarithm of the squared radius of a ball as large.
    misfit : ndarray
        How poorly it fills the ellipsoid with the same moments, which only an ellipsoid fills.
    stretch : ndarray
        The logarithm of that ellipsoid's longest axis over its shortest.
    """

    size: NDArray[np.float64]
    misfit: NDArray[np.float64]
    stretch: NDArray[np.float64]

    @classmethod
    def of(cls, pieces: Tally, ndim: int) -> Self:
        axes, volume = axes_of(pieces, ndim), pieces.sums["size"] / ball_volume(ndim)
        misfit = np.sqrt(np.maximum(np.log(axes.prod(axis=1) / volume), 0) * 2 / ndim)
        return cls(np.log(volume) * 2 / ndim, misfit, np.log(axes[:, -1] / axes[:, 0]))


@dataclass(frozen=True)
class Usual:
    """The median shape of an image's objects. Where most are long, a long one needs no cut."""

    misfit: float = 0.13
    stretch: float = 0.3

    @classmethod
    def among(cls, objects: Tally, ndim: int) -> Self:
        """Take the medians by volume, as if a few more objects were like the defaults."""
        shapes, prior = Shapes.of(objects, ndim), cls()
        volumes = np.append(np.minimum(np.exp(shapes.size * ndim / 2), 4), 6)
        columns = np.append(shapes.misfit, prior.misfit), np.append(shapes.stretch, prior.stretch)
        return cls(
            *(float(np.quantile(c, 0.5, weights=volumes, method="inverted_cdf")) for c in columns)
        )


def seam_evidence(fragments: Fragments, usual: Usual) -> Columns:
    """Describe each pair of touching pieces, apart and joined."""
    one, other = (fragments.pieces[end] for end in fragments.ends.T)
    seams, ndim, joined = fragments.seams, fragments.ndim, one + other
    first, second, both = (Shapes.of(pieces, ndim) for pieces in (one, other, joined))
    share, ones = one.sums["size"] / joined.sums["size"], np.ones(len(seams))
    shallower = np.minimum(one.maxima["depth"], other.maxima["depth"])
    smaller = np.minimum(first.size, second.size)
    return {
        "bias": ones,
        "neck": np.sqrt(np.maximum(1 - seams.maxima["depth"] / shallower, 0)),
        "contact": np.log(seams.sums["size"]) / max(ndim - 1, 1) - smaller / 2 - 0.75,
        "size": both.size,
        "misfit": both.misfit,
        "misfit_apart": np.sqrt(share * first.misfit**2 + (1 - share) * second.misfit**2),
        "stretch_apart": share * first.stretch + (1 - share) * second.stretch,
        "unlike": np.abs(_log_height(one) - _log_height(other)),
        "usual_misfit": usual.misfit * ones,
        "usual_stretch": usual.stretch * ones,
    }


def object_evidence(fragments: Fragments) -> Columns:
    """Describe each piece as an object. The caps keep a large, bright one, whatever its shape."""
    pieces = fragments.pieces
    shapes = Shapes.of(pieces, fragments.ndim)
    seam = np.bincount(fragments.ends.ravel(), fragments.seams.sums["size"].repeat(2), len(pieces))
    surface = seam + pieces.sums["rim"] + pieces.sums["border"]
    return {
        "bias": np.ones(len(pieces)),
        "size": np.minimum(shapes.size * fragments.ndim / 2, 0.5),
        "misfit": np.minimum(shapes.misfit, 0.45),
        "stretch": np.minimum(shapes.stretch, 1.5),
        "height": np.minimum(_log_height(pieces), 0),
        "body": np.minimum(pieces.mean("body"), 1),
        "border": pieces.sums["border"] / surface,
        "seam": seam / surface,
    }


def _log_height(pieces: Tally) -> NDArray[np.float64]:
    return np.log(np.maximum(pieces.mean("height"), 0.05))


def log_odds(evidence: Columns, weights: Mapping[str, float]) -> NDArray[np.float64]:
    return np.sum([weight * evidence[name] for name, weight in weights.items()], axis=0)


class Lesson(NamedTuple):
    """Rows of evidence, the right answer to each, and how much it matters."""

    evidence: Columns
    answers: NDArray[np.bool_]
    stakes: NDArray[np.float64]


def learn_weights(lessons: Sequence[Lesson], prior: Mapping[str, float]) -> dict[str, float]:
    """Fit a logistic regression that stays near the ``prior`` weights where lessons are few."""
    from scipy.optimize import minimize
    from scipy.special import expit

    if not sum(len(lesson.answers) for lesson in lessons):
        return dict(prior)
    rows = np.vstack([np.column_stack([one.evidence[name] for name in prior]) for one in lessons])
    signs = np.concatenate([2.0 * lesson.answers - 1 for lesson in lessons])
    stakes = np.concatenate([lesson.stakes for lesson in lessons])
    start = np.array(list(prior.values()))
    # Moving a weight costs by how much that changes the odds, whatever its evidence's unit.
    # The floor holds those whose evidence hardly varies, such as the bias.
    stiffness = _PRIOR_LESSONS * np.maximum(rows.var(axis=0), 0.3)

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        margins, moved = signs * (rows @ weights), weights - start
        value = stakes @ np.logaddexp(0, -margins) + stiffness @ moved**2 / 2
        return value, stiffness * moved - (stakes * signs * expit(-margins)) @ rows

    return dict(zip(prior, minimize(loss, start, jac=True).x.tolist(), strict=True))
