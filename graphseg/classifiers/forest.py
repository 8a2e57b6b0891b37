"""A random forest as flat arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count
from ..core.jit import inline, kernel, lean_kernel
from ..core.parallel import available
from ..core.state import learned
from .base import ArrayClassifier


@dataclass
class Forest(ArrayClassifier):
    """A random forest (Breiman 2001): hard to mislead, and indifferent to the features' scales.

    Parameters
    ----------
    n_trees : int
        How many trees vote.
    max_depth : int
        The most questions that a tree asks.
    seed : int
        Fixes the random choices.

    Examples
    --------
    >>> fitted = Forest(n_trees=5).fit([[0], [1], [2], [7], [8], [9]], [1, 1, 1, 2, 2, 2])
    >>> fitted.predict_proba([[0.5], [8.5]]).argmax(axis=1).tolist()
    [0, 1]

    References
    ----------
    .. [1] L. Breiman, "Random forests", 2001.
    """

    n_trees: int = 40
    max_depth: int = 16
    # A node sends a sample to node ``left`` if its feature is at most the threshold, and else to
    # ``left + 1``. A leaf's ``left`` is itself, and its threshold is infinite.
    roots_: NDArray[np.uint32] = learned()
    left_: NDArray[np.uint32] = learned()
    feature_: NDArray[np.uint32] = learned()
    threshold_: NDArray[np.float32] = learned()
    votes_: NDArray[np.float32] = learned()

    enough_samples = 30_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.n_trees, "n_trees", most=10_000)
        check_count(self.max_depth, "max_depth")

    def _train(self, samples: NDArray[np.float32], columns: NDArray[np.intp]) -> None:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(
            self.n_trees,
            max_depth=self.max_depth,
            max_samples=min(len(samples), self.enough_samples // 3),
            random_state=self.seed,
            n_jobs=available(),
        )
        # scikit-learn takes values within 1e-7 of each other for equal, whatever their scale.
        scales = np.exp2(-np.frexp(np.ptp(samples, axis=0))[1].clip(-100, 100)).astype(np.float32)
        self._adopt(forest.fit(samples * scales, columns))
        self.threshold_ /= scales[self.feature_]

    def _adopt(self, forest: Any) -> None:
        trees = [_flatten(estimator.tree_) for estimator in forest.estimators_]
        left, feature, threshold, votes = map(np.concatenate, zip(*trees, strict=True))
        sizes = [len(tree[0]) for tree in trees]
        self.roots_ = (np.cumsum(sizes) - sizes).astype(np.uint32)
        self.left_ = left.astype(np.uint32) + np.repeat(self.roots_, sizes)
        self.feature_, self.threshold_ = feature.astype(np.uint32), threshold
        self.votes_ = (votes / len(trees)).astype(np.float32)

    def _predict(self, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        return _vote(planes, self.roots_, self.left_, self.feature_, self.threshold_, self.votes_)

    def _arrays_agree(self) -> bool:
        nodes = np.arange(len(self.left_))
        leaf = (self.left_ == nodes) & (self.threshold_ == np.inf)
        onward = (self.left_ > nodes) & (self.left_ < len(nodes) - 1)
        return bool(
            self.roots_.dtype == self.left_.dtype == self.feature_.dtype == np.uint32
            and self.threshold_.dtype == self.votes_.dtype == np.float32
            and self.left_.shape == self.feature_.shape == self.threshold_.shape == nodes.shape
            and self.votes_.shape == (len(nodes), len(self.classes_))
            and self.roots_.shape == (self.n_trees,)
            and (self.roots_ < len(nodes)).all()
            and (self.feature_ < self.n_features_).all()
            and (leaf | onward).all()
        )


def _flatten(tree: Any) -> tuple[NDArray[Any], ...]:
    """Renumber a scikit-learn tree so that siblings are neighbours, and follow their parent."""
    asks = tree.children_left >= 0
    children = np.column_stack([tree.children_left[asks], tree.children_right[asks]])
    order = np.concatenate([[0], children.ravel()])
    left = np.where(asks[order], (2 * np.cumsum(asks) - 1)[order], np.arange(len(order)))
    exact = np.where(asks, tree.threshold, np.inf)
    rounded = exact.astype(np.float32)
    threshold = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
    votes = tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True)
    return left, (tree.feature * asks)[order], threshold[order], (votes * ~asks[:, None])[order]


@kernel
def _vote(
    planes: NDArray[np.float32],
    roots: NDArray[np.uint32],
    left: NDArray[np.uint32],
    feature: NDArray[np.uint32],
    threshold: NDArray[np.float32],
    votes: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Send all the samples down each tree together, parting their list at every question."""
    n_samples = planes.shape[1]
    total = np.zeros((n_samples, votes.shape[1]), np.float32)
    # Each level reads one of two lists, and writes the other.
    lists = np.empty((2, n_samples), np.uint32)
    # The nodes still to visit, each with its list and its stretch of that list.
    waiting = np.empty((n_samples + 1, 4), np.intp)
    for root in roots:
        for sample in range(n_samples):
            lists[0, sample] = sample
        count = _push(waiting, 0, np.intp(root), 0, 0, n_samples)
        while count:
            count -= 1
            node, side, start, stop = waiting[count]
            child = np.intp(left[node])
            if child == node:
                _add_votes(lists[side, start:stop], votes[node], total)
                continue
            source, target = lists[side, start:stop], lists[1 - side, start:stop]
            middle = start + _part(source, planes[feature[node]], threshold[node], target)
            count = _push(waiting, count, child, 1 - side, start, middle)
            count = _push(waiting, count, child + 1, 1 - side, middle, stop)
    return total


@inline
def _push(
    waiting: NDArray[np.intp], count: int, node: Any, side: int, start: int, stop: int
) -> int:
    """Add a node to those waiting, unless no sample goes there. Give their new number."""
    waiting[count, 0], waiting[count, 1] = node, side
    waiting[count, 2], waiting[count, 3] = start, stop
    return count + (start < stop)


@lean_kernel
def _part(
    samples: NDArray[np.uint32],
    values: NDArray[np.float32],
    threshold: float,
    out: NDArray[np.uint32],
) -> int:
    """Put the samples at or below a threshold first, with no branch to mispredict. Count them."""
    low, high = 0, len(samples) - 1
    for i in range(len(samples)):
        sample = samples[i]
        above = values[sample] > threshold
        out[np.uintp(low)] = out[np.uintp(high)] = sample
        low, high = low + 1 - above, high - above
    return low


@lean_kernel
def _add_votes(
    samples: NDArray[np.uint32], votes: NDArray[np.float32], total: NDArray[np.float32]
) -> None:
    for column in range(len(votes)):
        if votes[column]:  # Most leaves vote for one class alone.
            for i in range(len(samples)):
                total[samples[i], column] += votes[column]
