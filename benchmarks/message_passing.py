"""An iteration of mean field, bp and trws on Potts grids: python -m benchmarks.message_passing"""

from functools import partial

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage import data

import graphseg as gs

from .common import figure, print_header, print_row, race

ITERATIONS = 24
RUNS = {
    "`meanfield`": {"engine": "meanfield"},
    "`trws`": {"engine": "trws"},
    "`bp`, marginals": {"engine": "bp", "task": "mar"},
    "`bp`, labels too": {"engine": "bp"},
}


def photograph():
    image = data.chelsea() / 255
    centres, _ = kmeans2(image.reshape(-1, 3)[::50], 9, seed=0, minit="++")
    return np.square(image[..., None, :] - centres).sum(axis=-1) / image.var()


def volume():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(64,) * 3), 3)
    noisy = field / field.std() + 0.5 * rng.normal(size=field.shape)
    return np.square(noisy[..., None] - [-1.2, -0.4, 0.4, 1.2])


def numpy_sweep(costs, beliefs):
    """Update every node at once, under Potts edges of strength 1."""
    logits = -costs
    for axis in range(costs.ndim - 1):
        into, given = np.moveaxis(logits, axis, 0), np.moveaxis(beliefs, axis, 0)
        into[1:] += given[:-1]
        into[:-1] += given[1:]
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def milliseconds(network, options, threads, repeats):
    """Give the best time of an iteration, and of what comes before and after the iterations."""
    run = partial(gs.infer, network, max_iterations=ITERATIONS, tolerance=0, threads=threads)
    figures = []
    for _ in range(repeats):
        result = run(**options)
        ends = [step.seconds for step in result.trace[:-1]]
        each = (ends[-1] - ends[0]) / (len(ends) - 1)
        figures.append((1e3 * each, 1e3 * (result.seconds - each * len(ends))))
    return np.min(figures, axis=0)


def report(name, costs):
    grid = gs.MarkovNetwork.from_arrays(costs)
    graph = gs.MarkovNetwork.from_arrays(costs.reshape(-1, costs.shape[-1]), edges=grid.graph.edges)
    plain = race({"NumPy": partial(numpy_sweep, costs, np.exp(-costs))}, repeats=5)["NumPy"][0]
    for title, options in RUNS.items():
        one, every = (milliseconds(grid, options, threads, 3) for threads in (1, None))
        listed = [milliseconds(graph, options, threads, 1)[0] for threads in (1, None)]
        peer = f"{1e3 * plain / every[0]:.1f}× NumPy" if title == "`meanfield`" else ""
        cells = (
            figure(one[0]),
            figure(every[0]),
            figure(every[1]),
            " and ".join(map(figure, listed)),
        )
        print_row(name, title, *cells, peer)


def main():
    columns = "1 thread, ms", "all threads", "set-up and answer", "as a graph", "against"
    print_header("case", "engine", *columns)
    report("chelsea 300×451, K = 9", photograph())
    report("64³, K = 4", volume())


if __name__ == "__main__":
    main()
