from itertools import product

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference import fuse_values

network_of = gs.MarkovNetwork.from_arrays


def test_on_a_tree_a_move_is_the_best_choice_between_two_labellings(rng):
    for _ in range(10):
        network = network_of(rng.normal(size=(7, 4)), rng.normal(size=(6, 4, 4)))
        a, b = rng.integers(4, size=(2, 7))
        best = min(network.energy(np.array(mix)) for mix in product(*zip(a, b, strict=True)))
        assert gs.infer(network, "fusion", proposals=[a, b]).energy == pytest.approx(best)


def test_a_frustrated_choice_is_no_worse_than_any_proposal(rng):
    mask = rng.random((9, 9)) < 0.9
    network = network_of(rng.random((9, 9, 4)) / 10, rng.normal(size=(4, 4)), 1, 8, mask=mask)
    proposals = [*rng.integers(4, size=(2, 9, 9)), gs.infer(network, "icm").labels]
    result = gs.infer(network, "fusion", proposals=proposals)
    assert result.status == "converged" and result.energy <= min(map(network.energy, proposals))
    assert (result.labels == np.array(proposals)).any(axis=0)[mask].all()


def test_by_default_it_makes_the_moves_of_expansion(rng):
    network, init = network_of(rng.random((20, 20, 4)), strength=0.2), np.zeros((20, 20), int)
    fused, expanded = (gs.infer(network, name, init=init) for name in ("fusion", "expansion"))
    np.testing.assert_array_equal(fused.labels, expanded.labels)


def test_proposals_are_in_the_users_own_nodes(rng):
    network = network_of(rng.random((2, 3, 3)), strength=0.1)
    network.add("segments", gs.RegionTerm([[0, 0, 1], [0, 1, 1]]))
    best = gs.infer(network, "exact")
    result = gs.infer(network, "fusion", proposals=[np.zeros((2, 3), int), best.labels])
    assert result.energy == pytest.approx(best.energy)


@pytest.mark.parametrize(
    ("proposals", "complaint"),
    [
        ([], "one or more"),
        (3, "one or more"),
        ([[0, 1]], "proposal 0"),
        ([[0] * 3, [5] * 3], "proposal 1"),
    ],
)
def test_bad_proposals(proposals, complaint):
    with pytest.raises(gs.InputError, match=complaint):
        gs.infer(network_of(np.zeros((3, 2))), "fusion", proposals=proposals)


def test_a_flow_field_is_pieced_together_from_constant_ones(rng):
    truth = np.zeros((20, 24, 2))
    truth[:, 12:], truth[5:12, 3:9] = (1.3, -0.4), (-0.7, 2.2)
    seen = truth + rng.normal(0, 0.3, truth.shape)
    proposals = (
        np.broadcast_to(v, truth.shape) for v in [(5, 5), (0, 0), (1.3, -0.4), (-0.7, 2.2)]
    )

    def node_cost(flow):
        return np.square(flow - seen).sum(axis=-1)

    def edge_cost(a, b):
        return np.minimum(np.square(a - b).sum(axis=-1), 0.6)

    grid = gs.Grid((20, 24))
    flow, energy = fuse_values(grid, proposals, node_cost, edge_cost)
    assert (flow == truth).all(axis=-1).mean() > 0.99
    total = node_cost(flow).sum() + sum(edge_cost(a, b).sum() for a, b in grid.pairs(flow))
    assert energy == pytest.approx(total)
    with pytest.raises(gs.InputError, match="one shape"):
        fuse_values(grid, [truth, truth[..., 0]], node_cost, edge_cost)
