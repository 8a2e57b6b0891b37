"""Binary cuts, beside PyMaxflow and bkgco: python -m benchmarks.cuts [SET]

SET is "images" (the default), "tuning" (more images), "small", "graphs", "growth" or "memory".
"""

import sys
import tracemalloc
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import maxflow
import numpy as np
from scipy import ndimage, spatial
from skimage import color, data, filters, transform, util

import graphseg as gs
from graphseg.core import parallel

from .common import figure, geometric_mean, print_header, print_row, timed
from .survey import inputs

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
    "images": [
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


def by_graphseg_listed(costs, ends, strength, threads=None):
    network = gs.MarkovNetwork.from_arrays(costs, strength=strength, edges=ends)
    return gs.infer(network, "graphcut", threads=threads).labels


def by_pymaxflow_listed(costs, ends, strength):
    graph = maxflow.Graph[float](len(costs), len(ends))
    nodes = graph.add_nodes(len(costs))
    graph.add_edges(*ends.T, strength, strength)
    graph.add_grid_tedges(nodes, costs[:, 1], costs[:, 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def by_bkgco_listed(costs, ends, strength):
    import bkgco

    with bkgco.BKGraph(len(ends), np.float64) as graph:
        graph.add_tweights(costs.astype(np.float64, copy=False))
        graph.add_edges(ends.astype(np.int32), np.column_stack([strength, strength]))
        graph.maxflow()
        return 1 - graph.get_segments()


ON_GRIDS = by_pymaxflow, by_bkgco, partial(by_graphseg, threads=1), by_graphseg
ON_GRAPHS = (
    by_pymaxflow_listed,
    by_bkgco_listed,
    partial(by_graphseg_listed, threads=1),
    by_graphseg_listed,
)
COLUMNS = "PyMaxflow, ms", "bkgco, ms", "1 thread, ms", "all, ms", "ratio"


def contest(solvers, arrays, network, most_runs=9, patience=0.6):
    """Give the solvers' best times, and the faster peer's over the last one's.

    They take turns, each until it has made so many runs or taken so many seconds.
    """
    solvers[-1](*arrays)  # Compile.
    times, energies = [[] for _ in solvers], []
    for _ in range(most_runs):
        for solve, own in zip(solvers, times, strict=True):
            if sum(own) < patience:
                seconds, labels = timed(partial(solve, *arrays))
                energies += [] if own else [network.energy(labels)]
                own.append(seconds)
    assert np.allclose(energies, energies[0], rtol=1e-9), energies
    best = [min(own) for own in times]
    return best, min(best[:2]) / best[-1]


def race_on_grid(costs, strength, neighbours, most_runs=9):
    network = gs.MarkovNetwork.from_arrays(costs, strength=strength, connectivity=neighbours)
    return contest(ON_GRIDS, (costs, strength, neighbours), network, most_runs)


def cells(seconds, ratio):
    return *(figure(1000 * value) for value in seconds), f"{figure(ratio)}×"


def serial_share(solve, threads=16):
    """Give the share of the work that would not be spread over this many threads.

    The work is parted as for them, and the parts run in turn. All outside the parallel maps counts,
    and of each level of joins the longest.
    """
    spread = []

    def in_turn(work, items, stop=None):
        seconds, answers = zip(*(timed(partial(work, item)) for item in items), strict=True)
        is_serial = len(seconds) == 1 or getattr(work, "__name__", "") == "_join"
        spread.append(sum(seconds) - max(seconds) * is_serial)
        return list(answers)

    with ExitStack() as patches:
        each = parallel.each
        for name, module in list(sys.modules.items()):
            if name.startswith("graphseg.") and vars(module).get("each") is each:
                patches.enter_context(patch.object(module, "each", in_turn))
        total, _ = timed(partial(solve, threads))
    return 1 - sum(spread) / total


def compare_speed(cases):
    print_header("case", *COLUMNS, "serial")
    ratios, large = [], []
    for case in cases:
        arrays = *make_case(*case), case[1]
        shape = arrays[0].shape[:-1]
        seconds, ratio = race_on_grid(*arrays)
        ratios.append(ratio)
        large.append(len(shape) == 3 or np.prod(shape) >= 512**2)
        print_row(
            describe(shape, *case),
            *cells(seconds, ratio),
            f"{serial_share(partial(by_graphseg, *arrays)):.0%}",
        )
    print(f"\nOver all cases, {describe_ratios(ratios)}.")
    print(f"Over volumes, and images of 512² or more, {describe_ratios(np.array(ratios)[large])}.")


def compare_small():
    print_header("case", *COLUMNS)
    for side in (16, 32, 64, 128):
        for name, *options in ("camera", 4, 0.1, 1, False), ("coins", 8, 0.2, 2, True):
            case = f"{name} {side}", *options, np.float64
            found = race_on_grid(*make_case(*case), case[1], most_runs=100)
            print_row(describe((side, side), *case), *cells(*found))


def general_graphs():
    """Give some graphs' names, their edges, and their nodes' true labels."""
    for side in (200, 632):
        yield "Delaunay mesh", *inputs.mesh((side, side), 2)
    rng, (ends, labels) = np.random.default_rng(4), inputs.mesh((200, 200), 2)
    order = rng.permutation(len(labels))
    yield "the mesh, shuffled", rng.permutation(np.argsort(order)[ends]), labels[order]
    points = 64 * rng.random((50_000, 3))
    points = points[spatial.KDTree(points).indices]
    near = spatial.KDTree(points).query(points, 7)[1]
    ends = np.column_stack([near[:, 0].repeat(6), near[:, 1:].ravel()])
    yield "6 nearest in 3D", ends, inputs.regions((64,) * 3, 2)[*points.astype(int).T]
    ends = rng.integers(0, 50_000, (150_000, 2))
    yield "random", ends[ends[:, 0] != ends[:, 1]], rng.integers(0, 2, 50_000)


def compare_graphs():
    print_header("graph", "nodes", "edges", *COLUMNS)
    ratios = []
    for name, ends, labels in general_graphs():
        costs, strength = inputs.costs(labels, 2), np.random.default_rng(5).random(len(ends))
        network = gs.MarkovNetwork.from_arrays(costs, strength=strength, edges=ends)
        seconds, ratio = contest(ON_GRAPHS, (costs, ends, strength), network, patience=0.3)
        ratios.append(ratio)
        print_row(name, f"{len(costs):,}", f"{len(ends):,}", *cells(seconds, ratio))
    print(f"\nOver all graphs, {describe_ratios(ratios)}.")


def seeded(side, where, uniform=False):
    """Give flat costs with seeds in two discs or along two sides, and random strengths."""
    costs, (y, x) = np.zeros((side, side, 2)), np.indices((side, side)) / (side - 1)
    for label in (0, 1):
        in_disc = np.hypot(y - 0.3 - 0.4 * label, x - 0.3 - 0.35 * label) < 0.1
        costs[in_disc if where == "discs" else x == label, label] = 1e6
    rng, shapes = np.random.default_rng(0), gs.Grid((side, side)).block_shapes
    return costs, [np.ones(()) if uniform else 0.1 + rng.random(shape) for shape in shapes], 4


def strip(side):
    """Give as many nodes in 8 rows, whose two halves disagree, under very strong edges."""
    costs = np.random.default_rng(0).random((8, side**2 // 8, 2))
    costs[:, : side**2 // 16] += 0.1, -0.1
    costs[:, side**2 // 16 :] -= 0.1, -0.1
    return costs, [np.array(1e4)] * 2, 4


def measure_growth():
    cases = {
        "seeds in two discs, uniform strength": partial(seeded, where="discs", uniform=True),
        "seeds in two discs, random strengths": partial(seeded, where="discs"),
        "seeds along two sides, random strengths": partial(seeded, where="sides"),
        "a strip of 8 rows, strength 10,000": strip,
    }
    sizes = "128², ms", "256²", "512²", "1024²", "1024², 1 thread"
    print_header("case", "bkgco at 128², ms", *sizes, "growth")
    for name, make in cases.items():
        by_graphseg(*make(256))  # Compile.
        runs = [(by_bkgco, 128), *((by_graphseg, side) for side in (128, 256, 512, 1024))]
        runs.append((partial(by_graphseg, threads=1), 1024))
        seconds = [timed(partial(solve, *make(side)))[0] for solve, side in runs]
        growth = np.sqrt(seconds[4] / seconds[2])
        print_row(name, *(figure(1000 * value) for value in seconds), f"{growth:.1f}×")


def describe_ratios(ratios):
    error = np.std(np.log(ratios), ddof=1) / np.sqrt(len(ratios))
    mean = geometric_mean(ratios)
    return (
        f"the geometric mean is {mean:.1f} ± {mean * error:.1f}× and the least {min(ratios):.1f}×"
    )


def measure_memory():
    print_header("costs", "strengths", "peak bytes a voxel")
    for dtype, contrast in (np.float64, True), (np.float32, False), (np.int32, True):
        costs, strength = make_case("blobs 128", 6, 0.5, 1, contrast, dtype)
        by_graphseg(costs, strength, 6)  # Compile.
        tracemalloc.start()
        labels = by_graphseg(costs, strength, 6)
        peak = tracemalloc.get_traced_memory()[1] / labels.size
        tracemalloc.stop()
        print_row(dtype.__name__, "contrast" if contrast else "uniform", f"{peak:.1f}")


COMMANDS = {name: partial(compare_speed, cases) for name, cases in SETS.items()} | {
    "small": compare_small,
    "graphs": compare_graphs,
    "growth": measure_growth,
    "memory": measure_memory,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1] if len(sys.argv) > 1 else "images"]()
