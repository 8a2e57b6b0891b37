"""Swendsen-Wang sweeps: bind agreeing neighbours at random, and give each cluster a new label."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ..rows import Index, Row
from .counter_rng import draw, uniform
from .single_site import Batch, Labels


class Bonds(NamedTuple):
    """An energy as node costs, less a reward for each edge whose ends agree.

    ``rewards`` has a row for each edge, with one column, or one for each label.
    """

    costs: NDArray[np.float64]
    edges: NDArray[np.intp]
    rewards: NDArray[np.float64]


@lean_kernel
def cluster_sweeps(bonds: Bonds, batch: Batch, roots: NDArray[np.uint64], field: Row) -> None:
    """Make a batch of sweeps. ``roots`` is room for each node, and ``field`` for one row more."""
    n_nodes, n_labels = bonds.costs.shape
    for sweep in range(len(batch.keys)):
        old, new, beta = batch.states[sweep], batch.states[sweep + 1], batch.betas[sweep]
        for node in range(n_nodes):
            roots[node] = node
            for label in range(n_labels):
                field[node, label] = beta * bonds.costs[node, label]
        _bind(bonds, old, batch.keys[sweep], beta, roots, field)
        _relabel(roots, field, batch.keys[sweep], old, new)
        batch.changes[sweep] = _change(bonds, old, new)


@lean_inline
def _bind(
    bonds: Bonds, labels: Labels, key: np.uint64, beta: float, roots: NDArray[np.uint64], field: Row
) -> None:
    """As ``exp(reward) = 1 + expm1(reward)``, an edge is free, or a bond of the second weight."""
    by_label, reward, free = bonds.rewards.shape[1] > 1, 0.0, 1.0
    for edge in range(len(bonds.edges)):
        a, b = Index(bonds.edges[edge, 0]), Index(bonds.edges[edge, 1])
        own, chance = _reward(bonds, edge, labels[a]), uniform(key, len(roots) + edge)
        if own != reward:
            reward, free = own, math.exp(-beta * own)
        if (labels[a] == labels[b]) & (chance > free):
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
def _root(roots: NDArray[np.uint64], node: np.uint64) -> np.uint64:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@lean_inline
def _join(roots: NDArray[np.uint64], a: np.uint64, b: np.uint64) -> None:
    """Merge two clusters. A cluster's root is always its first node."""
    first, second = _root(roots, a), _root(roots, b)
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
