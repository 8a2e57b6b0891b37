"""Gibbs sampling beside NumPy checkerboards and pgmpy: python -m benchmarks.sampling"""

import numpy as np
from skimage import data

import graphseg as gs

from .common import print_header, print_row, race, timed

LONG, SHORT = 500, 50
QUARTERS = [(0, 0), (1, 1), (0, 1), (1, 0)]


def quarter(padded, y, x):
    """Give one of the four sublattices of a padded array, and the four shifts of it."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    steps = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
    return [
        padded[1 + y + dy : 1 + height + dy : 2, 1 + x + dx : 1 + width + dx : 2]
        for dy, dx in steps
    ]


def numpy_potts(costs, strength, sweeps):
    """A checkerboard in float32, labels first, which draws only the nodes that it updates."""
    rng, n_labels = np.random.default_rng(0), costs.shape[-1]
    padded = np.pad(costs.argmin(axis=-1).astype(np.int8), 1, constant_values=-1)
    gains = {at: -np.moveaxis(costs[at[0] :: 2, at[1] :: 2], -1, 0).copy() for at in QUARTERS}
    each_label = np.arange(n_labels, dtype=np.int8)[:, None, None]
    for _ in range(sweeps):
        for at in QUARTERS:
            own, *around = quarter(padded, *at)
            agree = sum((side.copy() == each_label).view(np.int8) for side in around)
            odds = gains[at] + np.float32(strength) * agree
            odds = np.exp(odds - odds.max(axis=0))
            for label in range(1, n_labels):
                odds[label] += odds[label - 1]
            mark = rng.random(own.shape, np.float32) * odds[-1]
            own[:] = (odds[:-1] < mark).sum(axis=0, dtype=np.int8)
    return padded[1:-1, 1:-1]


def plain_numpy_potts(costs, strength, sweeps):
    """The checkerboard as it is usually written: labels last, in float64, under a mask."""
    rng, each_label = np.random.default_rng(0), np.arange(costs.shape[-1])
    labels, black = costs.argmin(axis=-1), np.indices(costs.shape[:2]).sum(axis=0) % 2 == 0
    for _ in range(sweeps):
        for colour in (black, ~black):
            hot = np.pad(labels, 1, constant_values=-1)[..., None] == each_label
            agree = hot[:-2, 1:-1].astype(np.int8) + hot[2:, 1:-1] + hot[1:-1, :-2] + hot[1:-1, 2:]
            gains = strength * agree[colour] - costs[colour]
            odds = np.exp(gains - gains.max(axis=1, keepdims=True)).cumsum(axis=1)
            labels[colour] = (odds < rng.random((len(odds), 1)) * odds[:, -1:]).sum(axis=1)
    return labels


def numpy_ising(costs, strength, sweeps):
    """A checkerboard of spins, which looks up each one's probability by its neighbours' sum."""
    rng = np.random.default_rng(0)
    padded = np.pad(np.full(costs.shape[:2], -1, np.int8), 1)
    chance_up = (1 / (1 + np.exp(-strength * np.arange(-4, 5)))).astype(np.float32)
    for _ in range(sweeps):
        for at in QUARTERS:
            own, north, south, west, east = quarter(padded, *at)
            up = rng.random(own.shape, np.float32) < chance_up.take(north + south + west + east + 4)
            own[:] = 2 * up.view(np.int8) - 1
    return (padded[1:-1, 1:-1] > 0).astype(np.int8)


def image_costs(image):
    gray = image.reshape(*image.shape[:2], -1).mean(axis=-1)
    means = np.quantile(gray, [0.125, 0.375, 0.625, 0.875])
    return ((gray[..., None] - means) ** 2 / (2 * 25**2)).astype(np.float32)


def gibbs(costs, strength, sweeps, threads=None):
    network = gs.MarkovNetwork.from_arrays(costs, strength=strength)
    return gs.infer(network, "gibbs", sweeps=sweeps, burn_in=0, threads=threads)


def compare(name, costs, strength, peer):
    """Print a row, and give our updates a second. The peer has no set-up, so it runs short."""
    gibbs(costs, strength, 1)
    best = race(
        {
            "peer": lambda: peer(costs, strength, SHORT),
            "one": lambda: gibbs(costs, strength, LONG, threads=1),
            "all": lambda: gibbs(costs, strength, LONG),
            "short": lambda: gibbs(costs, strength, SHORT),
        },
        repeats=1 if costs.size > 2e6 else 3,
    )
    n_nodes = costs[..., 0].size
    seconds = np.array([seconds for seconds, _ in best.values()])
    rates = n_nodes * np.array([SHORT, LONG, LONG, SHORT]) / seconds
    theirs = gs.MarkovNetwork.from_arrays(costs, strength=strength).energy(best["peer"][1])
    ours = best["short"][1].details["energies"][0, -1]
    cells = (f"{rate / 1e6:.0f} ({rate / rates[0]:.1f}×)" for rate in rates[1:])
    energies = f"{theirs / n_nodes:.3f}, {ours / n_nodes:.3f}"
    print_row(name, f"{rates[0] / 1e6:.0f}", *cells, energies)
    return rates


def pgmpy_rate(costs, strength, sweeps=500):
    """Its set-up is exponential, so it gets a 2×3 crop, and the set-up is not counted."""
    from pgmpy.sampling import GibbsSampling

    model = gs.MarkovNetwork.from_arrays(costs[:2, :3], strength=strength).to_pgmpy()
    sampler = GibbsSampling(model)
    return 6 * sweeps / timed(lambda: list(sampler.generate_sample(size=sweeps, seed=0)))[0]


def graph_nanoseconds(costs, engine, sweeps=100):
    """Give the time of an update on the same grid, held as a list of edges."""
    edges = gs.Grid(costs.shape[:2]).edges
    network = gs.MarkovNetwork.from_arrays(costs.reshape(-1, costs.shape[-1]), edges=edges)
    best = race({engine: lambda: gs.infer(network, engine, sweeps=sweeps, burn_in=0)}, repeats=2)
    return 1e9 * best[engine][0] / (sweeps * network.graph.n_nodes)


def main():
    print_header("case", "NumPy", "1 thread", "all threads", "short run", "energy a node")
    images = {"camera 512²": data.camera(), "coffee 400×600": data.coffee()}
    images["retina 1411²"] = data.retina()
    potts = [
        compare(f"{name}, K = 4", image_costs(image), 1.0, numpy_potts)
        for name, image in images.items()
    ]
    ising = [
        compare(f"Ising {side}²", np.zeros((side, side, 2), np.float32), 0.8, numpy_ising)
        for side in (128, 512, 1024)
    ]
    print()
    for name, rates in {"K = 4": potts, "Ising": ising}.items():
        _, _, long, short = np.min([row / row[0] for row in rates], axis=0)
        print(f"The least ratio for {name} is {long:.1f}×, and {short:.1f}× in a short run.")
    costs = image_costs(data.camera())
    plain = 512**2 * 20 / timed(lambda: plain_numpy_potts(costs, 1.0, 20))[0]
    print()
    for name, rate in {"plain NumPy": plain, "pgmpy": pgmpy_rate(costs, 1.0)}.items():
        print(f"On camera, {name}: {rate:,.0f} updates a second, {potts[0][2] / rate:,.0f}× fewer.")
    samplers = "gibbs", "metropolis", "swendsen-wang"
    times = (f"{graph_nanoseconds(costs[::2, ::2], name):.0f} ns for `{name}`" for name in samplers)
    print(
        f"\nOn a general graph with K = 4 and four neighbours, an update takes {', '.join(times)}."
    )


if __name__ == "__main__":
    main()
