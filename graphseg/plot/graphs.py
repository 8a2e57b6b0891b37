"""A small network, as nodes and edges, or as a factor graph."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Circle, Rectangle, Wedge
from numpy.typing import NDArray

from ..core.checks import as_real_array
from ..core.display.axes import add_legend, axes_or_new, plain
from ..core.display.pictures import brightness, color_of, mixed_picture
from ..core.errors import InputError, TooLargeError
from ..inference.dispatch import as_network
from ..inference.result import Result
from ..model.segmentation import Segmentation
from ..network.evidence import as_labels
from ..network.factors import FactorTables
from ..network.flat import FlatNetwork
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.topology import Topology
from .terms import boundary_costs
from .uncertainty import as_shares

MAX_NODES = 1024
_MOST_NAMED_NODES = 40

Places: TypeAlias = NDArray[np.float64]
Scopes: TypeAlias = list[list[int]]


def graph(
    network: Any,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    positions: Any = None,
    names: Mapping[int, str] | None = None,
    factors: bool = False,
) -> Axes:
    """Draw a network of up to 1,024 nodes.

    An edge is as thick as it is strong. It is dashed if it would rather have its ends differ.
    Each factor of a `FactorTerm` is a black square, joined to its nodes.

    Parameters
    ----------
    network : MarkovNetwork, or a discrete pgmpy model
        What to draw.
    labels : Result or array_like, optional
        Labels colour the nodes, and ``(*shape, K)`` marginals make each a pie chart.
    positions : mapping or (n_nodes, 2) array_like, optional
        The ``(x, y)`` of each node, as networkx's layouts give them.
    factors : bool, optional
        Draw the whole factor graph: a square for each edge too, and for each node whose labels
        differ in cost.
    ax, names : optional
        As for `overlay`.
    """
    network = as_network(network)
    topology = network.graph
    if not 0 < topology.n_nodes <= MAX_NODES:
        raise (TooLargeError if topology.n_nodes else InputError)(
            f"A graph is drawn for 1 to {MAX_NODES:,} nodes, and this has {topology.n_nodes:,}. "
            "For an image, use gs.plot.labels or gs.plot.costs."
        )
    flat = network.flatten()
    scopes = [scope for group in flat.groups_of(FactorTables) for scope in group.scopes.tolist()]
    if len(scopes) > 4 * MAX_NODES:
        raise TooLargeError(f"At most {4 * MAX_NODES:,} factors are drawn, not {len(scopes):,}.")
    if positions is None and not isinstance(topology, Grid):
        places, squares = _force_layout(topology, scopes)
    else:
        places = _on_grid(topology) if positions is None else checked_positions(positions, topology)
        squares = _beside(places, scopes)
    shares = np.zeros((len(places), 0)) if labels is None else node_shares(labels, network)
    ax = axes_or_new(ax)
    if factors:
        has_costs = np.ptp(topology.pack(flat.costs), axis=1) > 0 if flat.n_labels else []
        small = topology.edges.tolist() + np.argwhere(has_costs).tolist()
        scopes, squares = scopes + small, np.vstack([squares, _beside(places, small)])
    else:
        _draw_edges(ax, places, flat)
    radius = _radius(places) * (0.6 if scopes else 1)
    _draw_factors(ax, places, scopes, squares, radius)
    draw_nodes(ax, places, shares, radius)
    if topology.names is not None and len(places) <= _MOST_NAMED_NODES:
        write_names(ax, places, list(map(plain, topology.names)), shares, radius)
    fit_view(ax, np.vstack([places, squares]), radius)
    add_legend(ax, names)
    return ax


def fit_view(ax: Axes, places: Places, radius: float) -> None:
    """Show all the places, to scale and with no axes."""
    low, high = places.min(axis=0) - 1.5 * radius, places.max(axis=0) + 1.5 * radius
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()


def _on_grid(grid: Topology) -> Places:
    """Draw depth at a slant, and time points side by side."""
    coordinates = grid.pack(np.moveaxis(np.indices(grid.shape), 0, -1))
    places = (coordinates * grid.spacing)[:, -3:]
    places = places @ np.array([(0.4, 0.3), (0, -1), (1, 0)])[-places.shape[1] :]
    if len(grid.shape) == 4:
        places[:, 0] += coordinates[:, 0] * (1.3 * np.ptp(places[:, 0]) + 1)
    return np.asarray(places)


def _force_layout(topology: Topology, scopes: Scopes) -> tuple[Places, Places]:
    """Place the nodes and the factors."""
    import networkx as nx

    n_nodes = topology.n_nodes
    bare = nx.empty_graph(n_nodes + len(scopes))
    bare.add_edges_from(topology.edges.tolist())
    links = ((n_nodes + number, node) for number, scope in enumerate(scopes) for node in scope)
    bare.add_edges_from(links)
    even = nx.is_connected(bare) and len(bare) <= 200
    layout = nx.kamada_kawai_layout(bare) if even else nx.spring_layout(bare, seed=0)
    places = np.array(list(layout.values()))
    return places[:n_nodes], places[n_nodes:]


def _beside(places: Places, scopes: Scopes) -> Places:
    """Put each factor at the centre of its nodes, or just off it where a node lies there."""
    centres = np.reshape([places[scope].mean(axis=0) for scope in scopes], (-1, 2))
    radius = _radius(places)
    covered = (np.linalg.norm(centres[:, None] - places, axis=-1) < 1.5 * radius).any(axis=1)
    return np.asarray(centres + 1.3 * radius * covered[:, None])


def checked_positions(positions: Any, topology: Topology) -> Places:
    """Give the user's ``(x, y)`` of each node as an array."""
    if isinstance(positions, Mapping):
        nodes = topology.names or range(topology.n_nodes)
        positions = [positions[node] for node in nodes if node in positions]
    places = as_real_array(positions, "The positions").astype(np.float64)
    if places.shape != (topology.n_nodes, 2) or not np.isfinite(places).all():
        raise InputError(f"The positions must give (x, y) for each of {topology.n_nodes} nodes.")
    return places


def node_shares(labels: Any, network: MarkovNetwork) -> NDArray[Any]:
    """Give each node's share of each label, from labels or marginals."""
    topology = network.graph
    given = labels.labels if isinstance(labels, Result | Segmentation) else labels
    if np.shape(given) == (*topology.shape, network.n_labels):
        return topology.pack(as_shares(given))
    known = topology.pack(as_labels(given, topology, network.n_labels, partial=True))
    return known[:, None] == np.arange(network.n_labels or known.max() + 1)


def _radius(places: Places) -> float:
    """Size the nodes by the usual distance to a nearest neighbour."""
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    span = distances.max() or 1.0
    nearest = np.where(distances > 0, distances, span).min(axis=1)
    return float(np.clip(0.33 * np.median(nearest), span / 150, span / 8))


def _draw_edges(ax: Axes, places: Places, flat: FlatNetwork) -> None:
    pull = flat.graph.pack_edges(boundary_costs(flat.pairs))
    strongest = np.max(np.abs(pull), initial=0, where=np.isfinite(pull)) or 1.0
    thickest = min(3, 12 / len(places) ** 0.5)
    widths = thickest * (0.1 + 0.9 * np.minimum(np.abs(pull) / strongest, 1))
    styles = ["dashed" if value < 0 else "solid" for value in pull]
    if ends := list(places[flat.graph.edges]):
        ax.add_collection(
            LineCollection(ends, linewidths=widths, linestyles=styles, colors="0.5", zorder=1)
        )


def _draw_factors(ax: Axes, places: Places, scopes: Scopes, squares: Places, radius: float) -> None:
    if not scopes:
        return
    links = [
        (at, places[node]) for at, scope in zip(squares, scopes, strict=True) for node in scope
    ]
    width, side = min(1, 6 / len(places) ** 0.5), 0.7 * radius
    ax.add_collection(LineCollection(links, linewidths=width, colors="0.2", zorder=1))
    boxes = [Rectangle(at - side / 2, side, side) for at in squares]
    ax.add_collection(PatchCollection(boxes, facecolors="0.1", zorder=2))


def draw_nodes(ax: Axes, places: Places, shares: NDArray[Any], radius: float) -> None:
    """Draw each node as a pie chart of its shares, gray where it has none."""
    rims = [Circle(place, radius) for place in places]
    ends = 90 + 360 * np.cumsum(shares, axis=1)
    wedges = [
        Wedge(
            places[node],
            radius,
            ends[node, label] - 360 * shares[node, label],
            ends[node, label],
            facecolor=color_of(label),
            linewidth=0,
        )
        for node, label in np.argwhere(shares > 1e-4)
    ]
    ax.add_collection(PatchCollection(rims, facecolors="0.85", zorder=2))
    if wedges:
        ax.add_collection(PatchCollection(wedges, match_original=True, zorder=2))
    ax.add_collection(PatchCollection(rims, facecolors="none", edgecolors="0.2", zorder=2))


def write_names(
    ax: Axes, places: Places, names: list[str], shares: NDArray[Any], radius: float
) -> None:
    """Write short names in their nodes, and long ones under them."""
    inside = max(map(len, names)) <= 2
    dark = brightness(mixed_picture(shares, np.arange(shares.shape[1]))) < 0.5
    for (x, y), name, on_dark in zip(places, names, dark, strict=True):
        if inside:
            ax.text(x, y, name, ha="center", va="center", size=8, color="w" if on_dark else "k")
        else:
            ax.text(x, y - 1.2 * radius, name, ha="center", va="top", size="small")
