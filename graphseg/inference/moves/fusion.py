"""Fusion moves: each node chooses between its label and that of a proposal."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.checks import as_real_array, check_count
from ...core.errors import InputError
from ...core.limits import check_memory
from ...core.progress import track
from ...network.costs import finite_part, has_infinity
from ...network.edge_costs import EdgeTables
from ...network.evidence import as_labels
from ...network.flat import FlatNetwork
from ...network.network import MarkovNetwork
from ...network.tally import tally_nodes
from ...network.terms import EdgeTerm, NodeTerm
from ...network.topology import Topology
from ..base import BaseEngine, Solution
from ..maxflow.graphcut import minimum_cut
from ..maxflow.qpbo import RoofDual
from ..monitor import Monitor
from .dynamic_maxflow import ANY

Labels: TypeAlias = NDArray[np.int32]

# Solves a network with two labels, perhaps with −1 where it cannot. None if time runs out.
Chooser: TypeAlias = Callable[[FlatNetwork, Monitor], Labels | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Fusion(BaseEngine):
    """Fusion moves: combine the best parts of several labellings, under any edge costs [1]_.

    A move finds the best ``x'`` with ``x'ᵢ ∈ {xᵢ, pᵢ}`` for a proposal ``p``. That choice need not
    be submodular, so QPBO makes it. The nodes that QPBO leaves open follow the better of ``x`` and
    ``p``, so the result is never worse than either. See `fuse_values` for continuous labels.

    Parameters
    ----------
    proposals : sequence of array_like of int, optional
        The labellings to fuse, in turn, into ``init`` or else the first of them. By default each
        label is proposed everywhere, which is α-expansion for costs that need not be a metric.
    max_iterations : int
        The most cycles over the proposals.

    Returns
    -------
    Result
        From `run`: labels no worse than any proposal, which a further cycle does not improve.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 5, 5], [0, 5, 5], [5, 5, 0], [5, 5, 0]])
    >>> Fusion(proposals=[[0, 0, 1, 1], [1, 2, 2, 2]]).run(net).labels.tolist()
    [0, 0, 2, 2]

    References
    ----------
    .. [1] V. Lempitsky, C. Rother, S. Roth and A. Blake, "Fusion moves for Markov random field
       optimization", IEEE TPAMI 32(8), 2010.
    """

    name = "fusion"
    takes_any_grid = True

    proposals: Sequence[ArrayLike] | None = field(default=None, repr=False)
    max_iterations: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")
        if self.proposals is not None:
            listed = tuple(self.proposals) if isinstance(self.proposals, Iterable) else ()
            if not listed:
                raise InputError("The proposals must be a list of one or more labellings.")
            object.__setattr__(self, "proposals", listed)

    def translated(self, lift: Callable[[ArrayLike], Labels]) -> Self:
        proposals = self.proposals and [lift(labels) for labels in self.proposals]
        return replace(super().translated(lift), proposals=proposals)

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if self.proposals is None:
            descend = partial(self._descend, flat, monitor, range(flat.n_labels))
            return descend_to_allowed(descend, flat, self.start(flat), monitor)
        proposals = self._checked(flat)
        start = proposals[0].copy() if self.init is None else self.start(flat)
        return self._descend(flat, monitor, proposals, start)

    def _descend(
        self, flat: FlatNetwork, monitor: Monitor, proposals: Sequence[Any], start: Labels | None
    ) -> Solution:
        fuser = Fuser(flat, allowed_start(flat, start), by_qpbo, monitor)
        monitor.report(fuser.energy, lambda: fuser.labels)
        failures = 0
        for _ in track(range(self.max_iterations), "Fusion"):
            for proposal in proposals:
                helped = fuser.fuse(proposal)
                if helped:
                    monitor.report(fuser.energy, lambda: fuser.labels)
                failures = 0 if helped else failures + 1
                if monitor.interruption or failures == len(proposals):
                    status = monitor.interruption or "converged"
                    return Solution(fuser.labels, status, energy=flat.energy(fuser.labels))
        return Solution(fuser.labels, "not_converged")

    def _checked(self, flat: FlatNetwork) -> list[Labels]:
        return [
            as_labels(labels, flat.graph, flat.n_labels, f"labels of proposal {index}")
            for index, labels in enumerate(self.proposals or ())
        ]


class Fuser:
    """A labelling that takes each move that lowers its energy. Each is built as a whole network."""

    def __init__(
        self, flat: FlatNetwork, labels: Labels, choose: Chooser, monitor: Monitor
    ) -> None:
        n_edges = sum(map(math.prod, flat.graph.block_shapes))
        check_memory(80 * labels.size + 150 * n_edges, f"An exact move over {n_edges:,} edges")
        self._flat, self._choose, self._monitor = flat, choose, monitor
        self.labels, self._score = labels, _score(flat, labels)

    @property
    def energy(self) -> float:
        """The energy of the labels."""
        return np.inf if self._score[0] else self._flat.offset + self._score[1]

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Do as `DynamicMoves.make`."""
        helped = False
        for old, new in moves:
            if self._monitor.interruption:
                break
            helped |= self.fuse(np.where((self.labels == old) | (old == ANY), new, self.labels))
        return helped

    def fuse(self, proposal: Labels | int) -> bool:
        """Let each node take its proposed label or keep its own. Tell whether that helped."""
        flat, own = self._flat, self.labels
        proposal = np.broadcast_to(np.asarray(proposal, np.int32), own.shape)
        allowed = np.take_along_axis(flat.costs, proposal[..., None], axis=-1)[..., 0] < np.inf
        proposal = np.where(allowed & (own >= 0), proposal, own)
        if (proposal == own).all():
            return False
        taken = self._choose(self._choice_between(np.stack([own, proposal], -1)), self._monitor)
        if taken is None:
            return False
        if (undecided := (taken < 0) & (own >= 0)).any():
            taken[undecided] = _score(flat, proposal) < self._score
        labels = np.where(taken == 1, proposal, own)
        score = _score(flat, labels)
        if score >= self._score:
            return False
        self.labels, self._score = labels, score
        return True

    def _choice_between(self, options: Labels) -> FlatNetwork:
        graph = self._flat.graph
        costs = np.take_along_axis(self._flat.costs, options, axis=-1)
        blocks = [
            self._flat.pairs.costs_at(block, first[..., :, None], second[..., None, :])
            for block, (first, second) in enumerate(graph.pairs(options))
        ]
        if self._score[0]:
            # One move may not reach an allowed labelling, so forbidden pairs only cost much.
            parts = graph.pack(costs), graph.pack_edges(blocks)
            big_m = 1 + 2 * sum(np.abs(finite_part(part), dtype=np.float64).sum() for part in parts)
            blocks = [np.minimum(tables, big_m) for tables in blocks]
        return FlatNetwork(graph, costs, EdgeTables(graph, tuple(blocks)))


def blank_start(graph: Topology) -> Labels:
    """Give label 0 everywhere. Each node's cheapest would be noisy, and could trap the moves."""
    return np.zeros(graph.shape, np.int32) if graph.mask is None else graph.mask - np.int32(1)


def allowed_start(flat: FlatNetwork, init: Labels | None) -> Labels:
    """Give ``init`` or label 0, with its cheapest label for each node whose own is forbidden."""
    labels = blank_start(flat.graph) if init is None else init
    if has_infinity(flat.costs):
        own = np.take_along_axis(flat.costs, labels[..., None], axis=-1)[..., 0]
        if (forbidden := (own == np.inf) & (labels >= 0)).any():
            labels[forbidden] = flat.costs[forbidden].argmin(axis=-1)
    return labels


def descend_to_allowed(
    descend: Callable[[Labels | None], Solution],
    flat: FlatNetwork,
    init: Labels | None,
    monitor: Monitor,
) -> Solution:
    """Make moves from ``init``. If they end on forbidden pairs, make them from allowed labels."""
    found = descend(init)
    if found.status != "converged" or found.energy != np.inf:
        return found
    from ..backtracking import allowed_labels

    allowed = allowed_labels(flat, found.labels, monitor)
    again = descend(allowed.labels) if allowed.status == "finished" else allowed
    return replace(again, details=found.details)


def by_qpbo(choice: FlatNetwork, monitor: Monitor) -> Labels | None:
    """Make any choice, with −1 at the nodes that are not persistent."""
    dual = RoofDual(choice)
    return dual.labels if dual.solve(monitor) else None


def by_pymaxflow(choice: FlatNetwork, monitor: Monitor) -> Labels | None:
    """Make a submodular choice."""
    cut = minimum_cut(choice, "pymaxflow", monitor)
    return cut.labels if cut else None


def _score(flat: FlatNetwork, labels: Labels) -> tuple[int, float]:
    """Give how many forbidden states a labelling takes, and then its finite costs."""
    nodes, edges = tally_nodes(flat.costs, labels), flat.pairs.tally(labels)
    return nodes.forbidden + edges.forbidden, nodes.finite + edges.finite


def fuse_values(
    graph: Topology,
    proposals: Iterable[ArrayLike],
    node_cost: Callable[[NDArray[Any]], ArrayLike],
    edge_cost: Callable[[NDArray[Any], NDArray[Any]], ArrayLike],
) -> tuple[NDArray[np.float64], float]:
    """Fuse fields of continuous values, such as optical flow or depth, by `Fusion`'s moves.

    It lowers ``E(v) = Σ node_cost(v)ᵢ + Σ edge_cost(vᵢ, vⱼ)`` by one QPBO cut a proposal [1]_.

    Parameters
    ----------
    graph : Grid or Graph
        The nodes and edges.
    proposals : iterable of (*shape, ...) array_like
        The fields, each with a number or a vector at every node. The first is the start. They are
        read one at a time, so a generator may give any number.
    node_cost : callable
        Gives the cost at each node of a field, in the graph's shape.
    edge_cost : callable
        Gives the cost of each edge in a block, from the values at its first and its second ends.

    Returns
    -------
    values : (*shape, ...) ndarray of float64
        At each node, the value of one of the proposals.
    energy : float
        Their energy, which is no higher than any proposal's.

    Examples
    --------
    >>> import graphseg as gs
    >>> seen = np.array([0.4, 0.6, 2.4, 2.6])
    >>> values, energy = fuse_values(
    ...     gs.Grid(4),
    ...     [np.full(4, 0.5), np.full(4, 2.5), seen],
    ...     node_cost=lambda values: abs(values - seen),
    ...     edge_cost=lambda a, b: np.minimum(3 * abs(a - b), 1),
    ... )
    >>> values.tolist(), round(energy, 6)
    ([0.5, 0.5, 2.5, 2.5], 1.4)

    References
    ----------
    .. [1] V. Lempitsky, S. Roth and C. Rother, "FusionFlow: discrete-continuous optimization for
       optical flow estimation", CVPR, 2008.
    """
    fields = (as_real_array(each, "A proposal").astype(np.float64) for each in proposals)
    if (values := next(fields, None)) is None:
        raise InputError("Give at least one proposal.")

    def choice_between(*options: NDArray[Any]) -> MarkovNetwork:
        if (
            options[-1].shape != options[0].shape
            or options[0].shape[: len(graph.shape)] != graph.shape
        ):
            raise InputError(
                f"Every proposal must have one shape, which begins with the graph's {graph.shape}, "
                f"but there are {options[0].shape} and {options[-1].shape}."
            )
        blocks = (
            [[edge_cost(a[i], b[j]) for b in options] for a in options] for i, j in graph.ends
        )
        tables = [np.moveaxis(np.array(block), (0, 1), (-2, -1)) for block in blocks]
        network = MarkovNetwork(graph, len(options))
        network.add("nodes", NodeTerm(np.stack([node_cost(each) for each in options], axis=-1)))
        return network.add("edges", EdgeTerm(tables))

    for proposal in fields:
        both = [np.full(graph.shape, label) for label in (0, 1)]
        taken = Fusion(proposals=both, max_iterations=1).run(choice_between(values, proposal))
        values[taken.labels == 1] = proposal[taken.labels == 1]
    return values, choice_between(values).energy(np.zeros(graph.shape, int))
