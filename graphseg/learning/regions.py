"""Choose the regions to learn from, where the networks are too large to take whole."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.counts import count_labels
from ..network.grid import Grid
from ..network.topology import Topology
from .labelled import Labelled

# Too large a grid is sampled in at least this many tiles.
_TILES = 8


def sample_regions(
    data: Sequence[Labelled], max_nodes: int, seed: int, unlabelled_count: bool
) -> Iterator[tuple[Labelled, NDArray[np.bool_]]]:
    """Give each network with all its nodes; or, if they exceed ``max_nodes``, tiles at random.

    The tiles hold every label between them. A general graph is never cut.
    """

    def size(labels: NDArray[np.int32]) -> int:
        return labels.size if unlabelled_count else int(np.count_nonzero(labels >= 0))

    fits = sum(size(item.labels) for item in data) <= max_nodes
    tiles = [
        (item, box)
        for item in data
        for box in ([...] if fits else _tiles(item.network.graph, max_nodes // _TILES))
    ]
    order = np.arange(len(tiles)) if fits else np.random.default_rng(seed).permutation(len(tiles))
    seen, taken = np.zeros(data[0].network.n_labels, bool), 0
    for item, box in (tiles[index] for index in order):
        present = count_labels([item.labels[box]], len(seen))[0] > 0
        if present.any() and (taken < max_nodes or (present & ~seen).any()):
            seen, taken = seen | present, taken + size(item.labels[box])
            region, mask = np.zeros(item.labels.shape, bool), item.network.graph.mask
            region[box] = True if mask is None else mask[box]
            yield item, region


def _tiles(graph: Topology, most: int) -> list[Any]:
    """Cut a grid into boxes of about ``most`` nodes at most, each nearly a cube."""
    if not isinstance(graph, Grid):
        return [...]
    shape, cuts = graph.shape, np.ones(graph.ndim, int)
    while cuts.prod() * max(most, 1) < math.prod(shape):
        cuts[np.argmax(np.multiply(shape, graph.spacing) / cuts * (cuts < shape))] += 1
    sides = [
        [slice(length * i // n, length * (i + 1) // n) for i in range(n)]
        for length, n in zip(shape, cuts.tolist(), strict=True)
    ]
    return list(product(*sides))
