"""Choose the weighted sum of channels in which the nuclei are bright."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.image import Image
from ...imaging.filters import filled_values
from ...imaging.statistics import stratified_sample, subsample
from .blobs import Blobs, find_blobs


def stained(values: NDArray[np.float32], stain: Sequence[float]) -> NDArray[np.float32]:
    """Sum the channels, each times its weight."""
    return np.einsum("...c,c->...", values, np.array(stain, np.float32))


def choose_stain(
    values: NDArray[np.float32], image: Image, channel: int | None, sign: int
) -> tuple[tuple[float, ...], Blobs]:
    """Take the channel with the clearest blobs, and add any that show blobs like them."""
    channels = range(image.n_channels) if channel is None else [channel]
    planes = {c: np.ascontiguousarray(values[..., c]) for c in channels}
    found = {c: find_blobs(plane, image.steps, sign) for c, plane in planes.items()}
    # Where channels disagree, dark blobs are most likely the insides of stained membranes.
    best = max(found, key=lambda c: found[c].clarity * (3 if found[c].sign > 0 else 1))
    if (
        image.rgb
        and channel is None
        and found[best].sign < 0
        and found[0].clarity * found[0].sign < 0
    ):
        return _haematoxylin(planes[0], planes[1]), found[0]
    stain = np.zeros(image.n_channels)
    for c, blobs in found.items():
        clear = blobs.sign == found[best].sign and blobs.clarity >= 0.4 * found[best].clarity
        if clear and 1 / 1.5 < blobs.radius / found[best].radius < 1.5:
            low, high = np.percentile(subsample(planes[c]), [0.1, 99.9])
            stain[c] = found[c].sign / (high - low or 1.0)
    return tuple((stain / np.abs(stain).sum()).tolist()), found[best]


def _haematoxylin(red: NDArray[np.float32], green: NDArray[np.float32]) -> tuple[float, ...]:
    """It absorbs red and green light. Green helps only where no eosin, which absorbs it, shows."""
    covariance = np.cov(subsample(red), subsample(green))
    one_stain = covariance[0, 1] > 0.9 * math.sqrt(covariance[0, 0] * covariance[1, 1])
    return (-2 / 3, -1 / 3, 0.0) if one_stain else (-1.0, 0.0, 0.0)


def stain_of_labels(
    images: list[Image], stains: list[tuple[float, ...]], labels: list[NDArray[np.int32]]
) -> tuple[float, ...] | None:
    """Give a stain in which every type of nucleus shows; ``None`` if the ``stains`` found do."""
    n_labels = 1 + max(int(array.max()) for array in labels)
    rows, classes, spreads = [], [], []
    for image, found, array in zip(images, stains, labels, strict=True):
        values = filled_values(image).reshape(-1, image.n_channels)
        places = stratified_sample([array], 2000, np.random.default_rng(0))[0]
        sample = values[:: 1 + len(values) // 50_000]
        signals = np.column_stack([np.eye(image.n_channels), found])
        spread = (sample @ signals).std(axis=0) + 1e-9
        rows.append((values[places] - np.median(sample, axis=0)) @ signals / spread)
        classes.append(array.flat[places])
        spreads.append(spread[:-1])
    scores, kinds = np.concatenate(rows), np.concatenate(classes)
    means = np.array([scores[kinds == k].mean(axis=0) for k in range(n_labels) if k in kinds])
    by_channel, by_stain = np.hsplit(means[1:] - means[0], [-1])
    clearest = np.abs(by_channel).max(axis=1, keepdims=True)
    if (by_stain >= 0.25 * clearest).all():
        return None
    stain = (np.sign(by_channel) * (np.abs(by_channel) == clearest)).sum(axis=0).clip(-1, 1)
    stain /= np.mean(spreads, axis=0)
    return tuple((stain / np.abs(stain).sum()).tolist()) if stain.any() else None
