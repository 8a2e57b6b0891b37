"""The implicit graph of an image: a shape, a neighbourhood, a spacing and a mask."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, as_mask, as_spacing, check_count
from ..core.errors import InputError
from .graph import Graph
from .topology import EdgeArrays, Part, Topology

Offsets: TypeAlias = tuple[tuple[int, ...], ...]

# For each dimension and number of neighbours: along how many axes one step may move at once.
CONNECTIVITIES = {
    1: {2: 1},
    2: {4: 1, 8: 2},
    3: {6: 1, 18: 2, 26: 3},
    4: {8: 1, 32: 2, 64: 3, 80: 4},
}


class Grid(Topology):
    """A lattice of pixels or voxels. It lists no edges but the extra ones.

    Parameters
    ----------
    shape : tuple of int
        ``(x,)``, ``(y, x)``, ``(z, y, x)`` or ``(t, z, y, x)``.
    connectivity : int, optional
        Neighbours of a node: 4 (the default) or 8 in 2D; 6 (the default), 18 or 26 in 3D; 8 (the
        default), 32, 64 or 80 in 4D.
    spacing : sequence of float, optional
        The distance between nodes along each axis.
    mask : array_like of bool, optional
        The nodes that exist. The others get the label −1, and affect nothing.
    offsets : sequence of tuples of int, optional
        In place of a connectivity: each node ``p`` has an edge to ``p + offset``, of any length.
    edges : (E, 2) or (E, 2, ndim) array_like of int, optional
        Extra edges between any nodes, by their numbers in C order or by their coordinates. They
        are one more block, after those of the offsets.

    Attributes
    ----------
    offsets : tuple of tuples
        Half of the neighbourhood. Under a connectivity, the steps along the axes come first, in the
        order of the axes.
    connectivity : int
        Twice the number of offsets.
    extra_edges : (E, 2) ndarray of int, or None
        The extra edges, by number.

    Examples
    --------
    >>> grid = Grid((3, 4), connectivity=8)
    >>> grid.offsets
    ((1, 0), (0, 1), (1, 1), (1, -1))
    >>> grid.block_shapes
    ((2, 4), (3, 3), (2, 3), (2, 3))
    >>> Grid((3, 10), offsets=[(0, 1), (0, 9)], edges=[[(0, 0), (2, 5)]]).block_shapes
    ((3, 9), (3, 1), (1,))
    """

    spacing: tuple[float, ...]

    def __init__(
        self,
        shape: Sequence[int] | int,
        connectivity: int | None = None,
        spacing: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
        *,
        offsets: ArrayLike | None = None,
        edges: ArrayLike | None = None,
    ) -> None:
        self.shape = shape = _checked_shape(shape)
        self.ndim = ndim = len(shape)
        if connectivity is not None:
            check_count(connectivity, "The connectivity")
        if offsets is None:
            self.offsets = _offsets(ndim, int(connectivity or 2 * ndim))
        elif connectivity is None:
            self.offsets = _checked_offsets(offsets, ndim)
        else:
            raise InputError("Give a grid its connectivity or its offsets, not both.")
        self.connectivity = 2 * len(self.offsets)
        self.spacing = (1.0,) * ndim if spacing is None else as_spacing(spacing, ndim)
        self.mask = as_mask(mask, shape, "the grid")
        self.ends, self.block_shapes = _blocks(shape, self.offsets)
        self.extra_edges = None if edges is None else _checked_edges(edges, shape)
        if self.extra_edges is not None:
            first, second = (np.unravel_index(end, shape) for end in self.extra_edges.T)
            self.ends += ((first, second),)
            self.block_shapes += ((len(self.extra_edges),),)
        is_usual = offsets is None or self.offsets == self._neighbourhood()
        self.is_standard = ndim < 4 and edges is None and is_usual

    @property
    def edge_lengths(self) -> tuple[float, ...]:
        """The length of each block's edges, in units of the finest spacing; 1 for extra edges."""
        lengths = np.linalg.norm(self._vectors(self.offsets), axis=1).tolist()
        return (*lengths, 1.0)[: len(self.ends)]

    @property
    def boundary_weights(self) -> EdgeArrays:
        """A factor for each block, so that a boundary costs its length or area.

        It is measured against one node's volume, as node costs are, so a weight smooths about
        equally at any connectivity and spacing. It is 1 with 4 or 6 neighbours and square pixels.
        Offsets that make up no connectivity each get 1 over their length, and extra edges get 1.
        """
        weights = 1 / np.array(self.edge_lengths)
        usual, own = self._neighbourhood(), [max(_both_ways(step)) for step in self.offsets]
        if len(usual) > self.ndim and set(own) == set(usual):
            fitted = _round_weights(tuple(map(tuple, self._vectors(usual))))
            weights[: len(own)] = fitted[list(map(usual.index, own))]
        return tuple(map(np.asarray, weights))

    def _neighbourhood(self) -> Offsets:
        """Give the offsets of the connectivity that has as many as this grid, or else none."""
        exists = self.connectivity in CONNECTIVITIES[self.ndim]
        return _offsets(self.ndim, self.connectivity) if exists else ()

    def _vectors(self, offsets: Offsets) -> NDArray[np.float64]:
        return np.array(offsets) * self.spacing / min(self.spacing)

    def restricted(self, keep: NDArray[np.bool_]) -> Part:
        box = tuple(slice(int(places.min()), int(places.max()) + 1) for places in np.nonzero(keep))
        inside, corner = keep[box], [span.start for span in box]
        blocks: list[Any] = [
            tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))
            for shape in _blocks(inside.shape, self.offsets)[1]
        ]
        edges = None
        if self.extra_edges is not None:
            blocks.append(keep.ravel()[self.extra_edges].all(axis=1))
            edges = (
                np.stack(np.unravel_index(self.extra_edges[blocks[-1]], self.shape), -1) - corner
            )
        mask = None if inside.all() else inside
        grid = Grid(inside.shape, None, self.spacing, mask, offsets=self.offsets, edges=edges)
        return Part(grid, box, tuple(blocks))

    def describe_block(self, block: int) -> str:
        return f"grid.offsets[{block}]" if block < len(self.offsets) else "the extra edges"

    def describe_edge(self, block: int, place: tuple[int, ...]) -> str:
        if block == len(self.offsets):
            first, second = (tuple(int(axis[place]) for axis in end) for end in self.ends[block])
        else:
            offset = self.offsets[block]
            first = tuple(at + max(-step, 0) for at, step in zip(place, offset, strict=True))
            second = tuple(at + step for at, step in zip(first, offset, strict=True))
        return f"the edge from {first} to {second}"

    def __repr__(self) -> str:
        parts = ["×".join(map(str, self.shape)), f"{self.connectivity} neighbours"]
        if self.offsets != self._neighbourhood():
            parts[1] = f"offsets {' '.join(map(str, self.offsets))}"
        if self.extra_edges is not None:
            parts.append(f"{len(self.extra_edges):,} extra edges")
        if set(self.spacing) != {1.0}:
            parts.append("spacing " + "×".join(f"{length:g}" for length in self.spacing))
        if self.mask is not None:
            parts.append(f"{self.n_nodes:,} nodes in the mask")
        return f"<Grid {', '.join(parts)}>"


def _checked_shape(shape: Sequence[int] | int) -> tuple[int, ...]:
    is_plain = type(shape) is tuple and set(map(type, shape)) == {int}
    sizes: Any = shape if is_plain else tuple(np.array(shape, ndmin=1).tolist())
    if len(sizes) not in CONNECTIVITIES:
        raise InputError(
            f"A grid has 1 to 4 axes, but the shape {sizes} has {len(sizes)}. "
            "Leave out channels and labels."
        )
    for size in sizes:
        check_count(size, "Each side of a grid")
    return tuple(sizes)


def _checked_offsets(offsets: ArrayLike, ndim: int) -> Offsets:
    given = as_integer_array(offsets, "The offsets")
    if given.ndim != 2 or given.shape[1] != ndim or not len(given):
        raise InputError(
            f"The offsets must be one or more rows of {ndim} steps, one for each axis of the grid, "
            f"but they have shape {given.shape}."
        )
    steps = tuple(map(tuple, given.tolist()))
    for number, step in enumerate(steps):
        if not any(step):
            raise InputError(f"The offset {step} would join each node to itself. Leave it out.")
        if not set(_both_ways(step)).isdisjoint(steps[:number]):
            raise InputError(
                f"The offset {step} repeats an earlier one, or its opposite, and would make each "
                "of those edges twice. Give only one direction."
            )
    return steps


def _checked_edges(edges: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.intp]:
    given = as_integer_array(edges, "The extra edges")
    if given.ndim == 3 and given.shape[1:] == (2, len(shape)):
        if (outside := ((given < 0) | (given >= shape)).any(axis=2)).any():
            place = tuple(given[outside][0].tolist())
            raise InputError(f"An extra edge ends at {place}, outside a grid of shape {shape}.")
        given = np.ravel_multi_index(tuple(np.moveaxis(given, 2, 0)), shape)
    return Graph(int(np.prod(shape)), given).edges


def _both_ways(offset: tuple[int, ...]) -> Offsets:
    return offset, tuple(-step for step in offset)


@cache
def _offsets(ndim: int, connectivity: int) -> Offsets:
    if connectivity not in CONNECTIVITIES[ndim]:
        choices = " or ".join(map(str, CONNECTIVITIES[ndim]))
        raise InputError(f"In {ndim}D the connectivity is {choices}, not {connectivity!r}.")
    forward = [step for step in product((1, 0, -1), repeat=ndim) if step > (0,) * ndim]
    near = [
        step for step in forward if np.count_nonzero(step) <= CONNECTIVITIES[ndim][connectivity]
    ]
    return tuple(sorted(near, key=np.count_nonzero))


@lru_cache
def _blocks(shape: tuple[int, ...], offsets: Offsets) -> tuple[Any, Any]:
    """Give the ends and the shape of each offset's block of edges."""
    ends = tuple(tuple(map(_leaving, _both_ways(offset))) for offset in offsets)
    return ends, tuple(map(tuple, (np.array(shape) - np.abs(offsets)).clip(min=0).tolist()))


def _leaving(offset: tuple[int, ...]) -> tuple[slice, ...]:
    """Pick the nodes from which this step stays on the grid."""
    return tuple(slice(None, -step) if step > 0 else slice(-step or None, None) for step in offset)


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
