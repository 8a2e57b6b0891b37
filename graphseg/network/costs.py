"""Arrays of costs: checking, adding and multiplying them, without losing a forbidden state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_real_array, first_place
from ..core.errors import InputError
from ..core.jit import read_only
from ..core.limits import check_memory
from ..core.parallel import chunks, each, spans
from .topology import EdgeArrays, Topology

# Kernels read these as they are, which spares a copy of the largest arrays in a network.
_NATIVE = frozenset(map(np.dtype, (np.float64, np.float32, np.int32, np.int64)))

_FEW_LABELS, _SMALL, _FITS_THE_CACHE, _WORTH_A_THREAD = 9, 2**11, 2**16, 2**18


def as_costs(
    values: NDArray[Any],
    what: str,
    inside: Callable[[], NDArray[np.bool_] | None] = lambda: None,
    describe: Callable[[tuple[int, ...]], str] = str,
) -> NDArray[Any]:
    """Give a read-only C array that kernels can read, with no NaN and no −inf.

    Entries outside the mask, which ``inside`` gives if it is needed, may be anything.
    """
    is_native = values.dtype in _NATIVE
    if not (is_native and values.flags.c_contiguous):
        floats = np.float32 if values.dtype.itemsize <= 2 else np.float64
        dtype = values.dtype if is_native else np.dtype(floats)
        check_memory(values.size * dtype.itemsize, f"A copy of {what.lower()}")
        values = np.array(values, dtype, order="C")
    if values.dtype.kind == "f" and not lowest(values) > -np.inf:
        values = zero_outside(values, inside())
        broken = ~(values > -np.inf)
        if broken.any():
            place = first_place(broken)
            found = "NaN" if np.isnan(values[place]) else "-inf"
            raise InputError(
                f"{what}: {found} at {describe(place)}. Use a number, or +inf to forbid a state."
            )
    return read_only(values)


def as_edge_arrays(
    values: Any, graph: Topology, what: str, tail: tuple[int, ...] = ()
) -> EdgeArrays:
    """Check values on the edges: an array for each block, whose last axes have shape ``tail``.

    With no such axes, one number may stand for a block, or for all of them.
    """
    if isinstance(values, (int, float)) and not tail:
        return (_as_block(values, graph, 0, what, tail),) * len(graph.ends)
    blocks = _split_blocks(values, graph, what, tail)
    if len(blocks) != len(graph.ends):
        raise InputError(
            f"{what} must be {len(graph.ends)} arrays, one for each of grid.offsets and then any "
            f"for extra edges, with shapes {[shape + tail for shape in graph.block_shapes]}, "
            f"but {len(blocks)} were given."
        )
    return tuple([_as_block(given, graph, i, what, tail) for i, given in enumerate(blocks)])


def _split_blocks(values: Any, graph: Topology, what: str, tail: tuple[int, ...]) -> Any:
    listed = isinstance(values, (list, tuple))
    if len(graph.ends) == 1:
        wrapped = listed and len(values) == 1 and np.ndim(values[0]) != len(tail)
        return values if wrapped or (isinstance(values, tuple) and len(values) == 1) else [values]
    if listed:
        return values
    array = as_real_array(values, what)
    return [array] * len(graph.ends) if array.ndim == 0 else [array]


def _as_block(
    values: ArrayLike, graph: Topology, block: int, what: str, tail: tuple[int, ...]
) -> NDArray[Any]:
    array = as_real_array(values, what)
    if array.ndim == 0 and not tail:
        return as_costs(array.astype(np.float64), what, describe=lambda _: "every edge")
    shape = graph.block_shapes[block]
    if array.shape != shape + tail:
        edges = graph.describe_block(block)
        raise InputError(f"{what} has shape {array.shape}, but {edges} need {shape + tail}.")
    return as_costs(
        array,
        what,
        lambda: graph.edge_mask(block),
        lambda place: graph.describe_edge(block, place[: len(shape)]),
    )


def check_unchanged(total: float) -> None:
    """Refuse a sum of costs that is NaN, which the arrays were checked not to be."""
    if total != total:
        raise InputError(
            "The costs hold NaN: an array was changed after the network was made from it, and "
            "the network does not copy it. Make the network again."
        )


def zero_outside(values: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[Any]:
    """Give ``(*shape, ...)`` values with zeros outside a mask."""
    if mask is None:
        return values
    return np.where(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values, 0)


def lowest(values: NDArray[Any]) -> float:
    """Give the least value, or 0 if that is less. NaN anywhere gives NaN."""
    if 0 < values.size <= _SMALL:  # A ufunc takes longer to set up than so few take to read.
        least = values.item(values.argmin() if values.ndim else 0)
        return 0.0 if least > 0 else float(least)
    return _reduce(np.minimum, values)


def highest(values: NDArray[Any]) -> float:
    """Give the greatest value, or 0 if that is more. NaN anywhere gives NaN."""
    if 0 < values.size <= _SMALL:
        most = values.item(values.argmax() if values.ndim else 0)
        return 0.0 if most < 0 else float(most)
    return _reduce(np.maximum, values)


def _reduce(extreme: np.ufunc, values: NDArray[Any]) -> float:
    if values.size > _WORTH_A_THREAD and values.flags.c_contiguous:
        parts = [values.ravel()[span] for span in spans(values.size, _WORTH_A_THREAD)]
        values = np.array(each(extreme.reduce, parts))
    return float(extreme.reduce(values, axis=None, initial=0))


def has_infinity(costs: NDArray[Any]) -> bool:
    """Tell whether any state is forbidden."""
    return costs.dtype.kind == "f" and highest(costs) == np.inf


def finite_part(costs: NDArray[Any]) -> NDArray[Any]:
    """Give the costs with zero for each forbidden state."""
    return np.where(costs == np.inf, 0, costs) if has_infinity(costs) else costs


def weighted(costs: NDArray[Any], weight: float) -> NDArray[Any]:
    """Multiply costs by a weight. A forbidden state stays forbidden, whatever the weight."""
    if weight == 1:
        return costs
    if weight > 0 or not has_infinity(costs):
        return costs * np.float64(weight)
    return np.where(costs == np.inf, np.inf, finite_part(costs) * np.float64(weight))


def times(strength: NDArray[Any], costs: NDArray[Any]) -> NDArray[np.float64]:
    """Multiply strengths by costs, where zero times infinity is zero: no edge, or no cost."""
    product = np.zeros(np.broadcast_shapes(strength.shape, costs.shape))
    where = (strength != 0) & (costs != 0)
    return np.multiply(strength, costs, out=product, where=where, dtype=np.float64)


def check_some_label_allowed(costs: NDArray[Any], graph: Topology, what: str) -> None:
    """Refuse ``(*shape, K)`` costs that leave a node with no label at all."""
    if not has_infinity(costs):
        return
    stuck = np.ones(graph.shape, bool) if graph.mask is None else graph.mask.copy()
    if costs.shape[-1] > _FEW_LABELS:
        stuck &= (costs == np.inf).all(axis=-1)
    else:  # NumPy is slow to reduce along a short last axis.
        for label in range(costs.shape[-1]):
            stuck &= costs[..., label] == np.inf
    if stuck.any():
        place = first_place(stuck)
        node = graph.names[place[0]] if graph.names else place if len(place) > 1 else place[0]
        raise InputError(
            f"{what} forbid every label at node {node!r} ({np.count_nonzero(stuck):,} such nodes "
            "in all). Give each node a finite cost for at least one label."
        )


def sum_node_costs(
    parts: Sequence[tuple[NDArray[Any], float]], graph: Topology, n_labels: int
) -> NDArray[Any]:
    """Give the read-only sum of ``(costs, weight)`` pairs. One array of weight 1 is not copied."""
    if len(parts) == 1:
        return read_only(weighted(*parts[0]))
    total = np.zeros((*graph.shape, n_labels))
    if not parts:
        return read_only(total)
    listed = [(costs.reshape(-1), weight) for costs, weight in parts]

    def add_up(chunk: slice) -> None:
        for costs, weight in listed:
            total.reshape(-1)[chunk] += weighted(costs[chunk], weight)

    each(add_up, chunks(total.size, _FITS_THE_CACHE))
    check_some_label_allowed(total, graph, "The terms together")
    return read_only(total)
