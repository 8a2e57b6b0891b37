import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import graphseg as gs
from graphseg import potentials as P
from graphseg.core.parallel import limit_threads

TABLE = np.array([[0.2, 1, 3], [1, 0, 0.5], [3, 0.5, -0.1]])


def gaussian_kernel(features):
    """The normalised kernel between all pairs, written out."""
    kernel = np.exp(-np.square(features[:, None] - features).sum(axis=-1) / 2)
    scale = kernel.sum(axis=1) ** -0.5
    return kernel * scale * scale[:, None]


def tiny(seed, n_features=2, strength=0.0):
    rng = np.random.default_rng(seed)
    net = gs.MarkovNetwork.from_arrays(rng.random((2, 3, 3)), strength=strength)
    return net.add("dense", gs.DenseTerm(2 * rng.random((2, 3, n_features)), TABLE), weight=2)


def all_labellings():
    return np.array(list(itertools.product(range(3), repeat=6))).reshape(-1, 2, 3)


@pytest.mark.parametrize("table", [None, TABLE])
@pytest.mark.parametrize(
    ("shape", "n_channels", "spacing"),
    [((900,), 1, (1,)), ((30, 30), 0, (1, 1)), ((30, 30), 3, (1, 1)), ((6, 12, 12), 5, (3, 1, 1))],
)
def test_the_energy_is_the_sum_over_all_pairs(rng, shape, n_channels, spacing, table):
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    labels = (places.sum(axis=-1) // 7 % 3).astype(int)
    image = gs.Image(rng.random((*shape, n_channels or 1)) + labels[..., None], channel_axis=-1)
    mask = rng.random(shape) < 0.9
    net = gs.MarkovNetwork(gs.Grid(shape, spacing=spacing, mask=mask), 3)
    net.add("dense", P.DenseCRF(5, 0.6 if n_channels else None, table), image, weight=3)
    features = np.concatenate([places / 5, image.values[..., :n_channels] / 0.6], axis=-1)[mask]
    costs = (1 - np.eye(3) if table is None else table)[labels[mask]][:, labels[mask]]
    expected = 3 * np.sum(gaussian_kernel(features) * costs) / 2
    # The lattice is a coarser approximation where few points lie in many dimensions.
    assert net.energy(labels) == pytest.approx(expected, rel=0.1 if n_channels > 3 else 0.06)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_conditional_costs_are_differences_of_the_energy(seed, n_features):
    net, labels = tiny(seed, n_features), np.random.default_rng(seed).integers(3, size=(2, 3))
    costs = net.flatten().conditional_costs(labels.astype(np.int32))
    for node, label in np.ndindex(6, 3):
        changed = labels.copy()
        changed.flat[node] = label
        gain = costs[node, label] - costs[node, labels.flat[node]]
        assert net.energy(changed) - net.energy(labels) == pytest.approx(gain, abs=1e-5)


@pytest.mark.parametrize("strength", [0, 0.4])
def test_mean_field_bounds_ln_z_and_other_engines_take_a_tiny_network(strength):
    net = tiny(0, strength=strength)
    energies = np.array([net.energy(labels) for labels in all_labellings()])
    assert gs.infer(net, "exact").energy == pytest.approx(energies.min())
    found = gs.infer(net, "meanfield", task="pr")
    beliefs = found.marginals.reshape(6, 3)
    chances = beliefs[np.arange(6), all_labellings().reshape(-1, 6)].prod(axis=1)
    assert found.log_partition == pytest.approx(-chances @ (energies + np.log(chances)), abs=1e-4)
    assert found.log_partition < logsumexp(-energies)


def test_mean_field_is_the_published_update(rng):
    image = np.repeat([[0.2] * 13 + [0.8] * 12], 20, axis=0) + rng.normal(0, 0.03, (20, 25))
    costs = rng.normal(size=(20, 25, 9)) - 1.5 * np.eye(9)[(image > 0.5) * 4]
    net = gs.MarkovNetwork.from_arrays(costs + 1e7, strength=0)
    net.add("color", P.DenseCRF(8, 0.2), image, weight=3).add("near", P.DenseCRF(2), weight=1)
    places = np.indices(image.shape).reshape(2, -1).T
    kernel = 3 * gaussian_kernel(np.c_[places / 8, image.ravel() / image.max() / 0.2])
    kernel += gaussian_kernel(places / 2)
    beliefs = softmax(-costs.reshape(-1, 9), axis=1)
    for _ in range(5):
        beliefs = softmax(kernel @ beliefs - costs.reshape(-1, 9), axis=1)
    found = gs.infer(net, "meanfield", max_iterations=5)
    assert np.abs(found.marginals.reshape(-1, 9) - beliefs).max() < 0.05
    assert gs.infer(net).engine == "meanfield"


def test_threads_change_nothing_and_evidence_holds(rng):
    image, costs, found = rng.random((100, 130)), rng.random((100, 130, 3)), []
    for threads in 1, 3:
        with limit_threads(threads):
            net = gs.MarkovNetwork.from_arrays(costs, strength=0)
            net = net.add("dense", P.DenseCRF(9, 0.2), image, weight=9).condition({(4, 5): 2})
            found.append(gs.infer(net, "meanfield", max_iterations=3).marginals)
    np.testing.assert_array_equal(*found)
    assert found[0][4, 5].tolist() == [0, 0, 1]


def test_what_it_cannot_take_is_refused_by_name():
    net = gs.MarkovNetwork.from_arrays(np.zeros((30, 30, 2)))
    for term, message in [
        (gs.DenseTerm(np.zeros((30, 30))), "then an axis"),
        (gs.DenseTerm(np.full((30, 30, 1), np.nan)), "must be finite"),
        (P.DenseCRF(1e-9), "larger sigma"),
        (P.DenseCRF(table=[[0, 1], [2, 0]]), "symmetric"),
        (P.DenseCRF(sigma_color=0.1), "needs the image"),
    ]:
        with pytest.raises(gs.InputError, match=message):
            net.add("dense", term)
    with pytest.raises(gs.UnsupportedNetworkError, match=r"fully connected.*'meanfield'"):
        gs.infer(net.add("dense", P.DenseCRF()), "graphcut")
