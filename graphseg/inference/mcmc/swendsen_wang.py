"""The cluster sampler of Swendsen and Wang (1987), with node costs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...network.bins import sum_by_bin
from ...network.costs import finite_part, has_infinity, times, zero_outside
from ...network.edge_costs import EdgeTables, LabelRewards
from ...network.flat import FlatNetwork
from ..adjacency import strength_and_tables
from .clusters import Bonds, cluster_sweeps
from .sampler import Sampler
from .single_site import Batch
from .sweeper import GraphSweeper, Sweeper
from .ties import off_diagonal

_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class SwendsenWang(Sampler):
    """Relabel whole clusters at once, on an associative network. See `Sampler` for the options.

    It mixes far faster than Gibbs where the edges are strong and the node costs are weak.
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


class _Parts(NamedTuple):
    """Tables as ``first[a] + second[b] − rewards[a]·[a = b]``, and whether each is just that."""

    first: NDArray[np.float64]
    second: NDArray[np.float64]
    rewards: NDArray[np.float64]
    fits: NDArray[np.bool_]


def _parts(whole: NDArray[Any]) -> _Parts:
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
    slack = _ROUNDING * np.abs(tables).max(axis=(-2, -1))[..., None]
    rewards[np.abs(rewards) <= slack] = 0
    plain = tables + rewards[..., None] * np.eye(n_labels)
    first, second = plain[..., :, 0], plain[..., 0, :] - plain[..., :1, 0]
    error = np.abs(first[..., :, None] + second[..., None, :] - plain).max(axis=-1)
    fits = (error <= slack).all(axis=-1) & np.isfinite(whole).all(axis=(-2, -1))
    tied = np.isinf(off_diagonal(whole)).all(axis=-1)
    rewards[tied] = 0
    return _Parts(first, second, rewards, fits | tied)


def _is_associative(flat: FlatNetwork, block: int) -> bool:
    pairs, inside = flat.pairs, flat.graph.edge_mask(block)
    if isinstance(pairs, LabelRewards):
        return bool((zero_outside(pairs.rewards[block], inside) >= 0).all())
    if isinstance(pairs, EdgeTables):
        parts = _parts(zero_outside(pairs.tables[block], inside))
        return bool(parts.fits.all() and (parts.rewards >= 0).all())
    strength = pairs.strength[block]
    strength = zero_outside(strength, inside) if strength.ndim else strength
    extremes = np.array([strength.min(initial=0), strength.max(initial=0)], np.float64)
    if has_infinity(strength):
        extremes = np.append(extremes, 1.0)
    parts = _parts(times(extremes[:, None, None], pairs.table))
    return bool(parts.fits.all() and (parts.rewards >= 0).all())


class _ClusterSweeper(GraphSweeper):
    """Sweeps on node costs and rewards for agreeing, into which the edge costs are taken apart."""

    def __init__(self, flat: FlatNetwork) -> None:
        super().__init__(flat)
        pairs, costs, edges = self.packed.pairs, self.packed.costs.copy(), self.packed.graph.edges
        if isinstance(pairs, LabelRewards):
            rewards = pairs.rewards[0]
        else:
            strength, tables = strength_and_tables(self.packed)
            first, second, rewards, _ = _parts(tables)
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
        room = np.empty(n_nodes, np.uint64), np.empty((n_nodes + 1, n_labels))
        cluster_sweeps(self._bonds, batch, *room)
        return batch.changes


def _narrowed(rewards: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keep one column of rewards, if they are the same for all labels."""
    return rewards[:, :1] if (rewards == rewards[:, :1]).all() else rewards
