"""Gibbs and Metropolis sweeps on any graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ..adjacency import Adjacency, arc_cost, arcs_of
from ..links import Links, pull
from ..rows import Index, Row
from .counter_rng import draw, uniform

# A chain that starts among forbidden pairs treats each as this cost, until it has left them.
_CONFLICT = 3.0

Labels = NDArray[np.uint16]


class Batch(NamedTuple):
    """Sweeps that make each row of ``states`` from the one before, and add up their ``changes``.

    A change in energy means nothing if the energy before it was infinite.
    """

    states: Labels
    keys: NDArray[np.uint64]
    betas: NDArray[np.float64]
    changes: NDArray[np.float64]


@lean_kernel
def gibbs_sweeps(
    costs: NDArray[np.float64], links: Links, batch: Batch, first: int, last: int, scratch: Row
) -> None:
    """Draw the nodes ``first:last`` anew in each sweep. ``scratch`` is two spare rows."""
    adjacency, local, spare = links.adjacency, scratch[0], scratch[1]
    for sweep in range(len(batch.keys)):
        _copy_row(batch.states, sweep, first)
        labels, change = batch.states[sweep + 1], 0.0
        for node in range(Index(first), Index(last)):
            for label in range(len(local)):
                local[label] = costs[node, label]
            for arc in arcs_of(adjacency, node):
                other = labels[Index(adjacency.neighbours[arc])]
                saving = pull(links, arc, other)
                if saving < np.inf:
                    local[other] -= saving
                else:
                    _add_arc(local, adjacency, arc, other)
            chance = uniform(batch.keys[sweep], node)
            picked = draw(local, batch.betas[sweep], chance, spare)
            if picked < 0:
                picked = _escape(costs, adjacency, labels, node, chance, scratch)
            change += local[picked] - local[labels[node]]
            labels[node] = picked
        batch.changes[sweep] += change


@lean_kernel
def metropolis_sweeps(
    costs: NDArray[np.float64], links: Links, batch: Batch, first: int, last: int, scratch: Row
) -> None:
    """Offer the nodes ``first:last`` a label in each sweep. ``scratch`` is two spare rows."""
    adjacency = links.adjacency
    for sweep in range(len(batch.keys)):
        _copy_row(batch.states, sweep, first)
        labels, key = batch.states[sweep + 1], batch.keys[sweep]
        for node in range(first, last):
            # The offer may be the label that it has: else a chain of ties would only alternate.
            offer = np.uint16(float(uniform(key, 2 * node)) * costs.shape[1])
            held = labels[node]
            if offer == held:
                continue
            before, after = costs[node, held], costs[node, offer]
            for arc in arcs_of(adjacency, Index(node)):
                other = labels[Index(adjacency.neighbours[arc])]
                saving = pull(links, arc, other)
                if saving < np.inf:
                    before -= saving * (other == held)
                    after -= saving * (other == offer)
                else:
                    before += arc_cost(adjacency, arc, held, other)
                    after += arc_cost(adjacency, arc, offer, other)
            chance = uniform(key, 2 * node + 1)
            if before == np.inf and after == np.inf:
                labels[node] = _escape(costs, adjacency, labels, Index(node), chance, scratch)
            elif chance < np.exp(batch.betas[sweep] * (before - after)):
                labels[node] = offer
                batch.changes[sweep] += after - before


@lean_inline
def _add_arc(local: Row, adjacency: Adjacency, arc: Any, other: Any) -> None:
    """Add an arc's cost for every label: `arc_cost`, with its choices made once for them all."""
    edge, tables, n_labels = adjacency.arcs[arc] >> 1, adjacency.tables, len(local)
    strength, table = adjacency.strength[edge], edge if len(tables) > 1 else 0
    if strength == 0 or strength == np.inf:
        for label in range(n_labels):
            local[label] += arc_cost(adjacency, arc, np.uint16(label), other)
    elif adjacency.arcs[arc] & 1:
        for label in range(n_labels):
            local[label] += strength * tables[table, other, label]
    else:
        for label in range(n_labels):
            local[label] += strength * tables[table, label, other]


@lean_inline
def _copy_row(states: Labels, sweep: int, first: int) -> None:
    """Begin the row that a sweep changes, in its first part, as a copy of the one before."""
    for node in range(states.shape[1] if first == 0 else 0):
        states[sweep + 1, node] = states[sweep, node]


@lean_inline
def _escape(
    costs: Row, adjacency: Adjacency, labels: Labels, node: Any, chance: np.float32, scratch: Row
) -> int:
    """Draw a label for a node in conflict with its neighbours, favouring fewer conflicts."""
    conflicts = scratch[0]
    for label in range(len(conflicts)):
        conflicts[label] = 0.0 if costs[node, label] < np.inf else np.inf
        for arc in arcs_of(adjacency, node):
            other = labels[adjacency.neighbours[arc]]
            conflicts[label] += arc_cost(adjacency, arc, np.uint16(label), other) == np.inf
    return draw(conflicts, _CONFLICT, chance, scratch[1])
