"""Factors, higher-order and dense terms, partitions, and learned edge tables."""

from functools import partial

import numpy as np

import graphseg as gs
from graphseg import potentials as P

from . import inputs
from .table import Job, Row

SMALL = (16, 16), (64, 64), (202, 202)
MEDIUM = (16, 16), (256, 256), (810, 810)
STACKS = (8, 8, 8), (40, 40, 40), (86, 86, 86)
# How many chains of 16 nodes there are.
CHAINS = (4, 16), (200, 16), (2000, 16)
OFFSETS = (0, 1), (1, 0), (0, 5), (5, 0)


def solving(build, engine, shape, **options):
    """Time building the network too."""
    make, data = build(shape)
    return Job(lambda: gs.infer(make(), engine, **options), data)


def potts(shape, n_labels, add=lambda network, image: network):
    labels = inputs.regions(shape, n_labels)
    costs, image = inputs.costs(labels, n_labels), gs.Image(inputs.image(labels))
    return lambda: add(gs.MarkovNetwork.from_arrays(costs, strength=0.3), image), costs


def patches(network, image):
    numbers = np.arange(np.prod(image.shape)).reshape(image.shape)
    squares = np.lib.stride_tricks.sliding_window_view(numbers, (2, 2)).reshape(-1, 4)
    states = np.indices((network.n_labels,) * 4)
    return network.add("patches", gs.FactorTerm(squares, np.ptp(states, axis=0) > 0), weight=0.3)


def segments(network, image):
    return network.add("segments", P.RegionPotts(size=8), image, weight=0.2)


def label_costs(network, image):
    return network.add("used", gs.LabelCostTerm(20.0))


def dense(network, image):
    return network.add("dense", P.DenseCRF(sigma=20, sigma_color=0.1), image)


def frustrated(shape):
    costs, rng = inputs.costs(inputs.regions(shape, 2), 2), np.random.default_rng(0)
    grid = gs.Grid(shape)
    graph = gs.Graph(np.prod(shape), grid.edges)
    strength = rng.normal(0.2, 0.2, len(grid.edges))

    def make():
        network = gs.MarkovNetwork(graph, 2).add("data", gs.NodeTerm(costs.reshape(-1, 2)))
        return network.add("edges", gs.EdgeTerm(strength=strength))

    return make, costs


def ordinal(shape):
    costs = inputs.costs(inputs.regions(shape, 8), 8)
    table = np.abs(np.subtract.outer(*[np.arange(8)] * 2))
    return lambda: gs.MarkovNetwork.from_arrays(costs, table, strength=0.1), costs


def affinities(shape):
    labels = inputs.regions(shape, 4)
    same = np.array([labels == np.roll(labels, np.negative(step), (0, 1)) for step in OFFSETS])
    costs = 2.0 * same - 1 + np.random.default_rng(0).normal(0, 0.6, same.shape)
    return lambda: gs.MarkovNetwork.partition(costs, offsets=OFFSETS), costs


def refining(shape):
    labels = inputs.regions(shape, 4)
    odds, image = np.exp(-2 * inputs.costs(labels, 4)), gs.Image(inputs.image(labels))
    probabilities = odds / odds.sum(axis=-1, keepdims=True)
    return Job(partial(gs.refine, probabilities, image), probabilities)


def learning_a_table(learner, shape):
    rng = np.random.default_rng(0)
    truths = np.cumsum(rng.choice(3, shape, p=[0.1, 0.8, 0.1]), axis=1) % 5
    features = np.eye(5)[truths] + rng.normal(0, 0.6, (*shape, 5))

    def work():
        networks = [
            gs.MarkovNetwork(gs.Grid(len(x)), 5)
            .add("nodes", gs.NodeFeatureTerm(x))
            .add("next", gs.TableFeatureTerm())
            for x in features
        ]
        return learner().fit(networks, list(truths))

    return Job(work, features)


def row(name, build, engine="auto", shapes=MEDIUM, **options):
    return Row(name, partial(solving, build, engine, **options), shapes)


def with_term(n_labels, add):
    return partial(potts, n_labels=n_labels, add=add)


ROWS = [
    row("2×2 factors, K=2, `auto`", with_term(2, patches)),
    row("2×2 factors, K=3, `auto`", with_term(3, patches), shapes=SMALL),
    row("2×2 factors, K=3, `bp` marginals", with_term(3, patches), "bp", SMALL, task="mar"),
    row("`RegionPotts`, K=4", with_term(4, segments)),
    row("`LabelCostTerm`, K=4", with_term(4, label_costs)),
    row("`DenseCRF`, K=4", with_term(4, dense)),
    row("`qpbo`, a general graph", frustrated, "qpbo"),
    row("`ishikawa`, K=8", ordinal, "ishikawa", SMALL),
    row("`fusion`, K=8", ordinal, "fusion", SMALL),
    *(
        row(f"a partition, `{engine}`", affinities, engine)
        for engine in ("gaec", "kernighan-lin", "mutex-watershed")
    ),
    Row("`refine`, K=4", refining, MEDIUM),
    Row("`refine`, K=4", refining, STACKS),
    *(
        Row(f"a table on chains, {name}", partial(learning_a_table, learner), CHAINS)
        for name, learner in (
            ("`MaxLikelihood`", gs.MaxLikelihood),
            ("Frank-Wolfe", partial(gs.MaxMargin, method="frank-wolfe")),
        )
    ),
]
