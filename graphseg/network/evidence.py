"""Labels and evidence as users give them, turned into the arrays that kernels trust."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import as_integer_array, check_shape, first_place
from ..core.errors import InputError, unknown_name
from .topology import Topology


def as_labels(
    labels: ArrayLike, graph: Topology, n_labels: int, what: str = "labels", partial: bool = False
) -> NDArray[np.int32]:
    """Give a new int32 array of labels, −1 outside the mask. If ``partial``, also −1 inside it."""
    given = as_integer_array(labels, f"The {what}")
    check_shape(given, graph.shape, f"The array of {what}", "the graph")
    stray = (given >= (n_labels or 2**31)) | (given < (-1 if partial else 0))
    if graph.mask is not None:
        stray &= graph.mask
    if np.count_nonzero(stray):
        place = first_place(stray)
        unknown = ", or -1 for none" if partial else ""
        raise InputError(
            f"The {what} must be from 0 to {(n_labels or 2**31) - 1}{unknown}, but "
            f"{given[place]} stands at {place}."
        )
    checked = np.array(given, np.int32, order="C")
    if graph.mask is not None:
        checked[~graph.mask] = -1
    return checked


def evidence_array(
    evidence: Mapping[Any, Any],
    graph: Topology,
    state_names: Sequence[Sequence[Hashable]] | None,
) -> NDArray[np.int64]:
    """Turn ``{node: label}`` into an array with −1 where nothing is observed.

    Names are used where the network has them, and else numbers or a grid's coordinates.
    """
    observed = np.full(graph.shape, -1)
    numbers = node_numbers(list(evidence), graph, "evidence")
    for number, (node, state) in zip(numbers, evidence.items(), strict=True):
        states = state_names[number] if state_names else None
        observed.flat[number] = _label_number(state, node, states)
    return observed


def node_numbers(nodes: Sequence[Any], graph: Topology, what: str) -> list[int]:
    """Give the places in a flattened labelling of nodes that ``what`` names."""
    numbers = {name: number for number, name in enumerate(graph.names or ())}
    for node in nodes if numbers else ():
        if node not in numbers:
            raise unknown_name("node", node, list(map(str, numbers))[:50])
    return [numbers[node] if numbers else _node_number(node, graph.shape, what) for node in nodes]


def _node_number(node: Any, shape: tuple[int, ...], what: str) -> int:
    try:
        place = node if isinstance(node, tuple) else np.unravel_index(node, shape)
        return int(np.ravel_multi_index(place, shape))
    except (TypeError, ValueError):
        raise InputError(
            f"The {what} names node {node!r}, which is not in a graph of shape {shape}."
        ) from None


def _label_number(state: Any, node: Any, states: Sequence[Hashable] | None) -> int:
    if states is not None:
        if state not in states:
            raise unknown_name(f"state of node {node!r}:", state, map(str, states))
        return states.index(state)
    if not isinstance(state, int | np.integer) or state < 0:
        raise InputError(f"The evidence for node {node!r} must be a label from 0, not {state!r}.")
    return int(state)
