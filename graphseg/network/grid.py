"""The implicit graph of an image: a shape, a neighbourhood, a spacing and a mask."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product
from operator import sub
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_mask, as_spacing, check_count
from ..core.errors import InputError
from .topology import EdgeArrays, Topology

# For each dimension and number of neighbours: along how many axes one step may move at once.
CONNECTIVITIES = {1: {2: 1}, 2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}


class Grid(Topology):
    """A lattice of pixels or voxels. It stores no edge list.

    Parameters
    ----------
    shape : tuple of int
        ``(x,)``, ``(y, x)`` or ``(z, y, x)``.
    connectivity : int, optional
        Neighbours of a node: 4 (the default) or 8 in 2D; 6 (the default), 18 or 26 in 3D.
    spacing : sequence of float, optional
        The distance between nodes along each axis.
    mask : array_like of bool, optional
        The nodes that exist. The others get the label −1, and affect nothing.

    Attributes
    ----------
    offsets : tuple of tuples
        Half of the neighbourhood: each node ``p`` has an edge to ``p + offset``. The steps along
        the axes come first, in the order of the axes.

    Examples
    --------
    >>> grid = Grid((3, 4), connectivity=8)
    >>> grid.offsets
    ((1, 0), (0, 1), (1, 1), (1, -1))
    >>> grid.block_shapes
    ((2, 4), (3, 3), (2, 3), (2, 3))
    """

    def __init__(
        self,
        shape: Sequence[int] | int,
        connectivity: int | None = None,
        spacing: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
    ) -> None:
        self.shape = _checked_shape(shape)
        self.ndim = len(self.shape)
        if connectivity is not None:
            check_count(connectivity, "The connectivity")
        self.connectivity = int(connectivity or 2 * self.ndim)
        self.spacing = (1.0,) * self.ndim if spacing is None else as_spacing(spacing, self.ndim)
        self.mask = as_mask(mask, self.shape, "the grid")
        self.offsets = _offsets(self.ndim, self.connectivity)
        self.ends, self.block_shapes = _blocks(self.shape, self.offsets)

    @property
    def edge_lengths(self) -> tuple[float, ...]:
        """The length of each offset, in units of the finest spacing."""
        return tuple(np.linalg.norm(self._edge_vectors(), axis=1).tolist())

    @property
    def boundary_weights(self) -> EdgeArrays:
        """A factor for each offset, so that a boundary costs its length or area.

        It is measured against one node's volume, as node costs are, so a weight smooths about
        equally at any connectivity and spacing. It is 1 with 4 or 6 neighbours and square pixels.
        """
        vectors = self._edge_vectors()
        if self.connectivity == 2 * self.ndim:
            weights = 1 / vectors.sum(axis=1)
        else:
            weights = _round_weights(tuple(map(tuple, vectors)))
        return tuple(map(np.asarray, weights))

    def _edge_vectors(self) -> NDArray[np.float64]:
        return np.array(self.offsets) * self.spacing / min(self.spacing)

    def describe_edge(self, block: int, place: tuple[int, ...]) -> str:
        offset = self.offsets[block]
        first = tuple(at + (step < 0) for at, step in zip(place, offset, strict=True))
        second = tuple(at + step for at, step in zip(first, offset, strict=True))
        return f"the edge from {first} to {second}"

    def __repr__(self) -> str:
        parts = ["×".join(map(str, self.shape)), f"{self.connectivity} neighbours"]
        if set(self.spacing) != {1.0}:
            parts.append("spacing " + "×".join(f"{length:g}" for length in self.spacing))
        if self.mask is not None:
            parts.append(f"{self.n_nodes:,} nodes in the mask")
        return f"<Grid {', '.join(parts)}>"


def _checked_shape(shape: Sequence[int] | int) -> tuple[int, ...]:
    sizes = tuple(np.array(shape, ndmin=1).tolist())
    if len(sizes) not in CONNECTIVITIES:
        raise InputError(
            f"A grid has 1, 2 or 3 axes, but the shape {sizes} has {len(sizes)}. "
            "Leave out channels, labels and time."
        )
    for size in sizes:
        check_count(size, "Each side of a grid")
    return sizes


@cache
def _offsets(ndim: int, connectivity: int) -> tuple[tuple[int, ...], ...]:
    if connectivity not in CONNECTIVITIES[ndim]:
        choices = " or ".join(map(str, CONNECTIVITIES[ndim]))
        raise InputError(f"In {ndim}D the connectivity is {choices}, not {connectivity!r}.")
    forward = [step for step in product((1, 0, -1), repeat=ndim) if step > (0,) * ndim]
    near = [
        step for step in forward if np.count_nonzero(step) <= CONNECTIVITIES[ndim][connectivity]
    ]
    return tuple(sorted(near, key=np.count_nonzero))


@lru_cache
def _blocks(shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...]) -> tuple[Any, Any]:
    """Give the ends and the shape of each offset's block of edges."""
    shapes = tuple(tuple(map(sub, shape, map(abs, offset))) for offset in offsets)
    return tuple(map(_overlap, offsets)), shapes


def _overlap(offset: tuple[int, ...]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    leaving = {1: slice(None, -1), 0: slice(None), -1: slice(1, None)}
    return tuple(leaving[step] for step in offset), tuple(leaving[-step] for step in offset)


@cache
def _round_weights(vectors: tuple[tuple[float, ...], ...]) -> NDArray[np.float64]:
    """Weigh edges so that a flat boundary costs as nearly the same as it can in all directions.

    A boundary with normal ``n`` crosses ``|n · v|`` edges along ``v`` for each unit of its area
    (the Cauchy-Crofton formula). With axis neighbours alone, that sums to between 1 and the square
    root of the dimension; the aim here is the geometric middle of that range.
    """
    ndim = len(vectors[0])
    lattice = np.array(list(product(range(-8, 9), repeat=ndim)))
    radii = np.linalg.norm(lattice, axis=1, keepdims=True)
    in_shell = ((radii > 4) & (radii <= 8)).ravel()
    crossings = np.abs(lattice[in_shell] / radii[in_shell] @ np.transpose(vectors))
    gram, target = crossings.T @ crossings, ndim**0.25 * crossings.sum(axis=0)
    weights = 1 / np.square(vectors).sum(axis=1)
    for _ in range(200):  # Least squares by multiplicative steps, which keep every weight positive.
        weights *= target / (gram @ weights)
    return weights
