"""Minimum-error training (after Och 2003): adjust weights by the errors that inference makes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.checks import check_count, check_number
from ..core.progress import track
from ..network.feature_terms import EdgeFeatureTerm
from ..network.network import MarkovNetwork
from .batches import batched
from .curve import LearningCurve
from .examples import Example
from .judge import Judge, Trial
from .labelled import Labelled, checked_data
from .parts import edge_weights
from .pseudo_likelihood import log_loss

Weights = NDArray[np.float64]
Move = Callable[[Trial], Weights]

_NODE_FACTORS = (2, 1 / 2)
# Smoothing that has erased small regions may have to fall far before any of them return.
_EDGE_FACTORS = (2, 1 / 2, 1 / 8, 1 / 32)
# The common factor lies between 2⁻⁸ and 2³.
_STEPS_AN_OCTAVE, _STEPS = 8, range(-64, 25)
_CALIBRATION_NODES = 8000


@dataclass(kw_only=True)
class MinimumError:
    """Start from the networks' weights, and scale each term while that clearly cuts the errors.

    It counts the wrong labels themselves, where `MaxMargin` bounds them, and it keeps a weight
    until the examples speak against it. So it suits a few terms, with weights of about the right
    size, and very few examples. It changes no sign, and no weight that is 0. Each label's share of
    an `EdgeFeatureTerm` rises if that label is found too seldom. Last, it scales all the weights
    together, which changes no label, so that the examples' probabilities are as sure as is right.

    Parameters
    ----------
    balanced : bool
        Let every class count as much as any other, however few nodes it has.
    evidence : float
        By how many standard errors a change must cut the errors.
    tolerance : float
        By what share it must cut them, too.
    max_iterations : int
        The most times that each network is solved.
    max_nodes, seed
        As for `MaxMargin`.

    Attributes
    ----------
    curve_ : LearningCurve or None
        The record of the last `fit`.
    """

    balanced: bool = False
    evidence: float = 2.0
    tolerance: float = 0.03
    max_iterations: int = 30
    max_nodes: int = 2**18
    seed: int = 0
    curve_: LearningCurve | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_number(self.evidence, "evidence", 0)
        check_number(self.tolerance, "The tolerance", 0, 1)
        check_count(self.max_iterations, "max_iterations")
        check_count(self.max_nodes, "max_nodes")
        check_count(self.seed, "The seed", least=0)

    def fit(self, networks: Sequence[MarkovNetwork], labels: Sequence[ArrayLike]) -> Weights:
        """Give weights for networks with the same terms, from labels with −1 where unknown."""
        data = batched(checked_data(networks, labels))
        judge = Judge(data, self.balanced, self.max_nodes, self.seed)
        first = judge.parts[0].network
        moves = list(_moves(first))
        best = judge.trial(np.where(first.nonnegative, first.weights.clip(0), first.weights))
        errors, tried = [best.errors.sum()], {best.weights.tobytes()}
        turn = failures = 0
        steps = iter(track(range(1, self.max_iterations), "Learning"))
        while failures < len(moves) and errors[-1] > 0:
            weights = moves[turn % len(moves)](best)
            if weights.tobytes() not in tried:
                if next(steps, None) is None:
                    break
                tried.add(weights.tobytes())
                trial = judge.trial(weights, best)
                best = trial if trial.beats(best, self.evidence, self.tolerance) else best
                errors.append(best.errors.sum())
            # A move that has paid is made again.
            failures, turn = (0, turn) if best.weights is weights else (failures + 1, turn + 1)
        converged = failures == len(moves) or bool(errors[-1] == 0)
        self.curve_ = LearningCurve(np.array(errors), converged, "error rate")
        return best.weights * (_calibration(judge.parts, best) if errors[-1] > 0 else 1)


def _calibration(parts: Sequence[Labelled], best: Trial) -> float:
    """Find the common factor under which the true labels are likeliest, among those found."""
    samples = []
    for (network, labels), found in zip(parts, best.found, strict=True):
        truth = network.graph.pack(labels)
        known = np.flatnonzero(truth >= 0)
        rows = known[:: 1 + len(known) // _CALIBRATION_NODES]
        example = Example(network, found, rim=np.zeros(found.shape, bool))
        costs, truth = example.conditional_costs(best.weights, rows), truth[rows]
        possible = costs[np.arange(len(rows)), truth] < np.inf
        samples.append((costs[possible], truth[possible]))
    costs, truth = map(np.concatenate, zip(*samples, strict=True))

    @cache
    def surprise(step: int) -> float:
        return log_loss(2 ** (step / _STEPS_AN_OCTAVE) * costs, truth, np.ones(len(truth)))[0]

    # The surprise is convex in the factor, so the first step from 1 that does not pay ends it.
    step, way = 0, 1 if surprise(1) < surprise(0) else -1
    while step + way in _STEPS and surprise(step + way) < surprise(step):
        step += way
    return 2 ** (step / _STEPS_AN_OCTAVE)


def _moves(network: MarkovNetwork) -> Iterator[Move]:
    """List the changes to try, those of the edges first."""
    sizes = [term.n_weights for term in network.terms.values()]
    owners, on_edges = np.repeat(np.arange(len(sizes)), sizes), edge_weights(network)
    for edges, factors in (True, _EDGE_FACTORS), (False, _NODE_FACTORS):
        for index, term in enumerate(network.terms.values()):
            own = (owners == index) & (on_edges == edges)
            if own.any():
                yield from (_scaling(own, factor) for factor in factors)
                if isinstance(term, EdgeFeatureTerm):
                    yield _favouring(own)


def _scaling(own: NDArray[np.bool_], factor: float) -> Move:
    return lambda best: best.weights * np.where(own, factor, 1)


def _favouring(own: NDArray[np.bool_]) -> Move:
    def move(best: Trial) -> Weights:
        weights, factors = best.weights.copy(), np.square(best.shortage).clip(1 / 2, 2)
        weights[own] *= np.repeat(factors, own.sum() // len(factors))
        return weights

    return move
