"""Expansion and swap on grids, beside GCO: python -m benchmarks.expansion [SET]

SET is "tuning" (what the solver was tuned on), "unseen" (the default), "middlebury" or "growth".
"""

import sys
from functools import partial
from itertools import product

import bkgco
import numpy as np
from scipy.cluster.vq import kmeans2
from skimage import color

import graphseg as gs

from .common import data_folder, figure, geometric_mean, print_header, print_row, race
from .cuts import as_numbers, describe, edge_list, picture, serial_share, strengths

# The number of labels, and then as in the benchmark of binary cuts.
SETS = {
    "tuning": [
        (4, "immunohistochemistry", 4, 0, 0.5, False, np.int32),
        (8, "coffee", 4, 0, 2, True, np.float64),
        (12, "astronaut 384", 4, 0, 4, False, np.int32),
        (6, "coins", 8, 0.1, 2, True, np.float32),
        (16, "camera 256", 4, 0.05, 1, False, np.float64),
        (5, "brick 256", 4, 0.05, 3, False, np.int32),
        (10, "grass 256", 4, 0, 1, False, np.float64),
        (16, "moon 256", 4, 0.02, 4, True, np.float32),
        (6, "page", 8, 0, 1, False, np.float64),
        (8, "text", 4, 0.03, 6, False, np.int32),
        (4, "blobs 36", 6, 0.6, 2, False, np.float32),
        (8, "astronaut 384", 4, 0, 0.5, False, np.float64),
    ],
    "unseen": [
        (4, "cell", 4, 0.05, 1, False, np.int32),
        (5, "hubble_deep_field 512", 8, 0, 1, True, np.float64),
        (8, "chelsea", 4, 0, 0.5, False, np.float64),
        (8, "gravel 256", 4, 0, 3, False, np.int32),
        (12, "rocket", 4, 0, 2, True, np.int32),
        (16, "retina 384", 4, 0.03, 4, True, np.float32),
        (4, "blobs 48", 6, 0.4, 1, False, np.float64),
    ],
}


def make_case(n_labels, name, neighbours, noise, strength, contrast, dtype):
    """Give each pixel's distances to k-means colours, and the strengths.

    The best two labels of a pixel average 1 apart.
    """
    image, rng = picture(name), np.random.default_rng(0)
    image = image + noise * rng.normal(size=image.shape)
    in_color = image.ndim == 3 and neighbours in (4, 8)
    gray = color.rgb2gray(image) if in_color else image
    pixels = image.reshape(gray.size, -1)
    centres, _ = kmeans2(pixels[::7], n_labels, minit="++", seed=rng)
    costs = np.linalg.norm(pixels[:, None] - centres, axis=-1).reshape(*gray.shape, n_labels)
    costs /= np.diff(np.sort(costs)[..., :2]).mean()
    return as_numbers(costs, dtype), None, strengths(gray, neighbours, strength, contrast, dtype)


def noisy_megapixels(name="retina", n_labels=8, noise=0.2):
    """Give squared distances to k-means colours, in units of the variance, and contrast edges."""
    image, rng = picture(name), np.random.default_rng(0)
    image = image + noise * rng.normal(size=image.shape)
    centres, _ = kmeans2(image.reshape(-1, 3)[::50], n_labels, minit="++", seed=rng)
    costs = np.stack([np.square(image - centre).sum(axis=-1) for centre in centres], axis=-1)
    steps = [np.square(np.diff(image, axis=axis)).sum(axis=-1) for axis in (0, 1)]
    return costs / image.var(), None, [1.5 * (0.2 + np.exp(-s / (2 * s.mean()))) for s in steps]


def seeded(side):
    """Give flat costs with a square of seeds for each of three labels, on a photograph's edges."""
    costs = np.zeros((side, side, 3))
    for label, corner in enumerate([(2, 2), (7, 3), (5, 8)]):
        square = tuple(slice(at * side // 10, (at + 1) * side // 10) for at in corner)
        costs[square] = 1e6 * (np.arange(3) != label)
    strength = strengths(picture(f"camera {side}"), 4, 1, True, np.float64)
    return gs.MarkovNetwork.from_arrays(costs, strength=strength)


def strip(side):
    costs = np.random.default_rng(0).normal(size=(8, side**2 // 8, 4))
    return gs.MarkovNetwork.from_arrays(costs, strength=100)


def star(side):
    edges = np.column_stack([np.zeros(side**2 - 1, int), np.arange(1, side**2)])
    costs = np.random.default_rng(0).random((side**2, 4))
    return gs.MarkovNetwork.from_arrays(costs, strength=0.3, edges=edges)


def measure_growth():
    cases = {"seeds on flat costs": seeded, "a strip of 8 rows": strip, "a star": star}
    print_header("case", "engine", "160², ms", "320²", "640²", "growth")
    for (name, make), engine in product(cases.items(), ("expansion", "swap")):
        gs.infer(make(160), engine)  # Compile.
        seconds = [gs.infer(make(side), engine).seconds for side in (160, 320, 640)]
        growth = f"{seconds[2] / seconds[1]:.1f}×"
        print_row(name, engine, *(figure(1000 * value) for value in seconds), growth)


def read_middlebury(name):
    with np.load(data_folder("middlebury") / f"{name}.npz") as arrays:
        keys = "unary", "pairwise", "weight_down", "weight_right"
        costs, table, *strength = (arrays[key].astype(np.int32) for key in keys)
    return costs, table, strength


def by_graphseg(engine, costs, table, strength, neighbours, threads=None):
    network = gs.MarkovNetwork.from_arrays(costs, table, strength, neighbours)
    return gs.infer(network, engine, threads=threads).labels


def by_gco(engine, costs, table, strength, neighbours):
    grid, n_labels = gs.Grid(costs.shape[:-1], neighbours), costs.shape[-1]
    if costs.dtype.kind == "f":  # On floats GCO may never stop, and integers are its fastest.
        costs, *strength = (np.asarray(x * 10_000 + 0.5, np.int32) for x in (costs, *strength))
    with bkgco.GCO(grid.n_nodes, n_labels, np.int32) as solver:
        solver.set_data_cost(costs.reshape(-1, n_labels))
        solver.set_neighbors(*edge_list(grid, strength, np.int32))
        solver.set_smooth_cost(1 - np.eye(n_labels, dtype=np.int32) if table is None else table)
        getattr(solver, engine)()
        return solver.get_labeling().reshape(grid.shape)


def compare(title, engine, *arrays):
    """Print one row, and give the ratio and the excess energy. GCO is slow, and runs once."""
    ours = {threads: partial(by_graphseg, engine, *arrays, threads) for threads in (1, None)}
    best = race({"GCO": partial(by_gco, engine, *arrays)}, repeats=1) | race(ours, repeats=3)
    serial = serial_share(partial(by_graphseg, engine, *arrays))
    seconds, answers = zip(*best.values(), strict=True)
    theirs, *_, energy = map(gs.MarkovNetwork.from_arrays(*arrays).energy, answers)
    ratio, times = seconds[0] / seconds[-1], (f"{value:.3f}" for value in seconds)
    print_row(title, *times, f"{ratio:.1f}×", f"{serial:.0%}", f"{energy / theirs - 1:+.3%}")
    return ratio, energy / theirs - 1


def compare_potts(chosen):
    rows = []
    for case in SETS[chosen]:
        arrays = make_case(*case)
        title = f"K={case[0]}, {describe(arrays[0].shape[:-1], *case[1:])}"
        rows.append(compare(title, "expansion", *arrays, case[2]))
    if chosen == "unseen":
        title = "K=8, retina 1411×1411, 4, noise 0.2, contrast 1.5, float64"
        rows.append(compare(title, "expansion", *noisy_megapixels(), 4))
    ratios, excesses = zip(*rows, strict=True)
    print(
        f"\nThe geometric mean is {geometric_mean(ratios):.1f}×, and the least "
        f"{min(ratios):.1f}×. The highest energy against GCO's is {max(excesses):+.3%}."
    )


def main(chosen="unseen"):
    if chosen == "growth":
        return measure_growth()
    print_header(
        "case", "GCO, s", "1 thread, s", "all, s", "ratio", "serial", "energy against GCO's"
    )
    if chosen != "middlebury":
        return compare_potts(chosen)
    for name, engine in (("tsukuba", "expansion"), ("teddy", "expansion"), ("venus", "swap")):
        compare(f"{name}, {engine}", engine, *read_middlebury(name), 4)


if __name__ == "__main__":
    main(*sys.argv[1:])
