from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logsumexp

import graphseg as gs
from graphseg.core.parallel import limit_threads
from graphseg.learning import MaxLikelihood, MaxMargin, PseudoLikelihood
from graphseg.learning.examples import Example
from graphseg.learning.subnetworks import subnetwork

LEARNERS = [MaxMargin, PseudoLikelihood, MaxLikelihood]
RING = gs.Graph(6, [(0, 1), (1, 2), (3, 2), (3, 4), (4, 5), (5, 0), (1, 4)])


def mixed_network(rng, graph, n_labels, associative=True):
    """A network with every kind of term."""

    def on_edges(*tail):
        return tuple(rng.random((*shape, *tail)) for shape in graph.block_shapes)

    net = gs.MarkovNetwork(graph, n_labels, offset=3)
    net.add("costs", gs.NodeTerm(rng.normal(size=(*graph.shape, n_labels))))
    net.add("features", gs.NodeFeatureTerm(rng.normal(size=(*graph.shape, 2))))
    net.add("potts", gs.EdgeTerm(strength=on_edges()))
    net.add("rewards", gs.EdgeFeatureTerm(on_edges(1)))
    if not associative:
        net.add("table", gs.EdgeTerm(rng.normal(size=(n_labels, n_labels))))
        net.add("tables", gs.EdgeTerm(on_edges(n_labels, n_labels)))
    allowed = np.ones((*graph.shape, n_labels), bool)
    allowed.flat[1] = False
    return net.add("held", gs.Constraint(allowed))


def small_problem(rng, n_labels=2, associative=True):
    networks = [mixed_network(rng, g, n_labels, associative) for g in (gs.Grid((2, 3)), RING) * 2]
    return networks, [gs.infer(net, "icm").labels for net in networks]


def enumerate_states(net):
    states = np.array(list(product(range(net.n_labels), repeat=net.graph.n_nodes)))
    states = [y for y in states.reshape(-1, *net.graph.shape) if net.energy(y) < np.inf]
    return np.array(states), np.array([net.features(y) for y in states])


def brute_minimum(loss, networks):
    bounds = [(0 if mark else None, None) for mark in networks[0].nonnegative]
    start = np.ones(len(bounds))
    return minimize(lambda w: w @ w / 2 + loss(w), start, bounds=bounds, tol=1e-12).x


def noisy_discs(rng, size=32, scale=1.0):
    """Costs that are right for four nodes in five, beside costs that mean nothing."""
    labels = (np.hypot(*np.indices((size, size)) % 32 - 15.5) < 11).astype(int)
    evidence = labels - 0.5 + 0.6 * rng.normal(size=labels.shape)
    net = gs.MarkovNetwork(gs.Grid(labels.shape), 2)
    net.add("good", gs.NodeTerm(scale * np.stack([evidence, -evidence], axis=-1)))
    net.add("noise", gs.NodeTerm(5 * rng.normal(size=(size, size, 2))))
    return net.add("smooth", gs.EdgeTerm()), labels


def accuracy(weights, net, labels):
    return np.mean(gs.infer(net.with_weights(weights), "graphcut").labels == labels)


@given(st.integers(0, 10**6), st.sampled_from([gs.Grid((3, 4), 8), gs.Grid((2, 2, 3)), RING]))
def test_local_features_of_a_part_give_its_energy_differences(seed, graph):
    rng = np.random.default_rng(seed)
    whole = mixed_network(rng, graph, 3, associative=False)
    whole.weights = rng.random(len(whole.weights))
    keep = rng.random(graph.shape) < 0.7
    keep.flat[-1], keep.flat[0] = True, False
    net, nodes = subnetwork(whole, keep)
    labels = rng.integers(3, size=graph.shape)
    own = np.where(keep, labels, -1)[nodes].astype(np.int32)
    local = Example(net, own, own < 0, 0).local_features
    costs = sum(features.costs(net.weights) for features in local)
    packed, energies = net.graph.pack(own).copy(), []
    for packed[-1] in range(3):
        energies.append(net.energy(net.graph.unpack(packed)))
    np.testing.assert_allclose(np.diff(energies), np.diff(costs[-1]), atol=1e-9)

    tables = graph.pack_edges(whole.flatten().pairs.as_tables().tables)
    inside = keep.ravel()[graph.edges].all(axis=1)
    kept = net.graph.pack_edges(net.flatten().pairs.as_tables().tables)
    np.testing.assert_allclose(kept, tables[inside])


@pytest.mark.parametrize("seed", range(3))
def test_both_max_margin_solvers_reach_the_published_optimum(seed):
    import cvxpy as cp

    networks, labels = small_problem(np.random.default_rng(seed))
    w, hinges = cp.Variable(len(networks[0].weights)), []
    for net, truth in zip(networks, labels, strict=True):
        states, features = enumerate_states(net)
        loss = (states != truth).reshape(len(states), -1).sum(axis=1)
        hinges.append(cp.max(loss + (net.features(truth) - features) @ w))
    objective = cp.Minimize(cp.sum_squares(w) / 2 + 0.5 * sum(hinges))
    optimum = cp.Problem(objective, [w[networks[0].nonnegative] >= 0]).solve() / (0.5 * 24)

    options = {"C": 0.5, "normalize": False}
    exact, planes = MaxMargin(method="qp", **options), MaxMargin(tolerance=1e-6, **options)
    for learner in exact, planes:
        np.testing.assert_allclose(learner.fit(networks, labels), w.value, atol=3e-3)
        assert learner.curve_.objective[-1] == pytest.approx(optimum, rel=1e-4)
    assert planes.curve_.gap_is_proved and planes.curve_.gap < 1e-4
    assert (planes.curve_.lower_bound <= optimum + 1e-6).all()


def test_both_solvers_agree_on_a_balanced_loss(rng):
    networks, labels = small_problem(rng)
    exact = MaxMargin(method="qp", balanced=True).fit(networks, labels)
    np.testing.assert_allclose(MaxMargin(balanced=True).fit(networks, labels), exact, atol=0.05)


def test_the_qp_takes_any_terms_and_bounds_the_exact_objective(rng):
    networks, labels = small_problem(rng, n_labels=3, associative=False)
    relaxed, exact = MaxMargin(method="qp"), MaxMargin(engine="exact")
    relaxed.fit(networks, labels), exact.fit(networks, labels)
    assert 1 <= relaxed.curve_.objective[-1] / exact.curve_.lower_bound[-1] + 1e-6 < 1.2


def test_a_gap_from_an_inexact_engine_is_called_an_estimate(rng):
    learner = MaxMargin(engine="icm")
    learner.fit(*small_problem(rng))
    assert not learner.curve_.gap_is_proved
    assert "(estimate)" in str(learner.curve_)


def test_likelihoods_match_brute_force(rng):
    networks, labels = small_problem(rng, associative=False)
    cases = [
        (*enumerate_states(n), n.features(y), y) for n, y in zip(networks, labels, strict=True)
    ]

    def likelihood(w):
        return sum(w @ truth + logsumexp(-features @ w) for _, features, truth, _ in cases)

    def pseudo(w):
        total = 0
        for states, features, truth, y in cases:
            differs = (states != y).reshape(len(states), -1)
            for node in range(y.size):
                rivals = differs.sum(axis=1) == differs[:, node]
                total += w @ truth + logsumexp(-features[rivals] @ w)
        return total

    for learner, loss in (MaxLikelihood, likelihood), (PseudoLikelihood, pseudo):
        found = learner(normalize=False).fit(networks, labels)
        np.testing.assert_allclose(found, brute_minimum(loss, networks), atol=5e-3)
    sampled = MaxLikelihood(normalize=False, engine="gibbs").fit(networks, labels)
    np.testing.assert_allclose(sampled, brute_minimum(likelihood, networks), atol=0.12)


def ising_field(beta, rng, size=64):
    """Checkerboard Gibbs sampling, apart from graphseg's own."""
    spins, colour = rng.choice([-1, 1], (size, size)), np.indices((size, size)).sum(axis=0) % 2
    for sweep in range(600):
        p = np.pad(spins, 1)
        field = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]
        drawn = np.where(rng.random(spins.shape) * (1 + np.exp(-beta * field)) < 1, 1, -1)
        spins = np.where(colour == sweep % 2, drawn, spins)
    return (spins + 1) // 2


@pytest.mark.parametrize(("beta", "hidden"), [(0.3, 0), (0.85, 0), (0.6, 0.15)])
@pytest.mark.parametrize("learner", [PseudoLikelihood, MaxLikelihood])
def test_beta_is_recovered_from_ising_fields(rng, learner, beta, hidden):
    net = gs.MarkovNetwork(gs.Grid((64, 64)), 2).add("ising", gs.EdgeTerm())
    fields = [np.where(rng.random((64, 64)) < hidden, -1, ising_field(beta, rng)) for _ in range(2)]
    fitted = learner()
    assert fitted.fit([net, net], fields)[0] == pytest.approx(beta, abs=0.045)
    assert fitted.curve_.converged


@pytest.mark.parametrize("learner", LEARNERS)
def test_defaults_ignore_noise_whatever_the_scale(learner):
    (net, labels), (huge, _) = (noisy_discs(np.random.default_rng(0), scale=s) for s in (1, 2**20))
    weights = learner().fit([net], [labels])
    assert accuracy(weights, *noisy_discs(np.random.default_rng(1))) > 0.96
    assert net.weights.tolist() == [1, 1, 1]
    np.testing.assert_allclose(learner().fit([huge], [labels]) * [2**20, 1, 1], weights, rtol=1e-3)


@pytest.mark.parametrize("learner", LEARNERS)
def test_signs_are_kept(rng, learner):
    stripes = np.indices((8, 8)).sum(axis=0) % 2
    net = gs.MarkovNetwork.from_arrays(np.eye(2)[stripes] + rng.normal(size=(8, 8, 2)))
    nodes, edges = learner().fit([net], [stripes])
    assert nodes < 0 and 0 <= edges < 1e-4


@pytest.mark.parametrize("learner", [MaxMargin, PseudoLikelihood])
def test_a_balanced_loss_finds_a_rare_class(rng, learner):
    labels = (rng.random(2000) < 0.05).astype(int)
    features = np.column_stack([np.ones(2000), labels + rng.normal(size=2000)])
    net = gs.MarkovNetwork(gs.Graph(2000), 2).add("x", gs.NodeFeatureTerm(features))
    recalls = [
        net.with_weights(learner(balanced=b).fit([net], [labels])).flatten().costs.argmin(1)
        for b in (False, True)
    ]
    assert recalls[0][labels == 1].mean() < 0.1 and recalls[1][labels == 1].mean() > 0.55


@pytest.mark.parametrize("learner", LEARNERS)
def test_large_grids_are_sampled_alike_on_any_threads(rng, learner):
    net, labels = noisy_discs(rng, 96)
    found = []
    for threads in 1, 3:
        with limit_threads(threads):
            found.append(learner(max_nodes=2000, max_iterations=20).fit([net], [labels]))
    np.testing.assert_array_equal(*found)
    assert accuracy(found[0], net, labels) > 0.95


def test_forbidden_truths_are_left_out_and_idle_weights_stay(rng):
    net, labels = noisy_discs(rng)
    net.add("flat", gs.NodeTerm(np.ones((32, 32, 2))), weight=7)
    evidence = np.full((32, 32), -1)
    evidence[3, 3] = 1 - labels[3, 3]
    weights = PseudoLikelihood().fit([net.condition(evidence)], [labels])
    expected = PseudoLikelihood().fit([net], [np.where(evidence < 0, labels, -1)])
    np.testing.assert_allclose(weights, expected)
    assert weights[-1] == 7


def test_misuse_is_explained(rng):
    net, labels = noisy_discs(rng)
    for networks, truths, message in [
        ([net], [], "1 networks and 0"),
        ([labels], [labels], "gs.Model"),
        ([net], [labels + 1], "from 0 to 1"),
        ([net], [labels * 0 - 1], "Label at least one"),
        ([net, net.with_term("more", gs.EdgeTerm())], [labels] * 2, "same labels and weights"),
        ([net.condition(1 - labels)], [labels], "forbid every one"),
    ]:
        with pytest.raises(gs.InputError, match=message):
            MaxMargin().fit(networks, truths)
    big, truth = noisy_discs(rng, 160)
    with pytest.raises(gs.TooLargeError, match="cutting-planes"):
        MaxMargin(method="qp").fit([big], [truth])
    with pytest.raises(gs.InputError, match="marginals"):
        MaxLikelihood(engine="graphcut").fit([net], [labels])


class TwoTables(gs.Term):
    """A user's term that writes no more than it must."""

    n_weights = 2
    tables = np.array([[[0.0, 1], [1, 0]], [[0, 1], [0, 0]]])

    def check(self, n_labels):
        assert n_labels == 2

    def weighted(self, weights):
        table = np.tensordot(weights, self.tables, 1)
        return gs.EdgeTerm(table).bind(self.graph, 2).weighted(np.ones(1))

    def evaluate(self, labels):
        first, second = self.graph.pack(labels)[self.graph.edges.T]
        return self.tables[:, first, second].sum(axis=1), True


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_term_needs_only_to_be_linear_in_its_weights(rng, learner):
    networks, labels = small_problem(rng)
    own = [net.with_term("own", TwoTables()) for net in networks]
    for net, table in product(networks, TwoTables.tables):
        term = gs.EdgeTerm(table)
        term.nonnegative = False
        net.add(str(table), term)
    options = {"engine": "exact", "tolerance": 1e-6} if learner is MaxMargin else {}
    found, expected = (learner(**options).fit(each, labels) for each in (own, networks))
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("learner", [MaxMargin(balanced=True), PseudoLikelihood()], ids=repr)
def test_such_a_term_learns_from_partial_labels(rng, learner):
    def with_own_edges(net, labels):
        own = gs.MarkovNetwork(net.graph, 2).add("good", net.terms["good"])
        return own.add("own", TwoTables(), weight=[1, 0]), labels

    net, labels = with_own_edges(*noisy_discs(rng))
    labels[20:] = -1
    assert accuracy(learner.fit([net], [labels]), *with_own_edges(*noisy_discs(rng))) > 0.95


@pytest.mark.parametrize("learner", [*LEARNERS, gs.MinimumError])
def test_parameters_follow_scikit_learn(learner):
    from sklearn.base import clone

    made = learner(seed=3)
    assert clone(made) == made and "curve_" not in made.get_params()
    assert made.set_params(max_iterations=7).get_params()["max_iterations"] == 7
    for wrong in {"seed": 4, "max_iterations": 0}, {"max_iteration": 1}:
        with pytest.raises(gs.InputError, match="max_iterations"):
            made.set_params(**wrong)
    assert made.seed == 3


def with_factors(rng):
    """Networks with a table over three nodes, and with a table for each of some ragged pairs."""
    shared, networks = rng.normal(size=(3, 3, 3)), []
    for graph in (gs.Grid((1, 5)), gs.Graph(5, [(0, 4)])) * 3:
        net = gs.MarkovNetwork(graph, 3).add(
            "nodes", gs.NodeTerm(rng.normal(size=(*graph.shape, 3)))
        )
        net.add("triples", gs.FactorTerm([(0, 1, 2), (3, 2, 1), (4, 0, 3)], shared))
        net.add("pairs", gs.FactorTerm([(1, 4), (2, 4)], rng.normal(size=(2, 3, 2))))
        networks.append(net.add("potts", gs.EdgeTerm()))
    cases = [enumerate_states(net) for net in networks]
    noisy = (np.argmin(f.sum(axis=1) - rng.gumbel(size=len(f))) for _, f in cases)
    return networks, [states[at] for (states, _), at in zip(cases, noisy, strict=True)], cases


@pytest.mark.parametrize(
    ("learner", "loss", "atol"),
    [
        (MaxMargin(tolerance=1e-6), "hinge", 5e-3),
        (MaxMargin(method="frank-wolfe", engine="exact", max_iterations=60), "hinge", 0.1),
        (MaxLikelihood(), "likelihood", 5e-3),
        (MaxLikelihood(engine="gibbs", max_iterations=40), "likelihood", 0.15),
        (PseudoLikelihood(), "pseudo", 5e-3),
    ],
    ids=["planes", "frank-wolfe", "exact", "gibbs", "pseudo"],
)
def test_the_weights_of_factors_match_brute_force(rng, learner, loss, atol):
    import cvxpy as cp

    networks, labels, cases = with_factors(rng)
    w, losses = cp.Variable(4), []
    for net, truth, (states, features) in zip(networks, labels, cases, strict=True):
        margins, differs = (net.features(truth) - features) @ w, (states != truth).reshape(-1, 5)
        wrong = differs.sum(axis=1)
        if loss == "pseudo":
            losses += [cp.log_sum_exp(margins[wrong == one]) for one in differs.T]
        else:
            losses.append(cp.max(margins + wrong) if loss == "hinge" else cp.log_sum_exp(margins))
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + sum(losses)), [w[3] >= 0]).solve()
    found = learner.set_params(normalize=False).fit(networks, labels)
    np.testing.assert_allclose(found, w.value, atol=atol)


@pytest.mark.parametrize("term", [gs.RegionTerm(np.arange(200) // 5), gs.LabelCostTerm(1)])
def test_a_likelihood_is_not_sampled_from_a_form_that_keeps_only_the_minimum(rng, term):
    network = gs.MarkovNetwork.from_arrays(rng.random((200, 2))).add("term", term, weight=0)
    with pytest.raises(gs.UnsupportedNetworkError, match="PseudoLikelihood"):
        MaxLikelihood().fit([network], [np.arange(200) // 100])


@pytest.mark.parametrize("kind", ["regions", "label costs", "dense"])
@pytest.mark.parametrize(
    "learner",
    [MaxMargin(max_iterations=15), PseudoLikelihood(), gs.MinimumError()],
    ids=lambda learner: type(learner).__name__,
)
def test_terms_over_many_nodes_are_learned_from_partial_labels(rng, kind, learner):
    places = np.indices((12, 12))
    truth = places[1] // 6

    def network():
        costs = 1 - np.eye(3)[truth] + rng.normal(0, 0.6, (12, 12, 3))
        net = gs.MarkovNetwork(gs.Grid(truth.shape), 3).add("nodes", gs.NodeTerm(costs))
        if kind == "regions":
            return net.add(kind, gs.RegionTerm(places[0] // 3 * 4 + places[1] // 3, 3.0))
        if kind == "dense":
            return net.add(kind, gs.DenseTerm(np.moveaxis(places, 0, -1) / 1.5))
        return net.add(kind, gs.LabelCostTerm([0, 0, 30]))

    marks = np.where(places[0] < 11, truth, -1)
    weights, new = learner.fit([network(), network()], [truth, marks]), network()
    alone = np.mean(new.terms["nodes"].costs.argmin(axis=-1) == truth)
    assert weights[0] > 0 and weights[1] >= 0
    assert np.mean(gs.infer(new.with_weights(weights)).labels == truth) >= alone
