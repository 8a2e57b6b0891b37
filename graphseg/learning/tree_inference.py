"""Many chains and trees as one set of arrays, with Viterbi and forward-backward compiled for all.

A learner that called an engine for each of a thousand words would spend its time in Python. Here
all costs are ``features @ parameters``, and each parameter is a multiple of one weight.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.jit import float_kernel, inline
from ..network.network import MarkovNetwork
from .examples import Example, LocalFeatures
from .subnetworks import unary_part, weight_slices

Floats = NDArray[np.float64]

# A sum of products below this may have lost terms to underflow, and is redone in logarithms.
_TINY = 1e-200


class LinearCosts(NamedTuple):
    """Node ``n`` in state ``s``: ``Σ_f features[n, f] · scale[f, s] · weights[indices[f, s]]``."""

    features: Floats
    indices: NDArray[np.intp]
    scale: Floats

    def parameters(self, weights: Floats) -> Floats:
        """Give the ``(F, S)`` matrix that turns features into costs."""
        return self.scale * weights[self.indices]

    def gradient(self, by_parameter: Floats, n_weights: int) -> NDArray[Any]:
        """Carry a gradient by `parameters` back to the weights."""
        return np.bincount(self.indices.ravel(), (self.scale * by_parameter).ravel(), n_weights)


class Forest(NamedTuple):
    """Training examples without cycles. The nodes run tree by tree, each after its parent.

    Attributes
    ----------
    parents : (N,) ndarray of int
        −1 at a root.
    truth : (N,) ndarray of int
        The true labels.
    fixed : (N, K) ndarray
        ``+inf`` where a label is forbidden, and else 0.
    nodes, edges : LinearCosts
        Of a node's labels, and of its edge to its parent, whose state is ``K · own + parent's``.
    """

    parents: NDArray[np.intp]
    truth: NDArray[np.intp]
    fixed: Floats
    nodes: LinearCosts
    edges: LinearCosts

    def log_partition(self, weights: Floats) -> tuple[float, Floats]:
        """Give the sum of the trees' ``ln Z``, and the mean of their features."""
        costs = self.fixed + self.nodes.features @ self.nodes.parameters(weights)
        tables = self.edges.parameters(weights)
        logs, marginals, by_table = forward_backward(
            self.parents, costs, self.edges.features, tables
        )
        means = self.nodes.gradient(self.nodes.features.T @ marginals, len(weights))
        return logs.sum(), means + self.edges.gradient(by_table, len(weights))


def might_be_forest(networks: Sequence[MarkovNetwork]) -> bool:
    """Tell at little cost whether networks have few enough edges, and terms of the right kind."""
    if any(network.graph.n_edges >= network.graph.n_nodes for network in networks):
        return False
    return all(term.is_unary or term.linear_tables() for term in networks[0].terms.values())


def as_forest(examples: Sequence[Example]) -> Forest | None:
    """Join examples into one forest; ``None`` if any has a cycle, or a term of another kind."""
    graphs = [example.network.graph for example in examples]
    if not might_be_forest([example.network for example in examples]):
        return None
    on_edges = [_edge_costs(example) for example in examples]
    starts = np.cumsum([0, *(graph.n_nodes for graph in graphs)])
    ends = np.concatenate([g.edges + start for g, start in zip(graphs, starts, strict=False)])
    rooted = _rooted(ends, starts[-1])
    edges = None if any(part is None for part in on_edges) else _stacked(on_edges)
    nodes = _stacked([_node_costs(example) for example in examples])
    if rooted is None or edges is None or nodes is None:
        return None
    order, parents = rooted
    truth = np.concatenate([example.truth for example in examples]).astype(np.intp)[order]
    fixed = np.concatenate([_forbidden(example) for example in examples])[order]
    edges = _towards_parents(edges, np.argsort(order)[ends], len(order), fixed.shape[1])
    return Forest(parents, truth, fixed, nodes._replace(features=nodes.features[order]), edges)


def _rooted(ends: NDArray[np.intp], n_nodes: int) -> tuple[Any, NDArray[np.intp]] | None:
    """Order the nodes tree by tree, breadth first, and give their parents in that numbering."""
    from scipy.sparse import coo_array, csgraph

    def graph(pairs: NDArray[np.intp]) -> Any:
        return coo_array(
            (np.ones(len(pairs)), pairs.T.astype(np.int32)), (n_nodes + 1,) * 2
        ).tocsr()

    count, trees = csgraph.connected_components(graph(ends), directed=False)
    if len(ends) != n_nodes + 1 - count:
        return None
    # One more node, above all the roots, lets one search find every tree.
    roots = np.unique(trees[:-1], return_index=True)[1]
    joined = graph(np.concatenate([ends, np.column_stack([np.full_like(roots, n_nodes), roots])]))
    found, parents = csgraph.breadth_first_order(joined, n_nodes, directed=False)
    order = found[1:][np.argsort(trees[found[1:]], kind="stable")]
    return order, np.append(np.argsort(order), -1)[parents[order]]


def _forbidden(example: Example) -> Floats:
    bare = unary_part(example.network)
    costs = bare.with_weights(np.zeros(len(bare.weights))).flatten().costs
    return bare.graph.pack(costs).astype(np.float64)


def _node_costs(example: Example) -> LinearCosts:
    n_labels = example.network.n_labels
    parts = [_unary(local, n_labels) for local in example.local_features if local.is_unary]
    return _side_by_side(parts, len(example.truth), n_labels)


def _unary(local: LocalFeatures, n_labels: int) -> LinearCosts:
    n_nodes, rows, n_features = local.values.shape
    index = np.tile(np.broadcast_to(local.indices, (n_labels, n_features)).T, (rows, 1))
    # Where each label has features of its own, they count for that label alone.
    scale = np.ones(index.shape) if rows == 1 else np.eye(n_labels).repeat(n_features, axis=0)
    return LinearCosts(local.values.reshape(n_nodes, -1), index, scale)


def _edge_costs(example: Example) -> LinearCosts | None:
    network, parts = example.network, []
    n_states = network.n_labels**2
    for term, own in zip(network.terms.values(), weight_slices(network), strict=True):
        if not term.is_unary:
            if (tables := term.linear_tables()) is None:
                return None
            index, scale = tables.indices.reshape(-1, n_states), tables.scale.reshape(-1, n_states)
            parts.append(LinearCosts(tables.features, own.start + index, scale))
    return _side_by_side(parts, network.graph.n_edges, n_states)


def _side_by_side(parts: Sequence[LinearCosts], n_rows: int, n_states: int) -> LinearCosts:
    """Add up the costs of several terms."""
    empty = np.empty((n_rows, 0)), np.empty((0, n_states), np.intp), np.empty((0, n_states))
    features, index, scale = zip(LinearCosts(*empty), *parts, strict=True)
    return LinearCosts(
        np.ascontiguousarray(np.hstack(features)), np.vstack(index), np.vstack(scale)
    )


def _stacked(parts: Sequence[Any]) -> LinearCosts | None:
    """Join the costs of several examples, if they have the same parameters."""
    first = parts[0]
    if not all(np.array_equal(part[i], first[i]) for part in parts for i in (1, 2)):
        return None
    return LinearCosts(
        np.concatenate([part.features for part in parts]), first.indices, first.scale
    )


def _towards_parents(
    edges: LinearCosts, ends: NDArray[np.intp], n_nodes: int, n_labels: int
) -> LinearCosts:
    """Move each edge to its child. One that starts at the parent reads its tables transposed."""
    transposed = np.arange(n_labels**2).reshape(n_labels, n_labels).T.ravel()
    parts = []
    for child, states in (0, slice(None)), (1, transposed):
        own = ends[:, child] > ends[:, 1 - child]
        if own.any():
            features = np.zeros((n_nodes, edges.features.shape[1]))
            features[ends[own, child]] = edges.features[own]
            parts.append(LinearCosts(features, edges.indices[:, states], edges.scale[:, states]))
    joined = _side_by_side(parts, n_nodes, n_labels**2)
    return LinearCosts._make(map(np.ascontiguousarray, joined))


@float_kernel
def viterbi(
    parents: NDArray[np.intp],
    costs: Floats,
    features: Floats,
    tables: Floats,
    first: int,
    labels: NDArray[np.intp],
) -> None:
    """Find the best ``labels`` of whole trees, from node ``first`` on. It overwrites ``costs``.

    ``costs`` and ``labels`` have a row for each of these nodes, and the other arrays for all.
    """
    n_labels = costs.shape[1]
    table, message, held = np.empty((n_labels, n_labels)), np.empty(n_labels), -1
    for row in range(len(costs) - 1, -1, -1):
        parent = parents[first + row] - first
        if parent >= 0:
            held = _load_table(table, features, tables, first + row, held)
            message[:] = np.inf
            for own in range(n_labels):
                cost = costs[row, own]
                for other in range(n_labels):
                    total = cost + table[own, other]
                    message[other] = total if total < message[other] else message[other]
            for other in range(n_labels):
                costs[parent, other] += message[other]
    for row in range(len(costs)):
        parent = parents[first + row] - first
        if parent >= 0:
            held = _load_table(table, features, tables, first + row, held)
            for own in range(n_labels):
                costs[row, own] += table[own, labels[parent]]
        labels[row] = _argmin(costs[row])


@float_kernel
def forward_backward(
    parents: NDArray[np.intp], costs: Floats, features: Floats, tables: Floats
) -> tuple[Floats, Floats, Floats]:
    """Run sum-product on a forest. It overwrites ``costs`` with those of each node's subtree.

    Returns
    -------
    log_partitions : (N,) ndarray
        Each tree's ``ln Z`` at its root, and 0 elsewhere.
    marginals : (N, K) ndarray
    by_table : ndarray
        Shaped like ``tables``: the edges' marginals times their features, summed.
    """
    likelihoods, messages, logs = _collect(parents, costs, features, tables)
    n_labels = costs.shape[1]
    square = n_labels, n_labels
    table, factor, pairs = np.zeros(square), np.zeros(square), np.zeros(square)
    marginals, by_table = np.empty(costs.shape), np.zeros(tables.shape)
    ratios, held = np.empty(n_labels), -1
    for node in range(len(costs)):
        parent = parents[node]
        if parent < 0:
            for own in range(n_labels):
                marginals[node, own] = likelihoods[node, own] / messages[node, 0]
            continue
        loaded = _load_table(table, features, tables, node, held)
        if loaded != held:
            _add_pairs(by_table, features[held], pairs)
            _exponentiate(table, factor)
            held = loaded
        for other in range(n_labels):
            is_safe = messages[node, other] > _TINY
            ratios[other] = marginals[parent, other] / messages[node, other] if is_safe else 0.0
        for own in range(n_labels):
            total, likelihood = 0.0, likelihoods[node, own]
            for other in range(n_labels):
                joint = likelihood * factor[own, other] * ratios[other]
                pairs[own, other] += joint
                total += joint
            marginals[node, own] = total
        for other in range(n_labels):
            if messages[node, other] <= _TINY and marginals[parent, other] > 0:
                message = _soft_minimum(costs[node], table[:, other])
                for own in range(n_labels):
                    share = math.exp(message - costs[node, own] - table[own, other])
                    pairs[own, other] += share * marginals[parent, other]
                    marginals[node, own] += share * marginals[parent, other]
    _add_pairs(by_table, features[held], pairs)
    return logs, marginals, by_table


@float_kernel
def _collect(
    parents: NDArray[np.intp], costs: Floats, features: Floats, tables: Floats
) -> tuple[Floats, Floats, Floats]:
    """Send messages to the roots. Give each subtree's scaled likelihoods, its message, and ln Z."""
    n_labels = costs.shape[1]
    table, factor = np.zeros((n_labels, n_labels)), np.zeros((n_labels, n_labels))
    likelihoods, messages, logs = np.empty(costs.shape), np.zeros(costs.shape), np.zeros(len(costs))
    held, lowest = -1, 0.0
    for node in range(len(costs) - 1, -1, -1):
        parent, least = parents[node], costs[node, _argmin(costs[node])]
        for own in range(n_labels):
            likelihoods[node, own] = math.exp(least - costs[node, own])
        if parent < 0:
            for own in range(n_labels):
                messages[node, 0] += likelihoods[node, own]
            logs[node] = math.log(messages[node, 0]) - least
            continue
        loaded = _load_table(table, features, tables, node, held)
        if loaded != held:
            held, lowest = loaded, _exponentiate(table, factor)
        for own in range(n_labels):
            likelihood = likelihoods[node, own]
            for other in range(n_labels):
                messages[node, other] += likelihood * factor[own, other]
        for other in range(n_labels):
            if messages[node, other] > _TINY:
                costs[parent, other] += least + lowest - math.log(messages[node, other])
            else:
                costs[parent, other] += _soft_minimum(costs[node], table[:, other])
    return likelihoods, messages, logs


@inline
def _load_table(table: Floats, features: Floats, tables: Floats, node: int, held: int) -> int:
    """Make ``table`` a node's, unless that of node ``held`` serves. Give whose it is now."""
    same = held >= 0
    for feature in range(len(tables)):
        same &= features[node, feature] == features[held, feature]
    if same:
        return held
    entries = table.reshape(table.size)
    entries[:] = 0
    for feature in range(len(tables)):
        value = features[node, feature]
        if value != 0:
            for state in range(len(entries)):
                entries[state] += value * tables[feature, state]
    return node


@inline
def _exponentiate(table: Floats, factor: Floats) -> float:
    """Set ``factor = exp(lowest − table)``, and give that lowest cost."""
    entries, factors = table.reshape(table.size), factor.reshape(table.size)
    lowest = entries[_argmin(entries)]
    for state in range(len(entries)):
        factors[state] = math.exp(lowest - entries[state])
    return float(lowest)


@inline
def _add_pairs(by_table: Floats, features: Floats, pairs: Floats) -> None:
    """Move the summed marginals of some edges with these features into ``by_table``."""
    entries = pairs.reshape(pairs.size)
    for feature in range(len(by_table)):
        for state in range(len(entries)):
            by_table[feature, state] += features[feature] * entries[state]
    entries[:] = 0


@inline
def _argmin(values: Floats) -> int:
    best = 0
    for index in range(len(values)):
        best = index if values[index] < values[best] else best
    return best


@float_kernel
def _soft_minimum(costs: Floats, column: Floats) -> float:
    """Give ``−log Σ exp(−costs − column)``, without underflow."""
    least, total = np.inf, 0.0
    for own in range(len(costs)):
        least = min(least, costs[own] + column[own])
    for own in range(len(costs)):
        total += math.exp(least - costs[own] - column[own])
    return least - math.log(total) if least < np.inf else least
