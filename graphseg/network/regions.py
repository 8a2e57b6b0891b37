"""The network of an image's regions: superpixels, supervoxels, or any others."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_shape
from ..core.errors import InputError
from .edge_costs import EdgeCosts
from .feature_terms import EdgeFeatureTerm
from .flat import FlatNetwork
from .network import MarkovNetwork
from .terms import EdgeTerm, NodeTerm, Term
from .transforms import merge_nodes


class Regions:
    """A network pooled over regions, in each of which all nodes take one label.

    Node costs are summed over each region, and edge costs along each border. So a labelling of
    the regions has the energy that it has once painted back, and weights need no retuning.

    Parameters
    ----------
    network : MarkovNetwork
        The network of the pixels.
    regions : array_like of int
        A number for each pixel, such as `skimage.segmentation.slic` gives. A region that no label
        would suit throughout, as under scribbles of two classes, is split.

    Attributes
    ----------
    network : MarkovNetwork
        A node for each region, with the terms ``"nodes"`` and ``"edges"``.
    index : ndarray of int
        Each pixel's node in it, and −1 outside the mask.

    Examples
    --------
    >>> pixels = MarkovNetwork.from_arrays([[0, 1], [0, 2], [3, 0]])
    >>> regions = Regions(pixels, [7, 7, 9])
    >>> regions.network.energy([0, 1]), regions.paint([0, 1]).tolist()
    (1.0, [0, 0, 1])
    """

    def __init__(self, network: MarkovNetwork, regions: ArrayLike) -> None:
        given, graph, flat = (
            as_integer_array(regions, "The regions"),
            network.graph,
            network.flatten(),
        )
        check_shape(given, graph.shape, "The array of regions", "the network's graph")
        self.index = graph.unpack(_numbered(graph.pack(given)))
        merged = merge_nodes(flat, self.index)
        stuck = (merged.costs == np.inf).all(axis=1)
        if stuck.any():
            self.index = graph.unpack(_split(flat, graph.pack(self.index), stuck))
            merged = merge_nodes(flat, self.index)
        term, weight = _as_term(merged.pairs)
        self.network = MarkovNetwork(merged.graph, network.n_labels, offset=merged.offset)
        self.network.add("nodes", NodeTerm(merged.costs)).add("edges", term, weight=weight)

    def paint(self, values: ArrayLike, fill: float = -1) -> NDArray[Any]:
        """Give each pixel its region's entry of ``(n_regions, ...)`` values, or ``fill``."""
        array, shape = np.asarray(values), self.network.graph.shape
        if array.shape[:1] != shape:
            raise InputError(
                f"There are {shape[0]} regions, but the values have shape {array.shape}."
            )
        outside = np.full((1, *array.shape[1:]), fill, np.result_type(array, np.int8))
        return np.concatenate([array, outside])[self.index]

    def majority(self, labels: NDArray[np.integer]) -> NDArray[np.int32]:
        """Give each region the commonest of its pixels' labels."""
        n_regions, n_labels = self.network.graph.n_nodes, self.network.n_labels
        known = (self.index >= 0) & (labels >= 0)
        votes = np.bincount(
            self.index[known] * n_labels + labels[known], None, n_regions * n_labels
        )
        return votes.reshape(n_regions, n_labels).argmax(axis=1).astype(np.int32)


def _numbered(names: NDArray[np.integer]) -> NDArray[np.intp]:
    """Number the different values from 0, in their order."""
    if names.size and names.min() >= 0 and names.max() <= names.size:
        return (np.bincount(names.astype(np.intp)) > 0).cumsum()[names] - 1
    return np.unique(names, return_inverse=True)[1]


def _split(
    flat: FlatNetwork, index: NDArray[np.intp], stuck: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Part each stuck region by the labels that its pixels allow."""
    torn = stuck[index]
    kinds = np.column_stack([index[torn], flat.graph.pack(flat.costs)[torn] < np.inf])
    parted = index.copy()
    parted[torn] = len(stuck) + np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
    return _numbered(parted)


def _as_term(pairs: EdgeCosts) -> tuple[Term, ArrayLike]:
    """Give a term and a weight that flatten to these costs again, in their shape if they can."""
    if shared := pairs.as_shared():
        return EdgeTerm(shared.table, shared.strength), 1.0
    if pairs.as_rewards() and (pairs.blocks[0] >= 0).all():
        return EdgeFeatureTerm(pairs.blocks), np.eye(pairs.n_labels)
    return EdgeTerm(pairs.as_tables().tables), 1.0
