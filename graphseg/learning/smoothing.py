"""Set the edge weights where the labels show no border: from scribbles, or scattered marks.

Such labels only ever show neighbours that agree, so any learner would smooth without limit. The
node weights are learned alone, and the edges keep their proportions and get one common factor.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.progress import track
from ..network.costs import finite_part
from ..network.network import MarkovNetwork
from .examples import local_costs
from .judge import Judge, Trial
from .labelled import Labelled
from .parts import edge_weights, is_on_edges

# The edges' effect on a node's costs, against that of the node terms, to try after 1.
_FACTORS = (0.5, 2, 0.25, 4, 0, 8, 16, 32)
# Labels show borders if they meet another label this often, for each time that they simply stop.
_BORDER_SHARE = 0.05


def shows_borders(data: Sequence[Labelled]) -> bool:
    """Tell whether the edges between labelled nodes can teach the edge weights."""
    if edge_weights(data[0].network).all():
        return True
    meetings = stops = np.intp(0)
    for network, labels in data:
        for block, (a, b) in enumerate(network.graph.pairs(labels)):
            exists = network.graph.edge_mask(block)
            meetings += np.count_nonzero((a != b) & (a >= 0) & (b >= 0))
            stops += np.count_nonzero(((a < 0) != (b < 0)) & (True if exists is None else exists))
    return bool(meetings >= _BORDER_SHARE * stops)


def search_smoothing(judge: Judge, weights: NDArray[np.float64]) -> Trial:
    """Scale the edge weights so that inference, unlabelled nodes and all, gets most marks right."""
    network = judge.parts[0].network
    on_edges = edge_weights(network)
    shares = np.where(on_edges, np.maximum(weights, 0), 0)
    unit = _even_match(network.with_weights(np.where(on_edges, shares, weights)))
    best = judge.trial(np.where(on_edges, unit * shares, weights))
    for factor in track(_FACTORS if shares.any() else (), "Smoothing"):
        if best.errors.any():
            trial = judge.trial(np.where(on_edges, factor * unit * shares, weights))
            best = trial if trial.beats(best, evidence=1) else best
    return best


def _even_match(network: MarkovNetwork) -> float:
    """Give the factor at which the edges sway a node's costs as much as the node terms do."""
    costs = network.graph.pack(network.flatten().costs)
    allowed = costs < np.inf
    on_nodes = np.where(allowed, costs, 0).std(axis=1, where=allowed).mean()
    labels = network.graph.unpack(costs.argmin(axis=1).astype(np.int32))
    local = np.zeros(costs.shape)
    for name, weights in network.term_weights.items():
        if is_on_edges(term := network.terms[name]):
            local += local_costs(finite_part(term.local_features(labels)), weights)
    on_edges = local.std(axis=1).mean()
    return float(on_nodes / on_edges) if on_nodes > 0 and on_edges > 0 else 1.0
