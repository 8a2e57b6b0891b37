"""The exact minimum of a two-label network, in the narrowest numbers that prove it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...network.costs import check_unchanged
from ...network.flat import FlatNetwork
from ...network.grid import Grid
from ...network.topology import Topology
from ..monitor import Monitor
from .graph_flow import GraphSolver
from .grid_flow import GridCut
from .problem import as_cut_problem
from .pymaxflow import cut_by_pymaxflow
from .quantisation import NARROW, WIDE, Rounding

BACKENDS = ("auto", "pymaxflow")

# The share of a cut's value that rounding may leave in doubt.
_TOLERANCE = {NARROW: 5e-7, WIDE: 1e-12}

# Up to this many nodes, wide numbers cost nothing.
_FEW_NODES = 1024


class Cut(NamedTuple):
    """A labelling, −1 outside the mask, and the most by which any other could be cheaper.

    ``flow`` can go on from it. It is there if a grid's own costs were cut, with no edge clipped.
    """

    labels: NDArray[np.int32]
    doubt: float
    flow: GridCut | None = None


def minimum_cut(flat: FlatNetwork, backend: str, monitor: Monitor) -> Cut | None:
    """Minimise a submodular network with two labels. Give ``None`` if time runs out.

    Where rounding leaves too much in doubt, the cut is made again more finely: no edge need be
    worth more than the cut just found, however huge it is.
    """
    problem = as_cut_problem(flat)
    grid = flat.graph if isinstance(flat.graph, Grid) and backend == "auto" else None
    limit, bits = problem.largest_capacity(), WIDE
    if limit == np.inf:
        limit = 2 * problem.finite_total()
    elif grid and grid.n_nodes > _FEW_NODES:
        bits = NARROW
    limit, degree = limit or 1.0, _largest_degree(flat.graph)
    while True:
        check_unchanged(limit)
        rounding = Rounding.fitting(limit, degree, bits)
        flow = GridCut(grid, problem, rounding, monitor) if grid else None
        if backend == "pymaxflow":
            labels = cut_by_pymaxflow(problem, rounding, monitor)
        else:
            labels = (flow or GraphSolver(problem, rounding, monitor)).minimum()
        flow = flow if bits == NARROW and problem.costs is flat.costs else None
        if labels is None:
            return None
        if bits == NARROW and rounding.scale >= 1 and problem.is_whole():
            return Cut(labels, 0.0, flow)
        value, doubt = problem.value(labels, rounding)
        check_unchanged(value)
        if value == np.inf:
            return Cut(labels, 0.0)
        if doubt <= _TOLERANCE[bits] * value or (bits == WIDE and 4 * value >= limit):
            return Cut(labels, doubt, flow)
        limit, bits, flow = min(limit, 2 * value), WIDE, None  # Which frees its memory.


def _largest_degree(graph: Topology) -> int:
    if isinstance(graph, Grid):
        return graph.connectivity
    return int(np.bincount(graph.edges.ravel()).max(initial=1))
