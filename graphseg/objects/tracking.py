"""Follow objects from frame to frame, by linear assignment over overlaps and distances."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, as_spacing, check_count, check_positive, check_shape
from ..core.errors import InputError
from ..core.labels import overlaps

# The cost of an object that comes from nowhere: that of a step of half a diameter.
_APPEARANCE = 0.5


class Tracks(NamedTuple):
    """The ``(T, *shape)`` labels, in which an object keeps its id; and each daughter's parent."""

    labels: NDArray[np.int32]
    parents: dict[int, int]


def track(
    frames: Iterable[ArrayLike],
    *,
    spacing: Sequence[float] | None = None,
    max_step: float = 2.0,
    max_gap: int = 1,
) -> Tracks:
    """Give each object one id through a time series.

    Linking an object a to b in the next frame costs

        1 − IoU(a, b) + distance(a, b) / diameter(a) + |log(size(b) / size(a))| / 2,

    and the links of least total cost are found by linear assignment. A second assignment finds
    the divisions: a new object joins a linked one, if the two together cost less than it alone
    plus ½ for the newcomer. Both daughters get new ids, as in the Cell Tracking Challenge.

    Parameters
    ----------
    frames : iterable of array_like of int
        Label images of one shape, in which 0 is the background.
    spacing : sequence of float, optional
        The distance between pixels along each axis.
    max_step : float, optional
        How far an object can move between two frames, in its own diameters.
    max_gap : int, optional
        For how many frames an object may be missing, and still keep its id.

    Returns
    -------
    tracks : Tracks
        The named tuple ``(labels, parents)``.

    Examples
    --------
    >>> tracks = track([[0, 5, 5, 5, 5, 0, 0, 0, 0, 9], [3, 3, 0, 0, 2, 2, 0, 0, 1, 0]])
    >>> tracks.labels.tolist(), tracks.parents
    ([[0, 1, 1, 1, 1, 0, 0, 0, 0, 2], [4, 4, 0, 0, 3, 3, 0, 0, 2, 0]], {3: 1, 4: 1})

    References
    ----------
    K. Jaqaman et al., "Robust single-particle tracking in live-cell time-lapse sequences",
    Nature Methods 5, 2008.
    """
    tracker = Tracker(spacing, max_step, max_gap)
    labels = [tracker.link(frame) for frame in frames]
    if not labels:
        raise InputError("Tracking needs at least one frame.")
    return Tracks(np.stack(labels), tracker.parents)


class _Objects(NamedTuple):
    ids: NDArray[np.int64]
    sizes: NDArray[np.float64]
    centroids: NDArray[np.float64]
    missed: NDArray[np.int64]

    def take(self, which: NDArray[Any]) -> "_Objects":
        return _Objects(*(column[which] for column in self))


@dataclass
class Tracker:
    """What `track` does, one frame at a time. The parameters are its own."""

    spacing: Sequence[float] | None = None
    max_step: float = 2.0
    max_gap: int = 1
    parents: dict[int, int] = field(default_factory=dict, init=False)
    count: int = field(default=0, init=False)
    _last: tuple[NDArray[np.int32], _Objects] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_positive(self.max_step, "max_step")
        check_count(self.max_gap, "max_gap", 0)

    def link(self, frame: ArrayLike) -> NDArray[np.int32]:
        """Give the next frame, with the ids of the frames before it."""
        labels = as_integer_array(frame, "A frame")
        lengths = np.array(as_spacing(1.0 if self.spacing is None else self.spacing, labels.ndim))
        places, new = _find_objects(labels, lengths)
        previous, old = self._last or (np.zeros(labels.shape, np.int32), new.take(new.ids < 0))
        check_shape(labels, previous.shape, "A frame", "the one before it")
        links, divisions = self._assign(old, new, _shared_pixels(previous, places, old), lengths)
        ids = np.zeros(len(new.ids), np.int64)
        ids[links[1]] = old.ids[links[0]]
        ids[divisions[1:]] = 0
        fresh = np.flatnonzero(ids == 0)
        ids[fresh], self.count = self.count + 1 + np.arange(len(fresh)), self.count + len(fresh)
        for daughters in divisions[1:]:
            self.parents |= zip(
                ids[daughters].tolist(), old.ids[divisions[0]].tolist(), strict=True
            )
        self.parents = dict(sorted(self.parents.items()))
        lost = old.take(np.setdiff1d(np.flatnonzero(old.missed < self.max_gap), links[0]))
        kept: Any = zip(new._replace(ids=ids), lost._replace(missed=lost.missed + 1), strict=True)
        linked = np.append(0, ids).astype(np.int32)[places]
        self._last = linked, _Objects(*map(np.concatenate, kept))
        return linked

    def _assign(
        self, old: _Objects, new: _Objects, shared: Any, lengths: NDArray[np.float64]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Give the links as rows (old, new), and the divisions as rows (old, new, new)."""
        from scipy.spatial import KDTree

        def cost(a: Any, size: Any, centroid: Any, common: Any) -> NDArray[np.float64]:
            distance = np.linalg.norm(centroid - old.centroids[a], axis=1) / diameters[a]
            iou = common / (old.sizes[a] + size - common)
            return 1 - iou + distance + np.abs(np.log(size / old.sizes[a])) / 2

        # The side of a cube of the same volume is near enough to a diameter, in any dimension.
        diameters = 1.2 * (old.sizes * lengths.prod()) ** (1 / len(lengths))
        reach = self.max_step * diameters
        near = KDTree(new.centroids).query_ball_point(old.centroids, reach)
        a = np.repeat(np.arange(len(near)), [len(found) for found in near])
        b = np.array([j for found in near for j in found], np.intp)
        common = np.array(
            [shared.get(pair, 0) for pair in zip(a.tolist(), b.tolist(), strict=True)]
        )
        costs = cost(a, new.sizes[b], new.centroids[b], common)
        chosen = _match(a, b, costs, unmatched=1.5 + self.max_step)

        link_of = np.full(len(old.ids), -1)
        link_of[a[chosen]] = chosen
        second = np.flatnonzero((link_of[a] >= 0) & ~np.isin(b, b[chosen]))
        first = link_of[a[second]]
        sizes = new.sizes[b[np.stack([first, second])]]
        middle = (sizes[..., None] * new.centroids[b[np.stack([first, second])]]).sum(axis=0)
        total = sizes.sum(axis=0)
        together = cost(a[first], total, middle / total[:, None], common[first] + common[second])
        likely = (together < costs[first] + _APPEARANCE) & (
            3 * sizes.min(axis=0) > sizes.max(axis=0)
        )
        first, second = first[likely], second[likely]
        divided = _match(a[second], b[second], together[likely], unmatched=1.5 + self.max_step)
        first, second = first[divided], second[divided]
        return np.stack([a[chosen], b[chosen]]), np.stack([a[first], b[first], b[second]])


def _find_objects(
    labels: NDArray[np.integer], lengths: NDArray[np.float64]
) -> tuple[NDArray[np.int32], _Objects]:
    """Number the objects from 1, and give their sizes and centroids."""
    inside = np.nonzero(labels)
    values, rows = np.unique(labels[inside], return_inverse=True)
    places = np.zeros(labels.shape, np.int32)
    places[inside] = rows + 1
    sizes = np.bincount(rows).astype(float)
    centroids = np.column_stack([np.bincount(rows, at) / sizes for at in inside]) * lengths
    return places, _Objects(values.astype(np.int64), sizes, centroids, np.zeros(len(sizes), int))


def _shared_pixels(
    previous: NDArray[np.int32], places: NDArray[np.int32], old: _Objects
) -> dict[tuple[int, int], int]:
    """Count the pixels that each old object shares with each new one."""
    row_of = {value: row for row, value in enumerate(old.ids.tolist())}
    pairs = zip(*(column.tolist() for column in overlaps(previous, places)), strict=True)
    return {(row_of[one], other - 1): pixels for one, other, pixels in pairs if one and other}


def _match(
    a: NDArray[np.intp], b: NDArray[np.intp], costs: NDArray[np.float64], unmatched: float
) -> NDArray[np.intp]:
    """Choose the pairs (a, b) of least total cost, with each a and each b in at most one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not len(costs):
        return np.zeros(0, np.intp)
    # Each a has a further column of its own, which stands for no partner.
    n_a, n_b = int(a.max()) + 1, int(b.max()) + 1
    places = np.r_[a, :n_a].astype(np.int32), np.r_[b, n_b : n_b + n_a].astype(np.int32)
    graph = csr_array((1 + np.r_[costs, np.full(n_a, unmatched)], places))
    return np.flatnonzero(min_weight_full_bipartite_matching(graph)[1][a] == b)
