"""Gaussian filtering in any number of dimensions, in linear time.

Each point is *splatted* onto the d + 1 vertices of the simplex that holds it in the permutohedral
lattice, the vertices are *blurred* along each of the lattice's d + 1 directions, and the result is
*sliced* out at the points again.

A vertex's key is a random linear function of its coordinates, modulo 2⁶⁴. So one integer serves in
any dimension, and a step along a direction adds a constant. Points are handled in blocks, each with
its own list of vertices: threads share nothing, and sums keep their order.

References
----------
A. Adams, J. Baek and M. A. Davis (2010). Fast high-dimensional filtering using the permutohedral
lattice. Computer Graphics Forum 29(2), 753–762.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.jit import Int, inline, kernel, lean_kernel
from ..core.parallel import chunks, each, one_blas_thread
from ..core.simd import as_vectors, packed

Floats: TypeAlias = NDArray[np.float32]

# Longer blocks need fewer calls and share fewer vertices, but there must be some for each thread.
_FEWEST_BLOCKS, _SHORTEST_BLOCK, _LONGEST_BLOCK = 16, 4096, 20_000

# A row of values is one SIMD vector of up to this many lanes, or several equal ones.
_WIDEST = 32
_MOST_UNROLLED = 6
_WHOLE = 2**16 - 1  # A barycentric weight of 1.
_VERTICES_A_TASK = 2**14


class Block(NamedTuple):
    """Consecutive points, and the simplex of each.

    Attributes
    ----------
    vertices : (m,) ndarray
        The lattice's vertices that these points touch.
    corners, weights : (n, d + 1) ndarray
        Each point's vertices, as places in ``vertices``, and its barycentric weights in uint16.
    scales : (n,) ndarray
        A factor for each point's weights, which both splatting and slicing apply.
    """

    points: slice
    vertices: NDArray[Any]
    corners: NDArray[Any]
    weights: NDArray[np.uint16]
    scales: Floats


class PermutohedralLattice:
    """The symmetrically normalised Gaussian kernel ``D^(−1/2) · G · D^(−1/2)`` of some points.

    ``G[i, j] ≈ exp(−|f[i] − f[j]|² / 2)``, and the diagonal matrix ``D`` holds its row sums.

    Parameters
    ----------
    features : callable
        Gives the ``(d, n)`` coordinates of a slice of the points, in standard deviations.
    n_points, n_dimensions : int
        How many points there are, and d.
    """

    def __init__(
        self, features: Callable[[slice], NDArray[np.float64]], n_points: int, n_dimensions: int
    ) -> None:
        axes = np.random.default_rng(0).integers(2**64, size=n_dimensions + 1, dtype=np.uint64)
        steps = axes.sum() - np.uint64(n_dimensions + 1) * axes

        def locate(points: slice) -> Block:
            keys, weights = _enclosing_simplices(_elevate(features(points)), axes, steps)
            distinct, corners = _number_keys(keys.ravel())
            corners = corners.astype(np.uint16 if len(distinct) <= 2**16 else np.uint32)
            scales = np.full(len(keys), 1 / _WHOLE, np.float32)
            return Block(points, distinct, corners.reshape(keys.shape), weights, scales)

        blocks = each(locate, blocks_of(n_points))
        keys, numbers = _number_keys(np.concatenate([axes[:0], *(b.vertices for b in blocks)]))
        own = np.split(numbers, np.cumsum([len(block.vertices) for block in blocks]))
        self.blocks = [b._replace(vertices=v) for b, v in zip(blocks, own, strict=False)]
        # Loops over a tuple's length are unrolled, in kernels compiled for that length.
        self._corners = (0,) * (n_dimensions + 1) if n_dimensions <= _MOST_UNROLLED else None
        self.n_points, self.n_vertices = n_points, len(keys)
        table = _hash_table(keys)
        self._neighbours = each(lambda step: _neighbours(keys, table, step), steps)
        self._normalise()

    def splat(self, index: int, values: Floats) -> Floats:
        """Spread the padded rows of block ``index`` over its own vertices."""
        block = self.blocks[index]
        sums = np.zeros((len(block.vertices), values.shape[1]), np.float32)
        _splat(*block[2:], vectors(values), vectors(sums), self._corners)
        return sums

    def gather(self, splatted: Sequence[Floats]) -> Floats:
        """Add up what every block splatted. The last row stands for no vertex."""
        values = np.zeros((self.n_vertices + 1, splatted[0].shape[1]), np.float32)
        rows = vectors(values)
        for block, sums in zip(self.blocks, splatted, strict=True):
            _add_rows(block.vertices, vectors(sums), rows)
        return values

    def blur(self, values: Floats, transposed: bool = False) -> Floats:
        """Blur what `gather` gave, which is overwritten."""
        spare, parts = np.zeros(values.shape, np.float32), chunks(self.n_vertices, _VERTICES_A_TASK)
        for neighbours in self._neighbours[:: -1 if transposed else 1]:
            rows = vectors(values), vectors(spare)
            each(lambda task: _blur(*task), [(neighbours, *rows, p.start, p.stop) for p in parts])
            values, spare = spare, values
        return values

    def slice(self, index: int, blurred: Floats, out: Floats) -> None:
        """Add the lattice's values at the points of block ``index`` to the padded rows ``out``."""
        _slice(*self.blocks[index][1:], vectors(blurred), vectors(out), self._corners)

    def filter(self, values: NDArray[Any], transposed: bool = False) -> Floats:
        """Multiply ``(n, C)`` values by the kernel, which missing vertices make asymmetric."""
        result = padded(np.zeros(values.shape, np.float32))
        if indices := range(len(self.blocks)):
            rows = [block.points for block in self.blocks]
            splatted = each(lambda i: self.splat(i, padded(values[rows[i]])), indices)
            blurred = self.blur(self.gather(splatted), transposed)
            each(lambda i: self.slice(i, blurred, result[rows[i]]), indices)
        return result[:, : values.shape[1]]

    def pair_sums(self, labels: NDArray[np.int32], n_labels: int) -> NDArray[np.float64]:
        """Give for labels ``a, b`` the sum of the kernel over all pairs of points with them."""
        if not self.blocks:
            return np.zeros((n_labels, n_labels))
        width = padded_width(n_labels)
        counts = self.gather(
            each(lambda b: _splat_labels(*b[1:], labels[b.points], width), self.blocks)
        )
        splatted = counts.astype(np.float64)
        with one_blas_thread():
            sums = splatted.T @ self.blur(counts).astype(np.float64)
        return sums[:n_labels, :n_labels]

    @cached_property
    def diagonal(self) -> NDArray[np.float64]:
        """The kernel between each point and itself."""
        neighbours = np.stack(self._neighbours)

        def of_block(block: Block) -> Any:
            weights = block.weights * block.scales[:, None]
            return _diagonal(block.vertices[block.corners], weights, neighbours)

        parts = each(of_block, self.blocks)
        return np.concatenate([np.zeros(0), *parts])

    def _normalise(self) -> None:
        """Fold ``D^(−1/2)`` into the scales."""
        ones, indices = (
            padded(np.ones((min(_LONGEST_BLOCK, self.n_points), 1))),
            range(len(self.blocks)),
        )

        def scale(index: int) -> None:
            scales = self.blocks[index].scales
            sums = np.zeros((len(scales), ones.shape[1]), np.float32)
            self.slice(index, blurred, sums)
            scales /= np.sqrt(sums[:, 0])

        if indices:
            blurred = self.blur(self.gather(each(lambda index: self.splat(index, ones), indices)))
            each(scale, indices)


def blocks_of(n_points: int) -> list[slice]:
    """Give the points of each block, whatever the number of threads."""
    return chunks(
        n_points, min(max(-(-n_points // _FEWEST_BLOCKS), _SHORTEST_BLOCK), _LONGEST_BLOCK)
    )


def padded(values: NDArray[Any]) -> Floats:
    """Give ``(n, C)`` values as float32 rows that are made of whole SIMD vectors."""
    n, width = values.shape
    rows = np.zeros((n, padded_width(width)), np.float32)
    rows[:, :width] = values
    return rows


def padded_width(width: int) -> int:
    """Round up to 4 lanes, or to equal vectors whose lanes are a multiple of 8."""
    step = 4 if width <= 4 else 8 * -(-width // _WIDEST)
    return -(-width // step) * step


def vectors(rows: Floats) -> NDArray[Any]:
    """Give padded rows as kernels take them."""
    width = rows.shape[1]
    return packed(rows, width // -(-width // _WIDEST))


@kernel
def _elevate(features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Embed ``(d, n)`` points in the plane of d + 1 coordinates that sum to 0, in lattice cells."""
    d, n = features.shape
    elevated = np.zeros((d + 1, n))
    for axis in range(d, 0, -1):
        # The factor √(2/3) makes the variance of splatting, blurring and slicing add up to 1.
        scale = np.sqrt(2 / 3 / (axis * (axis + 1)))
        for i in range(n):
            elevated[axis, i] = elevated[0, i] - axis * scale * features[axis - 1, i]
        for i in range(n):
            elevated[0, i] += scale * features[axis - 1, i]
    return elevated


@kernel
def _enclosing_simplices(
    elevated: NDArray[np.float64], axes: NDArray[np.uint64], steps: NDArray[np.uint64]
) -> tuple[NDArray[np.uint64], NDArray[np.uint16]]:
    """Give the ``(n, d + 1)`` keys of each point's vertices, and its barycentric weights."""
    size, n = elevated.shape
    cells, remainders, ranks = _round_to_lattice(elevated)
    keys, weights = np.empty((n, size), np.uint64), np.empty((n, size), np.uint16)
    order, ordered = np.empty(size, np.uint64), np.empty(size, np.float32)
    for i in range(n):
        key = np.uint64(0)
        for axis in range(size):
            key += np.uint64(cells[axis, i] * size) * axes[axis]
            place = np.uint64(size - 1 - ranks[axis, i])
            order[place], ordered[place] = steps[axis], remainders[axis, i]
        keys[i, 0], weights[i, 0] = key, _quantised(1 + ordered[0] - ordered[size - 1])
        for corner in range(size - 1):
            key += order[corner]
            keys[i, corner + 1] = key
            weights[i, corner + 1] = _quantised(ordered[corner + 1] - ordered[corner])
    return keys, weights


@inline
def _quantised(weight: Any) -> Int:
    return np.int32(np.float32(weight) * np.float32(_WHOLE) + np.float32(0.5))


@inline
def _round_to_lattice(elevated: NDArray[np.float64]) -> tuple[Any, Floats, Any]:
    """Give the nearest cell whose coordinates sum to 0, the remainders, and their falling ranks."""
    size, n = elevated.shape
    cells, remainders = np.empty((size, n), np.int32), np.empty((size, n), np.float32)
    ranks, excess = np.zeros((size, n), np.int32), np.zeros(n, np.int32)
    for axis in range(size):
        for i in range(n):
            nearest = np.rint(elevated[axis, i])
            cells[axis, i], remainders[axis, i] = nearest, elevated[axis, i] - nearest
        for i in range(n):
            excess[i] += cells[axis, i]
        for other in range(axis):
            for i in range(n):
                ranks[other, i] += remainders[other, i] < remainders[axis, i]
            for i in range(n):
                ranks[axis, i] += remainders[other, i] >= remainders[axis, i]
    # Where rounding left the plane, the coordinates that were rounded furthest go back by one.
    for axis in range(size):
        for i in range(n):
            rank = ranks[axis, i] + excess[i]
            back = np.int32(rank < 0) - np.int32(rank >= size)
            ranks[axis, i] = rank + back * size
            cells[axis, i] += back
            remainders[axis, i] -= np.float32(back)
    return cells, remainders, ranks


@inline
def _slot(keys: NDArray[np.uint64], table: NDArray[np.int32], key: Int) -> Int:
    """Find a key's slot in an open-addressing hash table, or the empty slot where it belongs."""
    last = np.uint64(len(table) - 1)
    slot = (key >> np.uint64(32)) & last
    while table[slot] >= 0 and keys[np.uint32(table[slot])] != key:
        slot = (slot + np.uint64(1)) & last
    return slot


@inline
def _empty_table(n_keys: int) -> NDArray[np.int32]:
    size = 2
    while size < 2 * n_keys:
        size *= 2
    return np.full(size, -1, np.int32)


@kernel
def _number_keys(keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
    """Give the distinct keys in the order of their first use, and each key's place among them."""
    table, distinct, count = _empty_table(len(keys)), np.empty_like(keys), 0
    numbers = np.empty(len(keys), np.uint32)
    for i in range(len(keys)):
        slot = _slot(distinct, table, keys[i])
        if table[slot] < 0:
            table[slot], distinct[count] = count, keys[i]
            count += 1
        numbers[i] = table[slot]
    return distinct[:count].copy(), numbers


@kernel
def _hash_table(keys: NDArray[np.uint64]) -> NDArray[np.int32]:
    table = _empty_table(len(keys))
    for number in range(len(keys)):
        table[_slot(keys, table, keys[number])] = number
    return table


@kernel
def _neighbours(keys: NDArray[np.uint64], table: NDArray[np.int32], step: Int) -> Any:
    """Give each vertex's two neighbours along one direction; ``len(keys)`` where there is none."""
    found = np.full((len(keys), 2), len(keys), np.uint32)
    for vertex in range(len(keys)):
        ahead = table[_slot(keys, table, keys[vertex] + step)]
        if ahead >= 0:
            found[vertex, 0], found[ahead, 1] = ahead, vertex
    return found


@lean_kernel
def _splat(
    corners: NDArray[Any],
    weights: NDArray[Any],
    scales: Floats,
    values: Floats,
    sums: Floats,
    unrolled: tuple[int, ...] | None,
) -> None:
    size = corners.shape[1] if unrolled is None else len(unrolled)
    for column in range(sums.shape[1]):
        given, out = as_vectors(values)[:, column], as_vectors(sums)[:, column]
        for i in range(len(corners)):
            scaled = given[i] * scales[i]
            for corner in range(size):
                out[corners[i, corner]] += scaled * weights[i, corner]


@kernel
def _splat_labels(
    vertices: NDArray[Any],
    corners: NDArray[Any],
    weights: NDArray[Any],
    scales: Floats,
    labels: NDArray[Any],
    width: int,
) -> Floats:
    """Splat one-hot rows, without writing them out."""
    sums = np.zeros((len(vertices), width), np.float32)
    for i in range(len(corners)):
        for corner in range(corners.shape[1]):
            sums[corners[i, corner], np.uint32(labels[i])] += scales[i] * weights[i, corner]
    return sums


@lean_kernel
def _add_rows(vertices: NDArray[Any], sums: Floats, values: Floats) -> None:
    given, out = as_vectors(sums), as_vectors(values)
    for place in range(len(vertices)):
        for column in range(out.shape[1]):
            out[vertices[place], column] += given[place, column]


@lean_kernel
def _blur(neighbours: NDArray[Any], values: Floats, blurred: Floats, start: int, stop: int) -> None:
    given, out = as_vectors(values), as_vectors(blurred)
    for vertex in range(np.uint64(start), np.uint64(stop)):
        for column in range(out.shape[1]):
            around = given[neighbours[vertex, 0], column] + given[neighbours[vertex, 1], column]
            out[vertex, column] = 0.5 * given[vertex, column] + 0.25 * around


@lean_kernel
def _slice(
    vertices: NDArray[Any],
    corners: NDArray[Any],
    weights: NDArray[Any],
    scales: Floats,
    values: Floats,
    rows: Floats,
    unrolled: tuple[int, ...] | None,
) -> None:
    size = corners.shape[1] if unrolled is None else len(unrolled)
    for column in range(rows.shape[1]):
        given, out = as_vectors(values)[:, column], as_vectors(rows)[:, column]
        for i in range(len(corners)):
            total = 0.0
            for corner in range(size):
                total += given[vertices[corners[i, corner]]] * weights[i, corner]
            out[i] += total * scales[i]


@kernel
def _diagonal(simplices: NDArray[Any], weights: Floats, neighbours: NDArray[Any]) -> Any:
    """Add up every way in which the blur leads from a corner of a point's simplex to another."""
    n, size = simplices.shape
    diagonal, after = np.zeros(n), np.zeros(size, np.int64)
    for i in range(n):
        for direction in range(size):  # Each leads on from one corner to the next.
            for corner in range(size):
                if (
                    neighbours[direction, simplices[i, corner], 0]
                    == simplices[i, (corner + 1) % size]
                ):
                    after[direction] = corner
        for start in range(size):
            for length in range(size + 1):
                # Forward along `length` sides, or backward along all of the others.
                share = _path_weight(neighbours, after, simplices[i, start], start, length, 0)
                if length < size:
                    share += _path_weight(neighbours, after, simplices[i, start], start, length, 1)
                diagonal[i] += share * weights[i, start] * weights[i, (start + length) % size]
    return diagonal


@inline
def _path_weight(
    neighbours: NDArray[Any], after: NDArray[Any], vertex: Int, start: int, length: int, back: int
) -> float:
    """Give the product of the blur's taps along one path; 0 if it leaves the lattice's vertices."""
    size, weight = len(after), 1.0
    for direction in range(size):
        if ((after[direction] - start) % size < length) == back:
            weight *= 0.5
        else:
            vertex, weight = neighbours[direction, vertex, back], weight * 0.25
            if vertex == neighbours.shape[1]:
                return 0.0
    return weight
