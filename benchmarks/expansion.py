"""Expansion and swap on grids, beside GCO: python -m benchmarks.expansion [SET]

SET is "tuning" (what the solver was tuned on), "unseen" (the default) or "middlebury".
"""

import sys
from functools import partial

import bkgco
import numpy as np
from scipy.cluster.vq import kmeans2
from skimage import color

import graphseg as gs

from .common import data_folder, geometric_mean, print_header, print_row, race
from .cuts import as_numbers, describe, edge_list, picture, strengths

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
    by_graphseg(engine, *arrays)  # Compile.
    ours = {threads: partial(by_graphseg, engine, *arrays, threads) for threads in (1, None)}
    best = race({"GCO": partial(by_gco, engine, *arrays)}, repeats=1) | race(ours, repeats=3)
    seconds, answers = zip(*best.values(), strict=True)
    theirs, *_, energy = map(gs.MarkovNetwork.from_arrays(*arrays).energy, answers)
    ratio, times = seconds[0] / seconds[-1], (f"{value:.3f}" for value in seconds)
    print_row(title, *times, f"{ratio:.1f}×", f"{energy / theirs - 1:+.3%}")
    return ratio, energy / theirs - 1


if __name__ == "__main__":
    print_header("case", "GCO, s", "1 thread, s", "all, s", "ratio", "energy against GCO's")
    chosen = sys.argv[1] if len(sys.argv) > 1 else "unseen"
    if chosen == "middlebury":
        for name, engine in (("tsukuba", "expansion"), ("teddy", "expansion"), ("venus", "swap")):
            compare(f"{name}, {engine}", engine, *read_middlebury(name), 4)
    else:
        rows = []
        for case in SETS[chosen]:
            arrays = make_case(*case)
            title = f"K={case[0]}, {describe(arrays[0].shape[:-1], *case[1:])}"
            rows.append(compare(title, "expansion", *arrays, case[2]))
        ratios, excesses = zip(*rows, strict=True)
        print(
            f"\nThe geometric mean is {geometric_mean(ratios):.1f}×, and the least "
            f"{min(ratios):.1f}×. The highest energy against GCO's is {max(excesses):+.3%}."
        )
