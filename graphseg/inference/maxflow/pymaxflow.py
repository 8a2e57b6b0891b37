"""Minimum cuts of any graph by PyMaxflow, as a cross-check. No other module imports it."""

import os
import signal
import warnings
from collections.abc import Callable
from multiprocessing import Pipe

import numpy as np
from numpy.typing import NDArray

from ...core.errors import TooLargeError, require
from ...core.limits import check_memory
from ..monitor import Monitor
from .construction import CutProblem
from .quantisation import Quantisation

# A cut of fewer edges is over before anyone could want to stop it.
_QUICK_EDGES = 150_000


def cut_by_pymaxflow(
    problem: CutProblem, quantisation: Quantisation, monitor: Monitor
) -> NDArray[np.int8] | None:
    """Give a graph's minimum with the fewest 1s, or ``None`` if time runs out."""
    maxflow = require("maxflow", "pymaxflow", "backend='pymaxflow'")
    graph = problem.graph
    n_nodes, n_edges = graph.n_nodes, graph.n_edges
    if n_nodes == 0:
        return np.zeros(0, np.int8)
    check_memory(100 * n_nodes + 120 * n_edges, f"A cut of {n_edges:,} edges by PyMaxflow")

    excess, residual = (values.astype(np.float64) for values in problem.quantised(quantisation))
    cost10, cost01 = residual.reshape(-1, 2).T

    def solve() -> NDArray[np.bool_]:
        solver = maxflow.Graph[float](n_nodes, n_edges)
        nodes = solver.add_nodes(n_nodes)
        solver.add_grid_tedges(nodes, np.maximum(-excess, 0), np.maximum(excess, 0))
        if n_edges:
            solver.add_edges(*graph.edges.T, cost01, cost10)
        solver.maxflow()
        return solver.get_grid_segments(nodes)

    apart = n_edges > _QUICK_EDGES and hasattr(os, "fork")
    ones = _in_child_process(solve, monitor) if apart else solve()
    return None if ones is None else ones.astype(np.int8)


def _in_child_process(
    solve: Callable[[], NDArray[np.bool_]], monitor: Monitor
) -> NDArray[np.bool_] | None:
    """PyMaxflow holds the GIL, so only from another process can Ctrl-C or the clock stop it."""
    answers, outlet = Pipe(duplex=False)
    with warnings.catch_warnings():
        # Forking beside threads is safe here: the child takes none of their locks.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            answers.close()
            outlet.send_bytes(solve().tobytes())
        finally:
            os._exit(0)
    try:
        outlet.close()
        while not answers.poll(0.05):
            if monitor.interruption:
                return None
        return np.frombuffer(answers.recv_bytes(), bool)
    except EOFError:
        raise TooLargeError(
            "PyMaxflow ended without an answer, probably out of memory. Use a smaller graph."
        ) from None
    finally:
        answers.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
