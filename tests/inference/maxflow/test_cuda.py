"""Without a GPU, the tests marked so run again in a process of their own, in Numba's simulator."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import config, cuda

import graphseg as gs
from graphseg.inference import cuda_cut
from graphseg.inference.maxflow import graphcut

network_of = gs.MarkovNetwork.from_arrays
on_device = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU or the simulator")
without_device = pytest.mark.skipif(cuda.is_available(), reason="needs a machine with no GPU")
SIDE = 4 if config.ENABLE_CUDASIM else 45
GRIDS = {
    "chain": gs.Grid(SIDE**2),
    "masked": gs.Grid((SIDE, SIDE + 1), 8, mask=np.tri(SIDE, SIDE + 1, 2, bool)),
    "volume": gs.Grid((2, SIDE, SIDE - 1)),
    "movie": gs.Grid((2, 2, 2, SIDE - 1)),
    "offsets": gs.Grid((SIDE, SIDE + 1), offsets=[(0, -1), (2, -3), (1, 0), (0, 99)]),
}


@pytest.fixture(autouse=True)
def narrow_integers(monkeypatch):
    monkeypatch.setattr(graphcut, "_FEW_NODES", 0)


def arrays(rng, grid):
    strength = [rng.random(shape) * 6 / grid.connectivity for shape in grid.block_shapes]
    return rng.normal(size=(*grid.shape, 2)).astype(np.float32), strength


def assert_same_as_on_the_cpu(network):
    ours, expected = (gs.infer(network, "graphcut", device=name) for name in ("cuda", "cpu"))
    np.testing.assert_array_equal(ours.labels, expected.labels)
    assert ours.status == "optimal" and ours.energy == expected.energy
    assert ours.gap == pytest.approx(expected.gap, rel=1e-3, abs=1e-12 * abs(ours.energy))


@without_device
def test_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0 and " passed, 2 skipped" in run.stdout, run.stdout


@without_device
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(gs.MissingDependencyError, match=r"needs an NVIDIA GPU.*device='cpu'"):
        gs.infer(network_of(np.zeros((2, 2, 2))), "graphcut", device="cuda")
    with pytest.raises(gs.MissingDependencyError, match=r"\[cuda\]"):
        cuda_cut(np.zeros((2, 2, 2)))


def test_refusals():
    with pytest.raises(gs.UnsupportedNetworkError, match="only where all edges lie at"):
        gs.infer(network_of(np.zeros((2, 2)), edges=[(0, 1)]), "graphcut", device="cuda")
    with pytest.raises(gs.InputError, match="PyMaxflow runs on the CPU"):
        gs.inference.GraphCut(device="cuda", backend="pymaxflow")


@on_device
@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("dense", [0, 1], ids=["scanning", "queueing"])
def test_the_labels_and_the_proof_are_the_cpus(rng, monkeypatch, name, dense):
    if config.ENABLE_CUDASIM:  # A compiled kernel takes both ways by itself, at these sizes.
        monkeypatch.setattr("graphseg.inference.maxflow.cuda_kernels._DENSE", dense)
    costs, strength = arrays(rng, GRIDS[name])
    edges = gs.EdgeTerm([[0, 1], [0.4, 0]] if dense else None, strength)
    network = gs.MarkovNetwork(GRIDS[name], 2).add("nodes", gs.NodeTerm(costs))
    assert_same_as_on_the_cpu(network.add("edges", edges))


@on_device
@pytest.mark.parametrize("huge", [1e12, np.inf])
def test_huge_costs_swallow_no_tiny_ones(rng, huge):
    costs, strength = arrays(rng, gs.Grid((SIDE, SIDE)))
    costs[0, 0, 0], strength[0][1, 1] = huge, huge
    assert_same_as_on_the_cpu(network_of(costs, strength=strength))


@on_device
def test_ties_long_paths_and_stars(rng):
    assert_same_as_on_the_cpu(network_of(rng.integers(3, size=(SIDE, SIDE, 2))))
    costs, strength = arrays(rng, gs.Grid((SIDE, 2 * SIDE)))
    seeds = np.zeros_like(costs)
    seeds[:, 0, 0] = seeds[:, -1, 1] = 100
    assert_same_as_on_the_cpu(network_of(seeds, strength=strength))
    star = gs.potentials.StarConvexity(contrast=0, marks=2 * (seeds[..., 0] > 0))
    assert_same_as_on_the_cpu(network_of(costs, strength=0.2).add("star", star))


@on_device
def test_arrays_that_are_on_the_device(rng):
    grid = GRIDS["masked"]
    costs, strength = arrays(rng, grid)
    expected = gs.infer(network_of(costs, None, strength, 8, mask=grid.mask), "graphcut")
    costs[~grid.mask] = np.nan
    there = cuda.to_device(costs), [cuda.to_device(block) for block in strength]
    labels, energy, bound = cuda_cut(*there, connectivity=8, mask=grid.mask)
    np.testing.assert_array_equal(labels.copy_to_host(), expected.labels)
    assert (energy, bound) == pytest.approx((expected.energy, expected.lower_bound), rel=1e-12)


@on_device
@pytest.mark.parametrize(
    ("costs", "strength", "complaint"),
    [
        ([[0, np.nan], [0, 0]], 1, "NaN"),
        ([[0, -np.inf], [0, 0]], 1, "-inf"),
        ([[np.inf, np.inf], [0, 0]], 1, "both labels"),
        ([[0, np.inf], [np.inf, 0]], np.inf, "Every labelling"),
        ([[0, 1], [1, 0]], -1, "negative"),
        ([[0, 1], [1, 0]], [[1, 1]], "shapes"),
        ([[0, 1, 2]], 1, "shape"),
    ],
)
def test_bad_arrays(costs, strength, complaint):
    with pytest.raises(gs.InputError, match=complaint):
        cuda_cut(cuda.to_device(np.array(costs, float)), strength)


@on_device
def test_limits_of_time_and_memory(rng, monkeypatch):
    costs = rng.random((SIDE, SIDE, 2))
    assert (
        gs.infer(network_of(costs), "graphcut", device="cuda", time_limit=0).status == "time_limit"
    )
    with pytest.raises(TimeoutError):
        cuda_cut(costs, time_limit=0)
    context = cuda.current_context()
    memory = context.get_memory_info()._replace(free=costs.nbytes)
    monkeypatch.setattr(type(context), "get_memory_info", lambda _: memory)
    with pytest.raises(gs.TooLargeError, match="on the GPU"):
        gs.infer(network_of(costs), "graphcut", device="cuda")
