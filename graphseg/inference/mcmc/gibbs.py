"""The Gibbs sampler. Potts and AMN grids take the quicker sweeps of `checkerboard`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_inline, lean_kernel
from ...network.flat import FlatNetwork
from ..adjacency import Adjacency, agreement_reward, arc_cost, arcs_of
from ..factor_graph import Factors, add_conditional_costs
from ..rows import Index, Row
from .checkerboard import CheckerboardSweeper, checkerboard_rewards
from .counter_rng import draw, uniform
from .sampler import Sampler
from .single_site import SingleSiteSweeper, begin_row, min_conflicts
from .sweeper import Batch, Sweeper


@dataclass(frozen=True, kw_only=True, eq=False)
class Gibbs(Sampler):
    """The Gibbs sampler: draw each node's label in turn, given its neighbours'.

    The draw is from ``P(y_i | rest) ∝ exp(−[θ_i(y_i) + Σ_j θ_ij(y_i, y_j)] / T)``.

    Parameters
    ----------
    sweeps, burn_in, temperature, chains, edge_marginals
        As in `Sampler`.

    Returns
    -------
    Result
        From `run`: the ``marginals``, and the best ``labels`` seen.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])
    >>> Gibbs(task="mar", sweeps=20_000).run(net).marginals[1].round(1)
    array([0.7, 0.3])

    References
    ----------
    .. [1] S. Geman and D. Geman, "Stochastic relaxation, Gibbs distributions, and the Bayesian
           restoration of images", IEEE TPAMI 6(6), 1984.
    """

    name = "gibbs"
    kinds = ("edges", "factors")

    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        rewards = checkerboard_rewards(flat)
        return (
            SingleSiteSweeper(flat, _gibbs_sweeps)
            if rewards is None
            else CheckerboardSweeper(flat, rewards)
        )


@lean_kernel
def _gibbs_sweeps(
    costs: NDArray[np.float64],
    adjacency: Adjacency,
    factors: Factors | None,
    batch: Batch,
    first: int,
    last: int,
    scratch: Row,
) -> None:
    """Draw the nodes ``first:last`` anew in each sweep. ``scratch`` is two spare rows."""
    local, spare = scratch[0], scratch[1]
    for sweep in range(len(batch.keys)):
        begin_row(batch.states, sweep, first)
        labels, change = batch.states[sweep + 1], 0.0
        for node in range(Index(first), Index(last)):
            for label in range(len(local)):
                local[label] = costs[node, label]
            for arc in arcs_of(adjacency, node):
                other = labels[Index(adjacency.neighbours[arc])]
                reward = agreement_reward(adjacency, arc, other)
                if reward < np.inf:
                    local[other] -= reward
                else:
                    _add_arc(local, adjacency, arc, other)
            if factors is not None:
                add_conditional_costs(factors, labels, node, local, np.inf)
            variate = uniform(batch.keys[sweep], node)
            picked = draw(local, batch.betas[sweep], variate, spare)
            if picked < 0:
                picked = min_conflicts(costs, adjacency, factors, labels, node, variate, scratch)
            change += local[picked] - local[labels[node]]
            labels[node] = picked
        batch.changes[sweep] += change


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
