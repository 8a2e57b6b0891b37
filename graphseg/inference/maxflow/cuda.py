"""A grid's minimum cut on a GPU, from a network or from arrays that are already there."""

import math
from typing import Any, Self

import numpy as np
from numba import config, cuda

from ...core.checks import as_real_array
from ...core.errors import InputError, MissingDependencyError, TooLargeError
from ...network.grid import Grid
from ..monitor import Monitor
from . import cuda_kernels as kernels
from .construction import Capacities
from .lattice import flat_steps, lattice_of
from .quantisation import NARROW, Quantisation

_THREADS, _BLOCKS = 512, 1024
_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))


def check_gpu() -> None:
    """Refuse to go on without a GPU."""
    if not cuda.is_available():
        raise MissingDependencyError(
            "device='cuda' needs an NVIDIA GPU and its driver, and Numba finds none. If there is "
            "one, run in graphseg's folder: pip install \".[cuda]\". Otherwise use device='cpu'."
        )


class DeviceProblem:
    """A `CutProblem` on a grid, with its arrays on the GPU. It checks them there.

    Attributes
    ----------
    constant : float
        The sum of the nodes' least costs.
    """

    def __init__(self, grid: Grid, costs: Any, cost01: Capacities, cost10: Capacities) -> None:
        if grid.size >= kernels.UNREACHED:
            raise TooLargeError(f"A GPU cuts up to 2³⁰ nodes, not {grid.size:,}. Use tiles.")
        self.graph, self._costs = grid, _on_device(costs)
        self.lattice = lattice_of(grid.shape, grid.offsets)
        self._mask = _on_device(np.asarray(True if grid.mask is None else grid.mask).view(np.uint8))
        self._blocks, factors = [], (float(cost01.factor), float(cost10.factor))
        for index, size in enumerate(map(math.prod, grid.block_shapes)):
            if size:
                first = _on_device(cost01.blocks[index])
                second = first if cost10 is cost01 else _on_device(cost10.blocks[index])
                arrays = first, second, factors, *_geometry(grid, index)
                self._blocks.append((2 * index, arrays, size))
        on_nodes, on_edges = _new_sums(), _new_sums()
        _launch(kernels.cost_statistics, self._costs, self._mask, on_nodes)
        for _direction, block, size in self._blocks:
            _launch(kernels.capacity_statistics, block, size, self._mask, on_edges)
        nodes, edges = on_nodes.copy_to_host().sum(axis=1), on_edges.copy_to_host()
        self.constant, self._largest = float(nodes[0]), float(edges[2].max())
        self._total = float(nodes[1] + edges[0].sum())
        if not math.isfinite(self.constant):
            raise InputError(
                "The node costs hold NaN or -inf, or forbid both labels of a node. Use numbers, "
                "and +inf to forbid one label."
            )
        if edges[1].any():
            raise InputError("The strengths hold NaN or a negative number, which no cut can take.")

    @classmethod
    def potts(cls, costs: Any, strength: Any, **options: Any) -> Self:
        """Make the problem of `cuda_cut`'s arguments, with the options of its `Grid`."""
        costs = _as_array(costs, "The costs")
        if costs.ndim < 2 or costs.shape[-1] != 2:
            raise InputError(f"The costs must have shape (*shape, 2), not {costs.shape}.")
        grid = Grid(costs.shape[:-1], **options)
        given = strength if isinstance(strength, list | tuple) else [strength] * len(grid.ends)
        blocks = tuple(_as_array(values, "The strength") for values in given)
        shapes = zip(blocks, grid.block_shapes, strict=False)
        if len(blocks) != len(grid.ends) or any(b.shape not in ((), s) for b, s in shapes):
            raise InputError(
                "The strength must be a number, or a list with an array for each of the grid's "
                f"offsets, with shapes {list(grid.block_shapes)}."
            )
        capacities = Capacities(blocks)
        return cls(grid, costs, capacities, capacities)

    def largest_capacity(self) -> float:
        """Give the most that any edge can pay."""
        return self._largest

    def finite_total(self) -> float:
        """Give the sum of all that is finite: no allowed labelling pays more."""
        return self._total

    def largest_degree(self) -> int:
        """Give the most edges that any node has."""
        return self.graph.connectivity

    def minimum(self, quantisation: Quantisation, monitor: Monitor) -> Any:
        """Give the minimum with the fewest 1s, on the GPU; or ``None`` if time runs out."""
        grid, (scale, edge_limit, node_limit, bits) = self.graph, quantisation
        dtype, size = np.dtype(np.int32 if bits == NARROW else np.int64), grid.size
        _check_fits(
            size * ((grid.connectivity + 1) * dtype.itemsize + 12), f"A cut of {size:,} nodes"
        )
        steps = cuda.to_device(self.lattice.steps)
        graph = cuda.device_array(size, dtype), cuda.device_array((len(steps), size), dtype), steps
        _launch(kernels.fill_nodes, self._costs, self._mask, node_limit, scale, graph)
        for direction, block, count in self._blocks:
            _launch(
                kernels.fill_edges, block, count, self._mask, edge_limit, scale, graph, direction
            )
        heights, queues = cuda.device_array(size, np.int32), cuda.device_array((2, size), np.int32)
        counters = cuda.device_array(4, np.int32)
        while not monitor.interruption:
            _launch(kernels.push_relabel, graph, heights, queues, counters, together=True)
            if not counters.copy_to_host()[kernels.N_ACTIVE]:
                _launch(kernels.heights_to_labels, heights, self._mask)
                return heights
        return None

    def value(self, labels: Any, quantisation: Quantisation) -> tuple[Any, float, float]:
        """Give a cut's labels, its capacity, and the rounding error in that."""
        (scale, edge_limit, node_limit, _), sums = quantisation, _new_sums()
        _launch(kernels.cut_nodes, self._costs, labels, node_limit, scale, sums)
        for _, block, size in self._blocks:
            _launch(kernels.cut_edges, block, size, self._mask, labels, edge_limit, scale, sums)
        value, error, _ = sums.copy_to_host().sum(axis=1).tolist()
        return labels, value, error


def _geometry(grid: Grid, block: int) -> tuple[tuple[int, ...], ...]:
    """Give a block's sides and its grid's strides, on four axes, and its first edge's two ends."""
    sides, shape = (((1,) * 4 + each)[-4:] for each in (grid.block_shapes[block], grid.shape))
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(4))
    offset = np.array(grid.offsets[block])
    ends = flat_steps(grid.shape, [tuple(np.maximum(way * offset, 0)) for way in (-1, 1)])
    return sides, strides, tuple(ends.tolist())


def _as_array(values: Any, what: str) -> Any:
    """Give an array of the GPU as Numba's view of it, and any other as NumPy's."""
    values = values.detach() if getattr(values, "requires_grad", False) else values
    if not hasattr(values, "__cuda_array_interface__"):
        array = as_real_array(values, what)
        return array if array.dtype in _DTYPES else array.astype(np.float64)
    array = cuda.as_cuda_array(values)
    if array.dtype not in _DTYPES or not array.is_c_contiguous():
        raise InputError(
            f"{what} on a GPU must be contiguous, and float32, float64, int32 or int64. For a "
            "tensor, pass tensor.float().contiguous()."
        )
    return array


def _on_device(values: Any) -> Any:
    """Give an array's entries in a row on the GPU, copying it there if it is NumPy's."""
    if not isinstance(values, np.ndarray):
        return values.reshape(values.size)
    _check_fits(values.nbytes, "A copy of the costs")
    return cuda.to_device(np.ravel(values))


def _new_sums() -> Any:
    return cuda.to_device(np.zeros((3, kernels.N_SLOTS)))


def _check_fits(n_bytes: int, job: str) -> None:
    if n_bytes > (free := cuda.current_context().get_memory_info().free):
        raise TooLargeError(
            f"{job} needs about {n_bytes / 1e9:.1f} GB on the GPU, but {free / 1e9:.1f} GB are "
            "free. Use device='cpu', or a smaller crop."
        )


def _launch(kernel: Any, *arguments: Any, together: bool = False) -> None:
    """Run a kernel. Threads that wait for one another, ``together``, must all fit on the GPU."""
    if config.ENABLE_CUDASIM:  # type: ignore[attr-defined]
        # The simulator runs a Python thread for each, and only one block at a time.
        kernel[1, 3](*arguments)
    elif together:
        kernel = kernel.specialize(*arguments)
        (compiled,) = kernel.overloads.values()
        kernel[compiled.max_cooperative_grid_blocks(_THREADS), _THREADS](*arguments)
    else:
        kernel[_BLOCKS, _THREADS](*arguments)
