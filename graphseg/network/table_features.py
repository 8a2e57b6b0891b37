"""An edge term whose whole table is learned: a weight for each pair of labels and each feature."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.jit import read_only
from ..core.limits import check_memory
from .edge_costs import EdgeCosts, EdgeTables, SharedTable
from .feature_terms import as_edge_features
from .tally import sum_by_bin
from .terms import ArrayMap, LinearTables, Term
from .topology import EdgeArrays


class TableFeatureTerm(Term):
    """An edge with label ``a`` at its first end and ``b`` at its second costs ``w[a, b] · x``.

    The weights have any sign, so the term can learn that neighbours differ, or which label follows
    which. They run in the order ``(offset, a, b, feature)``; `tables` arranges them so.

    Parameters
    ----------
    features : arrays, optional
        The features ``x`` of each edge: ``(E, F)`` on a graph, or on a grid one such array for
        each of ``grid.offsets``. Without them ``x`` is 1, and the weights are a plain table.
    symmetric : bool
        Tie ``w[a, b]`` to ``w[b, a]``, and keep only the weights with ``a ≤ b``.
    per_offset : bool
        Give each of a grid's offsets its own weights.

    References
    ----------
    .. [1] J. Lafferty, A. McCallum and F. Pereira, "Conditional random fields", ICML 2001.

    Examples
    --------
    >>> import graphseg as gs
    >>> chain = gs.MarkovNetwork(gs.Grid(7), 3).add("next", TableFeatureTerm())
    >>> weights = gs.MaxLikelihood().fit([chain], [[0, 1, 2, 0, 1, 2, 0]])
    >>> chain.terms["next"].tables(weights).shape
    (1, 3, 3, 1)
    >>> gs.infer(chain.with_weights(weights).condition({0: 2})).labels.tolist()
    [2, 0, 1, 2, 0, 1, 2]
    """

    is_pairwise = True

    def __init__(
        self, features: Any = None, *, symmetric: bool = False, per_offset: bool = False
    ) -> None:
        self.features, self.symmetric, self.per_offset = features, symmetric, per_offset

    def check(self, n_labels: int) -> None:
        if not n_labels:
            raise InputError("A partition has no fixed labels, so its edges take no table.")
        if self.features is not None:
            self.features = as_edge_features(self.features, self.graph, signed=True)
        n_features = 1 if self.features is None else self.features[0].shape[-1]
        n_tables = len(self.graph.ends) if self.per_offset else 1
        self._index, self.label_weights = _numbering(n_tables, n_labels, n_features, self.symmetric)
        self.n_labels, self.n_weights = n_labels, int(self._index[-1, -1, -1, -1]) + 1

    def tables(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Arrange this term's weights as ``(1 or n_offsets, K, K, F)``."""
        return np.asarray(weights, np.float64)[self._index]

    def weighted(self, weights: NDArray[np.float64]) -> EdgeCosts:
        tables = self.tables(weights)
        if len(tables) == tables.shape[-1] == 1:
            uniform = (np.ones(()),) * len(self.graph.ends)
            strength = uniform if self.features is None else [x[..., 0] for x in self.features]
            return SharedTable(self.graph, tables[0, ..., 0].copy(), tuple(strength))
        size = sum(x[..., 0].size for x in self._blocks) * self.n_labels**2
        check_memory(8 * size, "A table for each edge", "Use a smaller crop, or fewer labels.")
        blocks = (np.tensordot(x, tables[at], (-1, -1)) for at, x in self._numbered(self._blocks))
        return EdgeTables(self.graph, tuple(blocks))

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[Any], bool]:
        sums, n_labels = np.zeros(self._index.shape), self.n_labels
        for (at, x), (a, b) in zip(
            self._numbered(self._blocks), self.graph.pairs(labels), strict=True
        ):
            pairs = np.where((a < 0) | (b < 0), -1, a * n_labels + b).ravel()
            rows = x.reshape(len(pairs), x.shape[-1])
            sums[at] += sum_by_bin(rows, pairs, n_labels**2).reshape(sums.shape[1:])
        return np.bincount(self._index.ravel(), sums.ravel()), True

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[Any]:
        features, index, _ = self.linear_tables()
        return np.bincount(index.ravel(), np.tensordot(features, edge_marginals, (0, 0)).ravel())

    def local_features(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        ends, n_nodes, n_labels = self.graph.edges, self.graph.n_nodes, self.n_labels
        features = self.linear_tables().features
        check_memory(
            16 * n_nodes * n_labels * features.shape[1], "Learning a table", "Lower max_nodes."
        )
        # The features of a node's edges, summed by which end it is and by the other end's label.
        bins = (2 * ends + [0, 1]) * n_labels + self.graph.pack(labels)[ends[:, ::-1]]
        sums = sum_by_bin(features.repeat(2, axis=0), bins.ravel(), 2 * n_nodes * n_labels)
        return sums.reshape(n_nodes, 1, -1)

    def linear_tables(self) -> LinearTables:
        places = np.eye(len(self._index))[..., None]
        spread = [
            (x[..., None, :] * places[at]).reshape(*x.shape[:-1], x.shape[-1] * len(places))
            for at, x in self._numbered(self._blocks)
        ]
        index = np.moveaxis(self._index, -1, 1).reshape(-1, self.n_labels, self.n_labels)
        return LinearTables(self.graph.pack_edges(spread), index, np.ones(index.shape))

    def shared_part(self) -> Hashable:
        return self.symmetric, self.per_offset, self.features is None

    def mapped(self, on_nodes: ArrayMap, on_edges: Sequence[ArrayMap]) -> Self:
        given = self.features or (np.ones(()),) * len(on_edges)
        blocks = [change(x) for change, x in zip(on_edges, given, strict=True)]
        if self.features is None:
            blocks = [x[..., None] for x in blocks if np.ndim(x)]
        return self.replaced(features=tuple(blocks) or None)

    @property
    def _blocks(self) -> EdgeArrays:
        return self.features or tuple(np.ones((*shape, 1)) for shape in self.graph.block_shapes)

    def _numbered(self, blocks: EdgeArrays) -> list[tuple[int, NDArray[Any]]]:
        """Give each block with the number of its table."""
        return [(block * self.per_offset, x) for block, x in enumerate(blocks)]


@lru_cache(maxsize=8)
def _numbering(
    n_tables: int, n_labels: int, n_features: int, symmetric: bool
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Give the weight at each entry of the tables, and those of each label in `local_features`."""
    check_memory(32 * n_tables * n_labels**2 * n_features, "The weights of a table")
    pairs = np.arange(n_labels**2).reshape(n_labels, n_labels)
    if symmetric:
        pairs = np.unique(np.minimum(pairs, pairs.T), return_inverse=True)[1].reshape(pairs.shape)
    index = np.arange(n_tables * (pairs.max() + 1) * n_features).reshape(n_tables, -1, n_features)
    index = index[:, pairs]
    by_label = np.stack([index.transpose(1, 2, 0, 3), index.transpose(2, 1, 0, 3)], axis=1)
    return read_only(index), read_only(by_label.reshape(n_labels, -1))
