"""Sums in float64: the costs of a labelling, and rows by bin. Labels below zero are outside."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from ..core.jit import float_kernel, kernel, lean_inline, lean_kernel, read_only
from ..core.parallel import chunks, each
from .edge_rows import Rows, count_cut, edge_rows, is_cut, row_start
from .topology import EdgeArrays, Topology

Labels: TypeAlias = NDArray[np.int32]
Pair: TypeAlias = tuple[Any, Any]

# Fewer nodes than this are not worth a thread. The parts do not depend on the number of threads,
# so neither does a sum's rounding.
_PART, _MOST_PARTS = 2**17, 32


class Tally(NamedTuple):
    """The sum of a labelling's finite costs, and how many forbidden states it takes."""

    finite: float
    forbidden: int

    @property
    def total(self) -> float:
        """The whole cost: infinite if anything is forbidden."""
        return np.inf if self.forbidden else self.finite


def tally_nodes(costs: NDArray[Any], labels: Labels) -> Tally:
    """Add up ``(*shape, K)`` node costs."""
    return Tally(*sum_over_nodes(_sum_nodes, costs, labels))


def tally_potts(graph: Topology, apart: float, strength: EdgeArrays, labels: Labels) -> Tally:
    """Add up the strengths of the edges whose labels differ, times what that costs."""
    return Tally(*sum_over_edges(_sum_potts, graph, strength, labels, apart))


def tally_shared(
    graph: Topology, table: NDArray[np.float64], strength: EdgeArrays, labels: Labels
) -> Tally:
    """Add up each edge's strength times its entry in one table."""
    return Tally(*sum_over_edges(_sum_shared, graph, strength, labels, read_only(table)))


def tally_tables(
    graph: Topology, tables: EdgeArrays, labels: Labels, agreeing_only: bool = False
) -> Tally:
    """Add up each edge's entry in a table of its own, or in just the diagonal of one."""
    n_labels = tables[0].shape[-1]
    return Tally(*sum_over_edges(_sum_tables, graph, tables, labels, n_labels, agreeing_only))


def sum_over_nodes(
    sums: Callable[..., Pair], costs: NDArray[Any], labels: Labels, *more: Any
) -> Pair:
    """Add up what the kernel ``sums(costs, labels, *more)`` gives for each part of the nodes."""
    costs, labels = read_only(costs.reshape(-1, costs.shape[-1])), labels.ravel()
    if labels.size <= _PART:
        return sums(costs, labels, *more)
    parts = chunks(labels.size, max(_PART, labels.size // _MOST_PARTS + 1))
    return add_up(lambda part: sums(costs[part], labels[part], *more), parts)


def sum_over_edges(
    sums: Callable[..., Pair],
    graph: Topology,
    values: EdgeArrays,
    labels: Labels,
    *more: Any,
) -> Pair:
    """Add up what the kernel ``sums(values, first, second, rows, *more)`` gives for each block."""
    first, second, parts = 0.0, 0, []
    for block, own in enumerate(values):
        arrays = read_only(own.ravel()), *edge_rows(graph, block, labels)
        if labels.size > _PART:
            parts += _parted(*arrays, is_uniform=not own.ndim)
        else:
            pair = sums(*arrays, *more)
            first, second = first + pair[0], second + pair[1]
    return add_up(lambda part: sums(*part, *more), parts) if parts else (first, second)


def _parted(
    values: NDArray[Any], first: Labels, second: Labels, rows: Rows, is_uniform: bool
) -> list[tuple[Any, ...]]:
    """Part a block's arguments by its planes, or by its rows if it has one plane."""
    depth, height, width, plane, line = rows
    length, stride = (depth, plane) if depth > 1 else (height, line)
    n_parts, parts = min(depth * height * width // _PART + 1, _MOST_PARTS), []
    for part in chunks(length * (depth > 0), math.ceil(length / n_parts)):
        n, start = part.stop - part.start, part.start * stride
        own = values if is_uniform else values.reshape(length, -1)[part].ravel()
        own_rows = (n, height, *rows[2:]) if depth > 1 else (1, n, *rows[2:])
        parts.append((own, first[start:], second[start:], own_rows))
    return parts


def add_up(pair_of: Callable[[Any], Pair], parts: Sequence[Any]) -> Pair:
    """Add up the two numbers that each part gives, on all threads."""
    if len(parts) == 1:
        return pair_of(parts[0])
    firsts, seconds = zip(*each(pair_of, parts), strict=True)
    return sum(firsts), sum(seconds)


@float_kernel
def _sum_nodes(costs: NDArray[Any], labels: Labels) -> tuple[float, int]:
    finite, forbidden = 0.0, 0
    for node in range(labels.size):
        cost: float = np.float64(costs[node, np.uint32(max(labels[node], 0))])
        cost = cost if labels[node] >= 0 else 0.0
        finite += 0.0 if cost == np.inf else cost
        forbidden += cost == np.inf
    return finite, forbidden


@float_kernel
def _sum_potts(
    strength: NDArray[Any], first: Labels, second: Labels, rows: Rows, apart: float
) -> tuple[float, int]:
    """Walk a block row by row. A ``strength`` of size 1 serves every edge."""
    finite, forbidden = 0.0, 0
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        start = row_start(rows, row)
        ends, others, given = first[start : start + width], second[start:], strength[row * width :]
        count = count_cut(ends, others)
        if count and strength.size == 1:
            cost = apart * strength[0]
            finite, forbidden = finite + count * _finite(cost), forbidden + count * (cost == np.inf)
        elif count:
            for x in range(width):
                cost = apart * given[x]
                cost = cost if is_cut(ends[x], others[x]) else 0.0
                finite, forbidden = finite + _finite(cost), forbidden + (cost == np.inf)
    return finite, forbidden


@lean_kernel
def _sum_shared(
    strength: NDArray[Any], first: Labels, second: Labels, rows: Rows, table: NDArray[np.float64]
) -> tuple[float, int]:
    finite, forbidden = 0.0, 0
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        ends, others = first[row_start(rows, row) :], second[row_start(rows, row) :]
        for x in range(width):
            a, b = ends[x], others[x]
            if a >= 0 and b >= 0:
                edge = row * width + x if strength.size > 1 else 0
                cost = table[uintp(a), uintp(b)] * strength[uintp(edge)]
                finite, forbidden = finite + _finite(cost), forbidden + (cost == np.inf)
    return finite, forbidden


@lean_kernel
def _sum_tables(
    tables: NDArray[Any],
    first: Labels,
    second: Labels,
    rows: Rows,
    n_labels: int,
    agreeing_only: bool,
) -> tuple[float, int]:
    finite, forbidden = 0.0, 0
    depth, height, width, _, _ = rows
    for row in range(depth * height):
        ends, others = first[row_start(rows, row) :], second[row_start(rows, row) :]
        for x in range(width):
            a, b = ends[x], others[x]
            if a >= 0 and b >= 0 and (a == b or not agreeing_only):
                place = (row * width + x) * n_labels + a
                cost = tables[uintp(place if agreeing_only else place * n_labels + b)]
                finite += 0.0 if cost == np.inf else cost  # NaN is no product here, and must show.
                forbidden += cost == np.inf
    return finite, forbidden


@lean_inline
def _finite(cost: float) -> float:
    """Give 0 for infinity; and for NaN, which on an edge is zero times infinity."""
    return cost if cost < np.inf else 0.0


def sum_by_bin(rows: NDArray[Any], bins: NDArray[np.integer], n_bins: int) -> NDArray[np.float64]:
    """Add up ``(n, ...)`` rows into ``(n_bins, ...)``, each in the bin it names; −1 is none."""
    sums = np.zeros((n_bins, math.prod(rows.shape[1:])))
    plain = np.ascontiguousarray(rows, np.result_type(rows, np.float32))
    _add_rows(read_only(plain.reshape(len(rows), sums.shape[1])), bins.astype(np.intp), sums)
    return sums.reshape(n_bins, *rows.shape[1:])


@kernel
def _add_rows(rows: NDArray[Any], bins: NDArray[np.intp], sums: NDArray[np.float64]) -> None:
    for row in range(len(bins)):
        if bins[row] >= 0:
            for column in range(rows.shape[1]):
                sums[bins[row], column] += rows[row, column]
