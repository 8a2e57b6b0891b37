"""Max-margin learning (Taskar, Chatalbashev and Koller 2004)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_choice, check_count, check_number
from ..core.parallel import each
from ..core.progress import track
from ..inference.base import Engine
from ..inference.dispatch import as_engine
from ..network.feature_terms import NodeFeatureTerm
from ..network.terms import NodeTerm
from .batches import batched
from .curve import LearningCurve
from .examples import Example
from .labelled import Labelled, class_weights
from .learner import BaseLearner
from .oracle import Oracle
from .parts import edge_weights, without_edges
from .planes import Planes
from .problem import Problem
from .pseudo_likelihood import PseudoLikelihood

# Examples share planes beyond this many, which keeps the QP small.
_MAX_GROUPS = 8
# With no weights at all, the objective is 1.
_LOOSE = 0.3
# Given weights that sway a node's costs by more than this are no place to start from.
_SANE_START = 1000
_SLACKEN, _TIGHTEN = 0.3, 1.5


@dataclass(kw_only=True)
class MaxMargin(BaseLearner):
    """Make the true labelling beat every other, by as much as the other has wrong nodes.

    It minimises ``½‖w‖² + C Σ max_y [Δ(truth, y) + E(truth) − E(y)]``, a structured SVM, which
    bounds the number of nodes that inference gets wrong.

    Parameters
    ----------
    method : {"cutting-planes", "qp"}
        Cutting planes call a MAP engine, and suit any size. ``"qp"`` solves one quadratic program
        that holds the LP relaxation of every network: for a few thousand nodes.
    engine : str or Engine, optional
        What finds the worst labellings: by default a cut or expansion, or else ``"auto"``.
    balanced : bool
        Let every class count as much as any other, however few nodes it has. A node's share of
        both ``Δ`` and ``E`` is scaled, since a wider margin alone does not save a rare class.
    tolerance : float
        Stop once the duality gap is this share of the objective.
    max_iterations : int
        The most times that each network is solved.
    safeguard : bool
        Where the terms cannot separate the labels, the bound is loose, and may be lowest with no
        weights at all. If it stays high, try the given weights and a logistic regression too, and
        take one that makes clearly fewer errors. ``curve_.replaced_by`` then names it.
    C, normalize, max_nodes, seed
        As for `BaseLearner`.
    """

    method: str = "cutting-planes"
    engine: str | Engine | None = None
    balanced: bool = False
    tolerance: float = 1e-3
    max_iterations: int = 150
    safeguard: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.method, "method", ("cutting-planes", "qp"))
        check_number(self.tolerance, "The tolerance", 0, 1)
        check_count(self.max_iterations, "max_iterations")
        if self.engine is not None:
            as_engine(self.engine)

    def _batched(self, data: Sequence[Labelled]) -> Sequence[Labelled]:
        # Each group adds a plane at every step, and many weights need many planes.
        groups = min(1 + len(data[0].network.weights) // 4, _MAX_GROUPS)
        return batched(data, groups) if self.engine is None else data

    def _weights_for(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        weights = super()._weights_for(data)
        if not (self.safeguard and self.curve_ and self.curve_.objective[-1] > _LOOSE):
            return weights
        judge, first = self._judge(data), data[0].network
        given = np.where(first.nonnegative, first.weights.clip(0), first.weights)
        shared = {name: getattr(self, name) for name in ("C", "balanced", "max_nodes", "seed")}
        others = {
            "the given weights": judge.trial(given),
            "logistic regression": PseudoLikelihood(**shared)._in_two_steps(data),
        }
        source = min(others, key=lambda name: others[name].errors.sum())
        if not others[source].beats(judge.trial(weights), evidence=2):
            return weights
        self.curve_ = replace(self.curve_, replaced_by=source)
        return others[source].weights

    def solve(self, problem: Problem) -> tuple[NDArray[np.float64], LearningCurve]:
        truths = [example.truth for example in problem.examples]
        penalties = class_weights(truths, problem.n_labels, self.balanced)
        examples = [example.emphasised(penalties) for example in problem.examples]
        if self.method == "qp":
            from .exact_qp import solve_qp

            return solve_qp(problem, examples, penalties)
        rivals = [_Rival(e, penalties, Oracle(self.engine, self.seed)) for e in examples]
        return self._cut_planes(problem, rivals)

    def _cut_planes(
        self, problem: Problem, rivals: list["_Rival"]
    ) -> tuple[NDArray[np.float64], LearningCurve]:
        """Run a proximal bundle method: each step stays near the best point so far."""
        planes = Planes(problem, min(len(rivals), _MAX_GROUPS))
        best = trial = _start(problem)
        pull, promised, bound, ceiling = 0.1, 0.0, 0.0, np.inf
        objectives: list[float] = []
        bounds: list[float] = []
        # With many weights the bound's own QP costs more than inference does.
        bound_every, converged = min(1 + len(best) // 16, 10), False
        for _ in track(range(self.max_iterations), "Learning"):
            offsets, slopes, proved = _find_planes(problem, rivals, trial)
            planes.add(offsets, slopes)
            # Later planes may show that an inexact engine flattered the best point.
            gained = planes.objective(best) - planes.objective(trial)
            if gained >= 0:
                best, ceiling = trial, problem.penalty(trial) + proved
            # The pull back to the best point slackens while the planes keep their promises.
            if promised > 0 and gained > promised / 2:
                pull *= _SLACKEN
            elif promised > 0 and gained < -promised:
                pull *= _TIGHTEN
            objective = planes.objective(best)
            if len(bounds) % bound_every == 0 or len(bounds) == self.max_iterations - 1:
                bound = max(bound, planes.minimise(best, 0.0)[1])
            bound = min(bound, objective)
            objectives.append(objective)
            bounds.append(bound)
            if converged := objective - bound <= self.tolerance * objective + 1e-9:
                break
            trial, _ = planes.minimise(best, pull)
            promised = objective - planes.objective(trial)
            if promised < self.tolerance * objective / 4:
                pull *= _SLACKEN
        is_proved = bool(ceiling < np.inf)
        gap = max(ceiling if is_proved else 0, objective) - bound
        curve = np.array(objectives), bool(converged), "objective", np.array(bounds)
        return best, LearningCurve(*curve, gap=float(gap), gap_is_proved=is_proved)


def _start(problem: Problem) -> NDArray[np.float64]:
    """Start at the given weights; or, if none were, with an equal say for every term."""
    network = problem.examples[0].network
    given = problem.clip(network.weights * problem.units)
    if (network.weights != 1).any() and np.abs(given).max() < _SANE_START:
        return given
    start = np.ones(len(given))
    if any(isinstance(term, NodeFeatureTerm) for term in network.terms.values()):
        # Planes would need a step for each of these many weights, so logistic regression sets them.
        bare = [replace(e, network=without_edges(e.network)) for e in problem.examples]
        rough = PseudoLikelihood(max_iterations=60)
        start[~edge_weights(network)], _ = rough.solve(Problem(bare, C=1, normalize=True))
    return start


class _Rival:
    """The labelling that most threatens an example's truth: low in energy, and largely wrong."""

    def __init__(self, example: Example, penalties: NDArray[np.float64], oracle: Oracle) -> None:
        self._example, self._oracle = example, oracle
        labels = example.labels
        self._stakes = np.where(labels >= 0, penalties[labels], 0)
        wrong = labels[..., None] != np.arange(len(penalties))
        self._network = example.network.with_term(
            "loss", NodeTerm(-self._stakes[..., None] * wrong)
        )
        self._last: NDArray[np.int32] | None = None

    def find(self, weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64], float]:
        """Give its loss, the truth's features less its own, and a ceiling on the hinge loss."""
        example = self._example
        result = self._oracle(self._network.with_weights(np.append(weights, 1)), self._last)
        self._last = result.labels
        lowest = -np.inf if result.lower_bound is None else result.lower_bound
        ceiling = example.network.offset + float(weights @ example.features) - lowest
        if result.energy == np.inf:  # An engine that found no allowed labelling has shown nothing.
            return 0.0, np.zeros_like(weights), ceiling
        loss = self._stakes[result.labels != example.labels].sum()
        return loss, example.features - example.network.features(result.labels), ceiling


def _find_planes(
    problem: Problem, rivals: list[_Rival], v: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """Give each group's plane at a point, and a ceiling on the whole loss there."""
    weights = problem.weights(v)
    found = each(lambda rival: rival.find(weights), rivals)
    losses, differences, ceilings = map(np.array, zip(*found, strict=True))
    members = (
        np.arange(len(rivals)) % _MAX_GROUPS == np.arange(min(len(rivals), _MAX_GROUPS))[:, None]
    )
    offsets, slopes = members @ losses / problem.n_nodes, problem.per_node(members @ differences)
    return offsets, slopes, ceilings.sum() / problem.n_nodes
