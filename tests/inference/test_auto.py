import csv
import subprocess
import sys

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference import auto
from graphseg.inference.incumbent import Incumbent
from graphseg.inference.monitor import Stage
from graphseg.inference.pairwise import PairwiseNetwork
from graphseg.testing import brute_force, small_networks

network = gs.MarkovNetwork.from_arrays
SQUARED = np.minimum(np.subtract.outer(np.arange(4), np.arange(4)) ** 2, 5)


@pytest.mark.parametrize(
    ("shape", "table", "task", "expected"),
    [
        ((12, 12, 2), None, "map", "graphcut"),
        ((12, 12, 4), None, "map", "expansion"),
        ((12, 12, 4), SQUARED, "map", "trws"),
        ((300, 4), None, "map", "trws"),
        ((5, 5, 3), None, "mar", "exact"),
        ((5, 5, 3), None, "pr", "exact"),
        ((300, 4), None, "mar", "bp"),
        ((80, 80, 3), None, "mar", "bp"),
        ((20, 20, 3), None, "pr", "bp"),
        ((18, 18, 3), None, "mar", "bp"),
        ((18, 18, 3), 12 - 12 * np.eye(3), "mar", "gibbs"),
        ((2, 2600, 2), None, "mar", "bp"),
        ((2, 2600, 2), 40 - 40 * np.eye(2), "mar", "exact"),
    ],
)
def test_it_picks_by_structure_and_task(rng, shape, table, task, expected):
    result = gs.infer(network(rng.normal(size=shape), table, 0.05), task=task)
    assert result.engine == expected
    assert task != "mar" or result.marginals.shape == shape
    assert task != "pr" or np.isfinite(result.log_partition)


def test_it_finds_the_optimum_of_every_tiny_network():
    for name, net in small_networks(seed=1).items():
        assert gs.infer(net).energy == pytest.approx(brute_force(net).energy), name


@pytest.mark.parametrize("task", ["map", "mar"])
def test_a_tiny_dense_network_is_solved_exactly(rng, task):
    net = network(rng.random((2, 4, 3)), strength=0)
    net.add("dense", gs.DenseTerm(rng.random((2, 4, 2))), weight=3)
    result, truth = gs.infer(net, task=task), brute_force(net)
    assert result.status == "optimal"
    assert task == "mar" or result.energy == pytest.approx(truth.energy, rel=1e-5)
    assert task == "map" or np.allclose(result.marginals, truth.marginals, atol=1e-5)


@pytest.mark.parametrize("n_labels", [2, 4])
@pytest.mark.parametrize("table", ["potts", "linear", "any"])
def test_it_takes_a_grid_with_any_offsets_as_it_is(rng, n_labels, table):
    distance = np.abs(np.subtract.outer(range(n_labels), range(n_labels)))
    table = {"potts": None, "linear": distance, "any": rng.random(distance.shape) - distance}[table]
    net = gs.MarkovNetwork(gs.Grid((3, 7), offsets=[(0, 2), (1, -1), (1, 0)]), n_labels)
    net.add("own", gs.NodeTerm(rng.random((3, 7, n_labels)))).add("pairs", gs.EdgeTerm(table, 0.2))
    assert gs.infer(net, time_limit=60).energy == pytest.approx(gs.infer(net, "exact").energy)


def test_where_edges_count_as_weak_bp_is_as_accurate_as_sampling(rng):
    net = network(rng.normal(size=(8, 8, 2)) / 3, strength=0.5)
    bp, exact = (gs.infer(net, name, task="mar").marginals for name in ("bp", "exact"))
    assert auto._is_weak(net.flatten()) and np.abs(bp - exact).max() < 0.01


def test_time_buys_a_bound_and_a_proof_ends_the_run(rng):
    net = network(rng.random((25, 25, 5)), strength=0.3)
    quick, patient = gs.infer(net), gs.infer(net, time_limit=3600)
    assert patient.status == "optimal" and patient.gap < 1e-6
    assert patient.energy < quick.energy
    assert patient.details["engines"][:2] == ["expansion", "trws"]


def test_icm_never_does_better_under_weak_edges(rng):
    beaten = 0
    for _ in range(60):
        net = network(rng.random((8, 8, 4)), np.minimum(SQUARED, 2), 0.05)
        icm, expansion = (gs.infer(net, name).energy for name in ("icm", "expansion"))
        assert gs.infer(net).energy <= min(icm, expansion)
        beaten += icm < expansion
    assert beaten


@pytest.mark.parametrize(("n_labels", "mean"), [(2, 0), (2, 1), (4, 0), (4, 1)])
def test_icm_never_does_better_when_the_time_is_soon_up(rng, monkeypatch, n_labels, mean):
    def soon_up(self, flat, monitor, pick=auto.Auto._for_labels):
        return pick(self, flat, Stage(monitor, share=0))

    monkeypatch.setattr(auto.Auto, "_for_labels", soon_up)
    shapes = gs.Grid((190, 190)).block_shapes
    strength = [rng.uniform(mean - 1, mean + 1, shape) for shape in shapes]
    net = network(rng.random((190, 190, n_labels)), strength=strength)
    result = gs.infer(net, time_limit=3600)
    assert result.energy <= gs.infer(net, "icm").energy
    assert result.energy == pytest.approx(net.energy(result.labels))


def test_the_search_goes_on_from_the_labels_of_qpbo(rng):
    strength = [rng.normal(size=shape) for shape in gs.Grid((12, 12)).block_shapes]
    result = gs.infer(network(rng.normal(size=(12, 12, 2)) / 9, strength=strength))
    assert (np.diff([step.energy for step in result.trace]) < 1e-9).all()


def test_a_spin_glass_too_wide_to_eliminate_is_solved_with_no_time_limit(rng):
    strength = [rng.normal(size=shape) for shape in gs.Grid((26, 26)).block_shapes]
    result = gs.infer(network(rng.normal(size=(26, 26, 2)) / 2, strength=strength))
    assert result.status == "optimal" and "ilp" in result.details["engines"]


def test_a_polish_does_not_take_the_credit(rng):
    levels = np.arange(40)
    costs = np.square(rng.normal(20, 12, (40, 40, 1)) - levels) / 50
    net = network(costs, np.subtract.outer(levels, levels) ** 2, 0.03)
    result = gs.infer(net)
    assert "icm" in result.details["engines"] and result.engine == "trws"
    assert result.energy < gs.infer(net, "icm").energy


def test_the_incumbent_takes_only_the_regions_that_are_better():
    costs = np.eye(2)[[1, 1, 1, 1, 0, 0]]
    pairwise = PairwiseNetwork(network(costs, strength=0.1).flatten())
    best = Incumbent(pairwise, np.zeros(6, np.int32))
    assert best.offer(np.array([1, 1, 0, 0, 1, 1]))
    assert best.labels.tolist() == [0, 0, 0, 0, 1, 1] and best.energy == pytest.approx(0.1)


@pytest.mark.parametrize(("strength", "proved"), [(1, True), (1.01, False)])
def test_a_gap_under_one_is_a_proof_only_if_costs_are_whole(strength, proved):
    pairwise = PairwiseNetwork(network(np.eye(2), strength=strength).flatten())
    best = Incumbent(pairwise, np.array([1, 0], np.int32), rounds_up=True)
    best.raise_bound(0.5)
    assert best.is_optimal == proved


def test_an_image_loads_no_slow_library():
    script = """
import sys, numpy as np, graphseg as gs
for n_labels in 2, 3:
    gs.infer(gs.MarkovNetwork.from_arrays(np.random.default_rng(0).random((20, 20, n_labels))))
print(sorted({"pgmpy", "networkx", "cvxpy", "highspy"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"


@pytest.mark.parametrize("name", ["map_Grids_29", "mar_Grids_17", "mar_ObjectDetection_14"])
def test_it_proves_optima_of_the_uai_competition(real_data, name):
    with (real_data / "uai/answers.csv").open() as table:
        known = {row["instance"]: float(row["best_energy"]) for row in csv.DictReader(table)}
    result = gs.infer(gs.read_uai(real_data / f"uai/{name}.uai"), time_limit=600)
    assert (result.status, result.energy) == ("optimal", pytest.approx(known[name], abs=1e-5))
