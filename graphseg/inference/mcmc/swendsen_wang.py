"""The Swendsen-Wang sampler: bond agreeing neighbours at random, and relabel each cluster.

It is Gibbs sampling on the joint distribution of labels and bonds of Edwards and Sokal (1988).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...network.costs import finite_part, has_infinity, times, zero_outside
from ...network.flat import FlatNetwork
from ...network.tally import sum_by_bin
from ..adjacency import strength_and_tables
from ..rows import Index, Row
from ..union_find import find_root
from .counter_rng import draw, uniform
from .sampler import Sampler
from .sweeper import Batch, GraphSweeper, Labels, Sweeper, off_diagonal

_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class SwendsenWang(Sampler):
    """The Swendsen-Wang sampler: relabel whole clusters at once, on an associative network.

    An edge whose ends agree, and so earn the reward ``r``, becomes a bond with probability
    ``1 − exp(−r / T)``. Each cluster of bonded nodes then draws one label from its summed costs. It
    mixes far faster than Gibbs where the edges are strong and the node costs are weak.

    Parameters
    ----------
    sweeps, burn_in, temperature, chains, edge_marginals
        As in `Sampler`.

    Returns
    -------
    Result
        From `run`: the ``marginals``, and the best ``labels`` seen.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> SwendsenWang(task="mar", sweeps=20_000).run(net).marginals[1].round(1)
    array([0.7, 0.3])

    References
    ----------
    .. [1] R. Swendsen and J.-S. Wang, "Nonuniversal critical dynamics in Monte Carlo simulations",
           Physical Review Letters 58(2), 1987.
    """

    name = "swendsen-wang"

    def objection(self, flat: FlatNetwork) -> str | None:
        if all(_is_associative(flat, block) for block in range(len(flat.graph.ends))):
            return None
        return (
            "needs an associative network, whose edges only reward equal labels (Potts, an AMN, "
            "or any submodular costs on two labels), but some of these edges do otherwise"
        )

    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        return _ClusterSweeper(flat)


class _Decomposition(NamedTuple):
    """Tables as ``first[a] + second[b] − rewards[a]·[a = b]``, and whether each is just that."""

    first: NDArray[np.float64]
    second: NDArray[np.float64]
    rewards: NDArray[np.float64]
    fits: NDArray[np.bool_]


def _decompose(whole: NDArray[Any]) -> _Decomposition:
    """Take ``(..., K, K)`` tables apart. One that ties its ends fits: they will be merged."""
    tables, n_labels = finite_part(whole).astype(np.float64, copy=False), whole.shape[-1]
    own = np.arange(n_labels)
    i, j = (own + 1) % n_labels, (own + 2) % n_labels
    if n_labels == 2:
        apart = (
            tables[..., own, i] + tables[..., i, own] - tables[..., i, i] + tables[..., own, own]
        ) / 2
    else:
        apart = tables[..., own, j] + tables[..., i, own] - tables[..., i, j]
    rewards = apart - tables[..., own, own]
    tolerance = _ROUNDING * np.abs(tables).max(axis=(-2, -1))[..., None]
    rewards[np.abs(rewards) <= tolerance] = 0
    plain = tables + rewards[..., None] * np.eye(n_labels)
    first, second = plain[..., :, 0], plain[..., 0, :] - plain[..., :1, 0]
    error = np.abs(first[..., :, None] + second[..., None, :] - plain).max(axis=-1)
    fits = (error <= tolerance).all(axis=-1) & np.isfinite(whole).all(axis=(-2, -1))
    tied = np.isinf(off_diagonal(whole)).all(axis=-1)
    rewards[tied] = 0
    return _Decomposition(first, second, rewards, fits | tied)


def _is_associative(flat: FlatNetwork, block: int) -> bool:
    pairs, inside = flat.pairs, flat.graph.edge_mask(block)
    if held := pairs.as_rewards():
        return bool((zero_outside(held.rewards[block], inside) >= 0).all())
    if not (shared := pairs.as_shared()):
        parts = _decompose(zero_outside(pairs.as_tables().tables[block], inside))
        return bool(parts.fits.all() and (parts.rewards >= 0).all())
    strength = shared.strength[block]
    strength = zero_outside(strength, inside) if strength.ndim else strength
    extremes = np.array([strength.min(initial=0), strength.max(initial=0)], np.float64)
    if has_infinity(strength):
        extremes = np.append(extremes, 1.0)
    parts = _decompose(times(extremes[:, None, None], shared.table))
    return bool(parts.fits.all() and (parts.rewards >= 0).all())


class _ClusterSweeper(GraphSweeper):
    """Sweeps on node costs and rewards for agreeing, into which the edge costs are taken apart."""

    def __init__(self, flat: FlatNetwork) -> None:
        super().__init__(flat)
        pairs, costs, edges = self.packed.pairs, self.packed.costs.copy(), self.packed.graph.edges
        if held := pairs.as_rewards():
            rewards = held.rewards[0]
        else:
            strength, tables = strength_and_tables(self.packed)
            first, second, rewards, _ = _decompose(tables)
            for ends, share in zip(edges.T, (first, second), strict=True):
                if share.any():
                    costs += sum_by_bin(strength[:, None] * share, ends, len(costs))
            rewards = strength[:, None] * _narrowed(rewards)
        self._bonds = Bonds(costs, edges, np.ascontiguousarray(_narrowed(rewards)))

    def sweep(
        self, states: NDArray[Any], keys: NDArray[np.uint64], betas: NDArray[Any]
    ) -> NDArray[np.float64]:
        n_nodes, n_labels = self._bonds.costs.shape
        batch = Batch(states, keys, betas, np.empty(len(keys)))
        scratch = np.empty(n_nodes, np.uint64), np.empty((n_nodes + 1, n_labels))
        _cluster_sweeps(self._bonds, batch, *scratch)
        return batch.changes


def _narrowed(rewards: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keep one column of rewards, if they are the same for all labels."""
    return rewards[:, :1] if (rewards == rewards[:, :1]).all() else rewards


class Bonds(NamedTuple):
    """An energy as node costs, less a reward for each edge whose ends agree.

    ``rewards`` has a row for each edge, with one column, or one for each label.
    """

    costs: NDArray[np.float64]
    edges: NDArray[np.intp]
    rewards: NDArray[np.float64]


@lean_kernel
def _cluster_sweeps(bonds: Bonds, batch: Batch, roots: NDArray[np.uint64], field: Row) -> None:
    """Make a batch of sweeps. ``roots`` is scratch for each node, and ``field`` for one more."""
    n_nodes, n_labels = bonds.costs.shape
    for sweep in range(len(batch.keys)):
        old, new, beta = batch.states[sweep], batch.states[sweep + 1], batch.betas[sweep]
        for node in range(n_nodes):
            roots[node] = node
            for label in range(n_labels):
                field[node, label] = beta * bonds.costs[node, label]
        _sample_bonds(bonds, old, batch.keys[sweep], beta, roots, field)
        _relabel(roots, field, batch.keys[sweep], old, new)
        batch.changes[sweep] = _change(bonds, old, new)


@lean_inline
def _sample_bonds(
    bonds: Bonds, labels: Labels, key: np.uint64, beta: float, roots: NDArray[np.uint64], field: Row
) -> None:
    """Draw the bonds given the labels, and join their ends.

    An edge whose ends agree on ``k`` weighs ``exp(r_k) = 1 + (exp(r_k) − 1)``: 1 without a bond,
    and the rest with one. Where the rewards differ by label, a bond's weight so depends on the
    label that its cluster takes, and goes into the cluster's ``field``.
    """
    by_label, reward, free = bonds.rewards.shape[1] > 1, 0.0, 1.0
    for edge in range(len(bonds.edges)):
        a, b = Index(bonds.edges[edge, 0]), Index(bonds.edges[edge, 1])
        own, variate = _reward(bonds, edge, labels[a]), uniform(key, len(roots) + edge)
        if own != reward:
            reward, free = own, math.exp(-beta * own)
        if (labels[a] == labels[b]) & (variate > free):
            _join(roots, a, b)
            for label in range(field.shape[1] if by_label else 0):
                field[a, label] -= _log_expm1(beta * bonds.rewards[edge, label])


@lean_inline
def _reward(bonds: Bonds, edge: int, label: np.uint16) -> float:
    return bonds.rewards[edge, int(label) if bonds.rewards.shape[1] > 1 else 0]


@lean_inline
def _change(bonds: Bonds, old: Labels, new: Labels) -> float:
    change = 0.0
    for node in range(len(old)):
        change += bonds.costs[node, new[node]] - bonds.costs[node, old[node]]
    for edge in range(len(bonds.edges)):
        a, b = Index(bonds.edges[edge, 0]), Index(bonds.edges[edge, 1])
        lost = _reward(bonds, edge, old[a]) * (old[a] == old[b])
        change += lost - _reward(bonds, edge, new[a]) * (new[a] == new[b])
    return change


@lean_inline
def _log_expm1(x: float) -> float:
    return x + np.log(-math.expm1(-x))


@lean_inline
def _join(roots: NDArray[np.uint64], a: np.uint64, b: np.uint64) -> None:
    """Merge two clusters. A cluster's root is always its first node."""
    first, second = find_root(roots, a), find_root(roots, b)
    roots[max(first, second)] = min(first, second)


@lean_inline
def _relabel(
    roots: NDArray[np.uint64], field: Row, key: np.uint64, old: Labels, new: Labels
) -> None:
    """Draw each cluster's label from its nodes' summed field."""
    for node in range(Index(len(roots))):
        roots[node] = root = roots[roots[node]]
        for label in range(field.shape[1] if root != node else 0):
            field[root, label] += field[node, label]
    for node in range(Index(len(roots))):
        if roots[node] == node:
            picked = draw(field[node], 1.0, uniform(key, node), field[-1])
            new[node] = picked if picked >= 0 else int(old[node])
        new[node] = new[roots[node]]
