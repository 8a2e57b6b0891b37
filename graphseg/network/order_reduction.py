"""Exact reductions of factor tables to pairwise costs, by auxiliary nodes.

Where it can, a reduction keeps a table solvable by cuts and moves. On two labels that holds for
every submodular table over three nodes, every concave function of the number of ones, and every
polynomial whose products have negative coefficients. On more labels it holds for Pⁿ Potts.
Other tables on more labels have pairwise forms only with hard constraints that no move can cross.

References
----------
Kolmogorov and Zabih (2004). What energy functions can be minimized via graph cuts?
Freedman and Drineas (2005). Energy minimization via graph cuts: settling what is possible.
Kohli, Kumar and Torr (2007). P³ and beyond: solving energies with higher order cliques.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.limits import check_memory
from .costs import has_infinity
from .groups import Reduction

Scopes = NDArray[np.intp]
Floats = NDArray[np.float64]

# Past this, a polynomial has too many products.
_MAX_POLYNOMIAL_ORDER = 10

_WHAT = "The pairwise form of these factors"


def reduce_order(
    scopes: Scopes, tables: Floats, n_nodes: int, n_labels: int, sums: bool
) -> Reduction | None:
    """Give the pairwise form of ``(1 or F, k1, …, kr)`` tables, as `FactorGroup.reduction`."""
    sizes = tables.shape[1:]
    if len(sizes) == 2:
        check_memory(8 * len(scopes) * n_labels**2, _WHAT)
        padded = np.zeros((len(scopes), n_labels, n_labels))
        padded[:, : sizes[0], : sizes[1]] = tables
        return Reduction(np.zeros((n_nodes, n_labels)), scopes, padded)
    if sums or set(sizes) != {n_labels} or n_labels == 1 or has_infinity(tables):
        return None
    if n_labels == 2 and len(sizes) <= _MAX_POLYNOMIAL_ORDER:
        return _quadratised(scopes, tables, n_nodes)
    return _pn_potts(scopes, tables, n_nodes)


def _quadratised(scopes: Scopes, tables: Floats, n_nodes: int) -> Reduction:
    """Write each table as a polynomial in 0-1 labels, and replace its products of three or more."""
    count, order = scopes.shape
    check_memory(24 * count * 2**order, _WHAT)
    coefficients = _polynomial(tables)
    quadratic = _Quadratic(n_nodes)

    def coefficient(subset: tuple[int, ...]) -> Floats:
        corner: Any = (slice(None), *(int(axis in subset) for axis in range(order)))
        return np.asarray(coefficients[corner])

    def add_symmetric(subset: tuple[int, ...], by_degree: Floats) -> None:
        on_each_pair = quadratic.add_symmetric(scopes[:, subset], by_degree)
        for pair in combinations(subset, 2):
            coefficient(pair)[:] += on_each_pair

    # Taken together, the products of a symmetric table may be submodular where each alone is not.
    degrees = np.indices((2,) * order).sum(axis=0)
    by_degree = np.column_stack([coefficient(tuple(range(d))) for d in range(order + 1)])
    by_degree[:, :3] = 0
    uneven = _cleaned(coefficients - by_degree[:, degrees], tables)[:, degrees > 2].any(axis=1)
    by_degree[uneven] = 0
    add_symmetric(tuple(range(order)), by_degree)
    for degree in range(3, order + 1) if uneven.any() else ():
        for subset in combinations(range(order), degree):
            alone = np.outer(coefficient(subset) * uneven, np.arange(degree + 1) == degree)
            add_symmetric(subset, alone)
    for pair in combinations(range(order), 2):
        quadratic.add_products(scopes[:, pair], _cleaned(coefficient(pair), tables))
    for axis in range(order):
        quadratic.add_linear(scopes[:, axis], coefficient((axis,)))
    return quadratic.reduction(math.fsum(np.broadcast_to(coefficient(()), count)))


def _polynomial(tables: Floats) -> Floats:
    """Give the coefficient of each product of labels, by the Möbius transform."""
    coefficients = tables.copy()
    for axis in range(1, tables.ndim):
        at_zero, at_one = np.moveaxis(coefficients, axis, 0)
        at_one -= at_zero
    return _cleaned(coefficients, tables)


def _cleaned(values: Floats, tables: Floats) -> Floats:
    """Zero what is only the rounding error of sums over each table, lest it break submodularity."""
    entries = tables.reshape(len(tables), -1)
    rounding = 4 * np.finfo(float).eps * np.abs(entries).sum(axis=1)
    return np.where(np.abs(values) <= rounding.reshape((-1,) + (1,) * (values.ndim - 1)), 0, values)


class _Quadratic:
    """A polynomial of degree two in 0-1 labels, which gains auxiliary nodes as it is built."""

    def __init__(self, n_nodes: int) -> None:
        self._linear = [np.zeros(n_nodes)]
        self._edges, self._products = [np.empty((0, 2), np.intp)], [np.empty(0)]
        self._n_nodes = n_nodes

    def add_linear(self, nodes: NDArray[np.intp], coefficients: Floats) -> None:
        np.add.at(self._linear[0], nodes, coefficients)

    def add_products(self, pairs: Scopes, coefficients: Floats) -> None:
        coefficients = np.broadcast_to(coefficients, len(pairs))
        self._edges.append(pairs[coefficients != 0])
        self._products.append(coefficients[coefficients != 0])

    def add_symmetric(self, scopes: Scopes, by_degree: Floats) -> Floats:
        """Add ``Σ_d by_degree[d] · C(s, d)``, where ``s`` counts a scope's ones and ``d ≥ 3``.

        With second differences ``δ_k`` in ``s``, of which ``δ`` is the largest, this equals
        ``δ · C(s, 2) + Σ_k (δ − δ_k) · min_w w · (k − s)``. Each ``w`` is an auxiliary node.
        ``δ`` is given back, to be added to the product of each pair of the scope.
        """
        counts = range(by_degree.shape[1])
        values = by_degree @ np.array([[math.comb(s, d) for s in counts] for d in counts])
        bends = np.diff(values, 2)
        largest = np.asarray(bends.max(axis=1))
        for k, excess in enumerate(_cleaned(largest[:, None] - bends, values).T, start=1):
            rows = np.flatnonzero(np.broadcast_to(excess, len(scopes)))
            weights = np.broadcast_to(excess, len(scopes))[rows]
            check_memory(100 * (self._n_nodes + len(rows)) * scopes.shape[1], _WHAT)
            auxiliary = self._n_nodes + np.arange(len(rows))
            self._n_nodes += len(rows)
            self._linear.append(k * weights)
            for nodes in scopes[rows].T:
                self.add_products(np.column_stack([nodes, auxiliary]), -weights)
        return largest

    def reduction(self, constant: float) -> Reduction:
        costs = np.outer(np.concatenate(self._linear), [0, 1])
        tables = np.concatenate(self._products)[:, None, None] * np.array([[0, 0], [0, 1]])
        return Reduction(costs, np.concatenate(self._edges), tables, constant)


def _pn_potts(scopes: Scopes, tables: Floats, n_nodes: int) -> Reduction | None:
    """Reduce tables that cost one amount unless all nodes agree, and then no more; or give None.

    An auxiliary node takes the label that all agree on, or else a free label. That lies halfway
    between any two others, so the edges to it are a metric.
    """
    (count, order), n_labels = scopes.shape, tables.shape[1]
    diagonal: Any = (slice(None), *[np.arange(n_labels)] * order)
    agreeing, apart = tables[diagonal], tables.reshape(len(tables), -1)[:, 1:2]
    expected = np.broadcast_to(apart.reshape((-1,) + (1,) * order), tables.shape).copy()
    expected[diagonal] = np.minimum(agreeing, apart)
    if not np.array_equal(tables, expected):
        return None
    check_memory(8 * scopes.size * (n_labels + 1) ** 2, _WHAT)
    strength = apart - agreeing.min(axis=1, keepdims=True)
    costs = np.zeros((n_nodes + count, n_labels + 1))
    costs[n_nodes:] = np.hstack([agreeing, apart - order * strength / 2])
    metric = 1 - np.eye(n_labels + 1)
    metric[:-1, -1] = metric[-1, :-1] = 0.5
    on_edges = np.broadcast_to(strength, scopes.shape).reshape(-1, 1, 1) * metric
    edges = np.column_stack([scopes.ravel(), n_nodes + np.arange(count).repeat(order)])
    return Reduction(costs, edges, on_edges)
