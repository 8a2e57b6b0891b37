"""Gaussian filtering in any number of dimensions, in linear time.

Each point is *splatted* onto the d + 1 vertices of the simplex that holds it in the permutohedral
lattice, the vertices are *blurred* along each of the lattice's d + 1 directions, and the result is
*sliced* out at the points again.

A vertex's key is a random linear function of its coordinates, modulo 2⁶⁴. So one integer serves in
any dimension, and a step along a direction adds a constant. Points are handled in blocks of a fixed
size, each with its own list of vertices: threads share nothing, and sums keep their order.

References
----------
A. Adams, J. Baek and M. A. Davis (2010). Fast high-dimensional filtering using the permutohedral
lattice. Computer Graphics Forum 29(2), 753–762.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..core.jit import Int, inline, kernel, lean_kernel
from ..core.parallel import chunks, each, one_blas_thread

Floats: TypeAlias = NDArray[np.float32]

VECTOR = 8  # Rows of values are padded to a multiple of one SIMD vector.
BLOCK = 4096

_VERTICES_A_TASK = 2**14


class Block(NamedTuple):
    """Consecutive points, and the simplex of each.

    Attributes
    ----------
    vertices : (m,) ndarray
        The lattice's vertices that these points touch.
    corners, weights : (n, d + 1) ndarray
        Each point's vertices, as places in ``vertices``, and its barycentric weights.
    """

    points: slice
    vertices: NDArray[Any]
    corners: NDArray[Any]
    weights: Floats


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
        narrow = np.uint16 if BLOCK * (n_dimensions + 1) <= 2**16 else np.uint32

        def locate(points: slice) -> Block:
            keys, weights = _enclosing_simplices(_elevate(features(points)), axes, steps)
            distinct, corners = _number_keys(keys.ravel())
            return Block(points, distinct, corners.astype(narrow).reshape(keys.shape), weights)

        blocks = each(locate, chunks(n_points, BLOCK))
        keys, numbers = _number_keys(np.concatenate([axes[:0], *(b.vertices for b in blocks)]))
        own = np.split(numbers, np.cumsum([len(block.vertices) for block in blocks]))
        self.blocks = [b._replace(vertices=v) for b, v in zip(blocks, own, strict=False)]
        self.n_points, self.n_vertices = n_points, len(keys)
        table = _hash_table(keys)
        self._neighbours = each(lambda step: _neighbours(keys, table, step), steps)
        self._normalise()

    def splat(self, index: int, values: Floats) -> Floats:
        """Spread the padded rows of block ``index`` over its own vertices."""
        block = self.blocks[index]
        sums = np.zeros((len(block.vertices), values.shape[1]), np.float32)
        _splat(block.corners, block.weights, values, sums)
        return sums

    def blur(self, splatted: Sequence[Floats], transposed: bool = False) -> Floats:
        """Add up what every block splatted, and blur it. The last row stands for no vertex."""
        values = self._gathered(splatted)
        spare, parts = np.zeros_like(values), chunks(self.n_vertices, _VERTICES_A_TASK)
        for neighbours in self._neighbours[:: -1 if transposed else 1]:
            tasks = [(neighbours, values, spare, part.start, part.stop) for part in parts]
            each(lambda task: _blur(*task), tasks)
            values, spare = spare, values
        return values

    def slice(self, index: int, blurred: Floats, out: Floats) -> None:
        """Add the lattice's values at the points of block ``index`` to the padded rows ``out``."""
        block = self.blocks[index]
        _slice(block.vertices, block.corners, block.weights, blurred, out)

    def filter(self, values: NDArray[Any], transposed: bool = False) -> Floats:
        """Multiply ``(n, C)`` values by the kernel, which missing vertices make asymmetric."""
        result = padded(np.zeros(values.shape, np.float32))
        if indices := range(len(self.blocks)):
            rows = [block.points for block in self.blocks]
            splatted = each(lambda i: self.splat(i, padded(values[rows[i]])), indices)
            blurred = self.blur(splatted, transposed)
            each(lambda i: self.slice(i, blurred, result[rows[i]]), indices)
        return result[:, : values.shape[1]]

    def pair_sums(self, labels: NDArray[np.int32], n_labels: int) -> NDArray[np.float64]:
        """Give for labels ``a, b`` the sum of the kernel over all pairs of points with them."""
        if not self.blocks:
            return np.zeros((n_labels, n_labels))
        width = padded_width(n_labels)
        counts = each(lambda b: _splat_labels(*b[1:], labels[b.points], width), self.blocks)
        blurred = self.blur(counts)
        with one_blas_thread():
            sums = self._gathered(counts).astype(np.float64).T @ blurred.astype(np.float64)
        return sums[:n_labels, :n_labels]

    @cached_property
    def diagonal(self) -> NDArray[np.float64]:
        """The kernel between each point and itself."""
        neighbours = np.stack(self._neighbours)
        parts = each(lambda b: _diagonal(b.vertices[b.corners], b.weights, neighbours), self.blocks)
        return np.concatenate([np.zeros(0), *parts])

    def _gathered(self, splatted: Sequence[Floats]) -> Floats:
        values = np.zeros((self.n_vertices + 1, splatted[0].shape[1]), np.float32)
        for block, sums in zip(self.blocks, splatted, strict=True):
            _add_rows(block.vertices, sums, values)
        return values

    def _normalise(self) -> None:
        """Fold ``D^(−1/2)`` into the weights, which both splatting and slicing apply."""
        ones, indices = np.ones((BLOCK, VECTOR), np.float32), range(len(self.blocks))

        def scale(index: int) -> None:
            weights = self.blocks[index].weights
            sums = np.zeros((len(weights), VECTOR), np.float32)
            self.slice(index, blurred, sums)
            weights /= np.sqrt(sums[:, :1])

        if indices:
            blurred = self.blur(each(lambda index: self.splat(index, ones), indices))
            each(scale, indices)


def padded(values: NDArray[Any]) -> Floats:
    """Give ``(n, C)`` values as float32 rows whose length is a multiple of `VECTOR`."""
    n, width = values.shape
    rows = np.zeros((n, padded_width(width)), np.float32)
    rows[:, :width] = values
    return rows


def padded_width(width: int) -> int:
    """Round up to a multiple of `VECTOR`."""
    return -(-width // VECTOR) * VECTOR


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
) -> tuple[NDArray[np.uint64], Floats]:
    """Give the ``(n, d + 1)`` keys of each point's vertices, and its barycentric weights."""
    size, n = elevated.shape
    cells, remainders, ranks = _round_to_lattice(elevated)
    keys, weights = np.empty((n, size), np.uint64), np.empty((n, size), np.float32)
    order, ordered = np.empty(size, np.uint64), np.empty(size, np.float32)
    for i in range(n):
        key = np.uint64(0)
        for axis in range(size):
            key += np.uint64(cells[axis, i] * size) * axes[axis]
            place = np.uint64(size - 1 - ranks[axis, i])
            order[place], ordered[place] = steps[axis], remainders[axis, i]
        keys[i, 0], weights[i, 0] = key, 1 + ordered[0] - ordered[size - 1]
        for corner in range(size - 1):
            key += order[corner]
            keys[i, corner + 1], weights[i, corner + 1] = key, ordered[corner + 1] - ordered[corner]
    return keys, weights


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


def _emit_add_vector(_: Any, out: Any, at: Any, factor: Any, values: Any, start: Any) -> Any:
    """Do ``out.flat[at:][:VECTOR] += factor * values.flat[start:][:VECTOR]`` in SIMD.

    LLVM does not vectorise loops as short as a row of labels.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), VECTOR)

        def pointer(array: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(
                builder.gep(data.data, [arguments[array + 1]]), vector.as_pointer()
            )

        factors = ir.Constant(vector, None)
        for lane in range(VECTOR):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(pointer(3), align=4))
        builder.store(builder.fadd(builder.load(pointer(0), align=4), product), pointer(0), align=4)

    return types.void(out, types.intp, types.float32, values, types.intp), generate


_add_vector: Any = intrinsic(_emit_add_vector)


@inline
def _add_row(out: Floats, row: Int, factor: Any, values: Floats, source: Int) -> None:
    width = out.shape[1]
    for column in range(0, width, VECTOR):
        _add_vector(out, row * width + column, factor, values, source * width + column)


@lean_kernel
def _splat(corners: NDArray[Any], weights: Floats, values: Floats, sums: Floats) -> None:
    for i in range(len(corners)):
        for corner in range(corners.shape[1]):
            _add_row(sums, corners[i, corner], weights[i, corner], values, i)


@kernel
def _splat_labels(
    vertices: NDArray[Any], corners: NDArray[Any], weights: Floats, labels: NDArray[Any], width: int
) -> Floats:
    """Splat one-hot rows, without writing them out."""
    sums = np.zeros((len(vertices), width), np.float32)
    for i in range(len(corners)):
        for corner in range(corners.shape[1]):
            sums[corners[i, corner], np.uint32(labels[i])] += weights[i, corner]
    return sums


@lean_kernel
def _add_rows(vertices: NDArray[Any], sums: Floats, values: Floats) -> None:
    for place in range(len(vertices)):
        _add_row(values, vertices[place], np.float32(1), sums, place)


@lean_kernel
def _blur(neighbours: NDArray[Any], values: Floats, out: Floats, start: int, stop: int) -> None:
    for vertex in range(start, stop):
        for column in range(out.shape[1]):
            out[vertex, column] = 0
        _add_row(out, vertex, np.float32(0.5), values, vertex)
        _add_row(out, vertex, np.float32(0.25), values, neighbours[vertex, 0])
        _add_row(out, vertex, np.float32(0.25), values, neighbours[vertex, 1])


@lean_kernel
def _slice(
    vertices: NDArray[Any], corners: NDArray[Any], weights: Floats, values: Floats, out: Floats
) -> None:
    for i in range(len(corners)):
        for corner in range(corners.shape[1]):
            _add_row(out, i, weights[i, corner], values, vertices[corners[i, corner]])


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
