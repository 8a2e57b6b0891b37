"""Gaussian mixtures, fitted and evaluated as matrix products.

A Gaussian's log density is linear in a point's monomials ``[1, x, x xᵀ]``, and its fit needs only
their weighted sums. So each step of EM is two products, and labelling an image is one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.parallel import chunks, each
from .statistics import first_smallest

_CHUNK_VALUES = 160_000
_MOST_CLUSTERED, _STEPS = 2000, 16
# In nats a point.
_CLEARLY_LIKELIER = 0.04


@dataclass(frozen=True, eq=False)
class Mixture:
    """``M`` Gaussians in ``C`` dimensions: ``(M,)``, ``(M, C)`` and ``(M, C, C)`` arrays."""

    shares: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]

    def check_fitted_state(self) -> None:
        """Refuse arrays that are no mixture, as a damaged file's may be."""
        count, size = self.means.shape
        fits = self.shares.shape == (count,) and self.covariances.shape == (count, size, size)
        if not (
            fits and (self.shares > 0).all() and (np.linalg.eigvalsh(self.covariances) > 0).all()
        ):
            raise InputError(
                "One of its mixtures has shares, means or covariances that do not fit."
            )

    def split(self) -> list["Mixture"]:
        """Give each Gaussian as a mixture of its own."""
        parts = zip(self.means, self.covariances, strict=True)
        return [Mixture(np.ones(1), mean[None], spread[None]) for mean, spread in parts]

    def divergence(self, other: "Mixture") -> float:
        """Give the Kullback-Leibler divergence of its first Gaussian from another's, in nats."""
        away, ratio = (
            self.means[0] - other.means[0],
            np.linalg.solve(other.covariances[0], self.covariances[0]),
        )
        squares = away @ np.linalg.solve(other.covariances[0], away)
        return float(np.trace(ratio) - len(away) - np.linalg.slogdet(ratio)[1] + squares) / 2

    def coefficients(self) -> NDArray[np.float64]:
        """Give the matrix that turns monomials into each part's log share plus log density."""
        precisions = np.linalg.inv(self.covariances)
        linear = np.einsum("mij,mj->mi", precisions, self.means)
        log_volume = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = np.log(self.shares) - (log_volume + (linear * self.means).sum(axis=1)) / 2
        rows, columns = _pairs(self.means.shape[1])
        quadratic = -precisions[:, rows, columns] * np.where(rows == columns, 0.5, 1)
        return np.column_stack([constant, linear, quadratic])


def fit_mixture(
    points: NDArray[Any], n_components: int, *, floor: float, seed: int = 0, starts: int = 1
) -> Mixture:
    """Fit Gaussians to ``(C, n)`` points by EM, from the best of some k-means ``starts``.

    ``floor`` is added to every variance. There are fewer components than asked for where there
    are fewer distinct points. One start is rough; several are each run until they settle, and
    compete by likelihood with a clustering of the first channel alone. That finds the classes
    where the other channels hold mostly noise, as a dim picture's chroma does.
    """
    points = points.astype(np.float64)
    rng = np.random.default_rng(seed)
    if starts == 1:
        first = _from_members(_k_means(points, n_components, rng, 5)[0], points, floor)
    else:
        first = _best_start(points, n_components, floor, rng, starts)
    return improve_mixture(first, points, floor=floor, iterations=8)


def _best_start(
    points: NDArray[np.float64], count: int, floor: float, rng: np.random.Generator, starts: int
) -> Mixture:
    some = np.ascontiguousarray(points[:, :: 1 + points.shape[1] // _MOST_CLUSTERED])
    clusterings = (_k_means(some, count, rng, _STEPS) for _ in range(starts))
    members, squares = min(clusterings, key=lambda clustering: clustering[1])
    centres = members @ some.T / members.sum(axis=1)[:, None]
    members = _soft_k_means(points, centres, squares / some.size / 4 + floor)
    best = _from_members(members, points, floor)
    if len(points) == 1:
        return best
    other = _from_members(_k_means(some[:1], count, rng, _STEPS)[0], some, floor)
    rivals = [improve_mixture(one, some, floor=floor, iterations=4) for one in (best, other)]
    costs = mixture_costs(rivals, some.astype(np.float32)).mean(axis=1)
    is_better = costs[1] < costs[0] - _CLEARLY_LIKELIER and len(other.shares) >= len(best.shares)
    return rivals[1] if is_better else best


def improve_mixture(
    mixture: Mixture, points: NDArray[Any], *, floor: float, iterations: int
) -> Mixture:
    """Take some steps of EM on ``(C, n)`` points. A single Gaussian needs only one."""
    monomials = _monomials(points.astype(np.float64, copy=False))
    for _ in range(iterations if len(mixture.shares) > 1 else 1):
        members = _memberships(mixture.coefficients() @ monomials)
        mixture = _from_sums(members @ monomials.T, len(points), floor)
    return mixture


def fit_gaussians(
    points: NDArray[np.float32], labels: NDArray[np.integer], count: int, floor: float
) -> list[Mixture | None]:
    """Fit one Gaussian to all the ``(C, n)`` points of each label; None where there are none."""

    def sums(part: slice) -> NDArray[np.float64]:
        members = labels[part] == np.arange(count)[:, None]
        return (members.astype(np.float32) @ _monomials(points[:, part]).T).astype(np.float64)

    step = max(64, _CHUNK_VALUES // (count + len(points) ** 2))
    totals = np.sum(each(sums, chunks(len(labels), step)), axis=0)
    return [_from_sums(row[None], len(points), floor) if row[0] else None for row in totals]


def mixture_costs(mixtures: Sequence[Mixture], points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give the ``(len(mixtures), n)`` negative log densities of ``(C, n)`` points."""
    coefficients = [mixture.coefficients().astype(np.float32) for mixture in mixtures]
    costs = np.empty((len(mixtures), points.shape[1]), np.float32)
    step = max(64, _CHUNK_VALUES // coefficients[0].shape[1])

    def fill(part: slice) -> None:
        monomials = _monomials(points[:, part])
        for row, matrix in zip(costs, coefficients, strict=True):
            row[part] = -log_sum_exp(matrix @ monomials)

    each(fill, chunks(points.shape[1], step))
    return costs


def log_sum_exp(logs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give ``log Σ exp`` over the first axis."""
    top = logs.max(axis=0)
    if len(logs) == 1:
        return top
    # Terms under e⁻³⁰ add nothing, and denormal numbers are slow.
    return top + np.log(np.exp(np.maximum(logs - top, -30)).sum(axis=0))


_pairs = cache(np.triu_indices)


def _monomials(points: NDArray[Any]) -> NDArray[Any]:
    products = [points[channel] * points[channel:] for channel in range(len(points))]
    return np.concatenate([np.ones_like(points[:1]), points, *products])


def _from_members(
    members: NDArray[np.float64], points: NDArray[np.float64], floor: float
) -> Mixture:
    return _from_sums(members @ _monomials(points).T, len(points), floor)


def _from_sums(sums: NDArray[np.float64], n_channels: int, floor: float) -> Mixture:
    counts = sums[:, 0]
    moments = sums / counts[:, None]
    means = moments[:, 1 : 1 + n_channels]
    rows, columns = _pairs(n_channels)
    squares = np.empty((len(sums), n_channels, n_channels))
    squares[:, rows, columns] = squares[:, columns, rows] = moments[:, 1 + n_channels :]
    covariances = squares - means[:, :, None] * means[:, None, :] + floor * np.eye(n_channels)
    return Mixture(counts / counts.sum(), means, covariances)


def _k_means(
    points: NDArray[np.float64], n_clusters: int, rng: np.random.Generator, steps: int
) -> tuple[NDArray[np.float64], float]:
    """Give the ``(M, n)`` memberships, and the sum of squared distances to the centres."""
    centres = _spread_centres(points, n_clusters, rng)
    for _ in range(steps):
        distances = np.square(centres).sum(axis=1)[:, None] - np.dot(2 * centres, points)
        nearest = first_smallest(distances)
        members = (nearest == np.flatnonzero(np.bincount(nearest))[:, None]).astype(np.float64)
        last, centres = centres, members @ points.T / members.sum(axis=1)[:, None]
        if np.array_equal(last, centres):
            break
    return members, float(np.square(points - centres.T @ members).sum())


def _soft_k_means(
    points: NDArray[np.float64], centres: NDArray[np.float64], variance: float
) -> NDArray[np.float64]:
    """Go on with soft memberships. Hard ones stick at any of several neighbouring gray levels."""
    for _ in range(_STEPS):
        logs = np.dot(centres / variance, points)
        logs -= np.square(centres).sum(axis=1)[:, None] / (2 * variance)
        members = _memberships(logs).astype(np.float64)
        centres = members @ points.T / members.sum(axis=1)[:, None]
    return members


def _memberships(logs: NDArray[np.float64]) -> NDArray[Any]:
    members = np.exp(np.maximum(logs - logs.max(axis=0), -30, dtype=np.float32))
    return members / members.sum(axis=0)


def _spread_centres(
    points: NDArray[np.float64], count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw centres by k-means++: each in proportion to its squared distance from the others."""
    chosen = [int(rng.integers(points.shape[1]))]
    distances = np.full(points.shape[1], np.inf)
    while len(chosen) < count:
        newest = np.square(points - points[:, chosen[-1], None]).sum(axis=0)
        distances = np.minimum(distances, newest)
        if not distances.any():
            break
        chosen.append(int(rng.choice(len(distances), p=distances / distances.sum())))
    return points[:, chosen].T
