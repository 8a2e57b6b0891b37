"""What regions, label costs and stars add to plain Potts: python -m benchmarks.higher_order"""

from functools import partial

import numpy as np

import graphseg as gs
from graphseg import potentials as P

from .common import geometric_mean, print_header, print_row, race
from .cuts import picture
from .expansion import make_case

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


if __name__ == "__main__":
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
