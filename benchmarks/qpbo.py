"""QPBO on grids beside thinqpbo, and what ishikawa and fusion gain: python -m benchmarks.qpbo"""

from functools import partial

import numpy as np
import thinqpbo

import graphseg as gs

from .common import geometric_mean, print_header, print_row, race, timed
from .cuts import picture
from .expansion import make_case

# An image, its neighbours, its noise, the strength, and the share of the edges that repel.
CASES = [
    ("camera", 4, 0.1, 1, 0.02),
    ("coins", 4, 0.2, 1, 0.2),
    ("text", 8, 0.1, 1, 0.1),
    ("gravel 256", 4, 0.3, 1, 0.5),
    ("blobs 48", 6, 0.6, 0.5, 0.1),
]


def signed_case(name, neighbours, noise, strength, repelling):
    costs, rng = (
        make_case(2, name, neighbours, noise, 1, False, np.float64)[0],
        np.random.default_rng(1),
    )
    grid = gs.Grid(costs.shape[:-1], neighbours)
    signs = (np.where(rng.random(shape) < repelling, -1, 1) for shape in grid.block_shapes)
    return (
        costs,
        [2 * strength * sign * rng.random(sign.shape) * 2 / neighbours for sign in signs],
        neighbours,
    )


def by_graphseg(costs, strength, neighbours, threads=None):
    network = gs.MarkovNetwork.from_arrays(costs, None, strength, neighbours)
    return gs.infer(network, "qpbo", threads=threads).persistent.ravel()


def by_thinqpbo(costs, strength, neighbours):
    """Give the labelled nodes, and the seconds of the solver alone: each term takes a call."""
    grid = gs.Grid(costs.shape[:-1], neighbours)
    solver = thinqpbo.QPBODouble(grid.n_nodes, grid.n_edges)
    solver.add_node(grid.n_nodes)
    for node, (first, second) in enumerate(grid.pack(costs).tolist()):
        solver.add_unary_term(node, first, second)
    for i, j, apart in zip(*grid.edges.T.tolist(), grid.pack_edges(strength).tolist(), strict=True):
        solver.add_pairwise_term(i, j, 0, apart, apart, 0)
    seconds, _ = timed(lambda: (solver.solve(), solver.compute_weak_persistencies()))
    return np.array([solver.get_label(node) for node in range(grid.n_nodes)]) >= 0, seconds


def against_thinqpbo():
    print_header(
        "case",
        "thinqpbo, ms",
        "its solver alone",
        "1 thread",
        "all",
        "ratio",
        "labelled: theirs",
        "ours",
    )
    ratios = []
    for case in CASES:
        arrays = signed_case(*case)
        ours = {threads: partial(by_graphseg, *arrays, threads) for threads in (1, None)}
        best = race({"theirs": partial(by_thinqpbo, *arrays)}, 1) | race(ours)
        (total, (labelled, solving)), (one, _), (both, persistent) = best.values()
        ratios.append(total / both)
        shape = "×".join(map(str, arrays[0].shape[:-1]))
        print_row(
            f"{case[0].split()[0]} {shape}, {case[1]} neighbours, {case[4]:.0%} repel",
            *(f"{1e3 * seconds:.0f}" for seconds in (total, solving, one, both)),
            f"{ratios[-1]:.1f}×",
            *(f"{nodes.sum():,}" for nodes in (labelled, persistent)),
        )
    print(f"\nThe geometric mean is {geometric_mean(ratios):.1f}×.\n")


def more_labels():
    """Denoise to 12 grey levels."""
    image, levels = picture("camera 128"), np.arange(12)
    noisy = 11 * image + np.random.default_rng(0).normal(0, 1.5, image.shape)
    costs, steps = np.square(noisy[..., None] - levels), np.abs(np.subtract.outer(levels, levels))
    tables = {
        "\\|a − b\\|": (2 * steps, ["ishikawa", "expansion", "trws"]),
        "(a − b)²": (steps**2, ["ishikawa", "swap", "trws"]),
        "min((a − b)², 9)": (np.minimum(steps**2, 9), ["fusion", "swap", "trws"]),
    }
    print_header("edge cost", "engine", "ms", "energy", "status")
    for title, (table, engines) in tables.items():
        network = gs.MarkovNetwork.from_arrays(costs, table)
        best = race({name: partial(gs.infer, network, name) for name in [*engines, "auto"]}, 2)
        for name, (seconds, result) in best.items():
            print_row(title, name, f"{1e3 * seconds:.0f}", f"{result.energy:,.1f}", result.status)


if __name__ == "__main__":
    against_thinqpbo()
    more_labels()
