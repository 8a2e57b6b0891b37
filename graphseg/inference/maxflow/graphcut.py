"""The graph cut: the exact minimum of a submodular network with two labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.checks import check_choice, check_number
from ...core.errors import InputError, UnsupportedNetworkError
from ...network.costs import check_unchanged
from ...network.flat import FlatNetwork
from ...network.star import StarConstraints
from ...network.transforms import crop_to_mask
from ..base import BaseEngine, Solution
from ..monitor import Monitor
from .construction import CutProblem, as_cut_problem, as_lattice, with_stars
from .pymaxflow import cut_by_pymaxflow
from .quantisation import NARROW, WIDE, Quantisation
from .solvers import GraphSolver, GridSolver
from .submodular import find_violation, swap_choices

BACKENDS = ("auto", "pymaxflow")

# The rounding error that is allowed, as a share of a cut's value.
_TOLERANCE = {NARROW: 5e-7, WIDE: 1e-12}

# Up to this many nodes, wide numbers cost nothing.
_FEW_NODES = 1024

_NO_GRID = "runs on a GPU only where all edges lie at a grid's offsets: use device='cpu'"


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphCut(BaseEngine):
    """Find the best labelling by one minimum s-t cut: for two labels, and submodular edges.

    If every edge has ``θ(0, 0) + θ(1, 1) ≤ θ(0, 1) + θ(1, 0)``, then the energy
    ``E(x) = Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ)`` is a constant plus the capacity of the cut between the nodes
    of label 1 and those of label 0 [1]_ [2]_. The maximum flow is Boykov and Kolmogorov's [3]_,
    finished by push-relabel [4]_ where paths are long.

    Parameters
    ----------
    backend : {"auto", "pymaxflow"}
        Whose maximum flow to use: graphseg's own, or PyMaxflow's as a cross-check.
    device : {"cpu", "cuda"}
        Where a grid is cut. On a GPU, push-relabel gives the same labels and bound. For costs that
        are already there, see `cuda_cut`.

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
    .. [4] A. Goldberg and R. Tarjan, "A new approach to the maximum-flow problem", JACM 35(4),
       1988.
    """

    name = "graphcut"
    guarantees = ("exact",)
    kinds = ("edges", StarConstraints.kind)
    takes_any_grid = True

    backend: str = "auto"
    device: str = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.backend, "backend", BACKENDS)
        check_choice(self.device, "device", ("cpu", "cuda"))
        if self.device == "cuda" and self.backend != "auto":
            raise InputError("PyMaxflow runs on the CPU: leave out the backend, or the device.")

    def objection(self, flat: FlatNetwork) -> str | None:
        if flat.n_labels > 2:
            return f"needs two labels, but this network has {flat.n_labels}"
        if self.device == "cuda" and not as_lattice(flat.graph):
            return _NO_GRID
        violation = find_violation(flat, swap_choices)
        return violation and f"needs submodular edges, which favour equal labels, but {violation}"

    def solve(self, flat: FlatNetwork, monitor: Monitor) -> Solution:
        if self.device == "cuda":
            from .cuda import check_gpu

            check_gpu()
        if flat.n_labels == 1:
            return Solution(self.start(flat), "optimal")
        start = None if self.init is None else self.start(flat)
        crop = crop_to_mask(flat)
        cut = minimum_cut(crop.flat, "cuda" if self.device == "cuda" else self.backend, monitor)
        if cut is None:
            return Solution(self.start(flat) if start is None else start, "time_limit")
        # Summed as for every engine, so that equal labels have equal energies to the last bit.
        labels, energy = crop.uncropped(cut.labels), crop.flat.energy(cut.labels)
        bound = energy - cut.rounding_error
        monitor.report(energy, lambda: labels, bound)
        return Solution(labels, "optimal", bound, energy=energy)


class DeviceCut(NamedTuple):
    """What `cuda_cut` finds.

    Attributes
    ----------
    labels : device array of int32
        The minimum with the fewest 1s, and −1 outside the mask. ``torch.as_tensor(labels,
        device="cuda")`` shares its memory, and ``labels.copy_to_host()`` is a NumPy array.
    energy, lower_bound : float
        As in `Result`.
    """

    labels: Any
    energy: float
    lower_bound: float


def cuda_cut(
    costs: Any,
    strength: Any = 1.0,
    *,
    connectivity: int | None = None,
    offsets: Sequence[Sequence[int]] | None = None,
    mask: ArrayLike | None = None,
    time_limit: float | None = None,
) -> DeviceCut:
    """Minimise a two-label Potts energy whose arrays are on a GPU, and leave the labels there.

    It is `GraphCut` with ``device="cuda"`` on ``MarkovNetwork.from_arrays(costs, None, strength)``,
    less the copies between host and device, which take longer than the cut. The maximum flow is
    lock-free push-relabel [1]_.

    Parameters
    ----------
    costs : (*shape, 2) array
        The cost of each label at each node: a tensor, or any contiguous array with a
        ``__cuda_array_interface__``. An array of the host is copied.
    strength : float, or list of arrays
        What an edge costs if its ends differ: one number, or an array for each of the offsets.
    connectivity, offsets, mask : optional
        As for `Grid`.
    time_limit : float, optional
        Seconds after which it raises `TimeoutError`.

    Returns
    -------
    DeviceCut
        The ``labels`` on the GPU, their ``energy``, and a ``lower_bound`` that allows for rounding.

    Examples
    --------
    >>> labels, energy, bound = cuda_cut(-logits.movedim(0, -1).contiguous(), 0.5)  # doctest: +SKIP

    References
    ----------
    .. [1] B. Hong, "A lock-free multi-threaded algorithm for the maximum flow problem", IPDPS 2008.
    """
    from .cuda import DeviceProblem, check_gpu

    check_gpu()
    if time_limit is not None:
        check_number(time_limit, "The time limit", least=0)
    monitor = Monitor(time_limit)
    options = {"connectivity": connectivity, "offsets": offsets, "mask": mask}
    problem = DeviceProblem.potts(costs, strength, **options)
    if (cut := solve_cut(problem, "cuda", monitor)) is None:
        raise TimeoutError(f"The cut was not done within its time limit of {time_limit:g} s.")
    if (energy := problem.constant + cut.capacity) == np.inf:
        raise InputError("Every labelling is forbidden: the infinite costs contradict one another.")
    return DeviceCut(cut.labels.reshape(problem.graph.shape), energy, energy - cut.rounding_error)


@dataclass(slots=True, eq=False)
class Cut:
    """A labelling, −1 outside the mask, and the most by which any other could be cheaper.

    ``capacity`` is its cut's. ``solver`` holds the maximum flow, unless PyMaxflow found it.
    ``flow`` can go on from it: it is there if a grid's own costs were cut, with no edge clipped.
    """

    labels: Any
    rounding_error: float
    capacity: float
    solver: Any
    flow: GridSolver | None = None


def minimum_cut(flat: FlatNetwork, backend: str, monitor: Monitor) -> Cut | None:
    """Minimise a submodular network with two labels. Give ``None`` if time runs out.

    ``backend`` is one of `BACKENDS`, or ``"cuda"``.
    """
    problem = as_cut_problem(flat)
    if flat.others:
        problem = with_stars(problem, flat.groups_of(StarConstraints))
    if backend == "cuda":
        return _cut_on_device(problem, monitor)
    if problem.lattice and backend == "auto":
        cut = solve_cut(problem, backend, monitor)
    elif cut := solve_cut(problem.packed(), backend, monitor):
        cut.labels = flat.graph.unpack(cut.labels)
    if cut and problem.costs is not flat.costs:
        cut.flow = None
    return cut


def _cut_on_device(problem: CutProblem, monitor: Monitor) -> Cut | None:
    from .cuda import DeviceProblem

    if not (grid := as_lattice(problem.graph)):
        raise UnsupportedNetworkError(f"Engine 'graphcut' {_NO_GRID}.")
    on_device = DeviceProblem(grid, problem.costs, problem.cost01, problem.cost10)
    if cut := solve_cut(on_device, "cuda", monitor):
        cut.labels, cut.flow = cut.labels.copy_to_host().reshape(grid.shape), None
    return cut


def solve_cut(problem: Any, backend: str, monitor: Monitor) -> Cut | None:
    """Find the minimum cut in the narrowest integers that prove it; ``None`` if time runs out.

    Where the rounding error is too large, the cut is made again more finely: no edge need be
    worth more than the cut just found, however huge it is. ``problem`` is a `CutProblem` on a
    lattice or a `Graph` or, for the backend ``"cuda"``, a `DeviceProblem`.
    """
    bits = NARROW if problem.lattice and problem.graph.n_nodes > _FEW_NODES else WIDE
    limit, tolerance = problem.largest_capacity(), _TOLERANCE[bits]
    if limit == np.inf:
        limit, bits = 2 * problem.finite_total(), WIDE
    limit, degree = limit or 1.0, problem.largest_degree()
    solver: Any = None
    while True:
        check_unchanged(limit)
        quantisation = Quantisation.fitting(limit, degree, bits)
        if backend == "pymaxflow":
            sides = cut_by_pymaxflow(problem, quantisation, monitor)
        elif backend == "cuda":
            sides = problem.minimum(quantisation, monitor)
        else:
            solver = (GridSolver if problem.lattice else GraphSolver)(
                problem, quantisation, monitor
            )
            sides = solver.minimum()
        if sides is None:
            return None
        labels, value, error = problem.value(sides, quantisation)
        check_unchanged(value)
        if value == np.inf:
            return Cut(labels, 0.0, value, solver)
        if error <= tolerance * value or (bits == WIDE and 4 * value >= limit):
            return Cut(labels, error, value, solver, solver if bits == NARROW else None)
        limit, bits, tolerance = min(limit, 2 * value), WIDE, _TOLERANCE[WIDE]
        solver = sides = None  # Which frees their memory.
