"""The graph cut: the exact minimum of a submodular network with two labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.checks import check_choice
from ...network.costs import check_unchanged
from ...network.flat import FlatNetwork
from ...network.star import StarConstraints
from ...network.topology import Topology
from ...network.transforms import crop_to_mask
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .construction import CutProblem, as_cut_problem, as_lattice, with_stars
from .pymaxflow import cut_by_pymaxflow
from .quantisation import NARROW, WIDE, Quantisation
from .solvers import GraphSolver, GridCut
from .submodular import find_violation, swap_choices

BACKENDS = ("auto", "pymaxflow")

# The rounding error that is allowed, as a share of a cut's value.
_TOLERANCE = {NARROW: 5e-7, WIDE: 1e-12}

# Up to this many nodes, wide numbers cost nothing.
_FEW_NODES = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphCut(BaseEngine):
    """Find the best labelling by one minimum s-t cut: for two labels, and submodular edges.

    If every edge has ``θ(0, 0) + θ(1, 1) ≤ θ(0, 1) + θ(1, 0)``, then the energy
    ``E(x) = Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ)`` is a constant plus the capacity of the cut between the nodes
    of label 1 and those of label 0 [1]_ [2]_. The maximum flow is Boykov and Kolmogorov's [3]_.

    Parameters
    ----------
    backend : {"auto", "pymaxflow"}
        Whose maximum flow to use: graphseg's own, or PyMaxflow's as a cross-check.

    Returns
    -------
    Result
        From `run`: the minimum, and a ``lower_bound`` that allows for rounding. Where labellings
        tie, it has the fewest 1s. If ``time_limit`` ends the cut, the labels are ``init``, or each
        node's cheapest.

    Examples
    --------
    >>> import graphseg as gs
    >>> net = gs.MarkovNetwork.from_arrays([[0, 4], [1, 0], [0, 4], [4, 0]])
    >>> result = GraphCut().run(net)
    >>> result.labels.tolist(), result.energy, result.status
    ([0, 0, 0, 1], 2.0, 'optimal')

    References
    ----------
    .. [1] D. Greig, B. Porteous and A. Seheult, "Exact maximum a posteriori estimation for binary
       images", JRSS B 51(2), 1989.
    .. [2] V. Kolmogorov and R. Zabih, "What energy functions can be minimized via graph cuts?",
       IEEE TPAMI 26(2), 2004.
    .. [3] Y. Boykov and V. Kolmogorov, "An experimental comparison of min-cut/max-flow algorithms
       for energy minimization in vision", IEEE TPAMI 26(9), 2004.
    """

    name = "graphcut"
    guarantees = ("exact",)
    kinds = ("edges", StarConstraints.kind)
    takes_any_grid = True

    backend: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.backend, "backend", BACKENDS)

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.n_labels > 2:
            return f"needs two labels, but this network has {flat.n_labels}"
        violation = find_violation(flat, swap_choices)
        return violation and f"needs submodular edges, which favour equal labels, but {violation}"

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if flat.n_labels == 1:
            return Solution(self.start(flat), "optimal")
        start = None if self.init is None else self.start(flat)
        crop = crop_to_mask(flat)
        cut = minimum_cut(crop.flat, self.backend, monitor)
        if cut is None:
            return Solution(self.start(flat) if start is None else start, "time_limit")
        labels, energy = crop.uncropped(cut.labels), crop.flat.energy(cut.labels)
        bound = energy - cut.rounding_error
        monitor.report(energy, lambda: labels, bound)
        return Solution(labels, "optimal", bound, energy=energy)


class Cut(NamedTuple):
    """A labelling, −1 outside the mask, and the most by which any other could be cheaper.

    ``capacity`` is its cut's, or ``None`` if there was no need to add that up. ``solver`` holds the
    maximum flow, unless PyMaxflow found it. ``flow`` can go on from it: it is there if a grid's own
    costs were cut, with no edge clipped.
    """

    labels: NDArray[np.int32]
    rounding_error: float
    capacity: Any
    solver: Any
    flow: GridCut | None = None


def minimum_cut(flat: FlatNetwork, backend: str, monitor: Monitor) -> Cut | None:
    """Minimise a submodular network with two labels. Give ``None`` if time runs out."""
    problem = with_stars(as_cut_problem(flat), flat.groups_of(StarConstraints))
    cut = solve_cut(problem, backend, monitor)
    if (
        cut and problem.graph is not flat.graph and not as_lattice(problem.graph)
    ):  # The stars' paths did not suit a grid.
        cut = cut._replace(labels=flat.graph.unpack(cut.labels))
    return cut._replace(flow=None) if cut and problem.costs is not flat.costs else cut


def solve_cut(problem: CutProblem, backend: str, monitor: Monitor) -> Cut | None:
    """Find the minimum cut in the narrowest integers that prove it; ``None`` if time runs out.

    Where the rounding error is too large, the cut is made again more finely: no edge need be
    worth more than the cut just found, however huge it is.
    """
    graph = problem.graph
    grid = as_lattice(graph) if backend == "auto" else None
    bits = NARROW if grid and grid.n_nodes > _FEW_NODES else WIDE
    limit, tolerance = problem.largest_capacity(), _TOLERANCE[bits]
    if limit == np.inf:
        limit, bits = 2 * problem.finite_total(), WIDE
    limit, degree = limit or 1.0, _largest_degree(graph)
    solver: Any = None
    while True:
        check_unchanged(limit)
        quantisation = Quantisation.fitting(limit, degree, bits)
        if backend == "pymaxflow":
            labels = cut_by_pymaxflow(problem, quantisation, monitor)
        else:
            arguments = problem, quantisation, monitor
            solver = GridCut(grid, *arguments) if grid else GraphSolver(*arguments)
            labels = solver.minimum()
        if labels is None:
            return None
        if bits == NARROW and quantisation.scale >= 1 and problem.is_integral():
            return Cut(labels, 0.0, None, solver, solver)
        value, error = problem.value(labels, quantisation)
        check_unchanged(value)
        if value == np.inf:
            return Cut(labels, 0.0, value, solver)
        if error <= tolerance * value or (bits == WIDE and 4 * value >= limit):
            return Cut(labels, error, value, solver, solver if bits == NARROW else None)
        limit, bits, tolerance = min(limit, 2 * value), WIDE, _TOLERANCE[WIDE]
        solver = None  # Which frees its memory.


def _largest_degree(graph: Topology) -> int:
    if grid := as_lattice(graph):
        return grid.connectivity
    return int(np.bincount(graph.edges.ravel()).max(initial=1))
