"""The s-t graph of a small network, with a cut or a flow."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from numpy.typing import NDArray

from ..core.display.axes import axes_or_new
from ..core.errors import InputError, TooLargeError
from ..inference.dispatch import as_network
from ..network.grid import Grid
from ..network.st_graphs import SINK, SOURCE
from ..network.st_graphs import st_graph as build_st_graph
from ..network.topology import Topology
from .graphs import checked_positions, draw_nodes, fit_view, node_shares, write_names

MAX_NODES = 36
CUT_COLOR = "#d55e00"
_BEND = 0.2  # Of the arcs between nodes, so that the two directions lie apart.


def st_graph(
    network: Any,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    flow: Mapping[Hashable, Mapping[Hashable, float]] | None = None,
    positions: Any = None,
) -> Axes:
    """Draw `graphseg.network.st_graph` for up to 36 nodes, from the source down to the sink.

    Parameters
    ----------
    network : MarkovNetwork, or a discrete pgmpy model
        With two labels and submodular edges.
    labels : Result or array_like of int, optional
        They colour the nodes. The arcs that they cut, from label 0 to label 1, are dashed and red.
    flow : mapping, optional
        ``flow[u][v]``, as ``networkx.maximum_flow`` gives it. Arcs then read ``flow/capacity``, and
        those with any flow are thick.
    ax, positions : optional
        As for `graph`. By default the nodes lie in a row, and a grid's rows at a slant.

    Examples
    --------
    >>> import graphseg as gs
    >>> from matplotlib.figure import Figure
    >>> net = gs.MarkovNetwork.from_arrays([[0, 3], [2, 0]], strength=1)
    >>> len(st_graph(net, [0, 1], Figure().subplots()).patches)  # The arcs.
    4
    """
    network = as_network(network)
    topology = network.graph
    if not 0 < topology.n_nodes <= MAX_NODES:
        raise (TooLargeError if topology.n_nodes else InputError)(
            f"An s-t graph is drawn for 1 to {MAX_NODES} nodes, and this has "
            f"{topology.n_nodes:,}. Crop the network."
        )
    if not isinstance(flow, Mapping | None):
        raise InputError("flow is a mapping, flow[u][v]: the second result of nx.maximum_flow.")
    graph = build_st_graph(network)
    inner = _in_rows(topology) if positions is None else checked_positions(positions, topology)
    span = max(np.ptp(inner, axis=0).max(), 1e-9) if len(inner) > 1 else 1.0
    step = span / max(1.5, (len(inner) - 1) ** 0.7)
    middle, reach = inner[:, 0].mean(), max(step, 0.4 * span)
    top, bottom = (middle, inner[:, 1].max() + reach), (middle, inner[:, 1].min() - reach)
    places, radius = np.vstack([top, inner, bottom]), 0.14 * step
    shares = np.zeros((len(inner), 2)) if labels is None else node_shares(labels, network)
    shares = np.vstack([(1, 0), shares, (0, 1)])
    rows = {node: row for row, node in enumerate(graph)}

    ax = axes_or_new(ax)
    for tail, head, capacity in graph.edges(data="capacity"):
        carried = None if flow is None else flow.get(tail, {}).get(head, 0)
        is_cut = shares[rows[tail], 0] == shares[rows[head], 1] == 1
        bend = 0 if tail == SOURCE or head == SINK else _BEND
        ends = places[[rows[tail], rows[head]]]
        _draw_arc(ax, ends, radius, bend, capacity, carried, is_cut)
    draw_nodes(ax, places, shares, radius)
    write_names(ax, places, list(map(str, graph)), shares, radius)
    fit_view(ax, places, radius)
    return ax


def _in_rows(topology: Topology) -> NDArray[np.float64]:
    width = topology.shape[-1] if isinstance(topology, Grid) else topology.n_nodes
    numbers = topology.pack(np.arange(np.prod(topology.shape)).reshape(topology.shape))
    row, column = np.divmod(numbers, width)
    return np.column_stack([column - 0.45 * row, -0.6 * row])


def _draw_arc(
    ax: Axes,
    ends: NDArray[np.float64],
    radius: float,
    bend: float,
    capacity: float,
    flow: float | None,
    is_cut: bool,
) -> None:
    along = ends[1] - ends[0]
    unit = along / (np.linalg.norm(along) or 1)
    right = np.array([unit[1], -unit[0]])
    start, stop = ends + radius * (np.outer([1, -1], unit) + 1.5 * bend * right)
    color = CUT_COLOR if is_cut else "0.45"
    arrow = FancyArrowPatch(
        tuple(start),
        tuple(stop),
        arrowstyle="-|>",
        connectionstyle=f"arc3,rad={bend}",
        mutation_scale=11,
        shrinkA=0,
        shrinkB=0,
        color=color,
        linestyle="dashed" if is_cut else "solid",
        linewidth=2.2 if flow else 1,
    )
    ax.add_patch(arrow)
    x, y = (start + stop) / 2 + bend / 2 * np.linalg.norm(stop - start) * right
    text = ("" if flow is None else f"{flow:.3g}/") + f"{capacity:.3g}".replace("inf", "∞")
    box = {"facecolor": "w", "edgecolor": "none", "pad": 1}
    ax.text(x, y, text, ha="center", va="center", size=9, color=color if is_cut else "k", bbox=box)
