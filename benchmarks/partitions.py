"""Multicut against bioimage-cpp, on graphs from electron microscopy and on a grid.

python -m benchmarks.partitions [speed] [bounds]
"""

import sys
from functools import partial

import numpy as np
from scipy.spatial import KDTree

import graphseg as gs
from benchmarks.common import data_folder, figure, print_header, print_row, race

OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (0, 4), (4, 0), (0, 9), (9, 0)]


def graphs():
    for name in ("CREMI-C", "SNEMI3D", "FIB25"):
        problem = np.load(data_folder("multicut_em") / f"{name}.npz")
        yield name, {"costs": problem["costs"], "edges": problem["edges"]}


def grid(side=320):
    """Noisy affinities of a Voronoi diagram with cells of about 600 pixels."""
    rng = np.random.default_rng(0)
    places = np.moveaxis(np.indices((side, side)), 0, -1)
    cells = KDTree(rng.uniform(0, side, (side**2 // 600, 2))).query(places)[1]
    same = np.array([cells == np.roll(cells, np.negative(step), (0, 1)) for step in OFFSETS])
    costs = 2 * same - 1 + rng.normal(0, 0.7, same.shape)
    return f"{side}², 8 offsets", {"costs": costs, "offsets": OFFSETS}


def ours(problem, engine):
    return gs.infer(gs.MarkovNetwork.partition(**problem), engine).labels.ravel()


def theirs(n_nodes, edges, costs, engine):
    from bioimage_cpp.graph import UndirectedGraph, multicut, mutex_watershed

    if engine == "mutex-watershed":
        attracts = costs > 0
        graph = UndirectedGraph.from_unique_edges(n_nodes, edges[attracts])
        repulsive = edges[~attracts], -costs[~attracts]
        return mutex_watershed.mutex_watershed_clustering(graph, costs[attracts], *repulsive)
    solvers = [multicut.GreedyAdditiveMulticut()]
    if engine == "kernighan-lin":
        solvers.append(multicut.KernighanLinMulticut(number_of_outer_iterations=5))
    objective = multicut.MulticutObjective(UndirectedGraph.from_unique_edges(n_nodes, edges), costs)
    return multicut.ChainedMulticutSolvers(solvers).optimize(objective)


def speed():
    print_header("problem", "engine", "energy", "the peer's", "ms", "the peer's", "times as fast")
    for name, problem in [*graphs(), grid()]:
        net = gs.MarkovNetwork.partition(**problem)
        edges = np.sort(net.graph.edges).astype(np.uint64)
        costs = net.graph.pack_edges(net.flatten().pairs.blocks).astype(float)
        order = np.lexsort(edges.T[::-1])
        listed = net.graph.n_nodes, edges[order], costs[order]
        for engine in ("gaec", "kernighan-lin", "mutex-watershed"):
            ours(grid(32)[1], engine)
            runs = {
                "ours": partial(ours, problem, engine),
                "peer": partial(theirs, *listed, engine),
            }
            (own, a), (peer, b) = race(runs, repeats=3 if "edges" in problem else 1).values()
            energies = (net.energy(labels.reshape(net.graph.shape)) for labels in (a, b))
            times = map(figure, (1000 * own, 1000 * peer, peer / own))
            print_row(name, f"`{engine}`", *(f"{energy:,.1f}" for energy in energies), *times)


def bounds():
    print_header("problem", "how", "energy", "lower bound", "status", "seconds")
    for name, problem in graphs():
        net = gs.MarkovNetwork.partition(**problem)
        for how, options in [
            ("cycle packing", {"engine": "kernighan-lin", "lower_bound": True}),
            ("`ilp`, 2 s", {"engine": "ilp", "time_limit": 2}),
        ]:
            found = gs.infer(net, **options)
            values = f"{found.energy:,.1f}", f"{found.lower_bound:,.1f}"
            print_row(name, how, *values, found.status, figure(found.seconds))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "bounds"]:
        {"speed": speed, "bounds": bounds}[part]()
        print()
