"""The terms of an associative Markov network: features times a weight vector for each label."""

from collections.abc import Sequence
from functools import lru_cache
from operator import call
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, first_place
from ..core.errors import InputError
from ..core.jit import read_only
from .costs import as_costs, as_edge_arrays, has_infinity, zero_outside
from .edge_costs import LabelRewards
from .tally import sum_by_bin
from .terms import ArrayMap, LinearTables, Term
from .topology import EdgeArrays, Topology

_LARGE = 2**23


class NodeFeatureTerm(Term):
    """Label ``k`` at a node costs ``−w[k] · x``. Its ``K·F`` weights run label by label.

    Parameters
    ----------
    features : (*shape, F) array_like
        The features ``x`` of each node.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Graph(1), 2)
    >>> net.add("x", NodeFeatureTerm([[1, 2]]), weight=[0, 0, 3, 4]).energy([1])
    -11.0

    References
    ----------
    .. [1] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks",
           ICML 2004.
    """

    is_unary = is_pairwise = True

    def __init__(self, features: ArrayLike) -> None:
        self.features = as_real_array(features, "The node features")

    def check(self, n_labels: int) -> None:
        if self.features.shape[:-1] != self.graph.shape:
            raise InputError(
                f"The node features have shape {self.features.shape}, but need the graph's shape "
                f"{self.graph.shape} and then an axis of features."
            )
        self.features = as_costs(zero_outside(self.features, self.graph.mask), "The node features")
        if has_infinity(self.features):
            place = first_place(np.isinf(self.features))
            raise InputError(f"The node features must be finite, but are not at {place}.")
        self.n_labels = n_labels
        self.n_weights = n_labels * self.features.shape[-1]
        self.label_weights = _rows(n_labels, self.features.shape[-1])

    def weighted(self, weights: NDArray[np.float64]) -> NDArray[Any]:
        return _scores(self.features, -weights, self.n_labels)

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return -_sum_by_label(self.features, labels, self.n_labels), True

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        return -(marginals.T @ self.graph.pack(self.features)).ravel()

    def local_features(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        return -self.graph.pack(self.features)[:, None]

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        return self.replaced(features=on_nodes(self.features))


class EdgeFeatureTerm(Term):
    """An edge with label ``k`` at both ends costs ``−w[k] · x``. Its weights run label by label.

    With ``x`` and ``w`` at or above zero the edge only ever rewards agreement, so one cut solves
    two labels, and expansion applies to any number.

    Parameters
    ----------
    features : arrays
        The features ``x`` of each edge: ``(E, F)`` on a graph, or on a grid one such array for
        each of ``grid.offsets``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Graph(2, [(0, 1)]), 2)
    >>> net = net.add("x", EdgeFeatureTerm([[2]]), weight=[1, 3])
    >>> net.energy([1, 1]), net.energy([0, 1])
    (-6.0, 0.0)

    References
    ----------
    .. [1] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks",
           ICML 2004.
    """

    nonnegative = is_pairwise = True

    def __init__(self, features: Any) -> None:
        self.features = features

    def check(self, n_labels: int) -> None:
        self.features = as_edge_features(self.features, self.graph, signed=False)
        self.n_labels = n_labels
        self.n_weights = n_labels * self.features[0].shape[-1]
        self.label_weights = _rows(n_labels, self.features[0].shape[-1])

    def weighted(self, weights: NDArray[np.float64]) -> LabelRewards:
        rewards = (_scores(block, weights, self.n_labels) for block in self.features)
        return LabelRewards(self.graph, tuple(rewards))

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        total = np.zeros(self.n_weights)
        for (a, b), features in zip(self.graph.pairs(labels), self.features, strict=True):
            total -= _sum_by_label(features, np.where(a == b, a, -1), self.n_labels)
        return total, True

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        agreement = np.diagonal(edge_marginals, axis1=1, axis2=2)
        return -(agreement.T @ self.graph.pack_edges(self.features)).ravel()

    def local_features(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        ends, features = self.graph.edges, self.graph.pack_edges(self.features)
        n_nodes = self.graph.n_nodes
        # A node earns an edge's reward only with the label of the edge's other end.
        bins = ends * self.n_labels + self.graph.pack(labels)[ends[:, ::-1]]
        sums = sum_by_bin(features.repeat(2, axis=0), bins.ravel(), n_nodes * self.n_labels)
        return -sums.reshape(n_nodes, self.n_labels, -1)

    def linear_tables(self) -> LinearTables:
        features = self.graph.pack_edges(self.features)
        index = _rows(self.n_labels, features.shape[1]).T[..., None].repeat(self.n_labels, axis=-1)
        return LinearTables(features, index, np.broadcast_to(-np.eye(self.n_labels), index.shape))

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        return self.replaced(features=tuple(map(call, on_edges, self.features)))


def as_edge_features(features: Any, graph: Topology, signed: bool) -> EdgeArrays:
    """Check an ``(..., F)`` array for each block of edges, and set it to 0 outside the mask."""
    first = features[0] if isinstance(features, list | tuple) and features else features
    tail = np.shape(first)[-1:] or (1,)
    checked = []
    for block, given in enumerate(as_edge_arrays(features, graph, "The edge features", tail)):
        values = zero_outside(given, graph.edge_mask(block))
        stray = (values == np.inf) if signed else (values == np.inf) | (values < 0)
        if stray.any():
            place = first_place(stray)
            raise InputError(
                f"Edge features must be finite{'' if signed else ' and at least 0'}, but one is "
                f"{values[place]} on {graph.describe_edge(block, place[:-1])}. Shift or clip them."
            )
        checked.append(values)
    return tuple(checked)


@lru_cache(maxsize=8)
def _rows(n_labels: int, n_features: int) -> NDArray[np.intp]:
    """Number the weights label by label, in one array for all the networks of a data set."""
    return read_only(np.arange(n_labels * n_features).reshape(n_labels, n_features))


def _scores(features: NDArray[Any], weights: NDArray[np.float64], n_labels: int) -> NDArray[Any]:
    """Give ``w[k] · x`` for each label. Float32 features stay so only where memory matters."""
    by_label = weights.reshape(n_labels, -1).T
    if features.dtype == np.float32 and features.size * n_labels > _LARGE * len(by_label):
        return features @ by_label.astype(np.float32)
    return features @ by_label


def _sum_by_label(
    features: NDArray[Any], labels: NDArray[np.integer], n_labels: int
) -> NDArray[np.float64]:
    """Sum the features of the places that take each label, leaving out those labelled −1."""
    rows = features.reshape(labels.size, features.shape[-1])
    return sum_by_bin(rows, labels.ravel(), n_labels).ravel()
