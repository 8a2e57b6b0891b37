"""The validation error of weights: the share of labelled nodes that inference gets wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.labels import count_labels
from ..core.parallel import each
from .examples import Labelled, class_weights, sample_regions
from .oracles import MapOracle
from .subnetworks import subnetwork

# Neighbours err together, so standard errors are taken over this many bands of each network.
_BANDS = 16


@dataclass(frozen=True, eq=False)
class Trial:
    """Weights and their outcome.

    ``errors`` has an entry for each band, and sums to the error rate. ``shortage`` is how many
    nodes truly have each label, over how many were given it.
    """

    weights: NDArray[np.float64]
    found: list[NDArray[np.int32]]
    errors: NDArray[np.float64]
    shortage: NDArray[np.float64]

    def beats(self, other: "Trial", evidence: float, share: float = 0.0) -> bool:
        """Tell whether it errs less, both by ``evidence`` standard errors and by a ``share``."""
        gains = other.errors - self.errors
        noise = evidence * math.sqrt(gains @ gains)
        return bool(gains.sum() > max(noise, share * other.errors.sum()))


class Validation:
    """Solves the networks, unlabelled nodes and all, and scores the labelled ones."""

    def __init__(self, data: Sequence[Labelled], balanced: bool, max_nodes: int, seed: int) -> None:
        self.parts = []
        for item, region in sample_regions(data, max_nodes, seed, unlabelled_count=True):
            network, nodes = subnetwork(item.network, region)
            self.parts.append(Labelled(network, np.where(region, item.labels, -1)[nodes]))
        self._oracles = [MapOracle(None, seed) for _ in self.parts]
        truths = [labels[labels >= 0] for _, labels in self.parts]
        self._truth, self._n_labels = np.concatenate(truths), data[0].network.n_labels
        weights = class_weights(truths, self._n_labels, balanced)[self._truth]
        self._sample_weights = weights / weights.sum()
        self._bands = np.concatenate(
            [_BANDS * i + np.arange(len(t)) * _BANDS // len(t) for i, t in enumerate(truths)]
        )

    def trial(self, weights: NDArray[np.float64], near: Trial | None = None) -> Trial:
        """Try some weights, starting from the labels of a trial that was ``near`` them."""

        def solve(index: int) -> NDArray[np.int32]:
            network = self.parts[index].network.with_weights(weights)
            return self._oracles[index](network, near.found[index] if near else None).labels

        found = each(solve, range(len(self.parts)))
        given = np.concatenate([a[p.labels >= 0] for a, p in zip(found, self.parts, strict=True)])
        errors = np.bincount(self._bands, self._sample_weights * (given != self._truth))
        wanted, got = 1 + count_labels([self._truth, given], self._n_labels)
        return Trial(weights, found, errors.astype(np.float64), wanted / got)
