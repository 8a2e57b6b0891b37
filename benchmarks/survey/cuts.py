"""Binary cuts beside Boykov and Kolmogorov's solver; and building and scoring a network."""

from functools import partial

import bkgco
import numpy as np

import graphseg as gs

from ..cuts import by_bkgco, by_bkgco_listed, by_graphseg, strengths
from . import inputs
from .table import IMAGES, VOLUMES, Job, Row

HARD_IMAGES = (16, 16), (200, 200), (632, 632)
HARD_VOLUMES = (8, 8, 8), (32, 32, 32), (69, 69, 69)


def on_grid(shape, neighbours=4, strength=1.0, signal=1.0, pattern=inputs.regions):
    costs = inputs.costs(pattern(shape, 2), 2, signal)
    arrays = costs, strengths(costs[..., 0], neighbours, strength, False, np.float32), neighbours
    return Job(partial(by_graphseg, *arrays), peer=partial(by_bkgco, *arrays))


def cut(costs, **options):
    return gs.infer(gs.MarkovNetwork.from_arrays(costs, **options), "graphcut")


def listed_cut(costs, ends, rising, falling):
    with bkgco.BKGraph(len(ends), np.float64) as graph:
        graph.add_tweights(costs.astype(np.float64))
        graph.add_edges(ends.astype(np.int32), np.column_stack([falling, rising]))
        graph.maxflow()
        return graph.get_segments()


def masked(shape, radius):
    costs, mask = inputs.costs(inputs.regions(shape, 2), 2), inputs.ball(shape, radius)

    def peer():
        ends = gs.Grid(shape, mask=mask).edges
        return listed_cut(costs[mask], ends, *np.ones((2, len(ends))))

    return Job(partial(cut, costs, mask=mask), peer=peer)


def with_tables(shape, rising=None):
    """Each edge has a lopsided table of its own, or all share one with this cost of rising."""
    costs, grid = inputs.costs(inputs.regions(shape, 2), 2), gs.Grid(shape)
    rng = np.random.default_rng(0)
    tables = [rng.random((*block, 2, 2)) * [[0, 2], [2, 0]] for block in grid.block_shapes]
    if rising:
        tables = [np.broadcast_to([[0, rising], [0.5, 0]], block.shape) for block in tables]

    def peer():
        listed = np.minimum(grid.pack_edges(tables), 1e6)
        return listed_cut(grid.pack(costs), grid.edges, listed[:, 0, 1], listed[:, 1, 0])

    return Job(partial(cut, costs, pairwise=tables[0][0, 0] if rising else tables), peer=peer)


def on_mesh(shape):
    edges, labels = inputs.mesh(shape, 2)
    costs, strength = inputs.costs(labels, 2), np.full(len(edges), 0.5)
    ours = partial(cut, costs, edges=edges, strength=strength)
    return Job(ours, peer=partial(by_bkgco_listed, costs, edges, strength))


def on_network(call, n_labels, shape):
    labels = inputs.regions(shape, n_labels)
    costs, grid = inputs.costs(labels, n_labels), gs.Grid(shape)
    strength = strengths(costs[..., 0], grid.connectivity, 1, True, np.float32)
    network = gs.MarkovNetwork.from_arrays(costs, strength=strength)
    network.add("more", gs.NodeTerm(costs), weight=0.5).add("flat", gs.EdgeTerm(), weight=0.5)
    return Job(partial(call, network, labels), costs)


def remake(network, _):
    costs, strength = network.terms["nodes"].costs, network.terms["edges"].strength
    return gs.MarkovNetwork.from_arrays(costs, strength=strength)


CUTS = [
    ("4 neighbours", on_grid, IMAGES),
    ("8 neighbours", partial(on_grid, neighbours=8), IMAGES),
    ("6 neighbours", partial(on_grid, neighbours=6), VOLUMES),
    ("26 neighbours", partial(on_grid, neighbours=26), HARD_VOLUMES),
    ("flat costs", partial(on_grid, signal=0), HARD_IMAGES),
    ("flat costs, 3D", partial(on_grid, neighbours=6, signal=0), HARD_VOLUMES),
    ("strength 30", partial(on_grid, strength=30), HARD_IMAGES),
    ("thin stripes", partial(on_grid, pattern=inputs.threads), IMAGES),
    ("a mask over 64%", partial(masked, radius=0.45), IMAGES),
    ("a mask over 3%", partial(masked, radius=0.1), IMAGES),
    ("a table on each edge", with_tables, IMAGES),
    ("infinite edges", partial(with_tables, rising=np.inf), HARD_IMAGES),
    ("a general graph", on_mesh, HARD_IMAGES),
]
CALLS = {
    "from_arrays": remake,
    "flatten": lambda network, _: network.flatten(),
    "energy": gs.MarkovNetwork.energy,
    "features": gs.MarkovNetwork.features,
    "condition": gs.MarkovNetwork.condition,
}
ROWS = [Row(f"`graphcut`, {name}", prepare, shapes, "bkgco") for name, prepare, shapes in CUTS]
ROWS += [
    Row(f"`{name}`, K = {n_labels}", partial(on_network, call, n_labels), shapes)
    for name, call in CALLS.items()
    for n_labels, shapes in ((2, IMAGES), (64, HARD_VOLUMES))
]
