"""Max-margin learning: the structured SVM, and the choice among its solvers.

`ConvexLearner.learn` in base.py prepares the examples, and oracles.py does loss-augmented
inference. The solvers are in cutting_planes.py, frank_wolfe.py and exact_qp.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_choice, check_count, check_number
from ..inference.base import Engine
from ..inference.dispatch import as_engine
from .base import ConvexLearner
from .batches import batched
from .cutting_planes import MAX_GROUPS, cutting_planes
from .examples import Labelled, class_weights
from .frank_wolfe import EngineBlocks, ForestBlocks, frank_wolfe
from .objective import LearningCurve, Objective
from .oracles import LossAugmentedOracle, MapOracle
from .pseudo_likelihood import PseudoLikelihood
from .subnetworks import interaction_weights, unary_part
from .tree_inference import as_forest, might_be_forest

# With no weights at all, the objective is 1.
_LOOSE = 0.3
# Given weights that sway a node's costs by more than this are no place to start from.
_SANE_START = 1000
# Frank-Wolfe is the faster solver from these numbers of networks, and of weights on trees or not.
_MANY_NETWORKS, _MANY_ON_TREES, _MANY_WEIGHTS = 16, 50, 1000
# More blocks take fewer passes of Frank-Wolfe, but each is a call to the engine.
_ENGINE_BLOCKS = 32


@dataclass(kw_only=True)
class MaxMargin(ConvexLearner):
    """Max-margin learning: give the true labelling a lower energy than any other, by a margin.

    This is the structured SVM with margin rescaling, or max-margin Markov network. With the Hamming
    loss ``Δ``, it minimises a bound on the number of nodes that inference gets wrong::

        ½‖w‖² + C Σ_examples max_y [Δ(truth, y) + E(truth) − E(y)]

    Parameters
    ----------
    method : {"auto", "cutting-planes", "frank-wolfe", "qp"}
        Cutting planes suit few weights or few networks, of any size. Block-coordinate Frank-Wolfe
        suits many weights and many small networks; ``"auto"`` takes it for 16 or more networks,
        from 50 weights on if they are chains or trees, and else from 1,000. ``"qp"`` solves one
        quadratic program that holds the LP relaxation of every network: for a few thousand nodes.
    engine : str or Engine, optional
        The engine for loss-augmented inference. By default it is a graph cut, expansion or TRW-S,
        as the terms allow. Frank-Wolfe uses Viterbi on chains and trees.
    balanced : bool
        Let every class count as much as any other, however few nodes it has. A node's share of
        both ``Δ`` and ``E`` is scaled, since a wider margin alone does not save a rare class.
    tolerance : float, optional
        Stop once the duality gap is this share of the objective: by default 0.001. After 50
        passes, Frank-Wolfe's default is 0.1, since its gap closes long after the labels settle.
    max_iterations : int
        The most times that each network is solved.
    C, normalize, safeguard, max_nodes, seed
        As for `ConvexLearner`.

    References
    ----------
    .. [1] B. Taskar, V. Chatalbashev and D. Koller, "Learning associative Markov networks",
           ICML 2004.
    .. [2] T. Joachims, T. Finley and C.-N. Yu, "Cutting-plane training of structural SVMs",
           Machine Learning 77(1), 2009.
    .. [3] S. Lacoste-Julien, M. Jaggi, M. Schmidt and P. Pletscher, "Block-coordinate Frank-Wolfe
           optimization for structural SVMs", ICML 2013.

    Examples
    --------
    >>> import graphseg as gs
    >>> truth = [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    >>> noisy = [0, 0, 1, 0, 0, 1, 1, 0, 1, 1]
    >>> net = gs.MarkovNetwork.from_arrays(1 - np.eye(2)[noisy], strength=0.1)
    >>> weights = MaxMargin(C=10).fit([net], [truth])
    >>> gs.infer(net.with_weights(weights), "graphcut").labels.tolist() == truth
    True
    """

    method: str = "auto"
    engine: str | Engine | None = None
    balanced: bool = False
    tolerance: float | None = None
    max_iterations: int = 150

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.method, "method", ("auto", "cutting-planes", "frank-wolfe", "qp"))
        if self.tolerance is not None:
            check_number(self.tolerance, "The tolerance", 0, 1)
        check_count(self.max_iterations, "max_iterations")
        if self.engine is not None:
            as_engine(self.engine)

    @property
    def hinge_is_loose(self) -> bool:
        # Where the terms cannot separate the labels, the hinge may be lowest with no weights.
        return self.curve_ is not None and bool(self.curve_.objective[-1] > _LOOSE)

    def learn(self, data: Sequence[Labelled]) -> NDArray[np.float64]:
        if self.method != "auto":
            return super().learn(data)
        chosen = replace(self, method=self._faster_method(data))
        weights, self.curve_ = chosen.learn(data), chosen.curve_
        return weights

    def _faster_method(self, data: Sequence[Labelled]) -> str:
        networks = [network for network, _ in data]
        if len(networks) < _MANY_NETWORKS:
            return "cutting-planes"
        on_trees = self.engine is None and might_be_forest(networks)
        many = _MANY_ON_TREES if on_trees else _MANY_WEIGHTS
        return "frank-wolfe" if len(networks[0].weights) >= many else "cutting-planes"

    def batches(self, data: Sequence[Labelled]) -> Sequence[Labelled]:
        if self.engine is not None:
            return data
        if self.method == "frank-wolfe":
            return batched(data, 1 if might_be_forest([n for n, _ in data]) else _ENGINE_BLOCKS)
        # Each group adds a plane at every step, and many weights need many planes.
        return batched(data, min(1 + len(data[0].network.weights) // 4, MAX_GROUPS))

    def solve(self, objective: Objective) -> tuple[NDArray[np.float64], LearningCurve]:
        truths = [example.truth for example in objective.examples]
        by_class = class_weights(truths, objective.n_labels, self.balanced)
        examples = [example.with_class_weights(by_class) for example in objective.examples]
        if self.method == "qp":
            from .exact_qp import solve_qp

            return solve_qp(objective, examples, by_class)
        oracles = [
            LossAugmentedOracle(e.network, e.labels, by_class, MapOracle(self.engine, self.seed))
            for e in examples
        ]
        if self.method == "frank-wolfe":
            forest = as_forest(examples) if self.engine is None else None
            n_weights = len(objective.units)
            blocks = ForestBlocks(forest, by_class, n_weights) if forest else EngineBlocks(oracles)
            return frank_wolfe(objective, blocks, self.tolerance, self.max_iterations, self.seed)
        tolerance = 1e-3 if self.tolerance is None else self.tolerance
        return cutting_planes(objective, oracles, _start(objective), tolerance, self.max_iterations)


def _start(objective: Objective) -> NDArray[np.float64]:
    """Start at the given weights; or, if none were, with an equal effect for every term."""
    network = objective.examples[0].network
    given = objective.clip(network.weights * objective.units)
    if (network.weights != 1).any() and np.abs(given).max() < _SANE_START:
        return given
    start = np.ones(len(given))
    if any(term.is_unary and term.n_weights > 1 for term in network.terms.values()):
        # Planes would need a step for each of these many weights, so logistic regression sets them.
        bare = [replace(e, network=unary_part(e.network)) for e in objective.examples]
        rough = PseudoLikelihood(max_iterations=60)
        start[~interaction_weights(network)], _ = rough.solve(Objective(bare, C=1, normalize=True))
    return start
