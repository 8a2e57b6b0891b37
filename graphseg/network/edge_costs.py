"""The factor group on a graph's own edges, in three shapes, from cheapest to most general."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.jit import read_only
from ..core.limits import check_memory
from .costs import finite_part, has_infinity, highest, lowest, times, weighted
from .graph import Graph
from .groups import FactorGroup
from .tally import Tally, sum_by_bin, tally_potts, tally_shared, tally_tables
from .topology import EdgeArrays, Topology

_MILD = 1e6  # Added to a number this many times as large, a float keeps ten digits.


@dataclass(frozen=True, eq=False)
class EdgeCosts(FactorGroup):
    """A table of costs on each edge of the graph, however it is held.

    `as_tables` and `costs_at` always serve. A kernel with a faster path for one table, or for
    rewards, asks `as_shared`, `as_rewards` or `agreement_rewards`, which may give ``None``.
    """

    kind = "edges"
    description = "edge costs"

    @property
    @abstractmethod
    def n_labels(self) -> int:
        """The side of a table."""

    @property
    @abstractmethod
    def blocks(self) -> EdgeArrays:
        """Whatever differs from edge to edge. Two edges' values add as their costs do."""

    @abstractmethod
    def with_blocks(self, graph: Topology, blocks: EdgeArrays) -> Self:
        """Give costs of this shape on other edges."""

    @abstractmethod
    def lookup(self, values: NDArray[Any], first: Any, second: Any) -> NDArray[np.float64]:
        """Give the costs of edges that have these ``values`` from `blocks`, and these labels.

        The labels broadcast together, with the edges' axes first and then any more.
        """

    @property
    def is_potts(self) -> bool:
        """Whether one table serves, in which equal labels are free and all others cost the same."""
        return False

    @property
    def is_symmetric(self) -> bool:
        """Whether it is known that no edge's cost changes if its ends are exchanged."""
        return False

    def as_shared(self) -> "SharedTable | None":
        """Give the costs as strengths times one table, if they are held so."""
        return None

    def as_rewards(self) -> "LabelRewards | None":
        """Give the costs as a reward for agreeing on each label, if they are held so."""
        return None

    def agreement_rewards(self) -> EdgeArrays | None:
        """Give what each edge saves if its ends agree, where all other pairs cost the same.

        The last axis has one entry, or one for each label. A block with no other axis is uniform.
        """
        return None

    def as_tables(self) -> "EdgeTables":
        """Write out a table for each edge."""
        _check_tables_fit(self.graph, self.n_labels)
        labels = np.arange(self.n_labels)
        tables = []
        for block, shape in enumerate(self.graph.block_shapes):
            column = labels.reshape((1,) * len(shape) + (-1, 1))
            tables.append(self.costs_at(block, column, labels))
        return EdgeTables(self.graph, tuple(tables))

    def costs_at(self, block: int, first: Any, second: Any) -> NDArray[np.float64]:
        """Give a block's costs for labels that broadcast to its shape, and then any more axes."""
        values, shape = self.blocks[block], self.graph.block_shapes[block]
        return self.lookup(values if values.ndim else np.broadcast_to(values, shape), first, second)

    def has_costs(self) -> NDArray[np.bool_]:
        """Mark the edges, in the order of ``graph.edges``, on which some cost is not zero."""
        values = self.graph.pack_edges(self.blocks)
        return np.asarray((values != 0).any(axis=tuple(range(1, values.ndim))))

    def conditional_costs(self, labels: NDArray[np.int32]) -> NDArray[np.float64]:
        ends, values = self.graph.edges, self.graph.pack_edges(self.blocks)
        first, second = self.graph.pack(labels)[ends.T][..., None]
        each = np.arange(self.n_labels)[None]
        at_ends = self.lookup(values, each, second), self.lookup(values, first, each)
        return np.add(*map(sum_by_bin, at_ends, ends.T, [self.graph.n_nodes] * 2))

    def packed(self, graph: Topology) -> Self:
        """Move the costs to the same edges held as a `Graph`, in float64."""
        values = self.graph.pack_edges(self.blocks).astype(np.float64, copy=False)
        return self.with_blocks(graph, (values,))

    def cropped(self, graph: Topology, box: tuple[slice, ...]) -> Self:
        blocks = []
        for values, shape in zip(self.blocks, graph.block_shapes, strict=True):
            part = (slice(at.start, at.start + side) for at, side in zip(box, shape, strict=True))
            blocks.append(values[tuple(part)].copy() if values.ndim else values)
        return self.with_blocks(graph, tuple(blocks))

    def on_edges(self, graph: Topology, edges: NDArray[Any]) -> Self:
        """Keep some edges of packed costs, as those of another `Graph`."""
        return self.with_blocks(graph, (self.blocks[0][edges],))

    def merged(self, ends: NDArray[np.integer], values: NDArray[Any], n_nodes: int) -> Self:
        """Give costs of this shape on a new `Graph`, with the values of repeated edges added up.

        Under one table that is not symmetric, an edge is kept in each direction.
        """
        if self.is_symmetric:
            ends = np.sort(ends, axis=1)
        keys, edge_of = np.unique(ends @ np.array([n_nodes, 1], np.int64), return_inverse=True)
        graph = Graph(n_nodes, np.column_stack(np.divmod(keys, max(n_nodes, 1))))
        return self.with_blocks(graph, (sum_by_bin(values, edge_of, len(keys)),))


@dataclass(frozen=True, eq=False)
class SharedTable(EdgeCosts):
    """Edge ``e`` costs ``strength[e] * table[a, b]``, where zero times infinity is zero.

    A block's strength has no axes if it is the same on all of its edges.
    """

    table: NDArray[np.float64]
    strength: EdgeArrays

    @property
    def n_labels(self) -> int:
        return len(self.table)

    @property
    def blocks(self) -> EdgeArrays:
        return self.strength

    def with_blocks(self, graph: Topology, blocks: EdgeArrays) -> Self:
        return type(self)(graph, self.table, blocks)

    def lookup(self, values: NDArray[Any], first: Any, second: Any) -> NDArray[np.float64]:
        costs = self.table[first, second]
        return times(values.reshape(values.shape + (1,) * (costs.ndim - values.ndim)), costs)

    @cached_property
    def is_potts(self) -> bool:
        apart = self.table[0, -1]
        others = np.count_nonzero(self.table != apart)  # These must be the diagonal, or none.
        free = not np.count_nonzero(self.table.diagonal())
        return free and others == len(self.table) * bool(apart)

    @property
    def is_symmetric(self) -> bool:
        return bool((self.table == self.table.T).all())

    def as_shared(self) -> Self:
        return self

    def agreement_rewards(self) -> EdgeArrays | None:
        if not self.is_potts:
            return None
        if 0 < (apart := self.table[0, -1]) < np.inf:  # No product is then zero times infinity.
            return tuple(weighted(np.asarray(s[..., None], float), apart) for s in self.strength)
        return tuple(times(block[..., None], self.table[0, -1:]) for block in self.strength)

    def has_costs(self) -> NDArray[np.bool_]:
        return super().has_costs() & self.table.any()

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        if self.is_potts:
            return tally_potts(self.graph, self.table.item(0, -1), self.strength, labels)
        return tally_shared(self.graph, self.table, self.strength, labels)

    def weighted(self, weight: float) -> EdgeCosts:
        """Multiply by a weight, keeping forbidden pairs forbidden."""
        if weight == 1:
            return self
        if weight <= 0 and any(map(has_infinity, self.strength)):
            return self.as_tables().weighted(weight)
        return SharedTable(self.graph, weighted(self.table, weight), self.strength)


class PottsTable(SharedTable):
    """Strengths times `potts_table`, which is known to be Potts without being read."""

    is_potts = is_symmetric = True


@dataclass(frozen=True, eq=False)
class LabelRewards(EdgeCosts):
    """Edge ``e`` costs ``−rewards[e, k]`` if both of its ends take label ``k``, and else 0."""

    rewards: EdgeArrays

    @property
    def n_labels(self) -> int:
        return int(self.rewards[0].shape[-1])

    @property
    def blocks(self) -> EdgeArrays:
        return self.rewards

    def with_blocks(self, graph: Topology, blocks: EdgeArrays) -> Self:
        return type(self)(graph, blocks)

    def lookup(self, values: NDArray[Any], first: Any, second: Any) -> NDArray[np.float64]:
        agree = first == second
        earned = values[(*_places(values.shape[:-1], agree.ndim), first)]
        return np.where(agree, -earned, np.float64(0))

    @property
    def is_symmetric(self) -> bool:
        return True

    def as_rewards(self) -> Self:
        return self

    def agreement_rewards(self) -> EdgeArrays:
        return self.rewards

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        paid = tally_tables(self.graph, self.rewards, labels, agreeing_only=True)
        return Tally(-paid.finite, 0)


@dataclass(frozen=True, eq=False)
class EdgeTables(EdgeCosts):
    """Edge ``e`` costs ``tables[e, a, b]``."""

    tables: EdgeArrays

    @property
    def n_labels(self) -> int:
        return int(self.tables[0].shape[-1])

    @property
    def blocks(self) -> EdgeArrays:
        return self.tables

    def with_blocks(self, graph: Topology, blocks: EdgeArrays) -> Self:
        return type(self)(graph, blocks)

    def lookup(self, values: NDArray[Any], first: Any, second: Any) -> NDArray[np.float64]:
        places = _places(values.shape[:-2], max(np.ndim(first), np.ndim(second)))
        return np.asarray(values[(*places, first, second)], np.float64)

    def as_tables(self) -> Self:
        return self

    def merged(self, ends: NDArray[np.integer], values: NDArray[Any], n_nodes: int) -> Self:
        turned = np.where((ends[:, 0] > ends[:, 1])[:, None, None], values.swapaxes(1, 2), values)
        return super().merged(np.sort(ends, axis=1), turned, n_nodes)

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        return tally_tables(self.graph, self.tables, labels)

    def weighted(self, weight: float) -> "EdgeTables":
        """Multiply by a weight, keeping forbidden pairs forbidden."""
        return EdgeTables(self.graph, tuple(weighted(block, weight) for block in self.tables))


def _places(shape: tuple[int, ...], ndim: int) -> tuple[NDArray[np.intp], ...]:
    """Give the indices of each edge, which broadcast against labels that have ``ndim`` axes."""
    return np.indices(shape + (1,) * (ndim - len(shape)), sparse=True)[: len(shape)]


@lru_cache(maxsize=2)
def potts_table(n_labels: int) -> NDArray[np.float64]:
    """Give the table in which equal labels cost 0, and all others 1. A partition's is 2×2."""
    return read_only(1 - np.eye(n_labels or 2))


def sum_edge_costs(
    parts: list[EdgeCosts], graph: Topology, n_labels: int
) -> tuple[EdgeCosts, float]:
    """Add edge costs in the cheapest shape that holds them. Give the sum, and a constant beside."""
    if len(parts) == 1 and n_labels > 1 and type(parts[0]) is PottsTable:
        return parts[0], 0.0
    parts = [part for part in parts if not (one := part.as_shared()) or np.count_nonzero(one.table)]
    if len(parts) == 1:
        return parts[0], 0.0
    if not parts:
        return SharedTable(graph, potts_table(n_labels), (np.zeros(()),) * len(graph.ends)), 0.0
    shared: list[SharedTable] = []
    for part in parts:
        if one := part.as_shared():
            _merge_into(shared, one)
    others = [part for part in parts if not part.as_shared()]
    if len(shared) + len(others) == 1:
        return [*shared, *others][0], 0.0
    rewards = [found.rewards for part in others if (found := part.as_rewards())]
    if len(rewards) == len(others) and all(_is_mild_potts(part, rewards) for part in shared):
        return _sum_as_rewards(rewards, shared, graph)
    tables = (part.as_tables().tables for part in [*shared, *others])
    return EdgeTables(graph, reduce(_add, tables)), 0.0


def _merge_into(merged: list[SharedTable], part: SharedTable) -> None:
    """Add ``part`` to an earlier one that has its table or its strengths, or else append it."""
    for index, earlier in enumerate(merged):
        if ratio := _ratio(part.table, earlier.table):
            strength = _add(earlier.strength, tuple(weighted(s, ratio) for s in part.strength))
            if not has_infinity(part.table) or all(np.all(s >= 0) for s in strength):
                merged[index] = SharedTable(part.graph, earlier.table, strength)
                return
        uniform = not any(block.ndim for block in part.strength + earlier.strength)
        if uniform and (ratio := _ratio(np.array(part.strength), np.array(earlier.strength))):
            table = earlier.table + ratio * part.table
            if not any(map(has_infinity, part.strength)):
                merged[index] = SharedTable(part.graph, table, earlier.strength)
                return
    merged.append(part)


def _ratio(a: NDArray[Any], b: NDArray[Any]) -> float | None:
    """Give the positive number that turns ``b`` into ``a``, if there is one."""
    size_a, size_b = _size(finite_part(a)), _size(finite_part(b))
    ratio = size_a / size_b if size_a and size_b else 1.0
    scaled = ratio * b
    alike = not np.count_nonzero(a != scaled) or np.allclose(a, scaled, rtol=1e-14, atol=0)
    return ratio if alike else None


def _is_mild_potts(costs: SharedTable, rewards: list[EdgeArrays]) -> bool:
    """Tell whether costs are Potts, and too small to swallow the rewards when added to them."""
    if not costs.is_potts or any(map(has_infinity, (costs.table, *costs.strength))):
        return False
    largest = max((_size(block) for part in rewards for block in part), default=0.0)
    return abs(costs.table[0, -1]) * max(map(_size, costs.strength)) <= _MILD * (largest or 1)


def _size(values: NDArray[Any]) -> float:
    return max(highest(values), -lowest(values))


def _sum_as_rewards(
    rewards: list[EdgeArrays], potts: list[SharedTable], graph: Topology
) -> tuple[EdgeCosts, float]:
    # A penalty for differing is a constant, less the same reward for agreeing on any label.
    penalties = [tuple(weighted(s, part.table[0, -1]) for s in part.strength) for part in potts]
    constant = sum(graph.pack_edges(penalty).sum(dtype=np.float64) for penalty in penalties)
    n_labels = rewards[0][0].shape[-1] if rewards else len(potts[0].table)
    zeros = tuple(np.zeros((*shape, n_labels)) for shape in graph.block_shapes)
    each_label = [tuple(block[..., None] for block in penalty) for penalty in penalties]
    return LabelRewards(graph, reduce(_add, rewards + each_label, zeros)), float(constant)


def _add(first: EdgeArrays, second: EdgeArrays) -> EdgeArrays:
    sums = (np.add(a, b, dtype=np.float64) for a, b in zip(first, second, strict=True))
    return tuple(map(np.asarray, sums))


def _check_tables_fit(graph: Topology, n_labels: int) -> None:
    check_memory(
        3 * 8 * n_labels**2 * sum(map(math.prod, graph.block_shapes)),
        f"A {n_labels}×{n_labels} table for each edge",
        "Use edge terms that share one table, or a smaller crop.",
    )
