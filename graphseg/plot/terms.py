"""What one term of a network charges."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..core.display.axes import axes_or_new, plain, show_plane, show_values
from ..core.display.pictures import mixed_picture
from ..core.display.planes import Plane
from ..core.errors import InputError, unknown_name
from ..model.segmentation import Segmentation
from ..network.costs import times
from ..network.edge_costs import EdgeCosts
from ..network.grid import Grid
from ..network.network import MarkovNetwork
from ..network.topology import EdgeArrays
from .uncertainty import position_of


def costs(
    network: MarkovNetwork | Segmentation,
    term: str,
    ax: Axes | None = None,
    *,
    label: int | None = None,
    z: int | None = None,
) -> Axes:
    """Draw one weighted term of a network on a grid.

    A node term is drawn as the probabilities that it would give alone, in the labels' colours. An
    edge term is drawn as the mean cost of a boundary between each pixel and its neighbours.

    Parameters
    ----------
    network : MarkovNetwork or Segmentation
        With a segmentation, the labels are its ``classes``.
    term : str
        The term's name.
    label : int, optional
        Draw the cost of this one label under a node term. It is blank where it is forbidden.
    ax, z : optional
        As for `overlay`.
    """
    classes = None
    if isinstance(network, Segmentation):
        classes, network = network.classes, network.network
    if not (isinstance(network, MarkovNetwork) and isinstance(grid := network.graph, Grid)):
        raise InputError("Costs are drawn for a network on a grid. For others, use gs.plot.graph.")
    if term not in network.terms:
        raise unknown_name("term", term, network.terms)
    values = list(range(network.n_labels) if classes is None else classes)
    charged = network.terms[term].weighted(network.term_weights[term])
    if not isinstance(charged, np.ndarray | EdgeCosts):
        raise InputError(
            f"{term!r} holds {charged.description}, which have no cost for one pixel or edge. "
            "For a small network, use gs.plot.graph."
        )
    if label is not None and not isinstance(charged, np.ndarray):
        raise InputError(f"{term!r} is an edge term, with no cost for one label. Leave label out.")
    plane = Plane.through(grid.shape, grid.spacing, z)
    inside = plane.cut(np.broadcast_to(True if grid.mask is None else grid.mask, grid.shape))

    ax = axes_or_new(ax)
    if not isinstance(charged, np.ndarray):
        around = plane.cut(_mean_at_nodes(grid, boundary_costs(charged)))
        least = np.min(around, initial=0, where=np.isfinite(around))
        show_values(ax, around, plane, "cost of a boundary", vmin=least)
    elif label is not None:
        own = plane.cut(charged[..., position_of(label, values)])
        show_values(ax, np.where(inside, own, np.nan), plane, f"cost of {label}")
    else:
        relative = np.where(inside[..., None], plane.cut(charged), 0.0)
        odds = np.exp(relative.min(axis=-1, keepdims=True) - relative)
        shares = odds * (inside / odds.sum(axis=-1))[..., None]
        show_plane(ax, mixed_picture(shares, values), plane)
    ax.set_title(plain(term))
    return ax


def boundary_costs(pairs: EdgeCosts) -> EdgeArrays:
    """Give how much more each edge costs, on average, if its ends differ than if they agree."""
    if shared := pairs.as_shared():
        return tuple(times(strength, _contrast(shared.table)) for strength in shared.strength)
    if pairs.as_rewards():
        return tuple(rewards.mean(axis=-1) for rewards in pairs.blocks)
    return tuple(map(_contrast, pairs.as_tables().tables))


def _contrast(tables: NDArray[Any]) -> NDArray[np.float64]:
    equal = np.eye(tables.shape[-1], dtype=bool)
    if equal.all():
        return np.zeros(tables.shape[:-2])
    with np.errstate(invalid="ignore"):
        contrast = tables[..., ~equal].mean(axis=-1) - tables[..., equal].mean(axis=-1)
    return np.where(np.isnan(contrast), 0.0, contrast)


def _mean_at_nodes(grid: Grid, on_edges: EdgeArrays) -> NDArray[np.float64]:
    """Average over each node's edges. A node without any is NaN."""
    total, count = np.zeros(grid.shape), np.zeros(grid.shape)
    with np.errstate(invalid="ignore"):
        for block, values in enumerate(on_edges):
            inside = grid.edge_mask(block)
            exists = True if inside is None else inside
            for end in grid.ends[block]:
                np.add.at(total, end, np.where(exists, values, 0))
                np.add.at(count, end, exists)
        return total / count
