"""Training data: networks with their true labels, cut down to the nodes that learners use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.blocks import Tiling
from ..core.errors import InputError
from ..core.labels import count_labels
from ..network.costs import finite_part
from ..network.evidence import as_labels
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.terms import Term
from .oracles import MapOracle
from .subnetworks import (
    boundary_of,
    in_a_row,
    is_pairwise,
    subnetwork,
    weight_slices,
    with_sample_weights,
)

# Too large a grid is sampled in at least this many tiles.
_TILES = 8


class Labelled(NamedTuple):
    """A network with its labels: −1 where they are unknown, and outside its mask."""

    network: MarkovNetwork
    labels: NDArray[np.int32]


def checked_data(networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]) -> list[Labelled]:
    """Check what a learner's ``fit`` was given."""
    if isinstance(networks, MarkovNetwork):
        networks, labels = [networks], [labels]  # type: ignore[list-item]
    networks, labels = list(networks), list(labels)
    if len(networks) != len(labels) or not networks:
        raise InputError(
            f"A learner takes one or more networks and the labels of each, but was given "
            f"{len(networks)} networks and {len(labels)} arrays of labels."
        )
    data = []
    for network, array in zip(networks, labels, strict=True):
        if not isinstance(network, MarkovNetwork):
            raise InputError(
                f"A learner takes networks, not {type(network).__name__}. To learn from images, "
                "use gs.Model(..., learner=...).fit(images, labels)."
            )
        if not network.n_labels:
            raise InputError(
                "A partition has no labels to learn from. Train a classifier on its edges, and "
                "take the log-odds as their costs."
            )
        if _layout(network) != _layout(networks[0]):
            raise InputError(
                f"All networks must have the same labels and weights, but one has "
                f"{_layout(networks[0])} and another has {_layout(network)}."
            )
        known = as_labels(array, network.graph, network.n_labels, "true labels", partial=True)
        data.append(Labelled(network, known))
    if not any((item.labels >= 0).any() for item in data):
        raise InputError("Every label is -1, which means unlabelled. Label at least one node.")
    return data


def _layout(network: MarkovNetwork) -> str:
    terms = (f"{name!r} ({t.n_weights})" for name, t in network.terms.items() if t.n_weights)
    return f"{network.n_labels} labels and the terms {', '.join(terms)}"


def class_weights(
    truths: Sequence[NDArray[np.int32]], n_labels: int, balanced: bool
) -> NDArray[Any]:
    """Give what a node of each class counts: 1, or if ``balanced`` less in a larger class."""
    if not balanced:
        return np.ones(n_labels)
    counts = count_labels(truths, n_labels).sum(axis=0)
    return np.sum(counts) / np.count_nonzero(counts) / np.maximum(counts, 1)


def labelled_nodes_only(item: Labelled) -> Labelled:
    """Drop the unlabelled nodes of a network of unary terms, and its shape with them."""
    if not all(term.is_unary and term.is_pairwise for term in item.network.terms.values()):
        return item
    known = item.labels >= 0
    return Labelled(in_a_row(item.network, known), item.labels[known])


def sample_regions(
    data: Sequence[Labelled], max_nodes: int, seed: int, unlabelled_count: bool
) -> Iterator[tuple[Labelled, NDArray[np.bool_]]]:
    """Give each network with all its nodes; or, if they exceed ``max_nodes``, tiles at random.

    The tiles hold every label between them. Only pairwise networks on grids are cut.
    """

    def size(labels: NDArray[np.int32]) -> int:
        return labels.size if unlabelled_count else int(np.count_nonzero(labels >= 0))

    fits = sum(size(item.labels) for item in data) <= max_nodes
    tiles = [
        (item, box)
        for item in data
        for box in ([...] if fits else _tiles(item.network, max_nodes // _TILES))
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


def _tiles(network: MarkovNetwork, most: int) -> list[Any]:
    """Cut a grid into boxes of ``most`` nodes at most, each nearly a cube."""
    graph = network.graph
    if not (isinstance(graph, Grid) and is_pairwise(network)):
        return [...]
    return list(Tiling.with_at_most(most, graph.shape, graph.spacing))


class LocalFeatures(NamedTuple):
    """A term's costs at each node, given the others' labels, as a linear map of the weights.

    Label ``k`` costs ``values[node, k] @ weights[indices[k]]``. Either array may have one entry
    that serves all labels.
    """

    values: NDArray[np.float64]
    indices: NDArray[np.intp]
    is_unary: bool

    @classmethod
    def of(cls, term: Term, values: NDArray[Any], own: slice) -> Self:
        """Make it from `Term.local_features`, for a term that owns these weights."""
        index = (
            np.arange(term.n_weights)[None] if term.label_weights is None else term.label_weights
        )
        return cls(
            finite_part(values).astype(np.float64, copy=False), own.start + index, term.is_unary
        )

    def costs(self, weights: NDArray[np.float64], rows: Any = slice(None)) -> NDArray[np.float64]:
        """Give the ``(n_nodes, K)`` costs, or some rows of them."""
        values, by_label = self.values[rows], weights[self.indices]
        if values.shape[1] == 1:
            return values[:, 0] @ by_label.T
        if by_label.size == 1:
            return values[..., 0] * by_label[0]
        return np.einsum("...f,...f->...", values, by_label)

    def gradient(self, by_cost: NDArray[np.float64], n_weights: int) -> NDArray[Any]:
        """Carry a gradient by `costs` back to all the weights."""
        if self.values.shape[1] == 1:
            sums = by_cost.T @ self.values[:, 0]
        elif len(self.indices) == 1:
            sums = by_cost.ravel() @ self.values.reshape(by_cost.size, -1)
        else:
            sums = np.einsum("nk,nkf->kf", by_cost, self.values)
        return np.bincount(self.indices.ravel(), sums.ravel(), n_weights)

    def squared_effects(self, allowed: NDArray[np.bool_], n_weights: int) -> NDArray[Any]:
        """For each weight: how strongly it tells a node's labels apart, squared, over all nodes."""
        if len(self.indices) == 1:  # What all of a node's labels cost alike tells nothing.
            sums = self.values.var(axis=1, where=allowed[..., None]).sum(axis=0)
        else:
            sums = np.tile(np.einsum("nkf,nkf->f", self.values, self.values), len(self.indices))
        return np.bincount(self.indices.ravel(), sums, n_weights)


@dataclass(frozen=True, eq=False)
class Example:
    """A network in which every node has a label.

    Attributes
    ----------
    boundary : ndarray of bool
        The nodes that lost a neighbour, because it was unlabelled or in another tile.
    n_labelled : int
        How many of the labels are true ones. Any others are imputed, and held by a constraint.
    """

    network: MarkovNetwork
    labels: NDArray[np.int32]
    boundary: NDArray[np.bool_]
    n_labelled: int

    @classmethod
    def within(cls, item: Labelled, region: NDArray[np.bool_]) -> Self | None:
        """Keep a region's labelled nodes, but for those whose label no weights could allow."""
        keep, graph = region & (item.labels >= 0), item.network.graph
        if not is_pairwise(item.network):
            costs = np.take_along_axis(item.network.flatten().costs, item.labels[..., None], -1)
            keep &= costs[..., 0] < np.inf
        while keep.any():
            network, nodes = subnetwork(item.network, keep)
            known = keep[nodes]
            network, labels = _imputed(network, np.where(known, item.labels[nodes], -1))
            example = cls(network, labels, boundary_of(graph, keep)[nodes], int(known.sum()))
            possible = example.allowed[np.arange(len(example.truth)), example.truth]
            possible = possible[network.graph.pack(known)]
            if possible.all():
                return example
            keep[keep.copy()] = possible
        return None

    def with_class_weights(self, by_class: NDArray[np.float64]) -> Self:
        """Give a copy in which each node's costs are multiplied by a factor for its true class."""
        if (by_class == 1).all():
            return self
        return replace(self, network=with_sample_weights(self.network, by_class[self.labels]))

    @cached_property
    def truth(self) -> NDArray[np.int32]:
        """The ``(n_nodes,)`` labels."""
        return self.network.graph.pack(self.labels)

    @cached_property
    def features(self) -> NDArray[np.float64]:
        """The network's features at the true labels."""
        return self.network.features(self.labels)

    @cached_property
    def allowed(self) -> NDArray[np.bool_]:
        """The ``(n_nodes, K)`` labels that each node may take, among its true neighbours."""
        allowed = np.ones((len(self.truth), self.network.n_labels), bool)
        for _, values, _ in self._by_term:
            allowed &= values[..., 0] < np.inf
        return allowed

    @cached_property
    def local_features(self) -> list[LocalFeatures]:
        """Those of each term that has weights."""
        return [LocalFeatures.of(*part) for part in self._by_term if part[0].n_weights]

    @cached_property
    def _by_term(self) -> list[tuple[Term, NDArray[Any], slice]]:
        terms = zip(self.network.terms.values(), weight_slices(self.network), strict=True)
        return [(term, term.local_features(self.labels), own) for term, own in terms]

    def conditional_costs(
        self, weights: NDArray[np.float64], rows: slice | NDArray[np.intp] = slice(None)
    ) -> NDArray[np.float64]:
        """Give some nodes' costs among their true neighbours; ``+inf`` forbids a label."""
        costs = np.where(self.allowed[rows], 0.0, np.inf)
        for features in self.local_features:
            costs += features.costs(weights, rows)
        return costs

    def squared_effects(self) -> NDArray[np.float64]:
        """Give `LocalFeatures.squared_effects` for all the weights."""
        count = len(self.network.weights)
        return np.sum([f.squared_effects(self.allowed, count) for f in self.local_features], axis=0)


def _imputed(
    network: MarkovNetwork, labels: NDArray[np.int32]
) -> tuple[MarkovNetwork, NDArray[np.int32]]:
    """Hold any unlabelled nodes at their best labels, given the others' and the given weights."""
    if (network.graph.pack(labels) < 0).any():
        best = MapOracle(None, 0)(network.condition(labels)).labels
        return network.condition(np.where(labels < 0, best, -1)), best
    return network, as_labels(labels, network.graph, network.n_labels)
