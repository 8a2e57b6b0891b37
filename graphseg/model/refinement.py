"""The one loop for potentials that follow the labels: infer, update, and repeat."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.progress import track
from ..inference.result import Result, Step
from ..network.network import MarkovNetwork
from .scene import Scene

# The labels have settled once a round changes no more than this share of them.
_SETTLED = 1e-3


class Refined(NamedTuple):
    """The last round's scene, network and result, and the trace of every round."""

    scene: Scene
    network: MarkovNetwork
    result: Result
    traces: tuple[tuple[Step, ...], ...]


def refine(
    scene: Scene, solve: Callable[[MarkovNetwork, NDArray[np.int32] | None], Result], rounds: int
) -> Refined:
    """Call ``solve(network, last_labels)`` until the labels settle, at most ``rounds`` times."""
    labels, traces = scene.start(), []
    for done in track(range(1, rounds + 1), "Refining"):
        network = scene.lean_network()
        result = solve(network, labels)
        traces.append(result.trace)
        if done == rounds or (done > 1 and _settled(labels, result.labels, scene.grid.n_nodes)):
            break
        labels = result.labels
        updated = scene.updated(labels)
        if updated is scene:
            break
        scene = updated
    return Refined(scene, network, result, tuple(traces))


def _settled(before: NDArray[np.int32] | None, after: NDArray[np.int32], n_nodes: int) -> bool:
    return bool(np.count_nonzero(before != after) <= _SETTLED * n_nodes)
