"""Binary cuts on grids, beside PyMaxflow and bkgco: python -m benchmarks.cuts [SET]

SET is "tuning" (what the solver was tuned on), "unseen" (the default) or "memory".
"""

import sys
import tracemalloc
from functools import partial

import maxflow
import numpy as np
from scipy import ndimage
from skimage import color, data, filters, transform, util

import graphseg as gs

from .common import figure, geometric_mean, print_header, print_row, race

# Image, neighbours, noise, strength, whether it follows contrast, and the type of the costs.
SETS = {
    "tuning": [
        ("immunohistochemistry", 4, 0, 0.5, False, np.int32),
        ("coffee", 4, 0, 20, False, np.int32),
        ("retina", 4, 0, 1, True, np.float64),
        ("horse", 4, 1.5, 2, False, np.float64),
        ("camera", 8, 0.3, 4, True, np.float32),
        ("grass", 4, 0, 3, False, np.float64),
        ("astronaut", 8, 0, 30, True, np.float64),
        ("coins", 4, 0.1, 8, False, np.float64),
        ("blobs 100", 6, 1.0, 1.5, False, np.int32),
        ("blobs 64", 26, 1.0, 2, True, np.float64),
    ],
    "unseen": [
        ("camera 64", 4, 0.1, 1, False, np.float64),
        ("text", 4, 0, 0.5, False, np.float64),
        ("cell", 4, 0.2, 2, True, np.float32),
        ("hubble_deep_field", 8, 0, 1, True, np.float64),
        ("chelsea", 4, 0, 20, False, np.int32),
        ("rocket", 8, 0.1, 10, False, np.int32),
        ("gravel", 4, 0, 4, True, np.float64),
        ("moon", 4, 0.1, 10, False, np.float64),
        ("brick", 8, 0.2, 2, True, np.float32),
        ("page", 4, 0, 3, False, np.int32),
        ("astronaut seeds", 4, 0, 1, True, np.float64),
        ("blobs 128", 6, 0.5, 1, True, np.float32),
        ("blobs 48", 6, 2.0, 3, False, np.float64),
        ("blobs 56", 26, 0.7, 1, False, np.int32),
        ("retina 4096", 4, 0.1, 2, True, np.float32),
        ("blobs 256", 6, 0.5, 1, False, np.int32),
    ],
}


def picture(name):
    """Give a scikit-image sample in 0..1. A number after its name is the length of its sides."""
    name, _, side = name.partition(" ")
    if name == "blobs":
        noise = np.random.default_rng(int(side)).normal(size=(int(side),) * 3)
        return (ndimage.gaussian_filter(noise, 5) > 0).astype(float)
    image = util.img_as_float(getattr(data, name)())
    return transform.resize(image, (int(side),) * 2, order=1) if side else image


def as_numbers(values, dtype):
    return np.asarray(np.round(values * 100) if dtype == np.int32 else values, dtype)


def strengths(gray, neighbours, strength, contrast, dtype):
    """Give a strength for each offset: one number, or an array that falls across contrast."""
    grid, blocks = gs.Grid(gray.shape, neighbours), []
    for (first, second), factor in zip(grid.pairs(gray), grid.boundary_weights, strict=True):
        step = (first - second) ** 2
        block = strength * factor * (np.exp(-step / (2 * step.mean())) if contrast else 1)
        blocks.append(as_numbers(block, dtype))
    return blocks


def make_case(name, neighbours, noise, strength, contrast, dtype):
    """Give the costs of two Gaussian classes, which average about 1 apart, and the strengths."""
    gray = picture(name.removesuffix(" seeds"))
    gray = color.rgb2gray(gray) if gray.ndim == 3 and neighbours in (4, 8) else gray
    bright = gray > filters.threshold_otsu(gray)
    means = np.array([gray[~bright].mean(), gray[bright].mean()])
    gray = gray + noise * np.random.default_rng(0).normal(size=gray.shape)
    costs = (gray[..., None] - means) ** 2
    costs /= np.abs(np.diff(costs)).mean()
    if name.endswith(" seeds"):  # No data at all: only the middle and the rim are held.
        costs[...] = 0, 1e6
        costs[3:-3, 3:-3] = 0
        costs[(*(slice(2 * side // 5, 3 * side // 5) for side in gray.shape), 0)] = 1e6
    return as_numbers(costs, dtype), strengths(gray, neighbours, strength, contrast, dtype)


def by_graphseg(costs, strength, neighbours, threads=None):
    network = gs.MarkovNetwork.from_arrays(costs, strength=strength, connectivity=neighbours)
    return gs.infer(network, "graphcut", threads=threads).labels


def by_pymaxflow(costs, strength, neighbours):
    grid = gs.Grid(costs.shape[:-1], neighbours)
    graph = maxflow.Graph[int if costs.dtype.kind == "i" else float](grid.n_nodes, grid.n_edges)
    nodes = graph.add_grid_nodes(grid.shape)
    for offset, (first, _), block in zip(grid.offsets, grid.ends, strength, strict=True):
        structure = np.zeros((3,) * grid.ndim)
        structure[tuple(np.add(offset, 1))] = 1
        weights = block
        if block.ndim:
            weights = np.zeros(grid.shape, block.dtype)
            weights[first] = block
        graph.add_grid_edges(nodes, weights, structure, symmetric=True)
    graph.add_grid_tedges(nodes, costs[..., 1], costs[..., 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def edge_list(grid, strength, dtype):
    """Give the ends and the strength of every edge, with as little copying as a peer allows."""
    ends, weights = np.empty((grid.n_edges, 2), np.int32), np.empty(grid.n_edges, dtype)
    numbers, done = np.arange(grid.n_nodes, dtype=np.int32).reshape(grid.shape), 0
    for (first, second), block in zip(grid.pairs(numbers), strength, strict=True):
        part = slice(done, done := done + first.size)
        ends[part, 0], ends[part, 1], weights[part] = first.ravel(), second.ravel(), block.ravel()
    return ends, weights


def by_bkgco(costs, strength, neighbours):
    import bkgco

    grid = gs.Grid(costs.shape[:-1], neighbours)
    dtype = np.int32 if costs.dtype.kind == "i" else np.float64
    ends, weights = edge_list(grid, strength, dtype)
    with bkgco.BKGraph(grid.n_edges, dtype) as graph:
        graph.add_tweights(costs.reshape(-1, 2).astype(dtype, copy=False))
        graph.add_edges(ends, np.column_stack([weights, weights]))
        graph.maxflow()
        return 1 - graph.get_segments().reshape(grid.shape)


def describe(shape, name, neighbours, noise, strength, contrast, dtype):
    size, kind = "×".join(map(str, shape)), "contrast" if contrast else "uniform"
    parts = (
        f"{name.rstrip(' 0123456789')} {size}",
        neighbours,
        f"noise {noise}",
        f"{kind} {strength}",
    )
    return ", ".join(map(str, (*parts, dtype.__name__)))


def compare_speed(cases):
    print_header("case", "PyMaxflow, ms", "bkgco, ms", "1 thread, ms", "all, ms", "ratio")
    ratios, large = [], []
    for case in cases:
        (costs, strength), neighbours = make_case(*case), case[1]
        ours = partial(by_graphseg, threads=1), by_graphseg
        solvers = enumerate((by_pymaxflow, by_bkgco, *ours))
        by_graphseg(costs, strength, neighbours)  # Compile.
        runs = {i: partial(solve, costs, strength, neighbours) for i, solve in solvers}
        best = race(runs, repeats=9 if costs.size < 200_000 else 3 if costs.size < 10**7 else 2)
        seconds, answers = zip(*best.values(), strict=True)
        network = gs.MarkovNetwork.from_arrays(costs, strength=strength, connectivity=neighbours)
        energies = [network.energy(labels) for labels in answers]
        assert np.allclose(energies, energies[0], rtol=1e-9), energies
        ratios.append(min(seconds[:2]) / seconds[-1])
        large.append(costs.ndim == 4 or costs[..., 0].size >= 512**2)
        times = (figure(1000 * value) for value in seconds)
        print_row(describe(costs.shape[:-1], *case), *times, f"{ratios[-1]:.1f}×")
    print(f"\nOver all cases, {describe_ratios(ratios)}.")
    print(f"Over volumes, and images of 512² or more, {describe_ratios(np.array(ratios)[large])}.")


def describe_ratios(ratios):
    error = np.std(np.log(ratios), ddof=1) / np.sqrt(len(ratios))
    mean = geometric_mean(ratios)
    return (
        f"the geometric mean is {mean:.1f} ± {mean * error:.1f}× and the least {min(ratios):.1f}×"
    )


def measure_memory():
    print_header("costs", "strengths", "peak bytes a voxel")
    for dtype in (np.float64, np.float32, np.int32):
        for contrast in (False, True):
            costs, strength = make_case("blobs 128", 6, 1.0, 1, contrast, dtype)
            by_graphseg(costs, strength, 6)  # Compile.
            tracemalloc.start()
            labels = by_graphseg(costs, strength, 6)
            peak = tracemalloc.get_traced_memory()[1] / labels.size
            tracemalloc.stop()
            print_row(dtype.__name__, "contrast" if contrast else "uniform", f"{peak:.1f}")


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else "unseen"
    if chosen == "memory":
        measure_memory()
    else:
        compare_speed(SETS[chosen])
