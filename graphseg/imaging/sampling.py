"""Pick training pixels so that a rare class has as many as a common one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.counts import count_labels


def pick_by_class(
    labels: Sequence[NDArray[np.integer]], most: int, rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    """Give flat indices into each array of labels, about ``most`` in all, and none of a −1.

    Each class gets an equal share, and one with too few pixels leaves the rest to the others.

    Examples
    --------
    >>> labels = np.array([0] * 50 + [1] * 2 + [-1] * 9)
    >>> np.bincount(labels[pick_by_class([labels], 10, np.random.default_rng(0))[0]])
    array([8, 2])
    """
    counts = count_labels(labels, 1 + max(int(array.max()) for array in labels))
    totals = counts.sum(axis=0)
    rising = np.sort(totals)
    left_over = most - (np.cumsum(rising) - rising)
    share = (left_over / np.arange(len(rising), 0, -1)).max(initial=1)
    quotas = np.ceil(counts * np.minimum(share, totals) / np.maximum(totals, 1)).astype(np.intp)
    return [_pick(array, quota, rng) for array, quota in zip(labels, quotas, strict=True)]


def _pick(
    labels: NDArray[np.integer], quotas: NDArray[np.intp], rng: np.random.Generator
) -> NDArray[np.intp]:
    picked = [
        rng.choice(np.flatnonzero(labels == label), quotas[label], replace=False)
        for label in np.flatnonzero(quotas)
    ]
    return np.concatenate([np.empty(0, np.intp), *picked])
