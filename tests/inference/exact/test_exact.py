import csv

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference.exact import bucket_tree
from graphseg.testing import brute_force, small_networks

from_arrays = gs.MarkovNetwork.from_arrays


@pytest.mark.parametrize("batch", [2**20, 4])
def test_everything_matches_enumeration(batch, monkeypatch):
    monkeypatch.setattr(bucket_tree, "_BATCH", batch)
    for name, network in small_networks(1).items():
        result, truth = gs.infer(network, "exact", edge_marginals=True), brute_force(network)
        assert result.energy == pytest.approx(truth.energy), name
        assert result.log_partition == pytest.approx(truth.log_partition), name
        assert result.marginals == pytest.approx(truth.marginals, abs=1e-9), name
        assert result.edge_marginals == pytest.approx(truth.edge_marginals, abs=1e-9), name


def test_pgmpy_agrees_given_evidence(rng):
    network = from_arrays(rng.normal(size=(3, 4, 3)), rng.normal(size=(3, 3)), connectivity=8)
    model = network.to_pgmpy()
    from pgmpy.inference import VariableElimination

    theirs = VariableElimination(model).query(["x1_1"], {"x0_3": 2}, show_progress=False).values
    ours = gs.infer(network.condition({(0, 3): 2}), "exact")
    assert ours.marginals[1, 1] == pytest.approx(theirs / theirs.sum())


def test_a_long_chain_has_its_closed_form():
    result = gs.infer(from_arrays(np.full((1000, 3), 1000.0), strength=2.0), "exact")
    closed_form = -1e6 + np.log(3) + 999 * np.log(1 + 2 * np.exp(-2))
    assert result.log_partition == pytest.approx(closed_form, abs=1e-6)
    assert result.marginals == pytest.approx(1 / 3)
    assert (result.energy, result.details["width"]) == (1e6, 1)


def test_costs_of_a_thousand_that_oppose_one_another():
    network = from_arrays([[0, 1000], [0, 0], [1001, 0]], strength=2000.0)
    result = gs.infer(network, "exact")
    assert result.marginals[:, 1] == pytest.approx(1 / (1 + np.exp(-1)))
    assert result.log_partition == pytest.approx(-1000 + np.log(1 + np.exp(-1)))


@pytest.mark.parametrize("shape", [(30, 30), (100, 100), (8, 8, 8), (500, 500)])
def test_a_wide_network_is_refused(shape):
    with pytest.raises(gs.UnsupportedNetworkError, match="tree width"):
        gs.infer(from_arrays(np.zeros((*shape, 2))), "exact")


def test_evidence_narrows_a_network():
    evidence = np.full((30, 30), -1)
    evidence[::3] = 1
    result = gs.infer(from_arrays(np.zeros((30, 30, 2))).condition(evidence), "exact")
    assert (result.energy, result.details["width"]) == (0, 2)


@pytest.mark.parametrize("task", ["map", "mar", "pr"])
def test_impossible_evidence_is_an_error(task):
    network = from_arrays(np.zeros((3, 2)), strength=np.inf).condition({0: 0, 2: 1})
    with pytest.raises(gs.InputError, match="Every labelling"):
        gs.infer(network, "exact", task=task)


def test_a_run_out_of_time_claims_nothing():
    result = gs.infer(from_arrays(np.zeros((3, 3, 2))), "exact", task="mar", time_limit=0)
    assert (result.status, result.marginals, result.lower_bound) == ("time_limit", None, None)


@pytest.mark.parametrize("name", ["mar_Segmentation_11", "mar_Grids_12"])
def test_published_answers(name, real_data):
    with (real_data / "uai/answers.csv").open() as file:
        answer = next(row for row in csv.DictReader(file) if row["instance"] == name)
    published = (real_data / f"uai/{name}.uai.MAR").read_text().split()[2:]
    result = gs.infer(gs.read_uai(real_data / f"uai/{name}.uai"), "exact")
    assert result.energy == pytest.approx(float(answer["best_energy"]))
    assert result.log_partition == pytest.approx(float(answer["ln_z"]))
    marginals = np.array(published, float).reshape(-1, 3)[:, 1:]
    assert result.marginals == pytest.approx(marginals, abs=1e-5)
