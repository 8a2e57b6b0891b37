"""Large neighbourhood search, whose moves are variable elimination with a cutset held."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import numpy as np

from ...core.checks import check_count
from ...core.progress import track
from ...network.costs import finite_part
from ...network.flat import FlatNetwork
from ..backtracking import arc_consistent
from ..base import BaseEngine, Solution
from ..factor_graph import FactorGraph
from ..incumbent import Incumbent
from ..monitor import Monitor, OutOfTime
from ..prepared import PreparedNetwork
from ..result import Status
from .bucket_tree import BucketTree
from .ordering import random_cutset
from .variable_elimination import MOST_TO_TRY, holding

# The search's messages have up to two to these powers of entries, and grow while it fails.
_LEAST_BITS, _MOST_BITS = 6, 15

# After every so many moves that fail, the node costs get noise of so many typical costs.
_MOVES_A_SHAKE, _SHAKE = 12, (0.2, 2.0)


@dataclass(frozen=True, kw_only=True, eq=False)
class LNS(BaseEngine):
    """Large neighbourhood search: hold a few nodes, and give all the others their best labels.

    Each move draws a cutset ``C`` that leaves a small tree width, and finds by variable elimination
    ``argmin E(y)`` with ``y_C`` as it is. Such a move crosses hard constraints that stop any change
    of one node. It suits irregular networks of up to some thousands of nodes.

    Parameters
    ----------
    patience : int
        Stop after this many moves in a row have not lowered the energy.

    Returns
    -------
    Result
        From `run`: the best ``labels`` found, which are ``"optimal"`` if no node had to be held.

    Examples
    --------
    >>> import graphseg as gs
    >>> LNS().run(gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4]])).labels.tolist()
    [0, 0, 0]

    References
    ----------
    .. [1] B. Bidyuk and R. Dechter, "On finding minimal w-cutset", UAI 2004.
    .. [2] P. Shaw, "Using constraint programming and local search methods to solve vehicle routing
           problems", CP 1998.
    """

    name = "lns"
    kinds = ("edges", "factors")
    guarantees = ("forests",)

    patience: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.patience, "patience")

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.graph.n_nodes > MOST_TO_TRY:
            return (
                f"takes at most {MOST_TO_TRY:,} nodes, but this network has {flat.graph.n_nodes:,}"
            )
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        best = Incumbent(FactorGraph(flat), self.start(flat))
        return best.solution(search(best, monitor, np.random.default_rng(self.seed), self.patience))


def search(
    best: Incumbent[PreparedNetwork], monitor: Monitor, rng: np.random.Generator, patience: int
) -> Status:
    """Improve an incumbent by `LNS`, and say why that ended."""
    network, failures = best.network.as_factor_graph(), 0
    if (costs := arc_consistent(network, network.flat.costs)) is None:
        best.raise_bound(np.inf)
        return "optimal"
    # A forbidden entry gets a huge finite cost, so that moves can remove them a few at a time.
    big_m = 2 * network.scale.total + finite_part(costs).max(axis=1).sum() + 1
    factors = network.factors._replace(entries=np.minimum(network.factors.entries, big_m))
    sizes, nodes = (costs < np.inf).sum(axis=1), np.arange(len(costs))
    labels = np.where(costs[nodes, best.labels] < np.inf, best.labels, costs.argmin(axis=1))
    typical = min(network.scale.typical, network.typical_node_cost or np.inf)
    least = max(_LEAST_BITS, math.log2(network.n_labels))
    for _ in track(count(), "Large neighbourhood search"):
        bits = least + (_MOST_BITS - _LEAST_BITS) * min(2 * failures / patience, 1) * rng.random()
        held, plan = random_cutset(sizes, network.neighbours, bits, rng)
        # Noise breaks ties, so that the search drifts. Now and then more leaves a local minimum.
        shaken = failures % _MOVES_A_SHAKE == _MOVES_A_SHAKE - 1
        noise = (
            held.any()
            * typical
            * (rng.uniform(*_SHAKE) if shaken else 1e-7)
            * rng.random(costs.shape)
        )
        tree = BucketTree(factors, holding(costs + noise, labels, held), plan)
        with suppress(OutOfTime):
            tree.eliminate(monitor)
            labels, before = tree.best_labels(), best.energy
            improved = best.offer(labels) and (
                before == np.inf or best.energy < before - best.tolerance
            )
            failures = 0 if improved else failures + 1
            if not held.any():
                best.raise_bound(best.energy)
            best.report(monitor)
        if best.is_optimal or monitor.interruption or failures >= patience:
            break
    return monitor.interruption or "converged"
