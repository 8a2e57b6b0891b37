from itertools import product

import numpy as np
import pytest

import graphseg as gs

MASK = np.array([[1, 1, 1], [0, 1, 1]], bool)
TERMS = {
    "regions": gs.RegionTerm([[7, 7, 7], [2, 7, -1]], np.arange(8) / 2, truncate=0.5),
    "two regions": gs.RegionTerm([[0, 0, 0], [0, 1, 1]], 2, truncate=0),
    "label costs": gs.LabelCostTerm(1.5),
    "star": gs.StarTerm([[-1, 0, 1], [0, 3, 4]]),
}


def alone(term, n_labels, shape=(2, 3), mask=MASK):
    return gs.MarkovNetwork(gs.Grid(shape, mask=mask), n_labels).add("term", term)


def test_a_region_pays_for_each_dissenter_up_to_its_strength():
    network = alone(gs.RegionTerm(np.zeros(10, int), 6, truncate=0.3), 3, 10, None)
    energies = [
        network.energy(np.r_[[1, 2, 1, 1, 0][:n], [0] * (10 - n)].astype(int)) for n in range(5)
    ]
    assert energies == pytest.approx([0, 2, 4, 6, 6])


def test_a_label_is_paid_once_and_not_outside_the_mask():
    assert alone(gs.LabelCostTerm([1, 10, 100]), 3).energy([[0, 0, 2], [1, 2, 2]]) == 101


def test_a_star_forbids_a_gap_on_the_way_to_its_centre():
    network = alone(TERMS["star"], 2)
    assert network.energy([[1, 1, 0], [0, 1, 0]]) == 0
    assert network.energy([[1, 0, 1], [0, 0, 0]]) == np.inf


@pytest.mark.parametrize("name", TERMS)
def test_conditional_costs_are_the_energys_differences(rng, name):
    flat = alone(TERMS[name], 3).flatten()
    for labels in rng.integers(3, size=(30, 5), dtype=np.int32):
        if flat.energy(flat.graph.unpack(labels)) == np.inf:
            continue
        costs = flat.conditional_costs(flat.graph.unpack(labels))
        for node, label in product(range(5), range(3)):
            other = np.where(np.arange(5) == node, np.int32(label), labels)
            now, then = (flat.energy(flat.graph.unpack(x)) for x in (labels, other))
            assert costs[node, label] - costs[node, labels[node]] == pytest.approx(then - now)


@pytest.mark.parametrize("name", TERMS)
@pytest.mark.parametrize("n_labels", [2, 3])
def test_the_pairwise_form_has_the_same_energy(rng, name, n_labels):
    flat = alone(TERMS[name], n_labels).flatten()
    reduced = flat.reduced(sums=False)
    states = list(product(range(reduced.n_labels), repeat=reduced.graph.n_nodes - 5))
    for labels in rng.integers(n_labels, size=(12, 5), dtype=np.int32):
        least = min(reduced.energy(np.r_[labels, more].astype(np.int32)) for more in states)
        assert least == pytest.approx(flat.energy(flat.graph.unpack(labels)))


def beside_a_factor(rng, term, n_labels):
    network = alone(term, n_labels).add("nodes", gs.NodeTerm(rng.random((2, 3, n_labels))))
    network.add("triple", gs.FactorTerm([(0, 2, 5)], rng.normal(size=(n_labels,) * 3)))
    return network.condition({(0, 2): 0})


@pytest.mark.parametrize("name", ["regions", "label costs"])
@pytest.mark.parametrize("n_labels", [1, 3])
def test_factors_without_a_pairwise_form_are_kept_beside_one(rng, name, n_labels):
    network = beside_a_factor(rng, TERMS[name], n_labels)
    result = gs.infer(network, "exact", edge_marginals=True)
    assert result.energy == pytest.approx(gs.testing.brute_force(network).energy)
    assert result.factor_marginals is None


@pytest.mark.parametrize("name", TERMS)
def test_marginal_map_is_not_taken_from_a_pairwise_form(name):
    with pytest.raises(gs.UnsupportedNetworkError, match="query"):
        gs.infer(alone(TERMS[name], 2), "exact", query=[4])


def test_auto_solves_a_tiny_dense_term_beside_a_factor(rng):
    network = beside_a_factor(rng, gs.DenseTerm(rng.random((2, 3, 2))), 3)
    assert gs.infer(network).energy == pytest.approx(gs.testing.brute_force(network).energy)


def test_a_star_beside_a_factor_has_marginals_and_tables(rng):
    network = beside_a_factor(rng, TERMS["star"], 3)
    truth = gs.testing.brute_force(network)
    result = gs.infer(network, task="mar", edge_marginals=True)
    np.testing.assert_allclose(result.marginals[MASK], truth.marginals[MASK], atol=1e-9)
    of_first_node = result.factor_marginals["triple"][0].sum(axis=(1, 2))
    np.testing.assert_allclose(of_first_node, truth.marginals[0, 0], atol=1e-9)
    exported = gs.infer(network.to_pgmpy(), "exact", task="pr")
    assert exported.log_partition == pytest.approx(truth.log_partition)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: gs.RegionTerm(np.zeros((2, 3)), truncate=0.6), "from 0 to 0.5"),
        (lambda: gs.RegionTerm(np.zeros((3, 2))), "shape"),
        (lambda: gs.RegionTerm(np.full((2, 3), 2), [1, 1]), "one number or 3"),
        (lambda: gs.RegionTerm(np.zeros((2, 3)), np.nan), "finite"),
        (lambda: gs.LabelCostTerm([1, -1, 0]), "at least 0"),
        (lambda: gs.LabelCostTerm([1, 1]), "each of its 3 labels"),
        (lambda: gs.StarTerm(np.full((2, 3), 6)), "from 0 to 5"),
        (lambda: gs.StarTerm(np.zeros((2, 3)), label=3), "label"),
    ],
)
def test_bad_terms_are_refused(make, complaint):
    with pytest.raises(gs.InputError, match=complaint):
        alone(make(), 3)
