"""How a model learns its weights: by its learner, unless the labels cannot support that.

Scribbles only ever show neighbours that agree, so any learner would smooth without limit. And where
the terms cannot separate the labels, a hinge loss may be lowest with no weights at all. In both
cases the validation error decides, and the model says so.
"""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.progress import track
from ..network.network import MarkovNetwork
from .base import Learner, RecordingLearner, SafeguardedLearner
from .batches import batched
from .examples import Example, Labelled, checked_data
from .objective import LearningCurve
from .pseudo_likelihood import PseudoLikelihood
from .subnetworks import interaction_weights, unary_part, weight_slices
from .validation import Trial, Validation

# The edges' effect on a node's costs, against that of the node terms, to try after 1.
_FACTORS = (0.5, 2, 0.25, 4, 0, 8, 16, 32)
# Labels show borders if they meet another label this often, for each time that they simply stop.
_BORDER_SHARE = 0.05


def learn_weights(
    learner: Learner, networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]
) -> tuple[ArrayLike, LearningCurve | None]:
    """Give a model's weights, and the learner's curve if it keeps one. The learner is unchanged.

    Parameters
    ----------
    learner : Learner
        If it has ``safeguard=True``, other weights may replace its own.
    networks, labels
        As for a learner's ``fit``.

    Returns
    -------
    weights : array_like
    curve : LearningCurve or None
        If the weights are not the learner's own, ``replaced_by`` says so, and a line is logged.

    Examples
    --------
    Two marks show no border between their classes:

    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 1], [0, 1], [1, 0], [1, 0]])
    >>> learn_weights(gs.MaxMargin(C=10), [net], [[0, -1, -1, 1]])[1].replaced_by
    "a search for the edges' strength"
    """
    if not isinstance(learner, RecordingLearner):
        return learner.fit(networks, labels), None
    twin = copy(learner)
    if not (isinstance(twin, SafeguardedLearner) and twin.safeguard):
        return twin.fit(networks, labels), twin.curve_
    twin.curve_ = None
    weights, source, reason = _safeguarded(twin, checked_data(networks, labels))
    if source:
        logging.getLogger("graphseg").warning(
            "The weights come from %s, not from %s alone: %s.", source, type(twin).__name__, reason
        )
    return weights, twin.curve_ and replace(twin.curve_, replaced_by=source)


def _safeguarded(
    learner: SafeguardedLearner, data: Sequence[Labelled]
) -> tuple[NDArray[np.float64], str, str]:
    """Give the weights; and, unless they are the learner's own, their source and the reason."""
    params = learner.get_params()
    shared = params.keys() & {"C", "balanced", "max_nodes", "seed"}
    logistic = PseudoLikelihood(**{name: params[name] for name in shared})

    @cache
    def validation() -> Validation:
        return Validation(batched(data), logistic.balanced, logistic.max_nodes, logistic.seed)

    if _shows_borders(data):
        weights, source, reason = learner.learn(data), "", ""
    else:
        weights = _in_two_steps(learner, data, validation()).weights
        source, reason = "a search for the edges' strength", "the labels show no border of a class"
    if learner.hinge_is_loose:
        first = data[0].network
        given = np.where(first.nonnegative, first.weights.clip(0), first.weights)
        others = {
            "the given weights": validation().trial(given),
            "logistic regression": _in_two_steps(logistic, data, validation()),
        }
        name = min(others, key=lambda name: others[name].errors.sum())
        if others[name].beats(validation().trial(weights), evidence=2):
            return others[name].weights, name, "they make clearly fewer errors"
    return weights, source, reason


def _in_two_steps(
    learner: SafeguardedLearner, data: Sequence[Labelled], validation: Validation
) -> Trial:
    """Learn the node weights with no edges, and then search for the strength of the edges."""
    weights = data[0].network.weights.copy()
    bare = [Labelled(unary_part(network), labels) for network, labels in data]
    weights[~interaction_weights(data[0].network)] = learner.learn(bare)
    return _search_smoothing(validation, weights)


def _shows_borders(data: Sequence[Labelled]) -> bool:
    """Tell whether the edges between labelled nodes can teach the edge weights."""
    on_edges = interaction_weights(data[0].network)
    if on_edges.all() or not on_edges.any():
        return True
    meetings = stops = np.intp(0)
    for network, labels in data:
        for block, (a, b) in enumerate(network.graph.pairs(labels)):
            exists = network.graph.edge_mask(block)
            meetings += np.count_nonzero((a != b) & (a >= 0) & (b >= 0))
            stops += np.count_nonzero(((a < 0) != (b < 0)) & (True if exists is None else exists))
    return bool(meetings >= _BORDER_SHARE * stops)


def _search_smoothing(validation: Validation, weights: NDArray[np.float64]) -> Trial:
    """Scale the edge weights so that inference, unlabelled nodes and all, gets most marks right."""
    network = validation.parts[0].network
    on_edges = interaction_weights(network)
    if not on_edges.any():
        return validation.trial(weights)
    shares = np.where(on_edges, np.maximum(weights, 0), 0)
    for term, own in zip(network.terms.values(), weight_slices(network), strict=True):
        if not term.nonnegative and (tables := term.linear_tables()):
            # A table that is yet to be learned is all ones, and without its diagonal it is Potts.
            shares[own.start + tables.indices.diagonal(axis1=1, axis2=2)] = 0
    unit = _equal_effect(network.with_weights(np.where(on_edges, shares, weights)))
    best = validation.trial(np.where(on_edges, unit * shares, weights))
    for factor in track(_FACTORS if shares.any() else (), "Smoothing"):
        if best.errors.any():
            trial = validation.trial(np.where(on_edges, factor * unit * shares, weights))
            best = trial if trial.beats(best, evidence=1) else best
    return best


def _equal_effect(network: MarkovNetwork) -> float:
    """Give the factor at which the edges sway a node's costs as much as the node terms do."""
    costs = network.graph.pack(network.flatten().costs)
    allowed = costs < np.inf
    on_nodes = np.where(allowed, costs, 0).std(axis=1, where=allowed).mean()
    labels = network.graph.unpack(costs.argmin(axis=1).astype(np.int32))
    example = Example(network, labels, np.zeros(labels.shape, bool), len(costs))
    weights = np.where(interaction_weights(network), network.weights, 0)
    local = np.sum([features.costs(weights) for features in example.local_features], axis=0)
    on_edges = local.std(axis=1).mean()
    return float(on_nodes / on_edges) if on_nodes > 0 and on_edges > 0 else 1.0
