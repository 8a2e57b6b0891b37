"""QPBO, or roof duality: a bound and a proved part of the minimum, for any two-label network."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ...network.flat import FlatNetwork
from ...network.graph import Graph
from ...network.topology import with_neighbours
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from ..registry import engine_class
from .construction import normal_form
from .graphcut import Cut, solve_cut
from .layers import Layers


@dataclass(frozen=True, kw_only=True, eq=False)
class QPBO(BaseEngine):
    """Quadratic pseudo-Boolean optimisation: one cut for two labels and edges of either sign.

    Each node gets a second copy ``x̄ᵢ`` that stands for ``1 − xᵢ``. A submodular edge joins ``xᵢ``
    to ``xⱼ`` and ``x̄ᵢ`` to ``x̄ⱼ``; any other joins ``xᵢ`` to ``x̄ⱼ`` and ``x̄ᵢ`` to ``xⱼ``. That is
    submodular, and half of its minimum is the roof dual: the bound of the LP relaxation [1]_ [2]_.
    The nodes whose copies differ are *persistent*: giving them their labels raises the energy of
    no labelling. Among tied cuts, the one with the most such nodes is taken.

    Parameters
    ----------
    init : array_like of int, optional
        Labels for the nodes that are not persistent. The result is no worse than these.
    time_limit, threads, callback : optional
        As for every engine. See `BaseEngine`.

    Returns
    -------
    Result
        From `run`: ``persistent`` marks nodes that all have these labels in some minimum, and
        ``lower_bound`` is the roof dual. The other nodes start from ``init``, or their cheapest
        labels, and are improved by ICM. The status is ``"optimal"`` if there are none.

    Examples
    --------
    Three nodes that all want to differ are frustrated. The fourth is decided by its own cost.

    >>> import graphseg as gs
    >>> costs, edges = [[0, 0], [0, 0], [0, 0], [5, 0]], [(0, 1), (1, 2), (0, 2), (2, 3)]
    >>> result = QPBO().run(gs.MarkovNetwork.from_arrays(costs, None, [-3, -3, -3, 1], edges=edges))
    >>> result.persistent.tolist(), result.lower_bound, result.energy
    ([False, False, False, True], -8.5, -6.0)

    References
    ----------
    .. [1] P. Hammer, P. Hansen and B. Simeone, "Roof duality, complementation and persistency in
       quadratic 0-1 optimization", Mathematical Programming 28, 1984.
    .. [2] V. Kolmogorov and C. Rother, "Minimizing nonsubmodular functions with graph cuts: a
       review", IEEE TPAMI 29(7), 2007.
    """

    name = "qpbo"
    guarantees = ("local", "forests")
    takes_any_grid = True

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.n_labels > 2:
            return f"needs two labels, but this network has {flat.n_labels}"
        return None

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        labels = self.start(flat)
        if flat.n_labels == 1:
            return Solution(labels, "optimal", persistent=labels >= 0)
        dual = RoofDual(flat)
        if not dual.solve(monitor):
            return Solution(labels, "time_limit", persistent=np.zeros(labels.shape, bool))
        persistent = dual.labels >= 0
        labels = np.where(persistent, dual.labels, labels)
        proved = dual.is_infeasible or np.count_nonzero(persistent) == flat.graph.n_nodes
        if not proved:
            rest = Remainder(flat, labels, persistent)
            icm = engine_class("icm")(init=rest.labels)
            labels = rest.whole(icm.dispatch(rest.flat, Monitor(monitor.seconds_left)).labels)
        energy = flat.energy(labels)
        bound = energy - dual.gap(labels) if energy < np.inf else None
        monitor.report(energy, lambda: labels, bound)
        status = "optimal" if proved else monitor.interruption or "finished"
        return Solution(labels, status, bound, energy=energy, persistent=persistent)


class Remainder:
    """The nodes that are not persistent, with their persistent neighbours held at their labels.

    Attributes
    ----------
    flat : FlatNetwork
        Their network, on a `Graph`. Its energy is the whole network's, less a constant.
    labels : ndarray of int32
        Their present labels.
    """

    def __init__(
        self, flat: FlatNetwork, labels: NDArray[np.int32], persistent: NDArray[np.bool_]
    ) -> None:
        near = with_neighbours(flat.graph, (labels >= 0) & ~persistent) & (labels >= 0)
        graph, _, edges = flat.graph.restricted(near)
        blocks = zip(flat.pairs.blocks, edges, strict=True)
        pairs = flat.pairs.with_blocks(graph, tuple(b[kept] if b.ndim else b for b, kept in blocks))
        self._whole, self._near, self.labels = labels, near, labels[near]
        listed = Graph(graph.n_nodes, graph.edges)
        held = persistent[near][:, None] & (self.labels[:, None] != np.arange(2))
        self.flat = FlatNetwork(
            listed, np.where(held, np.inf, flat.costs[near]), pairs.packed(listed)
        )

    def whole(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """Give the whole network's labels, with these on the remainder."""
        whole = self._whole.copy()
        whole[self._near] = labels
        return whole


class RoofDual:
    """The cut of a two-label network's doubled graph.

    Attributes
    ----------
    labels : ndarray of int32
        After `solve`: the labels of the persistent nodes, and −1 at all others.
    """

    labels: NDArray[np.int32]
    _cut: Cut

    def __init__(self, flat: FlatNetwork) -> None:
        n_edges = flat.graph.n_edges
        check_memory(40 * flat.costs.size + 120 * n_edges, f"QPBO on {n_edges:,} edges")
        costs, blocks = normal_form(flat, may_flip=True)
        self._layers = layers = Layers(flat.graph, 2)
        for block, (cost01, cost10, flipped) in enumerate(blocks):
            # In the second copy both labels are negated, which exchanges the two capacities.
            within = [np.where(flipped, 0, capacity) for capacity in (cost01, cost10)]
            layers.join(block, 0, _both(*within), _both(*within[::-1]))
            cost01, cost10 = (np.where(flipped, c, 0)[..., None] for c in (cost01, cost10))
            layers.join(block, 1, cost01, cost10)
            layers.join(block, -1, cost10, cost01)
        problem = layers.problem(np.stack([costs, costs[..., ::-1]], -3).swapaxes(-2, -3))
        self._problem = replace(problem, fan_out=len(blocks) + 1)

    @property
    def is_infeasible(self) -> bool:
        """Whether even the relaxation cannot avoid an infinite cost."""
        return bool(self._cut.capacity == np.inf)

    def solve(self, monitor: Monitor) -> bool:
        """Find the persistent nodes, and tell whether that was done in time."""
        cut = solve_cut(self._problem, "auto", monitor)
        if cut is None:
            return False
        self._cut = cut
        # What the source reaches is 1 in every minimum cut, and so its other copy is 0.
        own, other = np.moveaxis(self._layers.unstacked(cut.labels), -1, 0)
        self.labels = np.where(own == other, np.int32(-1), own)
        if (undecided := (own == 0) & (other == 0)).any():
            ranks = self._component_ranks(undecided)
            tied = ranks[..., 0] != ranks[..., 1]
            self.labels[undecided & tied] = (ranks[..., 0] < ranks[..., 1])[undecided & tied]
        return True

    def gap(self, labels: NDArray[np.int32]) -> float:
        """Give how far the energy of these labels lies above the roof dual."""
        both = self._layers.stacked(_both(labels, np.where(labels < 0, -1, 1 - labels)))
        more = self._problem.capacity(both) - self._cut.capacity
        return float(max(more + self._cut.rounding_error, 0) / 2)

    def _component_ranks(self, undecided: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Number the strong components of the residual graph, so that no arc leads to a higher one.

        Giving 1 to whichever of a node's copies has the lower rank is then a minimum cut too, as in
        2-SAT. That is weak persistency. Copies that share a component agree in every minimum cut.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        nodes = self._layers.stacked(_both(undecided, undecided))
        numbers = np.cumsum(nodes, dtype=np.int32) - 1
        tails, heads = self._cut.solver.residual_arcs(nodes.ravel())
        shape = (int(numbers[-1]) + 1,) * 2
        arcs = csr_array((np.ones(len(tails)), (numbers[tails], numbers[heads])), shape)
        # Pearce's algorithm, which SciPy uses, numbers the components in the order it ends them.
        ranks = connected_components(arcs, connection="strong")[1]
        return self._layers.unstacked(ranks[numbers].reshape(nodes.shape))


def _both(own: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """Give the two copies' values along a last axis, laid out in memory as `Layers` will want."""
    return np.stack([own, other], axis=-2).swapaxes(-1, -2)
