"""Factors of any order: tables of costs over any number of nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, as_real_array, first_place
from ..core.errors import InputError, UnsupportedNetworkError
from .costs import as_costs, finite_part, weighted
from .groups import FactorGroup, Reduction
from .order_reduction import reduce_order
from .tally import Tally, sum_by_bin
from .terms import Term
from .topology import Topology


@dataclass(frozen=True, eq=False)
class FactorTables(FactorGroup):
    """Factor ``f`` costs ``tables[f][labels[scopes[f]]]``.

    Attributes
    ----------
    n_labels : int
        The network's number of labels.
    scopes : (F, r) ndarray of intp
        The nodes of each factor, all different, numbered in the order of ``graph.pack``. In a
        `FlatNetwork`, ``F`` is at least 1 and ``r`` at least 2.
    tables : (1 or F, k1, …, kr) ndarray of float64
        One table, or one for each factor. ``+inf`` forbids an entry. A node on a short axis has
        only that many states, and the node costs of a `FlatNetwork` forbid it the rest.
    """

    kind = "factors"
    description = "factor tables (gs.FactorTerm)"

    n_labels: int
    scopes: NDArray[np.intp]
    tables: NDArray[np.float64]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of states on each axis of a table."""
        return self.tables.shape[1:]

    def costs_at(self, states: Sequence[NDArray[np.integer]]) -> NDArray[np.float64]:
        """Give each factor's costs, from an ``(F, ...)`` array of labels for each axis."""
        rows = np.arange(len(self.tables)).reshape((-1,) + (1,) * (states[0].ndim - 1))
        within = [np.minimum(each, size - 1) for each, size in zip(states, self.sizes, strict=True)]
        return self.tables[(rows, *within)]

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        states = self.graph.pack(labels)[self.scopes]
        costs = self.costs_at(list(states.T))
        forbidden = costs == np.inf
        if min(self.sizes) < self.n_labels:
            forbidden |= (states >= self.sizes).any(axis=1)
        return Tally(float(costs.sum(where=~forbidden)), int(np.count_nonzero(forbidden)))

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        states = list(self.graph.pack(labels)[self.scopes].T[..., None])
        each = np.broadcast_to(np.arange(self.n_labels), (len(self.scopes), self.n_labels))
        total = np.zeros((self.graph.n_nodes, self.n_labels))
        for axis, size in enumerate(self.sizes):
            costs = self.costs_at([*states[:axis], each, *states[axis + 1 :]])
            costs[:, size:] = np.inf
            total += sum_by_bin(costs, self.scopes[:, axis], len(total))
        return total

    def state_counts(self) -> NDArray[np.intp] | None:
        if min(self.sizes) == self.n_labels:
            return None
        counts = np.full(self.graph.n_nodes, self.n_labels)
        for nodes, size in zip(self.scopes.T, self.sizes, strict=True):
            counts[nodes] = np.minimum(counts[nodes], size)
        return counts

    def simplest(self) -> "FactorTables | NDArray[np.float64]":
        """Give the group itself or, if it ties no nodes together, its ``(*shape, K)`` costs."""
        if len(self.sizes) > 1 and len(self.scopes):
            return self
        costs = self.conditional_costs(np.zeros(self.graph.shape, np.int32))
        return self.graph.unpack(costs, 0)

    def conditioned(self, held: NDArray[np.int32]) -> list[FactorGroup | NDArray[np.float64]]:
        """Slice the tables at the held nodes' labels, which lowers the factors' order."""
        states = held[self.scopes]
        free = states < 0
        if free.all():
            return [self]
        free[:, 0] |= ~free.any(axis=1)  # A constant stays as a cost of its first node.
        patterns, pattern_of = np.unique(free, axis=0, return_inverse=True)
        parts: list[FactorGroup | NDArray[np.float64]] = []
        for number, kept in enumerate(patterns):
            rows = np.flatnonzero(pattern_of == number)
            held_first = self.tables.transpose(0, *1 + np.argsort(kept, kind="stable"))
            own = rows if len(self.tables) > 1 else np.zeros(1, np.intp)
            tables = held_first[(own, *states[rows][:, ~kept].T)]
            parts.append(replace(self, scopes=self.scopes[rows][:, kept], tables=tables).simplest())
        return parts

    def reduction(self, sums: bool) -> Reduction | None:
        return reduce_order(self.scopes, self.tables, self.graph.n_nodes, self.n_labels, sums)

    def extended(self, graph: Topology, n_labels: int) -> Self:
        return replace(self, graph=graph, n_labels=n_labels)


class FactorTerm(Term):
    """Tables of costs over any number of nodes: ``Σ_f costs[f][y[scopes[f]]]``, with one weight.

    Parameters
    ----------
    scopes : (F, r) array_like of int
        The ``r`` different nodes of each factor. A grid's are numbered in C order, as by
        `numpy.ravel_multi_index`. A factor with a node outside the mask is left out.
    costs : (K,) * r or (F, K, …, K) array_like
        One table for all factors, or one for each; ``+inf`` forbids an entry. An axis may be
        shorter than ``K``, and its nodes then have only that many states.

    Examples
    --------
    >>> from graphseg import Graph, MarkovNetwork
    >>> odd = np.indices((2, 2, 2)).sum(axis=0) % 2
    >>> net = MarkovNetwork(Graph(4), 2).add("parity", FactorTerm([(0, 1, 2), (1, 2, 3)], odd))
    >>> net.energy([1, 0, 1, 0])
    1.0

    References
    ----------
    Kschischang, Frey and Loeliger (2001). Factor graphs and the sum-product algorithm.
    """

    group: FactorTables

    def __init__(self, scopes: ArrayLike, costs: ArrayLike) -> None:
        self.scopes = as_integer_array(scopes, "The scopes")
        self.costs = as_real_array(costs, "The factors' costs")
        if self.scopes.ndim != 2 or not self.scopes.shape[1]:
            raise InputError(
                f"The scopes must have shape (F, r), a row of nodes for each factor, not "
                f"{self.scopes.shape}. Give factors of each order a term of their own."
            )
        self.is_unary = self.scopes.shape[1] == 1

    def check(self, n_labels: int) -> None:
        scopes, graph = self._checked_scopes(), self.graph
        tables = self._checked_tables(n_labels)
        if graph.mask is not None:
            scopes = graph.unpack(np.arange(graph.n_nodes)).ravel()[scopes]
            kept = (scopes >= 0).all(axis=1)
            scopes, tables = scopes[kept], tables if len(tables) == 1 else tables[kept]
        tables = as_costs(
            tables.astype(np.float64, copy=False),
            "The factors' costs",
            describe=lambda place: f"labels {place[1:]} of table {place[0]}",
        )
        self.group = FactorTables(graph, n_labels, scopes, tables)

    def _checked_scopes(self) -> NDArray[np.intp]:
        scopes, n_nodes = np.array(self.scopes, np.intp, order="C"), math.prod(self.graph.shape)
        in_order = np.sort(scopes, axis=1)
        if scopes.size and not 0 <= in_order[:, 0].min() <= in_order[:, -1].max() < n_nodes:
            place = first_place((scopes < 0) | (scopes >= n_nodes))
            raise InputError(
                f"Factor {place[0]} is over node {self.scopes[place]}, which is out of range: "
                f"number the nodes from 0 to {n_nodes - 1}."
            )
        if np.count_nonzero(twice := in_order[:, 1:] == in_order[:, :-1]):
            place = first_place(twice)
            raise InputError(
                f"Factor {place[0]} names node {in_order[place]} twice. Name it once, and give "
                "the table's diagonal."
            )
        return scopes

    def _checked_tables(self, n_labels: int) -> NDArray[Any]:
        (count, order), shape = self.scopes.shape, self.costs.shape
        if not n_labels:
            raise InputError("A partition has no fixed labels, so it takes no factor tables.")
        fits = len(shape) == order or (len(shape) == order + 1 and shape[0] == count)
        if not fits or not all(1 <= size <= n_labels for size in shape[-order:]):
            raise InputError(
                f"The factors' costs have shape {shape}, but scopes of shape {(count, order)} need "
                f"{(n_labels,) * order} for one table, or {(count,) + (n_labels,) * order} for one "
                "each. An axis of labels may be shorter, but not longer."
            )
        return self.costs[None] if len(shape) == order else self.costs

    def weighted(self, weights: NDArray[np.float64]) -> FactorTables | NDArray[np.float64]:
        if weights[0] == 1:
            return self.group.simplest()
        return replace(self.group, tables=weighted(self.group.tables, weights[0])).simplest()

    def evaluate(self, labels: NDArray[np.int32]) -> tuple[NDArray[np.float64], bool]:
        finite, forbidden = self.group.tally(labels)
        return np.array([finite]), not forbidden

    def expected_features(
        self, marginals: NDArray[np.float64], factor_marginals: NDArray[np.float64] | None
    ) -> NDArray[np.float64]:
        scopes, tables = self.group.scopes, finite_part(self.group.tables)
        if not len(scopes):
            return np.zeros(1)
        if self.is_unary:
            factor_marginals = marginals[scopes[:, 0], : tables.shape[1]]
        if factor_marginals is None:
            raise UnsupportedNetworkError(
                "The mean of a FactorTerm needs its factors' marginals, which this engine does not "
                "give. Use 'exact', 'bp' or 'gibbs', with edge_marginals=True."
            )
        return np.array([(tables * factor_marginals).sum()])

    def relabelled(self, source: NDArray[np.intp]) -> Self:
        entries: Any = (..., *np.ix_(*(source[source < size] for size in self.group.sizes)))
        return self.replaced(costs=self.costs[entries])
