"""Split a foreground into round objects: over-segment it, and choose merges by a graph cut.

A watershed of the distance transform gives graph. Greedy agglomeration on their region
adjacency graph proposes a merge tree, and one graph cut picks its best consistent set of merges.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ....core.checks import check_number
from ....core.errors import InputError
from ....core.image import Image
from ....core.state import learned
from ....imaging.distance import distance_transform
from ....imaging.filters import gaussian
from ....imaging.watershed import typical_radius, watershed
from ....inference.dispatch import infer
from ....network.network import MarkovNetwork
from ....objects.labelling import Labelling, with_instances
from ....objects.measuring import ball_volume
from ....objects.step import BaseStep
from .region_graph import Columns, RegionGraph, Statistics, axes_of
from .scale_space import is_stack


class Cues(NamedTuple):
    """What is known of each pixel, for the costs and for splitting.

    Attributes
    ----------
    steps : tuple of float
        The length of a pixel along each axis, in radii of a typical nucleus.
    costs : (*shape, K) ndarray
        The cost of the background, and of each type of nucleus.
    body : ndarray
        About 1 well inside a nucleus, and under 0.5 at its edge and between two of them.
    height : ndarray
        The brightness, from 0 on the background to 1 in a typical nucleus.
    """

    steps: tuple[float, ...]
    costs: NDArray[np.float32]
    body: NDArray[np.float32]
    height: NDArray[np.float32]


@runtime_checkable
class HasCues(Protocol):
    """A potential that can guide `Split`."""

    def cues(self, image: Image) -> Cues: ...


@dataclass
class Split(BaseStep):
    """Merge the watershed's fragments where they make a rounder whole. See `gs.objects.Split`."""

    radius: float | None = None
    eagerness: float = 0.0
    strictness: float = 0.0
    join_weights_: dict[str, float] | None = learned()
    keep_weights_: dict[str, float] | None = learned()
    usual_: TypicalShape | None = learned()

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        check_number(self.eagerness, "eagerness")
        check_number(self.strictness, "strictness")

    def apply(self, labelling: Labelling) -> Labelling:
        return with_instances(
            labelling, self._instances(self._oversegment(labelling), labelling.scribbles)
        )

    def prepare(self, labelling: Labelling) -> Self:
        """Fix the radius and the usual shape, so that all tiles of an image are split alike."""
        ready = copy(self)
        ready.radius = 1 / min(self._cues(labelling)[0])
        fragments = ready._oversegment(labelling)
        ready.usual_ = typical_shape(fragments.graph) if fragments else TypicalShape()
        return ready

    def reach(self, image: Image) -> int:
        """Give the margin that a tile needs, in pixels."""
        return math.ceil(3 * (self.radius or 10))

    def check_fitted_state(self) -> None:
        """Refuse weights for other features than this step weighs, as a damaged file's may be."""
        pairs = (self.join_weights_, MERGE_WEIGHTS), (self.keep_weights_, KEEP_WEIGHTS)
        if any(ours is not None and ours.keys() != usual.keys() for ours, usual in pairs):
            raise InputError("The weights of its Split are not those that a Split has.")

    def _cues(
        self, labelling: Labelling
    ) -> tuple[Sequence[float], NDArray[np.float32], NDArray[np.float32]]:
        """Give the steps in radii, the body and the height, as `Cues` describes them."""
        for potential in labelling.potentials.values():
            if isinstance(potential, HasCues):
                cues = potential.cues(labelling.image)
                return cues.steps, cues.body, cues.height
        return shape_cues(labelling.labels > 0, labelling.image.steps, self.radius)

    def _oversegment(self, labelling: Labelling) -> Oversegmentation | None:
        return oversegment(labelling.labels > 0, labelling.image.mask, *self._cues(labelling))

    def _instances(
        self, fragments: Oversegmentation | None, scribbles: NDArray[np.int32] | None = None
    ) -> NDArray[np.int32] | None:
        if fragments is None:
            return None
        weights = dict(self.join_weights_ or MERGE_WEIGHTS)
        weights["bias"] -= self.eagerness
        groups = merge_fragments(
            fragments.graph, weights, self.usual_ or typical_shape(fragments.graph)
        )
        features = object_features(fragments.graph.merged(groups))
        kept = log_odds(features, self.keep_weights_ or KEEP_WEIGHTS) > self.strictness
        if scribbles is not None:
            kept[groups[fragments.numbers[scribbles > 0] - 1]] = True
        # Fragments are numbered from 1, and the last entry targets the −1 outside the mask.
        return np.pad((np.cumsum(kept) * kept)[groups], 1).astype(np.int32)[fragments.numbers]


# In radii.
_DEEPEST = 4.0


class Oversegmentation(NamedTuple):
    """The fragments as an image, numbered from 1 with −1 outside the mask, and as a graph."""

    numbers: NDArray[np.int32]
    graph: RegionGraph


def shape_cues(
    inside: NDArray[np.bool_], steps: Sequence[float], radius: float | None
) -> tuple[Sequence[float], NDArray[np.float32], NDArray[np.float32]]:
    """Give the cues of objects that are evenly bright."""
    radius = radius or max(typical_radius(inside, steps, most=200.0), 1.0)
    in_radii = tuple(step / radius for step in steps)
    return in_radii, gaussian(inside, 0.25, in_radii), inside.astype(np.float32)


def oversegment(
    inside: NDArray[np.bool_],
    mask: NDArray[np.bool_] | None,
    steps: Sequence[float],
    body: NDArray[np.float32],
    height: NDArray[np.float32],
) -> Oversegmentation | None:
    """Take the watershed of the distance transform plus ``body``; ``None`` if empty."""
    if not inside.any():
        return None
    if inside.ndim == 3 and not is_stack(body) and len(inside) * steps[0] < 2:
        return _oversegment_projection(inside, mask, steps, body, height)
    inside = _without_holes(inside, mask, steps)
    cores = _without_holes(inside & (body > 0.5), mask, steps)
    # Necks show best between the cores, and the rest needs some depth to be led to one of them.
    depth = 0.3 * distance_transform(inside, steps, _DEEPEST)
    depth += 0.7 * distance_transform(cores, steps, _DEEPEST)
    depth = gaussian(depth, 0.1, steps)
    numbers, _ = watershed(depth + body, inside, steps)
    if mask is not None:
        numbers[~mask] = -1
    return Oversegmentation(
        numbers, RegionGraph.of(numbers, depth, {"body": body, "height": height}, steps)
    )


def _oversegment_projection(
    inside: NDArray[np.bool_],
    mask: NDArray[np.bool_] | None,
    steps: Sequence[float],
    body: NDArray[np.float32],
    height: NDArray[np.float32],
) -> Oversegmentation | None:
    """Cut a stack that is thinner than its objects, and so has shapes only within its slices."""
    shadow = np.any(inside, axis=0)
    flat = oversegment(shadow, None, steps[1:], body.max(axis=0), height.max(axis=0))
    if flat is None:
        return None
    numbers = flat.numbers * (inside | ~shadow)
    return flat._replace(numbers=numbers if mask is None else np.where(mask, numbers, -1))


def _without_holes(
    inside: NDArray[np.bool_], mask: NDArray[np.bool_] | None, steps: Sequence[float]
) -> NDArray[np.bool_]:
    """Fill holes of up to a quarter of an object, such as nucleoli leave."""
    from scipy.ndimage import label

    gaps = label(~inside)[0]
    small = np.bincount(gaps.ravel()) * math.prod(steps) < ball_volume(inside.ndim) / 4
    for axis in np.flatnonzero(np.array(inside.shape) > 1):
        small[gaps.take([0, -1], axis)] = False
    filled = inside | small[gaps]
    return filled if mask is None else filled & mask


# Log odds for each unit of features. They are a logistic regression's, on fluorescent, stained and
# synthetic nuclei together.
MERGE_WEIGHTS = {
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


class Shapes(NamedTuple):
    """Measures of fragments, all 0 for a ball of the typical radius.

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
    def of(cls, fragments: Statistics, ndim: int) -> Self:
        axes, volume = axes_of(fragments, ndim), fragments.sums["size"] / ball_volume(ndim)
        misfit = np.sqrt(np.maximum(np.log(axes.prod(axis=1) / volume), 0) * 2 / ndim)
        return cls(np.log(volume) * 2 / ndim, misfit, np.log(axes[:, -1] / axes[:, 0]))


@dataclass(frozen=True)
class TypicalShape:
    """The median shape of an image's objects. Where most are long, a long one needs no cut."""

    misfit: float = 0.13
    stretch: float = 0.3

    @classmethod
    def among(cls, objects: Statistics, ndim: int) -> Self:
        """Take the medians by volume, as if a few more objects were like the defaults."""
        shapes, prior = Shapes.of(objects, ndim), cls()
        volumes = np.append(np.minimum(np.exp(shapes.size * ndim / 2), 4), 6)
        columns = np.append(shapes.misfit, prior.misfit), np.append(shapes.stretch, prior.stretch)
        return cls(
            *(float(np.quantile(c, 0.5, weights=volumes, method="inverted_cdf")) for c in columns)
        )


def merge_features(graph: RegionGraph, usual: TypicalShape) -> Columns:
    """Describe each pair of touching fragments, apart and merged."""
    one, other = (graph.fragments[end] for end in graph.edges.T)
    boundaries, ndim, merged = graph.boundaries, graph.ndim, one + other
    first, second, both = (Shapes.of(fragments, ndim) for fragments in (one, other, merged))
    share, ones = one.sums["size"] / merged.sums["size"], np.ones(len(boundaries))
    shallower = np.minimum(one.maxima["depth"], other.maxima["depth"])
    smaller = np.minimum(first.size, second.size)
    return {
        "bias": ones,
        "neck": np.sqrt(np.maximum(1 - boundaries.maxima["depth"] / shallower, 0)),
        "contact": np.log(boundaries.sums["size"]) / max(ndim - 1, 1) - smaller / 2 - 0.75,
        "size": both.size,
        "misfit": both.misfit,
        "misfit_apart": np.sqrt(share * first.misfit**2 + (1 - share) * second.misfit**2),
        "stretch_apart": share * first.stretch + (1 - share) * second.stretch,
        "unlike": np.abs(_log_height(one) - _log_height(other)),
        "usual_misfit": usual.misfit * ones,
        "usual_stretch": usual.stretch * ones,
    }


def object_features(graph: RegionGraph) -> Columns:
    """Describe each fragment as an object. The caps keep a large, bright one of any shape."""
    fragments = graph.fragments
    shapes = Shapes.of(fragments, graph.ndim)
    boundary = np.bincount(
        graph.edges.ravel(), graph.boundaries.sums["size"].repeat(2), len(fragments)
    )
    surface = boundary + fragments.sums["rim"] + fragments.sums["border"]
    return {
        "bias": np.ones(len(fragments)),
        "size": np.minimum(shapes.size * graph.ndim / 2, 0.5),
        "misfit": np.minimum(shapes.misfit, 0.45),
        "stretch": np.minimum(shapes.stretch, 1.5),
        "height": np.minimum(_log_height(fragments), 0),
        "body": np.minimum(fragments.mean("body"), 1),
        "border": fragments.sums["border"] / surface,
        "seam": boundary / surface,
    }


def _log_height(fragments: Statistics) -> NDArray[np.float64]:
    return np.log(np.maximum(fragments.mean("height"), 0.05))


def log_odds(features: Columns, weights: Mapping[str, float]) -> NDArray[np.float64]:
    return np.sum([weight * features[name] for name, weight in weights.items()], axis=0)


# A merge with lower log odds than this is not even proposed.
_HOPELESS = -2.0


def typical_shape(graph: RegionGraph) -> TypicalShape:
    """Merge the fragments once under the default prior, to estimate the objects' shape."""
    objects = graph.merged(merge_fragments(graph, MERGE_WEIGHTS, TypicalShape()))
    return TypicalShape.among(objects.fragments, graph.ndim)


def merge_fragments(
    graph: RegionGraph, weights: Mapping[str, float], usual: TypicalShape
) -> NDArray[np.intp]:
    """Number the objects from 0, and give each fragment's."""
    n_fragments = len(graph.fragments)
    children, odds = _merge_tree(graph, weights, usual)
    made = np.flatnonzero(best_merges(children - n_fragments, odds))
    top = np.arange(n_fragments + len(odds))
    top[children[made]] = n_fragments + made[:, None]
    while (top[top] != top).any():
        top = top[top]
    return np.unique(top[:n_fragments], return_inverse=True)[1]


def best_merges(needs: NDArray[np.int64], odds: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Choose from a merge tree. Each merge needs its two children; a negative one is a fragment.

    A merge is a node of a Markov network, made or not, and costs minus its log odds. So a doubtful
    one is made if it leads on to a whole, round object. One graph cut finds the best set exactly.
    """
    edges = np.column_stack([np.nonzero(needs >= 0)[0], needs[needs >= 0]])
    if not len(edges):
        return odds > 0
    costs = np.column_stack([np.zeros(len(odds)), -odds])
    network = MarkovNetwork.from_arrays(costs, pairwise=[[0, 0], [np.inf, 0]], edges=edges)
    return infer(network, "graphcut").labels == 1


def _merge_tree(
    graph: RegionGraph, weights: Mapping[str, float], usual: TypicalShape
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Merge the surest pairs, round by round, and give each merge's two parts and its log odds.

    The parts are numbered with the fragments first, and then the merges.
    """
    parts = np.arange(len(graph.fragments))
    children, odds = [np.empty((0, 2), np.int64)], [np.empty(0)]
    n_parts = len(parts)
    while len(graph.edges):
        score = log_odds(merge_features(graph, usual), weights)
        chosen = _mutual_best(graph, score, score > _HOPELESS)
        if not chosen.size:
            break
        pairs = graph.edges[chosen]
        children.append(parts[pairs])
        odds.append(score[chosen])
        parts[pairs[:, 0]] = n_parts + np.arange(len(pairs))
        n_parts += len(pairs)
        graph, kept = _merge(graph, pairs)
        parts = parts[kept]
    return np.concatenate(children), np.concatenate(odds)


def _mutual_best(
    graph: RegionGraph, score: NDArray[np.float64], allowed: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Give the allowed edges that are the best of both their fragments, so can merge at once."""
    order = np.flatnonzero(allowed)[np.argsort(-score[allowed], kind="stable")]
    places = np.arange(len(order))
    best = np.full(len(graph.fragments), len(order))
    np.minimum.at(best, graph.edges[order].ravel(), places.repeat(2))
    return order[(best[graph.edges[order]] == places[:, None]).all(axis=1)]


def _merge(graph: RegionGraph, pairs: NDArray[np.int64]) -> tuple[RegionGraph, NDArray[np.intp]]:
    """Contract the edges ``pairs``. Give the new graph, and the old rows that remain."""
    groups = np.arange(len(graph.fragments))
    groups[pairs[:, 1]] = pairs[:, 0]
    kept, groups = np.unique(groups, return_inverse=True)
    return graph.merged(groups), kept
