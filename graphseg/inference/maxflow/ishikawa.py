"""Ishikawa's construction: the exact minimum for convex costs on ordered labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.checks import first_place
from ...core.limits import check_memory
from ...network.costs import finite_part, zero_outside
from ...network.flat import FlatNetwork
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .construction import CutProblem
from .graphcut import solve_cut
from .layers import Layers

_ROUNDING = 2e-15  # Of a second difference, as a share of its four entries.
_HUGE = 100  # A node's cost is huge if it is this many times the median.


@dataclass(frozen=True, kw_only=True, eq=False)
class Ishikawa(BaseEngine):
    """Find the best labelling by one cut in K − 1 layers: for convex costs on ordered labels.

    Layer ``k`` holds ``[xᵢ > k]``, and infinite arcs keep each node's layers consistent [1]_. Layer
    ``k`` of one end of an edge is joined to layer ``l`` of the other by the second difference
    ``θ(k + 1, l) + θ(k, l + 1) − θ(k, l) − θ(k + 1, l + 1)``, which must not be negative [2]_. That
    holds for any convex function of ``a − b``, and not for truncated ones. The nodes' costs may be
    any. ``|a − b|`` takes ``K`` arcs for each edge, and ``(a − b)²`` takes ``K²``.

    Parameters
    ----------
    init : array_like of int, optional
        The labels to give if time runs out. The cut itself needs no start.
    time_limit, threads, callback : optional
        As for every engine. See `BaseEngine`.

    Returns
    -------
    Result
        From `run`: the minimum, and a ``lower_bound`` that allows for rounding. If ``time_limit``
        ends the cut, the labels are ``init``, or each node's cheapest.

    Examples
    --------
    >>> import graphseg as gs
    >>> squares = [[0, 1, 4], [1, 0, 1], [4, 1, 0]]
    >>> net = gs.MarkovNetwork.from_arrays([[0, 5, 5], [0, 1, 0], [5, 5, 0]], squares)
    >>> result = Ishikawa().run(net)
    >>> result.labels.tolist(), result.status
    ([0, 1, 2], 'optimal')

    References
    ----------
    .. [1] H. Ishikawa, "Exact optimization for Markov random fields with convex priors", IEEE
       TPAMI 25(10), 2003.
    .. [2] D. Schlesinger and B. Flach, "Transforming an arbitrary minsum problem into a binary
       one", TU Dresden, TUD-FI06-01, 2006.
    """

    name = "ishikawa"
    guarantees = ("exact",)
    takes_any_grid = True

    def objection(self, flat: FlatNetwork) -> str | None:
        for block, (strength, tables) in enumerate(_scaled_tables(flat)):
            if not (np.isfinite(strength).all() and np.isfinite(tables).all()):
                return "needs finite edge costs, but some here are infinite"
            if (concave := _second_differences(tables) < 0).any():
                *place, a, b = first_place(concave)
                edge = flat.graph.describe_edge(block, tuple(place)) if place else None
                return (
                    f"needs edge costs that are convex in the labels' order, but "
                    f"{f'on {edge}' if edge else 'in the pairwise table'}, cost({a}, {b}) + "
                    f"cost({a + 1}, {b + 1}) is more than cost({a + 1}, {b}) + cost({a}, {b + 1})"
                )
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        start = self.start(flat)
        if flat.n_labels == 1:
            return Solution(start, "optimal")
        n_arcs = count_arcs(flat)
        check_memory(50 * n_arcs, f"Ishikawa's graph of {n_arcs:,} edges", "Use engine='trws'.")
        layers = Layers(flat.graph, flat.n_labels - 1)
        cut = solve_cut(_layered_problem(flat, layers), "auto", monitor)
        if cut is None:
            return Solution(start, "time_limit")
        labels = np.maximum(layers.unstacked(cut.labels).sum(axis=-1, dtype=np.int32), -1)
        energy = flat.energy(labels)
        bound = energy - cut.rounding_error if energy < np.inf else None
        monitor.report(energy, lambda: labels, bound)
        return Solution(labels, "optimal", bound, energy=energy)


def count_arcs(flat: FlatNetwork) -> int:
    """Give about how many edges the layered graph of a convex network has."""
    count = 2 * flat.costs.size
    for (_, tables), shape in zip(_scaled_tables(flat), flat.graph.block_shapes, strict=True):
        used = _second_differences(tables).any(axis=tuple(range(tables.ndim - 2)))
        n_shifts = len(np.unique(np.subtract(*np.nonzero(used))))
        count += math.prod(shape) * (flat.n_labels - 1) * n_shifts
    return count


def _scaled_tables(flat: FlatNetwork) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Give each block's strengths, none negative, and the one table or the tables they multiply."""
    graph, shared = flat.graph, flat.pairs.as_shared()

    def existing(blocks: Any) -> list[NDArray[Any]]:
        return [zero_outside(b, graph.edge_mask(i)) if b.ndim else b for i, b in enumerate(blocks)]

    if shared and all((block >= 0).all() for block in existing(shared.strength)):
        for strength in existing(shared.strength):
            yield strength, shared.table if strength.any() else np.zeros_like(shared.table)
    else:
        for tables in existing(flat.pairs.as_tables().tables):
            yield np.ones(()), tables.astype(np.float64, copy=False)


def _second_differences(tables: NDArray[Any]) -> NDArray[np.float64]:
    """Give the ``(K − 1, K − 1)`` capacities between layers, with 0 where they are rounding."""
    differences = -np.diff(np.diff(tables, axis=-1), axis=-2)
    sizes = np.abs(tables[..., 1:]) + np.abs(tables[..., :-1])
    rounding = _ROUNDING * (sizes[..., 1:, :] + sizes[..., :-1, :])
    return np.where(np.abs(differences) > rounding, differences, 0.0)


def _layered_problem(flat: FlatNetwork, layers: Layers) -> CutProblem:
    graph, n_layers = flat.graph, flat.n_labels - 1
    costs = zero_outside(flat.costs, graph.mask).astype(np.float64)
    for block, (strength, tables) in enumerate(_scaled_tables(flat)):
        # An arc is cut if its higher layer is 1 and its lower is 0, so equal labels cut none.
        capacities = _second_differences(tables)
        halves = capacities * np.eye(n_layers) / 2
        cost01, cost10 = np.triu(capacities) - halves, np.tril(capacities) - halves
        for shift in range(1 - n_layers, n_layers):
            if capacities.diagonal(shift, -2, -1).any():
                layers.join(block, shift, *(_along(c, shift, strength) for c in (cost01, cost10)))
        # What the arcs leave of the table is a cost for each end's label.
        left = tables[..., 1:, 0] - tables[..., :1, 0] - cost10.sum(axis=-1).cumsum(axis=-1)
        right = tables[..., 0, 1:] - tables[..., 0, :1] - cost01.sum(axis=-2).cumsum(axis=-1)
        for ends, rest in zip(graph.ends[block], (left, right), strict=True):
            if rest.any():
                _add_at(costs[..., 1:], ends, strength[..., None] * rest, graph.edge_mask(block))
    return layers.problem(_column_costs(costs - costs.min(axis=-1, keepdims=True), layers))


def _along(capacities: NDArray[Any], shift: int, strength: NDArray[Any]) -> NDArray[Any]:
    """Give the capacities between layers ``shift`` apart: as one number, where they all are it."""
    diagonal = capacities.diagonal(shift, -2, -1)
    if not diagonal.any():
        return np.zeros(())
    values = strength[..., None] * diagonal
    return values[0, ...] if values.ndim == 1 and (values == values[0]).all() else values


def _add_at(costs: NDArray[Any], ends: Any, more: NDArray[Any], exists: Any) -> None:
    np.add.at(costs, ends, more if exists is None else more * exists[..., None])


def _column_costs(costs: NDArray[np.float64], layers: Layers) -> NDArray[np.float64]:
    """Join each node's layers, and give their costs.

    A label's cost could lie on the arc between two layers, but then all flow would travel the whole
    column. As differences at the terminals it mostly stays in its layer. Only what is huge or
    infinite goes on the arc, where it is not subtracted from anything.
    """
    sample = finite_part(costs.ravel()[:: costs.size // 1000 | 1])
    modest = np.minimum(costs, _HUGE * np.median(sample[sample > 0]) if sample.any() else 0)
    huge = costs - modest
    inner = huge[..., 1:-1]
    if inner.size:
        layers.join(None, 1, np.array(np.inf), inner if inner.any() else np.zeros(()))
    terminals = np.stack([modest[..., :-1], modest[..., 1:]], axis=-1)
    terminals[..., 0, 0] += huge[..., 0]
    terminals[..., -1, 1] += huge[..., -1]
    return terminals
