"""The s-t graph of a network with two labels, as a networkx graph, to read and to draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, TooLargeError, UnsupportedNetworkError
from .flat import FlatNetwork
from .network import MarkovNetwork

SOURCE, SINK = "s", "t"
MAX_EDGES = 1_000_000  # networkx keeps a dictionary for each.
_ROUNDING = 1e-12


def st_graph(network: MarkovNetwork) -> Any:
    """Give the graph whose cuts are the labellings of a network with two labels.

    A node on the side of the source ``"s"`` has label 0, and one on the side of the sink ``"t"``
    label 1. For every labelling, with ``y_s = 0`` and ``y_t = 1``::

        E(y) = offset + Σ capacity(u, v) · [y_u = 0 and y_v = 1]

    The engine ``graphcut`` solves such networks without listing this graph, and far faster.

    Parameters
    ----------
    network : MarkovNetwork
        With two labels, costs on nodes and edges alone, and submodular edges:
        ``cost(0,0) + cost(1,1) ≤ cost(0,1) + cost(1,0)``.

    Returns
    -------
    graph : networkx.DiGraph
        Its nodes are ``"s"``, ``"t"`` and the network's numbers, in the order of ``graph.pack``.
        Each arc has a positive ``capacity``, infinite where a state is forbidden, and a node has
        an arc to at most one terminal. ``graph.graph["offset"]`` is the constant.

    Examples
    --------
    >>> import networkx as nx
    >>> import graphseg as gs
    >>> graph = st_graph(gs.MarkovNetwork.from_arrays([[1, 4], [2, 0]], strength=1))
    >>> list(graph.edges(data="capacity")), graph.graph["offset"]
    ([('s', 0, 3.0), (0, 1, 1.0), (1, 't', 2.0), (1, 0, 1.0)], 1.0)
    >>> nx.minimum_cut_value(graph, "s", "t")
    1.0

    References
    ----------
    .. [1] V. Kolmogorov and R. Zabih, "What energy functions can be minimized via graph cuts?",
           IEEE TPAMI 26(2), 2004.
    """
    import networkx as nx

    flat = _checked(network).packed()
    costs, (first, second) = flat.costs.copy(), flat.graph.edges.T
    (tables,) = flat.pairs.as_tables().tables
    forward, backward = _beyond_diagonal(tables, flat)
    # Moving shift · (y_second − y_first) into the nodes leaves neither arc negative.
    shift = np.clip(0, -backward, forward)
    np.add.at(costs, first, tables.diagonal(axis1=1, axis2=2))
    np.add.at(costs[:, 1], first, -shift)
    np.add.at(costs[:, 1], second, shift)
    least, nodes = costs.min(axis=1), list(range(len(costs)))

    graph = nx.DiGraph(offset=float(flat.offset + least.sum()))
    graph.add_nodes_from([SOURCE, *nodes, SINK])
    for tails, heads, capacities in (
        ([SOURCE] * len(nodes), nodes, costs[:, 1] - least),
        (nodes, [SINK] * len(nodes), costs[:, 0] - least),
        (first.tolist(), second.tolist(), forward - shift),
        (second.tolist(), first.tolist(), backward + shift),
    ):
        for tail, head, capacity in zip(tails, heads, capacities.tolist(), strict=True):
            if capacity > 0:
                parallel = graph.get_edge_data(tail, head, {"capacity": 0})["capacity"]
                graph.add_edge(tail, head, capacity=capacity + parallel)
    return graph


def _checked(network: MarkovNetwork) -> FlatNetwork:
    if not isinstance(network, MarkovNetwork):
        raise InputError(f"Give a gs.MarkovNetwork, not {type(network).__name__}.")
    if network.n_labels != 2:
        raise InputError(
            f"An s-t graph needs two labels, and this network has {network.n_labels or 'no fixed'} "
            "labels. With more, each move of 'expansion' is a network with two."
        )
    if (size := max(network.graph.n_edges, network.graph.n_nodes)) > MAX_EDGES:
        raise TooLargeError(
            f"An s-t graph is listed for up to {MAX_EDGES:,} nodes and edges, not {size:,}. "
            "To cut this network, use gs.infer(network, 'graphcut')."
        )
    flat = network.flatten()
    if flat.others:
        raise UnsupportedNetworkError(
            f"An s-t graph holds costs on nodes and edges alone, but this network has "
            f"{flat.others[0].description}. Write them as edges to auxiliary nodes."
        )
    return flat


def _beyond_diagonal(tables: NDArray[Any], flat: FlatNetwork) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give ``cost(0,1) − cost(0,0)`` and ``cost(1,0) − cost(1,1)``, whose sum must be ≥ 0."""
    equal = np.abs(tables.diagonal(axis1=1, axis2=2)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        forward, backward = tables[:, 0, 1] - tables[:, 0, 0], tables[:, 1, 0] - tables[:, 1, 1]
        fits = np.isfinite(equal) & (forward + backward >= -_ROUNDING * equal)
    if not fits.all():
        edge = flat.graph.describe_edge(0, (int(fits.argmin()),))
        raise UnsupportedNetworkError(
            f"An s-t graph needs submodular edges that allow equal labels, but {edge}, has the "
            f"costs {tables[fits.argmin()].tolist()}. Use the engine 'qpbo' for this network."
        )
    return forward, backward
