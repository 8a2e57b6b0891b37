"""Partial-volume classes: a given number that shade into each other, as brain tissues do.

Many voxels then mix two classes. Counting those as members would drag the centres together, so the
mixture has partial-volume components too (after Santago and Gage 1993), with one spread for all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...imaging.statistics import extremes
from .class_search import has_background_class, nearest
from .patches import Floats, Patches
from .student_mixture import StudentMixture, relative_density, squared_distances, whitening

_FRACTIONS = (np.arange(4) + 0.5) / 4
# How much it counts against a class to be smaller than an equal share.
_RARITY = 1.4
_STEPS, _MEAN_SHIFTS = 30, 10
# Points times classes: with many classes, the points are thinned.
_MOST_WORK = 36_000
# The partial volumes already explain most of what would be heavy tails.
_FREEDOM = 20
# An outermost class lies within _MARGIN deviations of all but the _EXTREME share of the values,
# unless it is already _APART deviations from the next.
_EXTREME, _MARGIN, _APART = 0.002, 2.0, 4.0


def fit_partial_volumes(
    patches: Patches, centres: NDArray[np.float64], noise_share: float
) -> StudentMixture:
    """Fit the classes from these ``centres``, with partial volumes between successive ones."""
    background = np.empty((0, centres.shape[1]))
    if has_background_class(patches, len(centres)):
        background = np.array([patches.background])
        centres = np.delete(centres, nearest(background.T, centres), axis=0)
    points = patches.despeckled.compress(patches.specimen, axis=1)
    points = np.ascontiguousarray(points[:, :: 1 + points.shape[1] * len(centres) // _MOST_WORK])
    centres, scatter, shares = _maximise_likelihood(points, centres, patches.span)
    centres = _at_modes(centres, points, scatter)
    scatters = np.array([scatter] * len(centres) + [scatter / 100] * len(background))
    # Between two common classes lie blends, which belong to the nearer, however large the other.
    rarities = -np.log(np.minimum(shares, 1 / len(shares)))
    # Where noise decides a pixel, its neighbours are a better guide than the classes' sizes.
    priors = np.append(_RARITY * (1 - noise_share) * rarities, [0] * len(background))
    centres = np.vstack([centres, background])
    return StudentMixture.seen_in(
        patches, centres, scatters, priors, np.zeros_like(centres), noise_share
    )


def _maximise_likelihood(
    points: Floats, centres: NDArray[Any], span: float
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Give the classes' centres, their one scatter and their shares, by EM on ``(C, n)`` points."""
    origin, count = centres.mean(axis=0), points.shape[1]
    points = points - origin[:, None].astype(np.float32)
    centres = centres[np.argsort(centres.mean(axis=1))] - origin
    floor = np.eye(len(origin)) * (span / 100) ** 2
    away = points - centres[nearest(points, centres)].T
    scatter = floor + away @ away.T / (2 * count)
    fractions, kinds = _components(len(centres))
    shares = np.ones(len(fractions))
    inertia = 1e-3 * np.eye(len(centres))  # It holds an empty class in place.
    centres = _pushed_out(centres, points, scatter, 2 * _APART)
    for _ in range(_STEPS):
        members, pulls = _expect(points, fractions @ centres, scatter, shares)
        shares = (np.bincount(kinds, members) / np.bincount(kinds))[kinds] + 1e-6
        counts, sums = pulls.sum(axis=1), pulls @ points.T
        normal = (fractions.T * counts) @ fractions + inertia
        centres = np.linalg.solve(normal, fractions.T @ sums + inertia @ centres)
        means = fractions @ centres
        squares = (points * pulls.sum(axis=0)) @ points.T + (means.T * counts) @ means
        scatter = floor + (squares - means.T @ sums - sums.T @ means) / count
        centres = _pushed_out(centres, points, scatter, _APART)
    return centres + origin, scatter, shares @ fractions


def _components(n_classes: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Give each component's ``(M, K)`` fractions of the classes, and its kind: class or pair."""
    pure = np.eye(n_classes)
    mixed = pure[:-1, None] + _FRACTIONS[:, None] * np.diff(pure, axis=0)[:, None]
    kinds = np.arange(2 * n_classes - 1)
    kinds = np.repeat(kinds, np.where(kinds < n_classes, 1, len(_FRACTIONS)))
    return np.vstack([pure, *mixed]), kinds


def _expect(
    points: Floats, means: NDArray[Any], scatter: NDArray[Any], shares: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the components' shares, and ``(M, n)`` memberships that hold far points back as a t."""
    whiten = whitening(scatter).astype(np.float32)
    tails = np.full((len(means), points.shape[1]), _FREEDOM, np.float32)
    for values, mean in zip(whiten @ points, whiten @ means.T.astype(np.float32), strict=True):
        tails += np.square(values - mean[:, None])
    power = _FREEDOM + len(points)
    members = shares.astype(np.float32)[:, None] * relative_density(tails, power)
    members /= members.sum(axis=0)
    pulls = members / tails
    pulls *= power
    return members.mean(axis=1), pulls


def _at_modes(centres: NDArray[Any], points: Floats, scatter: NDArray[Any]) -> NDArray[np.float64]:
    """Let each inner class climb to the densest of its own points, one deviation away at most.

    It mixes with a neighbour on either side, and seldom equally, which draws its mean aside.
    """
    labels, modes = nearest(points, centres), centres.copy()
    whiten = whitening(scatter)
    for label, mode in enumerate(modes[1:-1], 1):
        own = points.compress(labels == label, axis=1)
        for _ in range(_MEAN_SHIFTS if own.size else 0):
            squares = squared_distances(own, mode, whiten)
            mode[:] = np.average(own, 1, np.exp(-np.minimum(squares / 2, 30)))
    moves = np.linalg.norm((modes - centres) @ whiten.T, axis=1, keepdims=True)
    return centres + (modes - centres) / np.maximum(moves, 1)


def _pushed_out(
    centres: NDArray[Any], points: NDArray[Any], scatter: NDArray[Any], apart: float
) -> NDArray[np.float64]:
    """Keep the darkest and brightest class at the ends, since no mixture lies beyond a pure class.

    Left alone, a rare class gives up its own tail to split a common neighbour in two.
    """
    centres = centres.copy()
    for end, inner in [(0, 1), (-1, -2)] if len(centres) > 1 else []:
        gap = np.linalg.norm(centres[end] - centres[inner])
        outward = (centres[end] - centres[inner]) / (gap or 1)
        deviation = (outward @ scatter @ outward) ** 0.5
        along = np.einsum("c,cn->n", outward.astype(np.float32), points)
        extreme = extremes(along, _EXTREME)[1] - centres[inner] @ outward
        wanted = min(extreme - _MARGIN * deviation, apart * deviation)
        centres[end] += max(0, wanted - gap) * outward
    return centres
