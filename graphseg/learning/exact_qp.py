"""Max-margin learning as one quadratic program (Taskar, Chatalbashev and Koller 2004).

The worst labelling is relaxed to a linear program, and that is replaced by its dual: a lower bound
on the energy, which is linear in the weights and in messages from each edge to its two ends. The
relaxation is tight for two labels and associative edges, so there the answer is exact.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..core.errors import InputError, TooLargeError, UnsupportedNetworkError
from ..network.costs import finite_part
from .examples import Example
from .objective import LearningCurve, Objective
from .subnetworks import is_pairwise

MAX_CONSTRAINTS = 200_000


def solve_qp(
    objective: Objective, examples: list[Example], class_weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], LearningCurve]:
    """Give the best point. ``class_weights`` is the loss for a wrong node of each true class."""
    if not is_pairwise(examples[0].network):
        raise UnsupportedNetworkError(
            "The exact QP takes terms on nodes and edges only. Use method='cutting-planes'."
        )
    n_edges = sum(example.network.graph.n_edges for example in examples)
    size = objective.n_nodes * objective.n_labels + n_edges * objective.n_labels**2
    if size > MAX_CONSTRAINTS:
        raise TooLargeError(
            f"The exact QP would have {size:,} constraints, and the limit is {MAX_CONSTRAINTS:,}. "
            "Use method='cutting-planes', or lower max_nodes."
        )
    v = cp.Variable(len(objective.units))
    weights = cp.multiply(v, 1 / objective.units)
    constraints: list[Any] = [cp.multiply(objective.nonnegative, v) >= 0]
    loss: Any = 0
    for example in examples:
        loss += example.features @ weights - _energy_bound(
            example, weights, class_weights, constraints
        )
    value = objective.ridge @ cp.square(v) / 2 + loss / objective.n_nodes
    # Summed over nodes, the multipliers are near 1, where the solver's tolerances suit them.
    program = cp.Problem(cp.Minimize(objective.n_nodes * value), constraints)
    try:
        program.solve(cp.CLARABEL)
    except cp.SolverError as error:
        raise InputError("The exact QP's solver failed. Use method='cutting-planes'.") from error
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise InputError(f"The exact QP ended as {program.status}. Use method='cutting-planes'.")
    curve = LearningCurve(np.array([value.value]), program.status == cp.OPTIMAL, "objective")
    return objective.clip(np.asarray(v.value)), curve


def _energy_bound(
    example: Example, weights: Any, class_weights: NDArray[np.float64], constraints: list[Any]
) -> Any:
    """Give the LP's dual for the energy less the loss, and append its constraints."""
    graph, n_labels = example.network.graph, example.network.n_labels
    node_costs, edge_costs, allowed, pair_allowed = _costs_by_weight(example)
    loss = class_weights[example.truth, None] * (example.truth[:, None] != np.arange(n_labels))
    beliefs = node_costs @ weights - loss.ravel()
    bound: Any = 0
    if graph.n_edges:
        # Message ``(e, end, k)`` moves cost from edge e's table to label k of the node at that end.
        messages = cp.Variable(2 * graph.n_edges * n_labels)
        receivers = (graph.edges[..., None] * n_labels + np.arange(n_labels)).ravel()
        beliefs += sparse.eye(allowed.size, format="csr")[receivers].T @ messages
        edge, a, b = np.nonzero(pair_allowed & _both(allowed[graph.edges]))
        sent = messages[2 * edge * n_labels + a] + messages[(2 * edge + 1) * n_labels + b]
        least = cp.Variable(graph.n_edges)
        rows = (edge * n_labels + a) * n_labels + b
        constraints.append(least[edge] <= edge_costs[rows] @ weights - sent)
        bound = cp.sum(least)
    lowest, states = cp.Variable(graph.n_nodes), np.flatnonzero(allowed)
    constraints.append(lowest[states // n_labels] <= beliefs[states])
    return bound + cp.sum(lowest)


def _both(ends: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return ends[:, 0, :, None] & ends[:, 1, None, :]


def _costs_by_weight(example: Example) -> tuple[Any, Any, NDArray[np.bool_], NDArray[np.bool_]]:
    """Give the node and the edge costs as a column for each weight, and the allowed states."""
    network = example.network
    node_columns, edge_columns = [], []
    for unit in np.eye(len(network.weights)):
        flat = network.with_weights(unit).flatten().packed()
        # Summing edge terms may split off a constant, which depends on the weights too.
        nodes = flat.costs + (flat.offset - network.offset) / flat.graph.n_nodes
        tables = flat.pairs.as_tables().tables[0]
        node_columns.append(sparse.csr_matrix(finite_part(nodes).ravel()))
        edge_columns.append(sparse.csr_matrix(finite_part(tables).ravel()))
    matrices = (sparse.vstack(columns).T.tocsr() for columns in (node_columns, edge_columns))
    return next(matrices), next(matrices), nodes < np.inf, tables < np.inf
