"""A network's energy as a linear program, whose integer points are the labellings."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...core.limits import check_memory
from ...network.costs import times
from ..adjacency import AGREEMENT, Adjacency
from ..pairwise import PairwiseNetwork
from ..prepared import PreparedNetwork

# Solvers work to a fixed tolerance. They get costs that are typically this large, and at most that.
_TYPICAL, _LARGEST = 16.0, 1e9
_BYTES_PER_VARIABLE = 2000


class Relaxation:
    """Minimise ``constant + costs @ v``, with ``matrix @ v`` equal to, or at most, ``limits``.

    Every variable lies from 0 to 1, and no cost is negative. The first variables are the
    indicators of the nodes' labels: relaxed, their pseudo-marginals. Associative and binary
    networks then have at most K more for each edge, and are called `compact`. The rest have one
    for each pair of labels: the local polytope.

    Attributes
    ----------
    indicators : (n_nodes, K) ndarray
        The variable of each label at each node; −1 where there is none.
    n_equalities : int
        How many of the first rows are equalities.
    """

    def __init__(self, network: PreparedNetwork) -> None:
        self.network: Any = network
        self.constant = 0.0
        self._first, self._second = network.flat.graph.edges.T
        self._node_costs = network.flat.costs.copy()
        allowed = _undominated(network)
        self.n_indicators = int(allowed.sum())
        self.indicators = np.where(allowed, allowed.cumsum().reshape(allowed.shape) - 1, -1)
        self.flipped: NDArray[np.bool_] | None = None

        # Rows, columns and a coefficient; the first rows make each node's indicators add up to 1.
        self._entries = [(allowed.nonzero()[0], np.arange(self.n_indicators), 1.0)]
        self.compact = True
        if not (pairwise := network.as_pairwise()):
            edge_costs, n_rows = self._factor_polytope()
            self.compact = False
        elif (savings := _savings(pairwise)) is not None:
            edge_costs, n_rows = self._associative(savings)
        elif _is_plainly_binary(pairwise):
            edge_costs, n_rows = self._binary()
        else:
            edge_costs, n_rows = self._local_polytope()
            self.compact = False

        floor = np.where(allowed, self._node_costs, np.inf).min(axis=1, keepdims=True)
        self.constant += float(floor.sum())
        self.costs = np.concatenate([(self._node_costs - floor)[allowed], edge_costs])
        self.limits = np.repeat([1.0, 0.0], [network.n_nodes, n_rows])
        self.n_equalities = network.n_nodes if self.compact else len(self.limits)
        self.matrix = _matrix(self._entries, (len(self.limits), len(self.costs)))

    def scaled_costs(
        self, energy: float, full_range: bool = False
    ) -> tuple[NDArray[np.float64], float]:
        """Give costs that suit a solver's tolerances, and their unit, given a known energy.

        Huge costs are lowered, which keeps a bound true. With ``full_range``, the unit grows
        instead, until it covers every cost that a better labelling could pay.
        """
        positive = self.costs[self.costs > 0]
        typical = float(np.median(positive)) if positive.size else 1.0
        excess = energy - self.constant
        unit = (min(typical, excess) if excess > 0 else typical) / _TYPICAL
        if full_range:
            unit = max(unit, min(excess, self.costs.max()) / _LARGEST)
        return np.minimum(self.costs, _LARGEST * unit) / unit, unit

    def bound(self, duals: NDArray[np.float64]) -> float:
        """Give the lower bound that a dual variable for each row proves, whatever their values."""
        duals = np.where(np.isfinite(duals), duals, 0.0)
        duals[self.n_equalities :] = duals[self.n_equalities :].clip(min=0)
        reduced = self.costs + self.matrix.T @ duals
        value = self.constant + reduced.clip(max=0).sum() - duals @ self.limits
        size = abs(self.constant) + np.abs(duals).sum()
        size += 0 if self.flipped is None else self.network.scale.total
        return float(value - self.network.scale.rounding(size))

    def pseudo_marginals(self, point: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give each node's ``(n_nodes, K)`` pseudo-marginals at a point."""
        values = np.where(self.indicators >= 0, point[self.indicators].clip(0, 1), 0.0)
        return values / values.sum(axis=1, keepdims=True)

    def _associative(self, savings: NDArray[np.float64]) -> tuple[NDArray[np.float64], int]:
        """Reward ``y = min(x_i, x_j)`` for each label (Taskar, Chatalbashev and Koller 2004).

        The variable is ``x_i − y``, which needs one row where ``y`` needs two.
        """
        rewards = np.broadcast_to(self.network.adjacency.rewards, savings.shape)
        np.subtract.at(self._node_costs, self._first, rewards)
        own, other = self.indicators[self._first], self.indicators[self._second]
        used = (savings > 0) & (own >= 0)
        return self._excesses(own[used], other[used], savings[used])

    def _binary(self) -> tuple[NDArray[np.float64], int]:
        """Write each table as node costs and a penalty on one pair of labels, (1, 0) or (1, 1)."""
        tables = self.network.flat.pairs.as_tables().tables[0]
        (t00, t01), (t10, t11) = tables.transpose(1, 2, 0)
        penalty = (t10 - t00) + (t01 - t11)
        self.flipped = penalty < 0
        np.add.at(self._node_costs[:, 1], self._first, np.where(self.flipped, t10 - t00, t11 - t01))
        np.add.at(self._node_costs, self._second, tables[:, 0])
        own, other = (
            self.indicators[self._first, 1],
            self.indicators[self._second, 1 - self.flipped],
        )
        return self._excesses(own, other, np.abs(penalty))

    def _excesses(
        self, own: NDArray[np.intp], other: NDArray[np.intp], costs: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], int]:
        """Charge for the amount by which each indicator ``own`` exceeds its ``other``."""
        _check_fits(len(costs))
        rows, finite = self.network.n_nodes + np.arange(len(costs)), costs < np.inf
        excess = np.where(finite, self.n_indicators + finite.cumsum() - 1, -1)
        self._entries += [(rows, own, 1.0), (rows, other, -1.0), (rows, excess, -1.0)]
        return costs[finite], len(costs)

    def _local_polytope(self) -> tuple[NDArray[np.float64], int]:
        """Give each edge a distribution over pairs, whose marginals are those of its ends."""
        ends = self.indicators[self.network.flat.graph.edges]
        allowed = ends >= 0
        edge, a, b = _all_pairs(allowed)
        costs = _pair_costs(self.network.adjacency, edge, a, b)
        kept = costs < np.inf
        edge, a, b, costs = edge[kept], a[kept], b[kept], costs[kept]
        floor = np.full(self.network.n_edges, np.inf)
        np.minimum.at(floor, edge, costs)
        self.constant += float(floor[floor < np.inf].sum())
        rows = self.network.n_nodes + allowed.cumsum().reshape(allowed.shape) - 1
        pairs = self.n_indicators + np.arange(len(edge))
        self._entries += [(rows[edge, 0, a], pairs, 1.0), (rows[edge, 1, b], pairs, 1.0)]
        self._entries.append((rows[allowed], ends[allowed], -1.0))
        return costs - floor[edge], int(allowed.sum())

    def _factor_polytope(self) -> tuple[NDArray[np.float64], int]:
        """Do the same for factors of any order: a variable for each entry that is allowed."""
        all_costs, n_rows, n_columns = [], self.network.n_nodes, self.n_indicators
        for scopes, tables, table_of in self.network.blocks:
            shape = tables.shape[1:]
            check_memory(len(scopes) * math.prod(shape), "The entries of a linear program")
            ends = [
                self.indicators[nodes, :size] for nodes, size in zip(scopes.T, shape, strict=True)
            ]
            kept = (tables < np.inf)[table_of]
            for axis, end in enumerate(ends, 1):
                kept &= np.expand_dims(end >= 0, [a for a in range(1, kept.ndim) if a != axis])
            _check_fits(n_columns + int(np.count_nonzero(kept)))
            factor, *labels = kept.nonzero()
            costs, floor = tables[(table_of[factor], *labels)], np.full(len(scopes), np.inf)
            np.minimum.at(floor, factor, costs)
            self.constant += float(floor[floor < np.inf].sum())
            all_costs.append(costs - floor[factor])
            columns, n_columns = n_columns + np.arange(len(costs)), n_columns + len(costs)
            for end, label in zip(ends, labels, strict=True):
                allowed = end >= 0
                rows = n_rows + allowed.cumsum().reshape(allowed.shape) - 1
                self._entries += [
                    (rows[factor, label], columns, 1.0),
                    (rows[allowed], end[allowed], -1.0),
                ]
                n_rows += int(allowed.sum())
        return np.concatenate(all_costs), n_rows - self.network.n_nodes


def _undominated(network: PreparedNetwork) -> NDArray[np.bool_]:
    """Leave out each label that costs more than all of its node's edges could repay."""
    if network.has_hard_constraints or not (pairwise := network.as_pairwise()):
        return network.flat.costs < np.inf
    return network.flat.costs <= 2 * pairwise.incident_costs()[:, None]


def _savings(network: PairwiseNetwork) -> NDArray[np.float64] | None:
    """Give what each edge saves by agreeing on each label, if the network is associative."""
    adjacency = network.adjacency
    if adjacency.form > AGREEMENT:
        return None
    savings = times(adjacency.strength, adjacency.tables[:, 0, -1])[:, None] + adjacency.rewards
    return savings if (savings >= 0).all() else None


def _is_plainly_binary(network: PairwiseNetwork) -> bool:
    """Tell whether there are two labels, and no edge cost that would drown the others."""
    if network.n_labels != 2 or network.has_hard_constraints:
        return False
    return bool(network.scale.largest.max(initial=0) <= 1e5 * network.scale.small)


def _all_pairs(allowed: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """List each edge with each pair of labels, given ``(n_edges, 2, K)`` for both of its ends."""
    counts = allowed.sum(axis=2)
    _check_fits(counts.prod(axis=1).sum())
    edge, a = allowed[:, 0].nonzero()
    row, b = sparse.csr_array(allowed[:, 1])[edge].nonzero()
    return edge[row], a[row], b


def _pair_costs(
    adjacency: Adjacency, edge: NDArray[np.intp], a: NDArray[np.intp], b: NDArray[np.intp]
) -> NDArray[np.float64]:
    tables, rewards = adjacency.tables, adjacency.rewards
    costs = times(adjacency.strength[edge], tables[edge % max(len(tables), 1), a, b])
    return costs - (a == b) * rewards[edge % max(len(rewards), 1), a]


def _check_fits(n_variables: int) -> None:
    check_memory(
        _BYTES_PER_VARIABLE * int(n_variables),
        f"A linear program of {n_variables:,} variables",
        "Use engine='trws', which finds nearly the same bound.",
    )


def _matrix(entries: list[tuple[Any, Any, float]], shape: tuple[int, int]) -> sparse.csr_array:
    """Gather the entries. Those in column −1 belong to variables that are always 0."""
    rows, columns, signs = zip(*entries, strict=True)
    values = np.repeat(signs, list(map(len, rows)))
    row, column = np.concatenate(rows), np.concatenate(columns)
    kept = column >= 0
    return sparse.csr_array((values[kept], (row[kept], column[kept])), shape=shape)
