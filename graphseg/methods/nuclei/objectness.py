"""Objectness: the log odds that a segment is a real object, and no speck, sliver or stray part.

A small perceptron gives them from the segment's size, its shape, and how sure the U-Net is of it.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...objects.measuring import ball_volume
from .potential import Prediction
from .unet import WEIGHTS, sigmoid

Table = NDArray[np.float64]


def objectness(segments: NDArray[np.integer], count: int, predicted: Prediction) -> Table:
    """Give the log odds of segments ``0..count − 1`` on the working grid; −1 is outside them all.

    Where the foreground was given, they are only the log odds that a segment has a core.
    """
    features = segment_features(segments, count, predicted)
    if predicted.name is None:
        return features[:, 0]
    first, hidden, second, bias = _layers(predicted.name)
    return np.maximum(features @ first + hidden, 0) @ second + bias


def segment_features(segments: NDArray[np.integer], count: int, predicted: Prediction) -> Table:
    """Give a row for each segment. No column depends on the image's scale or orientation."""
    places, ndim = np.nonzero(segments >= 0), segments.ndim
    owners = segments[places]
    sizes = np.maximum(np.bincount(owners, minlength=count), 1)

    def mean(values: NDArray[Any]) -> Table:
        return np.bincount(owners, values, count) / sizes

    odds, depths = predicted.foreground[places], predicted.distance[places]
    peaks = np.full(count, -5, np.float32)
    np.maximum.at(peaks, owners, depths)
    depths = sigmoid(depths)
    certainty = [peaks, mean(sigmoid(odds)), mean(odds.clip(-5, 5)), mean(depths), mean(depths**2)]

    centred = [at - mean(at)[owners] for at in places]
    covariances = np.zeros((count, ndim, ndim)) + np.eye(ndim) / 12
    for i, j in zip(*np.tril_indices(ndim), strict=True):
        covariances[:, i, j] += mean(centred[i] * centred[j])
    # The half axes of the ellipsoid with the same moments, which only an ellipsoid fills.
    log_axes = np.log((ndim + 2) * np.linalg.eigvalsh(covariances)) / 2
    filled = np.log(sizes / ball_volume(ndim)) - log_axes.sum(axis=1)
    shape = [np.log(sizes / predicted.size).clip(max=1), filled, np.ptp(log_axes, axis=1)]

    ends = [(at == 0) | (at == n - 1) for at, n in zip(places, segments.shape, strict=True)]
    border = np.sqrt(mean(np.sum(ends, axis=0)) * sizes ** (1 / ndim)).clip(max=2)
    columns: list[Any] = [*certainty, *shape, border]
    return np.column_stack(columns)


@cache
def _layers(name: str) -> list[Table]:
    with np.load(WEIGHTS / f"{name}_objectness.npz") as file:
        return [file[f"arr_{i}"] for i in range(4)]
