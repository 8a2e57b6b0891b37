"""Training examples: networks cut down to their labelled nodes, and what learners read off them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..network.costs import finite_part
from ..network.evidence import as_labels
from ..network.network import MarkovNetwork
from .labelled import Labelled
from .parts import emphasised, part_of, rim_of


@dataclass(frozen=True, eq=False)
class Example:
    """A network in which every node has a true label.

    ``rim`` marks the nodes that lost a neighbour, because it was unlabelled or in another tile.
    """

    network: MarkovNetwork
    labels: NDArray[np.int32]
    rim: NDArray[np.bool_]

    @classmethod
    def within(cls, item: Labelled, region: NDArray[np.bool_]) -> Self | None:
        """Keep a region's labelled nodes, but for those whose label no weights could allow."""
        keep = region & (item.labels >= 0)
        while keep.any():
            network, nodes = part_of(item.network, keep)
            labels = as_labels(item.labels[nodes], network.graph, network.n_labels)
            example = cls(network, labels, rim_of(item.network.graph, keep)[nodes])
            possible = example.allowed[np.arange(len(example.truth)), example.truth]
            if possible.all():
                return example
            keep[keep.copy()] = possible
        return None

    def emphasised(self, by_class: NDArray[np.float64]) -> Self:
        """Give a copy in which each node's costs are multiplied by a factor for its true class."""
        if (by_class == 1).all():
            return self
        return replace(self, network=emphasised(self.network, by_class[self.labels]))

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
        for _, features in self._by_term:
            allowed &= features[..., 0] < np.inf
        return allowed

    @cached_property
    def local_features(self) -> list[tuple[int, NDArray[Any]]]:
        """For each term with weights: their number, and its finite `Term.local_features`."""
        return [(n, finite_part(f).astype(np.float64, copy=False)) for n, f in self._by_term if n]

    @cached_property
    def _by_term(self) -> list[tuple[int, NDArray[Any]]]:
        terms = self.network.terms.values()
        return [(term.n_weights, term.local_features(self.labels)) for term in terms]

    def conditional_costs(
        self, weights: NDArray[np.float64], rows: slice | NDArray[np.intp] = slice(None)
    ) -> NDArray[np.float64]:
        """Give some nodes' costs among their true neighbours; ``+inf`` forbids a label."""
        costs, first = np.where(self.allowed[rows], 0.0, np.inf), 0
        for count, features in self.local_features:
            costs += local_costs(features[rows], weights[first : first + count])
            first += count
        return costs

    def squared_effects(self) -> NDArray[np.float64]:
        """For each weight: how strongly it tells a node's labels apart, squared, over all nodes."""
        sums = []
        for count, features in self.local_features:
            if count == 1:  # What all of a node's labels cost alike tells nothing.
                spread = features[..., 0].std(axis=1, where=self.allowed)
                sums.append(np.square(spread).sum(keepdims=True))
            else:
                by_feature = np.einsum("nkf,nkf->f", features, features)
                sums.append(np.tile(by_feature, count // len(by_feature)))
        return np.concatenate(sums)


def local_costs(features: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn one term's local features and its weights into ``(n_nodes, K)`` costs."""
    by_label = weights.reshape(-1, features.shape[-1])
    if features.shape[1] == 1:
        return features[:, 0] @ by_label.T
    if weights.size == 1:
        return features[..., 0] * weights[0]
    return np.einsum("...f,...f->...", features, by_label)
