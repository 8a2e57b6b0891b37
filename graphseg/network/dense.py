"""The term of a fully connected CRF: a Gaussian edge between every two nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array
from ..core.errors import InputError
from ..core.limits import check_memory
from .edge_costs import potts_table
from .groups import FactorGroup, Reduction
from .permutohedral import PermutohedralLattice
from .tally import Tally
from .terms import Term

MAX_FEATURES = 256
_MOST_STATES_TO_LIST = 512
_FARTHEST = 1e7  # Standard deviations from the origin, within which lattice cells fit an int32.


class DenseKernel(NamedTuple):
    """Nodes ``i`` and ``j`` with labels ``a`` and ``b`` cost ``lattice[i, j] · table[a, b]``."""

    lattice: PermutohedralLattice
    table: NDArray[np.float64]

    def expected_energy(self, marginals: NDArray[Any]) -> float:
        """Give the mean energy under independent ``(n_nodes, K)`` marginals."""
        costs = marginals @ self.table
        # A node always agrees with itself, which the sum over independent pairs misses.
        own = marginals @ self.table.diagonal() - np.einsum("nk,nk->n", costs, marginals)
        pairs = np.vdot(self.lattice.filter(marginals), costs)
        return float(pairs + self.lattice.diagonal @ own) / 2


@dataclass(frozen=True, eq=False)
class DenseKernels(FactorGroup):
    """All of a network's dense terms, weighted."""

    kind = "dense"
    description = "fully connected terms"

    kernels: tuple[DenseKernel, ...]

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        packed = self.graph.pack(labels)
        sums = (np.vdot(each.pair_sums(packed, len(table)), table) for each, table in self.kernels)
        return Tally(float(sum(sums)) / 2, 0)

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        n_labels = len(self.kernels[0].table)
        chosen = np.eye(n_labels, dtype=np.float32)[self.graph.pack(labels)]
        costs = np.zeros(chosen.shape)
        for lattice, table in self.kernels:
            own = lattice.diagonal[:, None]
            around = (lattice.filter(chosen) + lattice.filter(chosen, transposed=True)) / 2
            costs += (around - own * chosen) @ table + own * table.diagonal() / 2
        return costs

    def reduction(self, sums: bool) -> Reduction | None:
        """Write out every edge of a tiny network, so that any engine takes it."""
        n_nodes, n_labels = self.graph.n_nodes, len(self.kernels[0].table)
        if n_nodes * n_labels > _MOST_STATES_TO_LIST:
            return None
        first, second = np.triu_indices(n_nodes, 1)
        costs, tables = np.zeros((n_nodes, n_labels)), np.zeros((len(first), n_labels, n_labels))
        for lattice, table in self.kernels:
            halves = lattice.filter(np.eye(n_nodes)).astype(np.float64) / 2
            costs += np.outer(halves.diagonal(), table.diagonal())
            tables += np.multiply.outer(halves[first, second] + halves[second, first], table)
        return Reduction(costs, np.column_stack([first, second]), tables)

    @classmethod
    def joined(cls, groups: Sequence[Self]) -> Sequence[Self]:
        kernels = tuple(each for group in groups for each in group.kernels if each.table.any())
        return [cls(groups[0].graph, kernels)] if kernels else []


class DenseTerm(Term):
    """A Gaussian edge between every two nodes::

        E(y) = ½ Σ_i Σ_j k(i, j) · table[y_i, y_j]
        k(i, j) = g(i, j) / √(Σ_l g(i, l) · Σ_l g(j, l)),    g(i, j) ≈ exp(−|f_i − f_j|² / 2)

    ``g`` is the permutohedral lattice's approximation, so the energy takes linear time.
    `potentials.DenseCRF` makes this term from an image, and ``meanfield`` solves it.

    Parameters
    ----------
    features : (*shape, d) array_like, or callable
        Each node's ``f``, in standard deviations; or a function that gives them, so that they need
        not be kept.
    table : (K, K) array_like, optional
        A symmetric, finite cost for each pair of labels. The default is Potts, ``1 − I``.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork(gs.Graph(4), 2).add("alike", DenseTerm([[0], [0], [50], [50]]))
    >>> round(net.energy([0, 0, 1, 1]), 3), round(net.energy([0, 1, 1, 1]), 3)
    (0.0, 0.5)

    References
    ----------
    .. [1] P. Krähenbühl and V. Koltun, "Efficient inference in fully connected CRFs with Gaussian
           edge potentials", NIPS 2011.
    """

    nonnegative = True
    kernel: DenseKernel

    def __init__(
        self, features: ArrayLike | Callable[[], NDArray[Any]], table: ArrayLike | None = None
    ) -> None:
        self.features = features if callable(features) else as_real_array(features, "The features")
        self.table = table

    def check(self, n_labels: int) -> None:
        given = self.features() if callable(self.features) else self.features
        features = as_real_array(given, "The features")
        shape, graph = features.shape, self.graph
        if not n_labels:
            raise InputError("A partition has no fixed labels, so it takes no dense term.")
        if shape[:-1] != graph.shape or not 1 <= shape[-1] <= MAX_FEATURES:
            raise InputError(
                f"The features have shape {shape}, but this network needs its graph's shape "
                f"{graph.shape}, then an axis of 1 to {MAX_FEATURES} features."
            )
        table = potts_table(n_labels) if self.table is None else _as_table(self.table, n_labels)
        check_memory(12 * graph.n_nodes * (shape[-1] + 1), "The dense term's lattice")
        points = graph.pack(features)

        def coordinates(part: slice) -> NDArray[np.float64]:
            block = np.array(points[part].T, np.float64, order="C")
            if not -_FARTHEST <= block.min() <= block.max() <= _FARTHEST:
                raise InputError(
                    f"A dense term's features must be finite, and within {_FARTHEST:g} standard "
                    "deviations of 0. Use a larger sigma, or mask such nodes."
                )
            return block

        self.kernel = DenseKernel(PermutohedralLattice(coordinates, *points.shape), table)

    def weighted(self, weights: NDArray[np.float64]) -> DenseKernels:
        lattice, table = self.kernel
        return DenseKernels(self.graph, (DenseKernel(lattice, weights[0] * table),))

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        return np.array([self.weighted(np.ones(1)).tally(labels).total]), True

    def expected_features(
        self, marginals: NDArray[np.float64], edge_marginals: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Give the mean under independent nodes, as mean field has them."""
        return np.array([self.kernel.expected_energy(marginals)])


def _as_table(table: ArrayLike, n_labels: int) -> NDArray[np.float64]:
    array = as_real_array(table, "The table").astype(np.float64)
    square = array.shape == (n_labels, n_labels)
    if not (square and np.isfinite(array).all() and np.allclose(array, array.T)):
        raise InputError(
            f"A dense term's table must be {n_labels}×{n_labels}, finite and symmetric, since its "
            f"edges have no direction. This one has shape {array.shape}."
        )
    return (array + array.T) / 2
