"""The engines that bound, sum and sample; comparing them; and exchanging networks."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import graphseg as gs

from ..bounds import cvxpy_bound
from ..sampling import numpy_potts
from . import inputs
from .memory import command
from .table import Job, Row

IMAGES = (16, 16), (128, 128), (405, 405)
VOLUMES = (6, 6, 6), (20, 20, 20), (43, 43, 43)
CROPS = (16, 16), (40, 40), (126, 127)
SWEEPS = 50

_FOLDER = TemporaryDirectory()


def grid(shape, n_labels=4, strength=0.5, signal=1.0, pattern=inputs.regions, **options):
    """Give the arguments of ``from_arrays``. The other networks are given likewise."""
    costs = inputs.costs(pattern(shape, n_labels), n_labels, signal)
    return {"costs": costs, "strength": strength, **options}


def masked(shape):
    return grid(shape, mask=inputs.ball(shape), connectivity=8, strength=0.25)


def weighted(shape):
    rng = np.random.default_rng(4)
    return grid(shape, strength=[rng.random(block) for block in gs.Grid(shape).block_shapes])


def mesh(shape):
    edges, labels = inputs.mesh(shape, 4)
    return {"costs": inputs.costs(labels, 4), "strength": 0.35, "edges": edges}


def ordinal(shape, power=2):
    steps = np.abs(np.subtract.outer(range(16), range(16)))
    return grid(shape, 16, 0.1, pairwise=np.minimum(steps**power, 9))


def any_table(shape):
    return grid(shape, 8, pairwise=np.random.default_rng(5).random((8, 8)) + 1 - np.eye(8))


NETWORKS = {
    "K=4": (grid, IMAGES),
    "K=2, very strong edges": (partial(grid, n_labels=2, strength=8.0), IMAGES),
    "thin stripes": (partial(grid, pattern=inputs.threads), IMAGES),
    "flat costs": (partial(grid, signal=0.0), CROPS),
    "a strength on each edge": (weighted, IMAGES),
    "8 neighbours, masked": (masked, IMAGES),
    "6 neighbours": (partial(grid, strength=0.35), VOLUMES),
    "26 neighbours": (partial(grid, strength=0.08, connectivity=26), VOLUMES),
    "K=64": (partial(grid, n_labels=64), CROPS),
    "truncated squares, K=16": (ordinal, CROPS),
    "any table, K=8": (any_table, CROPS),
    "general graph": (mesh, IMAGES),
}
COMMON = "K=4", "8 neighbours, masked", "26 neighbours", "K=64", "general graph"


def call(work, make):
    """Give what prepares a row that does ``work`` on a network, from its arrays."""

    def prepare(shape):
        arrays = make(shape)
        return Job(lambda: work(gs.MarkovNetwork.from_arrays(**arrays)), arrays["costs"])

    return prepare


def rows(engine, kinds, shapes=None, **options):
    work = partial(gs.infer, engine=engine, **options)
    name = f"`{engine}`" + (", marginals" if options.get("task") == "mar" else "")
    return [
        Row(f"{name}: {kind}", call(work, NETWORKS[kind][0]), shapes or NETWORKS[kind][1])
        for kind in kinds
    ]


def beside(engine, peer, **options):
    """Give what prepares a row of four labels, where ``peer(costs)`` prepares the peer's work."""

    def prepare(shape):
        job = call(partial(gs.infer, engine=engine, **options), grid)(shape)
        return Job(job.work, peer=peer(job.data))

    return prepare


def by_numpy(costs):
    return partial(numpy_potts, costs, 0.5, SWEEPS)


def by_cvxpy(costs):
    return partial(cvxpy_bound, costs, 0.5)


def by_pgmpy(costs):
    """It is asked for one node's marginals, where ``exact`` gives all, and the best labels."""
    from pgmpy.inference import VariableElimination

    model = cache(Network.from_arrays(costs - 3, strength=0.5).to_pgmpy)
    return lambda: VariableElimination(model()).query(
        ["x0_0"], None, "MinFill", show_progress=False
    )


def exported(shape, export, restore):
    arrays = weighted(shape)
    return Job(partial(restore, export(gs.MarkovNetwork.from_arrays(**arrays))), arrays["costs"])


def as_file(network):
    gs.write_uai(
        network, path := Path(_FOLDER.name, f"{network.graph.n_nodes}.uai"), overwrite=True
    )
    return path


def solve(path):
    command("solve", path, "--json")


SAMPLING = {"sweeps": SWEEPS, "burn_in": 0}
STRIPS = (4, 4), (40, 5), (400, 5)
PROGRAMS = (4, 4), (16, 16), (51, 50)
Network = gs.MarkovNetwork

ROWS = [
    Row("`gibbs`: K=4", beside("gibbs", by_numpy, **SAMPLING), IMAGES, peer="NumPy"),
    *rows("gibbs", [*COMMON[1:], "a strength on each edge", "any table, K=8"], **SAMPLING),
    *rows("metropolis", ["K=4", "K=64"], **SAMPLING),
    *rows("swendsen-wang", ["K=4", "K=64"], **SAMPLING),
    Row("`draw_samples`", call(partial(gs.draw_samples, n_samples=10), grid), IMAGES),
    *rows("trws", NETWORKS),
    *rows("bp", ["K=4"]),
    *rows("bp", [*COMMON, "truncated squares, K=16"], task="mar"),
    *rows("meanfield", [*COMMON, "truncated squares, K=16"]),
    Row("`exact`: K=4", beside("exact", by_pgmpy), STRIPS, peer="pgmpy"),
    Row("`lp`: K=4", beside("lp", by_cvxpy), PROGRAMS, peer="cvxpy"),
    *rows("lp", ["general graph"], PROGRAMS),
    *rows("ilp", ["K=4", "general graph"], CROPS),
    *rows("auto", ["K=4", "general graph", "any table, K=8"]),
    *rows("auto", ["K=4"], task="mar"),
    Row("`compare`", call(partial(gs.compare, engines=["icm", "expansion", "trws"]), grid), IMAGES),
    Row("`graphseg solve`", partial(exported, export=as_file, restore=solve), CROPS),
]
