"""Minimum-error training (after Och 2003): adjust weights by the errors that inference makes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count, check_number
from ..core.progress import track
from ..network.network import MarkovNetwork
from .base import BaseLearner
from .batches import batched
from .examples import Example, Labelled
from .objective import LearningCurve
from .pseudo_likelihood import PseudoLikelihood, log_loss
from .subnetworks import weight_slices
from .validation import Trial, Validation

Weights = NDArray[np.float64]
Move = Callable[[Trial], Weights]

_NODE_FACTORS = (2, 1 / 2)
# Smoothing that has erased small regions may have to fall far before any of them return.
_EDGE_FACTORS = (2, 1 / 2, 1 / 8, 1 / 32)
# The common factor lies between 2⁻⁸ and 2³.
_STEPS_AN_OCTAVE, _STEPS = 8, range(-64, 25)
_CALIBRATION_NODES = 8000


@dataclass(kw_only=True)
class MinimumError(BaseLearner):
    """Minimum error rate training: rescale each term's weight to reduce the wrong labels.

    It minimises ``Σ_nodes [argmin_y E(y) ≠ truth]`` by coordinate search.

    It counts the wrong labels themselves, where `MaxMargin` bounds them, and it keeps a weight
    unless a change is significantly better. So it suits a few terms, with weights of about the
    right size, and very few examples. It changes no sign, and no weight that is 0. In an
    `EdgeFeatureTerm`, it raises the weights of a label that is predicted too rarely. Last, it
    calibrates the probabilities by scaling all weights together (temperature scaling), which
    changes no label. If a term has many weights that are all equal, as a new table has, the search
    starts from the weights of `PseudoLikelihood`.

    Parameters
    ----------
    balanced : bool
        Let every class count as much as any other, however few nodes it has.
    evidence : float
        A change is kept only if it lowers the error by this many standard errors.
    tolerance : float
        It must also remove this share of the errors.
    max_iterations : int
        The most times that each network is solved.
    max_nodes, seed
        As for `BaseLearner`.

    References
    ----------
    .. [1] F. J. Och, "Minimum error rate training in statistical machine translation", ACL 2003.

    Examples
    --------
    >>> import graphseg as gs
    >>> truth = np.indices((32, 32))[0] // 16
    >>> noisy = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.2)
    >>> net = gs.MarkovNetwork.from_arrays(1 - np.eye(2)[noisy], strength=0.2)
    >>> data, smoothness = MinimumError().fit([net], [truth])
    >>> bool(smoothness >= 2 * data)
    True
    """

    balanced: bool = False
    evidence: float = 2.0
    tolerance: float = 0.03
    max_iterations: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self.evidence, "evidence", 0)
        check_number(self.tolerance, "The tolerance", 0, 1)
        check_count(self.max_iterations, "max_iterations")

    def learn(self, data: Sequence[Labelled]) -> Weights:
        validation = Validation(batched(data), self.balanced, self.max_nodes, self.seed)
        moves = list(_moves(data[0].network))
        best = validation.trial(self._start(data))
        errors, tried = [best.errors.sum()], {best.weights.tobytes()}
        turn = failures = 0
        steps = iter(track(range(1, self.max_iterations), "Learning"))
        while failures < len(moves) and errors[-1] > 0:
            weights = moves[turn % len(moves)](best)
            if weights.tobytes() not in tried:
                if next(steps, None) is None:
                    break
                tried.add(weights.tobytes())
                trial = validation.trial(weights, best)
                best = trial if trial.beats(best, self.evidence, self.tolerance) else best
                errors.append(best.errors.sum())
            # A move that has paid is made again.
            failures, turn = (0, turn) if best.weights is weights else (failures + 1, turn + 1)
        converged = failures == len(moves) or bool(errors[-1] == 0)
        self.curve_ = LearningCurve(np.array(errors), converged, "error rate")
        return best.weights * (_calibration(validation.parts, best) if errors[-1] > 0 else 1)

    def _start(self, data: Sequence[Labelled]) -> Weights:
        network = data[0].network
        for name, weights in network.term_weights.items():
            if weights.size > 1 and not network.terms[name].nonnegative and not np.ptp(weights):
                return PseudoLikelihood(
                    balanced=self.balanced, max_nodes=self.max_nodes, seed=self.seed
                ).learn(data)
        return np.where(network.nonnegative, network.weights.clip(0), network.weights)


def _calibration(parts: Sequence[Labelled], best: Trial) -> float:
    """Find the common factor under which the true labels are likeliest, among those found."""
    samples = []
    for (network, labels), found in zip(parts, best.found, strict=True):
        truth = network.graph.pack(labels)
        known = np.flatnonzero(truth >= 0)
        rows = known[:: 1 + len(known) // _CALIBRATION_NODES]
        example = Example(network, found, np.zeros(found.shape, bool), len(known))
        costs, truth = example.conditional_costs(best.weights, rows), truth[rows]
        possible = costs[np.arange(len(rows)), truth] < np.inf
        samples.append((costs[possible], truth[possible]))
    costs, truth = map(np.concatenate, zip(*samples, strict=True))

    @cache
    def cross_entropy(step: int) -> float:
        return log_loss(2 ** (step / _STEPS_AN_OCTAVE) * costs, truth, np.ones(len(truth)))[0]

    # The cross_entropy is convex in the factor, so the first step from 1 that does not pay ends it.
    step, way = 0, 1 if cross_entropy(1) < cross_entropy(0) else -1
    while step + way in _STEPS and cross_entropy(step + way) < cross_entropy(step):
        step += way
    return 2 ** (step / _STEPS_AN_OCTAVE)


def _moves(network: MarkovNetwork) -> Iterator[Move]:
    """List the changes to try, those of the edges first."""
    terms = list(zip(network.terms.values(), weight_slices(network), strict=True))
    for term, own in sorted(terms, key=lambda pair: pair[0].is_unary):
        if term.n_weights:
            factors = _NODE_FACTORS if term.is_unary else _EDGE_FACTORS
            yield from (partial(_scaled, own, factor) for factor in factors)
            if term.nonnegative and term.label_weights is not None:
                yield partial(_favouring_rare_labels, own.start + term.label_weights)


def _scaled(own: Any, factor: Any, best: Trial) -> Weights:
    weights = best.weights.copy()
    weights[own] *= factor
    return weights


def _favouring_rare_labels(by_label: NDArray[np.intp], best: Trial) -> Weights:
    return _scaled(by_label, np.square(best.shortage).clip(1 / 2, 2)[:, None], best)
