"""The three shapes in which edge costs are held, from the cheapest to the most general."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.jit import read_only
from ..core.limits import check_memory
from .costs import finite_part, has_infinity, highest, lowest, times, weighted
from .graph import Graph
from .tally import Tally, tally_potts, tally_shared, tally_tables
from .topology import EdgeArrays, Topology

_MILD = 1e6  # Added to a number this many times as large, a float keeps ten digits.


@dataclass(frozen=True, eq=False)
class SharedTable:
    """Edge ``e`` costs ``strength[e] * table[a, b]``, where zero times infinity is zero.

    A block's strength has no axes if it is the same on all of its edges.
    """

    graph: Topology
    table: NDArray[np.float64]
    strength: EdgeArrays

    @cached_property
    def is_potts(self) -> bool:
        """Whether equal labels are free, and all unequal ones cost the same."""
        apart = self.table[0, -1]
        others = np.count_nonzero(self.table != apart)  # These must be the diagonal, or none.
        return not np.count_nonzero(self.table.diagonal()) and others == len(self.table) * bool(
            apart
        )

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        """Add up the costs of a labelling."""
        if self.is_potts:
            return tally_potts(self.graph, self.table[0, -1], self.strength, labels)
        return tally_shared(self.graph, self.table, self.strength, labels)

    def weighted(self, weight: float) -> "EdgeCosts":
        """Multiply by a weight, keeping forbidden pairs forbidden."""
        if weight == 1:
            return self
        if weight <= 0 and any(map(has_infinity, self.strength)):
            return self.as_tables().weighted(weight)
        return SharedTable(self.graph, weighted(self.table, weight), self.strength)

    def packed(self, graph: Graph) -> "SharedTable":
        """Move the costs to the same edges held as a `Graph`, in float64."""
        return SharedTable(graph, self.table, _pack(self.graph, self.strength))

    def as_tables(self) -> "EdgeTables":
        """Write out a table for each edge."""
        _check_tables_fit(self.graph, len(self.table))
        full = map(np.broadcast_to, self.strength, self.graph.block_shapes)
        return EdgeTables(self.graph, tuple(times(s[..., None, None], self.table) for s in full))


@dataclass(frozen=True, eq=False)
class LabelRewards:
    """Edge ``e`` costs ``−rewards[e, k]`` if both of its ends take label ``k``, and else 0."""

    graph: Topology
    rewards: EdgeArrays

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        """Add up the costs of a labelling."""
        paid = tally_tables(self.graph, self.rewards, labels, agreeing_only=True)
        return Tally(-paid.finite, 0)

    def packed(self, graph: Graph) -> "LabelRewards":
        """Move the costs to the same edges held as a `Graph`, in float64."""
        return LabelRewards(graph, _pack(self.graph, self.rewards))

    def as_tables(self) -> "EdgeTables":
        """Write out a table for each edge."""
        n_labels = self.rewards[0].shape[-1]
        _check_tables_fit(self.graph, n_labels)
        return EdgeTables(self.graph, tuple(-r[..., None] * np.eye(n_labels) for r in self.rewards))


@dataclass(frozen=True, eq=False)
class EdgeTables:
    """Edge ``e`` costs ``tables[e, a, b]``."""

    graph: Topology
    tables: EdgeArrays

    def tally(self, labels: NDArray[np.int32]) -> Tally:
        """Add up the costs of a labelling."""
        return tally_tables(self.graph, self.tables, labels)

    def weighted(self, weight: float) -> "EdgeTables":
        """Multiply by a weight, keeping forbidden pairs forbidden."""
        return EdgeTables(self.graph, tuple(weighted(block, weight) for block in self.tables))

    def packed(self, graph: Graph) -> "EdgeTables":
        """Move the costs to the same edges held as a `Graph`, in float64."""
        return EdgeTables(graph, _pack(self.graph, self.tables))

    def as_tables(self) -> "EdgeTables":
        """Give these same costs: they already are a table for each edge."""
        return self


EdgeCosts: TypeAlias = SharedTable | LabelRewards | EdgeTables


@lru_cache(maxsize=2)
def potts_table(n_labels: int) -> NDArray[np.float64]:
    """Give the table in which equal labels cost 0, and all others 1."""
    return read_only(1 - np.eye(n_labels))


def sum_edge_costs(
    parts: list[EdgeCosts], graph: Topology, n_labels: int
) -> tuple[EdgeCosts, float]:
    """Add edge costs in the cheapest shape that holds them. Give the sum, and a constant beside."""
    parts = [
        part for part in parts if not isinstance(part, SharedTable) or np.count_nonzero(part.table)
    ]
    if len(parts) == 1:
        return parts[0], 0.0
    if not parts:
        return SharedTable(graph, potts_table(n_labels), (np.zeros(()),) * len(graph.ends)), 0.0
    shared: list[SharedTable] = []
    for part in parts:
        if isinstance(part, SharedTable):
            _merge_into(shared, part)
    others = [part for part in parts if not isinstance(part, SharedTable)]
    if len(shared) + len(others) == 1:
        return [*shared, *others][0], 0.0
    rewards = [part.rewards for part in others if isinstance(part, LabelRewards)]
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


def _pack(graph: Topology, blocks: EdgeArrays) -> EdgeArrays:
    return (graph.pack_edges(blocks).astype(np.float64, copy=False),)


def _check_tables_fit(graph: Topology, n_labels: int) -> None:
    check_memory(
        3 * 8 * n_labels**2 * sum(map(math.prod, graph.block_shapes)),
        f"A {n_labels}×{n_labels} table for each edge",
        "Use edge terms that share one table, or a smaller crop.",
    )
