"""Add up weighted node costs, in the memory of one array however many there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.jit import read_only
from ..core.parallel import each
from .costs import check_some_label_allowed, weighted
from .terms import NodeTerm, Term
from .topology import Topology

_PIECE = 2**16


def sum_node_costs(
    parts: Sequence[tuple[NDArray[Any], float]], graph: Topology, n_labels: int
) -> NDArray[Any]:
    """Give the read-only sum of ``(costs, weight)`` pairs. One array of weight 1 is not copied."""
    if len(parts) == 1:
        return read_only(weighted(*parts[0]))
    total = np.zeros((*graph.shape, n_labels))
    if not parts:
        return read_only(total)
    listed = [(costs.reshape(-1), weight) for costs, weight in parts]

    def add_up(start: int) -> None:
        piece = slice(start, start + _PIECE)  # It stays in the cache.
        for costs, weight in listed:
            total.reshape(-1)[piece] += weighted(costs[piece], weight)

    each(add_up, range(0, total.size, _PIECE))
    check_some_label_allowed(total, graph, "The terms together")
    return read_only(total)


def node_part(term: Term, weights: NDArray[np.float64]) -> tuple[Any, float]:
    """Give a term's costs, and the weight that is still to be applied to them."""
    if isinstance(term, NodeTerm) and term.n_weights:
        return term.costs, weights[0]
    return term.weighted(weights), 1.0
