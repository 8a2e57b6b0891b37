"""What regions, label costs and stars add to plain Potts: python -m benchmarks.higher_order

With the word "scribbles", it gives their accuracy on photographs instead of their time.
"""

import sys
from functools import partial

import numpy as np

import graphseg as gs
from graphseg import potentials as P

from .common import geometric_mean, mean_and_error, print_header, print_row, race
from .cuts import picture
from .expansion import make_case
from .scribbles import cases, iou

# As in the benchmark of expansion.
CASES = [
    (2, "chelsea", 4, 0.1, 2, True, np.float64),
    (4, "cell", 4, 0.05, 1, False, np.float64),
    (8, "chelsea", 4, 0, 0.5, False, np.float64),
    (12, "rocket", 4, 0, 2, True, np.float64),
    (16, "retina 384", 4, 0.03, 4, True, np.float32),
    (4, "blobs 48", 6, 0.4, 1, False, np.float64),
]


def networks(case):
    """Give the Potts network, and the same with each term: strong enough to change the answer."""
    arrays = make_case(*case)
    plain = gs.MarkovNetwork.from_arrays(*arrays, case[2])
    labels, grid = gs.infer(plain).labels, plain.graph
    image = gs.Image(
        picture(case[1]), channel_axis=-1 if picture(case[1]).ndim > grid.ndim else None
    )
    marks, middle = np.zeros(grid.shape, int), tuple(side // 2 for side in grid.shape)
    marks[middle] = labels[middle] + 1
    terms = {
        "regions": (P.RegionPotts(size=16 if grid.ndim == 2 else 6), 0.5),
        "label costs": (P.LabelCost(), 0.5 * grid.n_nodes / plain.n_labels),
        "star": (P.StarConvexity(int(labels[middle]), marks=marks), None),
    }
    yield "Potts", plain
    for name, (potential, weight) in terms.items():
        network = gs.MarkovNetwork.from_arrays(*arrays, case[2])
        yield name, network.add(name, potential, image, **({"weight": weight} if weight else {}))


def print_times():
    print("Each cell gives the time over Potts's, and the share of the labels that change.\n")
    print_header("case", "Potts, ms", "regions", "label costs", "star")
    rows = []
    for case in CASES:
        best = race({name: partial(gs.infer, net, "expansion") for name, net in networks(case)}, 2)
        (seconds, plain), *others = best.values()
        rows.append([time / seconds for time, _ in others])
        cells = (f"{t / seconds:.1f}×, {(r.labels != plain.labels).mean():.0%}" for t, r in others)
        shape = "×".join(map(str, plain.labels.shape))
        print_row(f"K={case[0]}, {case[1].split()[0]} {shape}", f"{1e3 * seconds:.0f}", *cells)
    print_row(
        "geometric mean", "", *(f"{geometric_mean(ratios):.1f}×" for ratios in np.transpose(rows))
    )


def print_scores(priors):
    """Add each prior to GrabCut's own terms, on its photographs at half size with few scribbles."""
    photographs = [[array[::2, ::2] for array in case] for case in cases(1)]
    print_header("colour mixtures and contrast, with", "IoU, all", "tuning half", "other half")
    for title, (prior, weight) in priors.items():
        more = {"prior": prior} if prior else {}
        weights = {"smooth": 15.0} | ({"prior": weight} if weight else {})
        edges = {"smooth": P.ContrastPotts()} | more
        model = gs.Model({"color": P.ColorGMM()}, edges, weights=weights, connectivity=8)
        scores = [
            iou(model.predict(pixels, scribbles=marks, channel_axis=-1), truth)
            for pixels, marks, truth in photographs
        ]
        print_row(title, *(mean_and_error(part) for part in (scores, scores[::2], scores[1::2])))


PRIORS = {
    "nothing": (None, None),
    "`RegionPotts()`": (P.RegionPotts(), 1.0),
    "`StarConvexity(contrast=0)`": (P.StarConvexity(contrast=0), None),
    "`StarConvexity()`": (P.StarConvexity(), None),
}

if __name__ == "__main__":
    print_scores(PRIORS) if sys.argv[1:] == ["scribbles"] else print_times()
