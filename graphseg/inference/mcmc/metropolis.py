"""The Metropolis sampler, with uniform proposals for one node at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.jit import lean_kernel
from ...network.flat import FlatNetwork
from ..adjacency import Adjacency, agreement_reward, arc_cost, arcs_of
from ..factor_graph import Factors, entry, row_start, slots_of
from ..rows import Index, Row
from .counter_rng import uniform
from .sampler import Sampler
from .single_site import SingleSiteSweeper, begin_row, min_conflicts
from .sweeper import Batch, Sweeper


@dataclass(frozen=True, kw_only=True, eq=False)
class Metropolis(Sampler):
    """The Metropolis sampler: propose a random label to each node in turn.

    A proposal is accepted with probability ``min(1, exp(−ΔE / T))``.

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
    >>> Metropolis(task="mar", sweeps=20_000).run(net).marginals[1].round(1)
    array([0.7, 0.3])

    References
    ----------
    .. [1] N. Metropolis, A. Rosenbluth, M. Rosenbluth, A. Teller and E. Teller, "Equation of state
           calculations by fast computing machines", Journal of Chemical Physics 21(6), 1953.
    """

    name = "metropolis"
    kinds = ("edges", "factors")

    def sweeper(self, flat: FlatNetwork) -> Sweeper:
        return SingleSiteSweeper(flat, _metropolis_sweeps)


@lean_kernel
def _metropolis_sweeps(
    costs: NDArray[np.float64],
    adjacency: Adjacency,
    factors: Factors | None,
    batch: Batch,
    first: int,
    last: int,
    scratch: Row,
) -> None:
    """Propose a label to the nodes ``first:last`` in each sweep. ``scratch`` is two spare rows."""
    for sweep in range(len(batch.keys)):
        begin_row(batch.states, sweep, first)
        labels, key = batch.states[sweep + 1], batch.keys[sweep]
        for node in range(first, last):
            # The proposal may be the label that it has: else a chain of ties would only alternate.
            proposal = np.uint16(float(uniform(key, 2 * node)) * costs.shape[1])
            held = labels[node]
            if proposal == held:
                continue
            before, after = costs[node, held], costs[node, proposal]
            for arc in arcs_of(adjacency, Index(node)):
                other = labels[Index(adjacency.neighbours[arc])]
                reward = agreement_reward(adjacency, arc, other)
                if reward < np.inf:
                    before -= reward * (other == held)
                    after -= reward * (other == proposal)
                else:
                    before += arc_cost(adjacency, arc, held, other)
                    after += arc_cost(adjacency, arc, proposal, other)
            if factors is not None:
                for slot in slots_of(factors, node):
                    start = row_start(factors, slot, labels)
                    before += entry(factors, slot, start, held)
                    after += entry(factors, slot, start, proposal)
            variate = uniform(key, 2 * node + 1)
            if before == np.inf and after == np.inf:
                labels[node] = min_conflicts(
                    costs, adjacency, factors, labels, Index(node), variate, scratch
                )
            elif variate < np.exp(batch.betas[sweep] * (before - after)):
                labels[node] = proposal
                batch.changes[sweep] += after - before
