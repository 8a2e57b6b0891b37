"""A network as a factor graph: tables over any number of nodes, in compressed sparse rows."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import Int, inline, lean_inline
from ..core.limits import check_memory
from ..network.costs import finite_part, has_infinity, times
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from .adjacency import breadth_first, sort_arcs
from .prepared import SAMPLE_SIZE, CostScale, PreparedNetwork
from .rows import Index, Row

Integers = NDArray[np.int64]


class Factors(NamedTuple):
    """Factor ``f`` has the *slots* ``starts[f]:starts[f + 1]``, one for each axis of its table.

    Attributes
    ----------
    nodes, sizes, strides, owners : (n_slots,)
        Each slot's node, the length and the stride of its axis, and its factor.
    offsets : (n_factors,)
        Where each table begins in ``entries``. Factors may share one.
    node_starts, node_slots
        Node ``i`` is in the slots ``node_slots[node_starts[i]:node_starts[i + 1]]``.
    """

    starts: Integers
    nodes: Integers
    sizes: Integers
    strides: Integers
    owners: Integers
    offsets: Integers
    entries: NDArray[np.float64]
    node_starts: Integers
    node_slots: Integers


class Block(NamedTuple):
    """Like factors: factor ``f`` is over ``scopes[f]``, and has ``tables[table_of[f]]``."""

    scopes: NDArray[np.intp]
    tables: NDArray[np.float64]
    table_of: NDArray[np.intp]


def blocks_of(flat: FlatNetwork) -> list[Block]:
    """Give a network's factor tables, without its edges."""
    return [
        Block(group.scopes, group.tables, np.arange(len(group.scopes)) % len(group.tables))
        for group in flat.groups_of(FactorTables)
    ]


def factors_of(blocks: Sequence[Block], n_nodes: int) -> Factors:
    """List the factors of some blocks, one block after another."""
    check_memory(
        sum(8 * block.tables.size + 64 * block.scopes.size for block in blocks), "The factor graph"
    )
    orders, sizes, strides, offsets, used = [], [], [], [], 0
    for scopes, tables, table_of in blocks:
        shape = tables.shape[1:]
        orders.append(np.full(len(scopes), len(shape)))
        sizes.append(np.tile(shape, len(scopes)))
        strides.append(np.tile(math.prod(shape) // np.cumprod(shape), len(scopes)))
        offsets.append(used + math.prod(shape) * table_of)
        used += tables.size
    nodes, order = _joined([block.scopes for block in blocks]), _joined(orders)
    return Factors(
        starts_of(order),
        nodes,
        _joined(sizes),
        _joined(strides),
        np.repeat(np.arange(len(order)), order),
        _joined(offsets),
        np.concatenate([[], *(block.tables for block in blocks)], axis=None),
        starts_of(np.bincount(nodes, minlength=n_nodes)),
        np.argsort(nodes, kind="stable"),
    )


def starts_of(lengths: NDArray[np.integer]) -> Integers:
    """Give where each of some consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], lengths.cumsum()])


def _joined(parts: Sequence[NDArray[Any]]) -> Integers:
    return np.concatenate([np.empty(0, np.int64), *parts], axis=None)


class FactorGraph(PreparedNetwork):
    """A network's edges and factor tables, all as `Factors`.

    Parameters
    ----------
    source : FlatNetwork
        The network.
    edges : (n_edges,) ndarray of bool, optional
        The edges that become factors: by default, those that have any cost.
    """

    def __init__(self, source: FlatNetwork, edges: NDArray[np.bool_] | None = None) -> None:
        super().__init__(source)
        self._edges = self.flat.pairs.has_costs() if edges is None else edges
        self._tables = blocks_of(self.flat)
        self._scopes = [self.flat.graph.edges[self._edges], *(b.scopes for b in self._tables)]
        self._shapes = [(self.n_labels,) * 2, *(b.tables.shape[1:] for b in self._tables)]
        self.n_factors = sum(map(len, self._scopes))

    @cached_property
    def blocks(self) -> list[Block]:
        """The edges, and then each group of tables."""
        pairs, values = self.flat.pairs, self.flat.pairs.blocks[0][self._edges]
        table_of, labels = np.arange(len(values)), np.arange(self.n_labels)
        if shared := pairs.as_shared():
            values, table_of = np.unique(values, return_inverse=True)
        check_memory(24 * len(values) * self.n_labels**2, "A table for each edge")
        if shared:
            tables = times(values[:, None, None], shared.table)
        else:
            tables = pairs.lookup(values, labels[None, :, None], labels)
        return [Block(self._scopes[0], tables, table_of), *self._tables]

    @cached_property
    def factors(self) -> Factors:
        """The factors, as kernels read them."""
        return factors_of(self.blocks, self.n_nodes)

    @cached_property
    def table_sizes(self) -> Integers:
        """The number of entries of each factor."""
        return np.repeat(list(map(math.prod, self._shapes)), list(map(len, self._scopes)))

    @cached_property
    def neighbours(self) -> NDArray[np.intp]:
        """The ``(n, 2)`` pairs of nodes that share a factor, some of them more than once."""
        pairs = (s[:, list(combinations(range(s.shape[1]), 2))] for s in self._scopes)
        return np.concatenate([each.reshape(-1, 2) for each in pairs])

    @cached_property
    def tree_order(self) -> NDArray[np.int64] | None:
        n_slots, n_vertices = sum(s.size for s in self._scopes), self.n_nodes + self.n_factors
        if n_slots >= max(n_vertices, 1):
            return None
        ends = np.column_stack([self.factors.nodes, self.n_nodes + self.factors.owners])
        order, components = breadth_first(*sort_arcs(ends.ravel(), n_vertices)[:2])
        return order[order < self.n_nodes] if n_slots + components == n_vertices else None

    @cached_property
    def scale(self) -> CostScale:
        lowest, highest = [], []
        for _, tables, table_of in self.blocks:
            finite, axes = finite_part(tables), tuple(range(1, tables.ndim))
            lowest.append(finite.min(axis=axes)[table_of])
            highest.append(finite.max(axis=axes)[table_of])
        low, entries = np.concatenate(lowest), self.factors.entries
        # Evenly spaced entries could all fall on one place in the tables.
        places = np.random.default_rng(0).random(min(len(entries), SAMPLE_SIZE)) * len(entries)
        return CostScale(
            np.maximum(-low, np.concatenate(highest)),
            low,
            lambda: finite_part(
                entries[places.astype(int)] if places.size < entries.size else entries
            ),
        )

    @cached_property
    def has_hard_constraints(self) -> bool:
        return has_infinity(self.factors.entries)

    @cached_property
    def has_integer_costs(self) -> bool:
        return all(
            (part == np.floor(part)).all() for part in (self.factors.entries, self.flat.costs)
        )

    @property
    def sweep_steps(self) -> int:
        slots = (s.size * (self.n_labels + s.shape[1]) for s in self._scopes)
        return self.n_labels * self.n_nodes + sum(slots) + 1

    @property
    def message_steps(self) -> float:
        tables = zip(self._scopes, self._shapes, strict=True)
        return self.sweep_steps + sum(s.size * s.shape[1] * math.prod(shape) for s, shape in tables)

    def as_factor_graph(self) -> "FactorGraph":
        return self

    def unpack_marginals(
        self, nodes: NDArray[np.float64], tables: NDArray[np.float64]
    ) -> dict[str, Any]:
        """Give `Solution`'s edge and factor marginals, from those of all tables in one array."""
        ends = starts_of(self.table_sizes)[np.cumsum(list(map(len, self._scopes)))]
        parts = zip(np.split(tables, ends[:-1]), self._shapes, strict=True)
        kept, *others = (part.reshape(-1, *shape) for part, shape in parts)
        first, second = nodes[self.flat.graph.edges.T]
        edges = first[:, :, None] * second[:, None, :]
        edges[self._edges] = kept
        return {"edge_marginals": edges, "factor_marginals": tuple(others)}


@inline
def slots_of(factors: Factors, node: Int) -> Integers:
    """Give the slots that a node is in."""
    return factors.node_slots[factors.node_starts[node] : factors.node_starts[np.int64(node) + 1]]


@inline
def scope_of(factors: Factors, factor: Int) -> Integers:
    """Give a factor's nodes."""
    return factors.nodes[factors.starts[factor] : factors.starts[factor + 1]]


@inline
def table_of(factors: Factors, factor: Int) -> Row:
    """Give a factor's entries."""
    first, start = factors.starts[factor], factors.offsets[factor]
    return factors.entries[start : start + factors.sizes[first] * factors.strides[first]]


@lean_inline
def row_start(factors: Factors, slot: Int, labels: NDArray[Any]) -> Int:
    """Give the entry at which a slot has label 0, and its factor's other nodes their ``labels``."""
    factor = Index(factors.owners[slot])
    start = factors.offsets[factor]
    for other in range(factors.starts[factor], factors.starts[factor + Index(1)]):
        if other != slot:
            start += _step(factors, Index(other), labels[Index(factors.nodes[Index(other)])])
    return start


@lean_inline
def entry(factors: Factors, slot: Int, start: Int, label: Int) -> float:
    """Give a factor's cost if a slot has this label, on the row from `row_start`."""
    return factors.entries[Index(start + _step(factors, Index(slot), label))]


@lean_inline
def _step(factors: Factors, slot: Int, label: Int) -> Int:
    # A label beyond a short axis is forbidden at its node, so any entry will do for it.
    within: Int = min(np.int64(label), factors.sizes[slot] - 1)
    return factors.strides[slot] * within


@lean_inline
def add_conditional_costs(
    factors: Factors, labels: NDArray[Any], node: Int, local: Row, cap: float
) -> None:
    """Add what a node's factors cost with each label, each at most ``cap``, given the others'."""
    for slot in slots_of(factors, node):
        start = row_start(factors, slot, labels)
        for label in range(len(local)):
            local[label] += min(entry(factors, slot, start, label), cap)


@lean_inline
def activate_neighbours(factors: Factors, node: Int, active: NDArray[np.bool_]) -> None:
    """Mark the other nodes of a node's factors."""
    for slot in slots_of(factors, node):
        for neighbour in scope_of(factors, factors.owners[slot]):
            active[neighbour] |= neighbour != np.int64(node)


@lean_inline
def label_at(factors: Factors, slot: Int, index: Int) -> Int:
    """Give a slot's label at an entry of its table."""
    return Index(index) // Index(factors.strides[slot]) % Index(factors.sizes[slot])
