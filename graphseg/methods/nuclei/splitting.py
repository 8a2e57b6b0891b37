"""Split a foreground into objects: over-segment it, and solve a multicut on the fragments.

The fragments are the watershed basins of the predicted distance transform, lowered at boundaries.
Two of them have an edge whose cost is the sum of the log odds of all affinities between them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_integer_array, check_number, check_shape
from ...core.errors import InputError
from ...core.image import Image, ImageLike
from ...core.jit import kernel, lean_inline
from ...core.state import with_state
from ...imaging.binary import as_foreground
from ...imaging.distance import distance_transform
from ...imaging.watershed import typical_radius, watershed
from ...inference.base import Engine
from ...inference.dispatch import as_engine, infer
from ...network.network import MarkovNetwork
from ...objects.labelling import Labelling, with_instances
from ...objects.step import BaseStep
from ...potentials.base import Hints
from .affinities import WorkingGrid, pairs_at
from .objectness import objectness
from .potential import Nuclei, Prediction
from .unet import sigmoid

Labels = NDArray[np.int32]


@runtime_checkable
class PredictsAffinities(Protocol):
    """A potential that can guide `Split`."""

    def prediction(self, image: Image) -> Prediction: ...


class Oversegmentation(NamedTuple):
    """Fragments on the working grid, from 1; the peak of each; and their partition network.

    Node 0 of the network is the background, and has no edges.
    """

    fragments: Labels
    peaks: NDArray[np.float32]
    network: MarkovNetwork


@dataclass
class Split(BaseStep):
    """Give each object of the foreground, which is every label but the first, its own number.

    A watershed over-segments the foreground, and a multicut joins the fragments. Parting fragments
    A and B costs ``Σ (log odds − eagerness)`` over the affinities between their pixels. An object
    is kept if its objectness, the learned log odds that it is real, exceeds ``strictness``. It
    takes the class of most of its pixels. The affinities are those of the model's `Nuclei` or
    `Cells`; without either, those that `Nuclei` sees in the foreground's shape.

    Parameters
    ----------
    radius : float, optional
        A typical object's radius in pixels of the finest axis, where no potential tells it.
    eagerness : float
        Above 0 it splits more, and below 0 less. It is in log odds: 1 is a small step.
    strictness : float
        Above 0 it drops more small, faint or ragged objects, and below 0 fewer.
    min_size : float
        The share of a typical object's area or volume under which one is dropped, unless the
        image's border cuts it off.
    engine : str or Engine
        What finds the partition: ``"kernighan-lin"``, ``"gaec"``, ``"mutex-watershed"``, ``"ilp"``.
    seeds : array_like of int, optional
        Objects to grow from, such as nuclei. Each gives one object, which keeps its number, by a
        seeded watershed of the affinities in place of the multicut. A mask's parts are numbered.

    Examples
    --------
    >>> import graphseg as gs
    >>> image, _ = gs.testing.synthetic_nuclei((80, 80), 6)
    >>> model = gs.Model({"nuclei": Nuclei()}, objects=[Split(engine="gaec")])
    >>> int(model.predict(image).max())
    6
    """

    radius: float | None = None
    eagerness: float = 0.0
    strictness: float = 0.0
    min_size: float = 0.1
    engine: str | Engine = "kernighan-lin"
    seeds: ArrayLike | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_number(self.radius, "The radius", 1, 1000)
        check_number(self.eagerness, "eagerness")
        check_number(self.strictness, "strictness")
        check_number(self.min_size, "min_size", 0)
        as_engine(self.engine)

    @property
    def local(self) -> bool:  # type: ignore[override]
        """Whether it can work tile by tile, which it cannot from seeds."""
        return self.seeds is None

    def apply(self, labelling: Labelling) -> Labelling:
        inside = labelling.labels > 0
        if not inside.any():
            return with_instances(labelling, None)
        predicted = self._prediction(labelling)
        if self.seeds is not None:
            return with_instances(labelling, _grown(self._checked_seeds(inside), inside, predicted))
        return with_instances(labelling, self._objects(inside, predicted, labelling.scribbles))

    def oversegmentation(self, labelling: Labelling) -> Oversegmentation:
        """Give the fragments and the network that `apply` solves, to try other engines on."""
        return oversegment(labelling.labels > 0, self._prediction(labelling), self.eagerness)

    def prepare(self, labelling: Labelling) -> Self:
        """Fix the radius, so that all tiles of an image are split alike."""
        return with_state(self, radius=self._prediction(labelling).radius)

    def reach(self, image: Image) -> int:
        """Give the margin that a tile needs, in pixels."""
        return math.ceil(4 * (self.radius or 10))

    def _prediction(self, labelling: Labelling) -> Prediction:
        for _, potential in sorted(labelling.potentials.items()):
            if isinstance(potential, PredictsAffinities):
                return potential.prediction(labelling.image)
        return _from_shape(labelling.labels > 0, labelling.image.steps, self.radius)

    def _objects(
        self, inside: NDArray[np.bool_], predicted: Prediction, marks: Labels | None
    ) -> Labels:
        fragments, _, network = oversegment(inside, predicted, self.eagerness)
        segments = infer(network, self.engine).labels
        objects = np.where(fragments > 0, segments[fragments], -1)
        real = objectness(objects, len(segments), predicted) > self.strictness
        small = _too_small(segments[fragments], len(segments), self.min_size * predicted.size)
        kept = (real & ~small)[segments]
        if marks is not None:
            kept |= np.isin(segments, segments[fragments[predicted.grid.nearest(marks) > 0]])
        # What is dropped is −1, and so holds its ground against its neighbours.
        numbers = np.where(kept, segments + 1, -1).astype(np.int32)
        numbers[0] = 0
        return _renumbered(_restored(numbers[fragments], predicted.grid, inside))

    def _checked_seeds(self, inside: NDArray[np.bool_]) -> Labels:
        from scipy.ndimage import label

        seeds = as_integer_array(self.seeds, "The seeds")  # type: ignore[arg-type]
        check_shape(seeds, inside.shape, "The array of seeds", "the image")
        if seeds.min() < 0 or seeds.max() >= 2**24:
            raise InputError("Seeds are numbered from 1 to 16 million, with 0 for none.")
        is_mask = not np.ptp(seeds[seeds > 0]) if seeds.any() else False
        return (label(seeds)[0] if is_mask else seeds).astype(np.int32)


def split_touching(
    foreground: ImageLike, *, spacing: Sequence[float] | None = None, radius: float | None = None
) -> Labels:
    """Number the round objects of a binary image, parting those that touch, as `Split` does.

    Parameters
    ----------
    foreground : Image or array_like
        A 2D or 3D image whose objects are not zero.
    spacing : sequence of float, optional
        As for `Image`.
    radius : float, optional
        A typical object's, in pixels of the finest axis; by default from the distance transform.

    Returns
    -------
    objects : ndarray of int32
        Numbered from 1, with 0 for the background and for specks.

    Examples
    --------
    >>> y, x = np.ogrid[-15:15, -25:25]
    >>> int(split_touching(np.hypot(y, abs(x) - 9) < 11).max())
    2
    """
    inside, steps = as_foreground(foreground, spacing)
    return Split(radius)._objects(inside, _from_shape(inside, steps, radius), None)


def oversegment(inside: NDArray[np.bool_], predicted: Prediction, bias: float) -> Oversegmentation:
    """Make the fragments and their region adjacency graph, with long edges where those repel."""
    heights = predicted.distance - _boundary_strength(predicted)
    fragments, peaks = watershed(heights, predicted.grid.nearest(inside), (1.0,) * inside.ndim)
    keys, odds, touches = [], [], []
    for offset, affinities in zip(predicted.offsets, predicted.affinities, strict=True):
        here, there = pairs_at(offset)
        a, b = fragments[here], fragments[there]
        between = (a != b) & (a > 0) & (b > 0)
        a, b = a[between], b[between]
        keys.append(np.minimum(a, b).astype(np.int64) * len(peaks) + np.maximum(a, b))
        odds.append(affinities[here][between] - bias)
        touches.append(np.full(len(a), np.abs(offset).sum() == 1))
    pairs, edge = np.unique(np.concatenate(keys), return_inverse=True)
    costs, contacts = (np.bincount(edge, np.concatenate(rows)) for rows in (odds, touches))
    # A long edge that attracts could join two fragments across a third.
    used = (contacts > 0) | (costs < 0)
    edges = np.column_stack(np.divmod(pairs[used], len(peaks)))
    return Oversegmentation(
        fragments, peaks, MarkovNetwork.partition(costs[used], edges, n_nodes=len(peaks))
    )


def _boundary_strength(predicted: Prediction) -> NDArray[np.float32]:
    """Give each pixel's expected number of neighbours in other objects.

    Between a small object and a large one, the valley of the distance lies inside the large one.
    """
    strength = np.zeros(predicted.distance.shape, np.float32)
    for offset, odds in zip(predicted.offsets[: strength.ndim], predicted.affinities, strict=False):
        here, there = pairs_at(offset)
        apart = sigmoid(-odds[here])
        strength[here] += apart
        strength[there] += apart
    return strength


def _too_small(objects: Labels, count: int, least: float) -> NDArray[np.bool_]:
    small = np.bincount(objects.ravel(), minlength=count) < least
    for axis in range(objects.ndim):
        small[objects.take([0, -1], axis)] = False
    return small


def _from_shape(
    inside: NDArray[np.bool_], steps: Sequence[float], radius: float | None
) -> Prediction:
    radius = radius or max(typical_radius(inside, steps, most=200.0), 2.0)
    image = Image(inside.astype(np.float32), spacing=tuple(steps))
    predicted = Nuclei(radius, "bright").prepare(image, Hints()).prediction(image)
    # The foreground is given, so what is thick has a core, however unlike a nucleus it looks.
    thickness = predicted.grid.sample(distance_transform(inside, steps, 4 * radius)) / radius
    return predicted._replace(distance=np.maximum(predicted.distance, 4 * thickness - 4), name=None)


def _grown(seeds: Labels, inside: NDArray[np.bool_], predicted: Prediction) -> Labels:
    """Flood the foreground from the seeds, last of all where neighbours seem to be apart."""
    from scipy.ndimage import grey_erosion
    from skimage import segmentation

    ndim = inside.ndim
    together = np.minimum(predicted.affinities[:ndim].min(axis=0), predicted.foreground)
    heights = predicted.grid.restore(-grey_erosion(together, 2))
    return segmentation.watershed(heights, seeds, mask=inside | (seeds > 0)).astype(np.int32)


def _restored(labels: Labels, grid: WorkingGrid, inside: NDArray[np.bool_]) -> Labels:
    """Give each pixel ``inside`` the label with most weight among its neighbours on the grid."""
    places = [np.zeros(1)] * (3 - inside.ndim) + grid.source_places()
    lifted: Any = (np.ascontiguousarray(a).reshape(-1, *a.shape[-2:]) for a in (labels, inside))
    return _vote(*lifted, *places).reshape(inside.shape)


def _renumbered(labels: Labels) -> Labels:
    """Number the objects from 1 in the order of their first pixels."""
    values, firsts = np.unique(labels[labels > 0], return_index=True)
    numbers = np.zeros(labels.max(initial=0) + 2, np.int32)
    numbers[values[np.argsort(firsts)]] = np.arange(1, len(values) + 1)
    return numbers[labels]


@kernel
def _vote(labels: Labels, inside: NDArray[np.bool_], zs: Any, ys: Any, xs: Any) -> Labels:
    out, near, weights = np.zeros(inside.shape, np.int32), np.empty(8, np.int32), np.empty(8)
    for z, y, x in np.ndindex(inside.shape):
        if not inside[z, y, x]:
            continue
        for corner in range(8):
            i, a = _neighbour(zs[z], corner >> 2, labels.shape[0])
            j, b = _neighbour(ys[y], corner >> 1 & 1, labels.shape[1])
            k, c = _neighbour(xs[x], corner & 1, labels.shape[2])
            near[corner], weights[corner] = labels[i, j, k], a * b * c
        out[z, y, x] = _heaviest(near, weights)
    return out


@lean_inline
def _neighbour(place: float, above: int, length: int) -> tuple[int, float]:
    """Give the pixel below or above a place, and its weight in linear interpolation."""
    pixel = math.floor(place) + above
    return min(max(pixel, 0), length - 1), 1.001 - abs(place - pixel)


@lean_inline
def _heaviest(labels: Labels, weights: NDArray[np.float64]) -> int:
    best, most = 0, 0.0
    for label in labels:
        if label != 0 and label != best:
            total = 0.0
            for other in range(len(labels)):
                total += weights[other] * (labels[other] == label)
            if total > most:
                best, most = label, total
    return best
