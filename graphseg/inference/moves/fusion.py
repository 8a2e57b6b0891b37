"""Moves by PyMaxflow: each is built as a whole network with two labels, and cut."""

import math

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_memory
from ...network.costs import finite_part
from ...network.edge_costs import EdgeTables
from ...network.flat import FlatNetwork
from ...network.tally import tally_nodes
from ..maxflow.graphcut import minimum_cut
from ..monitor import Monitor
from .dynamic_maxflow import ANY


class RebuiltMoves:
    """A labelling that takes each move that lowers its energy."""

    def __init__(self, flat: FlatNetwork, labels: NDArray[np.int32], monitor: Monitor) -> None:
        n_edges = sum(map(math.prod, flat.graph.block_shapes))
        check_memory(80 * labels.size + 150 * n_edges, f"An exact move over {n_edges:,} edges")
        self._flat, self._monitor = flat, monitor
        self.labels = labels
        self._score = self._score_of(labels)

    def make(self, moves: NDArray[np.int32]) -> bool:
        """Do as `DynamicMoves.make`."""
        helped = False
        for old, new in moves:
            if self._monitor.interruption:
                break
            offered = np.where((self.labels == old) | (old == ANY), new, self.labels)
            helped |= self._fuse(self.labels, offered)
        return helped

    def _fuse(self, first: NDArray[np.int32], second: NDArray[np.int32]) -> bool:
        options = np.stack([first, second], axis=-1)
        allowed = np.take_along_axis(self._flat.costs, options, axis=-1) < np.inf
        options = np.where(allowed & (self.labels >= 0)[..., None], options, self.labels[..., None])
        if (options[..., 0] == options[..., 1]).all():
            return False
        cut = minimum_cut(self._choice_between(options), "pymaxflow", self._monitor)
        if cut is None:
            return False
        labels = np.where(cut.labels == 1, options[..., 1], options[..., 0])
        score = self._score_of(labels)
        if score >= self._score:
            return False
        self.labels, self._score = labels, score
        return True

    def _choice_between(self, options: NDArray[np.int32]) -> FlatNetwork:
        graph = self._flat.graph
        costs = np.take_along_axis(self._flat.costs, options, axis=-1)
        blocks = [
            self._flat.pairs.costs_at(block, first[..., :, None], second[..., None, :])
            for block, (first, second) in enumerate(graph.pairs(options))
        ]
        if self._score[0]:
            # One move may not reach an allowed labelling, so forbidden pairs only cost much.
            parts = graph.pack(costs), graph.pack_edges(blocks)
            big_m = 1 + 2 * sum(np.abs(finite_part(part), dtype=np.float64).sum() for part in parts)
            blocks = [np.minimum(tables, big_m) for tables in blocks]
        return FlatNetwork(graph, costs, EdgeTables(graph, tuple(blocks)))

    def _score_of(self, labels: NDArray[np.int32]) -> tuple[int, float]:
        nodes, edges = tally_nodes(self._flat.costs, labels), self._flat.pairs.tally(labels)
        return nodes.forbidden + edges.forbidden, nodes.finite + edges.finite
