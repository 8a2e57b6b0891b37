"""Maximum likelihood: move the weights until the model's features match the truth's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_count
from ..core.errors import UnsupportedNetworkError
from ..core.parallel import each
from ..core.progress import track
from ..inference.base import Engine
from ..inference.dispatch import as_engine, infer, infer_with_hints
from ..inference.result import Result
from ..network.network import MarkovNetwork
from .base import ConvexLearner
from .examples import Labelled
from .objective import LearningCurve, Objective
from .pseudo_likelihood import PseudoLikelihood
from .subnetworks import weight_slices
from .tree_inference import as_forest, might_be_forest

_SWEEPS = 10
_EXACT_NODES, _EXACT_ENTRIES = 100, 1e5
_CURVATURE_VALUES = 2**22
# For central differences of ``ln Z``, relative to the weight.
_STEP = 1e-4


@runtime_checkable
class MarkovChainEngine(Engine, Protocol):
    """An engine that runs a chain from ``init``, and shows each sweep to its ``callback``."""

    sweeps: int
    burn_in: int


@dataclass(kw_only=True)
class MaxLikelihood(ConvexLearner):
    """Maximum likelihood: the usual training of a conditional random field.

    It minimises ``½‖w‖² + C Σ_examples [E(truth) + ln Z]``, whose gradient is the truth's features
    less their mean under the model.

    Parameters
    ----------
    engine : str or Engine, optional
        The engine that gives the model's expected features. With ``ln Z`` (``"exact"``, ``"bp"``)
        the search is L-BFGS. A sampler's chains persist from one step to the next (persistent
        contrastive divergence), for 10 sweeps if it is given by name. By default it is exact on
        chains and trees, all at once, and on other tiny networks; and else ``"gibbs"``.
    max_iterations : int
        The most steps. With a sampler all are taken, and the last half is averaged.
    C, normalize, safeguard, max_nodes, seed
        As for `ConvexLearner`.

    References
    ----------
    .. [1] J. Lafferty, A. McCallum and F. Pereira, "Conditional random fields", ICML 2001.
    .. [2] L. Younes, "Estimation and annealing for Gibbsian fields", Annales de l'IHP B 24(2),
           1988.

    Examples
    --------
    Three in four of this chain's edges join equal labels, so the Potts weight is ``ln 3``:

    >>> import graphseg as gs
    >>> chain = gs.MarkovNetwork(gs.Grid(5), 2).add("potts", gs.EdgeTerm())
    >>> MaxLikelihood(C=1e4).fit([chain], [[0, 0, 0, 1, 1]]).round(2)
    array([1.1])
    """

    engine: str | Engine | None = None
    max_iterations: int = 80

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")
        if self.engine is not None:
            as_engine(self.engine)

    def batches(self, data: Sequence[Labelled]) -> Sequence[Labelled]:
        networks = [network for network, _ in data]
        if self.engine is None and might_be_forest(networks):
            return super().batches(data)
        return (
            super().batches(data)
            if isinstance(self._engine_for(networks), MarkovChainEngine)
            else data
        )

    def solve(self, objective: Objective) -> tuple[NDArray[np.float64], LearningCurve]:
        # Given the boundary, the other nodes do not depend on the unlabelled ones beyond it.
        examples = [
            replace(e, network=e.network.condition(np.where(e.boundary, e.labels, -1)))
            if objective.boundary_is_small and e.boundary.any()
            else e
            for e in objective.examples
        ]
        if self.engine is None and (forest := as_forest(examples)):
            return self._lbfgs(objective, np.zeros(len(objective.units)), forest.log_partition)
        start, _ = PseudoLikelihood().solve(objective)
        networks = [example.network for example in examples]
        engine = self._engine_for(networks)
        if isinstance(engine, MarkovChainEngine):
            rngs = np.random.default_rng(self.seed).spawn(len(networks))
            states = [example.labels for example in objective.examples]
            chains = [_Chain(engine, *own) for own in zip(networks, states, rngs, strict=True)]
            return self._stochastic_newton(
                objective, start, lambda w: np.sum(each(lambda c: c(w), chains), 0)
            )
        exact = _Marginals(engine, Counter(networks))
        if np.isnan(exact(objective.weights(start))[0]):
            return self._stochastic_newton(objective, start, lambda weights: exact(weights)[1])
        return self._lbfgs(objective, start, exact)

    def _lbfgs(
        self, objective: Objective, start: NDArray[np.float64], moments: Callable[[Any], Any]
    ) -> tuple[NDArray[np.float64], LearningCurve]:
        """Minimise, given a function of the weights that gives ``ln Z`` and the mean features."""
        truth = np.sum([example.features for example in objective.examples], axis=0)

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            log_partition, expected = moments(weights)
            return weights @ truth + log_partition, truth - expected

        return objective.lbfgs(loss, start, self.max_iterations)

    def _engine_for(self, networks: list[MarkovNetwork]) -> Engine:
        choice = self.engine
        if choice is None:
            exact = as_engine("exact", max_entries=_EXACT_ENTRIES)
            tiny = all(n.graph.n_nodes <= _EXACT_NODES and exact.supports(n) for n in set(networks))
            choice = exact if tiny else "gibbs"
        engine = as_engine(choice)
        for network in set(networks):
            _check_has_marginals(network, engine)
        if isinstance(engine, MarkovChainEngine) and isinstance(choice, str):
            return as_engine(engine, sweeps=_SWEEPS, burn_in=0)
        return engine

    def _stochastic_newton(
        self, objective: Objective, v: NDArray[np.float64], expected: Callable[[Any], Any]
    ) -> tuple[NDArray[np.float64], LearningCurve]:
        """Follow noisy gradients, scaled by the pseudo-likelihood's curvature."""
        truth = np.sum([example.features for example in objective.examples], axis=0)
        curvature = _local_curvature(objective, v)
        rate, last, path, gradients, mismatches = 0.25, np.zeros_like(v), [], [], []
        for _ in track(range(self.max_iterations), "Learning"):
            gradient = objective.ridge * v + objective.per_node(
                truth - expected(objective.weights(v))
            )
            step = _newton_step(objective, v, gradient, curvature)
            # Nodes move together, so the true curvature is higher: slow down on overshooting.
            rate = max(0.6 * rate, 0.01) if gradient @ last > 0 else min(1.2 * rate, 1)
            v, last = objective.clip(v + rate * step / max(1, np.abs(step).max())), step
            path.append(v)
            gradients.append(gradient)
            mismatches.append(np.sqrt(max(-gradient @ step, 0)))
        v, gradient = (np.mean(values[len(path) // 2 :], axis=0) for values in (path, gradients))
        left = -gradient @ _newton_step(objective, v, gradient, curvature)
        converged = left <= max(1e-4, len(v) / objective.n_nodes)
        return v, LearningCurve(np.array(mismatches), bool(converged), "feature mismatch")


def _check_has_marginals(network: MarkovNetwork, engine: Engine) -> None:
    """Refuse terms whose pairwise form keeps the least energy, but not the distribution."""
    if all(term.is_pairwise for term in network.terms.values()):
        return
    if not as_engine(engine, task="mar").supports(network.with_weights(1 + abs(network.weights))):
        raise UnsupportedNetworkError(
            f"A likelihood needs marginals, and engine {engine.name!r} cannot give those of this "
            "network. For a dense term use engine='meanfield'. For regions or label costs use "
            "MaxMargin or PseudoLikelihood."
        )


def _local_curvature(objective: Objective, v: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the Hessian of the pseudo-likelihood's objective, from an even sample of the nodes."""
    from scipy.special import softmax

    stride = 1 + objective.n_nodes * objective.n_labels * len(v) // _CURVATURE_VALUES
    rows, total, count = slice(None, None, stride), np.zeros((len(v), len(v))), 0
    for example in objective.examples:
        shares = softmax(-example.conditional_costs(objective.weights(v), rows), axis=1)
        slopes = np.zeros((len(v), *shares.shape))
        for values, index, _ in example.local_features:
            picked = np.broadcast_to(values[rows], (*shares.shape, index.shape[1]))
            places: Any = index.T, slice(None), np.arange(objective.n_labels)
            np.add.at(slopes, places, picked.T)
        slopes -= (slopes * shares).sum(axis=-1, keepdims=True)
        spread = (slopes * np.sqrt(shares)).reshape(len(v), -1) / objective.units[:, None]
        total, count = total + spread @ spread.T, count + len(shares)
    return total / count + np.diag(objective.ridge)


def _newton_step(
    objective: Objective,
    v: NDArray[np.float64],
    gradient: NDArray[np.float64],
    curvature: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Step in the weights that are not pressed against zero."""
    free = ~(objective.nonnegative & (v <= 0) & (gradient > 0))
    step = np.zeros_like(v)
    step[free] = -np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
    return step


@dataclass
class _Chain:
    """One network's Markov chain, which goes on under each new set of weights."""

    engine: MarkovChainEngine
    network: MarkovNetwork
    state: NDArray[np.int32]
    rng: np.random.Generator

    def __call__(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give the mean features of the next sweeps."""
        features = []

        def note(_: object, labels: NDArray[np.int32]) -> None:
            self.state = labels
            features.append(self.network.features(labels))

        seed = int(self.rng.integers(2**31))
        network = self.network.with_weights(weights)
        infer(network, self.engine, init=self.state, seed=seed, chains=1, callback=note)
        return np.mean(features[self.engine.burn_in :] or features, axis=0)


@dataclass
class _Marginals:
    """An engine that gives marginals, and the networks with how often each occurs."""

    engine: Engine
    networks: Counter[MarkovNetwork]

    def __call__(self, weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        """Give the summed ``ln Z`` without offsets (NaN if unknown), and the mean features."""
        log_partition, expected = 0.0, np.zeros_like(weights)
        for network, count in self.networks.items():
            weighted = network.with_weights(weights)
            result = infer_with_hints(weighted, self.engine, task="mar", edge_marginals=True)
            own = np.nan if result.log_partition is None else result.log_partition
            log_partition += count * (own + network.offset)
            expected += count * self._mean_features(weighted, result)
        return log_partition, expected

    def _mean_features(self, network: MarkovNetwork, result: Result) -> NDArray[np.float64]:
        nodes, pairs = marginals_of(network, result)
        means = np.empty(len(network.weights))
        factors = result.factor_marginals or {}
        for (name, term), own in zip(network.terms.items(), weight_slices(network), strict=True):
            if term.is_pairwise or name in factors:
                means[own] = term.expected_features(nodes, factors.get(name, pairs))
            else:
                means[own] = [self._mean_feature(network, i) for i in range(own.start, own.stop)]
        return means

    def _mean_feature(self, network: MarkovNetwork, index: int) -> float:
        """Give ``−∂ ln Z / ∂w`` for one weight, which needs no marginals of its factors."""
        step = np.zeros(len(network.weights))
        step[index] = _STEP * max(abs(network.weights[index]), 1)
        low = np.where(
            network.nonnegative, (network.weights - step).clip(0), network.weights - step
        )
        below, above = (
            infer(network.with_weights(weights), self.engine, task="pr").log_partition
            for weights in (low, low + 2 * step)
        )
        assert below is not None and above is not None
        return float((below - above) / (2 * step[index]))


def marginals_of(
    network: MarkovNetwork, result: Result
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give a result's ``(n_nodes, K)`` and ``(n_edges, K, K)`` marginals."""
    if result.marginals is None:
        raise UnsupportedNetworkError(
            f"A likelihood needs marginals, and engine {result.engine!r} gave none. Use "
            "'gibbs', 'bp' or 'exact'."
        )
    nodes, pairs = network.graph.pack(result.marginals), result.edge_marginals
    if pairs is None:  # As mean field has it, the ends of an edge are independent.
        first, second = nodes[network.graph.edges.T]
        pairs = first[:, :, None] * second[:, None, :]
    return nodes, pairs
